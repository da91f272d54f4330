"""The arguments `verified` and `rejected`, which say what a reviewer found."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.data.labels import (
    UNLABELLED,
    Annotations,
    indicators,
    merge_classes,
    recode,
)
from noisygraph.data.sources import (
    check_class_count,
    read_per_node,
)


def add_verdicts(
    graph: Graph,
    classes: np.ndarray,
    annotations: Annotations,
    verified: Any,
    rejected: Any,
    sampled: bool,
) -> tuple[np.ndarray, Annotations]:
    """Return the classes, with any that only the verdicts name, and the new annotations."""
    verdicts = read_verified(graph, verified, classes, annotations.nodes, annotations.codes)
    wider = merge_classes({"labels": classes, "verified": verdicts[0]})
    if len(wider) > len(classes):
        check_class_count(wider)
        if annotations.positives_only:
            raise ValueError("beside known positives a verdict is 1 or 0, and no other class")
        moved, probabilities = recode(np.arange(len(classes)), classes, wider), None
        if annotations.probabilities is not None:
            probabilities = annotations.probabilities @ indicators(moved, len(wider))
        moved, (rows, wrong) = np.append(moved, UNLABELLED), annotations.rejected.T
        annotations = replace(
            annotations,
            codes=moved[annotations.codes],
            probabilities=probabilities,
            verified=moved[annotations.verified],
            rejected=np.column_stack([rows, moved[wrong]]),
        )
        classes = wider
    return classes, with_verdicts(graph, classes, annotations, verdicts, rejected, sampled)


def read_verified(
    graph: Graph, verified: Any, labelled: np.ndarray, nodes: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the verdicts' classes, each node's code, and whether they only marked right labels."""
    checked, truth = read_per_node(graph, verified, "verified", labelled)
    complete = (truth != UNLABELLED).all()
    if complete and checked.dtype != bool and checked.tolist() == [0, 1] and len(labelled) > 2:
        raise ValueError(
            "verified is 0 or 1 for every node, like a mask, but numbers are read as classes; pass "
            "the mask as True and False, or give -1 to the nodes that nobody checked"
        )
    # True and False mark the labels that are right, unless they are classes and leave gaps.
    if checked.dtype != bool or (labelled.dtype == bool and not complete):
        return checked, truth, False
    if not complete and not checked.all():
        raise ValueError(
            f"verified is False for node {graph.ids.item(np.argmax(truth == 0))!r}, which could "
            "mean wrong or unchecked; give its class, put it in rejected, or leave it out"
        )
    return labelled, _marked_labels(graph, _marks(checked, truth), nodes, codes), True


def with_verdicts(
    graph: Graph,
    classes: np.ndarray,
    annotations: Annotations,
    verdicts: tuple[np.ndarray, np.ndarray, bool],
    rejected: Any,
    sampled: bool,
) -> Annotations:
    """Add verdicts and rejections. A later one takes the place of any that it contradicts."""
    checked, truth, marked = verdicts
    truth, pairs = recode(truth, checked, classes), _read_rejected(graph, rejected, classes)
    rows, wrong = pairs.T
    new = truth != UNLABELLED
    touched = new.copy()
    touched[rows] = True
    earlier = annotations.verified.copy()
    earlier[rows[(wrong == earlier[rows]) | (wrong == UNLABELLED)]] = UNLABELLED
    truth = np.where(new, truth, earlier)
    vouched = np.where(touched, new & marked & (not len(pairs)), annotations.vouched)
    pairs = np.vstack([annotations.rejected, pairs])
    pairs = pairs[truth[pairs[:, 0]] == UNLABELLED]
    sample = annotations.sampled | (touched & bool(sampled))
    annotations = replace(
        annotations, verified=truth, rejected=pairs, sampled=sample, vouched=vouched
    )
    labelled = annotations.nodes if len(annotations.nodes) else slice(None)
    if len(pairs) and annotations.reviewed[labelled].all() and (truth == UNLABELLED).all():
        raise ValueError("every label is rejected; give the true class of some nodes in verified")
    return annotations


def _marks(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return where a column of yes, no and gaps says yes."""
    return np.append(classes.astype(bool), False)[codes]


def _marked_labels(
    graph: Graph, marked: np.ndarray, nodes: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Return the label of each marked node, and -1 for the others."""
    truth = np.full(graph.n_nodes, UNLABELLED)
    truth[nodes] = codes
    faults = {
        "has no label": np.flatnonzero(marked & (truth == UNLABELLED)),
        "has labels that disagree": nodes[marked[nodes] & (truth[nodes] != codes)],
    }
    for fault, rows in faults.items():
        if len(rows):
            node = graph.ids.item(rows[0])
            raise ValueError(f"verified marks node {node!r}, which {fault}; give its class")
    return np.where(marked, truth, UNLABELLED)


def _read_rejected(graph: Graph, rejected: Any, classes: np.ndarray) -> np.ndarray:
    """Return pairs of a row and a class that it is not, or -1 where True stands for its label."""
    named = {}
    if isinstance(rejected, Mapping):
        flags = {node: x for node, x in rejected.items() if isinstance(x, bool | np.bool_)}
        named, rejected = {node: x for node, x in rejected.items() if node not in flags}, flags
    answers, codes = read_per_node(graph, rejected, "rejected")
    if not set(answers.tolist()) <= {False, True}:
        raise ValueError(
            "rejected must be True where a label was found wrong, or a mapping from ids to the "
            "classes that they are not; put true classes in verified"
        )
    others, wrong = read_per_node(graph, named or None, "rejected", classes)
    if unknown := set(others.tolist()) - set(classes.tolist()):
        raise ValueError(f"rejected names {unknown.pop()!r}, which is not one of the classes")
    wrong = recode(wrong, others, classes)
    rows = np.flatnonzero(_marks(answers, codes) | (wrong != UNLABELLED))
    return np.column_stack([rows, wrong[rows]])
