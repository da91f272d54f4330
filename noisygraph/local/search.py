"""From diffusions to a cluster: at a given mass, or by doubling the mass until the cluster is done.

A search is a generator. It yields the masses to add at the seeds, is sent the ranking that the
diffusion then gives, and returns the cluster. So one search serves every solver, and a block of
searches can share one.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from noisygraph.local.evidence import LABEL_EVIDENCE, Background, edge_evidence, label_evidence
from noisygraph.local.labels import NO_LABELS
from noisygraph.local.polish import Candidate, Polisher
from noisygraph.local.region import Problem, Ranking, Region
from noisygraph.local.results import Cluster
from noisygraph.local.sweep import LARGEST_SHARE, Profile, sweep

Search = Generator[np.ndarray, Ranking, Cluster]

_NEAR_MISSES = 20
_FIRST_MASS = 8.0  # times the seeds' volume
_GAIN, _PATIENCE = 1.05, 2  # Stop after this many doublings without this gain,
_LEAST_SUPPORT = 200  # but not before the support has this many nodes,
_LEAST_FRUITLESS_SUPPORT = 2000  # or this many, if there is no evidence of a cluster yet.
_DIP = 3.0
_EXG = 1.0


@dataclass(frozen=True)
class Query:
    """One validated request. `seeds` and `outside` are distinct rows of the graph."""

    problem: Problem
    seeds: np.ndarray
    outside: np.ndarray
    mass: float | None = None
    max_size: float = math.inf
    by_support: bool = False
    base_rate: float | None = None

    def region(self) -> Region:
        """Return a new region that starts with the seeds, as members, and then `outside`."""
        scores = np.repeat([1.0, 0.0], [len(self.seeds), len(self.outside)])
        return Region(self.problem, np.concatenate([self.seeds, self.outside]), scores)

    def search(self, region: Region) -> Search:
        """Start the search, in a region from `region()`."""
        rounder = _Rounder(self, region)
        return _SizeSearch(rounder).run() if self.mass is None else rounder.at_mass(self.mass)

    def overflowed(self) -> Cluster:
        """Return what stands for this query in a batch, if its mass was too much."""
        why = f"mass {self.mass:g} is more than the nodes that it can reach will hold"
        return _Rounder(self, self.region()).only_seeds(np.empty(0, np.int64), why)


class _Rounder:
    """The steps from a ranking to a result."""

    def __init__(self, query: Query, region: Region) -> None:
        self.query, self.region, self.graph = query, region, region.graph
        self.n_seeds = len(query.seeds)
        self.n_given = self.n_seeds + len(query.outside)
        self.polisher = Polisher(region, self.n_seeds, self.n_given)
        self.max_volume = LARGEST_SHARE * self.graph.volume

    def at_mass(self, mass: float) -> Search:
        sinks = self.region.nodes["sink"][: self.n_seeds]
        shares = sinks if sinks.any() else np.ones(self.n_seeds)
        order, values = self.with_seeds((yield mass * (shares / shares.sum())))
        profile = sweep(self.region, order)
        size = self.most(order) if self.query.by_support else self.sweep_cut(order, profile)
        knit = self.knit(self.polisher.measure(self.polisher.prefix(order[:size], size)))
        labelled = knit <= 0 and self.weigh_labels(self.background())
        return self.result(order, values, profile, size, knit > 0, labelled)

    def with_seeds(self, ranking: Ranking) -> Ranking:
        """Put the seeds first, with values no lower than the rest, and drop the known outsiders."""
        order, values = ranking
        if self.n_given == 1 and len(order) and order[0] == 0:
            return ranking
        rest, seeded = order >= self.n_given, order < self.n_seeds
        own = np.zeros(self.n_seeds)
        own[order[seeded]] = values[seeded]
        first = np.argsort(-own, kind="stable")
        own = np.maximum(own[first], values[rest].max(initial=0))
        return np.concatenate([first, order[rest]]), np.concatenate([own, values[rest]])

    def most(self, order: np.ndarray) -> int:
        return int(min(len(order), self.query.max_size))

    def sweep_cut(self, order: np.ndarray, profile: Profile) -> int:
        """Return the best prefix that has a quarter of the volume. Tinier ones win by accident."""
        most = self.most(order)
        return profile.best(self.n_seeds, most, profile.volumes[most - 1] / 4, self.max_volume)

    def knit(self, candidate: Candidate) -> float:
        """Return the evidence of the edges. Above 0, a random graph would have no such set."""
        c = candidate
        if c.volume > self.max_volume:
            return -math.inf
        return edge_evidence(self.graph, c.size, self.n_seeds, c.volume, c.cut, c.unit)

    def background(self) -> Background | None:
        labels, rate = self.query.problem.labels, self.query.base_rate
        if labels is NO_LABELS:
            return None
        return (
            Background.sampled(self.graph, labels) if rate is None else Background(rate, math.inf)
        )

    def weigh_labels(self, background: Background | None) -> bool:
        """Tell whether the labels met so far stand out, and tell the polisher about them."""
        if background is None:
            return False
        evidence, dispersion = label_evidence(self.region.nodes[self.n_given :], background)
        self.polisher = replace(self.polisher, rate=background.rate, dispersion=dispersion)
        return evidence > LABEL_EVIDENCE

    def result(
        self,
        order: np.ndarray,
        scores: np.ndarray,
        profile: Profile,
        size: int,
        knit: bool,
        labelled: bool,
    ) -> Cluster:
        ids = self.graph.ids_of(self.region.nodes["row"][order[: size + _NEAR_MISSES]])
        reasons = ["its edges are denser"] * knit + [
            "the labels near the seeds are higher"
        ] * labelled
        why = f"{' and '.join(reasons)} than chance allows"
        return Cluster(
            nodes=ids[:size],
            scores=scores[:size].copy(),
            conductance=float(profile.conductances[size - 1]),
            near_misses=ids[size:],
            profile=profile,
            n_read=self.region.size,
            found=bool(reasons),
            evidence=why if reasons else "a random graph with random labels would look the same",
        )

    def only_seeds(self, others: np.ndarray, why: str | None = None) -> Cluster:
        order = np.concatenate([np.arange(self.n_seeds), others])
        profile = sweep(self.region, order)
        cluster = self.result(order, np.ones(self.n_seeds), profile, self.n_seeds, False, False)
        return replace(cluster, evidence=why or cluster.evidence)


class _SizeSearch:
    """Doubles the mass, and keeps the best candidate by the labels and the best by the edges."""

    def __init__(self, rounder: _Rounder) -> None:
        self.rounder, self.region = rounder, rounder.region
        self.background = rounder.background()
        self.labelled = False  # whether the labels have shown any evidence
        self.settled = False  # whether `by_edges` is a dip too sharp to look beyond
        seeds = np.arange(rounder.n_seeds)
        self.by_labels = self.by_edges = rounder.polisher.measure(
            rounder.polisher.prefix(seeds, len(seeds))
        )

    def run(self) -> Search:
        rounder = self.rounder
        degrees = self.region.nodes["degree"][: rounder.n_seeds].copy()
        if not degrees.any():
            return rounder.only_seeds(np.empty(0, np.int64), "the seeds have no edges")
        masses = degrees * min(_FIRST_MASS, max(2, rounder.graph.volume / degrees.sum() / 4))
        poured, idle_labels, idle_edges = np.zeros(len(masses)), 0, 0
        while True:
            order, _ = rounder.with_seeds((yield masses))
            masses = poured = poured + masses
            scan, merit = self.by_labels.scan, self._merit(self.by_edges)
            self._consider(order)
            idle_labels = 0 if self.by_labels.scan > _GAIN * scan else idle_labels + 1
            idle_edges = (
                0 if self._merit(self.by_edges) > (merit[0], _GAIN * merit[1]) else idle_edges + 1
            )
            exhausted = (
                len(order) + rounder.n_given >= self.region.size
                and (self.region.nodes["start"] >= 0).all()
            )
            if exhausted or poured.sum() >= 2 * rounder.graph.volume:
                break
            if self._done(len(order), idle_labels if self.labelled else idle_edges):
                break
        return self._result()

    def _consider(self, order: np.ndarray) -> None:
        rounder = self.rounder
        self.labelled |= rounder.weigh_labels(self.background)
        polisher, profile = rounder.polisher, sweep(self.region, order)
        cut = polisher.prefix(order, rounder.sweep_cut(order, profile))
        polished = polisher.from_edges(cut)
        if self.background is not None:
            candidates = (
                self.by_labels,
                replace(polished, scan=polished.scan * _EXG),
                polisher.from_labels(order),
            )
            self.by_labels = max(candidates, key=lambda candidate: candidate.scan)
        if self.labelled or self.settled:
            return
        self.by_edges = max(self.by_edges, polished, polisher.measure(cut), key=self._merit)
        if size := profile.first_dip(rounder.n_seeds, rounder.most(order), _DIP):
            dip = polisher.measure(polisher.prefix(order, size))
            if rounder.knit(dip) > 0:
                self.by_edges, self.settled = dip, True

    def _merit(self, candidate: Candidate) -> tuple[bool, float]:
        """Prefer a set that is beyond chance, and then one with a low normalised cut."""
        if (
            candidate.size > self.rounder.query.max_size
            or candidate.volume > self.rounder.max_volume
        ):
            return False, 0.0
        by_chance = candidate.volume * (1 - candidate.volume / self.rounder.graph.volume)
        return self.rounder.knit(candidate) > 0, by_chance / max(
            candidate.cut, 1e-9 * by_chance, 1e-300
        )

    def _done(self, support: int, idle: int) -> bool:
        if self.settled and self.background is None:
            return True
        if support >= max(4 * self.rounder.query.max_size, _LEAST_SUPPORT):
            return True
        found = self.labelled or (self.background is None and self._merit(self.by_edges)[0])
        return idle >= _PATIENCE and support >= (
            _LEAST_SUPPORT if found else _LEAST_FRUITLESS_SUPPORT
        )

    def _result(self) -> Cluster:
        rounder = self.rounder
        best = self.by_labels if self.labelled else self.by_edges
        others = np.arange(rounder.n_given, len(best.odds))
        others, _ = self.region.ranked(others, best.odds[others] + 999)
        size, knit = int(min(best.size, rounder.query.max_size)), rounder.knit(best) > 0
        others = others[: 2 * size + _NEAR_MISSES]
        labelled = self.labelled and best.size > rounder.n_seeds
        if not (knit or labelled):
            return rounder.only_seeds(others)
        order = np.concatenate([np.arange(rounder.n_seeds), others])
        scores = expit(best.odds[order])
        scores[: rounder.n_seeds] = 1
        return rounder.result(order, scores, sweep(self.region, order), size, knit, labelled)
