"""What one training step sees: the whole graph, or a sample of nodes with a few partners each."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.network.layers import Inputs
from noisygraph.network.neighbourhoods import Neighbourhoods

N_PARTNERS = 2


@dataclass(frozen=True)
class Lesson:
    """What the network is taught, on the host.

    A row of `targets` is a distribution over classes times the node's weight. `selected` is the
    indicator of Eq. 10.
    """

    targets: np.ndarray
    neighbourhoods: Neighbourhoods
    selected: np.ndarray

    def graph_weights(self) -> np.ndarray:
        """Return each node's weight in Eq. 8."""
        active = self.selected & self.neighbourhoods.ties.any(axis=1)
        return active.astype(np.float32) / len(active)


@dataclass(frozen=True)
class Batch:
    """The arguments of the two losses, on the device. They cover the first rows of `x`."""

    x: Inputs
    targets: Array
    table: Array
    ties: Array
    weights: Array


def gather(x: Array | sp.csr_array, rows: np.ndarray | slice, backend: Backend) -> Inputs:
    """Return rows of a dense device matrix, or of a sparse host matrix, as the encoder's input."""
    if isinstance(x, sp.csr_array):
        part = x[rows]
        return backend.csr(part), backend.csr(part.T.tocsr())
    return x[rows if isinstance(rows, slice) else backend.to_device(rows)]


class FullBatch:
    """Every node, uploaded once."""

    def __init__(self, x: Array | sp.csr_array, lesson: Lesson, backend: Backend) -> None:
        targets, near = lesson.targets / lesson.targets.sum(), lesson.neighbourhoods
        arrays = targets, near.table, near.ties, lesson.graph_weights()
        self.batch = Batch(gather(x, slice(None), backend), *map(backend.to_device, arrays))

    def draw(self, rng: np.random.Generator) -> Batch:
        return self.batch


class MiniBatches:
    """Half of each batch is drawn by label weight, so that few labels still reach every step.

    Weights undo that bias. Partners are drawn by the strength of their ties, and then count alike.
    """

    def __init__(
        self, x: Array | sp.csr_array, lesson: Lesson, backend: Backend, size: int
    ) -> None:
        self.x, self.lesson, self.backend, self.size = x, lesson, backend, size
        mass = lesson.targets.sum(axis=1, dtype=np.float64)
        self.total, self.weights = float(mass.sum()), lesson.graph_weights()
        self.chance = (mass / self.total + 1 / len(mass)) / 2
        self.cumulative = np.cumsum(self.chance)
        places = size + np.arange(size * N_PARTNERS, dtype=np.int32).reshape(size, N_PARTNERS)
        self.table = backend.to_device(places)
        self.ties = backend.xp.ones(places.shape, np.float32)

    def draw(self, rng: np.random.Generator) -> Batch:
        near, upload = self.lesson.neighbourhoods, self.backend.to_device
        rows = self.cumulative[:-1].searchsorted(rng.random(self.size))
        running = near.ties[rows].cumsum(axis=1)
        draws = rng.random((self.size, N_PARTNERS), np.float32) * running[:, -1:]
        columns = (running[:, None, :-1] <= draws[:, :, None]).sum(axis=2)
        partners = near.table[rows[:, None], columns].ravel()
        correction = (1 / (self.size * self.chance[rows])).astype(np.float32)
        return Batch(
            gather(self.x, np.concatenate([rows, partners]), self.backend),
            upload(self.lesson.targets[rows] * (correction / self.total)[:, None]),
            self.table,
            self.ties,
            upload(self.weights[rows] * correction),
        )
