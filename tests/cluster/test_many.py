"""Many queries: on threads, after a fork, and in blocks on each backend."""

import multiprocessing
import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from numpy.testing import assert_allclose

import noisygraph as ng
from noisygraph.cluster import blocks, merge_clusters
from noisygraph.cluster.blocks import answer_in_blocks
from noisygraph.cluster.options import Options
from noisygraph.flow.blocks import BlockDiffusion, BlockGraph
from tests import standin
from tests.cluster.toys import assert_same, cases, cliques, planted, potentials, started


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
    seed_sets, outside = (unflagged[1:2], np.sort(pair)), unflagged[-3:]
    queries = [started(data.graph, seeds, data.flags, mass, outside=outside) for seeds in seed_sets]
    for query in queries:
        query.solver.open(range(query.n_seeds))
    weights, sinks = blocks.whole_graph(queries[0].options, queries[0].scores, mass is None)
    changes = blocks.seed_changes(queries, weights)
    block = BlockDiffusion(BlockGraph(backend, weights, sinks), 2, changes)
    for column, seeds in enumerate(seed_sets):
        flags = data.flags.copy()
        flags[seeds], flags[outside] = True, False
        own = data.graph.adjacency * np.where(flags[:, None] == flags, 1, 0.05)
        flow = ng.flow_diffusion(own, dict.fromkeys(seeds, 700), sink=sinks, tol=1e-10)
        block.pour(seeds, column, np.full(len(seeds), 700.0))
        solved = backend.to_host(block.solve(1e-10))[:, column]
        assert_allclose(solved, potentials(flow, 600), atol=1e-6)


@pytest.mark.parametrize("mass", [None, 3500.0])
def test_blocks_find_what_threads_find(backend, mass, monkeypatch):
    monkeypatch.setattr(blocks, "_WIDEST", 2)
    data = planted(600, homophily=0.8)
    seed_sets = [[0], [1], *np.flatnonzero(data.members)[:6].reshape(3, 2)]
    options = Options(data.graph, data.classes)
    blocked = answer_in_blocks(options, [options.check(s, mass) for s in seed_sets], backend)
    threaded = ng.local_clusters(data.graph, seed_sets, data.classes, mass=mass)
    assert [set(c.nodes) for c in blocked] == [set(c.nodes) for c in threaded]
    assert all(90 < len(c.nodes) < 110 for c in blocked)


def test_blocks_see_past_useless_labels(backend):
    data = planted(600, homophily=0.8)
    options = Options(data.graph, np.random.default_rng(1).random(600) < 0.3)
    [cluster] = answer_in_blocks(options, [options.check(data.seed, None)], backend)
    assert data.f1(cluster.nodes) > 0.97
    assert "labels" not in cluster.evidence


def test_blocks_handle_small_components(backend):
    options = Options(ng.Graph(sp.block_diag([[[0]], cliques(1, 4), cliques(6)])))
    jobs = [options.check(seeds, None) for seeds in ([0], [2], [5])]
    assert [len(c.nodes) for c in answer_in_blocks(options, jobs, backend)] == [1, 4, 5]


def test_a_block_that_stops_short_warns(backend, monkeypatch):
    monkeypatch.setattr("noisygraph.flow.blocks.MAX_IDLE", 0)
    block = BlockDiffusion(BlockGraph(backend, sp.csr_array(cliques(2)), np.ones(10)), 1)
    with pytest.warns(RuntimeWarning, match="stopped short"):
        block.solve(1e-6)


def test_the_device_is_used_and_one_download_serves_a_block():
    device = standin.standin_backend()
    standin.events.clear()
    ng.local_clusters(cliques(6), range(20), backend=device, mass=30)
    assert standin.events["download"] == 1
    assert standin.events["sync"] < 12


def test_clusters_that_overlap_merge_into_rings_by_strength():
    sizes, rng = [12, 6, 9], np.random.default_rng(0)
    noise = np.triu(rng.random((600, 600)) < 0.005, 1) * 1.0
    noise[:27, :27] = sp.block_diag([cliques(1, size) for size in sizes]).toarray()
    clusters = ng.local_clusters(noise, [13, 0, 500, 20, 5, 14], max_size=12)
    rings = merge_clusters(clusters)
    assert not clusters[2].found
    assert [sorted(ring.seeds) for ring in rings] == [[0, 5], [20], [13, 14]]
    for ring, clique in zip(rings, (range(12), range(18, 27), range(12, 18)), strict=True):
        assert len(set(ring.nodes) ^ set(clique)) <= 2
        assert ring.member_table()["id"].tolist() == ring.nodes.tolist()
    assert rings[0].strength > rings[1].strength > rings[2].strength > 0
    assert merge_clusters(clusters[2:3]) == []


def test_the_overlap_is_a_share_of_the_smaller_cluster():
    path = ng.Graph.from_edges(range(99), range(1, 100))
    halves = ng.local_clusters(path, [range(10), range(7, 27)], mass=1)
    found = [replace(cluster, found=True) for cluster in halves]
    assert [len(ring.nodes) for ring in merge_clusters(found, overlap=0.3)] == [27]
    assert sorted(len(ring.nodes) for ring in merge_clusters(found, overlap=0.31)) == [10, 20]


def clusters_of(sets, strengths):
    """Return found clusters with these members."""
    cluster = ng.local_cluster(cliques(2), 0)
    given = zip(sets, strengths, strict=True)
    return [replace(cluster, nodes=np.array(nodes), strength=value) for nodes, value in given]


def test_a_weak_cluster_between_two_rings_does_not_join_them():
    rings = merge_clusters(clusters_of([[8, 9, 10, 11, 12], range(10), range(10, 20)], [1, 9, 8]))
    assert [ring.nodes.tolist() for ring in rings] == [[*range(10)], [*range(10, 20), 8, 9]]


def test_the_memory_of_a_merge_follows_the_members_and_not_the_pairs():
    rng = np.random.default_rng(0)
    sets = [100 * (k % 2) + rng.choice(25, 20, replace=False) for k in range(2000)]
    clusters = clusters_of(sets, rng.random(2000))
    tracemalloc.start()
    rings = merge_clusters(clusters)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [(len(ring.nodes), len(ring.clusters)) for ring in rings] == [(25, 1000)] * 2
    assert peak < 50 * 20 * 2000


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
        ({"backend": standin.standin_backend(), "n_threads": 2}, "takes no n_threads"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ng.local_clusters(cliques(2), **{"seed_sets": [[0]]} | arguments)
