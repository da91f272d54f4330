"""Labels, verdicts, batches and probabilities, from every form in which users hold them."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from noisygraph.data.arguments import carries_ids
from noisygraph.data.classes import class_key, merge_spellings, respell
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array, factorise, id_array, is_missing
from noisygraph.data.labels import (
    UNLABELLED,
    Annotations,
    indicators,
    is_unlabelled,
    merge_classes,
    read_column,
    recode,
)
from noisygraph.data.names import NAMED_AS_ID, examples, usual
from noisygraph.data.probabilities import check_order, read_probabilities
from noisygraph.data.rows import ID, is_long, n_rows, node_rows, node_table

MOST_CLASSES = 2000  # The noise model grows with its square.
_MOST_UNREPEATED = 30  # labels of a source that are all of different classes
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
    labelled, names, (nodes, sources, codes) = _read_sources(graph, labels)
    if labelled.dtype == object:
        capitals = (x for x in labelled if len(x) == 1 and x.isupper())
        if letters := [x for x in capitals if x.lower() in labelled]:
            raise ValueError(
                f"labels has {letters[0]!r} and {letters[0].lower()!r}, which could be one class "
                "or two; write them alike, or give them numbers or longer names"
            )
        labelled, codes = merge_spellings(labelled, codes, "labels")
    verdicts = _read_verified(graph, verified, labelled, nodes, codes)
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
    _check_class_count(classes)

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
    return classes, _with_verdicts(graph, classes, annotations, verdicts, rejected, sampled)


def add_verdicts(
    graph: Graph,
    classes: np.ndarray,
    annotations: Annotations,
    verified: Any,
    rejected: Any,
    sampled: bool,
) -> tuple[np.ndarray, Annotations]:
    """Return the classes, with any that only the verdicts name, and the new annotations."""
    verdicts = _read_verified(graph, verified, classes, annotations.nodes, annotations.codes)
    wider = merge_classes({"labels": classes, "verified": verdicts[0]})
    if len(wider) > len(classes):
        _check_class_count(wider)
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
    return classes, _with_verdicts(graph, classes, annotations, verdicts, rejected, sampled)


def _read_verified(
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


def _with_verdicts(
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


def read_per_node(
    graph: Graph, column: Any, name: str, known: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes of a sequence, mapping or Series, and each node's code or -1.

    Those among the `known` classes take their spelling.
    """
    if column is None:
        return np.empty(0, np.int64), np.full(graph.n_nodes, UNLABELLED)
    keyed, values = _one_column(graph, column, name)
    classes, codes = read_column(values, name)
    return classes if known is None else respell(classes, known), _place(graph, keyed, codes, name)


def _one_column(graph: Graph, column: Any, name: str) -> tuple[Any, Any]:
    """Return what carries the ids of `column`, and its values."""
    if isinstance(column, Mapping):
        return column, np.fromiter(column.values(), object, len(column))
    if (table := node_table(graph, column)) is None:
        return column, column
    if len(names := [key for key in table.columns if key != ID]) != 1:
        raise ValueError(f"{name} has the columns {names}; give one, beside the ids")
    return table, table.get_column(names[0]).to_native()


def _place(graph: Graph, keyed: Any, codes: np.ndarray, name: str) -> np.ndarray:
    """Put the codes, which follow the rows of `keyed`, in the order of the nodes."""
    used, placed = codes != UNLABELLED, np.full(graph.n_nodes, UNLABELLED)
    placed[node_rows(graph, keyed, name, used)[used]] = codes[used]
    return placed


