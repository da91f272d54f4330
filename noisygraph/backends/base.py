"""The contract of a backend, and each of its operations written once in plain array code.

These versions are the specification, and the oracle for the CPU and CUDA kernels. Operations trust
their arguments. Dense arrays are C-ordered, and `d_x` is the loss's gradient with respect to x.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import graph_kernels
from noisygraph.backends.checks import is_on_device, is_sparse, on_host, real_type, sparse_parts
from noisygraph.backends.limits import memory_limit
from noisygraph.backends.memory import blocks, require_memory
from noisygraph.backends.parallel import map_jobs

Array: TypeAlias = Any  # a dense array on the backend's device
Sparse: TypeAlias = Any  # a `Csr` on the backend's device, or on the host one of SciPy's

NORM_EPSILON = 1e-5
ADAM_DECAYS = 0.9, 0.999
# Bytes. While memory is plentiful the system caches scratch files, so a low limit costs little.
_LARGEST_RESIDENT = 2**28
_PAIRS = 2**15  # for one thread at a time: some tens of milliseconds, which lets Ctrl-C through


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse matrix on a device, with SciPy's names for its three arrays.

    A row's columns need not be sorted, and repeated ones add up. `plan` is whatever a backend has
    worked out from `indptr` to multiply faster.
    """

    indptr: Array
    indices: Array
    data: Array
    shape: tuple[int, int]
    plan: Any = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.data.dtype)


