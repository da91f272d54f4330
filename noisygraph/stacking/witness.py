"""The graph as a second witness, for labels whose mistakes follow the features.

When a model made the labels from the features, the features predict its mistakes too, and the
experts see no noise. The neighbours give it away. A true class says at least as much about the
neighbours' labels as the node's features do, and a model's guess says less. The remedy is a model
that is too smooth to repeat the mistakes: ridge regression on the PageRank view alone, retrained on
its own sharpened output.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import indicators
from noisygraph.stacking.experts import Context, Linear
from noisygraph.stacking.label_model import tally
from noisygraph.stacking.ridge import Ridge
from noisygraph.stacking.training import standardised
from noisygraph.storage.schema import record

SAMPLE = 10_000  # nodes, which is plenty for a hundred smooth columns
_PENALTY = 0.01  # for each unit of weight; the view's rows have length 1
_ROUNDS = 2
_SHARPNESS = 4.0  # of the self-training targets, per standard deviation of the scores
_SCALE = 2.0  # of the witness's logits
_BALANCE = 0.5
_PRE = 1.0
_FEATURE_PENALTY = 3.0
_FEWEST = 100  # labels with a labelled neighbour
_TRUE_RATIOS = 0.92, 0.85
_LEAST_EXPLAINED = 0.05
_LEAST_PREDICTED = 0.25
_MOST_UNIQUE = 0.2, 0.13


@record("witness")
@dataclass(frozen=True)
class Witness:
    """The belief softmax(`expert` + `label_weight` for a node's label), which has this `share`."""

    expert: Linear
    label_weight: float
    share: float

    def belief(self, context: Context, rows: ndarray, codes: ndarray) -> ndarray:
        own = self.label_weight * indicators(codes, context.n_classes)
        return HOST.softmax(self.expert.scores(context, rows) + own)


@dataclass(frozen=True)
class Suspicion:
    """The share of labels that the neighbours say is right, and the chance that this is so."""

    accuracy: float
    chance: float


def suspect(context: Context, rows: ndarray, codes: ndarray, belief: ndarray) -> Suspicion:
    """Ask whether the labels `codes` of `rows` follow the features, where `belief` sees no error."""
    backend, n_classes = context.backend, context.n_classes
    around = context.neighbour_counts(rows)
    linked = np.flatnonzero(around.sum(axis=1) > 0)
    if len(linked) < _FEWEST or context.views.model.feature_map is None:
        return Suspicion(1.0, 0.0)
    around, codes, belief = around[linked].toarray(), codes[linked], belief[linked]
    around /= around.sum(axis=1, keepdims=True)
    labels = indicators(codes, n_classes)
    x = context.views.take(rows[linked], backend)[:, context.views.columns[0]]
    x = x - backend.column_sums(x) / len(x)

    # Leave-one-out squared errors of the neighbours' labels: from nothing, label, features, both.
    sizes = np.bincount(codes, minlength=n_classes)[codes, None]
    blind = _squares(around - around.mean(axis=0))
    left = (around - tally(codes, around, n_classes)[codes] / sizes) * (
        sizes / np.maximum(sizes - 1, 1)
    ).astype(np.float32)
    by_label = blind - _squares(left)
    by_features = blind - _left_out_errors(x, around, backend)
    centred = backend.to_device(labels - labels.mean(axis=0))
    by_both = blind - _left_out_errors(
        backend.xp.concatenate([x, 3 * centred], axis=1), around, backend
    )
    predicted = (
        1
        - _left_out_errors(x, labels, backend).sum() / _squares(labels - labels.mean(axis=0)).sum()
    )

    # Random mistakes, which the label model has found already, also weaken the label.
    mean = belief.mean(axis=0)
    reliability = (
        _squares(tally(codes, belief, n_classes)[codes] / sizes - mean).mean()
        / (1 - mean @ mean + 1e-9)
        + 1e-9
    )
    explained = max(by_both.mean(), 1e-9)
    ratio = by_label.mean() / reliability / explained
    error = (by_label / reliability - ratio * by_both).std() / explained / np.sqrt(len(x))
    unique = 1 - by_features.mean() / explained
    DEBUG[:] = [
        ratio,
        error,
        explained / (blind.mean() + 1e-9),
        predicted / reliability,
        unique,
        reliability,
    ]
    if explained < _LEAST_EXPLAINED * blind.mean():
        return Suspicion(1.0, 0.0)
    chance = (
        _ramp(ratio + error, _TRUE_RATIOS)
        * _ramp(unique, _MOST_UNIQUE)
        * _ramp(predicted / reliability, (0.2, 0.3))
    )
    return Suspicion(float(np.clip(max(ratio, 0) ** _POWER, 1 / n_classes, 1)), chance)


DEBUG = []
_POWER = 1.4
_VIEWS = None
_KEEP = 0.0
_PEN1 = None


def _ramp(x: float, ends: tuple[float, float]) -> float:
    return float(np.clip((x - ends[0]) / (ends[1] - ends[0]), 0, 1))


def fit_witness(context: Context, soft: ndarray | None, rng: np.random.Generator) -> Linear:
    """Fit the smooth expert in each fold: to the labels, or to the probabilities `soft`."""
    labels, weights = context.labels, context.views.weights
    nodes = sample_rows(len(labels.codes), SAMPLE, rng)
    known = np.flatnonzero(labels.codes >= 0)
    known = known[sample_rows(len(known), SAMPLE, rng)]
    smooth, taught = SmoothRidge(context, nodes), SmoothRidge(context, known)
    maps = []
    for k in range(labels.n_folds):
        kept = labels.weights * (labels.folds != k)
        source = context.label_matrix if soft is None else soft
        around = weights[known] * (labels.folds != k) @ source
        own = source[known] * (labels.folds[known] != k)[:, None]
        targets = own + _PRE * around
        targets = targets if soft is not None else targets.toarray()
        targets /= targets.sum(axis=1, keepdims=True) + np.float32(1e-9)
        maps.append(smooth.self_train(taught.fit(targets, penalty=_PEN1)))
    return Linear("witness", _SCALE * np.stack(maps))


def label_weight(scores: ndarray, codes: ndarray, accuracy: float) -> float:
    """Return the bonus for each node's label at which the share `accuracy` of them is believed."""
    from scipy.optimize import brentq  # Here, since it would slow down importing the package.

    p = HOST.softmax(scores)[np.arange(len(codes)), codes].astype(float).clip(1e-9, 1 - 1e-9)

    def excess(bonus: float) -> float:
        return float(np.mean(1 / (1 + np.exp(-bonus) * (1 - p) / p))) - min(accuracy, 0.999)

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, 40))


