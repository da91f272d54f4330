"""A short row of unit length for each node: from its features, or from its place in the graph."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from noisygraph import linalg
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.blocked import Columns, map_columns
from noisygraph.backends.memory import sample_rows
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import Features, Matrix, dense, has_features
from noisygraph.storage.schema import record

WIDTH = 192  # directions kept of wide features; time and memory grow with it
_SAMPLE = 30_000  # rows, which is over a hundred for each direction
_EIGENVECTORS = 128  # as many as a node's own view keeps
# With more of the variance than this, as for abstracts, turning the axes gains nothing.
_ENOUGH_VARIANCE = 0.28
_OWN_SHARE = 0.05  # of the plain covariance among the smoothed, for edges that say nothing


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
        mean = (x.sum(axis=0) / max(1, has_features(features[rows]).sum())).astype(np.float32)
        if len(mean) <= WIDTH:
            return cls(scaling, mean, None)
        forward, back = _upload(x, backend), _upload(x.T, backend)
        centre = backend.to_device(mean)

        def covariance(v: Array) -> Array:
            scores = _product(forward, v, backend, sp.issparse(x)) - centre @ v
            return _product(back, scores, backend, sp.issparse(x))

        start = backend.to_device(rng.standard_normal((len(mean), WIDTH), np.float32))
        axes = linalg.leading_subspace(covariance, start, backend=backend)
        return cls(scaling, mean, backend.to_host(axes))

    def along_edges(
        self, features: Features, weights: sp.csr_array, backend: Backend
    ) -> FeatureMap:
        """Where the axes lose most of the features, turn them to what neighbours have in common.

        In short texts most words are rare, and the principal axes spend themselves on the few
        common ones. The axes of the smoothed rows S X keep the rare words that go with the graph.
        """
        if self.axes is None or not weights.nnz:
            return self
        rows = np.arange(0, features.shape[0], 1 + features.shape[0] // _SAMPLE)
        x = self.scaling.apply(features[rows])
        if not sp.issparse(x) or _kept_variance(x, self.axes) > _ENOUGH_VARIANCE:
            return self
        smooth = linalg.normalise(weights, loops=True)[rows]
        reached = np.unique(smooth.indices)
        smooth = smooth[:, reached]
        x = self.scaling.apply(features[reached])
        s, s_t, forward, back = (_upload(m, backend) for m in (smooth, smooth.T, x, x.T))
        centre = backend.to_device(self.mean)

        def covariance(v: Array) -> Array:
            own = linalg.spmm(forward, v, backend=backend) - centre @ v
            both = linalg.spmm(s_t, linalg.spmm(s, own, backend=backend), backend=backend)
            backend.add_scaled(_OWN_SHARE * len(rows) / len(reached), own, both)
            centring = centre[:, None] * backend.column_sums(both)
            return linalg.spmm(back, both, backend=backend) - centring

        axes = linalg.leading_subspace(covariance, self.axes, backend=backend)
        return replace(self, axes=backend.to_host(axes))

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

    def rows(self, features: Features, backend: Backend, rows: np.ndarray) -> np.ndarray:
        """Return z[rows] on the host, embedding only those."""
        distinct, places = np.unique(rows, return_inverse=True)
        return backend.to_host(self.apply(features[distinct], backend))[places]


def embed_columns(feature_map: FeatureMap | None, features: Features, backend: Backend) -> Columns:
    """Return z for all nodes. Without a map, `features` is z already."""
    width = features.shape[1] if feature_map is None else feature_map.width
    return Columns.from_rows(backend, _embed, features, width, feature_map)


def _embed(backend: Backend, x: Features, feature_map: FeatureMap | None) -> Array:
    if feature_map is None:
        return backend.to_device(np.asarray(x))
    return feature_map.apply(x, backend)


def _kept_variance(x: sp.csr_array, axes: np.ndarray) -> float:
    mean = x.mean(axis=0)
    total = np.square(x.data).sum() / x.shape[0] - mean @ mean
    return float(linalg.spmm(x, axes).var(axis=0).sum() / (total + 1e-9))


def _upload(x: Matrix, backend: Backend) -> Array:
    return backend.to_device(x) if isinstance(x, np.ndarray) else backend.csr(x.tocsr())


def _product(x: Array, dense: Array, backend: Backend, sparse: bool) -> Array:
    return linalg.spmm(x, dense, backend=backend) if sparse else x @ dense


@record("structure")
@dataclass(frozen=True)
class Structure:
    """A unit row for each fitted node: the top eigenvectors, each times its eigenvalue^4."""

    embedding: np.ndarray

    @classmethod
    def fit(cls, weights: sp.csr_array, backend: Backend, rng: np.random.Generator) -> Structure:
        # Slack in the degrees keeps small components and dangling trees from filling the spectrum.
        n, operator = weights.shape[0], linalg.normalise(weights, slack=1.0)

        def four_steps(x: Array) -> Array:
            for strip, result in map_columns(backend, _four_steps, [x], operator):
                x[:, strip] = result
            return x

        basis = backend.to_device(rng.standard_normal((n, min(n, _EIGENVECTORS)), np.float32))
        basis = linalg.leading_subspace(four_steps, basis, backend=backend)
        return cls(backend.to_host(backend.unit_rows(four_steps(basis))))

    def extend(self, seen: np.ndarray, weights: sp.csr_array, backend: Backend) -> Array:
        """Give node i the row `seen[i]`, or, if that is -1, the direction of its neighbours."""
        known = self.embedding[seen]
        new = np.flatnonzero(seen < 0)
        known[new] = 0
        z = backend.to_device(known)
        z[backend.to_device(new)] = backend.unit_rows(
            linalg.spmm(backend.csr(weights[new]), z, backend=backend)
        )
        return z


def _four_steps(backend: Backend, x: Array, operator: Sparse) -> Array:
    return linalg.propagate(operator, x, 0, 4, backend=backend)
