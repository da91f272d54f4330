"""Numbers that say how alike and how close two nodes are, leaving out any edge between them."""

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.jit import exact_kernel
from noisygraph.backends.memory import blocks
from noisygraph.data.features import Features
from noisygraph.stacking.embedding import FeatureMap

_MOST_FOLLOWED = 128  # neighbours of one node, so that a hub costs no more than that


class Clues:
    """`belief` (n, C) holds class probabilities."""

    def __init__(
        self,
        weights: sp.csr_array,
        features: Features | None,
        feature_map: FeatureMap | None,
        belief: ndarray,
    ) -> None:
        self.weights, self.n, self.degree = weights, len(belief), np.diff(weights.indptr)
        belief = belief.astype(np.float32)
        linked, sizes = belief.T @ HOST.spmm(weights, belief), belief.sum(axis=0) / self.n
        affinity = (linked + 1) / (np.outer(sizes, sizes) * linked.sum() + 1)
        self.classes = np.vstack([belief, belief @ affinity])
        self.profiles: ndarray | None = None
        self.words: sp.csr_array | None = None
        if features is not None and feature_map is not None:
            z = feature_map.apply(features, HOST)
            self.profiles = np.vstack([z, HOST.spmm(weights, z)])  # each node, then its neighbours
            if feature_map.scaling.rarity is not None:
                self.words = feature_map.scaling.apply(features)

    def of(self, i: ndarray, j: ndarray, weight: ndarray) -> ndarray:
        """Return a row for each pair, whose edge has `weight` or 0. It is fastest with i sorted."""
        matrix, paths = self.weights, np.empty((len(i), 3), np.float32)
        _count_paths(matrix.indptr, matrix.indices, i, j, paths)
        degrees = np.sort([np.log1p(self.degree[end] - (weight > 0)) for end in (i, j)], axis=0)
        agreement = np.log(HOST.pair_dots(self.classes, i, j + self.n) + 0.02)
        columns = [agreement, *degrees, *np.log1p(paths.T * [[1], [30], [30]]), degrees[0] == 0]
        if self.profiles is not None:
            columns += self._cosines(self.profiles, i, j, weight)
        if self.words is not None:  # Rare words, which the reduced features lose, say the most.
            words, parts = self.words, blocks(len(i), self.words.nnz // self.n)
            shared = [(words[i[part]] * words[j[part]]).sum(axis=1) for part in parts]
            columns.append(np.sqrt(np.concatenate([[], *shared]).clip(0)))
        return np.array(columns, np.float32).T

    def _cosines(self, x: ndarray, i: ndarray, j: ndarray, w: ndarray) -> list[ndarray]:
        """Compare z_i and z_j with each other, and with their other neighbours' sums a_i, a_j."""
        around_i, around_j = i + self.n, j + self.n

        def dots(a: ndarray, b: ndarray) -> ndarray:
            return HOST.pair_dots(x, a, b)

        zz, ii, jj, ia, ja = (
            dots(i, j),
            dots(i, i),
            dots(j, j),
            dots(i, around_j),
            dots(j, around_i),
        )
        # The stored sums include the pair's own edge: a_j is their row less w z_i.
        length_j = np.sqrt(np.abs(dots(around_j, around_j) - 2 * w * ia + w * w * ii) + 0.1)
        length_i = np.sqrt(np.abs(dots(around_i, around_i) - 2 * w * ja + w * w * jj) + 0.1)
        aa = dots(around_i, around_j) - w * (dots(i, around_i) + dots(j, around_j)) + w * w * zz
        across = np.sort([(ia - w * ii) / length_j, (ja - w * jj) / length_i], axis=0)
        return [zz, *across, aa / (length_i * length_j)]


@exact_kernel
def _count_paths(indptr: ndarray, indices: ndarray, i: ndarray, j: ndarray, out: ndarray) -> None:
    """Fill `out` with each pair's paths of 2 steps, and those of 2 and 3 steps weighted down.

    A path's weight is 1 / degree for the middle of 2 steps, and 1 / sqrt(degree) for each of the
    middles of 3. Paths along the pair's own edge do not count.
    """
    one, two = np.zeros(len(indptr), np.float32), np.zeros(len(indptr), np.float32)
    for k in range(len(i)):
        if k == 0 or i[k] != i[k - 1]:
            if k > 0:
                _mark(indptr, indices, i[k - 1], 0.0, one, two)
            _mark(indptr, indices, i[k], 1.0, one, two)
        common, short, long = 0.0, 0.0, 0.0
        for e in _followed(indptr, j[k]):
            v = indices[e]
            if v != i[k]:
                common += one[v] > 0
                short += one[v] ** 2
                through = two[v] - one[j[k]]
                if through > 1e-4:
                    long += through / np.sqrt(indptr[v + 1] - indptr[v])
        out[k, 0], out[k, 1], out[k, 2] = common, short, long


@exact_kernel
def _mark(indptr: ndarray, indices: ndarray, i: int, on: float, one: ndarray, two: ndarray) -> None:
    """Write the weights of paths of one and two steps from i, or with `on` = 0, wipe them."""
    for e in _followed(indptr, i):
        u = indices[e]
        one[u] = on / np.sqrt(indptr[u + 1] - indptr[u])
        for f in _followed(indptr, u):
            two[indices[f]] = on * (two[indices[f]] + one[u])


@exact_kernel
def _followed(indptr: ndarray, i: int) -> range:
    return range(indptr[i], indptr[i + 1], 1 + (indptr[i + 1] - indptr[i]) // (_MOST_FOLLOWED + 1))
