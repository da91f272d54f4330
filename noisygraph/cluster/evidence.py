"""Whether a set of nodes is more than a random graph with random labels would give.

A search tries very many sets, so the one that it picks always looks good. `edge_evidence` and
`run_evidence` hold whatever the search did.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler, inner_kernel
from noisygraph.cluster.labels import LEAST_RATE, Background, spread_rows
from noisygraph.data.graph import Graph
from noisygraph.flow.region import Region
from noisygraph.flow.sweep import conductance

EDGE_EVIDENCE = 3.0  # At most one random graph in twenty has a set of this size that reaches this.
LABEL_EVIDENCE = 7.0  # Random labels reach this log-likelihood ratio in one search in a hundred.
# Beyond this share of the graph's volume, a low conductance describes the rest, not the set.
LARGEST_SHARE = 0.75
# A search finds lucky sets among random flags. They gain about this much for each member, times
# (1 - base rate)^3. Under the second rate there are few flags to be lucky with, and that shrinks.
_LUCK, _RARE = 0.09, 0.1
_HUB = 1000  # edges


class Totals(NamedTuple):
    """A graph's nodes and ends of edges, and how many of those have a weight over `heavy`."""

    n_nodes: int
    n_entries: int
    heavy: float
    n_heavy: float
    is_weighted: bool

    @classmethod
    def of(cls, graph: Graph) -> "Totals":
        """A weight is heavy above the geometric mean of a sample, which no outlier moves far."""
        n_entries = 2 * graph.n_edges
        logs = np.log(graph.stored.data[spread_rows(n_entries)]) if n_entries else np.zeros(1)
        middle = logs.mean() + 1e-9
        n_heavy = float((logs > middle).mean() * n_entries)
        is_weighted = bool(logs.any() or graph.volume != n_entries)
        return cls(graph.n_nodes, n_entries, float(np.exp(middle)), n_heavy, is_weighted)

    @property
    def mean_count(self) -> float:
        """The mean number of edges at a node."""
        return self.n_entries / self.n_nodes


class Significance(NamedTuple):
    """How far beyond chance a set is, as a log-likelihood ratio, and on what grounds."""

    strength: float
    grounds: tuple[str, ...]

    @classmethod
    def of(cls, edges: float, labels: float = 0.0) -> "Significance":
        """Count each kind of evidence that is enough by itself."""
        is_dense, is_flagged = edges > EDGE_EVIDENCE, labels > LABEL_EVIDENCE
        grounds = ("denser edges",) * is_dense + ("higher labels",) * is_flagged
        return cls((edges if is_dense else 0.0) + labels * is_flagged, grounds)

    @property
    def found(self) -> bool:
        return bool(self.grounds)

    @property
    def words(self) -> str:
        if not self.grounds:
            return "a random graph with random labels could look the same"
        return f"{' and '.join(self.grounds)} than chance would give"


def check_edges(
    region: Region, members: ndarray, n_seeds: int, totals: Totals
) -> tuple[float, float]:
    """Return the evidence from the edges of a region's open `members`, and their conductance.

    Weights have any scale and any tail, so the test counts edges. It counts them all, and then
    only the heavy ones, for a cluster that shows in its weights alone.
    """
    outside = np.empty(region.size, np.uint8)
    arrays = region.graph.arrays, region.memory.nodes, region.memory.edges
    count, cut, heavy, heavy_cut, volume, weight_cut = _count_edges(
        *arrays, members, outside, totals.heavy
    )
    choice = totals.n_nodes - n_seeds, len(members) - n_seeds
    of_all = edge_evidence(*choice, count, cut, totals.n_entries)
    of_heavy = edge_evidence(*choice, heavy, heavy_cut, totals.n_heavy)
    evidence = max(of_all, of_heavy) if len(members) > 1 else -math.inf
    return evidence, conductance(weight_cut, volume, region.graph.volume)


@compiler(allocates=False)
def _count_edges(
    graph: tuple, nodes: ndarray, edges: ndarray, members: ndarray, outside: ndarray, limit: float
) -> tuple:
    """Return the members' volume and cut: in edges, in edges over the `limit`, and in weight."""
    indptr, _, weights, _ = graph
    for i in range(len(outside)):
        outside[i] = 1
    for i in members:
        outside[i] = 0
    count = count_cut = heavy = heavy_cut = np.int64(0)
    volume = cut = 0.0
    for i in members:
        node = nodes[i]
        count, volume = count + node.count, volume + node.degree
        shift = np.uint64(indptr[node.row]) - np.uint64(node.start)
        for e in range(node.start, node.stop):
            weight = weights[np.uint64(e) + shift]
            leaves = np.int64(outside[edges[e].head])
            count_cut += leaves
            cut += weight * leaves
            is_heavy = np.int64(weight > limit)
            heavy += is_heavy
            heavy_cut += is_heavy * leaves
    return count, count_cut, heavy, heavy_cut, volume, cut


