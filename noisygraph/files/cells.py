"""From bytes to text, and from rows of text to columns of cells."""

import codecs
import csv
import gzip
import io
import logging
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from noisygraph.backends.memory import require_memory
from noisygraph.files.header import Top, is_usual, usual

log = logging.getLogger("noisygraph.files")

Array: TypeAlias = Any  # an Arrow array, perhaps in chunks
Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each row's first line, and its cells
FindTop: TypeAlias = Callable[[list[list[str]]], Top]  # `find_top`, lacking only the rows

MAX_COLUMNS = 10_000
MAX_CELL_LENGTH = 2_000_000
MEMORY_PER_BYTE = 4  # the text, its cells, and what is made of them
_BLOCK = 1 << 20
HEAD_LINES = 2000  # in which a table must begin
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000  # enough to tell a header from data
_COMMENT = re.compile(r"[#%]+(\s|$)|```|\| ?:?---")  # the last two from Markdown
# Formats that could pass for a table of text, by the end of the name or the start of the file.
_UNSUPPORTED = {
    "JSON": (".json .jsonl .ndjson .cyjs", rb'\s*(\{\s*"|\[\s*[\[{])'),
    "GEXF": (".gexf", rb"(?s)<.{0,200}<gexf"),
    "GraphML under another name": ("", rb"(?s)<.{0,200}<graphml"),
    "a web page or XML": (".html .htm .xml", rb"(?i)\s*<(\?xml|!doctype|html)"),
    "GML": (".gml", rb"(Creator.*\s+)?graph\s*\["),
    "Graphviz": (".dot .gv", rb"(strict )?(di)?graph\b[^,;\n]*\{"),
    "Pajek": (".paj", rb"(?i)(%.*\n)*\*(vertices|network)"),
    "DIMACS": (".dimacs", rb"(c\b.*\n)*p (edge|sp|col) \d"),
    "an adjacency list": (".adjlist .metis", None),
    "RDF": (".nt .ttl .rdf", rb"@prefix"),
    "ARFF": (".arff", rb"(?i)(%.*\n|\s)*@relation"),
    "LIBSVM": (".libsvm .svmlight", rb"\S+( \d+:[-\d.e]+){3,} ?\r?\n"),
    "Matrix Market under another name": ("", rb"%%MatrixMarket"),
    "Parquet under another name": ("", rb"PAR1\x15"),
    "gzip under another name": ("", rb"\x1f\x8b"),
    "an archive or a renamed workbook": (".zip .tar .tgz .bz2 .xz .zst .7z", rb"PK\x03\x04"),
    "a Numbers document": (".numbers", None),
    "a pickle": (".pkl .pickle .gpickle .pt", None),
    "Feather": (".feather .arrow", rb"ARROW1\0"),
    "HDF5 or MATLAB": (".h5 .hdf5 .mat", rb"\x89HDF"),
    "SQLite": (".sqlite", rb"SQLite format"),
    "PDF": (".pdf", rb"%PDF-"),
    "a Git LFS pointer": ("", rb"version https://git-lfs"),
}


class Extra:
    """A library of the `cli` extra, which is imported when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that inspect a module must not set off the import.
            raise AttributeError(attribute)
        try:
            return getattr(import_module(self._name), attribute)
        except ImportError:
            advice = 'in the noisygraph folder, run pip install ".[cli]"'
            raise ImportError(f"reading this file needs {self._name}; {advice}") from None


pa, pc, _arrow_csv = map(Extra, ("pyarrow", "pyarrow.compute", "pyarrow.csv"))
_encodings = Extra("webencodings")


@dataclass(frozen=True)
class Cells:
    """The `columns` of a file. `lines` has each row's line or, outside text files, its number."""

    names: list[str]  # "" where the file gives none
    columns: list[Array]
    lines: np.ndarray
    separator: str | None = None
    top: Top | None = None  # where the header had to be found
    above: tuple[str, ...] = ()  # titles and comments
    nodes: tuple[str, ...] = ()  # those that an edge file declares, isolated ones too


def require_room(path: Path, n_bytes: int) -> None:
    require_memory(n_bytes, f"reading {path}", "use a part of it")


