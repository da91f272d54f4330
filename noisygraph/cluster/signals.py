"""Message passing in a region, from which `features` are made.

Each node sends a few `messages` along its edges, and gets their `sums` over its neighbours, which
for a closed node are only the open ones. The first message is its *grade* q: its chance of
membership over the *level*, which is the chance of a typical member. So doubt about the whole group
lowers the level, and leaves the group's shape as clear as it was.

An edge counts by its *tie*: half of that is 1, and half is its weight over the mean weight at the
receiving node. So weights matter on any scale, but no single one decides, and a node's ties add up
to its edges.

Labels enter as their *excess* over the base rate, which is 0 for a gap.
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
# rest, or -1 if it has not been scored. `potential` is from the first diffusion, and `scale`
# turns its weights into ties.
BELIEF = record_type(f8="scale", f4="chance odds ties per_edge potential log_count labelled")
SUMMARY = record_type(
    # What is given: the seeds and the outsiders, the graph, the labels and the diffusion.
    i8="n_seeds n_given",
    b1="is_weighted",
    f8="n_nodes n_entries has_labels base_rate spread seed_excess low high unscored top_potential "
    # The sums of `tally_new_labels`.
    "by_grade grades grade_squares by_label label_squares "
    # The level and the sum of the chances, and what `features.of_query` works out.
    "level expected "
    "size core seed_count gain if_flagged if_unflagged prior for_tie against_tie chance_tie "
    "open_chance_tie smooth_scale",
)
LEAST_SCORE = 1e-4  # keeps the log odds of the scores 0 and 1 finite
FAINT = 1e-8  # A walk has at least this chance, which also keeps clear of slow, tiny numbers.


@intrinsic
def _add_row(typing_context: Any, sums: Any, i: Any, tie: Any, messages: Any, j: Any) -> Any:
    """In a kernel, sums[i] += tie * messages[j], as one vector instruction in float32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(k: int) -> ir.Value:
            data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
            rows = builder.bitcast(data, ir.VectorType(ir.FloatType(), N_SIGNALS).as_pointer())
            return builder.gep(rows, [arguments[k + 1]])

        old, signals = builder.load(row(0), align=4), builder.load(row(3), align=4)
        factor = emit_spread(builder, arguments[2], N_SIGNALS)
        builder.store(emit_multiply_add(builder, factor, signals, old), row(0), align=4)

    return numba.void(sums, numba.int64, numba.float32, messages, numba.int64), emit


@fast_inner_kernel
def log(x: float) -> float:
    """Return log x to within 0.006, from the bits of x > 0. The C library's is far slower."""
    bits = np.int64(np.float32(x).view(np.int32))
    fraction = (bits & 0x7FFFFF) / 2**23
    return np.log(2) * (bits / 2**23 - 127 + 0.346 * fraction * (1 - fraction))


@inner_kernel
def initialise(
    summary: Record,
    first: int,
    nodes: ndarray,
    potentials: ndarray,
    beliefs: ndarray,
    messages: ndarray,
) -> None:
    """Prepare the nodes from `first` on, and put their scores on the scale of `labels.Scores`."""
    for i in range(first, len(nodes)):
        node = nodes[i]
        belief = beliefs[i]
        is_seed = 1.0 * (i < summary.n_seeds)
        if node.score != node.score:
            node.score = summary.unscored
        elif summary.low < summary.high:
            odds = np.log((node.score + LEAST_SCORE) / (1 - node.score + LEAST_SCORE))
            node.score = min(max((odds - summary.low) / (summary.high - summary.low), 0.0), 1.0)
        is_labelled = i >= summary.n_given and node.score == node.score
        belief.chance, belief.odds, belief.ties, belief.labelled = is_seed, 0, -1, is_labelled
        belief.scale = node.count / node.degree / 2
        belief.log_count = log(node.count + 1.0)
        belief.per_edge = 1 / max(node.count, 1.0)
        belief.potential = np.sqrt(min(potentials[i] / summary.top_potential, 1.0))
        messages[i, GRADE] = messages[i, SQUARE] = messages[i, REACH] = is_seed
        messages[i, WALK], messages[i, NEAR], messages[i, ONE] = is_seed * belief.per_edge, 0.0, 1.0
        excess = node.score - summary.base_rate if is_labelled else 0.0
        messages[i, EXCESS] = messages[i, SMOOTH] = excess


@fast_inner_kernel
def update(
    summary: Record, first: int, n_met: int, beliefs: ndarray, messages: ndarray, sums: ndarray
) -> None:
    """Work out what the nodes from `first` on send next. All of them together set a new level."""
    if first == summary.n_given:
        total, squares, cubes = 1.0 * summary.n_seeds, 1e-3, 1e-4
        for i in range(first, n_met):
            p = beliefs[i].chance
            total += p
            squares += p * p
            cubes += p * p * p
        summary.expected, summary.level = total, cubes / squares
    per_level = 1 / summary.level
    for i in range(first, n_met):
        q = min(beliefs[i].chance * per_level, 1.0)
        walk = q * beliefs[i].per_edge
        messages[i, GRADE], messages[i, SQUARE], messages[i, WALK] = q, q * q, walk
        messages[i, REACH] = walk * sums[i, REACH] + FAINT
        messages[i, SMOOTH] = (messages[i, EXCESS] + 2 * sums[i, SMOOTH]) / (1 + 2 * sums[i, ONE])


@inner_kernel
def scatter(
    summary: Record,
    first: int,
    n_met: int,
    edges: ndarray,
    beliefs: ndarray,
    messages: ndarray,
    sums: ndarray,
) -> None:
    """Sum the messages along `edges` into their heads, for the nodes from `first` to `n_met`."""
    for i in range(first, n_met):
        for signal in range(N_SIGNALS):
            sums[i, signal] = 0
    is_weighted = summary.is_weighted
    for e in range(len(edges)):
        edge = edges[e]
        tie = 0.5 + edge.flow * beliefs[edge.head].scale if is_weighted else 1.0
        _add_row(sums, np.int64(edge.head), np.float32(tie), messages, np.int64(edge.tail))


@inner_kernel
def gather(
    nodes: ndarray, edges: ndarray, beliefs: ndarray, messages: ndarray, sums: ndarray
) -> None:
    """Replace the sums of each open node by those over all its neighbours."""
    for i in range(len(nodes)):
        if nodes[i].stop:
            scale = beliefs[i].scale
            for signal in range(N_SIGNALS):
                sums[i, signal] = 0
            for e in range(nodes[i].start, nodes[i].stop):
                tie = np.float32(0.5 + edges[e].flow * scale)
                _add_row(sums, i, tie, messages, np.int64(edges[e].head))


@inner_kernel
def tally_new_labels(
    summary: Record, first: int, n_met: int, beliefs: ndarray, messages: ndarray, sums: ndarray
) -> None:
    """Note how well some new nodes' labels were foretold by the neighbours that led to them.

    The members' labels flatter them, since labels chose the members. These sums are free of that:
    with random labels they stay near 0, whatever the search does.
    """
    for i in range(first, n_met):
        share = beliefs[i].labelled / (sums[i, ONE] + 1e-6)
        q, label = sums[i, GRADE] * share, sums[i, EXCESS] * share
        summary.by_grade += q * messages[i, EXCESS]
        summary.grades += q
        summary.grade_squares += q * q
        summary.by_label += label * messages[i, EXCESS]
        summary.label_squares += label * label
