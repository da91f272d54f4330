"""Approximate nearest neighbours by dot product, in time linear in the number of rows."""

import numpy as np
from numpy import ndarray

from noisygraph.jit import kernel

_BUCKET = 1024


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
        pending = [np.arange(n, dtype=np.int32)]
        while pending:
            rows = pending.pop()
            part = x[rows]
            if len(rows) <= _BUCKET:
                _offer(part @ part.T, rows, table, dots)
            else:
                a, b = part[rng.choice(len(rows), 2, replace=False)]
                pending += np.array_split(rows[np.argpartition(part @ (a - b), len(rows) // 2)], 2)
    return table, dots


@kernel
def _offer(products: ndarray, rows: ndarray, table: ndarray, dots: ndarray) -> None:
    """Insert each pair of a bucket into its row's sorted list, if it is new and good enough."""
    k = table.shape[1]
    for a, i in enumerate(rows):
        for b, j in enumerate(rows):
            dot = products[a, b]
            if dot <= dots[i, k - 1] or a == b:
                continue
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
