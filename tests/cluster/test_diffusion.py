import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import noisygraph as ng
from tests.cluster.toys import cases, cliques, exact_potentials, laplacian, planted, potentials


@given(cases())
def test_agrees_with_a_quadratic_program(case):
    assert_allclose(
        case.solve(), exact_potentials(case.weights, case.source, case.sinks), atol=1e-6
    )


@given(cases())
def test_optimality_conditions(case):
    x = case.solve()
    held = case.source - laplacian(case.weights) @ x
    assert (held >= -1e-8).all()
    assert (held <= case.sinks + 1e-8).all()
    assert_allclose(held[x > 0], case.sinks[x > 0], atol=1e-8)  # complementary slackness
    assert case.sinks[x > 0].sum() <= case.source.sum() + 1e-7


@given(cases(), st.floats(0.1, 0.9))
def test_support_and_potentials_grow_with_the_mass(case, share):
    less, more = replace(case, source=share * case.source).solve(), case.solve()
    assert (more >= less - 1e-7).all()
    assert (more[less > 1e-7] > 0).all()


@given(cases(), st.randoms())
def test_renumbering_changes_nothing(case, random):
    new = random.sample(range(len(case.sinks)), len(case.sinks))
    parts = {name: getattr(case, name)[new] for name in ("labels", "sinks", "source")}
    renumbered = replace(case, adjacency=case.adjacency[new][:, new], **parts)
    assert_allclose(renumbered.solve(), case.solve()[new], atol=1e-6)


@given(cases())
def test_epsilon_one_equals_no_labels(case):
    assert_array_equal(case.solve(epsilon=1), case.solve(labels=None))


@given(cases(), st.sampled_from([np.asarray, sp.csr_array, sp.coo_matrix]))
def test_gaussian_feature_weights(case, form):
    features = np.random.default_rng(0).random((len(case.sinks), 3))
    weights = case.weights * np.exp(-2 * ((features[:, None] - features) ** 2).sum(axis=2))
    exact = exact_potentials(weights, case.source, case.sinks)
    assert_allclose(case.solve(features=form(features), gamma=2), exact, atol=1e-6, rtol=1e-7)


@given(cases())
def test_named_sinks(case):
    for name, sinks in {"degree": case.adjacency.sum(axis=1), "unit": case.sinks * 0 + 1}.items():
        scaled = replace(case, sinks=sinks, source=case.source * sinks.sum() / case.sinks.sum())
        assert_allclose(scaled.solve(sink=name), scaled.solve(), atol=1e-7)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_default_tolerance_on_a_large_graph_at_any_scale(scale):
    data = planted(30_000)
    graph = ng.Graph(data.graph.adjacency * scale)
    flow = ng.flow_diffusion(graph, {data.seed: 9000 * scale}, data.flags)
    x, (i, j, w) = potentials(flow, graph.n_nodes), graph.edges()
    sent = w * np.where(data.flags[i] == data.flags[j], 1, 0.05) * (x[i] - x[j])
    held = np.bincount(j, sent, len(x)) - np.bincount(i, sent, len(x))
    held[data.seed] += 9000 * scale
    assert (held / graph.degree).max() < 1 + 1e-6
    assert_allclose(held[flow.nodes], graph.degree[flow.nodes], rtol=1e-6)
    assert len(flow.nodes) > 200
    assert (np.diff(flow.potentials) <= 0).all()


def test_ties_are_broken_by_node():
    flow = ng.flow_diffusion(ng.Graph.from_edges([5, 5, 9, 2], [9, 2, 0, 7]), {5: 7})
    assert flow.nodes.tolist() == [5, 2, 9]
    assert flow.potentials[1] == flow.potentials[2]


def test_mass_that_the_source_holds_goes_nowhere():
    assert len(ng.flow_diffusion(cliques(2), {0: 4}).nodes) == 0


