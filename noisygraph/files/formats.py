"""From a file's bytes to columns of cells: text, workbooks, Parquet and GraphML."""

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
_MAX_CELL_LENGTH = 2_000_000
_MEMORY_PER_BYTE = 4  # the text, its cells, and what is made of them
_BLOCK = 1 << 20
_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 50_000  # enough to tell a header from data
_COMMENT = re.compile(r"[#%]+(\s|$)|```")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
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


class _Extra:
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


pa, pc, _arrow_csv, _parquet = (_Extra(f"pyarrow{s}") for s in ("", ".compute", ".csv", ".parquet"))
_calamine, _networkx, _encodings = map(_Extra, ("python_calamine", "networkx", "webencodings"))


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


def read_cells(path: Path, kind: str, find: FindTop, encoding: str, sheet: str | None) -> Cells:
    """Read the file of `kind` ("edges", "labels", ...) in the format that its name ends with."""
    require_room(path, _MEMORY_PER_BYTE * path.stat().st_size)
    name = path.name.lower()
    if name.endswith(_WORKBOOKS):
        return _read_workbook(path, kind, find, sheet)
    if sheet is not None:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    if name.endswith((".parquet", ".pq")):
        return _read_parquet(path)
    if name.endswith((".graphml", ".graphml.gz")):
        return _read_graphml(path, kind)
    limit = csv.field_size_limit(_MAX_CELL_LENGTH)
    try:
        return _read_text(path, kind, read_utf8(path, encoding), find)
    finally:
        csv.field_size_limit(limit)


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
                require_room(path, _MEMORY_PER_BYTE * text.tell())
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
    for form, (endings, start) in _UNSUPPORTED.items():
        if name.endswith(tuple(endings.split())) or (start and re.match(start, head)):
            raise ValueError(
                f"{path} is {form}, which is not supported; give CSV or other text with columns, "
                ".gz, .xlsx, .parquet, .graphml, .mtx, .npy or .npz"
            )


def _read_text(path: Path, kind: str, text: bytes, find: FindTop) -> Cells:
    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="")

    head = list(islice(lines(), 10 * _SAMPLE_ROWS))
    content = ["\n" if _COMMENT.match(line) else line for line in head]
    filled = [line for line in content if line.strip()][:_SAMPLE_ROWS]
    separator = _find_separator(filled)
    if separator == " " and (kind == "ids" or usual(filled[:1], "id")):
        separator = ","  # In a list of ids, a space is part of one.
    elif separator == " ":
        text = text.replace(b"\t", b" ")
        content = [line.replace("\t", " ") for line in content]
    sample = _sample(_split(path, chain(content, islice(lines(), len(head), None)), separator))
    top, names, start = _lay_out(path, sample, find, separator)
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
        columns, numbers = _gather(path, rows, len(names), separator)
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
            is_short = first + rows.line_num == start + 1 and len(last) < _MAX_CELL_LENGTH
            cells = next(reader([last])) if is_short else []
            # Quotes that hide no separator and no line end are harmless, as in: "Best" shoes.
            if len(cells) <= last.count(separator) or "\n" in cells[-1]:
                raise ValueError(
                    f"{path}, line {start} has a quote that does not close at the end of its "
                    f"cell, or a cell of over {_MAX_CELL_LENGTH:,} characters ({error})"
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


def _sample(rows: Rows) -> list[tuple[int, list[str]]]:
    """Return the first rows that are not empty, without the spaces around their cells."""
    sample = []
    for line, cells in rows:
        if "".join(cells).strip():
            sample.append((line, [cell.strip() for cell in cells]))
            if len(sample) >= min(_SAMPLE_ROWS, max(30, _SAMPLE_CELLS // len(cells))):
                break
    return sample


def _lay_out(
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


def _gather(path: Path, rows: Rows, width: int, separator: str | None) -> tuple[Array, np.ndarray]:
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


def _read_workbook(path: Path, kind: str, find: FindTop, sheet: str | None) -> Cells:
    """Read `sheet`, or else the only one that holds a table, or the one with the usual names."""

    def rows(name: str) -> Rows:
        found = sheets[name]
        left = found.start[1] if found.start else 0
        for line, row in enumerate(found.to_python(skip_empty_area=False), 1):
            yield line, list(map(_cell_text, row[left:]))

    def fit(name: str) -> tuple[bool, int]:
        sample = _sample(rows(name))
        is_table = len(sample) > 1 and sheets[name].width > 1
        return is_table, _lay_out(path, sample, find)[0].n_roles if sample else -1

    try:
        with _calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
    except _calamine.CalamineError as error:
        raise ValueError(f"cannot read {path} as a workbook: {error}") from None
    fits = {name: fit(name) for name in sheets if sheet in (None, name)}
    best = [name for name in fits if fits[name] == max(fits.values())]
    if len(best) != 1:
        raise ValueError(
            f"{path} has the sheets {', '.join(map(repr, sheets))}; choose the one with the "
            f"{kind} with --{kind}-sheet (in Python, sheet=)"
        )
    if len(sheets) > 1:
        log.info(f"{path}: sheet {best[0]!r}")
    top, names, start = _lay_out(path, _sample(rows(best[0])), find)
    body = (row for row in rows(best[0]) if start and row[0] >= start)
    return Cells(names, *_gather(path, body, len(names), None), top=top)


def _cell_text(value: object) -> str:
    """Spell a value as a spreadsheet shows it, so that the number 7 is the id "7"."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return f"{value:.0f}" if is_whole else str(value)


def _read_parquet(path: Path) -> Cells:
    try:
        with _parquet.ParquetFile(path) as file:
            require_room(path, _MEMORY_PER_BYTE * 8 * file.metadata.num_rows * len(file.schema))
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {path} as Parquet: {error}") from None
    # pandas' unnamed index comes last here, and first in a CSV.
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    order = sorted(range(len(names)), key=lambda k: bool(names[k]))
    return Cells([names[k] for k in order], table.select(order).columns, np.arange(len(table)) + 1)


def _read_graphml(path: Path, kind: str) -> Cells:
    """Return the edges with their attributes or, for any other `kind`, the nodes with theirs."""
    require_room(path, 10 * _MEMORY_PER_BYTE * path.stat().st_size)  # It is all Python objects.
    try:
        graph = _networkx.read_graphml(path)
    except (_networkx.NetworkXError, SyntaxError, ValueError, KeyError, EOFError) as error:
        raise ValueError(f"cannot read {path} as GraphML: {error}") from None
    if kind == "edges":
        names, defaults = ["source", "target"], graph.graph["edge_default"]
        records = [
            defaults | more | {"source": i, "target": j} for i, j, more in graph.edges.data()
        ]
        if any("weight" in record for record in records):  # Gephi leaves out a weight of 1.
            records = [{"weight": 1} | record for record in records]
    else:
        names, defaults = ["id"], graph.graph["node_default"]
        records = [defaults | more | {"id": node} for node, more in graph.nodes.data()]
    names = list(dict.fromkeys(chain(names, *records)))
    columns = [
        pa.chunked_array([[_cell_text(r.get(name, "")) for r in records]], "string")
        for name in names
    ]
    return Cells(names, columns, np.arange(len(records)) + 1, nodes=tuple(graph))
