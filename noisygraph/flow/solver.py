"""The kernels of flow diffusion and of push PageRank. Each step may queue nodes, to be opened.

Flow diffusion minimises x'Lx / 2 + x'(T - source) over x >= 0. A node holds the mass
source - Lx, and its excess is what it holds beyond T. At the optimum no excess is positive, and it
is 0 where x > 0. Nodes with excess join an active set, and conjugate gradient drives the excess
there to zero. The solves are loose while the set grows, so a node can join by mistake. It is then
pinned at x = 0 until it has excess again.

In the order of joining, L = diag - W - W' on the active set, with W strictly lower triangular, so a
new node only appends a row. The preconditioner is the incomplete Cholesky factor pivot - W, with
pivot_k = diag_k - sum_j W_kj^2 / pivot_j. One step of its forward solve also bounds from below the
flow out of a new node, which lets the set run down a long path without a solve for each step.

Edges are flat lists of (tail, head). On a sparse graph a loop over each node's few edges spends
most of its time on mispredicted branches.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import inner_kernel
from noisygraph.flow.memory import DONE, PAUSED, QUEUED, SATURATED, WAITING, Memory, Record

# One solve shrinks the excess by the first factor while nodes still join, since their joining
# undoes it, and by up to the second afterwards.
_LOOSE, TIGHT = 0.2, 1e-3
# So many tight solves would gain hundreds of digits, so a diffusion that needs more has stalled.
MAX_IDLE = 200
# A sink of 0 would allow no error at all, so it counts as this share of a typical sink.
LEAST_SINK = 1e-3
# Rounding leaves an error of the first share of the largest term in each node's mass. If that
# hides the second share of a node's sink, the support can be wrong, and the solve has stalled.
_ROUNDING, _BLUR = 1e-14, 0.1

# Under this many entries a row, a flat loop beats a loop over rows.
_SHORT_ROW = 5


@inner_kernel
def _root(active: ndarray, k: int) -> int:
    while active[k].parent != k:
        active[k].parent = active[active[k].parent].parent
        k = active[k].parent
    return k


@inner_kernel
def pour(state: Record, memory: Memory) -> None:
    """Add the first `n_poured` masses to the sources of as many queued nodes, which are open."""
    nodes, queue, active, masses = memory.nodes, memory.queue, memory.active, memory.masses
    for k in range(state.n_poured):
        node = nodes[queue[k]]
        node.source += masses[k]
        node.held += masses[k]
        state.mass += masses[k]
        if node.place >= 0:
            active[_root(active, np.int64(node.place))].supply += masses[k]
    if state.n_poured:
        state.idle = state.n_queued = state.n_poured = 0


@inner_kernel
def flow_step(state: Record, memory: Memory) -> int:
    """Let the queued nodes join, and solve if that is due. Return DONE, PAUSED or SATURATED."""
    _, _, nodes, potentials, queue, active, edges, links, _, numbers, vectors, factor = memory
    if state.n_queued and not _admit(state, nodes, edges, active, links, queue, numbers):
        return SATURATED
    # A solve can wait while nodes join on the strength of their lower bounds.
    if state.n_queued and state.n_active <= 2 * state.n_solved:
        return PAUSED
    _conjugate_gradient(state, nodes, active, links, numbers, vectors, factor)
    return _settle(state, nodes, edges, active, queue, potentials, vectors)


@inner_kernel
def _limits(state: Record) -> tuple[float, float, float]:
    """Return what `_allowance` needs of the state, which a loop would read again at each node."""
    return state.tol, state.unit, LEAST_SINK * state.mass / (state.n_active + 1)


@inner_kernel
def _allowance(limits: tuple[float, float, float], sink: float) -> float:
    """Return the excess that counts as none: `tol` times the sink, or times `unit` if less."""
    tol, unit, least = limits
    return tol * min(unit, sink + least)


@inner_kernel
def _release(active: ndarray, k: int, allowed: float) -> bool:
    """Unpin node k unless it is its part's last exit. Return False if that part overflows."""
    part = active[_root(active, k)]
    if part.exits == 1:
        return part.supply <= allowed
    part.exits -= 1
    active[k].inverse = 1 / active[k].pivot
    return True


