"""Clusters that choose their own size."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

import noisygraph as ng
from bench.cluster_problems import shared_things
from noisygraph.generators import local_random_graph
from tests.cluster.toys import cases, cliques, conductance, planted, started


def mean_f1(graph, classes, labels_for, n_seeds):
    """Take the first nodes as seeds. `labels_for` is given the mask of a seed's class."""
    scores = []
    for seed in range(n_seeds):
        members = classes == classes[seed]
        nodes = ng.local_cluster(graph, seed, labels_for(members)).nodes
        scores.append(2 * members[nodes].sum() / (len(nodes) + members.sum()))
    return np.mean(scores)


def test_a_block_whose_edges_mostly_leave_beats_the_mass_that_knows_its_volume():
    data = planted(homophily=0.3, degree=40)
    mass = 2 * data.graph.degree[data.members].sum()
    told = ng.local_cluster(data.graph, [data.seed], data.flags, mass)
    assert data.f1(ng.local_cluster(data.graph, [data.seed], data.flags).nodes) > 0.95
    assert data.f1(told.nodes) < 0.8


@pytest.mark.parametrize("kind", ["none", "useless", "constant", "timid", "rare", "sparse"])
def test_any_quality_of_labels_finds_a_clear_block(kind):
    data, rng = planted(), np.random.default_rng(1)
    labels = {
        "none": None,
        "useless": rng.random(3000) < 0.3,
        "constant": np.ones(3000, bool),
        "timid": 0.1 + 0.02 * data.members + 0.01 * rng.standard_normal(3000),
        "rare": rng.random(3000) < np.where(data.members, 0.3, 0.01),
        "sparse": np.where(rng.random(3000) < 0.7, np.nan, data.flags),
    }[kind]
    cluster = ng.local_cluster(data.graph, [data.seed], labels)
    assert data.f1(cluster.nodes) > 0.95
    assert ("labels" in cluster.evidence) == (kind in ("timid", "rare", "sparse"))


@pytest.mark.parametrize("size", [100, 1500])
def test_useless_labels_do_no_harm(size):
    data = planted(size=size, homophily=0.75)
    labels = np.random.default_rng(1).random(3000) < 0.3
    misled, plain = (ng.local_cluster(data.graph, data.seed, given) for given in (labels, None))
    assert min(data.f1(plain.nodes), data.f1(misled.nodes)) > 0.95
    assert "labels" not in misled.evidence


@pytest.mark.parametrize("size", [100, 1500])
def test_useless_labels_cost_little_over_many_seeds(size):
    data, rng = planted(size=size, homophily=0.8), np.random.default_rng(1)
    plain = mean_f1(data.graph, data.classes, lambda _: None, 40)
    misled = mean_f1(data.graph, data.classes, lambda _: rng.random(3000) < 0.3, 40)
    assert misled > max(plain - 0.05, 0.9)


def test_labels_choose_the_scale_that_edges_alone_cannot():
    adjacency = cliques(40, 8, closed=True)
    assert sorted(ng.local_cluster(adjacency, [3]).nodes) == list(range(8))
    chain = adjacency + np.kron(np.eye(10), np.kron(1 - np.eye(4), np.eye(8)))
    assert sorted(ng.local_cluster(chain, [3], np.arange(320) < 32).nodes) == list(range(32))


def test_other_flagged_clusters_are_left_out():
    data = planted(30_000)
    flags = ng.generators.noisy_flags(data.classes % 10 == 0, 0.9, 0.9, random_state=0)
    assert data.f1(ng.local_cluster(data.graph, [data.seed], flags).nodes) > 0.97


