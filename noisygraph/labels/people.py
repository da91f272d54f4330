"""Experts that learn from people's votes, and are weighed on held-out votes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import betaincinv

from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks, private_rng, sample_rows
from noisygraph.data.labels import UNLABELLED
from noisygraph.labels.calibration import Hypotheses, Optimum, Prior, calibrate, maximise
from noisygraph.labels.experts import (
    Context,
    Expert,
    Neighbours,
    Spreading,
    TrainingLabels,
    score_all,
)
from noisygraph.labels.folds import copy_weights, deal_folds, without_one_sided
from noisygraph.labels.noise import Noise
from noisygraph.labels.predictor import RULED_OUT, Choice, Step, weighted_sum
from noisygraph.labels.training import fit_experts, sample_size
from noisygraph.labels.votes import Votes

_N_FOLDS = 5
_POSITIVES_FOLDS = 10  # Positives are few, so each fold should miss as few as it can.
# The coefficients before any label has judged them: with edges, where the experts that are not
# named start at 0; and without, where they are left out.
_USUAL_MIXES = (
    {"ridge": 0.6, "self-trained": 0.9, "own, self-trained": 0.3},
    {"own": 0.5, "own, self-trained": 0.8, "class sizes": 0.0},
)
# Positives are few and the rest are not all negative, so self-training draws their line badly.
_POSITIVES_MIXES = (
    {"ridge": 0.6, "spreading": 0.2, "plain spreading": 0.6, "class sizes": 1.0},
    {"own": 0.6, "class sizes": 1.0},
)
# The prior's deviation: of each coefficient, and of a machine's.
_SPREAD, _MACHINE_SPREAD = 0.12, 0.5
_LOOSE_SPREAD = 1.0  # of the one coefficient that a rare class needs to be large
_AS_GOOD_AS_MACHINES = 30  # people's labels for each class
# In nodes. A dozen coefficients gain nothing from more.
_MOST_HELD_OUT, _HELD_OUT_A_SOURCE = 20_000, 100


@dataclass(frozen=True)
class Ensemble:
    """Experts that learnt from `labels`, which are what the `votes` add up to.

    `mixes` has their coefficients for a node that labels spread to, for any other with edges, and
    for one without. They were weighed on the `scores` of `rows`, which stand for `weights` nodes.
    """

    experts: list[Expert]
    mixes: ndarray
    labels: TrainingLabels
    votes: Votes
    hypotheses: Hypotheses
    rows: ndarray
    scores: ndarray
    weights: ndarray

    def steps(self) -> list[Step]:
        """Return the steps that end in the experts' logits."""
        names = "near labels", "with edges", "without edges"
        sums = (weighted_sum(x, self.experts, a) for x, a in zip(names, self.mixes, strict=True))
        if not any(isinstance(expert, Spreading) for expert in self.experts):
            return weighted_sum("experts", self.experts, self.mixes[-1])
        choices = (
            Choice("linked", ["spreading"], *names[:2]),
            Choice("experts", ["edges"], "linked", names[2]),
        )
        return [*(step for steps in sums for step in steps), *choices]

    def weighed(self, usual: Mapping[str, float], spreads: Mapping[str, float] = {}) -> Optimum:
        """Return the best mix of the named experts alone, with 0 for the others."""
        names = [expert.name for expert in self.experts]
        used = [names.index(name) for name in usual]
        coefficients = np.zeros(len(names))
        held_out = self.votes[self.rows], self.hypotheses.mean
        fit = maximise(self.scores[used], prior_of(usual, spreads), *held_out, None, self.weights)
        coefficients[used] = fit.coefficients
        return fit._replace(coefficients=coefficients)


def prior_of(usual: Mapping[str, float], spreads: Mapping[str, float] = {}) -> Prior:
    """Return a prior around the usual mix. The experts not named in `spreads` stay near it."""
    deviations = [spreads.get(name, _SPREAD) for name in usual]
    return Prior(np.array(list(usual.values()), float), np.array(deviations))


