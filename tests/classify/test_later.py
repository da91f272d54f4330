"""A fitted model is asked about single nodes, says why, and takes in confirmed ones."""

import itertools
import logging

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.model_selection import cross_val_score

import noisygraph as ng
from noisygraph.data import graph as graph_module
from noisygraph.data import surroundings
from tests.classify.problems import problem

DATA, LABELS = problem(1200, 3, share=0.5, degree=4, n_features=6, signal=2)
IDS = np.array([f"n{k}" for k in range(1200)], object)
GRAPH, TABLE = ng.Graph(DATA.graph, ids=IDS), pd.DataFrame(DATA.features, IDS, list("abcdef"))


@pytest.fixture
def small_surroundings(monkeypatch):
    for module in surroundings, graph_module:
        monkeypatch.setattr(module, "MOST_NODES", 300)


@pytest.fixture(scope="module")
def model():
    return ng.DiffusionClassifier().fit(GRAPH, TABLE, LABELS)


@pytest.mark.usefixtures("small_surroundings")
@pytest.mark.parametrize("features", [DATA.features, None], ids=["features", "none"])
def test_a_node_is_scored_from_its_surroundings_as_from_the_whole_graph(make, features):
    model, rows = make().fit(GRAPH, features, LABELS), np.arange(585, 615)
    each = np.vstack([model.predict_proba(GRAPH, features, nodes=[node]) for node in IDS[rows]])
    assert np.abs(each - model.predict_proba()[rows]).mean() < 0.02
    np.testing.assert_array_equal(model.predict(nodes=IDS[[7, 3]]), model.predict()[[7, 3]])
    assert model.predict(GRAPH, features, nodes=[]).shape == (0,)


def test_a_subgraph_of_three_hops_gives_as_good_an_answer_as_the_whole_graph():
    data = ng.generators.block_model(100_000, 8, homophily=0.6, signal=1, random_state=0)
    labels = np.where(np.arange(100_000) % 10, -1, data.labels)
    graph, matrix = ng.Graph(data.graph, ids=10**6 + np.arange(100_000)), data.graph.adjacency
    model = ng.DiffusionClassifier().fit(graph, data.features, labels)

    def from_subgraph(row):
        rows = [row]
        for _ in range(3):
            rows = np.union1d(rows, matrix[rows].indices)
        part = ng.Graph(matrix[rows][:, rows], ids=graph.ids[rows])
        return model.predict(part, data.features[rows])[rows.searchsorted(row)]

    asked = np.arange(1, 6000, 10)
    whole = np.mean(model.predict()[asked] == data.labels[asked])
    assert np.mean([*map(from_subgraph, asked)] == data.labels[asked]) > whole - 0.02


@pytest.mark.usefixtures("small_surroundings")
def test_only_the_surroundings_are_read_in_any_form_of_table(model):
    far = np.setdiff1d(np.arange(1200), surroundings.nearest(GRAPH.adjacency, 900)[0])
    spoilt = TABLE.copy()
    spoilt.iloc[far] = np.inf
    expected = model.predict_proba(GRAPH, TABLE, nodes=["n900"])
    with_ids = pl.DataFrame({"id": IDS.tolist(), **spoilt.to_dict("list")})
    for form in spoilt[::-1], spoilt.to_numpy(), spoilt.reset_index(drop=True), with_ids.reverse():
        np.testing.assert_allclose(model.predict_proba(GRAPH, form, nodes=["n900"]), expected, 1e-4)
    with pytest.raises(ValueError, match="'gone' is not a node"):
        model.predict(GRAPH, TABLE, nodes=["gone"])
    with pytest.raises(ValueError, match="'gone' was not in the fit"):
        model.predict(nodes=["gone"])


