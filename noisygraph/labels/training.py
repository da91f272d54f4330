"""Fitting the experts to labels fold by fold, and weighing them on labels that they did not see.

The folds share a dozen ridge penalties, the class shares and the sample of nodes. These are learnt
from all the labels, but are too few to remember any one of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST, Array
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import indicators
from noisygraph.labels.calibration import Calibration, Sample, calibrate, maximise
from noisygraph.labels.experts import (
    Constant,
    Context,
    Ensemble,
    Expert,
    Linear,
    Mix,
    Neighbours,
    Spreading,
    Stored,
    score_all,
)
from noisygraph.labels.label_model import LabelModel, Votes, tally
from noisygraph.labels.ridge import Ridge, learn_penalties

# Each expert's coefficient before any label has judged it. It is 0 for those not named.
_USUAL_MIX = {"ridge": 0.6, "self-trained": 0.9, "own, self-trained": 0.3}
_USUAL_MIX |= {"your model": 0.3, "your model, smoothed": 0.3}
# Positives are few and the rest are not all negative, so self-training draws their line badly.
_POSITIVES_MIX = {"ridge": 0.6, "self-trained": 0.3, "near": 0.2, "far": 0.5, "compatible": 0.2}
_MIX_WITHOUT_EDGES = {"own": 0.5, "own, self-trained": 0.8, "class sizes": 0.0}
_MIX_WITHOUT_EDGES |= {"your model": 0.3, "own lookalikes": 0.0}

# Past these, a few hundred columns or a dozen coefficients gain nothing from more rows.
_LABEL_SAMPLE, _NODE_SAMPLE, _JUDGE_SAMPLE = 50_000, 30_000, 20_000
_SCORE_LIMIT = 4_000_000  # nodes times classes in one sample, which bounds its memory
_SHARPNESS = 5.0  # of the self-training targets, per standard deviation of the scores
_EVENING = 4000  # over the mean class size: labels added to each class, which only few labels feel
_TRUST_ROUNDS = 8  # The labels' weights need only a rough noise model.
_SHIFTS, _TILT, _MOST_TILT = 2, 2.0, 8.0  # mean shift: steps, and log weight per and at most
_CHANCE_EDGES = 3  # imagined edges between any two classes, so that a rare pair proves nothing


@dataclass(frozen=True)
class Judged:
    """An ensemble, the `rows` that it was weighed on, their `scores`, and the first mix's fit."""

    ensemble: Ensemble
    rows: ndarray
    scores: ndarray
    sample: Sample
    calibration: Calibration


def fit_experts(
    context: Context, votes: Votes, label_model: LabelModel, rng: np.random.Generator
) -> list[Expert]:
    """Return the experts of every fit, trained on `context.labels`."""
    codes = context.labels.codes
    sizes = np.bincount(codes[codes >= 0], minlength=context.n_classes)
    return [
        *_LinearTrainer(context, sizes, votes, label_model, rng).fit(),
        Spreading("near", restart=0.1, balanced=False).fitted(context),
        Spreading("far", restart=0.0, balanced=True).fitted(context),
        Neighbours("compatible", compatibility(context)),
        Constant("class sizes", np.log((sizes + 0.5) / (sizes + 0.5).mean(), dtype=np.float32)),
    ]


def fit_ensemble(
    experts: list[Expert],
    context: Context,
    votes: Votes,
    label_model: LabelModel,
    rng: np.random.Generator,
) -> Judged:
    """Weigh the experts on the votes, once for each set of experts that a node may be left with."""
    labels, names = context.labels, [expert.name for expert in experts]
    rows = np.flatnonzero(labels.folds >= 0)
    rows = rows[sample_rows(len(rows), _limit(_JUDGE_SAMPLE, 4 * context.n_classes), rng)]
    scores, sample = score_all(experts, context, rows), sample_of(context, votes, label_model, rows)
    usual = _POSITIVES_MIX if label_model.positives_only else _USUAL_MIX
    priors = _priors(experts, usual, has_edges=bool(context.views.weights.nnz))
    fits = [weigh(names, priors[0][1], scores, sample, label_model, True)]
    fits += [weigh(names, p, scores, sample, fits[0].label_model, False) for _, p in priors[1:]]
    mixes = [Mix(needs, fit.coefficients) for (needs, _), fit in zip(priors, fits, strict=True)]
    return Judged(Ensemble(experts, mixes, labels), rows, scores, sample, fits[0])


def sample_of(context: Context, votes: Votes, label_model: LabelModel, rows: ndarray) -> Sample:
    """Return `rows` as judges. Among several sources, each counts as it does in training."""
    weights = context.labels.weights[rows]
    return Sample(votes[rows], weights if len(label_model.sizes) > 1 else np.ones_like(weights))


