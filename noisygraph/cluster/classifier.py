"""Labels from features: a logistic regression on a few examples, applied to nodes on demand.

A few dozen negative examples say little about everything that a cluster is not. So a random sample
of the graph joins them: most of it lies outside, and the rest only shifts the intercept.

Nodes fall into folds by row, and each is scored by a model that did not train on its fold.
Otherwise guessed examples would confirm themselves, and pass for evidence of a cluster.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from noisygraph.cluster.features import FeatureRows
from noisygraph.cluster.labels import Labels
from noisygraph.data.features import Features

_SAMPLE = 512
_FOLDS = 4
_FIT = 100.0  # The loss on each side weighs this much against |w|^2 / 2.
_OUTSIDER = 5.0  # A known outsider counts as this many sampled nodes.
_STEPS = 40
_STANDS_OUT = 2.5  # standard deviations of the log odds
_SLOPE = 2.0  # undoes some of the penalty's shrinking of the log odds


def trained_labels(
    features: FeatureRows,
    seeds: np.ndarray,
    outside: np.ndarray,
    guessed: np.ndarray,
    as_flags: bool = False,
) -> Labels:
    """Fit on known members, known outsiders and guessed members, all rows of the graph.

    The labels are the classifier's probabilities, or with `as_flags` its decisions.
    """
    n = features.graph.n_nodes
    sample = np.random.default_rng(0).choice(n, min(n, _SAMPLE), replace=False)
    known = np.concatenate([seeds, outside])
    rows = np.concatenate([known, guessed, np.setdiff1d(sample, np.append(known, guessed))])
    counts = len(seeds), len(outside), len(guessed), len(rows) - len(known) - len(guessed)
    positive = np.repeat([True, False, True, False], counts)[:, None]
    weight = np.repeat([1.0, _OUTSIDER, 1.0, 1.0], counts)[:, None] * np.ones(_FOLDS)
    weight[np.arange(len(known), len(rows)), rows[len(known) :] % _FOLDS] = 0
    for side in (positive, ~positive):
        weight /= np.where(side, np.maximum((weight * side).sum(axis=0), 1) / _FIT, 1)

    examples = features.take(rows)
    scaling = _Scaling(examples)
    scaled = scaling.apply(examples)
    w, intercept = _fit(scaled, positive, weight)

    def held_out(x: Features, rows: np.ndarray) -> np.ndarray:
        return (x @ w + intercept)[np.arange(len(rows)), rows % _FOLDS]

    # New members score far under a few that were fitted, so what stands out is flagged too.
    rest = held_out(scaled, rows)[~positive[:, 0]]
    threshold = min(0, rest.mean() + _STANDS_OUT * rest.std()) if len(rest) else 0

    def read(rows: np.ndarray) -> np.ndarray:
        margin = held_out(scaling.apply(features.take(rows)), rows) - threshold
        return (margin > 0).astype(float) if as_flags else expit(_SLOPE * margin)

    return Labels(read)


class _Scaling:
    """Puts the columns on one scale, and then gives each row length 1.

    Features that are mostly zero are weighted as in tf-idf, and others are standardised.
    """

    def __init__(self, x: Features) -> None:
        used = (x != 0).sum(axis=0)
        self.centre = None
        if used.sum() > x.shape[0] * np.count_nonzero(used) / 2:
            x = _dense(x)
            self.centre, spread = x.mean(axis=0), x.std(axis=0)
            self.scale = 1 / np.where(spread > 1e-12 * abs(self.centre), spread, np.inf)
        else:
            typical = abs(x).sum(axis=0) / np.maximum(used, 1)
            self.scale = np.log((x.shape[0] + 2) / (used + 1)) / np.where(used, typical, np.inf)

    def apply(self, x: Features) -> Features:
        x = (
            x @ sp.diags_array(self.scale)
            if self.centre is None
            else (_dense(x) - self.centre) * self.scale
        )
        return sp.diags_array(((x * x).sum(axis=1) + 1e-300) ** -0.5) @ x


def _dense(x: Features) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()


def _fit(x: Features, positive: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the weighted logistic loss + (|w|^2 + b^2) / 2, for each column of `weight`.

    This is Nesterov's method. Rows of length 1 and the intercept bound the curvature.
    """
    curvature = 1 + weight.sum(axis=0).max() / 2
    momentum = (curvature**0.5 - 1) / (curvature**0.5 + 1)
    w = ahead = np.zeros((x.shape[1] + 1, weight.shape[1]))
    transposed = x.T
    for _ in range(_STEPS):
        d_odds = weight * (expit(x @ ahead[:-1] + ahead[-1]) - positive)
        d_w = np.vstack([transposed @ d_odds, d_odds.sum(axis=0)]) + ahead
        previous, w = w, ahead - d_w / curvature
        ahead = w + momentum * (w - previous)
    return w[:-1], w[-1]
