"""Labels in the forms that users have, read a few nodes at a time as scores in [0, 1]."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from noisygraph.backends.checks import on_host
from noisygraph.backends.jit import read_only
from noisygraph.cluster.signals import LEAST_SCORE
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array
from noisygraph.data.labels import UNLABELLED, is_unlabelled, read_column
from noisygraph.data.rows import node_rows, own_ids
from noisygraph.data.surroundings import followed
from noisygraph.flow.region import SCORE_TYPES, Reader

SAMPLE_SIZE = 1024  # nodes, which place a base rate to within 0.03
_MOSTLY, _LARGER_SAMPLE = 0.75, 16 * SAMPLE_SIZE  # With so many gaps, the sample grows to this.
# A score's log odds count as no flag up to the first number of standard deviations from their mean,
# and as a full flag from the second.
_RAMP = -1, 3
LEAST_RATE = 1e-6  # keeps the logarithms of rates finite
_EXACT = 1e9  # the sample size that stands for a base rate without error


@lru_cache(maxsize=8)
def spread_rows(n_rows: int, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Return `size` rows or all of them. Steps of the golden ratio avoid any period in them."""
    if n_rows <= size:
        return read_only(np.arange(n_rows))
    steps = np.arange(1, size + 1) * 0.6180339887498949
    return read_only(((steps - np.floor(steps)) * n_rows).astype(np.int64))


@dataclass(frozen=True)
class Background:
    """The mean and standard deviation of all the scores, and how many scores those rest on."""

    rate: float
    spread: float
    count: float = _EXACT

    @classmethod
    def of_flags(cls, rate: float, count: float = _EXACT) -> "Background":
        rate = min(max(float(rate), LEAST_RATE), 1 - LEAST_RATE)
        return cls(rate, math.sqrt(rate * (1 - rate)), count)


@dataclass(frozen=True)
class Scores:
    """Scores that are read on demand: 1 for "in the cluster", 0 for "not", NaN for "unscored".

    `raw` reads them as given. If `low` < `high`, a ramp then turns those log odds into 0 and 1. A
    gap becomes `unscored`. Where there is an `array`, a diffusion reads it in the place of calling
    `raw`, as classes if there is a `target`.
    """

    raw: Reader
    array: np.ndarray | None = None
    target: float | None = None
    low: float = 0.0
    high: float = 0.0
    unscored: float = math.nan

    def background(self, n_nodes: int) -> Background:
        """Estimate the base rate from a fixed sample."""
        return _background(self.stretched(self._sample(n_nodes)), n_nodes)

    def calibrated(self, n_nodes: int) -> tuple["Scores", Background]:
        """Return the scores on the scale of flags, and their base rate.

        A classifier's scores may all lie near 0.02 or near 0.5, so what counts is how far one
        stands above the rest. Flags stay as they are. If no node is labelled as outside, the labels
        mark known members, and a gap is the usual state of other nodes.
        """
        sample, scores = self._sample(n_nodes), self
        known = sample[~np.isnan(sample)]
        if (known == 1).all():
            scores = replace(self, unscored=0.0)
        elif ((known > 0) & (known < 1)).any():
            odds = _log_odds(known)
            low, high = np.clip(odds.mean() + odds.std() * np.array(_RAMP), odds.min(), odds.max())
            scores = replace(self, low=low, high=high)
        return scores, _background(scores.stretched(sample), n_nodes)

    def _sample(self, n_nodes: int) -> np.ndarray:
        sample = self.raw(spread_rows(n_nodes))
        if np.isnan(sample).mean() > _MOSTLY:
            return self.raw(spread_rows(n_nodes, _LARGER_SAMPLE))
        return sample

    def stretched(self, scores: np.ndarray) -> np.ndarray:
        """Return some raw scores after the ramp, and with their gaps filled."""
        if self.low < self.high:
            scores = np.clip((_log_odds(scores) - self.low) / (self.high - self.low), 0, 1)
        return scores if math.isnan(self.unscored) else np.nan_to_num(scores, nan=self.unscored)


NO_SCORES = Scores(lambda rows: np.full(len(rows), np.nan))


def _log_odds(scores: np.ndarray) -> np.ndarray:
    return np.log((scores + LEAST_SCORE) / (1 - scores + LEAST_SCORE))


