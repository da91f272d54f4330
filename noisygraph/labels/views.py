"""Four views of each node, side by side: itself, its neighbours, two hops, and ten.

Smoothing treats each column of the embedding alone, and all that follows treats each row alone.
So the embedding is smoothed in blocks of columns, and the views are kept in blocks of rows. An
executor decides where the blocks lie. A small graph has one of each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph import linalg
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.executors import Block, Executor, executor_of
from noisygraph.backends.memory import blocks, sample_rows
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.weights import with_weights
from noisygraph.labels.embedding import (
    WIDTH,
    FeatureMap,
    Structure,
    embed_columns,
)
from noisygraph.labels.relations import Relations
from noisygraph.storage.schema import record

# Given the edge weights, returns further views: host arrays (n, k) with rows of length near 1.
Extra: TypeAlias = Callable[[sp.csr_array], Sequence[np.ndarray]]

# For each view: the most directions kept, and its prior relevance. The labels then adjust that.
_WIDTHS = 128, 48, 80, 112
_RELEVANCE = 0.3, 0.05, 0.5, 1.0
_EXTRA_RELEVANCE = 0.3  # as for a node's own view
_BANDS = 16, 64  # where a view's directions, strongest first, are cut into groups
_SAMPLE = 30_000  # nodes, which is plenty for the principal axes of 200 columns
_RELATION_COLUMNS = 96  # shared among the relations, for their neighbours' own views


@record("projection")
@dataclass(frozen=True)
class Projection:
    """Takes a view v to unit_rows(v - centre) axes - offset, whose columns are uncorrelated."""

    centre: np.ndarray
    axes: np.ndarray
    offset: np.ndarray

    @classmethod
    def fit(cls, sample: Array, width: int, backend: Backend) -> Projection:
        centre = backend.column_sums(sample) / len(sample)
        unit = backend.unit_rows(sample - centre)
        mean = backend.column_sums(unit) / len(unit)
        axes = linalg.principal_axes(unit - mean, backend=backend)[1]
        axes = backend.to_host(axes)[:, :width].copy()
        return cls(backend.to_host(centre), axes, backend.to_host(mean) @ axes)

    def apply(self, view: Array, backend: Backend) -> Array:
        unit = backend.unit_rows(view - backend.to_device(self.centre))
        projected = unit @ backend.to_device(self.axes)
        projected -= backend.to_device(self.offset)
        return projected


@record("diffusion")
@dataclass(frozen=True)
class Diffusion:
    """The walk behind the last two views: one is its step `hops`, and the other its PageRank.

    An edge counts by the cosine of its ends, but at least by `least_similarity`, so that one
    between unlike nodes is weak and not gone.
    """

    hops: int = 2
    steps: int = 10
    restart: float = 0.1
    least_similarity: float = 0.01


@record("view model")
@dataclass(frozen=True)
class ViewModel:
    """All that turns a graph into views. It has a `feature_map`, or else a `structure`."""

    relations: Relations
    feature_map: FeatureMap | None
    structure: Structure | None
    projections: list[Projection]
    diffusion: Diffusion

    def apply(
        self,
        graph: Graph,
        features: Features | None,
        seen: np.ndarray,
        backend: Backend,
        extra: Extra | None = None,
    ) -> Views:
        """Return the views of a graph whose node i was row `seen[i]` of the fit, or -1."""
        self.relations.check(graph)
        weights = self.relations.weights(graph)
        if self.structure is not None:
            features = backend.to_host(self.structure.extend(seen, weights, backend))
        return _make_views(self, graph, weights, features, backend, None, extra)


@dataclass(frozen=True)
class Views:
    """A matrix (n, width) in blocks of rows, with the `model` and edge `weights` that made it.

    `columns` says where each view lies: the four, then the extra ones, then those of the relations.
    """

    model: ViewModel
    weights: sp.csr_array
    columns: list[slice]
    executor: Executor
    runs: list[slice]
    blocks: list[Block]

    @property
    def width(self) -> int:
        return self.columns[-1].stop

    def take(self, rows: np.ndarray, backend: Backend) -> Array:
        """Return some nodes' rows, on the device. Each call visits every block that they touch."""
        places, parts = self._parts(rows, len(rows))
        if len(parts) == 1:
            return next(self.executor.fetch(parts))
        taken = backend.xp.empty((len(rows), self.width), np.float32)
        for place, part in zip(places, self.executor.fetch(parts), strict=True):
            taken[backend.to_device(place)] = part
        return taken

    def times(self, rows: np.ndarray, maps: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the product of any number of `rows` with `maps` (width, k), on the host."""
        product, right = np.empty((len(rows), maps.shape[1]), np.float32), self.executor.share(maps)
        places, parts = self._parts(rows, sum(maps.shape), 2**22)
        results = self.executor.run(_times, ((part, right) for part in parts))
        for place, result in zip(places, results, strict=True):
            product[place] = result
        return product

    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's group, and each group's prior relevance.

        Each of the four views has a group for each band, and each further view is one group.
        """
        n_bands, n_views = len(_BANDS) + 1, len(_WIDTHS)
        widths = [part.stop - part.start for part in self.columns]
        groups = [
            view * n_bands + np.searchsorted(_BANDS, np.arange(width), side="right")
            for view, width in enumerate(widths[:n_views])
        ]
        further = np.arange(len(widths) - n_views)
        groups.append(np.repeat(n_views * n_bands + further, widths[n_views:]))
        relevance = np.outer(_RELEVANCE, 0.5 ** np.arange(n_bands))
        return np.concatenate(groups), np.append(relevance, np.full(len(further), _EXTRA_RELEVANCE))

    def _parts(
        self, rows: np.ndarray, row_size: int, limit: int | None = None
    ) -> tuple[list[np.ndarray], list[Block]]:
        """Group the positions in `rows` by block, and return each group's part of its block."""
        homes = rows // self.runs[0].stop  # All runs but the last are as long as the first.
        order, counts = np.argsort(homes, kind="stable"), np.bincount(homes)
        places, parts, ends = [], [], np.cumsum(counts)
        for k in np.flatnonzero(counts):
            group = order[ends[k] - counts[k] : ends[k]]
            for piece in blocks(len(group), row_size, limit or row_size * len(group)):
                places.append(group[piece])
                local = rows[group[piece]] - self.runs[k].start
                parts.append(self.executor.part(self.blocks[k], local))
        return places, parts


def fit_views(
    graph: Graph,
    features: Features | None,
    codes: np.ndarray,
    n_classes: int,
    backend: Backend,
    rng: np.random.Generator,
    extra: Extra | None = None,
) -> Views:
    """Fit a `ViewModel`, and return the graph's views. The labels only weigh the types of edge."""
    feature_map, structure, embed = None, None, None
    if features is not None:
        feature_map = FeatureMap.fit(features, backend, rng)
        embed = partial(feature_map.rows, features, backend)
    relations = Relations.fit(graph, codes, n_classes, embed)
    weights = relations.weights(graph)
    if features is None:
        structure = Structure.fit(weights, backend, rng)
        features = structure.embedding
    elif feature_map is not None:
        feature_map = feature_map.along_edges(features, weights, backend)
    model = ViewModel(relations, feature_map, structure, [], Diffusion())
    return _make_views(model, graph, weights, features, backend, rng, extra)


def memory_needed(graph: Graph, features: Features | None) -> float:
    """Estimate the peak bytes of making the views, beyond the inputs. Their blocks can spill."""
    n, n_columns = graph.n_nodes, 0 if features is None else features.shape[1]
    return (
        n * (5 * 4 * 4 + 512 * (features is None))  # five blocks of four columns, and a structure
        + graph.n_edges * (60 + 140 * (graph.directed or graph.types is not None))  # operators
        + n_columns * 12 * WIDTH  # the search for principal axes
    )


def _make_views(
    model: ViewModel,
    graph: Graph,
    weights: sp.csr_array,
    features: Features | None,
    backend: Backend,
    rng: np.random.Generator | None,
    extra: Extra | None,
) -> Views:
    """With `rng`, fit the projections on the way. Without a feature map, `features` is z."""
    assert features is not None
    n, executor = weights.shape[0], executor_of(backend)
    n_bytes = 4 * n * (model.feature_map.width if model.feature_map else features.shape[1])
    rows = [np.arange(1) if rng is None else sample_rows(n, _SAMPLE, rng) for _ in _WIDTHS]
    z = embed_columns(model.feature_map, features, executor)
    smoothed, samples = _smooth(weights, model.diffusion, z, rows, n_bytes, executor)
    del z
    if rng is not None:
        projections = [
            Projection.fit(_side_by_side(backend, list(executor.fetch(parts))), width, backend)
            for parts, width in zip(samples, _WIDTHS, strict=True)
        ]
        model = replace(model, projections=projections)
    del samples

    further = [] if extra is None else list(extra(weights))
    if count := model.relations.n_described:
        own, k = model.projections[0], _RELATION_COLUMNS // count
        leading = Projection(own.centre, own.axes[:, :k], own.offset[:k])
        own_rows = executor.tiles(smoothed[0], executor.row_blocks(n, len(own.centre)))
        profiles = executor.run(_profile, ((leading, parts) for parts in own_rows))
        further += model.relations.columns(graph, np.vstack(list(profiles)))

    widths = [p.axes.shape[1] for p in model.projections] + [x.shape[1] for x in further]
    columns = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
    runs = executor.row_blocks(n, sum(widths))
    sent = executor.send(model.projections)
    tiles = [executor.tiles(smoothed.pop(0), runs) for _ in _WIDTHS]
    jobs = (
        (
            sent,
            [view.pop(0) for view in tiles],
            [executor.share(np.asarray(x[run], np.float32)) for x in further],
        )
        for run in runs
    )
    (kept,) = executor.keep(_project, jobs, 4 * n * sum(widths))
    return Views(model, weights, columns, executor, runs, kept)


def _smooth(
    weights: sp.csr_array,
    walk: Diffusion,
    z: list[Block],
    rows: list[np.ndarray],
    n_bytes: int,
    executor: Executor,
) -> tuple[list[list[Block]], list[list[Block]]]:
    """Return the four views before their projection, as blocks of columns, and their `rows`.

    Those rows are picked while a block is at hand, which spares reading it from disk again.
    """
    picks = [executor.share(some) for some in rows]
    degree = weights.sum(axis=1)[:, None]
    shared = [executor.share(weights), executor.share(degree)]
    # Every edge counts in full here, for graphs whose edges join unlike nodes.
    jobs = ((*shared, block, picks[:2]) for block in z)
    one, *first = executor.keep(_average, jobs, n_bytes, count=3)
    # Here each weight is multiplied by the cosine of the edge's lightly smoothed ends.
    dots, squares = np.zeros(weights.nnz, np.float32), np.full(len(degree), 1e-20, np.float32)
    for parts in executor.run(_edge_dots, ((*shared, block) for block in z)):
        dots += parts.pop(0)
        squares += parts.pop()
    similar = linalg.scale(with_weights(weights, dots), squares**-0.5, squares**-0.5)
    del shared, dots
    np.maximum(similar.data, walk.least_similarity, out=similar.data)
    similar.data *= weights.data
    operator = executor.share(linalg.normalise(similar, loops=True))
    del similar
    jobs = ((operator, walk, block, picks[2:]) for block in z)
    two, ten, *last = executor.keep(_diffuse, jobs, 2 * n_bytes, count=4)
    return [z, one, two, ten], first + last


def _side_by_side(backend: Backend, parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else backend.xp.concatenate(parts, axis=1)


# The tasks, which may run on another machine.


def _average(
    backend: Backend, weights: Sparse, degree: Array, z: Array, rows: list[Array]
) -> Iterator[Array]:
    total = linalg.spmm(weights, z, backend=backend)
    total /= backend.xp.maximum(degree, 1e-30)
    yield from (total, z[rows[0]], total[rows[1]])


def _edge_dots(backend: Backend, weights: Sparse, degree: Array, z: Array) -> list[np.ndarray]:
    """Return the dot products of the rows of z + S z (S smooths): along edges, and alone."""
    scale = (degree + 1) ** -0.5
    ends = linalg.spmm(weights, scale * z, backend=backend)
    ends *= scale
    ends += (1 + scale * scale) * z
    dots = backend.to_host(linalg.sddmm(weights, ends, backend=backend))
    ends *= ends
    return [dots, backend.to_host(backend.row_sums(ends))]


def _diffuse(
    backend: Backend, operator: Sparse, walk: Diffusion, z: Array, rows: list[Array]
) -> Iterator[Array]:
    """The walk's first steps are taken one by one, and its PageRank goes on from the last."""
    two, ten, staying = z, backend.xp.zeros_like(z), 1.0
    for _ in range(walk.hops):
        backend.add_scaled(staying * walk.restart, two, ten)
        two, staying = linalg.spmm(operator, two, backend=backend), staying * (1 - walk.restart)
    rest = linalg.propagate(operator, two, walk.restart, walk.steps - walk.hops, backend=backend)
    backend.add_scaled(staying, rest, ten)
    del rest
    yield from (two, ten, two[rows[0]], ten[rows[1]])


def _profile(backend: Backend, projection: Projection, parts: list[Array]) -> np.ndarray:
    return backend.to_host(projection.apply(_side_by_side(backend, parts), backend))


def _project(
    backend: Backend,
    projections: list[Projection],
    views: list[list[Array]],
    further: list[Array],
) -> Iterator[Array]:
    parts = [
        projection.apply(_side_by_side(backend, view), backend)
        for projection, view in zip(projections, views, strict=True)
    ]
    yield _side_by_side(backend, parts + further)


def _times(backend: Backend, rows: Array, maps: Array) -> np.ndarray:
    return backend.to_host(rows @ maps)
