"""How far to trust each type and direction of edge, and what a node's edges of each kind say.

Trust is a regression slope. Let y_i be node i's label as a centred indicator, or 0 without one.
Along an edge, node j tells node i

    m_ij = y_j + (sum over j's other neighbours k of w_jk y_k) / sqrt(sum of their w_jk^2 + 1),

which holds nothing of i's own label. What i's features leave unexplained of y_i is regressed on
m_ij, over the edges of one relation. The slope is near 0 if they are random pairs, and grows as
they join like with like. Noise in the labels shrinks all slopes alike, so only their ratios are
used. The weights w follow the trust, round by round.

Few labels cannot settle a slope. The features then help: edges whose ends are no more alike than
random pairs are presumed useless, until the labels show otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy import ndarray

from noisygraph import linalg
from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks, private_rng, sample_rows
from noisygraph.data.edge_list import EdgeList, symmetric_matrix
from noisygraph.data.graph import Graph
from noisygraph.data.weights import HEAVY, relative, relative_weights, with_weights
from noisygraph.storage.schema import record

Embed: TypeAlias = Callable[[ndarray], ndarray]  # gives the feature embedding z of some rows

_ROUNDS = 3  # of weighing and fitting again; a fourth changes nothing
_SAMPLE = 40_000  # labels, and edges whose ends' features are compared
_PENALTY = 2.0  # of the ridge regression on unit rows z: as much as two labels weigh
# Edges that were made from the features have far more alike ends than useful ones need. So any
# type with this share of the best type's similarity has the full prior chance of being useful.
_ALIKE_ENOUGH = 0.25
_USEFUL = 0.5  # that chance
_LEAST_TRUST = 1e-3  # so that a node with nothing but such edges still has neighbours
_MOST_DESCRIBED = 10  # relations with columns; the smallest types share the last, by direction


@record("relations")
@dataclass(frozen=True)
class Relations:
    """A relation is a type of edge, seen from its source or its target if the graph is directed.

    `n_edges` has an entry for each of `types`, and `trust` a row: out and in, or one number for
    both. `centre` and `spread` standardise the degree columns. A plain graph has no types.
    """

    types: list[Any]
    n_edges: ndarray
    trust: ndarray
    centre: ndarray
    spread: ndarray
    heavy: float | None

    @classmethod
    def plain(cls, heavy: float | None = HEAVY) -> Relations:
        """Return the relations of a graph with no types and no direction."""
        return cls([], np.zeros(0, np.int64), np.ones((0, 1)), np.zeros(0), np.ones(0), heavy)

    @classmethod
    def fit(
        cls, graph: Graph, codes: ndarray, n_classes: int, embed: Embed | None = None
    ) -> Relations:
        """Learn from noisy labels, whose `codes` are -1 where there is none."""
        if (graph.types is None and not graph.directed) or not graph.n_edges:
            return cls.plain()
        names, edges = _names(graph), graph.typed_edges()
        counts = np.bincount(edges.types, minlength=len(names))
        types = [name for name, count in zip(names, counts, strict=True) if count]
        even = np.ones((len(types), 1 + graph.directed))
        fitted = replace(cls.plain(), types=types, n_edges=counts[counts > 0], trust=even)
        if even.size == 1:
            return fitted
        prior = np.full(even.shape, _USEFUL)
        if embed is not None and len(types) > 1:
            alike = _trust(*_similarities(fitted._edges(graph), graph.n_nodes, embed), _USEFUL)
            prior *= np.minimum(alike / _ALIKE_ENOUGH, 1)[:, None]
        fitted = replace(fitted, trust=prior / prior.max())
        targets = _Targets(codes, n_classes, embed)
        ends = fitted._ends(graph)
        ends = ends.select(targets.place[ends.sources] >= 0)
        for _ in range(_ROUNDS):
            slopes = _slopes(ends, fitted.weights(graph), targets, even.size)
            fitted = replace(fitted, trust=_trust(*slopes, prior.ravel()).reshape(even.shape))
        columns = fitted._degree_columns(graph)
        return replace(fitted, centre=columns.mean(axis=0), spread=columns.std(axis=0) + 1e-2)

    def weights(self, graph: Graph) -> sp.csr_array:
        """Return the symmetric float32 matrix, with the pattern of `graph.adjacency`, to smooth on.

        An edge weighs its trust times its weight over the median of its type. A type that the fit
        never saw gets the mean trust.
        """
        if len(self.types) < 2 or graph.types is None:
            return relative_weights(graph, self.heavy)
        edges, trust = self._edges(graph), self.trust.mean(axis=1)
        mass = self.n_edges * trust
        # The edges that matter should weigh about 1, as the loops of the smoothers do.
        trust = np.append(trust, mass.sum() / self.n_edges.sum()) * mass.sum() / (mass @ trust)
        weights = edges.weights * trust[edges.types]
        merged = symmetric_matrix(*edges[:2], weights, graph.n_nodes, graph.repeats)
        return with_weights(graph.adjacency, merged.data)

    def columns(self, graph: Graph, profile: ndarray) -> list[ndarray]:
        """Return blocks of columns that tell the relations apart; none if there is only one.

        The first holds each node's log degree in each relation, and its means over one and two
        hops. The second holds the mean of `profile` (n, k) over its neighbours in each relation.
        """
        if not len(self.centre):
            return []
        degrees = (self._degree_columns(graph) - self.centre) / self.spread
        degrees = np.arcsinh(degrees, dtype=np.float32) / np.float32(np.sqrt(len(self.centre)))
        means = [
            linalg.spmm(linalg.normalise(matrix, "rows"), profile)
            for matrix in self.matrices(graph)
        ]
        return [degrees, np.hstack(means)]

    @property
    def n_described(self) -> int:
        """How many relations have columns."""
        return min(self.trust.size, _MOST_DESCRIBED) if self.trust.size > 1 else 0

    def table(self) -> dict[str, ndarray]:
        """Return a row for each relation. The most trusted has 1, and random pairs have 0."""
        n_types, n_ends = self.trust.shape
        return {
            "type": np.repeat(np.fromiter(self.types, object), n_ends),
            "direction": np.tile(["out", "in"] if n_ends == 2 else ["both"], n_types),
            "n_edges": np.repeat(self.n_edges, n_ends),
            "trust": self.trust.ravel(),
        }

    def check(self, graph: Graph) -> None:
        """Refuse a later graph that lacks the direction or the types that the fit relied on."""
        if graph.n_edges and self.trust.shape[1] == 2 and not graph.directed:
            raise ValueError("the model was fitted on directed edges; give it a directed graph")
        if graph.n_edges and len(self.types) > 1 and not {*self.types} & {*_names(graph)}:
            raise ValueError(
                f"the model was fitted on edges of the types {self.types[:10]}, and this graph has "
                "none of them; build it with the same types"
            )

    def _edges(self, graph: Graph) -> EdgeList:
        """Return the edges with relative weights, and types as positions in `types` or else -1."""
        edges = graph.typed_edges()
        position = {name: k for k, name in enumerate(self.types)}
        weights = np.empty(len(edges.types), np.float32)
        order = edges.types.argsort(kind="stable")
        for run in np.split(order, np.flatnonzero(np.diff(edges.types[order])) + 1):
            weights[run] = relative(edges.weights[run], self.heavy)
        unknown = 0 if len(self.types) == 1 else -1  # With one type, its name says nothing.
        known = np.array([position.get(name, unknown) for name in _names(graph)], np.int32)
        return edges._replace(weights=weights, types=known[edges.types])

    def _ends(self, graph: Graph) -> EdgeList:
        """Return each edge of a known type from both of its ends, with its relation as the type."""
        edges, n_ends = self._edges(graph), self.trust.shape[1]
        i, j, weights, types = edges.select(edges.types >= 0)
        relations = np.concatenate([n_ends * types, n_ends * types + n_ends - 1])
        return EdgeList(np.append(i, j), np.append(j, i), np.tile(weights, 2), relations)

    def matrices(self, graph: Graph) -> Iterator[sp.csr_array]:
        """Yield each of the `n_described` relations, in an order that holds for a later graph.

        Row i has the weights of node i's edges. Larger types come first, each out and then in.
        """
        ends, n_ends = self._ends(graph), self.trust.shape[1]
        rank = np.argsort(np.argsort(-self.n_edges, kind="stable"))
        place = n_ends * np.minimum(rank, _MOST_DESCRIBED // n_ends - 1)[:, None] + range(n_ends)
        for k in range(self.n_described):
            i, j, weights, _ = ends.select((place.ravel() == k)[ends.types])
            yield sp.csr_array((weights, (i, j)), shape=graph.adjacency.shape)

    def _degree_columns(self, graph: Graph) -> ndarray:
        own = np.log1p(np.column_stack([matrix.sum(axis=1) for matrix in self.matrices(graph)]))
        mean = linalg.normalise(self.weights(graph), "rows")
        around = linalg.spmm(mean, own)
        return np.hstack([own, around, linalg.spmm(mean, around)])


def _names(graph: Graph) -> list[Any]:
    return [""] if graph.types is None else graph.types.tolist()


class _Targets:
    """`table[codes]` is y. Row `place[i]` of `residuals` is what the features leave of y_i."""

    def __init__(self, codes: ndarray, n_classes: int, embed: Embed | None) -> None:
        rows = np.flatnonzero(codes >= 0)
        shares = np.bincount(codes[rows], minlength=n_classes) / max(len(rows), 1)
        self.table = np.vstack([np.eye(n_classes) - shares, np.zeros(n_classes)], dtype=np.float32)
        rows = rows[sample_rows(len(rows), _SAMPLE, private_rng())]
        self.codes, self.place = codes, np.full(len(codes), -1, np.int32)
        self.place[rows] = np.arange(len(rows))
        self.residuals = self.table[codes[rows]]
        if embed is not None and len(rows):  # These are ridge regression's leave-one-out residuals.
            z = embed(rows)
            solved = z @ np.linalg.inv(z.T @ z + _PENALTY * np.eye(z.shape[1], dtype=np.float32))
            self.residuals -= solved @ (z.T @ self.residuals)
            self.residuals /= 1 - HOST.row_sums(solved * z)[:, None]


def _slopes(
    ends: EdgeList, weights: sp.csr_array, targets: _Targets, n_relations: int
) -> tuple[ndarray, ndarray]:
    """Return each relation's slope and its standard error.

    Where edges join unlike nodes, y_j misleads while j's other neighbours resemble i. So the
    slopes are also found with y_j left out of m_ij, and the version with the clearest one wins.
    """
    if not len(ends.sources):
        return np.zeros(n_relations), np.full(n_relations, np.inf)
    codes, table = targets.codes, targets.table
    n = len(codes)
    n_classes = len(table) - 1
    around = linalg.spmm(weights, table[codes])
    energy = linalg.spmm(with_weights(weights, weights.data**2), codes >= 0)
    products, squares = np.empty((2, 2, len(ends.sources)), np.float32)
    for part in blocks(len(ends.sources), n_classes):
        i, j = ends.sources[part], ends.targets[part]
        own = table[codes[i]]
        w = weights[i, j][:, None]
        beyond = (around[j] - w * own) / np.sqrt(np.abs(energy[j, None] - w * w) + 1)
        for version, message in enumerate([beyond + table[codes[j]], beyond]):
            products[version, part] = HOST.row_sums(targets.residuals[targets.place[i]] * message)
            squares[version, part] = HOST.row_sums(message * message)

    # A node's edges of one relation are far from independent, so together they count as one row.
    rows, row_of, sizes = np.unique(
        ends.types * np.int64(n) + ends.sources, return_inverse=True, return_counts=True
    )
    relation_of = rows // n
    variance = np.square(targets.residuals).sum() / len(targets.residuals) / max(n_classes - 1, 1)
    fits = []
    for product, square in zip(products, squares, strict=True):
        moment, size = (np.bincount(row_of, x) / np.sqrt(sizes) for x in (product, square))
        total = np.bincount(relation_of, size, n_relations) + 1e-9
        observed = np.bincount(relation_of, moment**2, n_relations)
        by_chance = variance * np.bincount(relation_of, size / np.sqrt(sizes), n_relations)
        # Two labels that meet are counted from both ends, which doubles the variance.
        error = np.sqrt(2 * np.maximum(observed, by_chance) + 1e-6) / total
        fits.append((np.bincount(relation_of, moment, n_relations) / total, error))
    return max(fits, key=lambda fit: (fit[0] / fit[1]).max())


def _similarities(edges: EdgeList, n_nodes: int, embed: Embed) -> tuple[ndarray, ndarray]:
    """Return how much more alike than random pairs each type's ends are, and the standard error."""
    counts, rng = np.bincount(edges.types), private_rng()
    drawn = rng.random(len(edges.types)) * counts[edges.types] * len(counts) < _SAMPLE
    i, j, _, types = edges.select(drawn)
    excess = HOST.row_sums(embed(i) * (embed(j) - embed(rng.integers(n_nodes, size=len(i)))))
    sampled = np.bincount(types, minlength=len(counts)) + 1e-9
    error = (excess.std() + 1e-6) / np.sqrt(sampled)
    return np.bincount(types, excess, len(counts)) / sampled, error


def _trust(slopes: ndarray, errors: ndarray, useful: ndarray | float) -> ndarray:
    """Return each slope's posterior mean, over the largest.

    With the prior chance `useful` a slope lies evenly between 0 and twice the best clear slope,
    and otherwise it is 0. So a relation that few labels touch keeps a fair trust, and one that is
    surely random gets none. If no slope is clear, the prior is all that there is.
    """
    mean = useful * np.ones(len(slopes))
    # By chance, the largest of k standard normal numbers is about sqrt(2 log k).
    clear = slopes > (1 + np.sqrt(2 * np.log(len(slopes)))) * errors
    if clear.any():
        grid = np.linspace(0, 2 * slopes[clear].max(), 201)
        prior = np.where(grid > 0, mean[:, None] / (len(grid) - 1), 1 - mean[:, None])
        misfit = ((slopes[:, None] - grid) / errors[:, None]) ** 2 / 2
        mean = HOST.softmax(np.log(prior) - misfit) @ grid
    return np.maximum(mean / mean.max(), _LEAST_TRUST)
