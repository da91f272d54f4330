"""Weighing the experts on people's votes, and the votes by the experts.

    p_i(c) = softmax_c(sum_e a_e scores[e, i, c])        what the experts say of node i
    L_i(c) = P(the votes on i | class c)                 see `noise`

    maximise   sum_i log sum_c p_i(c) L_i(c)  +  log prior(a)  +  log prior(noise rate)

No score has seen the votes that it is fitted to. Since L absorbs the noise, p is calibrated to the
true class and not to the label.

Weak experts on clean labels look much like strong experts on noisy ones. So the objective is
maximised under three hypotheses on the noise, and their answers are averaged by their evidence. A
hypothesis that overrules more labels must earn that.
"""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import expit

from noisygraph.backends import HOST
from noisygraph.labels.noise import USUAL_RATE, Noise
from noisygraph.labels.regression import Design
from noisygraph.labels.votes import Votes

_TAIL = 5.0  # of the coefficients' prior; it lets plain evidence overturn the usual mix
_RATE_PRIOR = 0.5, 2.0  # the powers of r and 1 - r: noise rates of 0 to 50% are all plausible
_CLEAN_RATE = 0.003
_NOISE_COST = 0.5  # the log prior odds of clean labels
# A free confusion matrix also mends the experts' flaws, as where classes are grades on one scale.
# So it pays this many times what a remapping of the logits gains with clean labels.
_REMAPPING_COST = 1.3
_REMAPPED_DIRECTIONS = 2  # Grades lie along one. With many, it would mimic true confusion.
# It also pays for its complexity: in full at this many nodes. Fewer cost less, as expected counts
# overstate complexity. More labels from one source show the experts' flaws, and cost more.
_FULL_COST, _LEAST_COST = 2000, 0.3
# The deviation of calibrated logits against their separation, as measured with clean labels.
_SEPARATIONS, _DEVIATIONS = (1.8, 2.6), (0.0, 4.5)
_CHANCE_GAIN = 10.0  # in log likelihood, which experts that know nothing do not reach
_WEAK_START = 0.05  # times the usual mix: a second start, for experts that know nothing
_EM_STEPS = 2  # between Newton steps
_MOST_ROUNDS = 100
_SETTLED = 0.02, 1e-5  # a gain too small for another round: in all, or for each node


@dataclass(frozen=True)
class Prior:
    """Student's t on the coefficients a, with a deviation for each.

    `scale_spread` is that of a factor on the whole `mean`, which sets only how sharp p is.
    """

    mean: ndarray
    spreads: ndarray
    scale_spread: float = 1.5

    @cached_property
    def precision(self) -> ndarray:
        along = self.scale_spread**2 * np.outer(self.mean, self.mean)
        return np.linalg.inv(np.diag(self.spreads**2) + along)

    def at(self, a: ndarray) -> tuple[float, ndarray]:
        """Return the log density, and the matrix P for which its gradient is P (mean - a)."""
        distance = (a - self.mean) @ self.precision @ (a - self.mean) / (2 * _TAIL)
        return -_TAIL * np.log1p(distance), self.precision / (1 + distance)


class Optimum(NamedTuple):
    """Coefficients a and the noise, with what they imply for the nodes."""

    coefficients: ndarray
    noise: Noise
    p: ndarray
    belief: ndarray  # p times the likelihood, normalised
    log_likelihoods: ndarray  # of each node
    objective: float


@dataclass(frozen=True)
class Hypotheses:
    """Several hypotheses on the noise, with their posterior probabilities."""

    noises: list[Noise]
    weights: ndarray

    @property
    def mean(self) -> Noise:
        """One noise that stands for them all."""
        parts = zip(*((x.table, x.accuracy) for x in self.noises), strict=True)
        table, accuracy = (np.tensordot(self.weights, part, 1) for part in parts)
        return replace(self.noises[0], table=table, accuracy=accuracy)

    def belief(self, votes: Votes, logits: ndarray) -> ndarray:
        """Return the mean over hypotheses on softmax(logits + log L)."""
        pairs = zip(self.noises, self.weights.tolist(), strict=True)
        return np.asarray(sum(w * HOST.softmax(logits + x.log_likelihood(votes)) for x, w in pairs))


