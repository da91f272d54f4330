"""Reading a graph from an edge list or a matrix."""

import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.files.columns import Column, examples
from noisygraph.files.matrices import is_matrix, is_matrix_market, read_matrix, row_numbers
from noisygraph.files.table import Table, log, open_table
from noisygraph.storage.archive import PathLike


def read_graph(
    path: PathLike,
    *,
    source: Column = None,
    target: Column = None,
    weight: Column = None,
    header: bool | None = None,
    encoding: str = "utf-8",
) -> Graph:
    """Read an edge list (text, gzip or Parquet) or a square matrix (.mtx, .npy or .npz).

    Ids are always text, so "007" and "7" are two nodes. The rows of a matrix are numbered from 1
    in Matrix Market, and from 0 in NumPy's files.

    Parameters
    ----------
    source, target, weight : str or int, optional
        A column's name, its number counted from 1, or "last". The default is the column with a
        usual name, or with no header the first three in turn. `weight="none"` ignores weights.
    header : bool, optional
        Whether the first row is a header. By default that is judged from the rows.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "edges.csv"
    >>> _ = path.write_text("From;To\\n007;7\\n7;red shoe\\n")
    >>> read_graph(path).ids.tolist()
    ['007', '7', 'red shoe']
    """
    path = Path(path)
    if is_matrix(path):
        graph = _matrix_graph(path, weighted=weight != "none")
    else:
        wanted = {"source": source, "target": target}
        if weight != "none":
            wanted["weight"] = weight
        with open_table(path, "edges", wanted, header, encoding) as table:
            ids, ends, weights = _edge_list(table, weighted=weight != "none")
        graph = with_edges(ids, *ends, weights)
    log.info(
        f"{path}: {graph.n_nodes:,} nodes, {graph.n_edges:,} edges; {graph.n_merged:,} "
        f"duplicates merged, {graph.n_loops:,} self-loops dropped"
    )
    return graph


def with_edges(ids: np.ndarray, i: np.ndarray, j: np.ndarray, weights: np.ndarray | None) -> Graph:
    """Return the graph on `ids` whose edges join the rows `i` and `j`."""
    return Graph(Graph.from_edges(i, j, weights, nodes=np.arange(len(ids))), ids=ids)


def _matrix_graph(path: Path, weighted: bool) -> Graph:
    found = read_matrix(path)
    n_rows, n_columns = found.matrix.shape
    if n_rows != n_columns:
        raise ValueError(f"{path} is {n_rows:,} by {n_columns:,}, but a graph's matrix is square")
    ids = found.ids or row_numbers(n_rows, first=int(is_matrix_market(path)))
    try:
        return Graph(found.matrix if weighted else found.matrix != 0, ids=ids)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _edge_list(
    table: Table, weighted: bool
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray | None]:
    weight = table.find("weight") if weighted else None
    ends = table.pair("source", "target", taken=weight)
    if weighted and weight is None and not table.is_named and len(table.names) > 2:
        weight = 2 if 2 not in ends else None
    ids, (i, j) = table.ids(*ends)

    roles = dict(zip((*ends, weight), ("source", "target", "weight"), strict=True))
    used = [f"{role} {table.names[k]!r}" for k, role in roles.items() if k is not None]
    unused = [name for k, name in enumerate(table.names) if k not in roles]
    log.info(f"{table.path}: {', '.join(used)}" + f"; unused {examples(unused)}" * bool(unused))
    if alike := _alike(ids):
        log.warning(
            f"{table.path}: ids that differ only in case or form, kept as separate "
            f"nodes: {len(alike):,} ({examples(alike)})"
        )
    return ids, (i, j), None if weight is None else _weights(table, weight)


def _alike(ids: np.ndarray) -> list[str]:
    lines = unicodedata.normalize("NFKC", "\n".join(ids) + "\n").casefold()
    folded = lines.replace(".0\n", "\n").split("\n")[:-1]
    if len(set(folded)) == len(ids):
        return []
    counts = Counter(folded)
    return [node for key, node in sorted(zip(folded, ids, strict=True)) if counts[key] > 1]


def _weights(table: Table, position: int) -> np.ndarray:
    weights = table.numbers([position], np.float64)[:, 0]
    good = np.isfinite(weights) & (weights >= 0)
    if not good.all():
        raise table.fault(
            int(good.argmin()),
            position,
            "a weight is a plain number such as 1234.5, finite and not negative; to ignore "
            "weights give --weight-column none",
        )
    if n_zeros := np.count_nonzero(weights == 0):
        log.warning(f"{table.path}: rows of weight 0, which are not edges: {n_zeros:,}")
    return weights
