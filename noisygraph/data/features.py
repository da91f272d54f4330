"""Feature matrices, and their checks.

In a dense matrix NaN is a gap and zero is a value. In a sparse one, an empty row is a node
without features. A dense matrix may be mapped from a file, so it is only ever read in blocks.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import entry_rows
from noisygraph.backends.checks import on_host
from noisygraph.backends.memory import blocks

Matrix: TypeAlias = np.ndarray | sp.csr_array

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Encoded:
    """The rows of a mixed table, which its encoder has scaled already. A zero row has no value.

    The columns `measured` are numbers, dates and small categories. The last is a constant.
    """

    matrix: Matrix
    measured: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def size(self) -> int:
        return self.matrix.size

    def __getitem__(self, rows: slice | np.ndarray) -> Encoded:
        return Encoded(self.matrix[rows], self.measured)


Features: TypeAlias = Matrix | Encoded


def as_matrix(features: Any, n_nodes: int) -> Matrix:
    """Check the type and shape of a matrix. An array or a CSR matrix is neither read nor copied."""
    matrix = on_host(features)
    if sp.issparse(matrix):
        matrix = matrix.tocsr()
    else:
        try:
            if np.ma.is_masked(matrix):
                matrix = matrix.astype(np.float64).filled(np.nan)
            matrix = np.asarray(matrix)
            if matrix.dtype.kind not in "biufc":
                matrix = matrix.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"features must be a matrix of numbers, or a pandas, polars or Arrow table, which "
                f"may also hold text, as in pandas.DataFrame({{'title': titles}}): {error}"
            ) from None
    if matrix.dtype.kind == "c":
        raise TypeError("features must hold real numbers, not complex ones")
    if matrix.ndim != 2 or matrix.shape[0] != n_nodes or matrix.shape[1] == 0:
        raise ValueError(
            f"features has shape {matrix.shape}; give one row for each of the graph's {n_nodes} "
            "nodes, in the order of graph.ids, or None"
        )
    return matrix


def take_rows(matrix: Matrix, rows: np.ndarray) -> Matrix:
    """Return a checked float64 copy of a few rows of what `as_matrix` returned."""
    block = matrix[rows].astype(np.float64)
    block = sp.csr_array(block) if sp.issparse(block) else block
    _check_values(block, rows)
    return block


def check_features(features: Any, n_nodes: int) -> Matrix | None:
    """Return `features` as a dense matrix, which must not be written to, or as float32 CSR."""
    if features is None:
        return None
    matrix, rows = as_matrix(features, n_nodes), np.arange(n_nodes)
    if sp.issparse(matrix):
        _check_values(matrix, rows)
        matrix = sp.csr_array(matrix).astype(np.float32)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    elif matrix.dtype.kind == "f":
        for part in blocks(*matrix.shape):
            _check_values(matrix[part], rows[part])
    return matrix


def _check_values(block: Matrix, rows: np.ndarray) -> None:
    sparse, largest = sp.issparse(block), np.float64(LARGEST)
    bad = ~(np.abs(block.data) <= largest) if sparse else np.abs(block) > largest
    if bad.any():
        first = int(bad.argmax())
        if isinstance(block, np.ndarray):
            row, column = divmod(first, block.shape[1])
        else:
            row = entry_rows(block)[first]
            column = block.indices[first]
        raise ValueError(
            f"features has {block[row, column]} in row {rows[row]}, column {column}; give a "
            "finite number below 3e38. In a dense matrix or a table, NaN stands for a gap"
        )


def has_features(features: Features) -> np.ndarray:
    """Mark the rows that have any value."""
    matrix = features.matrix if isinstance(features, Encoded) else features
    if not isinstance(matrix, np.ndarray):
        return np.diff(matrix.indptr) > 0
    if isinstance(features, Encoded):
        return matrix[:, -1] != 0
    present = np.ones(len(matrix), bool)
    for part in blocks(*matrix.shape):
        if np.isnan(matrix[part, 0]).any():
            present[part] = ~np.isnan(matrix[part]).all(axis=1)
    return present


def dense(x: Matrix) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.toarray()
