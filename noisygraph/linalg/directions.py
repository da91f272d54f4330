"""Leading directions: of a graph's matrix, of any symmetric map, and of a cloud of rows.

Only matrices as small as the number of directions squared go to the host, to be decomposed there.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from noisygraph.backends import Array, Backend, Sparse, backend_of
from noisygraph.backends.checks import check_count, check_number, real_type
from noisygraph.backends.memory import blocks
from noisygraph.linalg.products import as_type, check_square

_LEAST_VARIANCE = 1e-6  # of the largest; under it, a float32 Gram matrix holds only rounding
_LEAST_SPARE = 8  # directions beyond those wanted, which widen the gap that sets the speed
# One round may stretch the first direction by this much against the last, with so many products.
_MOST_STRETCH, _MOST_PRODUCTS = 1000.0, 48
_LEAST_GAP = 0.005  # under the last wanted value, which may be repeated beyond the spare directions
_MOST_ROUNDS = 200


def leading_directions(
    matrix: Any,
    k: int,
    tol: float = 1e-4,
    random_state: Any = 0,
    *,
    backend: str | Backend | None = None,
) -> tuple[Array, Array]:
    """Return the k eigenvalues of a symmetric sparse matrix that are largest in size, and vectors.

    For `normalise(adjacency, loops=True)` the vectors are the graph's spectral embedding. The
    method is subspace iteration with a Chebyshev filter, which also finds repeated eigenvalues,
    such as those of separate components.

    Parameters
    ----------
    matrix : sparse matrix of shape (n, n)
    tol : float
        Stop once each |matrix @ v - value v| is at most this share of the largest value.

    Returns
    -------
    values : array of shape (k,), by falling size
    vectors : array of shape (n, k), with orthonormal columns

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> values, vectors = leading_directions(sp.csr_array([[2, 1], [1, 2]]), 1)
    >>> values.round(3), abs(vectors).round(3).tolist()
    (array([3.]), [[0.707], [0.707]])
    """
    device = backend_of(matrix, backend=backend)
    matrix = device.csr(matrix)
    check_square(matrix)
    matrix, n = as_type(matrix, real_type(matrix.dtype)), matrix.shape[0]
    if check_count(k, "k") > n:
        raise ValueError(f"k is {k}, but the matrix has only {n} rows")
    check_number(tol, "tol", 0, 1)
    width = min(n, k + max(k // 4, _LEAST_SPARE))
    start = np.random.default_rng(random_state).standard_normal((n, width), matrix.dtype)
    basis = device.to_device(start)
    for done in range(_MOST_ROUNDS):
        values, basis, errors = _rayleigh_ritz(matrix, basis, device)
        vectors = basis[:, :k].copy()
        if errors[:k].max() <= tol * abs(values[0]):
            break
        # A long filter would overflow on a large eigenvalue that the basis does not show yet.
        most = min(2 ** (done + 1), _MOST_PRODUCTS)
        basis = _chebyshev_filter(matrix, basis, np.hypot(values, errors), k, most, device)
    else:
        message = f"leading_directions stopped short of tol={tol:g}; its precision may not reach it"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return device.to_device(values[:k].astype(matrix.dtype)), vectors


def leading_subspace(
    multiply: Callable[[Array], Array],
    start: Any,
    n_rounds: int = 3,
    *,
    backend: str | Backend | None = None,
) -> Array:
    """Return orthonormal columns near the top eigenvectors of a symmetric map, in a few rounds.

    This is plain subspace iteration, for when a rough span is enough. Columns past the map's rank
    fade to zero.

    Parameters
    ----------
    multiply : function
        Applies the map to each column of an array like `start`. It may overwrite that array.
    start : array of shape (n, k)
        Random columns, or a guess.

    Examples
    --------
    >>> stretch = np.array([[1.0], [100.0]])
    >>> abs(leading_subspace(lambda v: stretch * v, [[1.0], [1.0]])).round(3).tolist()
    [[0.0], [1.0]]
    """
    device = backend_of(start, backend=backend)
    basis = device.matrix(start, "start")
    for _ in range(check_count(n_rounds, "n_rounds")):
        basis = _orthonormalise(device.asarray(multiply(basis)), device)
    return basis


def principal_axes(x: Any, *, backend: str | Backend | None = None) -> tuple[Array, Array]:
    """Return the eigenvalues of x'x / n, falling, and their eigenvectors as columns.

    For centred rows x (n, k) these are the principal components' variances and directions.

    Examples
    --------
    >>> variances, axes = principal_axes([[0.0, 2.0], [0.0, -2.0]])
    >>> variances, abs(axes[:, 0])
    (array([4., 0.]), array([0., 1.]))
    """
    device = backend_of(x, backend=backend)
    x = device.matrix(x, "x")
    squares, axes = _gram_eigenvectors(x, device)
    return device.asarray(squares / max(len(x), 1), x.dtype), device.asarray(axes, x.dtype)


def _gram_eigenvectors(x: Array, device: Backend) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(device.to_host(x.T @ x).astype(np.float64))
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def _orthonormalise(basis: Array, device: Backend) -> Array:
    """Turn the columns to their principal axes and scale them to length 1, in place."""
    squares, axes = _gram_eigenvectors(basis, device)
    lengths = np.sqrt(np.maximum(squares, _LEAST_VARIANCE * squares[0])) + 1e-20
    rotation = device.asarray(axes / lengths, basis.dtype)
    for part in blocks(*basis.shape):
        basis[part] = basis[part] @ rotation
    return basis


def _rayleigh_ritz(
    matrix: Sparse, basis: Array, device: Backend
) -> tuple[np.ndarray, Array, np.ndarray]:
    """Return the best eigenvalues and vectors within the span of `basis`, and their residuals."""
    basis = _orthonormalise(_orthonormalise(basis, device), device)  # Twice removes the rounding.
    image = device.spmm(matrix, basis)
    small = device.to_host(basis.T @ image).astype(np.float64)
    if not np.isfinite(small).all():
        raise ValueError("the matrix has an entry that is NaN or infinite")
    if abs(small - small.T).max() > 1e-3 * abs(small).max():
        raise ValueError("the matrix is not symmetric; for a graph, add its transpose")
    values, vectors = np.linalg.eigh(small)
    order = np.argsort(-abs(values), kind="stable")
    values = values[order]
    rotation = device.asarray(vectors[:, order], basis.dtype)
    basis, residual = basis @ rotation, image @ rotation
    residual -= basis * device.asarray(values, basis.dtype)
    residual *= residual
    return values, basis, np.sqrt(device.to_host(device.column_sums(residual)))


def _chebyshev_filter(
    matrix: Sparse, basis: Array, sizes: np.ndarray, k: int, most: int, device: Backend
) -> Array:
    """Return T_d(matrix / c) @ basis with unit columns, where c is about the last of `sizes`.

    Of all polynomials that stay within 1 up to c, Chebyshev's T_d grows fastest beyond it. The
    degree d is at most `most`.
    """
    top = float(sizes.max())
    edge = float(min(sizes[-1], (1 - _LEAST_GAP) * sizes[:k].min()))
    edge = max(edge, top / _MOST_STRETCH)
    growth = math.acosh(max(top / edge, 1.0))
    degree = min(math.acosh(_MOST_STRETCH) / (growth + 1e-9), most)
    # A little of the basis stays in, so that no column of the null space vanishes.
    before, now = basis, device.affine_spmm(matrix, basis, 1 / edge, basis, _LEAST_VARIANCE**0.5)
    spare = None
    for _ in range(int(degree) - 1):
        after = device.affine_spmm(matrix, now, 2 / edge, before, -1, spare)
        before, now, spare = now, after, before
    now /= device.xp.sqrt(device.column_sums(now * now))
    return now
