"""The sweep cut: of all the prefixes of a ranking, the one that is best set apart."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import compiler, inner_kernel
from noisygraph.flow.memory import Memory, slot_of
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
    region.open([])  # This fills its table of rows.
    volumes, conductances = np.empty((2, len(numbers)))
    graph = region.graph
    measure_prefixes(graph.arrays, graph.volume, region.memory, numbers, volumes, conductances)
    return Sweep(region.nodes["row"][numbers].astype(np.int64), volumes, conductances)


@inner_kernel
def conductance(cut: float, volume: float, total: float) -> float:
    smaller = min(volume, total - volume)
    return min(max(cut, 0.0) / smaller, 1.0) if smaller > 1e-12 * volume else 1.0


@compiler("flow/memory.py", allocates=False)
def measure_prefixes(
    graph: tuple,
    total: float,
    arrays: Memory,
    order: ndarray,
    volumes: ndarray,
    conductances: ndarray,
) -> None:
    """Fill the last two arrays for some nodes of a region. It uses one of the region's vectors."""
    indptr, indices, weights, degree = graph
    state, table, nodes, inside = arrays.states[0], arrays.table, arrays.nodes, arrays.vectors
    for i in range(state.n_met + 1):  # The first is for the rows that were never met.
        inside[i] = 0.0
    n_slots, volume, cut = state.n_slots, 0.0, 0.0
    for k in range(len(order)):
        node, inward = nodes[order[k]], 0.0
        for e in range(np.uint64(indptr[node.row]), np.uint64(indptr[node.row + 1])):
            slot = np.uint64(slot_of(table, n_slots, nodes, np.int64(indices[e]), len(degree)))
            inward += weights[e] * inside[np.uint64(table[slot] + 1)]
        inside[order[k] + 1] = 1.0
        volume += node.degree
        cut += node.degree - 2 * inward
        volumes[k], conductances[k] = volume, conductance(cut, volume, total)