def _priors(
    experts: list[Expert], usual: dict[str, float], has_edges: bool
) -> list[tuple[list[str], dict[str, float]]]:
    """Return what each mix needs of a node, and the prior coefficients of its experts."""
    everything = {expert.name: usual.get(expert.name, 0.0) for expert in experts}
    voting = [expert.name for expert in experts if isinstance(expert, Spreading | Neighbours)]
    spreading = [expert.name for expert in experts if isinstance(expert, Spreading)]
    priors = [(["edges", *spreading[:1]], everything), (["edges"], _without(everything, voting))]
    alone = {name: a for name, a in _MIX_WITHOUT_EDGES.items() if name in everything}
    priors = [*(priors if has_edges else []), ([], alone)]
    stored: dict[bytes, list[str]] = {}  # Experts with scores for the same nodes go together.
    for expert in experts:
        if isinstance(expert, Stored):
            stored.setdefault(expert.rows.tobytes(), []).append(expert.name)
    for group in stored.values():
        pairs = ((([*needs, group[0]], a), (needs, _without(a, group))) for needs, a in priors)
        priors = [prior for pair in pairs for prior in pair]
    return priors


def _without(prior: dict[str, float], names: list[str]) -> dict[str, float]:
    return {name: a for name, a in prior.items() if name not in names}


def weigh(
    names: Sequence[str],
    prior: Mapping[str, float],
    scores: ndarray,
    sample: Sample,
    label_model: LabelModel,
    learn_noise: bool,
) -> Calibration:
    """Calibrate the experts in `prior`. The coefficients follow `names`, with 0 for the others."""
    used, coefficients = [names.index(name) for name in prior], np.zeros(len(names))
    start = np.array(list(prior.values()))
    fit = calibrate(scores[used], sample, start, label_model, learn_noise)
    coefficients[used] = fit.coefficients
    return fit._replace(coefficients=coefficients)


def compatibility(context: Context) -> ndarray:
    """Return (folds, C, C): the log of how much more often than by chance two labels share an edge.

    Table k counts no edge that touches fold k.
    """
    labels, n_classes = context.labels, context.n_classes
    rows = np.flatnonzero(labels.codes >= 0)
    cells = (labels.folds[rows].astype(np.int64) + 1) * n_classes + labels.codes[rows]
    shape = len(labels.codes), (labels.n_folds + 1) * n_classes
    member = sp.csr_array((labels.weights[rows], (rows, cells)), shape=shape)
    pairs = (member.T @ (context.views.weights @ member)).tocoo()
    (fold_a, a), (fold_b, b) = divmod(pairs.row, n_classes), divmod(pairs.col, n_classes)
    tables = []
    for k in range(1, labels.n_folds + 1):
        kept = pairs.data * ((fold_a != k) & (fold_b != k))
        seen = np.bincount(a * n_classes + b, kept, n_classes**2).reshape(n_classes, n_classes)
        chance = np.outer(seen.sum(axis=1), seen.sum(axis=0)) / (seen.sum() + 1e-9)
        tables.append(np.log((seen + _CHANCE_EDGES) / (chance + _CHANCE_EDGES)))
    return np.array(tables, np.float32)


