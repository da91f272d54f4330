"""The graph as a second witness, for labels whose mistakes follow the features.

When a model made the labels from the features, the features predict its mistakes too, and the
experts see no noise. The neighbours give it away. A true class says at least as much about the
neighbours' labels as the node's features do, and a model's guess says less. The remedy is a model
that is too smooth to repeat the mistakes: ridge regression on the leading directions of the
PageRank view, retrained on its own sharpened output.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import indicators
from noisygraph.labels.experts import Context, Linear
from noisygraph.labels.label_model import tally
from noisygraph.labels.ridge import Ridge
from noisygraph.labels.training import Judged, standardised
from noisygraph.storage.schema import record

_SAMPLE, _SCORE_LIMIT = 8000, 1_000_000  # nodes, plenty for so few columns; and times classes
_WIDTH = 32  # leading columns of the PageRank view; more change nothing
_PENALTY = 0.007  # for each unit of weight, where the view's rows have length 1
_ROUNDS = 2  # of self-training; more let the largest classes grow
_SHARPNESS = 4.0  # of the self-training targets, per standard deviation of the scores
_BALANCE = 0.45  # Classes are weighted by size to this negative power, for the same reason.
_SCALE = 2.0  # the spread of the witness's logits, which is that of a model about 80% right

# The test. `python -m bench.mistakes witness` prints its statistics, from which these were read.
_FEWEST = 100  # labels with a labelled neighbour
_TEST_PENALTY, _GUESS_SHARPNESS = 3.0, 2.5  # as for a ridge on the own view, and its softmax
_LEAST_Z = 3.0  # standard errors of R^2; under that the graph says nothing, and a ratio is noise
# Each statistic goes from "not at all" at its first value to "clearly" at its second.
_RATIO, _UNIQUE, _PREDICTED = (0.95, 0.9), (0.55, 0.3), (0.2, 0.3)
_UNPROVEN_SHARE = (
    0.3  # the witness's say in a ranking where the test is negative; it overrules none
)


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
class Testimony:
    """How well labels and features predict the neighbours' labels, as leave-one-out R^2.

    `ratio` is the label's R^2 over that of label and features together, with its standard `error`.
    `unique` is what the features alone miss of the joint R^2, over what the label alone misses.
    `predicted` is the features' R^2 for the node's own label. All allow for the random mistakes
    that were found already.
    """

    ratio: float
    error: float
    unique: float
    predicted: float

    @property
    def chance(self) -> float:
        """How clearly the labels are a function of the features, and a poor guide to the graph."""
        tests = (
            (self.ratio + 1.5 * self.error, _RATIO),
            (self.unique, _UNIQUE),
            (self.predicted, _PREDICTED),
        )
        return float(np.prod([np.clip((x - no) / (yes - no), 0, 1) for x, (no, yes) in tests]))


def fit_witness(
    context: Context, judging: Judged, for_ranking: bool, rng: np.random.Generator
) -> Witness | None:
    """Return the witness if the labels follow the features, or `for_ranking` if they might."""
    rows, codes, belief = labelled_sample(context, judging, rng)
    found = hear(context, rows, codes, belief)
    if found is None or found.ratio >= 1:
        return None
    # Of the labels in which the label model sees no error, about the share `ratio` is right.
    seen = 1 - belief[np.arange(len(rows)), codes].mean()
    hidden = 1 - max(found.ratio, 1 / context.n_classes)
    share = max(found.chance, for_ranking * _UNPROVEN_SHARE * hidden / (hidden + seen))
    if share == 0:
        return None

    labels, known = context.labels, np.flatnonzero(context.labels.codes >= 0)
    known = known[sample_rows(len(known), sample_size(context), rng)]
    student = SmoothRidge(context, sample_rows(len(labels.codes), sample_size(context), rng))
    teacher, targets = SmoothRidge(context, known), context.label_matrix[known].toarray()
    maps = [
        student.self_train(teacher.fit(targets * (labels.folds[known] != k)[:, None]))
        for k in range(labels.n_folds)
    ]
    expert = Linear("witness", _SCALE * np.stack(maps))
    weight = _label_weight(expert.scores(context, rows), codes, (1 - hidden) * (1 - seen))
    return Witness(expert, weight, float(share))


def sample_size(context: Context) -> int:
    """Return how many rows a smooth model is fitted on, at most."""
    return min(_SAMPLE, _SCORE_LIMIT // context.n_classes)


def labelled_sample(
    context: Context, judging: Judged, rng: np.random.Generator
) -> tuple[ndarray, ndarray, ndarray]:
    """Return some of the judged rows, their labels, and the belief in their classes."""
    codes = judging.sample.votes.codes
    some = np.flatnonzero(codes >= 0)
    some = some[sample_rows(len(some), sample_size(context), rng)]
    return judging.rows[some], codes[some], judging.calibration.belief[some]


def hear(context: Context, rows: ndarray, codes: ndarray, belief: ndarray) -> Testimony | None:
    """Return the neighbours' testimony on the labels `codes` of `rows`, if they have any."""
    backend, n_classes, counts = context.backend, context.n_classes, context.neighbour_counts(rows)
    linked = np.flatnonzero(counts.sum(axis=1) > 0)
    if len(linked) < _FEWEST or context.views.model.feature_map is None:
        return None
    around, codes, belief = counts[linked].toarray(), codes[linked], belief[linked]
    around /= around.sum(axis=1, keepdims=True)
    around -= around.mean(axis=0)
    labels = indicators(codes, n_classes)
    labels -= labels.mean(axis=0)
    x = context.views.take(rows[linked], backend)[:, context.views.columns[0]]
    x = x - backend.column_sums(x) / len(x)

    # The features' guess at the neighbours, sharpened, is the best class that they can name.
    guess, echo = _left_out(x, [around, labels], backend)
    guess = standardised(guess)
    classes = HOST.softmax(_GUESS_SHARPNESS * guess)
    named = np.hstack([classes - classes.mean(axis=0), guess / 10])
    by_label, by_features, by_both = (
        _explained(around, *_left_out(backend.to_device(3 * z), [around], backend))
        for z in (labels, named, np.hstack([labels, named]))
    )
    sizes = np.bincount(codes, minlength=n_classes)[codes, None].astype(np.float32)
    if (explained := by_both.mean()) <= _LEAST_Z * by_both.std() / np.sqrt(len(x)):
        return None

    shares = belief.mean(axis=0)
    reliability = _squares(tally(codes, belief, n_classes)[codes] / sizes - shares).mean()
    reliability = reliability / (1 - shares @ shares + 1e-9) + 1e-9  # the label's R^2 for the class
    ratio = by_label.mean() / reliability / explained
    return Testimony(
        float(ratio),
        float((by_label / reliability - ratio * by_both).std() / explained / np.sqrt(len(x))),
        float((1 - by_features.mean() / explained) / max(1 - ratio, 0.01)),
        float(_explained(labels, echo).mean() / (_squares(labels).mean() + 1e-9) / reliability),
    )


