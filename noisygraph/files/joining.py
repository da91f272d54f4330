"""Joining a graph, labels and features by id."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.files.columns import examples
from noisygraph.files.edges import read_graph, with_edges
from noisygraph.files.features import NodeFeatures, read_features
from noisygraph.files.labels import NodeLabels, read_labels
from noisygraph.files.matrices import row_numbers
from noisygraph.files.table import log
from noisygraph.storage.archive import PathLike


@dataclass(frozen=True, eq=False)
class Data:
    """A graph, with `features` and `labels` (text or None) in the order of `graph.ids`."""

    graph: Graph
    features: Features | None
    labels: np.ndarray | None
    feature_names: list[str] | None


def read_data(
    edges: PathLike | Graph,
    labels: PathLike | NodeLabels | None = None,
    features: PathLike | NodeFeatures | None = None,
) -> Data:
    """Read the files and join them by id.

    An id that is only among the labels or features becomes an isolated node. A node with no row
    of features gets zeros if they are sparse, and the column means if they are dense.

    Parameters
    ----------
    edges, labels, features
        Paths or, to choose options, what `read_graph`, `read_labels` and `read_features` return.

    Examples
    --------
    >>> folder = getfixture("tmp_path")
    >>> _ = (folder / "edges.csv").write_text("source,target\\na,b\\n")
    >>> _ = (folder / "labels.csv").write_text("id,label\\nb,red\\nc,blue\\n")
    >>> data = read_data(folder / "edges.csv", folder / "labels.csv")
    >>> data.graph.ids.tolist(), data.labels.tolist()
    (['a', 'b', 'c'], [None, 'red', 'blue'])
    """
    graph = edges if isinstance(edges, Graph) else read_graph(edges)
    linked = [str(node) for node in graph.ids.tolist()]
    rows = {node: row for row, node in enumerate(linked)}
    if len(rows) < len(linked):
        raise ValueError("the graph has ids that are the same as text, such as 7 and '7'")
    if labels is not None and not isinstance(labels, NodeLabels):
        labels = read_labels(labels, nodes=rows)
    if features is not None and not isinstance(features, NodeFeatures):
        features = read_features(features, labels=labels, nodes=rows)

    if features is not None:
        ids = _numbered_rows(features, linked) if features.ids is None else features.ids
        feature_rows = _place(ids, features.path, rows, linked)
    if labels is not None:
        label_rows = _place(labels.ids, labels.path, rows, linked)
    if len(rows) > len(linked):
        ids = np.array([*graph.ids.tolist(), *list(rows)[len(linked) :]], object)
        graph = with_edges(ids, *graph.edges())

    matrix = values = None
    if labels is not None:
        values = np.full(len(rows), None, object)
        values[label_rows] = labels.values
    if features is not None:
        matrix = _spread(features, feature_rows, graph)
    return Data(graph, matrix, values, None if features is None else features.names)


def _numbered_rows(features: NodeFeatures, linked: list[str]) -> np.ndarray:
    """Return ids for a bare matrix: its row numbers, if they are what the graph's ids are."""
    n_rows, nodes = features.matrix.shape[0], set(linked)
    for first in (0, 1):
        numbers = row_numbers(n_rows, first)
        # Ids with neither 0 nor n_rows among them could count from 0 or from 1.
        if nodes <= set(numbers) and (numbers[-1] if first else "0") in nodes:
            log.info(f"{features.path}: rows are the nodes {numbers[0]} to {numbers[-1]}")
            return np.array(numbers, object)
    raise ValueError(
        f"{features.path} has no ids, and the graph's ids ({examples(linked)}) do not number its "
        f"{n_rows:,} rows; list the id of each row in a file, and give it with --feature-ids"
    )


def _place(ids: np.ndarray, path: Path, rows: dict[str, int], linked: list[str]) -> np.ndarray:
    """Return the row of each id, and add rows for the new ones to `rows`."""
    found = np.array([rows.setdefault(node, len(rows)) for node in ids])
    unmatched = found >= len(linked)
    if unmatched.all():
        raise ValueError(
            f"no id in {path} is in the graph: that file has {examples(ids)}, and the graph "
            f"has {examples(linked)}; check the files and their id columns"
        )
    counts_from_one = linked[0] == "1" and linked[-1] == str(len(linked))
    if counts_from_one and len(ids) == len(linked) and ids[unmatched].tolist() == ["0"]:
        raise ValueError(f"the ids in {path} count from 0, but the graph's count from 1")
    if unmatched.any():
        log.warning(
            f"{path}: ids that match no edge, kept as isolated nodes: "
            f"{np.count_nonzero(unmatched):,} ({examples(ids[unmatched])})"
        )
    return found


def _spread(features: NodeFeatures, rows: np.ndarray, graph: Graph) -> Features:
    """Put the rows of `features` at `rows`, and fill the others with what says least."""
    matrix = features.matrix
    origin = np.full(graph.n_nodes, -1)
    origin[rows] = np.arange(len(rows))
    missing = origin < 0
    if missing.any():
        log.warning(
            f"{features.path}: nodes with no row, given "
            f"{'zeros' if sp.issparse(matrix) else 'the column means'}: "
            f"{np.count_nonzero(missing):,} ({examples(graph.ids[missing])})"
        )
    if sp.issparse(matrix):
        empty = sp.csr_array((1, matrix.shape[1]), dtype=np.float32)
        return sp.vstack([matrix, empty], format="csr")[origin]
    spread = matrix[origin]
    spread[missing] = matrix.mean(axis=0, dtype=np.float64)
    return spread
