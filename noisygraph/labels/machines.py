"""Labels from models and rules, whose mistakes follow the features.

The features predict such mistakes as well as they predict the truth, so they cannot expose them.
The neighbours can. A true class says at least as much about the neighbours' labels as the node's
features do, and a model's guess says less, by about the share of it that is wrong. So

    logits = a mean of the votes, a full map that follows them, and a smooth map

The smooth map is too plain to repeat the mistakes. Its weight grows with that share, and with how
much of it the node's own features do not say already. Models err together, and share one vote.
Rules err independently, and each has a vote where it fires.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import UNLABELLED, Annotations, indicators
from noisygraph.labels.experts import Context, Expert, Linear, Stored, TrainingLabels
from noisygraph.labels.training import sample_size
from noisygraph.labels.views import OWN, PAGERANK
from noisygraph.labels.votes import Votes
from noisygraph.linalg.ridge import Ridge, standardised

_SAMPLE = 8000  # nodes, plenty for so few columns
_ACCURACY = 0.85  # of a vote, before any evidence
_LEAST_PROBABILITY = 1e-3  # so that a zero from the user's model rules nothing out
_TOO_BROAD = 1.5  # A rule that fires on more nodes than this many classes hold cannot be precise.
# Each map's weight, where the votes have 1; and what the smooth one gains if all labels are wrong.
_FULL_WEIGHT, _SMOOTH_WEIGHT, _WEIGHT_IF_WRONG = 0.4, 5.0, 24.0
_LEAST_NEW = 0.04  # Even a map that only restates the features evens out the votes.
_ENOUGH_SKILL = 0.4  # A map with less agreement than this, above chance, counts less.
_FAINT = 0.1  # an R^2 for the neighbours' labels under which they show little
_TEST_PENALTY = 3.0  # of the regressions for that R^2, in labels
# For each unit of weight, where a view's rows have length 1.
_SMOOTH_PENALTY, _FULL_PENALTY = 0.012, 0.002
_ROUNDS = 2  # of self-training; more let the largest classes grow
_SHARPNESS = 4.0  # of the self-training targets, per standard deviation of the scores
_BALANCE = 0.45  # Classes are weighted by size to this negative power, for the same reason.


def machine_votes(annotations: Annotations, n_classes: int) -> Stored | None:
    """Return the logits that models, rules and probabilities give, or None if there are none."""
    n, kinds = len(annotations.verified), annotations.made_by[annotations.sources]
    voted = np.bincount(annotations.nodes[kinds != "people"], minlength=n) > 0
    given = np.zeros(n, bool)
    if annotations.probabilities is not None:
        given = annotations.probabilities.sum(axis=1) > 0
    if not len(rows := np.flatnonzero(voted | given)):
        return None

    models = Votes.of(*annotations.entries_by("model"), n, n_classes)[rows]
    rules = Votes.of(*annotations.entries_by("rule"), n, n_classes)[rows]
    lead = np.float32(np.log(_ACCURACY / (1 - _ACCURACY) * (n_classes - 1)))
    logits = models.counts()
    n_models = HOST.row_sums(logits) + given[rows]
    logits *= lead
    if annotations.probabilities is not None:
        logits += np.log(annotations.probabilities[rows] + np.float32(_LEAST_PROBABILITY))
    logits /= np.maximum(n_models, 1)[:, None]
    breadth = np.bincount(rules.matrix.indices, minlength=len(rules.ballots)) * n_classes / n
    logits += rules.matrix @ (rules.names * lead * np.exp(-breadth / _TOO_BROAD)[:, None])
    return Stored.of("machines' votes", n, rows, logits - logits.mean(axis=1, keepdims=True))


def machine_labels(votes: Stored) -> tuple[ndarray, ndarray]:
    """Return the class that the votes favour, or -1; and as its weight, its lead over chance."""
    p = HOST.softmax(votes.values.copy())
    codes = p.argmax(axis=1)
    lead = p.max(axis=1) - 1 / p.shape[1] + np.float32(1e-3)
    return np.append(codes, UNLABELLED)[votes.places], np.append(lead, np.float32(0))[votes.places]


@dataclass(frozen=True)
class Surrogates:
    """Two maps that learn the `labels` (n,), with no folds. Their scores have variance 1.

    `smooth` reads the PageRank view, and is retrained on its own sharpened output. `full` reads
    all the views, and follows the labels closely.
    """

    context: Context
    labels: TrainingLabels
    n_classes: int
    rng: np.random.Generator

    @cached_property
    def rows(self) -> ndarray:
        """A sample of the labelled rows."""
        rows = np.flatnonzero(self.labels.codes >= 0)
        return rows[sample_rows(len(rows), sample_size(_SAMPLE, self.n_classes), self.rng)]

    @cached_property
    def full(self) -> Linear:
        slopes = self._fit(self._x, self._targets, _FULL_PENALTY)
        return self._expert("full map", slice(-1), self._x, slopes)

    @cached_property
    def smooth(self) -> Linear:
        views, n = self.context.views, len(self.labels.codes)
        nodes = sample_rows(n, sample_size(_SAMPLE, self.n_classes), self.rng)
        x = views.matrix.take(nodes)[:, views.columns[PAGERANK]]
        affine = self._fit(self._x[:, views.columns[PAGERANK]], self._targets, _SMOOTH_PENALTY)
        for _ in range(_ROUNDS):
            targets = HOST.softmax(_SHARPNESS * standardised(self._scores(x, affine)))
            affine = self._fit(x, targets, _SMOOTH_PENALTY)
        return self._expert("smooth map", views.columns[PAGERANK], x, affine)

    @cached_property
    def hidden_share(self) -> float:
        """About the share of the labels that only the neighbours show to be wrong.

        It is 1 less the ratio of two leave-one-out R^2 for the neighbours' labels: from the node's
        label, and from its label and features.
        """
        backend = self.context.backend
        around = self.context.neighbour_counts(self.labels, self.rows, self.n_classes).toarray()
        if not len(linked := np.flatnonzero(around.any(axis=1))):
            return 0.0
        around = around[linked] / around[linked].sum(axis=1, keepdims=True)
        own = self._own[linked]
        labels = 3 * indicators(self.labels.codes[self.rows[linked]], self.n_classes)
        alone, both = (_explained(x, around, backend) for x in (labels, np.hstack([labels, own])))
        return max(both - alone, 0) / (both + _FAINT)

    @cached_property
    def new_share(self) -> float:
        """The share of the smooth map's variance that a node's own view does not explain."""
        scores = self.smooth.scores(self.context, self.rows)
        return 1 - _explained(self._own, scores, self.context.backend)

    @cached_property
    def _own(self) -> ndarray:
        return self.context.backend.to_host(self._x[:, self.context.views.columns[OWN]])

    @cached_property
    def _x(self) -> Array:
        return self.context.views.matrix.take(self.rows)

    @cached_property
    def _targets(self) -> ndarray:
        weights = self.labels.weights[self.rows, None]
        return weights * indicators(self.labels.codes[self.rows], self.n_classes)

    def _fit(self, x: Array, targets: ndarray, penalty: float) -> ndarray:
        """Return the affine map from x to `targets`, each row of which sums to its weight."""
        backend = self.context.backend
        sizes = targets.sum(axis=0) / (targets.sum() + 1e-9)
        targets = targets * (sizes + 1e-3) ** -_BALANCE
        targets /= targets.sum() + np.float32(1e-9)
        weights, shares = HOST.row_sums(targets), targets.sum(axis=0)
        centre = backend.to_device(weights) @ x
        ridge = Ridge(x - centre, weights, np.full(x.shape[1], penalty), backend)
        slopes = ridge.solve(targets / (weights[:, None] + 1e-20))
        affine = np.vstack([slopes, shares - backend.to_host(centre) @ slopes])
        return affine - affine.mean(axis=1, keepdims=True)

    def _scores(self, x: Array, affine: ndarray) -> ndarray:
        backend = self.context.backend
        return backend.to_host(x @ backend.to_device(affine[:-1])) + affine[-1]

    def _expert(self, name: str, columns: slice, x: Array, affine: ndarray) -> Linear:
        maps = np.zeros((1, self.context.views.width + 1, self.n_classes), np.float32)
        maps[0, columns], maps[0, -1] = affine[:-1], affine[-1]
        return Linear(name, maps / (self._scores(x, affine).std() + np.float32(1e-4)))


def machine_experts(votes: Stored, surrogates: Surrogates) -> tuple[list[Expert], ndarray]:
    """Return the votes and the two maps, on one scale; and their weights, which sum to 1."""
    context, rows = surrogates.context, surrogates.rows
    codes = surrogates.labels.codes[rows]
    lead = _lead(votes.scores(context, rows))
    chance = np.square(np.bincount(codes) / len(codes)).sum()
    # Among few classes the smooth map overrules a vote more easily, and on less evidence.
    linked = context.known["edges"][rows].mean() * (1 - chance) ** 2
    smooth = _SMOOTH_WEIGHT + _WEIGHT_IF_WRONG * surrogates.hidden_share
    smooth *= linked * np.sqrt(surrogates.new_share + _LEAST_NEW)
    experts: list[Expert] = [votes]
    weights = np.array([1, _FULL_WEIGHT, smooth])
    for k, expert in enumerate([surrogates.full, surrogates.smooth], 1):
        scores = expert.scores(context, rows)
        skill = (np.mean(scores.argmax(axis=1) == codes) - chance) / (1 - chance + 1e-9)
        weights[k] *= np.clip(skill / _ENOUGH_SKILL, 0.1, 1) ** 2
        maps = expert.maps * np.float32(lead / _lead(scores))
        experts.append(Linear(f"machines' {expert.name}", maps))
    return experts, weights / weights.sum()


def _lead(scores: ndarray) -> float:
    """Return how far the best class is above the mean, on average."""
    return float(np.mean(scores.max(axis=1) - scores.mean(axis=1))) + 1e-2


def _explained(x: ndarray, y: ndarray, backend: Backend) -> float:
    """Return the R^2, or 0, of predicting each row of y by ridge regression on the others."""
    x = backend.to_device(x - x.mean(axis=0))
    y = y - y.mean(axis=0)
    ridge = Ridge(x, np.ones(len(y)), np.full(x.shape[1], _TEST_PENALTY), backend)
    errors = (y - backend.to_host(x @ backend.to_device(ridge.solve(y)))) / (1 - ridge.leverage())
    return max(1 - float(np.square(errors).sum() + 1e-9) / float(np.square(y).sum() + 1e-9), 0)
