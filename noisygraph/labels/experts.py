"""Experts, and their weighted sum.

An expert is a named object that scores the classes of any node, out of fold: a node in fold k is
scored without the labels of that fold, and a node with no fold by the mean over folds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph import linalg
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.base import entry_rows
from noisygraph.backends.executors import executor_of
from noisygraph.backends.memory import blocks
from noisygraph.data.labels import UNLABELLED, indicators
from noisygraph.labels.folds import NO_FOLD
from noisygraph.labels.views import Views
from noisygraph.storage.schema import record


@record("training labels")
@dataclass(frozen=True)
class TrainingLabels:
    """For each node: the class that the experts learn or -1, its weight, its fold and its unit."""

    codes: ndarray
    weights: ndarray
    folds: ndarray
    units: ndarray | None
    n_folds: int

    def of(self, seen: ndarray) -> TrainingLabels:
        """Return the labels for a graph whose node i was row `seen[i]`, or -1."""
        known = seen >= 0
        return replace(
            self,
            codes=np.where(known, self.codes[seen], UNLABELLED),
            weights=self.weights[seen] * known,
            folds=np.where(known, self.folds[seen], NO_FOLD),
            units=None if self.units is None else np.where(known, self.units[seen], -1),
        )

    def matrix(self, n_classes: int) -> sp.csr_array:
        """Return (n, C), with each label's weight in the column of its class."""
        rows = np.flatnonzero(self.codes >= 0)
        entries = self.weights[rows].astype(np.float32), (rows, self.codes[rows])
        return sp.csr_array(entries, shape=(len(self.codes), n_classes))


@dataclass(frozen=True)
class Context:
    """What experts may read of one graph. Node i was row `seen[i]` of the fit; None: row i."""

    views: Views
    labels: TrainingLabels
    n_classes: int
    seen: ndarray | None
    backend: Backend
    walks: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def label_matrix(self) -> sp.csr_array:
        return self.labels.matrix(self.n_classes)

    def neighbour_counts(self, rows: ndarray) -> sp.csr_array:
        """Return the weight of each row's edges to the labels of each class, outside its unit."""
        edges, units = self.views.weights[rows], self.labels.units
        if units is not None:
            edges.data *= units[rows[entry_rows(edges)]] != units[edges.indices]
        return edges @ self.label_matrix


class Expert(Protocol):
    @property
    def name(self) -> str: ...

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        """Return float32 scores (len(rows), C), on a scale of about 1."""


@record("linear expert")
@dataclass(frozen=True)
class Linear:
    """An affine map of the views for each fold: `maps` (folds, D + 1, C), intercept last."""

    name: str
    maps: ndarray

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        scores, folds = np.empty((len(rows), self.maps.shape[2]), np.float32), context.labels.folds
        for k in np.unique(folds[rows]):
            affine, at = self.maps.mean(axis=0) if k < 0 else self.maps[k], folds[rows] == k
            scores[at] = context.views.times(rows[at], affine[:-1], context.backend) + affine[-1]
        return scores


