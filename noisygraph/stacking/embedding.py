"""A short row of unit length for each node: from its features, or from its place in the graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.features import Features, Scaling, dense, has_features
from noisygraph.stacking.propagation import normalised
from noisygraph.storage.schema import record

WIDTH = 192
_SAMPLE = 30_000
_EIGENVECTORS = 128


@record("feature map")
@dataclass(frozen=True)
class FeatureMap:
    """Scales features, centres them, and keeps at most WIDTH principal directions."""

    scaling: Scaling
    mean: np.ndarray
    axes: np.ndarray | None

    @classmethod
    def fit(cls, features: Features, backend: Backend, rng: np.random.Generator) -> FeatureMap:
        scaling = Scaling.fit(features, rng)
        rows = sample_rows(features.shape[0], _SAMPLE, rng)
        x = scaling.apply(features[rows])
        mean = (x.sum(axis=0) / max(1, has_features(x).sum())).astype(np.float32)
        if len(mean) <= WIDTH:
            return cls(scaling, mean, None)
        forward, back = _upload(x, backend), _upload(x.T, backend)
        centre = backend.to_device(mean)

        def covariance(v: Array) -> Array:
            scores = _product(forward, v, backend, sp.issparse(x)) - centre @ v
            return _product(back, scores, backend, sp.issparse(x))

        axes = leading_subspace(covariance, (len(mean), WIDTH), 3, backend, rng)
        return cls(scaling, mean, backend.to_host(axes))

    @property
    def width(self) -> int:
        return len(self.mean) if self.axes is None else self.axes.shape[1]

    def apply(self, features: Features, backend: Backend) -> Array:
        """Return z on the device, with unit rows, and zeros for a node without features."""
        x = self.scaling.apply(features)
        if self.axes is None:
            z = backend.to_device(dense(x) - self.mean)
        else:
            axes = backend.to_device(self.axes)
            z = _product(_upload(x, backend), axes, backend, sp.issparse(x))
            z -= backend.to_device(self.mean @ self.axes)
        z *= backend.to_device(has_features(features)[:, None].astype(np.float32))
        return backend.unit_rows(z)

    def cosines(
        self, features: Features, backend: Backend, i: np.ndarray, j: np.ndarray
    ) -> np.ndarray:
        """Return <z[i[k]], z[j[k]]> for each k, embedding only those rows."""
        rows, places = np.unique([i, j], return_inverse=True)
        first, second = map(backend.to_device, places.reshape(2, -1))
        return backend.to_host(backend.pair_dots(self.apply(features[rows], backend), first, second))


def _upload(x: Features, backend: Backend) -> Array:
    return backend.to_device(x) if isinstance(x, np.ndarray) else backend.csr(x.tocsr())


def _product(x: Array, dense: Array, backend: Backend, sparse: bool) -> Array:
    return backend.spmm(x, dense) if sparse else x @ dense


@record("structure")
@dataclass(frozen=True)
class Structure:
    """A unit row for each fitted node: the top eigenvectors, each times its eigenvalue^4."""

    embedding: np.ndarray

    @classmethod
    def fit(cls, weights: sp.csr_array, backend: Backend, rng: np.random.Generator) -> Structure:
        # Slack in the degrees keeps small components and dangling trees from filling the spectrum.
        n, operator = weights.shape[0], backend.csr(normalised(weights, 1.0))

        def four_steps(x: Array) -> Array:
            for _ in range(4):
                x = backend.spmm(operator, x)
            return x

        basis = leading_subspace(four_steps, (n, min(n, _EIGENVECTORS)), 3, backend, rng)
        return cls(backend.to_host(backend.unit_rows(four_steps(basis))))

    def extend(self, seen: np.ndarray, weights: sp.csr_array, backend: Backend) -> Array:
        """Give node i the row `seen[i]`, or, if that is -1, the direction of its neighbours."""
        z = backend.to_device(self.embedding[seen] * (seen >= 0)[:, None])
        borrowed = backend.unit_rows(backend.spmm(backend.csr(weights), z))
        return z + borrowed * backend.to_device((seen < 0)[:, None].astype(np.float32))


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
