"""Matrices in NumPy, SciPy and Matrix Market files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.files.formats import require_room
from noisygraph.files.table_file import clean_id

_BYTES_PER_ROW = 250  # mostly the row's id
_BYTES_PER_ENTRY = 100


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
        ids = list(map(clean_id, arrays["ids"].astype(str))) if "ids" in arrays else None
        if "format" in arrays:
            matrix = sp.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()
            return matrix, ids
        names = [name for name in arrays if name != "ids"]
        if len(names) != 1 and "features" not in names:
            raise ValueError(f'of its arrays {names}, call the one to be read "features"')
        return arrays["features" if "features" in names else names[0]], ids
