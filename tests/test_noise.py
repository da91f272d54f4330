import numpy as np
import pytest

import noisygraph as ng

DATA = ng.generators.block_model(600, 4, homophily=0.7, random_state=0)


def edge_set(graph):
    return set(zip(*graph.edges()[:2], strict=True))


@pytest.mark.parametrize("kind", ["uniform", "pair", "instance"])
def test_exactly_the_asked_share_of_labels_changes(kind):
    labels = np.where(np.arange(600) < 400, DATA.labels, -1)
    noisy = ng.noise.flip_labels(labels, 0.25, kind, features=DATA.features, random_state=0)
    assert (noisy.changed == (noisy.labels != labels)).all()
    assert (noisy.changed[:400].sum(), noisy.changed[400:].sum()) == (100, 0)
    shifts = set((noisy.labels - labels)[noisy.changed] % 4)
    assert shifts == ({1} if kind == "pair" else {1, 2, 3})


def test_instance_noise_moves_a_label_to_a_class_that_its_node_resembles():
    noisy = ng.noise.flip_labels(
        DATA.labels, 0.1, "instance", features=DATA.features, random_state=0
    )
    means = np.array([DATA.features[DATA.labels == c].mean(axis=0) for c in range(4)])
    nearest = np.linalg.norm(DATA.features[:, None] - means, axis=2).argmin(axis=1)
    assert np.mean((nearest == noisy.labels)[noisy.changed]) > 0.6


@pytest.mark.parametrize(
    "corrupt", [ng.noise.add_edges, ng.noise.remove_edges, ng.noise.toggle_edges]
)
def test_edge_noise_reports_what_it_changed(corrupt):
    noisy, before = corrupt(DATA.graph, 0.2, random_state=0), edge_set(DATA.graph)
    added, removed = set(map(tuple, noisy.added)), set(map(tuple, noisy.removed))
    assert edge_set(noisy.graph) - before == added
    assert before - edge_set(noisy.graph) == removed
    assert len(added) + len(removed) == round(0.2 * DATA.graph.n_edges)


def test_the_block_model_has_its_degree_and_homophily():
    i, j, _ = DATA.graph.edges()
    assert DATA.graph.degree.mean() == pytest.approx(10, abs=0.3)
    assert np.mean(DATA.labels[i] == DATA.labels[j]) == pytest.approx(0.7, abs=0.03)


def test_the_local_random_graph_has_its_densities():
    graph, members = ng.generators.local_random_graph(2000, 200, 0.1, 0.01, random_state=0)
    inside = graph.adjacency[members]
    assert inside[:, members].nnz / (200 * 199) == pytest.approx(0.1, rel=0.07)
    assert inside[:, ~members].nnz / (200 * 1800) == pytest.approx(0.01, rel=0.07)
    flags = ng.generators.noisy_flags(members, 0.9, 0.7, random_state=0)
    assert (flags[members].sum(), flags[~members].sum()) == (140, 180)


def test_a_weak_model_s_mistakes_follow_the_features_and_shrink_with_more_examples():
    data = ng.generators.block_model(900, 3, random_state=0)
    features = np.vstack([data.features[:-1], data.features[:1]])
    few, many = (ng.noise.weak_model(data.labels, features, k, random_state=0) for k in (2, 200))
    assert few.changed.mean() > many.changed.mean() + 0.1
    assert few.labels[0] == few.labels[-1]
    assert (few.changed == (few.labels != data.labels)).all()
    assert (few.probabilities.argmax(axis=1) == few.labels).all()


def test_wrong_batches_are_filed_whole_under_one_class():
    data = ng.generators.block_model(900, 3, homophily=0.95, random_state=0)
    noisy = ng.noise.wrong_batches(data.labels, data.graph, 30, 4, random_state=0)
    bad = np.unique(noisy.groups[noisy.changed])
    assert len(bad) == 4
    for group in bad:
        assert len(set(noisy.labels[noisy.groups == group])) == 1
        assert noisy.changed[noisy.groups == group].mean() > 0.5


def test_noise_keeps_types_and_direction():
    ring = np.arange(40)
    graph = ng.Graph.from_edges(ring, (ring + 1) % 40, types=["a", "b"] * 20, directed=True)
    more, fewer = (f(graph, 0.25, 0).graph for f in (ng.noise.add_edges, ng.noise.remove_edges))
    old, after_more, after_fewer = (
        set(zip(*g.edge_table().values(), strict=True)) for g in (graph, more, fewer)
    )
    assert after_fewer < old < after_more
    assert (len(after_fewer), len(after_more), more.directed) == (30, 50, True)
