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
