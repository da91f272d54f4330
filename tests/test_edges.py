"""Trust in types of edge, heavy weights, and the model that judges single edges."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import noisygraph as ng
from noisygraph.auditing import pairs
from noisygraph.auditing.edges import EdgeModel, ratio_loss
from noisygraph.backends import HOST
from noisygraph.data.weights import relative_weights
from noisygraph.labels.embedding import FeatureMap
from noisygraph.labels.relations import Relations
from noisygraph.labels.views import fit_views
from noisygraph.storage.schema import from_tree, to_tree

N = 1200
DATA = ng.generators.block_model(N, 4, random_state=0)
REAL = np.array(DATA.graph.edges()[:2])
JUNK = np.random.default_rng(0).integers(N, size=(2, 20_000))
NOISY = ng.noise.flip_labels(DATA.labels, 0.3, random_state=0).labels


def typed(n=N, directed=False, **ends):
    types = np.repeat(list(ends), [len(i) for i, _ in ends.values()])
    return ng.Graph.from_edges(*np.hstack(list(ends.values())), None, range(n), types, directed)


def some(codes, count):
    return np.where(np.arange(len(codes)) < count, codes, -1)


def test_random_edges_get_no_trust_and_weigh_nothing():
    graph = typed(real=REAL, junk=JUNK)
    relations = Relations.fit(graph, some(NOISY, 400), 4)
    table = relations.table()
    assert (table["type"].tolist(), set(table["direction"])) == (["junk", "real"], {"both"})
    assert table["trust"] == pytest.approx([0, 1], abs=0.02)
    weights = relations.weights(graph)
    assert (weights != weights.T).nnz == 0
    assert weights.sum() == pytest.approx(DATA.graph.volume, rel=0.1)


def test_features_expose_random_edges_where_labels_are_too_few():
    graph, rng = typed(real=REAL, junk=JUNK), np.random.default_rng(0)
    assert Relations.fit(graph, some(NOISY, 4), 4).trust.min() == 1
    trust = fit_views(
        graph, DATA.features, some(NOISY, 4), 4, None, HOST, rng
    ).model.relations.trust
    assert trust.ravel() == pytest.approx([0, 1], abs=0.05)


def test_a_type_that_only_reaches_unlabelled_nodes_is_judged_over_two_steps():
    rng = np.random.default_rng(0)
    items = rng.integers(N, size=6000)
    buyers = N + 4 * rng.integers(100, size=6000) + DATA.labels[items]
    graph = typed(N + 400, buys=(buyers, items), sees=(rng.permutation(buyers), items))
    trust = Relations.fit(graph, np.append(NOISY, np.full(400, -1)), 4).trust
    assert trust.ravel() == pytest.approx([1, 0], abs=0.05)


def test_a_later_graph_s_types_are_matched_by_name():
    relations = from_tree(to_tree(Relations.fit(typed(real=REAL, junk=JUNK), NOISY, 4)))
    later = typed(4, real=([0], [1]), new=([1], [2]), junk=([2], [3]))
    real, new, junk = relations.weights(later).diagonal(1)
    assert junk < 0.1 * new < 0.1 * real
    with pytest.raises(ValueError, match="none of them"):
        relations.check(DATA.graph)
    with pytest.raises(ValueError, match="directed graph"):
        Relations.fit(typed(directed=True, real=REAL), NOISY, 4).check(DATA.graph)


def test_a_plain_graph_keeps_its_weights_and_has_no_relations():
    relations = Relations.fit(DATA.graph, NOISY, 4)
    assert (relations.weights(DATA.graph) != DATA.graph.adjacency).nnz == 0
    assert (relations.columns(DATA.graph, DATA.features), len(relations.table()["type"])) == ([], 0)


def test_direction_shows_in_the_views_whose_width_is_bounded(backend):
    truth, rng = np.arange(N) % 2, np.random.default_rng(0)
    ends = 2 * rng.integers(N // 2, size=(2, 5000)) + [[0], [1]]
    graph = ng.Graph.from_edges(*ends, None, range(N), rng.integers(500, size=5000), True)
    views = fit_views(graph, rng.random((N, 3)), some(truth, 100), 2, None, backend, rng)
    degrees = backend.to_host(views.matrix.take(np.arange(N)))[:, views.columns[4]]
    assert len(views.groups()[0]) == views.width <= views.columns[3].stop + 126
    assert max(abs(np.corrcoef(column, truth)[0, 1]) for column in degrees.T) > 0.8


def judge(graph, backend=HOST, features=DATA.features):
    rng, belief = np.random.default_rng(0), np.eye(4)[DATA.labels]
    mapped = FeatureMap.fit(features, backend, rng)
    return EdgeModel(pairs.Nodes(relative_weights(graph), features, mapped, belief), rng, backend)


@pytest.mark.parametrize("odd", [[1e300], [1e-300], [1e9] * 20, [1e12, 1e-12]])
def test_a_few_extreme_weights_change_little(odd):
    graph = ng.Graph.from_edges(*REAL, np.r_[odd, np.ones(REAL.shape[1] - len(odd))], range(N))
    assert abs(judge(graph).spurious - judge(DATA.graph).spurious).mean() < 0.02
    predicted = ng.DiffusionClassifier().fit(graph, DATA.features, some(NOISY, 300)).predict()
    assert np.mean(predicted == DATA.labels) > 0.95


@pytest.mark.parametrize("words", [False, True])
def test_added_edges_rank_first_on_every_backend(backend, words):
    graph = ng.noise.add_edges(DATA.graph, 0.2, random_state=0).graph
    features = np.hstack([DATA.features > 1, DATA.features < -1]) * 1.0 if words else DATA.features
    model, (i, j, _) = judge(graph, backend, features), graph.edges()
    assert roc_auc_score(DATA.graph.adjacency[i, j] == 0, model.spurious) > 0.75
    np.testing.assert_allclose(model.spurious, judge(graph, HOST, features).spurious, atol=0.03)
    assert (model.matrix()[j, i] == model.spurious).all()


@pytest.mark.parametrize(("homophily", "expected"), [(1, 0), (0.85, 0.2), (0.25, 1)])
def test_random_edges_are_counted(homophily, expected):
    data = ng.generators.block_model(N, 4, homophily=homophily, n_features=0, random_state=0)
    nodes = pairs.Nodes(relative_weights(data.graph), None, None, np.eye(4)[data.labels])
    spurious = EdgeModel(nodes, np.random.default_rng(0)).spurious
    assert spurious.mean() == pytest.approx(expected, abs=0.11)


def test_path_counts_match_dense_products_without_the_pair_s_edge():
    matrix = ng.generators.block_model(30, 2, degree=6, random_state=0).graph.adjacency
    i, j = np.triu_indices(30, 1)
    got, degree = HOST.path_counts(pairs.steps(matrix), i, j), np.diff(matrix.indptr).clip(1)
    for row, a, b in zip(got.T, i, j, strict=True):
        rest = matrix.toarray()
        rest[a, b] = rest[b, a] = 0
        damped = rest / np.sqrt(degree)
        expected = rest[a] @ rest[b], damped[a] @ damped[b], damped[a] @ rest @ damped[b]
        np.testing.assert_allclose(row, expected, atol=1e-5)


def test_paths_follow_few_of_a_hub_s_edges():
    star = ng.Graph.from_edges(np.zeros(1000, int), np.arange(1, 1001))
    assert np.diff(pairs.steps(star.adjacency).indptr).tolist() == [125] + [1] * 1000


def test_the_edge_model_s_gradient_matches_central_differences():
    terms, theta = np.random.default_rng(0).standard_normal((3, 40)), np.array([0.3, -0.5, 1])
    given, steps = (-1, terms, np.where(np.arange(40) < 15, 1.0, -1.0), 15, HOST), 1e-6 * np.eye(3)
    slopes = [(ratio_loss(theta + s, *given)[0] - ratio_loss(theta - s, *given)[0]) for s in steps]
    np.testing.assert_allclose(ratio_loss(theta, *given)[1], np.array(slopes) / 2e-6, atol=1e-7)


def test_the_axes_turn_to_rare_words_that_neighbours_share(backend):
    rng, n = np.random.default_rng(0), 3000
    data = ng.generators.block_model(n, 4, homophily=0.95, n_features=0, random_state=0)
    telling = 2000 + 4 * rng.integers(500, size=n) + data.labels
    words = np.column_stack([rng.integers(2000, size=(n, 5)), telling]).ravel()
    x = sp.csr_array((np.ones(6 * n, np.float32), (np.repeat(np.arange(n), 6), words)))
    plain = FeatureMap.fit(x, backend, rng)
    turned = plain.along_edges(x, relative_weights(data.graph), backend)

    def between_classes(feature_map):
        z = feature_map.rows(x, backend, np.arange(n))
        return sum(np.square(z[data.labels == c].mean(axis=0)).sum() for c in range(4))

    assert between_classes(turned) > 2 * between_classes(plain)
