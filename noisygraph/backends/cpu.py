"""The CPU backend: NumPy and its BLAS, with sparse products and elementwise steps in numba."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import dense_kernels as kernels
from noisygraph.backends import graph_kernels, sparse_product, team
from noisygraph.backends.base import (
    ADAM_DECAYS,
    NORM_EPSILON,
    Array,
    Backend,
    Sparse,
    entry_rows,
    parts,
)
from noisygraph.backends.jit import AHEAD, CACHED_BYTES, LINE_BYTES, read_only

_CSR = sp.csr_array, sp.csr_matrix
_NEAR_BYTES = 2**15  # So much fits in the first cache, wherever it starts.


class NumpyBackend(Backend):
    """Each method does what the base class documents, in one pass over memory where it can."""

    block_size = 2**18  # A few such arrays fit in the cache.

    def csr(self, matrix: Any) -> Sparse:
        if isinstance(matrix, _CSR) and matrix.ndim == 2:
            indptr, indices, data = parts(matrix)
            if indptr.flags.contiguous and indices.flags.contiguous and data.flags.contiguous:
                return matrix
        matrix = super().csr(matrix)
        return sp.csr_array(parts(matrix)[::-1], shape=matrix.shape)

    def entry_rows(self, matrix: Sparse) -> Array:
        return entry_rows(matrix)

    def spmm(self, matrix: Sparse, x: Array, out: Array = None) -> Array:
        return self.affine_spmm(matrix, x, 1.0, x, 0.0, out)

    def affine_spmm(
        self, matrix: Sparse, x: Array, scale: float, base: Array, shift: float, out: Array = None
    ) -> Array:
        if out is None:
            out = _aligned((matrix.shape[0], x.shape[1]), x.dtype)
        if out.size:
            arrays = read_only(matrix.indptr), read_only(matrix.indices), read_only(matrix.data)
            cost = _cost(len(matrix.data) + sparse_product.ROW_COST * len(out), x)
            operands = read_only(x), float(scale), read_only(base), float(shift)
            ahead = AHEAD if x.nbytes > CACHED_BYTES else None
            team.run(sparse_product.multiply, cost, arrays, *operands, out, ahead)
        return out

    def add_transposed_spmm(self, matrix: Sparse, x: Array, out: Array) -> None:
        graph_kernels.add_transposed_spmm(*map(read_only, (*parts(matrix), x)), out)

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array) -> Array:
        dots = np.empty(len(i), x.dtype)
        operands = map(read_only, (x, y, i, j))
        team.run(graph_kernels.pair_dots, _cost(4 * len(i), x), *operands, dots)
        return dots

    def sddmm(self, matrix: Sparse, x: Array, y: Array) -> Array:
        dots = np.empty(len(matrix.indices), x.dtype)
        operands = map(read_only, (matrix.indptr, matrix.indices, x, y))
        team.run(graph_kernels.sddmm, _cost(3 * len(dots), x), *operands, dots)
        return dots

    def scale_entries(self, matrix: Sparse, left: Array, right: Array) -> Array:
        entries = np.empty(len(matrix.data), matrix.dtype)
        operands = map(read_only, (*parts(matrix), left, right))
        team.run(graph_kernels.scale_entries, len(entries) + 8 * len(left), *operands, entries)
        return entries

    def add_loops(self, matrix: Sparse) -> Sparse:
        return self.csr(matrix) + sp.eye_array(matrix.shape[0], dtype=matrix.dtype, format="csr")

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        kernels.add_scaled(x.dtype.type(scale), x, out)

    def row_sums(self, x: Array) -> Array:
        return x @ np.ones(x.shape[1], x.dtype)  # The BLAS beats `sum` on short rows.

    def column_sums(self, x: Array) -> Array:
        return np.ones(len(x), x.dtype) @ x

    def unit_rows(self, x: Array, out: Array = None) -> Array:
        team.run(kernels.unit_rows, _cost(4 * len(x), x), x, out)
        return x if out is None else out

    def exp(self, x: Array) -> Array:
        if not x.flags.c_contiguous:
            return super().exp(x)
        kernels.exp_flat(x.reshape(-1))
        return x

    def layer_norm(self, x: Array) -> tuple[Array, Array]:
        y = np.empty_like(x)
        r = np.empty(len(x), x.dtype)
        kernels.layer_norm(x, x.dtype.type(NORM_EPSILON), y, r)
        return y, r

    def layer_norm_backward(self, d_y: Array, y: Array, r: Array, d_x: Array) -> None:
        kernels.layer_norm_backward(d_y, y, r, d_x)

    def softmax(self, x: Array) -> Array:
        kernels.subtract_row_max(x)
        self.exp(x)
        kernels.divide_by_row_sum(x)
        return x

    def softmax_backward(self, d_p: Array, p: Array) -> Array:
        kernels.softmax_backward(d_p, p)
        return d_p

    def exp_columns(self, x: Array) -> Array:
        kernels.exp_columns(x, x.max(axis=0))
        return self.column_sums(x)

    def exp_columns_backward(self, d_e: Array, e: Array, shift: Array) -> None:
        kernels.exp_columns_backward(d_e, e, shift)

    def activate(self, x: Array, bias: Array, mask: Array) -> Array:
        kernels.activate(x, bias, mask)
        return x

    def activate_backward(self, d_a: Array, a: Array, scale: float, d_bias: Array) -> Array:
        kernels.activate_backward(d_a, a, a.dtype.type(scale), d_bias)
        return d_a

    def add_branch(self, branch: Array, bias: Array, mask: Array, trunk: Array) -> Array:
        y = np.empty_like(trunk)
        kernels.add_branch(branch, bias, mask, trunk, y)
        return y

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
        team.run(kernels.adam, len(x) // 2, x, d_x, mean, square, constants)


def _cost(n_reads: int, x: np.ndarray) -> int:
    """Estimate the nanoseconds of reading so many of x's rows."""
    return n_reads * (32 + x.shape[1] * x.itemsize) // 48


def _aligned(shape: tuple[int, int], dtype: np.dtype) -> np.ndarray:
    """Return an empty array that starts on a cache line, if its rows can gain from that."""
    if shape[1] * dtype.itemsize % 32 or shape[0] * shape[1] * dtype.itemsize <= _NEAR_BYTES:
        return np.empty(shape, dtype)
    spare = np.empty(shape[0] * shape[1] * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, spare, -spare.ctypes.data % LINE_BYTES)
