"""Judging each label by everything but itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from noisygraph.backends import HOST
from noisygraph.data.features import has_features
from noisygraph.data.labels import Labelled
from noisygraph.data.problem import Problem
from noisygraph.stacking.beliefs import final_beliefs
from noisygraph.stacking.evidence import EXPERTS, Evidence
from noisygraph.stacking.model import USUAL_MIX, LinearFit, fit_head
from noisygraph.stacking.nearest import nearest_rows
from noisygraph.stacking.noise_model import combine, tally

_EXPERTS = (*EXPERTS, "own lookalikes", "smoothed lookalikes")
_WITHOUT_GRAPH = {"own": 1.0, "own lookalikes": 0.0, "class sizes": 0.0}
_N_LOOKALIKES = 20
_SEARCH_EFFORT = 300_000


@dataclass(frozen=True)
class Opinion:
    """For each node, the class that one witness favours, or -1, and how strongly."""

    codes: np.ndarray
    strength: np.ndarray

    @classmethod
    def of(cls, votes: np.ndarray) -> "Opinion":
        total = votes.sum(axis=1)
        share = votes.max(axis=1) / np.where(total > 0, total, np.nan)
        return cls(np.where(total > 0, votes.argmax(axis=1), -1), share.astype(np.float64))


@dataclass(frozen=True)
class LabelFindings:
    """`belief` has each node's class probabilities. `overall` ignores the node's own label."""

    belief: np.ndarray
    unjudged: np.ndarray
    overall: Opinion
    features: Opinion
    neighbours: Opinion


def judge_labels(problem: Problem, fit: LinearFit, rng: np.random.Generator) -> LabelFindings:
    """Fit the noise model again, with the labels of each node's lookalikes as further experts."""
    evidence, labels, judged = fit.evidence, problem.labels, fit.judged
    rows = np.flatnonzero(labels.codes >= 0)
    votes = np.stack(
        [
            _lookalike_votes(profile, labels.codes[rows], problem.n_classes, rng)
            for profile in _profiles(evidence, rows)
        ]
    )
    scores = np.concatenate([evidence.scores(judged), votes[:, np.searchsorted(rows, judged)]])

    def weigh(
        prior: dict[str, float], confusion: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        a, confusion = fit_head(_EXPERTS, prior, scores, labels[judged], confusion)
        first, more = np.split(a, [len(EXPERTS)])
        return evidence.logits(rows, first) + combine(votes, more), confusion

    logits, alone = (
        fit.model.logits(evidence),
        np.zeros((len(labels.codes), problem.n_classes), np.float32),
    )
    logits[rows], confusion = weigh(dict.fromkeys(_EXPERTS, 0.0) | USUAL_MIX, None)
    if problem.features is not None:
        alone[rows] = HOST.softmax(weigh(_WITHOUT_GRAPH, confusion)[0])
        alone[~has_features(problem.features)] = 0
    overall, noise = (
        Opinion.of(HOST.softmax(logits.copy())),
        replace(fit.model.noise, confusion=confusion),
    )
    belief = final_beliefs(logits, problem.graph, problem.features, labels, noise)
    return LabelFindings(
        belief, noise.unjudged, overall, Opinion.of(alone), Opinion.of(evidence.counts)
    )


def expected_confusion(belief: np.ndarray, labels: Labelled) -> np.ndarray:
    """Return the expected share of each true class (row) that carries each label (column)."""
    rows = labels.codes >= 0
    counts = tally(labels.codes[rows], belief[rows], belief.shape[1]).T
    return counts / counts.sum(axis=1, keepdims=True)


def _profiles(evidence: Evidence, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows' own view, and then that beside their two-hop view."""
    views, backend = evidence.views, evidence.backend
    own, _, two_hops, _ = (views.matrix[:, columns] for columns in views.columns)
    yield (alone := backend.to_host(own[backend.to_device(rows)]))
    yield HOST.unit_rows(np.hstack([alone, backend.to_host(two_hops[backend.to_device(rows)])]))


def _lookalike_votes(
    profile: np.ndarray, codes: np.ndarray, n_classes: int, rng: np.random.Generator
) -> np.ndarray:
    """Return (m, C) log counts of the labels of each row's nearest others, the nearest first."""
    table, dots = nearest_rows(profile, _N_LOOKALIKES, rng, _SEARCH_EFFORT)
    counts = np.full((len(codes), n_classes), 0.5, np.float32)
    for k in range(_N_LOOKALIKES):
        counts[np.arange(len(codes)), codes[table[:, k]]] += (
            np.isfinite(dots[:, k]) * 2 / (k + 1) ** 0.5
        )
    return np.log(counts)
