import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import noisygraph as ng
from noisygraph.storage import archive

DENSE = np.array([[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])
AWKWARD_IDS = ["sku#1", "red shoe", "007", "7", "NA", "Zoë", ("a", 1), 7]
TABLE = {
    "source": ["a", "a", "b", "c"],
    "target": ["b", "b", "a", "b"],
    "weight": [1.0, 2.0, 4.0, 8.0],
    "type": ["pays", "pays", "pays", "knows"],
}
PAYMENTS = ng.Graph(pd.DataFrame(TABLE), directed=True, repeats="sum")
LISTED = [("a", "b", 3, "pays"), ("b", "a", 4, "pays"), ("c", "b", 8, "knows")]


def listed(graph):
    return list(zip(*graph.edge_table().values(), strict=True))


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
def test_a_saved_graph_reopens_with_its_ids(ids, tmp_path):
    graph = ng.Graph(np.eye(8, k=1) * 0.5, ids=ids)
    graph.save(tmp_path / "g")
    again = ng.load(tmp_path / "g")
    assert again.ids.tolist() == graph.ids.tolist()
    assert again.rows_of(graph.ids[::-1]).tolist() == list(range(7, -1, -1))
    assert (again.adjacency != graph.adjacency).nnz == 0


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
        (lambda: ng.Graph.from_edges([1], [2], types=["a", "b"]), "one for each of 1 edges"),
        (lambda: ng.Graph.from_edges([1], [2], repeats="mean"), '"max" or "sum"'),
        (lambda: ng.Graph(pd.DataFrame({"a": [1], "b": [2]})), "Graph.from_edges"),
        (lambda: ng.Graph(nx.path_graph(3), directed=True), "directed networkx graph"),
        (lambda: ng.Graph({"a": DENSE, "b": np.eye(2)}), "same shape"),
        (lambda: ng.Graph(DENSE).of_types("a"), "no types"),
        (lambda: PAYMENTS.of_types(["pays", "owes"]), "no edge has the type 'owes'"),
        (lambda: PAYMENTS.with_nodes(["a", "b"]), "is 'c'; add that id"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.sampled_from("xy")), min_size=1),
    st.booleans(),
    st.sampled_from(["max", "sum"]),
)
def test_repeats_merge_within_a_type_and_direction_and_then_over_the_pair(edges, directed, repeats):
    merge, expected, union = {"max": max, "sum": sum}[repeats], {}, np.zeros((4, 4))
    for i, j, weight, kind in edges:
        if i != j and weight:
            key = (i, j, kind) if directed else (min(i, j), max(i, j), kind)
            expected[key] = merge([expected.get(key, 0), weight])
            union[i, j] = union[j, i] = merge([union[i, j], weight])
    i, j, weights, types = zip(*edges, strict=True)
    graph = ng.Graph.from_edges(i, j, weights, range(4), types, directed, repeats)
    assert {(i, j, kind): weight for i, j, weight, kind in listed(graph)} == expected
    assert len(expected) + graph.n_merged + graph.n_loops == np.count_nonzero(weights)
    assert (graph.adjacency.toarray() == union).all()
    untyped = ng.Graph.from_edges(i, j, weights, range(4), repeats=repeats)
    assert (untyped.adjacency.toarray() == union).all()


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame(TABLE).astype({"type": "category"}),
        pl.DataFrame(TABLE),
        pa.table(TABLE),
        nx.from_pandas_edgelist(pd.DataFrame(TABLE), edge_attr=True, create_using=nx.MultiDiGraph),
        {"pays": [[0, 3, 0], [4, 0, 0], [0, 0, 0]], "knows": np.diag([0, 8], k=-1)},
    ],
)
def test_each_form_brings_types_direction_and_summed_repeats(given):
    assert listed(ng.Graph(given, list("abc"), directed=True, repeats="sum")) == LISTED


def test_a_symmetric_matrix_is_not_summed_with_itself():
    assert (ng.Graph(DENSE, repeats="sum").adjacency.toarray() == DENSE).all()
    assert ng.Graph([[0, 1], [2, 0]], repeats="sum").degree.tolist() == [3, 3]


def test_a_pandas_matrix_is_matched_by_its_labels():
    frame = pd.DataFrame(DENSE, list("abcd"), list("abcd"))[list("dcab")]
    assert listed(ng.Graph(frame)) == [("a", "b", 2), ("b", "c", 1)]


def test_a_gap_is_a_type_of_its_own():
    graph = ng.Graph.from_edges([0, 1, 2], [1, 2, 3], types=["a", None, float("nan")])
    assert graph.edge_table()["type"].tolist() == ["a", "", ""]


def test_derived_and_saved_graphs_keep_types_and_direction(tmp_path):
    PAYMENTS.save(tmp_path / "g")
    graph = ng.load(tmp_path / "g")
    assert (listed(graph), repr(graph)) == (LISTED, repr(PAYMENTS))
    assert graph.of_types("pays").degree.tolist() == [7, 7, 0]
    assert listed(graph.without_edges([1], [0])) == LISTED[2:]
    assert listed(graph.without_edges([], [])) == LISTED
    wider = graph.with_nodes(["z", "c", "b", "a"])
    assert (sorted(listed(wider)), wider.degree.tolist()) == (LISTED, [0, 8, 15, 7])


def test_a_small_saved_graph_outlives_its_file_and_a_large_one_is_mapped(tmp_path, monkeypatch):
    path = tmp_path / "g"
    ng.Graph(DENSE).save(path)
    read = ng.load(path)
    monkeypatch.setattr(archive, "LARGEST_READ", 0)
    mapped = ng.load(path, verify=False)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (read.degree.tolist(), mapped.degree.tolist()) == ([2, 3, 1, 0], [0, 0, 0, 0])
