"""A graph's weights as the fits use them: in float32, and relative to their median."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends.base import with_entries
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


def with_weights(matrix: sp.csr_array, weights: ndarray) -> sp.csr_array:
    """Return a matrix with the pattern of `matrix`, which it shares, and these float32 entries."""
    return with_entries(matrix, weights.astype(np.float32, copy=False))
