"""How this package compiles its loops, and the few instructions that numba lacks."""

import math
import pkgutil
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

Function = Callable[..., Any]

LINE_BYTES = 64  # of the cache
# On a large graph, waiting for neighbours' rows would take most of the time. So a loop over a
# matrix of more than this many bytes asks for each row so many entries before it needs it.
CACHED_BYTES, AHEAD = 2**22, 32
# Every fast-math flag but those that let the compiler assume there is no NaN or infinity.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def compiler(
    *uses: str, fast_math: bool = False, inner: bool = False, allocates: bool = True
) -> Callable[[Function], Any]:
    """Return a decorator that compiles a function on its first call, and caches the machine code.

    A kernel releases the GIL, and trusts its arguments.

    Parameters
    ----------
    *uses : str
        The package's other files whose code the kernel calls. numba notices changes only to the
        kernel's own file, so their checksum goes into the name of its cache.
    fast_math : bool
        Let sums be reordered. A kernel that another calls is optimised twice, and which copy runs
        depends on whether it came from the cache. With fast math the two may round differently,
        so only an inner kernel, which is then inlined, may both have it and be called.
    inner : bool
        Only other kernels call it, which spares an entry for Python. It may not allocate.
    allocates : bool
        False says that it neither makes nor returns an array, which spares counting references.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options |= {"fastmath": _FAST_MATH if fast_math else False, "_nrt": allocates and not inner}

    def decorate(function: Function) -> Function:
        if inner:
            return numba.extending.register_jitable(forceinline=fast_math, **options)(function)
        function.__qualname__ += f".{_checksum(('backends/jit.py', *uses)):x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder is writable, so each process compiles for itself.
            return numba.njit(**options)(function)

    return decorate


@cache
def _checksum(files: tuple[str, ...]) -> int:
    return zlib.crc32(b"".join(pkgutil.get_data("noisygraph", name) or b"" for name in files))


kernel, exact_kernel = compiler(fast_math=True), compiler()
fast_inner_kernel, inner_kernel = compiler(fast_math=True, inner=True), compiler(inner=True)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to, so that numba compiles for one kind of array."""
    view = array.view(np.ndarray)
    view.setflags(write=False)
    return view


@cache
def vector_bytes() -> int:
    """Return the size of a vector register, on the processor that numba compiles for."""
    features = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    return 64 if "+avx512f" in features else 32 if {"+avx2", "+fma"} <= set(features) else 16


def emit_spread(builder: ir.IRBuilder, number: ir.Value, lanes: int) -> ir.Value:
    """Return a vector with `number` in every lane."""
    whole = ir.IntType(32)
    first = builder.insert_element(ir.VectorType(number.type, lanes)(None), number, whole(0))
    return builder.shuffle_vector(first, first, ir.VectorType(whole, lanes)(None))


def emit_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """Return a b + c for numbers or vectors, in one instruction where the processor has it."""
    if isinstance(a.type, ir.VectorType):
        suffix = f"v{a.type.count}{a.type.element.intrinsic_name}"
    else:
        suffix = a.type.intrinsic_name
    kind = ir.FunctionType(a.type, [a.type] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.{suffix}")
    return builder.call(function, [a, b, c])


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Ask the CPU to start loading what `pointer` points to. It never faults."""
    byte = ir.IntType(8).as_pointer()
    number = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
    # The flags mean: for reading, into every level of the cache, as data.
    builder.call(function, [builder.bitcast(pointer, byte), *map(number, (0, 3, 1))])


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """In a kernel, start loading the byte at `address`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()))

    return numba.void(numba.intp), emit


@intrinsic
def exp(typing_context: Any, x: Any) -> Any:
    """In a kernel, return e^x in a form that vectorises, which a call of the C library does not.

    With x = k log 2 + r, it is 2^k times the Taylor series of e^r, and is right to a few units in
    the last place. A result that is no normal number is 0. x must be at most 88, or 709 in float64.
    """
    limits = np.finfo(x.name)
    degree = 7 if x.bitwidth == 32 else 13
    # The first part of log 2 has so few digits that its product with k is exact.
    log_2 = 355 / 512, -2.1219444005469057e-4
    # Adding this rounds to a whole number, and leaves 2^k's exponent field in the lowest bits.
    rounder = 1.5 * 2**limits.nmant + limits.maxexp - 1

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> ir.Value:
        [value], whole = arguments, ir.IntType(x.bitwidth)
        real = value.type
        rounded = emit_multiply_add(b, value, real(1 / math.log(2)), real(rounder))
        k, r = b.fsub(rounded, real(rounder)), value
        for part in log_2:
            r = emit_multiply_add(b, k, real(-part), r)
        series = real(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            series = emit_multiply_add(b, series, r, real(1 / math.factorial(power)))
        power_of_2 = b.bitcast(b.shl(b.bitcast(rounded, whole), whole(limits.nmant)), real)
        underflows = b.fcmp_ordered("<", value, real(math.log(limits.tiny)))
        return b.select(underflows, real(0), b.fmul(series, power_of_2))

    return x(x), emit
