"""Learning from verdicts, which define the truth.

Several scores are weighed on how well they predict held-out verdicts: the belief from the labels,
that belief as the verdicts' confusion corrects it, experts that learnt from the verdicts, and each
source's own vote. The fit is conditional on all that a reviewer can see, so it stays valid if they
checked only the worst rows. It is then silent on the other rows, so there the belief from the
labels stands in for the verdicts that a random sample would have had.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import expit

from noisygraph.backends import HOST
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import UNLABELLED, indicators
from noisygraph.labels.calibration import combine, fit_targets
from noisygraph.labels.experts import Context, Expert, Linear, TrainingLabels, score_all
from noisygraph.labels.folds import deal_folds
from noisygraph.labels.label_model import LabelModel, Votes
from noisygraph.labels.training import fit_experts
from noisygraph.labels.witness import SmoothRidge, sample_size
from noisygraph.storage.schema import record

STRATA = np.array([0.02, 0.06, 0.15, 0.4])  # where the labels, worst first, are cut
_N_FOLDS = 10  # Verdicts are few, so each fold should miss as few as it can.
_MOST_SOURCES = 8  # that get a coefficient of their own; the smaller ones share one
_FLOOR = 1e-3  # under any belief, since the labels may all be wrong in the same way
_IMAGINED = 3.0  # verdicts that agree with the labels' belief, so that one verdict changes little
_SMOOTH_PENALTY = 0.3  # in verdicts
_MOST_BOOST = 10.0  # of the verdicts on a class, to make up for classes that the review missed
_SCEPTICISM = 1.5  # the log odds, before any verdict, that the labels' belief needs no correction
# The mean and precision of the prior on each coefficient. A vote may be worth a great deal.
_PRIORS = {
    "belief": (0.3, 4.0),
    "corrected": (0.0, 4.0),
    "smooth": (1.1, 6.0),
    "ridge": (0.1, 8.0),
    "self-trained": (0.2, 8.0),
    "own": (0.0, 8.0),
    "near": (0.0, 8.0),
    "compatible": (0.0, 8.0),
}
_VOTE_PRIOR = 1.2, 0.3


@record("verdict model")
@dataclass(frozen=True)
class VerdictModel:
    """The `experts` learnt from the verdicts `labels`, which `confusion` counts for each fold.

    The two rows of `coefficients` weigh the `scores`: the first only tempers the labels' belief,
    and the second, which has the `share` of the result, uses them all. `voters` gives each source
    its place among the last of them.
    """

    labels: TrainingLabels
    experts: list[Expert]
    confusion: ndarray
    voters: ndarray
    floor: float
    coefficients: ndarray
    share: float

    def scores(
        self, context: Context, rows: ndarray, belief: ndarray, votes: Votes, sources: LabelModel
    ) -> ndarray:
        """Return the scores (E, len(rows), C) of nodes with these votes and this belief."""
        corrected, folds = np.empty_like(belief), context.labels.folds[rows]
        for k in np.unique(folds):
            corrected[folds == k] = belief[folds == k] @ self.confusion[k]
        cast, voters = votes.matrix(len(sources.labels)), self.voters[sources.sources]
        ballots = (
            np.where(voters == k, sources.labels, UNLABELLED) for k in range(voters.max() + 1)
        )
        return np.stack(
            [
                *np.log(np.stack([belief, corrected]) + np.float32(self.floor)),
                *score_all(self.experts, context, rows),
                *(cast @ indicators(codes, context.n_classes) for codes in ballots),
            ]
        )

    def correct(
        self, context: Context, rows: ndarray, belief: ndarray, votes: Votes, sources: LabelModel
    ) -> ndarray:
        """Return the belief of `rows` in the light of other nodes' verdicts."""
        scores = self.scores(context, rows, belief, votes, sources)
        tempered, full = (HOST.softmax(combine(scores, a)) for a in self.coefficients)
        return tempered + self.share * (full - tempered)


def verdict_rows(context: Context, votes: Votes, rng: np.random.Generator) -> ndarray:
    """Return the rows to fit on: the reviewed, and samples of the labelled and of all nodes."""
    pools = np.flatnonzero(votes.reviewed), np.flatnonzero(votes.codes >= 0), np.arange(len(votes))
    size = sample_size(context) // 3
    return np.unique(np.concatenate([rows[sample_rows(len(rows), size, rng)] for rows in pools]))


