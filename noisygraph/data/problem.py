"""A classification problem, checked once and in the form that every fit uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.data.annotations import read_annotations, read_per_node
from noisygraph.data.encoding import Encoder, read_features
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import UNLABELLED, Annotations, recode
from noisygraph.data.rows import graph_for, has_names


@dataclass(frozen=True)
class Problem:
    """The codes in `annotations` are positions in `classes`. `named`: the user chose the ids."""

    graph: Graph
    features: Features | None
    classes: np.ndarray
    annotations: Annotations
    encoder: Encoder
    named: bool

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
    given, graph = graph, graph_for(graph, features, probabilities, labels, verified)
    classes, annotations = read_annotations(
        graph, labels, verified, groups, probabilities, rejected, made_by, sampled
    )
    encoder, encoded = read_features(graph, features, (classes, annotations))
    return Problem(graph, encoded, classes, annotations, encoder, has_names(graph, given, features))


def check_validation(validation: Any, problem: Problem) -> np.ndarray | None:
    """Return validation labels as positions in the problem's classes, with -1 where none counts.

    A node that is also trained on does not count, nor does a class that is never trained on.
    """
    if validation is None:
        return None
    names, codes = read_per_node(problem.graph, validation, "validation")
    codes, said = recode(codes, names, problem.classes), problem.annotations
    codes[said.nodes] = codes[said.verified != UNLABELLED] = UNLABELLED
    if (codes == UNLABELLED).all():
        raise ValueError(
            "validation gives none of the classes in labels to a node that is unlabelled there; "
            "label other nodes in it, or pass None"
        )
    return codes
