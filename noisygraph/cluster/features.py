"""What the network sees: the state of the whole query, and one node's place in it.

The weights were fitted to these numbers in this order, so any change needs `bench/cluster_train.py`
to be run again. Nothing assumes that members are the flagged side: the *gain* is the mean excess of
their labels, and may be negative.
"""

from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from noisygraph.backends.jit import fast_inner_kernel, inner_kernel
from noisygraph.cluster import signals
from noisygraph.cluster.signals import EXCESS, GRADE, NEAR, ONE, REACH, SMOOTH, SQUARE, WALK, log
from noisygraph.flow.memory import Record

# A graph counts as at most this many times the size of the group, and a group as at most this many
# nodes. So larger ones look like the largest that the network has learnt from.
_VAST = 1000.0


@inner_kernel
def of_query(
    summary: Record, nodes: ndarray, beliefs: ndarray, messages: ndarray, sums: ndarray, x: ndarray
) -> None:
    """Fill in the query's features `x`, and the parts of the `summary` that `of_node` needs.

    Means over the members weigh a node by q^2, or else a haze of unlikely nodes would drown them.
    The *rim* is the other nodes that touch members, and those that touch a seed are *near*.
    """
    size = core = volume = open_volume = n_open = labelled = excess = met = met_excess = 0.0
    opened = edges = inside = log_counts = rim = rim_excess = 0.0
    near = near_ties = near_excess = near_grade = 0.0
    all_edges = agreement = pairs = tied = tied_excess = 0.0
    smooth_inside = smooth_squares = smooth_excess = 0.0
    for i in range(len(nodes)):
        q, square, own = messages[i, GRADE], messages[i, SQUARE], messages[i, EXCESS]
        ties = sums[i, GRADE]
        has_label, count = beliefs[i].labelled, nodes[i].count
        size += q
        core += square
        volume += q * count
        labelled, excess = labelled + square * has_label, excess + square * own
        met, met_excess = met + has_label, met_excess + own
        beside = (1 - q) * min(sums[i, SQUARE], 1.0)
        rim, rim_excess = rim + beside * has_label, rim_excess + beside * own
        tie_weight = ties * ties * beliefs[i].per_edge
        tied, tied_excess = tied + tie_weight * has_label, tied_excess + tie_weight * own
        agreement, pairs = agreement + own * sums[i, EXCESS], pairs + has_label * sums[i, ONE]
        if nodes[i].stop:
            smooth = sums[i, SMOOTH] * beliefs[i].per_edge
            smooth_inside += square * smooth
            smooth_squares += smooth * smooth
            all_edges += count
            smooth_excess += smooth * own
            n_open += 1
            opened += square
            open_volume += q * count
            edges, inside = edges + square * count, inside + square * ties
            log_counts += square * beliefs[i].log_count
        if messages[i, NEAR]:
            near += 1
            near_ties += sums[i, NEAR]
            near_excess, near_grade = near_excess + own, near_grade + q
    seed_count = seed_ties = 0.0
    for i in range(summary.n_seeds):
        seed_count += nodes[i].count
        seed_ties += sums[i, GRADE]

    base, spread, gain = summary.base_rate, summary.spread, excess / (labelled + 1)
    rest = min(max(summary.n_nodes - size, 1.0), _VAST * size)
    n_entries = min(summary.n_entries, _VAST * volume)
    # The mean labels inside and outside, and the chances that an edge from each ends inside.
    rate = min(max(base + gain, 0.02), 0.98)
    rate_outside = min(max(base - gain * core / rest, base / 4), (3 + base) / 4)
    stay = min(max(inside / edges, 0.01), 0.99)
    enter = min(max(open_volume * (1 - stay) / max(n_entries - open_volume, 1.0), 1e-9), stay)
    growth = log(size / summary.size) if summary.size else 0.0
    summary.size, summary.core, summary.seed_count, summary.gain = size, core, seed_count, gain
    summary.if_flagged = summary.has_labels * log(rate / rate_outside)
    summary.if_unflagged = summary.has_labels * log((1 - rate) / (1 - rate_outside))
    summary.for_tie = log(stay / enter)
    summary.against_tie = log((1 - stay) / (1 - enter))
    summary.prior = log(size / rest)
    summary.chance_tie, summary.open_chance_tie = volume / n_entries, open_volume / n_entries

    shrink = min(_VAST / core, 1.0)
    level = summary.level
    ties_inside = inside / opened
    sizes = log(core * shrink), log(size * shrink), log(n_open * shrink), opened / core
    cohesion = stay, min(ties_inside / core, 2.0), log(ties_inside + 0.1)
    setting = np.sqrt(open_volume / n_entries), log_counts / opened, log(summary.for_tie + 1)
    group = (*sizes, *cohesion, *setting, log(level / (1.01 - level)))

    seeds = log(1.0 * summary.n_seeds), log(seed_count / summary.n_seeds + 1)
    attachment = seed_ties / seed_count, log(seed_ties / summary.n_seeds + 0.1)
    neighbours = near_grade / (near + 1), np.sqrt(near_ties / (near * (near - 1) + 1))

    labels = summary.has_labels, base, log(base + 1e-3), spread, met / len(nodes)
    excesses = summary.seed_excess, near_excess / (near + 1), gain, rim_excess / (rim + 1)
    foretold = (
        summary.by_grade / (summary.grades + 1),
        summary.by_label / (summary.label_squares + 5),
    )
    z_scores = (
        _z_score(rim_excess / spread, rim),
        _z_score(met_excess / spread, met),
        _z_score(summary.by_grade / spread, summary.grade_squares),
        _z_score(summary.by_label / spread, summary.label_squares),
    )
    # What a member's edges say for the group under a block model, less the cost of naming it.
    per_edge = stay * summary.for_tie + (1 - stay) * summary.against_tie
    support = _squash(per_edge * edges / opened / 2 + summary.prior), level

    # How far the group stands out of a random graph, and how the search is going.
    chance = min(summary.chance_tie, 0.99)
    contrast = _squash((stay - chance) / (1 - chance) * np.sqrt(edges / opened))
    search = contrast, np.sqrt(min(all_edges / n_entries, 1.0)), _squash(3 * growth)
    # How well the labels agree with their smoothed values, and along the edges.
    summary.smooth_scale = scale = 1 / (np.sqrt(smooth_squares / n_open) + 0.01 * spread)
    smoothed = (
        log(scale * spread),
        _squash(smooth_inside / opened * scale),
        _squash(smooth_excess / n_open * scale / spread),
    )
    alike = agreement / spread**2
    agreeing = (
        _squash(10 * alike / (pairs + 20)),
        _z_score(alike / 2, pairs),
        tied_excess / (tied + 1),
        _z_score(tied_excess / spread, tied),
    )
    of_labels = (*labels, *excesses, *foretold, *z_scores)
    _store(x, group, seeds, attachment, neighbours, of_labels, support, search, smoothed, agreeing)


