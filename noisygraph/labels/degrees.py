"""A further view: each node's log degree and its neighbours' mean, cut into linear pieces."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph import linalg
from noisygraph.backends.memory import sample_rows
from noisygraph.data.graph import Graph
from noisygraph.data.weights import with_weights
from noisygraph.storage.schema import record

_N_PIECES = 5
_LENGTH = 0.25  # of a row. It is short so that only many labels can make degrees count.
_SAMPLE = 30_000


@record("degrees")
@dataclass(frozen=True)
class Degrees:
    """Each piece runs from 0 to 1 between two `knots`. They are centred and divided by `length`."""

    knots: ndarray
    centre: ndarray
    length: float

    @classmethod
    def fit(cls, graph: Graph, rng: np.random.Generator) -> Degrees | None:
        """Return None if all nodes have the same degree."""
        x = _log_degrees(graph.adjacency)[sample_rows(graph.n_nodes, _SAMPLE, rng)]
        if not np.ptp(x[:, 0]):
            return None
        knots = np.quantile(x, np.linspace(0, 1, _N_PIECES + 1), axis=0).astype(np.float32)
        pieces = _pieces(x, knots)
        length = float(np.sqrt(pieces.var(axis=0).sum())) + 1e-6
        return cls(knots, pieces.mean(axis=0), length / _LENGTH)

    def view(self, weights: sp.csr_array) -> ndarray:
        pieces = _pieces(_log_degrees(weights), self.knots)
        pieces -= self.centre
        pieces /= self.length
        return pieces


def _log_degrees(matrix: sp.csr_array) -> ndarray:
    counts = np.diff(matrix.indptr)
    own = np.log1p(counts, dtype=np.float32)
    around = linalg.spmm(with_weights(matrix, np.ones(matrix.nnz, np.float32)), own)
    return np.column_stack([own, (around / np.maximum(counts, 1)).astype(np.float32)])


def _pieces(x: ndarray, knots: ndarray) -> ndarray:
    widths = np.diff(knots, axis=0) + np.float32(1e-3)
    return ((x[:, None] - knots[:-1]) / widths).clip(0, 1).reshape(len(x), -1)
