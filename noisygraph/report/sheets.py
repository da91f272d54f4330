"""The sheets that a reviewer fills in: their columns, writing them, and reading their rows back.

A row is about a label or an edge. Its `key` spells the ids in a way that a spreadsheet leaves
alone, since it would turn 007 into 7 and 1-2 into a date. Any column that the audit did not write
is the reviewer's, and is carried into the next round's sheets as the notes are.
"""

import math
import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from noisygraph.auditing.report import AuditReport, Table
from noisygraph.data.graph import Graph
from noisygraph.data.ids import positions_in
from noisygraph.data.names import examples, plain
from noisygraph.files.table_file import clean_id, read_table
from noisygraph.files.writing import unescape
from noisygraph.report.titles import Titles

Subject = tuple[str, ...]  # What a row is about: a node's id, or the ids of an edge's ends.
Cells = dict[str, str]

ID_COLUMNS = {1: ("id",), 2: ("source", "target")}
_TITLE_COLUMNS = {1: ("title",), 2: ("source_title", "target_title")}
_KEY_PREFIX = "id:"
_CLASS_COLUMNS = ("label", "suggested", "best_other")
# What the audit writes, in order, for one id and for two.
_COLUMNS = {
    1: "rank id title details label suggested best_other error_probability verdict note "
    "features_say features_probability neighbours_say neighbours_share remark key",
    2: "rank source target source_title target_title weight spurious_probability verdict note key",
}
AUDIT_COLUMNS = {n_ids: names.split() for n_ids, names in _COLUMNS.items()}
# The sheets of 0.1.0 have the audit's own remarks in the column "note".
_OLD_REMARKS = ("verified", "too few labels of this class to judge")

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_FLAG = re.compile(rf"true|false|(?=.*\d)([\W\d]|[ap]m|t|{_MONTH})+", re.IGNORECASE)


def label_sheet(
    report: AuditReport, titles: Titles, earlier: Mapping[Subject, Cells], top: int | None
) -> Table:
    """Return the `top` worst labels that have no verdict, and then the rest of `earlier`."""
    table = report.label_table(top and top + len(earlier))
    table = _without_verdicts(table, 1, earlier, top)
    table["remark"] = table.pop("note")
    return _sheet(report.graph, table, 1, titles, earlier)


def edge_sheet(
    report: AuditReport, titles: Titles, earlier: Mapping[Subject, Cells], top: int | None
) -> Table:
    """Return the `top` worst edges that have no verdict, and then the rest of `earlier`."""
    table = report.edge_table(top and top + len(earlier))
    return _sheet(report.graph, _without_verdicts(table, 2, earlier, top), 2, titles, earlier)


def subject_of(ids: Iterable[object]) -> Subject:
    """Return one spelling for a node, or for an edge whichever end comes first."""
    return tuple(sorted(map(str, ids)))


def naming_cells(ids: Sequence[object]) -> Cells:
    """Return the cells that say what a row is about."""
    cells = dict(zip(ID_COLUMNS[len(ids)], map(str, ids), strict=True))
    return cells | {"key": " ".join(map(_key, ids))}


def _key(node: object) -> str:
    return _KEY_PREFIX + quote(str(node), safe="")


def _places(table: Table, n_ids: int, subjects: Container[Subject]) -> dict[Subject, int]:
    """Return the row in `table` of each of `subjects` that it has."""
    if not subjects:
        return {}
    listed = map(subject_of, zip(*(table[name] for name in ID_COLUMNS[n_ids]), strict=True))
    return {subject: row for row, subject in enumerate(listed) if subject in subjects}


def _without_verdicts(
    table: Table, n_ids: int, earlier: Mapping[Subject, Cells], top: int | None
) -> Table:
    judged = {subject for subject, cells in earlier.items() if cells.get("verdict")}
    rows = np.arange(len(table[ID_COLUMNS[n_ids][0]]))
    rows = np.delete(rows, list(_places(table, n_ids, judged).values()))[:top]
    return {name: column[rows] for name, column in table.items()}


