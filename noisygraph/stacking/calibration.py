"""The one place where experts are weighed and probabilities are calibrated.

    p_i(c) = softmax_c(sum_e a_e scores[e, i, c])        what the experts say of node i
    L_i(c) = P(all that was said about i | class c)      the label model

    maximise   sum_i w_i log sum_c p_i(c) L_i(c)  +  log prior(a)  +  log prior(noise rate)

Scores are out of fold: none has seen the labels that it is fitted to. Since the label model absorbs
the noise, p is calibrated to the true class and not to the label.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.linalg import block_diag

from noisygraph.backends import HOST
from noisygraph.stacking.label_model import LabelModel, Votes

_PRECISION, _TAIL = 60.0, 5.0  # of the prior on the coefficients
_TIE_BREAK = 0.02
_LINEAR = 0.0
_SEPARATIONS, _SPREADS = (1.3, 2.2), (0.1, 4.5)
_EM_STEPS = 3  # between Newton steps
_MOST_ROUNDS = 30
_SETTLED = 0.02  # a gain in the objective that is too small for another round
_COLD = True
_SEP = True


@dataclass(frozen=True)
class Sample:
    """The nodes that judge the experts: what was said about them, and their weights w."""

    votes: Votes
    weights: ndarray


class Calibration(NamedTuple):
    """Coefficients a and a label model, with what they imply for the sample."""

    coefficients: ndarray
    label_model: LabelModel
    p: ndarray
    belief: ndarray  # p times the likelihood, normalised
    log_likelihoods: ndarray  # of each node
    objective: float


def combine(scores: ndarray, coefficients: ndarray) -> ndarray:
    """Return the logits (m, C) of the experts' scores (E, m, C)."""
    flat = coefficients.astype(np.float32) @ scores.reshape(len(scores), -1)
    return flat.reshape(scores.shape[1:])


def calibrate(
    scores: ndarray, sample: Sample, prior: ndarray, label_model: LabelModel, learn_noise: bool
) -> Calibration:
    """Maximise the objective over a, and with `learn_noise` over the label model too."""
    fit, free = _maximise(scores, sample, prior, label_model, learn_noise), True
    if learn_noise and len(sample.votes) and skill(fit.p) < _LEAST_SKILL:
        free = False
        fit = _maximise(scores, sample, prior, label_model, learn_noise, free=free)
    if not len(sample.votes) or not _SEP:
        return fit
    logits = combine(scores, fit.coefficients)
    size, expected = spread(logits), np.interp([_separation(logits)], _SEPARATIONS, _SPREADS)
    if expected[0] <= size:
        return fit
    scaled = _maximise(logits[None] / size, sample, expected, label_model, learn_noise, free=free)
    return scaled._replace(coefficients=fit.coefficients * scaled.coefficients / size)


_LEAST_SKILL = 0.6


def skill(p: ndarray) -> float:
    """Return how sure the probabilities are on average: 0 if they are even, and 1 if certain."""
    chance = 1 / p.shape[1]
    return float((p.max(axis=1).mean() - chance) / (1 - chance))


def spread(logits: ndarray) -> float:
    """Return the typical standard deviation of a row. It is never 0."""
    return float(np.sqrt(logits.var(axis=1).mean())) + 1e-6


def _separation(logits: ndarray) -> float:
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    lead = best - second
    return float(lead.mean() / np.sqrt(lead.var() + 2 * lead.mean() ** 2 / len(lead) + 1e-12))


def _maximise(
    scores: ndarray,
    sample: Sample,
    prior: ndarray,
    label_model: LabelModel,
    learn_noise: bool,
    n_rounds=None,
    free=True,
) -> Calibration:
    """Alternate EM steps on the label model with guarded Newton steps.

    Sharper scores trade off against more noise, and EM crawls along that ridge. So the Newton step
    moves a and the level of the noise together.
    """
    votes, weights = sample.votes, sample.weights
    fixed = None if learn_noise else _likelihood(label_model, votes)

    def evaluate(a: ndarray, model: LabelModel, p: ndarray | None = None) -> Calibration:
        p = HOST.softmax(combine(scores, a)) if p is None else p
        likelihood, log_scale = fixed or _likelihood(model, votes)
        joint = (p + np.float32(1e-12)) * likelihood
        total = HOST.row_sums(joint)
        joint /= total[:, None]
        each = np.log(total) + log_scale
        priors = _level_prior(model, weights.sum())[0] + _coefficient_prior(a, prior)[0]
        return Calibration(a, model, p, joint, each, weights.astype(np.float64) @ each + priors)

    # Starting from experts that know nothing, with full confidence, would blame the labels.
    starts = evaluate(prior, label_model), evaluate(prior / 20, label_model)
    best, previous = max(starts[: 1 + _COLD], key=lambda start: start.objective), -np.inf
    for _ in range((n_rounds or _MOST_ROUNDS) if len(votes) else 0):
        for _ in range(_EM_STEPS * learn_noise):
            model = best.label_model.reestimated(votes, best.belief, free)
            best = evaluate(best.coefficients, model, best.p)
        if abs(best.objective - previous) < _SETTLED:
            break
        previous, step = best.objective, _newton_step(best, scores, sample, prior, learn_noise)
        for shrink in 0.5 ** np.arange(8):
            model = best.label_model.noisier(shrink * step[-1]) if learn_noise else label_model
            trial = evaluate(best.coefficients + shrink * step[:-1], model)
            if trial.objective >= best.objective:
                best = trial
                break
    return best


