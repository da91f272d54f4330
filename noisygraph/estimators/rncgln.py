"""The network classifier of Zhu et al. (AAAI 2024), and its closed-form start."""

from __future__ import annotations

from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from noisygraph.backends import Backend
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.problem import Problem
from noisygraph.estimators.base import Estimator
from noisygraph.estimators.inputs import PlainInputs
from noisygraph.estimators.teachers import LinearTeacher, PaperTeacher
from noisygraph.network.inference import infer
from noisygraph.network.model import Network, Sizes
from noisygraph.network.settings import Settings
from noisygraph.network.training import Trainer, training_memory
from noisygraph.stacking.beliefs import LabelNoise, final_beliefs
from noisygraph.stacking.model import LinearModel, fit_linear, memory_needed
from noisygraph.stacking.propagation import relative_weights
from noisygraph.storage.schema import record

_FINAL_EPOCHS = 20  # with the held-out labels added
_PAPER: dict[str, Any] = {
    "closed_form_start": False,
    "width": 128,
    "n_heads": 8,
    "n_blocks": 2,
    "hidden": 256,
    "dropout": 0.4,
    "learning_rate": 1e-3,
    "weight_decay": 0.05,
    "alpha": 10.0,
    "temperature": 1.0,
    "n_hops": 4,
    "n_negatives": 256,
    "warm_up": 60,
    "max_epochs": 120,
    "patience": 60,
}


@record("start")
@dataclass(frozen=True)
class _Start:
    """The closed-form model, the weights of its logits and the network's, and the label noise."""

    model: LinearModel
    blend: np.ndarray
    noise: LabelNoise

    def mix(self, own: np.ndarray, network: np.ndarray, isolated: np.ndarray) -> np.ndarray:
        """Blend the logits. The network is trained on smoothed views, so it skips lone nodes."""
        first, second = self.blend.tolist()
        return np.where(isolated[:, None], own, first * own + second * network)


@record("network")
@dataclass(frozen=True)
class _Trained:
    """A trained network on the host, which reads either the start's views or plain inputs."""

    start: _Start | None
    plain: PlainInputs | None
    sizes: np.ndarray
    values: np.ndarray
    summaries: np.ndarray
    embedding: np.ndarray
    history: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class RNCGLN(Estimator):
    """Robust node classification under graph and label noise.

    A network with linear self-attention is trained with a label loss and a graph contrastive
    loss, and after a warm-up it improves both its labels and its graph. By default it starts from
    the estimate of `DiffusionClassifier`. `RNCGLN.paper()` is the published algorithm alone.

    Parameters
    ----------
    backend : {"numpy", "cupy"}
    random_state : int, Generator or None
    progress : bool or None
        Show a bar on standard error once a fit has run for two seconds. None: only on a terminal.
    closed_form_start : bool
        Read the closed-form model's views, learn from its estimate, and blend with it.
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
        None takes every node at once up to 32,768 nodes, and 2,048 at a time beyond that.
    warm_up, max_epochs, patience : int
        Epochs before the first self-improvement; at most; and without a better score.
    pseudo_graph, node_selection, pseudo_labels : bool
        Switches for Eq. 9, 10 and 11.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_nodes, width)
        The first layer's output, with unit rows.
    history_ : dict of ndarray
        For each epoch: "loss", its terms "label_loss" and "graph_loss", and the "score" that
        steers stopping, which is NaN where it was not measured.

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
    closed_form_start: bool = True
    width: int = 64
    n_heads: int = 4
    n_blocks: int = 1
    hidden: int = 128
    dropout: float = 0.3
    learning_rate: float = 0.01
    weight_decay: float = 3e-4
    alpha: float = 1.0
    temperature: float = 0.5
    n_hops: int = 2
    n_negatives: int | None = 128
    batch_size: int | None = None
    warm_up: int = 20
    max_epochs: int = 200
    patience: int = 15
    pseudo_graph: bool = True
    node_selection: bool = True
    pseudo_labels: bool = True

    _State = _Trained

    @classmethod
    def paper(cls, **params: Any) -> RNCGLN:
        """Return Algorithm 1 with no closed-form start. `params` override the preset."""
        return cls(**(_PAPER | params))

    @property
    def embedding_(self) -> np.ndarray:
        self._require_fit()
        return self._state.embedding

    @property
    def history_(self) -> dict[str, np.ndarray]:
        self._require_fit()
        labels, graph, score = self._state.history.T
        return {"loss": labels + graph, "label_loss": labels, "graph_loss": graph, "score": score}

    def _fit(
        self,
        problem: Problem,
        validation: np.ndarray | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> tuple[_Trained, np.ndarray]:
        settings = Settings.of(self)
        graph, features, n_classes = problem.graph, problem.features, problem.n_classes
        needed = memory_needed(problem) + training_memory(graph.n_nodes, n_classes, settings)
        backend.require_memory(needed, "this fit")
        hidden = None if self.progress is None else not self.progress
        start, plain = None, None
        with tqdm(desc="RNCGLN", unit=" epochs", delay=2, leave=False, disable=hidden) as bar:
            if self.closed_form_start:
                fit = fit_linear(problem, backend, rng)
                teacher, evidence = LinearTeacher(problem, fit, validation), fit.evidence
                x = evidence.views.matrix
                trainer = Trainer(x, evidence.weights, n_classes, settings, backend, rng)
                trainer.train(teacher, bar.update)
                logits, embedding = trainer.outputs()
                teacher.reveal(logits)
                trainer.improve(teacher, logits, embedding)
                trainer.train_for(_FINAL_EPOCHS, bar.update)
            else:
                weights = relative_weights(graph)
                plain = PlainInputs.fit(weights, features, backend, rng)
                x = plain.apply(weights, features, np.arange(graph.n_nodes), backend)
                trainer = Trainer(x, weights, n_classes, settings, backend, rng)
                trainer.train(PaperTeacher(problem, validation), bar.update)

        network, summaries = trainer.network, trainer.summaries()
        logits, embedding = infer(network, x, summaries)
        if self.closed_form_start:
            start = _Start(fit.model, teacher.final_blend(logits), teacher.noise)
            logits = start.mix(teacher.start, logits, evidence.isolated)
        trained = _Trained(
            start,
            plain,
            np.array(astuple(network.sizes)),
            backend.to_host(network.parameters.values),
            np.array([backend.to_host(summary) for summary in summaries]),
            embedding,
            np.array(trainer.history),
        )
        noise = None if start is None else start.noise
        return trained, final_beliefs(logits, graph, features, problem.labels, noise)

    def _predict(
        self, graph: Graph, features: Features | None, seen: np.ndarray, backend: Backend
    ) -> np.ndarray:
        trained, labels = self._state, self._fitted_nodes.labels_of(seen)
        network = Network(Sizes(*trained.sizes.tolist()), trained.values, backend)
        summaries = [backend.to_device(summary) for summary in trained.summaries]
        if (start := trained.start) is None:
            x = trained.plain.apply(relative_weights(graph), features, seen, backend)
            return final_beliefs(infer(network, x, summaries)[0], graph, features, labels, None)
        evidence = start.model.evidence(graph, features, seen, labels.codes, backend)
        logits = infer(network, evidence.views.matrix, summaries)[0]
        logits = start.mix(start.model.logits(evidence), logits, evidence.isolated)
        return final_beliefs(logits, graph, features, labels, start.noise)
