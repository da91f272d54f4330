"""The default `RNCGLN`: a network for each fold, as one more expert beside the closed form.

Network k never sees a label of fold k, as a target or as an input. It scores the nodes of that
fold, and the mean of all the networks scores every other node. So each label is judged by a
network that did not learn it, as it is by the closed form's experts, and `calibrate` can weigh the
two. After each network the gain is measured on the folds so far. Once it is too small, the fit
ends and the closed form's answer stands.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.labels import indicators
from noisygraph.data.problem import Problem
from noisygraph.estimators.network.hyperparameters import Hyperparameters
from noisygraph.estimators.network.inputs import Columns, NodeTable, RampedRows, Ramps
from noisygraph.estimators.network.model import TrainedNetwork
from noisygraph.estimators.network.neighbourhoods import ties_kept
from noisygraph.estimators.network.training import Outcome, Trainer
from noisygraph.labels.calibration import Optimum, calibrate, maximise
from noisygraph.labels.estimates import SpotChecks
from noisygraph.labels.experts import Context, TrainingLabels
from noisygraph.labels.fitting import LabelFit, fit_labels
from noisygraph.labels.noise import Noise
from noisygraph.labels.people import Ensemble, prior_of
from noisygraph.labels.predictor import Choice, Layer, Predictor
from noisygraph.labels.votes import Votes
from noisygraph.linalg.neighbours import multi_hop
from noisygraph.nn import label_loss
from noisygraph.storage.schema import record

# The gain in log likelihood that is worth a network. On many labels, it must also be large enough
# to show in the accuracy. The folds so far are a noisy judge, and get the benefit of the doubt.
_LEAST_GAIN_A_FOLD, _LEAST_GAIN_A_LABEL = 1.0, 0.002
_GAIN_DEVIATION = 0.12  # of one label's gain
_FEWEST_HELD_OUT = 20  # labels for each fold; fewer could show such a gain only by luck
_EVEN_BLEND = prior_of({"experts": 0.5, "networks": 0.5})
_STEPS_AVERAGED = 20  # enough to smooth out the batches, and too few to lag by more than 3 epochs
_EMBEDDING_EPOCHS = 4  # An encoder with no blocks has learnt its targets by then.
_MOST_MONITORED = 4096  # labels that choose the epoch
_VALIDATION_DOUBT = 0.1  # so that one wrong validation label cannot choose the epoch
_FEWEST_ISOLATED = 50  # labelled nodes with no edge, from which the networks can learn of others
_OFFSET_PRECISION = 1.0  # a class's log odds are expected to move by about 1

_log = logging.getLogger("noisygraph")


@record("fold networks")
@dataclass(frozen=True)
class FoldNetworks:
    """The networks, in the order of the folds of `labels`, and their inputs."""

    columns: Columns
    labels: TrainingLabels
    ramps: Ramps
    networks: list[TrainedNetwork]

    def table(self, later: Later, context: Context) -> NodeTable:
        return NodeTable(self.columns, later.graph, later.features, context, self.labels)

    def logits(self, table: NodeTable, backend: Backend, wanted: ndarray | None = None) -> ndarray:
        """Return logits from the networks that did not see a node's label; 0 if not `wanted`."""
        folds, n_networks = table.labels.folds, len(self.networks)
        logits = np.zeros((len(folds), self.networks[0].sizes.n_classes), np.float32)
        shared = (folds < 0) | (folds >= n_networks)
        wanted = np.arange(len(folds)) if wanted is None else np.unique(wanted)
        for k, network in enumerate(self.networks):
            table.hide(k)
            rows = wanted[(shared | (folds == k))[wanted]]
            x = RampedRows(table.matrix, self.ramps, backend)
            logits[rows] += network.logits(x, rows, backend)
        logits[shared] /= n_networks
        return logits


@record("blend")
@dataclass(frozen=True)
class Blend:
    """`predictor` reads the networks' logits by that name.

    They are None if they gained nothing. The `encoder` then embeds nodes in their place.
    """

    predictor: Predictor
    networks: FoldNetworks | None
    encoder: FoldNetworks | None

    def predict(self, later: Later, rows: ndarray, backend: Backend, plain: bool) -> ndarray:
        context, networks = self.predictor.context(later, backend), self.networks
        if networks is not None:
            table = networks.table(later, context)
            context.known["networks"] = networks.logits(table, backend, rows)
        return self.predictor.probabilities(context, rows, plain)

    def embed(self, later: Later, rows: ndarray, backend: Backend) -> ndarray:
        """Return what the last network makes of these nodes."""
        if (trained := self.networks or self.encoder) is None:
            raise ValueError("this model was saved by 0.2.0 without its encoder; fit it again")
        table = trained.table(later, self.predictor.context(later, backend))
        table.hide(len(trained.networks) - 1)
        x = RampedRows(table.matrix, trained.ramps, backend)
        return trained.networks[-1].on(backend).embedding(x, rows)