def _sheet(
    graph: Graph, table: Table, n_ids: int, titles: Titles, earlier: Mapping[Subject, Cells]
) -> Table:
    """Return `table` with the earlier notes in their rows, and the other earlier rows below it."""
    carried = {subject: cells for subject, cells in earlier.items() if len(subject) == n_ids}
    places = _places(table, n_ids, carried)
    n_listed = len(table[ID_COLUMNS[n_ids][0]])
    below = [subject for subject in carried if subject not in places]
    places |= {subject: row for row, subject in enumerate(below, n_listed)}
    n_rows = n_listed + len(below)

    sheet = {name: np.full(n_rows, None) for name in ("verdict", "note")}
    for name in filter(table.__contains__, AUDIT_COLUMNS[n_ids]):
        blank = np.full(len(below), np.nan if table[name].dtype.kind == "f" else None)
        sheet[name] = np.concatenate([table[name], blank])
    for subject, cells in carried.items():
        for name, text in cells.items():
            if name not in sheet:
                sheet[name] = np.full(n_rows, None)
            if places[subject] >= n_listed or name not in (*table, "key"):
                sheet[name][places[subject]] = text

    ends = [sheet[name] for name in ID_COLUMNS[n_ids]]
    keys = zip(*(map(cache(_key), ids) for ids in ends), strict=True)
    sheet |= {"rank": np.arange(1, n_rows + 1), "key": np.fromiter(map(" ".join, keys), object)}
    if titles:
        title = cache(titles.title)
        for name, ids in zip(_TITLE_COLUMNS[n_ids], ends, strict=True):
            rows = positions_in(graph.ids, ids)
            sheet[name] = np.fromiter(map(title, rows), object)
        if n_ids == 1 and titles.has_details:
            sheet["details"] = np.fromiter(map(titles.details, rows), object)
    return {name: sheet.pop(name) for name in AUDIT_COLUMNS[n_ids] if name in sheet} | sheet


@dataclass(frozen=True)
class FilledRow:
    """A row in which a reviewer wrote. `cells` has the audit's columns, and `notes` the rest."""

    place: str
    ids: tuple[str, ...]
    verdict: str
    cells: Cells
    notes: Cells


class Sheet:
    """A table that may be a sheet, as it came back from a reviewer."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        roles = {"verdict": "verdict"}
        self._table = read_table(path, "verified", roles, header=True, encoding=encoding)
        own = {plain(name): name for names in AUDIT_COLUMNS.values() for name in names}
        self._positions: dict[str, int] = {}
        for position, written in enumerate(self._table.names):
            name = own.get(plain(written), unescape(written))
            if self.has(name) and name in ("verdict", "key"):
                raise ValueError(f"{path} has two columns {name!r}; rename one of them")
            self._positions[f"{name} {position + 1}" if self.has(name) else name] = position

    def has(self, name: str) -> bool:
        return name in self._positions

    def describe(self) -> str:
        return self._table.describe()

    def filled_rows(self, nodes: Collection[str] = ()) -> Iterator[FilledRow]:
        """Yield the rows that have a verdict or a note. `nodes` holds the graph's ids."""
        column = cache(lambda name: self._table.texts(self._positions[name]))
        padded = cache(lambda: {str(int(n)): n for n in nodes if re.fullmatch(r"0\d+", n)})
        kinds = [n for n, names in ID_COLUMNS.items() if all(map(self.has, names))] or [1]
        reviewers = {n_ids: self._reviewer_columns(n_ids) for n_ids in ID_COLUMNS}
        is_filled = column("verdict") != ""
        for name in {name for n_ids in kinds for name in reviewers[n_ids]}:
            is_filled |= column(name) != ""
        read = [*filter(self.has, ("key", "verdict", "id", "source", "target", *_CLASS_COLUMNS))]
        for row in np.flatnonzero(is_filled).tolist():
            cells = {name: unescape(column(name)[row]) for name in read}
            place = self._table.place(row)
            ids = _row_ids(cells, kinds, nodes, place)
            if self.has("rank") and cells["verdict"] and not cells.get("key"):
                _check_unpadded(ids, padded(), place)
            notes = {
                carried: text
                for name, carried in reviewers[len(ids)].items()
                if (text := unescape(column(name)[row]))
            }
            if self.has("rank") and not self.has("remark") and notes.get("note") in _OLD_REMARKS:
                del notes["note"]
            if cells["verdict"] or notes:
                yield FilledRow(place, ids, cells["verdict"], cells, notes)

    def _reviewer_columns(self, n_ids: int) -> dict[str, str]:
        """Return the reviewer's columns, each with the name under which it is carried on."""
        reserved, positions = set(AUDIT_COLUMNS[n_ids]) - {"note"}, self._positions
        # The audit's titles stand before the label. Any others were joined by the reviewer.
        limit = positions.get("label", 0) if self.has("best_other") else 0
        joined = {name for name in ("title", "details") if positions.get(name, 0) >= limit}
        return {
            name: f"{name} (reviewer)" if name in reserved else name
            for name in positions
            if name not in reserved - joined
        }


