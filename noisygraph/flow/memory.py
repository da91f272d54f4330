"""The layout of a region in memory, and the kernels that make it grow.

A region *meets* a node when it first sees it as a neighbour, and *opens* it by copying its edges.
Nodes are numbered in the order of meeting. All later steps work on these numbers, so no array is as
long as the graph unless the region is.

A kernel that needs more room, or a value that only Python can supply, returns a status and is
called again. Whatever it must remember until then is in the records below.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import inner_kernel

Record: TypeAlias = Any  # one item of an array of records


def record_type(**fields: str) -> np.dtype:
    """Return a type with the named fields of each kind, as in f8="x y"."""
    pairs = [(name, kind) for kind, names in fields.items() for name in names.split()]
    return np.dtype(pairs, align=True)


def state_bytes(kind: np.dtype, **fields: float) -> ndarray:
    """Return one record as bytes, with 0 in the other fields. Copying it beats setting them."""
    states = np.zeros(1, kind)
    for name, value in fields.items():
        states[name] = value
    return states.view(np.uint8)


# `row` and `count` are a node's number and its count of edges in the graph. Its edges in the region
# run from `start` to `stop`, which is 0 while it is closed. `held` is the mass that it holds, and
# `expected` adds the least that newly active neighbours will send. `place` is its position in the
# solver's active set, or a mark.
NODE = record_type(
    i4="place count", f8="expected sink held source degree score", u4="row start stop"
)
WAITING, QUEUED = -1, -2
# `flow` is the weight for diffusion: the graph's, scaled by scores and similarities.
EDGE = record_type(u4="tail head", f8="flow")
# An entry below the diagonal of the solver's system, between two places in the active set.
LINK = record_type(u4="row column", f8="weight")
# `inverse` is 1 / pivot, or 0 while pinned. `parent` links the connected parts of the set. A
# part's root counts its exits (edges that leave it, and pinned nodes) and sums source - T in
# `supply`. A part with no exit would be singular.
ACTIVE = record_type(i8="exits parent", f8="x diag pivot inverse supply", u4="node last_link")
STATE = record_type(
    # How much of each array is in use, and how many nodes or edges have been through each step.
    # `n_queued` nodes wait to be opened, and `wanted` is the number of their edges. The first
    # `n_inside` nodes score 1, and the others of the first `n_known` score 0.
    i8="n_met n_edges n_slots n_described n_scored n_asked n_scaled n_weighed n_queued wanted "
    "n_inside n_known "
    # The solver: `n_poured` queued nodes get more mass. `idle` counts solves since a node joined.
    "n_poured n_active n_links n_solved idle",
    f8="epsilon target mass tol unit slack teleport",
    # `asks` says that Python supplies some values. `rough` is described at `Region.explore`.
    b1="asks rough stalled",
)
DONE, PAUSED, NEEDS_ROOM, NEEDS_VALUES, BAD_SCORE, SATURATED = range(6)
_N_VECTORS = 7  # that conjugate gradient works in


class Memory(NamedTuple):
    """A region's arrays. The last three hold nothing between two calls of a kernel."""

    states: ndarray
    table: ndarray  # a hash table from rows to numbers, at most half full
    nodes: ndarray
    potentials: ndarray
    queue: ndarray
    active: ndarray
    edges: ndarray
    links: ndarray
    masses: ndarray
    numbers: ndarray
    vectors: ndarray
    factor: ndarray

    @classmethod
    def empty(cls, n_nodes: int, n_edges: int) -> "Memory":
        n = n_nodes + 1
        n_links = n_edges // 2 + 1
        by_node = (np.empty(n, kind) for kind in (NODE, float, np.int64, ACTIVE))
        kept = [np.zeros(1, STATE), np.empty(8 * n, np.int32), *by_node, np.empty(n_edges, EDGE)]
        kept += [np.empty(n_links, LINK), np.empty(n)]
        room = np.empty(n, np.int64), np.empty(_N_VECTORS * n), np.empty(n_links)
        return cls._make([*kept, *room])

    def enlarged(self, n_nodes: int, n_edges: int) -> "Memory":
        larger = Memory.empty(max(n_nodes, len(self.nodes) - 1), max(n_edges, len(self.edges)))
        for old, new in zip(self[:-3], larger, strict=False):
            copy_start(old, new)
        return larger


def copy_start(old: ndarray, new: ndarray) -> None:
    """Copy `old` to the start of `new`. NumPy copies bytes many times faster than records."""
    new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)


@inner_kernel
def slot_of(table: ndarray, n_slots: int, nodes: ndarray, row: int, n_nodes: int) -> int:
    """Return where `row` is or belongs. A table as long as the graph needs no hashing."""
    if n_slots == n_nodes:
        return row
    slot = (row * 0x2545F4914F6CDD1D >> 32) & (n_slots - 1)
    while table[slot] >= 0 and nodes[table[slot]].row != row:
        slot = (slot + 1) & (n_slots - 1)
    return slot


