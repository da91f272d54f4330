"""Labels, verdicts, batches and probabilities, from every form in which users hold them."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from noisygraph.data.classes import merge_spellings
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array, factorise, id_array
from noisygraph.data.labels import (
    UNLABELLED,
    Annotations,
    is_unlabelled,
    merge_classes,
    recode,
)
from noisygraph.data.names import examples
from noisygraph.data.probabilities import check_order, read_probabilities
from noisygraph.data.sources import (
    check_class_count,
    in_node_order,
    one_column,
    read_sources,
)
from noisygraph.data.verdicts import read_verified, with_verdicts

MAKERS = "people", "model", "rule"

_log = logging.getLogger("noisygraph")


def read_annotations(
    graph: Graph,
    labels: Any,
    verified: Any,
    groups: Any,
    probabilities: Any,
    rejected: Any,
    made_by: Any = None,
    sampled: bool = False,
) -> tuple[np.ndarray, Annotations]:
    """Return the sorted classes and the annotations. `Estimator.fit` describes the arguments."""
    labelled, names, (nodes, sources, codes) = read_sources(graph, labels)
    if labelled.dtype == object:
        capitals = (x for x in labelled if len(x) == 1 and x.isupper())
        if letters := [x for x in capitals if x.lower() in labelled]:
            raise ValueError(
                f"labels has {letters[0]!r} and {letters[0].lower()!r}, which could be one class "
                "or two; write them alike, or give them numbers or longer names"
            )
        labelled, codes = merge_spellings(labelled, codes, "labels")
    verdicts = read_verified(graph, verified, labelled, nodes, codes)
    classes = merge_classes({"labels": labelled, "verified": verdicts[0]})

    positives_only = labelled.tolist() == [1] and set(classes.tolist()) <= {0, 1}
    positives_only &= not np.bincount(nodes, minlength=graph.n_nodes).all()
    if positives_only:
        classes = np.array([0, 1], classes.dtype)
    if probabilities is not None:
        classes, probabilities, named = read_probabilities(graph, probabilities, classes)
        if len(nodes) and not named:
            check_order(recode(codes, labelled, classes), probabilities, nodes, classes)
    if positives_only := positives_only and len(classes) == 2:
        _log.warning(
            "labels holds only the class 1, so these are taken as known positives and the other "
            "nodes as unknown. -1 means unlabelled: write two classes as 0 and 1."
        )
    check_class_count(classes)

    nobody = np.zeros(graph.n_nodes, bool)
    annotations = Annotations(
        nodes,
        sources,
        recode(codes, labelled, classes),
        names,
        np.where(positives_only, "people", _read_kinds(made_by, names)),  # They never err.
        probabilities,
        np.full(graph.n_nodes, UNLABELLED),
        np.empty((0, 2), np.int64),
        nobody,
        nobody,
        *_read_groups(graph, groups),
        positives_only,
    )
    return classes, with_verdicts(graph, classes, annotations, verdicts, rejected, sampled)


def _read_kinds(made_by: Any, names: np.ndarray) -> np.ndarray:
    """Return the kind of each source. A key of `made_by` is a name, or else a column's number."""
    if not isinstance(made_by, Mapping):
        return np.full(len(names), _kind("people" if made_by is None else made_by), object)
    kinds = np.full(len(names), "people", object)
    places = {name: place for place, name in enumerate(names.tolist())}
    if all(isinstance(name, str) for name in names):  # Among numbered sources, a number is a name.
        places |= {place: place for place in range(len(names))}
    for key, kind in made_by.items():
        if key not in places:
            raise ValueError(
                f"made_by names the source {key!r}, but the sources are {examples(names, 10)}"
            )
        kinds[places[key]] = _kind(kind)
    return kinds


def _kind(kind: Any) -> str:
    if not isinstance(kind, str) or kind not in MAKERS:
        raise ValueError(
            f'made_by takes "people", "model" or "rule", or a mapping from sources to those, and '
            f"not {kind!r}"
        )
    return kind


def _read_groups(graph: Graph, groups: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    if groups is None:
        return None, None
    keyed, values = one_column(graph, groups, "groups")
    if (values := as_array(values)).ndim != 1:
        raise ValueError(f"groups has shape {values.shape}; give one batch for each node")
    if values.dtype.kind == "M":
        values = np.where(np.isnat(values), "", np.datetime_as_string(values, "auto"))
    names, codes = factorise(values)
    named = ~np.fromiter(map(is_unlabelled, names.tolist()), bool)
    codes = np.where(named, np.cumsum(named) - 1, UNLABELLED)[codes]
    names = id_array(names[named], "groups").astype(object)
    return in_node_order(graph, keyed, codes, "groups"), names
