"""Writing CSV in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

import numpy as np

from noisygraph.data.names import plain

PREDICTION_COLUMNS = ("id", "label", "probability")
CLEANED_COLUMNS = ("id", "first_label", "cleaned_label", "probability", "status")
MEMBER_COLUMNS = ("id", "score")

# A spreadsheet runs a cell that starts with one of these. A plain negative number is harmless.
# Apostrophes before the mark count too, so that `unescape` undoes `escape` for every text.
# The review page's script uses this pattern too, so it keeps to what JavaScript also reads.
FORMULA = re.compile(r"'*(?!-\d+(\.\d+)?(?![\s\S]))[-=+@\t\r\uff0b\uff0d\uff1d\uff20]")
_ROWS_AT_ONCE = 50_000


def escape(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula.

    >>> escape("=1+1"), escape("-3"), unescape(escape("'=1+1"))
    ("'=1+1", '-3', "'=1+1")
    """
    return "'" + text if FORMULA.match(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def written_here(names: Sequence[str]) -> bool:
    """Tell whether a table with this header is one of ours, and so has escaped text."""
    header = tuple(map(plain, names))
    results = PREDICTION_COLUMNS, tuple(map(plain, CLEANED_COLUMNS)), MEMBER_COLUMNS
    is_cluster = header[:5] == (*MEMBER_COLUMNS, "ties", "share", "path")
    return header in results or is_cluster or "verdict" in header


def write_csv(file: TextIO, table: Mapping[str, np.ndarray]) -> None:
    """Write columns of equal length. None and NaN are empty cells."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(escape, table))
    for start in range(0, max(map(len, table.values())), _ROWS_AT_ONCE):
        block = (_cells(column[start : start + _ROWS_AT_ONCE]) for column in table.values())
        writer.writerows(zip(*block, strict=True))


def _cells(column: np.ndarray) -> Iterable[object]:
    values = column.tolist()
    if column.dtype.kind == "f":
        return (f"{value:.6g}" if value == value else "" for value in values)
    return (escape(value) if isinstance(value, str) else value for value in values)
