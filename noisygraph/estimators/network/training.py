"""Algorithm 1's loop: warm up, improve the labels and the graph in turns, and stop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from noisygraph import nn
from noisygraph.backends import HOST, Array, Backend
from noisygraph.backends.memory import sample_rows
from noisygraph.estimators.network.batches import (
    N_PARTNERS,
    Batch,
    MiniBatches,
    NodeInputs,
    Supervision,
    WholeGraph,
)
from noisygraph.estimators.network.hyperparameters import Hyperparameters
from noisygraph.estimators.network.model import Network, Sizes, TrainedNetwork
from noisygraph.estimators.network.neighbourhoods import pseudo_graph, ties_kept
from noisygraph.linalg.neighbours import Neighbourhoods
from noisygraph.storage.schema import record

LabelLoss = Callable[..., tuple[Array, Array]]

# A fit needs a number of steps that hardly depends on the graph's size, so an epoch has a fixed
# number of them. Under 256 nodes a batch saves no time, and past 8,192 it saves no steps.
BATCHES_AN_EPOCH = 8
_BATCH_SIZES = 256, 8192
WHOLE_GRAPH_LIMIT = 32_768  # nodes; one step on more would take over a quarter of a second
_CONTEXT = 2048  # nodes that stand for the graph in the attention, whose summary is a mean
# In steps. Scoring costs about one step, and a self-improvement several.
_SCORE_EVERY, _IMPROVE_EVERY = 5, 10
_GRAPH_THRESHOLDS = 0.5, 0.9  # Eq. 9. The paper gives no values; these were chosen on Cora.
_SELECTION_THRESHOLD = 0.6  # Eq. 10, likewise
_LABEL_THRESHOLDS = 0.9, 0.95  # Eq. 11, from the authors' code


@record("training outcome")
@dataclass(frozen=True)
class Outcome:
    """For each epoch the two losses and the score, and for each node its embedding."""

    history: np.ndarray
    embedding: np.ndarray


class Trainer:
    """Holds a network in training.

    `averaged` is the network that predicts: an exponential moving average of the one that is
    trained, over about the last `n_averaged` steps (Polyak averaging).
    """

    def __init__(
        self,
        x: NodeInputs,
        targets: np.ndarray,
        multi_hop: Neighbourhoods,
        label_loss: LabelLoss,
        hyper: Hyperparameters,
        backend: Backend,
        rng: np.random.Generator,
        n_averaged: int = 1,
    ) -> None:
        self.x, self.targets, self.multi_hop, self.label_loss = x, targets, multi_hop, label_loss
        self.hyper, self.backend, self.rng, self.n_averaged = hyper, backend, rng, n_averaged
        h, (n, n_classes) = hyper, targets.shape
        sizes = Sizes(x.shape[1], h.width, h.n_heads, h.n_blocks, h.hidden, n_classes)
        self.network, self.averaged = Network(sizes, backend, rng), Network(sizes, backend)
        self.averaged.values[...] = self.network.values
        self.adam = nn.Adam(self.network.flat, h.learning_rate, h.weight_decay)
        self.batch_size, self.whole = batch_size(n, h), takes_whole_graph(n, h)
        self.n_steps = 1 if self.whole else BATCHES_AN_EPOCH
        self.dropout = nn.Dropout(h.dropout, rng, self.batch_size * max(h.width, h.hidden))
        self.context = sample_rows(n, _CONTEXT, rng)
        self._supervise(Supervision(targets, multi_hop, np.ones(n, bool)))

    def train(
        self, score: Callable[[], float] | None, keep: np.ndarray, on_epoch: Callable[[], object]
    ) -> np.ndarray:
        """Train, go back to the epoch with the highest score, and return the history.

        The warm-up lasts `warm_up` epochs, and then for as long as the score still rises. From
        there on the labels and the graph are improved at even intervals, until the score stalls
        again. Having no score is like a stall. Nodes in the mask `keep` get no pseudo label.
        """
        h, values, history = self.hyper, self.averaged.values, []
        score_every, improve_every = (-(-k // self.n_steps) for k in (_SCORE_EVERY, _IMPROVE_EVERY))
        best, best_epoch, best_values = -np.inf, 0, values
        # The epoch at which the warm-up ended. With nothing to improve, there is none to wait for.
        warm = None if h.pseudo_labels or h.pseudo_graph or h.node_selection else 0
        for epoch in range(1, h.max_epochs + 1):
            losses, last = self.run_epoch(), epoch == h.max_epochs
            value = score() if score and (epoch % score_every == 0 or last) else np.nan
            history.append((*losses, value))
            on_epoch()
            if value > best:
                best, best_epoch, best_values = value, epoch, values.copy()
            if warm is None:
                if epoch >= h.warm_up and (not score or epoch - best_epoch >= h.patience):
                    warm = epoch
            elif (best_epoch or warm) and epoch - max(best_epoch, warm) >= h.patience:
                break
            if warm and not last and (epoch - warm) % improve_every == 0:
                self.improve(keep)
        values[...] = best_values
        return np.array(history)

    def run_epoch(self) -> tuple[float, float]:
        """Take an epoch's steps, and read their mean losses from the device once."""
        losses = self.backend.xp.stack([self.step() for _ in range(self.n_steps)])
        labels, graph = self.backend.to_host(losses).mean(axis=0).tolist()
        if not np.isfinite(labels + graph):
            raise FloatingPointError("the loss is no longer finite; lower learning_rate or alpha")
        return labels, graph

    def step(self) -> Array:
        """Update the parameters on one batch, and return the two losses, still on the device."""
        batch = self.batches.draw(self.rng)
        losses = backpropagate(
            self.network, batch, self.dropout, self.label_loss, self.hyper, self.rng
        )
        self.adam.step()
        mean, share = self.averaged.values, 1 / min(self.adam.n_steps, self.n_averaged)
        mean += share * (self.network.values - mean)
        return self.backend.xp.stack(losses)

    def improve(self, keep: np.ndarray) -> None:
        """Run lines 10 to 12 of Algorithm 1."""
        h, n = self.hyper, len(keep)
        belief = HOST.softmax(self.logits(np.arange(n)))
        targets, near, selected = self.targets, self.multi_hop, np.ones(n, bool)
        if h.pseudo_labels:
            pseudo = pseudo_labels(belief)
            targets = np.where((pseudo.any(axis=1) & ~keep)[:, None], pseudo, targets)
        if h.node_selection:
            selected = belief.max(axis=1) >= _SELECTION_THRESHOLD
        if h.pseudo_graph and h.alpha:
            near = pseudo_graph(near, self.embedding(), _GRAPH_THRESHOLDS, self.rng)
        self._supervise(Supervision(targets, near, selected))

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the present logits of some nodes, on the host."""
        return self.averaged.logits(self.x, rows, self.averaged.summarise(self.x, self.context))

    def embedding(self) -> np.ndarray:
        """Return every node's present embedding, on the host."""
        return self.averaged.embedding(self.x, np.arange(self.x.shape[0]))

    def trained(self) -> TrainedNetwork:
        """Return the present network, on the host."""
        network, to_host = self.averaged, self.backend.to_host
        summaries = [to_host(summary) for summary in network.summarise(self.x, self.context)]
        values = to_host(network.values)
        return TrainedNetwork(network.sizes, values, np.array(summaries))

    def _supervise(self, supervision: Supervision) -> None:
        given = self.x, supervision, self.backend, self.batch_size
        n_partners = N_PARTNERS if self.hyper.alpha else 0
        self.batches = WholeGraph(*given) if self.whole else MiniBatches(*given, n_partners)


