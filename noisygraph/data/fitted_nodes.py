"""Telling which nodes of a later graph were in the fit, so that their labels still count.

A node with a fitted id is that node, and 7 and "7" are one id. But any two data sets share their
row numbers. So such ids count only if the data bears them out, for the graph as a whole: most of
the shared nodes still have the features that they had, or the edges.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from noisygraph.backends.memory import blocks
from noisygraph.data.features import Encoded, Features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import UNLABELLED
from noisygraph.data.problem import Problem
from noisygraph.storage.schema import record

_SAMPLE = 256  # nodes that are compared
_FEWEST_EDGES = 8  # Fewer may have stayed by chance,
_BY_CHANCE = 1e-3  # and so may features that match with a higher probability than this.
# Of a fingerprint. Processors round the logarithms of an encoded table differently.
_ROUNDING, _TABLE_ROUNDING = 1e-9, 1e-5


@dataclass(frozen=True)
class Later:
    """A graph that a model is asked about. Node i was row `seen[i]` of the fit, or -1.

    `confirmed` has each class that was verified since, or -1. What is known of the classes of the
    `hidden` nodes is left out.
    """

    graph: Graph
    features: Features | None
    seen: ndarray
    confirmed: ndarray
    hidden: ndarray


@record("fitted nodes")
@dataclass(frozen=True)
class FittedNodes:
    """What a model remembers of its nodes.

    Attributes
    ----------
    named : bool
        Whether the ids are more than row numbers.
    neighbours : int array of shape (n, k)
        The rows of a few of each node's neighbours, or -1.
    fingerprints : array of shape (n,), or None
        A projection of each node's features.
    positives_only : bool
        Whether the label 0 stood for "not known".
    added_ids, added_codes : lists
        The nodes that were verified after the fit, as text, and their classes.
    """

    named: bool
    neighbours: ndarray
    fingerprints: ndarray | None
    positives_only: bool
    added_ids: list[str] = field(default_factory=list)
    added_codes: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, problem: Problem) -> FittedNodes:
        matrix = problem.graph.adjacency
        linked = np.flatnonzero(np.diff(matrix.indptr))
        neighbours = np.full((matrix.shape[0], 2), -1, matrix.indices.dtype)
        ends = np.column_stack([matrix.indptr[linked], matrix.indptr[linked + 1] - 1])
        neighbours[linked] = matrix.indices[ends]
        marks = None if problem.features is None else _fingerprints(problem.features)
        return cls(problem.named, neighbours, marks, problem.annotations.positives_only)

    @cached_property
    def added(self) -> dict[str, int]:
        return dict(zip(self.added_ids, self.added_codes, strict=True))

    def with_added(self, codes: Mapping[str, int]) -> FittedNodes:
        added = self.added | dict(codes)
        return replace(self, added_ids=list(added), added_codes=list(added.values()))

    def confirmed(self, graph: Graph) -> ndarray:
        """Return the class that was added for each node, or -1."""
        if not self.added:
            return np.full(graph.n_nodes, UNLABELLED)
        return np.array([self.added.get(str(node), UNLABELLED) for node in graph.ids.tolist()])

    def match_the_data(self, seen: ndarray, graph: Graph, features: Features | None) -> bool:
        """Tell whether the nodes with the fitted rows `seen` have kept their features or edges."""
        shared = np.flatnonzero(seen >= 0)
        some = shared[:: 1 + len(shared) // _SAMPLE]
        if features is not None and self._have_features(seen[some], features[some]):
            return True
        order = shared[np.argsort(seen[shared])]
        then = self.neighbours[seen[some]]
        now = order[np.searchsorted(seen[order], then).clip(max=len(order) - 1)]
        ends = np.nonzero(seen[now] == then)
        kept = graph.adjacency[some[ends[0]], now[ends]] > 0 if len(ends[0]) else np.ones(0, bool)
        if len(kept) < _FEWEST_EDGES:
            return features is None and bool(kept.all())
        return bool(kept.mean() > 0.5)

    def _have_features(self, rows: ndarray, features: Features) -> bool:
        """Tell whether these fitted rows have `features`, far more often than other rows do."""
        if (fitted := self.fingerprints) is None:
            return False
        tolerances = _ROUNDING, _TABLE_ROUNDING * isinstance(features, Encoded)
        now = _fingerprints(features)
        others = fitted[:: 1 + len(fitted) // _SAMPLE]
        same = np.isclose(now, fitted[rows], *tolerances)
        chance = np.isclose(now[:, None], others, *tolerances).mean(axis=1) + _BY_CHANCE**2
        is_clear = np.log(chance[same]).sum() < np.log(_BY_CHANCE)
        return bool(is_clear and same.mean() > (1 + chance.mean()) / 2)


def _fingerprints(features: Features) -> ndarray:
    matrix = features.matrix if isinstance(features, Encoded) else features
    direction = np.sin(np.arange(1.0, matrix.shape[1] + 1) ** 2)
    if not isinstance(matrix, ndarray):
        return np.asarray(matrix @ direction)
    parts = (matrix[part].astype(np.float32) for part in blocks(*matrix.shape))
    return np.concatenate([np.nan_to_num(x, copy=False, nan=np.pi) @ direction for x in parts])
