"""The CPU backend: NumPy and its BLAS, with the elementwise steps fused by numba."""

import numpy as np

from noisygraph.backends import kernels
from noisygraph.backends.base import ADAM_DECAYS, NORM_EPSILON, Array, Backend, Sparse
from noisygraph.backends.memory import blocks
from noisygraph.backends.parallel import map_jobs

# Work for one thread at a time: some tens of milliseconds, which also lets Ctrl-C through.
_PART_FLOPS = 2**25
_PART_PAIRS = 2**15
_LINE_BYTES = 64


class NumpyBackend(Backend):
    """Each method does what the base class documents, in one pass over memory where it can."""

    def spmm(self, matrix: Sparse, dense: Array) -> Array:
        if matrix.shape[1] != len(dense):
            raise ValueError(f"cannot multiply shapes {matrix.shape} and {dense.shape}")
        dtype = np.result_type(matrix.dtype, dense.dtype)
        out = _aligned((matrix.shape[0], dense.shape[1]), dtype)

        def fill(x: Array, rows: slice) -> None:
            kernels.spmm(matrix.indptr[rows.start :], matrix.indices, matrix.data, x, out[rows])

        # A large product runs in parts, on every core. Each row's sum is the same either way.
        parts = blocks(len(out), dense.shape[1] * matrix.nnz // max(len(out), 1), _PART_FLOPS)
        list(map_jobs(fill, np.ascontiguousarray(dense), parts))
        return out

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        kernels.add_scaled(x.dtype.type(scale), x, out)

    def row_sums(self, x: Array) -> Array:
        return x @ np.ones(x.shape[1], x.dtype)  # The BLAS beats `sum` on short rows.

    def column_sums(self, x: Array) -> Array:
        return np.ones(len(x), x.dtype) @ x

    def unit_rows(self, x: Array) -> Array:
        kernels.unit_rows(x)
        return x

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array = None) -> Array:
        dots = np.empty(len(i), x.dtype)

        def fill(other: Array, part: slice) -> None:
            kernels.pair_dots(x, other, i[part], j[part], dots[part])

        list(map_jobs(fill, x if y is None else y, blocks(len(i), x.shape[1], _PART_FLOPS)))
        return dots

    def entry_dots(self, matrix: Sparse, x: Array) -> Array:
        dots = np.empty(matrix.nnz, x.dtype)

        def fill(starts: Array, rows: slice) -> None:
            ends = starts[rows.start : rows.stop + 1]
            part = slice(ends[0], ends[-1])
            own = np.repeat(np.arange(rows.start, rows.stop, dtype=ends.dtype), np.diff(ends))
            kernels.pair_dots(x, x, own, matrix.indices[part], dots[part])

        parts = blocks(len(x), x.shape[1] * matrix.nnz // len(x), _PART_FLOPS)
        list(map_jobs(fill, matrix.indptr, parts))
        return dots

    def sparse_pair_dots(self, matrix: Sparse, i: Array, j: Array) -> Array:
        dots = np.empty(len(i), matrix.dtype)
        kernels.sparse_pair_dots(matrix.indptr, matrix.indices, matrix.data, i, j, dots)
        return dots

    def path_counts(self, matrix: Sparse, i: Array, j: Array) -> Array:
        counts = np.empty((len(i), 3), matrix.dtype)

        def fill(parts: tuple[Array, ...], part: slice) -> None:
            kernels.path_counts(*parts, i[part], j[part], counts[part])

        parts = matrix.indptr, matrix.indices, matrix.data
        list(map_jobs(fill, parts, blocks(len(i), 1, _PART_PAIRS)))
        return counts.T

    def keep_nearest(
        self, x: Array, order: Array, bounds: Array, table: Array, dots: Array
    ) -> None:
        for rows in np.split(order, bounds[1:-1]):
            part = x[rows]
            kernels.keep_nearest(part @ part.T.copy(), rows, table, dots)

    def table_dots(self, x: Array, table: Array) -> Array:
        s = np.empty(table.shape, x.dtype)
        kernels.table_dots(x, table, s)
        return s

    def table_dots_backward(self, d_s: Array, x: Array, table: Array, d_x: Array) -> None:
        kernels.table_dots_backward(d_s, x, table, d_x)

    def layer_norm(self, x: Array) -> tuple[Array, Array]:
        y, r = np.empty_like(x), np.empty(len(x), x.dtype)
        kernels.layer_norm(x, x.dtype.type(NORM_EPSILON), y, r)
        return y, r

    def layer_norm_backward(self, d_y: Array, y: Array, r: Array, d_x: Array) -> None:
        kernels.layer_norm_backward(d_y, y, r, d_x)

    def softmax(self, x: Array) -> Array:
        kernels.subtract_row_max(x)
        np.exp(x, out=x)  # NumPy's exp is vectorised, and numba's is not.
        kernels.divide_by_row_sum(x)
        return x

    def softmax_backward(self, d_p: Array, p: Array) -> Array:
        kernels.softmax_backward(d_p, p)
        return d_p

    def exp_columns_backward(self, d_e: Array, e: Array, shift: Array) -> None:
        kernels.exp_columns_backward(d_e, e, shift)

    def activate(self, x: Array, bias: Array, mask: Array) -> Array:
        kernels.activate(x, bias, mask)
        return x

    def activate_backward(self, d_a: Array, a: Array, scale: float, d_bias: Array) -> Array:
        kernels.activate_backward(d_a, a, a.dtype.type(scale), d_bias)
        return d_a

    def add_branch(self, branch: Array, bias: Array, mask: Array, trunk: Array) -> Array:
        kernels.add_branch(branch, bias, mask, trunk)
        return branch

    def add_branch_backward(self, d_y: Array, mask: Array, d_bias: Array) -> Array:
        d_branch = np.empty_like(d_y)
        kernels.add_branch_backward(d_y, mask, d_branch, d_bias)
        return d_branch

    def adam(
        self,
        x: Array,
        d_x: Array,
        mean: Array,
        square: Array,
        rate: float,
        decay: float,
        eps: float,
    ) -> None:
        constants = np.array([rate, decay, eps, 1 - ADAM_DECAYS[0], 1 - ADAM_DECAYS[1]], x.dtype)
        kernels.adam(x, d_x, mean, square, constants)


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Return an empty array that starts on a cache line, so that gathering a row fetches fewest."""
    size = shape[0] * shape[1]
    spare = np.empty(size + _LINE_BYTES // dtype.itemsize, dtype)
    start = -spare.ctypes.data % _LINE_BYTES // dtype.itemsize
    return spare[start : start + size].reshape(shape)