def calibrate(scores: ndarray, prior: Prior, votes: Votes) -> tuple[ndarray, Hypotheses]:
    """Return the mean coefficients, and the hypotheses: clean labels, even noise, and confusion."""
    if not len(votes):
        return prior.mean, Hypotheses([Noise.even(votes, USUAL_RATE)], np.ones(1))
    clean, even = _clean_and_even(scores, prior, votes)
    if (sharper := _sharpened(prior, scores, clean, even)) is not prior:
        clean, even = _clean_and_even(scores, sharper, votes)
        prior = sharper
    confused = maximise(scores, prior, votes, Noise.untested(votes), "confused")
    fits = clean, even, confused

    evidence = np.array([fit.objective - _rate_prior(fit.noise)[0] for fit in fits])
    n_labels = max(confused.noise.sizes.mean(), min(len(votes), _FULL_COST))
    by_chance = confused.noise.complexity * max(_LEAST_COST, n_labels / _FULL_COST)
    remapped = evidence[0] + _REMAPPING_COST * _remapping_gain(scores, clean, votes)
    by_flaws = max(remapped - evidence[:2].max(), 0)
    unchecked = np.clip(2 - votes.totals, 0, 1).mean()  # nodes that only the experts can judge
    evidence -= 0, _NOISE_COST, _NOISE_COST + by_chance + unchecked * by_flaws
    # That a source favours some labels is no sign of noise, since it may pick its own nodes.
    given = votes.matrix.sum(axis=0)
    habits = [given @ np.log(x.noise.table @ x.belief.mean(axis=0)) for x in fits]
    evidence[0] += max(habits) - habits[0]
    weights = HOST.softmax(evidence[None])[0]
    return weights @ [x.coefficients for x in fits], Hypotheses([x.noise for x in fits], weights)


def _clean_and_even(scores: ndarray, prior: Prior, votes: Votes) -> tuple[Optimum, Optimum]:
    """Fit those two hypotheses.

    Even noise can have two optima: dull experts with little noise, and sharp ones with much, which
    alone can find a rare class. So it also starts one prior deviation above the usual mix.
    """
    clean = maximise(scores, prior, votes, Noise.even(votes, _CLEAN_RATE))
    even = partial(maximise, scores, prior, votes, Noise.untested(votes), "even")
    sharp = (1 + prior.scale_spread) * prior.mean + prior.spreads
    return clean, max(even(), even(start=sharp), key=lambda fit: fit.objective)


def _remapping_gain(scores: ndarray, clean: Optimum, votes: Votes) -> float:
    """Return the log likelihood that an affine map of the logits adds (matrix scaling)."""
    logits = combine(scores, clean.coefficients)
    logits -= logits.mean(axis=1, keepdims=True)
    left, lengths, _ = np.linalg.svd(logits - logits.mean(axis=0), full_matrices=False)
    ones = np.ones(len(logits))
    basis = np.column_stack([(left * lengths)[:, :_REMAPPED_DIRECTIONS], ones])
    design = Design(logits, logits[None], basis, _likelihood(clean.noise, votes)[0], ones)
    start = np.zeros(1 + basis.shape[1] * logits.shape[1])
    return design.loss(start)[0] - design.loss(design.likeliest(start))[0]


def _sharpened(prior: Prior, scores: ndarray, clean: Optimum, even: Optimum) -> Prior:
    """Return the prior that takes well-parted groups of scores for the classes.

    Within such a group no score varies enough to show whether its labels are mixed by nature or by
    mistake. So the prior narrows around the `even` mix, as far as the `clean` one is less sharp
    than the groups imply, and explains the labels better than their frequencies do.
    """
    logits, other = (combine(scores, fit.coefficients) for fit in (clean, even))
    expected = np.interp(_separation(logits), _SEPARATIONS, _DEVIATIONS)
    factor = expected / _deviation(logits)
    if factor <= 1:
        return prior
    gain = (clean.belief * np.log(clean.p / (clean.belief.mean(axis=0) + 1e-9) + 1e-9)).sum()
    share = (1 - factor**-2) * expit(gain - _CHANCE_GAIN)
    sharp = max(expected / _deviation(other), 1) * even.coefficients
    mean = prior.mean + share * (sharp - prior.mean)
    return Prior(mean, prior.spreads, prior.scale_spread * (1 - share) ** 2)


def _deviation(logits: ndarray) -> float:
    return float(np.sqrt(logits.var(axis=1).mean())) + 1e-3


def _separation(logits: ndarray) -> float:
    """Return the mean lead of the best class over the next, in standard deviations of that lead.

    It is about 1.3 for one Gaussian cloud, and grows as groups part. Few rows give less.
    """
    second, best = np.partition(logits - logits.mean(axis=0), -2, axis=1)[:, -2:].T
    lead = best - second
    return float(lead.mean() / np.sqrt(lead.var() + 2 * lead.mean() ** 2 / len(lead) + 1e-12))


