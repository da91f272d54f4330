"""The model of labels from end to end. `docs/method.md` states it on one page.

1. Experts score each node's classes. Some learn from people's votes (`people`), and some from
   models and rules (`machines`).
2. A node's belief is the experts' probability times the likelihood of people's votes on it.
3. Verdicts correct that belief (`verdicts`).
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST, Backend
from noisygraph.backends.memory import blocks, private_rng
from noisygraph.data.labels import UNLABELLED, Annotations, indicators
from noisygraph.data.problem import Problem
from noisygraph.labels.calibration import Prior, maximise
from noisygraph.labels.choice import blind_chance, spot_order
from noisygraph.labels.degrees import Degrees
from noisygraph.labels.estimates import SpotChecks
from noisygraph.labels.experts import Context, Expert, Linear, Stored, TrainingLabels
from noisygraph.labels.folds import NO_FOLD, find_units
from noisygraph.labels.lookalikes import lookalike_scores
from noisygraph.labels.machines import Surrogates, machine_experts, machine_labels, machine_votes
from noisygraph.labels.noise import Noise, batch_rates
from noisygraph.labels.people import Ensemble, EnsembleTrainer, consensus
from noisygraph.labels.predictor import (
    RULED_OUT,
    Layer,
    Predictor,
    Product,
    masks,
    weighted_sum,
)
from noisygraph.labels.verdicts import Corrector
from noisygraph.labels.views import fit_views
from noisygraph.labels.views import memory_needed as views_memory
from noisygraph.labels.votes import Votes

_PSEUDO_COUNT = 1.5  # labels that follow no evidence, as in Laplace's rule of succession
# Some nodes look like a random class, whatever their own: this share of the experts' mistakes.
_ATYPICAL = 0.08
_SAMPLE = 4096  # nodes that show those mistakes
_WITH_LOOKALIKES = Prior(np.array([1.0, 0]), np.array([0.15, 0.3]), 0)  # the experts, and those
_FEWEST_TO_JUDGE = 3.5  # labels of a class, at which the experts count for half in judging them
_MOST_DOUBT = 0.4  # in a label that cannot be judged, which keeps it the likeliest class

_log = logging.getLogger("noisygraph")


class Fitted(NamedTuple):
    """A predictor, every node's probabilities, and what any verdicts measure of them."""

    predictor: Predictor
    probabilities: ndarray
    checks: SpotChecks | None


