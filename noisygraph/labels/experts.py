"""Experts: named maps and tables that score the classes of any node, from its surroundings.

They score out of fold: a node in fold k without the labels of that fold, and a node with no fold
by the mean over folds.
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
from noisygraph.backends import HOST, Array, Backend, Sparse
from noisygraph.backends.base import entry_rows
from noisygraph.backends.blocked import map_columns
from noisygraph.backends.memory import blocks
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.labels import UNLABELLED, indicators
from noisygraph.data.surroundings import WALK_STEPS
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

    @cached_property
    def class_weights(self) -> ndarray:
        """The mean weight of each class's labels, and last the mean of all."""
        codes, weights = (x[self.codes >= 0] for x in (self.codes, self.weights))
        means = np.bincount(codes, weights) / np.maximum(np.bincount(codes), 1)
        usual = weights.sum() / max(len(weights), 1)
        return np.append(np.where(means > 0, means, usual), usual).astype(np.float32)

    def matrix(self, n_classes: int) -> sp.csr_array:
        """Return (n, C), with each label's weight in the column of its class."""
        rows = np.flatnonzero(self.codes >= 0)
        entries = self.weights[rows].astype(np.float32), (rows, self.codes[rows])
        return sp.csr_array(entries, shape=(len(self.codes), n_classes))


@dataclass(frozen=True)
class Context:
    """What may be read of one graph. It is the fitted one, unless it is a `later` one.

    `known` has scores of every node, by name, that need not be computed. Without `graph_views`,
    only those and the stored tables can be read.
    """

    graph_views: Views | None
    later: Later | None = None
    backend: Backend = HOST
    known: dict[str, ndarray] = field(default_factory=dict)
    walks: dict[str, Any] = field(default_factory=dict)

    @property
    def views(self) -> Views:
        assert self.graph_views is not None
        return self.graph_views

    def carried(self, values: ndarray, rows: ndarray | slice, missing: int = -1) -> ndarray:
        """Return the `values`, one for each fitted node, that these rows bring along."""
        if self.later is None:
            return values[rows]
        seen = self.later.seen[rows]
        return np.where(seen >= 0, values[seen], missing)

    def shown(self, values: ndarray, rows: ndarray | slice, missing: int = -1) -> ndarray:
        """Return `carried` for values that give a label away, but for the hidden nodes."""
        values = self.carried(values, rows, missing)
        return values if self.later is None else np.where(self.later.hidden[rows], missing, values)

    def labels(self, fitted: TrainingLabels, rows: ndarray | slice = slice(None)) -> TrainingLabels:
        """Return the labels of these rows: the fit's, and those that were confirmed since."""
        codes, weights = self.shown(fitted.codes, rows), self.shown(fitted.weights, rows, 0)
        folds = self.carried(fitted.folds, rows)
        if self.later is not None:
            confirmed = np.where(self.later.hidden[rows], UNLABELLED, self.later.confirmed[rows])
            if (new := confirmed >= 0).any():
                codes[new], folds[new] = confirmed[new], NO_FOLD
                weights[new] = fitted.class_weights.take(confirmed[new], mode="clip")
        units = None if fitted.units is None else self.carried(fitted.units, rows)
        return TrainingLabels(codes, weights, folds, units, fitted.n_folds)

    def neighbour_counts(
        self, labels: TrainingLabels, rows: ndarray, n_classes: int
    ) -> sp.csr_array:
        """Return the weight of each row's edges to the labels of each class, outside its unit."""
        edges = self.views.weights[rows]
        theirs = self.labels(labels, edges.indices)
        codes, weights = theirs.codes, edges.data * theirs.weights * (theirs.codes >= 0)
        if labels.units is not None:
            own = self.carried(labels.units, rows)[entry_rows(edges)]
            weights *= (own != theirs.units) | (own < 0)
        return sp.csr_array((weights, codes.clip(0), edges.indptr), (len(rows), n_classes))


class Expert(Protocol):
    @property
    def name(self) -> str: ...

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        """Return float32 scores (len(rows), C)."""


@record("linear")
@dataclass(frozen=True)
class Linear:
    """Affine maps of the views (folds, D + 1, C), intercept last; and any nodes' `folds`."""

    name: str
    maps: ndarray
    folds: ndarray | None = None

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        scores = np.empty((len(rows), self.maps.shape[2]), np.float32)
        folds = np.zeros_like(rows) if self.folds is None else context.carried(self.folds, rows)
        for k in np.unique(folds):
            affine, at = _of_fold(self.maps, k), folds == k
            scores[at] = context.views.matrix.times(rows[at], affine[:-1]) + affine[-1]
        return scores