def _likelihood(label_model: LabelModel, votes: Votes) -> tuple[ndarray, ndarray]:
    """Return L with each row scaled to sum to 1, and the log of what it summed to."""
    logs = label_model.log_likelihood(votes)
    top = np.arange(len(logs)), logs.argmax(axis=1)
    largest, scaled = logs[top], HOST.softmax(logs)
    return scaled, largest - np.log(scaled[top])


def _newton_step(
    at: Calibration, scores: ndarray, sample: Sample, prior: ndarray, learn_noise: bool
) -> ndarray:
    """Return a step in a and in the level of the noise, which stays 0 unless `learn_noise`.

    The outer products of the nodes' gradients stand in for the Hessian (BHHH).
    """
    each, weights = node_gradients(at, scores, sample.votes), sample.weights
    precision = _coefficient_prior(at.coefficients, prior)[1]
    d_level = _level_prior(at.label_model, weights.sum())[1]
    gradient = each @ weights + np.append(precision @ (prior - at.coefficients), d_level)
    curvature = (each * weights) @ each.T + block_diag(precision, 1.0)
    step, moved = np.zeros(len(gradient)), slice(len(prior) + learn_noise)
    step[moved] = np.linalg.solve(curvature[moved, moved], gradient[moved])
    return step


def node_gradients(at: Calibration, scores: ndarray, votes: Votes) -> ndarray:
    """Return the gradient (E + 1, m) of each node's log likelihood in a and the noise level."""
    d_a = HOST.row_sums((scores * (at.belief - at.p)).reshape(-1, scores.shape[2]))
    d_level = HOST.row_sums(at.belief * at.label_model.level_gradients(votes)) * (1 - votes.doubt)
    return np.vstack([d_a.reshape(scores.shape[:2]), d_level])


def _coefficient_prior(a: ndarray, prior: ndarray) -> tuple[float, ndarray]:
    """Return the log prior of a, and the precision P for which its gradient is P (prior - a).

    It is Student's t, loose along `prior`. Its tails let plain evidence overturn the usual mix.
    """
    precision = _PRECISION * (np.eye(len(a)) - 0.97 * np.outer(prior, prior) / (prior @ prior))
    distance = (a - prior) @ precision @ (a - prior) / (2 * _TAIL)
    return -_TAIL * np.log1p(distance), precision / (1 + distance)


def _level_prior(label_model: LabelModel, m: float) -> tuple[float, float]:
    """Return the log prior of the noise rate r, and its derivative in the level."""
    r = np.clip(label_model.rate, 1e-9, 1 - 1e-9)
    if label_model.positives_only:
        r = np.clip(2 * r, 1e-9, 1 - 1e-9)
        return _PU * np.log(r * (1 - r)), _PU * (1 - 2 * r)
    value = np.log(r) / 2 + 2 * np.log1p(-r) - _TIE_BREAK * m * r**3 - _LINEAR * m * r
    return value, (1 - r) / 2 - 2 * r - (3 * _TIE_BREAK * r**2 + _LINEAR) * m * r * (1 - r)


_PU = 2.0


def fit_targets(scores: ndarray, targets: ndarray, mean: ndarray, precision: ndarray) -> ndarray:
    """Return the a >= 0 that best predicts known classes, under a Gaussian prior.

    This is the objective where L needs no model. A row of `targets` sums to its node's weight.
    """
    from scipy.optimize import minimize  # Here, since it would slow down importing the package.

    search = {"method": "L-BFGS-B", "jac": True, "bounds": [(0, None)] * len(mean)}
    result = minimize(target_loss, mean, (scores.astype(float), targets, mean, precision), **search)
    if result.status == 1:
        warnings.warn("weighing the verdicts stopped short of its tolerance", stacklevel=2)
    return np.asarray(result.x)


def target_loss(
    a: ndarray, scores: ndarray, targets: ndarray, mean: ndarray, precision: ndarray
) -> tuple[float, ndarray]:
    """Return the cross entropy plus the prior's penalty, and its gradient in a."""
    p = HOST.softmax(np.tensordot(a, scores, 1))
    d_logits = p * targets.sum(axis=1, keepdims=True) - targets
    value = precision @ (a - mean) ** 2 / 2 - (targets * np.log(p + 1e-300)).sum()
    return value, np.tensordot(scores, d_logits, 2) + precision * (a - mean)
