"""The compiled core: reading a graph outwards from some seeds, and flow diffusion on what is read.

The problem is to minimise x'Lx / 2 + x'(T - source) over x >= 0. A node holds the mass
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

from noisygraph.backends.jit import exact_kernel


def _record(**fields: str) -> np.dtype:
    return np.dtype(
        [(name, kind) for kind, names in fields.items() for name in names.split()], True
    )


# `row` and `count` are a node's number and its count of edges in the graph. `start` and `stop`
# bound its edges in the region. `surge` is the mass held plus the least that newly joined
# neighbours will send. `place` is the position in the active set, or a mark.
NODE = _record(i8="row start stop", f8="degree score sink source held surge", i4="count place")
# `flow` is the weight for diffusion: the graph's, scaled by labels and features.
EDGE = _record(u4="tail head", f8="weight flow")
# An entry of W, between two places in the active set.
LINK = _record(u4="row column", f8="weight")
# `inverse` is 1 / pivot, or 0 while pinned. `parent` links the connected parts of the set. A
# part's root counts its exits (edges that leave it, and pinned nodes) and sums source - T in
# `supply`. A part with no exit would be singular.
ACTIVE = _record(i8="exits parent", f8="x diag pivot inverse supply", u4="node")
# How much of each array is in use, and the settings of the problem. `n_read` nodes and `n_ready`
# edges have their scores, sinks and similarities. `idle` counts solves since a node last joined.
# With `spill`, a part that overflows loses the surplus at its last node instead of ending the run.
STATE = _record(
    i8="size n_read n_edges n_ready n_weighed wanted n_active n_links n_entering n_solved idle",
    f8="mass tol unit epsilon target",
    b1="flagged_only self_reading spill",
)

CLOSED, WAITING, _ENTERING = -1, -1, -2
DONE, PAUSED, NEEDS_ROOM, NEEDS_READING, SATURATED, STALLED = range(6)
_MAX_IDLE = 200
_EDGES_PER_CALL = 2**24  # Python hears Ctrl-C only between calls.


@exact_kernel
def _slot(table: ndarray, nodes: ndarray, row: int, n: int) -> int:
    """Return where `row` is or belongs. A table as long as the graph needs no hashing."""
    if len(table) == n:
        return row
    mask = len(table) - 1
    slot = (row * 0x2545F4914F6CDD1D >> 32) & mask
    while table[slot] >= 0 and nodes[table[slot]].row != row:
        slot = (slot + 1) & mask
    return slot


@exact_kernel
def reindex(table: ndarray, nodes: ndarray, size: int, n: int) -> None:
    """Enter the first `size` nodes in an empty table."""
    for i in range(size):
        table[_slot(table, nodes, nodes[i].row, n)] = i


@exact_kernel
def open_nodes(members: ndarray, graph: tuple, labels: tuple, region: tuple) -> int:
    """Copy the edges of those `members` that are closed, and meet their neighbours."""
    indptr, indices, weights, degree = graph
    state, table, nodes, edges = region[0][0], region[1], region[2], region[3]
    state.wanted = 0
    for i in members:
        if nodes[i].start == CLOSED:
            state.wanted += indptr[nodes[i].row + 1] - indptr[nodes[i].row]
    n, size, n_edges = len(degree), state.size, state.n_edges
    if n_edges + state.wanted > len(edges) or min(size + state.wanted, n) > len(nodes):
        return NEEDS_ROOM
    for i in members:
        node = nodes[i]
        if node.start == CLOSED:
            node.start = n_edges
            for entry in range(np.uint64(indptr[node.row]), np.uint64(indptr[node.row + 1])):
                row = np.int64(indices[entry])
                slot = _slot(table, nodes, row, n)
                if table[slot] < 0:
                    table[slot], nodes[size].row, nodes[size].start = size, row, CLOSED
                    size += 1
                edge = edges[n_edges]
                edge.tail, edge.head = i, table[slot]
                edge.weight = edge.flow = weights[entry]
                n_edges += 1
            node.stop = n_edges
    # A loop of its own lets the processor overlap these cache misses.
    for i in range(state.size, size):
        node = nodes[i]
        node.degree = node.sink = degree[node.row]
        node.count = indptr[node.row + 1] - indptr[node.row]
        node.source = node.held = node.surge = 0.0
        node.stop, node.place = CLOSED, WAITING
    state.size, state.n_edges = size, n_edges
    if state.self_reading and _read_labels(labels, state.target, nodes[state.n_read : size]):
        state.n_read, state.n_ready = size, n_edges
    if state.n_ready < n_edges:
        return NEEDS_READING
    if state.epsilon < 1:
        _weigh(edges[state.n_weighed : n_edges], nodes, state.epsilon, state.flagged_only)
    state.n_weighed = n_edges
    return DONE


@exact_kernel
def _read_labels(labels: tuple, target: float, nodes: ndarray) -> bool:
    """Score `nodes` from whichever array is not empty. Return False at a value out of range."""
    flags, codes, scores = labels
    for node in nodes:
        value = np.nan
        if len(flags):
            value = 1.0 if flags[node.row] else 0.0
        elif len(codes):
            value = float(codes[node.row])
        elif len(scores):
            value = scores[node.row]
        if value == -1 or np.isnan(value):
            value = np.nan
        elif not np.isnan(target):
            value = 1.0 if value == target else 0.0
        elif not 0 <= value <= 1:
            return False
        node.score = value
    return True


@exact_kernel
def _weigh(edges: ndarray, nodes: ndarray, epsilon: float, flagged_only: bool) -> None:
    """Scale the flow weights by the label factor that `Problem` defines."""
    for edge in edges:
        first, second = nodes[edge.tail].score, nodes[edge.head].score
        if flagged_only:
            agreement = min(first if first < 1 else 1.0, second if second < 1 else 1.0)
        else:
            agreement = 1.0 if np.isnan(first + second) else 1 - abs(first - second)
        edge.flow *= epsilon + (1 - epsilon) * agreement


@exact_kernel
def _root(active: ndarray, k: int) -> int:
    while active[k].parent != k:
        active[k].parent = active[active[k].parent].parent
        k = active[k].parent
    return k


@exact_kernel
def pour(masses: ndarray, nodes: ndarray, active: ndarray) -> None:
    """Add `masses` to the source of the first nodes."""
    for k in range(len(masses)):
        node = nodes[k]
        node.source += masses[k]
        node.held += masses[k]
        if node.place >= 0:
            active[_root(active, np.int64(node.place))].supply += masses[k]


@exact_kernel
def _allowance(state: np.void, sink: float) -> float:
    """Return the excess that counts as none: `tol` times the sink, or times `unit` if less."""
    return state["tol"] * min(state["unit"], sink + 1e-3 * state["mass"] / (state["n_active"] + 1))


@exact_kernel
def _release(active: ndarray, k: int, allowed: float) -> bool:
    """Unpin node k unless it is its part's last exit. Return False if that part overflows."""
    part = active[_root(active, k)]
    if part.exits == 1:
        return part.supply <= allowed
    part.exits -= 1
    active[k].inverse = 1 / active[k].pivot
    return True