@dataclass(frozen=True)
class EnsembleTrainer:
    """What the ensembles of one fit share.

    Labels of one of the `units` stay in one fold. `machines` join an ensemble with their `usual`
    coefficients, and their labels `pseudo_labels` teach the classes that no person named.
    """

    context: Context
    units: ndarray | None
    positives_only: bool
    rng: np.random.Generator
    machines: Sequence[Expert] = ()
    usual: Sequence[float] = ()
    pseudo_labels: ndarray | None = None

    def fit(self, votes: Votes) -> Ensemble:
        """Return the ensemble for these votes. With several sources, a first round rates them."""
        ensemble = self._round(votes, Noise.untested(votes))
        return ensemble if votes.n_sources == 1 else self._round(votes, ensemble.hypotheses.mean)

    def _round(self, votes: Votes, noise: Noise) -> Ensemble:
        labels, n_classes = self._labels(votes, noise), votes.n_classes
        experts = [
            *fit_experts(self.context, labels, n_classes, self.positives_only, self.rng),
            *self.machines,
        ]
        rows, weights = self._held_out(labels, votes)
        scores, held_out = score_all(experts, self.context, rows), votes[rows]

        spreads = self._spreads(experts, scores)
        share = len(rows) / (len(rows) + _AS_GOOD_AS_MACHINES * n_classes) if self.machines else 1
        mix, plain = _POSITIVES_MIXES if self.positives_only else _USUAL_MIXES
        full = self._with_machines({x.name: mix.get(x.name, 0.0) for x in experts}, share)
        alone = self._with_machines(plain, share)
        first = full if self.context.views.weights.nnz else alone
        used = [k for k, expert in enumerate(experts) if expert.name in first]
        prior = prior_of(first, spreads)
        mixes = np.zeros((3, len(experts)))
        problem = scores[used], prior, held_out
        mixes[:, used], hypotheses = (
            _calibrate_positives(*problem, weights) if self.positives_only else calibrate(*problem)
        )
        ensemble = Ensemble(experts, mixes, labels, votes, hypotheses, rows, scores, weights)
        if first is full:
            voting = [x.name for x in experts if isinstance(x, Spreading | Neighbours)]
            remote = {name: a for name, a in full.items() if name not in voting}
            mixes[1:] = [ensemble.weighed(usual, spreads).coefficients for usual in (remote, alone)]
        return ensemble

    def _spreads(self, experts: list[Expert], scores: ndarray) -> dict[str, float]:
        """Return the prior deviations of the coefficients that may stray from the usual mix."""
        spreads = {expert.name: _MACHINE_SPREAD for expert in self.machines}
        if self.positives_only:
            spreads["class sizes"] = _LOOSE_SPREAD
        elif scores.size:  # A mode that no held-out node comes near cannot be judged.
            modes = scores[[expert.name for expert in experts].index("modes")]
            spreads["modes"] = _LOOSE_SPREAD * (float(modes.var()) + 1e-3)
        return spreads

    def _with_machines(self, mix: Mapping[str, float], share: float) -> dict[str, float]:
        """Return a mix in which people's experts have that `share`, and machines the rest."""
        theirs = {x.name: (1 - share) * a for x, a in zip(self.machines, self.usual, strict=True)}
        return {name: share * a for name, a in mix.items()} | theirs

    def _labels(self, votes: Votes, noise: Noise) -> TrainingLabels:
        """Return what each node's votes add up to, weighted by how much that can teach."""
        codes, weights = consensus(votes, noise)
        if not self.positives_only:
            weights[votes.voted] *= copy_weights(self.units, votes.voted)
        n_folds = _POSITIVES_FOLDS if self.positives_only else _N_FOLDS
        folds = without_one_sided(deal_folds(codes, self.units, n_folds, self.rng), codes, n_folds)
        if self.pseudo_labels is not None:
            unnamed = ~np.isin(self.pseudo_labels, votes.labels) & (self.pseudo_labels >= 0)
            rows = np.flatnonzero(unnamed & (codes < 0))
            rows = rows[self.rng.random(len(rows)) < np.mean(codes >= 0)]
            codes[rows], weights[rows] = self.pseudo_labels[rows], 1
        return TrainingLabels(codes, weights, folds, self.units, n_folds)

    def _held_out(self, labels: TrainingLabels, votes: Votes) -> tuple[ndarray, ndarray]:
        """Return a sample of the rows that have a fold, and how many nodes each stands for."""
        limit = max(_MOST_HELD_OUT, _HELD_OUT_A_SOURCE * votes.n_sources)
        limit = sample_size(limit, 4 * votes.n_classes)
        pools = [labels.folds >= 0]
        if self.positives_only:  # An even sample might miss them all.
            pools = [pools[0] & (labels.codes == code) for code in (0, 1)]
        else:  # On average, one of a node's copies judges.
            rows = np.flatnonzero(pools[0])
            copies = copy_weights(self.units, rows)
            pools[0][rows] = private_rng().random(len(rows)) < copies
        found = [np.flatnonzero(pool) for pool in pools]
        drawn = [rows[sample_rows(len(rows), limit, self.rng)] for rows in found]
        sizes = np.array([len(rows) for rows in drawn])
        stands_for = [len(rows) for rows in found] / sizes.clip(1) if self.positives_only else [1.0]
        return np.concatenate(drawn), np.repeat(stands_for, sizes)


