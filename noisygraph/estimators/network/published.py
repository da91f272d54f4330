"""The published algorithm: one network, which reads the features and learns the labels as given."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import HOST, Backend
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import Features
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.labels import indicators
from noisygraph.data.problem import Problem
from noisygraph.data.weights import relative_weights
from noisygraph.estimators.network.batches import NodeInputs
from noisygraph.estimators.network.hyperparameters import Hyperparameters
from noisygraph.estimators.network.model import TrainedNetwork
from noisygraph.estimators.network.neighbourhoods import ties_kept
from noisygraph.estimators.network.training import Outcome, Trainer
from noisygraph.labels.embedding import Structure
from noisygraph.labels.fitting import first_labels, people_votes
from noisygraph.labels.machines import machine_votes
from noisygraph.labels.predictor import informed_nodes
from noisygraph.linalg.neighbours import multi_hop
from noisygraph.nn import bounded_label_loss
from noisygraph.storage.schema import record

# Centring a row of counts makes it dense. Where fewer cells than this are filled, it would take
# over four times the memory, and change the cosine of two rows by about that share at most.
_CENTRED_FROM = 1 / 8

_log = logging.getLogger("noisygraph")


@record("plain inputs")
@dataclass(frozen=True)
class PlainInputs:
    """The features, scaled and no more; or, without any, the graph's leading eigenvectors.

    With `centred`, each row loses its mean, as under the authors' layer norm of the input.
    """

    scaling: Scaling | None
    structure: Structure | None
    centred: bool

    @classmethod
    def fit(
        cls,
        weights: sp.csr_array,
        features: Features | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> PlainInputs:
        if features is None:
            return cls(None, Structure.fit(weights, backend, rng), False)
        scaling = Scaling.fit(features, rng, ramps=False)
        if scaling.rarity is None:
            return cls(scaling, None, False)
        # The paper weighs all words alike.
        scaling = replace(scaling, rarity=np.sign(scaling.rarity))
        counts = sp.csr_array(scaling.apply(features))
        filled = counts.nnz / np.prod(counts.shape, dtype=float)
        return cls(scaling, None, bool(filled > _CENTRED_FROM))

    def apply(
        self, weights: sp.csr_array, features: Features | None, seen: np.ndarray, backend: Backend
    ) -> NodeInputs:
        """Return a dense device matrix, or a sparse host matrix."""
        if self.structure is not None:
            return self.structure.extend(seen, weights, backend)
        assert self.scaling is not None
        assert features is not None
        x = self.scaling.apply(features)
        if isinstance(x, np.ndarray):
            return backend.to_device(x)
        if not self.centred:
            return x
        rows = x.toarray()
        rows -= rows.mean(axis=1, keepdims=True)
        return backend.to_device(HOST.unit_rows(rows))


@record("published model")
@dataclass(frozen=True)
class PublishedModel:
    """The network, its inputs, and each fitted node's class: a verdict if it is `verified`."""

    inputs: PlainInputs
    network: TrainedNetwork
    codes: np.ndarray
    verified: np.ndarray

    def predict(self, later: Later, rows: np.ndarray, backend: Backend, plain: bool) -> np.ndarray:
        """Return the network's own probabilities, always `plain`, except where a verdict stands."""
        weights, seen = relative_weights(later.graph, None), later.seen
        x = self.inputs.apply(weights, later.features, seen, backend)
        logits = self.network.logits(x, rows, backend)
        codes = np.where(seen >= 0, self.codes[seen], -1)
        logits[~informed_nodes(weights, later.features, codes >= 0)[rows]] = 0
        p = HOST.softmax(logits)
        verified = (self.verified[seen] & (seen >= 0) & ~later.hidden)[rows]
        p[verified] = indicators(codes[rows[verified]], p.shape[1])
        return p / p.sum(axis=1, keepdims=True, dtype=np.float64)

    def embed(self, later: Later, rows: np.ndarray, backend: Backend) -> np.ndarray:
        weights = relative_weights(later.graph, None)
        x = self.inputs.apply(weights, later.features, later.seen, backend)
        return self.network.on(backend).embedding(x, rows)


def fit_published(
    problem: Problem,
    validation: np.ndarray | None,
    hyper: Hyperparameters,
    backend: Backend,
    rng: np.random.Generator,
    on_epoch: Callable[[], object],
) -> tuple[PublishedModel, Outcome, np.ndarray, None]:
    """Run Algorithm 1 on the labels, with accuracy on `validation` as the score.

    Return the model, how its training went, and the fitted nodes' probabilities. The network learns
    every verdict, so there are no held-out probabilities.
    """
    graph, features, nodes = problem.graph, problem.features, np.arange(problem.graph.n_nodes)
    annotations = problem.annotations
    machine = machine_votes(annotations, problem.n_classes)
    votes, _ = people_votes(annotations, problem.n_classes)
    verified = annotations.verified >= 0
    codes = first_labels(annotations, machine, votes)
    codes = np.where(annotations.reviewed, annotations.verified, codes)
    weights = relative_weights(graph, None)
    inputs = PlainInputs.fit(weights, features, backend, rng)
    trainer = Trainer(
        inputs.apply(weights, features, nodes, backend),
        indicators(codes, problem.n_classes),
        multi_hop(weights, hyper.n_hops, ties_kept(hyper.n_hops)),
        bounded_label_loss,
        hyper,
        backend,
        rng,
    )

    def accuracy() -> float:
        assert validation is not None
        rows = np.flatnonzero(validation >= 0)
        return float(np.mean(trainer.logits(rows).argmax(axis=1) == validation[rows]))

    history = trainer.train(None if validation is None else accuracy, verified, on_epoch)
    model = PublishedModel(inputs, trainer.trained(), codes, verified)
    outcome = Outcome(history, trainer.embedding())
    same = Later(graph, features, nodes, np.full(len(nodes), -1), np.zeros(len(nodes), bool))
    _log.info(f"trained the published network for {len(history)} epochs")
    return model, outcome, model.predict(same, nodes, backend, plain=True), None
