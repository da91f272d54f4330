"""The layers in order: encoder, dropout, blocks of attention and feed-forward, classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import blocks
from noisygraph.network.batches import NodeInputs, gather
from noisygraph.network.layers import (
    Attention,
    Classifier,
    Encoder,
    FeedForward,
    Masks,
    NoDropout,
    Saved,
)
from noisygraph.network.parameters import Parameters, Shapes
from noisygraph.storage.schema import record


@record("network sizes")
@dataclass(frozen=True)
class Sizes:
    n_inputs: int
    width: int
    n_heads: int
    n_blocks: int
    hidden: int
    n_classes: int

    def shapes(self) -> Shapes:
        """Return the shape of each parameter, in the order of the flat vector."""
        w = self.width
        shapes = {"encoder.weight": (self.n_inputs, w), "encoder.bias": (w,)}
        for k in range(self.n_blocks):
            matrices = "query", "key", "value", "output"
            shapes |= {f"attention{k}.{name}": (w, w) for name in matrices}
            shapes[f"attention{k}.bias"] = (w,)
            shapes[f"feed{k}.weight1"], shapes[f"feed{k}.bias1"] = (w, self.hidden), (self.hidden,)
            shapes[f"feed{k}.weight2"], shapes[f"feed{k}.bias2"] = (self.hidden, w), (w,)
        shapes["classifier.weight"] = w, self.n_classes
        return shapes | {"classifier.bias": (self.n_classes,)}


class Network:
    """`encoder` makes the embedding z, and `forward` and `backward` cover all that follows it."""

    def __init__(self, sizes: Sizes, values: np.ndarray, backend: Backend) -> None:
        self.sizes, self.backend = sizes, backend
        self.parameters = parameters = Parameters(sizes.shapes(), values, backend)
        self.encoder = Encoder("encoder.", parameters, backend)
        self.blocks = [
            (
                Attention(f"attention{k}.", parameters, backend, sizes.n_heads),
                FeedForward(f"feed{k}.", parameters, backend),
            )
            for k in range(sizes.n_blocks)
        ]
        self.classifier = Classifier("classifier.", parameters, backend)

    def forward(
        self, z: Array, masks: Masks, summaries: Sequence[Array] | None = None
    ) -> tuple[Array, list[Saved]]:
        """Return the logits. Nodes attend to each other, or else to each block's given summary."""
        mask = masks.mask(z.shape)
        x, tape = z * mask, [(mask,)]
        for k, (attention, feed) in enumerate(self.blocks):
            x, attended = attention.forward(x, masks, None if summaries is None else summaries[k])
            x, fed = feed.forward(x, masks)
            tape += [attended, fed]
        logits, saved = self.classifier.forward(x)
        return logits, [*tape, saved]

    def backward(self, d_logits: Array, tape: list[Saved]) -> Array:
        """Return a new d_z, and use up the tape."""
        d_x = self.classifier.backward(d_logits, tape.pop())
        for attention, feed in reversed(self.blocks):
            feed.backward(d_x, tape.pop())
            attention.backward(d_x, tape.pop())
        d_x *= tape.pop()[0]
        return d_x

    def summarise(self, x: NodeInputs, rows: np.ndarray) -> list[Array]:
        """Return what the nodes `rows` tell each attention block, without dropout."""
        z, _ = self.encoder.forward(gather(x, rows, self.backend))
        tape = self.forward(z, NoDropout(self.backend, z.dtype))[1]
        return [saved[0] for saved in tape[1:-1:2]]

    def logits(self, x: NodeInputs, rows: np.ndarray, summaries: Sequence[Array]) -> np.ndarray:
        """Return the logits of any number of nodes on the host, without dropout."""
        backend, logits = self.backend, np.empty((len(rows), self.sizes.n_classes), np.float32)
        for part, z in self._encode(x, rows):
            logits[part] = backend.to_host(
                self.forward(z, NoDropout(backend, z.dtype), summaries)[0]
            )
        return logits

    def embedding(self, x: NodeInputs) -> np.ndarray:
        """Return every node's z on the host, scaled to length 1."""
        embedding = np.empty((x.shape[0], self.sizes.width), np.float32)
        for part, z in self._encode(x, np.arange(len(embedding))):
            embedding[part] = self.backend.to_host(self.backend.unit_rows(z))
        return embedding

    def _encode(self, x: NodeInputs, rows: np.ndarray) -> Iterator[tuple[slice, Array]]:
        sizes = self.sizes
        for part in blocks(len(rows), sizes.hidden + sizes.width + sizes.n_classes, 2**21):
            yield part, self.encoder.forward(gather(x, rows[part], self.backend))[0]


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
        return Network(self.sizes, self.values, backend).logits(x, rows, summaries)
