"""Training the experts on people's labels, fold by fold.

The folds share a dozen ridge penalties, the class shares, a rough noise model and the sample of
nodes. These are learnt from labels of any fold, but are too few to remember any one of them.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST, Array
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import indicators
from noisygraph.labels.calibration import Optimum, Prior, maximise
from noisygraph.labels.experts import (
    Constant,
    Context,
    Expert,
    Linear,
    Neighbours,
    Spreading,
    TrainingLabels,
)
from noisygraph.labels.noise import Noise
from noisygraph.labels.views import OWN
from noisygraph.labels.votes import Votes, membership
from noisygraph.linalg.ridge import Ridge, learn_penalties, standardised

# Past these, a few hundred columns gain nothing from more rows.
_LABEL_SAMPLE, _NODE_SAMPLE = 50_000, 30_000
_SCORE_LIMIT = 4_000_000  # nodes times classes in one sample, which bounds its memory
_SHARPNESS = 5.0  # of the self-training targets, per standard deviation of the scores
# Over the mean class size, this is the labels added to each class, which only few labels feel.
_CLASS_SMOOTHING = 4000
_SHIFTS, _TILT, _MOST_TILT = 12, 1.0, 8.0  # mean shift: steps, and log weight per and at most
_CHANCE_EDGES = 3  # a pseudo-count between any two classes, so that a rare pair proves nothing
_TRUST_PRIOR = Prior(np.array([2.0]), np.zeros(1), 0.4)  # of the scale of a first ridge


def fit_experts(
    context: Context,
    labels: TrainingLabels,
    n_classes: int,
    positives_only: bool,
    rng: np.random.Generator,
) -> list[Expert]:
    """Return the experts that learn from `labels`.

    Known positives are so few that they may misjudge the types of edge, so one walk ignores those.
    The linear experts then leave the classes' shares to the last, or these would drown all else.
    """
    sizes = np.bincount(labels.codes[labels.codes >= 0], minlength=n_classes)
    shares = ((sizes + 0.5) / (sizes + 0.5).mean()).astype(np.float32)
    experts: list[Expert] = [*_LinearTrainer(context, labels, sizes, not positives_only, rng).fit()]
    if context.views.weights.nnz:
        balanced = replace(labels, weights=labels.weights / shares[labels.codes])
        first = Spreading("spreading", balanced, n_classes)
        second = replace(first, name="two hops", restart=0.0, steps=2)
        if positives_only:
            second = replace(first, name="plain spreading", weighted=False)
        tables = compatibility(context, labels, n_classes)
        experts += first.fitted(context), second.fitted(context)
        experts.append(Neighbours("neighbours", labels, tables))
    return [*experts, Constant("class sizes", np.log(shares))]


def compatibility(context: Context, labels: TrainingLabels, n_classes: int) -> ndarray:
    """Return (folds, C, C): the log of how much more often than by chance two labels share an edge.

    Table k counts no edge that touches fold k.
    """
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
        seen = seen.astype(np.float32)
        chance = np.outer(seen.sum(axis=1), seen.sum(axis=0) / (seen.sum() + np.float32(1e-9)))
        tables.append(np.log((seen + _CHANCE_EDGES) / (chance + _CHANCE_EDGES)))
    return np.array(tables)


class _LinearTrainer:
    """Fits the linear experts. Each map's scores sum to 0 over classes, and have variance 1."""

    def __init__(
        self,
        context: Context,
        labels: TrainingLabels,
        sizes: ndarray,
        offsets: bool,
        rng: np.random.Generator,
    ) -> None:
        views, backend, n_classes = context.views, context.backend, len(sizes)
        self.labels, self.backend, self.sizes, self.own = labels, backend, sizes, views.columns[OWN]
        limit = max(5 * n_classes, sample_size(_LABEL_SAMPLE, n_classes))
        rows = _sample_by_class(labels.codes, limit, rng)
        self.codes, self.weights = labels.codes[rows], labels.weights[rows]
        self.folds, self.sampled = labels.folds[rows], np.bincount(self.codes, minlength=n_classes)
        self.x = views.matrix.take(rows)
        nodes = sample_rows(len(labels.codes), sample_size(_NODE_SAMPLE, n_classes), rng)
        self.nodes = views.matrix.take(nodes)
        ones = np.ones(len(nodes))
        self.rough: Optimum | None = None  # the noise, as the first fold shows it
        self.offsets = offsets
        self.few_nodes = self.nodes[:: 1 + len(nodes) // 1024]

        self.covariance = backend.to_host(self.few_nodes.T @ self.few_nodes) / len(self.few_nodes)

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
        folds = [self._fit(np.flatnonzero(self.folds != k)) for k in range(self.labels.n_folds)]
        return [
            Linear(name, np.stack([maps[name] for maps in folds]), self.labels.folds)
            for name in folds[0]
        ]

    def _fit(self, rows: ndarray) -> dict[str, ndarray]:
        x = self.x[self.backend.to_device(rows)]
        codes = self.codes[rows]
        first, trust = self._first_fit(x, rows)
        weights, shares = self._balance(codes, self.weights[rows] * trust)
        y = indicators(codes, len(self.sizes)) - shares
        ridge = self._affine(Ridge(x, weights, self.penalties, self.backend).solve(y), shares)
        own = Ridge(x[:, self.own], weights, self.own_penalties, self.backend).solve(y)

        targets = HOST.softmax(_SHARPNESS * standardised(self._scores(self.nodes, ridge)))
        mean = targets.mean(axis=0)
        targets -= mean
        maps = {
            "ridge": ridge,
            "unweighted ridge": first,
            "self-trained": self._affine(self.student.solve(targets), mean),
            "modes": self._affine(self._modes(x, rows) * (1 - shares), 0 * shares),
            "own": self._affine(own, shares),
            "own, self-trained": self._affine(self.own_student.solve(targets), mean),
        }
        return {name: self._normalised(affine) for name, affine in maps.items()}

    def _first_fit(self, x: Array, rows: ndarray) -> tuple[ndarray, ndarray]:
        """Return a ridge on the labels as given, and the chance that each is right, without it."""
        codes, n_classes = self.codes[rows], len(self.sizes)
        weights, shares = self._balance(codes, self.weights[rows])
        y = indicators(codes, n_classes)
        ridge = Ridge(x, weights, self.penalties, self.backend)
        first = self._affine(ridge.solve(y - shares), shares)
        scores, h = self._scores(x, first), ridge.leverage()
        left_out = standardised((scores - h * y) / (1 - h))
        votes = Votes.once(codes, n_classes)
        if self.rough is None:
            start = Noise.untested(votes)
            self.rough = maximise(left_out[None], _TRUST_PRIOR, votes, start, "confused")
        logits = float(self.rough.coefficients[0]) * left_out
        logits += self.rough.noise.log_likelihood(votes)
        return first, HOST.softmax(logits)[np.arange(len(rows)), codes] + 1e-3

    def _balance(self, codes: ndarray, weights: ndarray) -> tuple[ndarray, ndarray]:
        """Return each label's weight, and the class shares that those weights give.

        Noise makes small counts uneven by chance, so shares move towards even, at most doubling.
        """
        totals = np.bincount(codes, weights, len(self.sizes)) + 1e-9
        counts = totals * self.sizes / np.maximum(self.sampled, 1) + 1e-9
        evened = counts + _CLASS_SMOOTHING / self.sizes.mean()
        shares = np.minimum(evened / evened.sum(), 2 * counts / counts.sum())
        shares /= shares.sum()
        return weights * (len(codes) * shares / totals)[codes], shares.astype(np.float32)

    def _modes(self, x: Array, rows: ndarray) -> ndarray:
        """Return (D, C): the direction in which each class's labels lie densest.

        Most labels of a rare class may be noise, which drowns its mean. Mean shift finds the tight
        group among them: each step weights a label by how far out it lies in its class's direction.
        """
        x = self.backend.to_host(x)
        codes = self.codes[rows].astype(np.int32)
        member = membership(codes, len(self.sizes))
        member.data = self.weights[rows]
        for _ in range(_SHIFTS + 1):
            directions = member @ x
            variances = HOST.row_sums(directions @ self.covariance * directions)
            directions /= np.sqrt(variances + 1e-20)[:, None]
            along = HOST.pair_dots(x, np.arange(len(x), dtype=np.int32), codes, directions)
            member.data = self.weights[rows] * np.exp(np.minimum(_TILT * along, _MOST_TILT))
        return directions.T

    def _affine(self, slopes: ndarray, intercept: ndarray) -> ndarray:
        """Pad slopes for the leading columns to a map of all columns."""
        affine = np.zeros((self.nodes.shape[1] + 1, len(self.sizes)), np.float32)
        affine[: len(slopes)], affine[-1] = slopes, intercept
        return affine

    def _normalised(self, affine: ndarray) -> ndarray:
        centred = affine - affine.mean(axis=1, keepdims=True)
        centred[-1] *= self.offsets
        return centred / (self._scores(self.few_nodes, centred).std() + np.float32(1e-4))

    def _scores(self, x: Array, affine: ndarray) -> ndarray:
        return self.backend.to_host(x @ self.backend.to_device(affine[:-1])) + affine[-1]


def sample_size(n_rows: int, n_classes: int) -> int:
    """Return `n_rows`, or fewer if their scores would take too much memory."""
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
