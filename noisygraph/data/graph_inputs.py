"""The forms in which users hold a graph: matrices, tables of edges, networkx and PyG."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from noisygraph.backends.checks import on_host
from noisygraph.data.ids import as_array
from noisygraph.data.names import examples, named, usual

_ENDS = ("source", "target"), ("src", "dst"), ("from", "to")  # A whole pair has no rivals.
_WEIGHT_RULE = "edge weights must be finite and not negative, so correct or remove that edge"

_log = logging.getLogger("noisygraph")


def edge_arguments(value: Any, directed: bool, types: str | None) -> dict[str, Any] | None:
    """Return the arguments of `Graph.from_edges` for `value`, or None if it is one matrix."""
    if hasattr(value, "is_multigraph"):
        return _from_networkx(value, directed, types)
    if hasattr(value, "edge_index") and types is None:
        return _from_edge_index(value, directed)
    table = nw.from_native(value, eager_only=True, pass_through=True)
    if isinstance(table, nw.DataFrame) and not _is_labelled_matrix(value):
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
    names = list(dict.fromkeys(name for *_, attributes in edges for name in attributes))
    numeric = [name for name in names if isinstance(edges[0][2].get(name), Real)]
    weight, kind = _weight_and_type(names, numeric, types if edges else None)
    return {
        "sources": [edge[0] for edge in edges],
        "targets": [edge[1] for edge in edges],
        "weights": [attributes.get(weight, 1.0) for *_, attributes in edges],
        "nodes": list(graph),
        "types": kind and [attributes.get(kind) for *_, attributes in edges],
    }


def _from_edge_index(data: Any, directed: bool) -> dict[str, Any]:
    """Read PyG's `Data`, which lists an undirected edge in both directions."""
    ends = as_array(data.edge_index)
    if ends.ndim != 2 or len(ends) != 2:
        raise ValueError(f"edge_index has shape {ends.shape}; give a row each for the two ends")
    edges = {"sources": ends[0], "targets": ends[1]}
    for argument, name in ("weights", "edge_weight"), ("types", "edge_type"):
        if (values := getattr(data, name, None)) is not None:
            edges[argument] = as_array(values).ravel()
    if "weights" not in edges and getattr(data, "edge_attr", None) is not None:
        _warn_of_weights(["edge_attr"])
    if not directed and len(set(map(len, edges.values()))) == 1:
        i, j, *rest = edges.values()
        forth, back = np.lexsort([*rest, j, i]), np.lexsort([*rest, i, j])
        pairs = zip([i, j, *rest], [j, i, *rest], strict=True)
        if all(np.array_equal(one[forth], other[back]) for one, other in pairs):
            edges = {argument: values[i <= j] for argument, values in edges.items()}
    return edges | {"nodes": np.arange(data.num_nodes)}


def _from_table(table: nw.DataFrame[Any], types: str | None) -> dict[str, Any] | None:
    names = table.columns
    whole = (pair for pair in _ENDS if all(named(names, end) for end in pair))
    source, target = next(whole, ("source", "target"))
    chosen = {"sources": _find(names, "source", source), "targets": _find(names, "target", target)}
    if None in chosen.values():
        if len(table) == len(names) and types is None:
            return None
        raise ValueError(
            f"the graph is a table with the columns {names[:8]}; if each row is an edge, "
            'name its ends "source" and "target", or call '
            "Graph.from_edges(table[first], table[second]) with the two columns"
        )
    numeric = [x for x in names if x not in chosen.values() and table.schema[x].is_numeric()]
    chosen["weights"], chosen["types"] = _weight_and_type(names, numeric, types)
    given = {key: name for key, name in chosen.items() if name is not None}
    return {key: as_array(table.get_column(name).to_native()) for key, name in given.items()}


def _weight_and_type(names: list[Any], numeric: list[Any], types: str | None) -> tuple[Any, Any]:
    """Return the names of the weights and of the types among those that the edges carry."""
    if types is not None and types not in names:
        raise ValueError(f"types is {types!r}, and no edge has that; the columns are {names[:8]}")
    weight = _find(names, "weight")
    kind = types or _find(names, "type")
    if weight is None:
        _warn_of_weights([name for name in numeric if name != kind])
    return weight, kind


def _find(names: Sequence[Any], role: str, best: str | None = None) -> Any:
    """Return the name `best` or `role`, or else the one usual name for `role`, or None."""
    found = [names[k] for k in named(names, best or role) or usual(names, role)]
    if len(found) > 1:
        raise ValueError(f"any of {examples(found)} could be the {role}; keep one of them")
    return found[0] if found else None


def _warn_of_weights(unused: list[Any]) -> None:
    if unused:
        _log.warning(
            f"every edge has the weight 1, and {examples(unused)} is unused; to weigh the edges, "
            'name their weights "weight", or in PyG "edge_weight"'
        )


def _is_labelled_matrix(value: Any) -> bool:
    is_square = nw.dependencies.is_pandas_dataframe(value) and len(value) == value.shape[1]
    return is_square and set(value.index) == set(value.columns)


def labelled_matrix(value: Any) -> tuple[Any, list[Hashable] | None]:
    """Return a pandas matrix with its columns in the order of its index, and that index."""
    if _is_labelled_matrix(value):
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
        return np.asarray(as_array(values) if np.ma.is_masked(values) else values, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