class _LinearTrainer:
    """Fits the linear experts. Each map's scores sum to 0 over classes, and have variance 1."""

    def __init__(
        self,
        context: Context,
        sizes: ndarray,
        votes: Votes,
        label_model: LabelModel,
        rng: np.random.Generator,
    ) -> None:
        views, backend, n_classes = context.views, context.backend, context.n_classes
        self.context, self.backend, self.sizes = context, backend, sizes
        self.own, self.smooth = views.columns[0], views.columns[3]
        labels, limit = context.labels, max(5 * n_classes, _limit(_LABEL_SAMPLE, n_classes))
        rows = _sample_by_class(labels.codes, limit, rng)
        self.codes, self.weights, self.folds = (
            labels.codes[rows],
            labels.weights[rows],
            labels.folds[rows],
        )
        self.votes, self.label_model = votes[rows], label_model
        self.sampled = np.bincount(self.codes, minlength=n_classes)
        self.x = views.take(rows, backend)
        nodes = sample_rows(len(labels.codes), _limit(_NODE_SAMPLE, n_classes), rng)
        self.nodes, ones = views.take(nodes, backend), np.ones(len(nodes))

        self.smooth_rows = backend.to_host(self.x[:, self.smooth])
        self.smooth_variances = backend.to_host(self.nodes[::8, self.smooth]).var(axis=0) + 1e-6

        y = indicators(self.codes, n_classes)
        y -= y.mean(axis=0)
        groups, relevance = views.groups()
        self.penalties = learn_penalties(self.x, y, groups, relevance, backend)
        self.own_penalties = learn_penalties(
            self.x[:, self.own], y, groups[self.own], relevance / relevance[0], backend
        )
        self.student = Ridge(self.nodes, ones, self.penalties, backend)
        self.own_student = Ridge(self.nodes[:, self.own], ones, self.own_penalties, backend)

    def fit(self) -> list[Linear]:
        folds = [
            self._fit(np.flatnonzero(self.folds != k)) for k in range(self.context.labels.n_folds)
        ]
        return [Linear(name, np.stack([maps[name] for maps in folds])) for name in folds[0]]

    def _fit(self, rows: ndarray) -> dict[str, ndarray]:
        x, codes = self.x[self.backend.to_device(rows)], self.codes[rows]
        y = indicators(codes, len(self.sizes))
        weights, shares = self._balance(codes, self.weights[rows])
        ridge = Ridge(x, weights, self.penalties, self.backend)
        first = self._affine(ridge.solve(y - shares), shares)

        # Refit with each label weighted by the chance that it is right, given the other labels.
        h = ridge.leverage()
        left_out = standardised((self._scores(x, first) - h * y) / (1 - h))[None]
        sample, prior = Sample(self.votes[rows], np.ones(len(rows), np.float32)), np.array([2.0])
        fit = maximise(left_out, sample, prior, self.label_model, True, n_rounds=_TRUST_ROUNDS)
        trust = fit.belief[np.arange(len(rows)), codes] + 1e-3
        weights, shares = self._balance(codes, trust * self.weights[rows])
        second = Ridge(x, weights, self.penalties, self.backend).solve(y - shares)
        second = self._affine(second, shares)
        own = Ridge(x[:, self.own], weights, self.own_penalties, self.backend).solve(y - shares)

        targets = HOST.softmax(_SHARPNESS * standardised(self._scores(self.nodes, second)))
        mean = targets.mean(axis=0)
        maps = {
            "ridge": second,
            "unweighted ridge": first,
            "self-trained": self._affine(self.student.solve(targets - mean), mean),
            "modes": self._modes(rows),
            "own": self._affine(own, shares),
            "own, self-trained": self._affine(self.own_student.solve(targets - mean), mean),
        }
        return {name: self._normalised(affine) for name, affine in maps.items()}

    def _balance(self, codes: ndarray, trust: ndarray) -> tuple[ndarray, ndarray]:
        """Return each label's weight, and the class shares that those weights give.

        Noise makes small counts uneven by chance, so shares move towards even, at most doubling.
        """
        totals = np.bincount(codes, trust, len(self.sizes)) + 1e-9
        counts = totals * self.sizes / np.maximum(self.sampled, 1) + 1e-9
        evened = counts + _EVENING / self.sizes.mean()
        shares = np.minimum(evened / evened.sum(), 2 * counts / counts.sum())
        shares /= shares.sum()
        return trust * (len(codes) * shares / totals)[codes], shares.astype(np.float32)

    def _modes(self, rows: ndarray) -> ndarray:
        """Score by the direction in which each class's labels lie densest, in the PageRank view.

        Most labels of a rare class may be noise, which drowns its mean. Mean shift finds the tight
        group among them: each step weights a label by how far out it lies in its class's direction.
        """
        x, codes, n_classes = self.smooth_rows[rows], self.codes[rows], len(self.sizes)
        weights = self.weights[rows]
        for _ in range(_SHIFTS + 1):
            directions = tally(codes, x * weights[:, None], n_classes)
            directions /= np.sqrt(directions**2 @ self.smooth_variances + 1e-20)[:, None]
            along = np.einsum("md,md->m", x, directions[codes])
            weights = self.weights[rows] * np.exp(np.minimum(_TILT * along, _MOST_TILT))
        affine = np.zeros((self.x.shape[1] + 1, n_classes), np.float32)
        affine[self.smooth] = directions.T
        return affine

    def _affine(self, slopes: ndarray, intercept: ndarray) -> ndarray:
        """Pad slopes for the leading columns to a map of all columns."""
        affine = np.zeros((self.nodes.shape[1] + 1, len(self.sizes)), np.float32)
        affine[: len(slopes)], affine[-1] = slopes, intercept
        return affine

    def _normalised(self, affine: ndarray) -> ndarray:
        centred = affine - affine.mean(axis=1, keepdims=True)
        some = self.nodes[:: 1 + len(self.nodes) // 2048]
        return centred / (self._scores(some, centred).std() + np.float32(1e-4))

    def _scores(self, x: Array, affine: ndarray) -> ndarray:
        return self.backend.to_host(x @ self.backend.to_device(affine[:-1])) + affine[-1]


def standardised(scores: ndarray) -> ndarray:
    """Centre each row, and scale the whole to variance 1."""
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / np.float32(np.sqrt(np.square(centred).sum() / max(centred.size, 1)) + 1e-4)


def _limit(n_rows: int, n_classes: int) -> int:
    return min(n_rows, _SCORE_LIMIT // n_classes)


def _sample_by_class(codes: ndarray, limit: int, rng: np.random.Generator) -> ndarray:
    """Return at most `limit` labelled rows. The largest classes are thinned first."""
    rows = np.flatnonzero(codes >= 0)
    if len(rows) <= limit:
        return rows
    rows = rng.permutation(rows)
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(codes[rows], codes[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:limit]])
