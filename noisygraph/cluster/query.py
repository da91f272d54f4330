"""A query from the outside: its memory, the calls of the compiled loop, and its result."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from noisygraph.cluster import objective, region, search
from noisygraph.cluster.labels import NO_SCORES, Background, Scores, read_only, spread_rows
from noisygraph.cluster.options import Options
from noisygraph.cluster.results import Cluster, Explored
from noisygraph.data.graph import Graph

NEAR_MISSES = 20
# Rounding needs only the order of the potentials. So a node may end this far over its sink, and a
# solve ends once only the share `slack` of the mass is misplaced. A self-sized query refines its
# candidates, and can afford more.
TOLERANCE, _SLACK, _SELF_SIZED_SLACK = 0.05, 0.02, 0.2
# Weights further apart than this leave too few digits in the differences of potentials.
_LEAST_SIMILARITY = 1e-8
# Fresh memory costs more than a small query, so queries pass on their arrays: up to this many sets,
# for up to this many nodes and edges, which is 46 MB each.
_MOST_SPARES, _SPARE_NODES, _SPARE_EDGES = 16, 2**17, 2**19
_FIRST_ROOM = 2**14  # nodes and edges, which most small queries stay within
_NO_POTENTIALS = np.empty(0)


class SaturationError(ValueError):
    """The source mass is more than the nodes that it can reach will hold."""


class Memory(NamedTuple):
    """The arrays that `search.search` works in. `region.py` describes their records."""

    states: np.ndarray
    candidates: np.ndarray
    table: np.ndarray
    nodes: np.ndarray
    standing: np.ndarray
    active: np.ndarray
    queue: np.ndarray
    order: np.ndarray
    values: np.ndarray
    edges: np.ndarray
    ties: np.ndarray
    links: np.ndarray

    @classmethod
    def empty(cls, n_nodes: int, n_edges: int) -> "Memory":
        by_node = region.NODE, region.STANDING, region.ACTIVE, np.int64, np.int64, np.float64
        arrays = [np.zeros(1, region.STATE), np.zeros(search.N_ROUNDS + 1, region.CANDIDATE)]
        arrays.append(np.empty(8 * n_nodes, np.int32))  # a hash table at most a quarter full
        arrays += [np.empty(n_nodes + 1, kind) for kind in by_node]
        arrays += [np.empty(n_edges, kind) for kind in (region.EDGE, region.TIE)]
        return cls._make([*arrays, np.empty(n_edges // 2 + 1, region.LINK)])

    def enlarged(self, n_nodes: int, n_edges: int) -> "Memory":
        larger = Memory.empty(max(n_nodes, len(self.nodes)), max(n_edges, len(self.edges)))
        for old, new in zip(self, larger, strict=True):
            # NumPy copies records field by field, and bytes many times faster.
            new.view(np.uint8)[: old.nbytes] = old.view(np.uint8)
        return larger


_spare_memory: list[Memory] = []


class Query:
    """One query at work, from the distinct rows `seeds`. Without a mass it is self-sized."""

    def __init__(
        self,
        options: Options,
        seeds: np.ndarray,
        mass: float | None,
        scores: Scores,
        background: Background | None = None,
    ) -> None:
        self.options, self.scores, self.background = options, scores, background
        self.graph, self.seeds, self.mass = options.graph, seeds, mass
        self._prepared = _prepare(self.graph)
        n_given = len(seeds) + len(options.outside)
        try:
            memory = _spare_memory.pop()
        except IndexError:
            memory = Memory.empty(_FIRST_ROOM, _FIRST_ROOM)
        if n_given >= len(memory.nodes):
            memory = memory.enlarged(n_given, 0)
        self.memory = memory
        memory.states.view(np.uint8)[:] = self._prepared.state
        memory.candidates.view(np.uint8)[:] = 0
        rows = memory.nodes["row"]
        rows[: len(seeds)], rows[len(seeds) : n_given] = seeds, options.outside
        memory.queue[: len(seeds)] = np.arange(len(seeds))

        state = self.state = memory.states[0]
        state["size"] = state["n_given"] = n_given
        state["n_seeds"] = state["n_queued"] = len(seeds)
        state["max_size"], state["by_support"] = options.max_size, options.by_support
        state["method"] = search.PAGERANK if options.pagerank else search.FLOW
        state["self_reading"] = scores.compiled and options.gamma is None and options.sink is None
        if mass is None:
            state["self_sized"], state["slack"] = True, _SELF_SIZED_SLACK
        else:
            state["given_mass"] = mass
        if scores is not NO_SCORES or len(options.outside):
            state["epsilon"], state["has_labels"] = options.epsilon, scores is not NO_SCORES
            state["target"], state["unscored"] = scores.target, scores.unscored
            state["low"], state["high"] = scores.low, scores.high
        if background is not None:
            state["base_rate"], state["n_sampled"] = background.rate, background.count

    def run(self, potentials: np.ndarray = _NO_POTENTIALS) -> bool:
        """Run the compiled loop. Return True at its end, and False if it waits for `potentials`."""
        mass, options = self.mass or 0, self.options
        too_much = mass > self.graph.volume * (1 + self.state["tol"])
        if too_much and options.sink is None and self.state["method"] == search.FLOW:
            raise self._saturation()
        graph, labels = self._prepared.arrays, self.scores.arrays
        status = region.PAUSED
        while status != region.DONE:
            status = search.search(graph, labels, potentials, tuple(self.memory))
            if status == region.NEEDS_ROOM:
                self._make_room()
            elif status == region.NEEDS_READING:
                self._read()
            elif status == region.NEEDS_POTENTIALS:
                return False
            elif status == region.SATURATED:
                raise self._saturation()
        if self.state["stalled"]:
            message = "flow diffusion stopped short of its tolerance; the weights span too far"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return True

    def diffuse(self, masses: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Solve one diffusion, with the seeds' labels as they are, and give up the memory.

        Return the rows of the support by falling potential, the potentials, and the nodes met.
        """
        state = self.state
        state["n_given"], state["tol"], state["unit"], state["slack"] = 0, tol, 1, 0
        self.memory.values[: len(masses)] = masses
        self.run()
        active = self.memory.active[: self.state["n_active"]]
        rows, x = self.memory.nodes["row"][active["node"]], active["x"]
        order, n_read = np.lexsort((rows, -x))[: np.count_nonzero(x > 0)], int(self.state["size"])
        result = rows[order], x[order], n_read
        self.release()
        return result

    def cluster(self) -> Cluster:
        """Return the result of a query that has run to its end, and give up its memory."""
        state, memory, graph = self.state, self.memory, self.graph
        size, n_open = int(state["n_members"]), int(state["n_open"])
        self_sized, length = self.mass is None, int(state["n_ranked"])
        length = min(length, 2 * size + NEAR_MISSES) if self_sized else length
        order = memory.order[:length]
        ranking = memory.nodes["row"][order].astype(int)
        best = memory.candidates[state["best_round"]]
        if not self_sized and not best["dense"] and state["has_labels"] and size < graph.n_nodes:
            self._judge_labels(order[len(self.seeds) : size], best)
        dense, labelled = bool(best["dense"]), bool(best["labelled"])
        labels = None
        if self.options.labels is not None:
            labels = self.options.labels.values(ranking[:size])
        elif state["has_labels"]:
            labels = memory.nodes["score"][order[:size]]
        explored = Explored(
            graph,
            ranking,
            size,
            len(self.seeds),
            labels,
            memory.queue[:n_open].copy(),
            memory.standing["rounds"][: n_open * self_sized].copy(),
            memory.candidates.view(np.uint8).copy().view(region.CANDIDATE)[: state["round"] + 1],
        )
        ids = graph.ids_of(ranking[: size + NEAR_MISSES])
        cluster = Cluster(
            nodes=ids[:size],
            scores=expit(memory.values[:size]) if self_sized else memory.values[:size].copy(),
            conductance=float(state["conductance"]),
            near_misses=ids[size:],
            n_read=int(state["size"]),
            found=dense or labelled,
            evidence=self._evidence(dense, labelled, size, int(best["size"])),
            strength=float(dense * best["edges"] + labelled * best["labels"]),
            _explored=explored,
        )
        self.release()
        return cluster

    def release(self) -> None:
        """Pass the memory on to a later query. This one must not be used again."""
        is_small = len(self.memory.nodes) <= _SPARE_NODES and len(self.memory.edges) <= _SPARE_EDGES
        if is_small and len(_spare_memory) < _MOST_SPARES:
            _spare_memory.append(self.memory)
        del self.memory, self.state

    def _judge_labels(self, members: np.ndarray, cut: np.void) -> None:
        """Note whether a sweep cut is flagged beyond chance. Only this needs the base rate."""
        state, nodes = self.state, self.memory.nodes
        background = self.background or self.scores.background(self.graph.n_nodes)
        state["base_rate"], state["n_sampled"] = background.rate, background.count
        scores = nodes["score"][members]
        count, total = float(np.sum(scores == scores)), float(np.nansum(scores))
        cut["labels"] = objective.label_evidence(state, count, total, 0)
        lesser = min(cut["labels"], objective.run_evidence(state, nodes))
        cut["labelled"] = lesser > objective.LABEL_EVIDENCE

    def _evidence(self, dense: bool, labelled: bool, size: int, whole: int) -> str:
        if not (dense or labelled):
            if self.state["n_edges"] == 0:
                return "the seeds have no edges"
            return "a random graph with random labels could look the same"
        reasons = ["denser edges"] * dense + ["higher labels"] * labelled
        evidence = f"{' and '.join(reasons)} than chance would give"
        if whole > size:
            evidence = f"the best part of {whole:,} nodes with {evidence}"
        if not self.state["touches"]:
            evidence += ", but no edge joins it to a seed"
        return evidence

    def _read(self) -> None:
        """Give new nodes and edges the scores, sinks and similarities that only Python can."""
        state, options, rows = self.state, self.options, self.memory.nodes["row"]
        nodes = self.memory.nodes[state["n_scored"] : state["size"]]
        edges = self.memory.edges[state["n_scaled"] : state["n_edges"]]
        if len(new := nodes["row"].astype(np.int64)):
            nodes["score"] = self.scores.read(new)
        if options.sink is not None:
            nodes["sink"] = options.sink(new)
        if options.features is not None and options.gamma is not None:
            distances = options.features.squared_distances(rows[edges["tail"]], rows[edges["head"]])
            edges["flow"] *= np.maximum(np.exp(-options.gamma * distances), _LEAST_SIMILARITY)
        state["n_scored"], state["n_scaled"] = state["size"], state["n_edges"]

    def _make_room(self) -> None:
        """Grow well past the edges that are wanted, each of which may bring a new node."""
        state, graph = self.state, self.graph
        n_nodes = min(2 * int(state["size"] + state["wanted"]), graph.n_nodes)
        n_edges = min(4 * int(state["n_edges"] + state["wanted"]), 2 * graph.n_edges)
        self.memory = self.memory.enlarged(n_nodes, n_edges)
        self.state = self.memory.states[0]

    def _saturation(self) -> SaturationError:
        return SaturationError(
            f"mass {self.mass:g} is more than the nodes that it can reach will hold, so the "
            "diffusion has no solution; use less mass, or an epsilon above 0"
        )


