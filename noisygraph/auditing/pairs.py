"""Features of a pair of nodes: how alike and how close they are, leaving out their own edge."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph import linalg
from noisygraph.backends import Array, Backend, Sparse
from noisygraph.backends.base import entry_rows
from noisygraph.data.features import Features
from noisygraph.data.weights import with_weights
from noisygraph.labels.embedding import FeatureMap, embed_columns

_MOST_FOLLOWED = 128  # neighbours of one node, so that a hub costs no more than that
_PATH_SCALE = 30.0  # brings one path through nodes of common degree to about 1, before the log
_LEAST_AGREEMENT = 0.02  # classes are never so certain that they rule an edge out
_LEAST_SQUARE = 0.1  # keeps the cosine with a sum of no neighbours at 0


@dataclass(frozen=True)
class Nodes:
    """What is known of the nodes. `belief` (n, C) holds their class probabilities."""

    weights: sp.csr_array
    features: Features | None
    feature_map: FeatureMap | None
    belief: ndarray


class PairFeatures:
    """The features of the pairs (i[k], j[k]), whose edge has `weight[k]`, or 0 if there is none.

    They are: the agreement of their classes; the smaller and the larger degree; whether a node has
    no other edge; and three counts of paths. With node features, there are four cosines among the
    embeddings z of the two nodes and the sums a of their other neighbours' embeddings. With sparse
    ones, there is also the cosine of the whole rows, since rare words say most and z loses them.
    """

    def __init__(
        self, nodes: Nodes, i: ndarray, j: ndarray, weight: ndarray, backend: Backend
    ) -> None:
        self.backend, self.i, self.j, self.weight = backend, *map(backend.to_device, (i, j, weight))
        self.dots, self.own_dots, self.words = None, None, None
        if nodes.features is not None and nodes.feature_map is not None:
            self.dots, self.own_dots = _embedding_dots(nodes, i, j, backend)
            if sp.issparse(nodes.feature_map.scaling.apply(nodes.features[:1])):
                words = nodes.feature_map.scaling.apply(nodes.features)
                self.words = backend.csr(words.sorted_indices())  # type: ignore[union-attr]
        self.agreement = _agreement(nodes, self.i, self.j, backend)
        self.degree = backend.to_device(np.diff(nodes.weights.indptr).astype(np.float32))
        self.steps = backend.csr(steps(nodes.weights))

    def __call__(self, which: slice | ndarray) -> Array:
        """Return a row for each feature and a column for each chosen pair, on the device."""
        backend, xp = self.backend, self.backend.xp
        at = which if isinstance(which, slice) else backend.to_device(which)
        i, j, weight = self.i[at], self.j[at], self.weight[at]
        degrees = [xp.log1p(self.degree[end] - (weight > 0)) for end in (i, j)]
        smaller, (common, two, three) = xp.minimum(*degrees), backend.path_counts(self.steps, i, j)
        rows = [xp.log(self.agreement[at] + _LEAST_AGREEMENT), smaller, xp.maximum(*degrees)]
        rows += [xp.log1p(common), xp.log1p(_PATH_SCALE * two), xp.log1p(_PATH_SCALE * three)]
        rows.append((smaller == 0).astype(np.float32))
        if self.dots is not None:
            rows += self._cosines(at, i, j, weight)
        if self.words is not None:
            rows.append(xp.sqrt(xp.maximum(backend.sparse_pair_dots(self.words, i, j), 0)))
        return xp.stack(rows)

    def _cosines(self, at: slice | Array, i: Array, j: Array, w: Array) -> list[Array]:
        """The stored sums include the pair's own edge, so a_j is their row less w z_i."""
        assert self.dots is not None
        assert self.own_dots is not None
        xp = self.backend.xp
        zi_zj, zi_aj, ai_zj, ai_aj = (dots[at] for dots in self.dots)
        zi_zi, zi_ai, ai_ai = (dots[i] for dots in self.own_dots)
        zj_zj, zj_aj, aj_aj = (dots[j] for dots in self.own_dots)
        length_j = xp.sqrt(abs(aj_aj - 2 * w * zi_aj + w * w * zi_zi) + _LEAST_SQUARE)
        length_i = xp.sqrt(abs(ai_ai - 2 * w * ai_zj + w * w * zj_zj) + _LEAST_SQUARE)
        across = (zi_aj - w * zi_zi) / length_j, (ai_zj - w * zj_zj) / length_i
        around = (ai_aj - w * (zi_ai + zj_aj) + w * w * zi_zj) / (length_i * length_j)
        return [zi_zj, xp.minimum(*across), xp.maximum(*across), around]


def steps(weights: sp.csr_array) -> sp.csr_array:
    """Return the steps that a path may take. A step to a node weighs 1 / sqrt(its degree)."""
    degree = np.diff(weights.indptr)
    scale = np.maximum(degree, 1).astype(np.float32) ** -0.5
    matrix = with_weights(weights, scale[weights.indices])
    if degree.max() > _MOST_FOLLOWED:  # Only every so many of a hub's edges are followed.
        rows, matrix = entry_rows(weights), matrix.copy()
        place = np.arange(weights.nnz, dtype=weights.indptr.dtype) - weights.indptr[rows]
        matrix.data *= place % (1 + degree // (_MOST_FOLLOWED + 1))[rows] == 0
        matrix.eliminate_zeros()
    return matrix


def _agreement(nodes: Nodes, i: Array, j: Array, backend: Backend) -> Array:
    """Return how much more often than by chance the classes of each pair are joined."""
    belief = backend.to_device(nodes.belief.astype(np.float32, copy=False))
    linked = backend.to_host(belief.T @ linalg.spmm(nodes.weights, belief, backend=backend))
    sizes = backend.to_host(backend.column_sums(belief)) / len(belief)
    affinity = (linked + 1) / (np.outer(sizes, sizes) * linked.sum() + 1)
    return backend.pair_dots(belief, i, j, belief @ backend.to_device(affinity))


def _embedding_dots(
    nodes: Nodes, i: ndarray, j: ndarray, backend: Backend
) -> tuple[list[Array], list[Array]]:
    """Return the dot products of z and of a = weights @ z: across each pair, and at each node."""
    assert nodes.features is not None
    z = embed_columns(nodes.feature_map, nodes.features, backend)
    totals = z.sum(_dots, nodes.weights, i, j)
    return totals[:4], totals[4:]


def _dots(backend: Backend, z: Array, weights: Sparse, i: Array, j: Array) -> list[Array]:
    a = linalg.spmm(weights, z, backend=backend)
    each = backend.xp.arange(len(z), dtype=i.dtype)
    across = [backend.pair_dots(x, i, j, y) for x in (z, a) for y in (z, a)]
    return across + [backend.pair_dots(x, each, each, y) for x, y in ((z, z), (z, a), (a, a))]