@inner_kernel
def describe(state: Record, graph: tuple, nodes: ndarray, potentials: ndarray) -> None:
    """Fill in the new nodes from their rows. A loop of its own overlaps these cache misses."""
    indptr, _, _, degree = graph
    for i in range(state.n_described, state.n_met):
        node = nodes[i]
        row = np.int64(node.row)
        node.degree = degree[row]
        node.count = indptr[row + 1] - indptr[row]
        node.score = np.nan
        node.sink = np.float64(node.count) if state.rough else node.degree
        node.source = node.held = node.expected = potentials[i] = 0.0
        node.start, node.stop, node.place = 0, 0, WAITING
    state.n_described = state.n_met


@inner_kernel
def open_queued(
    state: Record, graph: tuple, queue: ndarray, table: ndarray, nodes: ndarray, edges: ndarray
) -> bool:
    """Open the queued nodes that are closed. Return False, with nothing done, if room is short."""
    indptr, indices, weights, degree = graph
    n, size, n_edges, wanted = len(degree), state.n_met, state.n_edges, 0
    for k in range(state.n_queued):
        if nodes[queue[k]].stop == 0:
            wanted += nodes[queue[k]].count
    state.wanted, most = wanted, min(size + wanted, n)
    if n_edges + wanted > len(edges) or most >= len(nodes):
        return False
    n_slots = state.n_slots
    if n_slots < min(2 * most, n):
        n_slots = 1024
        while n_slots < 4 * most:
            n_slots *= 2
        # Clearing a slot costs a small part of a lookup, so a longer table without hashing wins.
        state.n_slots = n_slots = n if n <= min(32 * n_slots, len(table)) else n_slots
        for k in range(n_slots):
            table[k] = -1
        for i in range(size):
            table[slot_of(table, n_slots, nodes, np.int64(nodes[i].row), n)] = i
    for k in range(state.n_queued):
        i = queue[k]
        node = nodes[i]
        if node.stop == 0:
            node.start = n_edges
            for entry in range(np.uint64(indptr[node.row]), np.uint64(indptr[node.row + 1])):
                row = np.int64(indices[entry])
                slot = np.uint64(slot_of(table, n_slots, nodes, row, n))
                if table[slot] < 0:
                    table[slot], nodes[size].row = size, row
                    size += 1
                edge = edges[np.uint64(n_edges)]
                edge.tail = i
                edge.head = table[slot]
                edge.flow = weights[entry]
                n_edges += 1
            node.stop = n_edges
    state.n_met, state.n_edges = size, n_edges
    return True


@inner_kernel
def read_scores(state: Record, scores: tuple, nodes: ndarray) -> bool:
    """Score the new nodes from whichever array is not empty. Return False at a bad value."""
    flags, codes, numbers = scores
    for i in range(state.n_scored, state.n_met if len(flags) + len(codes) + len(numbers) else 0):
        node = nodes[i]
        if len(flags):
            value = 1.0 if flags[node.row] else 0.0
        else:
            value = np.float64(codes[node.row]) if len(codes) else numbers[node.row]
        if value != -1 and value == value:
            if state.target == state.target:
                value = 1.0 if value == state.target else 0.0
            elif not 0 <= value <= 1:
                state.n_scored = i
                return False
            node.score = value
    state.n_scored = state.n_met
    return True


@inner_kernel
def weigh(state: Record, nodes: ndarray, edges: ndarray) -> None:
    """Scale the new edges by 1 - (1 - epsilon) |s_i - s_j|, unless an end has no score s."""
    for i in range(state.n_known if state.n_weighed == 0 else 0):
        nodes[i].score = 1.0 if i < state.n_inside else 0.0
    for e in range(state.n_weighed, state.n_edges if state.epsilon < 1 else 0):
        edge = edges[np.uint64(e)]
        gap = abs(nodes[edge.tail].score - nodes[edge.head].score)
        edge.flow *= 1 - (1 - state.epsilon) * gap if gap == gap else 1.0
    state.n_weighed = state.n_edges


@inner_kernel
def expand(state: Record, graph: tuple, scores: tuple, memory: Memory) -> int:
    """Open the queued nodes, and give all that is new its values. Return DONE, or what it lacks."""
    nodes, potentials, edges = memory.nodes, memory.potentials, memory.edges
    describe(state, graph, nodes, potentials)
    if not open_queued(state, graph, memory.queue, memory.table, nodes, edges):
        return NEEDS_ROOM
    describe(state, graph, nodes, potentials)
    if not read_scores(state, scores, nodes):
        return BAD_SCORE
    if state.asks and (state.n_asked < state.n_met or state.n_scaled < state.n_edges):
        return NEEDS_VALUES
    weigh(state, nodes, edges)
    return DONE
