"""The closed-form model from end to end: fitting it, and applying it to a graph.

A node's belief is built in three steps, each of which starts from the one before.

1. Mistakes that do not depend on the features: the experts' p times the label model's likelihood,
   both fitted by the objective in `calibration`.
2. Mistakes that follow the features: a share goes to the graph's testimony (`witness`).
3. Verdicts: a share goes to the correction that predicts them best (`verdicts`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy import ndarray
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import HOST, Backend
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.data.features import Features, has_features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import UNLABELLED, Annotations, indicators
from noisygraph.data.problem import Problem
from noisygraph.labels.calibration import Sample
from noisygraph.labels.degrees import Degrees
from noisygraph.labels.experts import Context, Ensemble, Expert, Linear, Stored, TrainingLabels
from noisygraph.labels.folds import deal_folds, find_units, without_one_sided
from noisygraph.labels.label_model import LabelModel, Votes, group_rates, read_votes
from noisygraph.labels.training import Judged, fit_ensemble, fit_experts, sample_of, standardised
from noisygraph.labels.verdicts import VerdictModel, fit_verdicts, verdict_rows
from noisygraph.labels.views import ViewModel, Views, fit_views
from noisygraph.labels.views import memory_needed as views_memory
from noisygraph.labels.witness import SmoothRidge, Witness, fit_witness, sample_size
from noisygraph.storage.schema import record

_N_FOLDS = 5
_POSITIVES_FOLDS = 10  # Every node then has a fold, and is scored without its positives.
_FEWEST_TO_JUDGE = 4  # labels of a class
_MOST_DOUBT = 0.4  # in a label that cannot be judged, which keeps it the likeliest class
_BLIND_LABELS = 1.5  # imagined labels that follow no evidence, as in Laplace's rule of succession
_CLEAR_LOSS = 0.08  # of a source's accuracy; weak experts misjudge it by less
_LEAST_PROBABILITY = 1e-3  # so that a zero from the user's model rules nothing out


@record("stack")
@dataclass(frozen=True)
class Stack:
    """All that a prediction needs.

    A share `smoothing` of the experts' probability is spread evenly. A label of a class in the mask
    `unjudged` stands, with the doubt `unjudged_doubt`. `given` holds the user's probabilities, if
    they stood in for the labels.
    """

    views: ViewModel
    degrees: Degrees | None
    ensemble: Ensemble
    votes: Votes
    label_model: LabelModel
    smoothing: float
    unjudged: ndarray
    unjudged_doubt: float
    given: Stored | None
    witness: Witness | None
    verdicts: VerdictModel | None

    def apply(
        self, graph: Graph, features: Features | None, seen: ndarray, backend: Backend
    ) -> StackFit:
        """Return the model at work on a graph whose node i was row `seen[i]` of the fit, or -1."""
        extra = None if self.degrees is None else self.degrees.view
        views = self.views.apply(graph, features, seen, backend, extra)
        labels, n_classes = self.ensemble.labels.of(seen), self.label_model.n_classes
        context = Context(views, labels, n_classes, seen, backend)
        return StackFit(self, context, self.votes[seen], features, None)


@dataclass(frozen=True)
class StackFit:
    """A model at work on one graph. `judging` is how its experts were weighed, if that was here."""

    model: Stack
    context: Context
    votes: Votes
    features: Features | None
    judging: Judged | None

    @property
    def views(self) -> Views:
        return self.context.views

    @property
    def weights(self) -> sp.csr_array:
        return self.context.views.weights

    @property
    def folds(self) -> ndarray:
        """Each label's fold, and -1 for the other nodes."""
        return self.context.labels.folds

    @property
    def judged(self) -> ndarray:
        """The rows whose labels can judge another expert: none if they follow the features."""
        misled = self.model.witness is not None and self.model.witness.share > 0.5
        return np.empty(0, np.int64) if self.judging is None or misled else self.judging.rows

    @cached_property
    def logits(self) -> ndarray:
        """Every node's calibrated class logits, from everything but its own labels."""
        return self.model.ensemble.logits(self.context, np.arange(len(self.votes)))

    def sample(self, rows: ndarray) -> Sample:
        """Return what `calibrate` needs to know of some rows."""
        return sample_of(self.context, self.votes, self.model.label_model, rows)

    def likelihood(self, rows: ndarray) -> ndarray:
        """Return P(all that was said | class) for `rows`, with each row scaled to sum to 1."""
        return HOST.softmax(self.model.label_model.log_likelihood(self.votes[rows]))

    def with_label_model(self, label_model: LabelModel) -> StackFit:
        """Return the same fit under a label model that a better expert has led to."""
        return replace(self, model=replace(self.model, label_model=label_model))

    def beliefs(self, logits: ndarray | None = None) -> ndarray:
        """Return every node's final probabilities, in float64. `logits` replace the ensemble's."""
        n, n_classes = len(self.votes), self.context.n_classes
        result = np.empty((n, n_classes))
        for part in blocks(n, 8 * n_classes):
            rows = np.arange(part.start, part.stop)
            result[part] = self.beliefs_of(rows, None if logits is None else logits[part])
            reviewed = self.votes[rows]
            rejected, checked = rows[reviewed.doubt == 1], rows[reviewed.verified >= 0]
            result[rejected] += 1e-9
            result[rejected, self.votes.codes[rejected]] = 0
            result[checked] = indicators(self.votes.verified[checked], n_classes)
            result[part] /= result[part].sum(axis=1, keepdims=True)
        return result

    def held_out(self, logits: ndarray | None = None) -> ndarray:
        """Return the probabilities of the verified nodes, each without its own verdict."""
        rows = np.flatnonzero(self.votes.verified >= 0)
        return self.beliefs_of(rows, None if logits is None else logits[rows])

    def beliefs_of(self, rows: ndarray, logits: ndarray | None = None) -> ndarray:
        """Return the probabilities of `rows`, as they would be without their own verdicts."""
        model, context, votes = self.model, self.context, self.votes[rows]
        logits = model.ensemble.logits(context, rows) if logits is None else logits
        informed = self._informed[rows, None]
        p = HOST.softmax(logits * informed)
        p += model.smoothing * (1 / p.shape[1] - p)
        belief = HOST.softmax(np.log(p) + model.label_model.log_likelihood(votes, verdicts=False))
        if model.given is not None:
            # Where the model's likeliest class is no slip, its own doubts still apply.
            own = indicators(votes.codes, p.shape[1])
            kept = HOST.row_sums(belief * own)[:, None]
            belief += kept * (model.given.scores(context, rows) - own)
        if model.witness is not None:
            other = model.witness.belief(context, rows, votes.codes)
            belief += model.witness.share * informed * (other - belief)
        rare, doubt = (votes.codes >= 0) & model.unjudged[votes.codes], model.unjudged_doubt
        belief[rare] = (1 - doubt) * indicators(votes.codes[rare], p.shape[1]) + doubt * p[rare]
        if model.verdicts is not None:
            other = model.verdicts.correct(
                self._verdict_context, rows, belief, votes, model.label_model
            )
            belief += informed * (other - belief)
        return belief

    @cached_property
    def _verdict_context(self) -> Context:
        assert self.model.verdicts is not None
        labels, seen = self.model.verdicts.labels, self.context.seen
        return replace(self.context, labels=labels if seen is None else labels.of(seen), walks={})

    @cached_property
    def _informed(self) -> ndarray:
        return informed_nodes(self.weights, self.features, self.votes.best_codes)