@record("label spreading")
@dataclass(frozen=True)
class Spreading:
    """The log of the mass of each class that a walk from the other folds' labels leaves at a node.

    The walk has `steps` steps, and stops before each with the chance `restart`. `slack` is added to
    the degrees. With `balanced`, every class sends the same amount. `floor` times the mean mass is
    added before the logarithm. `scale` holds that mean and the deviation of the logarithms, as they
    were in the fit; if it is None, each graph sets its own.
    """

    name: str
    restart: float
    balanced: bool
    steps: int = 10
    slack: float = 1.0
    floor: float = 0.05
    scale: list[float] | None = None

    def fitted(self, context: Context) -> Spreading:
        """Fix the scale, so that a few labels in a later graph have little say."""
        return replace(self, scale=self.walk(context)[2])

    def reaches(self, context: Context, rows: ndarray) -> ndarray:
        """Mark the rows whose mass is more than the floor."""
        least = 0 if self.scale is None else self.floor * self.scale[0]
        return self.walk(context)[1][rows] > least

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        return self.walk(context)[0][rows]

    def walk(self, context: Context) -> tuple[ndarray, ndarray, list[float]]:
        """Return every node's scores and total mass, and the scale."""
        if self.name not in context.walks:
            mass = self.mass(context)
            total = mass.sum(axis=1)
            # Only the nodes reached set the scale, so it holds on a graph that few labels reach.
            n_scores = max(np.count_nonzero(total), 1) * mass.shape[1]
            typical = total.sum() / n_scores if self.scale is None else self.scale[0]
            mass += np.float32(self.floor * typical + 1e-30)
            scores = np.log(mass, out=mass)
            scores -= scores.mean(axis=1, keepdims=True)
            deviation = np.sqrt(np.einsum("nc,nc->n", scores, scores).sum() / n_scores) + 1e-3
            scale = [float(typical), float(deviation)] if self.scale is None else self.scale
            scores /= np.float32(scale[1])
            context.walks[self.name] = scores, total, scale
        return context.walks[self.name]

    def mass(self, context: Context) -> ndarray:
        """Return the mass (n, C) that each node gets from the labels outside its own fold."""
        key, labels = (self.steps, self.slack, self.restart), context.labels
        if key not in context.walks:  # The walk that never stops is a by-product of any other.
            stopping, full = _spread(context, *key)
            context.walks.update({key: stopping, (self.steps, self.slack, 0.0): full})
        mass, sent = context.walks.pop(key)
        if self.balanced:
            others = sent.sum(axis=0) - sent * (np.arange(len(sent)) < labels.n_folds)[:, None]
            for part in blocks(*mass.shape):
                mass[part] /= others.astype(np.float32)[labels.folds[part]] + np.float32(1e-20)
        return mass


def _spread(
    context: Context, steps: int, slack: float, restart: float
) -> list[tuple[ndarray, ndarray]]:
    """Return the mass (n, C) and the total that each fold and class sends: with restart, and not.

    Each pair of a class and a fold that has labels walks as one column.
    """
    executor, labels, n_classes = executor_of(context.backend), context.labels, context.n_classes
    n, rows, n_places = len(labels.codes), np.flatnonzero(labels.codes >= 0), labels.n_folds + 1
    pairs = labels.codes[rows].astype(np.int64) * n_places + labels.folds[rows] % n_places
    pairs, columns = np.unique(pairs, return_inverse=True)
    codes, folds = np.divmod(pairs, n_places)
    source = sp.csc_array((labels.weights[rows], (rows, columns)), (n, len(pairs)), np.float32)
    operator = executor.share(linalg.normalise(context.views.weights, slack=slack))
    own_folds = executor.share(labels.folds[:, None].astype(np.int32))

    strips = executor.column_blocks(n, len(pairs))
    jobs = (
        (
            operator,
            executor.send(source[:, s].tocoo()),
            codes[s],
            folds[s],
            own_folds,
            steps,
            restart,
        )
        for s in strips
    )
    masses, sents = np.zeros((2, n, n_classes), np.float32), np.zeros((2, n_places, n_classes))
    results = list(zip(masses, sents, strict=True))
    for strip, walked in zip(strips, executor.run(_walk, jobs), strict=True):
        for (mass, sent), (some, totals) in zip(results, walked, strict=True):
            mass[:, codes[strip][0] : codes[strip][-1] + 1] += some
            sent[folds[strip], codes[strip]] = totals
    return results


def _walk(
    backend: Backend,
    operator: Sparse,
    source: sp.coo_array,
    codes: ndarray,
    folds: ndarray,
    own_folds: Array,
    steps: int,
    restart: float,
) -> list[tuple[ndarray, ndarray]]:
    """Walk some columns, and sum each node's mass by class, leaving out that of its own fold."""
    to_device = backend.to_device
    start = backend.xp.zeros(source.shape, np.float32)
    start[to_device(source.row), to_device(source.col)] = to_device(source.data)
    by_class = to_device(indicators(codes - codes[0], codes[-1] - codes[0] + 1))
    # One chain of products serves both walks, which `linalg.propagate` would take apart.
    stopping, full, results = restart * start, start, []
    for step in range(1, steps + 1):
        full = linalg.spmm(operator, full, backend=backend)
        backend.add_scaled((restart if step < steps else 1) * (1 - restart) ** step, full, stopping)
    for x in stopping, full:
        totals = backend.to_host(backend.column_sums(x))
        x *= own_folds != to_device(folds.astype(np.int32))
        results.append((backend.to_host(x @ by_class), totals))
    return results