@pytest.mark.parametrize("share", [0.3, 1])
def test_small_flagged_rings_that_lie_near_each_other_stay_apart(share):
    rng, (i, j) = np.random.default_rng(0), np.triu_indices(1500, 1)
    kept = rng.random(len(i)) < np.where((i // 15 == j // 15) & (j < 75), 0.7, 0.003)
    graph = ng.Graph.from_edges(i[kept], j[kept], nodes=range(1500))
    flags = (np.arange(1500) < 75) & (rng.random(1500) < share)
    for seed in range(0, 75, 15):
        ring = set(range(seed, seed + 15))
        assert len(set(ng.local_cluster(graph, seed, flags).nodes.tolist()) ^ ring) <= 4


def test_rings_with_a_few_known_members_each_are_merged_into_as_many_rings():
    rng, (i, j), right = np.random.default_rng(0), np.triu_indices(1500, 1), []
    ring = np.append(np.repeat(np.arange(1, 6), [24, 16, 12, 10, 10]), np.zeros(1428, int))
    chance = np.where((ring[i] == ring[j]) & (ring[i] > 0), 0.7, 0.002)
    for _ in range(30):
        kept, known = rng.random(len(i)) < chance, (ring > 0) & (rng.random(1500) < 0.25)
        graph = ng.Graph.from_edges(i[kept], j[kept], nodes=range(1500))
        rings = ng.merge_clusters(ng.local_clusters(graph, np.flatnonzero(known), known))
        right.append(len(rings) == len(set(ring[known])))
    assert np.mean(right) > 0.7


def test_a_cluster_found_in_part_is_completed():
    data = planted(10_000, 500, 100, 0.25)
    for seed in np.flatnonzero(data.members)[:12]:
        assert data.f1(ng.local_cluster(data.graph, seed, data.flags).nodes) > 0.98


def test_a_hub_beside_the_cluster_is_not_opened():
    data = planted(100_000)
    nodes, (i, j, _) = np.arange(100_000), data.graph.edges()
    graph = ng.Graph.from_edges(np.append(i, nodes), np.append(j, 0 * nodes + 100_000))
    cluster = ng.local_cluster(graph, data.seed, np.append(data.flags, True))
    assert data.f1(cluster.nodes) > 0.97
    assert cluster.n_read < 20_000


def test_cost_follows_the_cluster():
    n_read = []
    for data in planted(10_000), planted(100_000):
        clusters = ng.local_clusters(data.graph, np.flatnonzero(data.members)[:30], data.flags)
        assert np.mean([data.f1(cluster.nodes) for cluster in clusters]) > 0.97
        n_read.append(np.mean([cluster.n_read for cluster in clusters]))
    assert n_read[1] < 2 * n_read[0]


@pytest.mark.parametrize(("n", "degree"), [(50, 5), (2000, 3), (2000, 12), (50_000, 6)])
@pytest.mark.parametrize("rate", [None, 0.1, 0.5])
def test_a_random_graph_with_random_flags_has_no_cluster(n, degree, rate):
    graph, _ = local_random_graph(n, 1, 0, degree / n, random_state=0)
    rng, found = np.random.default_rng(0), 0
    for seed in range(10):
        cluster = ng.local_cluster(graph, [seed], None if rate is None else rng.random(n) < rate)
        found += cluster.found
        assert cluster.found or cluster.nodes.tolist() == [seed]
        assert cluster.found or str(cluster).startswith("No evidence of a cluster")
    assert found <= 1


def test_the_result_is_consistent():
    data = planted()
    cluster = ng.local_cluster(data.graph, [data.seed], data.flags)
    size, ranked = len(cluster.nodes), np.append(cluster.nodes, cluster.near_misses)
    assert cluster.nodes[0] == data.seed
    assert len(set(ranked)) == size + 20
    assert (np.diff(cluster.scores) <= 0).all()
    assert 0.5 < cluster.scores.min() < cluster.scores.max() == 1
    assert cluster.conductance == cluster.profile.conductances[size - 1]
    for k in (1, size, size + 20):
        counted = conductance(data.graph.adjacency, ranked[:k])
        assert cluster.profile.conductances[k - 1] == pytest.approx(counted)
    assert data.graph.adjacency[cluster.near_misses][:, cluster.nodes].sum(axis=1).min() > 0
    assert f"A cluster of {size} nodes" in str(cluster)
    assert repr(cluster).startswith(f"Cluster({size} nodes")


@pytest.mark.parametrize("mass", [None, 4000])
@pytest.mark.parametrize("labelled", [True, False])
def test_max_size_and_outside_are_obeyed(mass, labelled):
    data = planted()
    arguments = data.graph, [data.seed], data.flags if labelled else None, mass
    outside = ng.local_cluster(*arguments).nodes[1:6]
    cluster = ng.local_cluster(*arguments, outside=outside)
    assert not np.isin(outside, np.append(cluster.nodes, cluster.near_misses)).any()
    assert len(cluster.nodes) > 40
    capped = ng.local_cluster(*arguments, max_size=40)
    assert 10 < len(capped.nodes) <= 40
    assert data.members[capped.nodes].mean() > 0.6
    assert mass or is_connected(capped)


@given(cases(), st.sampled_from(["flow", "pagerank"]), st.sampled_from([0, 0.05]), st.data())
def test_any_small_graph_gives_a_sound_result(case, method, epsilon, data):
    n = len(case.labels) + 3
    adjacency = sp.block_diag([case.adjacency, [[0]], cliques(1, 2)]).toarray()
    chosen = data.draw(st.lists(st.integers(0, n - 1), min_size=1, max_size=5, unique=True))
    seeds, outside = chosen[:3], chosen[3:]
    labels = data.draw(st.sampled_from([None, np.append(case.labels, [1, 0, np.nan])]))
    options = {"outside": outside, "method": method, "epsilon": epsilon}
    cluster = ng.local_cluster(adjacency, seeds, labels, **options)
    ranked = np.append(cluster.nodes, cluster.near_misses).tolist()
    assert sorted(cluster.seeds) == sorted(seeds) == sorted(ranked[: len(seeds)])
    assert len(set(ranked) - set(outside)) == len(ranked)
    assert cluster.found or len(cluster.nodes) == len(seeds)
    assert cluster.conductance == pytest.approx(conductance(adjacency, cluster.nodes))
    assert (np.diff([1, *cluster.scores, 0]) <= 0).all()
    assert connected_components(cluster.links)[0] <= len(seeds)
    for node, path in zip(cluster.nodes, cluster.member_table()["path"], strict=True):
        assert (path[0] in seeds, path[-1]) == (True, node)


def test_the_scale_of_the_weights_does_not_matter():
    data = planted()
    clusters = [
        ng.local_cluster(data.graph.adjacency * scale, [data.seed], data.flags)
        for scale in (2.0**-40, 1, 2.0**40)
    ]
    for cluster in clusters[1:]:
        assert set(cluster.nodes) == set(clusters[0].nodes)
        assert_allclose(cluster.scores, clusters[0].scores)


def test_counts_as_weights_hide_no_cluster():
    data = planted(1000, 50, 12, 0.85)
    i, j, _ = data.graph.edges()
    counts = np.ceil(np.random.default_rng(1).lognormal(1, 2, len(i)))
    graph = ng.Graph.from_edges(i, j, counts)
    assert mean_f1(graph, data.classes, lambda _: None, 100) > 0.85


@pytest.mark.parametrize("mass", [None, 300])
@pytest.mark.parametrize("spread", [0, 2])
def test_heavy_tails_of_degrees_and_weights_invent_no_cluster(spread, mass):
    rng, share = np.random.default_rng(1), np.arange(1, 2001) ** -0.7
    ends = rng.choice(2000, (2, 6000), p=share / share.sum())
    graph = ng.Graph.from_edges(*ends, rng.lognormal(0, spread, 6000))
    seeds, flags = rng.choice(graph.ids, 60), rng.random(graph.n_nodes) < 0.3
    assert sum(c.found for c in ng.local_clusters(graph, seeds, flags, mass=mass)) <= 3


def small_groups():
    """Teams of 8 that are nearly cliques, in departments of 20 teams."""
    rng, (i, j) = np.random.default_rng(0), np.triu_indices(1600, 1)
    chance = np.where(i // 8 == j // 8, 0.85, np.where(i // 160 == j // 160, 0.02, 0.0002))
    kept = rng.random(len(i)) < chance
    return ng.Graph.from_edges(i[kept], j[kept], nodes=range(1600))


@pytest.mark.parametrize("accuracy", [None, 0.8])
def test_a_small_group_is_not_lost_in_its_community(accuracy):
    rng = np.random.default_rng(1)

    def flags(team):
        return None if accuracy is None else team ^ (rng.random(1600) > accuracy)

    assert mean_f1(small_groups(), np.arange(1600) // 8, flags, 400) > 0.9


def test_the_scales_are_nested_and_step_out_to_the_community():
    graph = small_groups()
    cluster = ng.local_cluster(graph, 0)
    sets = [set(scale.nodes.tolist()) for scale in cluster.scales]
    assert all(inner < outer for inner, outer in pairwise(sets))
    assert set(cluster.nodes) == set(range(8)) == sets[0]
    assert min(len(nodes ^ set(range(160))) for nodes in sets) <= 16
    for scale in cluster.scales:
        assert scale.conductance == pytest.approx(conductance(graph.adjacency, scale.nodes))


def test_a_classifiers_scores_need_no_calibration():
    data = planted(homophily=0.4, degree=20)
    noise = np.random.default_rng(0).standard_normal(3000)
    for slope, shift in (0.1, 0), (1, -6), (1, 1):

        def scores(members, slope=slope, shift=shift):
            return expit(slope * (2 * members + noise) + shift)

        assert mean_f1(data.graph, data.classes, scores, 15) > 0.85
    assert mean_f1(data.graph, data.classes, lambda _: None, 15) < 0.5


def test_a_few_known_members_in_any_form_lead_to_the_rest():
    data = planted()
    known = np.isin(np.arange(3000), np.flatnonzero(data.members)[::12])
    forms = known, np.where(known, 1, -1), dict.fromkeys(np.flatnonzero(known).tolist(), True)
    first, *others = (ng.local_cluster(data.graph, data.seed, labels) for labels in forms)
    assert data.f1(first.nodes) > 0.97
    assert "higher labels" in first.evidence
    for other in others:
        assert set(other.nodes) == set(first.nodes)


def test_weights_alone_can_mark_the_cluster():
    block = np.arange(90) // 30
    cluster = ng.local_cluster(np.where(block[:, None] == block, 1.0, 0.05), [0])
    assert sorted(cluster.nodes) == list(range(30))


def test_seeds_in_small_components():
    graph = sp.block_diag([[[0]], cliques(1, 4), cliques(6)])
    lone = ng.local_cluster(graph, [0])
    assert (lone.nodes.tolist(), lone.found, lone.evidence) == (
        [0],
        False,
        "the seeds have no edges",
    )
    whole = ng.local_cluster(graph, [2])
    assert (sorted(whole.nodes), whole.conductance) == ([1, 2, 3, 4], 0)
    assert set(ng.local_cluster(graph, [0, 2, 5]).nodes) >= {0, 2, *range(5, 10)}


@pytest.mark.parametrize("adjacency", [[[0]], [[0, 1], [1, 0]], cliques(1, 12)])
@pytest.mark.parametrize("flagged", [False, True])
def test_the_whole_graph_is_not_a_cluster(adjacency, flagged):
    cluster = ng.local_cluster(adjacency, [0], np.ones(len(adjacency)) if flagged else None)
    assert (cluster.nodes.tolist(), cluster.found) == ([0], False)


def test_a_graph_with_no_edges():
    assert not ng.local_cluster(np.zeros((3, 3)), [0, 1]).found


def test_the_karate_club_splits_as_it_did():
    club = nx.karate_club_graph()
    faction = {node for node, side in club.nodes(data="club") if side == "Mr. Hi"}
    assert len(faction ^ set(ng.local_cluster(club, [0]).nodes.tolist())) <= 2


def is_connected(cluster):
    return connected_components(cluster.links)[0] == 1


@pytest.mark.parametrize("accuracy", [None, 0.8])
def test_sparse_rings_of_twenty(accuracy):
    rng, scores = np.random.default_rng(0), []
    for _ in range(50):
        graph, ring = local_random_graph(3000, 20, 0.4, 0.002, random_state=rng)
        flags = None if accuracy is None else ring ^ (rng.random(3000) > accuracy)
        for cluster in ng.local_clusters(graph, np.flatnonzero(ring)[:4], flags, n_threads=1):
            scores.append(2 * ring[cluster.nodes].sum() / (len(cluster.nodes) + 20))
    assert np.mean(scores) > 0.96


@pytest.mark.parametrize("labelled", ["nobody", "a few known", "noisy flags"])
def test_a_neighbour_of_a_ring_does_not_get_the_ring(labelled):
    rng, taken = np.random.default_rng(0), []
    for _ in range(5):
        graph, ring = local_random_graph(3000, 25, 0.5, 0.002, random_state=rng)
        draws = rng.random(3000)
        flags = {"a few known": ring & (draws < 0.3), "noisy flags": ring ^ (draws > 0.9)}
        beside = np.flatnonzero((graph.adjacency @ ring == 1) & ~ring)[:20]
        clusters = ng.local_clusters(graph, beside, flags.get(labelled), n_threads=1)
        taken += [ring[cluster.nodes].sum() > 5 for cluster in clusters]
    assert np.mean(taken) < 0.1


def test_in_a_marketplace_honest_accounts_are_in_no_ring_and_rings_stay_apart():
    rng, accused, whole = np.random.default_rng(0), [], []
    for _ in range(4):
        world = shared_things(rng)
        graph, owner, n_rings = world.graph, world.household, len(world.groups)
        known = np.concatenate([ring[:2] for ring in world.groups])
        flags = np.isin(np.arange(graph.n_nodes), known)
        honest = np.flatnonzero(owner[: world.n_labelled] >= n_rings)[:50]
        clusters = ng.local_clusters(graph, honest, flags, n_threads=1)
        accused += [(owner[cluster.nodes] < n_rings).any() for cluster in clusters]
        clusters = ng.local_clusters(graph, known, flags, n_threads=1)
        assert all(map(is_connected, clusters))
        rings = [set(ring.nodes.tolist()) for ring in ng.merge_clusters(clusters)]
        for group in map(set, world.groups):
            whole.append(any(len(group ^ ring) < len(group) / 3 for ring in rings))
    assert np.mean(accused) < 0.03
    assert np.mean(whole) > 0.85


@pytest.mark.parametrize(("size", "degree"), [(300, 20), (1000, 10)])
@pytest.mark.parametrize("accuracy", [0.85, 1])
def test_a_seed_of_class_0_gets_its_own_class(size, degree, accuracy):
    data = planted(2 * size, size, degree, 0.85)
    labels = data.classes ^ (np.random.default_rng(0).random(2 * size) > accuracy)
    clusters = ng.local_clusters(data.graph, np.flatnonzero(data.members)[:10], labels)
    assert np.mean([data.members[cluster.nodes].mean() for cluster in clusters]) > 0.9
    assert np.mean([data.f1(cluster.nodes) for cluster in clusters]) > 0.8


def test_a_seed_with_the_wrong_flag_still_gets_its_block():
    data = planted()
    for seed in np.flatnonzero(data.members & ~data.flags)[:8]:
        assert data.f1(ng.local_cluster(data.graph, seed, data.flags).nodes) > 0.95


def test_on_a_grid_the_work_follows_the_cluster():
    cells, work = np.arange(200**2).reshape(200, 200), []
    ends = np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1])
    graph = ng.Graph.from_edges(*ends, nodes=cells.ravel())
    for side in 40, 127:
        square = np.isin(cells, cells[20 : 20 + side, 20 : 20 + side]).ravel()
        flags = square ^ (np.random.default_rng(0).random(200**2) > 0.95)
        query = started(graph, [cells[40, 40]], flags)
        query.diffuse()
        membership, n_scored = query.membership(), 0
        while not membership.advance(1):
            n_scored += membership.beliefs.progress["n_scored"][0]
        work.append(n_scored)
        nodes = ng.local_cluster(graph, cells[40, 40], flags).nodes
        assert 2 * square[nodes].sum() / (len(nodes) + side**2) > 0.95
    assert work[1] < 15 * work[0]