@dataclass(frozen=True)
class LabelFit:
    """Step 1. `predictor` ends in the experts' logits, which `context` knows.

    `codes` has the label that each node's votes add up to, and `learnt` marks the verdicts that
    served as labels. `ensemble` is None if no person voted. `seed` decides the spot checks.
    """

    problem: Problem
    context: Context
    predictor: Predictor
    trainer: EnsembleTrainer
    ensemble: Ensemble | None
    surrogates: Surrogates
    codes: ndarray
    learnt: ndarray
    seed: int

    @property
    def logits(self) -> ndarray:
        return self.context.known["experts"]

    def believed(self) -> Predictor:
        """Step 2: return the predictor that ends in the belief."""
        last, n_classes = self.predictor.steps[-1].name, self.problem.n_classes
        informed = Product("informed logits", [last, "informed"])
        if self.ensemble is None:
            return self.predictor.then(informed, Layer("belief", [informed.name], [1.0], "softmax"))

        codes = self.ensemble.labels.codes
        sizes = np.bincount(codes[codes >= 0], minlength=n_classes)
        blind = _PSEUDO_COUNT / (int(sizes.sum()) + _PSEUDO_COUNT)
        rows = self.ensemble.votes.voted
        some = self.predictor.scores(last, self.context, rows[:: 1 + sizes.sum() // _SAMPLE])
        atypical = _ATYPICAL * (1 - HOST.softmax(some).max(axis=1).mean())
        floor = (blind / n_classes + atypical * sizes / sizes.sum()).astype(np.float32)
        predictor = self.predictor.then(
            informed,
            Layer("prior", [informed.name], [1.0], "softmax"),
            Layer("log prior", ["prior"], [1 - blind], "log", floor),
            Product("informed prior", ["log prior", "informed"]),
        )
        log_prior = predictor.scores("informed prior", self.context, rows)
        evidence = self._with_lookalikes(self.ensemble, rows, log_prior)
        for part in blocks(len(rows), 8 * n_classes):
            belief = self._belief(self.ensemble, rows[part], evidence[part])
            evidence[part] = np.log(belief + np.float32(1e-30)) - log_prior[part]
        if not self.problem.annotations.positives_only:
            evidence[self.learnt[rows]] = 0  # Step 3 adds a verdict to its own node.
        votes = Stored.of("people", len(codes), rows, evidence)
        last_step = Layer("belief", ["informed prior", "people"], [1.0, 1.0], "softmax")
        return predictor.then(votes, last_step)

    @cached_property
    def unjudged(self) -> ndarray:
        """For each class, how far its labels are too few for the experts to judge them."""
        if self.ensemble is None or self.problem.annotations.positives_only:
            return np.zeros(self.problem.n_classes, np.float32)
        labels, n_classes = self.ensemble.labels, self.problem.n_classes
        judged = np.bincount(labels.codes[labels.folds >= 0], minlength=n_classes)
        named = np.isin(np.arange(n_classes), self.ensemble.votes.labels)
        return (named / (1 + (judged / _FEWEST_TO_JUDGE) ** 4)).astype(np.float32)

    def corrector(self) -> Corrector:
        """Return what takes in verdicts."""
        annotations, order = self.problem.annotations, spot_order(self.problem.graph.ids, self.seed)
        return Corrector.of(
            self.believed(), self.surrogates, annotations, self.codes, self.learnt, order
        )

    def conclude(self) -> Fitted:
        """Take steps 2 and 3."""
        annotations = self.problem.annotations
        if not annotations.reviewed.any():
            predictor = self.believed()
            return Fitted(predictor, predictor.probabilities(self.context), None)
        _log.info(f"learning from {annotations.reviewed.sum():,} verdicts")
        predictor = (corrector := self.corrector()).after(annotations)
        p = predictor.probabilities(corrector.context)
        return Fitted(predictor, p, corrector.spot_checks(annotations, p))

    def _with_lookalikes(self, ensemble: Ensemble, rows: ndarray, log_prior: ndarray) -> ndarray:
        """Return the logits of the labelled `rows`, weighed together with their lookalikes."""
        if self.problem.annotations.positives_only:
            return log_prior.copy()
        rng, held_out = np.random.default_rng(self.seed), np.searchsorted(rows, ensemble.rows)
        alike = lookalike_scores(self.context, ensemble.labels, rows, ensemble.votes.n_classes, rng)
        scores = np.stack([log_prior[held_out], alike[held_out]])
        votes = ensemble.votes[ensemble.rows]
        fit = maximise(scores, _WITH_LOOKALIKES, votes, ensemble.hypotheses.mean)
        a, b = fit.coefficients.tolist()
        alike *= b
        alike += a * log_prior
        return alike

    def _belief(self, ensemble: Ensemble, rows: ndarray, log_prior: ndarray) -> ndarray:
        votes = ensemble.votes[rows]
        share = self.unjudged[ensemble.labels.codes[rows], None]
        if self.problem.annotations.positives_only:  # without the verdicts that served as labels
            votes = Votes.once(self.codes[rows], 2)
        belief = ensemble.hypotheses.belief(votes, log_prior)
        alone = Noise.even(votes, np.clip(ensemble.hypotheses.mean.rate, 1e-3, _MOST_DOUBT))
        return belief + share * (HOST.softmax(alone.log_likelihood(votes)) - belief)


def memory_needed(problem: Problem) -> float:
    """Estimate the peak bytes of `fit_labels` and a prediction, beyond the inputs."""
    n, n_classes = problem.graph.n_nodes, problem.n_classes
    per_class = 20 * n + 200 * n_classes + 4e5  # scores, confusion tables, and the experts' maps
    return views_memory(problem.graph, problem.features) + 100 * n + n_classes * per_class


def fit_labels(
    problem: Problem,
    backend: Backend,
    rng: np.random.Generator,
    on_stage: Callable[[], object] = lambda: None,
) -> LabelFit:
    """Take step 1."""
    annotations, n, n_classes = problem.annotations, problem.graph.n_nodes, problem.n_classes
    seed = int(rng.integers(2**32))
    machine = machine_votes(annotations, n_classes)
    votes, learnt = people_votes(annotations, n_classes)
    codes = first_labels(annotations, machine, votes)
    best = np.where(annotations.verified >= 0, annotations.verified, codes)

    degrees = Degrees.fit(problem.graph, rng)
    views = fit_views(problem.graph, problem.features, best, n_classes, degrees, backend, rng)
    context = Context(views, None, backend, masks(views, problem.features, best >= 0))
    _log.info(
        f"smoothed {n:,} nodes over {problem.graph.n_edges:,} edges, into {views.width} columns"
    )
    on_stage()
    units = find_units(views, np.flatnonzero(best >= 0), annotations.groups, backend, rng)
    trainer = EnsembleTrainer(context, units, annotations.positives_only, rng)
    if annotations.groups is not None and not annotations.positives_only:
        votes = replace(votes, doubt=_batch_doubt(trainer, codes, annotations, n_classes))
    on_stage()

    def fit_surrogates(codes: ndarray, weights: ndarray) -> Surrogates:
        labels = TrainingLabels(codes, weights, np.full(n, NO_FOLD, np.int8), units, 0)
        return Surrogates(context, labels, n_classes, rng)

    predictor, ensemble = Predictor(views.model, degrees, best >= 0, n_classes, []), None
    joined = trainer
    if machine is not None:
        trust = 1 - votes.doubt[machine.places >= 0, None]
        machine = replace(machine, values=machine.values * trust)
        guesses, weights = machine_labels(machine)
        surrogates = fit_surrogates(guesses, weights)
        experts, usual = machine_experts(machine, surrogates)
        joined = replace(trainer, machines=experts, usual=usual.tolist(), pseudo_labels=guesses)
    if machine is not None and not votes.matrix.nnz:
        steps = weighted_sum("experts", experts, usual)
        _log.info(f"weighed the machines' labels: {_leading(experts, usual)}")
    else:
        ensemble = joined.fit(votes)
        experts, steps = ensemble.experts, ensemble.steps()
        _log.info(f"weighed the experts: {_leading(experts, ensemble.mixes[0])}")
        if not annotations.positives_only:
            _log.info(f"about {ensemble.hypotheses.mean.rate:.0%} of people's votes look wrong")
        codes = first_labels(annotations, machine, votes, ensemble.hypotheses.mean)
        surrogates = fit_surrogates(codes, 1 - votes.doubt)
    predictor = predictor.then(*(x for x in experts if not isinstance(x, Linear)), *steps)
    context.known["experts"] = predictor.scores("experts", context)
    context.walks.clear()
    on_stage()
    return LabelFit(problem, context, predictor, trainer, ensemble, surrogates, codes, learnt, seed)


def _leading(experts: list[Expert], coefficients: ndarray) -> str:
    order = np.argsort(-np.abs(coefficients), kind="stable")[:3]
    return ", ".join(f"{experts[k].name!r} {coefficients[k]:.2f}" for k in order)


def people_votes(annotations: Annotations, n_classes: int) -> tuple[Votes, ndarray]:
    """Return people's votes, and a mask of the verdicts that are among them.

    Beside known positives, every other node has the vote 0. A verdict on a node that no person
    labelled is a label like any other, unless machines gave all the labels.
    """
    n = len(annotations.verified)
    nodes, sources, codes = annotations.entries_by("people")
    voted = np.bincount(nodes, minlength=n) > 0
    if annotations.positives_only:
        learnt = ~voted & (annotations.verified == 1)
        return Votes.of(np.arange(n), np.zeros(n, int), voted | learnt, n, 2), learnt

    learnt = ~voted & (annotations.verified >= 0) & ~annotations.vouched
    learnt &= len(nodes) > 0 or not annotations.by_machines
    rows = np.flatnonzero(learnt)
    if len(nodes) and len(rows):  # As many serve as were likely chosen blind to their classes.
        shares = np.tile(np.bincount(codes, minlength=n_classes) / len(codes), (len(rows), 1))
        allowed = indicators(annotations.verified[rows], n_classes) > 0
        no_labels = np.full(len(rows), -1)
        blind = blind_chance(allowed, no_labels, shares, annotations.sampled[rows], no_labels > 0)
        spared = private_rng().random(len(rows)) > np.where(annotations.sampled[rows], 1, blind)
        learnt[rows[spared]], rows = False, rows[~spared]
    reviewer = np.full(len(rows), len(annotations.source_names))
    entries = np.r_[nodes, rows], np.r_[sources, reviewer], np.r_[codes, annotations.verified[rows]]
    return Votes.of(*entries, n, n_classes), learnt


def first_labels(
    annotations: Annotations, machine: Stored | None, votes: Votes, noise: Noise | None = None
) -> ndarray:
    """Return the label that each node's votes add up to, or -1. People come before machines.

    With no labels at all, the verdicts stand in for them.
    """
    labelled = np.bincount(annotations.nodes, minlength=len(votes)) > 0
    if annotations.positives_only:
        return labelled.astype(np.int32)
    codes = consensus(votes, noise or Noise.untested(votes))[0]
    if labelled.any():
        people = annotations.entries_by("people")[0]
        codes[np.bincount(people, minlength=len(votes)) == 0] = UNLABELLED
    if machine is not None:
        rows = np.flatnonzero((machine.places >= 0) & (codes < 0) & (labelled | ~labelled.any()))
        logits = machine.values[machine.places[rows]]
        place = np.full(len(codes), -1)
        place[rows] = np.arange(len(rows))
        given = place[annotations.nodes] >= 0
        named = np.zeros(logits.shape, bool)
        named[place[annotations.nodes[given]], annotations.codes[given]] = True
        codes[rows] = (logits - RULED_OUT * named).argmax(axis=1)
    return codes


def _batch_doubt(
    trainer: EnsembleTrainer, codes: ndarray, annotations: Annotations, n_classes: int
) -> ndarray:
    """Return the chance that each label is wrong with its batch, as the other batches judge it."""
    assert annotations.groups is not None
    ensemble, context = trainer.fit(Votes.once(codes, n_classes)), trainer.context
    steps = [*ensemble.experts, *ensemble.steps(), Layer("p", ["experts"], [1.0], "softmax")]
    predictor = Predictor(context.views.model, None, codes >= 0, n_classes, steps)
    rows = np.flatnonzero((annotations.groups >= 0) & (ensemble.labels.folds >= 0))
    agreement = predictor.scores("p", context, rows)[np.arange(len(rows)), codes[rows]]
    checked = annotations.reviewed[rows]
    agreement[checked] = (annotations.verified == codes)[rows[checked]]
    doubt = np.zeros(len(codes), np.float32)
    batches = annotations.groups[rows]
    doubt[rows] = batch_rates(batches, agreement, n_classes)[batches]
    return doubt
