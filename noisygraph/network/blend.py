"""The default `RNCGLN`: a network for each fold, as one more expert beside the closed form.

Network k never sees a label of fold k, as a target or as an input. It scores the nodes of that
fold, and the mean of all the networks scores every other node. So each label is judged by a
network that did not learn it, as it is by the closed form's experts, and `calibrate` can weigh the
two. After each network the gain is measured on the folds so far. Once it is too small, the fit
ends and the closed form's answer stands.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import indicators
from noisygraph.data.problem import Problem
from noisygraph.network.hyperparameters import Hyperparameters
from noisygraph.network.inputs import Columns, NodeTable, RampedRows, Ramps
from noisygraph.network.losses import label_loss
from noisygraph.network.model import TrainedNetwork
from noisygraph.network.neighbourhoods import multi_hop, ties_kept
from noisygraph.network.training import Outcome, Trainer
from noisygraph.stacking.calibration import Calibration, Sample, calibrate
from noisygraph.stacking.label_model import read_votes
from noisygraph.stacking.stack import Stack, StackFit, fit_stack
from noisygraph.storage.schema import record

# The gain in log likelihood that is worth another network. One fold is a noisy judge, so the first
# network need only gain something, and each later one must add more than chance usually does. On
# many labels, a gain must also be large enough to show in the accuracy.
_LEAST_GAIN_A_FOLD, _LEAST_GAIN_A_LABEL = 1.0, 0.002
_FEWEST_JUDGES = 20  # labels of a fold; fewer could show such a gain only by luck
_EVEN_BLEND = np.array([0.5, 0.5])  # the prior of the closed form's and the networks' coefficients
_STEPS_AVERAGED = 20  # enough to smooth out the batches, and too few to lag by more than 3 epochs
_MOST_MONITORED = 4096  # labels that choose the epoch
_VALIDATION_DOUBT = 0.1  # so that one wrong validation label cannot choose the epoch
_FEWEST_ISOLATED = 50  # labelled nodes with no edge, from which the networks can learn of others
_OFFSET_PRECISION = 1.0  # a class's log odds are expected to move by about 1


@record("fold networks")
@dataclass(frozen=True)
class FoldNetworks:
    """The networks, in the order of the folds, and their inputs.

    They score nodes with no edge only if they have learnt from such nodes.
    """

    columns: Columns
    ramps: Ramps
    networks: list[TrainedNetwork]
    scores_isolated: bool

    def logits(self, table: NodeTable, start: StackFit, backend: Backend) -> ndarray:
        """Return every node's logits, from the networks that did not see its label."""
        folds, n_networks = start.folds, len(self.networks)
        logits = np.zeros_like(start.logits)
        shared = (folds < 0) | (folds >= n_networks)
        for k, network in enumerate(self.networks):
            table.hide(k)
            rows = np.flatnonzero(shared | (folds == k))
            logits[rows] += network.logits(
                RampedRows(table.matrix, self.ramps, backend), rows, backend
            )
        logits[shared] /= n_networks
        return logits


@record("blend")
@dataclass(frozen=True)
class Blend:
    """The logits are a (the start's) + b (the networks') + `offsets`, for `coefficients` a and b.

    `networks` is None where they gained nothing.
    """

    start: Stack
    networks: FoldNetworks | None
    coefficients: ndarray
    offsets: ndarray

    def predict(
        self, graph: Graph, features: Features | None, seen: ndarray, backend: Backend
    ) -> ndarray:
        """Return probabilities for a graph whose node i was row `seen[i]` of the fit, or -1."""
        start, network_logits = self.start.apply(graph, features, seen, backend), None
        if self.networks is not None:
            table = NodeTable(self.networks.columns, graph, start, backend)
            network_logits = self.networks.logits(table, start, backend)
        return start.beliefs(self.logits(start, network_logits))

    def logits(self, start: StackFit, network_logits: ndarray | None) -> ndarray:
        a, b = self.coefficients.tolist()
        logits = a * start.logits
        if self.networks is not None and network_logits is not None:
            logits += b * network_logits
            if not self.networks.scores_isolated:
                logits[_isolated(start)] = start.logits[_isolated(start)]
        logits += self.offsets
        return logits


