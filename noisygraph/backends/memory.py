"""Bounding what a job costs: samples and blocks of rows, and refusing what cannot fit."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_limit() -> float:
    """Return the bytes that this machine or container has, or infinity if that is unknown."""
    limit = math.inf
    if hasattr(os, "sysconf"):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        limit = min(limit, int(text))
    return limit


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError if `job`, estimated at `n_bytes`, cannot fit."""
    if n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{limit / 1e9:,.1f} GB; {remedy}"
        )


def sample_rows(n_rows: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return all row numbers if there are at most `limit`, and else that many, sorted."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, limit, replace=False))


def blocks(n_rows: int, row_size: int, limit: int = 2**22) -> Iterator[slice]:
    """Cut the rows into runs that hold about `limit` numbers each."""
    step = max(1, limit // max(1, row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