def consensus(votes: Votes, noise: Noise) -> tuple[ndarray, ndarray]:
    """Return the likeliest of the classes that each node was given, or -1, and its weight.

    The weight is that class's lead over chance, and at most 1.
    """
    codes = np.full(len(votes), UNLABELLED, np.int32)
    weights = np.zeros(len(votes), np.float32)
    voted = votes.voted
    for part in blocks(len(voted), 4 * votes.n_classes):
        some = votes[rows := voted[part]]
        logs = noise.log_likelihood(replace(some, doubt=0 * some.doubt))
        counts = some.counts()
        codes[rows] = (logs + RULED_OUT * (counts == 0)).argmax(axis=1)
        lead = HOST.softmax(logs)[np.arange(len(rows)), codes[rows]] - 1 / votes.n_classes
        weights[rows] = lead.clip(0.01)
    return codes, weights / weights.max(initial=0.01) * (1 - votes.doubt)


def known_share(scores: ndarray, known: ndarray, weights: ndarray) -> tuple[float, float]:
    """Return 95% limits on the share of known positives among as many best-scored nodes.

    If those nodes are all positive, it is the share of all positives that is known (Elkan and Noto
    2008). If not, it is less, so the count of positives that it gives is an upper bound.
    """
    order = np.argsort(-scores, kind="stable")
    m = max(weights @ known, 1)
    top = order[np.cumsum(weights[order]) <= m]
    found = weights[top] @ known[top]
    low, high = betaincinv(
        [found + 1e-3, found + 1], [m - found + 1, m - found + 1e-3], [0.025, 0.975]
    )
    return float(low), float(high)


def _calibrate_positives(
    scores: ndarray, prior: Prior, votes: Votes, weights: ndarray
) -> tuple[ndarray, Hypotheses]:
    """A known node is positive, and each positive is as likely as any other to be known.

    That chance is taken at its upper limit, which makes the count of hidden ones cautious.
    """

    def fit(share: float) -> Optimum:
        table = np.array([[1, 1 - share], [1e-9, share]])
        even = Noise.even(votes, 0.0)
        noise = replace(even, ballots=np.arange(2), table=table, accuracy=table.diagonal()[None])
        return maximise(scores, prior, votes, noise, None, weights)

    first = fit(0.5)
    best = fit(min(known_share(first.p[:, 1], votes.counts()[:, 1], weights)[1], 0.99))
    return best.coefficients, Hypotheses([best.noise], np.ones(1))
