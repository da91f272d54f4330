"""Four views of each node, side by side: itself, its neighbours, two hops, and its PageRank.

Smoothing treats each column of the embedding alone, and all that follows treats each row alone.
So the embedding is smoothed in blocks of columns, and the views are kept in blocks of rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph import linalg
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.blocked import Columns, Rows, side_by_side
from noisygraph.backends.memory import sample_rows
from noisygraph.data.features import Features
from noisygraph.data.graph import Graph
from noisygraph.data.surroundings import WALK_STEPS
from noisygraph.data.weights import with_weights
from noisygraph.labels.degrees import Degrees
from noisygraph.labels.embedding import WIDTH, FeatureMap, Structure, embed_columns
from noisygraph.labels.relations import Relations
from noisygraph.storage.schema import record

OWN, NEIGHBOURS, TWO_HOPS, PAGERANK = range(4)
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

    @property
    def width(self) -> int:
        return len(self.offset)

    def leading(self, width: int) -> Projection:
        return Projection(self.centre, self.axes[:, :width], self.offset[:width])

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
    steps: int = WALK_STEPS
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
        degrees: Degrees | None,
        backend: Backend,
    ) -> Views:
        """Return the views of a graph whose node i was row `seen[i]` of the fit, or -1."""
        self.relations.check(graph)
        weights = self.relations.weights(graph)
        if self.structure is not None:
            features = backend.to_host(self.structure.extend(seen, weights, backend))
        return _make_views(self, graph, weights, features, degrees, backend, None)


@dataclass(frozen=True)
class Views:
    """The `matrix` (n, width) of all views, with the `model` and edge `weights` that made it.

    `columns` says where each view lies: the four, then the degrees, then those of the relations.
    """

    model: ViewModel
    weights: sp.csr_array
    columns: list[slice]
    matrix: Rows

    @property
    def width(self) -> int:
        return self.matrix.width

    def groups(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's group, and each group's prior relevance.

        Each of the four views has a group for each band, and each further view is one group.
        """
        n_bands = len(_BANDS) + 1
        n_views = len(_WIDTHS)
        widths = [part.stop - part.start for part in self.columns]
        groups = [
            view * n_bands + np.searchsorted(_BANDS, np.arange(width), side="right")
            for view, width in enumerate(widths[:n_views])
        ]
        further = np.arange(len(widths) - n_views)
        groups.append(np.repeat(n_views * n_bands + further, widths[n_views:]))
        relevance = np.outer(_RELEVANCE, 0.5 ** np.arange(n_bands))
        return np.concatenate(groups), np.append(relevance, np.full(len(further), _EXTRA_RELEVANCE))


def fit_views(
    graph: Graph,
    features: Features | None,
    codes: np.ndarray,
    n_classes: int,
    degrees: Degrees | None,
    backend: Backend,
    rng: np.random.Generator,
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
    return _make_views(model, graph, weights, features, degrees, backend, rng)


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
    degrees: Degrees | None,
    backend: Backend,
    rng: np.random.Generator | None,
) -> Views:
    """With `rng`, fit the projections on the way. Without a feature map, `features` is z."""
    assert features is not None
    n = weights.shape[0]
    z = embed_columns(model.feature_map, features, backend)
    views: list[Any] = [z, *_smooth(z, weights, model.diffusion)]
    del z
    if rng is not None:
        projections = [
            Projection.fit(view.take(sample_rows(n, _SAMPLE, rng)), width, backend)
            for view, width in zip(views, _WIDTHS, strict=True)
        ]
        model = replace(model, projections=projections)

    further = [] if degrees is None else [degrees.view(weights)]
    if count := model.relations.n_described:
        leading = model.projections[OWN].leading(_RELATION_COLUMNS // count)
        profiles = Rows.from_columns(_project, views[:1], leading.width, [leading])
        further += model.relations.columns(graph, backend.to_host(profiles.take(np.arange(n))))

    widths = [projection.width for projection in model.projections] + [x.shape[1] for x in further]
    columns = [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
    views += further
    matrix = Rows.from_columns(_project, views, sum(widths), model.projections)
    return Views(model, weights, columns, matrix)


def _smooth(z: Columns, weights: sp.csr_array, walk: Diffusion) -> list[Columns]:
    """Return the neighbours' mean of z, and the two views of a walk that prefers like nodes."""
    degree = weights.sum(axis=1)[:, None]
    # Every edge counts in full here, for graphs whose edges join unlike nodes.
    mean = z.map(_neighbour_mean, weights, degree)
    # Here each weight is multiplied by the cosine of the edge's lightly smoothed ends.
    dots, squares = z.sum(_edge_dots, weights, degree)
    inverse_lengths = (squares + 1e-20) ** -0.5
    similar = linalg.scale(with_weights(weights, dots), inverse_lengths, inverse_lengths)
    del dots
    np.maximum(similar.data, walk.least_similarity, out=similar.data)
    similar.data *= weights.data
    similar = linalg.normalise(similar, loops=True)
    return mean + z.map(_diffuse, similar, walk, n_results=2)


def _neighbour_mean(backend: Backend, z: Array, weights: Sparse, degree: Array) -> Array:
    total = linalg.spmm(weights, z, backend=backend)
    total /= backend.xp.maximum(degree, 1e-30)
    return total


def _edge_dots(backend: Backend, z: Array, weights: Sparse, degree: Array) -> list[np.ndarray]:
    """Return the dot products of the rows of z + S z (S smooths): along edges, and alone."""
    scale = (degree + 1) ** -0.5
    ends = linalg.spmm(weights, scale * z, backend=backend)
    ends *= scale
    ends += (1 + scale * scale) * z
    dots = backend.to_host(linalg.sddmm(weights, ends, backend=backend))
    ends *= ends
    return [dots, backend.to_host(backend.row_sums(ends))]


def _diffuse(backend: Backend, z: Array, operator: Sparse, walk: Diffusion) -> tuple[Array, Array]:
    """Return S^hops z, and the PageRank of z, which goes on from that step."""
    step, pagerank, staying = z, backend.xp.zeros_like(z), 1.0
    for _ in range(walk.hops):
        backend.add_scaled(staying * walk.restart, step, pagerank)
        step = linalg.spmm(operator, step, backend=backend)
        staying *= 1 - walk.restart
    rest = linalg.propagate(operator, step, walk.restart, walk.steps - walk.hops, backend=backend)
    backend.add_scaled(staying, rest, pagerank)
    return step, pagerank


def _project(backend: Backend, views: list[Array], projections: list[Projection]) -> Array:
    """Project the first views, and put them beside the further ones."""
    first = [p.apply(view, backend) for p, view in zip(projections, views, strict=False)]
    return side_by_side(backend, first + views[len(first) :])
