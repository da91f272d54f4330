"""Joining a graph, labels, features and a model's probabilities by id."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.data.features import Matrix, dense
from noisygraph.data.graph import Graph
from noisygraph.data.names import examples
from noisygraph.data.probabilities import named_classes
from noisygraph.data.rows import add_nodes, origins
from noisygraph.files.cells import log, pa
from noisygraph.files.feature_file import NodeFeatures, read_features
from noisygraph.files.graph_file import read_graph
from noisygraph.files.label_file import NodeLabels, read_labels
from noisygraph.storage.replacing import PathLike


@dataclass(frozen=True, eq=False)
class Data:
    """What the files say of a graph's nodes, in the order of `graph.ids`.

    Attributes
    ----------
    features, feature_names
        A matrix if the features are numbers with no gaps, and otherwise an Arrow table.
    labels : object array
        Each node's class as text, or None. Of several sources it is the majority.
    votes : Arrow table
        The columns "id", "source" and "label", if there are several sources. Pass it as `labels`.
    groups, probabilities
        Each node's batch, and an Arrow table with a column for each class.
    classes : list of str
        Every class that the files name.
    """

    graph: Graph
    features: Any
    labels: np.ndarray | None
    feature_names: list[str] | None
    votes: Any
    groups: np.ndarray | None
    probabilities: Any
    classes: list[str]


def read_data(
    edges: PathLike | Graph | None,
    labels: PathLike | NodeLabels | None = None,
    features: PathLike | NodeFeatures | None = None,
    probabilities: PathLike | NodeFeatures | None = None,
    *,
    as_table: bool = False,
) -> Data:
    """Read the files and join them by id.

    An id that is not among the edges becomes an isolated node. A node with no row of features
    gets gaps in a table, zeros in a sparse matrix and the column means in a dense one.

    Parameters
    ----------
    edges, labels, features, probabilities
        Paths or, to choose options, what `read_graph`, `read_labels` and `read_features` return.
        `probabilities` has ids and a column for each class. With `edges=None` there are no edges.
    as_table : bool
        Whether a table of features stays one even if it is all numbers.

    Examples
    --------
    >>> folder = getfixture("tmp_path")
    >>> _ = (folder / "edges.csv").write_text("source,target\\na,b\\n")
    >>> _ = (folder / "labels.csv").write_text("id,label\\nb,red\\nc,blue\\n")
    >>> data = read_data(folder / "edges.csv", folder / "labels.csv")
    >>> data.graph.ids.tolist(), data.labels.tolist()
    (['a', 'b', 'c'], [None, 'red', 'blue'])
    """
    graph = edges if edges is None or isinstance(edges, Graph) else read_graph(edges)
    known = set() if graph is None else set(map(str, graph.ids.tolist()))
    if labels is not None and not isinstance(labels, NodeLabels):
        labels = read_labels(labels, nodes=known)
    if labels is not None and graph is None:
        known = set(labels.ids)
    if features is not None and not isinstance(features, NodeFeatures):
        features = read_features(features, labels=labels, nodes=known)
    if probabilities is not None and not isinstance(probabilities, NodeFeatures):
        probabilities = read_features(probabilities, nodes=known, kind="probabilities")
    parts = [features, probabilities, labels]
    if graph is None and (features is None or features.ids is None):
        parts = [labels, features, probabilities]
    graph, origin = _join(graph, [part for part in parts if part is not None])

    values = votes = groups = spread = names = chances = None
    classes: list[str] = []
    if labels is not None:
        values = np.append(labels.values, np.array([None]))[origin[labels]]
        classes = sorted(set(labels.votes["label"] if labels.votes else labels.values) - {None})
        votes = pa.table(labels.votes) if labels.votes else None
        if labels.groups is not None:
            groups = np.append(labels.groups, np.array([None]))[origin[labels]]
    if features is not None:
        spread, names = _spread(features, origin[features], graph, as_table)
    if probabilities is not None:
        chances = _take(_by_class(probabilities, classes), origin[probabilities])
        classes = sorted({*classes, *chances.column_names})
    return Data(graph, spread, values, names, votes, groups, chances, classes)


def _join(graph: Graph | None, parts: list[Any]) -> tuple[Graph, dict[Any, np.ndarray]]:
    """Return the graph with the nodes that `parts` add, and each node's row in each part."""
    nodes, rows = np.empty(0, object) if graph is None else graph.ids, {}
    for part in parts:
        owner = "the graph" if graph is not None else str(parts[0].path)
        ids = _row_numbers(part, nodes, owner) if part.ids is None else part.ids
        nodes, rows[part] = add_nodes(nodes, ids, str(part.path), owner)
        if graph is not None and len(unlinked := ids[rows[part] >= graph.n_nodes]):
            log.warning(
                f"{part.path}: ids that match no edge, kept as isolated nodes: "
                f"{len(unlinked):,} ({examples(unlinked)})"
            )
    if graph is None:
        graph = Graph.from_edges([], [], nodes=nodes)
    elif len(nodes) > graph.n_nodes:
        graph = graph.with_nodes(nodes)
    return graph, {part: origins(rows[part], len(nodes)) for part in parts}


