"""The chance that each node near the seeds is a member of their group.

A first diffusion opens the seeds' surroundings. Then the `network` scores each node from its
`features`, which include its neighbours' last `signals`, and the likeliest closed nodes are opened.
That goes on until no closed node is worth opening and the chances have settled.

A *sweep* scores the whole region. The nodes that opening brings in are scored by themselves, and
the next sweep waits until the region has grown by a fair share. So a long, thin cluster takes no
more sweeps than a round one, and the cost follows the answer.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler, exp, inner_kernel
from noisygraph.cluster import features, network, signals
from noisygraph.cluster.signals import GRADE, N_SIGNALS, NEAR
from noisygraph.flow import memory
from noisygraph.flow.diffusion import EDGES_PER_CALL
from noisygraph.flow.memory import DONE, PAUSED, Memory, Record, copy_start, record_type
from noisygraph.flow.region import Region

# A closed node is worth opening from the first chance on. A young search is cheap and asks less:
# half as much once it has read so many edges, or has so many members.
_WORTH, _YOUNG_EDGES, _YOUNG_SIZE = 0.1, 25_000, 400
_HUB = 2000  # A node needs a quarter more chance for so many edges, plus those of the region.
# A sweep is due once the region's edges have grown by this factor. A search that is sure of its
# group lets them grow by up to its cube, since it has less to work out on the way.
_GROWTH = 1.33
# The chances have settled once a sweep moves them by this share of their sum, or by less while in
# doubt, or after so many sweeps without growth.
_SETTLED, _MOST_SWEEPS = 0.07, 8
_UNLIKELY = 0.01  # A sweep skips a closed node under this grade, unless its ties have doubled.
_SURE = 12  # log odds

# The nodes and edges at the last step, and the edges at the last sweep and when they last grew.
# `n_old` is the nodes at the last sweep.
_PROGRESS = record_type(i8="n_met n_edges n_swept n_grown n_old n_idle n_scored", f8="most_edges")


class Beliefs(NamedTuple):
    """A query's arrays. `features` and `odds` are for the nodes `scored` in the last step."""

    progress: ndarray
    summaries: ndarray
    query: ndarray
    folded: ndarray
    nodes: ndarray
    messages: ndarray
    sums: ndarray
    scored: ndarray
    features: ndarray
    odds: ndarray
    hidden: ndarray

    @classmethod
    def empty(cls, n: int) -> "Beliefs":
        records = np.zeros(1, _PROGRESS), np.zeros(1, signals.SUMMARY)
        query = np.empty(network.N_QUERY_FEATURES, np.float32)
        folded = np.empty(network.N_FOLDED, np.float32)
        by_node = np.empty(n, signals.BELIEF), *np.empty((2, n, N_SIGNALS), np.float32)
        rows = np.empty((n + network.BATCH, network.N_NODE_FEATURES), np.float32)
        step = np.empty(n, np.int64), rows, np.empty(n, np.float32)
        hidden = np.empty(network.HIDDEN_SHAPE, np.float32)
        return cls._make([*records, query, folded, *by_node, *step, hidden])

    def enlarged(self, n: int) -> "Beliefs":
        larger = Beliefs.empty(n)
        for old, new in zip(self[:-4], larger, strict=False):
            copy_start(old.ravel(), new.ravel())
        return larger


class Membership:
    """Grows a region that holds a diffusion from the seeds, and keeps its nodes' chances.

    The region stops at about `most_edges`. `given` has the first fields of `signals.SUMMARY`.
    """

    def __init__(self, region: Region, most_edges: float, given: dict[str, float]) -> None:
        self.region, self.weights = region, network.shipped_weights()
        self.beliefs = Beliefs.empty(len(region.memory.nodes))
        self.beliefs.progress["most_edges"], summary = most_edges, self.beliefs.summaries[0]
        for name, value in given.items():
            summary[name] = value
        region.stop_scaling()

    def settle(self) -> ndarray:
        """Run to the end, and return the chance of each node of the region."""
        while not self.advance(EDGES_PER_CALL):
            pass
        return self.beliefs.nodes["chance"][: self.region.size].copy()

    def advance(self, n_edges: int) -> bool:
        """Take steps until about so many edges have been read. Return whether it has settled."""
        region = self.region
        if len(self.beliefs.nodes) < len(region.memory.nodes):
            self.beliefs = self.beliefs.enlarged(len(region.memory.nodes))
        arrays = region.graph.arrays, region.scores, region.memory
        status = _grow(*arrays, self.beliefs, self.weights, n_edges)
        region.supply(status)
        return status == DONE


