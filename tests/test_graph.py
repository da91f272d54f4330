import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import noisygraph as ng

DENSE = np.array([[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
AWKWARD_IDS = ["sku#1", "red shoe", "007", "7", "NA", "Zoë", ("a", 1), 7]


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_every_sparse_format_gives_the_same_graph(layout, family):
    graph = ng.Graph(getattr(sp, f"{layout}_{family}")(DENSE))
    assert (graph.adjacency.toarray() == DENSE).all()
    assert (graph.n_edges, graph.n_merged, graph.n_loops, graph.volume) == (2, 0, 0, 6)


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_unsorted_entries_and_stored_zeros_change_nothing_and_stay_unchanged(index):
    parts = [0.0, 2, 1, 2, 1], np.array([3, 1, 2, 0, 1], index), np.array([0, 2, 4, 5, 5], index)
    matrix = sp.csr_array(parts, shape=(4, 4))
    graph = ng.Graph(matrix)
    assert graph.adjacency.indices.tolist() == [1, 0, 2, 1]
    assert (matrix.indices.tolist(), matrix.data.tolist()) == ([3, 1, 2, 0, 1], [0, 2, 1, 2, 1])


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(0, 3)), min_size=1))
def test_an_edge_list_keeps_the_largest_weight_of_each_pair(edges):
    expected = np.zeros((6, 6))
    for i, j, weight in edges:
        expected[i, j] = expected[j, i] = max(expected[i, j], weight) * (i != j)
    graph = ng.Graph.from_edges(*zip(*edges, strict=True), nodes=range(6))
    assert (graph.adjacency.toarray() == expected).all()
    assert graph.n_edges + graph.n_merged + graph.n_loops == sum(w > 0 for *_, w in edges)


@pytest.mark.parametrize("ids", [[10**9, 10**12], [2**53, 2**53 + 1], [2**64, 2**64 + 1]])
def test_large_ids_beside_float_weights_stay_exact(ids):
    graph = ng.Graph.from_edges(ids[:1], ids[1:], [0.5])
    assert (graph.ids.tolist(), graph.rows_of(ids).tolist()) == (ids, [0, 1])


@pytest.mark.parametrize("ids", [AWKWARD_IDS, [5, 10**12, -3, 0, 1, 2, 3, 4], None])
def test_a_saved_graph_reopens_mapped_with_its_ids(ids, tmp_path):
    graph = ng.Graph(np.eye(8, k=1) * 0.5, ids=ids)
    graph.save(tmp_path / "g")
    again = ng.load(tmp_path / "g")
    assert again.ids.tolist() == graph.ids.tolist()
    assert again.rows_of(graph.ids[::-1]).tolist() == list(range(7, -1, -1))
    assert (again.adjacency != graph.adjacency).nnz == 0
    assert not again.adjacency.data.flags.owndata


def test_a_networkx_graph_brings_its_ids_weights_and_isolated_nodes():
    source = nx.DiGraph([("a", "b", {"weight": 3}), ("b", "a"), ("b", "c")])
    source.add_node("d")
    graph = ng.Graph(source)
    assert dict(zip(graph.ids, graph.degree, strict=True)) == {"a": 3, "b": 4, "c": 1, "d": 0}


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named_by_its_row(weight):
    with pytest.raises(ValueError, match=r"weights\[1\], from 'b' to 'c'"):
        ng.Graph.from_edges(["a", "b"], ["b", "c"], [1, weight])
    with pytest.raises(ValueError, match=r"adjacency\[1, 0\]"):
        ng.Graph([[0, 1], [weight, 0]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ng.Graph(np.ones((3, 2))), "square"),
        (lambda: ng.Graph.from_edges([1], [2, 3]), "targets has 2"),
        (lambda: ng.Graph.from_edges([1, None], [2, 3]), r"sources\[1\]"),
        (lambda: ng.Graph.from_edges([1], [9], nodes=[1, 2]), r"targets\[0\] is 9"),
        (lambda: ng.Graph(DENSE, ids=["a", "b", "c", "a"]), "'a' more than once"),
        (lambda: ng.Graph.from_edges([], []), "no nodes"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