def read_utf8(path: Path, encoding: str) -> bytes:
    """Return a text file as UTF-8. A byte order mark overrules `encoding`."""
    opener: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    fallback, text = _encodings.Encoding(encoding, codecs.lookup(encoding)), io.BytesIO()
    try:
        with opener(path, "rb") as file:
            blocks = chain([head := file.read(_BLOCK)], iter(partial(file.read, _BLOCK), b""))
            _refuse_other_formats(path, head)
            for block in _encodings.iter_decode(blocks, fallback, "strict")[0]:
                text.write(block.encode())
                if opener is not open:  # Only now does the size of its text show.
                    require_room(path, MEMORY_PER_BYTE * text.tell())
        if re.match(rb".?\0.\0", text.getvalue()):  # UTF-16 with no mark is valid UTF-8.
            raise UnicodeError
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; save it as CSV in UTF-8, or give its encoding, "
            "such as --encoding cp1252 or --encoding utf-16-le"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a whole gzip file: {error}") from None
    return text.getvalue()


def _refuse_other_formats(path: Path, head: bytes) -> None:
    name, head = path.name.lower().removesuffix(".gz"), head[:4096].removeprefix(codecs.BOM_UTF8)
    found = [form for form, (ends, _) in _UNSUPPORTED.items() if name.endswith(tuple(ends.split()))]
    found += [form for form, (_, start) in _UNSUPPORTED.items() if start and re.match(start, head)]
    if found:
        raise ValueError(
            f"{path} is {found[0]}, which is not supported; give text with columns, such as CSV, "
            "or a file named for its format: .gz, .xlsx, .parquet, .graphml, .mtx, .npy or .npz"
        )


def read_text_cells(path: Path, kind: str, text: bytes, find: FindTop) -> Cells:
    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")

    head = list(islice(lines(), HEAD_LINES))
    content = ["\n" if _COMMENT.match(line) else line for line in head]
    filled = [line for line in content if line.strip()][:_SAMPLE_ROWS]
    separator = _find_separator(filled)
    if separator == " " and (kind == "ids" or usual(filled[:1], "id")):
        separator = ","  # In a list of ids, a space is part of one.
    elif separator == " ":
        text = text.replace(b"\t", b" ")
        content = [line.replace("\t", " ") for line in content]
    sample = first_rows(_split(path, chain(content, islice(lines(), len(head), None)), separator))
    top, names, start = lay_out(path, sample, find, separator)
    above = [line.strip() for line in head[: sample[top.row][0] - 1]]
    above = [line for line in above if line.strip(separator)]
    if above and not top.is_header:  # The last comment may be one like "# FromNodeId ToNodeId".
        words = above[-1].lstrip("#% ").split(separator.strip(" ") or None)
        names = words if len(words) == len(names) and sum(map(is_usual, words)) > 1 else names

    start = start or len(text) + 2  # With no rows, start past the last line.
    offset = sum(len(line.encode()) for line in islice(lines(), start - 1))
    if columns := _split_evenly(text, offset, separator, len(names)):
        numbers = np.arange(start, start + len(columns[0]))
    else:
        rows = _split(path, islice(lines(), start - 1, None), separator, start)
        columns, numbers = gather(path, rows, len(names), separator)
    return Cells(names, columns, numbers, separator, top, tuple(above))


def _find_separator(lines: list[str]) -> str:
    """Choose the mark that splits most rows evenly. Ids may hold spaces, so spaces come last."""

    def even_rows(separator: str) -> int:
        try:
            widths = Counter(map(len, csv.reader(lines, delimiter=separator)))
        except csv.Error:  # A wide row is one overlong cell to the wrong separator.
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    best = max("\t;,|", key=even_rows)
    return best if 2 * even_rows(best) > even_rows(" ") else " "


