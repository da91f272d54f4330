"""What the network sees: a node's ties into the likely members, and the state of the whole query.

Each node sends a few numbers along its edges, and hears their sums over its neighbours. A closed
node hears only its open neighbours. The first number is its *grade* q: its chance of membership
over the *level*, which is the chance of a typical member. So doubt about the whole group lowers the
level, and leaves the group's shape as clear as it was.

An edge counts by its *tie*: half of that is 1, and half is its weight over the mean weight at the
node that hears. So weights matter on any scale, but no single one decides, and a node's ties add up
to its edges.

Labels enter as their excess over the base rate, which is 0 for a gap. Nothing assumes that members
are the flagged side: the *gain* is the members' mean excess, and may be negative.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy import ndarray

from noisygraph.backends.jit import emit_multiply_add, emit_spread, fast_inner_kernel, inner_kernel
from noisygraph.flow.memory import Record, record_type

# What a node sends: q, q^2, q over its edges, its label's excess, that excess smoothed over the
# graph, the chance that a walk from it reaches a seed through members, whether it touches a seed,
# and 1.
GRADE, SQUARE, WALK, EXCESS, SMOOTH, REACH, NEAR, ONE = range(N_SIGNALS := 8)
# A node's `chance` and log `odds` of membership, and the `ties` into the members on which those
# rest, or -1 if it has not been scored. `reach` is its neighbours' mean REACH, `potential` is from
# the first diffusion, and `scale` turns its weights into ties.
BELIEF = record_type(f8="scale", f4="chance odds ties reach potential log_count labelled")
SUMMARY = record_type(
    # What is given: the seeds and the outsiders, the graph, the labels and the diffusion.
    i8="n_seeds n_given",
    b1="is_weighted",
    f8="n_nodes n_entries has_labels base_rate spread seed_excess low high unscored top_potential "
    # The sums of `foresee`.
    "by_grade grades grade_squares by_label label_squares "
    # The level and the sum of the chances, and what `summarise` works out for `describe`.
    "level expected "
    "size core seed_count gain if_flagged if_unflagged prior for_tie against_tie chance_tie "
    "open_chance_tie",
)
LEAST_SCORE = 1e-4  # keeps the log odds of the scores 0 and 1 finite
_FAINT = 1e-8  # A walk has at least this chance, which also keeps clear of slow, tiny numbers.
# A graph counts as at most this many times the size of the group, and a group as at most this many
# nodes. So larger ones look like the largest that the network has learnt from.
_VAST = 1000.0

_f = np.float32


@intrinsic
def _add_row(typing_context: Any, heard: Any, i: Any, tie: Any, sent: Any, j: Any) -> Any:
    """In a kernel, heard[i] += tie * sent[j], as one instruction on N_SIGNALS float32 numbers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(k: int) -> ir.Value:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            rows = builder.bitcast(data, ir.VectorType(ir.FloatType(), N_SIGNALS).as_pointer())
            return builder.gep(rows, [arguments[k + 1]])

        old, signals = builder.load(row(0), align=4), builder.load(row(3), align=4)
        factor = emit_spread(builder, arguments[2], N_SIGNALS)
        builder.store(emit_multiply_add(builder, factor, signals, old), row(0), align=4)

    return numba.void(heard, numba.int64, numba.float32, sent, numba.int64), emit


@fast_inner_kernel
def _log(x: float) -> float:
    """Return log x to within 0.006, from the bits of x > 0. The C library's is far slower."""
    bits = np.int64(_f(x).view(np.int32))
    fraction = (bits & 0x7FFFFF) / 2**23
    return np.log(2) * (bits / 2**23 - 127 + 0.346 * fraction * (1 - fraction))


@fast_inner_kernel
def _squash(x: float) -> float:
    """Keep small numbers as they are, and bring the largest down to 6."""
    return x / (1 + abs(x) / 6)


