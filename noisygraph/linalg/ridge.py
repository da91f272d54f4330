"""Ridge regression on class indicators, with penalties learnt from the labels.

x (m, D) holds the labelled rows on the device, and y (m, C) their centred targets on the host.
"""

import numpy as np

from noisygraph.backends import Array, Backend

_SMALL = 32  # rows; halving a smaller system costs more calls than it saves arithmetic
_SINGLE_PRECISION = 1e4  # a bound on the condition number, under which float32 is exact enough
_PRIOR_VARIANCE = 0.13  # of a coefficient in a fully relevant group, summed over classes
_PRIOR_STRENGTH = 4.0  # in well-determined directions
_LEAST_NOISE = 0.05  # as a share of the targets' variance; at zero the fit interpolates


def learn_penalties(
    x: Array, y: np.ndarray, groups: np.ndarray, relevance: np.ndarray, backend: Backend
) -> np.ndarray:
    """Return each column's penalty, by MacKay's fixed point for the marginal likelihood.

    The coefficients of a group share a prior variance g, and the penalty is noise / g. A group
    that does not explain the labels ends with a small g, and drops out of the fit.
    """
    m, n_classes = y.shape
    gram = backend.to_host(x.T @ x)
    moment = backend.to_host(x.T @ backend.to_device(y))
    total = float(np.square(y, dtype=np.float64).sum()) / n_classes + 1e-6
    prior = _PRIOR_VARIANCE / n_classes * relevance
    variance, noise = prior, 0.7 * total / m
    for _ in range(4):
        penalties = noise / variance[groups]
        root = inverse_root(gram, penalties)
        w = root.T @ (root @ moment)
        determined = 1 - penalties * np.einsum("ij,ij->j", root, root)
        energy = np.bincount(groups, (w**2).mean(axis=1), len(prior))
        variance = (energy + _PRIOR_STRENGTH * prior) / (
            np.bincount(groups, determined, len(prior)) + _PRIOR_STRENGTH
        )
        residual = total + (w * (gram @ w - 2 * moment)).sum() / n_classes
        noise = max(residual / max(m - determined.sum(), 1), _LEAST_NOISE * total / m)
    return noise / variance[groups]


def inverse_root(gram: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Return the triangular R with R'R = (gram + diag(penalties))^-1."""
    well_posed = gram.trace() < _SINGLE_PRECISION * penalties.min(initial=np.inf)
    system: np.ndarray = gram.astype(np.float32 if well_posed else np.float64)
    # The jitter outweighs the rounding in a Gram matrix that was summed in float32.
    system.flat[:: len(gram) + 1] += penalties + 1e-5 * gram.diagonal().max()
    root = np.zeros_like(system)
    _fill_inverse_root(system, root)
    return root


def _fill_inverse_root(system: np.ndarray, root: np.ndarray) -> None:
    """Factor and invert by halves, which leaves nearly all the work to matrix products.

    SciPy could do it, but its BLAS's threads would fight with NumPy's. `system` is overwritten.
    """
    if len(system) <= _SMALL:
        root[...] = np.linalg.inv(np.linalg.cholesky(system))
        return
    k = len(system) // 2
    _fill_inverse_root(system[:k, :k], root[:k, :k])
    below = system[k:, :k] @ root[:k, :k].T  # that block of the Cholesky factor
    system[k:, k:] -= below @ below.T
    _fill_inverse_root(system[k:, k:], root[k:, k:])
    root[k:, :k] = root[k:, k:] @ (-below @ root[:k, :k])


class Ridge:
    """The minimiser W of sum_i weight_i |x_i W - y_i|^2 + sum_j penalty_j |W_j|^2, for any y."""

    def __init__(
        self, x: Array, weights: np.ndarray, penalties: np.ndarray, backend: Backend
    ) -> None:
        self._backend, self._scale = backend, np.sqrt(weights, dtype=np.float32)[:, None]
        self._x = x * backend.to_device(self._scale)
        self._root = inverse_root(backend.to_host(self._x.T @ self._x), penalties)

    def solve(self, y: np.ndarray) -> np.ndarray:
        """Return W (D, C)."""
        moment = self._x.T @ self._backend.to_device((y * self._scale).astype(np.float32))
        return (self._root.T @ (self._root @ self._backend.to_host(moment))).astype(np.float32)

    def leverage(self) -> np.ndarray:
        """Return h (m, 1). Without its own row, prediction i would be (x_i W - h y_i) / (1 - h)."""
        whitened = self._x @ self._backend.to_device(self._root.T.astype(np.float32))
        h = self._backend.to_host((whitened * whitened).sum(axis=1, keepdims=True))
        return np.minimum(h, 0.999)


def standardised(scores: np.ndarray) -> np.ndarray:
    """Centre each row, and scale the whole to variance 1."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / np.float32(np.sqrt(np.square(centred).sum() / max(centred.size, 1)) + 1e-4)
