"""Rounding a ranking of nodes to a set: the conductance of each prefix, and the best one."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from noisygraph.jit import kernel
from noisygraph.local.region import Region

# Beyond this share of the graph's volume, a low conductance describes the rest, not the set.
LARGEST_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Profile:
    """The volume and conductance of each prefix of a ranking.

    The conductance of S is cut(S) / min(vol(S), vol(graph) - vol(S)), in the graph's own weights.
    It is 1 where that denominator is 0, so the whole graph never looks like a cluster.
    """

    volumes: ndarray
    conductances: ndarray

    @property
    def sizes(self) -> ndarray:
        return np.arange(1, len(self.volumes) + 1)

    def best(self, least: int, most: int, min_volume: float, max_volume: float) -> int:
        """Return the size of the best prefix, among the sizes and if possible the volumes given."""
        most = min(most, max(least, int(self.volumes.searchsorted(max_volume, "right"))))
        least = min(most, max(least, int(self.volumes.searchsorted(min_volume)) + 1))
        return least + int(self.conductances[least - 1 : most].argmin())

    def first_dip(self, least: int, most: int, depth: float) -> int | None:
        """Return the first size whose conductance rises `depth`-fold before it is bettered."""
        values = self.conductances[least - 1 :]
        risen = values > depth * np.minimum.accumulate(values)
        size = least + int(values[: risen.argmax() + 1].argmin())
        return size if risen.any() and size <= most else None


def sweep(region: Region, order: ndarray) -> Profile:
    """Return the profile of the distinct local nodes `order`, opening them if need be."""
    region.open(order)
    volumes, conductances = np.empty(len(order)), np.empty(len(order))
    _sweep(order, region.nodes, region.edges, region.graph.volume, volumes, conductances)
    return Profile(volumes, conductances)


@kernel
def _sweep(
    order: ndarray, nodes: ndarray, edges: ndarray, total: float, volumes: ndarray, ratios: ndarray
) -> None:
    inside = np.zeros(len(nodes))
    volume = cut = 0.0
    for k, i in enumerate(order):
        inward = 0.0
        for e in range(np.uint64(nodes[i].start), np.uint64(nodes[i].stop)):
            inward += edges[e].weight * inside[edges[e].head]
        inside[i] = 1.0
        volume += nodes[i].degree
        cut += nodes[i].degree - 2 * inward
        smaller = min(volume, total - volume)
        volumes[k] = volume
        ratios[k] = min(max(cut, 0.0) / smaller, 1.0) if smaller > 1e-12 * volume else 1.0
