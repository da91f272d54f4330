"""Finding the header among the first rows of a table."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

from noisygraph.data.names import is_usual, named, usual
from noisygraph.data.spelling import BARE_NUMBER, GAPS
from noisygraph.files.cells import check_width

# A name, a number counted from 1, or "last". None leaves the choice to the usual names.
Column: TypeAlias = str | int | None
Key: TypeAlias = Column | Sequence[str | int]  # the column of an id, or the columns of its parts
Roles: TypeAlias = Mapping[str, Key]
Sample: TypeAlias = list[tuple[int, list[str]]]  # some rows, each with its line

HEAD_LINES = 2000  # in which a table must begin
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000  # enough to tell a header from data
_MAX_TITLE_ROWS = 20
_DIGITS = re.compile(r"\d+")


class Top(NamedTuple):
    """The table begins at `row`, which `is_header` or is data.

    `n_roles` counts the roles that it names. If it is not `certain`, the whole file must confirm
    it: a header's cells do not recur below it, and a row of data has one that does.
    """

    row: int
    is_header: bool
    certain: bool
    n_roles: int = 0


FindTop: TypeAlias = Callable[[list[list[str]]], Top]  # `find_top`, lacking only the rows


def listed(columns: Key) -> list[str | int]:
    return [] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)


def first_rows(rows: Iterable[tuple[int, list[str]]]) -> Sample:
    """Return the first rows that are not empty, without the spaces around their cells."""
    sample = []
    for line, cells in rows:
        if "".join(cells).strip():
            sample.append((line, [cell.strip() for cell in cells]))
            if len(sample) >= min(_SAMPLE_ROWS, max(30, _SAMPLE_CELLS // len(cells))):
                break
    return sample


def lay_out(
    path: Path, sample: Sample, find: FindTop, separator: str | None = None
) -> tuple[Top, list[str], int | None]:
    """Return the top of the table, the names of its columns, and the line of its first row."""
    if not sample:
        raise ValueError(f"{path} is empty")
    rows = [cells[: max(k for k, cell in enumerate(cells) if cell) + 1] for _, cells in sample]
    check_width(path, max(map(len, rows)))
    top = find(rows)
    start = top.row + top.is_header
    width = max(map(len, rows[top.row :]))
    names = sample[top.row][1][:width] if top.is_header else [""] * width
    if separator in ("\t", " ") and {len(row) for row in rows[start:]} == {len(names) + 1}:
        names = ["", *names]  # R writes no cell above its row names.
    return top, names, sample[start][0] if start < len(sample) else None


def find_top(
    rows: list[list[str]], roles: Roles, header: bool | None, nodes: Container[str]
) -> Top:
    """Find where the table begins among `rows`, which have no empty cells at their ends.

    `roles` holds the user's choice of column for each role, `header` what the user says of the
    first row, and `nodes` the ids that are certainly data.
    """
    tried = [_Row(cells, rows[k + 1 :], nodes) for k, cells in enumerate(rows[:_MAX_TITLE_ROWS])]
    start = next((k for k, row in enumerate(tried) if not row.is_title()), 0)
    first = tried[start]
    for k, row in enumerate(tried if header is not False else []):
        # Below a row that is as wide, one usual name could be chance.
        needed = 1 if row is first or len(row.cells) > len(first.cells) else min(2, len(roles))
        if (n_roles := row.count_roles(roles)) >= needed:
            return Top(k, True, True, n_roles)
        if row.alike[0]:
            break
    if header is not None:
        return Top(start, header, True)
    if first.is_from_pandas():
        return Top(start, True, len(first.cells) > 2)
    if any(first.alike):
        return Top(start, False, first.cells[0] in nodes or not first.stands_out(0))
    return Top(start, first.looks_like_header(), False)


class _Row:
    """One of the first rows, and how it compares with those below it."""

    def __init__(self, cells: list[str], below: list[list[str]], nodes: Container[str]) -> None:
        is_repeated_header = all(map(is_usual, cells[:2]))  # as in files joined end to end
        self.below = [row for row in below if row != cells or not is_repeated_header]
        self.cells, self.nodes = cells, nodes

    def column(self, k: int) -> list[str]:
        return [row[k] for row in self.below if k < len(row) and row[k]]

    @cached_property
    def alike(self) -> list[bool]:
        """For each cell: is it a node, or does it recur below, give or take its digits?"""
        alike = []
        for k, cell in enumerate(self.cells):
            below = self.column(k) if k > 1 else self.column(0) + self.column(1)
            forms = {_DIGITS.sub("0", text) for text in set(below)}
            alike.append(_DIGITS.sub("0", cell) in forms or (k < 2 and cell in self.nodes))
        return alike

    def is_title(self) -> bool:
        widths = Counter(map(len, self.below))
        first = self.cells[0]
        width = max(widths, key=widths.__getitem__, default=len(self.cells))
        is_comment = first.startswith(("#", "%")) and len(self.cells) > width
        is_detail = first.endswith(":") and len(self.cells) == 2  # such as "Exported:, today"
        return (is_comment or is_detail or len(self.cells) == 1 < width) and not self.alike[0]

    def count_roles(self, roles: Roles) -> int:
        """Count the roles whose names are here, if those that hold ids are among them."""
        found = set()
        for role, columns in roles.items():
            names = [x for x in map(str, listed(columns)) if not re.fullmatch(r"\d+|last|none", x)]
            if any(named(self.cells, name) for name in names):
                return len(roles)
            if not names and any(not self.alike[k] for k in usual(self.cells, role)):
                found.add(role)
        if "label-source" in found and usual(self.cells, "item"):
            found.add("id")
        return len(found) if found >= {"source", "target", "id"} & set(roles) else 0

    def is_from_pandas(self) -> bool:
        """pandas leaves its index unnamed, and numbers the columns that have no names."""
        rest = self.cells[1:]
        counts_up = len(rest) > 2 and rest == [str(k) for k in range(len(rest))]
        return not self.alike[0] and (not self.cells[0] or counts_up)

    def looks_like_header(self) -> bool:
        stand_out = [self.stands_out(k) for k in range(len(self.cells))]
        wordy = [not _DIGITS.search(cell) for cell in self.cells]
        is_different = len(self.below) > 2 and any(stand_out) and all(map(max, stand_out, wordy))
        return is_different or any(map(is_usual, self.cells))

    def stands_out(self, k: int) -> bool:
        """Tell whether cell `k` is a word above numbers, or above ids that all have digits."""
        cell = self.cells[k]
        column = [text for text in self.column(k) if text.lower() not in GAPS]
        if not column or cell.lower() in GAPS:
            return False
        tests = BARE_NUMBER.fullmatch, _DIGITS.search
        return any(not test(cell) and all(map(test, column)) for test in tests)