@pytest.mark.usefixtures("small_surroundings")
@pytest.mark.parametrize("directed", [False, True])
def test_the_surroundings_keep_their_types_directions_and_weights(directed):
    rng = np.random.default_rng(0)
    i, j = rng.integers(1000, size=(2, 3000))
    i, j, types = np.r_[i, j[:500]], np.r_[j, i[:500]], rng.integers(3, size=3500)
    graph = ng.Graph.from_edges(i, j, rng.random(3500), range(1000), types, directed)
    part, kept = graph.around(np.array([5, 17]))
    edges = pd.DataFrame(graph.edge_table())
    inside = edges[edges.source.isin(kept) & edges.target.isin(kept)].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(part.edge_table()), inside)
    assert {*graph.adjacency[[5, 17]].indices} < {*kept}


def test_a_hub_costs_no_more_than_the_bound():
    n = 100_000
    star = ng.Graph.from_edges(np.zeros(n - 1, int), np.arange(1, n))
    part, kept = star.around(np.array([77_777]))
    assert (part.n_nodes, part.n_edges) == (
        surroundings.MOST_EDGES + 2,
        surroundings.MOST_EDGES + 1,
    )
    assert kept[-1] > 0.99 * n


def test_the_parts_of_an_explanation_add_up_to_the_prediction(make):
    model = make().fit(GRAPH, TABLE, LABELS)
    p = model.predict_proba(GRAPH, TABLE, nodes=["n5", "n900"])
    for found, row in zip(model.explain(["n5", "n900"], GRAPH, TABLE), p, strict=True):
        assert (found.label, found.probability) == (row.argmax(), pytest.approx(row.max(), 1e-4))
        assert found.log_odds == pytest.approx(np.log(row.max() / row[found.rival]), 1e-3)
        assert sum(part.effect for part in found.parts) == pytest.approx(found.log_odds, abs=1e-4)


def test_an_explanation_names_the_column_that_decides_and_an_overruled_label():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600)
    table = pd.DataFrame(
        {
            "count": rng.integers(9, size=600),
            "shop": np.array(["north", "south"])[truth],
            "added": pd.Timestamp("2026") + pd.to_timedelta(rng.random(600), "D"),
            "vector": list(rng.random((600, 3))),
        }
    )
    labels = np.where(np.arange(600) % 10, truth, 1 - truth)
    (found,) = ng.DiffusionClassifier().fit(None, table, labels).explain([0], None, table)
    named = [part for part in found.parts if part.kind == "column" and part.name]
    assert (found.label, named[0].name, named[0].effect > 1) == (truth[0], "shop", True)
    assert found.parts[-1].kind == "own label"
    assert found.parts[-1].effect < -1
    assert f"its column shop is {table['shop'][0]}" in str(found)


def test_sparse_columns_are_explained_too():
    words = sp.csr_array(np.c_[np.eye(3)[DATA.labels], np.eye(40)[np.arange(1200) % 40]])
    (found,) = ng.DiffusionClassifier().fit(None, words, LABELS).explain([900], None, words)
    assert max((x.effect, x.name) for x in found.parts if x.name is not None)[1] == DATA.labels[900]


def rings():
    """Return ten rings of eight in a sparse graph, and a model that knows members of nine."""
    background = ng.generators.block_model(1000, 2, homophily=0.5, degree=4, random_state=0).graph
    cliques = sp.block_diag([*[np.ones((8, 8))] * 10, sp.csr_array((920, 920))])
    others = sp.block_diag([sp.csr_array((200, 200)), *[np.ones((8, 8))] * 100])
    graph = ng.Graph(background.adjacency + cliques + others, ids=5000 + np.arange(1000))
    known = {5000 + row: 1 for row in range(72) if row % 8 < 4}
    features = np.random.default_rng(0).random((1000, 2))
    return graph, features, ng.DiffusionClassifier().fit(graph, features, known)


def test_a_confirmed_node_raises_its_ring_and_explains_it_also_once_saved(tmp_path):
    graph, features, model = rings()
    ring = range(5074, 5080)
    before = model.predict_proba(graph, features, nodes=ring)[:, 1]
    model.add_verified(pd.Series({"5072": 1, 5073: True})).save(tmp_path / "m")
    model = ng.load(tmp_path / "m")
    assert (model.predict_proba(graph, features, nodes=ring)[:, 1] > 3 * before).all()
    assert model.predict(graph, features, nodes=[5072]) == model.predict(nodes=[5073]) == [1]
    (found,) = model.explain([5004], graph, features, top=4)
    members = {part.name for part in found.parts if part.kind == "known member"}
    assert members == {5000, 5001, 5002, 5003, None}
    with pytest.raises(ValueError, match="a new class needs a new fit"):
        model.add_verified({5000: 2})


