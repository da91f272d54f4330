"""Choosing a cluster's size: double the mass until a larger region shows nothing better.

Each doubling proposes challengers to the best candidate so far. With labels they are judged by the
scan statistic, and without by conductance. If the labels show no more than luck would, the
search starts again without them.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit

from noisygraph.cluster.evidence import LABEL_EVIDENCE, Background, label_evidence
from noisygraph.cluster.polish import Candidate, Polisher
from noisygraph.cluster.query import NEAR_MISSES, Query, Rounder, Search
from noisygraph.cluster.results import Cluster
from noisygraph.cluster.sweep import LARGEST_SHARE, Profile, sweep

_FIRST_MASS = 8.0  # times the seeds' volume
_SMALL_SUPPORT = 32  # Under this the mass is doubled twice, since a step is all overhead.
_GAIN, _PATIENCE = 1.05, 2  # Stop after this many doublings without this gain,
_LEAST_SUPPORT = 200  # but not before the support has this many nodes,
_LEAST_SUPPORT_IN_DOUBT = 2000  # or this many, if the best candidate is not convincing yet.
_LEAP = 1.5  # A challenger this many times larger than a knit candidate is suspect. What it adds
_ATTACHMENT = 0.08  # must be tied to that one this firmly, and more if that has stood long.

# The search finds lucky sets among random labels. Their scan statistic stays under this for each
# member, and labels that are 70% right give twice as much.
_LUCK = 0.12
_DILUTION = 0.25  # A leap may add as little as luck only if that is this share of the old rate.
_HINT = 1.5  # a scan statistic that proves nothing, but is worth following
_SOLID = 2 * LABEL_EVIDENCE  # the scan statistic of a clear cluster
_EXPLAINS = 1.25  # A whole cluster scans this much higher than any run of labels that led to it.

_LEAP_GAIN = 1.25  # Without labels, a leap must improve the conductance this much.
_DIP = 2.0  # A conductance that rises this much after a prefix marks that prefix as complete.


def start(rounder: Rounder) -> Search:
    """Return the search that the rounder's query asks for."""
    if rounder.query.mass is not None:
        return rounder.at_mass(rounder.query.mass)
    background = rounder.query.background()
    return (_LabelSearch(rounder, background) if background else _EdgeSearch(rounder)).run()


class _Doubling(ABC):
    """The loop that both searches share."""

    def __init__(self, rounder: Rounder) -> None:
        self.rounder, self.region = rounder, rounder.region
        self.polisher = Polisher(self.region, rounder.n_seeds, rounder.n_given)
        self.best = self.polisher.prefix(np.arange(rounder.n_seeds), rounder.n_seeds)
        self.idle = 0  # doublings since `best` gained

    @abstractmethod
    def consider(self, order: np.ndarray, profile: Profile) -> bool:
        """Challenge `best` with what a diffusion's ranking suggests. Return whether to stop."""

    @abstractmethod
    def conclude(self) -> Cluster | Query: ...

    def run(self) -> Search:
        rounder = self.rounder
        degrees = self.region.nodes["degree"][: rounder.n_seeds]
        if not degrees.any():
            return rounder.only_seeds(why="the seeds have no edges")
        first = min(_FIRST_MASS, max(2, rounder.graph.volume / degrees.sum() / 4))
        masses = poured = first * degrees
        while True:
            support, _ = rounder.with_seeds((yield masses))
            order, exhausted = self._fill(support, poured.sum())
            enough = len(order) >= max(4 * rounder.query.max_size, _LEAST_SUPPORT)
            if self.consider(order, sweep(self.region, order)) or exhausted or enough:
                return self.conclude()
            masses = poured * (3 if len(order) < _SMALL_SUPPORT else 1)
            poured = poured + masses

    def tired(self, idle: int, support: int, convincing: bool) -> bool:
        least = _LEAST_SUPPORT if convincing else _LEAST_SUPPORT_IN_DOUBT
        return idle >= _PATIENCE and support >= least

    def leaps(self, new: Candidate) -> bool:
        return self.best.knit and new.shape.size > _LEAP * self.best.shape.size

    def strays(self, new: Candidate) -> bool:
        """Tell whether `new` adds other clusters, which merely lie near `best`."""
        least = _ATTACHMENT * (1 + min(self.idle, _PATIENCE))
        return self.polisher.attachment(self.best, new) < least

    def ranked_others(self, size: int) -> np.ndarray:
        return self.polisher.ranking(self.best)[: 2 * size + NEAR_MISSES]

    def cluster(self, labelled: bool) -> Cluster:
        """Return `best` as a result. `labelled` tells whether the labels vouch for it."""
        rounder, best = self.rounder, self.best
        size = int(min(best.shape.size, rounder.query.max_size))
        order = np.concatenate([np.arange(rounder.n_seeds), self.ranked_others(size)])
        self.region.open(order)
        scores = expit(best.odds[order[:size]])
        scores[: rounder.n_seeds] = 1
        return rounder.result(order, scores, sweep(self.region, order), best.knit, labelled)

    def _fill(self, order: np.ndarray, mass: float) -> tuple[np.ndarray, bool]:
        """Return the nodes that `mass` fills, and whether they are all that the seeds can reach.

        When a whole component is full, its last nodes have potential 0 and are not in `order`.
        """
        size, n_given, degrees = self.region.size, self.rounder.n_given, self.region.nodes["degree"]
        if mass < degrees[: self.rounder.n_seeds].sum() + degrees[n_given:].sum():
            return order, False
        order = np.append(order, np.setdiff1d(np.arange(n_given, size), order))
        self.region.open(order)
        return order, self.region.size == size


