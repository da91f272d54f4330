"""Clusters at a given mass: the sweep, the support, and PageRank."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import noisygraph as ng
from noisygraph.cluster import pagerank
from noisygraph.cluster.region import Region
from noisygraph.cluster.settings import Settings
from noisygraph.cluster.sweep import Profile, measure, sweep
from tests.cluster.toys import cases, cliques, conductance, planted


def whole_region(case):
    rows = np.arange(len(case.sinks))
    settings = Settings(ng.Graph(case.adjacency), case.labels, epsilon=case.epsilon)
    region = Region(settings.problem(rows), rows, case.labels)
    region.open(rows)
    return region


@given(cases())
def test_sweep_and_shape_equal_brute_force(case):
    region, order = whole_region(case), np.random.default_rng(0).permutation(len(case.sinks))
    profile = sweep(region, order)
    counted = [conductance(case.adjacency, order[:size]) for size in profile.sizes]
    assert_allclose(profile.conductances, counted, atol=1e-12)
    half = order[: len(order) // 2]
    rows = case.adjacency[half]
    shape = len(half), rows.sum(), np.delete(rows, half, 1).sum(), (rows**2).sum() / rows.sum()
    assert_allclose(measure(region, half), shape)


@given(cases())
def test_pagerank_is_within_its_threshold_of_the_exact_vector(case):
    degree, source = case.weights.sum(axis=1), 1e4 * case.source / case.source.sum()
    walk = np.eye(len(degree)) - (1 - pagerank.TELEPORT) * case.weights / degree
    solver, rank = pagerank.PageRank(whole_region(case)), np.zeros(len(degree))
    solver.spread(source / 2)
    nodes, values = solver.spread(source / 2)
    rank[nodes] = values * degree[nodes]
    residual = source - walk @ rank / pagerank.TELEPORT
    assert (residual > -1e-6).all()
    assert (residual < pagerank.THRESHOLD * case.adjacency.sum(axis=1) + 1e-6).all()


def test_the_best_prefix_is_neither_tiny_nor_nearly_everything():
    profile = Profile(np.array([1, 10, 20, 30, 99.0]), np.array([0.01, 0.5, 0.3, 0.4, 0.02]))
    assert profile.best(1, 5, total=100) == 3
    assert profile.best(1, 2, total=100) == 2
    assert profile.best(4, 5, total=100) == 4


@pytest.mark.parametrize("loops", [0, 1])
@pytest.mark.parametrize("mass", [None, 30, 42])
@pytest.mark.parametrize("method", ["flow", "pagerank"])
def test_two_cliques(loops, mass, method):
    adjacency = cliques(2) + loops * np.eye(10)
    cluster = ng.local_cluster(adjacency, [0], mass=mass, method=method)
    assert sorted(cluster.nodes) == [0, 1, 2, 3, 4]
    assert cluster.conductance == pytest.approx(conductance(adjacency, cluster.nodes))
    assert cluster.found


def test_too_much_mass_is_never_a_cluster():
    with pytest.raises(ValueError, match="mass 1000 is more than"):
        ng.local_cluster(cliques(2), [0], mass=1000)


def test_support_rounding_returns_the_diffusions_support():
    data = planted()
    cluster = ng.local_cluster(
        data.graph, data.seed, data.flags, 200, sink="unit", rounding="support"
    )
    exact = ng.flow_diffusion(data.graph, {data.seed: 200}, data.flags, sink="unit").nodes
    assert len(np.setxor1d(cluster.nodes, exact)) <= 0.1 * len(exact)


@pytest.mark.parametrize("method", ["flow", "pagerank"])
def test_label_weights_raise_f1(method):
    data = planted(homophily=0.3, degree=40)
    mass, seeds = 2 * data.graph.degree[data.members].sum(), np.flatnonzero(data.members)[:10]
    flags = ng.generators.noisy_flags(data.members, 0.9, 0.9, random_state=0)
    plain, weighted = (
        np.mean(
            [
                data.f1(c.nodes)
                for c in ng.local_clusters(data.graph, seeds, labels, mass=mass, method=method)
            ]
        )
        for labels in (None, flags)
    )
    assert weighted > plain + 0.1


@pytest.mark.parametrize("mass", [None, 4000])
def test_a_seeds_own_flag_does_not_matter(mass):
    data = planted()
    wrong = data.flags & (np.arange(3000) != data.seed)
    first, second = (
        ng.local_cluster(data.graph, [data.seed], f, mass, base_rate=0.2)
        for f in (data.flags, wrong)
    )
    assert first.nodes.tolist() == second.nodes.tolist()