@record("spreading")
@dataclass(frozen=True)
class Spreading:
    """The log of the mass of each class that a walk from the other folds' labels leaves at a node.

    The walk has `steps` steps, and stops before each with the chance `restart`. `slack` is added to
    the degrees. Unless `weighted`, all edges count alike. With `balanced`, every class leaves the
    same amount. `floor` times the mean mass is added before the logarithm. `scale` holds that mean
    and the deviation of the logarithms, as they were in the fit; if it is None, each graph sets its
    own. Only files of formats 1 and 2 have `balanced`, or no `scale`.
    """

    name: str
    labels: TrainingLabels
    n_classes: int
    restart: float = 0.1
    weighted: bool = True
    balanced: bool = False
    steps: int = WALK_STEPS
    slack: float = 1.0
    floor: float = 0.05
    scale: list[float] | None = None

    def fitted(self, context: Context) -> Spreading:
        """Walk anew and fix the scale, so that a few labels in a later graph count for little."""
        context.walks.pop(self.name, None)
        return replace(self, scale=self._walk(context)[2])

    def reaches(self, context: Context, rows: ndarray) -> ndarray:
        """Mark the rows whose mass is more than the floor."""
        least = 0 if self.scale is None else self.floor * self.scale[0]
        return self._walk(context)[1][rows] > least

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        return self._walk(context)[0][rows]

    def _walk(self, context: Context) -> tuple[ndarray, ndarray, list[float]]:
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
        """Return the mass (n, C) that each node gets from the labels outside its own fold.

        Each pair of a class and a fold that has labels walks as one column.
        """
        labels = context.labels(self.labels)
        n = len(labels.codes)
        rows = np.flatnonzero(labels.codes >= 0)
        n_places = labels.n_folds + 1
        pairs = labels.codes[rows].astype(np.int64) * n_places + labels.folds[rows] % n_places
        pairs, columns = np.unique(pairs, return_inverse=True)
        codes, folds = np.divmod(pairs, n_places)
        source = sp.csc_array((labels.weights[rows], (rows, columns)), (n, len(pairs)), np.float32)
        weights = context.views.weights if self.weighted else context.views.weights.sign()
        operator = linalg.normalise(weights, slack=self.slack)
        walk = operator, labels.folds[:, None].astype(np.int32), self.restart, self.steps

        mass, sent = np.zeros((n, self.n_classes), np.float32), np.zeros((n_places, self.n_classes))
        walked = map_columns(context.backend, _walk, [source, codes, folds], *walk)
        for strip, (some, totals) in walked:
            mass[:, codes[strip][0] : codes[strip][-1] + 1] += some
            sent[folds[strip], codes[strip]] = totals
        if self.balanced:
            others = sent.sum(axis=0) - sent * (np.arange(n_places) < labels.n_folds)[:, None]
            for part in blocks(*mass.shape):
                mass[part] /= others.astype(np.float32)[labels.folds[part]] + np.float32(1e-20)
        return mass


def _walk(
    backend: Backend,
    source: sp.csc_array,
    codes: ndarray,
    folds: ndarray,
    operator: Sparse,
    own_folds: Array,
    restart: float,
    steps: int,
) -> tuple[ndarray, ndarray]:
    """Return each node's mass by class, without that of its own fold; and each column's total."""
    to_device, entries = backend.to_device, source.tocoo()
    x = backend.xp.zeros(source.shape, np.float32)
    x[to_device(entries.row), to_device(entries.col)] = to_device(entries.data)
    x = linalg.propagate(operator, x, restart, steps, backend=backend)
    totals = backend.to_host(backend.column_sums(x))
    x *= own_folds != to_device(folds.astype(np.int32))
    by_class = to_device(indicators(codes - codes[0], codes[-1] - codes[0] + 1))
    return backend.to_host(x @ by_class), totals


@record("neighbours")
@dataclass(frozen=True)
class Neighbours:
    """Each neighbour of class a adds row a of its fold's table, of `tables` (folds, C, C).

    The sum is divided by sqrt(their number + `slack`), since they are far from independent.
    """

    name: str
    labels: TrainingLabels
    tables: ndarray
    slack: float = 0.5

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        counts = context.neighbour_counts(self.labels, rows, self.tables.shape[1])
        counts.data /= np.sqrt(counts.sum(axis=1) + np.float32(self.slack))[entry_rows(counts)]
        scores, folds = np.empty(counts.shape, np.float32), context.carried(self.labels.folds, rows)
        for k in np.unique(folds):
            scores[folds == k] = counts[folds == k] @ _of_fold(self.tables, k)
        return scores


@record("constant")
@dataclass(frozen=True)
class Constant:
    """The same `values` (C,) for every node."""

    name: str
    values: ndarray

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        return np.tile(self.values, (len(rows), 1))


@record("stored")
@dataclass(frozen=True)
class Stored:
    """Fitted node i has the scores `values[places[i]]`. At -1, and for a new node, they are 0."""

    name: str
    places: ndarray
    values: ndarray

    @classmethod
    def of(cls, name: str, n_nodes: int, rows: ndarray, values: ndarray) -> Stored:
        """Store a row of `values` for each of `rows`."""
        places = np.full(n_nodes, -1, np.int32)
        places[rows] = np.arange(len(rows))
        return cls(name, places, values)

    def reaches(self, context: Context, rows: ndarray) -> ndarray:
        """Mark the rows that have scores."""
        return context.shown(self.places, rows) >= 0

    def scores(self, context: Context, rows: ndarray) -> ndarray:
        places = context.shown(self.places, rows)
        scores = np.zeros((len(rows), self.values.shape[1]), np.float32)
        scores[places >= 0] = self.values[places[places >= 0]]
        return scores


def score_all(experts: Sequence[Expert], context: Context, rows: ndarray) -> ndarray:
    """Return every expert's scores (E, len(rows), C), with few passes over the views."""
    together = [e for e in experts if isinstance(e, Linear) and e.folds is not None]
    scores = {}
    if together:
        wide = replace(together[0], maps=np.concatenate([e.maps for e in together], axis=2))
        parts = np.split(wide.scores(context, rows), len(together), axis=1)
        scores = {expert.name: part for expert, part in zip(together, parts, strict=True)}
    return np.stack(
        [scores[e.name] if e.name in scores else e.scores(context, rows) for e in experts]
    )


def _of_fold(tables: ndarray, fold: int) -> ndarray:
    return tables.mean(axis=0) if fold == NO_FOLD else tables[fold]
