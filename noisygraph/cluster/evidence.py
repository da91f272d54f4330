"""Whether a region shows more than a random graph with random labels would.

A search tries very many sets, so the one that it picks always looks good. Both tests here hold
whatever the search did.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel
from noisygraph.cluster.labels import SAMPLE_SIZE, Labels, sample_rows
from noisygraph.cluster.sweep import LARGEST_SHARE, Shape
from noisygraph.data.graph import Graph

# In log-likelihood units. Random labels reach this in about one search in a hundred.
LABEL_EVIDENCE = 7.0
_LEAST_RATE = 1e-6


@dataclass(frozen=True)
class Background:
    """The mean score over the whole graph, and how many scores that rests on."""

    rate: float
    count: float

    @classmethod
    def sampled(cls, graph: Graph, labels: Labels) -> "Background":
        """Estimate from a fixed sample, and from a larger one if most of it is unscored."""
        for size in (SAMPLE_SIZE, 16 * SAMPLE_SIZE):
            scores = labels.read(sample_rows(graph.n_nodes, size))
            scores = scores[~np.isnan(scores)]
            if len(scores) >= SAMPLE_SIZE / 4 or size >= graph.n_nodes:
                break
        count = len(scores) if size < graph.n_nodes else math.inf
        return cls((scores.sum() + 0.5) / (len(scores) + 1), count)


def label_evidence(nodes: ndarray, background: Background) -> tuple[float, float]:
    """Return how far some run of `nodes` is flagged beyond chance, and the scores' dispersion.

    A label is unknown until its node is met, so random labels are independent draws in the order
    of meeting, however they steered the search. The evidence is the best log-likelihood ratio of a
    run of that order against the background. The dispersion is the scores' variance over that of
    flags with their mean; ratios are divided by it, so timid scores count as much as bold ones.
    """
    evidence, dispersion = _best_run(nodes, background.rate, float(background.count))
    return evidence / dispersion, dispersion


@exact_kernel
def _divergence(a: float, b: float) -> float:
    """Return the Kullback-Leibler divergence between coins with chances a and b."""
    a, b = min(max(a, _LEAST_RATE), 1 - _LEAST_RATE), min(max(b, _LEAST_RATE), 1 - _LEAST_RATE)
    return a * np.log(a / b) + (1 - a) * np.log((1 - a) / (1 - b))


@exact_kernel
def _best_run(nodes: ndarray, rate: float, sampled: float) -> tuple[float, float]:
    sums, n, spread = np.zeros(len(nodes) + 1), 0, 0.0
    for node in nodes:
        if not np.isnan(node.score):
            sums[n + 1] = sums[n] + node.score
            spread += node.score * (1 - node.score)
            n += 1
    best, start, sampled = 0.0, 0, min(sampled, 1e9)
    while start < n:
        length = max(4, start // 2)
        while True:
            count = min(length, n - start)
            mean = (sums[start + count] - sums[start]) / count
            if mean > rate:
                pooled = (count * mean + sampled * rate) / (count + sampled)
                ratio = count * _divergence(mean, pooled) + sampled * _divergence(rate, pooled)
                best = max(best, ratio)
            if length >= n - start:
                break
            length += length // 2
        start = max(16, 2 * start)
    # A made-up flag keeps a few scores that happen to be alike from claiming certainty.
    as_flags = sums[n] * (1 - sums[n] / max(n, 1))
    return best, max((as_flags - spread + 0.25) / (as_flags + 0.25), 1e-4)


def is_knit(graph: Graph, shape: Shape, n_seeds: int) -> bool:
    """Tell whether a random graph with these degrees would have no set this well knit at the seeds.

    The log-likelihood ratio of a two-block model against the configuration model must exceed the
    log of the number of ways to choose the other members.
    """
    size, volume, cut, unit = shape
    total, rest = graph.volume, graph.volume - volume
    if size < 2 or not 0 < volume <= LARGEST_SHARE * total or cut >= volume * (rest / total):
        return False
    seen = (volume - cut) / 2, cut, (rest - cut) / 2
    expected = volume * (volume / total) / 2, volume * (rest / total), rest * (rest / total) / 2
    ratio = sum(m * math.log(m / e) for m, e in zip(seen, expected, strict=True) if m > 0) / unit
    pool, chosen = graph.n_nodes - n_seeds, size - n_seeds
    ways = math.lgamma(pool + 1) - math.lgamma(chosen + 1) - math.lgamma(pool - chosen + 1)
    return ratio > ways
