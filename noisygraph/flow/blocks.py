"""Many flow diffusions at once, as the columns of a matrix on any backend.

This is the active-set method of `solver.py`, with a mask for each column in place of a growing
system, and Jacobi's preconditioner. A step is one sparse-dense product over the whole graph, so it
is not local. It pays on a GPU, when the supports are a fair share of the graph.
"""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import Array, Backend
from noisygraph.flow.solver import LEAST_SINK, MAX_IDLE, TIGHT

_STEPS_PER_CHECK = 8  # Each check makes the host wait for the device.
_FULL = 1 - 1e-9  # A component takes this share of its capacity, since all of it is singular.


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
        self._poured: list[tuple[np.ndarray, np.ndarray]] = []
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
        wanted = np.bincount(place, masses)
        room = self.graph.capacity[parts] - load[parts]
        fits = np.minimum(wanted, _FULL * room)
        load[parts] += fits
        masses = masses * (fits / np.maximum(wanted, 1e-300))[place]
        self._poured.append((rows * self._load.shape[1] + column, masses))
        return bool((wanted * _FULL <= room).all())

    def solve(self, tol: float, slack: float = 0.0) -> Array:
        """Return x (n, width) on the device, once no excess is beyond `tol` times its sink.

        A column also counts as solved once only the share `slack` of its mass is misplaced.
        """
        backend, xp, graph = self.backend, self.backend.xp, self.graph
        if self._poured:  # One upload serves all the columns.
            cells, masses = map(np.concatenate, zip(*self._poured, strict=True))
            xp.add.at(self._source.reshape(-1), backend.to_device(cells), backend.to_device(masses))
            self._poured.clear()
        supply, mass = self._source - self._sinks, self._load.sum(axis=0)
        least = LEAST_SINK * mass / len(graph.sinks) + 1e-300
        allowed = tol * (self._sinks + backend.to_device(least))
        enough, idle = backend.to_device(slack * mass), 0
        while idle < MAX_IDLE:
            excess = supply - self._product(self.x)
            support = self.x > 0
            joining = (excess > allowed) & ~support
            # A wholly active component would be singular. Its last nodes wait for a tighter solve.
            waiting = backend.spmm(graph.summing, xp.where(support | joining, 0.0, self._ones))
            active = support | (joining & (waiting > 0)[graph.component_on_device])
            active = active & (backend.column_sums(abs(excess) * active) > enough)
            excess *= active
            # One number comes back: the worst excess, with a minus sign if nodes have joined.
            worst = (abs(excess) / allowed).max()
            worst = float(xp.where((active & ~support).any(), -worst, worst))
            if abs(worst) <= 1:
                return self.x
            idle = 0 if worst < 0 else idle + 1
            self._conjugate_gradient(excess, active, max(TIGHT, 0.1 / worst) if idle else None)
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

    def _conjugate_gradient(self, r: Array, active: Array, shrink: float | None) -> None:
        """Improve x where `active`, until each column of the excess r falls by `shrink`.

        While nodes still join, `shrink` is None, and a few steps with no check are enough.
        """
        xp, column_sums, inverse = self.backend.xp, self.backend.column_sums, self._inverse * active
        p = r * inverse
        rho = column_sums(r * p)
        goal = rho * (shrink or TIGHT) ** 2
        for step in range(1, len(r) + 1):
            q = self._product(p)
            curvature = column_sums(p * q)
            going = (rho > goal) & (curvature > 0)
            length = going * rho / xp.where(going, curvature, 1.0)
            self.x += length * p
            q *= length
            r -= q  # Entries off the mask go wrong, but `inverse` hides them.
            z = xp.multiply(r, inverse, out=q)
            previous, rho = rho, column_sums(r * z)
            p *= going * rho / xp.where(going, previous, 1.0)
            p += z
            if step % _STEPS_PER_CHECK == 0 and (shrink is None or not bool((rho > goal).any())):
                return
