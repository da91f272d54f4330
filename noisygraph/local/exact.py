"""Compiling a loop whose result is the same, to the last bit, in every process."""

from collections.abc import Callable
from typing import Any

from noisygraph.jit import kernel


def exact_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `kernel(function)`, without fast math.

    A kernel that another calls is optimised twice, and which copy runs depends on whether the
    process compiled it or loaded it from the cache. With fast math the copies round differently,
    and one bit can reorder a ranking.
    """
    compiled = kernel(function)
    getattr(compiled, "targetoptions", {})["fastmath"] = False  # NUMBA_DISABLE_JIT has none.
    return compiled
