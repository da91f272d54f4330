"""Labels from features: a logistic regression on a few examples, applied to nodes on demand.

A few dozen negative examples say little about everything that a cluster is not. So a random sample
of the graph joins them: most of it lies outside, and the rest only shifts the intercept.

Nodes fall into folds by row, and each is scored by a model that did not train on its fold.
Otherwise guessed examples would confirm themselves, and pass for evidence of a cluster.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from noisygraph import linalg
from noisygraph.backends.memory import private_rng
from noisygraph.cluster.labels import Scores
from noisygraph.data.encoding.encoder import read_features
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import Encoded, Features, Matrix, as_matrix, take_rows
from noisygraph.data.graph import Graph
from noisygraph.data.rows import as_table

_SAMPLE = 512  # nodes, enough to outnumber the examples and still fit in milliseconds
_FOLDS = 4  # Each model learns from three quarters of the guesses.
_FIT = 100.0  # The loss on each side weighs this much against |w|^2 / 2.
_OUTSIDER = 5.0  # A known outsider counts as this many sampled nodes.
_STEPS = 40  # With this penalty, each 10 steps of Nesterov's method cut the error by a factor of e.
_STANDS_OUT = 2.5  # standard deviations of the log odds
_SLOPE = 2.0  # undoes some of the penalty's shrinking of the log odds


class FeatureRows:
    """Node features. An array or a CSR matrix is read and checked only a few rows at a time."""

    def __init__(self, graph: Graph, features: Any) -> None:
        self.n_nodes = graph.n_nodes
        matrix = read_features(graph, features)[1] if as_table(features) is not None else features
        if matrix is None:
            raise ValueError("features has no column that a classifier could learn from")
        self.matrix = matrix if isinstance(matrix, Encoded) else as_matrix(matrix, graph.n_nodes)

    def take(self, rows: np.ndarray) -> Features:
        if isinstance(self.matrix, Encoded):
            return self.matrix[rows]
        return take_rows(self.matrix, rows)

    def squared_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return |f_i - f_j|^2 for each pair of rows. A gap at either end adds nothing."""
        matrix = self.matrix.matrix if isinstance(self.matrix, Encoded) else self.matrix
        distances = np.empty(len(first))
        step = 2**16 if sp.issparse(matrix) else 2**22 // matrix.shape[1] + 1
        for start in range(0, len(first), step):
            part = slice(start, start + step)
            gap = take_rows(matrix, first[part]) - take_rows(matrix, second[part])
            gap = np.nan_to_num(gap) if isinstance(gap, np.ndarray) else gap
            distances[part] = (gap * gap).sum(axis=1)
        return distances


def trained_scores(
    features: FeatureRows,
    seeds: np.ndarray,
    outside: np.ndarray,
    guessed: np.ndarray,
    as_flags: bool = False,
) -> Scores:
    """Fit on known members, known outsiders and guessed members, all rows of the graph.

    The scores are the classifier's probabilities, or with `as_flags` its decisions.
    """
    n = features.n_nodes
    sample = private_rng().choice(n, min(n, _SAMPLE), replace=False)
    known = np.concatenate([seeds, outside])
    rows = np.concatenate([known, guessed, np.setdiff1d(sample, np.append(known, guessed))])
    counts = len(seeds), len(outside), len(guessed), len(rows) - len(known) - len(guessed)
    positive = np.repeat([True, False, True, False], counts)[:, None]
    weight = np.repeat([1.0, _OUTSIDER, 1.0, 1.0], counts)[:, None] * np.ones(_FOLDS)
    weight[np.arange(len(known), len(rows)), rows[len(known) :] % _FOLDS] = 0
    for side in (positive, ~positive):
        weight /= np.where(side, np.maximum((weight * side).sum(axis=0), 1) / _FIT, 1)

    examples = features.take(rows)
    scaling = Scaling.fit(examples, private_rng())
    scaled = scaling.apply(examples)
    w, intercept = _fit(scaled, positive, weight)

    def held_out(x: Matrix, rows: np.ndarray) -> np.ndarray:
        return (x @ w + intercept)[np.arange(len(rows)), rows % _FOLDS]

    # New members score far under a few that were fitted, so what stands out is flagged too.
    rest = held_out(scaled, rows)[~positive[:, 0]]
    threshold = min(0, rest.mean() + _STANDS_OUT * rest.std()) if len(rest) else 0

    def read(rows: np.ndarray) -> np.ndarray:
        margin = held_out(scaling.apply(features.take(rows)), rows) - threshold
        return (margin > 0).astype(float) if as_flags else expit(_SLOPE * margin)

    return Scores(read)


def _fit(x: Matrix, positive: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Minimise the weighted logistic loss + (|w|^2 + b^2) / 2, for each column of `weight`.

    This is Nesterov's method. Rows of length 1 and the intercept bound the curvature.
    """
    curvature = 1 + weight.sum(axis=0).max() / 2
    momentum = (curvature**0.5 - 1) / (curvature**0.5 + 1)
    w = ahead = np.zeros((x.shape[1] + 1, weight.shape[1]))
    product = linalg.spmm if sp.issparse(x) else np.matmul
    transposed = sp.csr_array(x.T) if sp.issparse(x) else x.T
    for _ in range(_STEPS):
        d_odds = weight * (expit(product(x, ahead[:-1]) + ahead[-1]) - positive)
        d_w = np.vstack([product(transposed, d_odds), d_odds.sum(axis=0)]) + ahead
        previous, w = w, ahead - d_w / curvature
        ahead = w + momentum * (w - previous)
    return w[:-1], w[-1]
