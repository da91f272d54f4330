"""Small graphs, and dense formulas short enough to check by eye."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.sparse.csgraph import connected_components

import noisygraph as ng
from noisygraph.cluster.options import Options
from noisygraph.cluster.query import Query
from noisygraph.generators import block_model, noisy_flags


def cliques(count, size=5, closed=False):
    """Cliques in a chain or a ring, each joined to the next by one edge."""
    adjacency = np.kron(np.eye(count), 1 - np.eye(size))
    for k in range(count if closed else count - 1):
        i, j = (k + 1) * size - 1, (k + 1) * size % (count * size)
        adjacency[i, j] = adjacency[j, i] = 1
    return adjacency


@dataclass(frozen=True)
class Planted:
    graph: ng.Graph
    classes: np.ndarray
    features: np.ndarray
    members: np.ndarray
    flags: np.ndarray
    seed: int

    def f1(self, nodes):
        return 2 * self.members[nodes].sum() / (len(nodes) + self.members.sum())


@cache
def planted(n_nodes=3000, size=100, degree=20, homophily=0.6):
    """Equal blocks, and flags for the first that are 80% right."""
    data = block_model(
        n_nodes, n_nodes // size, degree=degree, homophily=homophily, signal=3, random_state=0
    )
    members = data.labels == 0
    flags = noisy_flags(members, 0.8, 0.8, random_state=0)
    seed = int((members & flags).argmax())
    return Planted(data.graph, data.labels, data.features, members, flags, seed)


@dataclass(frozen=True)
class Case:
    """A diffusion problem on a weighted graph, as dense arrays."""

    adjacency: np.ndarray
    labels: np.ndarray
    epsilon: float
    sinks: np.ndarray
    source: np.ndarray

    @property
    def weights(self):
        gap = np.nan_to_num(abs(self.labels[:, None] - self.labels))
        return self.adjacency * (1 - (1 - self.epsilon) * gap)

    @property
    def parts(self):
        """Number the parts of the graph between which no mass can flow."""
        return connected_components(self.weights > 0)[1]

    def solve(self, **options):
        """Return noisygraph's potentials, one for each node."""
        source = {int(i): self.source[i] for i in np.flatnonzero(self.source)}
        options = {"labels": self.labels, "epsilon": self.epsilon, "sink": self.sinks} | options
        flow = ng.flow_diffusion(self.adjacency, source, tol=1e-10, **options)
        return potentials(flow, len(self.sinks))


@st.composite
def cases(draw, wild=False):
    """Draw a problem edge by edge, so that a failure shrinks to a few of them.

    A tame one is connected and solvable, with weights alike. A wild one need not be any of these.
    """
    n = draw(st.integers(2, 24))
    node, adjacency = st.integers(0, n - 1), np.zeros((n, n))
    weight = st.integers(-40, 40).map(lambda k: 10 ** (k / 10)) if wild else st.floats(0.2, 5)
    tree = [] if wild else [(i, draw(st.integers(0, i - 1))) for i in range(1, n)]
    for i, j in tree + draw(
        st.lists(st.tuples(node, node), min_size=wild * n // 2, max_size=3 * n)
    ):
        adjacency[i, j] = adjacency[j, i] = draw(st.just(1.0) | weight) * (i != j)

    def each(values):
        return np.array(draw(st.lists(st.sampled_from(values), min_size=n, max_size=n)), float)

    labels = each(draw(st.sampled_from([[0, 1], [0, 0.3, 0.9, np.nan]])))
    kinds = [adjacency.sum(axis=1), np.ones(n), each([0, 0.5, 3]) + np.eye(n)[0]]
    sinks = kinds[draw(st.integers(0, 2))]
    source = np.bincount(draw(st.lists(node, min_size=1, max_size=3)), minlength=n)
    epsilon = draw(st.sampled_from([0.0] * wild + [0.01, 0.05, 0.5]))
    case = Case(adjacency, labels, epsilon, sinks, source / source.sum())
    room = sinks[np.isin(case.parts, case.parts[source > 0])].sum()
    return replace(
        case, source=case.source * (room or 1) * draw(st.floats(0.05, 1.2 if wild else 0.98))
    )


def started(graph, seeds, labels=None, mass=None, **options):
    """Return a query from the rows `seeds`, before it has run."""
    checked = Options(ng.Graph(graph), labels, mass is None, **options)
    seeds = np.asarray(seeds)
    return Query(checked, seeds, mass, *checked.scores(seeds, mass is None))


def potentials(flow, n):
    x = np.zeros(n)
    x[flow.nodes] = flow.potentials
    return x


def laplacian(weights):
    return np.diag(weights.sum(axis=1)) - weights


def exact_potentials(weights, source, sinks):
    """Solve min x'Lx / 2 + x'(T - source), x >= 0, as non-negative least squares.

    Some node has x = 0. With it left out L = R'R, and the objective is |Rx - R^-T b|^2 / 2.
    """
    full, best, least = laplacian(weights), None, np.inf
    for grounded in range(len(sinks)):
        keep, x = np.arange(len(sinks)) != grounded, np.zeros(len(sinks))
        lower = np.linalg.cholesky(full[keep][:, keep])
        x[keep] = nnls(lower.T, np.linalg.solve(lower, (source - sinks)[keep]), maxiter=10**4)[0]
        if (overflow := (source - sinks - full @ x).max()) < least:
            best, least = x, overflow
    return best


def conductance(adjacency, nodes):
    dense = adjacency.toarray() if sp.issparse(adjacency) else np.array(adjacency, float)
    np.fill_diagonal(dense, 0)
    inside = np.isin(np.arange(len(dense)), nodes)
    smaller = min(dense[inside].sum(), dense[~inside].sum())
    return dense[inside][:, ~inside].sum() / smaller if smaller else 1.0


def assert_same(first, second):
    for name in ("nodes", "scores", "near_misses", "conductance", "n_read", "strength", "evidence"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), name)