@inner_kernel
def introduce(
    summary: Record,
    first: int,
    nodes: ndarray,
    potentials: ndarray,
    beliefs: ndarray,
    sent: ndarray,
) -> None:
    """Prepare the nodes from `first` on, and put their scores on the scale of `labels.Scores`."""
    for i in range(first, len(nodes)):
        node, belief, is_seed = nodes[i], beliefs[i], 1.0 * (i < summary.n_seeds)
        if node.score != node.score:
            node.score = summary.unscored
        elif summary.low < summary.high:
            odds = np.log((node.score + LEAST_SCORE) / (1 - node.score + LEAST_SCORE))
            node.score = min(max((odds - summary.low) / (summary.high - summary.low), 0.0), 1.0)
        is_labelled = i >= summary.n_given and node.score == node.score
        belief.chance, belief.odds, belief.ties, belief.labelled = is_seed, 0, -1, is_labelled
        belief.scale, belief.log_count = node.count / node.degree / 2, _log(node.count + 1.0)
        belief.potential = np.sqrt(min(potentials[i] / summary.top_potential, 1.0))
        sent[i, GRADE] = sent[i, SQUARE] = sent[i, REACH] = is_seed
        sent[i, WALK], sent[i, NEAR], sent[i, ONE] = is_seed / max(node.count, 1.0), 0.0, 1.0
        sent[i, EXCESS] = sent[i, SMOOTH] = node.score - summary.base_rate if is_labelled else 0.0


@inner_kernel
def believe(odds: float, count: int, belief: Record, sent: ndarray, heard: ndarray) -> float:
    """Give a node new log odds, and pass on what it heard. Return how far its chance moved."""
    before, belief.chance = belief.chance, 1 / (1 + np.exp(-_f(odds)))
    belief.odds, belief.ties = odds, heard[GRADE]
    sent[SMOOTH] = (sent[EXCESS] + 2 * heard[SMOOTH]) / (1 + 2 * heard[ONE])
    belief.reach = heard[REACH] / count
    return abs(belief.chance - before)


@fast_inner_kernel
def grade(summary: Record, first: int, nodes: ndarray, beliefs: ndarray, sent: ndarray) -> None:
    """Turn the chances of the nodes from `first` on into signals. All of them set a new level."""
    if first == summary.n_given:
        total, squares, cubes = 1.0 * summary.n_seeds, 1e-3, 1e-4
        for i in range(first, len(nodes)):
            p = beliefs[i].chance
            total, squares, cubes = total + p, squares + p * p, cubes + p * p * p
        summary.expected, summary.level = total, cubes / squares
    for i in range(first, len(nodes)):
        q = min(beliefs[i].chance / summary.level, 1.0)
        sent[i, GRADE], sent[i, SQUARE], sent[i, WALK] = q, q * q, q / nodes[i].count
        sent[i, REACH] = q * beliefs[i].reach + _FAINT


@inner_kernel
def tell(
    summary: Record,
    first: int,
    n_met: int,
    edges: ndarray,
    beliefs: ndarray,
    sent: ndarray,
    heard: ndarray,
) -> None:
    """Let the nodes from `first` to `n_met` hear the tails of those `edges` that lead to them."""
    for i in range(first, n_met):
        for signal in range(N_SIGNALS):
            heard[i, signal] = 0
    is_weighted = summary.is_weighted
    for e in range(len(edges)):
        edge = edges[e]
        tie = 0.5 + edge.flow * beliefs[edge.head].scale if is_weighted else 1.0
        _add_row(heard, np.int64(edge.head), _f(tie), sent, np.int64(edge.tail))


@inner_kernel
def listen(nodes: ndarray, edges: ndarray, beliefs: ndarray, sent: ndarray, heard: ndarray) -> None:
    """Let each open node hear all its neighbours, in the place of what it was told."""
    for i in range(len(nodes)):
        if nodes[i].stop:
            scale = beliefs[i].scale
            for signal in range(N_SIGNALS):
                heard[i, signal] = 0
            for e in range(nodes[i].start, nodes[i].stop):
                _add_row(heard, i, _f(0.5 + edges[e].flow * scale), sent, np.int64(edges[e].head))


