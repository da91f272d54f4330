"""Copying a user's text file into the one form that DuckDB reads strictly.

DuckDB's lenient mode drops cells and swallows rows without a word, and its strict mode wants one
kind of line end and one space between cells. The copy keeps the numbers of the lines.
"""

import csv
import gzip
import re
import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from noisygraph.backends.memory import require_memory
from noisygraph.files.columns import Column
from noisygraph.files.layout import Layout, find_layout

MAX_LINE_LENGTH = 2_000_000
MAX_COLUMNS = 10_000
_BLOCK = 1 << 18
_HEAD_BLOCKS = 8
_MEMORY_PER_BYTE = 2
_REMEDY = "use a part of it, or a machine with more memory"


@dataclass(frozen=True)
class Copy:
    layout: Layout
    n_lines: int
    n_comments: int
    has_quotes: bool


def copy_table(
    path: Path,
    copy: Path,
    encoding: str,
    wanted: Mapping[str, Column],
    header: bool | None,
    known: Container[str],
) -> Copy:
    """Write the data rows of `path` to `copy` as UTF-8, with blank lines for all the others."""
    require_memory(_MEMORY_PER_BYTE * path.stat().st_size, f"reading {path}", _REMEDY)
    blocks = _blocks(path, encoding)
    head = "".join(next(blocks, "") for _ in range(_HEAD_BLOCKS)).removeprefix("\ufeff")
    lines = re.findall(".*\n", head)
    try:
        layout = find_layout(lines, wanted, header, known)
    except csv.Error as error:
        raise ValueError(f"{path} is not a table, or has an unclosed quote: {error}") from None
    if layout is None:
        raise ValueError(f"{path} is empty")
    if len(layout.names) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {len(layout.names):,} columns, and the limit is {MAX_COLUMNS:,}; "
            "save a matrix this wide as .npy or .npz"
        )
    # Below the top, a line with a comma or the like may be a row whose id begins with "#".
    barred = '"\n' + layout.separator.strip()
    comment = re.compile(f"\n[#%]+(?: [^{barred}]*)?(?=\n)")
    n_lines, n_comments, has_quotes = 0, 0, False
    with copy.open("w", encoding="utf-8", newline="\n") as file:
        for block in chain(["\n" * layout.start + "".join(lines[layout.start :])], blocks):
            block = "\n" + block  # Now every line follows a line end.
            if layout.header_line:
                block = block.replace("\n" + layout.header_line, "\n\n")
            if "#" in block or "%" in block:
                block, count = comment.subn("\n", block)
                n_comments += count
            n_lines += block.count("\n") - 1
            has_quotes |= '"' in block
            file.write((_single_spaced(block) if layout.separator == " " else block)[1:])
        # On one thread, DuckDB drops all that follows an unclosed quote. This last row is blank
        # if every quote is closed, and an error if one is not.
        file.write('"\f"\n')
    return Copy(layout, n_lines, n_comments, has_quotes)


def _blocks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the text in blocks of whole lines, each line with its line end."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    length = 0
    try:
        with opener(path, "rt", encoding=encoding) as file:
            while block := file.read(_BLOCK):
                rest = file.readline(MAX_LINE_LENGTH - _BLOCK)
                if len(rest) == MAX_LINE_LENGTH - _BLOCK:
                    raise ValueError(f"{path} has a line of over {len(rest):,} characters")
                block += rest
                length += len(block)
                if opener is not open:
                    require_memory(_MEMORY_PER_BYTE * length, f"reading {path}", _REMEDY)
                yield block if block.endswith("\n") else block + "\n"
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; save it as CSV in UTF-8, or give its encoding, "
            "such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None


def _single_spaced(block: str) -> str:
    if '"' in block:
        block = re.sub(r'("[^"\n]*")|[ \t]+', lambda match: match[1] or " ", block)
    else:
        block = block.replace("\t", " ")
        while "  " in block:
            block = block.replace("  ", " ")
    return block.replace("\n ", "\n")
