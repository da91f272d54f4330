"""Edges as rows of parallel arrays, and the symmetric matrix that they add up to."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from noisygraph.data.ids import as_array, id_array, is_missing, number_ids

MERGE_RULES: dict[str, np.ufunc] = {"max": np.maximum, "sum": np.add}
NO_TYPE = ""  # the type of an edge that has none, in a graph whose other edges do


class EdgeList(NamedTuple):
    """The ends of each edge as rows of the graph, its weight, and its position in `Graph.types`."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    types: np.ndarray

    def select(self, which: np.ndarray) -> EdgeList:
        """Return the edges that a mask or an array of positions picks."""
        return EdgeList(*(column[which] for column in self))

    def pairs(self, n_nodes: int) -> np.ndarray:
        """Return a number for each edge's pair of nodes, whatever its direction."""
        return pair_numbers(self.sources, self.targets, n_nodes)


def pair_numbers(i: np.ndarray, j: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return n_nodes min(i, j) + max(i, j), without a temporary array."""
    pair = np.minimum(i, j, dtype=np.int64)
    pair *= n_nodes - 1
    pair += i
    pair += j
    return pair


def number_types(types: Any, n_edges: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct types as an object array, and each edge's position among them."""
    if isinstance(types, str | bytes):
        raise TypeError(f"types must give a type for each edge, and {types!r} is only one")
    given = as_array(types) if hasattr(types, "__array__") else np.fromiter(types, object)
    if given.shape != (n_edges,):
        raise ValueError(f"types has shape {given.shape}; give one for each of {n_edges} edges")
    if given.dtype.kind in "iubU":
        names, codes = np.unique(given, return_inverse=True)
        return names.astype(object), codes
    values = given.tolist()
    distinct = list(dict.fromkeys(values))
    named = [NO_TYPE if is_missing(value) else value for value in distinct]
    names, (positions,) = number_ids([id_array(named, "types")])
    position = dict(zip(distinct, positions.tolist(), strict=True))
    return names.astype(object), np.fromiter(map(position.__getitem__, values), np.int64, n_edges)


def merge_repeats(edges: EdgeList, n_nodes: int, directed: bool, repeats: str) -> EdgeList:
    """Return one edge for each source, target and type, in that order, and no self-loops."""
    i, j, weights, types = edges.select((edges.sources != edges.targets) & (edges.weights > 0))
    pair = i * np.int64(n_nodes) + j if directed else pair_numbers(i, j, n_nodes)
    order = np.lexsort((types, pair))
    pair, types = pair[order], types[order]
    first = np.flatnonzero(np.diff(pair, prepend=-1) | np.diff(types, prepend=-1))
    sources, targets = np.array(np.divmod(pair[first], n_nodes), sp.get_index_dtype(maxval=n_nodes))
    merged = _merge(weights[order], first, repeats)
    return EdgeList(sources, targets, merged, types[first].astype(np.int32))


def symmetric_matrix(
    i: np.ndarray, j: np.ndarray, weights: np.ndarray, n_nodes: int, repeats: str
) -> sp.csr_array:
    """Return the matrix with one weight for each pair, and no self-loops.

    This works in place where it can, since fresh memory costs more here than the sort.
    """
    pair = pair_numbers(i, j, n_nodes)
    pair[(i == j) | (weights <= 0)] = -1
    if unweighted := repeats == "max" and (weights == 1).all():
        pair.sort()
    else:
        order = np.argsort(pair, kind="stable" if repeats == "sum" else None)
        pair, weights = pair[order], weights[order]
    first = pair >= 0
    first[1:] &= pair[1:] != pair[:-1]
    pair = pair[first]
    if unweighted:
        weights = np.ones(len(pair), bool)  # One byte an edge through the transpose.
    else:
        weights = _merge(weights, np.flatnonzero(first), repeats)
    index = sp.get_index_dtype(maxval=max(n_nodes, 2 * len(pair)))
    indptr = np.searchsorted(pair, np.arange(n_nodes + 1) * n_nodes).astype(index)
    pair %= max(n_nodes, 1)
    upper = sp.csr_array((weights, pair.astype(index), indptr), shape=(n_nodes, n_nodes))
    matrix = upper + upper.T
    matrix.data = matrix.data.astype(np.float64, copy=False)
    return matrix


def _merge(weights: np.ndarray, first: np.ndarray, repeats: str) -> np.ndarray:
    with np.errstate(over="ignore"):  # `Graph` refuses an infinite sum, with a message.
        return MERGE_RULES[repeats].reduceat(weights, first)