def combine(scores: ndarray, coefficients: ndarray) -> ndarray:
    """Return the logits (m, C) of the experts' scores (E, m, C)."""
    flat = coefficients.astype(np.float32) @ scores.reshape(len(scores), -1)
    return flat.reshape(scores.shape[1:])


def maximise(
    scores: ndarray,
    prior: Prior,
    votes: Votes,
    noise: Noise,
    learn: Literal["even", "confused"] | None = None,
    weights: ndarray | None = None,
    start: ndarray | None = None,
) -> Optimum:
    """Maximise the objective over a and, unless `learn` is None, over the noise.

    Guarded Newton steps alternate with EM steps on the noise. Sharper scores trade off against more
    noise, and EM crawls along that ridge. So a Newton step also moves the level of the noise.
    """
    weights = np.ones(len(votes)) if weights is None else weights
    fixed = None if learn else _likelihood(noise, votes)

    def evaluate(a: ndarray, noise: Noise, p: ndarray | None = None) -> Optimum:
        p = HOST.softmax(combine(scores, a)) if p is None else p
        likelihood, log_scale = fixed or _likelihood(noise, votes)
        joint = (p + np.float32(1e-12)) * likelihood
        total = HOST.row_sums(joint)
        joint /= total[:, None]
        each = np.log(total) + log_scale
        priors = prior.at(a)[0] + _rate_prior(noise)[0]
        return Optimum(a, noise, p, joint, each, weights @ each + priors)

    if not len(votes):
        return evaluate(prior.mean, noise)
    starts = [prior.mean, _WEAK_START * prior.mean] if start is None else [start]
    best = max((evaluate(a, noise) for a in starts), key=lambda fit: fit.objective)
    previous = -np.inf
    for _ in range(_MOST_ROUNDS):
        for _ in range(_EM_STEPS if learn else 0):
            noise = best.noise.reestimated(votes, best.belief, learn == "confused")
            best = evaluate(best.coefficients, noise, best.p)
        if best.objective - previous < max(_SETTLED[0], _SETTLED[1] * len(votes)):
            return best
        previous = best.objective
        step = _newton_step(best, scores, prior, votes if learn else None, weights)
        for shrink in 0.5 ** np.arange(8):
            noise = best.noise.noisier(votes, shrink * step[-1]) if learn else noise
            trial = evaluate(best.coefficients + shrink * step[: len(scores)], noise)
            if trial.objective >= best.objective:
                best = trial
                break
    warnings.warn("calibration stopped short; the noise rate may be off", stacklevel=2)
    return best


def _likelihood(noise: Noise, votes: Votes) -> tuple[ndarray, ndarray]:
    """Return L with each row scaled to sum to 1, and the log of what it summed to."""
    logs = noise.log_likelihood(votes)
    top = np.arange(len(logs)), logs.argmax(axis=1)
    largest, scaled = logs[top], HOST.softmax(logs)
    return scaled, largest - np.log(scaled[top])


def _newton_step(
    at: Optimum, scores: ndarray, prior: Prior, votes: Votes | None, weights: ndarray
) -> ndarray:
    """Return a step in a and, with `votes`, in the level of the noise.

    The outer products of the nodes' gradients stand in for the Hessian (BHHH).
    """
    each, n = node_gradients(at, scores, votes), len(scores)
    gradient = each @ weights
    curvature = (each * weights) @ each.T
    precision = prior.at(at.coefficients)[1]
    gradient[:n] += precision @ (prior.mean - at.coefficients)
    curvature[:n, :n] += precision
    if votes is not None:
        gradient[n] += _rate_prior(at.noise)[1]
        curvature[n, n] += 1
    return np.linalg.solve(curvature, gradient)


def node_gradients(at: Optimum, scores: ndarray, votes: Votes | None) -> ndarray:
    """Return the gradient of each node's log likelihood in a and, with `votes`, the noise level."""
    d_a = HOST.row_sums((scores * (at.belief - at.p)).reshape(-1, scores.shape[2]))
    d_a = d_a.reshape(scores.shape[:2])
    if votes is None:
        return d_a
    d_level = HOST.row_sums(at.belief * at.noise.level_gradients(votes)) * (1 - votes.doubt)
    return np.vstack([d_a, d_level])


def _rate_prior(noise: Noise) -> tuple[float, float]:
    """Return the log prior of the noise rate r, and its derivative in the level."""
    r, (up, down) = np.clip(noise.rate, 1e-9, 1 - 1e-9), _RATE_PRIOR
    return up * np.log(r) + down * np.log1p(-r), up * (1 - r) - down * r
