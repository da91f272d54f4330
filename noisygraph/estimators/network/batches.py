"""What one training step sees: a sample of nodes with a few partners each, or the whole graph."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.memory import sample_rows
from noisygraph.linalg.neighbours import Neighbourhoods

# A row for each node: a sparse host matrix, or anything that gives dense rows on the device.
NodeInputs: TypeAlias = Array | sp.csr_array

N_PARTNERS = 2  # The fewest with which Eq. 8 can favour a true tie over a false one.
_LEAST_WEIGHT = 1e-20  # Rejected labels weigh 0, so a fold may be left with no target.


@dataclass(frozen=True)
class Supervision:
    """What the two losses are computed against, on the host.

    A row of `targets` sums to the node's weight in the label loss. `selected` is the indicator
    of Eq. 10.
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
    """The arguments of the two losses, on the device.

    `targets` are for the rows `classified` of `x`. The other two are for its first rows.
    """

    x: Array | Sparse
    classified: Array | slice
    targets: Array
    ties: Sparse
    weights: Array


def gather(x: NodeInputs, rows: np.ndarray, backend: Backend) -> Array | Sparse:
    """Return some rows as the encoder's input."""
    return backend.csr(x[rows]) if isinstance(x, sp.csr_array) else x[backend.to_device(rows)]


def _normalised(targets: np.ndarray) -> np.ndarray:
    return targets / (targets.sum() + _LEAST_WEIGHT)


class WholeGraph:
    """Every node is in the contrastive loss of every step, and is uploaded once.

    The blocks cost several times more, so they get `size` nodes if there are more than that: up to
    three quarters from those with a target, and the rest from all, for the attention to read.
    """

    def __init__(
        self, x: NodeInputs, supervision: Supervision, backend: Backend, size: int
    ) -> None:
        targets, upload = supervision.targets, backend.to_device
        self.targets, self.backend, self.size = targets, backend, size
        self.labelled = np.flatnonzero(targets.any(axis=1))
        ties = supervision.neighbourhoods.matrix().copy()
        ties.eliminate_zeros()
        self.batch = Batch(
            gather(x, np.arange(len(targets)), backend),
            slice(None),
            upload(_normalised(targets)),
            backend.csr(ties),
            upload(supervision.graph_weights()),
        )

    def draw(self, rng: np.random.Generator) -> Batch:
        if self.size >= len(self.targets):
            return self.batch
        labelled = self.labelled[sample_rows(len(self.labelled), self.size * 3 // 4, rng)]
        rows = np.union1d(labelled, sample_rows(len(self.targets), self.size // 4, rng))
        targets, upload = self.targets[rows], self.backend.to_device
        return replace(self.batch, classified=upload(rows), targets=upload(_normalised(targets)))


class MiniBatches:
    """Half of each batch is drawn by label weight, so that few labels still reach every step.

    Weights undo that bias. Partners are drawn by the strength of their ties, and then count alike.
    """

    def __init__(
        self, x: NodeInputs, supervision: Supervision, backend: Backend, size: int, n_partners: int
    ) -> None:
        self.x, self.supervision, self.backend = x, supervision, backend
        mass = supervision.targets.sum(axis=1, dtype=np.float64) + _LEAST_WEIGHT
        self.total = float(mass.sum())
        self.weights = supervision.graph_weights()
        self.chance = (mass / self.total + 1 / len(mass)) / 2
        self.cumulative = np.cumsum(self.chance)
        # A batch's rows come first, and then the partners of each in turn.
        self.shape, n_ties = (size, n_partners), size * n_partners
        starts = n_partners * np.arange(size + 1)
        places = size + np.arange(n_ties)
        parts = np.ones(n_ties, np.float32), places.astype(np.int32), starts.astype(np.int32)
        self.ties = backend.csr(sp.csr_array(parts, shape=(size, size + n_ties)))

    def draw(self, rng: np.random.Generator) -> Batch:
        near, upload, size = self.supervision.neighbourhoods, self.backend.to_device, self.shape[0]
        rows = self.cumulative[:-1].searchsorted(rng.random(size))
        running = near.ties[rows].cumsum(axis=1)
        draws = rng.random(self.shape, np.float32) * running[:, -1:]
        columns = (running[:, None, :-1] <= draws[:, :, None]).sum(axis=2)
        partners = near.table[rows[:, None], columns].ravel()
        correction = (1 / (size * self.chance[rows])).astype(np.float32)
        return Batch(
            gather(self.x, np.concatenate([rows, partners]), self.backend),
            slice(size),
            upload(self.supervision.targets[rows] * (correction / self.total)[:, None]),
            self.ties,
            upload(self.weights[rows] * correction),
        )
