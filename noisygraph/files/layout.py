"""Where the table is in a text file: its separator, its header, and what stands above it."""

import csv
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from noisygraph.files import columns
from noisygraph.files.columns import Column

COMMENT = re.compile(r"[#%]+(\s|$)")
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 50_000
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_DIGITS = re.compile(r"\d+")
# Three digits after a comma could be thousands, so they are no evidence.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    """`start` lines come before the data, and `titles` are those that are neither header nor blank.

    `doubtful` is a first row that only the whole file can confirm: as the header if there is a
    `header_line`, and as data if not.
    """

    separator: str
    names: list[str]
    start: int
    titles: list[str]
    header_line: str | None
    doubtful: list[str] | None
    decimal_comma: bool


@dataclass(frozen=True)
class Row:
    """The cells of the lines `start` to `stop`, without outer spaces or trailing empty cells."""

    start: int
    stop: int
    cells: list[str]


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    if separator == " ":
        lines = (line.replace("\t", " ") for line in lines)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(start, reader.line_num, cells)
        start = reader.line_num


def find_layout(
    lines: list[str], wanted: Mapping[str, Column], header: bool | None, known: Container[str]
) -> Layout | None:
    """Lay out the file that begins with `lines`, or return None if it has no rows.

    `wanted` holds the user's choice of column for each role, `header` what the user says of the
    first row, and `known` the ids that are certainly data.
    """
    content = ["\n" if COMMENT.match(line) else line for line in lines]
    separator = _find_separator([line for line in content if line.strip()][:_SAMPLE_ROWS])
    rows = _sample(content, separator)
    if not rows:
        return None
    candidates = [_Candidate(rows, k, known) for k in range(min(len(rows), _MAX_TITLE_ROWS))]
    first = next((row for row in candidates if not row.is_title()), candidates[0])
    if header is not False and (top := _named_header(candidates, first, wanted)):
        first, header = top, True
    is_doubtful = header is None and not first.is_plainly_data()
    if is_doubtful:
        header = first.looks_like_header()

    row = first.row
    data = first.below if header else [row.cells, *first.below]
    width = max(map(len, [row.cells, *data]))
    above = [line.strip() for line in lines[: row.start] if line.strip(f" \t\n{separator}")]
    if header:
        # Cells past the header's end are an error, unless the header has empty cells for them.
        width = min(width, max(len(row.cells), lines[row.stop - 1].count(separator) + 1))
        names = row.cells
    else:
        names = _commented_names(above, separator, width)
    return Layout(
        separator,
        names + [""] * (width - len(names)),
        start=row.stop if header else row.start,
        titles=above,
        header_line="".join(lines[row.start : row.stop]) if header else None,
        doubtful=row.cells if is_doubtful else None,
        decimal_comma=any(_DECIMAL_COMMA.fullmatch(cell) for cells in data for cell in cells),
    )


def _sample(lines: list[str], separator: str) -> list[Row]:
    rows, n_cells = [], 0
    for row in islice(split_rows(lines, separator), _SAMPLE_ROWS):
        rows.append(row)
        n_cells += len(row.cells)
        if n_cells > _SAMPLE_CELLS and len(rows) > _MAX_TITLE_ROWS:
            break
    return rows


def _find_separator(lines: list[str]) -> str:
    """Choose the mark that splits most rows evenly. Ids may hold spaces, so spaces come last."""

    def even_rows(separator: str) -> int:
        rows = islice(csv.reader(lines, delimiter=separator), _SAMPLE_ROWS)
        return max(Counter(len(cells) for cells in rows if len(cells) > 1).values(), default=0)

    def score(separator: str) -> int:
        try:
            return even_rows(separator)
        except csv.Error:  # A wide row is one overlong cell to the wrong separator.
            return 0

    best = max("\t;,|", key=score)
    return best if 2 * score(best) > score(" ") else " "


class _Candidate:
    """One of the first rows, and how it compares with those below it."""

    def __init__(self, rows: list[Row], position: int, known: Container[str]) -> None:
        self.row, self.known = rows[position], known
        self.cells = self.row.cells
        self.below = [row.cells for row in rows[position + 1 :]]

    @cached_property
    def alike(self) -> list[bool]:
        """For each cell: is it a known id, or does it recur below, give or take its digits?"""
        rows = self.below
        if all(map(columns.is_usual, self.cells[:2])):  # Joined files repeat their header.
            rows = [cells for cells in rows if cells != self.cells]
        forms = {_DIGITS.sub("0", cell) for cell in set().union(*rows)} - {""}
        return [cell in self.known or _DIGITS.sub("0", cell) in forms for cell in self.cells]

    def is_title(self) -> bool:
        widths = Counter(map(len, self.below))
        width = max(widths, key=widths.__getitem__, default=len(self.cells))
        if self.cells[0].startswith(("#", "%")) and len(self.cells) > width:
            return not self.alike[0]
        return len(self.cells) == 1 < width and not self.alike[0]

    def names(self, wanted: Mapping[str, Column]) -> int:
        """Count the roles whose names are here, if those that hold ids are among them."""
        found = set()
        for role, column in wanted.items():
            if columns.is_name(column):
                if columns.named(self.cells, str(column)):
                    return len(wanted)
            elif any(not self.alike[k] for k in columns.usual(self.cells, role)):
                found.add(role)
        return len(found) if found >= {"source", "target", "id"} & set(wanted) else 0

    def is_plainly_data(self) -> bool:
        return any(self.alike) and not self._is_from_pandas()

    def looks_like_header(self) -> bool:
        """Judge a row that lacks the usual names for ids."""
        if self._is_from_pandas() or any(map(columns.is_usual, self.cells)):
            return True
        stand_out = [self._stands_out(k) for k in range(len(self.cells))]
        wordy = [not _DIGITS.search(cell) for cell in self.cells]
        return len(self.below) > 2 and any(stand_out) and all(map(max, stand_out, wordy))

    def _is_from_pandas(self) -> bool:
        """pandas leaves its index unnamed, and numbers the columns that have no names."""
        rest = self.cells[1:]
        counts_up = len(rest) > 2 and rest == [str(k) for k in range(len(rest))]
        return not self.alike[0] and (not self.cells[0] or counts_up)

    def _stands_out(self, k: int) -> bool:
        """Tell whether cell `k` is a word above numbers, or above ids that all have digits."""
        cell, column = self.cells[k], [row[k] for row in self.below if k < len(row) and row[k]]
        tests = (_NUMBER.fullmatch, _DIGITS.search)
        return bool(column) and any(not test(cell) and all(map(test, column)) for test in tests)


def _named_header(
    candidates: list[_Candidate], first: _Candidate, wanted: Mapping[str, Column]
) -> _Candidate | None:
    """Find the row that names the columns. Below a row as wide, one name is not enough."""
    for candidate in candidates:
        is_widest = len(candidate.cells) > len(first.cells)
        if candidate.names(wanted) >= (1 if candidate is first or is_widest else 2):
            return candidate
        if candidate.alike[0]:
            break
    return None


def _commented_names(above: list[str], separator: str, width: int) -> list[str]:
    """Return the names in a last comment such as "# FromNodeId ToNodeId"."""
    for row in split_rows([line.lstrip("#% ") for line in above[-1:]], separator):
        if len(row.cells) == width and sum(map(columns.is_usual, row.cells)) > 1:
            return row.cells
    return []
