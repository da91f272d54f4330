"""The part of a graph that a diffusion has read, with its edges weighted by the nodes' scores."""

import math
import time
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.checks import check_number, is_sparse, on_host, real_type
from noisygraph.backends.jit import compiler, read_only
from noisygraph.flow import memory
from noisygraph.flow.memory import Memory

Reader = Callable[[ndarray], ndarray]
"""Takes rows of the graph and returns one value for each."""

EPSILON = 0.05  # the paper's factor on an edge whose ends' flags differ
SINK = "degree"
SCORE_TYPES = bool, np.int64, np.float64  # of the arrays that the kernels read in place
# Fresh memory costs more than a small diffusion, so regions pass on their arrays: up to this many
# sets, for up to this many nodes and edges, which is 46 MB each.
MOST_SPARES, SPARE_NODES, SPARE_EDGES = 16, 2**17, 2**19
_FIRST_ROOM = 2**14  # nodes and edges, which most small diffusions stay within
# Kernels run uncompiled on up to so many edges, until that has cost about as much as loading them.
_TINY, _MOST_SECONDS = 256, 0.2
_NO_SCORES = tuple(read_only(np.empty(0, kind)) for kind in SCORE_TYPES)
_FIRST_STATE = memory.state_bytes(memory.STATE, epsilon=1, target=math.nan)

entry_kernel = compiler("flow/memory.py", "flow/solver.py", allocates=False)


class ScoreError(ValueError):
    """The score of the node `row` is no number from 0 to 1."""

    row: int


class Prepared(NamedTuple):
    """A checked graph: `indptr`, `indices`, the weights and the degrees; and the degrees' sum.

    The arrays of a mapped file may be damaged, so each row must first pass its `check_rows`.
    """

    arrays: tuple[ndarray, ...]
    volume: float
    check_rows: Callable[[ndarray], None] | None = None

    @property
    def n_nodes(self) -> int:
        return len(self.arrays[3])


def prepare(graph: Any) -> Prepared:
    """Check a graph once, so that each diffusion on it reads only what it reaches.

    Parameters
    ----------
    graph : symmetric matrix of weights, sparse or dense, or a `noisygraph.Graph`
        The diagonal is ignored. A `Graph` has been checked already, and costs nothing here.

    Examples
    --------
    >>> prepare([[0, 2], [2, 0]]).volume
    4.0
    """
    if isinstance(graph, Prepared):
        return graph
    if hasattr(graph, "stored"):
        arrays, check_rows = graph.stored.for_kernels()
        return Prepared(tuple(map(read_only, arrays)), graph.volume, check_rows)
    matrix = _checked(graph)
    degree = matrix @ np.ones(matrix.shape[0])
    if not math.isfinite(volume := float(degree.sum())):
        raise ValueError("the graph's weights must be finite, and so must their sum")
    arrays = matrix.indptr, matrix.indices, matrix.data, degree
    return Prepared(tuple(map(read_only, arrays)), volume)


def _checked(graph: Any) -> sp.csr_array:
    matrix = HOST.csr(graph) if is_sparse(graph) else sp.csr_array(HOST.matrix(graph, "graph"))
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"the graph must be a square matrix, but its shape is {matrix.shape}")
    real_type(matrix.dtype)
    matrix = matrix.astype(np.float64)
    matrix.check_format()
    matrix.sum_duplicates()
    if not (np.isfinite(matrix.data) & (matrix.data >= 0)).all():
        raise ValueError("the graph's weights must be finite and not negative")
    upper, lower = sp.triu(matrix, 1, "csr"), sp.triu(matrix.T, 1, "csr")
    if (abs(upper - lower) > 1e-5 * upper).nnz:  # That allows for rounding in float32.
        raise ValueError("the graph must be symmetric; for directed edges, add the transpose")
    matrix = upper + upper.T  # A sum also drops stored zeros.
    index = sp.get_index_dtype(maxval=max(matrix.nnz, matrix.shape[0]))
    matrix.indptr, matrix.indices = matrix.indptr.astype(index), matrix.indices.astype(index)
    return matrix


def sink_reader(sink: Any, n_nodes: int) -> Reader | None:
    """Return what reads and checks the sinks of some rows, or None if they are the degrees."""
    if isinstance(sink, str):
        if sink not in ("degree", "unit"):
            raise ValueError(f'sink must be "degree" or "unit", not {sink!r}')
        return None if sink == "degree" else lambda rows: np.ones(len(rows))
    capacities = np.asarray(on_host(sink))
    if capacities.shape != (n_nodes,) or capacities.dtype.kind not in "biuf":
        raise ValueError(
            f'sink must be "degree", "unit", or one number for each of the {n_nodes} nodes'
        )

    def read(rows: ndarray) -> ndarray:
        values = capacities[rows].astype(float)
        if not (good := np.isfinite(values) & (values >= 0)).all():
            row = rows[good.argmin()]
            raise ValueError(f"sink[{row}] is {capacities[row]}; make it finite and not negative")
        return values

    return read


