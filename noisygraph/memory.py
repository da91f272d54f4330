"""Refusing, before it starts, a job that cannot fit in memory."""

import math
import os
from pathlib import Path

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
