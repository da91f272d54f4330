"""A later node brings a fitted node's label only if it is that node."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import noisygraph as ng
from noisygraph.data.fitted_nodes import FittedNodes
from noisygraph.data.problem import check_problem
from noisygraph.data.rows import graph_for, has_names

DATA = ng.generators.block_model(200, 2, random_state=0)
A, X, ROWS = DATA.graph.adjacency, DATA.features, np.arange(200)
ORDER = np.roll(ROWS, 1)
FLAG = (ROWS % 10 == 0)[:, None] * 1.0


def recognised(graph, features, later_graph, later_features):
    problem = check_problem(graph, features, DATA.labels)
    nodes = FittedNodes.of(problem)
    later = graph_for(later_graph, later_features)
    encoded, named = (
        problem.encoder.apply(later, later_features),
        has_names(later, later_graph, later_features),
    )
    return nodes.recognise(problem.graph.ids, later, encoded, named)


@pytest.mark.parametrize("ids", [np.char.add("n", ROWS.astype(str)), 1000 + ROWS])
def test_the_users_ids_count_whatever_has_changed(ids):
    later = ng.Graph(A, ids=ids[ORDER])
    np.testing.assert_array_equal(recognised(ng.Graph(A, ids=ids), X, later, -X), ORDER)


@pytest.mark.parametrize("features", [X, FLAG, sp.csr_array(X.clip(2) - 2), None])
def test_default_ids_count_in_a_graph_that_has_grown(features):
    grown = sp.block_diag([A, A])
    more = None if features is None else features[np.tile(ROWS, 2)]
    np.testing.assert_array_equal(recognised(A, features, grown, more), np.r_[ROWS, [-1] * 200])


@pytest.mark.parametrize("features", [np.c_[X, np.full(200, 1e18)], FLAG, np.ones((200, 1))])
def test_renumbered_nodes_inherit_nothing(features):
    assert (recognised(A, features, A[ORDER][:, ORDER], features[ORDER]) == -1).all()


@pytest.mark.parametrize("features", [X, FLAG, None])
def test_two_nodes_that_swap_rows_inherit_nothing(features):
    order = np.r_[ROWS[:-2], 199, 198]
    seen = recognised(
        A, features, A[order][:, order], None if features is None else features[order]
    )
    assert seen[-2:].tolist() == [-1, -1]
    assert np.mean(seen == ROWS) > 0.95


def test_what_is_left_of_a_default_index_is_no_name():
    first, second = (pd.DataFrame(x, 2 * ROWS) for x in (X, X[ORDER]))
    assert (recognised(None, first, None, second) == -1).all()
    named = recognised(None, first.rename_axis("user"), None, second.rename_axis("user"))
    np.testing.assert_array_equal(named, ROWS)
