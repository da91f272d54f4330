"""Which format a file has, and the formats that hold a matrix."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.files.cells import MEMORY_PER_BYTE, Cells, require_room
from noisygraph.files.header import FindTop
from noisygraph.files.records import read_graphml, read_json, read_parquet
from noisygraph.files.text import read_text, read_utf8
from noisygraph.files.workbooks import read_workbook

_BYTES_PER_ROW, _BYTES_PER_ENTRY = 250, 100  # of a matrix; a row's are mostly its id
_OTHER_ENDINGS = (
    "gexf gml dot gv paj dimacs adjlist metis html htm xml nt ttl rdf arff libsvm svmlight zip tar "
    "tgz bz2 xz zst 7z numbers pkl pickle gpickle pt feather arrow h5 hdf5 mat sqlite pdf"
)
# Text that could pass for a table, by how it starts.
_OTHER_TEXT = {
    "a web page or XML": rb"(?i)\s*<(\?xml|!doctype|html|gexf|graphml)",
    "GML": rb"(Creator.*\s+)?graph\s*\[",
    "Graphviz": rb"(strict )?(di)?graph\b[^,;\n]*\{",
    "Pajek": rb"(?i)(%.*\n)*\*(vertices|network)",
    "DIMACS": rb"(c\b.*\n)*p (edge|sp|col) \d",
    "ARFF": rb"(?i)(%.*\n|\s)*@relation",
    "LIBSVM": rb"\S+( \d+:[-\d.e]+){3,} ?\n",
    "Matrix Market under another name": rb"%%MatrixMarket",
    "a Git LFS pointer": rb"version https://git-lfs",
}


def read_cells(
    path: Path, kind: str, find: FindTop, encoding: str, sheet: str | None, separator: str | None
) -> Cells:
    """Read the file of `kind` ("edges", "labels", ...) in the format that its name ends with."""
    require_room(path, MEMORY_PER_BYTE * path.stat().st_size)
    ending = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    if ending in ("xlsx", "xlsm", "xlsb", "xls", "ods"):
        return read_workbook(path, kind, find, sheet)
    is_json = ending in ("json", "jsonl", "ndjson")
    if sheet is not None and not is_json:
        raise ValueError(f"{path} is not a workbook, so it has no sheet {sheet!r}")
    if ending in ("parquet", "pq") or path.is_dir():
        return read_parquet(path)
    if ending == "graphml":
        return read_graphml(path, kind)
    if ending in _OTHER_ENDINGS.split():
        raise _unsupported(path, f"a .{ending} file")
    text = read_utf8(path, encoding)
    if is_json or re.match(rb'\s*(\{\s*"|\[\s*[\[{])', text):
        return read_json(path, kind, text, sheet)
    for form, start in _OTHER_TEXT.items():
        if re.match(start, text[:4096]):
            raise _unsupported(path, form)
    if separator is not None and not re.fullmatch(r"[\t !#-~]", separator):
        raise ValueError(f"separator must be one character, such as ';', and not {separator!r}")
    return read_text(path, kind, text, find, separator)


def _unsupported(path: Path, form: str) -> ValueError:
    return ValueError(
        f"{path} is {form}, which is not supported; give text with columns, such as CSV, or a file "
        "named for its format: .gz, .xlsx, .parquet, .json, .graphml, .mtx, .npy or .npz"
    )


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
