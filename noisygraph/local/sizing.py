"""Choosing a cluster's size: double the mass until a larger region shows nothing better.

Each doubling proposes the polished sweep cut, and the polished set of nodes whose smoothed label
stands out. Two champions are kept. One has the best scan statistic of the labels, and is the answer
once the labels have shown evidence. The other has the best conductance, and is the answer if there
are no labels or they are no better than chance.
"""

import numpy as np
from scipy.special import expit

from noisygraph.local.evidence import LABEL_EVIDENCE, label_evidence
from noisygraph.local.polish import Candidate, Polisher
from noisygraph.local.query import NEAR_MISSES, Rounder, Search
from noisygraph.local.results import Cluster
from noisygraph.local.sweep import LARGEST_SHARE, Profile, sweep

_FIRST_MASS = 8.0  # times the seeds' volume
_SMALL_SUPPORT = 32  # Under this the mass is doubled twice, since a step is all overhead.
_GAIN, _PATIENCE = 1.05, 2  # Stop after this many doublings without this gain,
_LEAST_SUPPORT = 200  # but not before the support has this many nodes,
_LEAST_SUPPORT_IN_DOUBT = 2000  # or this many, if the champion is not convincing yet.

# The search finds lucky sets among random labels. Their scan statistic stays under this for each
# member; labels that are 70% right give twice as much.
_LUCK = 0.12
_DILUTION = (
    0.25  # Added members may be as weak as luck only if they have this share of the rest's scan.
)
_SOLID = 2 * LABEL_EVIDENCE  # the scan statistic of a champion that is clearly a cluster
_EXPLAINS = 1.25  # A whole cluster scans this much higher than any run of labels that led to it.
_LEAP = 1.5  # A challenger this many times larger than a sound champion must also
_ATTACHMENT = 0.08  # take up this share of the champion's cut, and more if that has stood long,
_LEAP_GAIN = 1.25  # and by conductance alone, be this much better.
_DIP = 3.0  # A conductance that rises this much after a prefix marks that prefix as complete.


