"""The part of a graph that is read to score a few nodes, at a cost that ignores the rest.

`matrix` is anything with the three arrays of a CSR matrix.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends.memory import runs

MOST_NODES, MOST_EDGES = 6000, 500  # that are read for one node; and of the edges of each of those
# The steps of a model's longest walk. From more it would learn to lean on nodes that a subgraph of
# three hops lacks.
WALK_STEPS = 5


def nearest(matrix: Any, row: int) -> tuple[ndarray, ndarray]:
    """Return the nodes around `row`, hop by hop, and the chance that a walk goes straight there.

    Of the hop that no longer fits, the likeliest nodes are taken.
    """
    nodes: list[ndarray] = [np.array([row])]
    chances: list[ndarray] = [np.ones(1)]
    for _ in range(2 * WALK_STEPS):
        found = np.concatenate(nodes)
        if len(found) >= MOST_NODES or not len(nodes[-1]):
            break
        owners, entries = followed(matrix, nodes[-1])
        weights = matrix.data[entries]
        steps = chances[-1][owners] * weights / np.bincount(owners, weights)[owners]
        reached, places = np.unique(matrix.indices[entries], return_inverse=True)
        chance = np.bincount(places, steps, len(reached))
        new = np.flatnonzero(~np.isin(reached, found, assume_unique=True, kind="sort"))
        new = new[np.argsort(-chance[new], kind="stable")[: MOST_NODES - len(found)]]
        nodes.append(reached[new])
        chances.append(chance[new])
    return np.concatenate(nodes), np.concatenate(chances)


def followed(matrix: Any, rows: ndarray) -> tuple[ndarray, ndarray]:
    """Return each edge's position in `rows`, and its entry. Those of a hub are evenly thinned."""
    starts = matrix.indptr[rows].astype(np.int64)
    degrees = matrix.indptr[rows + 1] - starts
    counts = np.minimum(degrees, MOST_EDGES)
    owners, ranks = runs(counts)
    return owners, starts[owners] + ranks * degrees[owners] // counts[owners]


def among(matrix: Any, rows: ndarray) -> sp.csr_array:
    """Return `matrix[rows][:, rows]` for sorted rows, less edges that neither end `followed`."""
    owners, entries = followed(matrix, rows)
    # Most edges leave. A table of the rows' last 16 bits rules those out faster than a search.
    ends, taken = matrix.indices[entries], np.zeros(2**16, bool)
    taken[rows.astype(np.uint16)] = True
    kept = np.flatnonzero(taken[ends.astype(np.uint16)])
    owners, entries, ends = owners[kept], entries[kept], ends[kept]
    others = np.searchsorted(rows, ends).clip(max=len(rows) - 1)
    inside = rows[others] == ends
    pairs = owners[inside], others[inside]
    part = sp.csr_array((matrix.data[entries[inside]], pairs), shape=(len(rows), len(rows)))
    return part.maximum(part.T)
