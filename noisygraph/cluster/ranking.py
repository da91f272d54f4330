"""From a diffusion's potentials to a set: the ranking, the sweep, and the set's last measures."""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler
from noisygraph.cluster import objective
from noisygraph.cluster.records import Notes
from noisygraph.flow.memory import Memory, Record
from noisygraph.flow.sweep import measure_prefixes

_kernel = compiler("cluster/objective.py", "flow/memory.py", "flow/sweep.py")


@_kernel
def round_diffusion(graph: tuple, arrays: Memory, notes: Notes, by_support: bool) -> None:
    """Round a diffusion of a given mass: to its support, or to its prefix of least conductance.

    Prefixes under a quarter of the largest one's volume are skipped: they win by accident.
    """
    states, candidates, standing, order, values, _ = notes
    state, best, n_met = states[0], candidates[0], arrays.states[0].n_met
    nodes, potentials, edges = arrays.nodes[:n_met], arrays.potentials[:n_met], arrays.edges
    rank_support(state, potentials, order, values)
    size = int(min(state.n_ranked, state.max_size))
    if not by_support:
        volumes, conductances = arrays.vectors[n_met + 1 :], arrays.vectors[2 * n_met + 1 :]
        measure_prefixes(graph, state.volume, arrays, order[:size], volumes, conductances)
        while size > state.n_seeds and volumes[size - 1] > objective.LARGEST_SHARE * state.volume:
            size -= 1
        most, least = size, np.inf
        for k in range(state.n_seeds - 1, most):
            if 4 * volumes[k] >= volumes[most - 1] and conductances[k] < least:
                size, least = k + 1, conductances[k]
    state.n_members = best.size = size
    best.edges = conclude(state, order[:size], graph, nodes, edges, standing[:0], arrays.queue)
    best.dense = best.edges > objective.EDGE_EVIDENCE


@_kernel
def rank_support(state: Record, potentials: ndarray, order: ndarray, values: ndarray) -> None:
    """Rank the seeds, with values no lower than the rest, and the other nodes of the support."""
    count, top = 0, 0.0
    for i in range(len(potentials)):
        value = potentials[i]
        order[count], values[count] = i, value
        count += (i < state.n_seeds) | ((i >= state.n_given) & (value > 0))
        top = max(top, value if i >= state.n_given else 0.0)
    for i in range(state.n_seeds):
        values[i] = max(values[i], top)
    state.n_ranked = count
    sort(order[:count], values[:count])


@_kernel
def sort(order: ndarray, values: ndarray) -> None:
    """Sort both arrays by falling value, rounded to single precision, and keep the order of ties.

    This is a radix sort, which is several times faster than numba's own.
    """
    n = len(order)
    # Each item is a key, which rises as the value falls, and below it a position.
    items, spare = np.empty(n, np.int64), np.empty(n, np.int64)
    for k in range(n):
        bits = np.int64(np.float32(values[k]).view(np.uint32))
        items[k] = (bits if bits >> 31 else bits ^ 0x7FFFFFFF) << 31 | k
    starts = np.empty(257, np.int64)
    for shift in range(31, 63, 8):
        for digit in range(257):
            starts[digit] = 0
        for k in range(n):
            starts[(items[k] >> shift & 255) + 1] += 1
        for digit in range(256):
            starts[digit + 1] += starts[digit]
        for k in range(n):
            digit = items[k] >> shift & 255
            spare[starts[digit]] = items[k]
            starts[digit] += 1
        items, spare = spare, items
    for k in range(n):
        spare[k] = order[items[k] & 0x7FFFFFFF]
    for k in range(n):
        key = items[k] >> 31
        bits = key if key >> 31 else key ^ 0x7FFFFFFF
        order[k], values[k] = spare[k], np.uint32(bits).view(np.float32)


@_kernel
def conclude(
    state: Record,
    members: ndarray,
    graph: tuple,
    nodes: ndarray,
    edges: ndarray,
    standing: ndarray,
    opened: ndarray,
) -> float:
    """Note the members' conductance and whether they touch a seed. Return their edges' evidence.

    The rows of the seeds and the open nodes go to `opened`, and their `rounds` are moved alike.
    """
    evidence, state.conductance = objective.check_edges(state, members, graph, nodes, edges)
    last_neighbour, state.touches = 0, len(members) == state.n_seeds
    for i in range(state.n_seeds):
        for e in range(nodes[i].start, nodes[i].stop):
            last_neighbour = max(last_neighbour, edges[e].head)
    for i in members:  # The seeds' neighbours were met before any other node.
        state.touches |= state.n_seeds <= i <= last_neighbour
    count = 0
    for i in range(len(nodes)):
        opened[count] = nodes[i].row
        if len(standing):
            standing[count].rounds = standing[i].rounds
        count += (i < state.n_seeds) | (nodes[i].stop > 0)
    state.n_open = count
    return evidence