@record("neighbour labels")
@dataclass(frozen=True)
class Neighbours:
    """Each neighbour of class a adds row a of its fold's table, of `tables` (folds, C, C).

    The sum is divided by sqrt(their number + `slack`), since they are far from independent.
    """

    name: str
    tables: ndarray
    slack: float = 0.5

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        counts, folds = context.neighbour_counts(rows), context.labels.folds[rows]
        counts.data /= np.sqrt(counts.sum(axis=1) + np.float32(self.slack))[entry_rows(counts)]
        scores = np.empty(counts.shape, np.float32)
        for k in np.unique(folds):
            table = self.tables.mean(axis=0) if k < 0 else self.tables[k]
            scores[folds == k] = counts[folds == k] @ table
        return scores


@record("constant expert")
@dataclass(frozen=True)
class Constant:
    """The same `values` (C,) for every node."""

    name: str
    values: ndarray

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        return np.tile(self.values, (len(rows), 1))


@record("stored scores")
@dataclass(frozen=True)
class Stored:
    """Scores `values` for the sorted `rows` of the fit, and zeros for any other node."""

    name: str
    rows: ndarray
    values: ndarray

    def places(self, context: Context, rows: ndarray) -> ndarray:
        """Return where each of `rows` is in `values`, or -1."""
        fitted = rows if context.seen is None else context.seen[rows]
        places = np.searchsorted(self.rows[:-1], fitted)
        return np.where(self.rows[places] == fitted, places, -1)

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        places = self.places(context, rows)
        return self.values[places] * (places >= 0)[:, None]


@record("mix")
@dataclass(frozen=True)
class Mix:
    """A coefficient for each expert, to use on the nodes that meet all the conditions in `needs`.

    "edges": the node has one. The name of a spreading or stored expert: it has scored the node.
    """

    needs: list[str]
    coefficients: ndarray


@record("ensemble")
@dataclass(frozen=True)
class Ensemble:
    """Experts that learnt from `labels`. Each node takes the first of `mixes` that suits it."""

    experts: list[Expert]
    mixes: list[Mix]
    labels: TrainingLabels

    def logits(self, context: Context, rows: ndarray) -> ndarray:
        """Return the class logits of `rows`, from everything but their own labels."""
        logits, left = np.empty((len(rows), context.n_classes), np.float32), np.arange(len(rows))
        for mix in self.mixes:
            suits = np.ones(len(left), bool)
            for need in mix.needs:
                suits &= meets(need, self.experts, context, rows[left])
            terms, places, left = _merged(self.experts, mix.coefficients), left[suits], left[~suits]
            for part in blocks(len(places), 2 * context.n_classes):
                some = rows[places[part]]
                logits[places[part]] = sum(a * expert.scores(context, some) for a, expert in terms)
        return logits


def meets(need: str, experts: Sequence[Expert], context: Context, rows: ndarray) -> ndarray:
    """Mark the `rows` that meet one of the conditions of a `Mix`."""
    if need == "edges":
        starts = context.views.weights.indptr
        return starts[rows + 1] > starts[rows]
    expert = next(expert for expert in experts if expert.name == need)
    if isinstance(expert, Spreading):
        return expert.reaches(context, rows)
    assert isinstance(expert, Stored)
    return expert.places(context, rows) >= 0


def score_all(experts: Sequence[Expert], context: Context, rows: ndarray) -> ndarray:
    """Return every expert's scores (E, len(rows), C), with one pass over the views."""
    linear = [expert for expert in experts if isinstance(expert, Linear)]
    together = Linear("", np.concatenate([expert.maps for expert in linear], axis=2))
    parts = iter(np.split(together.scores(context, rows), len(linear), axis=1))
    return np.stack(
        [next(parts) if isinstance(e, Linear) else e.scores(context, rows) for e in experts]
    )


def _merged(experts: Sequence[Expert], coefficients: ndarray) -> list[tuple[float, Expert]]:
    """Return the terms of the weighted sum, with all the linear experts as one."""
    terms = list(zip(coefficients.tolist(), experts, strict=True))
    maps = np.sum([a * expert.maps for a, expert in terms if isinstance(expert, Linear)], axis=0)
    others = [(a, expert) for a, expert in terms if a and not isinstance(expert, Linear)]
    return [(1.0, Linear("", maps)), *others]
