"""The compiled loop that runs a query from its seeds to its result.

At a given mass it runs one diffusion and takes a sweep cut. A self-sized query goes in rounds.
Round 0 judges the seeds' neighbourhood. Each later round doubles the mass, goes on from the last
diffusion, and judges the proposals of `refine.py` by the objective of `objective.py`. The search
ends when it has looked well past the best candidate, or when that one is complete.

The loop is a sequence of steps. A step may queue nodes, which are opened before the next one. That
is the only place where the loop can need Python, and `state.step` says where it goes on.
"""

import pkgutil
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel
from noisygraph.cluster import objective, refine, region, solver
from noisygraph.cluster.objective import EDGE_EVIDENCE, LABEL_EVIDENCE, LARGEST_SHARE
from noisygraph.cluster.refine import BLOCK, CERTAIN, NEIGHBOURHOOD, PREFIX, SMOOTHED
from noisygraph.cluster.region import (
    DONE,
    NEEDS_POTENTIALS,
    NEEDS_READING,
    NEEDS_ROOM,
    PAUSED,
    SATURATED,
    Record,
)

FLOW, PAGERANK, ON_DEVICE = range(3)
START, POUR, DIFFUSE, RANK, REFINE, JUDGE, FINISH, STOP = range(8)
# The table of candidates holds each round's best, and then the one at hand. `_GROWTH` keeps the
# rounds of any query within this many.
N_ROUNDS = 63
_AT_HAND = N_ROUNDS

_FIRST_MASS = 8.0  # times the seeds' volume, which fills about their neighbourhood
_SMALL_SUPPORT = 32  # Under this many nodes the mass is doubled twice, since a round shows little.
_GROWTH = 1.35  # A diffusion gets a round only if its support has grown this much.
# The search ranks at least this many nodes, and as much volume as the best candidate has.
_LEAST_SUPPORT = 200
# It is in doubt if most of that candidate's edges leave it, or if there are labels, whose evidence
# may lie further out. It then ranks this many nodes, and this many times that volume.
_LEAST_SUPPORT_IN_DOUBT, _REACH = 2000, 2.5
# A block is complete if it has the first log-likelihood ratio from its labels, its neighbours are
# numerous enough to give as much, and they show less than the second. It then ends the search,
# unless it falls short of the best candidate by more than the share below.
_DECISIVE, _FAINT, _NEARLY_BEST = 40.0, 3.0, 0.1
_RISE = 1.3  # It also goes on while a round raises the labels' evidence this much.
# Near the graph's volume, the search opens this many more hops in place of a slow diffusion. If it
# has found nothing, it first pours this many times that volume, which fills it despite the slack.
_LAST_HOPS, _OVERFILL = 4, 1.25
_EDGES_PER_CALL = 2**24  # Python hears Ctrl-C only between calls.
_USED_FILES = [Path(str(module.__file__)).name for module in (objective, refine, region, solver)]
_USED_CODE = zlib.crc32(b"".join(pkgutil.get_data(__name__, name) or b"" for name in _USED_FILES))


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel that uses other files, whose changes numba's cache cannot see."""
    function.__qualname__ += f"_{_USED_CODE:x}"  # names the cache file
    return exact_kernel(function)


