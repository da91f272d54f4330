"""A file's columns as numbers, dates or lists, by the rules that `data.spelling` has for frames."""

import numpy as np

from noisygraph.data import spelling
from noisygraph.data.columns import are_printed_vectors
from noisygraph.files.cells import Array, cast, matches, pa, pc
from noisygraph.files.table_file import TableFile

_AMOUNT = r"^[-+]?[$€£¥₹]? ?-?({})\pZ?[^\d\s.,]{{0,5}}$"
_WHOLE = _AMOUNT.format(r"\d+")
_EITHER_WAY = _AMOUNT.format(r"[1-9]\d{0,2}[.,]\d{3}")  # 1.145 is a decimal or 1145.
_HEAD = 100  # cells that are looked at before a whole column is


def read_values(table: TableFile, position: int, decimal: str | None, remedy: str) -> Array:
    """Return a column as numbers, truth values, dates or lists if all its cells are, or as text.

    `decimal` is the decimal mark. By default it is the one that fits the column or, if both do,
    the one that the other columns use. An error about a stray cell ends in `remedy`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}')
    column = table.columns[position]
    if column.type == pa.list_(pa.string()):
        return cast(column, pa.list_(pa.float32())) or column
    if column.type not in (pa.string(), pa.large_string()):
        return column
    cells = table.text(position)
    filled = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(spelling.GAPS)), None, cells)
    decimal = decimal or _decimal_mark(table, position, filled.drop_null())
    if (plain := _plain_values(filled, decimal)) is not None:
        return plain
    encoded = cells.dictionary_encode().combine_chunks()
    texts, places = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
    name = f"{table.path}: {table.names[position]!r}"
    try:
        found = spelling.find_form(name, texts, np.bincount(places), decimal)
    except spelling.UnclearCell as error:
        row = pc.index(cells, error.text).as_py()
        raise table.fault(row, position, f"{error}; {remedy}") from None
    if found is None:
        return read_text(table, position)
    _, form, values = found
    column = pa.chunked_array([pa.array(values, mask=values != values).take(places)])
    return column.cast("bool") if form == spelling.FLAG else column


def read_text(table: TableFile, position: int) -> Array:
    cells = pc.utf8_normalize(table.text(position), "NFC")
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _plain_values(cells: Array, decimal: str | None) -> Array | None:
    """Convert a column that Arrow can read by itself, which it does many times as fast."""
    head = cells[: 10 * _HEAD].drop_null()
    if len(head) and are_printed_vectors(head[:_HEAD].to_pylist()):
        entries = pc.split_pattern_regex(pc.utf8_trim(cells, "[] \n"), r"[,\s]+")
        lengths = pc.unique(pc.list_value_length(entries).drop_null())
        return cast(entries, pa.list_(pa.float32())) if len(lengths) == 1 else None
    from_zero = cells.filter(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0")))
    if pc.any(pc.ascii_is_decimal(from_zero)).as_py():  # These are codes.
        return None
    if decimal != "," and (numbers := cast(cells, pa.float64())) is not None:
        return numbers
    forms = spelling.likely_forms(head[:_HEAD].to_pylist(), decimal)
    if forms[:1] == [(spelling.DATE, "ISO")]:
        return cast(cells, pa.timestamp("us"))
    if len(forms) != 1 or forms[0][0] != spelling.NUMBER:
        return None
    before, mark, after = spelling.parts_of(forms[0][1])
    pattern = rf"^\Q{before}\E{spelling.NUMBERS[mark].pattern} ?\Q{after}\E$"
    if np.count_nonzero(matches(cells, pattern)) < len(cells) - cells.null_count:
        return None
    if unit := before + after:
        cells = pc.utf8_trim(cells, f"{unit} ")
    cells = pc.replace_substring_regex(cells, spelling.GROUP_MARK[mark].pattern, "")
    return cast(pc.replace_substring(cells, ",", "."), pa.float64())


def _decimal_mark(table: TableFile, position: int, cells: Array) -> str | None:
    """Return the mark that the file's first rows use if the column itself fits both, or ask."""
    either = f"{_EITHER_WAY}|{_WHOLE}"
    if not matches(cells[:_HEAD], either).all() or not matches(cells, "[.,]").any():
        return None
    if not matches(cells, either).all() or not (marked := matches(cells, _EITHER_WAY)).any():
        return None
    # Who writes three decimals writes them in every row, so whole numbers beside them raise doubt.
    has_comma = matches(cells, ",").any()
    if marked.all() and not has_comma and table.separator != ";":
        return "."
    heads = [column[:_HEAD].to_pylist() for column in table.columns if column.type == pa.string()]
    texts = {(cell or "").strip() for head in heads for cell in head}
    fits = [[m for m, number in spelling.NUMBERS.items() if number.fullmatch(x)] for x in texts]
    if len(shown := {marks[0] for marks in fits if len(marks) == 1}) == 1:
        return shown.pop()
    if table.separator in (",", " ", None) and not has_comma:  # not where commas are decimal
        return "."
    remedy = "its mark could part thousands or decimals; give --decimal . or --decimal ,"
    row = int(matches(table.text(position), _EITHER_WAY).argmax())
    raise table.fault(row, position, f"{remedy} (in Python, decimal=)")
