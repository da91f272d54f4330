"""Why a node got its class, in parts that add up to the log odds against the next best class.

The evidence is added in four stages: the node's columns, its edges, other nodes' labels, and its
own. Each stage gets the change that it makes. Within a stage, a column or a label gets what is lost
without it alone, and a last part has the rest. Neighbours share that rest by their weights, since
the model takes their mean.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.data.features import Features, has_features
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.graph import Graph
from noisygraph.data.surroundings import nearest
from noisygraph.markup import clip

_N_TRIED = 12  # neighbours, and labels, whose part is measured; each costs one prediction
_LEAST_PROBABILITY = 1e-30
_SUREST = 1e-9  # the probability of the rival of a verified class, for the sake of finite odds
_NEGLIGIBLE = 1e-6


class Part(NamedTuple):
    """One reason. `name` is a column's or a node's, or None; and `text` says it in words."""

    kind: str
    name: Any
    effect: float
    text: str


@dataclass(frozen=True)
class Explanation:
    """Why one node got its class. Printed, it is a short list that needs no other knowledge.

    Attributes
    ----------
    id, label, probability
        The node, its likeliest class, and the probability of that.
    rival
        The next likeliest class.
    log_odds : float
        Of `label` against `rival`. The effects of the parts add up to it.
    parts : list of named tuples (kind, name, effect, text)
        The kinds are "class sizes", "column", "neighbour", "known member", "own label" and
        "calibration". A part with no name stands for all the rest of its kind.
    """

    id: Any
    label: Any
    probability: float
    rival: Any
    log_odds: float
    parts: list[Part]

    def __str__(self) -> str:
        lines = [
            f"{self.id} has the class {self.label}, with probability {self.probability:.1%}. "
            f"The next best is {self.rival}.",
            f"A reason with a plus speaks for {self.label}, and each 0.7 doubles the odds.",
            *(f"{part.effect:+7.2f}  {part.text}" for part in self.parts),
            f"{self.log_odds:+7.2f}  in all",
        ]
        return "\n".join(lines)


@dataclass(frozen=True)
class Explainer:
    """Explains node `row` of `later`, whose nodes have the labels `codes` or -1.

    `predict(later, rows, plain)` gives probabilities; if `plain`, before they are calibrated, which
    would hide how sure the evidence is. `shares` has each class's share of the fitted nodes.
    """

    predict: Callable[[Later, ndarray, bool], ndarray]
    later: Later
    row: int
    codes: ndarray
    classes: ndarray
    shares: ndarray
    positives_only: bool

    def explain(
        self, columns: list[tuple[Any, Any]], blanked: Features | None, top: int
    ) -> Explanation:
        """`columns` has names and values, and row k of `blanked` lacks column k."""
        later, row = self.later, self.row
        p = self.predict(later, np.array([row]), False)[0]
        pair = np.argsort(-p, kind="stable")[:2]

        def odds(case: Later, rows: Any = (row,), plain: bool = True) -> ndarray:
            found = self.predict(case, np.array(rows), plain)[:, pair]
            logs = np.log(np.maximum(found, _LEAST_PROBABILITY if plain else _SUREST))
            return np.asarray(logs[:, 0] - logs[:, 1])

        unlabelled = replace(later, hidden=np.ones(len(later.seen), bool))
        by_others = replace(later, hidden=np.arange(len(later.seen)) == row)
        prior = float(np.subtract(*np.log(self.shares[pair] + _SUREST)))
        alone, by_column = self._columns(odds, columns, blanked, prior)
        linked, by_neighbour = self._neighbours(odds, unlabelled, alone)
        labelled = odds(by_others).item()
        calibrated, total = (odds(case, plain=False).item() for case in (by_others, later))
        by_member = list(self._members(odds, by_others, labelled))
        parts = [
            Part("class sizes", None, prior, "how common the two classes are"),
            *_largest(by_column, top, "column", alone - prior, "columns"),
            *_largest(by_neighbour, top, "neighbour", linked - alone, "edges"),
            *_largest(by_member, top, "known member", labelled - linked, "labels nearby"),
            Part("calibration", None, calibrated - labelled, "how far such evidence proved right"),
            Part("own label", None, total - calibrated, self._own_text()),
        ]
        label, rival = self.classes[pair].tolist()
        parts = [part for part in parts if abs(part.effect) > _NEGLIGIBLE]
        return Explanation(self._id(row), label, float(p[pair[0]]), rival, total, parts)

    def _columns(
        self,
        odds: Callable[..., ndarray],
        columns: list[tuple[Any, Any]],
        blanked: Features | None,
        prior: float,
    ) -> tuple[float, list[Part]]:
        """Return the log odds of the node without edges, and what each column adds to them."""
        if blanked is None or not (present := has_features(blanked))[-1]:
            return prior, []
        n = len(present)
        copies = Graph.from_edges([], [], nodes=np.arange(n))
        seen = np.full(n, self.later.seen[self.row])
        nothing = np.full(n, -1)
        each = odds(Later(copies, blanked, seen, nothing, np.ones(n, bool)), range(n))
        effects = each[-1] - np.where(present, each, prior)[:-1]
        return each.item(-1), [
            Part("column", name, effect, f"its column {name} is {clip(_shown(value), 50)}")
            for (name, value), effect in zip(columns, effects.tolist(), strict=True)
        ]

    def _neighbours(
        self, odds: Callable[..., ndarray], unlabelled: Later, alone: float
    ) -> tuple[float, list[Part]]:
        """Return the log odds with edges but no labels, and the parts of the likeliest edges."""
        graph, row = unlabelled.graph, self.row
        edges = graph.adjacency[[row]]
        if not edges.nnz:
            return alone, []
        linked, *theirs = odds(unlabelled, [row, *edges.indices]).tolist()
        shares = edges.data / edges.data.sum()
        tried = np.argsort(-shares * np.abs(theirs), kind="stable")[:_N_TRIED]
        nodes = edges.indices[tried].tolist()
        cut = (replace(unlabelled, graph=graph.without_edges([row], [node])) for node in nodes)
        losses = np.array([linked - odds(case).item() for case in cut])
        effects = losses + shares[tried] * (linked - alone - losses.sum())
        return linked, [
            Part("neighbour", self._id(node), effect, f"it is linked to {self._id(node)}")
            for node, effect in zip(nodes, effects.tolist(), strict=True)
        ]

    def _members(
        self, odds: Callable[..., ndarray], by_others: Later, labelled: float
    ) -> Iterator[Part]:
        """Yield the parts of the labels that are nearest, for how rare their classes are."""
        nodes, chances = (x[1:] for x in nearest(by_others.graph.adjacency, self.row))
        nodes, chances = (x[self.codes[nodes] >= self.positives_only] for x in (nodes, chances))
        weights = chances / (self.shares[self.codes[nodes]] + _SUREST)
        for node in nodes[np.argsort(-weights, kind="stable")[:_N_TRIED]].tolist():
            hidden = by_others.hidden | (np.arange(len(self.codes)) == node)
            effect = labelled - odds(replace(by_others, hidden=hidden)).item()
            text = f"{self._id(node)}, nearby, {self._label_text(node)}"
            yield Part("known member", self._id(node), effect, text)

    def _own_text(self) -> str:
        has_label = self.codes[self.row] >= 0
        return f"it {self._label_text(self.row)}" if has_label else "what its sources said of it"

    def _label_text(self, row: int) -> str:
        if self.positives_only:
            return f"is {'not ' * int(self.codes[row] == 0)}a known positive"
        return f"has the label {self.classes[self.codes[row]]}"

    def _id(self, row: int) -> Any:
        return self.later.graph.ids.item(row)


def _largest(parts: list[Part], top: int, kind: str, total: float, noun: str) -> list[Part]:
    """Return the `top` largest parts, and one for the rest of their stage's `total`."""
    kept = sorted(parts, key=lambda part: -abs(part.effect))[:top]
    rest = total - sum(part.effect for part in kept)
    return [*kept, Part(kind, None, rest, f"the {'rest of the ' * bool(kept)}{noun}, together")]


def _shown(value: Any) -> Any:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else value
