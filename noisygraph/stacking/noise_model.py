"""How experts' scores become true classes, and true classes become the labels given.

    P(true class = c | node i) = p_ic = softmax_c(sum_e a_e scores[e, i, c])
    P(label = y | true class = c) = confusion[c, y]

Both are fitted to noisy labels alone. Scores must not have seen the label that they are fitted to.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag
from scipy.special import gammaln

from noisygraph.backends import HOST
from noisygraph.data.labels import Labelled

_PRECISION, _TAIL = 60.0, 5.0  # of the prior on the coefficients
_STRENGTHS = np.array([10.0, 30, 100, 300, 1000])  # of the priors on a confusion row, in labels
_FIRST_RATE = 0.2
_TIE_BREAK = 0.02


def combine(scores: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return the logits (m, C) of the experts' scores (E, m, C)."""
    flat = coefficients.astype(np.float32) @ scores.reshape(len(scores), -1)
    return flat.reshape(scores.shape[1:])


def posterior(p: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    """Return P(true class | scores, label)."""
    joint = (p + np.float32(1e-12)) * likelihood
    joint /= _row_sums(joint)[:, None]
    return joint


def log_likelihood(p: np.ndarray, likelihood: np.ndarray) -> float:
    """Return the log probability of the labels."""
    return float(np.log(_row_sums(p * likelihood) + 1e-12).sum(dtype=np.float64))


def tally(codes: np.ndarray, rows: np.ndarray, n_classes: int) -> np.ndarray:
    """Return sums (C, width) of the `rows` that have each code."""
    m = len(codes)
    member = sp.csc_array((np.ones(m, rows.dtype), codes, np.arange(m + 1)), shape=(n_classes, m))
    return member @ rows


def fit_noise_model(
    scores: np.ndarray,
    labels: Labelled,
    prior: np.ndarray,
    confusion: np.ndarray | None = None,
    n_rounds: int = 30,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients a and the confusion matrix, which is kept as it is if given.

    Each round takes EM steps on the confusion matrix. Sharper scores trade off against more noise,
    and EM crawls along that ridge, so a guarded Newton step then moves a and the noise level
    together. With few labels a stays near a multiple of `prior`.
    """
    free, m = confusion is None, len(labels.codes)
    table = _uniform_confusion(_FIRST_RATE, scores.shape[2]) if confusion is None else confusion

    def attempt(a: np.ndarray, table: np.ndarray) -> _Attempt:
        p = HOST.softmax(combine(scores, a))
        belief = _level_prior(table, m)[0] + _coefficient_prior(a, prior)[0]
        return _Attempt(a, table, p, log_likelihood(p, labels.likelihood(table)) + belief)

    # Starting from experts that know nothing, with full confidence, would blame the labels.
    best = max((attempt(a, table) for a in (prior, prior / 20)), key=lambda start: start.value)
    previous = -np.inf
    for _ in range(n_rounds if m else 0):
        if free:
            table = best.confusion
            for _ in range(3):
                table = _estimate_confusion(posterior(best.p, labels.likelihood(table)), labels)
            best = attempt(best.a, table)
        if abs(best.value - previous) < 0.02:
            break
        previous, step = best.value, _newton_step(best, scores, labels, prior, free)
        for shrink in 0.5 ** np.arange(8):
            trial = attempt(
                best.a + shrink * step[:-1], _noisier(best.confusion, shrink * step[-1])
            )
            if trial.value >= best.value:
                best = trial
                break
    return best.a, best.confusion


class _Attempt(NamedTuple):
    a: np.ndarray
    confusion: np.ndarray
    p: np.ndarray
    value: float  # the log posterior


def _newton_step(
    at: _Attempt, scores: np.ndarray, labels: Labelled, prior: np.ndarray, free: bool
) -> np.ndarray:
    """Return a step in a and the noise level, which stays 0 unless `free`.

    The outer products of the labels' gradients stand in for the Hessian (BHHH).
    """
    each = _label_gradients(scores, labels, at.p, at.confusion)
    precision, d_level = (
        _coefficient_prior(at.a, prior)[1],
        _level_prior(at.confusion, len(at.p))[1],
    )
    gradient = each.sum(axis=1) + np.append(precision @ (prior - at.a), d_level)
    curvature = each @ each.T + block_diag(precision, 1.0)
    step, moved = np.zeros(len(gradient)), slice(len(prior) + free)
    step[moved] = np.linalg.solve(curvature[moved, moved], gradient[moved])
    return step


def _noisier(confusion: np.ndarray, level: float) -> np.ndarray:
    """Add `level` to the log odds that a label of each class is wrong."""
    scaled = confusion * np.where(np.eye(len(confusion)), 1, np.exp(np.clip(level, -5, 5)))
    return scaled / scaled.sum(axis=1, keepdims=True)


def _coefficient_prior(a: np.ndarray, prior: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log prior of a, and the precision P for which its gradient is P (prior - a).

    It is Student's t, loose along `prior`. Its tails let plain evidence overturn the usual mix.
    """
    precision = _PRECISION * (np.eye(len(a)) - 0.97 * np.outer(prior, prior) / (prior @ prior))
    distance = (a - prior) @ precision @ (a - prior) / (2 * _TAIL)
    return -_TAIL * np.log1p(distance), precision / (1 + distance)


def _level_prior(confusion: np.ndarray, m: int) -> tuple[float, float]:
    """Return the log prior of the noise rate r, and its derivative in the level.

    Weak experts on clean labels look like strong ones on noisy labels. The cubic term settles
    that tie for less noise, and is too small to move a rate that the labels determine.
    """
    r = np.clip(1 - confusion.diagonal().mean(), 1e-9, 1 - 1e-9)
    value = np.log(r) / 2 + 2 * np.log1p(-r) - _TIE_BREAK * m * r**3
    return value, (1 - r) / 2 - 2 * r - 3 * _TIE_BREAK * m * r**3 * (1 - r)


def _label_gradients(
    scores: np.ndarray, labels: Labelled, p: np.ndarray, confusion: np.ndarray
) -> np.ndarray:
    """Return the gradient (E + 1, m) of each label's log probability in a and the noise level."""
    q = posterior(p, labels.likelihood(confusion))
    d_level = q @ confusion.diagonal() - q[np.arange(len(q)), labels.codes]
    return np.vstack([_row_sums(scores * (q - p)), d_level * ~labels.verified])


def _estimate_confusion(q: np.ndarray, labels: Labelled) -> np.ndarray:
    """Return the expected confusion, shrunk towards uniform noise as far as its counts allow."""
    counts = tally(labels.codes, q * ~labels.verified[:, None], q.shape[1]).T.astype(np.float64)
    sizes = counts.sum(axis=1, keepdims=True)
    rate = (counts.sum() - counts.trace() + 0.1) / (counts.sum() + 0.5)
    priors = _STRENGTHS[:, None, None] * _uniform_confusion(rate, len(counts))
    evidence = (gammaln(priors + counts) - gammaln(priors)).sum(axis=(1, 2))
    evidence -= (gammaln(_STRENGTHS + sizes) - gammaln(_STRENGTHS)).sum(axis=0)
    best = evidence.argmax()
    return (counts + priors[best]) / (sizes + _STRENGTHS[best])


def _uniform_confusion(rate: float, n_classes: int) -> np.ndarray:
    return np.where(np.eye(n_classes, dtype=bool), 1 - rate, rate / (n_classes - 1))


def _row_sums(x: np.ndarray) -> np.ndarray:
    """Sum the last axis by a product, which is several times faster when that axis is short."""
    return (x.reshape(-1, x.shape[-1]) @ np.ones(x.shape[-1], x.dtype)).reshape(x.shape[:-1])