def test_a_node_that_was_not_in_the_fit_can_be_confirmed(make):
    model = make().fit(GRAPH, TABLE, LABELS).add_verified({"new": 2})
    later = pd.DataFrame(DATA.features[DATA.labels == 0][:2], ["new", "other"], list("abcdef"))
    assert model.predict_proba(None, later)[:, 2].round(0).tolist() == [1, 0]


@pytest.mark.parametrize("kind", ["kept", "dropped", "paper"])
def test_new_nodes_are_embedded_as_the_fitted_ones_were(kind, caplog, tmp_path):
    x = np.random.default_rng(0).standard_normal((1200, 2))
    known = np.arange(1200) < (1200 if kind == "kept" else 80)
    labels = np.where(known, x[:, 0] * x[:, 1] > 0, -1)
    model = ng.RNCGLN.paper(width=8, hidden=8, max_epochs=3) if kind == "paper" else ng.RNCGLN()
    with caplog.at_level(logging.INFO, "noisygraph"):
        model.fit(GRAPH, x, labels).save(tmp_path / "m")
    model = ng.load(tmp_path / "m")
    said = {"kept": "kept all 5", "dropped": "trained no networks", "paper": "published network"}
    assert said[kind] in caplog.text
    assert model.networks_kept_ == (kind != "dropped")
    np.testing.assert_allclose(model.transform(GRAPH, x), model.embedding_, atol=2e-3)
    np.testing.assert_array_equal(model.transform(nodes=["n3"]), model.embedding_[[3]])
    assert np.linalg.norm(model.transform(None, x[:5] + 0.1), axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("kind", "shift"),
    [("date", 20), *itertools.product(["date", "number", "matrix"], [60, -60, 10_000])],
)
def test_a_value_far_outside_the_fitted_range_does_not_take_over(kind, shift):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=900)
    days, other = 30 * rng.random(900) + 5 * truth, np.eye(3)[truth] + rng.normal(0, 0.35, (900, 3))

    def features(days):
        if kind == "matrix":
            return np.c_[other, days]
        column = pd.Timestamp("2026") + pd.to_timedelta(days, "D") if kind == "date" else days
        return pd.DataFrame(other).assign(when=column)

    model = ng.DiffusionClassifier().fit(None, features(days), truth)
    assert np.mean(model.predict(None, features(days + shift)) == truth) > 0.9


def test_the_hour_of_a_later_date_still_counts():
    times = pd.Timestamp("2026") + pd.to_timedelta(np.random.default_rng(0).random(900) * 40, "D")
    model = ng.DiffusionClassifier().fit(None, pd.DataFrame({"at": times}), 1 * (times.hour < 6))
    later = pd.DataFrame({"at": times + pd.Timedelta(days=200)})
    assert np.mean(model.predict(None, later) == (times.hour < 6)) > 0.97


def test_a_value_just_outside_the_range_still_counts():
    x = np.random.default_rng(0).random((300, 1))
    model = ng.DiffusionClassifier().fit(None, x, (x[:, 0] > 0.8).astype(int))
    assert model.predict(None, [[1.04]]).tolist() == [1]


@pytest.mark.parametrize("features", [DATA.features, TABLE], ids=["matrix", "table"])
def test_scikit_learn_can_cross_validate_it(features):
    for scoring in None, "neg_log_loss":
        scores = cross_val_score(
            ng.DiffusionClassifier(), features, DATA.labels, scoring=scoring, cv=2
        )
        assert scores.min() > (-0.6 if scoring else 0.75)
    with pytest.raises(TypeError, match="a graph, features and labels"):
        ng.DiffusionClassifier().fit(DATA.graph.adjacency, DATA.labels)
