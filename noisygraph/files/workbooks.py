"""Spreadsheets, whose cells are read as a CSV export would have them."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.files.cells import (
    Cells,
    Extra,
    ask_for_sheet,
    cell_text,
    column_of,
    log,
    require_room,
)
from noisygraph.files.header import HEAD_LINES, FindTop, Sample, first_rows, lay_out

_calamine = Extra("python_calamine")

_MOST_EMPTY_CELLS = 10_000_000  # A sheet is loaded as a full rectangle.
_SHEET = re.compile(r"xl/worksheets/[^/]+\.(xml|bin)|content\.xml")
_EXTENT = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_BINARY_EXTENT = re.compile(rb"\x94\x01\x10.{4}(.{4}).{4}(.{4})", re.DOTALL)  # .xlsb's BrtWsDim
_LONG_GAP = re.compile(rb'(?s)rows-repeated="\d{5,}"(?:(?!</table:table>).)*?office:value-type')


def read_workbook(path: Path, kind: str, find: FindTop, name: str | None) -> Cells:
    try:
        _check_extent(path)
        with _calamine.CalamineWorkbook.from_path(path) as book:
            sheet = _choose_sheet(path, book, kind, find, name)
    except (_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"cannot read {path} as a workbook: {error}") from None
    top, names, start = lay_out(path, _sample(sheet), find)
    rows = _rows(sheet)
    start = start or len(rows) + 1
    _fill_merged(rows, sheet, start - 1)
    lines = np.arange(start, len(rows) + 1)
    columns = [column[start - 1 :] for column in zip(*rows, strict=True)]
    for column in columns[len(names) :]:
        if stray := [k for k, cell in enumerate(column, start) if cell_text(cell).strip()]:
            raise ValueError(f"{path}, row {stray[0]} has a cell beside the table; name its column")
    cells = list(map(column_of, columns[: len(names)]))
    return Cells(names, cells, lines, top_is_certain=top.certain)


def _choose_sheet(path: Path, book: Any, kind: str, find: FindTop, name: str | None) -> Any:
    """Return the sheet `name`, or of those on view the only table, `kind`, or the best named."""

    def fit(sheet: Any) -> tuple[bool, bool, int]:
        rows = _sample(sheet)
        n_roles = lay_out(path, rows, find)[0].n_roles if rows else -1
        return len(rows) > 1 and sheet.width > 1, sheet.name.lower() == kind, n_roles

    shown = [
        x.name for x in book.sheets_metadata if x.visible == _calamine.SheetVisibleEnum.Visible
    ]
    wanted = shown if name is None else [x for x in book.sheet_names if x == name]
    sheets = [book.get_sheet_by_name(x, load_merged_cells=True) for x in wanted]
    if len(sheets) > 1:
        fits = list(map(fit, sheets))
        sheets = [sheet for k, sheet in enumerate(sheets) if fits[k] == max(fits)]
    if len(sheets) != 1:
        raise ask_for_sheet(path, "sheets", shown, kind)
    if len(book.sheet_names) > 1:
        log.info(f"{path}: sheet {sheets[0].name!r}")
    return sheets[0]


def _sample(sheet: Any) -> Sample:
    texts = (list(map(cell_text, row)) for row in _rows(sheet, HEAD_LINES))
    return first_rows(enumerate(texts, 1))


def _rows(sheet: Any, most: int | None = None) -> list[list[Any]]:
    """Return the rows from the first one, and from the first column that is in use."""
    rows = sheet.to_python(False, most, preserve_errors=True, empty_as_none=True)
    left = sheet.start[1] if sheet.start else 0
    return [row[left:] for row in rows] if left else rows


def _fill_merged(rows: list[list[Any]], sheet: Any, first: int) -> None:
    """Give each of the merged cells from row `first` on the value that they show together."""
    with suppress(_calamine.MergedCellsNotSupported):
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            left, right = left - sheet.start[1], right - sheet.start[1]
            if first <= top < len(rows) and 0 <= left < sheet.width:
                # One that starts in the first column and runs across is a heading or a footnote.
                width = min(right + 1, sheet.width) - left if left else 1
                for row in rows[top : bottom + 1]:
                    row[left : left + width] = [rows[top][left]] * width


def _check_extent(path: Path) -> None:
    """Refuse a stray cell far from the rest. Loading its sheet would end the process."""
    if not zipfile.is_zipfile(path):  # The sheets of .xls are too small for that.
        return
    with zipfile.ZipFile(path) as archive:
        for part in filter(_SHEET.fullmatch, archive.namelist()):
            require_room(path, 4 * archive.getinfo(part).file_size)
            with archive.open(part) as file:
                stated = _EXTENT.search(file.read(4096))
            if stated and _area(*stated.groups()) <= _MOST_EMPTY_CELLS:
                continue
            if stray := _stray_cell(part, archive.read(part)):
                raise ValueError(f"{path} has a stray cell {stray}; delete all beyond the table")


def _stray_cell(part: str, sheet: bytes) -> str | None:
    """Say where a sheet reaches, if that is far beyond what its cells need."""
    if part == "content.xml":
        return "after 10,000 or more empty rows" if _LONG_GAP.search(sheet) else None
    if part.endswith(".bin"):
        ends = found.groups() if (found := _BINARY_EXTENT.search(sheet)) else (b"", b"")
        height, width = (int.from_bytes(end, "little") + 1 for end in ends)
        is_far = height * width > _MOST_EMPTY_CELLS + len(sheet)
        return f"out to column {width} and row {height}" if is_far else None
    cells = _FILLED_CELL.findall(sheet) or [(b"A", b"1")]
    column = max({letters for letters, _ in cells}, key=lambda x: (len(x), x))
    row = cells[-1][1]
    is_far = _area(column, row) > _MOST_EMPTY_CELLS + 10 * len(cells)
    return f"out to column {column.decode()} and row {int(row)}" if is_far else None


def _area(column: bytes, row: bytes) -> int:
    """Count the cells from A1 to the one with this column's letters and this row's number."""
    return sum(26**k * (letter - 64) for k, letter in enumerate(column[::-1])) * int(row)
