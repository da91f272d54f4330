"""How a set of nodes is judged: the objective that chooses among sets, and the tests for chance.

Of the candidates that are beyond chance, a self-sized query returns the one with the highest

    label evidence + a log(cohesion) - b log(leak) - c log(size) + d density^2 [neighbourhood]

The first term is a log-likelihood ratio, and the rest is a log prior over sets. *Cohesion* is the
share of the members' ties that stay inside, less those that any connected set has and those that
chance would give. *Leak* is the share that leaves. The last term favours the seeds' neighbourhood
as far as it is a clique. Without labels the prior picks the nearest tight group. The labels'
evidence grows with the size, so with labels a whole class can win. Labels in other flagged
clusters, which merely lie near, do not count.

A search tries very many sets, so the one that it picks always looks good. `edge_evidence` and
`run_evidence` hold whatever the search did.
"""

import math

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler, exact_kernel
from noisygraph.flow.memory import Record
from noisygraph.flow.sweep import conductance

# The weights a to d, in log-likelihood units. They were chosen on the problems of
# `bench/cluster_quality.py`, with other random draws.
_COHESION, _LEAK, _SIZE, _NEIGHBOURHOOD = 7.5, 1.6, 3.1, 6.0
_LEAST_COHESION = 1e-3  # stands for none, so that the labels can still tell two trees apart
# The search finds lucky sets among random flags. They gain about this much for each member, and for
# each connected piece, times (1 - base rate)^3: a lucky flag says less where flags are common. At a
# base rate of 0.35, flags that are 70% right give ten times as much for each member.
_MEMBER_LUCK, _PIECE_LUCK = 0.09, 2.2
_RARE = 0.1  # Under this base rate there are few flags to be lucky with, and the luck shrinks.
# A dense set stands on its own with this evidence from its labels, or with none if flags are rare.
_SOLID = 14.0
# A larger set than this may be one community of a class. If it stands apart, the search sees that
# from its many neighbours, and ends.
_SMALL = 50
# A part of a class sends this share of its cut to the rest of the class, give or take a few ties.
_ATTACHED, _FEW_TIES = 0.2, 3.0
# Beyond this share of the graph's volume, a low conductance describes the rest, not the set.
LARGEST_SHARE = 0.75
EDGE_EVIDENCE = 3.0  # At most one random graph in twenty has a set of this size that reaches this.
# No real graph is quite random, so a large share of any one shows a little structure. Unless the
# labels agree, each member past this many must therefore add one unit of evidence.
_LOCAL_SIZE = 200
LABEL_EVIDENCE = 7.0  # Random labels reach this log-likelihood ratio in one search in a hundred.
LEAST_RATE = 1e-6  # keeps the logarithms of rates finite


@exact_kernel
def judge(
    state: Record,
    new: Record,
    best: Record,
    nearest: bool,
    members: ndarray,
    nodes: ndarray,
    standing: ndarray,
    ties: ndarray,
) -> tuple[float, float]:
    """Fill in the `new` candidate, given its edges' evidence. Return what `measure_ties` does.

    The labels that count are those of the nodes that their ties place inside. A dense neighbourhood
    (`nearest`) has few sets to choose from, so there every member's own label counts.
    """
    if state.has_labels:
        count = total = 0.0
        is_small_group = nearest and new.edges > EDGE_EVIDENCE
        for i in range(state.n_given, len(nodes)):
            counts = standing[i].odds > 0 if is_small_group else standing[i].placed
            if counts and not np.isnan(nodes[i].score):
                count, total = count + 1, total + nodes[i].score
        new.labels = label_evidence(state, count, total, count_pieces(state, members, nodes, ties))
        new.rate = (total + state.base_rate) / (count + 1)
        if new.labels > best.labels and adds_others(state, new, best, nodes, standing, ties):
            new.labels = best.labels
    around = measure_ties(state, members, nodes, ties, new)
    new.objective = new.labels + log_prior(state, new.size, new.volume, new.cut, nearest)
    new.labelled = new.labels > LABEL_EVIDENCE
    new.dense = new.edges > EDGE_EVIDENCE + (0 if new.labelled else max(new.size - _LOCAL_SIZE, 0))
    # Labels that chose the members, or have no dense edges behind them, need a test of their own.
    if new.labelled and (nearest or not new.dense):
        new.labelled = run_evidence(state, nodes) > LABEL_EVIDENCE
    return around


@exact_kernel
def log_prior(state: Record, size: int, volume: float, cut: float, nearest: bool) -> float:
    """Return the objective without its first term. `nearest` marks the seeds' neighbourhood."""
    cohesion = 1 - (cut + 2 * (size - 1)) / volume - volume / state.n_entries
    density = min((volume - cut) / max(size * (size - 1), 1), 1.0)
    return (
        _COHESION * np.log(max(cohesion, _LEAST_COHESION))
        - _LEAK * np.log(max(cut, 1.0) / volume)
        - _SIZE * np.log(size)
        + _NEIGHBOURHOOD * density**2 * nearest
    )