class SmoothRidge:
    """Ridge regression on the PageRank view of some rows. Its maps cover all of the views."""

    def __init__(self, context: Context, rows: ndarray) -> None:
        self.backend, self.width = context.backend, context.views.width
        self.columns = context.views.columns[3]
        self.x = context.views.take(rows, self.backend)[:, self.columns].copy()

    def fit(
        self, targets: ndarray, balance: float | None = None, penalty: float | None = None
    ) -> ndarray:
        """Return the affine map to `targets`, each row of which sums to its weight.

        Classes are weighted by size^-1/2, or over the rounds the largest would swallow the rest.
        """
        backend = self.backend
        targets = targets * (targets.sum(axis=0) / (targets.sum() + 1e-9) + 1e-3) ** -(
            _BALANCE if balance is None else balance
        )
        targets /= targets.sum() + np.float32(1e-9)
        weights, shares = targets.sum(axis=1), targets.sum(axis=0)
        centre = backend.to_device(weights.astype(np.float32)) @ self.x
        ridge = Ridge(
            self.x - centre, weights, np.full(self.x.shape[1], penalty or _PENALTY), backend
        )
        slopes = ridge.solve(targets / (weights[:, None] + 1e-20))
        affine = np.zeros((self.width + 1, len(shares)), np.float32)
        affine[self.columns], affine[-1] = slopes, shares - backend.to_host(centre) @ slopes
        return affine - affine.mean(axis=1, keepdims=True)

    def self_train(self, affine: ndarray) -> ndarray:
        """Retrain a map on its own sharpened output, and scale its scores to variance 1."""
        for _ in range(_ROUNDS):
            affine = self.fit(HOST.softmax(_SHARPNESS * standardised(self.scores(affine))))
        return affine / (self.scores(affine).std() + np.float32(1e-4))

    def scores(self, affine: ndarray) -> ndarray:
        slopes = self.backend.to_device(affine[self.columns])
        return self.backend.to_host(self.x @ slopes) + affine[-1]


def _left_out_errors(x: Array, y: ndarray, backend: Backend) -> ndarray:
    """Return each row's squared error under a ridge fit of y on the other rows of a centred x."""
    y = y - y.mean(axis=0)
    ridge = Ridge(x, np.ones(len(y)), np.full(x.shape[1], _FEATURE_PENALTY), backend)
    fitted = backend.to_host(x @ backend.to_device(ridge.solve(y)))
    return _squares((y - fitted) / (1 - ridge.leverage()))


def _squares(x: ndarray) -> ndarray:
    return HOST.row_sums(x * x)
