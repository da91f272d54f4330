"""The defaults work out for themselves what to trust."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import noisygraph as ng
from tests.classify.problems import accuracy, calibration_error, problem

BOTH = pytest.mark.parametrize("kind", [ng.DiffusionClassifier, ng.RNCGLN])
CASES = {
    "20 labels": ({"n": 1000, "share": 0.02, "rate": 0.1}, 0.9),
    "useless graph": ({"n": 1000, "share": 0.3, "homophily": 1 / 3, "signal": 3}, 0.9),
    "useless features": ({"n": 1000, "share": 0.2, "signal": 0}, 0.9),
    "edges join unlike nodes": (
        {"n": 1000, "n_classes": 2, "share": 0.3, "homophily": 0.1, "signal": 0.5},
        0.9,
    ),
    "pair noise": ({"n": 1000, "share": 0.5, "rate": 0.35, "kind": "pair"}, 0.95),
    "many classes": ({"n": 2000, "n_classes": 100, "share": 0.5, "signal": 3}, 0.9),
}


@BOTH
@pytest.mark.parametrize("case", CASES)
def test_one_set_of_defaults_suits_unlike_problems(kind, case):
    options, bar = CASES[case]
    data, labels = problem(**options)
    assert accuracy(kind().fit(data.graph, data.features, labels), data) > bar


@BOTH
def test_probabilities_are_calibrated_to_the_true_class(kind):
    data, labels = problem(6000, 4, share=0.5, rate=0.3, signal=1.2, homophily=0.55, degree=6)
    p = kind().fit(data.graph, data.features, labels).predict_proba()
    assert 0.6 < p.max(axis=1).mean() < 0.9
    assert calibration_error(p, data.labels) < 0.05


@BOTH
def test_a_handful_of_labels_gives_no_certainty(kind):
    data, labels = problem(500, share=0.012, rate=0)
    assert kind().fit(data.graph, data.features, labels).predict_proba()[labels < 0].max() < 0.9


@BOTH
def test_labels_against_well_parted_classes_are_corrected(kind):
    data, labels = problem(1000, 2, rate=0.3, homophily=0.1, signal=0.5)
    model = kind().fit(data.graph, data.features, labels)
    assert accuracy(model, data) > 0.95
    assert calibration_error(model.predict_proba(), data.labels) < 0.05


def test_a_network_that_memorises_does_not_spoil_a_weak_start():
    data, labels = problem(1500, share=0.17, rate=0.3, signal=0.8, homophily=1 / 3)
    start, network = (
        accuracy(kind().fit(data.graph, data.features, labels), data)
        for kind in (ng.DiffusionClassifier, ng.RNCGLN)
    )
    assert network > start - 0.01


@BOTH
def test_small_classes_are_not_swallowed(kind):
    data, labels = problem(2000, 12, share=0.5, proportions=np.arange(1.0, 13) ** -1.5)
    right = kind().fit(data.graph, data.features, labels).predict() == data.labels
    assert min(right[data.labels == c].mean() for c in range(12)) > 0.7


@BOTH
def test_weights_say_which_edges_to_follow(kind):
    data, labels = problem(600, share=0.2, homophily=1 / 3, degree=20, n_features=0)
    i, j, _ = data.graph.edges()
    weighted = ng.Graph.from_edges(i, j, np.where(data.labels[i] == data.labels[j], 20, 1))
    assert accuracy(kind().fit(weighted, None, labels), data) > 0.9
    assert accuracy(kind().fit(data.graph, None, labels), data) < 0.6


@BOTH
def test_a_class_with_one_label_stays(kind):
    data, labels = problem(401, 2)
    labels[0] = 2
    assert kind().fit(data.graph, data.features, labels).predict()[0] == 2


@pytest.mark.parametrize("shape", ["star", "ring"])
def test_memory_is_linear_on_a_star_and_a_ring(shape):
    def peak(n):
        ends = np.arange(1, n), np.zeros(n - 1, int) if shape == "star" else np.arange(n - 1)
        graph = sp.coo_array((np.ones(n - 1), ends), shape=(n, n))
        data, labels = problem(n, share=0.1, n_features=4)
        tracemalloc.start()
        ng.RNCGLN(width=8, hidden=8, warm_up=1, max_epochs=2).fit(graph, data.features, labels)
        ng.audit(graph, data.features, labels).missing_edges(5)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(20_000) < 5 * peak(5_000)
