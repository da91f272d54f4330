"""Many flow diffusions at once, as the columns of dense matrices, on any backend.

This is the active-set method of `solver`, with a mask for each column in place of a growing system,
and Jacobi's preconditioner. A step is one sparse-dense product over the whole graph, so it is not
local. It pays on a GPU, when clusters are a fair share of the graph.
"""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import Array, Backend

_STEPS_PER_CHECK = 4  # Each check makes the host wait for the device.
_MAX_IDLE = 200
_FULL = 1 - 1e-9


class BlockGraph:
    """Positive symmetric flow weights and sinks, uploaded once for any number of blocks."""

    def __init__(self, backend: Backend, weights: sp.csr_array, sinks: np.ndarray) -> None:
        self.backend, self.sinks, n = backend, sinks, len(sinks)
        self.degree = weights.sum(axis=1)
        self.laplacian = backend.csr(sp.csr_array(sp.diags_array(self.degree) - weights))
        _, self.component = connected_components(weights, directed=False)
        self.capacity = np.bincount(self.component, sinks)
        # With rows for components, a product sums a block over each component.
        self.summing = backend.csr(sp.csr_array((np.ones(n), (self.component, np.arange(n)))))
        self.component_on_device = backend.to_device(self.component)


class BlockDiffusion:
    """One diffusion for each of `width` columns. More mass can be added, from a warm start.

    `changes` holds arrays (i, j, column, weight): in that column alone, the weight is added to the
    edge between i and j, and must leave it positive. That lets each query count its own seeds as
    flagged.
    """

    def __init__(
        self, graph: BlockGraph, width: int, changes: tuple[np.ndarray, ...] | None = None
    ) -> None:
        self.graph, self.backend = graph, graph.backend
        backend, n = graph.backend, len(graph.sinks)
        self.x, self._source = backend.xp.zeros((n, width)), backend.xp.zeros((n, width))
        self._sinks = backend.to_device(graph.sinks[:, None])
        self._ones = backend.to_device(np.ones((n, 1)))
        self._load = np.zeros((len(graph.capacity), width))
        diagonal = backend.to_device(graph.degree[:, None]) + self.x
        self._changed = None
        if changes is not None and len(changes[0]):
            i, j, column, w = changes
            cells, ends = np.unique([i * width + column, j * width + column], return_inverse=True)
            a, b = ends.reshape(2, -1)
            entries = np.r_[w, w, -w, -w], (np.r_[a, b, a, b], np.r_[a, b, b, a])
            laplacian = sp.csr_array(entries, shape=(len(cells), len(cells)))
            self._changed = backend.to_device(cells), backend.csr(laplacian)
            diagonal.reshape(-1)[self._changed[0]] += backend.to_device(laplacian.diagonal())
        self._inverse = 1 / backend.xp.where(diagonal > 0, diagonal, 1.0)

    def pour(self, rows: np.ndarray, column: int, masses: np.ndarray) -> bool:
        """Add masses at distinct rows. Return False if some were cut to fit their component."""
        part, load = self.graph.component[rows], self._load[:, column]
        parts, place = np.unique(part, return_inverse=True)
        wanted, room = np.bincount(place, masses), self.graph.capacity[parts] - load[parts]
        fits = np.minimum(wanted, _FULL * room)
        load[parts] += fits
        masses = masses * (fits / np.maximum(wanted, 1e-300))[place]
        self._source[self.backend.to_device(rows), column] += self.backend.to_device(masses)
        return bool((wanted * _FULL <= room).all())

    def solve(self, tol: float) -> Array:
        """Return x (n, width) on the device, once no excess is beyond `tol` times its sink."""
        xp, graph = self.backend.xp, self.graph
        supply = self._source - self._sinks
        typical = self._load.sum(axis=0) / len(graph.sinks)
        allowed = tol * (self._sinks + self.backend.to_device(1e-3 * typical + 1e-300))
        idle = 0
        while idle < _MAX_IDLE:
            excess = supply - self._product(self.x)
            support = self.x > 0
            joining = (excess > allowed) & ~support
            # A wholly active component would be singular. Its last nodes wait for a tighter solve.
            waiting = self.backend.spmm(graph.summing, xp.where(support | joining, 0.0, self._ones))
            active = support | (joining & (waiting > 0)[graph.component_on_device])
            excess *= active
            worst = float((abs(excess) / allowed).max())
            if worst <= 1:
                return self.x
            idle = 0 if bool((active & ~support).any()) else idle + 1
            self._conjugate_gradient(excess, active, max(1e-3, 0.1 / worst) if idle else 0.1)
            xp.maximum(self.x, 0, out=self.x)
        message = "a block of diffusions stopped short of its tolerance; the weights span too far"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self.x

    def _product(self, x: Array) -> Array:
        """Return L x, each column with its own L."""
        product = self.backend.spmm(self.graph.laplacian, x)
        if self._changed is not None:
            cells, laplacian = self._changed
            change = self.backend.spmm(laplacian, x.reshape(-1)[cells][:, None])
            product.reshape(-1)[cells] += change[:, 0]
        return product

    def _conjugate_gradient(self, r: Array, active: Array, shrink: float) -> None:
        """Improve x where `active`, until each column of the excess r falls by `shrink`."""
        xp, inverse = self.backend.xp, self._inverse * active
        p = r * inverse
        rho = (r * p).sum(axis=0)
        goal = rho * shrink**2
        for step in range(1, len(r) + 1):
            q = self._product(p)
            curvature = (p * q).sum(axis=0)
            going = (rho > goal) & (curvature > 0)
            length = going * rho / xp.where(going, curvature, 1.0)
            self.x += length * p
            q *= length
            r -= q  # Entries off the mask go wrong, but `inverse` hides them.
            z = xp.multiply(r, inverse, out=q)
            previous, rho = rho, (r * z).sum(axis=0)
            p *= going * rho / xp.where(going, previous, 1.0)
            p += z
            if step % _STEPS_PER_CHECK == 0 and not bool((rho > goal).any()):
                return
