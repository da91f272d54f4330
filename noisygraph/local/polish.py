"""Turning a rough set into a cluster, by what each node's label and neighbours say of it.

A candidate is the log odds of membership for each node of a region; its members are those above 0.
With q the chance of membership, a node's inward share is f_i = sum_j w_ij q_j / d_i. A step sets

    log odds = what f_i says + what the label says + an anchor.

Two readings of f suit two kinds of graph. Where edges are independent, as in a block model, the
exact likelihood ratio separates members even if most of their edges leave. On real graphs that is
far too sure of itself, and a fixed slope about f = 1/2 does better. It is anchored to the smoothed
labels, or it would creep into the next community.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from noisygraph.jit import kernel
from noisygraph.local.evidence import is_knit
from noisygraph.local.region import Region
from noisygraph.local.sweep import Shape, measure

_ROUNDS, _STEPS = 2, 3  # New members are opened between rounds.
_SLOPE, _ANCHOR = 8.0, 3.0
_SMOOTHING, _SMOOTHING_STEPS = 45.0, 10
_LEAK = 0.35  # At 1 a closed node's unread edges all lead to the background; at 0 it has none.
_NEGLIGIBLE, _CERTAIN = -4.0, 1e6  # log odds


@dataclass(frozen=True)
class Candidate:
    """Log odds for the first nodes of a region, and measures of the set where they are positive.

    `scan` is the Bernoulli scan statistic of the labels on the nodes that their neighbours place
    inside, so that no node votes for itself.
    """

    odds: ndarray
    shape: Shape
    knit: bool
    scan: float


@dataclass
class Polisher:
    """Makes candidates in a region that starts with `n_seeds` members, and then known outsiders.

    `rate` and `dispersion` describe the labels, as in `evidence`.
    """

    region: Region
    n_seeds: int
    n_given: int
    rate: float = 0.5
    dispersion: float = 1.0

    def prefix(self, order: ndarray, size: int) -> ndarray:
        """Return log odds that fall along `order`, and are positive for its first `size` nodes."""
        odds = np.full(self.region.size, -_CERTAIN)
        odds[order] = np.arange(size - 0.5, size - len(order), -1) * (-_NEGLIGIBLE / size)
        return odds

    def candidate(self, odds: ndarray, scan: float = 0.0) -> Candidate:
        """Return the candidate that has these log odds."""
        shape = measure(self.region, _members(odds))
        return Candidate(odds, shape, is_knit(self.region.graph, shape, self.n_seeds), scan)

    def from_edges(self, odds: ndarray) -> Candidate:
        """Polish the set where `odds` is positive by the block model's likelihood."""
        return self._polish(np.copysign(_CERTAIN, odds), np.empty(0))

    def from_labels(self, support: ndarray) -> Candidate:
        """Polish the nodes whose smoothed label stands out, on the scale that `support` sets."""
        nodes, edges = self.region.nodes, self.region.edges
        odds, anchor = np.empty(len(nodes)), np.empty(len(nodes))
        _smooth(nodes, edges, support, self.n_given, self.rate, self.dispersion, odds, anchor)
        return self._polish(odds, anchor)

    def ranking(self, candidate: Candidate) -> ndarray:
        """Return the nodes that the candidate rates, best first, less the seeds and outsiders."""
        odds = candidate.odds[self.n_given :]
        return self.region.ranked(self.n_given + np.arange(len(odds)), odds, above=-_CERTAIN)[0]

    def attachment(self, old: Candidate, new: Candidate) -> float:
        """Return the share of `old`'s cut that leads to what `new` adds, beyond that by chance."""
        region, held, (_, volume, cut, _) = self.region, _members(old.odds), old.shape
        added = np.setdiff1d(_members(new.odds), held, assume_unique=True)
        extra, joined = measure(region, added), measure(region, np.concatenate([held, added]))
        between = (cut + extra.cut - joined.cut) / 2
        return between / cut - extra.volume / (region.graph.volume - volume) if cut > 0 else 0.0

    def _polish(self, odds: ndarray, anchor: ndarray) -> Candidate:
        region = self.region
        graph = float(region.graph.n_nodes), region.graph.volume
        given, labels = (self.n_seeds, self.n_given), (self.rate, self.dispersion)
        for turn in range(_ROUNDS):
            if turn:
                region.open(_members(odds))
            start, odds = odds, np.empty(region.size)
            scan = _update(region.nodes, region.edges, start, anchor, given, labels, graph, odds)
        return self.candidate(odds, scan)


def _members(odds: ndarray) -> ndarray:
    return (odds > 0).nonzero()[0]


