"""Putting the columns of a feature matrix on one scale."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import entry_rows
from noisygraph.backends.memory import blocks, private_rng, sample_rows
from noisygraph.data.features import LARGEST, Encoded, Features, Matrix, dense, has_features
from noisygraph.data.weights import with_weights
from noisygraph.storage.schema import record

CONSTANT = 0.5  # A column of this value keeps a row's length recoverable once it is made 1.
_GAP = 0.3  # marks a gap, and is about the size of a scaled measurement
_RAMP = 0.4  # is a ramp's height, at which a column's ramps together vary about as much as it does
_FEWEST_PIECES, _MOST_PIECES = 4, 8  # ramps a column
_RAMP_COLUMNS = 96  # at most, so that the embedding keeps them all. Wider matrices get none.
# A value fades into a gap between these distances from the fitted range, in widths of that range.
_NEAR, _FAR = 0.05, 0.25
_SAMPLE = 30_000  # rows, which place a median to within 1% of the spread
_FEW_COLUMNS = 32  # Up to here, columns that are mostly zero are flags and not words.


@record("scaling")
@dataclass(frozen=True)
class Scaling:
    """Removes each column's unit and shortens its tail, for any block of rows.

    Counts, which are wide and mostly zero, become log(1 + x / scale) times their `rarity`, an
    inverse document frequency. Measurements become asinh((x - centre) / scale), followed by a
    mark for each column in which the fit saw `gaps`. Where they are few, they are also cut at
    their quantiles into `ramps`, so that a linear model can bend (Gorishniy, Rubachev and Babenko
    2022). A gap takes its column's mean, which is in `fill`. So does a value far outside the
    fitted `limits`, of which the model knows nothing. Rows then get length 1, and a row with no
    value stays zero. An `Encoded` table needs nothing more.
    """

    scale: np.ndarray
    centre: np.ndarray | None
    rarity: np.ndarray | None
    gaps: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    ramps: np.ndarray = field(default_factory=lambda: np.empty((3, 0)))  # column, start, end
    fill: np.ndarray = field(default_factory=lambda: np.zeros(1))
    limits: np.ndarray | None = None  # (2, d), after asinh

    @classmethod
    def fit(cls, features: Features, rng: np.random.Generator, ramps: bool = True) -> Scaling:
        n, d = features.shape
        if isinstance(features, Encoded):
            return cls(np.ones(d), None, None)
        if _are_counts(features):
            uses, total = np.zeros((2, d))
            for part in blocks(n, features.size // n):
                counts = _as_counts(features[part])
                uses += np.bincount(counts.indices, minlength=d)
                total += np.bincount(counts.indices, np.abs(counts.data), d)
            scale = np.where(uses > 0, total, 1) / np.maximum(uses, 1)
            return cls(scale, None, inverse_frequency(uses, n) * (uses > 0))
        present = has_features(features)
        rows = np.flatnonzero(present) if present.any() else np.arange(n)
        sample = dense(features[rows[sample_rows(len(rows), _SAMPLE, rng)]])
        centre, spread = np.array([_centre_and_spread(column) for column in sample.T]).T
        gaps = np.flatnonzero(np.isnan(sample).any(axis=0) & ~np.isnan(sample).all(axis=0))
        plain = cls(np.where(spread > 0, 3 * spread, np.inf), centre.copy(), None, gaps)
        sample = sample[sample_rows(len(sample), _SAMPLE // 4, private_rng())]
        cuts = _ramps(plain._asinh(sample)) if ramps else plain.ramps
        with_ramps = replace(plain, ramps=cuts, fill=np.full(1, np.nan))
        columns = dense(with_ramps.columns(sample))
        n_known = np.maximum(1, np.sum(columns == columns, axis=0))
        limits = plain._asinh(_extremes(features))
        return replace(with_ramps, fill=np.nansum(columns, axis=0) / n_known, limits=limits)

    @property
    def origins(self) -> np.ndarray:
        """The column of measurements behind each of `columns`."""
        return np.r_[: len(self.scale), self.gaps, self.ramps[0].astype(np.int64)]

    @property
    def width(self) -> int:
        """The number of columns that `apply` returns."""
        return len(self.origins) + (self.centre is not None)

    def apply(self, features: Features) -> Matrix:
        """Return float32 rows of length 1: sparse for counts and text, and otherwise dense."""
        if isinstance(features, Encoded):
            return features.matrix
        n = features.shape[0]
        if self.rarity is not None:
            parts = [self.columns(features[part]) for part in blocks(n, features.size // max(n, 1))]
            return sp.vstack(parts, "csr") if parts else sp.csr_array(features, dtype=np.float32)
        scaled = np.full((n, self.width), CONSTANT, np.float32)
        for part in blocks(n, self.width):
            scaled[part, :-1] = self.columns(features[part])
            scaled[part] /= np.linalg.norm(scaled[part], axis=1, keepdims=True)
        scaled[~has_features(features)] = 0
        return scaled

    def measurements(self, block: Features) -> np.ndarray:
        """Return the columns that are neither words nor embeddings, before rows get length 1."""
        if isinstance(block, Encoded):
            x = dense(block.matrix[:, np.append(block.measured, block.shape[1] - 1)])
            # Rounding undoes the error of the division, so that equal values stay equal.
            x = x[:, :-1] / np.maximum(x[:, -1:], 1e-30)
            return x.astype(np.float16).astype(np.float32)
        if self.rarity is not None:
            return np.empty((block.shape[0], 0), np.float32)
        return dense(self.columns(block))[:, : len(self.scale) + len(self.gaps)]

    def columns(self, block: Matrix) -> Matrix:
        """Return unit rows of counts, or measurements and their gaps with rows of any length."""
        if self.rarity is not None:
            counts = _as_counts(block)
            values = np.log1p(np.abs(counts.data) / self.scale[counts.indices])
            values *= np.sign(counts.data) * self.rarity[counts.indices]
            return unit_rows(counts, values)
        scaled, (cut, start, end) = self._asinh(dense(block)), self.ramps
        ramps = np.clip((scaled[:, cut.astype(np.int64)] - start) / (end - start), 0, 1) - 0.5
        marks = np.isnan(scaled[:, self.gaps])
        columns = np.hstack([scaled, _GAP * marks, _RAMP * ramps], dtype=np.float32)
        np.copyto(columns, self.fill, where=np.isnan(columns))
        if len(rows := np.flatnonzero((fading := self._fading(scaled)).any(axis=1))):
            columns[rows] += fading[rows][:, self.origins] * (self.fill - columns[rows])
        return columns

    def outside(self, block: np.ndarray) -> np.ndarray:
        """Mark the measurements that lie clearly outside the fitted range."""
        return self._fading(self._asinh(block)) > 0

    def _fading(self, scaled: np.ndarray) -> np.ndarray:
        """Return how far each value has become a gap, from 0 to 1."""
        if self.limits is None:
            return np.zeros_like(scaled)
        low, high = self.limits
        beyond = np.fmax(low - scaled, scaled - high) / (high - low + 1e-30)
        return np.fmax((beyond - _NEAR) / (_FAR - _NEAR), 0).clip(max=1)

    def _asinh(self, block: np.ndarray) -> np.ndarray:
        assert self.centre is not None
        with np.errstate(over="ignore"):
            standard = ((block - self.centre) / self.scale).astype(np.float32)
        return np.arcsinh(standard.clip(-LARGEST, LARGEST, out=standard), out=standard)


def inverse_frequency(uses: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the smoothed inverse document frequency of words that occur in `uses` rows."""
    return 1 + np.log((1 + n_rows) / (1 + uses))


