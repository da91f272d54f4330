"""Dealing the labels into folds, so that each is judged by experts that never saw it.

Labels that would vouch for each other form a unit, which stays in one fold: the labels of a group,
and those of nodes that are copies of each other.
"""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import HOST, Backend
from noisygraph.labels.views import OWN, Views
from noisygraph.linalg.neighbours import nearest_rows

NO_FOLD = -1
_SKETCH = 32  # random directions in which nodes are compared
_N_NEAREST = 8
_COPY_DISTANCE = 0.15  # A copy's squared distance is under this share of the last neighbour's.
_LARGEST_UNIT = 0.02  # More of the labels than this are alike by nature, as with a yes-no column.
_ONE_SIDED = 0.8  # If one fold has more of a class than this, the others cannot judge it.


def find_units(
    views: Views, rows: ndarray, groups: ndarray | None, backend: Backend, rng: np.random.Generator
) -> ndarray | None:
    """Return a unit for each node, or None if each of the labelled `rows` is on its own."""
    n = views.weights.shape[0]
    m = len(rows)
    own = views.columns[OWN]
    directions = np.zeros((views.width, _SKETCH), np.float32)
    directions[own] = rng.standard_normal((own.stop, _SKETCH))
    table, dots = nearest_rows(
        HOST.unit_rows(views.matrix.times(rows, directions)), _N_NEAREST, rng, backend=backend
    )
    distance = np.where(np.isfinite(dots), 1 - dots, np.nan)
    i, k = np.nonzero(distance <= np.fmax(_COPY_DISTANCE * distance[:, -1:], 1e-5))
    copies = _components(i, table[i, k], m)
    linked = np.bincount(copies)[copies[i]] <= max(_LARGEST_UNIT * m, 3)
    ends = [rows[i[linked]], rows[table[i, k][linked]]]
    if groups is not None and len(np.unique(groups[rows])) > 1:
        # A copy joins no two groups, or a few copies would chain all the groups into one.
        ends = [end[(groups[ends[0]] < 0) & (groups[ends[1]] < 0)] for end in ends]
        return np.where(groups >= 0, n + groups, _components(ends[0], ends[1], n)).astype(np.int32)
    return _components(ends[0], ends[1], n) if len(ends[0]) else None


def copy_weights(units: ndarray | None, rows: ndarray) -> ndarray:
    """Return 1 over how many of the `rows` are copies of each."""
    if units is None:
        return np.ones(len(rows), np.float32)
    own = np.where(units[rows] < len(units), units[rows], len(units) + rows)  # The rest are groups.
    _, places, counts = np.unique(own, return_inverse=True, return_counts=True)
    return (1 / counts[places]).astype(np.float32)


def deal_folds(
    codes: ndarray, units: ndarray | None, n_folds: int, rng: np.random.Generator
) -> ndarray:
    """Return a fold for each label, with each class spread as evenly as the units allow."""
    rows = rng.permutation(np.flatnonzero(codes >= 0))
    folds = np.full(len(codes), NO_FOLD, np.int8)
    unit, leaders = np.arange(len(rows)), rows
    if units is not None:
        _, first, unit = np.unique(units[rows], return_index=True, return_inverse=True)
        leaders = rows[first]
    turn = np.lexsort((rng.random(len(leaders)), codes[leaders]))
    folds[rows] = (np.argsort(turn) % n_folds)[unit]
    return folds


def without_one_sided(folds: ndarray, codes: ndarray, n_folds: int) -> ndarray:
    """Take out of their folds the labels whose class the other folds hardly know.

    They could not be judged fairly, and every expert should learn from them.
    """
    rows = np.flatnonzero(folds >= 0)
    folds = folds.copy()
    cells = codes[rows].astype(np.int64) * n_folds + folds[rows]
    alone = np.bincount(cells)[cells] > _ONE_SIDED * np.bincount(codes[rows])[codes[rows]]
    folds[rows[alone]] = NO_FOLD
    return folds


def _components(i: ndarray, j: ndarray, n: int) -> ndarray:
    links = sp.coo_array((np.ones(len(i), bool), (i, j)), shape=(n, n))
    return np.asarray(connected_components(links, directed=False)[1])
