"""Labels, verdicts, batches and probabilities, from every form in which users hold them."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from noisygraph.data.classes import class_key, merge_spellings, respell
from noisygraph.data.graph import Graph
from noisygraph.data.ids import are_row_numbers, as_array, factorise, id_array, is_missing
from noisygraph.data.labels import (
    UNLABELLED,
    Annotations,
    indicators,
    is_unlabelled,
    merge_classes,
    read_column,
    recode,
)
from noisygraph.data.names import NAMED_AS_ID, usual
from noisygraph.data.rows import ID, is_long, n_rows, node_rows, node_table, own_ids, with_ids

MOST_CLASSES = 2000  # The noise model grows with its square.
_MOST_UNREPEATED = 30  # labels of a source that are all of different classes

_CLEAR_GAIN = 4.0  # standard errors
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
    """Return the sorted classes and all that was said. `Estimator.fit` describes the arguments."""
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
        classes, probabilities, named = _read_probabilities(graph, probabilities, classes)
        if len(nodes) and not named:
            _check_order(recode(codes, labelled, classes), probabilities, nodes, classes)
    if positives_only := positives_only and len(classes) == 2:
        _log.warning(
            "labels holds only the class 1, so these are taken as known positives and the other "
            "nodes as unknown. -1 means unlabelled: write two classes as 0 and 1."
        )
    _check_class_count(classes)

    nobody = np.zeros(graph.n_nodes, bool)
    said = Annotations(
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
    return classes, _with_verdicts(graph, classes, said, verdicts, rejected, sampled)


def add_verdicts(
    graph: Graph,
    classes: np.ndarray,
    said: Annotations,
    verified: Any,
    rejected: Any,
    sampled: bool,
) -> tuple[np.ndarray, Annotations]:
    """Return the classes, with any that only the verdicts name, and all that has now been said."""
    verdicts = _read_verified(graph, verified, classes, said.nodes, said.codes)
    wider = merge_classes({"labels": classes, "verified": verdicts[0]})
    if len(wider) > len(classes):
        _check_class_count(wider)
        if said.positives_only:
            raise ValueError("beside known positives a verdict is 1 or 0, and no other class")
        moved, probabilities = recode(np.arange(len(classes)), classes, wider), None
        if said.probabilities is not None:
            probabilities = said.probabilities @ indicators(moved, len(wider))
        moved, (rows, wrong) = np.append(moved, UNLABELLED), said.rejected.T
        said = replace(
            said,
            codes=moved[said.codes],
            probabilities=probabilities,
            verified=moved[said.verified],
            rejected=np.column_stack([rows, moved[wrong]]),
        )
        classes = wider
    return classes, _with_verdicts(graph, classes, said, verdicts, rejected, sampled)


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
    said: Annotations,
    verdicts: tuple[np.ndarray, np.ndarray, bool],
    rejected: Any,
    sampled: bool,
) -> Annotations:
    """Add verdicts and rejections. A later one takes the place of any that it contradicts."""
    checked, truth, marked = verdicts
    truth, pairs = recode(truth, checked, classes), _read_rejected(graph, rejected, classes)
    new, earlier, (rows, wrong) = truth != UNLABELLED, said.verified.copy(), pairs.T
    earlier[rows[(wrong == earlier[rows]) | (wrong == UNLABELLED)]] = UNLABELLED
    truth, touched = np.where(new, truth, earlier), new.copy()
    touched[rows] = True
    vouched = np.where(touched, new & marked & (not len(pairs)), said.vouched)
    pairs = np.vstack([said.rejected, pairs])
    pairs = pairs[truth[pairs[:, 0]] == UNLABELLED]
    sample = said.sampled | (touched & bool(sampled))
    said = replace(said, verified=truth, rejected=pairs, sampled=sample, vouched=vouched)
    labelled = said.nodes if len(said.nodes) else slice(None)
    if len(pairs) and said.reviewed[labelled].all() and (truth == UNLABELLED).all():
        raise ValueError("every label is rejected; give the true class of some nodes in verified")
    return said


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
                f"made_by names the source {key!r}, but the sources are {names.tolist()[:10]}"
                + ", ..." * (len(names) > 10)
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
    said = np.concatenate([recode(codes[codes >= 0], own, classes) for own, codes in read])
    used = np.bincount(rows, minlength=n_rows(keyed)) > 0
    if classes.tolist() == [0, 1] and len(columns) > 1 and len(rows) == used.sum() * len(columns):
        _refuse_one_hot(np.bincount(rows, said))
    nodes = node_rows(graph, keyed, "labels", used)[rows]
    order = np.argsort(nodes, kind="stable")
    return classes, np.fromiter(columns, object), [nodes[order], sources[order], said[order]]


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


def _refuse_one_hot(ones_in_row: np.ndarray) -> None:
    if ones_in_row.max() == 1:
        raise ValueError(
            "labels has at most one 1 in a row, like one-hot classes, but its columns would be "
            "read as sources; pass np.where(labels.any(axis=1), labels.argmax(axis=1), -1), or "
            "for sources a table of id, source and label"
        )


def _read_long(graph: Graph, table: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Read rows of id, source and label. A row that is repeated counts once."""
    if ID not in table.columns and (
        (ids := own_ids(table, "labels")) is None or are_row_numbers(ids)
    ):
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


