"""Learning from verdicts, which define the truth.

Four witnesses are weighed on how well they predict held-out verdicts: the belief from the labels,
each source's own vote, the belief as the verdicts' confusion corrects it, and two models of the
verdicts themselves. That fit is conditional on all that a reviewer can see, so it stays valid if
they checked only the worst rows. It is then silent on the other rows, so there the belief from the
labels stands in for the verdicts that a random sample would have had.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from scipy.special import expit

from noisygraph.backends import HOST
from noisygraph.data.labels import UNLABELLED, indicators
from noisygraph.stacking.calibration import combine, fit_targets
from noisygraph.stacking.experts import Context, Ensemble, Linear, TrainingLabels
from noisygraph.stacking.folds import deal_folds
from noisygraph.stacking.label_model import LabelModel, Votes
from noisygraph.stacking.training import fit_ensemble
from noisygraph.stacking.witness import SmoothRidge
from noisygraph.storage.schema import record

STRATA = np.array([0.02, 0.06, 0.15, 0.4])  # where the labels, worst first, are cut
_N_FOLDS = 10
_MOST_SOURCES = 8  # that get a coefficient of their own; the smaller ones share one
_FLOOR = 1e-3  # under any belief, since the labels may all be wrong in the same way
_IMAGINED = 3.0  # verdicts that agree with the labels' belief
_SMOOTH_IMAGINED = 3.0
_UNCONFUSED = 3.0  # imagined verdicts that confirm each class
_LAM = 0.8
_EVEN = 0.5
# The prior's mean and precision, for: belief, corrected belief, smooth model, ensemble, each source.
_MEAN = np.array([0.3, 0.0, 1.2, 0.2, 0.8])
_PRECISION = np.array([4.0, 4.0, 2.0, 4.0, 0.4])
_SCEPTICISM = 1.0  # the log odds, before any verdict, that the labels' belief needs no correction
OFF = set()


@record("verdict model")
@dataclass(frozen=True)
class VerdictModel:
    """`ensemble` and `smooth` learnt from the verdicts, and `confusion` (folds, C, C) counts them.

    `voters` gives each source its coefficient among the last of `coefficients`. The result makes
    up `share` of the final belief.
    """

    ensemble: Ensemble
    smooth: Linear
    confusion: ndarray
    voters: ndarray
    coefficients: ndarray
    share: float
    floor: float

    def scores(
        self,
        context: Context,
        rows: ndarray,
        belief: ndarray,
        votes: Votes,
        label_model: LabelModel,
    ) -> ndarray:
        """Return the scores (E, len(rows), C) of nodes with these votes and this belief."""
        corrected, folds = np.empty_like(belief), context.labels.folds[rows]
        for k in np.unique(folds):
            corrected[folds == k] = belief[folds == k] @ self.confusion[k]
        cast, named = votes.matrix(len(label_model.labels)), label_model.labels
        voters = self.voters[label_model.sources]
        return np.stack(
            [
                np.log(belief + np.float32(self.floor)),
                np.log(corrected + np.float32(self.floor)) * ("corrected" not in OFF),
                self.smooth.scores(context, rows) * ("smooth" not in OFF),
                self.ensemble.logits(context, rows) * ("ensemble" not in OFF),
                *(
                    cast @ indicators(np.where(voters == k, named, UNLABELLED), belief.shape[1])
                    for k in range(self.voters.max() + 1)
                ),
            ]
        )

    def correct(
        self,
        context: Context,
        rows: ndarray,
        belief: ndarray,
        votes: Votes,
        label_model: LabelModel,
    ) -> ndarray:
        """Return the belief of `rows` in the light of other nodes' verdicts."""
        scores = self.scores(context, rows, belief, votes, label_model)
        return belief + self.share * (HOST.softmax(combine(scores, self.coefficients)) - belief)


