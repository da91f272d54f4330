"""Text with separators. Its first lines show the layout, and pyarrow splits the rows."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.data.names import is_usual, usual
from noisygraph.files.cells import MEMORY_PER_BYTE, Array, Cells, Extra, log, pa, pc, require_room
from noisygraph.files.header import HEAD_LINES, FindTop, first_rows, lay_out

_arrow_csv, _encodings = Extra("pyarrow.csv"), Extra("webencodings")

MAX_ROW_BYTES = 4_000_000
_COMMENT = re.compile(r"[#%]+(\s|$)|```|\| ?:?---")  # the last two from Markdown
# Between spaces, a line's first comma may stand in brackets or in a number.
_COMMA_IN_A_CELL = re.compile(r"([^,]*\s)?[(\[{][^)\]},]*,.*\s|[^,\s]+\s+[^,\s]+\s+\d+,\d+$")
_QUOTED = r'"(?:[^"]++|"")*+"'


def read_utf8(path: Path, encoding: str) -> bytes:
    """Return a text file as UTF-8, with LF line ends. A byte order mark overrules `encoding`."""
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    fallback = _encodings.Encoding(encoding, codecs.lookup(encoding))
    found = io.BytesIO()
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    try:
        with opener(path, "rb") as file:
            blocks = iter(partial(file.read, 2**20), b"")
            for block in _encodings.iter_decode(blocks, fallback, "strict")[0]:
                found.write(newlines.decode(block).encode())
                if opener is not open:  # Only now does the size of its text show.
                    require_room(path, MEMORY_PER_BYTE * found.tell())
        if re.match(rb".?\0.\0", found.getvalue()):  # UTF-16 with no mark is valid UTF-8.
            raise UnicodeError
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; save it as CSV in UTF-8, or give its encoding, "
            "such as --encoding cp1252 or --encoding utf-16-le, or name it for its format"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None
    return found.getvalue()


def read_text(path: Path, kind: str, text: bytes, find: FindTop, separator: str | None) -> Cells:
    head = [line.decode() for line in islice(io.BytesIO(text), HEAD_LINES)]
    content = ["\n" if _COMMENT.match(line) else line for line in head]
    limit = csv.field_size_limit(MAX_ROW_BYTES)
    try:
        separator = separator or _find_separator(path, kind, content)
        if separator == " ":
            content = [line.replace("\t", " ") for line in content]
        sample = first_rows(_head_rows(content, separator))
    except csv.Error:
        raise _too_long(path) from None
    finally:
        csv.field_size_limit(limit)
    top, names, start = lay_out(path, sample, find, separator)
    above = [line.strip() for line in head[: sample[top.row][0] - 1]]
    above = [line for line in above if line.strip(separator)]
    if above and not top.is_header:  # The last comment may be one like "# FromNodeId ToNodeId".
        words = above[-1].lstrip("#% ").split(separator.strip(" ") or None)
        names = words if len(words) == len(names) and sum(map(is_usual, words)) > 1 else names
    if start is None:
        empty = [pa.chunked_array([], pa.string())] * len(names)
        return Cells(names, empty, np.arange(0), separator, top.certain)

    # Empty cells may follow the named ones in every row.
    widths = Counter(len(cells) for line, cells in sample if line >= start)
    width = max(len(names), widths.most_common(1)[0][0])
    skipped = sum(len(line.encode()) for line in head[: start - 1])
    columns, lines = _split(path, _tidy(text, skipped, separator, width), separator, width, start)
    for column in columns[len(names) :]:
        if (row := pc.index(pc.not_equal(pc.utf8_trim_whitespace(column), ""), True).as_py()) >= 0:
            raise _too_wide(path, lines[row], len(names))
    return Cells(names, columns[: len(names)], lines, separator, top.certain, tuple(above))


def _head_rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _find_separator(path: Path, kind: str, lines: list[str]) -> str:
    """Choose the mark that splits most rows evenly. Ids may hold spaces, so spaces come last."""
    lines = list(islice(filter(str.strip, lines), 200))

    def even_rows(separator: str) -> int:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator)))
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;,|", key=even_rows)
    if 2 * even_rows(best) <= even_rows(" "):
        is_list = kind == "ids" or usual(lines[:1], "id")  # There, a space is part of an id.
        return "," if is_list else " "
    with_comma = [line.strip() for line in lines if "," in line]
    if best == "," and all(map(_COMMA_IN_A_CELL.match, with_comma)):
        raise ValueError(
            f"{path}: a comma in {with_comma[0][:60]!r} may be part of a cell, and not the "
            "separator; quote such cells, or give --separator (in Python, separator=)"
        )
    return best


def _tidy(text: bytes, start: int, separator: str, width: int) -> memoryview:
    """Return `text[start:]` without what only aligns or annotates it. Lines keep their numbers."""

    def sub(pattern: str, kept: bytes = rb"\1") -> None:
        nonlocal text, start
        text, start = re.sub(f"(?m){pattern}".encode(), kept, text[start:]), 0

    def has(*signs: str) -> bool:
        return any(text.find(sign.encode(), max(start - 1, 0)) >= 0 for sign in signs)

    # Only here can a comment pass for a full row.
    if (separator == " " or width == 1) and has("\n#", "\n%", "\n`"):
        sub(r"^(?:[#%]+(?:[ \t].*)?|```.*)$", b"")
    blanks = " \t".replace(separator, "")
    padded = [f'{mark}{blank}"' for mark in f"{separator}\n{blanks}" for blank in blanks]
    if separator == " ":
        text = text.replace(b"\t", b" ")
        if has("  ", "\n ") or text.startswith(b" "):
            sub(r'("[^"\n]*")|^ +| +(?= )')
    elif has('"') and has(*blanks) and (has(*padded) or text[:1] in blanks.encode()):
        sub(rf"(?<![^{re.escape(separator)}\n])[{blanks}]*({_QUOTED})")
    return memoryview(text)[start:]


def _split(
    path: Path, body: memoryview, separator: str, width: int, first: int
) -> tuple[list[Array], np.ndarray]:
    """Return `width` columns, and each row's line counted from `first`. Short rows end in gaps."""
    try:
        table, uneven = _parse(body, separator, width)
    except pa.ArrowInvalid:
        _check_quotes(path, body, separator, first)
        raise _too_long(path) from None
    lines = np.arange(first, first + len(table) + len(uneven))
    spans_lines = len(lines) <= np.count_nonzero(np.frombuffer(body, np.uint8)[:-1] == ord("\n"))
    if spans_lines or uneven or "\n" in table.columns[-1][-1].as_py():
        _check_quotes(path, body, separator, first)
    places = np.array([row.number - 1 for row in uneven], int)
    evened = [_evened(row.text, row.actual_columns, separator, width) for row in uneven]
    if uneven:
        others, _ = _parse("".join(f"{x or ''}\n" for x in evened).encode(), separator, width)
        order = np.argsort(np.append(np.delete(lines - first, places), places))
        table = pa.concat_tables([table, others]).take(order)
    if spans_lines:
        breaks = sum(np.asarray(pc.count_substring(column, "\n")) for column in table.columns)
        lines += np.cumsum(breaks) - breaks
    if None in evened:
        raise _too_wide(path, lines[places[evened.index(None)]], width)
    if n_comments := evened.count(""):
        log.info(f"{path}: comment lines among the rows: {n_comments:,}")
    return table.columns, lines


