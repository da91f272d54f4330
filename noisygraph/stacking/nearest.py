"""Approximate nearest neighbours by dot product, in time linear in the number of rows."""

import math

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Backend

_BUCKET = 700  # rows, whose table of dot products fits in the cache
_MOST_TREES = 8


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
