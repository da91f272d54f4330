"""Judging edges, by a model that tells the graph's edges from random pairs of nodes.

A share s of the edges is taken to be random pairs. Clues x are then likelier among edges than
among random pairs by the ratio s + exp(f(x)), and P(spurious | x) = s / (s + exp(f(x))).
"""

import numpy as np
from numpy import ndarray
from scipy.special import expit, log_expit

from noisygraph.auditing.clues import Clues
from noisygraph.backends.base import entry_rows
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.network.neighbourhoods import multi_hop
from noisygraph.stacking.nearest import nearest_rows

_SAMPLE = 30_000  # edges, and random pairs


class EdgeModel:
    """f is quadratic in the clues. It is fitted by noise-contrastive estimation."""

    def __init__(self, clues: Clues, rng: np.random.Generator) -> None:
        self.clues, self.seed = clues, int(rng.integers(2**32))
        matrix, rows = clues.weights, entry_rows(clues.weights)
        upper = rows < matrix.indices
        self.edges = rows[upper], matrix.indices[upper], matrix.data[upper]
        self.sample = sample_rows(len(self.edges[0]), _SAMPLE, rng)

        a = np.repeat(rng.integers(clues.n, size=min(2 * len(self.sample) + 25, _SAMPLE // 4)), 4)
        b = (a + rng.integers(1, clues.n, len(a))) % clues.n
        real = clues.of(*(column[self.sample] for column in self.edges))
        both = np.vstack([real, clues.of(a, b, matrix[a, b])])
        self.mean, self.spread = both.mean(axis=0), both.std(axis=0) + np.float32(1e-3)
        self.log_share, self.slopes = _fit_ratio(self._terms(both), len(real))

    def plausibility(self, i: ndarray, j: ndarray, weight: ndarray) -> ndarray:
        """Return f for each pair, whose edge has `weight` or 0."""
        f = np.empty(len(i))
        for part in blocks(len(i), 32):
            f[part] = self._terms(self.clues.of(i[part], j[part], weight[part])) @ self.slopes
        return f

    def spurious(self) -> ndarray:
        """Return P(spurious) for each edge i < j, in the order of `Graph.edges`."""
        log_odds = self.log_share - self.plausibility(*self.edges)
        log_weight = np.log(self.edges[2])
        if len(log_odds) and np.ptp(log_weight) > 0:
            heaviness = (log_weight - log_weight.mean()) / (log_weight.std() + 1e-6)
            slope = _fit_weight_slope(log_odds[self.sample], heaviness[self.sample], self.log_share)
            log_odds += slope * heaviness
        return expit(log_odds)

    def missing(self, k: int) -> tuple[ndarray, ndarray, ndarray]:
        """Return the k most plausible unjoined pairs i < j, among near and alike nodes, and f."""
        clues, n = self.clues, self.clues.n
        table = multi_hop(clues.weights, 2, 16).table
        if clues.profiles is not None:
            rng = np.random.default_rng(self.seed)
            table = np.hstack([table, nearest_rows(clues.profiles[:n], 4, rng, 100_000)[0]])
        own = np.arange(n)[:, None]
        pairs = (np.minimum(own, table) * n + np.maximum(own, table))[own != table]
        i, j = np.divmod(np.setdiff1d(pairs, self.edges[0] * np.int64(n) + self.edges[1]), n)
        f = self.plausibility(i, j, np.zeros(len(i), np.float32))
        best = np.argsort(-f, kind="stable")[:k]
        return i[best], j[best], f[best]

    def _terms(self, clues: ndarray) -> ndarray:
        """Return 1, each clue, and its products with itself and with the two ends' degrees."""
        x = (clues - self.mean) / self.spread
        bent = np.tanh(x / 2)
        return np.hstack(
            [np.ones_like(x[:, :1]), x, bent * bent, x * bent[:, 1:2], x * bent[:, 2:3]]
        )


def _fit_ratio(terms: ndarray, n_edges: int) -> tuple[float, ndarray]:
    """Return log s and the slopes of f. The first `n_edges` rows are edges, and the rest not."""
    from scipy.optimize import minimize  # Here, since it would slow down importing the package.

    start = np.append(np.log(0.05), np.zeros(terms.shape[1]))
    bounds = [(-12, -0.1)] + [(None, None)] * terms.shape[1]
    search = {"method": "L-BFGS-B", "jac": True, "bounds": bounds, "options": {"maxiter": 100}}
    theta = minimize(_ratio_loss, start, (terms, n_edges), **search).x
    return float(theta[0]), theta[1:].astype(np.float32)


def _ratio_loss(theta: ndarray, terms: ndarray, n_edges: int) -> tuple[float, ndarray]:
    """Return the mean logistic loss of telling edges from pairs by the ratio, and its gradient."""
    log_share, slopes, m = theta[0], theta[1:], len(terms)
    sign, f = np.where(np.arange(m) < n_edges, 1.0, -1.0), terms @ slopes.astype(terms.dtype)
    margin = sign * (np.logaddexp(log_share, f) + np.log(max(n_edges, 1) / (m - n_edges)))
    d_ratio, spurious = -sign * expit(-margin), expit(log_share - f)
    # With no telling clue any s fits, so a slight cost settles that tie for a small one.
    cost = (2 + 0.005 * n_edges) * np.exp(log_share)
    value = -log_expit(margin).sum() + slopes @ slopes / 2 + cost - log_share / 2
    d_slopes = (d_ratio * (1 - spurious)).astype(terms.dtype) @ terms + slopes
    return value / m, np.append(d_ratio @ spurious + cost - 0.5, d_slopes) / m


def _fit_weight_slope(log_odds: ndarray, heaviness: ndarray, log_share: float) -> float:
    """Return how the log odds of being spurious change with an edge's standardised log weight."""
    prior = log_share - np.log1p(-np.exp(log_share))

    def loss(slope: float) -> float:
        shift = slope * heaviness
        return (np.logaddexp(0, prior + shift) - np.logaddexp(0, log_odds + shift)).sum() + slope**2

    return min(np.linspace(-3, 3, 61), key=loss)
