"""Reading a few rows of a graph, at a cost that ignores the rest.

`matrix` is a CSR matrix, or a graph's `Stored` arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends.memory import runs
from noisygraph.storage.mapped import MappedArray

MOST_NODES, MOST_EDGES = 3000, 500  # that are read for one node; and of the edges of each of those
# The steps of a model's longest walk. From more it would learn to lean on nodes that a subgraph of
# three hops lacks.
WALK_STEPS = 5
_MOST_HOPS = 10  # No walk of a saved model is longer.


class Stored(NamedTuple):
    """A graph's CSR arrays and degrees. Those of a large file check each part that is indexed."""

    indptr: Any
    indices: Any
    data: Any
    degree: Any

    def counts(self, rows: ndarray) -> ndarray:
        """Return the number of edges at each of `rows`."""
        return np.asarray(self.indptr[rows + 1] - self.indptr[rows])

    def for_kernels(self) -> tuple[list[ndarray], Callable[[ndarray], None] | None]:
        """Return plain arrays, and any check that a row must pass before it is read from them."""
        if not isinstance(self.indices, MappedArray):
            return list(self), None
        return [part.unchecked for part in self], self._check

    def _check(self, rows: ndarray) -> None:
        starts, stops = (self.indptr[at].astype(np.int64) for at in (rows, rows + 1))
        self.indices.check(starts, stops)
        self.data.check(starts, stops)
        self.degree.check(rows, rows + 1)


def nearest(matrix: Any, row: int) -> tuple[ndarray, ndarray]:
    """Return the nodes around `row`, hop by hop, and the chance that a walk goes straight there.

    Of the hop that no longer fits, the likeliest nodes are taken.
    """
    nodes: list[ndarray] = [np.array([row])]
    chances: list[ndarray] = [np.ones(1)]
    for _ in range(_MOST_HOPS):
        found = np.concatenate(nodes)
        if len(found) >= MOST_NODES or not len(nodes[-1]):
            break
        owners, entries = followed(matrix, nodes[-1], MOST_EDGES)
        weights = matrix.data[entries]
        steps = chances[-1][owners] * weights / np.bincount(owners, weights)[owners]
        reached, places = np.unique(matrix.indices[entries], return_inverse=True)
        chance = np.bincount(places, steps, len(reached))
        new = np.flatnonzero(~np.isin(reached, found, assume_unique=True, kind="sort"))
        new = new[np.argsort(-chance[new], kind="stable")[: MOST_NODES - len(found)]]
        nodes.append(reached[new])
        chances.append(chance[new])
    return np.concatenate(nodes), np.concatenate(chances)


def followed(matrix: Any, rows: ndarray, most: int | None = None) -> tuple[ndarray, ndarray]:
    """Return each edge's position in `rows`, and its entry. A hub is evenly thinned to `most`."""
    starts = matrix.indptr[rows].astype(np.int64)
    degrees = matrix.indptr[rows + 1] - starts
    counts = degrees.clip(max=most)
    owners, ranks = runs(counts)
    return owners, starts[owners] + ranks * degrees[owners] // counts[owners]


def among(matrix: Any, rows: ndarray, most: int | None = None) -> sp.csr_array:
    """Return `matrix[rows][:, rows]`, less the edges that neither end `followed`."""
    owners, entries = followed(matrix, rows, most)
    # Most edges leave. A table of the rows' last 16 bits rules those out faster than a search.
    ends = matrix.indices[entries]
    taken = np.zeros(2**16, bool)
    taken[rows.astype(np.uint16)] = True
    kept = np.flatnonzero(taken[ends.astype(np.uint16)])
    owners, entries, ends = owners[kept], entries[kept], ends[kept]
    order = np.argsort(rows, kind="stable")
    others = order[np.searchsorted(rows[order], ends) % len(rows)]
    inside = rows[others] == ends
    pairs = owners[inside].astype(np.int32), others[inside].astype(np.int32)
    part = sp.csr_array((matrix.data[entries[inside]], pairs), shape=(len(rows), len(rows)))
    return part.maximum(part.T)
