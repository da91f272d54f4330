"""The sweep cut: of all the prefixes of a ranking, the one that is best set apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler, inner_kernel
from noisygraph.flow.region import Region


@dataclass(frozen=True, eq=False)
class Sweep:
    """The volume and conductance of each prefix of `rows`, and the prefix with the least.

    The conductance of S is cut(S) / min(vol(S), vol(graph) - vol(S)), in the graph's own weights.
    It is 1 where that denominator is 0, so the whole graph never looks like a cluster.
    """

    rows: ndarray
    volumes: ndarray
    conductances: ndarray

    @property
    def sizes(self) -> ndarray:
        return np.arange(1, len(self.volumes) + 1)

    @property
    def members(self) -> ndarray:
        """The rows of the shortest prefix with the least conductance."""
        return self.rows[: self.conductances.argmin() + 1]

    @property
    def conductance(self) -> float:
        """That of `members`."""
        return float(self.conductances.min())


def sweep_cut(graph: Any, rows: Any) -> Sweep:
    """Measure every prefix of a ranking, reading only the edges of its nodes.

    Parameters
    ----------
    graph : the result of `prepare`, or anything that it takes
    rows : sequence of distinct rows, best first

    Examples
    --------
    >>> path = np.eye(5, k=1) + np.eye(5, k=-1)
    >>> sweep = sweep_cut(path, [0, 1, 4])
    >>> sweep.members, sweep.conductances.round(2)
    (array([0, 1]), array([1.  , 0.33, 0.5 ]))
    """
    region = Region(graph)
    numbers = np.array(region.meet(rows), np.int64)
    if not len(numbers) or region.size < len(numbers):
        raise ValueError("rows must hold at least one row, and none twice")
    region.open(numbers)
    volumes, conductances = np.empty((2, len(numbers)))
    arrays, graph = region.memory, region.graph
    given = graph.arrays, graph.volume, numbers, region.nodes, arrays.edges
    measure_prefixes(*given, arrays.vectors, volumes, conductances)
    return Sweep(region.nodes["row"][numbers].astype(np.int64), volumes, conductances)


@inner_kernel
def conductance(cut: float, volume: float, total: float) -> float:
    smaller = min(volume, total - volume)
    return min(max(cut, 0.0) / smaller, 1.0) if smaller > 1e-12 * volume else 1.0


@compiler(allocates=False)
def measure_prefixes(
    graph: tuple,
    total: float,
    order: ndarray,
    nodes: ndarray,
    edges: ndarray,
    inside: ndarray,
    volumes: ndarray,
    conductances: ndarray,
) -> None:
    """Fill the last two arrays for some open nodes of a region. `inside` is room for each node."""
    indptr, _, weights, _ = graph
    for i in range(len(nodes)):
        inside[i] = 0.0
    volume = cut = 0.0
    for k in range(len(order)):
        node, inward = nodes[order[k]], 0.0
        shift = np.uint64(indptr[node.row]) - np.uint64(node.start)
        for e in range(node.start, node.stop):
            inward += weights[np.uint64(e) + shift] * inside[edges[e].head]
        inside[order[k]] = 1.0
        volume, cut = volume + node.degree, cut + node.degree - 2 * inward
        volumes[k], conductances[k] = volume, conductance(cut, volume, total)
