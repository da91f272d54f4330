"""Products with a sparse matrix: one, one that is sampled on its entries, and a chain of them."""

from typing import Any

from noisygraph.backends import Array, Backend, Sparse, backend_of
from noisygraph.backends.base import with_entries
from noisygraph.backends.checks import check_count, check_number, real_type


def spmm(matrix: Any, dense: Any, *, backend: str | Backend | None = None) -> Array:
    """Return `matrix @ dense`.

    Parameters
    ----------
    matrix : sparse matrix of shape (m, n)
    dense : array of shape (n,) or (n, k)

    Returns
    -------
    array of shape (m,) or (m, k), in C order

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> spmm(sp.csr_array([[0, 2], [1, 1]]), [3.0, 4.0])
    array([8., 7.])
    """
    device = backend_of(matrix, dense, backend=backend)
    matrix, x = operands(device, matrix, dense)
    product = device.spmm(matrix, _columns(matrix, x, "dense"))
    return product if x.ndim == 2 else product.reshape(-1)


def sddmm(matrix: Any, x: Any, y: Any = None, *, backend: str | Backend | None = None) -> Array:
    """Return the dot product of x[i] and y[j] for each stored entry (i, j) of `matrix`.

    This is `x @ y.T` sampled on a graph's edges. The matrix's own values are not read.

    Parameters
    ----------
    matrix : sparse matrix of shape (m, n)
    x : array of shape (m, k)
    y : array of shape (n, k), optional
        The default is x.

    Returns
    -------
    array with one number for each entry, in the order of the matrix's CSR form

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> sddmm(sp.csr_array([[0, 1], [1, 1]]), [[1.0, 2.0], [3.0, 4.0]])
    array([11., 11., 25.])
    """
    device = backend_of(matrix, x, y, backend=backend)
    matrix, x = device.csr(matrix), device.asarray(x)
    y = x if y is None else device.asarray(y)
    if x.ndim != 2 or (len(x), len(y)) != matrix.shape or y.shape[1:] != x.shape[1:]:
        raise ValueError(
            f"a matrix of shape {matrix.shape} needs x with {matrix.shape[0]} rows and y with "
            f"{matrix.shape[1]}, equally wide; their shapes are {x.shape} and {y.shape}"
        )
    dtype = real_type(x.dtype, y.dtype)
    return device.sddmm(matrix, x.astype(dtype, copy=False), y.astype(dtype, copy=False))


def propagate(
    matrix: Any,
    x: Any,
    teleport: float = 0.15,
    steps: int = 10,
    *,
    backend: str | Backend | None = None,
) -> Array:
    """Repeat z = teleport x + (1 - teleport) matrix @ z, from z = x, and return the last z.

    With a matrix from `normalise`, this is personalised PageRank cut off after `steps`, as in label
    spreading and APPNP. It is linear in x, so its gradient is the same call on the transpose.

    Parameters
    ----------
    matrix : sparse matrix of shape (n, n)
    x : array of shape (n,) or (n, k)
    teleport : float from 0 to 1
        With 0, the result is a power of the matrix times x.

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> propagate(sp.csr_array([[0, 1], [1, 0]]), [8.0, 0.0], teleport=0.5, steps=2)
    array([6., 2.])
    """
    teleport, steps = check_number(teleport, "teleport", 0, 1), check_count(steps, "steps", 0)
    device = backend_of(matrix, x, backend=backend)
    matrix, x = operands(device, matrix, x)
    check_square(matrix)
    start = _columns(matrix, x, "x")
    z, spare = start, None
    for _ in range(steps):  # Two arrays take turns, since fresh memory is slow.
        result = device.affine_spmm(matrix, z, 1 - teleport, start, teleport, spare)
        z, spare = result, None if z is start else z
    return z.reshape(x.shape) if steps else x.copy()


def operands(device: Backend, matrix: Any, dense: Any) -> tuple[Sparse, Array]:
    """Return a sparse matrix and a dense array on the device, with one floating-point type."""
    matrix, dense = device.csr(matrix), device.asarray(dense)
    dtype = real_type(matrix.data.dtype, dense.dtype)
    return as_type(matrix, dtype), dense.astype(dtype, copy=False)


def as_type(matrix: Sparse, dtype: Any) -> Sparse:
    """Return the matrix with entries of this type, which is itself if it has them."""
    return matrix if matrix.data.dtype == dtype else with_entries(matrix, matrix.data.astype(dtype))


def check_square(matrix: Sparse) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"the matrix must be square, but its shape is {matrix.shape}")


def _columns(matrix: Sparse, x: Array, name: str) -> Array:
    """Return x as a matrix that `matrix` can multiply."""
    if x.ndim > 2 or len(x) != matrix.shape[1]:
        raise ValueError(
            f"{name} has the shape {x.shape}; a matrix of shape {matrix.shape} needs a vector or "
            f"a matrix with {matrix.shape[1]} rows"
        )
    return x if x.ndim == 2 else x.reshape(len(x), 1)