def _parse(text: bytes | memoryview, separator: str, width: int) -> tuple[Any, list[Any]]:
    """Return a table of the rows that have `width` cells, and a list of the others."""
    names, uneven = list(map(str, range(width))), []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    table = _arrow_csv.read_csv(
        pa.py_buffer(text),
        # Only a single thread knows the number of an uneven row.
        _arrow_csv.ReadOptions(use_threads=False, block_size=MAX_ROW_BYTES, column_names=names),
        _arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        _arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, uneven


def _evened(row: str, n_cells: int, separator: str, width: int) -> str | None:
    """Return `row` with `width` cells, or None if it has more that are filled."""
    if n_cells == 1 and _COMMENT.match(row):
        return ""
    filled = row.rstrip(f"{separator} ")
    n_cells -= row.count(separator, len(filled))
    return filled + separator * (width - n_cells) if n_cells <= width else None


def _check_quotes(path: Path, body: memoryview, separator: str, first: int) -> None:
    """Refuse a stray quote, which would swallow the rows below it."""
    mark = re.escape(separator)
    inside_a_cell = rf'(?<=[^{mark}\n])"'
    whole_cell = rf"{_QUOTED}(?= *(?:[{mark}\n]|\Z))"
    within_a_line = r'"[^"\n]*+"(?!")'
    good = re.match(f'(?:[^"]++|{inside_a_cell}|{whole_cell}|{within_a_line})*+'.encode(), body)
    if good and good.end() < len(body):
        line = first + good[0].count(b"\n")
        raise ValueError(
            f"{path}, line {line} has a quote that does not close at the end of its cell"
        )


def _too_wide(path: Path, line: int, width: int) -> ValueError:
    return ValueError(
        f"{path}, line {line} has more than {width} cells; name every column in the header, and "
        "quote a cell that holds the separator"
    )


def _too_long(path: Path) -> ValueError:
    return ValueError(
        f"{path} has a row of over {MAX_ROW_BYTES:,} bytes, or a quote that never closes"
    )