def _read_sources(graph: Graph, labels: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return the classes, the sources' names, and the node, source and code of each label."""
    table = node_table(graph, labels)
    if labels is None:
        return np.empty(0, np.int64), np.empty(0, object), list(np.empty((3, 0), np.int64))
    if table is not None and is_long(table):
        return _read_long(graph, table)
    columns: dict[Any, Any]
    if table is not None:
        keyed = table
        columns = {key: table.get_column(key).to_native() for key in table.columns if key != ID}
    else:
        keyed, values = _one_column(graph, labels, "labels")
        if (values := as_array(values)).ndim == 2:
            columns = dict(enumerate(values.T))
        else:
            own_name = getattr(labels, "name", None)
            columns = {own_name if own_name and isinstance(own_name, str) else "labels": values}
    if not columns:
        raise ValueError("labels has no column of classes")

    names = [f"labels[{key!r}]" if len(columns) > 1 else "labels" for key in columns]
    read = list(map(read_column, columns.values(), names))
    if len(columns) > 1:
        _check_sources(list(columns), read)
    classes = merge_classes({name: own for name, (own, _) in zip(names, read, strict=True)})
    given = [np.flatnonzero(codes != UNLABELLED) for _, codes in read]
    sources = np.repeat(np.arange(len(columns)), [len(rows) for rows in given])
    rows = np.concatenate(given)
    votes = np.concatenate([recode(codes[codes >= 0], own, classes) for own, codes in read])
    used = np.bincount(rows, minlength=n_rows(keyed)) > 0
    is_full = len(columns) > 1 and len(rows) == used.sum() * len(columns)
    if is_full and classes.tolist() == [0, 1] and np.bincount(rows, votes).max() == 1:
        raise ValueError(
            "labels has at most one 1 in a row, like one-hot classes, but its columns would be "
            "read as sources; pass np.where(labels.any(axis=1), labels.argmax(axis=1), -1), or "
            "for sources a table of id, source and label"
        )
    nodes = node_rows(graph, keyed, "labels", used)[rows]
    order = np.argsort(nodes, kind="stable")
    return classes, np.fromiter(columns, object), [nodes[order], sources[order], votes[order]]


def _check_sources(names: list[Any], read: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Refuse a column of ids or remarks among the sources. `read` has their classes and codes."""
    keys = [{class_key(str(name)) for name in classes} for classes, _ in read]
    n_uses = Counter(key for own in keys for key in own)
    for name, own, (classes, codes) in zip(names, keys, read, strict=True):
        alone = {key for key in own if n_uses[key] == 1}
        if len(own) == len(codes) > _MOST_UNREPEATED:
            sign = "never repeats"
        elif alone and (NAMED_AS_ID.search(str(name)) or usual([name], "item")):
            sign = "holds ids"
        elif classes.dtype == object and alone == own and 1 < len(own) < len(n_uses) - 1:
            sign = "shares no class with the other columns"
        else:
            continue
        raise ValueError(
            f"labels[{name!r}] {sign}, but each column is read as a source; keep only the labels "
            f"and the ids, named {ID!r}, or give a row for each label with id, source and label"
        )


def _read_long(graph: Graph, table: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Read rows of id, source and label. A row that is repeated counts once."""
    if not carries_ids(table):
        raise ValueError(f"labels has the columns source and label, but no column {ID!r}")
    classes, codes = read_column(table.get_column("label").to_native(), "labels['label']")
    _check_class_count(classes, least=0)
    names, sources = factorise(as_array(table.get_column("source").to_native()))
    if any(map(is_missing, names)):
        raise ValueError("labels['source'] has a gap; name the source of every label")
    used = codes != UNLABELLED
    nodes = node_rows(graph, table, "labels", used, repeats=True)
    shape = graph.n_nodes, max(1, len(names)), max(1, len(classes))
    keys = np.sort(np.ravel_multi_index((nodes[used], sources[used], codes[used]), shape))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return classes, names.astype(object), list(np.unravel_index(keys, shape))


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


def _read_groups(graph: Graph, groups: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
    if groups is None:
        return None, None
    keyed, values = _one_column(graph, groups, "groups")
    if (values := as_array(values)).ndim != 1:
        raise ValueError(f"groups has shape {values.shape}; give one batch for each node")
    if values.dtype.kind == "M":
        values = np.where(np.isnat(values), "", np.datetime_as_string(values, "auto"))
    names, codes = factorise(values)
    named = ~np.fromiter(map(is_unlabelled, names.tolist()), bool)
    codes = np.where(named, np.cumsum(named) - 1, UNLABELLED)[codes]
    return _place(graph, keyed, codes, "groups"), id_array(names[named], "groups").astype(object)


def _check_class_count(classes: np.ndarray, least: int = 2) -> None:
    if len(classes) < least:
        found = f"only the class {classes.tolist()[0]!r}" if len(classes) else "no labelled node"
        raise ValueError(
            f"labels has {found}; give two classes or more. -1 means unlabelled, so write two "
            "classes as 0 and 1, and known positives as 1 among -1"
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"labels has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}; check that "
            "it holds classes and not ids, or merge some"
        )
