"""Smaller and larger groups around a cluster: the dips of conductance along a wider diffusion."""

from itertools import pairwise

import numpy as np
from numpy import ndarray

from noisygraph import flow
from noisygraph.cluster.evidence import EDGE_EVIDENCE, Totals, check_edges
from noisygraph.data.graph import Graph

# The diffusion pours this many times the edges of the cluster, or of so many average nodes.
_REACH, _LEAST_NODES = 3, 200
_DISTINCT = 1.5  # Two scales differ by at least this factor in size.


def nested_groups(graph: Graph, members: ndarray, n_seeds: int, outside: ndarray) -> list[ndarray]:
    """Return the rows of each group that is beyond chance, smallest first. One is `members`."""
    totals = Totals.of(graph)
    volume = graph.stored.counts(members).sum()
    mass = _REACH * max(volume, _LEAST_NODES * totals.mean_count)
    diffusion = flow.Diffusion(graph)
    diffusion.explore()
    diffusion.open(diffusion.meet(members))
    diffusion.set_tolerance(0.05, slack=0.05)
    diffusion.pour_at(range(n_seeds), min(mass, totals.n_entries) / n_seeds)
    diffusion.advance()

    # The members come first, so every prefix lies inside the cluster or contains it.
    rows, potentials = diffusion.nodes["row"], diffusion.memory.potentials[: diffusion.size]
    tiers = np.digitize(np.arange(len(rows)), [n_seeds, len(members)])
    order = np.lexsort((-potentials, tiers))
    order = order[(tiers < 2) | ((potentials[order] > 0) & ~np.isin(rows[order], outside))]
    ranking = rows[order].astype(np.int64)
    sizes = [len(members)]
    for size in _dips(flow.sweep_cut(graph, ranking).conductances):
        is_distinct = max(size, len(members)) >= _DISTINCT * min(size, len(members))
        if is_distinct and size > n_seeds:
            evidence, _ = check_edges(diffusion, order[:size], n_seeds, totals)
            sizes += [size] * (evidence > EDGE_EVIDENCE)
    return [members if size == len(members) else ranking[:size] for size in sorted(sizes)]


def _dips(conductances: ndarray) -> list[int]:
    """Return the sizes whose conductance is the least of all the sizes that are not distinct.

    Only the best size of each band can be one. The last size is no dip, unless nothing leaves it.
    """
    n, dips = len(conductances), []
    bands = np.unique(np.geomspace(1, n + 1, 4 * n.bit_length()).round().astype(int)) - 1
    for start, stop in pairwise(bands.tolist()):
        size = start + int(conductances[start:stop].argmin()) + 1
        low = int(size / _DISTINCT)
        high = int(size * _DISTINCT) + 1
        is_least = low + conductances[low:high].argmin() + 1 == size
        if is_least and (size * _DISTINCT**0.5 < n or conductances[size - 1] == 0):
            dips.append(size)
    return dips
