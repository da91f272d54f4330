"""Matrices in NumPy, SciPy and Matrix Market files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.memory import require_memory
from noisygraph.files.table import clean_id

_BYTES_PER_ROW = 250  # Mostly the row's id.
_BYTES_PER_ENTRY = 100


@dataclass(frozen=True)
class MatrixFile:
    """A dense or sparse matrix, and the ids of its rows if the file has them."""

    matrix: Any
    ids: list[str] | None = None


def is_matrix_market(path: Path) -> bool:
    return path.name.lower().endswith((".mtx", ".mtx.gz"))


def is_matrix(path: Path) -> bool:
    return is_matrix_market(path) or path.suffix.lower() in (".npy", ".npz")


def row_numbers(n_rows: int, first: int) -> list[str]:
    """Return the ids of rows that have only their numbers."""
    return [str(number) for number in range(first, first + n_rows)]


def read_matrix(path: Path) -> MatrixFile:
    """Read a .npy array, a Matrix Market file, or a .npz with one matrix and perhaps "ids"."""
    path.stat()
    with _naming(path):
        if is_matrix_market(path):
            from scipy.io import mminfo, mmread

            n_rows, _, n_entries, *_ = mminfo(path)
            _require(path, _BYTES_PER_ROW * n_rows + _BYTES_PER_ENTRY * n_entries)
            found = MatrixFile(mmread(path, spmatrix=False))
        elif zipfile.is_zipfile(path):
            found = _read_npz(path)
        else:
            found = MatrixFile(np.lib.format.open_memmap(path, "r"))
            _require(path, 2 * found.matrix.nbytes)
    shape, dtype = found.matrix.shape, found.matrix.dtype
    if len(shape) != 2 or 0 in shape or dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {dtype} of shape {shape}, not a matrix of real numbers")
    if found.ids is not None and len(found.ids) != shape[0]:
        raise ValueError(f"{path} has {len(found.ids):,} ids for {shape[0]:,} rows")
    _require(path, _BYTES_PER_ROW * shape[0])
    return found


def _read_npz(path: Path) -> MatrixFile:
    with np.load(path) as arrays:
        _require(path, 3 * sum(member.file_size for member in arrays.zip.infolist()))
        ids = list(map(clean_id, arrays["ids"].astype(str))) if "ids" in arrays else None
        if "format" in arrays:
            matrix = sp.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return MatrixFile(matrix, ids)
        names = [name for name in arrays if name != "ids"]
        if len(names) != 1 and "features" not in names:
            raise ValueError(f'of its arrays {names}, call the one to be read "features"')
        return MatrixFile(arrays["features" if "features" in names else names[0]], ids)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path} as a matrix: {error}") from None


def _require(path: Path, n_bytes: int) -> None:
    require_memory(n_bytes, f"reading {path}", "use a part of it")
