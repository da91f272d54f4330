"""Class labels as users give them, and as codes 0, ..., C - 1 with -1 for no label."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from noisygraph.data.checks import on_host
from noisygraph.data.ids import is_missing
from noisygraph.storage.schema import record

UNLABELLED = -1


@record("labelled")
@dataclass(frozen=True)
class Labelled:
    """Nodes' class codes, -1 where there is none, and a mask of those known to be right."""

    codes: np.ndarray
    verified: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Labelled":
        return Labelled(self.codes[rows], self.verified[rows])

    def class_sizes(self, n_classes: int) -> np.ndarray:
        return np.bincount(self.codes[self.codes != UNLABELLED], minlength=n_classes)

    def likelihood(self, confusion: np.ndarray) -> np.ndarray:
        """Return P(label_i | true class c), of shape (m, C)."""
        table = np.vstack([confusion.T, np.eye(len(confusion))]).astype(np.float32)
        return table[self.codes + len(confusion) * self.verified]


def indicators(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a float32 row for each code, with a one in its column, or none for -1."""
    rows = np.zeros((len(codes), n_classes), np.float32)
    rows[np.arange(len(codes)), codes] = codes != UNLABELLED
    return rows


def encode_labels(n_nodes: int, **columns: Any) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sorted classes of all the named per-node columns, and each column's codes.

    A column that is None has no labels. Classes are all integers, all booleans or all text.
    """
    read = {name: _read(column, name, n_nodes) for name, column in columns.items()}
    named = {name: values for name, (_, values) in read.items() if len(values)}
    if len({values.dtype == object for values in named.values()}) > 1:
        raise TypeError(f"{' and '.join(named)} mix text and numbers; name the classes one way")
    distinct = [_distinct(values) for values in named.values()]
    classes = _distinct(np.concatenate(distinct)) if distinct else np.empty(0, np.int64)
    position = {label: code for code, label in enumerate(classes.tolist())}
    encoded = []
    for known, values in read.values():
        codes = np.full(n_nodes, UNLABELLED)
        codes[known] = [position[label] for label in values.tolist()]
        encoded.append(codes)
    return classes, encoded


def decode_labels(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the class of each code: -1 or None, as suits the classes, where there is none."""
    if classes.dtype.kind == "i":
        return np.append(classes, UNLABELLED)[codes]
    return np.append(classes.astype(object), np.array([None]))[codes]


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.array(sorted(set(values)), object) if values.dtype == object else np.unique(values)


def _read(column: Any, name: str, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have a label, and those labels."""
    if column is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    if isinstance(column, Mapping):
        raise TypeError(f"{name} must be a sequence in the order of graph.ids, not a mapping")
    # A list becomes objects, so that NumPy does not turn the -1 of ["a", -1] into "-1".
    values = np.asarray(on_host(column), None if hasattr(column, "dtype") else object)
    if values.shape != (n_nodes,):
        raise ValueError(
            f"{name} has shape {values.shape}; give one class for each of the graph's {n_nodes} "
            "nodes, with -1 or None for unlabelled"
        )
    rows = np.arange(n_nodes)
    if values.dtype.kind not in "biuf":
        items = values.tolist()
        rows = rows[[not _is_blank(item) for item in items]]
        if any(isinstance(items[row], str) for row in rows):
            return _read_text(items, rows, name)
        for row in rows:
            if not isinstance(items[row], Real | np.bool_):
                raise TypeError(f"{name}[{row}] is {items[row]!r}; classes are integers or text")
        values = np.array([items[row] for row in rows])
    if values.dtype == bool:
        return rows, values
    known = values == values
    rows, values = rows[known], values[known]
    bad = (values < UNLABELLED) | (values >= 2**63) | (values != np.floor(values))
    if bad.any():
        raise ValueError(
            f"{name}[{rows[bad][0]}] is {values[bad][0]}; classes are text or whole numbers "
            "from 0, and -1 means unlabelled"
        )
    known = values != UNLABELLED
    return rows[known], values[known].astype(np.int64)


def _is_blank(item: Any) -> bool:
    return not item.strip() if isinstance(item, str) else is_missing(item)


def _read_text(items: list[Any], rows: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    for row in rows:
        if items[row] == "-1":
            raise ValueError(
                f'{name}[{row}] is the text "-1". The number -1 means unlabelled, so write None '
                "there, or rename the class"
            )
        if not isinstance(items[row], str) and items[row] != UNLABELLED:
            raise TypeError(f"{name}[{row}] is {items[row]!r} among text; name the classes one way")
    rows = rows[[isinstance(items[row], str) for row in rows]]
    return rows, np.array([str(items[row]) for row in rows], object)
