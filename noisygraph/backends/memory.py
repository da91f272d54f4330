"""Bounding what a job costs: samples and blocks of rows, and refusing what cannot fit."""

import os
from collections.abc import Iterator

import numpy as np

from noisygraph.backends.limits import memory_ceiling

_SWITCH = "NOISYGRAPH_CHECK_MEMORY"


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError if `job`, estimated at `n_bytes` beyond what is in use, cannot fit."""
    check_room(n_bytes, memory_ceiling(), job, "this machine", remedy)


def check_room(n_bytes: float, room: float, job: str, place: str, remedy: str) -> None:
    """Raise MemoryError if the estimate `n_bytes` exceeds `room`, unless the user overrules it."""
    if n_bytes > room and os.environ.get(_SWITCH) != "0":
        raise MemoryError(
            f"{job} needs about {gigabytes(n_bytes)} of memory, and {place} can give "
            f"{gigabytes(room)}; {remedy}, or set {_SWITCH}=0 to try anyway"
        )


def gigabytes(n_bytes: float) -> str:
    """Return a size for a message."""
    return f"{n_bytes / 1e9:,.{1 if n_bytes >= 1e9 else 2}f} GB"


def private_rng(seed: int = 0) -> np.random.Generator:
    """Return a generator for draws that repeat in every run, on a stream that no user has.

    Users flip labels with `default_rng(0)`. A sample from that stream would pick just those labels.
    """
    return np.random.default_rng([seed, *b"noisygraph"])


def sample_rows(n_rows: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return all row numbers if there are at most `limit`, and else that many, sorted."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, limit, replace=False))


def runs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for runs of these lengths end to end, each item's run and its place in that."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def blocks(n_rows: int, row_size: int, limit: int = 2**22) -> Iterator[slice]:
    """Cut the rows into runs that hold about `limit` numbers each."""
    step = max(1, limit // max(1, row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
