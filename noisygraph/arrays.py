"""Checks on the arrays that users pass: feature matrices, and arrays that live on a device."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

Features: TypeAlias = np.ndarray | sp.csr_array


def on_host(value: Any) -> Any:
    """Copy a CuPy array or sparse matrix to the host, and return anything else as it is."""
    library = type(value).__module__.partition(".")[0]
    return value.get() if library in ("cupy", "cupyx") else value


def check_features(features: Any, n_nodes: int) -> Features | None:
    """Return `features` as a finite float32 matrix, dense or CSR, that must not be written to."""
    if features is None:
        return None
    matrix = on_host(features)
    if np.iscomplexobj(matrix):
        raise TypeError("features must hold real numbers, not complex ones")
    with np.errstate(over="ignore"):
        if sp.issparse(matrix):
            matrix = sp.csr_array(matrix).astype(np.float32)
            matrix.sum_duplicates()
            matrix.eliminate_zeros()
        else:
            try:
                matrix = np.asarray(matrix, np.float32, order="C")
            except (TypeError, ValueError) as error:
                raise TypeError(f"features must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != n_nodes or matrix.shape[1] == 0:
        raise ValueError(
            f"features has shape {matrix.shape}; give one row for each of the graph's {n_nodes} "
            "nodes, in the order of graph.ids, or None"
        )
    if not np.isfinite(matrix.data if sp.issparse(matrix) else matrix).all():
        entries = sp.coo_array(matrix)
        bad = np.isfinite(entries.data).argmin()
        raise ValueError(
            f"features has {entries.data[bad]} in row {entries.row[bad]}, column "
            f"{entries.col[bad]}; replace it with a finite number below 3e38"
        )
    return matrix