@inner_kernel
def _admit(
    state: Record,
    nodes: ndarray,
    edges: ndarray,
    active: ndarray,
    links: ndarray,
    queue: ndarray,
    joining: ndarray,
) -> bool:
    """Make the queued nodes active, and queue those that they flood. False means overflow.

    A rough diffusion goes on after an overflow: the surplus is lost at the part's last node.
    """
    n_links, count = state.n_links, 0
    for turn in range(state.n_queued):
        joining[turn] = queue[turn]
    for turn in range(state.n_queued):
        i = joining[turn]
        node, place = nodes[i], state.n_active
        new, root = active[place], place
        new.node, new.parent, new.supply, new.exits = i, place, node.source - node.sink, 0
        new.x = new.inverse = diag = eliminated = 0.0
        exits = 1
        for e in range(node.start, node.stop):
            w = edges[e].flow
            k = np.int64(nodes[edges[e].head].place)
            diag += w
            if w > 0 and k < 0:
                exits += 1
            elif w > 0:
                links[n_links].row, links[n_links].column, links[n_links].weight = place, k, w
                n_links, exits = n_links + 1, exits - 1
                eliminated += w * (w * active[k].inverse)
                other = _root(active, k)
                if other != root:
                    root, other = min(root, other), max(root, other)
                    active[other].parent = root
                    active[root].exits += active[other].exits
                    active[root].supply += active[other].supply
        new.last_link = n_links
        new.diag, new.pivot = diag, max(diag - eliminated, 1e-12 * diag)
        node.place, state.n_active = place, place + 1
        active[root].exits += exits
        limits = _limits(state)
        if not (_release(active, place, _allowance(limits, node.sink)) or state.rough):
            return False
        rise = (node.expected - node.sink) * new.inverse
        for e in range(node.start, node.stop):
            neighbour = nodes[edges[e].head]
            neighbour.expected += edges[e].flow * rise
            excess = neighbour.expected - neighbour.sink
            if (neighbour.place == WAITING) & (excess > _allowance(limits, neighbour.sink)):
                neighbour.place, queue[count] = QUEUED, edges[e].head
                count += 1
    state.n_links, state.n_queued, state.idle = n_links, count, 0
    return True


@inner_kernel
def _settle(
    state: Record,
    nodes: ndarray,
    edges: ndarray,
    active: ndarray,
    queue: ndarray,
    x: ndarray,
    inflow: ndarray,
) -> int:
    """Pin the nodes with x < 0, work out what each node holds, and queue those that should join.

    Return PAUSED if the diffusion must go on. It is DONE once no node's excess is beyond its
    allowance, or once the share `slack` of the mass is all that lies in the wrong place.
    """
    largest = 0.0
    for i in range(state.n_met):
        inflow[i] = 0.0
    for k in range(state.n_active):
        member = active[k]
        if member.x < 0:
            member.x = member.inverse = 0.0
            active[_root(active, k)].exits += 1
        x[member.node], inflow[member.node] = member.x, -member.diag * member.x
        largest = max(largest, member.diag * member.x)
    for e in range(state.n_edges):
        edge = edges[e]
        inflow[edge.head] += edge.flow * x[edge.tail]

    count, done, blurred, misplaced, limits = 0, True, False, 0.0, _limits(state)
    for i in range(state.n_met):
        node = nodes[i]
        node.held = node.expected = node.source + inflow[i]
        excess = node.held - node.sink
        allowed = _allowance(limits, node.sink)
        blurred |= (excess > allowed + _BLUR * node.sink) & (node.sink > 0)
        allowed += _ROUNDING * largest
        misplaced += abs(excess) if x[i] > 0 else max(excess, 0.0)
        if node.place < 0:
            node.place, queue[count] = QUEUED if excess > allowed else WAITING, i
            count += excess > allowed
        elif active[node.place].inverse > 0:
            done &= abs(excess) <= allowed
        elif excess > allowed:
            if _release(active, np.int64(node.place), allowed):
                done = False
            elif not state.rough:
                return SATURATED
    state.n_queued = count
    state.n_solved, state.idle = state.n_active, state.idle + 1
    if misplaced < state.slack * state.mass:
        state.n_queued = 0
        return DONE
    if count == 0 and (done or state.idle > MAX_IDLE):
        state.stalled |= (blurred or not done) and not state.rough
        return DONE
    return PAUSED


