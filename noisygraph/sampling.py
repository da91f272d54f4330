"""Bounding the cost of a step: work on a sample of the rows, or on one block at a time."""

from collections.abc import Iterator

import numpy as np


def sample_rows(n_rows: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return all row numbers if there are at most `limit`, and else that many, sorted."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, limit, replace=False))


def blocks(n_rows: int, row_size: int, limit: int = 2**22) -> Iterator[slice]:
    """Cut the rows into runs that hold about `limit` numbers each."""
    step = max(1, limit // max(1, row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
