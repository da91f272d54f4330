"""What both classifiers share: scikit-learn's habits, prediction, and the saved form."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from noisygraph.backends import Backend, get_backend
from noisygraph.data.features import Features, check_features
from noisygraph.data.fitted_nodes import FittedNodes
from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.ids import make_ids, restore_ids
from noisygraph.data.problem import Problem, check_problem, check_validation
from noisygraph.storage import migrate_data, migrate_network, migrate_stack
from noisygraph.storage.archive import Archive, PathLike, write_archive
from noisygraph.storage.schema import attach_arrays, detach_arrays, from_tree, to_tree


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
        As given to `fit`.
    """

    backend: str | Backend
    random_state: Any
    _State: ClassVar[type]

    def fit(
        self,
        graph: Any,
        features: Any,
        labels: Any,
        validation: Any = None,
        verified: Any = None,
        feature_names: Sequence[str] | None = None,
        *,
        groups: Any = None,
        probabilities: Any = None,
        rejected: Any = None,
        client: Any = None,
    ) -> Self:
        """Learn from labels and edges, any of which may be wrong.

        Parameters
        ----------
        graph : Graph, or anything that `Graph` takes
        features : array or sparse matrix of shape (n_nodes, n_features), or None
            Unscaled. A row of zeros stands for a node without features.
        labels : sequence of length n_nodes
            Integers with -1 for unlabelled, or text with None, NaN or "" for unlabelled.
        validation : sequence of length n_nodes, optional
            Labels of other nodes, which may be noisy too. They steer when `RNCGLN` stops, and
            are never trained on. `DiffusionClassifier` has nothing to stop.
        verified : sequence of length n_nodes, optional
            Classes known to be right, written like `labels`; or a boolean mask of the labels
            that are. They are never overruled.
        feature_names : sequence of length n_features, optional
            Kept with the model, so that a later table's columns can be matched by name.
        """
        problem = check_problem(graph, features, labels, verified, groups, probabilities, rejected)
        backend = get_backend(self.backend, client)
        n_features = 0 if problem.features is None else problem.features.shape[1]
        names = None if feature_names is None else list(feature_names)
        if names is not None and len(names) != n_features:
            raise ValueError(f"feature_names has {len(names)} names for {n_features} features")
        codes, rng = check_validation(validation, problem), np.random.default_rng(self.random_state)
        # Nothing is assigned until the fit has ended, so an interrupted one changes nothing.
        self._state, self._probabilities = self._fit(problem, codes, backend, rng)
        self._fitted_nodes, self.classes_, self.ids_ = (
            FittedNodes.of(problem),
            problem.classes,
            problem.graph.ids,
        )
        self.n_features_in_, self.feature_names_ = n_features, names
        return self

    def predict_proba(
        self, graph: Any = None, features: Any = None, *, client: Any = None
    ) -> np.ndarray:
        """Return the probability (n_nodes, n_classes) of each node's true class.

        With no argument the nodes are the fitted ones. Otherwise they are those of `graph`, or
        the rows of `features` with no edges if `graph` is None. Fitted nodes that appear in
        `graph`, under the same ids, bring their labels with them.
        """
        self._require_fit()
        if graph is None and features is None:
            return self._probabilities.copy()
        edgeless = graph is None
        graph = (
            Graph.from_edges([], [], nodes=range(_n_rows(features)))
            if edgeless
            else as_graph(graph)
        )
        matrix = check_features(features, graph.n_nodes)
        if (given := 0 if matrix is None else matrix.shape[1]) != self.n_features_in_:
            raise ValueError(
                f"features has {given} columns, but the model was fitted on {self.n_features_in_}; "
                "give the same features as in fit"
            )
        seen = self._fitted_nodes.recognise(self.ids_, graph, matrix)
        return self._predict(graph, matrix, seen, get_backend(self.backend, client))

    def predict(self, graph: Any = None, features: Any = None, *, client: Any = None) -> np.ndarray:
        """Return each node's likeliest class. The arguments are those of `predict_proba`."""
        codes = self.predict_proba(graph, features, client=client).argmax(axis=1)
        return self.classes_[codes]

    def save(self, path: PathLike) -> None:
        """Write the fitted model to one file, atomically. `noisygraph.load` opens it."""
        self._require_fit()
        params = self.get_params() | {"backend": getattr(self.backend, "name", self.backend)}
        if not isinstance(self.random_state, int | np.integer):
            params["random_state"] = None
        settings = {
            "params": params,
            "classes": self.classes_.tolist(),
            "n_features": self.n_features_in_,
            "feature_names": self.feature_names_,
        }
        arrays = make_ids(self.ids_, "ids").arrays() | {"probabilities": self._probabilities}
        for name, part in ("state", self._state), ("nodes", self._fitted_nodes):
            settings[name] = detach_arrays(to_tree(part), arrays, name)
        write_archive(path, Archive(type(self).__name__, settings, arrays))

    @classmethod
    def _restore(cls, archive: Archive) -> Self:
        settings, arrays = archive.settings, archive.arrays
        model, classes = cls(**settings["params"]), settings["classes"]
        if archive.version > 1:
            state, nodes = (attach_arrays(settings[name], arrays) for name in ("state", "nodes"))
        elif archive.kind == "RNCGLN":
            state, nodes = migrate_network.network(arrays), migrate_data.fitted_nodes(arrays)
        else:
            state, nodes = migrate_stack.stack(arrays, "state"), migrate_data.fitted_nodes(arrays)
        model._state, model._fitted_nodes = from_tree(state), from_tree(nodes)
        model._probabilities, n = arrays["probabilities"].copy(), len(arrays["probabilities"])
        model.classes_ = np.array(classes, object if isinstance(classes[0], str) else None)
        model.ids_ = restore_ids(arrays, n).take(np.arange(n))
        model.n_features_in_, model.feature_names_ = (
            settings["n_features"],
            settings["feature_names"],
        )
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
    ) -> tuple[Any, np.ndarray]:
        """Return a `_State` of host arrays, and the fitted nodes' probabilities."""

    @abstractmethod
    def _predict(
        self, graph: Graph, features: Features | None, seen: np.ndarray, backend: Backend
    ) -> np.ndarray:
        """Return probabilities for a graph whose node i was row `seen[i]` of the fit, or -1."""


class NotFittedError(ValueError, AttributeError):
    """A fitted attribute or a prediction was asked of a model before `fit`."""


def _n_rows(features: Any) -> int:
    return features.shape[0] if hasattr(features, "shape") else len(features)