@inner_kernel
def foresee(
    summary: Record, first: int, n_met: int, beliefs: ndarray, sent: ndarray, heard: ndarray
) -> None:
    """Note how well some new nodes' labels were foretold by the neighbours that led to them.

    The members' labels flatter them, since labels chose the members. These sums are free of that:
    with random labels they stay near 0, whatever the search does.
    """
    for i in range(first, n_met):
        share = beliefs[i].labelled / (heard[i, ONE] + 1e-6)
        q, label = heard[i, GRADE] * share, heard[i, EXCESS] * share
        summary.by_grade += q * sent[i, EXCESS]
        summary.grades += q
        summary.grade_squares += q * q
        summary.by_label += label * sent[i, EXCESS]
        summary.label_squares += label * label


@inner_kernel
def summarise(
    summary: Record, nodes: ndarray, beliefs: ndarray, sent: ndarray, heard: ndarray, x: ndarray
) -> None:
    """Fill in the query's features `x`, and the parts of the `summary` that follow the beliefs.

    Means over the members weigh a node by q^2, or else a haze of unlikely nodes would drown them.
    """
    size = core = volume = open_volume = n_open = labelled = excess = met = met_excess = 0.0
    opened = edges = inside = log_counts = rim = rim_excess = 0.0
    near = near_ties = near_excess = near_grade = 0.0
    for i in range(len(nodes)):
        q, square, ties, own = sent[i, GRADE], sent[i, SQUARE], heard[i, GRADE], sent[i, EXCESS]
        has_label, count = beliefs[i].labelled, nodes[i].count
        size, core, volume = size + q, core + square, volume + q * count
        labelled, excess = labelled + square * has_label, excess + square * own
        met, met_excess = met + has_label, met_excess + own
        beside = (1 - q) * min(heard[i, SQUARE], _f(1))
        rim, rim_excess = rim + beside * has_label, rim_excess + beside * own
        if nodes[i].stop:
            n_open, opened, open_volume = n_open + 1, opened + square, open_volume + q * count
            edges, inside = edges + square * count, inside + square * ties
            log_counts += square * beliefs[i].log_count
        if sent[i, NEAR]:
            near, near_ties = near + 1, near_ties + heard[i, NEAR]
            near_excess, near_grade = near_excess + own, near_grade + q
    seed_count = seed_ties = 0.0
    for i in range(summary.n_seeds):
        seed_count, seed_ties = seed_count + nodes[i].count, seed_ties + heard[i, GRADE]

    base, spread, gain = summary.base_rate, summary.spread, excess / (labelled + 1)
    rest = min(max(summary.n_nodes - size, 1.0), _VAST * size)
    n_entries = min(summary.n_entries, _VAST * volume)
    # The mean labels inside and outside, and the chances that an edge from each ends inside.
    rate = min(max(base + gain, 0.02), 0.98)
    rate_outside = min(max(base - gain * core / rest, base / 4), (3 + base) / 4)
    stay = min(max(inside / edges, 0.01), 0.99)
    enter = min(max(open_volume * (1 - stay) / max(n_entries - open_volume, 1.0), 1e-9), stay)
    summary.size, summary.core, summary.seed_count, summary.gain = size, core, seed_count, gain
    summary.if_flagged = summary.has_labels * _log(rate / rate_outside)
    summary.if_unflagged = summary.has_labels * _log((1 - rate) / (1 - rate_outside))
    summary.for_tie, summary.against_tie = _log(stay / enter), _log((1 - stay) / (1 - enter))
    summary.prior = _log(size / rest)
    summary.chance_tie, summary.open_chance_tie = volume / n_entries, open_volume / n_entries

    # The group: its size, how much of it is open, and how tight it is.
    shrink = min(_VAST / core, 1.0)
    x[0], x[1], x[2] = _log(core * shrink), _log(size * shrink), _log(n_open * shrink)
    x[3] = opened / core
    x[4], x[5], x[6] = stay, min(inside / opened / core, 2.0), _log(inside / opened + 0.1)
    x[7], x[8] = np.sqrt(open_volume / n_entries), log_counts / opened
    x[9], x[10] = _log(summary.for_tie + 1), _log(summary.level / (1.01 - summary.level))
    # What a member's edges say for the group under a block model, less the cost of naming it.
    for_group = (stay * summary.for_tie + (1 - stay) * summary.against_tie) * edges / opened / 2
    x[32], x[33] = _squash(for_group + summary.prior), summary.level
    # The seeds: how well they are tied to the group, and their neighbours to each other.
    x[11], x[12] = _log(1.0 * summary.n_seeds), _log(seed_count / summary.n_seeds + 1)
    x[13], x[14] = seed_ties / seed_count, _log(seed_ties / summary.n_seeds + 0.1)
    x[15], x[16] = near_grade / (near + 1), np.sqrt(near_ties / (near * (near - 1) + 1))
    # The labels: in the graph, at the seeds, in and around the group, and as they were foretold.
    x[17], x[18], x[19], x[20] = summary.has_labels, base, _log(base + 1e-3), spread
    x[21], x[22], x[23] = met / len(nodes), summary.seed_excess, near_excess / (near + 1)
    x[24], x[25] = gain, rim_excess / (rim + 1)
    x[26] = summary.by_grade / (summary.grades + 1)
    x[27] = summary.by_label / (summary.label_squares + 5)
    x[28] = _squash(rim_excess / spread / np.sqrt(rim + 1))
    x[29] = _squash(met_excess / spread / np.sqrt(met + 1))
    x[30] = _squash(summary.by_grade / spread / np.sqrt(summary.grade_squares + 1))
    x[31] = _squash(summary.by_label / spread / np.sqrt(summary.label_squares + 1))


