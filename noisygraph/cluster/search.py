"""The compiled loop that chooses a cluster's size, on top of the kernels of `flow`.

A self-sized query goes in rounds. Round 0 judges the seeds' neighbourhood. Each later round doubles
the mass, goes on from the last diffusion, and judges the proposals of `refine.py` by the objective
of `objective.py`. The search ends when it has looked well past the best candidate, or when that one
is complete.

The loop is a sequence of steps. A step may queue nodes, which are opened before the next one. That
is the only place where the loop can need Python, and `state.step` says where it goes on.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler
from noisygraph.cluster import objective, ranking, refine
from noisygraph.cluster.objective import LABEL_EVIDENCE, LARGEST_SHARE
from noisygraph.cluster.records import LEAST_SCORE, N_ROUNDS, Notes
from noisygraph.cluster.refine import BLOCK, CERTAIN, NEIGHBOURHOOD, PREFIX, SMOOTHED
from noisygraph.flow import memory, solver
from noisygraph.flow.diffusion import EDGES_PER_CALL
from noisygraph.flow.memory import DONE, PAUSED, Memory, Record

FLOW, PAGERANK, ON_DEVICE = range(3)
START, POUR, DIFFUSE, RANK, REFINE, JUDGE, FINISH, STOP = range(8)
NEEDS_POTENTIALS = -1  # a status beside those of `flow`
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

_kernel = compiler(
    *(f"cluster/{name}.py" for name in ("objective", "ranking", "records", "refine")),
    *(f"flow/{name}.py" for name in ("memory", "solver", "sweep")),
)


@_kernel
def search(graph: tuple, scores: tuple, arrays: Memory, notes: Notes) -> int:
    """Carry a query on until it is done or needs its caller, and return which.

    For NEEDS_POTENTIALS, a device should add the region's `masses` at the seeds and solve. In the
    end `order` and `values` hold the ranking, whose first `n_members` nodes are the cluster.
    """
    potentials, queue, edges, masses = arrays.potentials, arrays.queue, arrays.edges, arrays.masses
    states, candidates, _, order, values, ties = notes
    region, state, work = arrays.states[0], states[0], 0
    while work < EDGES_PER_CALL:
        lacking = memory.expand(region, graph, scores, arrays)
        if lacking != DONE:
            return lacking
        nodes, standing = arrays.nodes[: region.n_met], notes.standing[: region.n_met]
        _take_in(state, graph, nodes, standing, edges[: region.n_edges], ties)

        if state.step == START:
            first_ties = ties[: region.n_edges]
            region.n_queued = refine.start_neighbourhood(state, nodes, standing, first_ties, queue)
            state.proposal, state.step = NEIGHBOURHOOD, REFINE if region.n_edges else FINISH
        elif state.step == POUR:
            _choose_masses(state, candidates[state.best_round], region.mass, nodes, masses)
            # The last round sees the rest of the graph, with the last ranking.
            region.n_queued = len(nodes) if state.exhausted else state.n_seeds
            for i in range(region.n_queued):
                queue[i] = i
            if state.exhausted:
                state.passes += 1
                if state.passes == _LAST_HOPS:
                    state.step, state.passes = RANK, 0
                continue
            region.n_poured, state.step = state.n_seeds, DIFFUSE
            solver.pour(region, arrays)
            if state.method == ON_DEVICE:
                state.step = RANK
                return NEEDS_POTENTIALS
        elif state.step == DIFFUSE:
            if state.method == FLOW:
                status = solver.flow_step(region, arrays)
            else:
                status = solver.push_step(region, arrays)
            work += region.n_edges if region.n_solved == region.n_active else 1
            if status == DONE:
                state.step = RANK
        elif state.step == RANK:
            region.n_queued = 0
            ranking.rank_support(state, potentials[: len(nodes)], order, values)
            if state.n_ranked > _GROWTH * state.last_ranked or state.exhausted:
                state.round, state.last_ranked = state.round + 1, state.n_ranked
                state.rising = False
                objective.choose_prefixes(state, order[: state.n_ranked], nodes, ties)
                refine.start_prefix(order[: state.n_members], standing)
                state.proposal, state.step = PREFIX, REFINE
            else:
                state.step = POUR
        elif state.step == REFINE:
            n_steps = refine.STEPS[state.proposal]
            region.n_queued = refine.refine(state, n_steps, nodes, standing, ties, queue)
            state.passes, state.complete, work = state.passes + 1, True, work + region.n_edges
            for k in range(region.n_queued):  # A block that still takes in closed nodes is growing.
                state.complete &= nodes[queue[k]].stop > 0
            most = refine.MOST_PASSES[state.proposal]
            if state.passes == most or (state.passes > 1 and state.complete):
                state.step, state.passes = JUDGE, 0
        elif state.step == JUDGE:
            new, best = candidates[_AT_HAND], candidates[state.best_round]
            members, nearest = queue[: region.n_queued], state.proposal == NEIGHBOURHOOD
            new.edges, _ = objective.check_edges(state, members, graph, nodes, edges)
            flagged, power = objective.judge(
                state, new, best, nearest, members, nodes, standing, ties
            )
            is_closed = min(new.labels, power) > _DECISIVE and flagged < _FAINT
            state.complete &= state.proposal == BLOCK and is_closed
            _record(state, candidates, standing)
            region.n_queued, state.step = 0, REFINE
            if state.proposal == PREFIX:
                refine.start_prefix(order[: state.n_block], standing)
                state.proposal = BLOCK
            elif state.proposal == BLOCK and state.has_labels and not state.complete:
                refine.start_smoothed(state, order[: state.n_ranked], nodes, standing, ties)
                state.proposal = SMOOTHED
            else:
                best = candidates[state.best_round]
                state.step = FINISH if _has_seen_enough(state, best, order, nodes) else POUR
        elif state.step == FINISH:
            _collect_best(state, candidates[state.best_round], nodes, standing, ties, order, values)
            ranking.sort(order[: state.n_ranked], values[: state.n_ranked])
            ranking.conclude(state, order[: state.n_members], graph, nodes, edges, standing, queue)
            region.n_queued, state.step = 0, STOP
        else:
            return DONE
    return PAUSED


@_kernel
def _take_in(
    state: Record, graph: tuple, nodes: ndarray, standing: ndarray, edges: ndarray, ties: ndarray
) -> None:
    """Prepare the new nodes and edges. Scores are put on the scale of flags, and sinks are counts.

    An edge's flow weight is its mean tie times epsilon + (1 - epsilon) min(s_i, s_j). Unlike the
    paper's factor, that also slows the flow between two unflagged nodes.
    """
    for i in range(state.n_standing, len(nodes)):
        node, met = nodes[i], standing[i]
        met.odds, met.best, met.placed = -CERTAIN, -CERTAIN, False
        met.smoothed, met.anchor, met.rounds = 0, 0, 0
        node.sink = node.count
        if np.isnan(node.score):
            node.score = state.unscored
        elif state.low < state.high and i >= state.n_given:
            odds = np.log((node.score + LEAST_SCORE) / (1 - node.score + LEAST_SCORE))
            node.score = min(max((odds - state.low) / (state.high - state.low), 0.0), 1.0)
    indptr, _, weights, _ = graph
    for e in range(np.uint64(state.n_tied), np.uint64(len(edges))):
        edge, tail, head = edges[e], nodes[edges[e].tail], nodes[edges[e].head]
        ties[e].head, ties[e].strength = edge.head, 1.0
        if state.weighted:
            weight = weights[np.uint64(indptr[tail.row]) + (e - np.uint64(tail.start))]
            there = 0.5 + 0.5 * (weight / head.degree) * head.count
            back = 0.5 + 0.5 * (weight / tail.degree) * tail.count
            ties[e].strength, edge.flow = there, edge.flow / weight * ((there + back) / 2)
        lesser = min(tail.score if tail.score < 1 else 1.0, head.score if head.score < 1 else 1.0)
        edge.flow *= state.epsilon + (1 - state.epsilon) * lesser
    state.n_standing, state.n_tied = len(nodes), len(edges)


@_kernel
def _choose_masses(
    state: Record, best: Record, poured: float, nodes: ndarray, masses: ndarray
) -> None:
    """Share the next mass among the seeds by their sinks."""
    sinks = met = 0.0
    for i in range(state.n_seeds):
        sinks += nodes[i].sink
    for i in range(len(nodes)):
        met += nodes[i].count
    is_small = state.n_ranked < _SMALL_SUPPORT and 8 * poured < state.n_entries
    mass = poured * (3 if is_small else 1)
    if poured == 0:
        mass = min(_FIRST_MASS * sinks, max(2 * sinks, state.n_entries / 4))
    total = poured + mass if best.dense or best.labelled else poured
    # Twice the mass that all the nodes met can hold has filled the seeds' components.
    state.exhausted |= poured > 2 * met or (poured > 0 and total > state.n_entries)
    mass = min(mass, _OVERFILL * state.n_entries - poured) if poured else mass
    for i in range(state.n_seeds):
        masses[i] = mass * (nodes[i].sink / sinks)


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
        for i in range(len(standing)):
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
    near = np.zeros(len(nodes), np.uint8)
    for i in range(len(nodes)):
        if standing[i].best > 0:
            near[i] = 1
            for e in range(nodes[i].start, nodes[i].stop):
                near[ties[e].head] = 1
    count = 0
    for i in range(len(nodes)):
        order[count], values[count] = i, np.inf if i < state.n_seeds else standing[i].best
        count += (i < state.n_seeds) | ((i >= state.n_given) & (near[i] > 0))
    found = best.dense or best.labelled
    state.n_ranked = count
    state.n_members = int(min(best.size, state.max_size)) if found else state.n_seeds