@_kernel
def search(graph: tuple, labels: tuple, potentials: ndarray, memory: tuple) -> int:
    """Carry a query on until it is done or needs its caller, and return which.

    `potentials` is the solution that a device found for the masses in `values`, if any. In the end
    `order` and `values` hold the ranking, whose first `n_members` nodes are the cluster.
    """
    states, candidates, table, nodes, standing, active, queue, order, values = memory[:9]
    edges, ties, links = memory[9:]
    state, work = states[0], 0
    if state.n_slots == 0:
        region.describe(state, graph, nodes[: state.size])
    while work < _EDGES_PER_CALL:
        if state.n_queued:
            if not region.open_queued(state, graph, queue, table, nodes, edges):
                return NEEDS_ROOM
            unread = state.n_scored < state.size or state.n_scaled < state.n_edges
            if unread and not (state.self_reading and region.read_labels(state, labels, nodes)):
                return NEEDS_READING
            region.weigh(state, graph, nodes, edges, ties)
        if state.self_sized:
            for i in range(state.n_standing, state.size):
                met = standing[i]
                met.odds, met.best, met.placed = -CERTAIN, -CERTAIN, False
                met.smoothed, met.anchor, met.rounds = 0, 0, 0
            state.n_standing = state.size

        if state.step == START:
            state.step = POUR
            if state.self_sized:
                refine.start_neighbourhood(state, nodes, standing, ties, queue)
                state.proposal, state.step = NEIGHBOURHOOD, REFINE if state.n_edges else FINISH
        elif state.step == POUR:
            _choose_masses(state, candidates[state.best_round], nodes, values)
            if state.exhausted:  # The last round sees the rest of the graph, with the last ranking.
                for i in range(state.size):
                    queue[i] = i
                state.n_queued, state.passes = state.size, state.passes + 1
                if state.passes == _LAST_HOPS:
                    state.step, state.passes = RANK, 0
                continue
            solver.pour(state, values, nodes, active)
            state.step = DIFFUSE
            if state.method == ON_DEVICE:
                return NEEDS_POTENTIALS
        elif state.step == DIFFUSE:
            status = PAUSED
            if state.method == FLOW:
                if state.n_queued and not solver.admit(state, nodes, edges, active, links, queue):
                    return SATURATED
                # A solve can wait while nodes join on the strength of their lower bounds.
                if state.n_queued == 0 or state.n_active > 2 * state.n_solved:
                    solver.conjugate_gradient(state, nodes, active, links)
                    status = solver.settle(state, nodes, edges, active, queue)
                    work += state.n_edges
            elif state.method == PAGERANK:
                status, work = solver.push(state, nodes, edges, queue), work + state.n_edges
            else:
                status = _follow(state, potentials, nodes, queue)
            if status == SATURATED:
                return status
            if status == DONE:
                state.n_queued, state.step = 0, RANK if state.n_given else STOP
        elif state.step == RANK:
            state.n_queued = 0
            _collect_support(state, nodes, active, order, values)
            _sort(order[: state.n_ranked], values[: state.n_ranked])
            if not state.self_sized:
                size = int(min(state.n_ranked, state.max_size))
                if not state.by_support:
                    size = objective.sweep_cut(state, order[:size], graph, nodes, edges)
                state.n_members, state.step = size, FINISH
            elif state.n_ranked > _GROWTH * state.last_ranked or state.exhausted:
                state.round, state.last_ranked = state.round + 1, state.n_ranked
                state.rising = False
                objective.choose_prefixes(state, order[: state.n_ranked], nodes, ties)
                refine.start_prefix(state, order[: state.n_members], standing)
                state.proposal, state.step = PREFIX, REFINE
            else:
                state.step = POUR
        elif state.step == REFINE:
            refine.refine(state, refine.STEPS[state.proposal], nodes, standing, ties, queue)
            state.passes, state.complete, work = state.passes + 1, True, work + state.n_edges
            for k in range(state.n_queued):  # A block that still takes in closed nodes is growing.
                state.complete &= nodes[queue[k]].stop > 0
            most = refine.MOST_PASSES[state.proposal]
            if state.passes == most or (state.passes > 1 and state.complete):
                state.step, state.passes = JUDGE, 0
        elif state.step == JUDGE:
            new, best = candidates[_AT_HAND], candidates[state.best_round]
            members, nearest = queue[: state.n_queued], state.proposal == NEIGHBOURHOOD
            new.edges, _ = objective.check_edges(state, members, graph, nodes, edges)
            flagged, power = objective.judge(
                state, new, best, nearest, members, nodes, standing, ties
            )
            is_closed = min(new.labels, power) > _DECISIVE and flagged < _FAINT
            state.complete &= state.proposal == BLOCK and is_closed
            _record(state, candidates, standing)
            state.n_queued, state.step = 0, REFINE
            if state.proposal == PREFIX:
                refine.start_prefix(state, order[: state.n_block], standing)
                state.proposal = BLOCK
            elif state.proposal == BLOCK and state.has_labels and not state.complete:
                refine.start_smoothed(state, order[: state.n_ranked], nodes, standing, ties)
                state.proposal = SMOOTHED
            else:
                best = candidates[state.best_round]
                state.step = FINISH if _has_seen_enough(state, best, order, nodes) else POUR
        elif state.step == FINISH:
            best = candidates[state.best_round]
            if state.self_sized:
                _collect_best(state, best, nodes, standing, ties, order, values)
                _sort(order[: state.n_ranked], values[: state.n_ranked])
            members = order[: state.n_members]
            evidence, state.conductance = objective.check_edges(state, members, graph, nodes, edges)
            if not state.self_sized:
                best.size, best.edges, best.dense = len(members), evidence, evidence > EDGE_EVIDENCE
            state.touches = _touches_seeds(state, members, nodes, edges)
            _list_open(state, nodes, standing, queue)
            state.step = STOP
        else:
            return DONE
    return PAUSED