def _split(path: Path, lines: Iterable[str], separator: str, first: int = 1) -> Rows:
    """Yield the rows of any text, whose first line has the number `first`."""
    reader = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    last, start = "", first
    rows = reader((last := line for line in lines), strict=True)
    while True:
        try:
            for cells in rows:
                yield start, cells
                start = first + rows.line_num
            return
        except csv.Error as error:
            is_short = first + rows.line_num == start + 1 and len(last) < MAX_CELL_LENGTH
            cells = next(reader([last])) if is_short else []
            # Quotes that hide no separator and no line end are harmless, as in: "Best" shoes.
            if len(cells) <= last.count(separator) or "\n" in cells[-1]:
                raise ValueError(
                    f"{path}, line {start} has a quote that does not close at the end of its "
                    f"cell, or a cell of over {MAX_CELL_LENGTH:,} characters ({error})"
                ) from None
            yield start, cells
            start += 1


def _split_evenly(text: bytes, offset: int, separator: str, width: int) -> list[Array] | None:
    """Split `text[offset:]` several times as fast as `_split`, if each line is one full row."""
    irregular = [b"  ", b"\n "] if separator == " " else [f'{separator} "'.encode()]
    if separator == " " or width == 1:  # Only here can a comment pass for a full row.
        irregular += [b"\n#", b"\n%", b"\n`"]
    if text.count(b'"', offset) % 2 or any(text.find(mark, offset) >= 0 for mark in irregular):
        return None
    names = list(map(str, range(width)))
    try:
        table = _arrow_csv.read_csv(
            pa.py_buffer(text)[offset:],
            _arrow_csv.ReadOptions(column_names=names, block_size=4 * _BLOCK),
            _arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            _arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    n_lines = text.count(b"\n", offset) + (not text.endswith(b"\n"))
    return list(table.columns) if len(table) == n_lines else None


def first_rows(rows: Rows) -> list[tuple[int, list[str]]]:
    """Return the first rows that are not empty, without the spaces around their cells."""
    sample = []
    for line, cells in rows:
        if "".join(cells).strip():
            sample.append((line, [cell.strip() for cell in cells]))
            if len(sample) >= min(_SAMPLE_ROWS, max(30, _SAMPLE_CELLS // len(cells))):
                break
    return sample


def lay_out(
    path: Path, sample: list[tuple[int, list[str]]], find: FindTop, separator: str | None = None
) -> tuple[Top, list[str], int | None]:
    """Return the top of the table, the names of its columns, and the line of its first row."""
    if not sample:
        raise ValueError(f"{path} is empty")
    rows = [cells[: max(k for k, cell in enumerate(cells) if cell) + 1] for _, cells in sample]
    top = find(rows)
    start, width = top.row + top.is_header, max(map(len, rows[top.row :]))
    names = sample[top.row][1][:width] if top.is_header else [""] * width
    if separator in ("\t", " ") and {len(row) for row in rows[start:]} == {len(names) + 1}:
        names = ["", *names]  # R writes no cell above its row names.
    if len(names) > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}; "
            "save a matrix this wide as .npy or .npz"
        )
    return top, names, sample[start][0] if start < len(sample) else None


def gather(path: Path, rows: Rows, width: int, separator: str | None) -> tuple[Array, np.ndarray]:
    """Return the rows as `width` columns, and their lines. Short rows end in empty cells."""
    chunks, numbers, n_comments = [], [], 0
    cells: list[str] = []
    lines: list[int] = []
    for line, row in chain(rows, [(0, [""] * width)]):  # The last sends what is left.
        if separator == " " or (separator and len(row) == 1):
            is_comment = bool(row and _COMMENT.match(row[0]))
            n_comments, row = n_comments + is_comment, [] if is_comment else row
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise ValueError(
                    f"{path}, line {line} has more than {width} cells; name every column in the "
                    "header, and quote a cell that holds the separator"
                )
            row = row[:width] + [""] * (width - len(row))
        cells += row
        lines.append(line)
        if len(cells) >= _BLOCK or not line:
            chunks.append([pa.array(cells[k::width], pa.string()) for k in range(width)])
            numbers.append(np.array(lines))
            cells, lines = [], []
    if n_comments:
        log.info(f"{path}: comment lines among the rows: {n_comments:,}")
    return [pa.chunked_array(c)[:-1] for c in zip(*chunks, strict=True)], np.concat(numbers)[:-1]
