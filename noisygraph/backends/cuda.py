"""The CUDA backend: the base class's array code run by CuPy, with the busiest steps fused."""

import importlib
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import ADAM_DECAYS, NORM_EPSILON, Array, Backend, Sparse
from noisygraph.backends.cuda_kernels import SOURCES
from noisygraph.backends.memory import gigabytes

# One thread walks a whole sparse row. Past this length the others would wait for it, and
# cuSPARSE, which shares rows out, is worth the two transposes that CuPy makes around it.
_LONGEST_ROW = 4096
_PARTIAL_ROWS = 256  # that a column's maximum passes through, so that there are enough threads


class CupyBackend(Backend):
    """Arrays on the current CUDA device. Each method does what the base class documents."""

    name = "cupy"

    def __init__(self) -> None:
        try:
            self.xp = importlib.import_module("cupy")
            self._sparse = importlib.import_module("cupyx.scipy.sparse")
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
        self._kernels = {
            name: self.xp.ElementwiseKernel(*source, f"noisygraph_{name}")
            for name, source in SOURCES.items()
        }
        self._ones: dict[np.dtype[Any], Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker opens its own device."""
        return type(self), ()

    def __copy__(self) -> "CupyBackend":
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def to_device(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def csr(self, matrix: sp.csr_array) -> Sparse:
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        index = sp.get_index_dtype(maxval=max(matrix.nnz, *matrix.shape))
        indices, indptr = (x.astype(index, copy=False) for x in (matrix.indices, matrix.indptr))
        uploaded = self._sparse.csr_array(
            sp.csr_array((matrix.data, indices, indptr), matrix.shape)
        )
        uploaded.has_canonical_format = True  # Spares the first product a check that syncs.
        uploaded.longest_row = int(np.diff(indptr).max(initial=0))
        return uploaded

    def free_memory(self) -> float:
        # CuPy keeps what it has freed in a pool, which the driver counts as used.
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def resident_bytes(self) -> int:
        return int(self.free_memory() / 8)

    def require_memory(self, n_bytes: float, job: str) -> None:
        super().require_memory(n_bytes, job)
        if n_bytes > (free := self.free_memory()):
            raise MemoryError(
                f"{job} needs about {gigabytes(n_bytes)} of memory, and the CUDA device has "
                f'{gigabytes(free)} free; use backend="numpy"'
            )

    def spmm(self, matrix: Sparse, dense: Array) -> Array:
        if matrix.shape[1] != len(dense):
            raise ValueError(f"cannot multiply shapes {matrix.shape} and {dense.shape}")
        if matrix.longest_row > _LONGEST_ROW or matrix.dtype != dense.dtype:
            return super().spmm(matrix, dense)
        out = self.xp.empty((matrix.shape[0], dense.shape[1]), dense.dtype)
        self._launch("spmm", out.size, *_parts(matrix), dense, dense.shape[1], out)
        return out

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        self._launch("add_scaled", out.size, float(scale), x, out)

    def column_sums(self, x: Array) -> Array:
        # CuPy's `sum` would give all the rows of a C-ordered array to a few thread blocks.
        ones = self._ones.get(x.dtype)
        if ones is None or len(ones) < len(x):
            ones = self._ones[x.dtype] = self.xp.ones(len(x), x.dtype)
        return ones[: len(x)] @ x

    def unit_rows(self, x: Array) -> Array:
        self._launch("unit_rows", len(x), x.shape[1], x)
        return x

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array = None) -> Array:
        dots = self.xp.empty(len(i), x.dtype)
        self._launch("pair_dots", len(i), x, x if y is None else y, i, j, x.shape[1], dots)
        return dots

    def entry_dots(self, matrix: Sparse, x: Array) -> Array:
        dots, pattern = self.xp.empty(len(matrix.indices), x.dtype), _parts(matrix)[:2]
        self._launch("entry_dots", len(dots), *pattern, x, len(x), x.shape[1], dots)
        return dots

    def sparse_pair_dots(self, matrix: Sparse, i: Array, j: Array) -> Array:
        dots = self.xp.empty(len(i), matrix.dtype)
        self._launch("sparse_pair_dots", len(i), *_parts(matrix), i, j, dots)
        return dots

    def path_counts(self, matrix: Sparse, i: Array, j: Array) -> Array:
        counts = self.xp.empty((3, len(i)), matrix.dtype)
        self._launch("path_counts", len(i), *_parts(matrix), i, j, len(i), counts)
        return counts

    def keep_nearest(
        self, x: Array, order: Array, bounds: Array, table: Array, dots: Array
    ) -> None:
        sizes = len(bounds) - 1, x.shape[1], table.shape[1]
        self._launch("keep_nearest", len(order), x, order, bounds, *sizes, table, dots)

    def table_dots(self, x: Array, table: Array) -> Array:
        s = self.xp.empty(table.shape, x.dtype)
        self._launch("table_dots", s.size, x, table, x.shape[1], table.shape[1], s)
        return s

    def table_dots_backward(self, d_s: Array, x: Array, table: Array, d_x: Array) -> None:
        width, (m, n_places) = x.shape[1], table.shape
        self._launch("table_dots_backward", m * width, d_s, x, table, width, n_places, d_x)

    def layer_norm(self, x: Array) -> tuple[Array, Array]:
        y, r = self.xp.empty(x.shape, x.dtype), self.xp.empty(len(x), x.dtype)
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
        self._launch("add_branch", branch.size, bias, mask, trunk, branch.shape[1], branch)
        return branch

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
            self._kernels[name](*arguments, size=n_threads)


def _parts(matrix: Sparse) -> tuple[Array, Array, Array]:
    return matrix.indptr, matrix.indices, matrix.data
