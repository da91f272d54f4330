"""Many queries: on threads, after a fork, and in blocks on each backend."""

import multiprocessing
import os

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from numpy.testing import assert_allclose

import noisygraph as ng
from noisygraph.cluster import block_queries, block_solver
from noisygraph.cluster.block_queries import answer_in_blocks
from noisygraph.cluster.block_solver import BlockDiffusion, BlockGraph
from noisygraph.cluster.query import Rounder
from noisygraph.cluster.settings import Settings
from tests import standin
from tests.cluster.toys import assert_same, cases, cliques, planted


@pytest.mark.parametrize("kind", ["classes", "function", "features"])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_results_do_not_depend_on_the_threads(kind, n_threads):
    data = planted()
    options = {
        "classes": {"labels": data.classes},
        "function": {"labels": data.classes.take, "max_size": 50},
        "features": {"features": data.features},
    }[kind]
    seed_sets = [[0], 1, [2, 3], [4], [5], [6]]
    many = ng.local_clusters(data.graph, seed_sets, n_threads=n_threads, **options)
    for seeds, cluster in zip(seed_sets, many, strict=True):
        assert_same(cluster, ng.local_cluster(data.graph, seeds, **options))


def test_a_function_is_asked_once_about_a_node_in_a_whole_batch():
    data, asked = planted(), []

    def labels(nodes):
        asked.extend(nodes.tolist())
        return data.flags[nodes]

    ng.local_clusters(data.graph, np.flatnonzero(data.members)[:8], labels, n_threads=3)
    assert len(asked) == len(set(asked)) > 1000


def test_one_overflowing_query_does_not_end_the_batch(backend):
    graph = sp.block_diag([cliques(1, 3), cliques(4)])
    small, large = ng.local_clusters(graph, [[0], [3]], backend=backend, mass=[7, 30])
    assert (small.nodes.tolist(), small.found) == ([0], False)
    assert "mass 7 is more than" in small.evidence
    assert sorted(large.nodes) == [3, 4, 5, 6, 7]


def sizes(_):
    return [len(c.nodes) for c in ng.local_clusters(cliques(4), [[0], [7]], n_threads=2)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_call_after_fork():
    assert sizes(None) == [5, 5]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.map_async(sizes, [None]).get(60) == [[5, 5]]


@given(cases())
def test_the_block_solver_agrees_with_the_local_one(backend, case):
    graph = BlockGraph(backend, sp.csr_array(case.weights), case.sinks)
    block, rows = BlockDiffusion(graph, 3), np.flatnonzero(case.source)
    for column in (0, 1):
        assert block.pour(rows, column, case.source[rows] / 2)
    first = backend.to_host(block.solve(1e-10)).copy()
    block.pour(rows, 0, case.source[rows] / 2)
    second = backend.to_host(block.solve(1e-10))
    assert_allclose(second[:, 0], case.solve(), atol=1e-6)
    assert_allclose(second[:, 1], first[:, 0], atol=1e-6)
    assert not second[:, 2].any()


@pytest.mark.parametrize("mass", [None, 1500.0])
def test_each_column_counts_its_own_seeds_as_flagged(backend, mass):
    data = planted(600)
    unflagged = np.flatnonzero(~data.flags)
    pair = np.array([unflagged[0], data.graph.adjacency[unflagged[:1]].indices[0]])
    settings = Settings(data.graph, data.flags, outside=unflagged[-3:])
    rounders = [Rounder(settings.query(seeds, mass)) for seeds in (unflagged[1:2], np.sort(pair))]
    weights, sinks = block_queries.whole_graph(rounders[0].query.problem, settings.outside)
    changes = block_queries._seed_changes(rounders, weights)
    block = BlockDiffusion(BlockGraph(backend, weights, sinks), 2, changes)
    for column, rounder in enumerate(rounders):
        masses = np.full(rounder.n_seeds, 700.0)
        block.pour(rounder.query.seeds, column, masses)
        support, x = rounder.region.spread(masses, 1e-10)
        solved = backend.to_host(block.solve(1e-10))[:, column]
        assert_allclose(solved[rounder.region.nodes["row"][support]], x, atol=1e-6)


@pytest.mark.parametrize("mass", [None, 3500.0])
def test_blocks_find_what_threads_find(backend, mass, monkeypatch):
    monkeypatch.setattr(block_queries, "_WIDEST", 2)
    data = planted(600, homophily=0.8)
    seed_sets = [[0], [1], *np.flatnonzero(data.members)[:6].reshape(3, 2)]
    settings = Settings(data.graph, data.classes)
    blocked = answer_in_blocks(settings, [settings.check(s, mass) for s in seed_sets], backend)
    threaded = ng.local_clusters(data.graph, seed_sets, data.classes, mass=mass)
    assert [set(c.nodes) for c in blocked] == [set(c.nodes) for c in threaded]
    assert all(90 < len(c.nodes) < 110 for c in blocked)


def test_blocks_try_again_without_useless_labels(backend):
    data = planted(600, homophily=0.8)
    settings = Settings(data.graph, np.random.default_rng(1).random(600) < 0.3)
    [cluster] = answer_in_blocks(settings, [settings.check(data.seed, None)], backend)
    assert data.f1(cluster.nodes) > 0.97
    assert "labels" not in cluster.evidence


def test_blocks_handle_small_components(backend):
    settings = Settings(ng.Graph(sp.block_diag([[[0]], cliques(1, 4), cliques(6)])))
    jobs = [settings.check(seeds, None) for seeds in ([0], [2], [5])]
    assert [len(c.nodes) for c in answer_in_blocks(settings, jobs, backend)] == [1, 4, 5]


def test_a_block_that_stops_short_warns(backend, monkeypatch):
    monkeypatch.setattr(block_solver, "_MAX_IDLE", 0)
    block = BlockDiffusion(BlockGraph(backend, sp.csr_array(cliques(2)), np.ones(10)), 1)
    with pytest.warns(RuntimeWarning, match="stopped short"):
        block.solve(1e-6)


def test_the_device_is_used_and_one_download_serves_a_block():
    device = standin.standin_backend()
    standin.events.clear()
    ng.local_clusters(cliques(6), range(20), backend=device, mass=30)
    assert standin.events["download"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed_sets": 3}, "seed_sets must be a sequence of seeds"),
        ({"seed_sets": [[0], [99]]}, r"seed_sets\[1\]: 99 is not a node"),
        ({"mass": [1, 2]}, "mass has 2 entries for 1 sets"),
        ({"n_threads": 0}, "n_threads must be at least 1"),
        ({"client": "localhost"}, "client must be a dask.distributed.Client"),
        ({"backend": "tpu"}, 'backend must be "numpy" or "cupy"'),
        ({"backend": standin.standin_backend(), "epsilon": 0}, "with epsilon above 0"),
        ({"backend": standin.standin_backend(), "n_threads": 2}, "takes no client or n_threads"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ng.local_clusters(cliques(2), **{"seed_sets": [[0]]} | arguments)
