"""The CUDA backend: the base class's array code run by CuPy, with the busiest steps fused."""

import importlib
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import ADAM_DECAYS, NORM_EPSILON, Array, Backend, Csr, Sparse, parts
from noisygraph.backends.checks import is_on_device
from noisygraph.backends.cuda_kernels import SOURCES
from noisygraph.backends.memory import check_room

# One thread walks a whole sparse row, and past this length the others would wait for it. So such a
# row is cut into pieces of the second length, and a further product adds up their results.
_LONGEST_ROW, _PIECE = 4096, 512
_PARTIAL_ROWS = 256  # that a column's maximum passes through, so that there are enough threads


class CupyBackend(Backend):
    """Arrays on the current CUDA device. Each method does what the base class documents."""

    name = "cupy"

    def __init__(self) -> None:
        try:
            self.xp = importlib.import_module("cupy")
        except ImportError as error:
            raise ValueError(
                f'backend="cupy" needs CuPy, which did not import ({error}); install noisygraph '
                'with the extra cuda12 or cuda13, or use backend="numpy"'
            ) from error
        if not self.xp.cuda.is_available():
            raise ValueError(
                'backend="cupy" needs a CUDA device, and CuPy finds none; check the driver, or '
                'use backend="numpy"'
            )
        self._ones: dict[tuple[int, np.dtype[Any]], Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model opens the device of the process that loads it."""
        return type(self), ()

    def to_device(self, array: np.ndarray) -> Array:
        # `asarray` would stage the upload in pinned memory, which CuPy then keeps for good.
        uploaded = self.xp.empty(array.shape, array.dtype)
        uploaded.set(np.asarray(array, order="C"))
        return uploaded

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        if is_on_device(array):
            own = array.__dlpack_device__()[1]
            current = self.xp.cuda.runtime.getDevice()
            if own != current:
                raise ValueError(
                    f"an array lies on CUDA device {own}, but the current device is {current}; "
                    f"make the call inside `with cupy.cuda.Device({own})`"
                )
        return super().asarray(array, dtype)

    def csr(self, matrix: Any) -> Sparse:
        if isinstance(matrix, Csr) and matrix.plan is not None:
            return matrix
        indptr = None
        if sp.issparse(matrix):
            matrix = sp.csr_array(matrix)
            index = sp.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
            indptr, indices = (x.astype(index, copy=False) for x in parts(matrix)[:2])
            matrix = Csr(indptr, indices, matrix.data, matrix.shape)
        matrix = super().csr(matrix)
        indptr = self.to_host(matrix.indptr) if indptr is None else indptr
        return replace(matrix, plan=self._pieces(indptr))

    def _pieces(self, indptr: np.ndarray) -> tuple[Array, Csr] | tuple[()]:
        """Return where each piece of a row starts, and the matrix that sums them, if any is cut."""
        lengths = np.diff(indptr)
        if lengths.max(initial=0) <= _LONGEST_ROW:
            return ()
        counts = np.where(lengths > _LONGEST_ROW, -(-lengths // _PIECE), 1)
        firsts = np.append(0, np.cumsum(counts))
        pieces = np.arange(counts.sum())
        starts = np.repeat(indptr[:-1] - _PIECE * firsts[:-1], counts) + _PIECE * pieces
        summing = sp.csr_array((np.ones(len(pieces), np.float32), pieces, firsts))
        return self.to_device(np.append(starts, indptr[-1]).astype(indptr.dtype)), self.csr(summing)

    def free_memory(self) -> float:
        # CuPy keeps what it has freed in a pool, which the driver counts as used.
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        limit = pool.get_limit()
        return min(free, limit - pool.used_bytes()) if limit else free

    def resident_bytes(self) -> int:
        return int(self.free_memory() / 8)

    def require_memory(self, n_bytes: float, job: str) -> None:
        super().require_memory(n_bytes, job)
        check_room(n_bytes, self.free_memory(), job, "the CUDA device", 'use backend="numpy"')

    def spmm(self, matrix: Sparse, x: Array, out: Array = None) -> Array:
        if matrix.plan:
            starts, summing = matrix.plan
            pieces = Csr(starts, matrix.indices, matrix.data, (len(starts) - 1, len(x)))
            summing = replace(summing, data=summing.data.astype(x.dtype, copy=False))
            return self.spmm(summing, self.spmm(pieces, x), out)
        if out is None:
            out = self.xp.empty((matrix.shape[0], x.shape[1]), x.dtype)
        self._launch("spmm", out.size, *parts(matrix), x, x.shape[1], out)
        return out

    def add_transposed_spmm(self, matrix: Sparse, x: Array, out: Array) -> None:
        sizes = (matrix.shape[0], x.shape[1])
        n_threads = len(matrix.data) * x.shape[1]
        self._launch("add_transposed_spmm", n_threads, *parts(matrix), x, *sizes, out)

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        self._launch("add_scaled", out.size, float(scale), x, out)

    def column_sums(self, x: Array) -> Array:
        # CuPy's `sum` would give all the rows of a C-ordered array to a few thread blocks.
        ones = self._ones.get(key := (self.xp.cuda.runtime.getDevice(), x.dtype))
        if ones is None or len(ones) < len(x):
            ones = self._ones[key] = self.xp.ones(len(x), x.dtype)
        return ones[: len(x)] @ x

    def unit_rows(self, x: Array, out: Array = None) -> Array:
        if out is not None:
            out[...], x = x, out
        self._launch("unit_rows", len(x), x.shape[1], x)
        return x

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array) -> Array:
        dots = self.xp.empty(len(i), x.dtype)
        self._launch("pair_dots", len(i), x, y, i, j, x.shape[1], dots)
        return dots

    def sddmm(self, matrix: Sparse, x: Array, y: Array) -> Array:
        dots = self.xp.empty(len(matrix.indices), x.dtype)
        pattern = parts(matrix)[:2]
        self._launch("sddmm", len(dots), *pattern, x, y, matrix.shape[0], x.shape[1], dots)
        return dots

    def sparse_pair_dots(self, matrix: Sparse, i: Array, j: Array) -> Array:
        dots = self.xp.empty(len(i), matrix.dtype)
        self._launch("sparse_pair_dots", len(i), *parts(matrix), i, j, dots)
        return dots

    def path_counts(self, matrix: Sparse, i: Array, j: Array) -> Array:
        counts = self.xp.empty((3, len(i)), matrix.dtype)
        self._launch("path_counts", len(i), *parts(matrix), i, j, len(i), counts)
        return counts

    def keep_nearest(
        self, x: Array, order: Array, bounds: Array, table: Array, dots: Array
    ) -> None:
        sizes = len(bounds) - 1, x.shape[1], table.shape[1]
        self._launch("keep_nearest", len(order), x, order, bounds, *sizes, table, dots)

    def layer_norm(self, x: Array) -> tuple[Array, Array]:
        y = self.xp.empty(x.shape, x.dtype)
        r = self.xp.empty(len(x), x.dtype)
        self._launch("layer_norm", len(x), x, NORM_EPSILON, x.shape[1], y, r)
        return y, r

    def layer_norm_backward(self, d_y: Array, y: Array, r: Array, d_x: Array) -> None:
        self._launch("layer_norm_backward", len(y), d_y, y, r, y.shape[1], d_x)

    def softmax(self, x: Array) -> Array:
        self._launch("softmax", len(x), x.shape[1], x)
        return x

    def softmax_backward(self, d_p: Array, p: Array) -> Array:
        self._launch("softmax_backward", len(p), p, p.shape[1], d_p)
        return d_p

    def exp_columns(self, x: Array) -> Array:
        tops = self.xp.empty((min(len(x), _PARTIAL_ROWS), x.shape[1]), x.dtype)
        self._launch("partial_maxima", tops.size, x, tops.size, x.size, tops)
        self._launch("exp_columns", x.size, tops.max(axis=0), x.shape[1], x)
        return self.column_sums(x)

    def exp_columns_backward(self, d_e: Array, e: Array, shift: Array) -> None:
        self._launch("exp_columns_backward", e.size, e, shift, e.shape[1], d_e)

    def activate(self, x: Array, bias: Array, mask: Array) -> Array:
        self._launch("activate", x.size, bias, mask, x.shape[1], x)
        return x

    def activate_backward(self, d_a: Array, a: Array, scale: float, d_bias: Array) -> Array:
        self._launch("activate_backward", a.size, a, float(scale), d_a)
        d_bias[...] = self.column_sums(d_a)
        return d_a

    def add_branch(self, branch: Array, bias: Array, mask: Array, trunk: Array) -> Array:
        y = self.xp.empty_like(trunk)
        self._launch("add_branch", y.size, branch, bias, mask, trunk, y.shape[1], y)
        return y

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
        constants = map(float, (rate, decay, eps, 1 - ADAM_DECAYS[0], 1 - ADAM_DECAYS[1]))
        self._launch("adam", x.size, d_x, *constants, x, mean, square)

    def _launch(self, name: str, n_threads: int, *arguments: Any) -> None:
        if n_threads:
            _kernel(self.xp, name)(*arguments, size=n_threads)


@cache
def _kernel(cupy: Any, name: str) -> Any:
    return cupy.ElementwiseKernel(*SOURCES[name], f"noisygraph_{name}")
