"""Features, and their join with the graph and the labels."""

from datetime import datetime

import numpy as np
import pandas as pd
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
        "Item,Values\nid,x,y\nc,5,6\na,1,2\nb,3,4\n",
        ",sku,x,y\n0,c,5,6\n1,a,1,2\n2,b,3,4\n",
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


def test_a_column_of_lists_is_a_matrix(edges, tmp_path):
    frame = pd.DataFrame({"v": [[5, 6], [1, 2], [3, 4]]}, list("cab"))
    frame.to_parquet(tmp_path / "f.parquet")
    frame.to_csv(tmp_path / "f.csv")
    for name in ("f.parquet", "f.csv"):
        data = ng.read_data(edges, features=tmp_path / name)
        np.testing.assert_array_equal(data.features, MATRIX)
        assert data.feature_names == ["v[0]", "v[1]"]
        fitted = dict.fromkeys(data.feature_names, "number")
        assert ng.read_features(tmp_path / name, fitted=fitted).table.column_names == list(fitted)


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
    assert "no row of features: 2 ('c', 'd')" in said.text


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
        ("id,x\na,1\nb,inf\n", "line 3: 'x' is 'inf'"),
        ("id,x\na,1e40\n", "line 2: 'x' is '1e40'"),
        ("id,x\na,1\nb,about 2\nc,3\n", "line 3: 'x' is 'about 2'.*--text-columns 2"),
        ("id;x\na;852\nb;1.145\n", "line 3: 'x' is '1.145'.*thousands or decimals"),
        ("id\tx\na\t852\nb\t1.145\n", "thousands or decimals"),
        ("id,x\na,01/02/2024\nb,03/04/2024\n", "line 2.*day or the month"),
        ("id,x\na,2024-01-02\nb,2024-01-03\nc,soon\n", "line 4.*the others are dates"),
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
        (np.array([[1, 2], [np.inf, 3]]), "inf in row 1, column 0"),
        (np.ones(3), "not a matrix"),
        (np.array([[{}]]), "cannot read"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, array, message):
    np.save(tmp_path / "f.npy", array)
    with pytest.raises(ValueError, match=message):
        ng.read_features(tmp_path / "f.npy")


DAYS = [datetime(2024, 1, 31), datetime(2023, 2, 1)]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "", "n/a", "#DIV/0!", "NaN"], [1.5, None, None, None, None]),
        (["1.234,5", "7"], [1234.5, 7]),
        (["1,234.5", "7"], [1234.5, 7]),
        (["1\u00a0234,5", "\u22127"], [1234.5, -7]),
        (["1.145.000", "1.145"], [1145000, 1145]),
        (["0.145", "1.145"], [0.145, 1.145]),
        (["$5", "-$1,200.50"], [5, -1200.5]),
        (["12,5 kg", "3 kg"], [12.5, 3]),
        (["12 kg", "3 g"], ["12 kg", "3 g"]),
        (["02134", "10001"], ["02134", "10001"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["NA", "EU", ""], ["NA", "EU", None]),
        (["38", "40", "42", "S", "XL"], ["38", "40", "42", "S", "XL"]),
        (["2024-01-31", "2023-02-01 00:00"], DAYS),
        (["31/01/2024", "01/02/2023"], DAYS),
        (["1/31/2024", "2/1/2023"], DAYS),
        (["31.01.2024", "1.2.2023"], DAYS),
        (["31 Jan 2024", "1 Feb 2023"], DAYS),
        (["January 31, 2024", "February 1, 2023"], DAYS),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_a_column_is_read_as_what_it_holds(write, cells, values):
    path = write("id;x\n" + "".join(f"n{k};{cell}\n" for k, cell in enumerate(cells)))
    assert ng.read_features(path).table["x"].to_pylist() == values


def test_a_doubtful_mark_follows_the_other_columns_or_the_user(write):
    def stock(price, **options):
        path = write(f"id;stock;price\na;852;{price}\nb;1.145;3\n")
        return ng.read_features(path, **options).table["stock"][1].as_py()

    assert [stock("9,5"), stock("9.5"), stock("9", decimal=",")] == [1145, 1.145, 1145]


def test_words_and_gaps_make_a_table_whose_numbers_are_still_a_matrix(edges, write):
    path = write('id\tname\tx\nc\t"Best" boot\t\na\tZoe\u0308\t1\n')
    data = ng.read_data(edges, features=path)
    assert data.features.to_pydict() == {
        "name": ["Zo\u00eb", None, "Best boot"],
        "x": [1, None, None],
    }
    features = ng.read_features(path)
    np.testing.assert_array_equal(features.matrix, [[1], [np.nan]])
    assert (features.names, data.feature_names) == (["x"], ["name", "x"])


@pytest.mark.parametrize("header", ["", "index", "id"])
def test_row_numbers_are_not_taken_for_ids(write, header):
    edges = write("from,to\n1,2\n2,9\n", "edges.csv")
    path = write(f"{header},sku,x\n0,9,0.5\n1,2,1.5\n2,1,2.5\n")
    with pytest.raises(ValueError, match="row numbers, and 'sku' could hold ids"):
        ng.read_data(edges, features=path)
    data = ng.read_data(edges, features=ng.read_features(path, id="sku", columns=["x"]))
    assert data.features.tolist() == [[2.5], [1.5], [0.5]]


def test_without_a_graph_the_other_files_give_the_nodes(write):
    labels = write("id,label\nb,Red\na,Blue\n", "l.csv")
    chances = write("id,p_blue,p_red,p_green\na,0.5,0.25,0.25\nc,0,1,0\n", "p.csv")
    data = ng.read_data(None, labels, write("id,x\na,1\nb,2\nc,3\n"), chances)
    assert (data.graph.ids.tolist(), data.graph.n_edges) == (["a", "b", "c"], 0)
    assert data.probabilities.to_pydict() == {
        "Blue": [0.5, None, 0],
        "Red": [0.25, None, 1],
        "green": [0.25, None, 0],
    }
    assert data.classes == ["Blue", "Red", "green"]
    with pytest.raises(ValueError, match="add up to more than 1"):
        ng.read_data(None, labels, probabilities=write("id,red,blue,best\na,0.2,0.8,0.8\n"))
    with pytest.raises(ValueError, match="name each column after its class"):
        ng.read_data(None, labels, probabilities=write("id,0,1\na,0.5,0.5\n"))
