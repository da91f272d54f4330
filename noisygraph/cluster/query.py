"""A checked request, and the steps from a diffusion's ranking to its result.

A search is a generator. It yields the masses to add at the seeds, is sent the ranking that the
diffusion then gives, and returns the cluster, or else another query to run in its place. So one
search serves every solver, and a block of searches can share one.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from noisygraph.cluster.evidence import LABEL_EVIDENCE, Background, is_knit, label_evidence
from noisygraph.cluster.labels import NO_LABELS
from noisygraph.cluster.region import Problem, Ranking, Region
from noisygraph.cluster.results import Cluster
from noisygraph.cluster.sweep import Profile, measure, sweep

NEAR_MISSES = 20
# Rounding needs only the order of the potentials, so a node may end this far over its sink.
TOLERANCE = 0.05


@dataclass(frozen=True)
class Query:
    """One request. `seeds` and `outside` are distinct rows of the graph.

    A second try holds, in `earlier`, the first one's guess and the rows that it met.
    """

    problem: Problem
    seeds: np.ndarray
    outside: np.ndarray
    mass: float | None = None
    max_size: float = math.inf
    by_support: bool = False
    base_rate: float | None = None
    earlier: tuple[Cluster | None, np.ndarray] | None = None

    def background(self) -> Background | None:
        """Return what the labels are like over the whole graph, if there are any."""
        if self.problem.labels is NO_LABELS:
            return None
        if self.base_rate is not None:
            return Background(self.base_rate, math.inf)
        return Background.sampled(self.problem.graph, self.problem.labels)


Search = Generator[np.ndarray, Ranking, Cluster | Query]


class Rounder:
    """A query at work. Its region starts with the seeds, as members, and then the outsiders."""

    def __init__(self, query: Query) -> None:
        self.query, self.graph = query, query.problem.graph
        self.n_seeds = len(query.seeds)
        self.n_given = self.n_seeds + len(query.outside)
        scores = (np.arange(self.n_given) < self.n_seeds).astype(float)
        self.region = Region(query.problem, np.concatenate([query.seeds, query.outside]), scores)
        self.region.open(np.arange(self.n_seeds))

    def at_mass(self, mass: float) -> Search:
        """Round one diffusion, whose mass the seeds share in proportion to their sinks."""
        query, region = self.query, self.region
        sinks = region.nodes["sink"][: self.n_seeds]
        shares = sinks if sinks.any() else np.ones(self.n_seeds)
        order, values = self.with_seeds((yield mass * (shares / shares.sum())))
        profile = sweep(region, order)
        size = self.most(order) if query.by_support else self.sweep_cut(profile)
        knit, labelled = is_knit(self.graph, measure(region, order[:size]), self.n_seeds), False
        if not knit and size < self.graph.n_nodes and (background := query.background()):
            labelled = label_evidence(region.nodes[self.n_given :], background)[0] > LABEL_EVIDENCE
        return self.result(order, values[:size].copy(), profile, knit, labelled)

    def with_seeds(self, ranking: Ranking) -> Ranking:
        """Put the seeds first, with values no lower than the rest, and drop the outsiders."""
        order, values = ranking
        if self.n_given == 1 and len(order) and order[0] == 0:
            return ranking
        rest, seeded = order >= self.n_given, order < self.n_seeds
        own = np.zeros(self.n_seeds)
        own[order[seeded]] = values[seeded]
        first = np.argsort(-own, kind="stable")
        own = np.maximum(own[first], values[rest].max(initial=0))
        return np.concatenate([first, order[rest]]), np.concatenate([own, values[rest]])

    def most(self, ranked: np.ndarray) -> int:
        """Return the length of the longest prefix that may be returned."""
        return int(min(len(ranked), self.query.max_size))

    def sweep_cut(self, profile: Profile) -> int:
        """Return the size of the best prefix."""
        return profile.best(self.n_seeds, self.most(profile.volumes), self.graph.volume)

    def result(
        self, order: np.ndarray, scores: np.ndarray, profile: Profile, knit: bool, labelled: bool
    ) -> Cluster:
        """Return the cluster of the first nodes of `order`, one for each of `scores`."""
        size = len(scores)
        reasons = ["denser edges"] * knit + ["higher labels"] * labelled
        evidence = "a random graph with random labels could look the same"
        if reasons:
            evidence = f"{' and '.join(reasons)} than chance would give"
        if reasons and size > self.n_seeds and not self._touches(order[self.n_seeds : size]):
            evidence += ", but no edge joins it to a seed"
        ids = self.graph.ids_of(self.region.nodes["row"][order[: size + NEAR_MISSES]])
        return Cluster(
            nodes=ids[:size],
            scores=scores,
            conductance=float(profile.conductances[size - 1]),
            near_misses=ids[size:],
            profile=profile,
            n_read=self.region.size,
            found=bool(reasons),
            evidence=evidence,
        )

    def only_seeds(self, others: np.ndarray | None = None, why: str | None = None) -> Cluster:
        """Return the result that says there is no cluster, with `others` as its near misses."""
        order = np.arange(self.n_seeds)
        if others is not None:
            order = np.concatenate([order, others])
        self.region.open(order)
        profile = sweep(self.region, order)
        cluster = self.result(order, np.ones(self.n_seeds), profile, knit=False, labelled=False)
        return replace(cluster, evidence=why or cluster.evidence)

    def without_labels(self, guess: Cluster | None) -> Query:
        """Return the query that tries again without labels, with `guess` to compare against."""
        query = self.query
        epsilon = query.problem.epsilon if len(query.outside) else 1.0
        problem = replace(query.problem, labels=NO_LABELS, epsilon=epsilon)
        return replace(query, problem=problem, earlier=(guess, self.region.nodes["row"].copy()))

    def after_earlier(self, cluster: Cluster) -> Cluster:
        """Choose between `cluster` and any earlier guess, and count the reads of both tries.

        The guess wins unless it keeps under half as much of its volume inside, as a lucky
        fragment of `cluster` would.
        """
        if self.query.earlier is None:
            return cluster
        guess, rows = self.query.earlier
        if guess and cluster.found and 1 - guess.conductance > (1 - cluster.conductance) / 2:
            evidence = "denser edges around the seeds than chance would give"
            cluster = replace(guess, found=True, evidence=evidence)
        elif guess and guess.found and not cluster.found:
            cluster = guess
        new = ~np.isin(self.region.nodes["row"], rows, kind="sort")
        return replace(cluster, n_read=len(rows) + int(new.sum()))

    def _touches(self, members: np.ndarray) -> bool:
        inside, edges = np.zeros(self.region.size, bool), self.region.edges
        inside[members] = True
        seeds = self.region.nodes[["start", "stop"]][: self.n_seeds].tolist()
        return any(inside[edges["head"][start:stop]].any() for start, stop in seeds)
