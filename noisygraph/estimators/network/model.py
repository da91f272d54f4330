"""The layers in order: encoder, dropout, blocks of attention and feed-forward, classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph import nn
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.memory import blocks
from noisygraph.estimators.network.batches import NodeInputs, gather
from noisygraph.storage.schema import record

Tape = list[Any]


@record("network sizes")
@dataclass(frozen=True)
class Sizes:
    n_inputs: int
    width: int
    n_heads: int
    n_blocks: int
    hidden: int
    n_classes: int


class Network:
    """`encode` makes the embedding z (Eq. 6), and `forward` covers all that follows (Eq. 4 and 5).

    `values` holds every parameter, in the order of the layers. Saved files depend on that order.
    """

    def __init__(
        self, sizes: Sizes, backend: Backend, random_state: Any = 0, dtype: Any = np.float32
    ) -> None:
        self.sizes, self.backend, width = sizes, backend, sizes.width
        rng = np.random.default_rng(random_state)
        self.encoder = nn.Linear(sizes.n_inputs, width, rng, dtype, backend)
        self.blocks: list[nn.Residual] = []
        for _ in range(sizes.n_blocks):
            attention = nn.LinearAttention(width, sizes.n_heads, rng, dtype, backend)
            self.blocks.append(nn.Residual(attention, width, rng))
            feed = nn.MLP([width, sizes.hidden, width], rng, dtype, backend, output_bias=False)
            self.blocks.append(nn.Residual(feed, width, rng))
        self.classifier = nn.Linear(width, sizes.n_classes, rng, dtype, backend)
        self.norm = nn.LayerNorm(width, dtype, backend)
        self.flat = nn.Flat([self.encoder, *self.blocks, self.classifier])
        self.values = self.flat.parameters["all"]

    def encode(self, x: Array | Sparse) -> tuple[Array, Tape]:
        h, encoded = self.encoder.forward(x)
        z, normed = self.norm.forward(h)
        return z, [encoded, normed]

    def encode_backward(self, d_z: Array, tape: Tape) -> None:
        d_h = self.norm.backward(d_z, tape.pop())
        self.encoder.backward(d_h, tape.pop(), input_gradient=False)

    def forward(
        self, z: Array, dropout: nn.Dropout | None = None, summaries: Sequence[Array] | None = None
    ) -> tuple[Array, Tape]:
        """Return the logits. Nodes attend to each other, or else to each block's given summary."""
        mask = 1 if dropout is None else dropout.mask(z, self.backend)
        x, tape = z * mask, [mask]
        pairs = zip(self.blocks[::2], self.blocks[1::2], strict=True)
        for k, (attention, feed) in enumerate(pairs):
            summary = None if summaries is None else summaries[k]
            x, attended = attention.forward(x, dropout, summary=summary)
            x, fed = feed.forward(x, dropout, dropout=dropout)
            tape += [attended, fed]
        h, normed = self.norm.forward(x)
        logits, classified = self.classifier.forward(h)
        return logits, [*tape, normed, classified]

    def backward(self, d_logits: Array, tape: Tape) -> Array:
        """Return a new d_z, and use up the tape."""
        d_x = d_logits
        for layer in self.classifier, self.norm, *reversed(self.blocks):
            d_x = layer.backward(d_x, tape.pop())
        d_x *= tape.pop()
        return d_x

    def summarise(self, x: NodeInputs, rows: np.ndarray) -> list[Array]:
        """Return what the nodes `rows` tell each attention block, without dropout."""
        tape = self.forward(self.encode(gather(x, rows, self.backend))[0])[1]
        return [inside[0] for inside, *_ in tape[1:-2:2]]

    def logits(self, x: NodeInputs, rows: np.ndarray, summaries: Sequence[Array]) -> np.ndarray:
        """Return the logits of any number of nodes on the host, without dropout."""
        backend, logits = self.backend, np.empty((len(rows), self.sizes.n_classes), np.float32)
        for part, z in self._encode_blocks(x, rows):
            logits[part] = backend.to_host(self.forward(z, None, summaries)[0])
        return logits

    def embedding(self, x: NodeInputs, rows: np.ndarray) -> np.ndarray:
        """Return the z of these nodes on the host, scaled to length 1."""
        embedding = np.empty((len(rows), self.sizes.width), np.float32)
        for part, z in self._encode_blocks(x, rows):
            embedding[part] = self.backend.to_host(self.backend.unit_rows(z))
        return embedding

    def _encode_blocks(self, x: NodeInputs, rows: np.ndarray) -> Iterator[tuple[slice, Array]]:
        sizes = self.sizes
        for part in blocks(len(rows), sizes.hidden + sizes.width + sizes.n_classes, 2**21):
            yield part, self.encode(gather(x, rows[part], self.backend))[0]


@record("trained network")
@dataclass(frozen=True)
class TrainedNetwork:
    """A network's parameters on the host, and what the fitted graph told each attention block."""

    sizes: Sizes
    values: np.ndarray
    summaries: np.ndarray

    def logits(self, x: NodeInputs, rows: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the logits of some nodes of any graph."""
        summaries = [backend.to_device(summary) for summary in self.summaries]
        return self.on(backend).logits(x, rows, summaries)

    def on(self, backend: Backend) -> Network:
        network = Network(self.sizes, backend)
        network.values[...] = backend.to_device(self.values)
        return network
