"""Algorithm 1's loop: warm up, improve the labels and the graph in turns, and stop."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.network.batches import FullBatch, Lesson, MiniBatches
from noisygraph.network.dropout import Dropout
from noisygraph.network.inference import infer, summarise
from noisygraph.network.model import Network, Sizes
from noisygraph.network.neighbourhoods import multi_hop, pseudo_graph
from noisygraph.network.parameters import Adam, initial_values
from noisygraph.network.settings import Settings
from noisygraph.network.step import backpropagate

FULL_BATCH_LIMIT = 32_768
_BATCH_SIZE = 2048
_CONTEXT = 8192  # nodes that stand for a larger graph in the attention
_BATCHES_AN_EPOCH = 6  # at most
_CHECK_EVERY, _IMPROVE_EVERY = 5, 20  # epochs
_TIES_A_HOP, _MOST_TIES = 8, 48
_GRAPH_THRESHOLDS = 0.5, 0.9  # Eq. 9
_SELECTION_THRESHOLD = 0.6  # Eq. 10


class Teacher(Protocol):
    """The source of targets, and the judge of when to stop."""

    monitored: np.ndarray

    def score(self, logits: np.ndarray) -> float:
        """Rate the network's logits for the `monitored` rows. Higher is better."""

    def belief(self, logits: np.ndarray) -> np.ndarray:
        """Return the class probabilities, given the network's logits for all nodes."""

    def targets(self, belief: np.ndarray | None) -> np.ndarray:
        """Return weighted targets: the first ones, or with the pseudo labels of a belief."""


class Trainer:
    """Holds a network in training. `x` is a dense device matrix or a sparse host matrix."""

    def __init__(
        self,
        x: Array | sp.csr_array,
        weights: sp.csr_array,
        n_classes: int,
        settings: Settings,
        backend: Backend,
        rng: np.random.Generator,
    ) -> None:
        self.x, self.settings, self.backend, self.rng = x, settings, backend, rng
        s, n = settings, x.shape[0]
        sizes = Sizes(x.shape[1], s.width, s.n_heads, s.n_blocks, s.hidden, n_classes)
        self.network = Network(sizes, initial_values(sizes.shapes(), rng), backend)
        self.adam = Adam(self.network.parameters, s.learning_rate, s.weight_decay, backend)
        self.batch_size = batch_size(n, s)
        self.dropout = Dropout(s.dropout, self.batch_size * max(s.width, s.hidden), backend, rng)
        self.multi_hop = multi_hop(weights, s.n_hops, min(_TIES_A_HOP * s.n_hops, _MOST_TIES))
        self.neighbourhoods, self.selected = self.multi_hop, np.ones(n, bool)
        self.context = slice(None) if n <= FULL_BATCH_LIMIT else sample_rows(n, _CONTEXT, rng)
        self.history: list[tuple[float, float, float]] = []  # the two losses, and the score

    def train(self, teacher: Teacher, on_epoch: Callable[[], object]) -> None:
        """Train until the teacher's score stalls, and go back to the best epoch."""
        s, values = self.settings, self.network.parameters.values
        self.teach(teacher.targets(None))
        best_score, best_epoch, best_values = -np.inf, 0, values
        for epoch in range(1, s.max_epochs + 1):
            losses, score = self.run_epoch(), np.nan
            if len(teacher.monitored) and (epoch % _CHECK_EVERY == 0 or epoch == s.max_epochs):
                score = teacher.score(self.logits_of(teacher.monitored))
            self.history.append((*losses, score))
            on_epoch()
            if score > best_score:
                best_score, best_epoch, best_values = score, epoch, values.copy()
            elif best_epoch and epoch - max(best_epoch, s.warm_up) >= s.patience:
                break
            if s.warm_up <= epoch < s.max_epochs and (epoch - s.warm_up) % _IMPROVE_EVERY == 0:
                self.improve(teacher, *self.outputs())
        values[...] = best_values

    def train_for(self, n_epochs: int, on_epoch: Callable[[], object]) -> None:
        """Train for a fixed number of epochs on what was last taught."""
        for _ in range(n_epochs):
            self.history.append((*self.run_epoch(), np.nan))
            on_epoch()

    def improve(self, teacher: Teacher, logits: np.ndarray, embedding: np.ndarray) -> None:
        """Lines 10 to 12 of Algorithm 1, from the network's `outputs`."""
        s = self.settings
        belief = teacher.belief(logits)
        if s.node_selection:
            self.selected = belief.max(axis=1) >= _SELECTION_THRESHOLD
        if s.pseudo_graph:
            self.neighbourhoods = pseudo_graph(
                self.multi_hop, embedding, _GRAPH_THRESHOLDS, self.rng
            )
        self.teach(teacher.targets(belief if s.pseudo_labels else None))

    def teach(self, targets: np.ndarray) -> None:
        """Train on these targets, and the current graph, from now on."""
        source = self.x, Lesson(targets, self.neighbourhoods, self.selected), self.backend
        whole = self.batch_size == len(targets)
        self.batches = FullBatch(*source) if whole else MiniBatches(*source, self.batch_size)

    def run_epoch(self) -> tuple[float, float]:
        """Take an epoch's steps, and read their mean losses from the device once."""
        n_steps = min(-(-self.x.shape[0] // self.batch_size), _BATCHES_AN_EPOCH)
        losses = self.backend.xp.stack([self.step() for _ in range(n_steps)])
        labels, graph = self.backend.to_host(losses).mean(axis=0).tolist()
        if not np.isfinite(labels + graph):
            raise FloatingPointError("the loss is no longer finite; lower learning_rate or alpha")
        return labels, graph

    def step(self) -> Array:
        """Update the parameters on one batch, and return the two losses, still on the device."""
        s = self.settings
        stride = max(1, self.batch_size // (s.n_negatives or self.batch_size))
        negatives = slice(int(self.rng.integers(stride)), self.batch_size, stride)
        batch = self.batches.draw(self.rng)
        losses = backpropagate(self.network, batch, self.dropout, negatives, s.alpha, s.temperature)
        self.adam.step()
        return self.backend.xp.stack(losses)

    def summaries(self) -> list[Array]:
        return summarise(self.network, self.x, self.context)[0]

    def outputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every node's logits and embedding."""
        return infer(self.network, self.x, self.summaries())

    def logits_of(self, rows: np.ndarray) -> np.ndarray:
        summaries, logits = summarise(self.network, self.x, self.context)
        if isinstance(self.context, slice):
            return self.backend.to_host(logits)[rows]
        part = self.x[rows if sp.issparse(self.x) else self.backend.to_device(rows)]
        return infer(self.network, part, summaries)[0]


def batch_size(n_nodes: int, settings: Settings) -> int:
    """Return the nodes in one step: all of them, unless they are many or the user says so."""
    automatic = n_nodes if n_nodes <= FULL_BATCH_LIMIT else _BATCH_SIZE
    return min(n_nodes, settings.batch_size or automatic)


def training_memory(n_nodes: int, n_classes: int, settings: Settings) -> float:
    """Estimate the peak bytes of training: arrays over all nodes, and one batch's activations."""
    per_node = 2 * settings.width + 4 * n_classes + 4 * _MOST_TIES
    per_row = (settings.n_blocks + 1) * (8 * settings.width + 2 * settings.hidden)
    return 4 * (n_nodes * per_node + batch_size(n_nodes, settings) * per_row)
