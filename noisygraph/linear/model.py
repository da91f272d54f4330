"""The closed-form model from end to end: fitting it, and applying it to a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.arrays import Features
from noisygraph.backends import Array, Backend
from noisygraph.graph import Graph
from noisygraph.linear.evidence import EXPERTS, Evidence, Panel
from noisygraph.linear.experts import LINEAR_EXPERTS, fit_experts
from noisygraph.linear.features import WIDTH, FeatureMap
from noisygraph.linear.noise_model import Labelled, combine, fit_noise_model
from noisygraph.linear.smoothing import relative_weights
from noisygraph.linear.spectra import structural_embedding
from noisygraph.linear.views import Projection, Views, make_views
from noisygraph.linear.votes import fit_compatibility
from noisygraph.problem import Problem
from noisygraph.sampling import blocks, sample_rows

N_FOLDS = 5
_JUDGE_SAMPLE = 20_000
_SCORE_LIMIT = 1_000_000  # labels times classes in the noise model's sample

# A head weighs the experts that can speak for a node. These are the priors of its coefficients.
_SMOOTHED = {"ridge": 0.25, "reweighted": 0.35, "self-trained": 0.9, "own, self-trained": 0.3}
_HEADS = [
    dict.fromkeys(EXPERTS, 0.0) | _SMOOTHED,  # labels are within reach
    dict.fromkeys([*LINEAR_EXPERTS, "class sizes"], 0.0) | _SMOOTHED,  # none is
    {"own": 0.5, "own, self-trained": 0.8, "class sizes": 0.0},  # the node has no edge
]


@dataclass(frozen=True)
class LinearModel:
    """All that a prediction needs. It has a `feature_map`, or else a per-node `embedding`."""

    feature_map: FeatureMap | None
    embedding: np.ndarray | None
    projections: list[Projection]
    panel: Panel
    heads: np.ndarray
    confusion: np.ndarray

    def views(
        self, weights: sp.csr_array, features: Features | None, seen: np.ndarray, backend: Backend
    ) -> Views:
        """Return the views of a graph whose node i was node `seen[i]` in the fit, or -1."""
        if self.feature_map is not None and features is not None:
            z = self.feature_map.apply(features, backend)
        else:
            assert self.embedding is not None
            z = extend_embedding(self.embedding, seen, weights, backend)
        return make_views(weights, z, backend, self.projections)

    def logits(self, evidence: Evidence, graph: Graph) -> np.ndarray:
        """Return each node's class logits, from everything but its own label."""
        head = np.where(graph.degree == 0, 2, ~evidence.reached)
        logits = np.empty((graph.n_nodes, evidence.n_classes), np.float32)
        for k, coefficients in enumerate(self.heads):
            rows = np.flatnonzero(head == k)
            for part in blocks(len(rows), 4 * evidence.n_classes + WIDTH):
                logits[rows[part]] = combine(evidence.scores(rows[part]), coefficients)
        return logits


@dataclass(frozen=True)
class LinearFit:
    """A model, its evidence on the fitted graph, and the labelled rows that it was judged on."""

    model: LinearModel
    weights: sp.csr_array
    evidence: Evidence
    judged: np.ndarray


def fit_linear(
    problem: Problem, backend: Backend, rng: np.random.Generator, n_folds: int = N_FOLDS
) -> LinearFit:
    """Fit the experts fold by fold, and weigh them on the labels that they did not see."""
    n_classes, labels = problem.n_classes, Labelled(problem.labels, problem.verified)
    weights = relative_weights(problem.graph)
    feature_map, embedding = None, None
    if problem.features is None:
        embedding = structural_embedding(weights, backend, rng)
        views = make_views(weights, backend.to_device(embedding), backend, rng)
    else:
        feature_map = FeatureMap.fit(problem.features, backend, rng)
        views = make_views(weights, feature_map.apply(problem.features, backend), backend, rng)

    folds = deal_folds(labels.codes, n_folds, rng)
    sizes = np.bincount(labels.codes[folds >= 0], minlength=n_classes)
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
    first, confusion = fit_head(_HEADS[0], scores, labels[judged])
    others = [fit_head(head, scores, labels[judged], confusion)[0] for head in _HEADS[1:]]
    heads = np.array([first, *others])
    model = LinearModel(feature_map, embedding, views.projections, panel, heads, confusion)
    return LinearFit(model, weights, evidence, judged)


def fit_head(
    prior: Mapping[str, float],
    scores: np.ndarray,
    labels: Labelled,
    confusion: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients for EXPERTS, zero for those not in `prior`, and the confusion matrix."""
    used, coefficients = [EXPERTS.index(name) for name in prior], np.zeros(len(EXPERTS))
    start = np.array(list(prior.values()))
    coefficients[used], confusion = fit_noise_model(scores[used], labels, start, confusion)
    return coefficients, confusion


def deal_folds(codes: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Return a fold for each label, with each class spread evenly, and -1 for the other nodes."""
    rows = rng.permutation(np.flatnonzero(codes >= 0))
    folds = np.full(len(codes), -1)
    folds[rows[np.argsort(codes[rows], kind="stable")]] = np.arange(len(rows)) % n_folds
    return folds


def extend_embedding(
    embedding: np.ndarray, seen: np.ndarray, weights: sp.csr_array, backend: Backend
) -> Array:
    """Give each node its row of a fit's `embedding`, and a new node its neighbours' direction."""
    z = backend.to_device(embedding[seen] * (seen >= 0)[:, None])
    borrowed = backend.unit_rows(backend.spmm(backend.csr(weights), z))
    return z + borrowed * backend.to_device((seen < 0)[:, None].astype(np.float32))
