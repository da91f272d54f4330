"""The operations that a backend offers, each written once in plain array code.

These versions are the specification, and the oracle for the CPU and CUDA kernels.
Dense arrays are C-ordered. `d_x` is the gradient of the loss with respect to `x`.
"""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.memory import memory_limit, require_memory

Array: TypeAlias = Any  # a dense array on the backend's device
Sparse: TypeAlias = Any  # a CSR matrix on the backend's device

NORM_EPSILON = 1e-5
ADAM_DECAYS = 0.9, 0.999
# Bytes. While memory is plentiful the system caches scratch files, so a low limit costs little.
_LARGEST_RESIDENT = 2**28


class Backend:
    """Plain NumPy. Subclasses move the arrays elsewhere, or fuse operations."""

    name = "numpy"
    xp: Any = np
    client: Any = None  # a Dask client, if the work is spread over its workers

    def to_device(self, array: np.ndarray) -> Array:
        """Return a host array on the device. The two may share memory."""
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        """Return a device array on the host. The two may share memory."""
        return np.asarray(array)

    def csr(self, matrix: sp.csr_array) -> Sparse:
        """Return a host CSR matrix on the device."""
        return matrix

    def free_memory(self) -> float:
        """Return the bytes that are free on the device."""
        return memory_limit()

    def resident_bytes(self) -> int:
        """Return the size of the largest matrix that is held whole, and not in blocks on disk."""
        return int(min(_LARGEST_RESIDENT, self.free_memory() / 8))

    def require_memory(self, n_bytes: float, job: str) -> None:
        """Raise MemoryError if `job`, estimated at `n_bytes`, cannot fit."""
        require_memory(n_bytes, job, "use fewer nodes, features or classes, or a larger machine")

    def spmm(self, matrix: Sparse, dense: Array) -> Array:
        """Return matrix @ dense for a two-dimensional `dense`, in C order."""
        return self.xp.ascontiguousarray(matrix @ dense)

    def add_product(self, a: Array, b: Array, out: Array) -> None:
        """Accumulate a @ b into `out`."""
        out += a @ b

    def add_scaled(self, scale: float, x: Array, out: Array) -> None:
        """Accumulate scale x into `out`."""
        out += scale * x

    def row_sums(self, x: Array) -> Array:
        """Return the sum of each row of x."""
        return x.sum(axis=1)

    def column_sums(self, x: Array) -> Array:
        """Return the sum of each column of x."""
        return x.sum(axis=0)

    def unit_rows(self, x: Array) -> Array:
        """Scale each row of x to length 1, in place. A row of zeros stays."""
        x /= self.xp.sqrt((x * x).sum(axis=1, keepdims=True) + 1e-20)
        return x

    def pair_dots(self, x: Array, i: Array, j: Array, y: Array = None) -> Array:
        """Return <x[i[k]], y[j[k]]> for each k. The default y is x."""
        return (x[i] * (x if y is None else y)[j]).sum(axis=1)

    def entry_dots(self, matrix: Sparse, x: Array) -> Array:
        """Return <x[i], x[j]> for each stored entry (i, j) of `matrix`."""
        return self.pair_dots(x, entry_rows(matrix), matrix.indices)

    def sparse_pair_dots(self, matrix: Sparse, i: Array, j: Array) -> Array:
        """Return the dot product of rows i[k] and j[k] for each k. Rows must be sorted."""
        return (matrix[i] * matrix[j]).sum(axis=1)

    def path_counts(self, matrix: Sparse, i: Array, j: Array) -> Array:
        """Return (3, m): the paths between each pair a = i[k], b = j[k], other than their own edge.

        With M = `matrix`, these are the number of u with M_au M_bu > 0, the sum of those products,
        and the sum of M_au M_bv over all u != b and v != a with M_uv > 0. Sort i for speed.
        """
        columns = np.arange(matrix.shape[1])
        first = matrix[i].toarray() * (columns != j[:, None])
        second = matrix[j].toarray() * (columns != i[:, None])
        products = [first * second > 0, first * second, (first @ (matrix > 0)) * second]
        return np.array(products, matrix.dtype).sum(axis=2)

    def keep_nearest(
        self, x: Array, order: Array, bounds: Array, table: Array, dots: Array
    ) -> None:
        """Compare the rows of x within each bucket order[bounds[b]:bounds[b + 1]].

        table[i] lists other rows, and dots[i] their falling dot products with row i. A row of its
        bucket joins the list if it is not there yet, and the last one drops out.
        """
        for rows in np.split(order, bounds[1:-1]):
            for i in rows:
                new = np.setdiff1d(rows, [i, *table[i]])
                products = np.append(dots[i], x[new] @ x[i])
                best = np.argsort(-products, kind="stable")[: table.shape[1]]
                table[i], dots[i] = np.append(table[i], new)[best], products[best]

    def table_dots(self, x: Array, table: Array) -> Array:
        """Return s (m, k) with s[i, c] = <x[i], x[table[i, c]]>, for the first m rows of x."""
        return (x[table] * x[: len(table), None, :]).sum(axis=2)

    def table_dots_backward(self, d_s: Array, x: Array, table: Array, d_x: Array) -> None:
        """Accumulate into d_x. Each dot product passes its gradient to both of its rows."""
        m, weight = len(table), d_s[:, :, None]
        d_x[:m] += (weight * x[table]).sum(axis=1)
        self.xp.add.at(d_x, table, weight * x[:m, None, :])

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
        self.xp.exp(x, out=x)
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
        self.xp.exp(x, out=x)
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
        """Replace branch by y = trunk + (branch + bias) mask."""
        branch += bias
        branch *= mask
        branch += trunk
        return branch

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


def with_weights(matrix: sp.csr_array, weights: np.ndarray) -> sp.csr_array:
    """Return a matrix with the pattern of `matrix`, which it shares, and these entries."""
    parts = weights.astype(np.float32, copy=False), matrix.indices, matrix.indptr
    return sp.csr_array(parts, shape=matrix.shape)


def entry_rows(matrix: sp.csr_array) -> np.ndarray:
    """Return the row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
