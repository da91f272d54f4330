"""A few neighbours for each node: the strongest ties within some hops, or the most alike rows."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST, Backend
from noisygraph.backends.jit import kernel
from noisygraph.backends.memory import blocks
from noisygraph.linalg.scaling import normalise

_BUCKET = 700  # rows, whose table of dot products fits in the cache
_MOST_TREES = 8


@dataclass(frozen=True)
class Neighbourhoods:
    """Node i is tied to `table[i, c]` with weight `ties[i, c]`. An empty place has weight 0."""

    table: ndarray
    ties: ndarray

    def matrix(self) -> sp.csr_array:
        """Return the ties as a sparse matrix (n, n), with an entry for each place in turn."""
        n, size = self.table.shape
        starts = size * np.arange(n + 1, dtype=sp.get_index_dtype(maxval=n * size))
        return sp.csr_array((self.ties.ravel(), self.table.ravel(), starts), shape=(n, n))


def multi_hop(weights: sp.csr_array, n_hops: int, size: int) -> Neighbourhoods:
    """Return S^n_hops without its diagonal, cut to each row's `size` largest entries.

    This is Eq. 7 of the RNCGLN paper, with S the normalised weights and loops. The cut follows
    every product, since one hub would make S^2 dense.
    """
    step, n = normalise(weights, loops=True), weights.shape[0]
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
                j = table[via, c]
                share = data[e] * ties[via, c]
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


def nearest_rows(
    x: ndarray, k: int, rng: np.random.Generator, effort: int = 0, backend: Backend = HOST
) -> tuple[ndarray, ndarray]:
    """Return (n, k) other rows with large dot products, largest first, and those products.

    Each tree halves the rows along random directions until a bucket is small enough to compare
    in full. There is one tree, or up to 8 if they hold no more than `effort` rows together. A
    place with no row to fill it holds the row's own number and minus infinity.
    """
    n, on_device = len(x), backend.to_device(x)
    table = backend.to_device(np.repeat(np.arange(n, dtype=np.int32)[:, None], k, axis=1))
    dots = backend.xp.full((n, k), -np.inf, x.dtype)
    for _ in range(1 if n <= _BUCKET else min(max(effort // n, 1), _MOST_TREES)):
        depth = max(0, math.ceil(math.log2(max(n, 1) / _BUCKET)))
        a, b = x[rng.integers(n, size=(2, depth))]
        buckets = [np.arange(n, dtype=np.int32)]
        for along in backend.to_host(backend.to_device(a - b) @ on_device.T):
            ordered = (rows[np.argpartition(along[rows], len(rows) // 2)] for rows in buckets)
            buckets = [half for rows in ordered for half in np.array_split(rows, 2)]
        bounds = np.cumsum([0, *map(len, buckets)])
        order = backend.to_device(np.concatenate(buckets))
        backend.keep_nearest(on_device, order, backend.to_device(bounds), table, dots)
    return backend.to_host(table), backend.to_host(dots)
