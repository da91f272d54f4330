"""From the arguments of `predict` to the part of a later graph that a model reads."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.data.encoding.encoder import Encoder
from noisygraph.data.fitted_nodes import FittedNodes, Later
from noisygraph.data.graph import Graph
from noisygraph.data.ids import Ids, id_array
from noisygraph.data.labels import UNLABELLED
from noisygraph.data.names import usual
from noisygraph.data.rows import as_table

_log = logging.getLogger("noisygraph")


@dataclass(frozen=True)
class Question:
    """A user's `graph` and `features`, for a model with that `encoder` and those `fitted` `ids`.

    `named` says that the graph's ids are more than row numbers, and `is_local` that the model
    needs only a node's surroundings.
    """

    graph: Graph
    features: Any
    named: bool
    same_ids: bool | None
    encoder: Encoder
    fitted: FittedNodes
    ids: Ids
    is_local: bool

    def about(self, nodes: Iterable[Hashable] | None) -> tuple[Later, np.ndarray]:
        """Return as much of the graph as `nodes` need, and their rows in that. None is all."""
        graph, kept = self.graph, None
        if nodes is None:
            rows = np.arange(graph.n_nodes)
        else:
            rows = graph.rows_of(id_array(nodes, "nodes").tolist())
            if self.is_local and len(rows) and (around := graph.around(rows)):
                graph, kept = around
                rows = np.searchsorted(kept, rows)
        seen, confirmed = self.ids.find_all(graph.ids), self.fitted.confirmed(graph)
        same = True if self.same_ids is None and self.named and self.fitted.named else self.same_ids
        features = self.encoder.apply(self.graph, self.features, kept, (seen < 0) | (not same))
        if same is None and (seen >= 0).any():
            same = self.fitted.match_the_data(seen, graph, features)
            if not same:
                _log.info(
                    "the ids only number the rows, and those rows have changed, so they are taken "
                    "for new nodes; if they are the fitted ones, give same_ids=True (--same-ids)"
                )
        if is_other := same is not None and not same:
            seen[:] = confirmed[:] = UNLABELLED
        if features is None and (is_other or (kept is None and (seen < 0).all())):
            raise ValueError(
                "graph does not continue the fitted one: it has other ids, or other edges between "
                "them. Without features a model knows only its own nodes and those linked to "
                "them, so keep the fitted nodes' ids and edges, or fit again"
            )
        _log.info(f"{np.sum(seen >= 0):,} of the {len(seen):,} nodes read were in the fit")
        return Later(graph, features, seen, confirmed, np.zeros(len(seen), bool)), rows


def may_be_a_graph(value: Any) -> bool:
    """Tell whether the first of two arguments to `fit` could be anything but features."""
    if (table := as_table(value)) is not None:
        return all(usual(table.columns, end) for end in ("source", "target"))
    shape = getattr(value, "shape", None) or np.shape(value)
    return len(shape) != 2 or shape[0] == shape[1]
