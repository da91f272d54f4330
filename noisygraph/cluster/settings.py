"""The boundary: users' arguments, checked once and turned into queries."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from noisygraph.cluster.features import FeatureRows
from noisygraph.cluster.labels import NO_LABELS, LabelSource, Reader
from noisygraph.cluster.query import Query
from noisygraph.cluster.region import Problem
from noisygraph.data.checks import check_count, check_number, on_host
from noisygraph.data.graph import Graph

Job = tuple[np.ndarray, float | None]
"""The rows of a query's seeds, and its mass."""


class Settings:
    """All that `local_cluster` takes but the seeds and the mass, which differ between queries."""

    def __init__(
        self,
        graph: Graph,
        labels: Any = None,
        *,
        outside: Any = (),
        max_size: int | None = None,
        target: Hashable | None = None,
        base_rate: float | None = None,
        features: Any = None,
        gamma: float | None = None,
        epsilon: float = 0.05,
        sink: Any = "degree",
        method: str = "flow",
        rounding: str = "sweep",
    ) -> None:
        self.graph, self.labels = graph, LabelSource(graph, labels, target)
        self.outside = distinct_rows(graph, outside, "outside")
        self.max_size = math.inf if max_size is None else check_count(max_size, "max_size")
        self.base_rate = None
        if base_rate is not None:
            self.base_rate = min(max(check_number(base_rate, "base_rate", 0, 1), 1e-6), 1 - 1e-6)
        self.pagerank = _choice(method, "method", "flow", "pagerank")
        self.by_support = _choice(rounding, "rounding", "sweep", "support")
        rows = None if features is None else FeatureRows(graph, features)
        self.examples = rows if gamma is None else None  # the features that a classifier learns on
        if self.examples is not None and labels is not None:
            raise ValueError(
                "labels and features would both supply the flags; drop one, or give gamma to "
                "weight the edges by the features"
            )
        if gamma is not None and features is None:
            raise ValueError("gamma scales the distances between features; pass features too")
        self.epsilon = check_number(epsilon, "epsilon", 0, 1)
        self._problem = Problem(
            graph,
            epsilon=self.epsilon,
            features=None if gamma is None else rows,
            gamma=0.0 if gamma is None else check_number(gamma, "gamma"),
            sink=_sink_reader(graph, sink),
        )
        if self.pagerank and self._problem.sink is not None:
            raise ValueError('method="pagerank" has no sinks; leave sink as it is')

    def problem(self, seeds: np.ndarray) -> Problem:
        """Return the diffusion problem, with the labels that the rows `seeds` ask for."""
        labels = self.labels.scores(self.labels.target_of(seeds))
        if labels is NO_LABELS and self.examples is None and len(self.outside) == 0:
            return replace(self._problem, epsilon=1.0)
        return replace(self._problem, labels=labels)

    def check(self, seeds: Any, mass: Any, name: str = "seeds") -> Job:
        """Return the seeds' rows and the mass, if they suit these settings."""
        rows = distinct_rows(self.graph, seeds, name)
        if len(rows) == 0:
            raise ValueError(f"{name} is empty; give at least one node")
        if len(self.outside) and len(both := np.intersect1d(rows, self.outside)):
            node = self.graph.ids_of(both).item(0)
            raise ValueError(f"{node!r} is in both {name} and outside; remove it from one")
        if len(rows) > self.max_size:
            raise ValueError(f"max_size is {self.max_size}, but {name} has {len(rows)} nodes")
        if mass is not None:
            return rows, positive(mass, "mass")
        if self.by_support or self._problem.sink is not None:
            raise ValueError("sink and rounding apply to a given mass; pass mass too")
        return rows, None

    def query(self, seeds: np.ndarray, mass: float | None) -> Query:
        """Return the query for what `check` returned."""
        problem = self.problem(seeds)
        if mass is None:
            problem = replace(problem, flagged_only=True, spill=True)
        return Query(
            problem, seeds, self.outside, mass, self.max_size, self.by_support, self.base_rate
        )


def distinct_rows(graph: Graph, nodes: Any, name: str) -> np.ndarray:
    """Return the sorted rows of one id, or of several."""
    nodes = on_host(nodes)
    if isinstance(nodes, np.ndarray):
        nodes = nodes.tolist()
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        nodes = [nodes]
    rows = graph.rows_of(nodes, name)
    return rows if len(rows) < 2 else np.unique(rows)


def positive(value: Any, name: str) -> float:
    """Return `value`, which must be a finite number above 0."""
    if check_number(value, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return float(value)


def _choice(value: Any, name: str, default: str, other: str) -> bool:
    if not isinstance(value, str) or value not in (default, other):
        raise ValueError(f'{name} must be "{default}" or "{other}", not {value!r}')
    return value == other


def _sink_reader(graph: Graph, sink: Any) -> Reader | None:
    if isinstance(sink, str):
        return (
            (lambda rows: np.ones(len(rows))) if _choice(sink, "sink", "degree", "unit") else None
        )
    capacities = np.asarray(on_host(sink))
    if capacities.shape != (graph.n_nodes,) or capacities.dtype.kind not in "biuf":
        raise ValueError(
            f'sink must be "degree", "unit", or one number for each of the {graph.n_nodes} nodes'
        )

    def read(rows: np.ndarray) -> np.ndarray:
        values = capacities[rows].astype(float)
        if not (good := np.isfinite(values) & (values >= 0)).all():
            row = rows[good.argmin()]
            raise ValueError(f"sink[{row}] is {capacities[row]}; make it finite and not negative")
        return values

    return read
