"""Time and memory of a piece of work."""

import ctypes
import math
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

_STATUS = Path("/proc/self/status")


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """Return the median time of `work`, which must have run before if it compiles."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def release_memory() -> None:
    """Have glibc return its free memory, so that what the next job takes shows in the peak."""
    if _STATUS.exists():
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def reset_peak() -> None:
    """Make `peak_megabytes` count from now."""
    if _STATUS.exists():
        Path("/proc/self/clear_refs").write_text("5")


def peak_megabytes() -> float:
    """Return this process's peak resident memory. It is NaN on systems other than Linux."""
    if not _STATUS.exists():
        return math.nan
    return int(re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())[0]) * 1024 / 1e6
