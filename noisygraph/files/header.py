"""The usual names of columns, and finding the header among the first rows of a table."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

# A name, a number counted from 1, or "last". None leaves the choice to the usual names.
Column: TypeAlias = str | int | None
Roles: TypeAlias = Mapping[str, Column]

# Names after a bar count only where none before it is present.
_USUAL = {
    "source": "source sourceid sourcenode sourcenodeid src srcid srcnode srcnodeid from fromid "
    "fromnode fromnodeid | node1 id1 nodea startid sender head subject",
    "target": "target targetid targetnode targetnodeid dst dstid dstnode dstnodeid to toid tonode "
    "tonodeid dest destination tgt | node2 id2 nodeb endid receiver recipient tail object",
    "weight": "weight weights edgeweight | strength",
    "type": "edgetype relation relationship relationtype predicate interaction | type",
    "id": "id ids nodeid | node nodes vertex",
    "label": "label labels class classes category | "
    "target y group community cluster type flag flagged score probability",
    "label-source": "source annotator annotatorid worker workerid rater labeller labeler | "
    "rule model",
    "group": "batch batchid | group",
    "title": "title | name | text description",
}
_NAMES = {role: [set(rank.split()) for rank in ranks.split("|")] for role, ranks in _USUAL.items()}
_ANY_NAME = set().union(*(rank for ranks in _NAMES.values() for rank in ranks))
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DIGITS = re.compile(r"\d+")

# What stands for a missing value. Those with "#" are a spreadsheet's errors.
GAPS = {
    "",
    "na",
    "n/a",
    "nan",
    "nat",
    "none",
    "null",
    "<na>",
    "\\n",
    "?",
    "-",
    "unknown",
    "missing",
}
GAPS |= {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}


def plain(name: str) -> str:
    """Return a column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_usual(name: str) -> bool:
    return plain(name) in _ANY_NAME


def named(names: Sequence[str], column: str) -> list[int]:
    """Return the positions of the name `column`, spelled exactly or else loosely."""
    exact = [k for k, name in enumerate(names) if name == column]
    return exact or [k for k, name in enumerate(names) if plain(name) == plain(column) != ""]


def usual(names: Sequence[str], role: str) -> list[int]:
    """Return the positions of the best usual names for `role`."""
    keys = [plain(name) for name in names]
    matches = ([k for k, key in enumerate(keys) if key in rank] for rank in _NAMES[role])
    return next(filter(None, matches), [])


class Top(NamedTuple):
    """The table begins at `row`, which `is_header` or is data.

    `n_roles` counts the roles that it names. If it is not `certain`, the whole file must confirm
    it: a header's cells do not recur below it, and a row of data has one that does.
    """

    row: int
    is_header: bool
    certain: bool
    n_roles: int = 0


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
        widths, first = Counter(map(len, self.below)), self.cells[0]
        width = max(widths, key=widths.__getitem__, default=len(self.cells))
        is_comment = first.startswith(("#", "%")) and len(self.cells) > width
        is_detail = first.endswith(":") and len(self.cells) == 2  # such as "Exported:, today"
        return (is_comment or is_detail or len(self.cells) == 1 < width) and not self.alike[0]

    def count_roles(self, roles: Roles) -> int:
        """Count the roles whose names are here, if those that hold ids are among them."""
        found = set()
        for role, column in roles.items():
            if isinstance(column, str) and not re.fullmatch(r"\d+|last|none", column):
                if named(self.cells, column):
                    return len(roles)
            elif role in _NAMES and any(not self.alike[k] for k in usual(self.cells, role)):
                found.add(role)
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
        cell, column = self.cells[k], [text for text in self.column(k) if text.lower() not in GAPS]
        tests = (_NUMBER.fullmatch, _DIGITS.search) if column and cell.lower() not in GAPS else ()
        return any(not test(cell) and all(map(test, column)) for test in tests)
