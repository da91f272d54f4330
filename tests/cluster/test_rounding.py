"""Clusters at a given mass: the sweep, the support, and PageRank."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import noisygraph as ng
from noisygraph.cluster.query import PUSH_THRESHOLD, TELEPORT
from tests.cluster.toys import cases, cliques, conductance, planted, started


@given(cases())
def test_the_cut_is_the_best_prefix_that_is_neither_tiny_nor_nearly_everything(case):
    degree = case.adjacency.sum(axis=1)
    arguments = case.adjacency, [0], case.labels, 0.9 * degree.sum()
    cluster, order = (ng.local_cluster(*arguments, rounding=way) for way in ("sweep", "support"))
    counted = np.array([conductance(case.adjacency, order.nodes[:k]) for k in order.profile.sizes])
    volumes = np.cumsum(degree[order.nodes])
    assert_allclose(order.profile.conductances, counted, atol=1e-12)
    assert_allclose(order.profile.volumes, volumes)
    allowed = (volumes <= 0.75 * degree.sum()) | (volumes == volumes[0])
    allowed &= volumes >= volumes[allowed].max() / 4
    assert cluster.conductance == pytest.approx(counted[allowed].min())
    assert cluster.conductance == pytest.approx(conductance(case.adjacency, cluster.nodes))
    assert (np.diff(order.scores) <= 0).all()


@given(cases())
def test_pagerank_is_within_its_threshold_of_the_exact_vector(case):
    labels = np.append(1, case.labels[1:])
    weights = replace(case, labels=labels).weights
    degree, rank = weights.sum(axis=1), np.zeros(len(labels))
    query = started(case.adjacency, [0], labels, 1e4, epsilon=case.epsilon, method="pagerank")
    query.diffuse()
    rows = query.solver.nodes["row"]
    rank[rows] = query.solver.memory.potentials[: len(rows)] * degree[rows]
    walk = np.eye(len(degree)) - (1 - TELEPORT) * weights / degree
    residual = 1e4 * np.eye(len(degree))[0] - walk @ rank / TELEPORT
    assert (residual > -1e-6).all()
    assert (residual < PUSH_THRESHOLD * case.adjacency.sum(axis=1) + 1e-6).all()


def test_flags_vouch_only_for_a_cut_that_has_them():
    graph, _ = ng.generators.local_random_graph(5000, 1, 0, 0.002, random_state=0)
    cut = ng.local_cluster(graph, [0], mass=600).nodes
    around = np.setdiff1d(graph.adjacency[cut].indices, cut)
    inside, outside = (
        ng.local_cluster(graph, [0], np.isin(np.arange(5000), flagged), 600, epsilon=1)
        for flagged in (cut, around)
    )
    assert inside.nodes.tolist() == outside.nodes.tolist() == cut.tolist()
    assert (inside.evidence, outside.found) == ("higher labels than chance would give", False)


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


def test_a_seeds_own_flag_does_not_matter():
    data = planted()
    wrong = data.flags & (np.arange(3000) != data.seed)
    first, second = (
        ng.local_cluster(data.graph, [data.seed], f, 4000, base_rate=0.2)
        for f in (data.flags, wrong)
    )
    assert first.nodes.tolist() == second.nodes.tolist()


def beside_the_block(data):
    """Return the graph with a path from the block's seed to 3000 and 3001, and its flags."""
    path = ng.Graph.from_edges([3001, 3000], [3000, data.seed], nodes=range(3002))
    matrix = data.graph.adjacency.copy()
    matrix.resize(3002, 3002)
    return matrix + path.adjacency, np.append(data.flags, [False, True])


def test_a_cut_that_no_seed_touches_says_so_and_its_paths_leave_it_only_where_they_must():
    data = planted()
    graph, flags = beside_the_block(data)
    cluster = ng.local_cluster(graph, 3001, flags, 4000, outside=[3000])
    assert data.members[cluster.nodes[1:]].mean() > 0.8
    assert cluster.evidence.endswith("no edge joins it to a seed")
    paths = cluster.member_table()["path"][1:]
    assert all(path[:2] == [3001, 3000] for path in paths)
    assert np.mean([np.isin(path[2:], cluster.nodes).all() for path in paths]) > 0.9
    assert ng.local_cluster(graph, 3001, flags, outside=[3000]).nodes.tolist() == [3001]
