"""Judging edges, by a model that tells the graph's edges from random pairs of nodes.

A share s of the edges is taken to be random pairs. A pair's features x are then likelier among
edges than among random pairs by the ratio s + exp(f(x)), and P(spurious | x) = s / (s + exp(f(x))).
f is quadratic in x, and is fitted by noise-contrastive estimation.

That loss hardly settles s, since f can level off in its place. But real edges seldom score as low
as the lowest random pairs, so the share of edges that do gives s (mixture proportion estimation).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.special import expit

from noisygraph.auditing.pairs import Nodes, PairFeatures
from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.base import entry_rows
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.data.edge_list import pair_numbers
from noisygraph.linalg.lbfgs import minimise
from noisygraph.linalg.neighbours import multi_hop, nearest_rows

_SAMPLE = 30_000  # edges, and random pairs: hundreds for each of about 50 slopes
_PARTNERS = 4  # random pairs that share their first node, and so the cost of its paths
_FIRST_SHARE = 0.02  # s in the first fit, which only has to rank
_LOW_PAIRS = 0.35  # of the random pairs count as low: more let in real edges, and fewer noise
_TOLERANCE = 1e-6  # of the loss, relative to its size
_DAMPING = 0.01  # added to each variance before whitening, since the prior governs the small ones
_WEIGHT_TAILS = 0.01  # the shares of lightest and heaviest edges that count as no more extreme
_CANDIDATES = 16, 4  # for a node's missing edges: nodes within two hops, and with like features
_SEARCH_EFFORT = 100_000  # rows in all trees of that search


@dataclass(frozen=True)
class Score:
    """The function f: `slopes` on the terms of features standardised by `mean` and `spread`."""

    mean: ndarray
    spread: ndarray
    slopes: ndarray

    def of(self, pairs: PairFeatures, count: int) -> ndarray:
        """Return f for the first `count` pairs."""
        backend, f = pairs.backend, np.empty(count, np.float32)
        mean, spread, slopes = map(backend.to_device, (self.mean, self.spread, self.slopes))
        for part in blocks(count, len(self.slopes), 2**23):
            f[part] = backend.to_host(slopes @ _terms((pairs(part) - mean) / spread, backend))
        return f


class EdgeModel:
    """`edges` has each edge's rows i < j and weight, as in `Graph.edges`, and `spurious` its P."""

    def __init__(self, nodes: Nodes, rng: np.random.Generator, backend: Backend = HOST) -> None:
        self.nodes, self.seed = nodes, int(rng.integers(2**32))
        matrix, m = nodes.weights, nodes.weights.nnz // 2
        sample = sample_rows(m, _SAMPLE, rng)
        columns = _edges_then_random_pairs(matrix, len(sample), rng)
        self.edges = tuple(column[:m] for column in columns)
        pairs = PairFeatures(nodes, columns[0], columns[1], columns[2], backend)

        x = pairs(np.append(sample, np.arange(m, len(columns[0]))))
        mean = x.mean(axis=1, keepdims=True)
        spread = backend.xp.sqrt(((x - mean) ** 2).mean(axis=1, keepdims=True)) + 1e-3
        log_share, slopes = _fit_ratio(_terms((x - mean) / spread, backend), len(sample), backend)
        self.score = Score(backend.to_host(mean), backend.to_host(spread), slopes)

        log_odds = log_share - self.score.of(pairs, m)
        del pairs
        if m and np.ptp(self.edges[2]) > 0:
            log_odds += _weight_effect(self.edges[2], log_odds, log_share, sample)
        self.spurious = expit(log_odds, dtype=np.float64)

    def matrix(self) -> sp.csr_array:
        """Return P(spurious) as a symmetric matrix, with an entry for every edge."""
        (i, j, _), weights = self.edges, self.nodes.weights
        starts = np.searchsorted(i, np.arange(weights.shape[0] + 1, dtype=i.dtype)).astype(j.dtype)
        upper = sp.csr_array((np.maximum(self.spurious, 1e-300), j, starts), weights.shape)
        return upper + upper.T

    def missing(self, k: int) -> tuple[ndarray, ndarray, ndarray]:
        """Return the k most plausible unjoined pairs i < j, among near and alike nodes, and f."""
        nodes, n = self.nodes, len(self.nodes.belief)
        table = multi_hop(nodes.weights, 2, _CANDIDATES[0]).table
        if nodes.features is not None and nodes.feature_map is not None:
            z, rng = nodes.feature_map.apply(nodes.features, HOST), np.random.default_rng(self.seed)
            table = np.hstack([table, nearest_rows(z, _CANDIDATES[1], rng, _SEARCH_EFFORT)[0]])
            del z
        own = np.arange(n)[:, None]
        candidates = pair_numbers(own, table, n)[own != table]
        i, j = np.divmod(np.setdiff1d(candidates, pair_numbers(self.edges[0], self.edges[1], n)), n)
        f = self.score.of(PairFeatures(nodes, i, j, np.zeros(len(i), np.float32), HOST), len(i))
        best = np.argsort(-f, kind="stable")[:k]
        return i[best], j[best], f[best].astype(np.float64)