def fit_verdicts(
    context: Context,
    votes: Votes,
    sources: LabelModel,
    rows: ndarray,
    belief: ndarray,
    rng: np.random.Generator,
) -> VerdictModel:
    """Fit on the `verdict_rows`, given the `belief` that the labels lead to there."""
    n_classes, said, truth = context.n_classes, votes[rows], votes.verified
    checked, reviewed = said.verified >= 0, said.reviewed
    targets = belief + np.float32(_FLOOR)
    targets[reviewed] *= 1 - indicators(said.codes[reviewed], n_classes)
    targets[checked] = indicators(said.verified[checked], n_classes)
    targets /= targets.sum(axis=1, keepdims=True)
    stand_ins = _stand_ins(belief, said.codes, reviewed)
    stand_ins += _IMAGINED * ~reviewed / max(np.count_nonzero(~reviewed), 1)

    folds = deal_folds(truth, context.labels.units, _N_FOLDS, rng)
    weights = (truth >= 0).astype(np.float32)
    labels = TrainingLabels(truth, weights, folds, context.labels.units, _N_FOLDS)
    context = replace(context, labels=labels, walks={})
    weighted = targets * (checked + stand_ins)[:, None].astype(np.float32)
    smooth, confusion = _fit_smooth(context, rows, weighted, belief)
    experts = {
        expert.name: expert for expert in [smooth, *fit_experts(context, votes, sources, rng)]
    }

    voters = np.minimum(np.argsort(np.argsort(-sources.sizes, kind="stable")), _MOST_SOURCES)
    n_voters = voters[sources.sources].max() + 1
    mean, precision = np.array([*_PRIORS.values(), *[_VOTE_PRIOR] * n_voters]).T
    chosen = [experts[name] for name in _PRIORS if name in experts]
    model = VerdictModel(labels, chosen, confusion, voters, _FLOOR, mean, 1.0)
    scores = model.scores(context, rows, belief, said, sources)
    weighted = targets * (reviewed + stand_ins)[:, None]
    full = fit_targets(scores, weighted, mean, precision)
    # The other account is that the labels' belief is right, and only too sure or too modest.
    tempered = np.zeros_like(full)
    tempered[:1] = fit_targets(scores[:1], weighted, np.ones(1), precision[:1])
    before, after = (HOST.softmax(combine(scores, a)) for a in (tempered, full))
    gain = (weighted * np.log((after + 1e-9) / (before + 1e-9))).sum()
    share = float(expit(gain - _SCEPTICISM))
    return replace(model, coefficients=np.stack([tempered, full]), share=share)


def _fit_smooth(
    context: Context, rows: ndarray, targets: ndarray, belief: ndarray
) -> tuple[Linear, ndarray]:
    """Return the smooth expert, and P(verdict | believed class) for each fold and for all."""
    ridge, maps, tables = SmoothRidge(context, rows), [], []
    wanted = np.sqrt(belief.mean(axis=0))  # halfway between the believed shares and even ones
    for k in range(_N_FOLDS + 1):
        kept = targets * (context.labels.folds[rows] != k)[:, None]
        pairs = belief.T @ kept + _IMAGINED * np.eye(context.n_classes, dtype=np.float32)
        tables.append(pairs / pairs.sum(axis=1, keepdims=True))
        if k < _N_FOLDS:
            total = kept.sum() + 1e-9
            kept *= np.minimum(
                wanted / wanted.sum() * total / (kept.sum(axis=0) + 1e-9), _MOST_BOOST
            )
            maps.append(ridge.self_train(ridge.fit(kept, 0, _SMOOTH_PENALTY / total)))
    return Linear("smooth", np.stack(maps)), np.stack(tables)


def _stand_ins(belief: ndarray, codes: ndarray, reviewed: ndarray) -> ndarray:
    """Weight the unreviewed labels of each stratum that has under half its share of verdicts."""
    trust = belief[np.arange(len(codes)), codes]
    sampled, checked = (codes >= 0) & ~reviewed, (codes >= 0) & reviewed
    if not sampled.any():
        return np.zeros(len(codes))
    strata = np.searchsorted(np.quantile(trust[sampled], STRATA), trust)
    sizes, found = (np.bincount(strata[m], minlength=len(STRATA) + 1) for m in (sampled, checked))
    missing = np.maximum(found.sum() * sizes / sizes.sum() - 2 * found, 0)
    return (missing / np.maximum(sizes, 1))[strata] * sampled