def fit_blend(
    problem: Problem,
    validation: ndarray | None,
    hyper: Hyperparameters,
    backend: Backend,
    rng: np.random.Generator,
    on_epoch: Callable[[], object],
) -> tuple[Blend, Outcome, ndarray]:
    """Return the model, how the first network's training went, and the nodes' probabilities."""
    start = fit_stack(problem, backend, rng)
    folds, labelled = start.folds, start.context.labels.codes >= 0
    n_folds = start.context.labels.n_folds
    table = NodeTable(Columns.fit(start, backend, rng), problem.graph, start, backend)
    table.hide(0)
    ramps, near = (
        table.fit_ramps(rng),
        multi_hop(start.weights, hyper.n_hops, ties_kept(hyper.n_hops)),
    )
    scores_isolated = bool((labelled & _isolated(start)).sum() >= _FEWEST_ISOLATED)
    judged = start.judged if scores_isolated else start.judged[~_isolated(start)[start.judged]]

    if len(judged) < _FEWEST_JUDGES * n_folds:  # Only the embedding can come of it.
        hyper, judged = replace(hyper, max_epochs=min(hyper.max_epochs, hyper.patience)), judged[:0]

    networks, scores = [], np.stack([start.logits[judged]] * 2)
    for k in range(n_folds):
        table.hide(k)
        x, targets = RampedRows(table.matrix, ramps, backend), _targets(start, k)
        trainer = Trainer(x, targets, near, label_loss, hyper, backend, rng, _STEPS_AVERAGED)
        history = trainer.train(
            _scorer(trainer, start, k, validation, rng), targets.any(axis=1), on_epoch
        )
        if k == 0:
            outcome = Outcome(history, trainer.embedding())
        networks.append(trainer.trained())
        scores[1, folds[judged] == k] = trainer.logits(judged[folds[judged] == k])
        so_far = folds[judged] <= k
        if not (useful := _gains(start, scores[:, so_far], judged[so_far], k + 1)):
            break

    blend = Blend(start.model, None, np.array([1.0, 0]), np.zeros(problem.n_classes, np.float32))
    network_logits = None
    if useful:
        # A start that sees little misjudges the noise. Several sources are judged by each other.
        one_source = len(start.model.label_model.sizes) == 1
        fit = calibrate(
            scores, start.sample(judged), _EVEN_BLEND, start.model.label_model, one_source
        )
        trained = FoldNetworks(table.columns, ramps, networks, scores_isolated)
        network_logits = trained.logits(table, start, backend)
        start = start.with_label_model(fit.label_model)
        blend = Blend(start.model, trained, fit.coefficients, blend.offsets)
    if validation is not None:
        blend = _calibrated_on(validation, blend, blend.logits(start, network_logits), problem)
    return blend, outcome, start.beliefs(blend.logits(start, network_logits))


def _isolated(start: StackFit) -> ndarray:
    return np.diff(start.weights.indptr) == 0


def _targets(start: StackFit, fold: int) -> ndarray:
    """Return P(all that was said | class) times each node's weight, and zeros for `fold`."""
    labels, targets = start.context.labels, np.zeros_like(start.logits)
    rows = np.flatnonzero(labels.codes >= 0)
    if (labels.folds[rows] != fold).any():  # Otherwise the labels are too few to judge anything.
        rows = rows[labels.folds[rows] != fold]
    targets[rows] = start.likelihood(rows) * labels.weights[rows, None]
    return targets


def _scorer(
    trainer: Trainer,
    start: StackFit,
    fold: int,
    validation: ndarray | None,
    rng: np.random.Generator,
) -> Callable[[], float]:
    """Return a function that gives the mean log likelihood of labels that are not trained on."""
    rows = np.flatnonzero(start.folds == fold if validation is None else validation >= 0)
    rows, n_classes = rows[sample_rows(len(rows), _MOST_MONITORED, rng)], start.context.n_classes
    if validation is None:
        likelihood = start.likelihood(rows)
    else:
        likelihood = indicators(validation[rows], n_classes) * (1 - _VALIDATION_DOUBT)
        likelihood += _VALIDATION_DOUBT / n_classes

    def score() -> float:
        each = HOST.row_sums(HOST.softmax(trainer.logits(rows)) * likelihood)
        return float(np.log(each + 1e-12).sum() / max(len(rows), 1))

    return score


def _gains(start: StackFit, scores: ndarray, rows: ndarray, n_folds: int) -> bool:
    """Say whether the start's and the networks' `scores` explain the labels clearly better than
    the start's alone."""
    if not len(rows):
        return False
    sample, label_model = start.sample(rows), start.model.label_model
    alone = calibrate(scores[:1], sample, np.ones(1), label_model, False)
    both = calibrate(scores, sample, _EVEN_BLEND, label_model, False)
    gain = sample.weights @ (both.log_likelihoods - alone.log_likelihoods)
    return bool(gain > _LEAST_GAIN_A_FOLD * (n_folds - 1) + _LEAST_GAIN_A_LABEL * len(rows))


def _calibrated_on(validation: ndarray, blend: Blend, logits: ndarray, problem: Problem) -> Blend:
    """Fit the scale of the logits, and an offset for each class, to the validation labels.

    Training labels are often chosen class by class, and noise moves their shares further. The
    offsets are one Newton step towards the shares in the validation labels. Those labels get a
    noise rate of their own.
    """
    rows, n = np.flatnonzero(validation >= 0), len(validation)
    said = replace(
        problem.annotations,
        nodes=rows,
        sources=np.zeros_like(rows),
        codes=validation[rows],
        source_names=np.array(["validation"], object),
        verified=np.full(n, -1),
        rejected=np.zeros(n, bool),
        positives_only=False,
    )
    votes, label_model = read_votes(said, problem.n_classes)
    sample = Sample(votes[rows], np.ones(len(rows), np.float32))

    def weigh(*scores: ndarray) -> Calibration:
        even = replace(label_model, even=True)
        return calibrate(np.stack(scores), sample, np.ones(len(scores)), even, True)

    first = weigh(logits[rows])
    curvature = (first.p * (1 - first.p)).sum(axis=0) + _OFFSET_PRECISION
    step = (first.belief - first.p).sum(axis=0) / curvature
    scale, share = weigh(logits[rows], np.broadcast_to(step, first.p.shape)).coefficients
    offsets = (share * step).astype(np.float32)
    return replace(blend, coefficients=scale * blend.coefficients, offsets=offsets)
