"""The default network gains where it can, is judged fairly, and otherwise keeps its start."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import noisygraph as ng
from noisygraph.backends import HOST
from noisygraph.data.problem import check_problem
from noisygraph.estimators.network import training
from noisygraph.estimators.network.inputs import Columns, NodeTable, RampedRows
from noisygraph.labels.fitting import fit_labels
from tests.classify.problems import calibration_error, problem

N = 1500
RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((N, 4))
PRODUCT = (FEATURES[:, 0] * FEATURES[:, 1] > 0).astype(int)
LABELS = ng.noise.flip_labels(
    np.where(np.arange(N) < 1000, PRODUCT, -1), 0.15, random_state=0
).labels
GRAPH = problem(N)[0].graph


def both(*given, **options):
    return [kind().fit(*given, **options) for kind in (ng.DiffusionClassifier, ng.RNCGLN)]


@pytest.fixture(scope="module")
def fitted():
    return both(GRAPH, FEATURES, LABELS)


def test_the_networks_gain_where_no_linear_model_can(fitted):
    linear, network = (np.mean((model.predict() == PRODUCT)[LABELS < 0]) for model in fitted)
    assert linear < 0.65
    assert network > 0.88
    assert calibration_error(fitted[1].predict_proba(), PRODUCT) < 0.08


def test_wrong_labels_are_corrected_and_not_memorised():
    """Memorising would correct none. A fit corrects two thirds on average, but at times few."""
    wrong = (LABELS >= 0) & (LABELS != PRODUCT)
    fits = [ng.RNCGLN(random_state=seed).fit(GRAPH, FEATURES, LABELS) for seed in range(5)]
    assert np.mean([(fit.predict() == PRODUCT)[wrong] for fit in fits]) > 0.3


def test_the_networks_are_saved_and_serve_a_later_graph(fitted, backend, tmp_path):
    fitted[1].save(tmp_path / "model")
    model = ng.load(tmp_path / "model", backend=backend)
    np.testing.assert_allclose(
        model.predict_proba(GRAPH, FEATURES), model.predict_proba(), atol=2e-3
    )
    strangers = ng.Graph(GRAPH.adjacency, ids=N + np.arange(N))
    assert np.mean(model.predict(strangers, -FEATURES) == PRODUCT) > 0.85


def test_nodes_with_no_edge_get_the_networks_only_if_those_learnt_from_such_nodes(fitted):
    linear, network = (model.predict_proba(None, FEATURES[1000:]) for model in fitted)
    np.testing.assert_allclose(network, linear, atol=0.03)
    table = pd.DataFrame(FEATURES, columns=list("abcd")).mask(np.eye(N, 4, dtype=bool))
    table["note"] = np.random.default_rng(0).choice(["red shoe", "blue hat", "old coat"], N)
    model = ng.RNCGLN().fit(None, table, LABELS)
    assert np.mean(model.predict(None, table[1000:]) == PRODUCT[1000:]) > 0.85
    alone = model.predict_proba(None, table[1499:])
    np.testing.assert_allclose(alone, model.predict_proba()[1499:], atol=2e-3)


def test_each_type_of_edge_has_its_own_neighbour_means():
    rng, rows = np.random.default_rng(0), np.arange(N)
    pays, calls, x = rng.permutation(N), rng.permutation(N), FEATURES[:, :1]
    truth, types = (x[pays, 0] * x[calls, 0] > 0).astype(int), np.repeat(["pays", "calls"], N)
    ends = np.tile(rows, 2), np.append(pays, calls)
    graph = ng.Graph.from_edges(*ends, nodes=rows, types=types, directed=True)
    model = ng.RNCGLN().fit(graph, x, np.where(rows < 1200, truth, -1))
    assert np.mean((model.predict() == truth)[1200:]) > 0.85
    np.testing.assert_allclose(model.predict_proba(graph, x), model.predict_proba(), atol=2e-3)
    assert np.isfinite(model.predict_proba(None, x[:3])).all()


@pytest.mark.parametrize(
    ("share", "most"), [(0.05, 4), (0.6, 20)], ids=["too few labels to judge", "no gain"]
)
def test_without_a_gain_a_short_training_ends_in_the_start_s_answer(share, most, monkeypatch):
    data, labels = problem(1000, share=share)
    epochs, run_epoch = [], training.Trainer.run_epoch
    monkeypatch.setattr(training.Trainer, "run_epoch", lambda t: epochs.append(t) or run_epoch(t))
    linear, network = both(data.graph, data.features, labels)
    np.testing.assert_allclose(network.predict_proba(), linear.predict_proba(), atol=1e-5)
    assert len(epochs) <= most
    assert network.history_["loss"][-1] < network.history_["loss"][0]
    cosine, same = network.embedding_ @ network.embedding_.T, data.labels[:, None] == data.labels
    assert cosine[same].mean() > cosine[~same].mean() + 0.3


def test_labels_that_nothing_predicts_stay_unpredicted():
    # In a clique, the mean of the other members' labels would give a node's own label away.
    graph = sp.block_diag([np.ones((15, 15))] * 60)
    labels = np.where(np.arange(900) % 5, np.random.default_rng(0).integers(2, size=900), -1)
    assert ng.RNCGLN().fit(graph, None, labels).predict_proba()[labels < 0].max() < 0.7


@pytest.mark.parametrize("noise", [0, 0.2])
def test_validation_labels_set_the_class_shares(noise):
    options = {"signal": 1, "homophily": 0.6, "degree": 4, "proportions": [8, 1, 1]}
    data, rows = problem(3000, **options)[0], np.arange(3000)
    labels = np.full(3000, -1)
    for c in range(3):
        labels[np.flatnonzero(data.labels == c)[:30]] = c
    validation = ng.noise.flip_labels(np.where(rows > 2200, data.labels, -1), noise, random_state=0)
    linear, network = (
        np.mean(model.predict() == data.labels)
        for model in both(data.graph, data.features, labels, validation=validation.labels)
    )
    assert network > linear + 0.05


@pytest.fixture(scope="module")
def table():
    data, labels = problem(120, share=0.7, n_features=3)
    rng = np.random.default_rng(0)
    start = fit_labels(check_problem(data.graph, data.features, labels), HOST, rng)
    columns, given = Columns.fit(start.context, labels, rng), (data.graph, start.problem.features)
    return NodeTable(columns, *given, start.context, start.ensemble.labels)


def test_label_columns_hold_neither_a_node_s_own_label_nor_the_hidden_fold(table):
    labels, step = table.labels, table.mean.toarray()
    shown = (labels.codes >= 0) * (labels.folds != 2) * labels.weights
    y = (labels.codes[:, None] == table.columns.classes) * 1.0
    y = (y - y[labels.codes >= 0].mean(axis=0)) * shown[:, None]
    table.hide(2)
    expected = np.hstack([step @ y, (step @ step * (1 - np.eye(120))) @ y])
    np.testing.assert_allclose(table.matrix[:, table.cuts[1] :], expected, atol=1e-5)


def test_ramps_rise_between_the_quantiles_of_their_column(table, backend):
    ramps, column = table.fit_ramps(RNG), table.cuts[0] + 1
    x = RampedRows(table.matrix, ramps, backend)[backend.to_device(np.arange(120))]
    got, values = backend.to_host(x)[:, ramps.columns == column], table.matrix[:, column]
    knots = np.quantile(values, np.linspace(0, 1, 9))
    expected = np.clip((values[:, None] - knots[:-1]) / np.diff(knots), 0, 1)
    np.testing.assert_allclose(
        got / np.ptp(got, axis=0), expected - expected.mean(axis=0), atol=1e-4
    )