@exact_kernel
def _divergence(a: float, b: float) -> float:
    """Return the Kullback-Leibler divergence between coins with chances a and b."""
    a, b = min(max(a, LEAST_RATE), 1 - LEAST_RATE), min(max(b, LEAST_RATE), 1 - LEAST_RATE)
    return a * np.log(a / b) + (1 - a) * np.log((1 - a) / (1 - b))


@exact_kernel
def label_evidence(state: Record, count: float, total: float, pieces: int) -> float:
    """Return the log-likelihood ratio of `count` scores that sum to `total`, less luck.

    This is the Bernoulli scan statistic against the base rate. It is 0 at least, because the labels
    may say nothing of this cluster.
    """
    base = state.base_rate
    mean = (total + base) / (count + 1)
    luck = (_MEMBER_LUCK * count + _PIECE_LUCK * pieces) * min(base / _RARE, 1.0) * (1 - base) ** 3
    return max(count * _divergence(mean, base) - luck, 0.0) if mean > base else 0.0


@exact_kernel
def _above_base(state: Record, count: float, total: float) -> float:
    """Return the log-likelihood ratio that some scores are higher than the base rate's sample."""
    base, sampled = state.base_rate, state.n_sampled
    if total <= base * count:
        return 0.0
    pooled = (total + sampled * base) / (count + sampled)
    return count * _divergence(total / count, pooled) + sampled * _divergence(base, pooled)