def edge_evidence(pool: int, chosen: int, volume: float, cut: float, total: float) -> float:
    """Return minus the log of how many such sets a random graph would have at the seeds.

    The set has `volume` of the graph's `total` edge ends, and `cut` of them leave. By Stirling's
    formula, the configuration model gives one such set about the chance
    exp(-ratio) / sqrt(2 pi inside), where the ratio is that of a two-block model's likelihood. That
    is multiplied by the number of ways to have `chosen` the other members from the `pool`.
    """
    rest = total - volume
    inside = (volume - cut) / 2
    if not 0 < volume <= LARGEST_SHARE * total or cut >= volume * rest / total:
        return -math.inf
    ratio = inside * math.log(2 * inside * total / volume**2) + math.log(2 * math.pi * inside) / 2
    if cut > 0:
        ratio += cut * math.log(cut * total / (volume * rest))
    ratio += (rest - cut) / 2 * math.log((rest - cut) * total / rest**2)
    ways = math.lgamma(pool + 1) - math.lgamma(chosen + 1) - math.lgamma(pool - chosen + 1)
    return ratio - ways


def closure_evidence(region: Region, n_seeds: int, totals: Totals) -> float:
    """Return minus the log of the chance of so many edges among the seeds' neighbours.

    That set is fixed before its edges are read, so no count of other sets is taken off. In the
    configuration model the number of edges is about Poisson.
    This opens the neighbours that are no hubs, and misses the edges between two hubs.
    """
    seed_edges = region.memory.edges[: region.nodes["stop"][:n_seeds].max()]
    near = np.unique(seed_edges["head"][seed_edges["head"] >= n_seeds])
    region.open(near[region.nodes["count"][near] < _HUB])
    nodes, edges = region.nodes, region.memory.edges[: region.state["n_edges"]]
    tails = edges["tail"]
    heads = edges["head"]
    is_near = np.zeros(len(nodes), bool)
    is_near[near] = True
    among = np.flatnonzero(is_near[tails] & is_near[heads])
    count = len(among) - np.count_nonzero(nodes["stop"][heads[among]]) // 2
    ends = nodes["count"][is_near] - 1.0
    expected = (ends.sum() ** 2 - ends @ ends) / (2 * totals.n_entries)
    if count <= expected:
        return 0.0
    return float(count * math.log(count / expected) - count + expected)


def label_evidence(scores: ndarray, base: float) -> float:
    """Return the log-likelihood ratio that the members' `scores` are above the `base`, less luck.

    This is the Bernoulli scan statistic. It is 0 at least, because the labels may say nothing of
    this cluster.
    """
    known = scores[scores == scores]
    mean = (float(known.sum()) + base) / (len(known) + 1)
    luck = _LUCK * min(base / _RARE, 1.0) * (1 - base) ** 3
    return max(len(known) * (_divergence(mean, base) - luck), 0.0) if mean > base else 0.0


def run_evidence(scores: ndarray, background: Background) -> float:
    """Return how far some run of the `scores`, in the order of meeting, is above the background.

    A label is unknown until its node is met, so random labels are independent draws in that order,
    however they steered the search.
    """
    sums = np.concatenate([[0], scores[scores == scores]]).cumsum()
    return _best_run(sums, float(background.rate), float(background.count))


@compiler(allocates=False)
def _best_run(sums: ndarray, base: float, sampled: float) -> float:
    """Try runs that grow geometrically, which keeps them few, against a sample of the `base`."""
    n, best, start = len(sums) - 1, 0.0, 0
    while start < n:
        length, count = max(4, start // 2), 0
        while count < n - start:
            count = min(length, n - start)
            length += length // 2
            total = sums[start + count] - sums[start]
            if total > base * count:
                pooled = (total + sampled * base) / (count + sampled)
                ratio = count * _divergence(total / count, pooled)
                best = max(best, ratio + sampled * _divergence(base, pooled))
        start = max(16, 2 * start)
    return best


@inner_kernel
def _divergence(a: float, b: float) -> float:
    """Return the Kullback-Leibler divergence between coins with chances a and b."""
    a, b = min(max(a, LEAST_RATE), 1 - LEAST_RATE), min(max(b, LEAST_RATE), 1 - LEAST_RATE)
    return a * math.log(a / b) + (1 - a) * math.log((1 - a) / (1 - b))
