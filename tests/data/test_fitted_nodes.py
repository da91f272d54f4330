"""A later node brings a fitted node's label only if it is that node."""

import logging

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import noisygraph as ng

DATA = ng.generators.block_model(200, 2, random_state=0)
A, X, ROWS = DATA.graph.adjacency, DATA.features, np.arange(200)
ORDER = np.roll(ROWS, 1)
FLAG = (ROWS % 10 == 0)[:, None] * 1.0


def fit(graph, features):
    return ng.DiffusionClassifier().fit(graph, features, DATA.labels)


@pytest.mark.parametrize("ids", [np.char.add("n", ROWS.astype(str)), 1000 + ROWS])
def test_the_users_ids_count_whatever_has_changed(ids, caplog):
    model, later = fit(ng.Graph(A, ids=ids), X), ng.Graph(A, ids=[*ids[ORDER[1:]], "new"])
    with caplog.at_level(logging.INFO, "noisygraph"):
        assert model.recognise(later, -X).tolist() == [True] * 199 + [False]
    assert "199 of the 200 nodes read were in the fit" in caplog.text
    assert not model.recognise(later, -X, same_ids=False).any()


@pytest.mark.parametrize("first", [0, 5000])
@pytest.mark.parametrize(("then", "now"), [(int, str), (str, int), (str, float)])
def test_a_number_and_its_text_are_one_id(first, then, now):
    model = fit(ng.Graph(A, ids=(first + ROWS).astype(then)), X)
    later = ng.Graph(A, ids=(first + ROWS).astype(now))
    np.testing.assert_allclose(model.predict_proba(later, X), model.predict_proba(), atol=1e-4)
    assert not model.recognise(ng.Graph(A, ids=[f"0{k}" for k in first + ROWS]), X).any()


@pytest.mark.parametrize("features", [X, FLAG, sp.csr_array(X.clip(2) - 2), None])
def test_row_numbers_count_in_a_graph_that_has_grown(features):
    more = None if features is None else features[np.tile(ROWS, 2)]
    known = fit(A, features).recognise(sp.block_diag([A, A]), more)
    assert known.tolist() == [True] * 200 + [False] * 200


def test_row_numbers_count_if_either_the_features_or_the_edges_stayed():
    model = fit(A, X)
    assert model.recognise(A, X + 1).all()
    assert model.recognise(None, X[:3]).all()
    assert model.recognise(ng.Graph(A[50:60, 50:60], ids=ROWS[50:60]), X[50:60]).all()


@pytest.mark.parametrize("ids", [ROWS, ROWS + 1, ROWS.astype(str)], ids=["0", "1", "text"])
@pytest.mark.parametrize("features", [np.c_[X, np.full(200, 1e18)], FLAG, np.ones((200, 1)), X])
def test_renumbered_nodes_inherit_nothing_unless_the_user_says_so(features, ids):
    model, later = fit(ng.Graph(A, ids=ids), features), ng.Graph(A[ORDER][:, ORDER], ids=ids)
    assert not model.recognise(later, features[ORDER]).any()
    assert model.recognise(later, features[ORDER], same_ids=True).all()


def test_one_row_with_a_common_value_is_not_the_first_fitted_node():
    assert not fit(A, FLAG).recognise(None, FLAG[:1]).any()


def test_what_is_left_of_a_default_index_is_no_name():
    first, second = (pd.DataFrame(x, 5 * ROWS) for x in (X, X[ORDER]))
    assert not fit(None, first).recognise(None, second).any()
    assert fit(None, first.rename_axis("user")).recognise(None, second.rename_axis("user")).all()
