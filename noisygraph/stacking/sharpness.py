"""Telling noisy labels from hard nodes, where the labels alone cannot.

Scores that match 70% of the labels may be right 70% of the time, or always right about labels that
are 30% wrong. The shape of the scores settles much of that doubt. If they fall into groups with few
nodes in between, the classes are distinct, and a label against them is noise.
"""

import numpy as np

from noisygraph.data.labels import Labelled
from noisygraph.stacking.noise_model import combine, fit_noise_model

# The spread of calibrated logits against their separation, as measured with clean labels.
_SEPARATIONS, _SPREADS = (1.3, 2.2), (0.1, 4.5)


def spread(logits: np.ndarray) -> float:
    """Return the typical standard deviation of a row. It is never 0."""
    return float(np.sqrt(logits.var(axis=1).mean())) + 1e-6


def separation(logits: np.ndarray) -> float:
    """Return the mean lead of the best class over the next, in standard deviations of that lead.

    It is about 1.3 for one Gaussian cloud, and grows as groups part. Few rows give less.
    """
    second, best = np.partition(logits, -2, axis=1)[:, -2:].T
    lead = best - second
    return float(lead.mean() / np.sqrt(lead.var() + 2 * lead.mean() ** 2 / len(lead) + 1e-12))


def fit_calibrated(
    scores: np.ndarray, labels: Labelled, prior: np.ndarray, confusion: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `fit_noise_model`'s result, fitted again in scale if the scores look sharper.

    The prior holds an unusual mix of experts to a small scale, and so to little noise. The second
    fit keeps the mix, and takes the prior on its scale from the separation.
    """
    a, fitted = fit_noise_model(scores, labels, prior, confusion)
    if not len(labels.codes):
        return a, fitted
    logits = combine(scores, a)
    size, expected = spread(logits), np.interp([separation(logits)], _SEPARATIONS, _SPREADS)
    if expected[0] <= size:
        return a, fitted
    scale, fitted = fit_noise_model(logits[None] / size, labels, expected, confusion)
    return a * scale / size, fitted