def overflowed(options: Options, seeds: np.ndarray, mass: float | None) -> Cluster:
    """Return what stands for a query in a batch, if its mass was too much: only the seeds."""
    query = Query(options, seeds, 0.0, NO_SCORES)
    query.run()
    why = f"mass {mass:g} is more than the nodes that it can reach will hold"
    cluster = replace(query.cluster(), scores=np.ones(len(seeds)))
    return replace(cluster, found=False, evidence=why, strength=0.0)


class _Prepared(NamedTuple):
    """What all queries on a graph share: its arrays, and the bytes of their first state."""

    arrays: tuple[np.ndarray, ...]
    state: np.ndarray


_prepared: WeakKeyDictionary[Graph, _Prepared] = WeakKeyDictionary()


def _prepare(graph: Graph) -> _Prepared:
    if (prepared := _prepared.get(graph)) is not None:
        return prepared
    matrix, states = graph.adjacency, np.zeros(1, region.STATE)
    # A weight is heavy if it is above the geometric mean of a sample, which no outlier moves far.
    logs = np.log(matrix.data[spread_rows(matrix.nnz)]) if matrix.nnz else np.zeros(1)
    heavy = logs > logs.mean() + 1e-9
    first = {
        "n_nodes": graph.n_nodes,
        "n_entries": matrix.nnz,
        "volume": graph.volume,
        "heavy": np.exp(logs.mean() + 1e-9),
        "n_heavy": heavy.mean() * matrix.nnz,
        "weighted": logs.any() or graph.volume != matrix.nnz,
        "tol": TOLERANCE,
        "slack": _SLACK,
        "unit": math.inf,
        "epsilon": 1,
        "target": math.nan,
        "unscored": math.nan,
        "base_rate": 0.5,
        "n_sampled": 1,
    }
    for name, value in first.items():
        states[name] = value
    arrays = tuple(map(read_only, (matrix.indptr, matrix.indices, matrix.data, graph.degree)))
    return _prepared.setdefault(graph, _Prepared(arrays, states.view(np.uint8)))