def informed_nodes(weights: sp.csr_array, features: Features | None, codes: ndarray) -> ndarray:
    """Mark the nodes whose component has a label or a feature. The others are evenly in doubt."""
    telling = codes >= 0
    if features is not None and not telling.all():
        telling |= has_features(features)
    if telling.all():
        return telling
    component = connected_components(weights, connection="strong")[1]
    return (np.bincount(component, telling) > 0)[component]


def memory_needed(problem: Problem) -> float:
    """Estimate the peak bytes of `fit_stack` and a prediction, beyond the inputs."""
    n, n_classes = problem.graph.n_nodes, problem.n_classes
    per_class = 20 * n + 200 * n_classes + 4e5  # scores, confusion tables, and the experts' maps
    return views_memory(problem.graph, problem.features) + 100 * n + n_classes * per_class


class _Pass(NamedTuple):
    votes: Votes
    label_model: LabelModel
    context: Context
    judging: Judged


FurtherExperts = Callable[[Context], Sequence[Expert]]


def fit_stack(
    problem: Problem,
    backend: Backend,
    rng: np.random.Generator,
    n_folds: int = _N_FOLDS,
    further: FurtherExperts | None = None,
    on_stage: Callable[[], object] = lambda: None,
) -> StackFit:
    """Fit the model. An audit, which wants the best ranking, adds `further` experts."""
    said, n_classes = problem.annotations, problem.n_classes
    votes, label_model = read_votes(said, n_classes)
    has_labels = len(said.nodes) > 0 or said.probabilities is not None
    has_verdicts = has_labels and bool((votes.verified >= 0).any()) and not said.confirmations_only
    if has_verdicts and len(label_model.sizes) == 1:
        # Verdicts wait for step 3. Here their errors would pass for random ones, and hide the rest.
        votes = replace(votes, verified=np.where(votes.codes >= 0, UNLABELLED, votes.verified))
    degrees = Degrees.fit(problem.graph, rng)
    graph = problem.graph, problem.features, votes.best_codes, n_classes
    views = fit_views(*graph, backend, rng, None if degrees is None else degrees.view)
    on_stage()
    units = find_units(views, np.flatnonzero(votes.best_codes >= 0), said.groups, backend, rng)
    n_folds = max(n_folds, _POSITIVES_FOLDS * said.positives_only)
    folds = deal_folds(votes.best_codes, units, n_folds, rng)
    folds = without_one_sided(folds, votes.best_codes, n_folds)
    on_stage()

    def learn(votes: Votes, label_model: LabelModel, muted: int | None = None) -> _Pass:
        """Train the experts on what the votes add up to, and judge the votes by the experts."""
        votes, weights = label_model.consensus(votes, muted)
        weights = np.where(votes.verified >= 0, 1, weights).astype(np.float32)
        codes = np.where(weights > 0, votes.best_codes, UNLABELLED)
        labels = TrainingLabels(codes, weights, folds, units, n_folds)
        context = Context(views, labels, n_classes, None, backend)
        experts = fit_experts(context, votes, label_model, rng)
        experts += _from_probabilities(context, said, rng) + list(
            further(context) if further else []
        )
        judging = fit_ensemble(experts, context, votes, label_model, rng)
        if said.groups is not None:
            votes = _with_group_doubt(votes, said, judging.ensemble, context)
        return _Pass(votes, judging.calibration.label_model, context, judging)

    best = learn(votes, label_model)
    if len(label_model.sizes) > 1 or said.groups is not None:  # Now it is known whom to learn from.
        best = learn(best.votes, best.label_model)
    if (dominant := label_model.dominant) is not None:
        # Experts echo a dominant source, and call it right. The other sources may know better.
        checked = learn(best.votes, label_model, dominant)
        echoed, judged = (one.label_model.accuracy[dominant].mean() for one in (best, checked))
        best = checked if judged < echoed - _CLEAR_LOSS else best
    votes, label_model, context, judging = best
    codes = context.labels.codes
    votes = replace(label_model.consensus(votes)[0], verified=said.verified.astype(np.int32))
    on_stage()

    sizes = np.bincount(codes[codes >= 0], minlength=n_classes)
    n_judged = np.bincount(codes[(codes >= 0) & (folds >= 0)], minlength=n_classes)
    given, witness = None, None
    if said.probabilities is not None and not len(said.nodes):
        rows = np.flatnonzero(said.probabilities.any(axis=1))
        given = Stored("your model", rows, said.probabilities[rows])
    if has_labels and not said.positives_only:
        witness = fit_witness(context, judging, further is not None or has_verdicts, rng)
    model = Stack(
        views.model,
        degrees,
        judging.ensemble,
        votes,
        label_model,
        smoothing=_BLIND_LABELS / (int(sizes.sum()) + _BLIND_LABELS),
        unjudged=(sizes > 0) & ((sizes < _FEWEST_TO_JUDGE) | (2 * n_judged < sizes)),
        unjudged_doubt=min(label_model.rate, _MOST_DOUBT),
        given=given,
        witness=witness,
        verdicts=None,
    )
    fit = StackFit(model, context, votes, problem.features, judging)
    if has_verdicts:
        rows = verdict_rows(context, votes, rng)
        verdicts = fit_verdicts(context, votes, label_model, rows, fit.beliefs_of(rows), rng)
        fit = replace(fit, model=replace(model, verdicts=verdicts))
    return fit


