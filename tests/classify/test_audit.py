import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import noisygraph as ng
from tests.classify.problems import problem

DATA, LABELS = problem(1500, 4, share=0.9)
WRONG = (DATA.labels != LABELS) & (LABELS >= 0)


@pytest.fixture(scope="module")
def report():
    graph = ng.Graph(DATA.graph, ids=[f"n{k}" for k in range(1500)])
    return ng.audit(graph, DATA.features, LABELS)


@pytest.mark.parametrize("options", [{}, {"signal": 1.5, "homophily": 0.6}, {"n_features": 0}])
@pytest.mark.parametrize("rate", [0.1, 0.4])
def test_the_noise_rate_is_found(rate, options):
    data, labels = problem(2000, 4, rate=rate, **options)
    assert ng.audit(data.graph, data.features, labels).noise_rate == pytest.approx(rate, abs=0.03)


@pytest.mark.parametrize(
    "options", [{}, {"signal": 1, "homophily": 0.5}, {"signal": 0, "homophily": 0.25}]
)
def test_clean_labels_draw_almost_no_flags_however_hard_they_are(options):
    data, labels = problem(2000, 4, rate=0, **options)
    assert np.mean(ng.audit(data.graph, data.features, labels).label_error > 0.5) < 0.01


def test_the_confusion_matrix_shows_pair_noise(backend):
    data, labels = problem(1500, 4, rate=0.3, kind="pair")
    found = ng.audit(data.graph, data.features, labels, backend=backend).confusion
    np.testing.assert_allclose(found, 0.7 * np.eye(4) + 0.3 * np.roll(np.eye(4), 1, 1), atol=0.06)


def test_the_label_table_ranks_wrong_labels_first_with_their_evidence(report):
    table = report.label_table(top=200)
    rows = report.graph.rows_of(table["id"])
    assert (np.diff(table["error_probability"]) <= 0).all()
    assert report.expected_errors(300) == pytest.approx(min(300, WRONG.sum()), abs=10)
    assert (table["label"] == LABELS[rows]).all()
    assert WRONG[rows].all()
    for column in "suggested", "features_say", "neighbours_say":
        assert np.mean(table[column] == DATA.labels[rows]) > 0.8
    assert (np.isnan(report.label_error) == (LABELS < 0)).all()
    assert f"  {table['id'][0]}: {table['label'][0]}, probably" in str(report)


@pytest.mark.parametrize("n_features", [32, 0])
@pytest.mark.parametrize(("homophily", "helps"), [(0.8, True), (0.25, False)])
def test_it_says_whether_the_graph_helps(homophily, helps, n_features):
    data, labels = problem(1000, 4, homophily=homophily, n_features=n_features)
    assert ng.audit(data.graph, data.features, labels).graph_helps is helps


def test_a_verified_label_is_never_flagged_and_a_rare_class_is_not_judged():
    labels = LABELS.copy()
    labels[np.flatnonzero(~WRONG)[0]] = 9
    report = ng.audit(DATA.graph, DATA.features, labels, verified=WRONG & (np.arange(1500) < 50))
    assert (report.label_error[:50][WRONG[:50]] == 0).all()
    kept = report.reviewed | (labels == 9)
    assert (report.suggested[kept] == labels[kept]).all()
    assert report.label_error[labels == 9] < 0.5
    assert "too few labels to judge: 9." in str(report)


@pytest.fixture(scope="module")
def points():
    """Points joined to those near them, with the side that each lies on as its class."""
    x = np.random.default_rng(0).random((600, 2))
    return ng.Graph(np.linalg.norm(x[:, None] - x, axis=2) < 0.07), x, (x[:, 0] > 0.5).astype(int)


@pytest.mark.parametrize("with_features", [True, False])
def test_false_edges_are_ranked_first_and_counted(points, with_features):
    graph, x, labels = points
    noisy = ng.noise.add_edges(graph, 0.1, random_state=0)
    report = ng.audit(noisy.graph, x if with_features else None, labels)
    table = report.edge_table()
    pairs = table["source"], table["target"]
    assert roc_auc_score(graph.adjacency[pairs] == 0, table["spurious_probability"]) > 0.97
    assert table["spurious_probability"].sum() == pytest.approx(len(noisy.added), rel=0.3)
    np.testing.assert_allclose(
        report.edge_error[pairs[::-1]], table["spurious_probability"], atol=1e-12
    )
    assert report.edge_error.nnz == noisy.graph.adjacency.nnz


def test_removed_edges_are_proposed(points):
    graph, x, labels = points
    thinned = ng.noise.remove_edges(graph, 0.1, random_state=0).graph
    table = ng.audit(thinned, x, labels).missing_edges(50)
    pairs = table["source"], table["target"]
    assert not thinned.adjacency[pairs].any()
    assert graph.adjacency[pairs].mean() > 0.5


def test_light_edges_are_doubted_where_the_false_ones_are_light():
    data, labels = problem(1000, 4, homophily=1.0)
    noisy = ng.noise.add_edges(data.graph, 0.2, random_state=0)
    table = ng.audit(
        noisy.graph.adjacency + 4 * data.graph.adjacency, data.features, labels
    ).edge_table()
    assert roc_auc_score(table["weight"] == 1, table["spurious_probability"]) > 0.97


@pytest.mark.parametrize("weight", [0, 1])
def test_the_smallest_graphs_are_audited(weight):
    report = ng.audit([[0, weight], [weight, 0]], [[1.0], [2.0]], ["a", "b"])
    assert report.suggested.tolist() == ["a", "b"]
    assert len(report.edge_table()["source"]) + len(report.missing_edges()["source"]) == 1
    assert "too few labels" in str(report)


@pytest.mark.parametrize(("homophily", "signal", "rough"), [(0.9, 3, False), (0.6, 0.7, True)])
def test_the_summary_says_when_the_noise_rate_is_a_guess(homophily, signal, rough):
    data, labels = problem(1000, 2, rate=0.3, homophily=homophily, signal=signal)
    assert ("rough guess" in str(ng.audit(data.graph, data.features, labels))) == rough