def _read_probabilities(
    graph: Graph, probabilities: Any, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the classes with any new ones, a row for each node, and if the columns had names."""
    keyed, names = with_ids(graph, probabilities), None
    if isinstance(keyed, nw.DataFrame):
        names = [key for key in keyed.columns if key != ID]
        values = np.column_stack([keyed.get_column(key).to_numpy() for key in names])
    elif isinstance(probabilities, Mapping):
        values = as_array(list(probabilities.values()))
    else:
        values = as_array(probabilities)
    try:
        values = np.nan_to_num(values.astype(np.float32), copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"probabilities must hold numbers: {error}") from None
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError(f"probabilities has shape {values.shape}; give a column for each class")
    if values.min() < 0 or values.max() > 1.001:
        raise ValueError(
            f"probabilities runs from {values.min():g} to {values.max():g}; give numbers from "
            "0 to 1, and not logits or percentages"
        )
    own, columns = read_column(_column_classes(names, values.shape[1], classes), "probabilities")
    own = respell(own, classes)
    if len(set(own)) < values.shape[1]:
        raise ValueError(f"probabilities has the columns {names}; name each after one class")
    classes = merge_classes({"labels": classes, "the columns of probabilities": own})
    totals = values.sum(axis=1, keepdims=True)
    used = totals[:, 0] > 0
    rows = node_rows(graph, keyed, "probabilities", used)[used]
    placed = np.zeros((graph.n_nodes, len(classes)), np.float32)
    placed[np.ix_(rows, recode(columns, own, classes))] = values[used] / totals[used]
    return classes, placed, names is not None and names != list(range(len(names)))


def _check_order(
    codes: np.ndarray, probabilities: np.ndarray, nodes: np.ndarray, classes: np.ndarray
) -> None:
    """Refuse columns that fit half of the labels far better in the order that the rest suggest."""
    from scipy.optimize import linear_sum_assignment  # Here, since it is slow to import.

    given, n = probabilities.sum(axis=1)[nodes] > 0, len(classes)
    codes, columns = codes[given], probabilities.argmax(axis=1)[nodes[given]]
    first = np.random.default_rng(0).random(len(codes)) < 0.5
    counts = np.bincount(columns[first] * n + codes[first], minlength=n * n).reshape(n, n)
    order = linear_sum_assignment(counts + np.eye(n) / 2, maximize=True)[1]
    before, after = ((guess == codes)[~first] for guess in (columns, order[columns]))
    if after.sum() - before.sum() > _CLEAR_GAIN * np.sqrt(np.sum(before != after)):
        raise ValueError(
            f"the columns of probabilities are read in the order {classes.tolist()[:10]}, but fit "
            f"the labels far better as {classes[order].tolist()[:10]}; give a frame whose columns "
            "are named after the classes"
        )


def _column_classes(names: list[Any] | None, n_columns: int, classes: np.ndarray) -> Any:
    """Return the class of each column of probabilities, whose `names` are None in an array."""
    known = classes.tolist()
    if names is None or (names == list(range(n_columns)) and classes.dtype == object):
        if len(classes) == n_columns:
            return classes
        if set(known) <= set(range(n_columns)):
            return np.arange(n_columns)
        raise ValueError(
            f"probabilities has {n_columns} columns, and labels has {len(classes)} classes; give "
            "a frame whose columns are named after the classes"
        )
    # Polars and Arrow have only text for a column's name.
    spelt = {str(name): name for name in known}
    if classes.dtype != object and all(str(name).isdecimal() for name in names):
        names = [int(name) for name in names]
    names = [spelt.get(str(name), name) for name in names]
    if known and not {class_key(str(x)) for x in names} & {class_key(str(x)) for x in known}:
        raise ValueError(
            f"probabilities has the columns {names[:5]}, and labels has the classes {known[:5]}; "
            "name each column after its class"
        )
    return names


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
