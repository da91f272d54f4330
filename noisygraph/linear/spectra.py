"""Leading directions of a matrix. Products run on the backend, small eigenproblems on the host."""

from collections.abc import Callable

import numpy as np

from noisygraph.backends import Array, Backend


def principal_axes(x: Array, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues of x'x / n, falling, and their eigenvectors as columns."""
    values, vectors = np.linalg.eigh(backend.to_host(x.T @ x).astype(np.float64) / len(x))
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def leading_subspace(
    multiply: Callable[[Array], Array],
    shape: tuple[int, int],
    n_rounds: int,
    backend: Backend,
    rng: np.random.Generator,
) -> Array:
    """Return orthonormal columns near the top eigenvectors of the symmetric map `multiply`.

    This is subspace iteration from a random start. Columns past the map's rank fade to zero.
    """
    basis = backend.to_device(rng.standard_normal(shape, np.float32))
    for _ in range(n_rounds):
        basis = multiply(basis)
        values, vectors = principal_axes(basis, backend)
        lengths = np.sqrt(len(basis) * np.maximum(values, 1e-6 * values[0])) + 1e-20
        basis = basis @ backend.to_device((vectors / lengths).astype(np.float32))
    return basis
