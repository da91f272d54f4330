"""A query: a diffusion from some seeds, and then a sweep of it or the chances of membership."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from noisygraph import flow
from noisygraph.backends.jit import compiler
from noisygraph.cluster import evidence, rounding
from noisygraph.cluster.evidence import EDGE_EVIDENCE, LABEL_EVIDENCE, Significance, Totals
from noisygraph.cluster.labels import NO_SCORES, Background, Scores
from noisygraph.cluster.membership import Membership
from noisygraph.cluster.options import Options
from noisygraph.cluster.results import Cluster, Explored
from noisygraph.data.graph import Graph
from noisygraph.flow.region import ScoreError

NEAR_MISSES = 20
# Rounding needs only the order of the potentials. So a node may end this far over its sink, and a
# solve ends once only the share `slack` of the mass is misplaced. A self-sized query affords more.
TOLERANCE, _SLACK, _SELF_SIZED_SLACK = 0.05, 0.02, 0.2
TELEPORT = 0.05
# A node pushes while its residual is over this share of its degree. With mass 2 vol(K), that is
# the customary tolerance of 1 / (10 vol(K)).
PUSH_THRESHOLD = 0.2
# For each edge of a seed, a self-sized query pours enough to fill an average node, and this much.
_SPARE_MASS = 10.0
_LEAST_REACH = 200  # nodes, which even the smallest `max_size` lets a query open
_MANY_LABELS = 2000  # met nodes, among which useful labels would have shown
_NO_LABELS = Background.of_flags(0.5)

_prepared: WeakKeyDictionary[Graph, tuple[flow.Prepared, Totals]] = WeakKeyDictionary()


class Query:
    """One query, from the distinct rows `seeds`. Without a mass it is self-sized.

    Call `diffuse`, or `adopt` a device's potentials, and then `cluster`. The solver's region has
    the seeds as its first nodes, and the known outsiders up to `n_given`.
    """

    def __init__(
        self,
        options: Options,
        seeds: ndarray,
        mass: float | None,
        scores: Scores,
        background: Background | None = None,
    ) -> None:
        self.options, self.scores, self._background = options, scores, background
        self.graph, self.seeds, self.mass = options.graph, seeds, mass
        self.n_seeds = len(seeds)
        self.n_given = len(seeds) + len(options.outside)
        self.slack = _SELF_SIZED_SLACK if mass is None else _SLACK
        if (known := _prepared.get(self.graph)) is None:
            known = _prepared[self.graph] = flow.prepare(self.graph), Totals.of(self.graph)
        prepared, self.totals = known
        weighting = options.weighting(scores)
        weighting.update(epsilon=options.epsilon, inside=seeds, outside=options.outside)
        self.solver: flow.Diffusion | flow.PageRank
        if options.pagerank:
            self.solver = flow.PageRank(prepared, teleport=TELEPORT, **weighting)
            self.solver.set_tolerance(PUSH_THRESHOLD)
        else:
            self.solver = flow.Diffusion(prepared, **weighting)
            self.solver.set_tolerance(TOLERANCE, slack=self.slack)
        if mass is None:
            self.solver.explore()

    @property
    def background(self) -> Background:
        """The labels over the whole graph. A query with a mass samples them only if it must."""
        if self._background is None:
            is_blank, n_nodes = self.scores is NO_SCORES, self.graph.n_nodes
            self._background = _NO_LABELS if is_blank else self.scores.background(n_nodes)
        return self._background

    def run(self) -> Cluster:
        """Do all of it on this thread."""
        try:
            self.diffuse()
            return self.cluster()
        except ScoreError as error:
            self.scores.raw(np.array([error.row]))  # Its error names the node and the label.
            raise

    def masses(self) -> ndarray:
        """Return each seed's mass. A given mass is shared by the seeds' sinks."""
        if self.mass is None:
            return (self.totals.mean_count + _SPARE_MASS) * self.graph.stored.counts(self.seeds)
        if self.n_seeds == 1:
            return np.array([self.mass])
        self.solver.open(range(self.n_seeds))
        sinks = self.solver.nodes["sink"][: self.n_seeds]
        total = sinks.cumsum()[-1]
        return self.mass * (sinks / total if total > 0 else np.full(len(sinks), 1 / len(sinks)))

    def diffuse(self) -> None:
        self.solver.pour_at(np.arange(self.n_seeds), self.masses())
        self.solver.advance()

    def adopt(self, potentials: ndarray) -> None:
        """Take a potential for each row of the graph, and open the nodes that have one."""
        solver = self.solver
        while True:
            nodes = solver.nodes
            x = solver.memory.potentials[: len(nodes)] = potentials[nodes["row"]]
            closed = np.flatnonzero((x > 0) & (nodes["stop"] == 0) & (nodes["count"] > 0))
            if not len(closed):
                return
            solver.open(closed)

    def membership(self) -> Membership:
        """Return the chances of membership after the diffusion, before their first step."""
        solver, scores, totals = self.solver, self.scores, self.totals
        potentials = solver.memory.potentials[self.n_given : solver.size]
        given = {
            "n_seeds": self.n_seeds,
            "n_given": self.n_given,
            "n_nodes": totals.n_nodes,
            "n_entries": totals.n_entries,
            "is_weighted": totals.is_weighted,
            "top_potential": potentials.max(initial=1e-300),
            "unscored": scores.unscored,
            "base_rate": self.background.rate,
            "spread": self.background.spread,
        }
        if scores is not NO_SCORES:
            own = scores.stretched(scores.raw(self.seeds)) - self.background.rate
            given["seed_excess"] = own[own == own].sum() / self.n_seeds
            given.update(has_labels=1, low=scores.low, high=scores.high)
        most_nodes = max(4 * self.options.max_size, _LEAST_REACH)
        return Membership(solver, most_nodes * totals.mean_count, given)

    def cluster(self) -> Cluster:
        """Round the diffusion, and judge the result."""
        if self.mass is not None:
            return self._swept()
        cluster = self._self_sized()
        if self._labels_look_random():  # They may have led the search astray, so try without.
            plain = Query(self.options, self.seeds, None, NO_SCORES).run()
            return max(cluster, plain, key=lambda each: each.found * each.scores.mean())
        return cluster

    def _labels_look_random(self) -> bool:
        """Tell whether the search has read many labels, and no run of them is beyond chance."""
        if self.scores is NO_SCORES or self.solver.size < _MANY_LABELS:
            return False
        return not self._run_evidence() > LABEL_EVIDENCE

    def _swept(self) -> Cluster:
        order, values = rounding.rank_support(self.solver, self.n_seeds, self.n_given)
        size = int(min(len(order), self.options.max_size))
        if not self.options.by_support:
            size = rounding.best_prefix(self.solver, order[:size], self.n_seeds)
        members = order[:size]
        edges, conductance = evidence.check_edges(self.solver, members, self.n_seeds, self.totals)
        needs_labels = not edges > EDGE_EVIDENCE and size < self.graph.n_nodes
        labels = self._label_evidence(members, edges) if needs_labels else 0.0
        significance = Significance.of(edges, labels)
        why = significance.words
        if significance.found and not self._touches_seeds(members):
            why += ", but no edge joins it to a seed"
        return self._result(order, size, values, conductance, significance, why)

    def _self_sized(self) -> Cluster:
        solver, n_seeds = self.solver, self.n_seeds
        has_edges = solver.state["n_edges"] > 0
        chances = self.membership().settle() if has_edges else np.ones(solver.size, np.float32)
        whole = rounding.best_set(solver, chances, n_seeds, self.n_given)
        edges, conductance = evidence.check_edges(solver, whole, n_seeds, self.totals)
        significance = Significance.of(edges, self._label_evidence(whole, edges))
        if not significance.found and len(whole) > n_seeds:
            significance = self._judge_core(whole)
        size = int(min(len(whole), self.options.max_size)) if significance.found else n_seeds
        members, why = whole[:size], significance.words
        if size < len(whole):
            _, conductance = evidence.check_edges(solver, members, n_seeds, self.totals)
            why = f"the best part of {len(whole):,} nodes with {why}" if significance.found else why
        is_other = np.arange(len(chances)) >= self.n_given
        is_other[members] = False
        parts = [rounding.by_falling(chances, part) for part in (members, is_other.nonzero()[0])]
        order = np.concatenate(parts)[: 2 * size + NEAR_MISSES]
        return self._result(order, size, chances, conductance, significance, why)

    def _label_evidence(self, members: ndarray, edges: float) -> float:
        """Return the evidence from the members' labels, given that from their `edges`.

        Labels helped to choose the members. So they prove nothing alone, unless some run of them
        is beyond chance too.
        """
        if self.scores is NO_SCORES:
            return 0.0
        scores = self.solver.nodes["score"]
        ratio = evidence.label_evidence(scores[members[self.n_seeds :]], self.background.rate)
        if ratio <= LABEL_EVIDENCE or edges > EDGE_EVIDENCE:
            return ratio
        return ratio if self._run_evidence() > LABEL_EVIDENCE else 0.0

    def _run_evidence(self) -> float:
        return evidence.run_evidence(self.solver.nodes["score"][self.n_given :], self.background)

    def _judge_core(self, members: ndarray) -> Significance:
        """Judge a set whose fringe may hide its evidence: by its first nodes, or at the seeds.

        The count of sets that `check_edges` takes off also covers those that labels chose, so the
        evidence from edges and from labels adds up.
        """
        solver, size = self.solver, len(members)
        while size > self.n_seeds:
            edges, _ = evidence.check_edges(solver, members[:size], self.n_seeds, self.totals)
            if edges > EDGE_EVIDENCE:
                return Significance.of(edges)
            scores = solver.nodes["score"][members[self.n_seeds : size]]
            both = edges + evidence.label_evidence(scores, self.background.rate)
            if both > EDGE_EVIDENCE:
                return Significance(both, ("denser edges", "higher labels"))
            size = size * 3 // 4
        return Significance.of(evidence.closure_evidence(solver, self.n_seeds, self.totals))

    def _touches_seeds(self, members: ndarray) -> bool:
        """Tell whether any other member is a seed's neighbour. Those were the first to be met."""
        memory, n_seeds = self.solver.memory, self.n_seeds
        n_edges = max(memory.nodes["stop"][:n_seeds].tolist())
        last = max(memory.edges["head"][:n_edges].tolist(), default=0)
        return len(members) == n_seeds or any(i <= last for i in members[n_seeds:].flat)

    def _result(
        self,
        order: ndarray,
        size: int,
        values: ndarray,
        conductance: float,
        significance: Significance,
        why: str,
    ) -> Cluster:
        """Return the cluster of the first `size` nodes of `order`."""
        nodes, members, labels = self.solver.nodes, order[:size], None
        rows = nodes["row"][order].astype(int)
        opened = np.empty(len(nodes), np.int64)
        opened = opened[: _list_open(nodes, opened)].copy()
        if self.options.labels is not None:
            labels = self.options.labels.values(rows[:size])
        elif self.scores is not NO_SCORES:
            labels = nodes["score"][members]
        outside = self.options.outside if self.mass is None else None
        explored = Explored(
            self.graph, rows, size, self.n_seeds, labels, opened, significance.found, outside
        )
        ids = self.graph.ids_of(rows[: size + NEAR_MISSES])
        return Cluster(
            nodes=ids[:size],
            scores=values[members].astype(float),
            conductance=conductance,
            near_misses=ids[size:],
            n_read=len(nodes),
            found=significance.found,
            evidence=why if len(opened) else "the seeds have no edges",
            strength=significance.strength,
            _explored=explored,
        )


@compiler(allocates=False)
def _list_open(nodes: ndarray, rows: ndarray) -> int:
    """Put the open nodes' rows at the start of `rows`, and return their number."""
    count = 0
    for i in range(len(nodes)):
        rows[count] = nodes[i].row
        count += nodes[i].stop > 0
    return count


def overflowed(options: Options, seeds: ndarray, mass: float | None) -> Cluster:
    """Return what stands for a query in a batch, if its mass was too much: only the seeds."""
    cluster = Query(options, seeds, 0.0, NO_SCORES).run()
    why = f"mass {mass:g} is more than the nodes that it can reach will hold"
    return replace(cluster, scores=np.ones(len(seeds)), found=False, evidence=why, strength=0.0)
