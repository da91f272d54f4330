"""The one way this package compiles a loop."""

from collections.abc import Callable
from typing import Any

import numba

# Every fast-math flag but those that let the compiler assume there is no NaN or infinity.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, and keep the machine code for later processes.

    Kernels are serial and release the GIL. That keeps them safe under threads and `fork`, and
    leaves the cores to the BLAS. A kernel and the kernels it calls belong in one file, because
    numba notices changes to the caller's file only.
    """
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(**_OPTIONS)(function)
