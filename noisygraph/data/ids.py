"""Users' node ids, and the way between them and row numbers."""

import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count, pairwise, repeat
from typing import Any

import numpy as np

from noisygraph.backends.checks import on_host
from noisygraph.storage.archive import json_value

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")


class Ids(ABC):
    """Distinct ids in row order. Looking up a few costs little, however many there are."""

    @abstractmethod
    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the ids of `rows`."""

    @abstractmethod
    def find(self, node: Any) -> int | None:
        """Return the row of the id `node`, or None."""

    def find_all(self, nodes: np.ndarray) -> np.ndarray:
        """Return the row of each of `nodes`, or -1. A whole number matches its text."""

        def find(node: Any) -> int:
            row = self.find(node)
            row = self.find(_respelt(node)) if row is None else row
            return -1 if row is None else row

        return np.fromiter(map(find, nodes.tolist()), np.int64, len(nodes))

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """Return the saved form, which `restore_ids` reads."""


class RowIds(Ids):
    """The ids 0, ..., n - 1."""

    def __init__(self, n: int) -> None:
        self.n = n

    def take(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64)

    def find(self, node: Any) -> int | None:
        return int(node) if _is_integer(node) and 0 <= node < self.n else None

    def find_all(self, nodes: np.ndarray) -> np.ndarray:
        nodes, valid = _as_integers(nodes)
        return np.where(valid & (nodes >= 0) & (nodes < self.n), nodes, -1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {}


class IntegerIds(Ids):
    """Ids that fit int64, found by bisection."""

    def __init__(self, values: np.ndarray, order: np.ndarray) -> None:
        self.values, self.order = values, order

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]

    def find(self, node: Any) -> int | None:
        if not _is_integer(node):
            return None
        place = bisect_left(self.order, int(node), key=self.values.item)
        found = place < len(self.order) and self.values.item(self.order[place]) == int(node)
        return int(self.order[place]) if found else None

    def find_all(self, nodes: np.ndarray) -> np.ndarray:
        nodes, valid = _as_integers(nodes)
        rows = self.order[np.searchsorted(self._sorted, nodes).clip(max=len(self.order) - 1)]
        return np.where(valid & (self.values[rows] == nodes), rows, -1)

    @cached_property
    def _sorted(self) -> np.ndarray:
        return self.values[self.order]

    def arrays(self) -> dict[str, np.ndarray]:
        return {"id_values": self.values, "id_order": self.order}


class ObjectIds(Ids):
    """Any hashable ids, found in a dictionary."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @cached_property
    def rows(self) -> dict[Hashable, int]:
        return {node: row for row, node in enumerate(self.values)}

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows]

    def find(self, node: Any) -> int | None:
        return self.rows.get(node) if isinstance(node, Hashable) else None

    def arrays(self) -> dict[str, np.ndarray]:
        texts = [_encode(node) for node in self.values]
        return {
            "id_text": np.frombuffer(b"".join(texts), np.uint8),
            "id_offsets": np.cumsum([0, *map(len, texts)], dtype=np.int64),
            "id_order": np.array(sorted(range(len(texts)), key=texts.__getitem__), np.int64),
        }


class SavedIds(Ids):
    """`ObjectIds` as they lie in a file: JSON texts end to end, decoded only when asked for."""

    def __init__(self, text: np.ndarray, offsets: np.ndarray, order: np.ndarray) -> None:
        self.text, self.offsets, self.order = text, offsets, order

    def take(self, rows: np.ndarray) -> np.ndarray:
        decoded = json.loads(b"[%b]" % b",".join(map(self._text_of, rows)))
        return np.fromiter(map(_as_tuples, decoded), object, len(rows))

    def find(self, node: Any) -> int | None:
        text = _encode(node)
        place = bisect_left(self.order, text, key=self._text_of)
        found = place < len(self.order) and self._text_of(self.order[place]) == text
        return int(self.order[place]) if found else None

    def arrays(self) -> dict[str, np.ndarray]:
        return {"id_text": self.text, "id_offsets": self.offsets, "id_order": self.order}

    def _text_of(self, row: int) -> bytes:
        return self.text[self.offsets[row] : self.offsets[row + 1]].tobytes()


def make_ids(nodes: Iterable[Hashable], name: str) -> Ids:
    """Check that the ids in the argument `name` are distinct, and index them."""
    values = id_array(nodes, name)
    if values.dtype == object:
        ids = ObjectIds(values.copy())
        if len(ids.rows) == len(values):  # Built here, so that no query pays for it.
            return ids
        repeated = [node for node, uses in Counter(values).items() if uses > 1]
    else:
        order = np.argsort(values)
        repeated = values[order[1:]][np.diff(values[order]) == 0].tolist()
        if not repeated:
            return IntegerIds(values.copy(), order)
    raise ValueError(f"{name} lists {repeated[0]!r} more than once; give each node one id")


def restore_ids(arrays: Mapping[str, np.ndarray], n: int) -> Ids:
    """Undo `Ids.arrays` for a graph of `n` nodes."""
    if "id_text" in arrays:
        return SavedIds(arrays["id_text"], arrays["id_offsets"], arrays["id_order"])
    if "id_values" in arrays:
        return IntegerIds(arrays["id_values"], arrays["id_order"])
    return RowIds(n)


