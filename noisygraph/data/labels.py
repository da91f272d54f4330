"""Class labels: how a value is read as a class or as none, and the nodes' annotations.

Inside the library a class is a code 0, ..., C - 1, and -1 is no label. `data.sources` takes the
user's arguments apart into columns, and every column is read here.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from noisygraph.data.ids import as_array, factorise, is_missing, positions_in

UNLABELLED = -1


@dataclass(frozen=True)
class Annotations:
    """The labels, verdicts and batches of n nodes of C classes.

    Attributes
    ----------
    nodes, sources, codes : int arrays of one length
        An entry for each label as first given, sorted by node. Verdicts do not replace them.
    source_names : object array
        In the order given. A single column of labels is one source.
    made_by : array of "people", "model" and "rule"
        The kind of each source.
    probabilities : float32 array of shape (n, C), or None
        The user's model's. A row sums to 1, or is zero where the model said nothing.
    verified : int array of shape (n,)
        The true class, or -1.
    rejected : int array of shape (k, 2)
        Rows, each with a class that it is not. -1 stands for its label, whichever that is.
    sampled, vouched : bool arrays of shape (n,)
        The verdicts that the user drew at random; and those that were chosen for being right.
    groups, group_names : int array of shape (n,) and object array, or None
        Each node's batch as a position in `group_names`, or -1.
    positives_only : bool
        The labels name known members of class 1, and nothing else.
    """

    nodes: np.ndarray
    sources: np.ndarray
    codes: np.ndarray
    source_names: np.ndarray
    made_by: np.ndarray
    probabilities: np.ndarray | None
    verified: np.ndarray
    rejected: np.ndarray
    sampled: np.ndarray
    vouched: np.ndarray
    groups: np.ndarray | None
    group_names: np.ndarray | None
    positives_only: bool

    @property
    def by_machines(self) -> bool:
        """Whether a model or a rule is among the sources."""
        return self.probabilities is not None or bool((self.made_by != "people").any())

    def entries_by(self, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `nodes`, `sources` and `codes` of one kind of source."""
        own = (self.made_by == kind)[self.sources]
        return self.nodes[own], self.sources[own], self.codes[own]

    @cached_property
    def reviewed(self) -> np.ndarray:
        """A mask of the nodes that have a verdict or a rejection."""
        mask = self.verified != UNLABELLED
        mask[self.rejected[:, 0]] = True
        return mask


def indicators(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a float32 row for each code, with a one in its column, or none for -1."""
    rows = np.zeros((len(codes), n_classes), np.float32)
    rows[np.arange(len(codes)), codes] = codes != UNLABELLED
    return rows


def is_unlabelled(value: Any) -> bool:
    """Tell whether `value` stands for no label: -1, None, NaN, a frame's NA, or blank text."""
    if isinstance(value, str):
        return not value.strip()
    return is_missing(value) or (isinstance(value, Real) and value == UNLABELLED)


def read_column(column: Any, name: str = "labels") -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes in a sequence of labels, and each label's code or -1.

    Classes are all integers, all booleans or all text. An error calls the sequence `name`.

    Examples
    --------
    >>> classes, codes = read_column(["b", None, "a", -1, "b"])
    >>> classes.tolist(), codes.tolist()
    (['a', 'b'], [1, -1, 0, -1, 1])
    """
    values = as_array(column)
    if values.ndim != 1:
        raise ValueError(f"{name} has shape {values.shape}; give one class for each node")
    if values.dtype.kind in "biuf":
        distinct = np.unique(values)
        places = np.searchsorted(distinct, values)
    else:
        try:
            distinct, places = factorise(values)
        except TypeError as error:
            raise TypeError(f"{name} must hold one integer or text an entry: {error}") from None
    named = {k: item for k, item in enumerate(distinct.tolist()) if not is_unlabelled(item)}
    as_text = any(isinstance(item, str) for item in named.values())
    for place, item in named.items():
        if fault := _fault_of(item, as_text):
            kind, reason = fault
            raise kind(f"{name}[{np.argmax(places == place)}] is {item!r}{reason}")
    if as_text:
        names = np.array([str(item) for item in named.values()], object)
    else:
        yes_or_no = named and all(isinstance(item, bool | np.bool_) for item in named.values())
        names = np.array(list(named.values()), bool if yes_or_no else np.int64)
    classes = np.unique(names)
    codes = np.full(len(distinct), UNLABELLED)
    codes[list(named)] = np.searchsorted(classes, names)
    return classes, codes[places]


def merge_classes(found: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the sorted union of the classes that were found in each named argument."""
    found = {name: classes for name, classes in found.items() if len(classes)}
    kinds = {classes.dtype == object: name for name, classes in found.items()}
    if len(kinds) > 1:
        raise TypeError(
            f"{kinds[True]} and {kinds[False]} mix text and numbers; name the classes one way"
        )
    return np.unique(np.concatenate(list(found.values()))) if found else np.empty(0, np.int64)


def recode(codes: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Turn codes of the classes `old` into codes of `new`, with -1 for a class that it lacks."""
    return np.append(positions_in(new.astype(object), old), UNLABELLED)[codes]


def decode_labels(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the class of each code: -1 or None, as suits the classes, where there is none."""
    if classes.dtype.kind == "i":
        return np.append(classes, UNLABELLED)[codes]
    return np.append(classes.astype(object), np.array([None]))[codes]


def _fault_of(item: Any, among_text: bool) -> tuple[type[Exception], str] | None:
    """Return the kind of error and the reason, if `item` cannot be a class."""
    if isinstance(item, str):
        reason = ", as text. The number -1 means unlabelled, so write None, or rename the class"
        return (ValueError, reason) if item == "-1" else None
    if among_text:
        return TypeError, " among text; name the classes one way"
    if not isinstance(item, Real | np.bool_):
        return TypeError, "; classes are integers or text"
    if not 0 <= float(item) < 2**63 or not float(item).is_integer():
        return ValueError, "; classes are text or whole numbers from 0, and -1 means unlabelled"
    return None
