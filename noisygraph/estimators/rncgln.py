"""The network classifier of Zhu et al. (AAAI 2024), and its closed-form start."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.backends import Backend, get_backend
from noisygraph.backends.progress import progress_bar
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.problem import Problem
from noisygraph.estimators.base import Estimator
from noisygraph.estimators.network.blend import Blend, fit_blend
from noisygraph.estimators.network.hyperparameters import Hyperparameters
from noisygraph.estimators.network.inputs import table_memory
from noisygraph.estimators.network.published import PublishedModel, fit_published
from noisygraph.estimators.network.training import Outcome, training_memory
from noisygraph.labels.estimates import SpotChecks
from noisygraph.labels.fitting import memory_needed
from noisygraph.labels.predictor import Predictor
from noisygraph.storage.schema import record

# docs/benchmarks-network.md sets these beside the authors' values.
_PAPER: dict[str, Any] = {
    "closed_form_start": False,
    "width": 128,
    "n_heads": 8,
    "n_blocks": 2,
    "hidden": 256,
    "dropout": 0.4,
    "learning_rate": 2e-3,
    "weight_decay": 0.1,
    "alpha": 2.0,
    "temperature": 1.0,
    "n_hops": 4,
    "n_negatives": 256,
    "warm_up": 40,
    "max_epochs": 400,
    "patience": 40,
    "pseudo_graph": True,
    "node_selection": True,
    "pseudo_labels": True,
}


@record("rncgln")
@dataclass(frozen=True)
class _Fitted:
    model: Blend | PublishedModel
    outcome: Outcome


@dataclass(eq=False, repr=False, kw_only=True)
class RNCGLN(Estimator, Hyperparameters):
    """Robust node classification under graph and label noise.

    Networks with linear self-attention are trained with a label loss and a graph contrastive loss.
    By default they are blended with `DiffusionClassifier`, whose answer stands unless held-out
    labels show a gain. `RNCGLN.paper()` is the published algorithm alone, which after a warm-up
    also improves its labels and its graph. `docs/network.md` describes both.

    Parameters
    ----------
    backend : {"numpy", "cupy"}
    random_state : int, Generator or None
    progress : bool or None
        Show a bar on standard error once a fit has run for two seconds. None: only on a terminal.
    closed_form_start : bool
        Fit the closed form first, train a network for each of its folds, and blend them with it.
        Otherwise one network reads the features alone.
    width, n_heads, n_blocks, hidden : int
        The embedding's width, the attention heads, the blocks, and the feed-forward width.
    dropout, learning_rate, weight_decay : float
    alpha, temperature : float
        The weight and temperature of the contrastive loss (Eq. 13 and 8).
    n_hops : int
        The reach of the multi-hop graph (Eq. 7).
    n_negatives : int or None
        About how many nodes estimate the denominator of Eq. 8. None sums over the whole batch.
    batch_size : int or None
        None is an eighth of the nodes, from 256 to 8,192. An epoch is eight batches, or one step
        if that step has the whole graph in it.
    warm_up, max_epochs, patience : int
        Epochs before the first self-improvement, at least; epochs of one network, at most; and
        epochs without a better score that end the warm-up or the training.
    pseudo_graph, node_selection, pseudo_labels : bool
        Switches for Eq. 9, 10 and 11.

    Attributes
    ----------
    networks_kept_ : bool
        Whether the networks are used. If not, the answer is that of `DiffusionClassifier`
        whatever the settings are, and the fit's log says why.
    embedding_ : ndarray of shape (n_nodes, width)
        The output of the last network's first layer, with unit rows. Where the networks gained
        nothing, the last is a brief one that learns the closed form's answer.
    history_ : dict of ndarray
        For each epoch of the last network: "loss", its terms "label_loss" and "graph_loss", and
        the "score" that steers stopping, which is NaN where it was not measured.

    Examples
    --------
    >>> import noisygraph as ng
    >>> data = ng.generators.block_model(500, 3, random_state=0)
    >>> noisy = ng.noise.flip_labels(data.labels, 0.3, random_state=0).labels
    >>> model = RNCGLN().fit(data.graph, data.features, noisy)
    >>> bool(np.mean(model.predict() == data.labels) > 0.95), model.embedding_.shape
    (True, (500, 64))
    """

    backend: str | Backend = "numpy"
    random_state: Any = 0
    progress: bool | None = None

    @classmethod
    def paper(cls, **params: Any) -> RNCGLN:
        """Return Algorithm 1 with no closed-form start. `params` override the preset."""
        return cls(**(_PAPER | params))

    def transform(
        self,
        graph: Any = None,
        features: Any = None,
        *,
        nodes: Iterable[Hashable] | None = None,
        same_ids: bool | None = None,
    ) -> np.ndarray:
        """Return rows like those of `embedding_`. The arguments are those of `predict_proba`."""
        if graph is None and features is None:
            return self.embedding_[self._fitted_rows(nodes)]
        later, rows = self._question(graph, features, same_ids).about(nodes)
        return np.asarray(self._state.model.embed(later, rows, get_backend(self.backend)))

    @property
    def networks_kept_(self) -> bool:
        self._require_fit()
        return self._predictor is None or self._state.model.networks is not None

    @property
    def embedding_(self) -> np.ndarray:
        self._require_fit()
        return self._state.outcome.embedding

    @property
    def history_(self) -> dict[str, np.ndarray]:
        self._require_fit()
        labels, graph, score = self._state.outcome.history.T
        return {"loss": labels + graph, "label_loss": labels, "graph_loss": graph, "score": score}

    def _fit(
        self,
        problem: Problem,
        validation: np.ndarray | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> tuple[_Fitted, np.ndarray, SpotChecks | None]:
        hyper, n_nodes = self.checked(), problem.graph.n_nodes
        needed = memory_needed(problem) + training_memory(n_nodes, problem.n_classes, hyper)
        needed += self.closed_form_start * table_memory(problem)
        backend.require_memory(needed, "this fit")
        fit = fit_blend if self.closed_form_start else fit_published
        with progress_bar("RNCGLN", " epochs", self.progress) as bar:
            model, outcome, p, checks = fit(problem, validation, hyper, backend, rng, bar.update)
        return _Fitted(model, outcome), p, checks

    @property
    def _predictor(self) -> Predictor | None:
        return self._state.model.predictor if isinstance(self._state.model, Blend) else None

    def _predict(self, later: Later, rows: np.ndarray, backend: Backend, plain: bool) -> np.ndarray:
        return np.asarray(self._state.model.predict(later, rows, backend, plain))
