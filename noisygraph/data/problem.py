"""A classification problem, checked once and in the form that every fit uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.data.checks import on_host
from noisygraph.data.features import Features, check_features
from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.labels import UNLABELLED, Labelled, encode_labels

MOST_CLASSES = 2000  # The noise model grows with its square.


@dataclass(frozen=True)
class Problem:
    """The codes of `labels` are positions in `classes`."""

    graph: Graph
    features: Features | None
    classes: np.ndarray
    labels: Labelled

    @property
    def n_classes(self) -> int:
        return len(self.classes)


def check_problem(graph: Any, features: Any, labels: Any, verified: Any) -> Problem:
    """Validate a user's arguments. A verified class takes the place of the node's label."""
    graph = as_graph(graph)
    verified = on_host(verified)
    if verified is not None and np.asarray(verified).dtype == bool:
        classes, (codes,) = encode_labels(graph.n_nodes, labels=labels)
        trusted = _check_mask(np.asarray(verified), codes, graph)
    else:
        classes, (codes, certain) = encode_labels(graph.n_nodes, labels=labels, verified=verified)
        trusted = certain != UNLABELLED
        codes[trusted] = certain[trusted]
    if len(classes) < 2:
        found = f"only the class {classes.tolist()[0]!r}" if len(classes) else "no labelled node"
        raise ValueError(
            f"labels has {found}; give two classes or more. -1 means unlabelled, so write two "
            "classes as 0 and 1"
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"labels has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}; check that "
            "it holds classes and not ids, or merge some"
        )
    return Problem(
        graph, check_features(features, graph.n_nodes), classes, Labelled(codes, trusted)
    )


def check_validation(validation: Any, problem: Problem) -> np.ndarray | None:
    """Return validation labels as positions in the problem's classes, with -1 where none counts.

    A node that is also trained on does not count, nor does a class that is never trained on.
    """
    if validation is None:
        return None
    names, (codes,) = encode_labels(problem.graph.n_nodes, validation=validation)
    position = {name: code for code, name in enumerate(problem.classes.tolist())}
    known = [position.get(name, UNLABELLED) for name in names.tolist()]
    codes = np.array([*known, UNLABELLED])[codes]
    codes[problem.labels.codes != UNLABELLED] = UNLABELLED
    if (codes == UNLABELLED).all():
        raise ValueError(
            "validation gives none of the classes in labels to a node that is unlabelled there; "
            "label other nodes in it, or pass None"
        )
    return codes


def _check_mask(mask: np.ndarray, codes: np.ndarray, graph: Graph) -> np.ndarray:
    if mask.shape != codes.shape:
        raise ValueError(f"verified has shape {mask.shape}; give one entry for each of the nodes")
    if (bare := mask & (codes == UNLABELLED)).any():
        node = graph.ids_of([int(bare.argmax())]).tolist()[0]
        raise ValueError(f"verified marks node {node!r}, which has no label; give it one")
    return mask.copy()