def unit_rows(pattern: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """Return the matrix with `values` for the entries of `pattern`, scaled to rows of length 1."""
    rows = entry_rows(pattern)
    lengths = np.sqrt(np.bincount(rows, values**2) + 1e-20)
    return with_weights(pattern, values / lengths[rows])


def _are_counts(features: Matrix) -> bool:
    """Tell whether there are many columns, and at least half of the cells in use are zero."""
    n, d = features.shape
    if d <= _FEW_COLUMNS:
        return False
    sample = features[:: max(1, min(features.size // 2**20, n // 1000))]
    nonzero = _as_counts(sample)
    in_use = np.diff(nonzero.indptr) > 0
    n_gaps = np.isnan(sample[in_use]).sum() if isinstance(sample, np.ndarray) else 0
    return bool(2 * nonzero.nnz <= in_use.sum() * d - n_gaps)


def _as_counts(block: Matrix) -> sp.csr_array:
    if isinstance(block, np.ndarray):
        return sp.csr_array(np.nan_to_num(block.astype(np.float32), copy=False))
    return block


def _extremes(features: Matrix) -> np.ndarray:
    """Return the least and the largest value of each column, or NaN."""
    parts = (dense(features[part]) for part in blocks(*features.shape))
    ends = np.array([(np.fmin.reduce(x), np.fmax.reduce(x)) for x in parts], np.float64)
    return np.array([np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])])


def _centre_and_spread(column: np.ndarray) -> tuple[float, float]:
    """Return the median of a column, and its mean distance from there."""
    known = column[~np.isnan(column)].astype(np.float64)
    if not len(known):
        return 0.0, 0.0
    centre = np.median(known)
    deviation = np.abs(known - centre)
    # Clipping keeps a stray huge value from flattening the rest of its column.
    cap = np.quantile(deviation, 0.98)
    return centre, np.minimum(deviation, cap if cap > 0 else np.inf).mean()


def _ramps(sample: np.ndarray) -> np.ndarray:
    """Return the column, the start and the end of each ramp, as the rows of an array."""
    found: list[tuple[float, ...]] = []
    if (n_pieces := min(_MOST_PIECES, _RAMP_COLUMNS // sample.shape[1])) >= _FEWEST_PIECES:
        for k, column in enumerate(sample.T):
            if len(np.unique(known := column[column == column])) > 2:
                knots = np.quantile(known, np.linspace(0, 1, n_pieces + 1), method="nearest")
                found += [(k, *ends) for ends in pairwise(np.unique(knots))]
    return np.array(found).reshape(-1, 3).T
