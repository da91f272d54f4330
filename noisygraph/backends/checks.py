"""Checks on the numbers and arrays that users pass."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_NUMBERS = float, int, Real  # The abstract class alone is slow to ask.
_HOST_MEMORY = 1, 3  # DLPack's numbers for plain and for pinned memory


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return `value`, which must be a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_number(value: Any, name: str, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value`, which must be a finite number from `low` to `high`."""
    if not isinstance(value, _NUMBERS):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        span = f"from {low:g} to {high:g}" if high < math.inf else f"finite and at least {low:g}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return float(value)


def check_positive(value: Any, name: str) -> float:
    """Return `value`, which must be a finite number above 0."""
    if check_number(value, name) == 0:
        raise ValueError(f"{name} must be above 0")
    return float(value)


def is_on_device(value: Any) -> bool:
    """Say whether `value` is a dense array that lies outside the host's memory."""
    return _offers_dlpack(value) and value.__dlpack_device__()[0] not in _HOST_MEMORY


def on_host(value: Any) -> Any:
    """Return what offers DLPack as a NumPy array, and CuPy's sparse matrices as SciPy's.

    Anything else comes back as it is.
    """
    if type(value).__module__.startswith("cupy"):
        return value.get()
    if not _offers_dlpack(value):
        return value
    try:
        return np.from_dlpack(value, device="cpu") if is_on_device(value) else np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        raise ValueError(f"a {type(value).__name__} cannot be read: {error}") from None


def is_sparse(value: Any) -> bool:
    """Say whether `value` is a sparse matrix of SciPy, CuPy, PyTorch or this package."""
    layout = str(getattr(value, "layout", ""))
    return hasattr(value, "indptr") or hasattr(value, "tocsr") or layout.startswith("torch.sparse")


def sparse_parts(matrix: Any) -> tuple[Any, Any, Any]:
    """Return `indptr`, `indices` and `data` of a sparse matrix in CSR form, where they lie."""
    if not is_sparse(matrix):
        raise TypeError(
            f"the matrix must be sparse, as scipy.sparse.csr_array is, not {type(matrix).__name__}"
        )
    if len(matrix.shape) != 2:
        raise ValueError(
            f"the matrix must have two dimensions, not the shape {tuple(matrix.shape)}"
        )
    if hasattr(matrix, "to_sparse_csr"):
        matrix = matrix.to_sparse_csr()
        return matrix.crow_indices(), matrix.col_indices(), matrix.values()
    matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else matrix
    return matrix.indptr, matrix.indices, matrix.data


def real_type(*dtypes: Any) -> np.dtype[Any]:
    """Return the type to compute in: the widest float given, and float64 if none is a float."""
    size = 0
    for dtype in dtypes:
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise TypeError(f"arrays must hold real numbers of at most 64 bits, not {dtype}")
        if dtype.kind == "f":
            size = max(size, dtype.itemsize)
    return _FLOAT32 if 0 < size <= 4 else _FLOAT64


def _offers_dlpack(value: Any) -> bool:
    # Arrow's arrays offer it too, but only for numbers without gaps.
    offers = hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray)
    return offers and not hasattr(value, "__arrow_c_array__")
