"""Four views of each node, side by side: itself, its neighbours, two hops, and ten."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Array, Backend
from noisygraph.backends.base import entry_rows, with_weights
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.stacking.embedding import principal_axes
from noisygraph.stacking.propagation import pagerank, smoother
from noisygraph.storage.schema import record

# For each view: the most directions kept, and its prior relevance.
_WIDTHS = 128, 48, 80, 112
_RELEVANCE = 0.3, 0.05, 0.5, 1.0
_BANDS = 16, 64  # where a view's directions, strongest first, are cut into groups
_SAMPLE = 30_000
_LEAST_TRUST = 0.01


@record("projection")
@dataclass(frozen=True)
class Projection:
    """Takes a view v to unit_rows(v - centre) axes - offset, whose columns are uncorrelated."""

    centre: np.ndarray
    axes: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, sample: Array, width: int, backend: Backend) -> Projection:
        centre = sample.mean(axis=0)
        unit = backend.unit_rows(sample - centre)
        mean = unit.mean(axis=0)
        axes = principal_axes(unit - mean, backend)[1][:, :width].astype(np.float32, order="C")
        return cls(backend.to_host(centre), axes, backend.to_host(mean) @ axes)

    def apply(self, view: Array, backend: Backend) -> Array:
        unit = backend.unit_rows(view - backend.to_device(self.centre))
        projected = unit @ backend.to_device(self.axes)
        projected -= backend.to_device(self.offset)
        return projected


@dataclass(frozen=True)
class Views:
    """The views as columns of one device `matrix`, and the projection that made each."""

    matrix: Array
    projections: list[Projection]

    def take(self, rows: np.ndarray, backend: Backend) -> Array:
        """Return some nodes' rows, on the device."""
        return self.matrix[backend.to_device(rows)]

    def times(self, rows: np.ndarray, maps: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the product of any number of sorted `rows` with `maps` (D, k), on the host."""
        product, right = np.empty((len(rows), maps.shape[1]), np.float32), backend.to_device(maps)
        for part in blocks(len(rows), sum(maps.shape)):
            product[part] = backend.to_host(self.take(rows[part], backend) @ right)
        return product

    @property
    def columns(self) -> list[slice]:
        """Where each view lies in `matrix`."""
        return _columns([projection.axes.shape[1] for projection in self.projections])

    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's group, one for each band of each view, and each group's prior."""
        n_bands = len(_BANDS) + 1
        groups = [
            view * n_bands
            + np.searchsorted(_BANDS, np.arange(part.stop - part.start), side="right")
            for view, part in enumerate(self.columns)
        ]
        return np.concatenate(groups), np.outer(_RELEVANCE, 0.5 ** np.arange(n_bands)).ravel()


def make_views(
    weights: sp.csr_array,
    z: Array,
    backend: Backend,
    source: list[Projection] | np.random.Generator,
) -> Views:
    """Smooth z over the graph. `source` is a fit's projections, or a generator to fit new ones."""
    n, d = z.shape
    trusted = smoother(_weigh_by_similarity(weights, z, backend))
    columns = _columns([min(width, d) for width in _WIDTHS])
    matrix = backend.xp.empty((n, columns[-1].stop), np.float32)
    projections = []
    for k, view in enumerate(_smooth(weights, trusted, z, backend)):
        if isinstance(source, list):
            projections.append(source[k])
        else:
            rows = backend.to_device(sample_rows(n, _SAMPLE, source))
            projections.append(Projection.fit(view[rows], _WIDTHS[k], backend))
        matrix[:, columns[k]] = projections[k].apply(view, backend)
    return Views(matrix, projections)


def _columns(widths: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def _weigh_by_similarity(weights: sp.csr_array, z: Array, backend: Backend) -> sp.csr_array:
    """Multiply each weight by the cosine of the edge's lightly smoothed ends."""
    ends = backend.spmm(backend.csr(smoother(weights)), z)
    ends += z
    i, j = backend.to_device(entry_rows(weights)), backend.to_device(weights.indices)
    cosine = backend.to_host(backend.pair_dots(backend.unit_rows(ends), i, j))
    return with_weights(weights, weights.data * np.maximum(cosine, _LEAST_TRUST))


def _smooth(
    weights: sp.csr_array, trusted: sp.csr_array, z: Array, backend: Backend
) -> Iterator[Array]:
    yield z
    # Every edge counts in full here, for graphs whose edges join unlike nodes.
    mean = with_weights(weights, weights.data / weights.sum(axis=1)[entry_rows(weights)])
    yield backend.spmm(backend.csr(mean), z)
    yield from reversed(pagerank(backend.csr(trusted), z, backend, keep=2))