class SizeSearch:
    """The state of one search. `run` is the generator that `query` describes."""

    def __init__(self, rounder: Rounder) -> None:
        self.rounder, self.region = rounder, rounder.region
        self.background = rounder.query.background()
        self.polisher = Polisher(self.region, rounder.n_seeds, rounder.n_given)
        seeds = np.arange(rounder.n_seeds)
        self.by_labels = self.by_edges = self.polisher.prefix(seeds, len(seeds))
        self.standing = 0  # doublings since `by_labels` gained
        self.idle_labels = self.idle_edges = 0  # doublings since the labels, or edges, showed more
        self.evidence = 0.0
        self.labelled = False  # whether the labels have shown evidence
        self.complete = False  # whether `by_edges` is a dip too sharp to look beyond

    def run(self) -> Search:
        rounder, total = self.rounder, self.rounder.graph.volume
        degrees = self.region.nodes["degree"][: rounder.n_seeds]
        if not degrees.any():
            return rounder.only_seeds(why="the seeds have no edges")
        masses = degrees * min(_FIRST_MASS, max(2, total / degrees.sum() / 4))
        poured = masses
        while True:
            order, _ = rounder.with_seeds((yield masses))
            small, exhausted = len(order) < _SMALL_SUPPORT, self._exhausted(poured.sum())
            self._consider(order)
            if exhausted or self._done(len(order)):
                return self._result()
            masses = poured * (3 if small else 1)
            poured = poured + masses

    def _consider(self, order: np.ndarray) -> None:
        polisher, evidence = self.polisher, 0.0
        profile = sweep(self.region, order)
        if self.background:
            met = self.region.nodes[self.rounder.n_given :]
            evidence, polisher.dispersion = label_evidence(met, self.background)
            polisher.rate = self.background.rate
        size = self.rounder.sweep_cut(profile)
        polished = polisher.from_edges(order[:size])
        if self.background:
            challenger = max(polished, polisher.from_labels(order), key=self._by_labels)
            self._challenge_labels(challenger, evidence)
        self.idle_edges += 1
        if not (self.labelled or self.complete):
            self._challenge_edges(max(polished, polisher.prefix(order, size), key=self._by_edges))
            self._look_for_dip(order, profile)

    def _scan(self, candidate: Candidate) -> float:
        return candidate.scan / self.polisher.dispersion

    def _solid(self, candidate: Candidate) -> bool:
        return candidate.knit and self._scan(candidate) > _SOLID

    def _by_labels(self, candidate: Candidate) -> tuple[bool, float]:
        """Prefer a clear cluster, then a high scan. Only the cut shows loosely tied members."""
        _, volume, cut, _ = candidate.shape
        return self._solid(candidate), candidate.scan * max(1 - cut / volume, 0) ** 0.5

    def _by_edges(self, candidate: Candidate) -> tuple[bool, bool, float]:
        """Prefer a set beyond chance, then one that fits, then a cut far under that of chance."""
        size, volume, cut, _ = candidate.shape
        share = volume / self.rounder.graph.volume
        ratio = (1 - share) / max(cut / volume, 1e-9) if share <= LARGEST_SHARE else 0.0
        return candidate.knit, size <= self.rounder.query.max_size, ratio

    def _challenge_labels(self, new: Candidate, evidence: float) -> None:
        old = self.by_labels
        if self._by_labels(new) > self._by_labels(old) and not self._overreaches(old, new):
            self.by_labels = new
        beyond_luck = self._scan(new) - _LUCK * new.shape.size if new.knit else 0.0
        self.labelled |= max(evidence, beyond_luck) > LABEL_EVIDENCE
        rising, self.evidence = evidence > _GAIN * self.evidence, evidence
        self.standing = 0 if self.by_labels.scan > _GAIN * old.scan else self.standing + 1
        unexplained = rising and not self._explained()
        self.idle_labels = 0 if unexplained else min(self.idle_labels + 1, self.standing)

    def _challenge_edges(self, new: Candidate) -> None:
        old = self.by_edges
        before, after = self._by_edges(old), self._by_edges(new)
        if after <= before:
            return
        doubtful = old.knit and self._leaps(old, new)
        if doubtful and (after[2] < _LEAP_GAIN * before[2] or self._strays(old, new, 0)):
            return
        self.by_edges = new
        if after[2] > _GAIN * before[2]:
            self.idle_edges = 0

    def _look_for_dip(self, order: np.ndarray, profile: Profile) -> None:
        """In a chain of clusters conductance falls with each one added, so stop at the first."""
        if size := profile.first_dip(self.rounder.n_seeds, self.rounder.most(order), _DIP):
            dip = self.polisher.prefix(order, size)
            if dip.knit:
                self.by_edges, self.complete = dip, True

    def _leaps(self, old: Candidate, new: Candidate) -> bool:
        return new.shape.size > _LEAP * old.shape.size

    def _overreaches(self, old: Candidate, new: Candidate) -> bool:
        """Tell whether `new` outscores `old` only by taking in luck, or other clusters."""
        if not (old.knit and self._leaps(old, new)):
            return False
        added = (self._scan(new) - self._scan(old)) / (new.shape.size - old.shape.size)
        if added < min(_LUCK, _DILUTION * self._scan(old) / old.shape.size):
            return True
        return self._solid(old) and self._strays(old, new, self.standing)

    def _strays(self, old: Candidate, new: Candidate, idle: int) -> bool:
        """Tell whether `new` adds other clusters, which merely lie near `old`."""
        return self.polisher.attachment(old, new) < _ATTACHMENT * (1 + min(idle, _PATIENCE))

    def _explained(self) -> bool:
        return self.by_labels.knit and self._scan(self.by_labels) > _EXPLAINS * self.evidence

    def _done(self, support: int) -> bool:
        if support >= max(4 * self.rounder.query.max_size, _LEAST_SUPPORT):
            return True
        if self.labelled:
            idle, convincing = self.idle_labels, self._explained()
        elif self.background:  # The labels may yet show something.
            idle, convincing = self.idle_edges, False
        elif self.complete:
            return True
        else:
            idle, convincing = self.idle_edges, self.by_edges.knit
        least = _LEAST_SUPPORT if convincing else _LEAST_SUPPORT_IN_DOUBT
        return idle >= _PATIENCE and support >= least

    def _exhausted(self, mass: float) -> bool:
        """Tell whether `mass` fills all that the seeds can reach."""
        if mass >= self.rounder.graph.volume:
            return True
        reached = self.region.nodes[self.rounder.n_given :]
        return mass >= reached["degree"].sum() and bool((reached["start"] >= 0).all())

    def _result(self) -> Cluster:
        rounder = self.rounder
        best = self.by_labels if self.labelled else self.by_edges
        if best.shape.size == rounder.n_seeds:
            best = self.by_edges
        size = int(min(best.shape.size, rounder.query.max_size))
        others = self.polisher.ranking(best)[: 2 * size + NEAR_MISSES]
        labelled = self.labelled and best is self.by_labels and best.scan > 0
        if not (best.knit or labelled):
            return rounder.only_seeds(others)
        order = np.concatenate([np.arange(rounder.n_seeds), others])
        self.region.open(order)
        scores = expit(best.odds[order[:size]])
        scores[: rounder.n_seeds] = 1
        return rounder.result(order, scores, sweep(self.region, order), best.knit, labelled)