def _from_probabilities(
    context: Context, said: Annotations, rng: np.random.Generator
) -> list[Expert]:
    """Return the user's probabilities as experts: as they are, and smoothed over the graph."""
    if said.probabilities is None or not len(said.nodes):
        return []
    rows = np.flatnonzero(said.probabilities.any(axis=1))
    scores = standardised(np.log(said.probabilities[rows] + np.float32(_LEAST_PROBABILITY)))
    some = sample_rows(len(rows), sample_size(context), rng)
    ridge = SmoothRidge(context, rows[some])
    affine = ridge.self_train(ridge.fit(indicators(scores[some].argmax(axis=1), context.n_classes)))
    smoothed = Linear("your model, smoothed", np.stack([affine] * context.labels.n_folds))
    return [Stored("your model", rows, scores), smoothed]


def _with_group_doubt(
    votes: Votes, said: Annotations, ensemble: Ensemble, context: Context
) -> Votes:
    """Return the votes, with each group's noise rate as the doubt in its labels."""
    assert said.groups is not None
    rows = np.flatnonzero((said.groups >= 0) & (votes.codes >= 0) & (context.labels.folds >= 0))
    agreement = np.empty(len(rows), np.float32)
    for part in blocks(len(rows), 4 * context.n_classes):
        p = HOST.softmax(ensemble.logits(context, rows[part]))
        agreement[part] = p[np.arange(len(p)), votes.codes[rows[part]]]
    checked = (said.verified[rows] >= 0) | said.rejected[rows]
    agreement[checked] = (said.verified == votes.codes)[rows[checked]]
    rates = group_rates(said.groups[rows], agreement, context.n_classes)
    doubt = votes.doubt.copy()
    doubt[rows] = np.where(doubt[rows] == 1, 1, rates[said.groups[rows]])
    return replace(votes, doubt=doubt)