@exact_kernel
def run_evidence(state: Record, nodes: ndarray) -> float:
    """Return how far some run of the nodes met is flagged beyond chance.

    A label is unknown until its node is met, so random labels are independent draws in the order
    of meeting, however they steered the search. The runs tried grow geometrically, which keeps them
    few.
    """
    sums, n = np.zeros(len(nodes) + 1), 0
    for i in range(state.n_given, len(nodes)):
        if not np.isnan(nodes[i].score):
            sums[n + 1] = sums[n] + nodes[i].score
            n += 1
    best, start = 0.0, 0
    while start < n:
        length, count = max(4, start // 2), 0
        while count < n - start:
            count, length = min(length, n - start), length + length // 2
            best = max(best, _above_base(state, float(count), sums[start + count] - sums[start]))
        start = max(16, 2 * start)
    return best


@exact_kernel
def edge_evidence(state: Record, size: int, volume: float, cut: float, total: float) -> float:
    """Return minus the log of how many such sets a random graph would have at the seeds, or 0.

    The set's members have `volume` of the graph's `total` edge ends, and `cut` of them leave. By
    Stirling's formula, the configuration model gives one such set about the chance
    exp(-ratio) / sqrt(2 pi inside), where the ratio is that of a two-block model's likelihood. That
    is multiplied by the number of ways to choose the other members.
    """
    rest, inside = total - volume, (volume - cut) / 2
    if size < 2 or not 0 < volume <= LARGEST_SHARE * total or cut >= volume * rest / total:
        return 0.0
    ratio = inside * np.log(2 * inside * total / volume**2) + np.log(2 * np.pi * inside) / 2
    if cut > 0:
        ratio += cut * np.log(cut * total / (volume * rest))
    ratio += (rest - cut) / 2 * np.log((rest - cut) * total / rest**2)
    pool, chosen = state.n_nodes - state.n_seeds, size - state.n_seeds
    ways = math.lgamma(pool + 1) - math.lgamma(chosen + 1.0) - math.lgamma(pool - chosen + 1)
    return max(ratio - ways, 0.0)


@compiler("flow/sweep.py")
def check_edges(
    state: Record, members: ndarray, graph: tuple, nodes: ndarray, edges: ndarray
) -> tuple[float, float]:
    """Return the evidence from the edges of the open nodes `members`, and their conductance.

    Weights have any scale and any tail, so the test counts edges. It counts them all, and then
    only the heavy ones, for a cluster that shows in its weights alone.
    """
    indptr, _, weights, _ = graph
    outside = np.ones(len(nodes), np.uint8)
    for i in members:
        outside[i] = 0
    count = count_cut = heavy = heavy_cut = np.int64(0)
    volume = cut = 0.0
    for i in members:
        node = nodes[i]
        count, volume = count + node.count, volume + node.degree
        shift = np.uint64(indptr[node.row]) - np.uint64(node.start)
        for e in range(node.start, node.stop):
            weight, leaves = weights[np.uint64(e) + shift], np.int64(outside[edges[e].head])
            count_cut, cut = count_cut + leaves, cut + weight * leaves
            is_heavy = np.int64(weight > state.heavy)
            heavy, heavy_cut = heavy + is_heavy, heavy_cut + is_heavy * leaves
    of_all = edge_evidence(state, len(members), float(count), float(count_cut), state.n_entries)
    of_heavy = edge_evidence(state, len(members), float(heavy), float(heavy_cut), state.n_heavy)
    return max(of_all, of_heavy), conductance(cut, volume, state.volume)


@exact_kernel
def measure_ties(
    state: Record, members: ndarray, nodes: ndarray, ties: ndarray, candidate: Record
) -> tuple[float, float]:
    """Fill in a candidate's size, volume and cut.

    Return the evidence that the members' other neighbours are flagged above the base rate, and what
    it is expected to be against that if half of them were members.
    """
    inward = np.zeros(len(nodes), np.float32)
    volume = inside = count = total = 0.0
    for i in members:
        for e in range(nodes[i].start, nodes[i].stop):
            inward[ties[e].head] += ties[e].strength
    for i in members:
        volume, inside, inward[i] = volume + nodes[i].count, inside + inward[int(i)], 0.0
    for i in range(state.n_given, len(nodes)):
        if inward[i] > 0 and not np.isnan(nodes[i].score):
            count, total = count + 1, total + nodes[i].score
    candidate.size, candidate.volume, candidate.cut = len(members), volume, volume - inside
    power = count * _divergence(state.base_rate, (state.base_rate + candidate.rate) / 2)
    return _above_base(state, count, total), power


@exact_kernel
def choose_prefixes(state: Record, order: ndarray, nodes: ndarray, ties: ndarray) -> None:
    """Choose two prefixes of `order`: that of the highest prior, and that of the least cut.

    The second cut is taken over that of a random set, and a block starts from it.
    """
    inward, everything = np.zeros(len(nodes), np.float32), 0.0
    for i in order:
        everything += nodes[i].count
    # Earlier rounds have seen the short prefixes, with a fifth of the volume or less.
    least = everything / 5 if state.round > 1 else 0.0
    state.n_members = state.n_block = state.n_seeds
    best, tightest, volume, cut = -np.inf, -np.inf, 0.0, 0.0
    for k in range(len(order)):
        node = nodes[order[k]]
        volume, cut = volume + node.count, cut + node.count - 2 * inward[order[k]]
        if volume > LARGEST_SHARE * state.n_entries:
            break
        for e in range(node.start, node.stop):
            inward[ties[e].head] += ties[e].strength
        if k >= state.n_seeds and volume >= least:
            value = log_prior(state, k + 1, volume, cut, k < 0)
            if value > best:
                state.n_members, best = k + 1, value
            value = -cut / volume / (1 - volume / state.n_entries)
            if value > tightest:
                state.n_block, tightest = k + 1, value


@exact_kernel
def count_pieces(state: Record, members: ndarray, nodes: ndarray, ties: ndarray) -> int:
    """Count the connected pieces of the open nodes `members` that hold no seed."""
    unseen, stack = np.zeros(len(nodes), np.uint8), np.empty(len(members) + 1, np.int64)
    for i in members:
        unseen[i] = 1
    count = 0
    for first in members:
        if unseen[first]:
            stack[0], unseen[first], height, count = first, 0, 1, count + (first >= state.n_seeds)
            while height:
                height -= 1
                node = nodes[stack[height]]
                for e in range(node.start, node.stop):
                    head = stack[height] = ties[e].head
                    height, unseen[head] = height + (unseen[head] > 0), 0
    return count


@exact_kernel
def adds_others(
    state: Record, new: Record, best: Record, nodes: ndarray, standing: ndarray, ties: ndarray
) -> bool:
    """Tell whether the `new` candidate adds other flagged clusters to the `best` one.

    That is so if the best one is small and stands on its own, and too few of the ties that leave it
    lead to the added nodes, or to flagged nodes beyond their usual share.
    """
    is_solid = best.dense and (best.labels > _SOLID or state.base_rate < _RARE / 2)
    if not is_solid or best.size > _SMALL:
        return False
    added, taken, flagged, base = 0.0, 0.0, 0.0, state.base_rate
    for i in range(len(nodes)):
        if standing[i].best > 0:
            for e in range(nodes[i].start, nodes[i].stop):
                other, score = standing[ties[e].head], nodes[ties[e].head].score
                if other.best <= 0:
                    taken += ties[e].strength * (other.odds > 0)
                    flagged += 0.0 if np.isnan(score) else ties[e].strength * (score - base)
        elif standing[i].odds > 0:
            added += nodes[i].count
    by_chance = added / (state.n_entries - best.volume)
    needed = best.cut * (by_chance + _ATTACHED * min(added / best.volume, 1.0))
    is_loose = taken + _FEW_TIES < needed or flagged + _FEW_TIES < needed * (new.rate - base)
    return added > 0 and (taken == 0 or is_loose)
