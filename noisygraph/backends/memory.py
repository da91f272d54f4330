"""Bounding what a job costs: samples and blocks of rows, and refusing what cannot fit."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups, by the controller that names it: its folder, the files of its limit
# and its usage, and the prefix of the lines in memory.stat that count cached files.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def memory_limit() -> float:
    """Return the bytes that this process can still take.

    That is the least of what the machine has free, what its cgroups allow, and what `ulimit -v`
    allows. Cached files count as free, since the system gives them up on demand.
    """
    limits = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
        limits += _free_in_groups()
    return max(min(limits), 0)


def _free_in_groups() -> Iterator[int]:
    """Yield the room left in this process's cgroup and in each one above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        for controller in set(controllers.split(",")) & set(_GROUP_FILES):
            root, limit, usage, prefix = _GROUP_FILES[controller]
            group = Path(path.lstrip("/"))
            for folder in (_GROUPS / root / level for level in (group, *group.parents)):
                # A container shows only its own levels, and "max" stands for no limit.
                with suppress(OSError, ValueError):
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    yield room + _cached_bytes(folder / "memory.stat", prefix)


def _cached_bytes(stat: Path, prefix: str) -> int:
    lines = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
    return sum(int(lines.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def require_memory(n_bytes: float, job: str, remedy: str) -> None:
    """Raise MemoryError if `job`, estimated at `n_bytes` beyond what is in use, cannot fit."""
    if n_bytes > (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs about {gigabytes(n_bytes)} of memory, and this machine has "
            f"{gigabytes(limit)} free; {remedy}"
        )


def gigabytes(n_bytes: float) -> str:
    """Return a size for a message."""
    return f"{n_bytes / 1e9:,.{1 if n_bytes >= 1e9 else 2}f} GB"


def sample_rows(n_rows: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return all row numbers if there are at most `limit`, and else that many, sorted."""
    if n_rows <= limit:
        return np.arange(n_rows)
    return np.sort(rng.choice(n_rows, limit, replace=False))


def blocks(n_rows: int, row_size: int, limit: int = 2**22) -> Iterator[slice]:
    """Cut the rows into runs that hold about `limit` numbers each."""
    step = max(1, limit // max(1, row_size))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))
