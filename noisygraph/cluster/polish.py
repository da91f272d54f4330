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

from noisygraph.backends.jit import exact_kernel
from noisygraph.cluster.evidence import is_knit
from noisygraph.cluster.region import Region
from noisygraph.cluster.sweep import Shape, measure

_STEPS = 6  # New members are opened after half of them.
_SLOPE, _ANCHOR = 8.0, 3.0
_SMOOTHING, _SMOOTHING_STEPS = 45.0, 10
_LEAK = 0.35  # At 1 a closed node's unread edges all lead to the background; at 0 it has none.
_NEGLIGIBLE, _CERTAIN = -4.0, 1e6  # log odds
_NO_ANCHOR = np.empty(0)


@dataclass(frozen=True)
class Candidate:
    """Log odds for the first nodes of a region, and measures of the set where they are positive.

    `scan` is the Bernoulli scan statistic of the labels on the nodes that their neighbours place
    inside, so that no node votes for itself.
    """

    odds: ndarray
    members: ndarray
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

    def prefix(self, order: ndarray, size: int) -> Candidate:
        """Return the first `size` of the open nodes `order`, with log odds that fall along it."""
        odds = np.full(self.region.size, -_CERTAIN)
        odds[order] = np.arange(size - 0.5, size - len(order), -1) * (-_NEGLIGIBLE / size)
        return self._candidate(odds, order[:size], 0.0)

    def from_edges(self, members: ndarray) -> Candidate:
        """Polish the open nodes `members` by the block model's likelihood."""
        odds = np.full(self.region.size, -_CERTAIN)
        odds[members] = _CERTAIN
        return self._polish(odds, _NO_ANCHOR)

    def from_labels(self, support: ndarray) -> Candidate:
        """Polish the nodes whose smoothed label stands out, on the scale that `support` sets."""
        nodes, edges = self.region.nodes, self.region.edges
        odds, anchor = np.empty(len(nodes)), np.empty(len(nodes))
        _smooth(nodes, edges, support, self.n_given, self.rate, self.dispersion, odds, anchor)
        return self._polish(odds, anchor)

    def ranking(self, candidate: Candidate) -> ndarray:
        """Return the members and their neighbours, best first, less the seeds and outsiders."""
        region, edges = self.region, self.region.edges
        near = np.zeros(region.size, bool)
        near[candidate.members] = True
        near[edges["head"][near[edges["tail"]]]] = True
        others = self.n_given + near[self.n_given : len(candidate.odds)].nonzero()[0]
        # A closed hub is no near miss, and opening it could cost more than the whole search.
        small = region.nodes["count"][others] <= max(len(edges) // 20, 1000)
        others = others[small | (region.nodes["start"][others] >= 0)]
        return region.ranked(others, candidate.odds[others], above=-np.inf)[0]

    def attachment(self, old: Candidate, new: Candidate) -> float:
        """Return how firmly what `new` adds is tied to `old`: 0 as by chance, and about 1 at most.

        That is the share of `old`'s cut that the added nodes take up, or if it is more, their
        inward share over that of `old`'s own members.
        """
        region, held, (_, volume, cut, _) = self.region, old.members, old.shape
        added = np.setdiff1d(new.members, held, assume_unique=True)
        extra, joined = measure(region, added), measure(region, np.concatenate([held, added]))
        between = (cut + extra.cut - joined.cut) / 2
        if not (0 < cut < volume and extra.volume > 0):
            return 0.0
        taken = between / cut - extra.volume / (region.graph.volume - volume)
        inward = between / extra.volume - volume / region.graph.volume
        return max(taken, inward / (1 - cut / volume))

    def _polish(self, odds: ndarray, anchor: ndarray) -> Candidate:
        region, left = self.region, _STEPS
        graph = float(region.graph.n_nodes), region.graph.volume
        model = self.n_seeds, self.n_given, self.rate, self.dispersion, *graph
        while left:
            nodes, start = region.nodes, odds
            odds, members = np.empty(len(nodes)), np.empty(len(nodes), np.int64)
            left, scan, size, closed = _update(
                nodes, region.edges, model, start, anchor, left, odds, members
            )
            if closed:
                region.open(members[:size])
        return self._candidate(odds, members[:size], scan)

    def _candidate(self, odds: ndarray, members: ndarray, scan: float) -> Candidate:
        shape = measure(self.region, members)
        knit = is_knit(self.region.graph, shape, self.n_seeds)
        return Candidate(odds, members, shape, knit, scan)


@exact_kernel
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
        root[i], closed[i] = 1 / np.sqrt(nodes[i].degree), nodes[i].start < 0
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
    for k in range(len(support)):
        high = max(high, v[int(support[k])])
    for _ in range(10):
        above, count = 0.0, 0
        for k in range(len(support)):
            value = v[int(support[k])]
            above, count = above + value * (value > high / 2), count + (value > high / 2)
        high = above / count if count else high
    for i in range(n):
        q = min(max(v[i] / high, 1e-3), 1 - 1e-3)
        odds[i], anchor[i] = np.log(q / (1 - q)), _ANCHOR * (q - 0.5)


@exact_kernel
def _update(
    nodes: ndarray,
    edges: ndarray,
    model: tuple,
    start: ndarray,
    anchor: ndarray,
    left: int,
    odds: ndarray,
    members: ndarray,
) -> tuple[int, float, int, bool]:
    """Fill `odds` and `members` by `left` steps from `start`, or stop halfway to open members.

    Return the steps left, the scan statistic, the size, and whether a member is closed.
    """
    n_seeds, n_given, rate, dispersion, n_nodes, _ = model
    n, said = len(nodes), np.empty(len(nodes))
    for i in range(n):
        odds[i] = start[i] if i < len(start) else -_CERTAIN
    for i in range(n_given):
        odds[i] = _CERTAIN if i < n_seeds else -_CERTAIN
    size, closed, pause = 0, False, left - _STEPS // 2
    while True:
        share = _neighbours_say(nodes, edges, model, odds, len(anchor) == 0, said) / n_nodes
        placed = flagged = 0.0
        for i in range(n_given, n):
            if said[i] > 0 and not np.isnan(nodes[i].score):
                placed, flagged = placed + 1, flagged + nodes[i].score
        if left == 0 or (closed and left == pause):
            break
        # The mean scores inside and outside. Until there are members, expect a fair classifier.
        hope = rate + min(0.3 * np.sqrt(dispersion), 0.9 * (1 - rate))
        a = min(max((flagged + 2 * hope) / (placed + 2), rate), 1 - 0.01 * (1 - rate))
        b = max((rate - a * share) / (1 - share), rate / 4)
        no, yes = np.log((1 - a) / (1 - b)) / dispersion, np.log(a / b) / dispersion
        left, size, closed = left - 1, 0, False
        for i in range(n):
            if i >= n_given:
                score = nodes[i].score
                odds[i] = said[i] + (0.0 if np.isnan(score) else no + (yes - no) * score)
                if len(anchor):
                    odds[i] += anchor[i] if i < len(anchor) else -_ANCHOR / 2
            if odds[i] > 0:
                members[size], closed = i, closed | (nodes[i].start < 0)
                size += 1
    a = (flagged + rate) / (placed + 1)
    divergence = a * np.log(a / rate) + (1 - a) * np.log((1 - a) / (1 - rate))
    return left, placed * divergence if a > rate else 0.0, size, closed


@exact_kernel
def _neighbours_say(
    nodes: ndarray, edges: ndarray, model: tuple, odds: ndarray, exact: bool, said: ndarray
) -> float:
    """Fill `said` with the log odds from each node's inward share. Return the expected size."""
    n_nodes, total = model[4:]
    inward, q = np.zeros(len(nodes)), np.zeros(len(nodes))
    size = volume = inner = 0.0
    for i in range(len(nodes)):
        if odds[i] > _NEGLIGIBLE and nodes[i].start >= 0:
            q[i] = chance = 1 / (1 + np.exp(-odds[i]))
            size, volume = size + chance, volume + chance * nodes[i].degree
            for e in range(np.uint64(nodes[i].start), np.uint64(nodes[i].stop)):
                inward[edges[e].head] += chance * edges[e].weight
    for i in range(len(nodes)):
        inner += q[i] * inward[i]
    # The chances that an edge of a member, and of another node, ends inside.
    stay = min(max(inner / volume, 1e-3), 0.99)
    enter = min(max((volume - inner) / max(total - volume, 1e-9 * total), 1e-9), stay)
    for_edge, against_edge = np.log(stay / enter), np.log((1 - stay) / (1 - enter))
    size = min(size, 0.9 * n_nodes)
    prior = np.log(size / (n_nodes - size))
    for i in range(len(nodes)):
        f = inward[i] / nodes[i].degree
        said[i] = _SLOPE * (f - 0.5)
        if exact:
            said[i] = prior + nodes[i].count * (f * for_edge + (1 - f) * against_edge)
    return size
