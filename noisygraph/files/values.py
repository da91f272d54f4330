"""From a column of text to numbers, dates or truth values, however a country spells them."""

import re
from functools import partial

import numpy as np

from noisygraph.files.cells import Array, log, pa, pc
from noisygraph.files.header import GAPS
from noisygraph.files.table_file import TableFile, matches

# A number by its decimal mark. The other mark, a space or an apostrophe may part thousands.
_GROUP_MARKS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}
_NUMBERS = {
    m: rf"^[-+]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{m}]\d*)?|[{m}]\d+)([eE][-+]?\d+)?$"
    for m, group in _GROUP_MARKS.items()
}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.145 is a decimal or 1145.
_WITH_UNIT = re.compile(r"-?([$€£¥₹] ?|)-?\d[\d.,]*(\s?[^\d\s.,]{1,5}|)")
_HEAD = 100  # cells that are looked at before a whole column is
_STRAY_SHARE = 0.1  # Fewer words than this among numbers are mistakes, and more are codes.
_DAYS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%Y-%m-%d")
_DAYS_IN_WORDS = ("%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_numbers(table: TableFile, position: int, decimal: str | None) -> tuple[Array, np.ndarray]:
    """Return a column as float64, with nulls, and a mask of its cells that are not numbers.

    `decimal` is the decimal mark. By default it is the one that fits the column or, if both do,
    the one that the other columns use.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    column = table.columns[position]
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast("float64", safe=False), np.zeros(len(column), bool)
    cells = _filled(table, position)
    bare = _without_unit(cells)
    decimal = decimal or _decimal_mark(table, position, bare)
    numbers = _parse(bare, decimal or ".")
    if decimal is None and numbers.null_count > cells.null_count:
        numbers = min(numbers, _parse(bare, ","), key=lambda found: found.null_count)
    return numbers, np.asarray(pc.and_(numbers.is_null(), cells.is_valid()))


def read_values(table: TableFile, position: int, decimal: str | None) -> Array:
    """Return a column as numbers, truth values, dates or lists if all its cells are, or as text."""
    column = table.columns[position]
    if pa.types.is_decimal(column.type):
        return column.cast("float64")
    if column.type not in (pa.string(), pa.large_string()):
        return column
    numbers, is_word = read_numbers(table, position, decimal)
    # Leading zeros mark codes, such as postal ones.
    if not is_word.any() and not matches(column[: 10 * _HEAD], r"^\s*0\d\d+\s*$").any():
        return numbers
    cells = _filled(table, position)
    first = cells.drop_null()[0].as_py()
    lower = pc.utf8_lower(cells)
    if pc.all(pc.is_in(lower.drop_null(), pa.array(["true", "false", "yes", "no"]))).as_py():
        return pc.match_substring_regex(lower, "true|yes")
    if re.search(r"^\d{4}[-/]\d|\b\d{1,2}[-/., ]+(\w{3,9}[- ])?\d{4}\b", first):
        if (dates := _read_dates(table, position, cells)) is not None:
            return dates
    elif re.fullmatch(r"\[[-+\d.e,\s]+\]", first) and (lists := _read_lists(cells)) is not None:
        return lists
    n_words, n_numbers = np.count_nonzero(is_word), len(numbers) - numbers.null_count
    if 0 < n_words < n_numbers:
        if n_words <= max(1, _STRAY_SHARE * n_numbers):
            raise _stray(table, int(is_word.argmax()), position, "the others are numbers")
        log.warning(f"{table.path}: {table.names[position]!r} has words among its numbers")
    return read_text(table, position)


def read_text(table: TableFile, position: int) -> Array:
    cells = pc.utf8_normalize(table.text(position), "NFC")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _stray(table: TableFile, row: int, position: int, cause: str) -> ValueError:
    options = f"--text-columns {position + 1} or --ignore-columns {position + 1}"
    return table.fault(row, position, f"{cause}; correct it, or give {options}")


def _filled(table: TableFile, position: int) -> Array:
    cells = table.text(position)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(GAPS)), None, cells)


def _parse(cells: Array, mark: str) -> Array:
    """Return the cells that are numbers with this decimal mark, and nulls for the others."""
    if mark == ".":
        try:
            return cells.cast("float64")
        except pa.ArrowInvalid:
            pass
    cells = pc.replace_substring(cells, "\u2212", "-")
    cells = pc.if_else(matches(cells, _NUMBERS[mark]), cells, None)
    cells = pc.replace_substring_regex(cells, _GROUP_MARKS[mark], "")
    return pc.replace_substring(cells, ",", ".").cast("float64")


def _decimal_mark(table: TableFile, position: int, cells: Array) -> str | None:
    """Return the mark that the file's first rows use if the column itself fits both, or ask."""
    either = rf"{_EITHER_WAY}|^[-+]?\d+$"
    if not all(matches(part.drop_null(), either).all() for part in (cells[:_HEAD], cells)):
        return None
    if not (marked := matches(cells, _EITHER_WAY)).any():
        return None
    # Who writes three decimals writes them in every row, so whole numbers beside them raise doubt.
    has_whole = np.count_nonzero(marked) < len(cells) - cells.null_count
    has_comma = matches(cells, ",").any()
    if not (has_whole or has_comma or table.separator == ";"):
        return "."
    heads = [column[:_HEAD].to_pylist() for column in table.columns if column.type == pa.string()]
    head = pa.array([(cell or "").strip() for cells in heads for cell in cells], "string")
    point, comma = (matches(head, _NUMBERS[mark]) for mark in ".,")
    if (point > comma).any() != (comma > point).any():
        return "." if (point > comma).any() else ","
    if table.separator in (",", " ", None) and not has_comma:  # not where commas are decimal
        return "."
    remedy = "its mark could part thousands or decimals; give --decimal . or --decimal ,"
    raise table.fault(int(marked.argmax()), position, f"{remedy} (in Python, decimal=)")


def _without_unit(cells: Array) -> Array:
    """Return the cells without the currency or unit that all of them have, if there is one."""
    filled = cells.drop_null()
    found = _WITH_UNIT.fullmatch(filled[0].as_py()) if len(filled) else None
    if found and any(found.groups()):
        before, after = (rf"\Q{unit.strip()}\E" for unit in found.groups())
        pattern = rf"^(-?){before} ?(-?\d[\d.,]*)[ \x{{a0}}]?{after}$"
        if matches(filled, pattern).all():
            return pc.replace_substring_regex(cells, pattern, r"\1\2")
    return cells


def _read_dates(table: TableFile, position: int, cells: Array) -> Array | None:
    for zone in (None, "UTC"):
        try:
            return cells.cast(pa.timestamp("us", zone))
        except pa.ArrowInvalid:
            pass
    readings, head = [], cells.drop_null()[:_HEAD]
    parse = partial(pc.strptime, unit="us", error_is_null=True)
    for day in _DAYS + _DAYS_IN_WORDS:
        if forms := [day + t for t in _TIMES if len(parse(head, format=day + t).drop_null())]:
            readings.append(pc.coalesce(*(parse(cells, format=form) for form in forms)))
    if not readings:
        return None
    fewest = min(dates.null_count for dates in readings)
    dates, *others = (dates for dates in readings if dates.null_count == fewest)
    n_dates, n_words = len(dates) - fewest, fewest - cells.null_count
    if n_words > min(n_dates - 1, max(1, _STRAY_SHARE * n_dates)):
        return None
    if n_words:
        row = pc.index(pc.and_(dates.is_null(), cells.is_valid()), True).as_py()
        raise _stray(table, row, position, "the others are dates")
    if others and (row := pc.index(pc.not_equal(dates, others[0]), True).as_py()) >= 0:
        raise _stray(
            table, row, position, "the day or the month could come first, unlike 2024-01-31"
        )
    return dates


def _read_lists(cells: Array) -> Array | None:
    """Read cells such as "[0.1, 0.2]", as pandas writes an embedding."""
    entries = pc.split_pattern_regex(pc.utf8_trim(cells, "[] \n"), r"[,\s]+")
    try:
        lists = entries.cast(pa.list_(pa.float32()))
    except pa.ArrowInvalid:
        return None
    return lists if len(pc.unique(pc.list_value_length(lists).drop_null())) == 1 else None
