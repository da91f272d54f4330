"""The part of a graph that one query has read: its layout in memory, and how it grows.

A query *meets* a node when it first sees it as a neighbour, and *opens* it by copying its edges.
Nodes are numbered in the order of meeting, with the seeds first and the known outsiders next. All
later steps work on these numbers, so no array of a query is as long as the graph unless the query
is.

A kernel that needs more memory, or a value that only Python can supply, returns a status and is
called again. Whatever it must remember until then is in the records below.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel

Record: TypeAlias = Any  # one item of an array of the records below


def _record(**fields: str) -> np.dtype:
    return np.dtype(
        [(name, kind) for kind, names in fields.items() for name in names.split()], True
    )


# `row` and `count` are a node's number and its count of edges in the graph. Its edges in the region
# run from `start` to `stop`, which is 0 while it is closed. `held` is the mass that it holds, and
# `surge` adds the least that newly active neighbours will send. `place` is its position in the
# solver's active set, or a mark.
NODE = _record(i4="place count", f8="surge sink held source degree score", u4="row start stop")
# `flow` is the weight for diffusion: the graph's, scaled by labels and features.
EDGE = _record(u4="tail head", f8="flow")
# The same edges as the sizing sees them. A node's ties add up to its count of edges. Half of that
# is split evenly and half by weight, so that weights matter but no single one decides.
TIE = _record(u4="head", f4="strength")
# An entry below the diagonal of the solver's system, between two places in the active set.
LINK = _record(u4="row column", f8="weight")
# `inverse` is 1 / pivot, or 0 while pinned. `parent` links the connected parts of the set. A
# part's root counts its exits (edges that leave it, and pinned nodes) and sums source - T in
# `supply`. A part with no exit would be singular.
ACTIVE = _record(i8="exits parent", f8="x diag pivot inverse supply", u4="node last_link")
# A node's standing in the candidate at hand: its log `odds` of membership, its `smoothed` label,
# the `anchor` that this adds to the odds, and whether its ties alone have `placed` it inside.
# `best` is its odds in the best candidate so far, and bit k of `rounds` says whether it is in the
# best candidate of round k.
STANDING = _record(i8="rounds", f4="odds smoothed anchor best", b1="placed")
# A set, as `objective.py` judges it. `volume` counts its members' edges, and `cut` those of their
# ties that leave. `rate` is its members' mean label, and `labels` the evidence that this gives.
# `edges` is the evidence from its edges.
CANDIDATE = _record(i8="size", f8="volume cut rate labels edges objective", b1="dense labelled")

STATE = _record(
    # How much of each array is in use. The first `n_scored` nodes have their labels and sinks, and
    # the first `n_scaled` edges their similarities. `n_queued` nodes wait to be opened, and
    # `wanted` is the number of their edges.
    i8="size n_edges n_slots n_scored n_scaled n_weighed n_queued wanted n_seeds n_given "
    # The solver's system. `idle` counts solves since a node last joined.
    "n_active n_links n_solved idle "
    # The search: where it stands, and what it returns. `run` is the last run evidence.
    "method step proposal passes round best_round n_ranked last_ranked n_standing "
    "n_members n_block n_open",
    f8="mass given_mass tol unit slack epsilon max_size conductance run "
    # The graph: its nodes, stored entries and volume, and which weights count as heavy.
    "n_nodes n_entries volume heavy n_heavy "
    # The labels: the fields of `labels.Scores` and of `labels.Background`.
    "target unscored low high base_rate n_sampled",
    # `rising` says that this round's labels gained much, and `touches` that an edge joins the
    # result to a seed.
    b1="self_sized self_reading weighted has_labels by_support "
    "exhausted rising complete stalled touches",
)

LEAST_SCORE = 1e-4  # keeps the log odds of the scores 0 and 1 finite
WAITING, QUEUED = -1, -2
DONE, PAUSED, NEEDS_ROOM, NEEDS_READING, NEEDS_POTENTIALS, SATURATED = range(6)


@exact_kernel
def _slot(table: ndarray, nodes: ndarray, row: int, n_nodes: int) -> int:
    """Return where `row` is or belongs. A table as long as the graph needs no hashing."""
    if len(table) == n_nodes:
        return row
    mask = len(table) - 1
    slot = (row * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot] >= 0 and nodes[table[slot]].row != row:
        slot = (slot + 1) & mask
    return slot


@exact_kernel
def open_queued(
    state: Record,
    graph: tuple,
    queue: ndarray,
    table: ndarray,
    nodes: ndarray,
    edges: ndarray,
) -> bool:
    """Open the queued nodes that are closed. Return False, with nothing done, if room is short."""
    indptr, indices, weights, degree = graph
    n, size, n_edges, wanted = len(degree), state.size, state.n_edges, 0
    for k in range(state.n_queued):
        if nodes[queue[k]].stop == 0:
            wanted += nodes[queue[k]].count
    state.wanted, most = wanted, min(size + wanted, n)
    if n_edges + wanted > len(edges) or most > len(nodes):
        return False
    if state.n_slots < min(2 * most, n):
        state.n_slots = 1024
        while state.n_slots < 4 * most:
            state.n_slots *= 2
        # Clearing a slot costs a small part of a lookup, so a longer table without hashing wins.
        if n <= min(32 * state.n_slots, len(table)):
            state.n_slots = n
        for k in range(state.n_slots):
            table[k] = -1
        for i in range(size):
            table[_slot(table[: state.n_slots], nodes, np.int64(nodes[i].row), n)] = i
    table = table[: state.n_slots]
    for k in range(state.n_queued):
        i = queue[k]
        node = nodes[i]
        if node.stop == 0:
            node.start = n_edges
            for entry in range(np.uint64(indptr[node.row]), np.uint64(indptr[node.row + 1])):
                row = np.int64(indices[entry])
                slot = np.uint64(_slot(table, nodes, row, n))
                if table[slot] < 0:
                    table[slot], nodes[size].row = size, row
                    size += 1
                edge = edges[np.uint64(n_edges)]
                edge.tail, edge.head, edge.flow = i, table[slot], weights[entry]
                n_edges += 1
            node.stop = n_edges
    describe(state, graph, nodes[state.size : size])
    state.size, state.n_edges = size, n_edges
    return True


@exact_kernel
def describe(state: Record, graph: tuple, nodes: ndarray) -> None:
    """Fill in new `nodes` from their rows. A loop of its own overlaps these cache misses."""
    indptr, _, _, degree = graph
    for i in range(len(nodes)):
        node, row = nodes[i], np.int64(nodes[i].row)
        node.degree, node.count = degree[row], indptr[row + 1] - indptr[row]
        node.sink = node.count if state.self_sized else node.degree
        node.source = node.held = node.surge = 0.0
        node.start, node.stop, node.place = 0, 0, WAITING


@exact_kernel
def read_labels(state: Record, labels: tuple, nodes: ndarray) -> bool:
    """Score the new nodes from whichever array is not empty. Return False at a bad value."""
    flags, codes, scores = labels
    for i in range(state.n_scored, state.size):
        node, value = nodes[i], np.nan
        if len(flags):
            value = 1.0 if flags[node.row] else 0.0
        elif len(codes):
            value = np.float64(codes[node.row])
        elif len(scores):
            value = scores[node.row]
        if value == -1 or np.isnan(value):
            value = state.unscored
        elif not np.isnan(state.target):
            value = 1.0 if value == state.target else 0.0
        elif not 0 <= value <= 1:
            return False
        elif state.low < state.high:
            odds = np.log((value + LEAST_SCORE) / (1 - value + LEAST_SCORE))
            value = min(max((odds - state.low) / (state.high - state.low), 0.0), 1.0)
        node.score = value
    state.n_scored, state.n_scaled = state.size, state.n_edges
    return True


@exact_kernel
def weigh(state: Record, graph: tuple, nodes: ndarray, edges: ndarray, ties: ndarray) -> None:
    """Scale the new edges' flow weights by their ends' scores s, and set their ties.

    At a given mass the factor is the paper's, 1 - (1 - epsilon) |s_i - s_j|: for flags, 1 where
    they agree and epsilon where they differ. An unscored end slows nothing. Seeds score 1 and known
    outsiders 0, whatever their labels say.

    Self-sizing uses epsilon + (1 - epsilon) min(s_i, s_j), which also slows the flow between two
    unflagged nodes. It puts an edge's mean tie in place of its weight, and has counts for sinks.
    """
    for i in range(state.n_given if state.n_weighed == 0 else 0):
        nodes[i].score = 1.0 if i < state.n_seeds else 0.0
    indptr, _, weights, _ = graph
    new, epsilon = range(np.uint64(state.n_weighed), np.uint64(state.n_edges)), state.epsilon
    if state.self_sized:
        for e in new:
            edge, tail, head = edges[e], nodes[edges[e].tail], nodes[edges[e].head]
            ties[e].head, ties[e].strength = edge.head, 1.0
            if state.weighted:
                weight = weights[np.uint64(indptr[tail.row]) + (e - np.uint64(tail.start))]
                there = 0.5 + 0.5 * (weight / head.degree) * head.count
                back = 0.5 + 0.5 * (weight / tail.degree) * tail.count
                ties[e].strength, edge.flow = there, edge.flow / weight * ((there + back) / 2)
            lesser = min(
                tail.score if tail.score < 1 else 1.0, head.score if head.score < 1 else 1.0
            )
            edge.flow *= epsilon + (1 - epsilon) * lesser
    elif epsilon < 1:
        for e in new:
            gap = abs(np.float64(nodes[edges[e].tail].score) - nodes[edges[e].head].score)
            edges[e].flow *= 1.0 if np.isnan(gap) else 1 - (1 - epsilon) * gap
    state.n_weighed = state.n_edges