@_kernel
def _choose_masses(state: Record, best: Record, nodes: ndarray, masses: ndarray) -> None:
    """Share the next mass among the seeds by their sinks. A plain diffusion brings its own."""
    if state.n_given == 0:
        return
    sinks = met = 0.0
    for i in range(state.n_seeds):
        sinks += nodes[i].sink
    mass = state.given_mass
    if state.self_sized:
        for i in range(state.size):
            met += nodes[i].count
        is_small = state.n_ranked < _SMALL_SUPPORT and 8 * state.mass < state.n_entries
        mass = state.mass * (3 if is_small else 1)
        if state.mass == 0:
            mass = min(_FIRST_MASS * sinks, max(2 * sinks, state.n_entries / 4))
        total = state.mass + mass if best.dense or best.labelled else state.mass
        # Twice the mass that all the nodes met can hold has filled the seeds' components.
        state.exhausted |= state.mass > 2 * met or (state.mass > 0 and total > state.n_entries)
        mass = min(mass, _OVERFILL * state.n_entries - state.mass) if state.mass else mass
    for i in range(state.n_seeds):
        masses[i] = mass * (nodes[i].sink / sinks if sinks > 0 else 1 / state.n_seeds)


@_kernel
def _follow(state: Record, potentials: ndarray, nodes: ndarray, queue: ndarray) -> int:
    """Copy a device's potentials to the nodes met, and queue the closed ones of its support."""
    state.n_queued = 0
    for i in range(state.size):
        node = nodes[i]
        node.surge, queue[state.n_queued] = potentials[node.row], i
        state.n_queued += node.surge > 0 and node.stop == 0 and node.count > 0
    return PAUSED if state.n_queued else DONE


@_kernel
def _collect_support(
    state: Record, nodes: ndarray, active: ndarray, order: ndarray, values: ndarray
) -> None:
    """List the seeds, with values no lower than the rest, and the other nodes of the support."""
    count, top = 0, 0.0
    for i in range(state.size):
        value = nodes[i].surge
        if state.method == FLOW:
            value = active[nodes[i].place].x if nodes[i].place >= 0 else 0.0
        order[count], values[count] = i, value
        count += (i < state.n_seeds) | ((i >= state.n_given) & (value > 0))
        top = max(top, value if i >= state.n_given else 0.0)
    for i in range(state.n_seeds):
        values[i] = max(values[i], top)
    state.n_ranked = count


@_kernel
def _sort(order: ndarray, values: ndarray) -> None:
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
def _beats(new: Record, old: Record) -> bool:
    """A set that is beyond chance beats one that is not, and otherwise the objective decides."""
    new_found, old_found = new.dense or new.labelled, old.dense or old.labelled
    if old.size == 0 or new_found != old_found:
        return old.size == 0 or new_found
    return new.objective > old.objective


