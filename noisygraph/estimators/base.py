"""What both classifiers share: scikit-learn's habits, prediction, and the saved form."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from noisygraph.backends import Backend, get_backend
from noisygraph.backends.checks import check_count
from noisygraph.data.fitted_nodes import FittedNodes, Later
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array, id_array, make_ids, restore_ids
from noisygraph.data.labels import indicators
from noisygraph.data.problem import Problem, check_problem, check_validation
from noisygraph.data.rows import graph_for, has_names
from noisygraph.estimators.accuracy import AccuracyEstimate, estimate_accuracy
from noisygraph.estimators.asking import Question, may_be_a_graph
from noisygraph.estimators.explaining import Explainer, Explanation
from noisygraph.labels.estimates import SpotChecks
from noisygraph.labels.experts import Context
from noisygraph.labels.predictor import Predictor
from noisygraph.storage.archive import Archive, write_archive
from noisygraph.storage.migrations import model_trees
from noisygraph.storage.replacing import PathLike
from noisygraph.storage.schema import MODEL_PARTS, detach_arrays, from_tree, to_tree

_NOT_GIVEN: Any = object()


class Estimator(ABC):
    """A node classifier.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    ids_ : ndarray of shape (n_nodes,)
        The fitted graph's ids, in the order of `predict()`.
    n_features_in_ : int
        0 for a fit without features.
    feature_names_ : list or None
        A table's columns without its ids, or the names given to `fit`.
    feature_kinds_ : dict
        How each named column was read: as "number", "category", "text", "date" or "embedding";
        or why it was left out: "id", "empty", "label" or "unknown".
    """

    backend: str | Backend
    random_state: Any

    def fit(
        self,
        graph: Any,
        features: Any,
        labels: Any = _NOT_GIVEN,
        validation: Any = None,
        verified: Any = None,
        feature_names: Sequence[str] | None = None,
        *,
        groups: Any = None,
        probabilities: Any = None,
        rejected: Any = None,
        made_by: str | Mapping[Any, str] | None = None,
        sampled: bool = False,
        client: Any = None,
    ) -> Self:
        """Learn from labels and edges, any of which may be wrong.

        An argument with an entry for each node follows the order of `graph.ids`, unless it
        carries ids: as a mapping's keys, a pandas index, or a table's column "id".
        `docs/tables.md` shows every form. With two arguments, as scikit-learn calls it, they are
        the features and the labels.

        Parameters
        ----------
        graph : Graph, anything that `Graph` takes, or None for no edges
        features : table, array or sparse matrix of shape (n_nodes, n_features), or None
            Unscaled. A pandas, polars or Arrow table may hold numbers, categories, text, dates
            and embeddings. NaN is a gap, and zero is a value.
        labels : sequence, mapping, Series, table or None
            Integers with -1 for unlabelled, or text with None, NaN or "" for unlabelled. Several
            sources are the columns of an array or table, or rows of "id", "source" and "label".
            Only 1 and -1 mean known positives among unknown nodes.
        validation : sequence, mapping or Series, optional
            Labels of other nodes, which may be noisy too. They steer when `RNCGLN` stops and
            calibrate it, and are never trained on. `DiffusionClassifier` has nothing to stop.
        verified : sequence, mapping or Series, optional
            Classes known to be right, written like `labels`; or True for the labels that are.
            They are never overruled.
        feature_names : sequence of length n_features, optional
            Names for a matrix's columns, so that a later table can be matched to them.
        groups : sequence, mapping or Series, optional
            Each node's batch, such as its supplier. A batch may be wrong as a whole.
        probabilities : array or table of shape (n_nodes, n_classes), optional
            From your own model, as one more source. A table's columns name the classes.
        rejected : sequence, mapping or Series, optional
            True where a reviewer found the label wrong, and named no class. A mapping may give
            the class that a node is not, in place of True.
        made_by : "people", "model" or "rule", or a mapping from sources to those, optional
            People err whatever the features are. A model's mistakes follow the features. A rule
            names its class or abstains. A source goes by its name or its column's number from 0,
            and counts as people if it is not named.
        sampled : bool
            Whether the verdicts are on a simple random sample of the nodes.
        client : dask.distributed.Client, optional
            Spreads the work on a large graph over its workers.
        """
        if labels is _NOT_GIVEN:
            if may_be_a_graph(graph):
                raise TypeError(
                    "fit takes a graph, features and labels; write None for any you lack"
                )
            graph, features, labels = None, graph, features
        annotations = labels, verified, groups, probabilities, rejected, made_by, sampled
        problem = check_problem(graph, features, *annotations)
        backend = get_backend(self.backend, client)
        if feature_names is not None:
            problem = replace(problem, encoder=problem.encoder.named(feature_names))
        codes, rng = check_validation(validation, problem), np.random.default_rng(self.random_state)
        return self._adopt(problem, *self._fit(problem, codes, backend, rng))

    def _adopt(
        self, problem: Problem, state: Any, probabilities: np.ndarray, checks: SpotChecks | None
    ) -> Self:
        """Take on a finished fit. Nothing is assigned before, so an interrupt changes nothing."""
        nodes = FittedNodes.of(problem)
        self._accuracy = estimate_accuracy(probabilities, checks)
        self._state, self._probabilities = state, probabilities
        self._encoder, self._fitted_nodes = problem.encoder, nodes
        self.classes_, self.ids_ = problem.classes, problem.graph.ids
        self._ids, self._shares = problem.graph.index, probabilities.mean(axis=0)
        return self

    @property
    def n_features_in_(self) -> int:
        self._require_fit()
        return self._encoder.n_columns

    @property
    def feature_names_(self) -> list[Any] | None:
        self._require_fit()
        return self._encoder.names

    @property
    def feature_kinds_(self) -> dict[Any, str]:
        self._require_fit()
        return self._encoder.column_kinds()

    def predict_proba(
        self,
        graph: Any = None,
        features: Any = None,
        *,
        nodes: Iterable[Hashable] | None = None,
        same_ids: bool | None = None,
        client: Any = None,
    ) -> np.ndarray:
        """Return the probability (n_nodes, n_classes) of each node's true class.

        With no argument the nodes are the fitted ones. Otherwise they are those of `graph`, or
        the rows of `features` with no edges if `graph` is None. Fitted nodes that appear in
        `graph` bring their labels with them.

        Parameters
        ----------
        nodes : sequence of ids, optional
            Only these are scored, from at most 3,000 nodes around each.
        same_ids : bool, optional
            Whether a node with a fitted id is that node. By default it is, unless the ids only
            number the rows, and most of those nodes have kept neither their features nor their
            edges.
        """
        self._require_fit()
        if graph is None and features is None:
            return self._probabilities[self._fitted_rows(nodes)]
        backend = get_backend(self.backend, client)
        later, rows = self._question(graph, features, same_ids).about(nodes)
        return self._answer(backend, later, rows, plain=False)

    def predict(
        self,
        graph: Any = None,
        features: Any = None,
        *,
        nodes: Iterable[Hashable] | None = None,
        same_ids: bool | None = None,
        client: Any = None,
    ) -> np.ndarray:
        """Return each node's likeliest class. The arguments are those of `predict_proba`."""
        p = self.predict_proba(graph, features, nodes=nodes, same_ids=same_ids, client=client)
        return self.classes_[p.argmax(axis=1)]

    def score(self, features: Any, labels: Any) -> float:
        """Return the share of `labels` that is predicted from `features`, for scikit-learn."""
        return float(np.mean(self.predict(None, features, same_ids=False) == as_array(labels)))

    def recognise(
        self, graph: Any = None, features: Any = None, *, same_ids: bool | None = None
    ) -> np.ndarray:
        """Mark the nodes that `predict` takes for fitted ones, whose labels they bring along."""
        return self._question(graph, features, same_ids).about(None)[0].seen >= 0

    def explain(
        self,
        nodes: Iterable[Hashable],
        graph: Any = None,
        features: Any = None,
        *,
        same_ids: bool | None = None,
        top: int = 3,
    ) -> list[Explanation]:
        """Say why each of `nodes` gets its class from `predict(graph, features, nodes=[it])`.

        An explanation names the `top` columns, neighbours and labelled nodes that count most.
        """
        if graph is None and features is None:
            raise TypeError("a model does not keep its data; give explain the graph and features")
        question = self._question(graph, features, same_ids)
        predict = partial(self._answer, get_backend(self.backend))
        top = check_count(top, "top", 0)
        labels, found = self._predictor and self._predictor.labels, []
        classes = self.classes_, self._shares, self._fitted_nodes.positives_only
        for node in id_array(nodes, "nodes").tolist():
            later, (row,) = question.about([node])
            codes = Context(None, later).labels(labels).codes if labels else later.confirmed
            explainer = Explainer(predict, later, row, codes, *classes)
            whole_row = question.graph.rows_of([node]).item()
            columns = self._encoder.blanked(question.graph, question.features, whole_row)
            found.append(explainer.explain(*columns, top))
        return found

    def add_verified(self, verified: Any) -> Self:
        """Take in classes that were confirmed after the fit, as a mapping or Series from ids.

        The nodes may be fitted or new. In any later graph they have those classes, and count as
        labels for the nodes around them. Nothing else is learnt from them until the next fit.
        """
        self._require_fit()
        if not hasattr(verified, "items"):
            raise TypeError("verified must be a mapping or a Series from ids to their classes")
        given = dict(verified.items())
        known = self.classes_.tolist()
        if unknown := [label for label in given.values() if label not in known]:
            raise ValueError(
                f"verified has the class {unknown[0]!r}, and the model has {known[:10]}; a new "
                "class needs a new fit"
            )
        ids = id_array(given, "verified")
        codes = [*map(known.index, given.values())]
        added = dict(zip(map(str, ids.tolist()), codes, strict=True))
        self._fitted_nodes, rows = self._fitted_nodes.with_added(added), self._ids.find_all(ids)
        classes = indicators(np.array(codes, int), len(known))
        self._probabilities[rows[rows >= 0]] = classes[rows >= 0]
        return self

    def _question(self, graph: Any, features: Any, same_ids: bool | None) -> Question:
        self._require_fit()
        is_local = self._predictor is None or self._predictor.is_local
        if self._encoder.n_columns and features is None and not isinstance(graph, Graph):
            graph, features = None, graph  # as scikit-learn calls it
        checked = graph_for(graph, features)
        named = has_names(checked, graph, features)
        model = self._encoder, self._fitted_nodes, self._ids, is_local
        return Question(checked, features, named, same_ids, *model)

    def _answer(self, backend: Backend, later: Later, rows: np.ndarray, plain: bool) -> np.ndarray:
        p, confirmed = self._predict(later, rows, backend, plain), later.confirmed[rows]
        stands = (confirmed >= 0) & ~later.hidden[rows]
        p[stands] = indicators(confirmed[stands], p.shape[1])
        return p

    def _fitted_rows(self, nodes: Iterable[Hashable] | None) -> np.ndarray:
        if nodes is None:
            return np.arange(len(self.ids_))
        ids = id_array(nodes, "nodes")
        rows = self._ids.find_all(ids)
        if (rows < 0).any():
            node = ids.item(rows.argmin())
            raise ValueError(f"nodes: {node!r} was not in the fit; give its data too")
        return rows

    def estimate_accuracy(self) -> AccuracyEstimate:
        """Estimate how many of the fitted nodes without a verdict `predict()` gets right.

        The result says what it rests on. Spot checks among the verdicts measure the accuracy, with
        an interval: those of an audit, or your own with `sampled=True`. Without them it is the
        model's own mean confidence, and the interval runs from 0 to 1.
        """
        self._require_fit()
        return self._accuracy

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. `noisygraph.load` opens it."""
        self._require_fit()
        # A user's subclass is saved as the class that it extends, which is all that `load` knows.
        kind = next(kind for kind in type(self).__mro__ if Estimator in kind.__bases__)
        params = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        params["backend"] = getattr(self.backend, "name", self.backend)
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        settings = {"params": params, "classes": self.classes_.tolist()}
        arrays = make_ids(self.ids_, "ids").arrays() | {"probabilities": self._probabilities}
        parts = self._state, self._fitted_nodes, self._encoder, self._accuracy
        for name, part in zip(MODEL_PARTS, parts, strict=True):
            settings[name] = detach_arrays(to_tree(part), arrays, name)
        write_archive(path, Archive(kind.__name__, settings, arrays))

    @classmethod
    def _restore(cls, archive: Archive) -> Self:
        settings, arrays = archive.settings, archive.arrays
        params, classes = settings["params"], settings["classes"]
        names = inspect.signature(cls).parameters.keys() & params.keys()
        model = cls(**{name: params[name] for name in names})
        trees = model_trees(archive)
        model._state, model._fitted_nodes, model._encoder, model._accuracy = map(from_tree, trees)
        model._probabilities = arrays["probabilities"].copy()
        n = len(arrays["probabilities"])
        model.classes_ = np.array(classes, object if isinstance(classes[0], str) else None)
        model.ids_ = restore_ids(arrays, n).take(np.arange(n))
        model._ids, model._shares = make_ids(model.ids_, "ids"), model._probabilities.mean(axis=0)
        return model

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change constructor arguments. They take effect at the next fit, and `backend` at once."""
        if unknown := sorted(params.keys() - self.get_params().keys()):
            known = ", ".join(self.get_params())
            raise ValueError(f"{type(self).__name__} has no parameter {unknown[0]}; it has {known}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != defaults[k].default)
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        """Describe the estimator to scikit-learn, which alone calls this, and so is installed."""
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            estimator_type="classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags(),
            input_tags=InputTags(sparse=True, categorical=True, string=True, allow_nan=True),
        )

    def _require_fit(self) -> None:
        if not hasattr(self, "classes_"):
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")

    @abstractmethod
    def _fit(
        self,
        problem: Problem,
        validation: np.ndarray | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> tuple[Any, np.ndarray, SpotChecks | None]:
        """Return a record of host arrays, and the fitted nodes' probabilities.

        Third is what any verdicts measure of those, or None.
        """

    @property
    @abstractmethod
    def _predictor(self) -> Predictor | None:
        """The closed form, if the model has one."""

    @abstractmethod
    def _predict(self, later: Later, rows: np.ndarray, backend: Backend, plain: bool) -> np.ndarray:
        """Return the probabilities of `rows`; if `plain`, before they are calibrated."""


class NotFittedError(ValueError, AttributeError):
    """A fitted attribute or a prediction was asked of a model before `fit`."""
