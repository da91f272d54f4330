"""Node features, read and checked a few rows at a time."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.data.checks import on_host
from noisygraph.data.graph import Graph


class FeatureRows:
    """A feature matrix that is never read whole, if it is a NumPy array or in CSR form."""

    def __init__(self, graph: Graph, features: Any) -> None:
        matrix = on_host(features)
        self.matrix = matrix.tocsr() if sp.issparse(matrix) else np.asarray(matrix)
        self.graph = graph
        if self.matrix.dtype.kind not in "biuf":
            raise TypeError(f"features must hold real numbers, not {self.matrix.dtype}")
        if self.matrix.ndim != 2 or self.matrix.shape[0] != graph.n_nodes:
            raise ValueError(
                f"features has shape {self.matrix.shape}; give one row for each of the graph's "
                f"{graph.n_nodes} nodes, in the order of graph.ids"
            )

    def take(self, rows: np.ndarray) -> np.ndarray | sp.csr_array:
        """Return a float64 copy of `rows`."""
        block = self.matrix[rows].astype(np.float64)
        if sp.issparse(block):
            block = sp.csr_array(block)
        if not np.isfinite(block.data if sp.issparse(block) else block).all():
            row = rows[np.isfinite(abs(block).sum(axis=1)).argmin()]
            raise ValueError(
                f"features has NaN or infinity in row {row}, for node "
                f"{self.graph.ids_of([row]).item()!r}; replace it with a finite number"
            )
        return block

    def squared_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return |f_i - f_j|^2 for each pair of rows."""
        distances = np.empty(len(first))
        step = 2**16 if sp.issparse(self.matrix) else 2**22 // max(self.matrix.shape[1], 1) + 1
        for start in range(0, len(first), step):
            part = slice(start, start + step)
            gap = self.take(first[part]) - self.take(second[part])
            distances[part] = (gap * gap).sum(axis=1)
        return distances
