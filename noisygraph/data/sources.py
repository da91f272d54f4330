"""Columns of classes, from one source or several, matched to the nodes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from noisygraph.data.arguments import carries_ids
from noisygraph.data.classes import class_key, respell
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array, factorise, is_missing
from noisygraph.data.labels import (
    UNLABELLED,
    merge_classes,
    read_column,
    recode,
)
from noisygraph.data.names import NAMED_AS_ID, usual
from noisygraph.data.rows import ID, is_long, n_rows, node_rows, node_table

MOST_CLASSES = 2000  # The noise model grows with its square.
_MOST_UNREPEATED = 30  # labels of a source that are all of different classes


def read_per_node(
    graph: Graph, column: Any, name: str, known: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes of a sequence, mapping or Series, and each node's code or -1.

    Those among the `known` classes take their spelling.
    """
    if column is None:
        return np.empty(0, np.int64), np.full(graph.n_nodes, UNLABELLED)
    keyed, values = one_column(graph, column, name)
    classes, codes = read_column(values, name)
    if known is not None:
        classes = respell(classes, known)
    return classes, in_node_order(graph, keyed, codes, name)


def one_column(graph: Graph, column: Any, name: str) -> tuple[Any, Any]:
    """Return what carries the ids of `column`, and its values."""
    if isinstance(column, Mapping):
        return column, np.fromiter(column.values(), object, len(column))
    if (table := node_table(graph, column)) is None:
        return column, column
    if len(names := [key for key in table.columns if key != ID]) != 1:
        raise ValueError(f"{name} has the columns {names}; give one, beside the ids")
    return table, table.get_column(names[0]).to_native()


def in_node_order(graph: Graph, keyed: Any, codes: np.ndarray, name: str) -> np.ndarray:
    """Put the codes, which follow the rows of `keyed`, in the order of the nodes."""
    used, placed = codes != UNLABELLED, np.full(graph.n_nodes, UNLABELLED)
    placed[node_rows(graph, keyed, name, used)[used]] = codes[used]
    return placed


def read_sources(graph: Graph, labels: Any) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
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
        keyed, values = one_column(graph, labels, "labels")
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
    check_class_count(classes, least=0)
    names, sources = factorise(as_array(table.get_column("source").to_native()))
    if any(map(is_missing, names)):
        raise ValueError("labels['source'] has a gap; name the source of every label")
    used = codes != UNLABELLED
    nodes = node_rows(graph, table, "labels", used, repeats=True)
    shape = graph.n_nodes, max(1, len(names)), max(1, len(classes))
    keys = np.sort(np.ravel_multi_index((nodes[used], sources[used], codes[used]), shape))
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return classes, names.astype(object), list(np.unravel_index(keys, shape))


def check_class_count(classes: np.ndarray, least: int = 2) -> None:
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