@kernel
def _smooth(
    nodes: ndarray,
    edges: ndarray,
    support: ndarray,
    n_given: int,
    rate: float,
    dispersion: float,
    odds: ndarray,
    anchor: ndarray,
) -> None:
    """Fill `odds` and `anchor` from v = (I + c L)^-1 (score - rate), by a few Jacobi steps.

    L is the Laplacian of the weights w_ij / sqrt(d_i d_j). Members and the rest are split by
    two-means on the support, with the rest held at v = 0. Then q = v over the members' mean.
    """
    n = len(nodes)
    signal, root, closed = np.zeros(n), np.empty(n), np.empty(n)
    total, seen, weights = np.zeros(n), np.zeros(n), np.empty(len(edges))
    for i in range(n):
        root[i], closed[i] = nodes[i].degree ** -0.5, nodes[i].start < 0
        if not np.isnan(nodes[i].score):  # A given 1 or 0 must not dwarf timid scores.
            signal[i] = (nodes[i].score - rate) * (np.sqrt(dispersion) if i < n_given else 1.0)
    # An edge between open nodes is listed twice, and each entry carries both directions.
    for e in range(len(edges)):
        i, j = edges[e].tail, edges[e].head
        weights[e] = w = edges[e].weight * root[i] * root[j] * _SMOOTHING * (1 + closed[j]) / 2
        total[i] += w
        total[j] += w
        seen[j] += edges[e].weight
    v, inflow = signal.copy(), np.empty(n)
    for i in range(n):
        unread = nodes[i].degree / seen[i] if closed[i] and seen[i] > 0 else 1.0
        total[i] = 1 / (1 + total[i] * unread**_LEAK)
    for _ in range(_SMOOTHING_STEPS):
        for i in range(n):
            inflow[i] = signal[i]
        for e in range(len(edges)):
            i, j = edges[e].tail, edges[e].head
            inflow[i] += weights[e] * v[j]
            inflow[j] += weights[e] * v[i]
        for i in range(n):
            v[i] = inflow[i] * total[i]

    high = 1e-12
    for i in support:
        high = max(high, v[i])
    for _ in range(10):
        above, count = 0.0, 0
        for i in support:
            above, count = above + v[i] * (v[i] > high / 2), count + (v[i] > high / 2)
        high = above / count if count else high
    for i in range(n):
        q = min(max(v[i] / high, 1e-3), 1 - 1e-3)
        odds[i], anchor[i] = np.log(q / (1 - q)), _ANCHOR * (q - 0.5)


@kernel
def _update(
    nodes: ndarray,
    edges: ndarray,
    start: ndarray,
    anchor: ndarray,
    given: tuple,
    labels: tuple,
    graph: tuple,
    odds: ndarray,
) -> float:
    """Fill `odds` by a few steps from `start`, and return their scan statistic.

    With no anchor, f is read by the block model.
    """
    (n_seeds, n_given), (rate, dispersion), (n_nodes, total) = given, labels, graph
    n, exact = len(nodes), len(anchor) == 0
    inward, said = np.empty(n), np.empty(n)
    for i in range(n):
        odds[i] = start[i] if i < len(start) else -_CERTAIN
    for step in range(_STEPS + 1):
        for i in range(n_given):
            odds[i] = _CERTAIN if i < n_seeds else -_CERTAIN
        for i in range(n):
            inward[i] = said[i] = 0.0
        size = volume = inner = 0.0
        for i in range(n):
            if odds[i] > _NEGLIGIBLE and nodes[i].start >= 0:
                said[i] = q = 1 / (1 + np.exp(-odds[i]))
                size, volume = size + q, volume + q * nodes[i].degree
                for e in range(np.uint64(nodes[i].start), np.uint64(nodes[i].stop)):
                    inward[edges[e].head] += q * edges[e].weight
        for i in range(n):
            inner += said[i] * inward[i]

        # The chances that an edge of a member, and of another node, ends inside.
        stay = min(max(inner / volume, 1e-3), 0.99)
        enter = min(max((volume - inner) / max(total - volume, 1e-9 * total), 1e-9), stay)
        for_edge, against_edge = np.log(stay / enter), np.log((1 - stay) / (1 - enter))
        share = min(size / n_nodes, 0.9)
        prior, placed, flagged = np.log(share / (1 - share)), 0.0, 0.0
        for i in range(n_given, n):
            f = inward[i] / nodes[i].degree
            said[i] = _SLOPE * (f - 0.5)
            if exact:
                said[i] = prior + nodes[i].count * (f * for_edge + (1 - f) * against_edge)
            if said[i] > 0 and not np.isnan(nodes[i].score):
                placed, flagged = placed + 1, flagged + nodes[i].score
        if step == _STEPS:
            break

        # The mean scores inside and outside. Until there are members, expect a fair classifier.
        hope = rate + min(0.3 * np.sqrt(dispersion), 0.9 * (1 - rate))
        a = min(max((flagged + 2 * hope) / (placed + 2), rate), 1 - 0.01 * (1 - rate))
        b = max((rate - a * share) / (1 - share), rate / 4)
        no, yes = np.log((1 - a) / (1 - b)) / dispersion, np.log(a / b) / dispersion
        for i in range(n_given, n):
            odds[i], score = said[i], nodes[i].score
            if not np.isnan(score):
                odds[i] += no + (yes - no) * score
            if not exact:
                odds[i] += anchor[i] if i < len(anchor) else -_ANCHOR / 2
    a = (flagged + rate) / (placed + 1)
    divergence = a * np.log(a / rate) + (1 - a) * np.log((1 - a) / (1 - rate))
    return placed * divergence if a > rate else 0.0