class _LabelSearch(_Doubling):
    """Challengers are the polished sweep cut, and the polished set of high smoothed labels."""

    def __init__(self, rounder: Rounder, background: Background) -> None:
        super().__init__(rounder)
        self.background, self.polisher.rate = background, background.rate
        self.evidence = 0.0
        self.labelled = False  # whether the labels have shown more than chance
        self.quiet = 0  # doublings since `best` gained or unexplained labels turned up

    def consider(self, order: np.ndarray, profile: Profile) -> bool:
        polisher, old, before = self.polisher, self.best, self.evidence
        met = self.region.nodes[self.rounder.n_given :]
        self.evidence, polisher.dispersion = label_evidence(met, self.background)
        cut = order[: self.rounder.sweep_cut(profile)]
        new = max(polisher.from_edges(cut), polisher.from_labels(order), key=self._merit)
        if self._merit(new) > self._merit(old) and not self._overreaches(new):
            self.best = new

        beyond_luck = self._scan(new) - _LUCK * new.shape.size if new.knit else 0.0
        self.labelled |= max(self.evidence, beyond_luck) > LABEL_EVIDENCE
        explained = self.best.knit and self._scan(self.best) > _EXPLAINS * self.evidence
        self.idle = 0 if self.best.scan > _GAIN * old.scan else self.idle + 1
        rising = self.evidence > _GAIN * before and not explained
        self.quiet = 0 if rising else min(self.quiet + 1, self.idle)
        if not self.labelled:
            return len(order) >= _LEAST_SUPPORT_IN_DOUBT
        return self.tired(self.quiet, len(order), explained)

    def conclude(self) -> Cluster | Query:
        # The scan cannot tell a few stray members from none, and the block model can.
        tidy, size = self.polisher.from_edges(self.best.members), self.best.shape.size
        if _GAIN * tidy.scan > self.best.scan and size / _LEAP < tidy.shape.size <= size:
            self.best, size = tidy, tidy.shape.size
        grown = self.rounder.n_seeds < size < self.rounder.graph.n_nodes
        if grown and self.labelled:
            return self.cluster(labelled=True)
        # A small cluster has too few labels to prove anything, but they may still outline it best.
        hinted = grown and self._scan(self.best) > max(_HINT, _LUCK * size - _HINT)
        return self.rounder.without_labels(self.cluster(labelled=False) if hinted else None)

    def _scan(self, candidate: Candidate) -> float:
        return candidate.scan / self.polisher.dispersion

    def _solid(self, candidate: Candidate) -> bool:
        return candidate.knit and self._scan(candidate) > _SOLID

    def _merit(self, candidate: Candidate) -> tuple[bool, float]:
        """Prefer a clear cluster, then a high scan. Only the cut shows loosely tied members."""
        _, volume, cut, _ = candidate.shape
        return self._solid(candidate), candidate.scan * max(1 - cut / volume, 0) ** 0.5

    def _overreaches(self, new: Candidate) -> bool:
        """Tell whether `new` outscores `best` only by taking in luck, or other clusters."""
        if not self.leaps(new):
            return False
        scan, size = self._scan(self.best), self.best.shape.size
        added = (self._scan(new) - scan) / (new.shape.size - size)
        dilutes = added < min(_LUCK, _DILUTION * scan / size)
        return dilutes or (self._solid(self.best) and self.strays(new))


class _EdgeSearch(_Doubling):
    """Challengers are the sweep cut, as it is and polished."""

    def consider(self, order: np.ndarray, profile: Profile) -> bool:
        rounder, polisher = self.rounder, self.polisher
        # In a chain of clusters conductance falls with each one added, so stop at the first.
        dip = profile.first_dip(rounder.n_seeds, rounder.most(order), _DIP)
        if dip and (complete := polisher.prefix(order, dip)).knit:
            self.best = complete
            return True
        size = rounder.sweep_cut(profile)
        new = max(polisher.from_edges(order[:size]), polisher.prefix(order, size), key=self._merit)
        before, after = self._merit(self.best), self._merit(new)
        suspect = self.leaps(new) and (after[2] < _LEAP_GAIN * before[2] or self.strays(new))
        gained = False
        if after > before and not suspect:
            self.best, gained = new, after[2] > _GAIN * before[2]
        self.idle = 0 if gained else self.idle + 1
        return self.tired(self.idle, len(order), self.best.knit)

    def conclude(self) -> Cluster:
        rounder = self.rounder
        if self.best.knit:
            return rounder.after_earlier(self.cluster(labelled=False))
        return rounder.after_earlier(rounder.only_seeds(self.ranked_others(rounder.n_seeds)))

    def _merit(self, candidate: Candidate) -> tuple[bool, bool, float]:
        """Prefer a set beyond chance, then one that fits, then a cut far under that of chance."""
        size, volume, cut, _ = candidate.shape
        share = volume / self.rounder.graph.volume
        ratio = (1 - share) / max(cut / volume, 1e-9) if share <= LARGEST_SHARE else 0.0
        return candidate.knit, size <= self.rounder.query.max_size, ratio