def _check_unpadded(ids: Iterable[str], padded: Mapping[str, str], place: str) -> None:
    """Refuse an id that may be another without its zeros. `padded` has "7" for "007"."""
    for node in ids:
        if node in padded:
            raise ValueError(
                f"{place}: the row has no key, and after a spreadsheet {node!r} could also be "
                f"{padded[node]!r}; write the key as {_key(node)} or {_key(padded[node])}"
            )


def _row_ids(cells: Cells, kinds: list[int], nodes: Container[str], place: str) -> tuple[str, ...]:
    """Return the ids in a row's key, or without one those in its cells. The two must agree."""
    keyed = [unquote(part.strip()) for part in cells.get("key", "").split(_KEY_PREFIX)[1:]]
    if len(keyed) not in ID_COLUMNS:
        is_edge = 2 in kinds and (1 not in kinds or (cells["source"] and cells["target"]))
        return tuple(cells.get(name, "") for name in ID_COLUMNS[2 if is_edge else 1])
    shown = [cells.get(name, "") for name in ID_COLUMNS[len(keyed)]]
    for node, cell in zip(keyed, shown, strict=True):
        if cell and not may_show_as(node, cell, is_other=cell in nodes):
            raise ValueError(
                f"{place}: the row names {examples(shown)}, but its key names {examples(keyed)}; "
                "if you retyped the id, empty the key, and if you sorted, sort all the columns"
            )
    return tuple(keyed)


def may_show_as(text: str, cell: str, is_other: bool = False) -> bool:
    """Tell whether `text` can have become `cell` by being opened and saved in a spreadsheet.

    If `cell` is itself another id or class, it is more likely retyped, unless the number is equal.

    >>> may_show_as("007", "7"), may_show_as("1-2", "02-Jan"), may_show_as("17", "71")
    (True, True, False)
    """
    if cell == clean_id(text):
        return True
    if text.isdecimal() and re.fullmatch(r"\d{1,3}([.,'\s]\d{3})+", cell) and not is_other:
        cell = re.sub(r"\D", "", cell)  # It has gained separators between its thousands.
    if _NUMBER.fullmatch(text) and _NUMBER.fullmatch(cell):
        exact, shown = (Decimal(number.replace(",", ".")) for number in (text, cell))
        # A spreadsheet keeps 15 digits, and may show as few as three before an exponent.
        tolerance = 1e-2 if "e" in cell.lower() else 1e-14
        return exact == shown or (not is_other and math.isclose(exact, shown, rel_tol=tolerance))
    return not (is_other or text.isdecimal()) and (is_fragile(text) or not text.isascii())


def is_fragile(text: str) -> bool:
    """Tell whether a spreadsheet may take `text` for a number, date or flag, and respell it."""
    if re.fullmatch(r"0|[1-9]\d{0,10}", text):  # From twelve digits on, it shows an exponent.
        return False
    return bool(_NUMBER.fullmatch(text) or _DATE_OR_FLAG.fullmatch(text))
