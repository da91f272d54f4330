"""Sparse operators that average over neighbours. Each is built on the host, in float32."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.base import with_weights
from noisygraph.backends.jit import exact_kernel
from noisygraph.data.graph import Graph

# In median weights. Past this, weights count by their logarithm: amounts and counts have long
# tails, and one edge should not outvote all the others.
HEAVY = 4.0
_WIDEST_RATIO = 1e12  # of a weight to the median, either way, which float32 sums can bear


def relative_weights(graph: Graph, heavy: float | None = HEAVY) -> sp.csr_array:
    """Return the adjacency with a median weight of 1, so that the unit of weight is immaterial."""
    return with_weights(graph.adjacency, relative(graph.adjacency.data, heavy))


def relative(weights: ndarray, heavy: float | None = HEAVY) -> ndarray:
    """Return w = weights / median in float32, and heavy + log(w / heavy) where w is larger."""
    if not len(weights) or weights.min() == weights.max():
        return np.ones(len(weights), np.float32)
    with np.errstate(over="ignore"):
        w = np.divide(weights, np.median(weights), out=np.empty(len(weights), np.float32))
    np.clip(w, 1 / _WIDEST_RATIO, _WIDEST_RATIO, out=w)
    if heavy is not None:
        w[w > heavy] = heavy + np.log(w[w > heavy] / heavy)
    return w


def scaled(matrix: sp.csr_array, by_row: ndarray, by_column: ndarray) -> sp.csr_array:
    """Return diag(by_row) A diag(by_column), with no temporary array as large as A."""
    entries = np.empty(matrix.nnz, np.float32)
    _scale(matrix.indptr, matrix.indices, matrix.data, by_row, by_column, entries)
    return with_weights(matrix, entries)


def normalised(matrix: sp.csr_array, slack: float) -> sp.csr_array:
    """Return D^-1/2 A D^-1/2, where D holds the degrees plus `slack`."""
    scale = (matrix.sum(axis=1) + np.float32(slack)) ** -0.5
    return scaled(matrix, scale, scale)


def smoother(matrix: sp.csr_array) -> sp.csr_array:
    """Return S = D^-1/2 (A + I) D^-1/2, where D holds the degrees of A + I."""
    return normalised(matrix + sp.eye_array(matrix.shape[0], dtype=np.float32, format="csr"), 0)


def neighbour_mean(matrix: sp.csr_array) -> sp.csr_array:
    """Return D^-1 A, where D holds the degrees."""
    degree = matrix.sum(axis=1)
    return scaled(matrix, 1 / np.where(degree > 0, degree, 1), np.ones(matrix.shape[1], np.float32))


def pagerank(
    operator: Sparse,
    x: Array,
    backend: Backend,
    keep: int,
    steps: int,
    restart: float,
) -> tuple[Array, Array]:
    """Return personalised PageRank from x, cut off after `steps`, and S^keep x along the way."""
    total, kept = restart * x, None
    for t in range(1, steps + 1):
        x = backend.spmm(operator, x)
        backend.add_scaled((restart if t < steps else 1) * (1 - restart) ** t, x, total)
        if t == keep:
            kept = x
    return total, kept


@exact_kernel
def _scale(
    indptr: ndarray, indices: ndarray, data: ndarray, left: ndarray, right: ndarray, out: ndarray
) -> None:
    for i in range(len(left)):
        for e in range(indptr[i], indptr[i + 1]):
            out[e] = data[e] * left[i] * right[indices[e]]