def fit_blend(
    problem: Problem,
    validation: ndarray | None,
    hyper: Hyperparameters,
    backend: Backend,
    rng: np.random.Generator,
    on_epoch: Callable[[], object],
) -> tuple[Blend, Outcome, ndarray, SpotChecks | None]:
    """Return the model, and how the last network's training went.

    The other two results are every node's probabilities, and what any verdicts measure of them.
    """
    start = fit_labels(problem, backend, rng)
    context, labels = start.context, (start.ensemble or start.surrogates).labels
    columns = Columns.fit(context, labels.codes, rng)
    table = NodeTable(columns, problem.graph, problem.features, context, labels)
    table.hide(0)
    training = _Training(table, start, validation, hyper, backend, rng, on_epoch)
    networks, encoder, outcome = None, None, None
    if start.ensemble is None:
        _log.info("trained no networks, which would only copy the machines' labels")
    elif trained := training.fold_networks(start.ensemble):
        networks, outcome = trained
        context.known["networks"] = networks.logits(table, backend)
        start = _blended(start, start.ensemble)
    if validation is not None:
        start = _calibrated_on(validation, start)
    predictor, p, checks = start.conclude()
    if outcome is None:
        encoder, outcome = training.encoder(labels, p)
    return Blend(predictor, networks, encoder), outcome, p, checks


def _blended(start: LabelFit, ensemble: Ensemble) -> LabelFit:
    """Weigh the networks beside the experts. A start that sees little also misjudges the noise."""
    rows, weights = _held_out(start, ensemble)
    scores = np.stack([start.context.known[name][rows] for name in ("experts", "networks")])
    if start.problem.annotations.positives_only:
        a = _weighed(scores, ensemble, rows, weights).coefficients
    else:
        a, hypotheses = calibrate(scores, _EVEN_BLEND, ensemble.votes[rows])
        ensemble = replace(ensemble, hypotheses=hypotheses)
    predictor = start.predictor.then(Layer("blend", ["experts", "networks"], a.tolist()))
    if not _learns_isolated(start, ensemble):
        predictor = predictor.then(Choice("blend with edges", ["edges"], "blend", "experts"))
    return replace(start, predictor=predictor, ensemble=ensemble)


class _Training:
    """What the networks of one fit share."""

    def __init__(
        self,
        table: NodeTable,
        start: LabelFit,
        validation: ndarray | None,
        hyper: Hyperparameters,
        backend: Backend,
        rng: np.random.Generator,
        on_epoch: Callable[[], object],
    ) -> None:
        self.table, self.start, self.validation, self.hyper = table, start, validation, hyper
        self.backend, self.rng, self.on_epoch = backend, rng, on_epoch
        self.ramps = table.fit_ramps(rng)
        weights = start.context.views.weights
        self.multi_hop = multi_hop(weights, hyper.n_hops, ties_kept(hyper.n_hops))

    def fold_networks(self, ensemble: Ensemble) -> tuple[FoldNetworks, Outcome] | None:
        """Train a network for each fold in turn, and give up once they gain too little."""
        start, networks, (rows, weights) = self.start, [], _held_out(self.start, ensemble)
        folds, n_folds = ensemble.labels.folds[rows], ensemble.labels.n_folds
        if len(rows) < _FEWEST_HELD_OUT * n_folds or len(np.unique(folds)) < n_folds:
            _log.info(f"trained no networks, since only {len(rows):,} labels could judge them")
            return None
        scores = np.stack([start.logits[rows]] * 2)
        for k in range(n_folds):
            self.table.hide(k)
            trainer, history = self._train(_targets(ensemble, k), k, self.hyper)
            scores[1, folds == k] = trainer.logits(rows[folds == k])
            so_far = folds <= k
            if not _gains(scores[:, so_far], ensemble, rows[so_far], weights[so_far], k + 1):
                _log.info(
                    f"dropped the networks after {k + 1} of {n_folds}: they did no better on "
                    "held-out labels than the closed form, whose answer stands"
                )
                return None
            networks.append(trainer.trained())
        _log.info(f"kept all {n_folds} networks, which explain held-out labels better")
        trained = FoldNetworks(self.table.columns, ensemble.labels, self.ramps, networks)
        return trained, Outcome(history, trainer.embedding())

    def encoder(self, labels: TrainingLabels, beliefs: ndarray) -> tuple[FoldNetworks, Outcome]:
        """Briefly train the encoder alone on the closed form's answer, for the embedding's sake."""
        n_epochs = min(self.hyper.max_epochs, _EMBEDDING_EPOCHS)
        brief = replace(self.hyper, n_blocks=0, max_epochs=n_epochs)
        self.table.hide(0)
        trainer, history = self._train(beliefs.astype(np.float32), 0, brief)
        trained = FoldNetworks(self.table.columns, labels, self.ramps, [trainer.trained()])
        return trained, Outcome(history, trainer.embedding())

    def _train(
        self, targets: ndarray, fold: int, hyper: Hyperparameters
    ) -> tuple[Trainer, ndarray]:
        backend, rng = self.backend, self.rng
        x = RampedRows(self.table.matrix, self.ramps, backend)
        keep = HOST.row_sums(targets) > 0
        trainer = Trainer(
            x, targets, self.multi_hop, label_loss, hyper, backend, rng, _STEPS_AVERAGED
        )
        score = _scorer(trainer, self.start, fold, self.validation, rng)
        return trainer, trainer.train(score, keep, self.on_epoch)


