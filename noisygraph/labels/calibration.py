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
from noisygraph.labels.label_model import LabelModel, Votes

# The prior on a is Student's t around the usual mix, with this precision and tail. Its precision
# along that mix, which sets only how sharp p is, is a small share of that across it.
_PRECISION, _TAIL, _ALONG = 60.0, 5.0, 0.03
_RATE_PRIOR = 0.5, 2.0  # the powers of r and 1 - r: noise rates of 0 to 50% are all plausible
_SURE_SHARES = np.array([0.25, 0.5, 0.75])  # of the known positives, best scored first
_LEAST_GAIN = 3.0  # in log likelihood, which experts that know nothing seldom reach
_UNTESTED = np.array([0.99])  # the accuracy of labels against which there is no evidence
_TIMID = 0.05  # times the usual mix: a second start, for experts that know nothing
# A free confusion matrix can gain about this much log likelihood a label, times the square of the
# classes' overlap, on clean labels. Under the second figure the overlap is too small to matter.
_MIMICRY, _NO_OVERLAP = 0.5, 0.1
# The spread of calibrated logits against their separation, as measured with clean labels.
_SEPARATIONS, _SPREADS = (1.3, 2.2), (0.1, 4.5)
_WIDER = 4.0  # the width of the prior around a sharpened mix, against that around the usual one
_EM_STEPS = 3  # between Newton steps
_MOST_ROUNDS = 100
_SETTLED = 0.02, 1e-5  # a gain too small for another round: in all, or for each node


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
    scores: ndarray,
    sample: Sample,
    prior: ndarray,
    label_model: LabelModel,
    learn_noise: bool,
    even: bool = False,
) -> Calibration:
    """Maximise the objective over a, and with `learn_noise` over the label model too.

    With `even`, mistakes are spread evenly over the wrong classes. The likelihood alone cannot tell
    weak experts on clean labels from strong experts on noisy ones, so three checks follow.

    - Experts that predict the labels no better than their frequencies do cannot show any noise.
    - Where classes overlap, a free confusion matrix mimics that overlap, and would overrule good
      labels. It is kept only if it beats even noise by more than mimicry could.
    - If the logits fall into groups with few nodes between them, the classes are distinct and a
      label against them is noise. The scale is fitted again, from a prior that says so. The mix
      is then fitted to that noise, since a sharper boundary left in place can erase a rare class.

    With positives only, the one check is how often a sure positive is known (Elkan and Noto 2008).
    """
    fit = maximise(scores, sample, prior, label_model, learn_noise, even)
    if not len(sample.votes):
        return fit
    if learn_noise and label_model.positives_only:
        known = _known_share(fit.p[:, 1], sample.votes.codes == 1)
        return maximise(scores, sample, prior, label_model.with_known_share(known), False)
    if learn_noise and len(label_model.sizes) == 1 and _gain(fit, sample) < _LEAST_GAIN:
        return maximise(scores, sample, prior, label_model.with_accuracy(_UNTESTED), False)
    chance = 1 / scores.shape[2]
    overlap = (
        (1 - fit.p.max(axis=1)) @ sample.weights / (sample.weights.sum() + 1e-9) / (1 - chance)
    )
    if learn_noise and not even and overlap > _NO_OVERLAP:
        plain = maximise(scores, sample, prior, label_model, True, even=True)
        if fit.objective - plain.objective < _MIMICRY * overlap**2 * sample.weights.sum():
            fit, even = plain, True
    logits = combine(scores, fit.coefficients)
    spread = np.sqrt(logits.var(axis=1).mean()) + 1e-6
    expected = np.interp([_separation(logits)], _SEPARATIONS, _SPREADS)
    if expected[0] <= spread:
        return fit
    scaled = maximise(logits[None] / spread, sample, expected, label_model, learn_noise, even)
    sharper = fit.coefficients * scaled.coefficients / spread / _WIDER
    fit = maximise(scores * np.float32(_WIDER), sample, sharper, scaled.label_model, False)
    return fit._replace(coefficients=fit.coefficients * _WIDER)


