"""Leading directions of a matrix. Products run on the backend, small eigenproblems on the host."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.linear.smoothing import normalised

_STRUCTURE_WIDTH = 128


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


def structural_embedding(
    weights: sp.csr_array, backend: Backend, rng: np.random.Generator
) -> np.ndarray:
    """Return unit rows that stand in for features: top eigenvectors, times eigenvalue^4.

    Slack in the degrees keeps small components and dangling trees from filling the spectrum.
    """
    n = weights.shape[0]
    operator = backend.csr(normalised(weights, 1.0))

    def four_steps(x: Array) -> Array:
        for _ in range(4):
            x = backend.spmm(operator, x)
        return x

    basis = leading_subspace(four_steps, (n, min(n, _STRUCTURE_WIDTH)), 3, backend, rng)
    return backend.to_host(backend.unit_rows(four_steps(basis)))