@_kernel
def _record(state: Record, candidates: ndarray, standing: ndarray) -> None:
    """Keep the candidate at hand if it is the best of its round, or of all."""
    new, best, bit = candidates[_AT_HAND], candidates[state.best_round], 1 << state.round
    if new.volume > LARGEST_SHARE * state.n_entries:
        new.dense, new.labelled, new.objective = False, False, -np.inf
    is_best = _beats(new, best)
    state.complete &= new.objective > best.objective - _NEARLY_BEST * new.labels
    state.rising |= is_best and new.labelled and new.labels > _RISE * best.labels
    if is_best or _beats(new, candidates[state.round]):
        candidates[state.round] = new
        for i in range(state.size):
            node = standing[i]
            node.rounds = node.rounds & ~bit | bit * (node.odds > 0)
            node.best = node.odds if is_best else node.best
    if is_best:
        state.best_round = state.round
    new.size = 0


@_kernel
def _has_seen_enough(state: Record, best: Record, order: ndarray, nodes: ndarray) -> bool:
    if state.complete or state.exhausted or state.round == N_ROUNDS - 1:
        return True
    if state.n_ranked >= max(4 * state.max_size, _LEAST_SUPPORT):
        return True
    if state.has_labels:  # The nodes met may show labels that no candidate accounts for yet.
        before, state.run = state.run, objective.run_evidence(state, nodes)
        state.rising |= state.run > max(_RISE * before, best.labels, LABEL_EVIDENCE)
    volume = 0.0
    for k in range(state.n_ranked):
        volume += nodes[order[k]].count
    in_doubt = state.has_labels or not best.dense or 2 * best.cut > best.volume
    least = _LEAST_SUPPORT_IN_DOUBT if in_doubt else _LEAST_SUPPORT
    if state.has_labels and best.labels == 0:  # The seeds may lie at the far edge of their class.
        least *= 2
    reach = (_REACH if in_doubt else 1.0) * best.volume if best.dense or best.labelled else 0.0
    return state.n_ranked >= least and volume >= reach and not state.rising


@_kernel
def _collect_best(
    state: Record,
    best: Record,
    nodes: ndarray,
    standing: ndarray,
    ties: ndarray,
    order: ndarray,
    values: ndarray,
) -> None:
    """List the seeds, and the best candidate's members and their neighbours, with their odds."""
    near = np.zeros(state.size, np.uint8)
    for i in range(state.size):
        if standing[i].best > 0:
            near[i] = 1
            for e in range(nodes[i].start, nodes[i].stop):
                near[ties[e].head] = 1
    count = 0
    for i in range(state.size):
        order[count], values[count] = i, np.inf if i < state.n_seeds else standing[i].best
        count += (i < state.n_seeds) | ((i >= state.n_given) & (near[i] > 0))
    found = best.dense or best.labelled
    state.n_ranked = count
    state.n_members = int(min(best.size, state.max_size)) if found else state.n_seeds


@_kernel
def _touches_seeds(state: Record, members: ndarray, nodes: ndarray, edges: ndarray) -> bool:
    """Tell whether an edge joins a seed to another member, if there is one."""
    last_neighbour, touches = 0, len(members) == state.n_seeds
    for i in range(state.n_seeds):
        for e in range(nodes[i].start, nodes[i].stop):
            last_neighbour = max(last_neighbour, edges[e].head)
    for i in members:  # The seeds' neighbours were met before any other node.
        touches |= state.n_seeds <= i <= last_neighbour
    return touches


@_kernel
def _list_open(state: Record, nodes: ndarray, standing: ndarray, queue: ndarray) -> None:
    """Put the rows of the seeds and the open nodes in `queue`, and move their `rounds` alike."""
    count = 0
    for i in range(state.size):
        queue[count] = nodes[i].row
        if state.self_sized:
            standing[count].rounds = standing[i].rounds
        count += (i < state.n_seeds) | (nodes[i].stop > 0)
    state.n_open = count
