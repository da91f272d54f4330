"""A table's numbers, categories, text, dates and embeddings, side by side in one matrix."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.memory import blocks
from noisygraph.data.columns import (
    CATEGORY,
    DATE,
    EMBEDDING,
    NUMBER,
    TEXT,
    as_dates,
    as_numbers,
    gaps_in,
)
from noisygraph.data.encoding.parts import (
    Calendar,
    Categories,
    ColumnEncoder,
    Gaps,
    Vectors,
    Words,
)
from noisygraph.data.encoding.relevance import follows_edges, posterior_shares, share_likelihood
from noisygraph.data.encoding.scaling import CONSTANT, Scaling, unit_rows
from noisygraph.data.features import Encoded, Matrix, dense, has_features
from noisygraph.storage.schema import record

Cells: TypeAlias = Mapping[str, np.ndarray]  # each column's values, by its name

_BLOCK = 2**15  # rows that are encoded at once
_NARROW = 128  # Up to this many columns of categories and words, the result is dense.
_FEW_FLAGS = 24  # Categories up to this size are offered to the network as measurements.
_FEW_OF_MANY = 1 / 8  # Columns that all matter, to random degrees, give 1/3 or more.
_LEAST_VARIANCE = 0.02  # A column that varies less, such as a rare flag, is not blown up further.
_DRIFT = 0.02  # the share of new nodes with a date outside the fitted range that shows a drift
_OUT_OF_RANGE = 1e30  # a date that is outside any range
_NO_VARIANCE = 1e-6  # is what rounding leaves in a constant column


@record("mixed table")
@dataclass(frozen=True)
class MixedTable:
    """Sets a table's `numbers` and `dates`, under one `scaling`, beside its other `parts`.

    Each resulting column is multiplied by its entry in `weights`. A constant column follows,
    and rows get length 1. A row becomes zero, as one without features, if the blocks in which it
    has a value hold under `least_worth` of their total `worth`: length 1 would blow up its junk.
    """

    numbers: list[str]
    dates: list[str]
    scaling: Scaling | None
    parts: list[ColumnEncoder]
    weights: np.ndarray
    worth: np.ndarray
    least_worth: float = 0.05

    @classmethod
    def fit(cls, sample: Cells, kinds: Mapping[str, str], rng: np.random.Generator) -> MixedTable:
        """Learn each column's encoder. The result has no weights until it is `weighed`."""

        def named(kind: str) -> list[str]:
            return [name for name in kinds if kinds[name] == kind]

        numbers, dates = named(NUMBER), named(DATE)
        parts: list[ColumnEncoder] = [
            *(Categories.fit(name, sample[name]) for name in named(CATEGORY)),
            *(Words.fit(name, sample[name]) for name in named(TEXT)),
            *(Vectors.fit(name, sample[name]) for name in named(EMBEDDING)),
            *(cycle for name in dates for cycle in Calendar.cycles(name, sample[name])),
        ]
        parts, scaling = [part for part in parts if part.width], None
        parts += [
            Gaps(part.name)
            for part in parts
            if isinstance(part, Words | Vectors) and gaps_in(sample[part.name]).any()
        ]
        if numbers or dates:
            scaling = Scaling.fit(number_matrix(sample, numbers, dates), rng)
        return cls(numbers, dates, scaling, parts, np.empty(0, np.float32), np.empty(0))

    def shares(
        self, sample: Cells, ends: list[Cells], examples: Iterable[tuple[Cells, np.ndarray]]
    ) -> np.ndarray:
        """Return what each measurement, and then each other block, says about the classes.

        `ends` holds the two ends of some edges, if there are any. `examples` holds rows with
        targets. Without any, all count alike.
        """
        sampled, origins = self._blocks(sample)[0], self.origins
        singly = [k == 0 and len(origins) > 0 for k in range(len(sampled))]
        wide = np.array([block.shape[1] > _FEW_FLAGS for block in sampled])
        if len(origins):
            wide = np.append(np.zeros(len(origins), bool), wide[1:])
        linked = np.zeros_like(wide)
        if ends:
            first, second = (self._blocks(cells)[0] for cells in ends)
            means = [np.asarray(block.mean(axis=0), np.float64) for block in sampled]
            linked = np.concatenate(list(map(follows_edges, first, second, means, singly)))
        shares = np.full(len(wide), 1e-9)
        for cells, y in examples:
            likelihood = map(share_likelihood, self._blocks(cells)[0], repeat(y), singly)
            shares += posterior_shares(np.vstack(list(likelihood)), linked, wide)
        if k := len(origins):
            # A measurement's ramps repeat each other, so together they get what the best one has.
            best = np.zeros(origins.max() + 1)
            np.maximum.at(best, origins, shares[:k])
            shares[:k] *= (best / np.bincount(origins, shares[:k]))[origins]
        return shares

    def needs_weights(self, shares: np.ndarray) -> bool:
        """Tell whether a few measurements say nearly all, so that the rest would drown them."""
        each = np.bincount(self.origins, shares[: len(self.origins)])
        return bool(each.sum() ** 2 < _FEW_OF_MANY * len(each) * (each @ each))

    def weighed(self, sample: Cells, shares: np.ndarray) -> MixedTable:
        """Return the table in which variances are in proportion to `shares`, and sum to 1."""
        each = [_variances(block) for block in self._blocks(sample)[0]]
        if len(self.origins):
            each[:1] = each[0][:, None]
        variances = np.array([block.sum() for block in each])
        shares = shares * (variances > _NO_VARIANCE)
        shares /= shares.sum() or 1
        weights = np.sqrt(shares / np.maximum(variances, _LEAST_VARIANCE)).astype(np.float32)
        k = max(1, len(self.origins))
        worth = np.append(shares[:k].sum(), shares[k:])
        return replace(self, weights=np.repeat(weights, list(map(len, each))), worth=worth)

    def apply(self, cells: Cells, rows: np.ndarray, new: np.ndarray | None = None) -> Encoded:
        """Encode the table's `rows`, where -1 stands for a node that has none.

        If the dates of the `new` nodes have drifted, only their place in each cycle counts: those
        that are still in the fitted range no longer mean what they did.
        """
        new = np.zeros(len(rows), bool) if new is None else new & (rows >= 0)
        drifted = self._drifted_dates(cells, rows[new])
        weights = np.append(self.weights, np.float32(CONSTANT))
        embedded = sum(part.width for part in self.parts if isinstance(part, Vectors))
        sparse = len(self.weights) - len(self.origins) - embedded > _NARROW
        matrix = np.empty((0 if sparse else len(rows), len(weights)), np.float32)
        runs = []
        for run in blocks(len(rows), 1, _BLOCK):
            found, filled = self._blocks(take(cells, rows[run]), np.outer(new[run], drifted))
            present = (self.worth @ filled >= self.least_worth) & (rows[run] >= 0)
            found.append(np.ones((len(present), 1), np.float32))
            if sparse:
                x = sp.hstack([sp.csr_array(block) for block in found], "csr")
                x.data *= weights[x.indices] * np.repeat(present, np.diff(x.indptr))
                x.eliminate_zeros()
                runs.append(unit_rows(x, x.data))
            else:
                x = np.hstack([dense(block) for block in found]) * weights
                matrix[run] = x * (present / np.linalg.norm(x, axis=1))[:, None]
        return Encoded(sp.vstack(runs, "csr") if sparse else matrix, self._measured())

    @property
    def origins(self) -> np.ndarray:
        """The measurement behind each column of the first block. Empty if there are none."""
        if self.scaling is None or self.scaling.centre is None:
            return np.empty(0, np.int64)
        return self.scaling.origins

    def _measured(self) -> np.ndarray:
        """Return the columns that are measurements, marks of gaps, or flags of small categories."""
        n_ramps = 0 if self.scaling is None else self.scaling.ramps.shape[1]
        found = list(range(len(self.origins) - n_ramps))
        start = len(self.weights) - sum(part.width for part in self.parts)
        for part in self.parts:
            if isinstance(part, Categories | Calendar) and part.width <= _FEW_FLAGS:
                found += range(start, start + part.width)
            start += part.width
        return np.array([k for k in found if self.weights[k] > 0], np.int64)

    def _drifted_dates(self, cells: Cells, rows: np.ndarray) -> np.ndarray:
        """Mark the dates, after the numbers, in which these rows have left the fitted range."""
        drifted = np.arange(len(self.numbers) + len(self.dates)) >= len(self.numbers)
        if not (self.dates and len(rows) and len(self.origins) and self.scaling):
            return drifted & False
        some = take(cells, rows[:: 1 + len(rows) // _BLOCK])
        outside = self.scaling.outside(number_matrix(some, self.numbers, self.dates))
        return drifted & (outside.mean(axis=0) > _DRIFT)

    def _blocks(
        self, cells: Cells, ignored: np.ndarray | None = None
    ) -> tuple[list[Matrix], np.ndarray]:
        """Return the unweighted blocks of columns, and for each a mask of the rows with a value."""
        found: list[Matrix] = [part.apply(cells[part.name]) for part in self.parts]
        present = [abs(block).sum(axis=1) > 0 for block in found]
        if self.scaling is not None:
            numbers = number_matrix(cells, self.numbers, self.dates)
            if ignored is not None:
                numbers[ignored & (numbers == numbers)] = _OUT_OF_RANGE
            found.insert(0, self.scaling.columns(numbers))
            present.insert(0, has_features(numbers) | (len(self.scaling.gaps) > 0))
        return found, np.array(present)


def take(cells: Cells, rows: np.ndarray) -> Cells:
    """Return some rows of every column."""
    return {name: values[rows] for name, values in cells.items()}


def number_matrix(cells: Cells, numbers: list[str], dates: list[str]) -> np.ndarray:
    """Return a matrix of the named numbers, and then of the named dates in seconds."""
    found = [as_numbers(cells[name], name) for name in numbers]
    for name, values in zip(numbers, found, strict=True):
        if (np.abs(values) > np.finfo(np.float32).max).any():
            raise ValueError(
                f"features[{name!r}] holds infinity; give a number below 3e38, or leave a gap"
            )
    epoch = np.datetime64(0, "s")
    found += [as_numbers(as_dates(cells[name], name) - epoch, name) for name in dates]
    return np.stack(found, axis=1)


def _variances(block: Matrix) -> np.ndarray:
    block = block.astype(np.float64)
    return (block * block).mean(axis=0) - block.mean(axis=0) ** 2
