"""Candidate clusters: four ways to propose one, and the mean-field steps that refine it.

A candidate is the log odds of membership for each node of the region, and its members are those
above 0. With q the chance of membership, node i has t_i = sum_j tie_ij q_j of its d_i ties inside.
A step sets every node's log odds to what t_i says plus the log-likelihood ratio of its own label.
The proposals suit different kinds of cluster:

=============  ==============================  ==========================================
Proposal       Starts from                     What t_i says
=============  ==============================  ==========================================
NEIGHBOURHOOD  the seeds' neighbours           a slope on the share of members touched
PREFIX         the best prefix of a diffusion  nothing: the prefix is taken as it is
BLOCK          that prefix                     the exact likelihood of a block model
SMOOTHED       high smoothed labels            a slope on t_i / d_i, and the smoothed label
=============  ==============================  ==========================================

NEIGHBOURHOOD finds small groups that are nearly cliques. BLOCK separates members even if most of
their edges leave, provided that edges are independent. On a large class of a real graph it is far
too sure of itself, and SMOOTHED does better. `bench/cluster_quality.py` shows the effect of any
change to the constants, which were chosen on its problems with other random draws.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel, kernel
from noisygraph.flow.memory import Record

NEIGHBOURHOOD, PREFIX, BLOCK, SMOOTHED = range(4)
# For each proposal, the steps in a pass and the most passes. New members are opened between passes.
# A block grows from a faint bias, which takes longer.
STEPS, MOST_PASSES = np.array([2, 0, 4, 3]), np.array([2, 1, 4, 2])

CERTAIN = 1e6  # log odds
_SURE = 4.0  # Beyond these log odds, a chance is rounded to 0 or 1.
_LEAST_CHANGE = 0.03  # Neighbours hear of no smaller change of a chance, which saves most work.
_SLOPE = 8.0  # log odds between a node with all of its share inside and one with none
_EVEN_SHARE = 0.45  # At this share, a node is as likely in as out.
# Whatever its label, a node is no member of a small group if it touches under this share of it, or
# has this many edges for each tie to it. Opening such a hub could cost more than the whole search.
_LEAST_TOUCH, _HUB = 0.1, 1000.0
_NEARBY_RATE = 0.1  # However rare flags are, this share of a small group's neighbours may have one.
# The members' mean label is estimated as if this many of them had come this far from the base rate
# towards 1. A small group has too few labels to tell how good they are.
_PRIOR_COUNT, _PRIOR_GAIN = 12.0, 0.8
# Labels are averaged over about sqrt(_SMOOTHING) hops. Each round's passes go on from the last
# round's result, with the share _FRESH of each node's own label added for the nodes that are new.
_SMOOTHING, _SMOOTHING_PASSES, _FRESH = 35.0, 5, 0.3
_CLOSED_PULL = 0.5  # A closed node counts as background at this weight, since it may be a member.
_ANCHOR = 3.0  # log odds from the smoothed label, which keep a class from creeping into the next


@exact_kernel
def start_neighbourhood(
    state: Record, nodes: ndarray, standing: ndarray, ties: ndarray, queue: ndarray
) -> int:
    """Give the seeds' neighbours even odds, queue them, and return their number."""
    for tie in ties:
        if nodes[tie.head].count < _HUB:
            standing[tie.head].odds = 0.0
    count = 0
    for i in range(state.n_given, len(nodes)):
        queue[count] = i
        count += standing[i].odds == 0
    return count


@exact_kernel
def start_prefix(prefix: ndarray, standing: ndarray) -> None:
    for i in range(len(standing)):
        standing[i].odds = -CERTAIN
    for i in prefix:
        standing[i].odds = CERTAIN


@kernel
def start_smoothed(
    state: Record, support: ndarray, nodes: ndarray, standing: ndarray, ties: ndarray
) -> None:
    """Start from v = (I + c L)^-1 (label - base rate), by a few Gauss-Seidel passes.

    L is the Laplacian of the weights tie_ij / sqrt(d_i d_j). Members and the rest are split by
    two-means on the diffusion's `support`, with the rest held at v = 0. The chance of membership is
    then v over the members' mean.
    """
    n = len(nodes)
    # Columns: a node's weight in its neighbours' sums, and that weight times its v.
    sent, v = np.empty((n, 2), np.float32), np.empty(n)
    for i in range(n):
        v[i] = 0.0 if np.isnan(nodes[i].score) else nodes[i].score - state.base_rate
        sent[i, 0] = (1.0 if nodes[i].stop else _CLOSED_PULL) / np.sqrt(max(nodes[i].count, 1))
        sent[i, 1] = sent[i, 0] * (standing[i].smoothed + _FRESH * v[i]) if nodes[i].stop else 0.0
    for _ in range(_SMOOTHING_PASSES):
        for i in range(n):
            if nodes[i].stop:
                weight = total = np.float32(0)
                for e in range(nodes[i].start, nodes[i].stop):
                    weight += ties[e].strength * sent[ties[e].head, 0]
                    total += ties[e].strength * sent[ties[e].head, 1]
                scale = _SMOOTHING * sent[i, 0]
                standing[i].smoothed = (v[i] + scale * total) / (1 + scale * weight)
                sent[i, 1] = standing[i].smoothed * sent[i, 0]

    high = 1e-12
    for k in range(len(support)):
        v[k] = standing[support[k]].smoothed
        high = max(high, v[k])
    for _ in range(10):
        above = count = 0.0
        for k in range(len(support)):
            above, count = above + v[k] * (v[k] > high / 2), count + (v[k] > high / 2)
        high = above / count if count else high
    for i in range(n):
        q = min(max(standing[i].smoothed / high, 0.0), 1.0)
        standing[i].odds = np.log(q / (1 - q)) if 0 < q < 1 else CERTAIN * (2 * q - 1)
        standing[i].anchor = _ANCHOR * (q - 0.5) if nodes[i].stop else 0.0


