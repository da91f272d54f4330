"""The graph of the contrastive loss: multi-hop at first (Eq. 7), and then learnt (Eq. 9)."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.jit import kernel
from noisygraph.backends.memory import blocks
from noisygraph.stacking.nearest import nearest_rows
from noisygraph.stacking.propagation import smoother

_TIES_A_HOP, _MOST_TIES = 8, 48  # kept in a row of Eq. 7; the time of a hop grows with them
_N_NEAREST = 4  # new ties that Eq. 9 may give a node: about the degree of a citation graph


@dataclass(frozen=True)
class Neighbourhoods:
    """Node i is tied to `table[i, c]` with weight `ties[i, c]`. An empty place has weight 0."""

    table: ndarray
    ties: ndarray


def ties_kept(n_hops: int) -> int:
    """Return how many ties a node keeps in the multi-hop graph."""
    return min(_TIES_A_HOP * n_hops, _MOST_TIES)


def multi_hop(weights: sp.csr_array, n_hops: int, size: int) -> Neighbourhoods:
    """Return Eq. 7: S^n_hops without its diagonal, cut to each row's `size` largest entries.

    The cut follows every product, since one hub would make S^2 dense.
    """
    step, n = smoother(weights), weights.shape[0]
    table = np.repeat(np.arange(n, dtype=np.int32)[:, None], size, axis=1)
    ties = np.zeros((n, size), np.float32)
    ties[:, 0] = 1
    sums, touched = np.zeros(n, np.float32), np.empty(n, np.int32)
    for hop in range(1, n_hops + 1):
        new = np.empty_like(table), np.empty_like(ties)
        for part in blocks(n, 64):  # Short calls let Ctrl-C through.
            matrix = step.indptr, step.indices, step.data
            _hop(part.start, part.stop, *matrix, table, ties, hop < n_hops, sums, touched, *new)
        table, ties = new
    return Neighbourhoods(table, ties)


def pseudo_graph(
    start: Neighbourhoods, z: ndarray, thresholds: tuple[float, float], rng: np.random.Generator
) -> Neighbourhoods:
    """Return Eq. 9: a tie is 0 under the low cosine, 1 from the high one, and else the cosine.

    The candidates are the multi-hop neighbours, so false edges can go, and the nearest rows of
    the embedding z (unit rows), so missing ones can come.
    """
    nearest, dots = nearest_rows(z, _N_NEAREST, rng)
    new = np.isfinite(dots)
    for column in range(_N_NEAREST):
        new[:, column] &= (start.table != nearest[:, column, None]).all(axis=1)
    table, possible = np.hstack([start.table, nearest]), np.hstack([start.ties > 0, new])
    cosine, (low, high) = HOST.table_dots(z, table), thresholds
    ties = np.where(cosine >= high, np.float32(1), cosine) * (possible & (cosine >= low))
    return Neighbourhoods(table, ties)


@kernel
def _hop(
    start: int,
    stop: int,
    indptr: ndarray,
    indices: ndarray,
    data: ndarray,
    table: ndarray,
    ties: ndarray,
    keep_self: bool,
    sums: ndarray,
    touched: ndarray,
    new_table: ndarray,
    new_ties: ndarray,
) -> None:
    """Fill rows start to stop with the largest entries of S times the table. `sums` stays zero."""
    size = table.shape[1]
    for i in range(start, stop):
        count = 0
        for e in range(indptr[i], indptr[i + 1]):
            via = indices[e]
            for c in range(size):
                j, share = table[via, c], data[e] * ties[via, c]
                if share == 0:
                    break
                if sums[j] == 0:
                    touched[count] = j
                    count += 1
                sums[j] += share
        for c in range(size):
            new_table[i, c], new_ties[i, c] = i, 0
        for t in range(count):
            j = touched[t]
            tie, sums[j] = sums[j], 0
            if tie > new_ties[i, size - 1] and (keep_self or j != i):
                c = size - 1
                while c > 0 and new_ties[i, c - 1] < tie:
                    new_table[i, c], new_ties[i, c] = new_table[i, c - 1], new_ties[i, c - 1]
                    c -= 1
                new_table[i, c], new_ties[i, c] = j, tie
