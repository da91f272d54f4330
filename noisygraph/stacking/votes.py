"""The experts that read other nodes' labels. No label reaches its own node's score."""

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.backends.memory import blocks
from noisygraph.data.labels import indicators
from noisygraph.stacking.propagation import STEPS, normalised, pagerank

VOTING_EXPERTS = "near", "far", "neighbours", "compatible"

_SLACK = 1.0
_WALK_WIDTH = 128


def spread_labels(
    weights: sp.csr_array, codes: np.ndarray, folds: np.ndarray, n_classes: int, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masses (n, C) that each node gets from the labels outside its own fold.

    The near mass is personalised PageRank. The far mass is the walk's last step alone, in which
    only broad structure survives, scaled so that every class sends the same amount.
    """
    operator, n = backend.csr(normalised(weights, _SLACK)), len(codes)
    near, far = np.zeros((2, n, n_classes), np.float32)
    folds = np.where(codes >= 0, folds, -1)
    sent = np.zeros((folds.max() + 2, n_classes), np.float32)  # by each fold, and by fold -1
    # Folds walk side by side, since fetching a neighbour's row costs more than reading it.
    for group in blocks(len(sent) - 1, n_classes, _WALK_WIDTH):
        inside = (folds >= group.start) & (folds < group.stop)
        columns = np.where(inside, (folds - group.start) * n_classes + codes, -1)
        source = backend.to_device(indicators(columns, (group.stop - group.start) * n_classes))
        mixed, last = pagerank(operator, source, backend, STEPS)
        outside = (folds[:, None] != np.arange(group.start, group.stop)).astype(np.float32)
        for total, mass in (near, mixed), (far, last):
            total += np.einsum(
                "nk,nkc->nc", outside, backend.to_host(mass).reshape(n, -1, n_classes)
            )
        sent[group] = backend.to_host(backend.column_sums(last)).reshape(-1, n_classes)
    by_others = (1 - np.eye(len(sent), dtype=np.float32)) @ sent
    return near, far / (by_others[folds] + np.float32(1e-20))


def count_labels(
    weights: sp.csr_array, codes: np.ndarray, n_classes: int, backend: Backend
) -> np.ndarray:
    """Return the weight (n, C) of each node's edges to the labels of each class."""
    source = backend.to_device(indicators(codes, n_classes))
    return backend.to_host(backend.spmm(backend.csr(weights), source))


def fit_compatibility(
    weights: sp.csr_array, codes: np.ndarray, folds: np.ndarray, n_classes: int
) -> np.ndarray:
    """Return (folds, C, C): log of how much more often than by chance two labels share an edge.

    Table k counts no edge that touches fold k.
    """
    rows = np.flatnonzero(codes >= 0)
    n_folds = folds.max() + 1
    cells = folds[rows] * n_classes + codes[rows]
    member = sp.csr_array(
        (np.ones(len(rows), np.float32), (rows, cells)), shape=(len(codes), n_folds * n_classes)
    )
    pairs = (member.T @ (weights @ member)).tocoo()
    (fold_a, a), (fold_b, b) = divmod(pairs.row, n_classes), divmod(pairs.col, n_classes)
    tables = []
    for k in range(n_folds):
        kept = pairs.data * ((fold_a != k) & (fold_b != k))
        seen = np.bincount(a * n_classes + b, kept, n_classes**2).reshape(n_classes, n_classes)
        chance = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / (seen.sum() + 1e-9)
        tables.append(np.log((seen + 3) / (chance + 3)))
    return np.array(tables, np.float32)


def log_shares(mass: np.ndarray) -> np.ndarray:
    """Return the log of `mass`, which is overwritten, centred over classes and standardised.

    Only the nodes with some mass set the scale, so it holds on a graph that few labels reach.
    """
    share = np.float32(max(mass.any(axis=1).mean(), 1e-12))
    mass += np.float32(0.05 * mass.mean() / share + 1e-30)
    scores = np.log(mass, out=mass)
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= scores.std() / np.sqrt(share) + np.float32(1e-3)
    return scores


def damped(counts: np.ndarray) -> np.ndarray:
    """Divide by the root of the total, since neighbours' votes are far from independent."""
    return counts / np.sqrt(counts.sum(axis=1, keepdims=True) + np.float32(0.5))
