"""Every expert's scores for the nodes of one graph."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.backends.memory import blocks
from noisygraph.stacking.experts import LINEAR_EXPERTS
from noisygraph.stacking.noise_model import combine
from noisygraph.stacking.views import Views
from noisygraph.stacking.votes import (
    VOTING_EXPERTS,
    count_labels,
    damped,
    log_shares,
    spread_labels,
)
from noisygraph.storage.schema import record

EXPERTS = (*LINEAR_EXPERTS, *VOTING_EXPERTS, "class sizes")


@record("panel")
@dataclass(frozen=True)
class Panel:
    """The fitted experts: for each fold, linear `maps` and a `compatibility` table."""

    maps: np.ndarray
    compatibility: np.ndarray
    log_sizes: np.ndarray


class Evidence:
    """Scores on demand, since all of them at once would take n x C numbers for each expert.

    A node in fold k is scored by the experts that never saw that fold. A node in fold -1 is
    scored by the mean over folds.
    """

    def __init__(
        self,
        panel: Panel,
        views: Views,
        weights: sp.csr_array,
        codes: np.ndarray,
        folds: np.ndarray,
        backend: Backend,
    ) -> None:
        self.views, self.weights, self.folds, self.backend = views, weights, folds, backend
        self.n_classes, self.log_sizes = len(panel.log_sizes), panel.log_sizes
        self.maps, self.compatibility = _with_mean(panel.maps), _with_mean(panel.compatibility)
        near, far = spread_labels(weights, codes, folds, self.n_classes, backend)
        self.reached, self.isolated = near.any(axis=1), np.diff(weights.indptr) == 0
        self.near, self.far = log_shares(near), log_shares(far)
        self.counts = count_labels(weights, codes, self.n_classes, backend)

    def scores(self, rows: np.ndarray, stand_in: int = -1) -> np.ndarray:
        """Return (experts, len(rows), C), in the order of EXPERTS.

        The fold `stand_in` takes the place of fold -1 for the linear experts.
        """
        backend, n_linear = self.backend, len(LINEAR_EXPERTS)
        scores = np.empty((len(EXPERTS), len(rows), self.n_classes), np.float32)
        near, far, neighbours, compatible, sizes = scores[n_linear:]
        near[:], far[:] = self.near[rows], self.far[rows]
        neighbours[:], sizes[:] = damped(self.counts[rows]), self.log_sizes
        folds = np.where(self.folds[rows] < 0, stand_in, self.folds[rows])
        for k in np.unique(folds):
            at = np.flatnonzero(folds == k)
            x = self.views.matrix[backend.to_device(rows[at])]
            linear = backend.to_host(x @ backend.to_device(np.hstack(list(self.maps[k, :, :-1]))))
            linear = linear.reshape(len(at), n_linear, -1) + self.maps[k, :, -1]
            scores[:n_linear, at] = linear.transpose(1, 0, 2)
            compatible[at] = neighbours[at] @ self.compatibility[k]
        return scores

    def logits(self, rows: np.ndarray, coefficients: np.ndarray, stand_in: int = -1) -> np.ndarray:
        """Return the weighted sum of the scores, working a block of rows at a time."""
        logits = np.empty((len(rows), self.n_classes), np.float32)
        for part in blocks(len(rows), 4 * self.n_classes + self.views.matrix.shape[1]):
            logits[part] = combine(self.scores(rows[part], stand_in), coefficients)
        return logits


def _with_mean(per_fold: np.ndarray) -> np.ndarray:
    return np.concatenate([per_fold, per_fold.mean(axis=0, keepdims=True)])
