"""The plain predictor that a fit ends in, and that a file holds.

It is a list of named steps. An expert reads the graph, and the other steps combine earlier ones by
name. Each gives a row of numbers for every node, and the last gives the class probabilities.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import HOST, Backend
from noisygraph.backends.memory import blocks
from noisygraph.data.features import Features, has_features
from noisygraph.data.fitted_nodes import Later
from noisygraph.labels.degrees import Degrees
from noisygraph.labels.experts import (
    Context,
    Expert,
    Linear,
    Neighbours,
    Spreading,
    Stored,
    TrainingLabels,
)
from noisygraph.labels.views import ViewModel, Views
from noisygraph.storage.schema import record

RULED_OUT = -1e4  # a logit whose probability is exactly 0


@record("layer")
@dataclass(frozen=True)
class Layer:
    """link(the sum of each input times its weight, plus `bias`). A weight is a number or a matrix.

    The link is "identity", "softmax" or "log".
    """

    name: str
    inputs: list[str]
    weights: list[float | ndarray]
    link: str = "identity"
    bias: float | ndarray = 0.0

    def apply(self, inputs: list[ndarray]) -> ndarray:
        pairs = zip(inputs, self.weights, strict=True)
        total = np.asarray(sum(x @ w if np.ndim(w) else x * w for x, w in pairs) + self.bias)
        if self.link == "softmax":
            return HOST.softmax(total)
        return np.log(total) if self.link == "log" else total


@record("product")
@dataclass(frozen=True)
class Product:
    """The inputs, multiplied entry by entry."""

    name: str
    inputs: list[str]

    def apply(self, inputs: list[ndarray]) -> ndarray:
        return reduce(np.multiply, inputs)


@record("choice")
@dataclass(frozen=True)
class Choice:
    """The step `then` for the nodes that meet all the `needs`, and `otherwise` for the rest.

    A need is a mask of the context, or a spreading or stored expert that must reach the node.
    """

    name: str
    needs: list[str]
    then: str
    otherwise: str


Step: TypeAlias = Expert | Layer | Product | Choice


@record("predictor")
@dataclass(frozen=True)
class Predictor:
    """`labelled` marks the fitted nodes of which anything was said."""

    views: ViewModel
    degrees: Degrees | None
    labelled: ndarray
    n_classes: int
    steps: list[Step]

    def context(self, later: Later, backend: Backend) -> Context:
        """Return what the steps read of a later graph."""
        seen = later.seen
        views = self.views.apply(later.graph, later.features, seen, self.degrees, backend)
        labelled = (self.labelled[seen] & (seen >= 0)) | (later.confirmed >= 0)
        return Context(views, later, backend, masks(views, later.features, labelled))

    @property
    def labels(self) -> TrainingLabels | None:
        """The labels that a node's neighbours are scored by, if any are."""
        return next((x.labels for x in self.steps if isinstance(x, Spreading | Neighbours)), None)

    @property
    def is_local(self) -> bool:
        """Whether surroundings are enough. Those of formats 1 and 2 may weigh the whole graph."""
        return not any(isinstance(x, Spreading) and (x.balanced or not x.scale) for x in self.steps)

    def then(self, *steps: Step) -> Predictor:
        """Return this predictor with further steps."""
        return replace(self, steps=[*self.steps, *steps])

    def up_to(self, name: str) -> Predictor:
        """Return this predictor without the steps after one."""
        return replace(self, steps=self.steps[: list(self._by_name).index(name) + 1])

    def probabilities(
        self, context: Context, rows: ndarray | None = None, plain: bool = False
    ) -> ndarray:
        """Return the last step in float64, for `rows` or for every node.

        If `plain`, return the experts' own probabilities, where a step has them.
        """
        names = [name for name in ("prior", "belief") if plain and name in self._by_name]
        p = self.scores([*names, self.steps[-1].name][0], context, rows, np.float64)
        p /= HOST.row_sums(p)[:, None]
        return p

    def scores(
        self, name: str, context: Context, rows: ndarray | None = None, dtype: type = np.float32
    ) -> ndarray:
        """Return one step's result, for `rows` or for every node."""
        rows = np.arange(len(context.known["informed"])) if rows is None else rows
        width = self._step(name, context, rows[:0], {}).shape[1]
        result: ndarray = np.empty((len(rows), width), dtype)
        for part in blocks(len(rows), 8 * self.n_classes + 32):
            result[part] = self._step(name, context, rows[part], {})
        return result

    def _step(
        self, name: str, context: Context, rows: ndarray, done: dict[str, ndarray]
    ) -> ndarray:
        if name in context.known:
            return context.known[name].take(rows, axis=0)
        if name not in done:
            step = self._by_name[name]
            if isinstance(step, Layer | Product):
                done[name] = step.apply([self._step(x, context, rows, done) for x in step.inputs])
            elif isinstance(step, Choice):
                done[name] = self._choose(step, context, rows, done)
            else:
                done[name] = step.scores(context, rows)
        return done[name]

    def _choose(
        self, choice: Choice, context: Context, rows: ndarray, done: dict[str, ndarray]
    ) -> ndarray:
        meets = np.all([self._meets(need, context, rows) for need in choice.needs], axis=0)
        if meets.all() or not meets.any():
            return self._step(choice.then if meets.all() else choice.otherwise, context, rows, done)
        first = self._step(choice.then, context, rows[meets], {})
        both = np.empty((len(rows), first.shape[1]), np.float32)
        both[meets], both[~meets] = first, self._step(choice.otherwise, context, rows[~meets], {})
        return both

    def _meets(self, need: str, context: Context, rows: ndarray) -> ndarray:
        if need in context.known:
            return context.known[need][rows, 0]
        expert = self._by_name[need]
        assert isinstance(expert, Spreading | Stored)
        return expert.reaches(context, rows)

    @cached_property
    def _by_name(self) -> dict[str, Step]:
        return {step.name: step for step in self.steps}


def weighted_sum(name: str, experts: Sequence[Expert], coefficients: ndarray) -> list[Step]:
    """Return steps that sum the experts, with the linear ones as one map. They omit the others."""
    terms = [(expert, a) for expert, a in zip(experts, coefficients.tolist(), strict=True) if a]
    linear = [(expert, a) for expert, a in terms if isinstance(expert, Linear)]
    folds = next((expert.folds for expert, _ in linear if expert.folds is not None), None)
    merged = Linear(f"{name}: map", reduce(np.add, (a * e.maps for e, a in linear)), folds)
    terms = [(merged, 1.0), *(term for term in terms if not isinstance(term[0], Linear))]
    return [merged, Layer(name, [expert.name for expert, _ in terms], [a for _, a in terms])]


def masks(views: Views, features: Features | None, labelled: ndarray) -> dict[str, ndarray]:
    """Return the masks (n, 1) that every predictor may read."""
    return {
        "edges": np.diff(views.weights.indptr)[:, None] > 0,
        "informed": informed_nodes(views.weights, features, labelled)[:, None],
    }


def informed_nodes(weights: sp.csr_array, features: Features | None, labelled: ndarray) -> ndarray:
    """Mark the nodes from which a path leads to a label or a feature. The others are in doubt."""
    informative = labelled
    if features is not None and not informative.all():
        informative = informative | has_features(features)
    if informative.all():
        return informative
    component = connected_components(weights, connection="strong")[1]
    return (np.bincount(component, informative) > 0)[component]
