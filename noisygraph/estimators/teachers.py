"""Where the network's targets come from: the labels as given, or the closed-form estimate."""

from dataclasses import replace

import numpy as np

from noisygraph.backends import HOST
from noisygraph.data.labels import Labelled, indicators
from noisygraph.data.problem import Problem
from noisygraph.stacking.model import UNREACHED, LinearFit
from noisygraph.stacking.noise_model import combine, fit_noise_model, log_likelihood
from noisygraph.stacking.sharpness import spread

_SOFT_FROM, _HARD_FROM = 0.9, 0.95  # Eq. 11
_BLEND = np.array([0.7, 0.3])  # prior coefficients of the start's logits and the network's
_LABEL_SHARE, _FEW_LABELS = 0.4, 1000  # Fewer labels get less weight, or they would be memorised.
_MONITOR_LIMIT = 8192
_CLEAR_GAIN = 3  # in log likelihood


def pseudo_labels(belief: np.ndarray) -> np.ndarray:
    """Return Eq. 11: a one where the belief is very strong, itself where strong, and else zero."""
    return np.where(belief >= _HARD_FROM, np.float32(1), belief) * (belief >= _SOFT_FROM)


class PaperTeacher:
    """The given labels, until pseudo labels replace them. Validation accuracy is the score."""

    def __init__(self, problem: Problem, validation: np.ndarray | None) -> None:
        self.problem = problem
        self.validation = np.empty(0, np.int64) if validation is None else validation
        self.monitored = np.flatnonzero(self.validation >= 0)

    def score(self, logits: np.ndarray) -> float:
        return float(np.mean(logits.argmax(axis=1) == self.validation[self.monitored]))

    def belief(self, logits: np.ndarray) -> np.ndarray:
        return HOST.softmax(logits)

    def targets(self, belief: np.ndarray | None) -> np.ndarray:
        labels = self.problem.labels
        given = indicators(labels.codes, self.problem.n_classes)
        if belief is None:
            return given
        pseudo = pseudo_labels(belief)
        return np.where((pseudo.any(axis=1) & ~labels.verified)[:, None], pseudo, given)


class LinearTeacher:
    """The closed-form estimate, as soft targets for every node.

    At first the labels of fold 0 are kept from the network, and so are the experts that saw them.
    Those labels then judge fairly when to stop, and how to blend the network with its start.
    """

    def __init__(self, problem: Problem, fit: LinearFit, validation: np.ndarray | None) -> None:
        self.labels, self.start = problem.labels, fit.model.logits(fit.evidence)
        self.noise, self.blend = fit.model.noise, _BLEND
        self.sharpness = self.network_spread = 1.0  # as of the last blend
        folds = fit.evidence.folds
        self.held_out, self.taught = fit.judged[folds[fit.judged] == 0], folds > 0
        self.teaching = fit.evidence.logits(
            np.arange(len(folds)), fit.model.heads[UNREACHED], stand_in=0
        )
        self.monitored, self.judges = self.held_out, self.labels[self.held_out]
        if validation is not None:
            self.monitored = np.flatnonzero(validation >= 0)[:_MONITOR_LIMIT]
            self.judges = Labelled(validation, np.zeros(len(validation), bool))[self.monitored]

    def score(self, logits: np.ndarray) -> float:
        """Return the mean log probability of the monitored labels, which may be noisy too."""
        p = HOST.softmax(logits.copy())
        return log_likelihood(p, self.judges.likelihood(self.noise.confusion)) / len(p)

    def belief(self, logits: np.ndarray) -> np.ndarray:
        if len(self.held_out):
            self._fit_blend(logits)
        return HOST.softmax(combine(np.stack([self.teaching, logits]), self.blend))

    def _fit_blend(self, logits: np.ndarray) -> None:
        """Weigh the start against the network's logits, on the held-out rows."""
        rows, given, self.network_spread = self.held_out, self.noise.confusion, spread(logits)
        scores, labels = np.stack([self.start[rows], logits[rows]]), self.labels[rows]
        # A network must not outvote its start merely by being surer of itself.
        prior = _BLEND * [1, min(1, spread(self.start) / self.network_spread)]
        kept, refit = (fit_noise_model(scores, labels, prior, fixed) for fixed in (given, None))

        def value(blend: np.ndarray, confusion: np.ndarray) -> float:
            p = HOST.softmax(combine(scores, blend))
            return log_likelihood(p, labels.likelihood(confusion))

        # A start that sees little misjudges the noise, but a new estimate must earn its place.
        earned = value(*refit) > value(*kept) + len(given) + _CLEAR_GAIN
        self.blend, confusion = refit if earned else kept
        self.noise, self.sharpness = replace(self.noise, confusion=confusion), 1.0
        if value(self.blend, confusion) > value(np.array([1.0, 0.0]), given) + _CLEAR_GAIN:
            self.sharpness = spread(combine(scores, self.blend)) / spread(scores[0])

    def final_blend(self, logits: np.ndarray) -> np.ndarray:
        """Scale the blend for the trained network's logits on all nodes.

        Training on its own pseudo labels makes a network surer than it has reason to be. The
        blend stays as sharp as the calibrated start, unless held-out labels clearly bore it out.
        """
        blend = self.blend * [1, self.network_spread / spread(logits)]
        mixed = combine(np.stack([self.start, logits]), blend)
        return blend * (self.sharpness * spread(self.start) / spread(mixed))

    def targets(self, belief: np.ndarray | None) -> np.ndarray:
        if belief is None:
            p = HOST.softmax(self.teaching.copy())
        else:
            p = np.where(
                belief.max(axis=1, keepdims=True) >= _HARD_FROM, pseudo_labels(belief), belief
            )
        # A guess with no confidence must not drown what the network can learn from the labels.
        n_classes, rows = p.shape[1], np.flatnonzero(self.taught)
        targets = p * ((p.max(axis=1, keepdims=True) - 0.99 / n_classes) / len(p))
        corrected = self.noise.correct(HOST.softmax(self.start[rows]), self.labels[rows])
        targets[rows] = corrected * (1 / len(p) + _LABEL_SHARE / (len(rows) + _FEW_LABELS))
        return targets

    def reveal(self, logits: np.ndarray) -> None:
        """Fit the blend for the last time, and teach every label from now on."""
        self._fit_blend(logits)
        self.held_out = self.held_out[:0]
        self.teaching, self.taught = self.start, self.labels.codes >= 0
