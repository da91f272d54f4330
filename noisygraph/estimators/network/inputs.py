"""What the default network reads: the things about a node that a linear model cannot use.

A node has three groups of columns.

- Views: the leading principal directions of the closed form's views, which hold the words, the
  embeddings and the place in the graph.
- Measurements: its own, its number of words and its degree in each relation, with their means over
  its neighbours, over theirs, and over its neighbours in each relation.
- Labels: the share of each class among those same nodes. Its own label is never among them.

The last two groups are cut at their quantiles into piecewise-linear ramps (Gorishniy, Rubachev
and Babenko 2022), so that one weight can act on one range of one column.
"""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph import linalg
from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.problem import Problem
from noisygraph.labels.experts import Context, TrainingLabels
from noisygraph.storage.schema import record

# These bound the width of the input, and with it the time of a step.
_MOST_MEASUREMENTS, _MOST_AVERAGED, _MOST_CLASSES = 128, 24, 8
_DIRECTIONS = 64  # of the views; given all of them, a network soon learns the labels by heart
_N_RAMPS = 8
_NARROWEST_RAMP = 1e-4  # Quantiles that are closer than this differ by rounding alone.
# The length of a typical row of each group, as tuned on Tolokers, Minesweeper and Squirrel.
_LENGTHS = 0.5, 1.0, 0.5
_SAMPLE = 8192  # nodes, which place a quantile to within 1%


@record("ramps")
@dataclass(frozen=True)
class Ramps:
    """Input k is clip(x[columns[k]] slopes[k] - shifts[k], low[k], high[k]), for a row x."""

    columns: ndarray
    slopes: ndarray
    shifts: ndarray
    low: ndarray
    high: ndarray


class RampedRows:
    """A matrix on the device, whose rows become inputs only when a batch takes them."""

    def __init__(self, matrix: ndarray, ramps: Ramps, backend: Backend) -> None:
        self.matrix, self.xp = backend.to_device(matrix), backend.xp
        self.ramps = Ramps(*(backend.to_device(getattr(ramps, f.name)) for f in fields(ramps)))
        self.shape = len(matrix), len(ramps.columns)

    def __getitem__(self, rows: Array) -> Array:
        x = self.xp.take(self.matrix[rows], self.ramps.columns, axis=1)
        x *= self.ramps.slopes
        x -= self.ramps.shifts
        self.xp.maximum(x, self.ramps.low, out=x)
        return self.xp.minimum(x, self.ramps.high, out=x)


@record("network columns")
@dataclass(frozen=True)
class Columns:
    """Which columns a node has.

    It has `n_measurements` of its own, of which `n_averaged` are also averaged over neighbours.
    Labels are counted for `classes`, against their usual `shares`. Views are projected on `axes`.
    """

    axes: ndarray
    n_measurements: int
    n_averaged: int
    classes: ndarray
    shares: ndarray

    @classmethod
    def fit(cls, context: Context, codes: ndarray, rng: np.random.Generator) -> Columns:
        backend = context.backend
        sample = context.views.matrix.take(sample_rows(len(codes), _SAMPLE, rng))
        axes = backend.to_host(linalg.principal_axes(sample, backend=backend)[1])
        axes = axes[:, :_DIRECTIONS].copy()
        sizes = np.bincount(codes[codes >= 0], minlength=2)
        largest = np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]
        shares = (sizes[largest] / max(sizes.sum(), 1)).astype(np.float32)
        return cls(axes, _MOST_MEASUREMENTS, _MOST_AVERAGED, largest, shares)