def backpropagate(
    network: Network,
    batch: Batch,
    dropout: nn.Dropout | None,
    label_loss: LabelLoss,
    hyper: Hyperparameters,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Overwrite the network's gradients with those of Eq. 13, and return its two terms.

    These are lines 2 to 8 of Algorithm 1. The second term includes alpha. Nothing here reads from
    the device.
    """
    backend, (z, encoded) = network.backend, network.encode(batch.x)
    if hyper.alpha:
        graph, d_z = nn.contrastive_loss(
            z,
            batch.ties,
            hyper.temperature,
            hyper.n_negatives,
            weights=hyper.alpha * batch.weights,
            random_state=rng,
            backend=backend,
        )
    else:
        graph, d_z = backend.xp.zeros((), z.dtype), backend.xp.zeros_like(z)
    logits, tape = network.forward(z[batch.classified], dropout)
    labels, d_logits = label_loss(logits, batch.targets, backend=backend)
    d_z[batch.classified] += network.backward(d_logits, tape)
    network.encode_backward(d_z, encoded)
    return labels, graph


def pseudo_labels(belief: np.ndarray) -> np.ndarray:
    """Return Eq. 11: a one where the belief is very strong, itself where strong, and else zero."""
    soft, hard = _LABEL_THRESHOLDS
    return np.where(belief >= hard, np.float32(1), belief) * (belief >= soft)


def takes_whole_graph(n_nodes: int, hyper: Hyperparameters) -> bool:
    """Say whether each step has every node in its contrastive loss.

    A network without a closed-form start learns of the graph from that loss alone, and needs it.
    """
    if hyper.batch_size is not None:
        return hyper.batch_size >= n_nodes
    return not hyper.closed_form_start and n_nodes <= WHOLE_GRAPH_LIMIT


def batch_size(n_nodes: int, hyper: Hyperparameters) -> int:
    """Return the nodes in one step."""
    if hyper.batch_size is not None:
        return min(n_nodes, hyper.batch_size)
    return int(np.clip(-(-n_nodes // BATCHES_AN_EPOCH), *_BATCH_SIZES))


def training_memory(n_nodes: int, n_classes: int, hyper: Hyperparameters) -> float:
    """Estimate the peak bytes of training: arrays over all nodes, and one batch's activations."""
    per_node = 2 * hyper.width + 4 * n_classes + 4 * ties_kept(hyper.n_hops)
    per_row = (hyper.n_blocks + 1) * (8 * hyper.width + 2 * hyper.hidden)
    return 4 * (n_nodes * per_node + batch_size(n_nodes, hyper) * per_row)
