"""What stands in for features when there are none: each node's place in the graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.linear.smoothing import normalised
from noisygraph.linear.spectra import leading_subspace

_WIDTH = 128


@dataclass(frozen=True)
class Structure:
    """A unit row for each fitted node: the top eigenvectors, each times its eigenvalue^4."""

    embedding: np.ndarray

    @classmethod
    def fit(cls, weights: sp.csr_array, backend: Backend, rng: np.random.Generator) -> Structure:
        # Slack in the degrees keeps small components and dangling trees from filling the spectrum.
        n, operator = weights.shape[0], backend.csr(normalised(weights, 1.0))

        def four_steps(x: Array) -> Array:
            for _ in range(4):
                x = backend.spmm(operator, x)
            return x

        basis = leading_subspace(four_steps, (n, min(n, _WIDTH)), 3, backend, rng)
        return cls(backend.to_host(backend.unit_rows(four_steps(basis))))

    def extend(self, seen: np.ndarray, weights: sp.csr_array, backend: Backend) -> Array:
        """Give node i the row `seen[i]`, or, if that is -1, the direction of its neighbours."""
        z = backend.to_device(self.embedding[seen] * (seen >= 0)[:, None])
        borrowed = backend.unit_rows(backend.spmm(backend.csr(weights), z))
        return z + borrowed * backend.to_device((seen < 0)[:, None].astype(np.float32))
