"""Flow diffusion and push PageRank, each of which can take more mass and go on."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.checks import check_number, check_positive
from noisygraph.flow import memory, solver
from noisygraph.flow.memory import DONE, PAUSED, Memory
from noisygraph.flow.region import EPSILON, Region, entry_kernel

EDGES_PER_CALL = 2**24  # Python hears Ctrl-C only between the calls of a kernel.


class SaturationError(ValueError):
    """The source mass is more than the nodes that it can reach will hold."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The nodes that a flow diffusion reached, by falling potential and then by row.

    Attributes
    ----------
    rows, potentials, held : ndarray
        Each node's row, its potential x, and the mass that it holds. That mass is its sink where
        x > 0, and adds up to all that was poured.
    n_read : int
        How many nodes the diffusion looked at.
    """

    rows: ndarray
    potentials: ndarray
    held: ndarray
    n_read: int

    @property
    def support(self) -> ndarray:
        """The rows with x > 0, in the order that a sweep takes them."""
        return self.rows[self.potentials > 0]


@dataclass(frozen=True, eq=False)
class Ranking:
    """The nodes that a PageRank reached, by falling value over degree and then by row.

    Attributes
    ----------
    rows, values, residuals : ndarray
        Each node's row, its PageRank, and the mass that it has not yet passed on. The last two add
        up to all that was poured.
    n_read : int
        How many nodes the walk looked at.
    """

    rows: ndarray
    values: ndarray
    residuals: ndarray
    n_read: int

    @property
    def support(self) -> ndarray:
        """The rows with a value above 0, in the order that a sweep takes them."""
        return self.rows[self.values > 0]


class _Spreading(Region):
    """A region with mass in it."""

    def pour(self, rows: Any, masses: Any) -> Self:
        """Add mass at some rows: one amount for all, or one for each. Return this diffusion."""
        numbers = self.meet(rows)
        amounts = HOST.asarray(masses, np.float64).tolist()
        if np.ndim(masses) > 1 or len(amounts) not in (1, len(numbers)):
            raise ValueError(f"give one mass, or one for each of the {len(numbers)} rows")
        for amount in amounts:
            check_number(amount, "each mass")
        self.pour_at(numbers, amounts)
        return self

    def pour_at(self, numbers: Any, masses: Any) -> None:
        """Do the same for nodes that have been met, by their numbers, and with no checks."""
        waiting = int(self.state["n_poured"])
        if (count := waiting + len(numbers)) > len(self.memory.queue):
            self._use(self.memory.enlarged(2 * count, 0))
        self.memory.queue[waiting:count], self.memory.masses[waiting:count] = numbers, masses
        if count:
            self.state["n_queued"] = self.state["n_poured"] = count

    @property
    def mass(self) -> float:
        """All the mass that has been poured."""
        waiting = self.memory.masses[: self.state["n_poured"]]
        return float(self.state["mass"]) + sum(waiting.tolist())

    def _in_order(self, kept: ndarray) -> ndarray:
        """Return the numbers of the nodes in the mask `kept`, by falling potential."""
        numbers = np.flatnonzero(kept)
        return numbers[np.lexsort((self.nodes["row"][numbers], -self.memory.potentials[numbers]))]


class Diffusion(_Spreading):
    """Spreads mass until no node holds more than its sink, at the least cost in flow.

    The potentials x >= 0 minimise x'Lx / 2 + x'(T - source), for the Laplacian L and the sinks T.
    Only the nodes that the mass reaches, and their neighbours, are read. After a `solve`, more mass
    can be poured, and the next solve goes on from the last.

    Parameters
    ----------
    graph : the result of `prepare`, or anything that it takes
    scores : array of shape (n_nodes,) or function, optional
        Flags or numbers from 0 to 1, with NaN for none. An edge's weight is multiplied by
        1 - (1 - epsilon) |s_i - s_j|. A function is given an array of rows, each row once.
    epsilon : float from 0 to 1
    target : int, optional
        Take an array of scores as classes, of which this one scores 1, and -1 is none.
    sink : "degree", "unit" or array of shape (n_nodes,)
        What each node can hold. The degree is the graph's own, before anything scales it.
    similarity : function, optional
        Given the rows of some edges' two ends, returns a further factor on each. It must be
        symmetric.
    inside, outside : sequences of rows
        They score 1 and 0, whatever `scores` says.

    Examples
    --------
    >>> diffusion = Diffusion([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
    >>> diffusion.pour(0, 2.5).solve().held.round(6)
    array([1. , 1.5])
    >>> solution = diffusion.pour(0, 1.0).solve()
    >>> solution.potentials.round(6), solution.held.round(6)
    (array([3. , 0.5, 0. ]), array([1. , 2. , 0.5]))
    """

    _saturated = False

    def solve(self, tol: float = 1e-6) -> Solution:
        """Run until no mass is off by more than `tol`, nor by more than `tol` times a sink under 1.

        Raises
        ------
        SaturationError
            If the mass is more than the nodes that it can reach will hold. It is a ValueError.
        """
        self.set_tolerance(check_positive(tol, "tol"), unit=1)
        self.state["stalled"], self.state["idle"] = False, 0
        self.advance()
        nodes, potentials = self.nodes, self.memory.potentials[: self.size]
        order = self._in_order((potentials > 0) | (nodes["held"] > 0))
        rows = nodes["row"][order].astype(np.int64)
        return Solution(rows, potentials[order], nodes["held"][order], self.size)

    def set_tolerance(self, tol: float, unit: float = np.inf, slack: float = 0.0) -> None:
        """Let a node end `tol` times its sink over it, or `tol` times `unit` if that is less.

        A solve also ends once only the share `slack` of the mass lies in the wrong place.
        """
        self.state["tol"], self.state["unit"], self.state["slack"] = tol, unit, slack

    def advance(self) -> None:
        """Solve to the tolerance that was set, and leave the result in `memory`."""
        # This much mass would otherwise fill the whole graph before it failed.
        holds_degrees = self._read_sinks is None and not self.state["rough"]
        too_much = holds_degrees and self.mass > self.graph.volume * (1 + self.state["tol"])
        if too_much or self._saturated:
            self.supply(memory.SATURATED)
        self.run(_diffuse)
        if self.state["stalled"]:
            message = "flow diffusion stopped short of its tolerance; the weights span too far"
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def supply(self, status: int) -> None:
        if status == memory.SATURATED:
            self._saturated = True
            raise SaturationError(
                f"mass {self.mass:g} is more than the nodes that it can reach will hold, so the "
                "diffusion has no solution; use less mass, or an epsilon above 0"
            )
        super().supply(status)


class PageRank(_Spreading):
    """Personalised PageRank by local pushes (Andersen, Chung and Lang 2006).

    It approaches p = teleport source + (1 - teleport) W D^-1 p from below, for the scaled weights W
    and their row sums D. A node with no edge keeps its mass. A later `solve`, with more mass or a
    smaller tolerance, goes on from the last.

    Parameters
    ----------
    graph, scores, epsilon, **weighting
        As for `Diffusion`, which also has `sink`.
    teleport : float above 0, and at most 1
        The chance that the walk ends at each step. The time grows as 1 / (teleport tol).

    Examples
    --------
    >>> PageRank([[0, 1], [1, 0]], teleport=0.5).pour(0, 3.0).solve(1e-9).values.round(6)
    array([2., 1.])
    """

    def __init__(
        self,
        graph: Any,
        scores: Any = None,
        epsilon: float = EPSILON,
        *,
        teleport: float = 0.15,
        **weighting: Any,
    ) -> None:
        super().__init__(graph, scores, epsilon, sink="degree", **weighting)
        check_positive(teleport, "teleport")
        self.state["teleport"] = check_number(teleport, "teleport", 0, 1)

    def solve(self, tol: float = 1e-6) -> Ranking:
        """Push until no node's residual is over `tol` times its degree in the graph."""
        self.set_tolerance(check_positive(tol, "tol"))
        self.advance()
        nodes, edges = self.nodes, self.memory.edges[: self.state["n_edges"]]
        degrees = np.bincount(edges["tail"], edges["flow"], self.size)
        values = self.memory.potentials[: self.size] * degrees
        values += np.where(degrees > 0, 0, nodes["source"] - nodes["held"]).clip(0)
        order = self._in_order((values > 0) | (nodes["held"] > 0))
        rows = nodes["row"][order].astype(np.int64)
        return Ranking(rows, values[order], nodes["held"][order], self.size)

    def set_tolerance(self, tol: float) -> None:
        self.state["tol"] = tol

    def advance(self) -> None:
        """Push to the tolerance that was set, and leave p / D as the potentials in `memory`."""
        self.run(_push)


@entry_kernel
def _diffuse(graph: tuple, scores: tuple, arrays: Memory) -> int:
    state = arrays.states[0]
    work, status = 0, PAUSED
    while status == PAUSED and work < EDGES_PER_CALL:
        lacking = memory.expand(state, graph, scores, arrays)
        if lacking != DONE:
            return lacking
        solver.pour(state, arrays)
        status = solver.flow_step(state, arrays)
        work += state.n_edges if state.n_solved == state.n_active else 1
    return status


@entry_kernel
def _push(graph: tuple, scores: tuple, arrays: Memory) -> int:
    state = arrays.states[0]
    work, status = 0, PAUSED
    while status == PAUSED and work < EDGES_PER_CALL:
        lacking = memory.expand(state, graph, scores, arrays)
        if lacking != DONE:
            return lacking
        solver.pour(state, arrays)
        status = solver.push_step(state, arrays)
        work += state.n_edges + 1
    return status
