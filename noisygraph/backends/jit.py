"""How this package compiles its loops."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

# Every fast-math flag but those that let the compiler assume there is no NaN or infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, and keep the machine code for later processes.

    Kernels are serial and release the GIL. That keeps them safe under threads and `fork`, and
    leaves the cores to the BLAS. A kernel and the kernels it calls belong in one file, because
    numba notices changes to the caller's file only.
    """
    return _compiled(function, _FAST_MATH)


def exact_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `kernel(function)` without fast math, for kernels that share their arithmetic.

    A kernel that another calls is optimised twice, and which copy runs depends on whether the
    process compiled it or loaded it from the cache. With fast math the copies round differently,
    and one bit can reorder a ranking.
    """
    return _compiled(function, False)


def _compiled(function: Callable[..., Any], fastmath: set[str] | bool) -> Callable[..., Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(**options)(function)


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """In a kernel, ask the CPU to start loading the byte at `address`. It never faults."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # The flags mean: for reading, into every level of the cache, as data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), *map(number, (0, 3, 1))])

    return numba.void(numba.intp), emit