class Backend:
    """Where arrays live. By itself this class computes with plain NumPy.

    A new backend sets `name` and `xp`, and overrides `to_device` and `to_host`. Every other method
    then works, and may be overridden for speed. `check_backend` tests them all.
    """

    name = "numpy"
    xp: Any = np  # a module with NumPy's names
    block_size = 2**24  # numbers that one step of a loop over blocks should work on
    client: Any = None  # a Dask client, if the work is spread over its workers

    # Moving arrays

    def to_device(self, array: np.ndarray) -> Array:
        """Return a NumPy array on the device, in C order. The two may share memory."""
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        """Return a device array as a NumPy array. The two may share memory."""
        return np.asarray(array)

    def asarray(self, array: Any, dtype: Any = None) -> Array:
        """Return any library's array as this backend's, in C order, with a copy only if needed."""
        if type(array) is not self.xp.ndarray:
            if is_on_device(array):
                array = self.from_dlpack(array)
            elif is_sparse(array):
                raise TypeError("a dense array is needed here, not a sparse matrix")
            elif np.ma.is_masked(array):
                raise ValueError("a masked array has gaps; fill them first, with its method filled")
            else:
                array = self.to_device(np.asarray(on_host(array), dtype))
        return self.xp.ascontiguousarray(array, dtype=dtype)

    def matrix(self, array: Any, name: str, dtype: Any = None) -> Array:
        """Return `asarray(array)` with floating-point numbers. It must have two dimensions."""
        array = self.asarray(array)
        if array.ndim != 2:
            raise ValueError(f"{name} must be a matrix, but its shape is {array.shape}")
        own = real_type(array.dtype)
        return array.astype(own if dtype is None else dtype, copy=False)

    def from_dlpack(self, array: Any) -> Array:
        """Return a view of another library's array that lies on a device."""
        if self.xp is np:
            raise ValueError(
                'an array lies on a GPU, but the backend is "numpy"; use backend="cupy", or move '
                "the array to the host"
            )
        return self.xp.from_dlpack(array)

    def csr(self, matrix: Any) -> Sparse:
        """Return a sparse matrix of SciPy, CuPy or PyTorch on the device, ready for products."""
        if isinstance(matrix, Csr) and type(matrix.data) is self.xp.ndarray:
            return matrix
        indptr, indices, data = map(self.asarray, sparse_parts(matrix))
        if indices.dtype != indptr.dtype:
            indptr, indices = indptr.astype(np.int64), indices.astype(np.int64)
        return Csr(indptr, indices, data, tuple(matrix.shape))

    # Memory

    def free_memory(self) -> float:
        """Return the bytes that are free on the device."""
        return memory_limit()

    def resident_bytes(self) -> int:
        """Return the size of the largest matrix that is held whole, and not in blocks on disk."""
        return int(min(_LARGEST_RESIDENT, self.free_memory() / 8))

    def require_memory(self, n_bytes: float, job: str) -> None:
        """Raise MemoryError if `job`, estimated at `n_bytes`, cannot fit."""
        require_memory(n_bytes, job, "use fewer nodes, features or classes, or a larger machine")

    # Sparse matrices

    def entry_rows(self, matrix: Sparse) -> Array:
        """Return the row of each stored entry."""
        entries = self.xp.arange(len(matrix.data), dtype=matrix.indptr.dtype)
        return self.xp.searchsorted(matrix.indptr, entries, side="right") - 1

    def spmm(self, matrix: Sparse, x: Array, out: Array = None) -> Array:
        """Return matrix @ x, for a matrix x of the same type. `out` is overwritten if given."""
        if out is None:
            out = self.xp.empty((matrix.shape[0], x.shape[1]), x.dtype)
        out[...] = 0
        self._scatter(matrix.data, x, matrix.indices, self.entry_rows(matrix), out)
        return out

    def affine_spmm(
        self, matrix: Sparse, x: Array, scale: float, base: Array, shift: float, out: Array = None
    ) -> Array:
        """Return scale (matrix @ x) + shift base. `out` is as for `spmm`, and is neither input."""
        out = self.spmm(matrix, x, out)
        out *= scale
        if shift:
            self.add_scaled(shift, base, out)
        return out

    def add_transposed_spmm(self, matrix: Sparse, x: Array, out: Array) -> None:
        """Accumulate matrix' @ x into `out`."""
        self._scatter(matrix.data, x, self.entry_rows(matrix), matrix.indices, out)

    def _scatter(
        self, weights: Array, x: Array, sources: Array, targets: Array, out: Array
    ) -> None:
        for part in blocks(len(weights), x.shape[1], self.block_size):
            self.xp.add.at(out, targets[part], weights[part, None] * x[sources[part]])

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array) -> Array:
        """Return <x[i[k]], y[j[k]]> for each k."""
        dots = self.xp.empty(len(i), x.dtype)
        for part in blocks(len(i), x.shape[1], self.block_size):
            dots[part] = (x[i[part]] * y[j[part]]).sum(axis=1)
        return dots

    def sddmm(self, matrix: Sparse, x: Array, y: Array) -> Array:
        """Return <x[i], y[j]> for each stored entry (i, j) of `matrix`."""
        return self.pair_dots(x, self.entry_rows(matrix), matrix.indices, y)

    def scale_entries(self, matrix: Sparse, left: Array, right: Array) -> Array:
        """Return the stored entries of diag(left) matrix diag(right)."""
        return matrix.data * left[self.entry_rows(matrix)] * right[matrix.indices]

    def add_loops(self, matrix: Sparse) -> Sparse:
        """Return matrix + I, for a square matrix."""
        xp = self.xp
        n = matrix.shape[0]
        n_entries = len(matrix.data)
        index = sp.get_index_dtype(maxval=n + n_entries)
        indptr = matrix.indptr.astype(index) + xp.arange(n + 1, dtype=index)
        indices = xp.empty(n + n_entries, index)
        data = xp.ones(n + n_entries, matrix.dtype)
        moved = xp.arange(n_entries) + self.entry_rows(matrix)  # Each row ends with its loop.
        indices[moved], data[moved] = matrix.indices.astype(index), matrix.data
        indices[indptr[1:] - 1] = xp.arange(n, dtype=index)
        return self.csr(Csr(indptr, indices, data, matrix.shape))

    # Irregular work. Array code has no fast form of it, so these versions do it on the host.

    def sparse_pair_dots(self, matrix: Sparse, i: Array, j: Array) -> Array:
        """Return the dot product of rows i[k] and j[k] for each k. Rows must be sorted."""
        dots = np.empty(len(i), matrix.dtype)
        graph_kernels.sparse_pair_dots(*map(self.to_host, (*parts(matrix), i, j)), dots)
        return self.to_device(dots)

    def path_counts(self, matrix: Sparse, i: Array, j: Array) -> Array:
        """Return (3, m): the paths between each pair a = i[k], b = j[k], other than their own edge.

        With M = `matrix`, these are the number of u with M_au M_bu > 0, the sum of those products,
        and the sum of M_au M_bv over all u != b and v != a with M_uv > 0. Sort i for speed.
        """
        counts = np.empty((len(i), 3), matrix.dtype)
        first, second = self.to_host(i), self.to_host(j)

        def fill(arrays: list[np.ndarray], part: slice) -> None:
            graph_kernels.path_counts(*arrays, first[part], second[part], counts[part])

        list(map_jobs(fill, list(map(self.to_host, parts(matrix))), blocks(len(i), 1, _PAIRS)))
        return self.to_device(counts.T)

    def keep_nearest(
        self, x: Array, order: Array, bounds: Array, table: Array, dots: Array
    ) -> None:
        """Compare the rows of x within each bucket order[bounds[b]:bounds[b + 1]].

        table[i] lists other rows, and dots[i] their falling dot products with row i. A row of its
        bucket joins the list if it is not there yet, and the last one drops out.
        """
        points, others, best = map(self.to_host, (x, table, dots))
        for rows in np.split(self.to_host(order), self.to_host(bounds)[1:-1]):
            bucket = points[rows]
            graph_kernels.keep_nearest(bucket @ bucket.T.copy(), rows, others, best)
        table[...], dots[...] = self.to_device(others), self.to_device(best)

    # Dense rows, and the fused steps of a network

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        """Accumulate scale x into `out`."""
        out += scale * x

    def row_sums(self, x: Array) -> Array:
        """Return the sum of each row of x."""
        return x.sum(axis=1)

    def column_sums(self, x: Array) -> Array:
        """Return the sum of each column of x."""
        return x.sum(axis=0)

    def unit_rows(self, x: Array, out: Array = None) -> Array:
        """Scale each row of x to length 1, in `out` or else in place. A row of zeros stays."""
        lengths = self.xp.sqrt((x * x).sum(axis=1, keepdims=True) + 1e-20)
        return self.xp.divide(x, lengths, out=x if out is None else out)

    def exp(self, x: Array) -> Array:
        """Replace x by e^x, which must not overflow. What underflows may become 0."""
        return self.xp.exp(x, out=x)

    def layer_norm(self, x: Array) -> tuple[Array, Array]:
        """Return y = (x - mean) r and r = 1 / sqrt(variance + epsilon), row by row."""
        y = x - x.mean(axis=1, keepdims=True)
        r = 1 / self.xp.sqrt((y * y).mean(axis=1) + NORM_EPSILON)
        y *= r[:, None]
        return y, r

    def layer_norm_backward(self, d_y: Array, y: Array, r: Array, d_x: Array) -> None:
        """Accumulate r (d_y - mean(d_y) - y mean(d_y y)) into d_x."""
        along = (d_y * y).mean(axis=1, keepdims=True)
        d_x += r[:, None] * (d_y - d_y.mean(axis=1, keepdims=True) - y * along)

    def softmax(self, x: Array) -> Array:
        """Replace each row of x by its softmax."""
        x -= x.max(axis=1, keepdims=True)
        self.exp(x)
        x /= x.sum(axis=1, keepdims=True)
        return x

    def softmax_backward(self, d_p: Array, p: Array) -> Array:
        """Replace d_p by d_x = p (d_p - <p, d_p>), row by row."""
        d_p -= (d_p * p).sum(axis=1, keepdims=True)
        d_p *= p
        return d_p

    def exp_columns(self, x: Array) -> Array:
        """Replace x by e = exp(x - its column's maximum), and return e's column sums."""
        x -= x.max(axis=0)
        self.exp(x)
        return self.column_sums(x)

    def exp_columns_backward(self, d_e: Array, e: Array, shift: Array) -> None:
        """Replace d_e by d_x = e (d_e - shift), where `shift` has one entry for each column."""
        d_e -= shift
        d_e *= e

    def activate(self, x: Array, bias: Array, mask: Array) -> Array:
        """Replace x by a = max(x + bias, 0) mask."""
        x += bias
        self.xp.maximum(x, 0, out=x)
        x *= mask
        return x

    def activate_backward(self, d_a: Array, a: Array, scale: float, d_bias: Array) -> Array:
        """Replace d_a by d_x, and overwrite d_bias. The mask's entries were 0 or `scale`."""
        d_a *= a > 0
        d_a *= scale
        d_bias[...] = self.column_sums(d_a)
        return d_a

    def add_branch(self, branch: Array, bias: Array, mask: Array, trunk: Array) -> Array:
        """Return a new y = trunk + (branch + bias) mask."""
        return trunk + (branch + bias) * mask

    def add_branch_backward(self, d_y: Array, mask: Array, d_bias: Array) -> Array:
        """Return a new d_branch = d_y mask, and overwrite d_bias. d_trunk is d_y itself."""
        d_branch = d_y * mask
        d_bias[...] = self.column_sums(d_branch)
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
        """Update the moments of g = d_x + decay x, then x -= rate mean / (sqrt(square) + eps)."""
        g = d_x + decay * x
        mean += (1 - ADAM_DECAYS[0]) * (g - mean)
        square += (1 - ADAM_DECAYS[1]) * (g * g - square)
        x -= rate * mean / (self.xp.sqrt(square) + eps)


def parts(matrix: Sparse) -> tuple[Array, Array, Array]:
    """Return the three arrays of a sparse matrix, in the order that kernels take them."""
    return matrix.indptr, matrix.indices, matrix.data


def with_entries(matrix: Sparse, data: Array) -> Sparse:
    """Return a matrix with the pattern of `matrix`, which it shares, and these entries."""
    if isinstance(matrix, Csr):
        return replace(matrix, data=data)
    matrix = copy.copy(matrix)  # SciPy's constructor takes longer than a small product.
    matrix.data = data
    return matrix


def entry_rows(matrix: sp.csr_array) -> np.ndarray:
    """Return the row of each stored entry of a matrix on the host."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
