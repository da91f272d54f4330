"""From a value for each node of a region to a set of them. The seeds are the region's first nodes.

A diffusion of a given mass is rounded by a sweep, as in the paper. Chances of membership are
rounded to the connected set with the best expected F1.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler
from noisygraph.cluster.evidence import LARGEST_SHARE
from noisygraph.flow.region import Region
from noisygraph.flow.sweep import measure_prefixes

_LEVELS = 256  # Chances are told apart this finely while a set is grown.
# The formula for the expected F1 takes the nodes as independent. But if all the chances are low,
# the likelier story is that there is no group, so the threshold is never lower than this.
_LEAST_CHANCE = 1 / 3


def by_falling(values: ndarray, numbers: ndarray) -> ndarray:
    """Sort `numbers` by their float32 `values`, which are not negative, and ties by number."""
    keys = np.empty(len(numbers), np.int64)
    _fill_keys(values.view(np.int32), numbers, keys)
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


@compiler(allocates=False)
def _fill_keys(bits: ndarray, numbers: ndarray, keys: ndarray) -> None:
    for k in range(len(numbers)):
        keys[k] = -np.int64(bits[numbers[k]]) << 32 | numbers[k]


def rank_support(region: Region, n_seeds: int, n_given: int) -> tuple[ndarray, ndarray]:
    """Return the seeds and the rest of the support in order, and the values of all the nodes.

    No seed's value is lower than another node's. The nodes up to `n_given` are known outsiders.
    """
    size = region.size
    values, numbers = np.empty(size, np.float32), np.empty(size, np.int64)
    count = _list_support(region.memory.potentials, n_seeds, n_given, values, numbers)
    return by_falling(values, numbers[:count]), values


@compiler(allocates=False)
def _list_support(
    potentials: ndarray, n_seeds: int, n_given: int, values: ndarray, numbers: ndarray
) -> int:
    count, top = n_seeds, 0.0
    for i in range(n_given, len(values)):
        values[i] = potentials[i]
        numbers[count] = i
        top = max(top, potentials[i])
        count += potentials[i] > 0
    for i in range(n_seeds):
        values[i], numbers[i] = max(potentials[i], top), i
    return count


def best_prefix(region: Region, order: ndarray, n_seeds: int) -> int:
    """Return the length of the prefix of least conductance.

    Prefixes under a quarter of the largest one's volume are skipped: they win by accident.
    """
    graph = region.graph
    volumes = np.empty(len(order))
    conductances = np.empty(len(order))
    measure_prefixes(graph.arrays, graph.volume, region.memory, order, volumes, conductances)
    return _least(volumes, conductances, n_seeds, LARGEST_SHARE * graph.volume)


@compiler(allocates=False)
def _least(volumes: ndarray, conductances: ndarray, n_seeds: int, most_volume: float) -> int:
    most = len(volumes)
    while most > n_seeds and volumes[most - 1] > most_volume:
        most -= 1
    size, least = most, np.inf
    for k in range(n_seeds - 1, most):
        if 4 * volumes[k] >= volumes[most - 1] and conductances[k] < least:
            size, least = k + 1, conductances[k]
    return size


def best_set(region: Region, chances: ndarray, n_seeds: int, n_given: int) -> ndarray:
    """Return the seeds, and then members that each have a neighbour earlier in the list.

    The expected F1 of a set is about 2 sum(p in the set) / (its size + sum(p)). At the best set,
    half of that is the threshold on p. A node under the threshold is taken only if it leads to
    nodes that more than make up for it, and a node that nothing leads to is left out. So is a
    closed one.
    """
    order, parents, following = np.empty((3, len(chances)), np.int64)
    gains = np.empty(len(chances))
    firsts = np.full(_LEVELS + 1, -1)
    tree = order, parents, following, firsts
    order = order[: _span(region.nodes, region.memory.edges, chances, n_seeds, n_given, *tree)]
    _prune(chances, n_seeds, order, parents, gains)
    return order[gains[order] > 0]


@compiler(allocates=False)
def _span(
    nodes: ndarray,
    edges: ndarray,
    chances: ndarray,
    n_seeds: int,
    n_given: int,
    order: ndarray,
    parents: ndarray,
    following: ndarray,
    firsts: ndarray,
) -> int:
    """Grow a tree from the seeds, always by its likeliest neighbour (Prim). Return its size.

    The neighbours wait in a linked list for each level of chance, which starts at `firsts`.
    """
    for i in range(len(nodes)):
        parents[i] = -1 if i >= n_given and nodes[i].stop else i
        following[i] = i + 1 if i + 1 < n_seeds else -1
    firsts[_LEVELS], top, count = 0, _LEVELS, 0
    while top >= 0:
        i = firsts[top]
        if i < 0:
            top -= 1
            continue
        firsts[top] = following[i]
        order[count] = i
        count += 1
        for e in range(nodes[i].start, nodes[i].stop):
            head = edges[e].head
            if parents[head] < 0:
                level = int(chances[head] * (_LEVELS - 1))
                parents[head], following[head], firsts[level] = i, firsts[level], head
                top = max(top, level)
    return count


@compiler(allocates=False)
def _prune(
    chances: ndarray, n_seeds: int, order: ndarray, parents: ndarray, gains: ndarray
) -> None:
    """Fill in what each branch of the tree gains over the threshold, or 0 if it is cut off.

    The threshold is found with the set, by Dinkelbach's iteration.
    """
    expected = 0.0
    for chance in chances:
        expected += chance
    threshold, better = 0.0, max(n_seeds / (n_seeds + expected), _LEAST_CHANCE)
    while better > threshold:
        threshold, total, size = better, 0.0, 0
        for i in order:
            gains[i] = chances[i] - threshold
        for k in range(len(order) - 1, n_seeds - 1, -1):
            gains[parents[order[k]]] += max(gains[order[k]], 0.0)
        for i in order:
            if gains[i] > 0 and gains[parents[i]] > 0:
                total += chances[i]
                size += 1
            else:
                gains[i] = 0.0
        better = total / (size + expected)