@inner_kernel
def _solve_lower(links: ndarray, lower: ndarray, ends: ndarray, u: ndarray) -> None:
    """Overwrite u with (I - W)^-1 u. Row k of W is `lower` up to `ends[k]`."""
    if len(links) < _SHORT_ROW * len(u):
        for e in range(len(links)):
            u[links[e].row] += lower[e] * u[links[e].column]
    else:
        for k in range(1, len(u)):
            total = u[k]
            for e in range(np.uint64(ends[k - 1]), np.uint64(ends[k])):
                total += lower[e] * u[links[e].column]
            u[k] = total


@inner_kernel
def _conjugate_gradient(
    state: Record,
    nodes: ndarray,
    active: ndarray,
    links: ndarray,
    ends: ndarray,
    vectors: ndarray,
    lower: ndarray,
) -> None:
    """Improve x on the active set: loosely while nodes still join, and then tightly.

    Scaled to unit pivots, L = P + P' - gap with P = I - W. This iterates on P^-1 L P^-T, and a
    product with that costs just the two triangular solves (Eisenstat's trick).
    """
    n, links = state.n_active, links[: state.n_links]
    scale = vectors[:n]
    gap = vectors[n : 2 * n]
    r = vectors[2 * n : 3 * n]
    p, t = vectors[3 * n : 4 * n], vectors[4 * n : 5 * n]
    u, dx = vectors[5 * n : 6 * n], vectors[6 * n : 7 * n]
    worst, limits = 1e-300, _limits(state)
    for k in range(n):
        member = active[k]
        node, ends[k], dx[k] = nodes[member.node], member.last_link, 0.0
        scale[k] = np.sqrt(member.inverse)
        gap[k] = 2 - member.diag * member.inverse
        r[k] = scale[k] * (node.held - node.sink)
        if member.inverse > 0:
            worst = max(worst, abs(node.held - node.sink) / _allowance(limits, node.sink))
    for e in range(len(links)):
        link = links[e]
        lower[e] = link.weight * scale[link.row] * scale[link.column]
    _solve_lower(links, lower, ends, r)
    rho = 0.0
    for k in range(n):
        p[k] = t[k] = r[k]
        rho += r[k] * r[k]
    goal = rho * min(max(_LOOSE if state.idle == 0 else TIGHT, 0.1 / worst), _LOOSE) ** 2

    for _ in range(n):
        if rho <= goal:
            break
        for back in range(len(links)):
            last = np.uint64(len(links) - 1 - back)
            t[links[last].column] += lower[last] * t[links[last].row]
        for k in range(n):
            u[k] = p[k] - gap[k] * t[k]
        _solve_lower(links, lower, ends, u)
        curvature = 0.0
        for k in range(n):
            curvature += p[k] * (t[k] + u[k])
        if curvature <= 0:
            break
        step, previous, rho = rho / curvature, rho, 0.0
        for k in range(n):
            dx[k] += step * t[k]
            r[k] -= step * (t[k] + u[k])
            rho += r[k] * r[k]
        for k in range(n):
            p[k] = t[k] = r[k] + rho / previous * p[k]
    for k in range(n):
        active[k].x += scale[k] * dx[k]


@inner_kernel
def push_step(state: Record, memory: Memory) -> int:
    """Push once from each queued node, and queue those whose residual is now too large.

    A node's `held` is its residual, and its potential gathers p / D. Return DONE or PAUSED.
    """
    nodes, edges, queue = memory.nodes, memory.edges, memory.queue
    potentials, teleport = memory.potentials, state.teleport
    for k in range(state.n_queued):
        node, total = nodes[queue[k]], 0.0
        amount, node.held = node.held, 0.0
        for e in range(node.start, node.stop):
            total += edges[e].flow
        if total > 0:
            potentials[queue[k]] += teleport * amount / total
            for e in range(node.start, node.stop):
                nodes[edges[e].head].held += (1 - teleport) * amount / total * edges[e].flow
    count = 0
    for i in range(state.n_met):
        queue[count] = i
        count += nodes[i].held > state.tol * nodes[i].sink
    state.n_queued = count
    return PAUSED if count else DONE