def _background(sample: np.ndarray, n_nodes: int) -> Background:
    known = sample[~np.isnan(sample)]
    flags = _estimate(known.sum(), len(known), len(sample) == n_nodes)
    softness = known @ (1 - known) / (len(known) + 1)  # the variance that flags would have more
    return replace(flags, spread=math.sqrt(flags.spread**2 - softness))


def _estimate(total: float, count: int, is_everything: bool) -> Background:
    return Background.of_flags((total + 0.5) / (count + 1), _EXACT if is_everything else count + 1)


class LabelSource:
    """The user's flags, scores or classes: an array, a Series, a mapping from ids, or a function.

    Unless `may_sample`, a function is asked only about the seeds and the nodes that a query meets.
    """

    def __init__(
        self, graph: Graph, labels: Any, target: Hashable | None, may_sample: bool
    ) -> None:
        self.graph, self.target = graph, target
        self._ask: Callable[[np.ndarray], Any] | None = None
        self._array: np.ndarray | None = None
        self._answers: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._may_sample = may_sample or not callable(labels)
        if isinstance(labels, Mapping):
            _check_keys(graph, labels)
            self._ask = lambda ids: [labels.get(node) for node in ids.tolist()]
        elif callable(labels):
            self._ask = labels
        else:
            self._array = _label_array(graph, labels)

    def target_of(self, seeds: np.ndarray) -> Hashable | None:
        """Return the class that the rows `seeds` look for, or None if labels are not classes.

        Text is classes, and so are whole numbers if any exceeds 1. To tell, this looks at the
        seeds, and at a sample if it may, or else at the seeds' neighbours.
        """
        if self.target is not None:
            self._check_target(seeds)
            return self.target
        if self._array is not None and self._array.dtype == bool:
            return None
        own = self.values(seeds)
        if self._may_sample:
            are_classes = self._sample_has_classes or _are_classes(own)
        else:
            are_classes = _are_classes(self.values(np.append(seeds, self._neighbours(seeds))))
        if not are_classes:
            return None
        votes = [value for value in own.tolist() if not is_unlabelled(value)]
        if not votes:
            raise ValueError("labels are classes, but no seed has one; name the class in target=")
        return votes[0] if len(votes) == 1 else Counter(votes).most_common(1)[0][0]

    def scores(self, target: Hashable | None) -> Scores:
        """Return the labels as scores: for being of the class `target`, unless that is None."""

        def read(rows: np.ndarray) -> np.ndarray:
            values = self.values(rows)
            if target is None:
                return self._as_scores(rows, values)
            if values.dtype.kind in "biuf":
                return np.where(_unlabelled(values), np.nan, values == target)
            classes, codes = read_column(values, "the labels that the query read")
            return np.append([name == target for name in classes.tolist()], np.nan)[codes]

        exact = target is None or (isinstance(target, Real) and abs(float(target)) < 2**53)
        array = self._array
        if exact and array is not None and array.dtype in SCORE_TYPES and not np.ma.isMA(array):
            code = float(target) if isinstance(target, Real) else None
            return Scores(read, array if array.flags.c_contiguous else None, code)
        return Scores(read)

    def calibrated(self, target: Hashable | None) -> tuple[Scores, Background]:
        """Return `scores(target)` on the scale of flags, and their base rate.

        A batch may look for hundreds of classes, so one count of the sample serves them all.
        """
        scores, n = self.scores(target), self.graph.n_nodes
        if target is None and scores.array is not None and scores.array.dtype == bool:
            flags = scores.array[spread_rows(n)]
            return scores, _estimate(int(np.count_nonzero(flags)), len(flags), len(flags) == n)
        if target is None or len(counts := self._sample_counts) < 2:
            return scores.calibrated(n)
        return scores, _estimate(counts[target], counts.total(), len(self._sample) == n)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Return the labels of `rows` as the user gave them."""
        if self._array is not None:
            values = self._array[rows]
            return np.array(values.tolist(), object) if np.ma.isMA(values) else values
        assert self._ask is not None
        with self._lock:  # The user's function is asked once for a node, by one thread at a time.
            if new := [row for row in dict.fromkeys(rows.tolist()) if row not in self._answers]:
                answers = np.asarray(on_host(self._ask(self.graph.ids_of(new))), object)
                if answers.shape != (len(new),):
                    raise ValueError(
                        f"labels returned shape {answers.shape} for {len(new)} nodes; the "
                        "function must take an array of ids and return one value for each"
                    )
                self._answers.update(zip(new, answers.tolist(), strict=True))
        return np.fromiter(map(self._answers.__getitem__, rows.tolist()), object, len(rows))

    def refuse_signs(self) -> None:
        """Refuse an array of -1 and +1, whose every "no" would pass for "unscored"."""
        array = self._array
        if array is None or array.dtype.kind not in "if":
            return
        glance = array[spread_rows(len(array))]
        if (glance.min(), glance.max()) == (-1, 1) and (abs(array) == 1).all():
            raise ValueError(
                "labels holds only -1 and +1, but -1 means unlabelled; write 0 for a node that "
                "is not in the target, or NaN if it really is unscored"
            )

    @cached_property
    def _sample(self) -> np.ndarray:
        values = self.values(spread_rows(self.graph.n_nodes))
        if _unlabelled(values).mean() > _MOSTLY:
            return self.values(spread_rows(self.graph.n_nodes, _LARGER_SAMPLE))
        return values

    @cached_property
    def _sample_has_classes(self) -> bool:
        return _are_classes(self._sample)

    @cached_property
    def _sample_counts(self) -> Counter:
        return Counter(self._sample[~_unlabelled(self._sample)].tolist())

    def _neighbours(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.graph.stored.indices[followed(self.graph.stored, rows)[1]])

    def _check_target(self, seeds: np.ndarray) -> None:
        """Refuse a class that no node has. The whole array is read only if no glance finds it."""
        if self._array is None:
            return
        n = self.graph.n_nodes
        glances = seeds.copy, lambda: spread_rows(n), lambda: self._neighbours(seeds)
        for rows in (*glances, lambda: np.arange(n)):
            values = self.values(rows())
            if np.any(values[~_unlabelled(values)] == self.target):
                return
        raise ValueError(f"target is {self.target!r}, but no node has that class in labels")

    def _as_scores(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if values.dtype == bool:
            return values.astype(float)
        known = ~_unlabelled(values)
        scores = np.full(len(rows), np.nan)
        if values.dtype.kind in "iuf":
            scores[known] = values[known]
        else:
            scores[known] = [v if isinstance(v, Real | np.bool_) else np.inf for v in values[known]]
        if (bad := (scores < 0) | (scores > 1)).any():
            place = int(bad.argmax())
            raise ValueError(
                f"labels has {values.item(place)!r} for node "
                f"{self.graph.ids_of(rows).item(place)!r}; give flags or scores in [0, 1], or name "
                "the target class in target="
            )
        return scores


def _check_keys(graph: Graph, labels: Mapping) -> None:
    """Refuse a mapping that seems to be keyed by other ids, or it would label nothing."""
    problem = None
    for node in islice(labels, SAMPLE_SIZE):
        try:
            graph.rows_of([node], "labels")
        except ValueError as error:
            problem = problem or error
        else:
            return
    if problem:
        raise ValueError(f"{problem}; key the labels by the graph's ids")


def _label_array(graph: Graph, labels: Any) -> np.ndarray:
    """Return `labels` with one entry a node. An array is neither copied nor read."""
    array = labels if isinstance(labels, np.ndarray) else as_array(labels)
    if array.ndim == 1 and array is not labels and own_ids(labels, "labels") is not None:
        used, numbers = ~_unlabelled(array), array.dtype.kind in "biuf"
        placed = np.full(graph.n_nodes, np.nan, float if numbers else object)
        placed[node_rows(graph, labels, "labels", used)[used]] = array[used]
        whole = array.dtype.kind in "biu" and len(array) == used.sum() == graph.n_nodes
        return placed.astype(array.dtype) if whole else placed
    if array.shape != (graph.n_nodes,):
        raise ValueError(
            f"labels has shape {array.shape}; give one value for each of the graph's "
            f"{graph.n_nodes} nodes in the order of graph.ids, a mapping from ids, or a function"
        )
    return array


def _unlabelled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return (values != values) | (values == UNLABELLED)
    return np.fromiter(map(is_unlabelled, values.tolist()), bool, len(values))


def _are_classes(values: np.ndarray) -> bool:
    values = values[~_unlabelled(values)]
    if values.dtype.kind not in "biuf" and not all(isinstance(v, Real | np.bool_) for v in values):
        return True
    numbers = values.astype(float)
    return bool((numbers > 1).any() and np.isfinite(numbers).all() and (numbers % 1 == 0).all())
