"""The linear experts: affine maps from a node's views to class scores, one set for each fold."""

import numpy as np

from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.data.labels import Labelled, indicators
from noisygraph.stacking.noise_model import combine, fit_noise_model, posterior, tally
from noisygraph.stacking.ridge import Ridge, learn_penalties
from noisygraph.stacking.views import Views

LINEAR_EXPERTS = "ridge", "reweighted", "self-trained", "centroid", "own", "own, self-trained"

_LABEL_SAMPLE = 50_000
_NODE_SAMPLE = 30_000
_SCORE_LIMIT = 4_000_000  # nodes times classes in one sample
_SHARPNESS = 5.0  # of the self-training targets, per standard deviation of the scores
_EVENING = 4000  # over the mean class size: the labels added to each class's count


def fit_experts(
    views: Views,
    labels: Labelled,
    folds: np.ndarray,
    n_classes: int,
    backend: Backend,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return maps (folds, experts, D + 1, C). Those of fold k never saw that fold's labels.

    The last row of a map is its intercept. Its scores sum to 0 over classes and have variance 1.
    """
    rows = _sample_by_class(labels.codes, max(5 * n_classes, _limit(_LABEL_SAMPLE, n_classes)), rng)
    nodes = sample_rows(len(folds), _limit(_NODE_SAMPLE, n_classes), rng)
    trainer = _Trainer(views, labels, rows, nodes, n_classes, backend)
    return np.stack([trainer.fit(rows[folds[rows] != k]) for k in range(folds.max() + 1)])


class _Trainer:
    """What the folds share: the penalties, and a sample of all nodes to self-train on."""

    def __init__(
        self,
        views: Views,
        labels: Labelled,
        rows: np.ndarray,
        nodes: np.ndarray,
        n_classes: int,
        backend: Backend,
    ) -> None:
        self.views, self.labels, self.backend = views, labels, backend
        self.n_classes, self.own = n_classes, views.columns[0]
        self.sizes = labels.class_sizes(n_classes)
        self.sampled = labels[rows].class_sizes(n_classes)

        x, y = self._gather(rows), indicators(labels.codes[rows], n_classes)
        y -= y.mean(axis=0)
        groups, relevance = views.groups()
        self.penalties = learn_penalties(x, y, groups, relevance, backend)
        self.own_penalties = learn_penalties(
            x[:, self.own], y, groups[self.own], relevance / relevance[0], backend
        )
        self.nodes, ones = self._gather(nodes), np.ones(len(nodes))
        self.pupil = Ridge(self.nodes, ones, self.penalties, backend)
        self.own_pupil = Ridge(self.nodes[:, self.own], ones, self.own_penalties, backend)

    def fit(self, rows: np.ndarray) -> np.ndarray:
        """Return the maps of LINEAR_EXPERTS, fitted to the labels of `rows`."""
        x, labels = self._gather(rows), self.labels[rows]
        y = indicators(labels.codes, self.n_classes)
        weights, shares = self._balance(labels.codes, np.ones(len(rows)))
        ridge = Ridge(x, weights, self.penalties, self.backend)
        first = self._affine(ridge.solve(y - shares), shares)

        h = ridge.leverage()
        left_out = (self._scores(x, first) - h * y) / (1 - h)
        weights, shares = self._balance(labels.codes, _chance_right(left_out, labels))
        second = Ridge(x, weights, self.penalties, self.backend).solve(y - shares)
        own = Ridge(x[:, self.own], weights, self.own_penalties, self.backend).solve(y - shares)
        second = self._affine(second, shares)

        targets = HOST.softmax(_SHARPNESS * _standardised(self._scores(self.nodes, second)))
        mean = targets.mean(axis=0)
        maps = [
            first,
            second,
            self._affine(self.pupil.solve(targets - mean), mean),
            self._centroids(x, labels.codes),
            self._affine(own, shares),
            self._affine(self.own_pupil.solve(targets - mean), mean),
        ]
        return np.stack([self._normalised(affine) for affine in maps])

    def _balance(self, codes: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each label's weight, and the class shares that those weights give.

        Noise makes small counts uneven by chance, so shares move towards even, at most doubling.
        """
        totals = np.bincount(codes, trust, self.n_classes) + 1e-9
        counts = totals * self.sizes / np.maximum(self.sampled, 1) + 1e-9
        evened = counts + _EVENING / self.sizes.mean()
        shares = np.minimum(evened / evened.sum(), 2 * counts / counts.sum())
        shares /= shares.sum()
        return trust * (len(codes) * shares / totals)[codes], shares.astype(np.float32)

    def _centroids(self, x: Array, codes: np.ndarray) -> np.ndarray:
        """Score by the direction of each class's mean in the smoothest view, whatever its size."""
        smoothest = self.views.columns[-1]
        sums = tally(codes, self.backend.to_host(x[:, smoothest]), self.n_classes)
        affine = np.zeros((x.shape[1] + 1, self.n_classes), np.float32)
        affine[:-1][smoothest] = HOST.unit_rows(sums).T
        return affine

    def _affine(self, slopes: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """Pad slopes for the leading columns to a map of all columns."""
        affine = np.zeros((self.nodes.shape[1] + 1, self.n_classes), np.float32)
        affine[: len(slopes)], affine[-1] = slopes, intercept
        return affine

    def _normalised(self, affine: np.ndarray) -> np.ndarray:
        centred = affine - affine.mean(axis=1, keepdims=True)
        some = self.nodes[:: 1 + len(self.nodes) // 2048]
        return centred / (self._scores(some, centred).std() + np.float32(1e-4))

    def _scores(self, x: Array, affine: np.ndarray) -> np.ndarray:
        return self.backend.to_host(x @ self.backend.to_device(affine[:-1])) + affine[-1]

    def _gather(self, rows: np.ndarray) -> Array:
        return self.views.matrix[self.backend.to_device(rows)]


def _chance_right(left_out: np.ndarray, labels: Labelled) -> np.ndarray:
    """Return the probability that each label is right, given scores that did not see it."""
    scores = _standardised(left_out)[None]
    a, confusion = fit_noise_model(scores, labels, np.array([2.0]), n_rounds=8)
    q = posterior(HOST.softmax(combine(scores, a)), labels.likelihood(confusion))
    return q[np.arange(len(q)), labels.codes] + 1e-3


def _standardised(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(axis=1, keepdims=True)
    return centred / (centred.std() + np.float32(1e-4))


def _limit(n_rows: int, n_classes: int) -> int:
    return min(n_rows, _SCORE_LIMIT // n_classes)


def _sample_by_class(codes: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `limit` labelled rows. The largest classes are thinned first."""
    rows = rng.permutation(np.flatnonzero(codes >= 0))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    rank = np.arange(len(rows)) - np.searchsorted(codes[rows], codes[rows])
    return np.sort(rows[np.argsort(rank, kind="stable")[:limit]])