def fit_verdicts(
    context: Context,
    votes: Votes,
    label_model: LabelModel,
    rows: ndarray,
    belief: ndarray,
    rng: np.random.Generator,
) -> VerdictModel:
    """Fit on the reviewed nodes and a random sample of the others: `rows`, with their `belief`."""
    n_classes, said = context.n_classes, votes[rows]
    checked = said.verified >= 0
    reviewed = checked | (said.doubt == 1)
    targets = belief + np.float32(_FLOOR)
    targets[reviewed] *= 1 - indicators(said.codes[reviewed], n_classes)
    targets[checked] = indicators(said.verified[checked], n_classes)
    targets /= targets.sum(axis=1, keepdims=True)
    stand_ins, thinned = _coverage(belief, said.codes, reviewed)

    folds = deal_folds(votes.verified, None, _N_FOLDS, rng) if 0 else _folds(votes.verified, rng)
    labels = TrainingLabels(
        votes.verified, (votes.verified >= 0).astype(np.float32), folds, None, _N_FOLDS
    )
    context = replace(context, labels=labels, walks={})
    unsaid = Votes(
        np.zeros(len(votes) + 1, int),
        votes.ballots[:0],
        votes.verified,
        votes.verified,
        0 * votes.doubt,
    )
    ensemble = fit_ensemble(context, unsaid, label_model, [], False, rng).ensemble

    others = ~reviewed / max(np.count_nonzero(~reviewed), 1)
    weights = checked * thinned + stand_ins + _SMOOTH_IMAGINED * others
    smooth, maps, tables = SmoothRidge(context, rows), [], []
    wanted = belief[~reviewed].mean(axis=0) ** _EVEN if (~reviewed).any() else 1
    for k in [*range(_N_FOLDS), _N_FOLDS]:
        kept = targets * (weights * (folds[rows] != k))[:, None].astype(np.float32)
        pairs = belief.T @ kept + _UNCONFUSED * np.eye(n_classes, dtype=np.float32)
        tables.append(pairs / pairs.sum(axis=1, keepdims=True))
        total = kept.sum()
        kept *= np.minimum(wanted / np.sum(wanted) * total / (kept.sum(axis=0) + 1e-9), 3)
        if k < _N_FOLDS:
            maps.append(smooth.self_train(smooth.fit(kept, 0, _LAM / total)))

    voters = np.minimum(np.argsort(np.argsort(-label_model.sizes, kind="stable")), _MOST_SOURCES)
    repeats = [1] * (len(_MEAN) - 1) + [voters.max() + 1]
    mean, precision = np.repeat(_MEAN, repeats), np.repeat(_PRECISION, repeats)
    model = VerdictModel(
        ensemble, Linear("smooth", np.stack(maps)), np.stack(tables), voters, mean, 1.0, _FLOOR
    )
    scores = model.scores(context, rows, belief, said, label_model)
    weights = (reviewed + stand_ins + _IMAGINED * others)[:, None]
    a = fit_targets(scores, targets * weights, mean, precision)
    after = HOST.softmax(combine(scores[:, reviewed], a))
    gain = (targets[reviewed] * np.log((after + _FLOOR) / (belief[reviewed] + _FLOOR))).sum()
    return replace(model, coefficients=a, share=float(expit(gain - _SCEPTICISM)))


def _folds(codes, rng):
    rows, folds = rng.permutation(np.flatnonzero(codes >= 0)), np.full(len(codes), -1, np.int8)
    folds[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % _N_FOLDS
    return folds


def _coverage(belief: ndarray, codes: ndarray, reviewed: ndarray) -> tuple[ndarray, ndarray]:
    """Compare the review with a random sample of its size, in strata of the labels' ranking.

    Return weights for the unreviewed rows, which make up for a stratum with under half its share
    of the verdicts, and weights for the reviewed, which thin one with over twice its share.
    """
    labelled, trust = codes >= 0, belief[np.arange(len(codes)), codes]
    if not (sampled := labelled & ~reviewed).any():
        return np.zeros(len(codes)), np.ones(len(codes))
    strata = np.where(
        labelled, np.searchsorted(np.quantile(trust[sampled], STRATA), trust), len(STRATA) + 1
    )
    sizes, found = (
        np.bincount(strata[mask], minlength=len(STRATA) + 2)
        for mask in (sampled, reviewed & labelled)
    )
    due = found.sum() * sizes / sizes.sum()
    stand_ins = np.maximum(due - 2 * found, 0) / np.maximum(sizes, 1)
    return stand_ins[strata] * sampled, np.minimum(1, (2 * due + 2) / np.maximum(found, 1))[strata]
