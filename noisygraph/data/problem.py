"""A classification problem, checked once and in the form that every fit uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.data.annotations import read_annotations
from noisygraph.data.arguments import carries_ids, check_orders, mixed_orders
from noisygraph.data.encoding.encoder import Encoder, read_features
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import UNLABELLED, Annotations, recode
from noisygraph.data.rows import graph_for, has_names, with_ids
from noisygraph.data.sources import read_per_node
from noisygraph.data.votes import as_votes, item_features


@dataclass(frozen=True)
class Problem:
    """The codes in `annotations` are positions in `classes`.

    `named` says that the user chose the ids, and `moved` names an argument that had them in another
    order than the graph.
    """

    graph: Graph
    features: Features | None
    classes: np.ndarray
    annotations: Annotations
    encoder: Encoder
    named: bool
    moved: str | None = None

    @property
    def n_classes(self) -> int:
        return len(self.classes)


def check_problem(
    graph: Any,
    features: Any,
    labels: Any,
    verified: Any = None,
    groups: Any = None,
    probabilities: Any = None,
    rejected: Any = None,
    made_by: Any = None,
    sampled: bool = False,
) -> Problem:
    """Validate a user's arguments, which `Estimator.fit` describes."""
    labels = as_votes(labels)
    features = item_features(features, labels)
    given, graph = graph, graph_for(graph, features, probabilities, labels, verified)
    more = {"verified": verified, "rejected": rejected, "groups": groups}
    moved = check_orders(
        graph, features=features, labels=labels, probabilities=probabilities, **more
    )
    classes, annotations = read_annotations(
        graph, labels, verified, groups, probabilities, rejected, made_by, sampled
    )
    encoder, encoded = read_features(graph, features, (classes, annotations))
    named = has_names(graph, given, features)
    return Problem(graph, encoded, classes, annotations, encoder, named, moved)


def check_validation(validation: Any, problem: Problem) -> np.ndarray | None:
    """Return validation labels as positions in the problem's classes, with -1 where none counts.

    A node that is also trained on does not count, nor does a class that is never trained on.
    """
    if validation is None:
        return None
    if problem.moved and not carries_ids(with_ids(problem.graph, validation)):
        raise mixed_orders(problem.moved, "validation")
    annotations = problem.annotations
    names, codes = read_per_node(problem.graph, validation, "validation", problem.classes)
    is_flags = names.dtype == bool and problem.classes.dtype != bool
    # A mask has one value for all the nodes that are trained on, whatever their classes.
    is_full = names.tolist() == [0, 1] and (codes != UNLABELLED).all()
    if is_flags or (is_full and len(np.unique(codes[annotations.nodes])) == 1):
        raise ValueError(
            "validation looks like a mask, but it takes the classes of the held-out nodes; "
            "pass np.where(mask, classes, -1), with None for -1 among text"
        )
    codes = recode(codes, names, problem.classes)
    codes[annotations.nodes] = codes[annotations.verified != UNLABELLED] = UNLABELLED
    if (codes == UNLABELLED).all():
        raise ValueError(
            "validation gives none of the classes in labels to a node that is unlabelled there; "
            "label other nodes in it, or pass None"
        )
    return codes