@exact_kernel
def refine(
    state: Record,
    n_steps: int,
    nodes: ndarray,
    standing: ndarray,
    ties: ndarray,
    queue: ndarray,
) -> int:
    """Take up to `n_steps` steps, queue the members, and return their number.

    Only open nodes count as inside. No node's own label decides whether its ties place it inside,
    so the nodes that they do place are a fair sample of the members' labels.
    """
    n, proposal, base = len(nodes), state.proposal, state.base_rate
    inward, chances, said = np.zeros(n, np.float32), np.zeros(n, np.float32), np.empty(n)
    for i in range(state.n_given):
        standing[i].odds = CERTAIN if i < state.n_seeds else -CERTAIN
    for step in range(n_steps + 1):
        moved = _tell_neighbours(n, nodes, standing, ties, chances, inward)
        share = _what_ties_say(state, nodes, chances, inward, said) / state.n_nodes
        placed = flagged = 0.0
        for i in range(state.n_given, n):
            if said[i] > 0 and not np.isnan(nodes[i].score):
                placed, flagged = placed + 1, flagged + nodes[i].score
        if step == n_steps or not moved:
            break
        # The mean scores inside and outside. No label may be worth more than a few log odds.
        expected = base + _PRIOR_GAIN * (1 - base)
        inside = (flagged + _PRIOR_COUNT * expected) / (placed + _PRIOR_COUNT)
        inside = min(max(inside, base), 1 - 0.01 * (1 - base))
        outside = max((base - inside * share) / max(1 - share, 0.1), base / 4)
        if proposal == NEIGHBOURHOOD:
            outside = min(max(outside, _NEARBY_RATE), inside)
        no, yes = np.log((1 - inside) / (1 - outside)), np.log(inside / outside)
        for i in range(state.n_given, n):
            score = nodes[i].score
            standing[i].odds = said[i] + (0.0 if np.isnan(score) else no + (yes - no) * score)
            if proposal == SMOOTHED:
                standing[i].odds += standing[i].anchor
    count = 0
    for i in range(n):
        if proposal == PREFIX and i >= state.n_given:  # Rank each side by its share inside.
            standing[i].odds = _SURE * (inward[i] / nodes[i].count - (standing[i].odds < 0) * 1.01)
            standing[i].odds += 0.01
        standing[i].placed, queue[count] = i >= state.n_given and said[i] > 0, i
        count += standing[i].odds > 0
    return count


@exact_kernel
def _tell_neighbours(
    n: int, nodes: ndarray, standing: ndarray, ties: ndarray, chances: ndarray, inward: ndarray
) -> bool:
    """Bring `chances` and t, in `inward`, up to date with the odds. Return whether any changed."""
    moved = False
    for i in range(n):
        odds, chance = standing[i].odds, 0.0
        if odds > -_SURE and nodes[i].stop:
            chance = 1.0 if odds > _SURE else 1 / (1 + np.exp(-odds))
        change = np.float32(chance - chances[i])
        if abs(change) > _LEAST_CHANGE:
            chances[i], moved = chance, True
            for e in range(nodes[i].start, nodes[i].stop):
                inward[ties[e].head] += change * ties[e].strength
    return moved


@exact_kernel
def _what_ties_say(
    state: Record, nodes: ndarray, chances: ndarray, inward: ndarray, said: ndarray
) -> float:
    """Fill `said` with the log odds from each node's ties. Return the expected size."""
    size = volume = inner = 0.0
    for i in range(len(nodes)):
        size, volume = size + chances[i], volume + chances[i] * nodes[i].count
        inner += chances[i] * inward[i]
    others = range(state.n_given, len(nodes))
    if state.proposal == BLOCK:
        # The chances that an edge of a member, and of another node, ends inside.
        stay = min(max(inner / volume, 1e-3), 0.99)
        enter = min(max((volume - inner) / max(state.n_entries - volume, 1.0), 1e-9), stay)
        for_tie, against_tie = np.log(stay / enter), np.log((1 - stay) / (1 - enter))
        prior = np.log(size / max(state.n_nodes - size, 0.1 * size))
        for i in others:
            said[i] = prior + inward[i] * for_tie + (nodes[i].count - inward[i]) * against_tie
    elif state.proposal == NEIGHBOURHOOD:
        for i in others:
            touched = min(inward[i] / max(size - chances[i], 1.0), 1.0)
            is_far = touched < _LEAST_TOUCH or nodes[i].count > _HUB * max(inward[i], 1.0)
            said[i] = _SLOPE * (touched - _EVEN_SHARE) - CERTAIN * is_far
    else:
        for i in others:
            said[i] = _SLOPE * (inward[i] / nodes[i].count - _EVEN_SHARE)
    return size
