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
from noisygraph.data.neighbours import multi_hop
from noisygraph.data.problem import Problem
from noisygraph.estimators.network.hyperparameters import Hyperparameters
from noisygraph.estimators.network.inputs import Columns, NodeTable, RampedRows, Ramps
from noisygraph.estimators.network.model import TrainedNetwork
from noisygraph.estimators.network.neighbourhoods import ties_kept
from noisygraph.estimators.network.training import Outcome, Trainer
from noisygraph.labels.calibration import Calibration, Sample, calibrate
from noisygraph.labels.label_model import read_votes
from noisygraph.labels.stack import Stack, StackFit, fit_stack
from noisygraph.nn import label_loss
from noisygraph.storage.schema import record

# The gain in log likelihood that is worth another network. One fold is a noisy judge, so the first
# network need only gain something, and each later one must add more than chance usually does. On
# many labels, a gain must also be large enough to show in the accuracy.
_LEAST_GAIN_A_FOLD, _LEAST_GAIN_A_LABEL = 1.0, 0.002
_FEWEST_JUDGES = 20  # labels for each fold; fewer could show such a gain only by luck
_EVEN_BLEND = np.array([0.5, 0.5])  # the prior of the closed form's and the networks' coefficients
_STEPS_AVERAGED = 20  # enough to smooth out the batches, and too few to lag by more than 3 epochs
_EMBEDDING_EPOCHS = 4  # An encoder with no blocks has learnt its targets by then.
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
            x = RampedRows(table.matrix, self.ramps, backend)
            logits[rows] += network.logits(x, rows, backend)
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
        """Return the blend of the start's logits and the networks', as a new array."""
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
) -> tuple[Blend, Outcome, ndarray, ndarray]:
    """Return the model, and how the last network's training went.

    The other two results are every node's probabilities, and those that the verified nodes would
    have without their own verdicts.
    """
    start = fit_stack(problem, backend, rng)
    table = NodeTable(Columns.fit(start, backend, rng), problem.graph, start, backend)
    table.hide(0)
    training = _Training(table, start, validation, hyper, backend, rng, on_epoch)
    networks, outcome = training.fold_networks() or (None, None)
    blend = Blend(start.model, None, np.array([1.0, 0]), np.zeros(problem.n_classes, np.float32))
    network_logits = None
    if networks is not None:
        network_logits = networks.logits(table, start, backend)
        rows, label_model = _judges(start), start.model.label_model
        scores = np.stack([start.logits[rows], network_logits[rows]])
        # A start that sees little misjudges the noise. Several sources are judged by each other.
        learn_noise = len(label_model.sizes) == 1
        fit = calibrate(scores, start.sample(rows), _EVEN_BLEND, label_model, learn_noise)
        stack = start.with_label_model(fit.label_model).model
        blend = Blend(stack, networks, fit.coefficients, blend.offsets)
    if validation is not None:
        blend = _calibrated_on(validation, blend, blend.logits(start, network_logits), problem)
    logits, start = blend.logits(start, network_logits), replace(start, model=blend.start)
    beliefs = start.beliefs(logits)
    return blend, outcome or training.embed(beliefs), beliefs, start.held_out(logits)