def _held_out(start: LabelFit, ensemble: Ensemble) -> tuple[ndarray, ndarray]:
    """Return the rows that can judge an expert and that the networks will score, with weights."""
    scored = start.context.known["edges"][ensemble.rows, 0] | _learns_isolated(start, ensemble)
    return ensemble.rows[scored], ensemble.weights[scored]


def _learns_isolated(start: LabelFit, ensemble: Ensemble) -> bool:
    isolated = ~start.context.known["edges"][:, 0]
    return bool(np.sum(ensemble.labels.codes[isolated] >= 0) >= _FEWEST_ISOLATED)


def _likelihood(ensemble: Ensemble, rows: ndarray) -> ndarray:
    """Return P(people's votes | class), with each row scaled to sum to 1."""
    return HOST.softmax(ensemble.hypotheses.mean.log_likelihood(ensemble.votes[rows]))


def _targets(ensemble: Ensemble, fold: int) -> ndarray:
    """Return that likelihood times each node's weight, and zeros for `fold`."""
    labels, rows = ensemble.labels, ensemble.votes.voted
    targets = np.zeros((len(ensemble.votes), ensemble.votes.n_classes), np.float32)
    rows = rows[labels.folds[rows] != fold]
    targets[rows] = _likelihood(ensemble, rows) * labels.weights[rows, None]
    return targets


def _scorer(
    trainer: Trainer,
    start: LabelFit,
    fold: int,
    validation: ndarray | None,
    rng: np.random.Generator,
) -> Callable[[], float] | None:
    """Return a function that gives the mean log likelihood of `validation`, or else of `fold`."""
    ensemble, n_classes = start.ensemble, start.problem.n_classes
    if validation is not None:
        rows = np.flatnonzero(validation >= 0)
        rows = rows[sample_rows(len(rows), _MOST_MONITORED, rng)]
        likelihood = indicators(validation[rows], n_classes) * (1 - _VALIDATION_DOUBT)
        likelihood += _VALIDATION_DOUBT / n_classes
    elif ensemble is not None and len(rows := np.flatnonzero(ensemble.labels.folds == fold)):
        rows = rows[sample_rows(len(rows), _MOST_MONITORED, rng)]
        likelihood = _likelihood(ensemble, rows)
    else:
        return None

    def score() -> float:
        each = HOST.row_sums(HOST.softmax(trainer.logits(rows)) * likelihood)
        return float(np.log(each + 1e-12).mean())

    return score


def _weighed(scores: ndarray, ensemble: Ensemble, rows: ndarray, weights: ndarray) -> Optimum:
    """Return the best mix of the start's scores and any networks', under the start's noise."""
    prior = _EVEN_BLEND if len(scores) == 2 else prior_of({"experts": 1})
    return maximise(scores, prior, ensemble.votes[rows], ensemble.hypotheses.mean, None, weights)


def _gains(
    scores: ndarray, ensemble: Ensemble, rows: ndarray, weights: ndarray, n_folds: int
) -> bool:
    """Say whether both `scores` together may explain the labels better than the start's."""
    alone, both = (_weighed(some, ensemble, rows, weights) for some in (scores[:1], scores))
    gain = weights @ (both.log_likelihoods - alone.log_likelihoods)
    hoped = gain + _GAIN_DEVIATION * np.sqrt(len(rows))
    return bool(hoped > _LEAST_GAIN_A_FOLD * n_folds + _LEAST_GAIN_A_LABEL * len(rows))


def _calibrated_on(validation: ndarray, fit: LabelFit) -> LabelFit:
    """Fit the scale of the logits, and an offset for each class, to the validation labels.

    Training labels are often chosen class by class, and noise moves their shares further. The
    offsets are one Newton step towards the shares in the validation labels. Those labels get a
    noise rate of their own.
    """
    rows = np.flatnonzero(validation >= 0)
    last = fit.predictor.steps[-1].name
    votes = Votes.once(validation[rows], fit.problem.n_classes)

    def weigh(**scores: ndarray) -> Optimum:
        prior = prior_of(dict.fromkeys(scores, 1))
        return maximise(
            np.stack(list(scores.values())), prior, votes, Noise.untested(votes), "even"
        )

    first = weigh(logits=(logits := fit.predictor.scores(last, fit.context, rows)))
    curvature = (first.p * (1 - first.p)).sum(axis=0) + _OFFSET_PRECISION
    step = (first.belief - first.p).sum(axis=0) / curvature
    scale, share = weigh(logits=logits, offsets=np.broadcast_to(step, logits.shape)).coefficients
    layer = Layer("validated", [last], [float(scale)], bias=(share * step).astype(np.float32))
    return replace(fit, predictor=fit.predictor.then(layer))
