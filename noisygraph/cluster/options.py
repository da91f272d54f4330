"""The boundary: users' arguments, checked once for any number of queries."""

import math
from collections.abc import Hashable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from noisygraph.backends.checks import check_count, check_number, check_positive, on_host
from noisygraph.cluster.classifier import FeatureRows
from noisygraph.cluster.labels import NO_SCORES, Background, LabelSource, Scores
from noisygraph.data.graph import Graph, as_graph
from noisygraph.flow.region import EPSILON, SINK, sink_reader

Job = tuple[np.ndarray, float | None]
"""The rows of a query's seeds, and its mass."""

METHOD, ROUNDING = "flow", "sweep"
# Weights further apart than this leave too few digits in the differences of potentials.
_LEAST_SIMILARITY = 1e-8

_NO_ROWS = np.empty(0, np.int64)
_last_selection: WeakKeyDictionary[Graph, tuple[list, Graph]] = WeakKeyDictionary()


class Options:
    """All that `local_cluster` takes but the seeds and the mass, checked once for many queries."""

    def __init__(
        self,
        graph: Graph,
        labels: Any = None,
        self_sized: bool = True,
        *,
        outside: Any = (),
        max_size: int | None = None,
        target: Hashable | None = None,
        base_rate: float | None = None,
        features: Any = None,
        gamma: float | None = None,
        epsilon: float = EPSILON,
        sink: Any = SINK,
        method: str = METHOD,
        rounding: str = ROUNDING,
    ) -> None:
        self.graph, self.labels, self.background = graph, None, None
        if labels is not None:
            self.labels = LabelSource(graph, labels, target, self_sized and base_rate is None)
        elif target is not None:
            raise ValueError(f"target is {target!r} but there are no labels; pass labels too")
        self.outside = _distinct_rows(graph, outside, "outside")
        self.max_size = math.inf if max_size is None else check_count(max_size, "max_size")
        if base_rate is not None:
            self.background = Background.of_flags(check_number(base_rate, "base_rate", 0, 1))
        self.pagerank = _is_other(method, "method", METHOD, "pagerank")
        self.by_support = _is_other(rounding, "rounding", ROUNDING, "support")
        if features is not None and labels is not None and gamma is None:
            raise ValueError(
                "labels and features would both supply the flags; drop one, or give gamma to "
                "weight the edges by the features"
            )
        if gamma is not None and features is None:
            raise ValueError("gamma scales the distances between features; pass features too")
        self.features = None if features is None else FeatureRows(graph, features)
        self.gamma = None if gamma is None else check_number(gamma, "gamma")
        self.epsilon = check_number(epsilon, "epsilon", 0, 1)
        self.sink, self.has_sinks = sink, sink_reader(sink, graph.n_nodes) is not None
        if self.pagerank and self.has_sinks:
            raise ValueError('method="pagerank" has no sinks; leave sink as it is')
        self._scores: dict[tuple[Hashable, bool], tuple[Scores, Background | None]] = {}

    @property
    def trains(self) -> bool:
        """Whether a classifier on the features supplies the labels."""
        return self.features is not None and self.gamma is None

    def weighting(self, scores: Scores) -> dict[str, Any]:
        """Return the arguments that give a diffusion these scores, sinks and features."""
        arguments: dict[str, Any] = {"sink": self.sink} if self.has_sinks else {}
        if scores is not NO_SCORES:
            arguments["scores"] = scores.raw if scores.array is None else scores.array
            arguments["target"] = None if scores.array is None else scores.target
        if self.gamma is not None:
            arguments["similarity"] = self._similarity
        return arguments

    def _similarity(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        assert self.features is not None
        assert self.gamma is not None
        distances = self.features.squared_distances(first, second)
        return np.maximum(np.exp(-self.gamma * distances), _LEAST_SIMILARITY)

    def check(self, seeds: Any, mass: Any, name: str = "seeds") -> Job:
        """Return the seeds' rows and the mass, if they suit these options."""
        rows = _distinct_rows(self.graph, seeds, name)
        if len(rows) == 0:
            raise ValueError(f"{name} is empty; give at least one node")
        if len(self.outside) and len(both := np.intersect1d(rows, self.outside)):
            node = self.graph.ids_of(both).item(0)
            raise ValueError(f"{node!r} is in both {name} and outside; remove it from one")
        if len(rows) > self.max_size:
            raise ValueError(f"max_size is {self.max_size}, but {name} has {len(rows)} nodes")
        if mass is not None:
            return rows, check_positive(mass, "mass")
        if self.by_support or self.has_sinks:
            raise ValueError("sink and rounding apply to a given mass; pass mass too")
        return rows, None

    def scores(self, seeds: np.ndarray, self_sized: bool) -> tuple[Scores, Background | None]:
        """Return the scores that the rows `seeds` ask for, and their base rate if it is known."""
        if self.labels is None:
            return NO_SCORES, None
        key = self.labels.target_of(seeds), self_sized
        if key not in self._scores:
            if self_sized and self.background is None:
                self._scores[key] = self.labels.calibrated(key[0])
            else:
                if key[0] is None:
                    self.labels.refuse_signs()
                self._scores[key] = self.labels.scores(key[0]), self.background
        return self._scores[key]


def graph_of_types(graph: Any, edge_types: Any) -> Graph:
    """Return `graph` as a `Graph`, with only some types of edge unless `edge_types` is None.

    Selecting them reads every edge, so the last selection is kept for the next query.
    """
    graph = as_graph(graph)
    if edge_types is None:
        return graph
    single = isinstance(edge_types, str | tuple) or not isinstance(edge_types, Iterable)
    wanted = [edge_types] if single else list(edge_types)
    if not wanted:
        raise ValueError("edge_types is empty; name at least one type, or give None for all")
    last = _last_selection.get(graph)
    if last is None or last[0] != wanted:
        last = _last_selection[graph] = wanted, graph.of_types(edge_types if single else wanted)
    return last[1]


def _distinct_rows(graph: Graph, nodes: Any, name: str) -> np.ndarray:
    """Return the sorted rows of one id, or of several."""
    if type(nodes) is tuple and not nodes:  # the default of `outside`, in most queries
        return _NO_ROWS
    nodes = on_host(nodes)
    if isinstance(nodes, np.ndarray):
        nodes = nodes.tolist()
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        nodes = [nodes]
    rows = graph.rows_of(nodes, name)
    return rows if len(rows) < 2 else np.unique(rows)


def _is_other(value: Any, name: str, default: str, other: str) -> bool:
    if not isinstance(value, str) or value not in (default, other):
        raise ValueError(f'{name} must be "{default}" or "{other}", not {value!r}')
    return value == other
