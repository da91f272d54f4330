"""Approximate nearest neighbours by dot product, in time linear in the number of rows."""

import math

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import kernel

_BUCKET = 700


def nearest_rows(
    x: ndarray, k: int, rng: np.random.Generator, effort: int = 0
) -> tuple[ndarray, ndarray]:
    """Return (n, k) other rows with large dot products, largest first, and those products.

    Each tree halves the rows along random directions until a bucket is small enough to compare
    in full. There is one tree, or up to 8 if they hold no more than `effort` rows together. A
    place with no row to fill it holds the row's own number and minus infinity.
    """
    n = len(x)
    table = np.repeat(np.arange(n, dtype=np.int32)[:, None], k, axis=1)
    dots = np.full((n, k), -np.inf, np.float32)
    for _ in range(1 if n <= _BUCKET else min(max(effort // n, 1), 8)):
        depth = max(0, math.ceil(math.log2(n / _BUCKET)))
        a, b = x[rng.integers(n, size=(2, depth))]
        buckets = [np.arange(n, dtype=np.int32)]
        for along in (a - b) @ x.T:
            ordered = (rows[np.argpartition(along[rows], len(rows) // 2)] for rows in buckets)
            buckets = [half for rows in ordered for half in np.array_split(rows, 2)]
        for rows in buckets:
            part = x[rows]
            _offer(part @ part.T.copy(), rows, table, dots)
    return table, dots


@kernel
def _offer(products: ndarray, rows: ndarray, table: ndarray, dots: ndarray) -> None:
    """Insert each pair of a bucket into its row's sorted list, if it is new and good enough."""
    k = table.shape[1]
    for a in range(len(rows)):
        i = rows[a]
        worst = dots[i, k - 1]
        for b in range(len(rows)):
            dot = products[a, b]
            if dot <= worst or a == b:
                continue
            j = rows[b]
            listed = False
            for c in range(k):
                listed |= table[i, c] == j
            if listed:
                continue
            c = k - 1
            while c > 0 and dots[i, c - 1] < dot:
                table[i, c], dots[i, c] = table[i, c - 1], dots[i, c - 1]
                c -= 1
            table[i, c], dots[i, c] = j, dot
            worst = dots[i, k - 1]
