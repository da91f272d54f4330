"""How many cores and how much memory this process may use."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of cgroups: the files of its limit and its usage, and the prefix of the lines in
# memory.stat that count cached files.
_MEMORY_FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}
_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}

_this_thread = threading.local()


def usable_cores() -> int:
    """Return the least of the cores allowed, the cgroups' CPU quota, and OMP_NUM_THREADS.

    That variable is how Dask, joblib and batch systems tell a process of its share.
    """
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = [allowed, *_quotas()]
    with suppress(ValueError):  # It may be unset, or list a number for each level of nesting.
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    return min(limit for limit in limits if limit > 0)


def mark_pool_thread() -> None:
    """Note that this thread is one of a pool that fills the cores."""
    _this_thread.in_pool = True


def in_pool_thread() -> bool:
    """Say whether this thread is a marked one, or runs a Dask task. It should start no others."""
    if hasattr(_this_thread, "in_pool"):
        return True
    dask_state = getattr(sys.modules.get("distributed.utils"), "thread_state", None)
    return hasattr(dask_state, "execution_state")


def memory_limit() -> float:
    """Return the bytes that this process can take without pushing anything else out.

    Cached files count as free, since the system gives them up on demand.
    """
    return _within_limits(psutil.virtual_memory().available)


def memory_ceiling() -> float:
    """Return the most bytes that this process could still get.

    What is free says little of that: macOS compresses other programs' memory, and any system swaps.
    """
    machine = psutil.virtual_memory().total + psutil.swap_memory().free
    own = psutil.Process().memory_info()
    return _within_limits(machine - own.rss + getattr(own, "shared", 0))


def _within_limits(n_bytes: float) -> float:
    """Return the least of `n_bytes`, what the cgroups allow, and what `ulimit -v` allows."""
    limits = [n_bytes]
    if sys.platform == "linux":
        process = psutil.Process()
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
        limits += _free_in_groups()
    return max(min(limits), 0)


def _own_groups(controller: str) -> Iterator[tuple[int, Path]]:
    """Yield the version and the folder of this process's cgroup, and of each one above it."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            version, root = (1, _GROUPS / controller) if controllers else (2, _GROUPS)
            group = Path(path.lstrip("/"))
            yield from ((version, root / level) for level in (group, *group.parents))


def _quotas() -> Iterator[int]:
    """Yield the whole cores that each cgroup pays for, and at least 1."""
    for version, folder in _own_groups("cpu"):
        # A container shows only its own levels, and "max" or -1 stands for no limit.
        with suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = map(int, text.split())
            if quota > 0:
                yield max(quota // period, 1)


def _free_in_groups() -> Iterator[int]:
    for version, folder in _own_groups("memory"):
        limit, usage, prefix = _MEMORY_FILES[version]
        with suppress(OSError, ValueError):
            room = int((folder / limit).read_text()) - int((folder / usage).read_text())
            yield room + _cached_bytes(folder / "memory.stat", prefix)


def _cached_bytes(stat: Path, prefix: str) -> int:
    lines = dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
    return sum(int(lines.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
