"""The formats of files: text, workbooks, Parquet and GraphML as cells, and matrices."""

import csv
import zipfile
import zlib
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.files import cells
from noisygraph.files.cells import Cells, Extra, FindTop, Rows, log, pa, require_room

_parquet, _calamine, _networkx = map(Extra, ("pyarrow.parquet", "python_calamine", "networkx"))

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BYTES_PER_ROW, _BYTES_PER_ENTRY = 250, 100  # of a matrix; a row's are mostly its id


def read_cells(path: Path, kind: str, find: FindTop, encoding: str, sheet: str | None) -> Cells:
    """Read the file of `kind` ("edges", "labels", ...) in the format that its name ends with."""
    require_room(path, cells.MEMORY_PER_BYTE * path.stat().st_size)
    name = path.name.lower()
    if name.endswith(_WORKBOOKS):
        return _read_workbook(path, kind, find, sheet)
    if sheet is not None:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    if name.endswith((".parquet", ".pq")):
        return _read_parquet(path)
    if name.endswith((".graphml", ".graphml.gz")):
        return _read_graphml(path, kind)
    limit = csv.field_size_limit(cells.MAX_CELL_LENGTH)
    try:
        return cells.read_text_cells(path, kind, cells.read_utf8(path, encoding), find)
    finally:
        csv.field_size_limit(limit)


def _read_workbook(path: Path, kind: str, find: FindTop, sheet: str | None) -> Cells:
    """Read `sheet`, or else the only table, the one called `kind`, or one with usual names."""

    def rows(name: str, most: int | None = None) -> Rows:
        found = sheets[name]
        left = found.start[1] if found.start else 0
        for line, row in enumerate(found.to_python(skip_empty_area=False, nrows=most), 1):
            yield line, list(map(_cell_text, row[left:]))

    def fit(name: str) -> tuple[bool, bool, int]:
        sample = cells.first_rows(rows(name, cells.HEAD_LINES))
        is_table = len(sample) > 1 and sheets[name].width > 1
        n_roles = cells.lay_out(path, sample, find)[0].n_roles if sample else -1
        return is_table, name.lower() == kind, n_roles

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
    top, names, start = cells.lay_out(path, cells.first_rows(rows(best[0], cells.HEAD_LINES)), find)
    body = (row for row in rows(best[0]) if start and row[0] >= start)
    return Cells(names, *cells.gather(path, body, len(names), None), top=top)


def _cell_text(value: object) -> str:
    """Spell a value as a spreadsheet shows it, so that the number 7 is the id "7"."""
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return f"{value:.0f}" if is_whole else str(value)


def _read_parquet(path: Path) -> Cells:
    try:
        with _parquet.ParquetFile(path) as file:
            require_room(
                path, cells.MEMORY_PER_BYTE * 8 * file.metadata.num_rows * len(file.schema)
            )
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {path} as Parquet: {error}") from None
    # pandas' unnamed index comes last here, and first in a CSV.
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    order = sorted(range(len(names)), key=lambda k: bool(names[k]))
    return Cells([names[k] for k in order], table.select(order).columns, np.arange(len(table)) + 1)


def _read_graphml(path: Path, kind: str) -> Cells:
    """Return the edges with their attributes or, for any other `kind`, the nodes with theirs."""
    require_room(
        path, 10 * cells.MEMORY_PER_BYTE * path.stat().st_size
    )  # It is all Python objects.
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


def is_matrix(path: Path) -> bool:
    return path.name.lower().endswith((".mtx", ".mtx.gz", ".npy", ".npz"))


def read_matrix(path: Path) -> tuple[Any, list[str] | None]:
    """Return the dense or sparse matrix in a file, and the ids of its rows if a .npz has them."""
    path.stat()
    ids = None
    try:
        if path.suffix.lower() in (".mtx", ".gz"):
            from scipy.io import mminfo, mmread

            n_rows, _, n_entries, *_ = mminfo(path)
            require_room(path, _BYTES_PER_ROW * n_rows + _BYTES_PER_ENTRY * n_entries)
            matrix = mmread(path, spmatrix=False)
        elif zipfile.is_zipfile(path):
            matrix, ids = _read_npz(path)
        else:
            matrix = np.lib.format.open_memmap(path, "r")
    except (ValueError, KeyError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path} as a matrix: {error}") from None
    shape, dtype = matrix.shape, matrix.dtype
    if len(shape) != 2 or 0 in shape or dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {dtype} of shape {shape}, not a matrix of real numbers")
    if ids is not None and len(ids) != shape[0]:
        raise ValueError(f"{path} has {len(ids):,} ids for {shape[0]:,} rows")
    require_room(path, _BYTES_PER_ROW * shape[0])
    return matrix, ids


def _read_npz(path: Path) -> tuple[Any, list[str] | None]:
    with np.load(path) as arrays:
        require_room(path, 3 * sum(member.file_size for member in arrays.zip.infolist()))
        ids = arrays["ids"].astype(str).tolist() if "ids" in arrays else None
        if "format" in arrays:
            matrix = sp.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return matrix, ids
        names = [name for name in arrays if name != "ids"]
        if len(names) != 1 and "features" not in names:
            raise ValueError(f'of its arrays {names}, call the one to be read "features"')
        return arrays["features" if "features" in names else names[0]], ids
