"""Features, and their join with the graph and the labels."""

import duckdb
import numpy as np
import pytest
import scipy.sparse as sp

import noisygraph as ng

MATRIX = np.array([[1, 2], [3, 4], [5, 6]], np.float32)


@pytest.fixture
def edges(write):
    return write("from,to\na,b\nb,c\n", "edges.csv")


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\nc,5,6\na,1,2\nb,3,4\n",
        "c 5 6\na 1 2\nb 3 4\n",
        "x;y;ID\n5,0;6;c\n1;2;a\n3;4;b\n1;2;a\n",
        "sku,f1,f2\nc,5,6\na,1,2\nb,3,4\n",
        "Item,Values\nid,name,x,y\nc,Size 9,5,6\na,,1,2\nb,boot,3,4\n",
        ",0,1\nc,5,6\na,1,2\nb,3,4\n",
        ",id,0,1\n0,c,5,6\n1,a,1,2\n2,b,3,4\n",
        "id,x,label,y\nc,5,0,6\na,1,1,2\nb,3,1,4\n",
    ],
)
def test_files_join_by_id_and_the_label_is_no_feature(edges, write, text):
    data = ng.read_data(edges, write("id,label\nb,1\nc,0\n", "labels.csv"), write(text))
    assert data.labels.tolist() == [None, "1", "0"]
    np.testing.assert_array_equal(data.features, MATRIX)


def test_one_headerless_file_holds_features_and_labels(edges, write):
    content = write("b\t3\t4\t7\na\t1\t2\t7\nc\t5\t6\t8\n")
    data = ng.read_data(edges, ng.read_labels(content, label="last"), content)
    np.testing.assert_array_equal(data.features, MATRIX)
    assert data.feature_names == ["column 2", "column 3"]


def test_columns_are_chosen_by_name_and_range(write):
    path = write("id,name,p,q,r,new\na,boot,1,2,3, TRUE\n")
    assert ng.read_features(path, columns=["new", "3-4"]).matrix.tolist() == [[1, 1, 2]]
    assert ng.read_features(path, ignore=["name", "5-last"]).names == ["p", "q"]


def test_a_parquet_column_of_lists_is_a_matrix(edges, tmp_path):
    rows = "('c', [5, 6]), ('a', [1, 2]), ('b', [3, 4])"
    duckdb.sql(f"FROM (VALUES {rows}) t(id, v)").write_parquet(str(tmp_path / "f.parquet"))
    data = ng.read_data(edges, features=tmp_path / "f.parquet")
    np.testing.assert_array_equal(data.features, MATRIX)


def test_unmatched_ids_become_isolated_nodes(edges, write, said):
    labels, features = write("id,label\na,x\nd,y\n", "l.csv"), write("id,f\na,1\nb,2\ne,6\n")
    data = ng.read_data(edges, labels, features)
    columns = data.labels, data.features[:, 0], data.graph.degree
    assert dict(zip(data.graph.ids, zip(*columns, strict=True), strict=True)) == {
        "a": ("x", 1, 1),
        "b": (None, 2, 2),
        "c": (None, 3, 1),
        "d": ("y", 3, 0),
        "e": (None, 6, 0),
    }
    assert "isolated nodes: 1 ('d')" in said.text
    assert "given the column means: 2 ('c', 'd')" in said.text


def test_files_with_no_id_in_common_show_examples(edges, write):
    with pytest.raises(ValueError, match="file has 'A', 'B', and the graph has 'a', 'b', 'c'"):
        ng.read_data(edges, write("id,label\nA,x\nB,y\n"))


def test_ids_from_0_do_not_slip_against_ids_from_1(write):
    with pytest.raises(ValueError, match="count from 0"):
        ng.read_data(write("1 2\n2 3\n", "e.txt"), write("0 x\n1 y\n2 y\n"))


def test_a_matrix_is_never_joined_by_row_order(edges, write, tmp_path):
    np.save(bare := tmp_path / "f.npy", MATRIX[::-1])
    with pytest.raises(ValueError, match="--feature-ids"):
        ng.read_data(edges, features=bare)
    np.savez(tmp_path / "f.npz", x=MATRIX[::-1], ids=list("cba"))
    for features in (ng.read_features(bare, ids=write("c\nb\na\n")), tmp_path / "f.npz"):
        np.testing.assert_array_equal(ng.read_data(edges, features=features).features, MATRIX)
    with pytest.raises(ValueError, match="repeat 'a'"):
        ng.read_features(bare, ids=write("a\nb\na\n"))
    with pytest.raises(ValueError, match="2 lines for the 3 rows"):
        ng.read_features(bare, ids=write("a\nb\n"))


@pytest.mark.parametrize(("edge", "ids"), [("0 2", ["0", "2", "1"]), ("1 3", ["1", "3", "2"])])
def test_row_numbers_are_ids_where_the_graph_shows_their_start(write, tmp_path, edge, ids):
    sp.save_npz(tmp_path / "f.npz", sp.csr_array(MATRIX))
    data = ng.read_data(write(f"from to\n{edge}\n"), features=tmp_path / "f.npz")
    assert data.graph.ids.tolist() == ids
    np.testing.assert_array_equal(data.features.toarray(), MATRIX[[0, 2, 1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x\na,1\nb,NaN\n", "line 3: 'x' is 'NaN'"),
        ("id,x\na,1e40\n", "line 2: 'x' is '1e40'"),
        ("id,x,y\na,1,2\nb,,2\n", "line 3: 'x' is empty"),
        ("id,x,price\na,1,$5\n", r"'price' is '\$5'.*--ignore-columns 3"),
        ("id,name\na,boot\n", "'name' is 'boot'"),
        ("id,x\na,1\nb,1\na,2\n", "line 4: 'id' is 'a'; that id has other features"),
        ("id\na\n", "no columns left"),
    ],
)
def test_a_bad_feature_is_refused_with_its_place(write, text, message):
    with pytest.raises(ValueError, match=message):
        ng.read_features(write(text))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [np.nan, 3]]), "nan in row 1, column 0"),
        (np.ones(3), "not a matrix"),
        (np.array([[{}]]), "cannot read"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, array, message):
    np.save(tmp_path / "f.npy", array)
    with pytest.raises(ValueError, match=message):
        ng.read_features(tmp_path / "f.npy")
