"""The CPU's sparse product, out = scale (matrix @ x) + shift base, with sums in vector registers.

numba would read and write a row of `out` for every entry of the matrix, since it does not know the
row's width. So these loops are emitted as LLVM code, once for each of a few widths. LLVM fits
vectors of any length to the registers of any processor.

A *tile* of a row is two vectors of `lanes` numbers: one at its start, and one at its end. They may
overlap, which serves any width from `lanes` to twice that with no masks. A wider row has several.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from noisygraph.backends.jit import (
    LINE_BYTES,
    emit_multiply_add,
    emit_prefetch,
    emit_spread,
    inner_kernel,
    vector_bytes,
)

ROW_COST = 8  # Starting and storing a row takes about as long as this many entries.
# A narrow tile's entries take turns among several sums, so that none waits for the one before.
_MOST_SUMS = 4
_I32, _I64 = ir.IntType(32), ir.IntType(64)


@inner_kernel
def multiply(
    part: int,
    n_parts: int,
    matrix: tuple[ndarray, ndarray, ndarray],
    x: ndarray,
    scale: float,
    base: ndarray,
    shift: float,
    out: ndarray,
    ahead: int | None,
) -> None:
    """Fill one part's rows of `out`. Arrays are contiguous, and `base` is unread if `shift` is 0.

    Rows of x are prefetched `ahead` entries early. None compiles loops without that.
    """
    rows = even_rows(matrix[0], part, n_parts)
    _multiply_rows(rows, matrix, (x, base, out), scale, shift, ahead)


@inner_kernel
def even_rows(indptr: ndarray, part: int, n_parts: int) -> tuple[int, int]:
    """Return where a part starts and stops, if the rows are cut into parts of even cost."""
    return _first_row(indptr, part, n_parts), _first_row(indptr, part + 1, n_parts)


@inner_kernel
def _first_row(indptr: ndarray, part: int, n_parts: int) -> int:
    low, high = 0, len(indptr) - 1
    cost_before = (indptr[high] + ROW_COST * high) * part // n_parts
    while low < high:
        middle = (low + high) >> 1
        if indptr[middle] + ROW_COST * middle < cost_before:
            low = middle + 1
        else:
            high = middle
    return low


@intrinsic
def _multiply_rows(
    _: Any, rows: Any, matrix: Any, dense: Any, scale: Any, shift: Any, ahead: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Loops(context, builder, signature.args, values).emit()

    real = dense[0].dtype
    if any(a.layout != "C" for a in (*matrix, *dense)) or any(
        a.dtype != real for a in (matrix[2], *dense)
    ):
        raise TypeError("a sparse product needs C-ordered arrays, whose numbers are of one type")
    return types.void(rows, matrix, dense, real, real, ahead), emit


class _Loops:
    """Emits the body of `_multiply_rows`. Values here are LLVM's, and `b` appends instructions."""

    def __init__(self, context: Any, b: ir.IRBuilder, kinds: Any, values: Any) -> None:
        def arrays(k: int) -> list[Any]:
            pairs = zip(kinds[k], cgutils.unpack_tuple(b, values[k]), strict=True)
            return [context.make_array(kind)(context, b, value) for kind, value in pairs]

        self.b = b
        self.scale = values[3]
        self.shift = values[4]
        self.start, self.stop = cgutils.unpack_tuple(b, values[0])
        self.indptr, self.indices, self.data = arrays(1)
        self.x, self.base, self.out = arrays(2)
        self.real, self.size = self.scale.type, kinds[3].bitwidth // 8
        self.most_lanes = 4 * vector_bytes() // self.size  # The widest tile takes eight registers.
        zeros = ir.ArrayType(self.real, 2 * self.most_lanes)(None)
        self.zeros = cgutils.global_constant(b.module, b.module.get_unique_name("zeros"), zeros)
        self.ahead = None if kinds[5] == types.none else values[5]

    def emit(self) -> None:
        """Go to the loop with the narrowest tile that holds a row, or else to the widest."""
        b, done = self.b, self.b.append_basic_block()
        width = b.extract_value(self.x.shape, 1)
        with b.if_then(b.icmp_signed("==", width, _I64(1))):
            with self.loop(self.start, self.stop) as (row, _):
                self.tile(row, _I64(1), 1, [_I64(0)])
            b.branch(done)
        lanes = 1
        while lanes < self.most_lanes:
            with b.if_then(b.icmp_signed("<=", width, _I64(2 * lanes))):
                with self.loop(self.start, self.stop) as (row, _):
                    self.tile(row, width, lanes, [_I64(0), b.sub(width, _I64(lanes))])
                b.branch(done)
            lanes *= 2
        last = b.sub(width, _I64(lanes))
        with (
            self.loop(self.start, self.stop) as (row, _),
            self.loop(_I64(0), width, 2 * lanes) as (column, _),
        ):
            starts = column, b.add(column, _I64(lanes))
            columns = [b.select(b.icmp_signed("<", at, last), at, last) for at in starts]
            self.tile(row, width, lanes, columns)
        b.branch(done)
        b.position_at_end(done)

    def tile(self, row: ir.Value, width: ir.Value, lanes: int, columns: list[ir.Value]) -> None:
        """Sum and store the vectors of one row that start at `columns`."""
        b, vector = self.b, ir.VectorType(self.real, lanes)
        n_sums = _MOST_SUMS // len(columns) if lanes * self.size <= LINE_BYTES else 1
        sums = [
            [cgutils.alloca_once_value(b, vector(None)) for _ in columns] for _ in range(n_sums)
        ]
        start, stop = (self.index(self.at(self.indptr, row, k)) for k in (0, 1))

        def add(entry: ir.Value, k: int, valid: ir.Value | None = None) -> None:
            weight = emit_spread(b, b.load(self.at(self.data, entry, k, valid)), vector.count)
            neighbour = self.index(self.at(self.indices, entry, k, valid))
            source = self.at(self.x, b.mul(neighbour, width), 0, valid)
            for column, total in zip(columns, sums[k], strict=True):
                term = self.load(b.gep(source, [column]), vector)
                b.store(emit_multiply_add(b, weight, term, b.load(total)), total)

        rest = b.sub(stop, b.and_(b.sub(stop, start), _I64(n_sums - 1)))
        with self.loop(start, rest, n_sums) as (entry, _):
            self.prefetch(entry, n_sums, width, lanes, columns)
            for k in range(n_sums):
                add(entry, k)
        # A loop over the last few entries would end in a mispredicted branch on most short rows.
        self.prefetch(rest, n_sums - 1, width, lanes, columns)
        for k in range(n_sums - 1):
            add(rest, k, b.icmp_signed("<", b.add(rest, _I64(k)), stop))

        for column, (first, *others) in zip(columns, zip(*sums, strict=True), strict=True):
            total = b.load(first)
            for other in others:
                total = b.fadd(total, b.load(other))
            self.store(total, b.add(b.mul(row, width), column))

    def prefetch(
        self, entry: ir.Value, count: int, width: ir.Value, lanes: int, columns: list[ir.Value]
    ) -> None:
        """Ask for this tile of the rows of x that `count` later entries will read."""
        if self.ahead is None:
            return
        b, length = self.b, len(columns) * lanes
        later = b.add(entry, self.ahead)
        with b.if_then(b.icmp_signed("<=", later, b.sub(self.indices.nitems, _I64(count))), True):
            for k in range(count):
                neighbour = self.index(self.at(self.indices, later, k))
                offset = b.mul(neighbour, width)
                for step in range(0, length, LINE_BYTES // self.size):
                    emit_prefetch(b, self.at(self.x, b.add(offset, columns[0]), step))
                if length > 1:  # The tile may end in a further line.
                    emit_prefetch(b, self.at(self.x, b.add(offset, columns[-1]), lanes - 1))

    def store(self, total: ir.Value, offset: ir.Value) -> None:
        b, vector = self.b, total.type
        has_base = b.fcmp_ordered("!=", self.shift, self.real(0))
        base = self.load(self.at(self.base, offset, 0, has_base), vector)
        product = b.fmul(total, emit_spread(b, self.scale, vector.count))
        result = emit_multiply_add(b, emit_spread(b, self.shift, vector.count), base, product)
        b.store(result, b.bitcast(self.at(self.out, offset), vector.as_pointer()), self.size)

    def at(self, array: Any, offset: ir.Value, k: int = 0, valid: ir.Value = None) -> ir.Value:
        """Point to item offset + k of an array, or to zeros where that item is not `valid`."""
        b = self.b
        pointer = b.gep(array.data, [b.add(offset, _I64(k))])
        if valid is not None:
            pointer = b.select(valid, pointer, b.bitcast(self.zeros, pointer.type))
            pointer.set_metadata("unpredictable", b.module.add_metadata([]))  # not as a branch
        return pointer

    def loop(self, start: ir.Value, stop: ir.Value, step: int = 1) -> Any:
        return cgutils.for_range_slice(self.b, start, stop, _I64(step))

    def index(self, pointer: ir.Value) -> ir.Value:
        return self.b.sext(self.b.load(pointer, align=4), _I64)

    def load(self, pointer: ir.Value, vector: ir.VectorType) -> ir.Value:
        return self.b.load(self.b.bitcast(pointer, vector.as_pointer()), align=self.size)