class NodeTable:
    """The columns of one graph's nodes: the views, the measurements and the labels.

    `cuts` says where the second and third group begin in `matrix`.
    """

    def __init__(
        self,
        columns: Columns,
        graph: Graph,
        features: Features | None,
        context: Context,
        labels: TrainingLabels,
    ) -> None:
        self.columns, self.labels = columns, context.labels(labels)
        model, weights, n = context.views.model, context.views.weights, graph.n_nodes
        matrices = list(model.relations.matrices(graph))
        self.mean = linalg.normalise(weights, "rows")
        self.relation_means = [linalg.normalise(matrix, "rows") for matrix in matrices]
        # The chance that a walk of two steps ends where it began.
        self.returning = (self.mean * self.mean.T).sum(axis=1)[:, None]

        degrees = np.log1p(np.column_stack([m.sum(axis=1) for m in (weights, *matrices)]))
        own = degrees.astype(np.float32)
        if features is not None and model.feature_map is not None:
            measured = _measurements(features, model.feature_map.scaling, columns.n_measurements)
            own = np.hstack([own, measured])
        parts = [own, *self._around(own[:, : degrees.shape[1] + columns.n_averaged])]
        n_label_columns = len(columns.classes) * (len(parts) - 1)
        views = context.views.matrix.times(np.arange(n), columns.axes)
        self.matrix = np.hstack([views, *parts, np.zeros((n, n_label_columns), np.float32)])
        self.cuts = [views.shape[1], self.matrix.shape[1] - n_label_columns]

    def hide(self, fold: int) -> None:
        """Fill in the label columns from all labels but those of `fold`.

        The nodes of that fold then stand where unlabelled nodes do, and so can judge a network
        fairly. It would not be enough to leave out each node's own label: in a dense group, the
        mean of all the others gives it away.
        """
        labels, columns = self.labels, self.columns
        weights = labels.weights * ((labels.codes >= 0) & (labels.folds != fold))
        shown = ((labels.codes[:, None] == columns.classes) - columns.shares) * weights[:, None]
        one_hop, two_hops, *others = self._around(shown)
        two_hops -= self.returning * shown
        self.matrix[:, self.cuts[1] :] = np.hstack([one_hop, two_hops, *others])

    def fit_ramps(self, rng: np.random.Generator) -> Ramps:
        """Return ramps for the columns as they stand, centred and at each group's length."""
        sample = self.matrix[sample_rows(len(self.matrix), _SAMPLE, rng)]
        knots = np.quantile(sample, np.linspace(0, 1, _N_RAMPS + 1), axis=0)
        # One ramp over its whole range leaves a view as it is.
        knots[1:, : self.cuts[0]] = knots[-1, : self.cuts[0]]
        columns, k = np.nonzero(np.diff(knots, axis=0).T > _NARROWEST_RAMP)
        if not len(columns):  # All nodes are alike.
            return Ramps(np.zeros(1, np.int64), *np.zeros((4, 1), np.float32))
        low = knots[k, columns]
        high = knots[k + 1, columns]
        values = sample[:, columns].clip(low, high)
        group = np.searchsorted(self.cuts, columns, "right")
        slopes = np.where(group > 0, 1 / (high - low), 1)
        variances = np.bincount(group, values.var(axis=0) * slopes**2)
        slopes *= np.array(_LENGTHS)[group] / np.sqrt(variances[group])
        shifts = slopes * values.mean(axis=0, dtype=np.float64)
        parts = slopes, shifts, low * slopes - shifts, high * slopes - shifts
        return Ramps(columns, *np.array(parts, np.float32))

    def _around(self, x: ndarray) -> list[ndarray]:
        """Return the means of x over one hop, two hops, and one hop in each relation."""
        near = linalg.spmm(self.mean, x)
        by_relation = [linalg.spmm(mean, x) for mean in self.relation_means]
        return [near, linalg.spmm(self.mean, near), *by_relation]


def table_memory(problem: Problem) -> float:
    """Estimate the peak bytes of a `NodeTable` without relations: its matrix, and the parts."""
    own = 0 if problem.features is None else min(problem.features.shape[1], _MOST_MEASUREMENTS)
    averaged = min(own, _MOST_AVERAGED) + min(problem.n_classes, _MOST_CLASSES)
    return 8 * problem.graph.n_nodes * (_DIRECTIONS + own + 2 * averaged)


def _measurements(features: Features, scaling: Scaling, limit: int) -> ndarray:
    """Return the log number of a node's words, if there are any, and up to `limit` measurements."""
    parts = []
    for part in blocks(features.shape[0], features.size // max(features.shape[0], 1)):
        block = features[part]
        columns = [scaling.measurements(block)[:, :limit]]
        if scaling.centre is None and isinstance(words := scaling.apply(block), sp.csr_array):
            columns.insert(0, np.log1p(np.diff(words.indptr))[:, None])
        parts.append(np.hstack(columns, dtype=np.float32))
    return np.vstack(parts)
