"""From features of any kind and scale to short rows of unit length."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.arrays import Features
from noisygraph.backends import Array, Backend
from noisygraph.linear.smoothing import entry_rows, with_weights
from noisygraph.linear.spectra import leading_subspace
from noisygraph.sampling import blocks, sample_rows

WIDTH = 192
_SAMPLE = 30_000
_FEW_COLUMNS = 32


@dataclass(frozen=True)
class Scaling:
    """Removes each column's unit and tames its tail. What it does follows values, not storage.

    Counts, which are wide and mostly zero, become log(1 + x / scale) times an inverse document
    frequency. Measurements become asinh((x - centre) / scale), plus a constant column that keeps
    a row's length recoverable. Rows then get length 1. A row of zeros is missing, and stays zero.
    """

    scale: np.ndarray
    centre: np.ndarray | None
    rarity: np.ndarray | None

    @classmethod
    def fit(cls, features: Features, rng: np.random.Generator) -> Scaling:
        n, d = features.shape
        present = has_features(features)
        n_nonzero = np.count_nonzero(features) if isinstance(features, np.ndarray) else features.nnz
        if d > _FEW_COLUMNS and n_nonzero <= present.sum() * d / 2:
            counts = sp.csr_array(features)
            uses = np.bincount(counts.indices, minlength=d)
            total = np.bincount(counts.indices, np.abs(counts.data), d)
            scale = np.where(uses > 0, total, 1) / np.maximum(uses, 1)
            rarity = (1 + np.log((1 + n) / (1 + uses))) * (uses > 0)
            return cls(scale, None, rarity)
        rows = np.flatnonzero(present) if present.any() else np.arange(n)
        sample = _dense(features[rows[sample_rows(len(rows), _SAMPLE, rng)]])
        centre = np.median(sample, axis=0).astype(np.float64)
        deviation = np.abs(sample - centre)
        # Clipping keeps a stray huge value from flattening the rest of its column.
        cap = np.quantile(deviation, 0.98, axis=0)
        spread = np.minimum(deviation, np.where(cap > 0, cap, np.inf)).mean(axis=0)
        return cls(np.where(spread > 0, 3 * spread, np.inf), centre, None)

    def apply(self, features: Features) -> Features:
        if self.rarity is not None:
            counts = sp.csr_array(features)
            values = np.log1p(np.abs(counts.data) / self.scale[counts.indices])
            values *= np.sign(counts.data) * self.rarity[counts.indices]
            rows = entry_rows(counts)
            lengths = np.sqrt(np.bincount(rows, values**2) + 1e-20)
            return with_weights(counts, values / lengths[rows])
        n, d = features.shape
        scaled = np.full((n, d + 1), 0.5, np.float32)
        for part in blocks(n, d):
            scaled[part, :d] = np.arcsinh((_dense(features[part]) - self.centre) / self.scale)
            scaled[part] /= np.linalg.norm(scaled[part], axis=1, keepdims=True)
        scaled[~has_features(features)] = 0
        return scaled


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

    def apply(self, features: Features, backend: Backend) -> Array:
        """Return z on the device, with unit rows, and zeros for a node without features."""
        x = self.scaling.apply(features)
        if self.axes is None:
            z = backend.to_device(_dense(x) - self.mean)
        else:
            axes = backend.to_device(self.axes)
            z = _product(_upload(x, backend), axes, backend, sp.issparse(x))
            z -= backend.to_device(self.mean @ self.axes)
        z *= backend.to_device(has_features(features)[:, None].astype(np.float32))
        return backend.unit_rows(z)


def has_features(features: Features) -> np.ndarray:
    """Mark the rows that are not all zero."""
    if isinstance(features, np.ndarray):
        return np.asarray(features.any(axis=1))
    return np.diff(features.indptr) > 0


def _dense(x: Features) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def _upload(x: Features, backend: Backend) -> Array:
    return backend.to_device(x) if isinstance(x, np.ndarray) else backend.csr(x.tocsr())


def _product(x: Array, dense: Array, backend: Backend, sparse: bool) -> Array:
    return backend.spmm(x, dense) if sparse else x @ dense
