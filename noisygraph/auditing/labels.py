"""What the features and the neighbours alone say of each label, and whether the graph helps."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks
from noisygraph.data.features import has_features
from noisygraph.labels.fitting import LabelFit
from noisygraph.labels.people import Ensemble, known_share
from noisygraph.labels.predictor import weighted_sum
from noisygraph.labels.votes import Votes

# Under either, hard nodes and wrong labels look alike. Skill runs from 0, by chance, to 1.
_LEAST_CONFIDENCE, _LEAST_SKILL = 0.8, 0.25
_LIKE_A_MODEL = 0.12  # a hidden share that clean labels on communities do not reach


@dataclass(frozen=True)
class Favourite:
    """For each node, the class that some evidence favours, or -1, and that class's share of it."""

    codes: ndarray
    share: ndarray

    @classmethod
    def empty(cls, n: int) -> "Favourite":
        return cls(np.full(n, -1, np.int32), np.full(n, np.nan))

    def fill(self, rows: ndarray, evidence: ndarray) -> None:
        total = evidence.sum(axis=1)
        rows, evidence, total = rows[total > 0], evidence[total > 0], total[total > 0]
        self.codes[rows] = evidence.argmax(axis=1)
        self.share[rows] = evidence.max(axis=1) / total


@dataclass(frozen=True)
class LabelFindings:
    """What an audit knows of the labels before any verdict. Its codes are positions in `classes`.

    `agreement` holds the share of the labels that are predicted with and without the graph.
    `most_hidden` bounds the count of hidden positives, where only positives are known.
    """

    classes: ndarray
    unjudged: ndarray
    features: Favourite
    neighbours: Favourite
    agreement: tuple[float, float]
    graph_helps: bool
    overlapping: bool
    look_like_a_model: bool
    most_hidden: float


def judge_labels(fit: LabelFit, belief: ndarray) -> LabelFindings:
    """Gather the findings. `belief` has each node's class probabilities before any verdict."""
    problem, context, n_classes = fit.problem, fit.context, fit.problem.n_classes
    annotations, ensemble = problem.annotations, fit.ensemble
    if ensemble is None or annotations.by_machines:
        # Machines' experts have seen every label, so they cannot say which ones are predictable.
        ensemble = fit.trainer.fit(Votes.once(fit.codes, n_classes))
    names = [expert.name for expert in ensemble.experts]
    everything = dict(zip(names, ensemble.mixes[0].tolist(), strict=True))
    plain = {"class sizes": 1.0} if problem.features is None else {"own": 1.0, "class sizes": 0.0}
    full, alone = ensemble.weighed(everything), ensemble.weighed(plain)

    features = Favourite.empty(len(belief))
    neighbours = Favourite.empty(len(belief))
    rows = np.flatnonzero(fit.predictor.labelled)
    if problem.features is not None:
        described = rows[has_features(problem.features)[rows]]
        steps = [ensemble.experts[-1], *weighted_sum("alone", ensemble.experts, alone.coefficients)]
        logits = replace(fit.predictor, steps=steps).scores("alone", context, described)
        features.fill(described, HOST.softmax(logits))
    for part in blocks(len(rows), 4 * n_classes):
        counts = context.neighbour_counts(ensemble.labels, rows[part], n_classes)
        neighbours.fill(rows[part], counts.toarray())

    # The log likelihood sees a gain on a rare class, which accuracy does not. Each further
    # coefficient gains half a unit by chance.
    gain = ensemble.weights * (full.log_likelihoods - alone.log_likelihoods)
    margin = 2 * np.sqrt(gain @ gain) + (len(names) - len(plain)) / 2
    with_it, without = (_agreement(x.p, ensemble) for x in (full, alone))
    skill = (with_it - 1 / n_classes) / (1 - 1 / n_classes)
    untold = problem.features is not None and not annotations.by_machines
    confidence = full.p.max(axis=1).sum() / max(len(full.p), 1)
    positives_only = annotations.positives_only
    return LabelFindings(
        problem.classes,
        fit.unjudged > 0.5,
        features,
        neighbours,
        (with_it, without),
        graph_helps=bool(context.views.weights.nnz and gain.sum() > margin),
        overlapping=bool(skill < _LEAST_SKILL or confidence < _LEAST_CONFIDENCE),
        look_like_a_model=untold and not positives_only and _like_a_model(fit, belief),
        most_hidden=_most_hidden(full.p, ensemble) if positives_only else np.nan,
    )


def _agreement(p: ndarray, ensemble: Ensemble) -> float:
    right = p.argmax(axis=1) == ensemble.labels.codes[ensemble.rows]
    return float(ensemble.weights @ right / max(ensemble.weights.sum(), 1))


def _like_a_model(fit: LabelFit, belief: ndarray) -> bool:
    """Say whether the labels, rid of random mistakes, are a poor guide to their neighbours'."""
    codes = np.where(fit.codes < 0, -1, belief.argmax(axis=1))
    labels = replace(fit.surrogates.labels, codes=codes)
    return replace(fit.surrogates, labels=labels).hidden_share > _LIKE_A_MODEL


def _most_hidden(p: ndarray, ensemble: Ensemble) -> float:
    known = ensemble.labels.codes == 1
    least = known_share(p[:, 1], known[ensemble.rows], ensemble.weights)[0]
    return float(min(known.sum() / max(least, 1e-9), len(known)) - known.sum())
