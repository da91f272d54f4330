"""The forms in which users hold a graph: matrices, networkx graphs and tables of edges."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from noisygraph.backends.checks import on_host

_END_COLUMNS = ("source", "target"), ("src", "dst"), ("from", "to")
_WEIGHT_RULE = "edge weights must be finite and not negative, so correct or remove that edge"


def edge_arguments(value: Any, directed: bool, types: str | None) -> dict[str, Any] | None:
    """Return the arguments of `Graph.from_edges` for `value`, or None if it is one matrix."""
    if hasattr(value, "is_multigraph"):
        return _from_networkx(value, directed, types)
    table = nw.from_native(value, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame):
        return _from_table(table, types)
    if types is not None:
        raise TypeError(
            "types names a column of an edge table or an attribute in a networkx graph; for "
            "matrices, pass a mapping from each type to its matrix"
        )
    return None


def _from_networkx(graph: Any, directed: bool, types: str | None) -> dict[str, Any]:
    if directed and not graph.is_directed():
        raise ValueError("directed=True needs a directed networkx graph, and this one is not")
    edges = list(graph.edges(data=True))
    kinds = [attributes.get(types or "type") for *_, attributes in edges]
    typed = any(kind is not None for kind in kinds)
    if types is not None and edges and not typed:
        raise ValueError(f"types is {types!r}, and no edge of the graph has that attribute")
    return {
        "sources": [edge[0] for edge in edges],
        "targets": [edge[1] for edge in edges],
        "weights": [attributes.get("weight", 1.0) for *_, attributes in edges],
        "nodes": list(graph),
        "types": kinds if typed else None,
    }


def _from_table(table: nw.DataFrame[Any], types: str | None) -> dict[str, Any] | None:
    names = {str(name).strip().lower(): name for name in table.columns}
    ends = next((pair for pair in _END_COLUMNS if set(pair) <= set(names)), None)
    if ends is None:
        if len(table) == len(table.columns) and types is None:
            return None
        raise ValueError(
            f"the graph is a table with the columns {table.columns[:8]}; if each row is an edge, "
            'name its ends "source" and "target", or call '
            "Graph.from_edges(table[first], table[second]) with the two columns"
        )
    if types is not None and types not in table.columns:
        raise ValueError(f"types is {types!r}, and the table has the columns {table.columns[:8]}")
    chosen = {
        "sources": names[ends[0]],
        "targets": names[ends[1]],
        "weights": names.get("weight"),
        "types": types or names.get("type"),
    }
    return {key: table[name].to_numpy() for key, name in chosen.items() if name is not None}


def labelled_matrix(value: Any) -> tuple[Any, list[Hashable] | None]:
    """Return a pandas matrix with its columns in the order of its index, and that index."""
    if nw.dependencies.is_pandas_dataframe(value) and set(value.index) == set(value.columns):
        ids = value.index.tolist()
        return value[ids], None if ids == list(range(len(ids))) else ids
    return value, None


def check_matrix(adjacency: Any) -> sp.csr_array:
    """Return a square matrix of weights as a new canonical float64 matrix."""
    source = on_host(adjacency)
    if not sp.issparse(source):
        source = _numbers(source, "adjacency")
    elif source.dtype.kind == "c":
        raise TypeError("adjacency must hold real numbers, not complex ones")
    if source.ndim != 2 or source.shape[0] != source.shape[1]:
        raise ValueError(
            f"adjacency must be a square matrix, but has shape {source.shape}; "
            "for an edge list use Graph.from_edges"
        )
    matrix = sp.csr_array(source).astype(np.float64)
    matrix.sum_duplicates()
    if (entry := _first_bad_weight(matrix.data)) is not None:
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        place = f"adjacency[{row}, {matrix.indices[entry]}]"
        raise ValueError(f"{place} is {matrix.data[entry]}; {_WEIGHT_RULE}")
    return matrix


def matrix_arguments(value: Any, directed: bool) -> dict[str, Any]:
    """Return the arguments of `Graph.from_edges` for a matrix, or for a matrix of each type."""
    typed = isinstance(value, Mapping) and not sp.issparse(value)
    matrices = [check_matrix(matrix) for matrix in (value.values() if typed else [value])]
    shapes = {matrix.shape for matrix in matrices}
    if len(shapes) != 1:
        raise ValueError(f"give each type a matrix of the same shape, not {sorted(shapes)}")
    parts = [
        matrix.tocoo() if directed or (matrix != matrix.T).nnz else sp.triu(matrix)
        for matrix in matrices
    ]
    sizes = [part.nnz for part in parts]
    return {
        "sources": np.concatenate([part.row for part in parts]),
        "targets": np.concatenate([part.col for part in parts]),
        "weights": np.concatenate([part.data for part in parts]),
        "nodes": np.arange(matrices[0].shape[0]),
        "types": np.repeat(np.fromiter(value, object), sizes) if typed else None,
    }


def check_weights(weights: Any, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return a float64 weight for each edge. The default is 1."""
    m = len(sources)
    values = np.broadcast_to(1.0, m) if weights is None else _numbers(weights, "weights")
    if values.shape != (m,):
        raise ValueError(f"weights has shape {values.shape}; give one for each of {m} edges")
    if (row := _first_bad_weight(values)) is not None:
        pair = f"{sources.item(row)!r} to {targets.item(row)!r}"
        raise ValueError(f"weights[{row}], from {pair}, is {values[row]}; {_WEIGHT_RULE}")
    return values


def _first_bad_weight(weights: np.ndarray) -> int | None:
    good = np.isfinite(weights) & (weights >= 0)
    return None if good.all() else int(good.argmin())


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
