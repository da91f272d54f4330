"""Labels in the forms that users have, read a few nodes at a time as scores in [0, 1]."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from noisygraph.data.checks import on_host
from noisygraph.data.graph import Graph
from noisygraph.data.ids import is_missing

Reader = Callable[[np.ndarray], np.ndarray]
"""Takes rows of the graph and returns one value for each."""

SAMPLE_SIZE = 1024


def sample_rows(n_nodes: int, size: int = SAMPLE_SIZE) -> np.ndarray:
    """Return `size` rows or all of them. Steps of the golden ratio fall into no pattern's beat."""
    if n_nodes <= size:
        return np.arange(n_nodes)
    steps = np.arange(1, size + 1) * 0.6180339887498949
    return ((steps - np.floor(steps)) * n_nodes).astype(np.int64)


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to, so that numba compiles for one kind of array."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


_NO_ARRAYS = tuple(read_only(np.empty(0, kind)) for kind in (bool, np.int64, np.float64))


@dataclass(frozen=True)
class Labels:
    """Scores that are read on demand: 1 for "in the target", 0 for "not", NaN for "unscored".

    If `compiled`, the solver reads them itself, with no call to Python, from the one of `arrays`
    that is not empty. It compares them with the class `code` unless that is NaN.
    """

    read: Reader
    compiled: bool = False
    arrays: tuple[np.ndarray, ...] = _NO_ARRAYS
    code: float = math.nan


NO_LABELS = Labels(lambda rows: np.full(len(rows), np.nan), compiled=True)


class LabelSource:
    """The user's flags, scores or classes: an array, a mapping from ids, a function, or None."""

    def __init__(self, graph: Graph, labels: Any, target: Hashable | None) -> None:
        self.graph, self.target = graph, target
        self._ask: Callable[[np.ndarray], Any] | None = None
        self._array: np.ndarray | None = None
        self._answers: dict[int, Any] = {}
        self._lock = threading.Lock()
        if isinstance(labels, Mapping):
            _check_keys(graph, labels)
            self._ask = lambda ids: [labels.get(node) for node in ids.tolist()]
        elif callable(labels):
            self._ask = labels
        elif labels is not None:
            self._array = _label_array(graph, labels)
        elif target is not None:
            raise ValueError(f"target is {target!r} but there are no labels; pass labels too")

    def target_of(self, seeds: np.ndarray) -> Hashable | None:
        """Return the class that the rows `seeds` look for, or None if labels are not classes.

        Text is classes, and so are whole numbers if any exceeds 1. To tell, this looks at the
        seeds and their neighbours if labels must be asked for, and else at the seeds and a sample.
        """
        if self.target is not None:
            self._check_target(seeds)
            return self.target
        if self._ask is not None:
            others = self.graph.adjacency[seeds].indices
        elif self._array is not None and self._array.dtype != bool:
            others = sample_rows(self.graph.n_nodes)
        else:
            return None
        values = self._values(np.concatenate([seeds, others]))
        known = ~_unlabelled(values)
        if not _are_classes(values[known]):
            self._refuse_signs(values)
            return None
        votes = Counter(values[: len(seeds)][known[: len(seeds)]].tolist())
        if not votes:
            raise ValueError("labels are classes, but no seed has one; name the class in target=")
        return votes.most_common(1)[0][0]

    def scores(self, target: Hashable | None) -> Labels:
        """Return the labels as scores: for being of the class `target`, unless that is None."""
        array = self._array
        if array is None and self._ask is None:
            return NO_LABELS

        def read(rows: np.ndarray) -> np.ndarray:
            values = self._values(rows)
            if target is None:
                return _as_scores(self.graph, rows, values)
            known, scores = ~_unlabelled(values), np.full(len(rows), np.nan)
            scores[known] = values[known] == target
            return scores

        exact = target is None or (isinstance(target, Real) and abs(float(target)) < 2**53)
        if array is None or not (exact and array.flags.c_contiguous) or np.ma.isMA(array):
            return Labels(read)
        arrays = [read_only(array) if none.dtype == array.dtype else none for none in _NO_ARRAYS]
        code = float(target) if isinstance(target, Real) else math.nan
        return Labels(read, any(map(len, arrays)), tuple(arrays), code)

    def _values(self, rows: np.ndarray) -> np.ndarray:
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

    def _check_target(self, seeds: np.ndarray) -> None:
        """Refuse a class that no node has. The whole array is read only if no glance finds it."""
        if self._array is None:
            return
        n, near = self.graph.n_nodes, lambda: self.graph.adjacency[seeds].indices
        for rows in (seeds.copy, near, partial(sample_rows, n), partial(np.arange, n)):
            values = self._values(rows())
            if np.any(values[~_unlabelled(values)] == self.target):
                return
        raise ValueError(f"target is {self.target!r}, but no node has that class in labels")

    def _refuse_signs(self, peek: np.ndarray) -> None:
        """Refuse an array of -1 and +1, whose every "no" would pass for "unscored"."""
        array = self._array
        if array is None or array.dtype.kind not in "if":
            return
        if peek.dtype != object and set(np.unique(peek)) == {-1, 1} and (abs(array) == 1).all():
            raise ValueError(
                "labels holds only -1 and +1, but -1 means unlabelled; write 0 for a node that "
                "is not in the target, or NaN if it really is unscored"
            )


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
    """Return `labels` as an array with one entry a node. An array is not copied or read."""
    array = np.asanyarray(on_host(labels))
    if array.dtype.kind in "US" and not isinstance(labels, np.ndarray):
        array = np.array(labels, object)  # Or the -1 in ["a", -1] would become a class "-1".
    if array.shape != (graph.n_nodes,):
        raise ValueError(
            f"labels has shape {array.shape}; give one value for each of the graph's "
            f"{graph.n_nodes} nodes in the order of graph.ids, a mapping from ids, or a function"
        )
    return array


def _unlabelled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return (values != values) | (values == -1)
    return np.array([is_missing(value) or value in ("", -1) for value in values.tolist()], bool)


def _are_classes(values: np.ndarray) -> bool:
    if values.dtype.kind not in "biuf" and not all(isinstance(v, Real | np.bool_) for v in values):
        return True
    numbers = values.astype(float)
    return bool((numbers > 1).any() and np.isfinite(numbers).all() and (numbers % 1 == 0).all())


def _as_scores(graph: Graph, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        return values.astype(float)
    known, scores = ~_unlabelled(values), np.full(len(rows), np.nan)
    if values.dtype.kind in "iuf":
        scores[known] = values[known]
    else:
        scores[known] = [v if isinstance(v, Real | np.bool_) else np.inf for v in values[known]]
    if (bad := (scores < 0) | (scores > 1)).any():
        place = int(bad.argmax())
        raise ValueError(
            f"labels has {values.item(place)!r} for node {graph.ids_of(rows).item(place)!r}; give "
            "flags or scores in [0, 1], or name the target class in target="
        )
    return scores
