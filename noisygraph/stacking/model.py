"""The closed-form model from end to end: fitting it, and applying it to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import Labelled
from noisygraph.data.problem import Problem
from noisygraph.stacking.beliefs import LabelNoise
from noisygraph.stacking.embedding import WIDTH, FeatureMap, Structure
from noisygraph.stacking.evidence import EXPERTS, Evidence, Panel
from noisygraph.stacking.experts import LINEAR_EXPERTS, fit_experts
from noisygraph.stacking.propagation import relative_weights
from noisygraph.stacking.sharpness import fit_calibrated
from noisygraph.stacking.views import Projection, make_views
from noisygraph.stacking.votes import fit_compatibility
from noisygraph.storage.schema import record

N_FOLDS = 5
_JUDGE_SAMPLE = 20_000
_SCORE_LIMIT = 1_000_000  # labels times classes in the noise model's sample

# A head weighs the experts that can speak for a node. These are the priors of its coefficients.
REACHED, UNREACHED, ISOLATED = range(3)
USUAL_MIX = {"ridge": 0.25, "reweighted": 0.35, "self-trained": 0.9, "own, self-trained": 0.3}
_HEADS = [
    dict.fromkeys(EXPERTS, 0.0) | USUAL_MIX,  # labels are within reach
    dict.fromkeys([*LINEAR_EXPERTS, "class sizes"], 0.0) | USUAL_MIX,  # none is
    {"own": 0.5, "own, self-trained": 0.8, "class sizes": 0.0},  # the node has no edge
]


@record("stack")
@dataclass(frozen=True)
class LinearModel:
    """All that a prediction needs. It has a `feature_map`, or else a `structure`."""

    feature_map: FeatureMap | None
    structure: Structure | None
    projections: list[Projection]
    panel: Panel
    folds: np.ndarray
    heads: np.ndarray
    noise: LabelNoise

    def evidence(
        self,
        graph: Graph,
        features: Features | None,
        seen: np.ndarray,
        codes: np.ndarray,
        backend: Backend,
    ) -> Evidence:
        """Return the evidence on a graph whose node i was row `seen[i]` of the fit, or -1."""
        weights = relative_weights(graph)
        if self.structure is not None:
            z = self.structure.extend(seen, weights, backend)
        else:
            assert self.feature_map is not None
            assert features is not None
            z = self.feature_map.apply(features, backend)
        views = make_views(weights, z, backend, self.projections)
        folds = np.where(seen >= 0, self.folds[seen], -1)
        return Evidence(self.panel, views, weights, codes, folds, backend)

    def logits(self, evidence: Evidence) -> np.ndarray:
        """Return each node's class logits, from everything but its own label."""
        head = np.select([evidence.isolated, evidence.reached], [ISOLATED, REACHED], UNREACHED)
        logits = np.empty((len(head), evidence.n_classes), np.float32)
        for k, coefficients in enumerate(self.heads):
            rows = np.flatnonzero(head == k)
            logits[rows] = evidence.logits(rows, coefficients)
        return logits


@dataclass(frozen=True)
class LinearFit:
    """A model, its evidence on the fitted graph, and the labelled rows that it was judged on."""

    model: LinearModel
    evidence: Evidence
    judged: np.ndarray


def memory_needed(problem: Problem) -> float:
    """Estimate the peak bytes of `fit_linear` and a prediction, with the inputs."""
    graph, features, n_classes = problem.graph, problem.features, problem.n_classes
    n_columns = WIDTH if features is None else features.shape[1]
    return (
        graph.n_nodes * (36 * min(n_columns, WIDTH) + 32 * n_classes + 100)
        + graph.n_edges * 90
        + n_classes * (200 * n_classes + 4e5)  # confusion tables, and the experts' maps
        + n_columns * 12 * WIDTH
        + (0 if features is None else features.size * (40 if sp.issparse(features) else 8))
    )


def fit_linear(
    problem: Problem, backend: Backend, rng: np.random.Generator, n_folds: int = N_FOLDS
) -> LinearFit:
    """Fit the experts fold by fold, and weigh them on the labels that they did not see."""
    n_classes, labels = problem.n_classes, problem.labels
    weights = relative_weights(problem.graph)
    feature_map, structure = None, None
    if problem.features is None:
        structure = Structure.fit(weights, backend, rng)
        views = make_views(weights, backend.to_device(structure.embedding), backend, rng)
    else:
        feature_map = FeatureMap.fit(problem.features, backend, rng)
        views = make_views(weights, feature_map.apply(problem.features, backend), backend, rng)

    folds = deal_folds(labels.codes, n_folds, rng)
    sizes = labels.class_sizes(n_classes)
    panel = Panel(
        fit_experts(views, labels, folds, n_classes, backend, rng),
        fit_compatibility(weights, labels.codes, folds, n_classes),
        np.log((sizes + 0.5) / (sizes + 0.5).mean(), dtype=np.float32),
    )
    evidence = Evidence(panel, views, weights, labels.codes, folds, backend)

    # A class's only label has nothing to be judged by.
    judged = np.flatnonzero((folds >= 0) & (sizes[labels.codes] > 1))
    judged = judged[sample_rows(len(judged), min(_JUDGE_SAMPLE, _SCORE_LIMIT // n_classes), rng)]
    scores = evidence.scores(judged)
    first, confusion = fit_head(EXPERTS, _HEADS[0], scores, labels[judged])
    others = [fit_head(EXPERTS, head, scores, labels[judged], confusion)[0] for head in _HEADS[1:]]
    heads, noise = np.array([first, *others]), LabelNoise(confusion, sizes)
    model = LinearModel(feature_map, structure, views.projections, panel, folds, heads, noise)
    return LinearFit(model, evidence, judged)


def fit_head(
    experts: Sequence[str],
    prior: Mapping[str, float],
    scores: np.ndarray,
    labels: Labelled,
    confusion: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients for `experts`, zero for those not in `prior`, and the confusion."""
    used, coefficients = [experts.index(name) for name in prior], np.zeros(len(experts))
    start = np.array(list(prior.values()))
    coefficients[used], confusion = fit_calibrated(scores[used], labels, start, confusion)
    return coefficients, confusion


def deal_folds(codes: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Return a fold for each label, with each class spread evenly, and -1 for the other nodes."""
    rows = rng.permutation(np.flatnonzero(codes >= 0))
    folds = np.full(len(codes), -1, np.int32)
    folds[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % n_folds
    return folds
