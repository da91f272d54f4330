"""The part of a graph that one query has read, and the diffusion on it."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from noisygraph.cluster import solver
from noisygraph.cluster.features import FeatureRows
from noisygraph.cluster.labels import NO_LABELS, Labels, Reader, read_only
from noisygraph.data.graph import Graph

Ranking = tuple[np.ndarray, np.ndarray]
"""Local nodes, and their values in falling order."""

# Weights further apart than this leave too few digits in the differences of potentials.
_LEAST_SIMILARITY = 1e-8


class SaturationError(ValueError):
    """The source mass is more than the nodes that it can reach will hold."""

    @classmethod
    def at(cls, mass: float) -> "SaturationError":
        return cls(
            f"mass {mass:g} is more than the nodes that it can reach will hold, so the diffusion "
            "has no solution; use less mass, or an epsilon above 0"
        )


@dataclass(frozen=True)
class Problem:
    """A graph, how labels s and features f scale the weight of an edge (i, j), and the sinks.

    The label factor is 1 - (1 - epsilon) |s_i - s_j|: for flags, 1 where they agree and epsilon
    where they differ. With `flagged_only` it is epsilon + (1 - epsilon) min(s_i, s_j), which also
    slows the flow between two unflagged nodes. An unscored end never slows an edge. The
    feature factor is exp(-gamma |f_i - f_j|^2). A `sink` of None stands for the degree. With
    `spill`, mass that a connected component cannot hold is lost, and is no error.
    """

    graph: Graph
    labels: Labels = NO_LABELS
    epsilon: float = 0.05
    flagged_only: bool = False
    features: FeatureRows | None = None
    gamma: float = 1.0
    sink: Reader | None = None
    spill: bool = False


class Region:
    """Nodes in the order that a query met them, with the edges of those that it opened.

    Opening a node copies its edges and meets its neighbours. Every later step works on these
    local numbers, so no array of a query is as long as the graph unless the query is. The distinct
    `rows` come first, and have the given `scores` whatever the labels say.
    """

    def __init__(self, problem: Problem, rows: np.ndarray, scores: np.ndarray) -> None:
        self.problem, self.graph = problem, problem.graph
        matrix, degree = self.graph.adjacency, self.graph.degree
        self._graph = tuple(map(read_only, (matrix.indptr, matrix.indices, matrix.data, degree)))
        self._states = np.zeros(1, solver.STATE)
        self._state = state = self._states[0]
        state["epsilon"], state["flagged_only"] = problem.epsilon, problem.flagged_only
        state["target"], state["spill"] = problem.labels.code, problem.spill
        state["self_reading"] = (
            problem.labels.compiled and problem.features is None and problem.sink is None
        )
        self._edges, self._links = np.empty(0, solver.EDGE), np.empty(0, solver.LINK)
        self._active, self._entering = np.empty(0, solver.ACTIVE), np.empty(0, np.int64)

        self._nodes = given = np.zeros(len(rows), solver.NODE)
        given["row"], given["degree"], given["score"] = rows, degree[rows], scores
        given["count"] = matrix.indptr[rows + 1] - matrix.indptr[rows]
        given["sink"] = degree[rows] if problem.sink is None else problem.sink(rows)
        given["start"] = given["stop"] = solver.CLOSED
        given["place"] = solver.WAITING
        state["size"] = state["n_read"] = len(rows)
        self._make_room(1)

    @property
    def size(self) -> int:
        return int(self._state["size"])

    @property
    def mass(self) -> float:
        return float(self._state["mass"])

    @property
    def nodes(self) -> np.ndarray:
        """A `solver.NODE` for each node met. Opening more nodes leaves this view behind."""
        return self._nodes[: self._state["size"]]

    @property
    def edges(self) -> np.ndarray:
        """A `solver.EDGE` for each edge of each open node."""
        return self._edges[: self._state["n_edges"]]

    def open(self, members: np.ndarray) -> None:
        """Read the edges of the distinct local nodes `members`, unless that is already done."""
        arrays = self.problem.labels.arrays
        while self._attend(solver.open_nodes(members, self._graph, arrays, self._region)):
            pass

    def spread(self, masses: np.ndarray, tol: float, unit: float = math.inf) -> Ranking:
        """Add `masses` at the first nodes, solve from a warm start, and return the support and x.

        In the end no node's excess is beyond `tol` times the lesser of its sink and `unit`.
        """
        state, arrays = self._state, self.problem.labels.arrays
        solver.pour(masses, self._nodes, self._active)
        state["mass"] += masses.sum()
        state["tol"], state["unit"], state["idle"] = tol, unit, 0
        too_much = self.problem.sink is None and self.mass > self.graph.volume * (1 + tol)
        if too_much and not self.problem.spill:
            raise SaturationError.at(self.mass)
        while self._attend(solver.advance(self._graph, arrays, self._region, self._system)):
            pass
        active = self._active[: state["n_active"]]
        return self.ranked(active["node"].astype(np.int64), active["x"])

    def ranked(self, members: np.ndarray, values: np.ndarray, above: float = 0.0) -> Ranking:
        """Return the members with a value over `above`, largest first and ties by row."""
        order = np.argsort(-values)[: np.count_nonzero(values > above)]
        members, values = members[order], values[order]
        # NumPy's unstable sort is many times faster than a sort on two keys, so mend only the ties.
        tied = values[1:] == values[:-1]
        if tied.any():
            places = (np.append(tied, False) | np.append(False, tied)).nonzero()[0]
            some, runs = members[places], np.cumsum(~np.append(False, tied)[places])
            members[places] = some[np.argsort(runs * self.graph.n_nodes + self._nodes["row"][some])]
        return members, values

    def _attend(self, status: int) -> bool:
        """Do what a kernel returned for, and tell whether to call it again."""
        if status == solver.NEEDS_ROOM:
            self._make_room(int(self._state["wanted"]))
        elif status == solver.NEEDS_READING:
            self._read()
        elif status == solver.SATURATED:
            raise SaturationError.at(self.mass)
        elif status == solver.STALLED:
            message = "flow diffusion stopped short of its tolerance; the weights span too far"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return status not in (solver.DONE, solver.STALLED)

    def _read(self) -> None:
        """Give new nodes and edges the scores, sinks and similarities that only Python can."""
        state, problem, rows = self._state, self.problem, self._nodes["row"]
        nodes, edges = self.nodes[state["n_read"] :], self.edges[state["n_ready"] :]
        nodes["score"] = problem.labels.read(nodes["row"])
        if problem.sink is not None:
            nodes["sink"] = problem.sink(nodes["row"])
        if problem.features is not None:
            distances = problem.features.squared_distances(rows[edges["tail"]], rows[edges["head"]])
            edges["flow"] *= np.maximum(np.exp(-problem.gamma * distances), _LEAST_SIMILARITY)
        state["n_read"], state["n_ready"] = state["size"], state["n_edges"]

    def _make_room(self, extra: int) -> None:
        """Allow for `extra` more edges, each of which may bring a new node."""
        n, size, n_edges = self.graph.n_nodes, self.size, int(self._state["n_edges"])
        if min(size + extra, n) > len(self._active):
            length = min(_roomy(size + extra), n)
            self._nodes = _resized(self._nodes, size, length)
            self._active = _resized(self._active, self._state["n_active"], length)
            self._entering = _resized(self._entering, self._state["n_entering"], length)
            self._table = np.full(min(1 << (2 * length - 1).bit_length(), n), -1, np.int32)
            solver.reindex(self._table, self._nodes, size, n)
        if n_edges + extra > len(self._edges):
            length = min(_roomy(n_edges + extra), 2 * self.graph.n_edges)
            self._edges = _resized(self._edges, n_edges, length)
            self._links = _resized(self._links, self._state["n_links"], length // 2)
        self._region = self._states, self._table, self._nodes, self._edges
        self._system = self._active, self._links, self._entering


def _roomy(length: int) -> int:
    return max(4 * length, 8192)


def _resized(array: np.ndarray, used: int, length: int) -> np.ndarray:
    larger, n_bytes = np.empty(length, array.dtype), used * array.itemsize
    # NumPy copies records field by field, and bytes many times faster.
    larger.view(np.uint8)[:n_bytes] = array.view(np.uint8)[:n_bytes]
    return larger
