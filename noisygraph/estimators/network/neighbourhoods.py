"""The graph of the contrastive loss: multi-hop at first (Eq. 7), and then learnt (Eq. 9)."""

import numpy as np
from numpy import ndarray

from noisygraph import linalg
from noisygraph.linalg.neighbours import Neighbourhoods, nearest_rows

_TIES_A_HOP, _MOST_TIES = 8, 48  # kept in a row of Eq. 7; the time of a hop grows with them
_N_NEAREST = 4  # new ties that Eq. 9 may give a node: about the degree of a citation graph


def ties_kept(n_hops: int) -> int:
    """Return how many ties a node keeps in the multi-hop graph."""
    return min(_TIES_A_HOP * n_hops, _MOST_TIES)


def pseudo_graph(
    start: Neighbourhoods, z: ndarray, thresholds: tuple[float, float], rng: np.random.Generator
) -> Neighbourhoods:
    """Return Eq. 9: a tie is 0 under the low cosine, 1 from the high one, and else the cosine.

    The candidates are the multi-hop neighbours, so false edges can go, and the nearest rows of
    the embedding z (unit rows), so missing ones can come.
    """
    nearest, dots = nearest_rows(z, _N_NEAREST, rng)
    new = np.isfinite(dots)
    for column in range(_N_NEAREST):
        new[:, column] &= (start.table != nearest[:, column, None]).all(axis=1)
    table = np.hstack([start.table, nearest])
    possible = np.hstack([start.ties > 0, new])
    cosine = linalg.sddmm(Neighbourhoods(table, possible).matrix(), z).reshape(table.shape)
    low, high = thresholds
    ties = np.where(cosine >= high, np.float32(1), cosine) * (possible & (cosine >= low))
    return Neighbourhoods(table, ties)