def _row_numbers(bare: NodeFeatures, nodes: np.ndarray, owner: str) -> np.ndarray:
    """Return the ids of a bare matrix, if the `nodes` show that its rows count from 0 or 1."""
    n_rows = bare.matrix.shape[0]
    texts = set(map(str, nodes.tolist()))
    for start, sign in (0, "0"), (1, str(n_rows)):
        numbers = list(map(str, range(start, start + n_rows)))
        if not texts or (sign in texts and texts.issubset(numbers)):
            log.info(f"{bare.path}: rows are the nodes {numbers[0]} to {numbers[-1]}")
            return np.array(numbers, object)
    raise ValueError(
        f"{bare.path} has no ids, and those of {owner} ({examples(nodes)}) do not number its "
        f"{n_rows:,} rows; list the id of each row in a file, and give it with --feature-ids"
    )


def _take(table: Any, origin: np.ndarray) -> Any:
    """Return the rows `origin` of an Arrow table, with gaps for -1."""
    return table.take(pa.array(origin, mask=origin < 0))


def _spread(
    features: NodeFeatures, origin: np.ndarray, graph: Graph, as_table: bool
) -> tuple[Any, list[str] | None]:
    """Return the rows `origin` of the features, with what says least for -1, and their names."""
    missing = origin < 0
    if missing.any():
        log.warning(
            f"{features.path}: nodes with no row of features: {np.count_nonzero(missing):,} "
            f"({examples(graph.ids[missing])})"
        )
    if features.table is not None and (as_table or not features.is_matrix):
        return _take(features.table, origin), features.table.column_names
    matrix: Matrix = features.matrix
    if sp.issparse(matrix):
        empty = sp.csr_array((1, matrix.shape[1]), dtype=np.float32)
        return sp.vstack([matrix, empty], format="csr")[origin], features.names
    if not np.array_equal(origin, np.arange(len(matrix))):  # Otherwise a .npy file stays mapped.
        matrix = matrix[origin].astype(np.float32, copy=False)
        matrix[missing] = features.matrix.mean(axis=0, dtype=np.float64)
    return matrix, features.names


def _by_class(probabilities: NodeFeatures, classes: list[str]) -> Any:
    """Return the table of probabilities, with its columns named as the labels spell the classes."""
    path, file, names = probabilities.path, probabilities.file, probabilities.names
    if file is None or not file.is_named or names is None or len(names) < 2:
        raise ValueError(f"{path} needs a header, with ids and a column of numbers for each class")
    matrix = dense(probabilities.matrix)
    return pa.table(list(matrix.T), named_classes(names, matrix, classes, str(path)))
