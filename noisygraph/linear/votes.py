"""The experts that read other nodes' labels. No label reaches its own node's score."""

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.labels import indicators
from noisygraph.linear.smoothing import normalised, walk

VOTING_EXPERTS = "near", "far", "neighbours", "compatible"

_SLACK = 1.0


def spread_labels(
    weights: sp.csr_array, codes: np.ndarray, folds: np.ndarray, n_classes: int, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masses (n, C) that each node gets from the labels outside its own fold.

    The near mass is personalised PageRank. The far mass is the walk's last step alone, in which
    only broad structure survives, scaled so that every class sends the same amount.
    """
    operator, xp = backend.csr(normalised(weights, _SLACK)), backend.xp
    near, far = xp.zeros((2, len(codes), n_classes), np.float32)
    sent = np.full((folds.max() + 2, n_classes), 1e-20, np.float32)
    for k in np.unique(folds[codes >= 0]):
        inside = (folds == k) & (codes >= 0)
        outside = backend.to_device((~inside)[:, None].astype(np.float32))
        source = backend.to_device(indicators(np.where(inside, codes, -1), n_classes))
        for share, power in walk(operator, source, backend):
            near += power * (share * outside)
        far += power * outside
        sent[np.arange(len(sent)) != k] += backend.to_host(power.sum(axis=0))
    return backend.to_host(near), backend.to_host(far) / sent[np.where(codes >= 0, folds, -1)]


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
    """Return the log of `mass`, which is overwritten, centred over classes and standardised."""
    mass += np.float32(0.05 * mass.mean() + 1e-30)
    scores = np.log(mass, out=mass)
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= scores.std() + np.float32(1e-3)
    return scores


def damped(counts: np.ndarray) -> np.ndarray:
    """Divide by the root of the total, since neighbours' votes are far from independent."""
    return counts / np.sqrt(counts.sum(axis=1, keepdims=True) + np.float32(0.5))