def test_mass_that_exactly_fills_the_graph():
    x = potentials(ng.flow_diffusion(cliques(2), {0: 42}), 10)
    assert_allclose(42 * np.eye(10)[0] - laplacian(cliques(2)) @ x, cliques(2).sum(1), atol=1e-6)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (cliques(2), {"source": {0: 43}}),
        (cliques(2), {"source": {0: 10.5}, "sink": "unit"}),
        (sp.block_diag([cliques(1), cliques(9)]), {"source": {0: 21, 20: 5}}),
        (cliques(2), {"source": {0: 22}, "labels": np.arange(10) < 5, "epsilon": 0}),
        (sp.block_diag([[[0]], cliques(1)]), {"source": {0: 1}}),
    ],
    ids=["graph", "unit sinks", "component", "epsilon 0", "isolated"],
)
def test_too_much_mass_is_an_error(graph, options):
    with pytest.raises(ValueError, match="more than the nodes that it can reach will hold"):
        ng.flow_diffusion(graph, **options)


def test_a_solve_that_rounding_stops_short_warns():
    path = np.arange(3000)
    weights = 10 ** np.random.default_rng(1).uniform(-7, 7, 2999)
    graph = ng.Graph.from_edges(path[:-1], path[1:], weights)
    with pytest.warns(RuntimeWarning, match="stopped short"):
        ng.flow_diffusion(graph, {0: 0.9 * graph.volume})


def test_a_long_ring_and_a_large_star():
    n = 200_000
    nodes = np.arange(n)
    flow = ng.flow_diffusion(ng.Graph.from_edges(nodes, (nodes + 1) % n), {0: 300_002})
    steps = 75_000 - np.minimum(flow.nodes, n - flow.nodes)  # Each node keeps 2 of what passes.
    assert len(flow.nodes) == 149_999
    assert_allclose(flow.potentials, steps * (steps + 1.0), rtol=1e-4)

    star = ng.Graph.from_edges(0 * nodes[1:], nodes[1:])
    flow = ng.flow_diffusion(star, {5: 1.5 * n})
    assert flow.nodes.tolist() == [5, 0]
    assert flow.potentials[1] == pytest.approx(n / 2 / (n - 2))
    assert not ng.local_cluster(star, [5]).found


@pytest.fixture(scope="module")
def huge():
    """The planted graph, among enough isolated nodes to make five million."""
    matrix = planted().graph.adjacency.copy()
    matrix.resize(5 * 10**6, 5 * 10**6)
    return ng.Graph(matrix)


@pytest.mark.parametrize("kind", ["flags", "classes", "float32", "features", "kernel"])
def test_a_query_allocates_nothing_as_long_as_the_graph(huge, kind):
    graph, n, small = huge, huge.n_nodes, planted()
    features = np.zeros((n, 2), np.float32)
    options = {
        "flags": {"labels": np.zeros(n, bool)},
        "classes": {"labels": np.zeros(n, int) + 2},
        "float32": {"labels": np.zeros(n, np.float32)},
        "features": {"features": features},
        "kernel": {"features": features, "gamma": 1},
    }[kind]
    ng.local_cluster(graph, [small.seed], mass=500, **options)
    tracemalloc.start()
    ng.local_cluster(graph, [small.seed], mass=500, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (4 * n if kind == "features" else n)  # bytes; training runs a whole search


def test_only_the_support_and_its_neighbours_are_read():
    data, asked = planted(), []

    def labels(nodes):
        asked.extend(nodes.tolist())
        return data.flags[nodes]

    flow = ng.flow_diffusion(data.graph, {data.seed: 600}, labels)
    reached = {*flow.nodes.tolist(), *data.graph.adjacency[flow.nodes].indices.tolist()}
    assert len(asked) == len(set(asked)) == flow.n_read
    assert reached <= set(asked)
    assert len(asked) < 1.1 * len(reached)  # A node can join by mistake in a loose solve.
