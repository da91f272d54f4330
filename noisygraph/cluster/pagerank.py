"""Local personalised PageRank by pushes (Andersen, Chung and Lang 2006), on a region's weights."""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel
from noisygraph.cluster.region import Ranking, Region

TELEPORT = 0.05
# A node pushes while its residual is over this share of its degree. With mass 2 vol(K), that is
# the customary tolerance of 1 / (10 vol(K)).
THRESHOLD = 0.2


class PageRank:
    """Approximates p = teleport * source + (1 - teleport) W D^-1 p, for flow weights W.

    D holds the row sums of W. More source mass can be added, and the pushes go on from there.
    """

    def __init__(self, region: Region) -> None:
        self.region = region
        self._rank, self._residual = np.empty(0), np.empty(0)

    def spread(self, masses: ndarray) -> Ranking:
        """Add `masses` at the first nodes, and return the nodes with p > 0 and their p / D."""
        region = self.region
        self._catch_up()
        self._residual[: len(masses)] += masses
        while len(ready := np.flatnonzero(self._residual > THRESHOLD * region.nodes["degree"])):
            region.open(ready)
            self._catch_up()
            _push(ready, region.nodes, region.edges, self._rank, self._residual)
        return region.ranked(np.arange(len(self._rank)), self._rank)

    def _catch_up(self) -> None:
        new = np.zeros(self.region.size - len(self._rank))
        self._rank, self._residual = np.append(self._rank, new), np.append(self._residual, new)


@exact_kernel
def _push(ready: ndarray, nodes: ndarray, edges: ndarray, rank: ndarray, residual: ndarray) -> None:
    """Push once from each ready node. `rank` gathers p / D."""
    for i in ready:
        own, amount, total = edges[nodes[i].start : nodes[i].stop], residual[i], 0.0
        residual[i] = 0.0
        for edge in own:
            total += edge.flow
        if total > 0:
            rank[i] += TELEPORT * amount / total
            for edge in own:
                residual[edge.head] += (1 - TELEPORT) * amount / total * edge.flow
