"""A query: a diffusion from some seeds, and its rounding at a given mass or to its own size."""

import math
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from noisygraph import flow
from noisygraph.cluster import objective, ranking, records, search
from noisygraph.cluster.labels import NO_SCORES, Background, Scores, spread_rows
from noisygraph.cluster.options import Options
from noisygraph.cluster.records import Notes
from noisygraph.cluster.results import Cluster, Explored
from noisygraph.data.graph import Graph
from noisygraph.flow.memory import DONE, state_bytes
from noisygraph.flow.region import MOST_SPARES, SPARE_EDGES, SPARE_NODES, ScoreError

NEAR_MISSES = 20
# Rounding needs only the order of the potentials. So a node may end this far over its sink, and a
# solve ends once only the share `slack` of the mass is misplaced. A self-sized query refines its
# candidates, and can afford more.
TOLERANCE, _SLACK, _SELF_SIZED_SLACK = 0.05, 0.02, 0.2
TELEPORT = 0.05
# A node pushes while its residual is over this share of its degree. With mass 2 vol(K), that is
# the customary tolerance of 1 / (10 vol(K)).
PUSH_THRESHOLD = 0.2

_spare_notes: list[Notes] = []


class Query:
    """One query at work, from the distinct rows `seeds`. Without a mass it is self-sized.

    `run` does all of it here. With a solver on a device, call `follow` until it returns None.
    """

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
        self.slack = _SELF_SIZED_SLACK if mass is None else _SLACK
        prepared, weighting = _prepare(self.graph), options.weighting(scores)
        # A self-sized query scales the edges by its own rule.
        weighting["epsilon"] = 1 if mass is None else options.epsilon
        weighting["inside"], weighting["outside"] = seeds, options.outside
        self.solver: flow.Diffusion | flow.PageRank
        if options.pagerank:
            self.solver = flow.PageRank(prepared.graph, teleport=TELEPORT, **weighting)
            self.solver.set_tolerance(PUSH_THRESHOLD)
        else:
            self.solver = flow.Diffusion(prepared.graph, **weighting)
            self.solver.set_tolerance(TOLERANCE, slack=self.slack)
        if mass is None:
            self.solver.state["leaky"] = True
            self.solver.enqueue(np.arange(len(seeds)))

        try:
            self.notes = _spare_notes.pop()
        except IndexError:
            self.notes = Notes.empty()
        self.notes.states.view(np.uint8)[:] = prepared.state
        self.notes.candidates.view(np.uint8).fill(0)
        state = self.state = self.notes.states[0]
        state["n_seeds"], state["n_given"] = len(seeds), len(seeds) + len(options.outside)
        state["max_size"] = options.max_size
        if options.pagerank:
            state["method"] = search.PAGERANK
        if scores is not NO_SCORES or len(options.outside):
            state["epsilon"], state["has_labels"] = options.epsilon, scores is not NO_SCORES
            state["low"], state["high"] = scores.low, scores.high
            state["unscored"] = scores.unscored
        if background is not None:
            state["base_rate"], state["n_sampled"] = background.rate, background.count

    def run(self) -> None:
        """Diffuse and round."""
        try:
            if self.mass is None:
                self._search()
                if isinstance(self.solver, flow.Diffusion):
                    self.solver.warn_if_stalled()
            else:
                masses = self._shares(self.mass)
                self.solver.pour_at(np.arange(len(masses)), masses)
                self.solver.advance()
                self._sweep()
        except ScoreError as error:
            self.scores.raw(np.array([error.row]))  # Its error names the node and the label.
            raise

    def follow(self, potentials: np.ndarray | None = None) -> np.ndarray | None:
        """Go on from a device's potentials, and return the next mass for each seed, if any.

        The first call has no potentials yet.
        """
        solver = self.solver
        self.state["method"] = search.ON_DEVICE
        while potentials is not None:
            nodes = solver.nodes
            x = solver.memory.potentials[: len(nodes)] = potentials[nodes["row"]]
            closed = np.flatnonzero((x > 0) & (nodes["stop"] == 0) & (nodes["count"] > 0))
            if not len(closed):
                break
            solver.open(closed)
        if self.mass is None:
            return solver.memory.masses[: len(self.seeds)].copy() if self._search() else None
        if potentials is None:
            solver.open(range(len(self.seeds)))
            return self._shares(self.mass)
        self._sweep()
        return None

    def open_all(self) -> None:
        """Only weigh every edge of the graph, in the order of the rows. There must be no seeds."""
        self.solver.open(self.solver.meet(np.arange(self.graph.n_nodes)))
        if self.mass is None:
            self.state["step"] = search.STOP
            self._search()

    def _search(self) -> bool:
        """Run the compiled loop of a self-sized query. Return whether it waits for potentials."""
        solver = self.solver
        while True:
            self._fit_notes()
            status = search.search(solver.graph.arrays, solver.scores, solver.memory, self.notes)
            if status in (DONE, search.NEEDS_POTENTIALS):
                return status != DONE
            solver.supply(status)

    def _shares(self, mass: float) -> np.ndarray:
        """Share the mass among the seeds by their sinks."""
        if len(self.seeds) == 1:
            return np.array([mass])
        self.solver.open(range(len(self.seeds)))
        sinks = self.solver.nodes["sink"][: len(self.seeds)]
        total = sinks.cumsum()[-1]
        return mass * (sinks / total if total > 0 else np.full(len(sinks), 1 / len(sinks)))

    def _sweep(self) -> None:
        self._fit_notes()
        graph, arrays = self.solver.graph.arrays, self.solver.memory
        ranking.round_diffusion(graph, arrays, self.notes, self.options.by_support)

    def _fit_notes(self) -> None:
        if (notes := self.notes.fitting(self.solver.memory)) is not self.notes:
            self.notes, self.state = notes, notes.states[0]

    def cluster(self) -> Cluster:
        """Return the result of a query that has run to its end, and give up its memory."""
        state, notes, nodes, graph = self.state, self.notes, self.solver.nodes, self.graph
        size, n_open = int(state["n_members"]), int(state["n_open"])
        self_sized, length = self.mass is None, int(state["n_ranked"])
        length = min(length, 2 * size + NEAR_MISSES) if self_sized else length
        order = notes.order[:length]
        rows = nodes["row"][order].astype(int)
        best = notes.candidates[state["best_round"]]
        if not self_sized and not best["dense"] and state["has_labels"] and size < graph.n_nodes:
            self._judge_labels(order[len(self.seeds) : size], best)
        dense, labelled = bool(best["dense"]), bool(best["labelled"])
        labels = None
        if self.options.labels is not None:
            labels = self.options.labels.values(rows[:size])
        elif state["has_labels"]:
            labels = nodes["score"][order[:size]]
        explored = Explored(
            graph,
            rows,
            size,
            len(self.seeds),
            labels,
            self.solver.memory.queue[:n_open].copy(),
            notes.standing["rounds"][: n_open * self_sized].copy(),
            np.frombuffer(notes.candidates[: state["round"] + 1].tobytes(), records.CANDIDATE),
        )
        ids = graph.ids_of(rows[: size + NEAR_MISSES])
        cluster = Cluster(
            nodes=ids[:size],
            scores=expit(notes.values[:size]) if self_sized else notes.values[:size].copy(),
            conductance=float(state["conductance"]),
            near_misses=ids[size:],
            n_read=len(nodes),
            found=dense or labelled,
            evidence=self._evidence(dense, labelled, size, int(best["size"])),
            strength=float(dense * best["edges"] + labelled * best["labels"]),
            _explored=explored,
        )
        is_small = len(notes.order) <= SPARE_NODES and len(notes.ties) <= SPARE_EDGES
        if is_small and len(_spare_notes) < MOST_SPARES:
            _spare_notes.append(notes)
        del self.notes, self.state, self.solver
        return cluster

    def _judge_labels(self, members: np.ndarray, cut: np.void) -> None:
        """Note whether a sweep cut is flagged beyond chance. Only this needs the base rate."""
        state, nodes = self.state, self.solver.nodes
        background = self.background or self.scores.background(self.graph.n_nodes)
        state["base_rate"], state["n_sampled"] = background.rate, background.count
        scores = nodes["score"][members]
        count, total = float(np.sum(scores == scores)), float(np.nansum(scores))
        cut["labels"] = objective.label_evidence(state, count, total, 0)
        lesser = min(cut["labels"], objective.run_evidence(state, nodes))
        cut["labelled"] = lesser > objective.LABEL_EVIDENCE

    def _evidence(self, dense: bool, labelled: bool, size: int, whole: int) -> str:
        if not (dense or labelled):
            if self.solver.state["n_edges"] == 0:
                return "the seeds have no edges"
            return "a random graph with random labels could look the same"
        reasons = ["denser edges"] * dense + ["higher labels"] * labelled
        evidence = f"{' and '.join(reasons)} than chance would give"
        if whole > size:
            evidence = f"the best part of {whole:,} nodes with {evidence}"
        if not self.state["touches"]:
            evidence += ", but no edge joins it to a seed"
        return evidence


def overflowed(options: Options, seeds: np.ndarray, mass: float | None) -> Cluster:
    """Return what stands for a query in a batch, if its mass was too much: only the seeds."""
    query = Query(options, seeds, 0.0, NO_SCORES)
    query.run()
    why = f"mass {mass:g} is more than the nodes that it can reach will hold"
    cluster = replace(query.cluster(), scores=np.ones(len(seeds)))
    return replace(cluster, found=False, evidence=why, strength=0.0)


class _Prepared(NamedTuple):
    """What all queries on a graph share: its checked form, and the bytes of their first state."""

    graph: flow.Prepared
    state: np.ndarray


_prepared: WeakKeyDictionary[Graph, _Prepared] = WeakKeyDictionary()


def _prepare(graph: Graph) -> _Prepared:
    if (prepared := _prepared.get(graph)) is not None:
        return prepared
    matrix = graph.adjacency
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
        "epsilon": 1,
        "unscored": math.nan,
        "base_rate": 0.5,
        "n_sampled": 1,
    }
    prepared = _Prepared(flow.prepare(graph), state_bytes(records.STATE, **first))
    return _prepared.setdefault(graph, prepared)