def _gain(fit: Calibration, sample: Sample) -> float:
    """Return the log likelihood of the labels, less that under their frequencies alone."""
    codes = sample.votes.best_codes
    return float(
        sample.weights @ (fit.log_likelihoods - np.log(np.bincount(codes)[codes] / len(codes)))
    )


def _known_share(scores: ndarray, known: ndarray) -> float:
    """Return the share of known positives among the nodes that are surely positive.

    Those are the best scored, down to where that share less two standard errors is highest.
    """
    cuts = np.quantile(scores[known] if known.any() else scores, 1 - _SURE_SHARES)
    top = scores >= cuts[:, None]
    shares = ((top & known).sum(axis=1) + 0.5) / (sizes := top.sum(axis=1) + 1)
    return float(shares[(shares - 2 * np.sqrt(shares * (1 - shares) / sizes)).argmax()])


def _separation(logits: ndarray) -> float:
    """Return the mean lead of the best class over the next, in standard deviations of that lead.

    It is about 1.3 for one Gaussian cloud, and grows as groups part. Few rows give less.
    """
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    lead = best - second
    return float(lead.mean() / np.sqrt(lead.var() + 2 * lead.mean() ** 2 / len(lead) + 1e-12))


def maximise(
    scores: ndarray,
    sample: Sample,
    prior: ndarray,
    label_model: LabelModel,
    learn_noise: bool,
    even: bool = False,
    n_rounds: int | None = None,
) -> Calibration:
    """Alternate EM steps on the label model with guarded Newton steps.

    Sharper scores trade off against more noise, and EM crawls along that ridge. So the Newton step
    moves a and the level of the noise together. `n_rounds` asks for a rough answer.
    """
    votes, weights = sample.votes, sample.weights.astype(np.float64)
    learn_noise &= not label_model.positives_only
    fixed = None if learn_noise else _likelihood(label_model, votes)

    def evaluate(a: ndarray, model: LabelModel, p: ndarray | None = None) -> Calibration:
        p = HOST.softmax(combine(scores, a)) if p is None else p
        likelihood, log_scale = fixed or _likelihood(model, votes)
        joint = (p + np.float32(1e-12)) * likelihood
        total = HOST.row_sums(joint)
        joint /= total[:, None]
        each = np.log(total) + log_scale
        priors = _rate_prior(model)[0] + _coefficient_prior(a, prior)[0]
        return Calibration(a, model, p, joint, each, weights @ each + priors)

    starts = evaluate(prior, label_model), evaluate(_TIMID * prior, label_model)
    best, previous = max(starts, key=lambda start: start.objective), -np.inf
    if not len(votes):
        return starts[0]
    for _ in range(n_rounds or _MOST_ROUNDS):
        for _ in range(_EM_STEPS * learn_noise):
            model = best.label_model.reestimated(votes, best.belief, even)
            best = evaluate(best.coefficients, model, best.p)
        if best.objective - previous < max(_SETTLED[0], _SETTLED[1] * len(votes)):
            return best
        previous, step = best.objective, _newton_step(best, scores, sample, prior, learn_noise)
        for shrink in 0.5 ** np.arange(8):
            model = best.label_model.noisier(shrink * step[-1]) if learn_noise else label_model
            trial = evaluate(best.coefficients + shrink * step[:-1], model)
            if trial.objective >= best.objective:
                best = trial
                break
    if n_rounds is None:
        warnings.warn("calibration stopped short; the noise rate may be off", stacklevel=2)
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
    d_level = _rate_prior(at.label_model)[1]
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
    precision = _PRECISION * (
        np.eye(len(a)) - (1 - _ALONG) * np.outer(prior, prior) / (prior @ prior)
    )
    distance = (a - prior) @ precision @ (a - prior) / (2 * _TAIL)
    return -_TAIL * np.log1p(distance), precision / (1 + distance)


def _rate_prior(label_model: LabelModel) -> tuple[float, float]:
    """Return the log prior of the noise rate r, and its derivative in the level."""
    r, (up, down) = np.clip(label_model.rate, 1e-9, 1 - 1e-9), _RATE_PRIOR
    return up * np.log(r) + down * np.log1p(-r), up * (1 - r) - down * r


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
