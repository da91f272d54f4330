"""Normalisations: of a graph's matrix by its degrees, and of dense rows by their lengths."""

from typing import Any

from noisygraph.backends import Array, Backend, Sparse, backend_of
from noisygraph.backends.base import with_entries
from noisygraph.backends.checks import check_number, real_type
from noisygraph.linalg.products import as_type, check_square


def normalise(
    matrix: Any,
    kind: str = "symmetric",
    *,
    loops: bool = False,
    slack: float = 0.0,
    backend: str | Backend | None = None,
) -> Sparse:
    """Return D^-1/2 A D^-1/2 or D^-1 A, where D holds the row sums of A plus `slack`.

    A node with no edges keeps a row of zeros.

    Parameters
    ----------
    matrix : sparse matrix
        A graph's weights, which are not negative.
    kind : "symmetric" or "rows"
        The second makes a product take the mean over each node's neighbours.
    loops : bool
        Add the identity to A first, as a GCN does.
    slack : float
        Above 0, it makes nodes with few edges count for less.

    Returns
    -------
    a CSR matrix of SciPy, or on a device a `backends.Csr`

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> normalise(sp.csr_array([[0, 3], [3, 0]]), "rows", loops=True).toarray()
    array([[0.25, 0.75],
           [0.75, 0.25]])
    """
    if kind not in ("symmetric", "rows"):
        raise ValueError(f'kind must be "symmetric" or "rows", not {kind!r}')
    device = backend_of(matrix, backend=backend)
    xp, matrix = device.xp, device.csr(matrix)
    matrix = as_type(matrix, real_type(matrix.dtype))
    if loops or kind == "symmetric":
        check_square(matrix)
    if loops:
        matrix = device.add_loops(matrix)
    ones = xp.ones(matrix.shape[1], matrix.dtype)
    degree = device.spmm(matrix, ones[:, None])[:, 0] + check_number(slack, "slack")
    inverse = (degree != 0) / (degree + (degree == 0))
    left, right = (inverse, ones) if kind == "rows" else (xp.sqrt(inverse),) * 2
    return _scaled(matrix, left, right, device)


def scale(matrix: Any, left: Any, right: Any, *, backend: str | Backend | None = None) -> Sparse:
    """Return diag(left) @ matrix @ diag(right), which may share the matrix's indices.

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> scale(sp.csr_array([[0, 1], [1, 1]]), [1.0, 2.0], [10.0, 1.0]).toarray()
    array([[ 0.,  1.],
           [20.,  2.]])
    """
    device = backend_of(matrix, left, right, backend=backend)
    matrix, left, right = device.csr(matrix), device.asarray(left), device.asarray(right)
    if left.shape + right.shape != matrix.shape or left.ndim != 1:
        raise ValueError(
            f"a matrix of shape {matrix.shape} needs a factor for each row and one for each "
            f"column; left has the shape {left.shape}, and right {right.shape}"
        )
    dtype = real_type(matrix.dtype, left.dtype, right.dtype)
    factors = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
    return _scaled(as_type(matrix, dtype), *factors, device)


def _scaled(matrix: Sparse, left: Array, right: Array, device: Backend) -> Sparse:
    result = with_entries(matrix, device.scale_entries(matrix, left, right))
    # SciPy sorts such a matrix in place when it sees fit, which would scramble the other one.
    return result if getattr(matrix, "has_canonical_format", True) else result.copy()


def unit_rows(x: Any, *, backend: str | Backend | None = None) -> Array:
    """Return x (n, k) with each row scaled to length 1. A row of zeros stays.

    Examples
    --------
    >>> unit_rows([[3.0, 4.0], [0.0, 0.0]])
    array([[0.6, 0.8],
           [0. , 0. ]])
    """
    device = backend_of(x, backend=backend)
    x = device.matrix(x, "x")
    return device.unit_rows(x, device.xp.empty_like(x))
