"""Sparse operators that average over neighbours. Each is built on the host, in float32."""

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.base import entry_rows, with_weights
from noisygraph.data.graph import Graph

RESTART = 0.1
STEPS = 10


def relative_weights(graph: Graph) -> sp.csr_array:
    """Return the adjacency with a median weight of 1, so that the unit of weight is immaterial."""
    weights = graph.adjacency.data
    typical = np.median(weights) if len(weights) else 1.0
    return with_weights(graph.adjacency, np.clip(weights / typical, 1e-12, 1e12))


def normalised(matrix: sp.csr_array, slack: float) -> sp.csr_array:
    """Return D^-1/2 A D^-1/2, where D holds the degrees plus `slack`."""
    scale = (matrix.sum(axis=1) + np.float32(slack)) ** -0.5
    return with_weights(matrix, matrix.data * scale[entry_rows(matrix)] * scale[matrix.indices])


def smoother(matrix: sp.csr_array) -> sp.csr_array:
    """Return S = D^-1/2 (A + I) D^-1/2, where D holds the degrees of A + I."""
    return normalised(matrix + sp.eye_array(matrix.shape[0], dtype=np.float32, format="csr"), 0)


def pagerank(operator: Sparse, x: Array, backend: Backend, keep: int) -> tuple[Array, Array]:
    """Return personalised PageRank from x, cut off after STEPS, and S^keep x along the way."""
    total, kept = RESTART * x, x
    for t in range(1, STEPS + 1):
        x = backend.spmm(operator, x)
        backend.add_scaled((RESTART if t < STEPS else 1) * (1 - RESTART) ** t, x, total)
        if t <= keep:
            kept = x
    return total, kept
