"""Feature matrices: checking them, and putting their columns on one scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import entry_rows, with_weights
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.data.checks import on_host
from noisygraph.storage.schema import record

Features: TypeAlias = np.ndarray | sp.csr_array

_SAMPLE = 30_000
_FEW_COLUMNS = 32


def check_features(features: Any, n_nodes: int) -> Features | None:
    """Return `features` as a finite float32 matrix, dense or CSR, that must not be written to."""
    if features is None:
        return None
    matrix = on_host(features)
    if np.iscomplexobj(matrix):
        raise TypeError("features must hold real numbers, not complex ones")
    with np.errstate(over="ignore"):
        if sp.issparse(matrix):
            matrix = sp.csr_array(matrix).astype(np.float32)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        else:
            try:
                matrix = np.asarray(matrix, np.float32, order="C")
            except (TypeError, ValueError) as error:
                raise TypeError(f"features must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != n_nodes or matrix.shape[1] == 0:
        raise ValueError(
            f"features has shape {matrix.shape}; give one row for each of the graph's {n_nodes} "
            "nodes, in the order of graph.ids, or None"
        )
    if not np.isfinite(matrix.data if sp.issparse(matrix) else matrix).all():
        entries = sp.coo_array(matrix)
        bad = np.isfinite(entries.data).argmin()
        raise ValueError(
            f"features has {entries.data[bad]} in row {entries.row[bad]}, column "
            f"{entries.col[bad]}; replace it with a finite number below 3e38"
        )
    return matrix


@record("scaling")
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
        sample = dense(features[rows[sample_rows(len(rows), _SAMPLE, rng)]])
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
            scaled[part, :d] = np.arcsinh((dense(features[part]) - self.centre) / self.scale)
            scaled[part] /= np.linalg.norm(scaled[part], axis=1, keepdims=True)
        scaled[~has_features(features)] = 0
        return scaled


def has_features(features: Features) -> np.ndarray:
    """Mark the rows that are not all zero."""
    if isinstance(features, np.ndarray):
        return np.asarray(features.any(axis=1))
    return np.diff(features.indptr) > 0


def dense(x: Features) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