@compiler(
    "cluster/features.py",
    "cluster/network.py",
    "cluster/signals.py",
    "flow/memory.py",
    allocates=False,
)
def _grow(
    graph: tuple, scores: tuple, arrays: Memory, beliefs: Beliefs, weights: ndarray, budget: int
) -> int:
    """Open and score nodes in turn. Return DONE, PAUSED or what the region lacks."""
    region, progress, summary = arrays.states[0], beliefs.progress[0], beliefs.summaries[0]
    own, messages, sums = beliefs.nodes, beliefs.messages, beliefs.sums
    while budget > 0:
        lacking = memory.expand(region, graph, scores, arrays)
        if lacking != DONE:
            return lacking
        nodes, edges = arrays.nodes[: region.n_met], arrays.edges[: region.n_edges]
        signals.initialise(summary, progress.n_met, nodes, arrays.potentials, own, messages)
        if progress.n_met == 0:
            _start(summary, graph, nodes, edges, messages)
        is_sweep = progress.n_met == 0 or progress.n_met == len(nodes)
        first, first_edge = (0, 0) if is_sweep else (progress.n_met, progress.n_edges)
        signals.scatter(summary, first, len(nodes), edges[first_edge:], own, messages, sums)
        signals.tally_new_labels(summary, progress.n_met, len(nodes), own, messages, sums)
        progress.n_met, progress.n_edges = len(nodes), len(edges)
        budget -= len(edges) - first_edge + 1

        if is_sweep:
            signals.gather(nodes, edges, own, messages, sums)
            features.of_query(summary, nodes, own, messages, sums, beliefs.query)
            network.fold(weights, beliefs.query, beliefs.hidden, beliefs.folded)
            progress.n_swept, progress.n_idle = len(edges), progress.n_idle + 1
            if len(edges) > _GROWTH * progress.n_grown:
                progress.n_grown, progress.n_idle = len(edges), 0
        first, expected = max(first, summary.n_given), summary.expected
        moved = _score(first, nodes, beliefs)
        signals.update(summary, first, len(nodes), own, messages, sums)
        if is_sweep:
            progress.n_old = len(nodes)
        moved = max(moved, summary.expected - expected)
        sureness = summary.level**3
        growth = _GROWTH ** (1 + 2 * sureness * is_sweep)
        room = min(growth * progress.n_swept, progress.most_edges) - len(edges)
        moved += _choose(region, summary, first, room, nodes, own, arrays.queue)
        is_settled = moved < _SETTLED * sureness * summary.expected
        if is_sweep and (is_settled or progress.n_idle == _MOST_SWEEPS):
            return DONE
    return PAUSED


@inner_kernel
def _start(
    summary: Record, graph: tuple, nodes: ndarray, edges: ndarray, messages: ndarray
) -> None:
    """Mark the seeds' neighbours, and put the graph's weights in the place of the diffusion's."""
    indptr, _, weights, _ = graph
    for e in range(len(edges)):
        edge = edges[e]
        tail = nodes[edges[e].tail]
        edge.flow = weights[indptr[tail.row] + e - np.int64(tail.start)]
        if edge.tail < summary.n_seeds and edge.head >= summary.n_given:
            messages[edge.head, NEAR] = 1


@inner_kernel
def _score(first: int, nodes: ndarray, beliefs: Beliefs) -> float:
    """Give the nodes from `first` on new chances. Return how far those moved in all."""
    own, messages, sums, scored = beliefs.nodes, beliefs.messages, beliefs.sums, beliefs.scored
    summary = beliefs.summaries[0]
    progress = beliefs.progress[0]
    count = 0
    for i in range(first, len(nodes)):
        ties, last_ties = sums[i, GRADE], own[i].ties
        is_stale = (i < progress.n_old) | (ties > 1.01 * last_ties)
        is_due = (is_stale & (messages[i, GRADE] > _UNLIKELY)) | (ties > 2 * last_ties)
        scored[count] = i
        count += is_due | (nodes[i].stop > 0)
    for k in range(count):
        i = scored[k]
        features.of_node(summary, nodes[i], own[i], messages[i], sums[i], beliefs.features[k])
    network.forward(beliefs.folded, beliefs.features, beliefs.hidden, beliefs.odds[:count])
    progress.n_scored, moved = count, 0.0
    for k in range(count):
        i, odds = scored[k], beliefs.odds[k]
        odds = min(odds, _SURE) if odds > -_SURE else -_SURE  # No NaN gets through this.
        chance = 1 / (1 + exp(-np.float32(odds)))
        moved += abs(chance - own[i].chance)
        own[i].chance, own[i].odds, own[i].ties = chance, odds, sums[i, GRADE]
    return moved


@inner_kernel
def _choose(
    region: Record,
    summary: Record,
    first: int,
    room: float,
    nodes: ndarray,
    beliefs: ndarray,
    queue: ndarray,
) -> float:
    """Queue the likeliest closed nodes from `first` on, up to about `room` edges.

    A node waits while others are twice as likely. Return the sum of the chances in the queue.
    """
    total = squares = 1e-30
    for i in range(first, len(nodes)):
        chance = beliefs[i].chance * (nodes[i].stop == 0)
        total += chance
        squares += chance * chance
    age = region.n_edges / _YOUNG_EDGES + summary.expected * summary.level / _YOUNG_SIZE
    low = max(_WORTH * age / (1 + age), squares / total / 2)
    high = 1.0
    count, per_edge = 0, 1 / (4 * (region.n_edges + _HUB))
    for i in range(first, len(nodes)):
        queue[count] = i
        count += (beliefs[i].chance > low + per_edge * nodes[i].count) & (nodes[i].stop == 0)
    for _ in range(8):  # Bisect for the chance above which the nodes just fill the room.
        middle, wanted = (low + high) / 2, 0
        for k in range(count):
            wanted += nodes[queue[k]].count * (beliefs[queue[k]].chance > middle)
        low, high = (middle, high) if wanted > room else (low, middle)
    region.n_queued, total = 0, 0.0
    for k in range(count):
        i = queue[k]
        chance = beliefs[queue[k]].chance
        if chance > high or (chance > low and room > 0):
            queue[region.n_queued], room = i, room - nodes[i].count
            region.n_queued, total = region.n_queued + 1, total + chance
    return total