@exact_kernel
def advance(graph: tuple, labels: tuple, region: tuple, system: tuple) -> int:
    """Carry the diffusion on until it is solved or needs its caller, and return which."""
    state, entering, work = region[0][0], system[2], 0
    while work < _EDGES_PER_CALL:
        if state.n_entering:
            status = open_nodes(entering[: state.n_entering], graph, labels, region)
            if status != DONE:
                return status
            if not _admit(region, system):
                return SATURATED
            state.idle = 0
        if state.n_entering == 0 or state.n_active > 2 * state.n_solved:
            state.n_solved, state.idle = state.n_active, state.idle + 1
            _conjugate_gradient(region, system)
            status = _settle(region, system)
            if status != PAUSED:
                return status
            if state.idle > _MAX_IDLE:
                return STALLED
            work += state.n_edges
    return PAUSED


@exact_kernel
def _admit(region: tuple, system: tuple) -> bool:
    """Make the entering nodes active, and list those that they flood. False means overflow."""
    state, nodes, edges = region[0][0], region[2], region[3]
    active, links, entering = system
    joining, n_links, count = entering[: state.n_entering].copy(), state.n_links, 0
    for i in joining:
        node, place = nodes[i], state.n_active
        new, root = active[place], place
        new.node, new.parent, new.supply, new.exits = i, place, node.source - node.sink, 0
        new.x = new.inverse = diag = eliminated = 0.0
        exits = 1
        for e in range(np.uint64(node.start), np.uint64(node.stop)):
            w, k = edges[e].flow, np.int64(nodes[edges[e].head].place)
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
        new.diag, new.pivot = diag, max(diag - eliminated, 1e-12 * diag)
        node.place, state.n_active = place, place + 1
        active[root].exits += exits
        if not (_release(active, place, _allowance(state, node.sink)) or state.spill):
            return False
        rise = (node.surge - node.sink) * new.inverse
        for e in range(np.uint64(node.start), np.uint64(node.stop)):
            neighbour = nodes[edges[e].head]
            neighbour.surge += edges[e].flow * rise
            excess = neighbour.surge - neighbour.sink
            if (neighbour.place == WAITING) & (excess > _allowance(state, neighbour.sink)):
                neighbour.place, entering[count] = _ENTERING, edges[e].head
                count += 1
    state.n_links, state.n_entering = n_links, count
    return True