@fast_inner_kernel
def describe(
    summary: Record, node: Record, belief: Record, sent: ndarray, heard: ndarray, x: ndarray
) -> None:
    """Fill in the features `x` of one node, from its own row of `sent` and of `heard`."""
    ties, per_edge, per_heard = heard[GRADE], 1 / node.count, 1 / (heard[ONE] + 0.5)
    # The node itself, and what was last believed of it.
    is_scored = belief.ties >= 0
    x[0], x[1], x[2] = is_scored, belief.odds, sent[GRADE]
    x[3], x[4], x[5] = node.stop > 0, belief.log_count, heard[ONE] * per_edge
    # Its ties into the group: as they are, under a block model, and against a random graph.
    x[6], x[7], x[8] = ties * per_edge, ties * per_heard, _log(ties + 0.02)
    x[9] = np.sqrt(min(heard[SQUARE] / max(summary.core - sent[SQUARE], 1.0), 1.0))
    x[10], x[11] = heard[SQUARE] / (ties + 1e-3), _log(heard[WALK] + 1e-3)
    lost = node.count - ties
    x[12] = _squash(summary.prior + summary.for_tie * ties + summary.against_tie * lost)
    expected = node.count * (summary.chance_tie if node.stop else summary.open_chance_tie)
    x[13] = _squash((ties - expected) / np.sqrt((expected + 0.25) * summary.core / summary.size))
    # How near it is to the seeds.
    x[14], x[15], x[16] = belief.potential, sent[NEAR], _log(heard[REACH] * per_edge + _FAINT)
    x[17], x[18] = heard[NEAR] * per_edge, min(heard[NEAR] / summary.seed_count, 1.0)
    # Its label, and the labels around it.
    score, gain = sent[EXCESS] + summary.base_rate, summary.gain
    by_label = summary.if_flagged * score + summary.if_unflagged * (1 - score)
    x[19], x[20] = sent[EXCESS], by_label * belief.labelled
    x[21], x[22] = heard[EXCESS] * per_heard, heard[SMOOTH] * per_heard
    x[23] = x[22] * gain / (gain * gain + 0.02)