@fast_inner_kernel
def of_node(
    summary: Record, node: Record, belief: Record, messages: ndarray, sums: ndarray, x: ndarray
) -> None:
    """Fill in the features `x` of one node, from its own row of `messages` and of `sums`."""
    ties = sums[GRADE]
    per_edge = belief.per_edge
    per_sender = 1 / (sums[ONE] + 0.5)
    last = belief.ties >= 0, belief.odds, messages[GRADE]
    itself = node.stop > 0, belief.log_count, sums[ONE] * per_edge

    shares = ties * per_edge, ties * per_sender, log(ties + 0.02)
    touched = np.sqrt(min(sums[SQUARE] / max(summary.core - messages[SQUARE], 1.0), 1.0))
    members = touched, sums[SQUARE] / (ties + 1e-3), log(sums[WALK] + 1e-3)
    # Its ties as log odds under a block model, and as a z-score against a random graph.
    odds = summary.prior + summary.for_tie * ties + summary.against_tie * (node.count - ties)
    expected = node.count * (summary.chance_tie if node.stop else summary.open_chance_tie)
    variance = (expected + 0.25) * summary.core / summary.size
    models = _squash(odds), _squash((ties - expected) / np.sqrt(variance))

    nearness = belief.potential, messages[NEAR], log(sums[REACH] * per_edge + signals.FAINT)
    shared = sums[NEAR] * per_edge, min(sums[NEAR] / summary.seed_count, 1.0)

    score = messages[EXCESS] + summary.base_rate
    gain = summary.gain
    smooth = sums[SMOOTH] * per_sender
    by_label = summary.if_flagged * score + summary.if_unflagged * (1 - score)
    label = messages[EXCESS], by_label * belief.labelled
    around = sums[EXCESS] * per_sender, smooth, smooth * gain / (gain * gain + 0.02)
    scaled = (
        _squash(sums[EXCESS] * np.sqrt(per_sender) / summary.spread),
        _squash(smooth * summary.smooth_scale),
    )
    others = (
        log(max(node.count - ties, 0.0) + 0.5),
        _squash((ties * per_edge - summary.chance_tie) * summary.for_tie),
    )
    of_edges = (*shares, *members, *models, *nearness, *shared)
    _store(x, last, itself, of_edges, label, around, scaled, others)


@inner_kernel
def _z_score(total: float, variance: float) -> float:
    return _squash(total / np.sqrt(variance + 1))


@fast_inner_kernel
def _squash(x: float) -> float:
    """Keep small numbers as they are, and bring the largest down to 6."""
    return x / (1 + abs(x) / 6)


@intrinsic
def _store(typing_context: Any, x: Any, *groups: Any) -> Any:
    """In a kernel, fill the start of the float32 vector x with the numbers of some tuples."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(x)(context, builder, arguments[0]).data
        parts = cgutils.unpack_tuple(builder, arguments[1])
        numbers = [number for part in parts for number in cgutils.unpack_tuple(builder, part)]
        kinds = [kind for group in groups for kind in group]
        for k, (number, kind) in enumerate(zip(numbers, kinds, strict=True)):
            number = context.cast(builder, number, kind, numba.float32)
            builder.store(number, cgutils.gep_inbounds(builder, data, k))

    return numba.void(x, numba.types.StarArgTuple(groups)), emit