class Region:
    """What `Diffusion` and `PageRank` have in common. The first describes the arguments.

    A compiled caller may run the kernels of `memory` and `solver` on `graph.arrays`, `scores` and
    `memory`, and pass each status that it cannot handle to `supply`.
    """

    _spares: ClassVar[list[Memory]] = []
    _seconds_interpreted = 0.0

    def __init__(
        self,
        graph: Any,
        scores: Any = None,
        epsilon: float = EPSILON,
        *,
        target: float | None = None,
        sink: Any = SINK,
        similarity: Callable[[ndarray, ndarray], ndarray] | None = None,
        inside: Any = (),
        outside: Any = (),
    ) -> None:
        self.graph, self._similarity = prepare(graph), similarity
        self._read_sinks = sink_reader(sink, self.graph.n_nodes)
        self._read_scores = scores if callable(scores) else None
        self.scores = _NO_SCORES if scores is None or callable(scores) else self._arrays(scores)
        try:
            self._use(self._spares.pop())
        except IndexError:
            self._use(Memory.empty(_FIRST_ROOM, _FIRST_ROOM))
        self.memory.states.view(np.uint8)[:] = _FIRST_STATE
        state = self.state
        if target is not None:
            if self.scores is _NO_SCORES:
                raise ValueError("target needs an array of classes as scores")
            state["target"] = check_number(target, "target", -math.inf)
        if self._read_scores or self._read_sinks or similarity or self.graph.check_rows:
            state["asks"] = True
        n_inside = len(set(self.meet(inside, "inside")))
        numbers = self.meet(outside, "outside")
        if numbers and min(numbers) < n_inside:
            raise ValueError("a row is both inside and outside; remove it from one")
        state, epsilon = self.state, check_number(epsilon, "epsilon", 0, 1)
        state["n_inside"], state["n_known"] = n_inside, n_inside + len(set(numbers))
        if scores is not None or numbers:  # Otherwise no two scores differ, which spares a pass.
            state["epsilon"] = epsilon

    def __del__(self) -> None:
        if hasattr(self, "memory") and len(self._spares) < MOST_SPARES:
            arrays = self.memory
            if len(arrays.nodes) <= SPARE_NODES and len(arrays.edges) <= SPARE_EDGES:
                self._spares.append(arrays)

    def __reduce__(self) -> Any:
        raise TypeError("a diffusion cannot be copied or pickled, but what it returns can")

    @property
    def size(self) -> int:
        """How many nodes have been met: those whose edges were read, and their neighbours."""
        return int(self.state["n_met"])

    @property
    def nodes(self) -> ndarray:
        """The records of those nodes, which hold only as long as this region does."""
        return self.memory.nodes[: self.size]

    def meet(self, rows: Any, name: str = "rows") -> list[int]:
        """Return the numbers that some rows have in this region, and give new ones the next."""
        if not (rows := rows if type(rows) is ndarray else np.asarray(on_host(rows))).size:
            return []
        if rows.ndim > 1 or rows.dtype.kind not in "iu":
            raise TypeError(f"{name} must be row numbers, not {rows.dtype} of shape {rows.shape}")
        wanted, size, n = rows.ravel().tolist(), self.size, self.graph.n_nodes
        if min(wanted) < 0 or max(wanted) >= n:
            stray = min(wanted) if min(wanted) < 0 else max(wanted)
            raise ValueError(f"{name} has {stray}, but the graph's rows are 0 to {n - 1}")
        if self.graph.check_rows is not None:
            self.graph.check_rows(np.array(wanted))
        met = self.memory.nodes["row"][:size].tolist() if size else []
        known = {row: number for number, row in enumerate(met)}
        numbers = [known.setdefault(row, len(known)) for row in wanted]
        if max(len(known), len(wanted)) >= len(self.memory.nodes):
            self._use(self.memory.enlarged(max(len(known), len(wanted)), 0))
        if len(known) > size:
            self.memory.nodes["row"][: len(known)] = list(known)
            self.state["n_met"], self.state["n_slots"] = len(known), 0  # The table is made anew.
        return numbers

    def explore(self) -> None:
        """Before the first solve, say that it need only show what lies near the sources.

        A node then holds its number of edges, so that the mass bounds the work whatever the weights
        are. Mass that does not fit is lost, and nothing warns.
        """
        self.state["rough"] = True

    def stop_scaling(self) -> None:
        """Let the edges that are read from now on keep the graph's own weights."""
        self.state["epsilon"], self._similarity = 1, None

    def open(self, numbers: Any) -> None:
        """Read the edges of the nodes with these numbers."""
        self.memory.queue[: len(numbers)], self.state["n_queued"] = numbers, len(numbers)
        self.run(_open)
        self.state["n_queued"] = 0

    def run(self, kernel: Any) -> None:
        """Call a kernel until it is done.

        Compiling it takes seconds, and even loading it from the cache takes longer than a tiny
        region does in plain Python. So it starts out uncompiled, with the same arithmetic.
        """
        if not kernel.overloads and self._interpret(kernel.py_func):
            return
        Region._seconds_interpreted = math.inf  # With numba started, a further kernel costs little.
        while (status := kernel(self.graph.arrays, self.scores, self.memory)) != memory.DONE:
            self.supply(status)

    def supply(self, status: int) -> None:
        """Give a kernel what it stopped for, or raise the error that it met."""
        state = self.state
        if status == memory.NEEDS_ROOM:  # Each edge that is wanted may bring a new node.
            n_nodes = min(2 * int(state["n_met"] + state["wanted"]), self.graph.n_nodes)
            n_edges = min(4 * int(state["n_edges"] + state["wanted"]), len(self.graph.arrays[1]))
            self._use(self.memory.enlarged(n_nodes, n_edges))
        elif status == memory.NEEDS_VALUES:
            self._ask()
        elif status == memory.BAD_SCORE:
            raise _score_error(int(self.nodes["row"][state["n_scored"]]))

    def _interpret(self, function: Callable[..., int]) -> bool:
        """Run a kernel's source, for as long as that is cheap. Return whether it is done."""
        while Region._seconds_interpreted < _MOST_SECONDS and self.size <= _TINY:
            start = time.perf_counter()
            room = self.memory._replace(edges=self.memory.edges[:_TINY])
            arrays = Memory(*(a.view((np.record, a.dtype)) if a.dtype.names else a for a in room))
            with np.errstate(all="ignore"):  # The hash overflows on purpose.
                status = function(self.graph.arrays, self.scores, arrays)
            Region._seconds_interpreted += time.perf_counter() - start
            if status in (memory.DONE, memory.NEEDS_ROOM):
                return status == memory.DONE
            self.supply(status)
        return False

    def _use(self, arrays: Memory) -> None:
        self.memory, self.state = arrays, arrays.states[0]

    def _arrays(self, scores: Any) -> tuple[ndarray, ...]:
        scores = HOST.asarray(scores)
        if scores.shape != (self.graph.n_nodes,) or scores.dtype.kind not in "biuf":
            raise ValueError(
                f"scores must be a function, or a number for each of the {self.graph.n_nodes} "
                f"nodes; they are {scores.dtype} of shape {scores.shape}"
            )
        scores = read_only(scores if scores.dtype in SCORE_TYPES else scores.astype(np.float64))
        return tuple(scores if none.dtype == scores.dtype else none for none in _NO_SCORES)

    def _ask(self) -> None:
        """Check new nodes, and supply the scores, sinks and similarities that only Python can."""
        state, rows = self.state, self.memory.nodes["row"]
        nodes = self.memory.nodes[state["n_asked"] : state["n_met"]]
        edges = self.memory.edges[state["n_scaled"] : state["n_edges"]]
        new = nodes["row"].astype(np.int64)
        if self.graph.check_rows is not None:
            self.graph.check_rows(new)
        if self._read_scores is not None and len(new):
            scores = _one_each(self._read_scores(new), len(new), "scores")
            if (bad := (scores < 0) | (scores > 1)).any():
                raise _score_error(int(new[bad.argmax()]))
            nodes["score"] = scores
        if self._read_sinks is not None:
            nodes["sink"] = self._read_sinks(new)
        if self._similarity is not None and len(edges):
            ends = (rows[edges[end]].astype(np.int64) for end in ("tail", "head"))
            factors = _one_each(self._similarity(*ends), len(edges), "similarity")
            if not (np.isfinite(factors) & (factors >= 0)).all():
                raise ValueError("similarity must return finite numbers that are not negative")
            edges["flow"] *= factors
        state["n_asked"], state["n_scaled"] = state["n_met"], state["n_edges"]


def _one_each(values: Any, count: int, name: str) -> ndarray:
    values = HOST.asarray(values, np.float64)
    if values.shape != (count,):
        raise ValueError(f"{name} returned the shape {values.shape} when asked for {count} values")
    return values


def _score_error(row: int) -> ScoreError:
    error = ScoreError(f"the score of row {row} is not from 0 to 1; for classes, give a target")
    error.row = row
    return error


@entry_kernel
def _open(graph: tuple, scores: tuple, arrays: Memory) -> int:
    return memory.expand(arrays.states[0], graph, scores, arrays)