def as_array(values: Any) -> np.ndarray:
    """Return `values` as an array, with each value as it was written and each gap still a gap."""
    if hasattr(getattr(values, "type", None), "index_type"):
        # Arrow's own conversion turns a gap in a dictionary column into one of its values.
        values = values.cast(values.type.value_type)
    if type(values).__module__.startswith("polars"):
        return values.to_numpy()  # NumPy would pad every text to the length of the longest.
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        gap: Any = np.nan if values.dtype.kind == "f" else None
        return np.where(values.mask, gap, values.data)
    # A list becomes objects, so that NumPy does not turn the -1 of ["a", -1] into "-1".
    return np.asarray(on_host(values), None if hasattr(values, "__array__") else object)


def id_array(nodes: Iterable[Hashable], name: str) -> np.ndarray:
    """Return the ids as int64 if all of them fit, and as Python objects if not."""
    if isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable):
        raise TypeError(f"{name} must be a sequence of node ids, not {nodes!r}")
    if hasattr(nodes, "__array__"):
        array = as_array(nodes)
        if array.ndim != 1:
            raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
        if array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return array.astype(np.int64, copy=False)
        nodes = array.tolist()
        if set(map(type, nodes)) == {str}:
            return array.astype(object)
    items: list[Any] = [node.item() if isinstance(node, np.generic) else node for node in nodes]
    for row, node in enumerate(items):
        if type(node) is not str and (is_missing(node) or not isinstance(node, Hashable)):
            raise ValueError(f"{name}[{row}] is {node!r}, which is not an id; fill in the gap")
    if all(_is_integer(node) and -(2**63) <= int(node) < 2**63 for node in items):
        return np.array([int(node) for node in items], np.int64)
    return np.fromiter(items, object, len(items))


def number_ids(columns: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct ids of the columns, and each column as positions among them.

    The ids are sorted if they can be compared, and otherwise in order of first appearance.
    """
    joined = np.concatenate(columns)
    if joined.dtype == object:
        values, codes = factorise(joined)
        with suppress(TypeError):
            order = sorted(range(len(values)), key=values.tolist().__getitem__)
            values = values[order]
            codes = np.argsort(order)[codes]
    else:
        values, codes = np.unique(joined, return_inverse=True)
    bounds = np.cumsum([0, *map(len, columns)])
    return values, [codes[start:stop] for start, stop in pairwise(bounds)]


def positions_in(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the position in `ids`, which are distinct, of each of `wanted`, or -1."""
    if ids.dtype == object or wanted.dtype == object:
        position = dict(zip(ids.tolist(), range(len(ids)), strict=True))
        return np.fromiter(map(position.get, wanted.tolist(), repeat(-1)), np.int64, len(wanted))
    if are_row_numbers(ids):
        inside = (wanted >= 0) & (wanted < len(ids))
        return wanted if inside.all() else np.where(inside, wanted, -1)
    order = np.argsort(ids)
    rows = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, -1)


def match_ids(nodes: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Return `positions_in(nodes, ids)`, where 7 also matches "7", as a file or JSON spells it."""
    if np.array_equal(nodes, ids):
        return np.arange(len(ids))
    if nodes.dtype != object:
        numbers, valid = _as_integers(ids)
        return np.where(valid, positions_in(nodes, numbers), -1)
    rows = positions_in(nodes, ids)
    if (unknown := rows < 0).any() and {*map(type, nodes), *map(type, ids)} != {str}:
        texts = (np.fromiter(map(str, x.tolist()), object) for x in (nodes, ids[unknown]))
        rows[unknown] = positions_in(*texts)
    return rows


def are_row_numbers(ids: np.ndarray) -> bool:
    """Tell whether `ids` are 0, ..., n - 1, which is what rows have when nobody named them."""
    return ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))


def are_numbering(ids: np.ndarray) -> bool:
    """Tell whether `ids` only number the rows: from 0 or 1, in any order, with few left out."""
    if not _as_integers(ids[:100])[1].all():
        return False
    numbers, valid = _as_integers(ids)
    return bool(valid.all() and numbers.min() in (0, 1) and numbers.max() <= 2 * len(ids))


def _as_integers(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `ids` as int64, and a mask of those that are whole numbers or their text."""
    if ids.dtype != object:
        return ids, np.ones(len(ids), bool)
    items = [_respelt(node) if isinstance(node, str) else node for node in ids.tolist()]
    valid = [_is_integer(node) and abs(node) < 2**63 for node in items]
    numbers = [node if is_valid else 0 for node, is_valid in zip(items, valid, strict=True)]
    return np.array(numbers, np.int64), np.array(valid, bool)


def _respelt(node: Any) -> Any:
    """Return a whole number as text, and the text of one as that number."""
    if isinstance(node, str):
        return int(node) if _WHOLE_NUMBER.fullmatch(node) else node
    return str(node) if isinstance(node, int) else node


def factorise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values in order of first appearance, and each one's place among them."""
    if values.dtype.kind in "biuf":
        distinct, first, codes = np.unique(values, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return distinct[order], np.argsort(order)[codes]
    first_rows: dict[Any, int] = {}
    first = np.fromiter(map(first_rows.setdefault, values.tolist(), count()), np.int64, len(values))
    codes = np.cumsum(first == np.arange(len(values))) - 1
    return np.fromiter(first_rows, object, len(first_rows)), codes[first]


def is_missing(value: object) -> bool:
    """Tell whether `value` is None, NaN, or a data frame's NA."""
    same = value == value
    return value is None or not (isinstance(same, bool | np.bool_) and same)


def _is_integer(node: object) -> bool:
    if isinstance(node, float | np.floating):
        return abs(float(node)) <= 2**53 and float(node).is_integer()
    return isinstance(node, int | np.integer) and not isinstance(node, bool)


def _encode(node: object) -> bytes:
    return json.dumps(node, default=json_value).encode()


def _as_tuples(value: Any) -> Hashable:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
