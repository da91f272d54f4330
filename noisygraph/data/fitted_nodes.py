"""Telling which nodes of a later graph were in the fit, so that their labels still count."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisygraph.backends.memory import blocks
from noisygraph.data.features import Encoded, Features
from noisygraph.data.graph import Graph
from noisygraph.data.ids import positions_in
from noisygraph.data.problem import Problem
from noisygraph.storage.schema import record

_ROUNDING = 1e-10  # of a fingerprint, whose sum may be taken in another order
# Of a fingerprint of bits. Processors round the logarithms of an encoded table differently.
_LAST_BITS = 2e-7


@record("fitted nodes")
@dataclass(frozen=True)
class FittedNodes:
    """What tells a fitted node from another node with the same id.

    An id that the user chose is proof enough. The ids 0, 1, 2 and so on prove little, since
    every matrix has them, so the node must also have kept its features, or without features its
    neighbours.

    Attributes
    ----------
    named : bool
        Whether the user chose the fitted ids.
    neighbours : int array of shape (n, k)
        The rows of a few of each node's neighbours, or -1.
    fingerprints : array of shape (n,), or None
        A projection of each node's features.
    of_bits : bool
        Whether it is of their bit patterns, in which no large column can hide the others.
    """

    named: bool
    neighbours: np.ndarray
    fingerprints: np.ndarray | None
    of_bits: bool

    @classmethod
    def of(cls, problem: Problem) -> FittedNodes:
        matrix = problem.graph.adjacency
        linked = np.flatnonzero(np.diff(matrix.indptr))
        neighbours = np.full((matrix.shape[0], 2), -1, matrix.indices.dtype)
        ends = np.column_stack([matrix.indptr[linked], matrix.indptr[linked + 1] - 1])
        neighbours[linked] = matrix.indices[ends]
        marks = None if problem.features is None else _fingerprints(problem.features, True)
        return cls(problem.named, neighbours, marks, True)

    def recognise(
        self, ids: np.ndarray, graph: Graph, features: Features | None, named: bool
    ) -> np.ndarray:
        """Return the row in the fit, whose ids were `ids`, of each node of `graph`, or -1."""
        seen = positions_in(ids, graph.ids)
        shared = np.flatnonzero(seen >= 0)
        if named and self.named and len(shared):
            return seen
        kept, lost = self._neighbours_kept(graph, seen, shared)
        continues = kept.sum() > lost.sum()
        if features is None and (not len(shared) or (lost.any() and not continues)):
            raise ValueError(
                "graph does not continue the fitted one: it has other ids, or other edges between "
                "them. Without features a model knows only its own nodes and those linked to "
                "them, so keep the fitted nodes' ids and edges, or fit again"
            )
        same = ~lost
        if features is not None:
            assert self.fingerprints is not None
            then = self.fingerprints[seen[shared]]
            now = _fingerprints(features, self.of_bits)[shared]
            least = (_LAST_BITS if self.of_bits else _ROUNDING) * np.median(abs(self.fingerprints))
            same = np.isclose(now, then, _ROUNDING, least)
            # Features that other nodes have too may match by chance, so these need more proof.
            _, places, uses = np.unique(self.fingerprints, return_inverse=True, return_counts=True)
            unmoved = same.all() and len(shared) == len(ids) and kept.sum() >= lost.sum()
            unique = uses[places[seen[shared]]] == 1
            # If most nodes have changed, the rows were renumbered, and the rest stayed by chance.
            same &= (same.sum() >= len(same) / 2) & (
                unique | (kept & continues) | (~lost & unmoved)
            )
        seen[shared[~same]] = -1
        return seen

    def _neighbours_kept(
        self, graph: Graph, seen: np.ndarray, shared: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mark the `shared` nodes that kept a remembered edge, and those that lost all of them."""
        moved_to = np.full(len(self.neighbours) + 1, -1)
        moved_to[seen[shared]] = shared
        kept, tested = np.zeros((2, len(shared)), bool)
        for others in moved_to[self.neighbours[seen[shared]]].T:
            if (both := others >= 0).any():
                kept[both] |= graph.adjacency[shared[both], others[both]] > 0
            tested |= both
        return kept, tested & ~kept


def _fingerprints(features: Features, of_bits: bool) -> np.ndarray:
    matrix = features.matrix if isinstance(features, Encoded) else features
    n, d = matrix.shape

    def read(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32) + np.float32(0)  # Adding zero turns -0.0 into 0.0.
        values[np.isnan(values)] = np.pi
        return values.view(np.int32) if of_bits else values

    direction = np.sin(np.arange(1.0, d + 1) ** 2)
    if isinstance(matrix, np.ndarray):
        return np.concatenate([read(matrix[part]) @ direction for part in blocks(n, d)])
    return type(matrix)((read(matrix.data), matrix.indices, matrix.indptr), (n, d)) @ direction
