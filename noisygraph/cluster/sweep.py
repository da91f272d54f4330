"""Rounding a ranking of nodes to a set: the conductance of each prefix, and the best one."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel
from noisygraph.cluster.region import Region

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

    def best(self, least: int, most: int, total: float) -> int:
        """Return the size of least conductance from `least` to `most`, in a volume of `total`.

        Prefixes under a quarter of the largest one's volume are skipped: they win by accident.
        """
        most = min(most, max(least, int(self.volumes.searchsorted(LARGEST_SHARE * total, "right"))))
        least = max(least, int(self.volumes.searchsorted(self.volumes[most - 1] / 4)) + 1)
        return least + int(self.conductances[least - 1 : most].argmin())

    def first_dip(self, least: int, most: int, depth: float) -> int | None:
        """Return the first size whose conductance rises `depth`-fold before it is bettered."""
        values = self.conductances[least - 1 :]
        risen = values > depth * np.minimum.accumulate(values)
        size = least + int(values[: risen.argmax() + 1].argmin())
        return size if risen.any() and size <= most else None


class Shape(NamedTuple):
    """The measures of a set. `unit` is sum(w^2) / sum(w) over its edges: a typical weight."""

    size: int
    volume: float
    cut: float
    unit: float


def measure(region: Region, members: ndarray) -> Shape:
    """Return the shape of the distinct open nodes `members`."""
    return Shape(len(members), *_measure(members, region.nodes, region.edges))


def sweep(region: Region, order: ndarray) -> Profile:
    """Return the profile of the distinct open nodes `order`."""
    volumes, conductances = np.empty(len(order)), np.empty(len(order))
    _sweep(order, region.nodes, region.edges, region.graph.volume, volumes, conductances)
    return Profile(volumes, conductances)


@exact_kernel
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


@exact_kernel
def _measure(members: ndarray, nodes: ndarray, edges: ndarray) -> tuple[float, float, float]:
    outside, volume, cut, unit = np.ones(len(nodes)), 0.0, 0.0, 0.0
    for i in members:
        outside[i] = 0.0
        volume += nodes[i].degree
    scale = 1 / volume if volume > 0 else 0.0
    for i in members:
        for e in range(np.uint64(nodes[i].start), np.uint64(nodes[i].stop)):
            w = edges[e].weight
            cut, unit = cut + w * outside[edges[e].head], unit + w * (w * scale)
    return volume, cut, unit