@exact_kernel
def _settle(region: tuple, system: tuple) -> int:
    """Pin the nodes with x < 0, work out what each node holds, and list those that should join."""
    state, nodes, edges = region[0][0], region[2], region[3]
    active, _, entering = system
    x, inflow, largest = np.zeros(state.size), np.zeros(state.size), 0.0
    for k in range(state.n_active):
        member = active[k]
        if member.x < 0:
            member.x = member.inverse = 0.0
            active[_root(active, k)].exits += 1
        x[member.node], inflow[member.node] = member.x, -member.diag * member.x
        largest = max(largest, member.diag * member.x)
    for edge in edges[: state.n_edges]:
        inflow[edge.head] += edge.flow * x[edge.tail]

    count, done = 0, True
    for i in range(state.size):
        node = nodes[i]
        node.held = node.surge = node.source + inflow[i]
        excess = node.held - node.sink
        allowed = _allowance(state, node.sink) + 1e-14 * largest  # What rounding leaves above.
        if node.place < 0:
            node.place, entering[count] = _ENTERING if excess > allowed else WAITING, i
            count += excess > allowed
        elif active[node.place].inverse > 0:
            done &= abs(excess) <= allowed
        elif excess > allowed:
            if _release(active, np.int64(node.place), allowed):
                done = False
            elif not state.spill:
                return SATURATED
    state.n_entering = count
    return DONE if done and count == 0 else PAUSED


@exact_kernel
def _conjugate_gradient(region: tuple, system: tuple) -> None:
    """Improve x on the active set: loosely while nodes still join, and then tightly.

    Scaled to unit pivots, L = P + P' - gap with P = I - W. This iterates on P^-1 L P^-T, and a
    product with that costs just the two triangular solves (Eisenstat's trick).
    """
    state, nodes = region[0][0], region[2]
    n, active, links = state.n_active, system[0], system[1][: state.n_links]
    scale, gap, r, p = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    t, u, dx, lower = np.empty(n), np.empty(n), np.zeros(n), np.empty(len(links))
    worst = 1e-300
    for k in range(n):
        member = active[k]
        node = nodes[member.node]
        scale[k], gap[k] = np.sqrt(member.inverse), 2 - member.diag * member.inverse
        r[k] = scale[k] * (node.held - node.sink)
        if member.inverse > 0:
            worst = max(worst, abs(node.held - node.sink) / _allowance(state, node.sink))
    for e in range(len(links)):
        link = links[e]
        lower[e] = link.weight * scale[link.row] * scale[link.column]
        r[link.row] += lower[e] * r[link.column]
    rho = 0.0
    for k in range(n):
        p[k] = t[k] = r[k]
        rho += r[k] * r[k]
    goal = rho * min(max(0.2 if state.idle == 1 else 1e-3, 0.1 / worst), 0.2) ** 2

    for _ in range(n):
        if rho <= goal:
            break
        for back in range(len(links)):
            last = np.uint64(len(links) - 1 - back)
            t[links[last].column] += lower[last] * t[links[last].row]
        for k in range(n):
            u[k] = p[k] - gap[k] * t[k]
        for e in range(len(links)):
            u[links[e].row] += lower[e] * u[links[e].column]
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