def _edges_then_random_pairs(
    matrix: sp.csr_array, n_sampled: int, rng: np.random.Generator
) -> list[ndarray]:
    """Return the two ends and the weight of each edge, and then of some random pairs."""
    n, rows = matrix.shape[0], entry_rows(matrix)
    upper = rows < matrix.indices
    # A small graph affords eight random pairs for each edge, and one with no edges needs a few.
    a = np.repeat(rng.integers(n, size=min(2 * n_sampled + 25, _SAMPLE // _PARTNERS)), _PARTNERS)
    b = (a + rng.integers(1, n, len(a))) % n
    columns = zip((rows, matrix.indices, matrix.data), (a, b, matrix[a, b]), strict=True)
    return [np.concatenate([real[upper], drawn], dtype=real.dtype) for real, drawn in columns]


def _terms(x: Array, backend: Backend) -> Array:
    """Return 1, each feature, and its bounded products with itself and with the two degrees."""
    xp, bent = backend.xp, backend.xp.tanh(x / 2)
    return xp.concatenate([xp.ones_like(x[:1]), x, bent * bent, x * bent[1], x * bent[2]])


def _fit_ratio(terms: Array, n_edges: int, backend: Backend) -> tuple[float, ndarray]:
    """Return log s and the slopes of f. The first `n_edges` columns are edges, and the rest not."""
    # The terms are strongly correlated. In whitened coordinates the search takes far fewer steps.
    k, m = terms.shape
    values, vectors = np.linalg.eigh(backend.to_host(terms @ terms.T).astype(np.float64))
    basis = vectors / np.sqrt(np.maximum(values, 0) / m + _DAMPING)
    sign = backend.to_device(np.where(np.arange(m) < n_edges, 1.0, -1.0))

    def fit(log_share: float, start: ndarray) -> ndarray:
        def loss(point: ndarray) -> tuple[float, ndarray]:
            value, gradient = ratio_loss(basis @ point, log_share, terms, sign, n_edges, backend)
            return value, gradient @ basis

        return minimise(loss, start, _TOLERANCE)

    first = fit(float(np.log(_FIRST_SHARE)), np.zeros(k))
    f = backend.to_host(backend.to_device((basis @ first).astype(np.float32)) @ terms)
    log_share = float(np.log(_random_share(f[:n_edges], f[n_edges:])))
    return log_share, (basis @ fit(log_share, first)).astype(np.float32)


def _random_share(of_edges: ndarray, of_pairs: ndarray) -> float:
    """Return s, strictly between 0 and 1, from the scores of edges and of random pairs."""
    low = np.quantile(of_pairs, _LOW_PAIRS)
    count = np.count_nonzero(of_edges <= low)
    chance = np.mean(of_pairs <= low)
    least = 0.5 / (len(of_edges) + 10)
    return float(np.clip(count / chance / max(len(of_edges), 1), least, 1 - least))


def ratio_loss(
    slopes: ndarray, log_share: float, terms: Array, sign: Array, n_edges: int, backend: Backend
) -> tuple[float, ndarray]:
    """Return the mean logistic loss of telling edges (sign 1) from pairs (-1), and its gradient.

    The slopes have a standard normal prior.
    """
    xp, m = backend.xp, len(sign)
    f = (backend.to_device(slopes.astype(terms.dtype)) @ terms).astype(np.float64)
    log_ratio = xp.logaddexp(log_share, f)
    margin = sign * (log_ratio + float(np.log(max(n_edges, 1) / (m - n_edges))))
    losses = xp.logaddexp(0, -margin)
    d_f = -sign * xp.exp(f - log_ratio - margin - losses)
    d_slopes = (terms @ d_f.astype(terms.dtype)).astype(np.float64)
    sums = backend.to_host(xp.concatenate([losses.sum(keepdims=True), d_slopes]))
    return (sums[0] + slopes @ slopes / 2) / m, (sums[1:] + slopes) / m


def _weight_effect(
    weights: ndarray, log_odds: ndarray, log_share: float, sample: ndarray
) -> ndarray:
    """Return the change in each edge's log odds of being spurious, linear in its log weight."""
    log_weight = np.log(weights)
    tails = np.quantile(log_weight[sample], [_WEIGHT_TAILS, 1 - _WEIGHT_TAILS], method="nearest")
    np.clip(log_weight, *tails, out=log_weight)
    heaviness = (log_weight - log_weight.mean()) / (log_weight.std() + np.float32(1e-3))
    prior = log_share - np.log1p(-np.exp(log_share))
    x = heaviness[sample]
    odds = log_odds[sample]

    def loss(slope: float) -> float:
        shift = slope * x
        return (np.logaddexp(0, prior + shift) - np.logaddexp(0, odds + shift)).sum() + slope**2

    return np.float32(min(np.linspace(-3, 3, 61), key=loss)) * heaviness