class _Training:
    """What the networks of one fit share."""

    def __init__(
        self,
        table: NodeTable,
        start: StackFit,
        validation: ndarray | None,
        hyper: Hyperparameters,
        backend: Backend,
        rng: np.random.Generator,
        on_epoch: Callable[[], object],
    ) -> None:
        self.table, self.start, self.validation, self.hyper = table, start, validation, hyper
        self.backend, self.rng, self.on_epoch = backend, rng, on_epoch
        self.ramps = table.fit_ramps(rng)
        self.multi_hop = multi_hop(start.weights, hyper.n_hops, ties_kept(hyper.n_hops))

    def fold_networks(self) -> tuple[FoldNetworks, Outcome] | None:
        """Train a network for each fold in turn, and give up once they gain too little."""
        start, networks, rows = self.start, [], _judges(self.start)
        folds, n_folds = start.folds[rows], start.context.labels.n_folds
        if len(rows) < _FEWEST_JUDGES * n_folds or len(np.unique(folds)) < n_folds:
            return None
        scores = np.stack([start.logits[rows]] * 2)
        for k in range(n_folds):
            self.table.hide(k)
            trainer, history = self._train(_targets(start, k), k, self.hyper)
            scores[1, folds == k] = trainer.logits(rows[folds == k])
            if not _gains(start, scores[:, folds <= k], rows[folds <= k], k + 1):
                return None
            networks.append(trainer.trained())
        trained = FoldNetworks(self.table.columns, self.ramps, networks, _learns_isolated(start))
        return trained, Outcome(history, trainer.embedding())

    def embed(self, beliefs: ndarray) -> Outcome:
        """Briefly train the encoder alone on the closed form's answer, for the embedding's sake."""
        n_epochs = min(self.hyper.max_epochs, _EMBEDDING_EPOCHS)
        brief = replace(self.hyper, n_blocks=0, max_epochs=n_epochs)
        trainer, history = self._train(beliefs.astype(np.float32), 0, brief)
        return Outcome(history, trainer.embedding())

    def _train(
        self, targets: ndarray, fold: int, hyper: Hyperparameters
    ) -> tuple[Trainer, ndarray]:
        backend, rng = self.backend, self.rng
        x, keep = RampedRows(self.table.matrix, self.ramps, backend), HOST.row_sums(targets) > 0
        trainer = Trainer(
            x, targets, self.multi_hop, label_loss, hyper, backend, rng, _STEPS_AVERAGED
        )
        score = _scorer(trainer, self.start, fold, self.validation, rng)
        return trainer, trainer.train(score, keep, self.on_epoch)


def _judges(start: StackFit) -> ndarray:
    """Return the rows that can judge an expert, and that the networks will score."""
    rows = start.judged
    return rows if _learns_isolated(start) else rows[~_isolated(start)[rows]]


def _learns_isolated(start: StackFit) -> bool:
    return bool((start.context.labels.codes[_isolated(start)] >= 0).sum() >= _FEWEST_ISOLATED)


def _isolated(start: StackFit) -> ndarray:
    return np.diff(start.weights.indptr) == 0


def _targets(start: StackFit, fold: int) -> ndarray:
    """Return P(all that was said | class) times each node's weight, and zeros for `fold`."""
    labels, targets = start.context.labels, np.zeros_like(start.logits)
    rows = np.flatnonzero((labels.codes >= 0) & (labels.folds != fold))
    targets[rows] = start.likelihood(rows) * labels.weights[rows, None]
    return targets


def _scorer(
    trainer: Trainer,
    start: StackFit,
    fold: int,
    validation: ndarray | None,
    rng: np.random.Generator,
) -> Callable[[], float] | None:
    """Return a function that gives the mean log likelihood of `validation`, or else of `fold`."""
    rows = np.flatnonzero(start.folds == fold if validation is None else validation >= 0)
    rows, n_classes = rows[sample_rows(len(rows), _MOST_MONITORED, rng)], start.context.n_classes
    if not len(rows):
        return None
    if validation is None:
        likelihood = start.likelihood(rows)
    else:
        likelihood = indicators(validation[rows], n_classes) * (1 - _VALIDATION_DOUBT)
        likelihood += _VALIDATION_DOUBT / n_classes

    def score() -> float:
        each = HOST.row_sums(HOST.softmax(trainer.logits(rows)) * likelihood)
        return float(np.log(each + 1e-12).mean())

    return score


def _gains(start: StackFit, scores: ndarray, rows: ndarray, n_folds: int) -> bool:
    """Say whether both `scores` together explain the labels clearly better than the start's."""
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
        prior = np.ones(len(scores))
        return calibrate(np.stack(scores), sample, prior, label_model, True, even=True)

    first = weigh(logits[rows])
    curvature = (first.p * (1 - first.p)).sum(axis=0) + _OFFSET_PRECISION
    step = (first.belief - first.p).sum(axis=0) / curvature
    scale, share = weigh(logits[rows], np.broadcast_to(step, first.p.shape)).coefficients
    offsets = (share * step).astype(np.float32)
    return replace(blend, coefficients=scale * blend.coefficients, offsets=offsets)
