"""The nodes of a fit, remembered so that their labels still count in a later graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.memory import blocks
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.ids import number_ids
from noisygraph.data.labels import Labelled
from noisygraph.data.problem import Problem
from noisygraph.storage.schema import record


@record("fitted nodes")
@dataclass(frozen=True)
class FittedNodes:
    """Each fitted node's label, and a mark that tells it from another node with the same id.

    An id alone proves little, since every matrix has the ids 0, 1, 2 and so on. The mark is a
    number made from the node's features, or without features the row of one neighbour.
    """

    labels: Labelled
    marks: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> FittedNodes:
        if problem.features is not None:
            return cls(problem.labels, _fingerprints(problem.features))
        matrix = problem.graph.adjacency
        first = np.append(matrix.indices, -1)[matrix.indptr[:-1]]
        return cls(problem.labels, np.where(problem.graph.degree > 0, first, -1))

    def recognise(self, ids: np.ndarray, graph: Graph, features: Features | None) -> np.ndarray:
        """Return the row in the fit, whose ids were `ids`, of each node of `graph`, or -1."""
        values, (old, new) = number_ids([ids, graph.ids])
        rows = np.full((2, len(values)), -1)
        rows[0, old], rows[1, new] = np.arange(len(old)), np.arange(len(new))
        seen, moved_to = rows[0, new], rows[1, old]
        shared = np.flatnonzero(seen >= 0)
        then = self.marks[seen[shared]]
        if features is None:
            _require_same_edges(graph, shared, np.where(then >= 0, moved_to[then], -1))
            return seen
        now = _fingerprints(features)[shared]
        changed = ~np.isclose(now, then, 1e-6, 0)
        if 2 * changed.sum() > np.count_nonzero((now != 0) | (then != 0)):
            seen[:] = -1
        elif np.array_equal(ids, np.arange(len(ids))):
            seen[shared[changed]] = -1
        return seen

    def labels_of(self, seen: np.ndarray) -> Labelled:
        """Return the labels of the recognised nodes."""
        known = self.labels[seen]
        return Labelled(np.where(seen >= 0, known.codes, -1), known.verified & (seen >= 0))


def _require_same_edges(graph: Graph, nodes: np.ndarray, neighbours: np.ndarray) -> None:
    both = neighbours >= 0
    kept = np.count_nonzero(graph.adjacency[nodes[both], neighbours[both]]) if both.any() else 0
    if not len(nodes) or 2 * kept < both.sum():
        raise ValueError(
            "graph does not continue the fitted one: it has other ids, or other edges between "
            "them. Without features a model knows only its own nodes and those linked to them, "
            "so keep the fitted nodes' ids and edges, or fit again"
        )


def _fingerprints(features: Features) -> np.ndarray:
    n, d = features.shape
    direction = np.sin(np.arange(1.0, d + 1) ** 2)
    if sp.issparse(features):
        return features @ direction
    return np.concatenate([features[part] @ direction for part in blocks(n, d)])