def _left_out(x: Array, targets: list[ndarray], backend: Backend) -> list[ndarray]:
    """Predict each row of each centred y by ridge regression on the other rows of x."""
    ridge = Ridge(x, np.ones(len(x)), np.full(x.shape[1], _TEST_PENALTY), backend)
    h = ridge.leverage()
    return [
        (backend.to_host(x @ backend.to_device(ridge.solve(y))) - h * y) / (1 - h) for y in targets
    ]


def _explained(y: ndarray, predicted: ndarray) -> ndarray:
    """Return what a prediction takes off each row's squared error."""
    return _squares(y) - _squares(y - predicted)


def _squares(x: ndarray) -> ndarray:
    return HOST.row_sums(x * x)


def _label_weight(scores: ndarray, codes: ndarray, accuracy: float) -> float:
    """Return the bonus for each node's label at which the share `accuracy` of them is believed."""
    p = HOST.softmax(scores)[np.arange(len(codes)), codes].astype(float).clip(1e-9, 1 - 1e-9)
    bonuses = np.linspace(0, 12, 49)
    believed = (1 / (1 + np.exp(-bonuses[:, None]) * (1 - p) / p)).mean(axis=1)
    return float(np.interp(accuracy, believed, bonuses))


class SmoothRidge:
    """Ridge regression on the PageRank view of some rows. Its maps cover all of the views."""

    def __init__(self, context: Context, rows: ndarray) -> None:
        self.backend, self.width = context.backend, context.views.width
        self.columns = np.arange(self.width)[context.views.columns[3]][:_WIDTH]
        picker = np.eye(self.width, dtype=np.float32)[:, self.columns]
        self.x = self.backend.to_device(context.views.times(rows, picker, self.backend))

    def fit(
        self, targets: ndarray, balance: float | None = None, penalty: float | None = None
    ) -> ndarray:
        """Return the affine map to `targets`, each row of which sums to its weight."""
        backend, sizes = self.backend, targets.sum(axis=0) / (targets.sum() + 1e-9)
        targets = targets * (sizes + 1e-3) ** -(_BALANCE if balance is None else balance)
        targets /= targets.sum() + np.float32(1e-9)
        weights, shares = HOST.row_sums(targets).astype(np.float32), targets.sum(axis=0)
        centre = backend.to_device(weights) @ self.x
        penalties = np.full(self.x.shape[1], penalty or _PENALTY)
        ridge = Ridge(self.x - centre, weights, penalties, backend)
        slopes = ridge.solve(targets / (weights[:, None] + 1e-20))
        affine = np.zeros((self.width + 1, len(shares)), np.float32)
        affine[self.columns] = slopes
        affine[-1] = shares - backend.to_host(centre) @ slopes
        return affine - affine.mean(axis=1, keepdims=True)

    def self_train(self, affine: ndarray) -> ndarray:
        """Retrain a map on its own sharpened output, and scale its scores to variance 1."""
        for _ in range(_ROUNDS):
            affine = self.fit(HOST.softmax(_SHARPNESS * standardised(self._scores(affine))))
        return affine / (self._scores(affine).std() + np.float32(1e-4))

    def _scores(self, affine: ndarray) -> ndarray:
        slopes = self.backend.to_device(affine[self.columns])
        return self.backend.to_host(self.x @ slopes) + affine[-1]
