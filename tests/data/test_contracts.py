"""Arguments that could mean two things are refused, and no mask, weight or cell is dropped."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import noisygraph as ng
from noisygraph.data.encoding.parts import Categories
from noisygraph.data.problem import check_problem, check_validation
from tests.data.test_annotations import GRAPH, IDS, read, said

FRAME = pd.DataFrame({"id": IDS[::-1], "x": [0.5, 1, 2, 3], "y": [0, 0, 1, 2]})
NUMBERED = FRAME.assign(id=[3, 2, 1, 0])
BY_ID = FRAME.set_index("id")


@pytest.mark.parametrize(
    ("graph", "features", "labels"),
    [
        (GRAPH, FRAME, FRAME.y),
        (GRAPH, BY_ID, FRAME.y.to_numpy()),
        (GRAPH, FRAME[["x"]].to_numpy(), BY_ID.y),
        (GRAPH, pl.DataFrame(FRAME.rename(columns={"id": "sku"})), pl.Series(FRAME.y)),
        (GRAPH.adjacency, NUMBERED, NUMBERED.y),
        (GRAPH.adjacency, NUMBERED[:3], NUMBERED.y[:3]),
        (GRAPH.adjacency, NUMBERED[::-1], NUMBERED.y[::-1]),
        (GRAPH.adjacency, NUMBERED, NUMBERED.y[1:]),
        (GRAPH.adjacency, NUMBERED.set_index("id"), NUMBERED.y),
        (ng.Graph(GRAPH, ids=[3, 2, 1, 0]), np.eye(4), NUMBERED.y),
        (ng.Graph(GRAPH, ids=list("0123")), NUMBERED.rename(columns={"id": "user_id"}), FRAME.y),
    ],
)
def test_parts_of_one_table_are_never_matched_in_two_ways(graph, features, labels):
    with pytest.raises(ValueError, match="could follow either order"):
        check_problem(graph, features, labels)


@pytest.mark.parametrize(
    ("graph", "features", "labels"),
    [
        (GRAPH, BY_ID, BY_ID.y.sort_index()),
        (GRAPH, FRAME, FRAME[["id", "y"]]),
        (GRAPH, FRAME[::-1], [2, 1, 0, 0]),
        (GRAPH, np.eye(4), BY_ID.y.to_dict()),
        (GRAPH.adjacency, pd.DataFrame(np.eye(4)), pd.Series([0, 0, 1, 2], [3, 2, 1, 0])),
        (GRAPH.adjacency, NUMBERED, pd.Series([0, 0, 1, 2], [3, 2, 1, 0])),
    ],
)
def test_orders_that_agree_or_ids_on_both_sides_are_read(graph, features, labels):
    assert check_problem(graph, features, labels).annotations.codes.tolist() == [2, 1, 0, 0]


def test_ids_from_1_do_not_slip_against_nodes_from_0():
    with pytest.raises(ValueError, match="count from 1"):
        check_problem(GRAPH.adjacency, None, pd.Series([0, 1, 0, -1], [1, 2, 3, 4]))


def test_a_masked_entry_is_a_gap():
    hidden = [False, True, False, False]
    for values in [0, 1, 1, 0], [0.0, 1.0, 1.0, 0.0], list("xyyx"):
        assert read(np.ma.array(values, mask=hidden)).annotations.nodes.tolist() == [0, 2, 3]
    verified = np.ma.array(list("xyyx"), mask=hidden)
    assert read(verified=verified).annotations.verified.tolist() == [0, -1, 1, 0]
    with pytest.raises(ValueError, match=r"weights\[1\]"):
        ng.Graph.from_edges(IDS, IDS[::-1], np.ma.array([1, 2, 3, 4], mask=hidden))


@pytest.mark.parametrize("kind", [bool, int])
@pytest.mark.parametrize("labels", [[0, 1, -1, -1], [0, 1, 2, -1], ["x", "y", None, None]])
def test_a_mask_is_no_validation_labels(labels, kind):
    with pytest.raises(ValueError, match="looks like a mask"):
        check_validation(np.array([0, 0, 0, 1], kind), read(labels))


def test_a_mask_that_overlaps_the_labels_is_still_a_mask():
    with pytest.raises(ValueError, match="looks like a mask"):
        check_validation([True, False, False, True], read([0, 1, -1, -1]))


def test_validation_goes_by_id_where_the_others_do():
    problem = check_problem(GRAPH, BY_ID, {"a": 0, "b": 1})
    assert check_validation({"d": 1}, problem).tolist() == [-1, -1, -1, 1]
    with pytest.raises(ValueError, match="validation has no ids"):
        check_validation([1, -1, -1, -1], problem)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": [[1, 0], [0, 1], [0, 0], [0, 0]]}, "one-hot"),
        ({"labels": [[1, 0], [0, 1], [-1, -1], [0, 1]]}, "one-hot"),
        ({"labels": pd.DataFrame({"y": list("xyxy"), "ok": ["yes", "no"] * 2})}, "shares no class"),
        ({"labels": pd.DataFrame({"doc_id": [5, 5, 6, 6], "y": [0, 0, 1, 1]})}, "holds ids"),
        ({"labels": list("aAbB")}, "one class or two"),
        ({"labels": [0, 1, 2, 2], "verified": [0, 0, 1, 0]}, "like a mask"),
    ],
)
def test_flags_are_not_taken_for_classes(arguments, message):
    with pytest.raises(ValueError, match=message):
        read(**arguments)


def test_spellings_of_a_class_are_one_in_every_argument(caplog):
    chances = pd.DataFrame({"tea": [0.5] * 4, "TOYS": 0.5})
    problem = read(["Tea", " tea.", "Tea", "Toys"], verified={"a": "toys"}, probabilities=chances)
    assert problem.classes.tolist() == ["Tea", "Toys"]
    assert problem.annotations.verified.tolist() == [1, -1, -1, -1]
    assert "read as one: 'Tea =  tea.'" in caplog.text


def test_a_column_annotator_that_holds_classes_is_a_source():
    labels = pd.DataFrame({"id": IDS, "annotator": list("xyxy"), "label": list("xxyy")})
    assert {source for _, source, _ in said(read(labels))} == {"annotator", "label"}


def test_weights_are_found_under_the_names_of_files_or_said_to_be_unused(caplog):
    table = pd.DataFrame({"Src ID": [0], "Dst ID": [1], "Edge_Weight": [2.5]})
    for graph in table, nx.Graph([(0, 1, {"Weights": 2.5})]):
        assert ng.Graph(graph).edges()[2].tolist() == [2.5]
    ng.Graph(table.rename(columns={"Edge_Weight": "amount"}))
    assert "'amount' is unused" in caplog.text


def test_from_and_to_are_the_ends_beside_a_column_called_source():
    table = pd.DataFrame({"from": ["a"], "to": ["b"], "source": ["survey"]})
    assert ng.Graph(table).ids.tolist() == ["a", "b"]


def test_a_null_in_an_arrow_dictionary_is_no_node_and_no_type():
    gappy = pa.array(["a", None]).dictionary_encode()
    with pytest.raises(ValueError, match=r"sources\[1\] is None"):
        ng.Graph(pa.table({"source": gappy, "target": ["b", "c"]}))
    assert ng.Graph.from_edges([0, 1], [1, 2], types=gappy).types.tolist() == ["", "a"]


def test_pyg_lists_an_undirected_edge_twice():
    ends = np.array([[0, 1, 1, 2], [1, 0, 2, 1]])
    data = SimpleNamespace(edge_index=ends, edge_weight=np.array([2, 2, 3, 3]), num_nodes=5)
    graph = ng.Graph(data, repeats="sum")
    assert (graph.n_nodes, graph.edges()[2].tolist(), graph.n_merged) == (5, [2, 3], 0)
    assert len(ng.Graph(data, directed=True).typed_edges().weights) == 4


@pytest.mark.parametrize(
    ("column", "later", "value"),
    [
        (["1.200,5", "7", "80", "n/a"], "1.145", 1145),
        (["$1,200.50", "$7", "$80", ""], "$1,145", 1145),
        (["31/01/2024", "1/2/2024", "1/3/2024", ""], "02/03/2024", np.datetime64("2024-03-02")),
        (["1/31/2024", "1/2/2024", "1/3/2024", ""], "02/03/2024", np.datetime64("2024-02-03")),
    ],
)
def test_a_later_cell_is_read_in_the_form_of_the_fit(column, later, value):
    encoder = check_problem(GRAPH, pd.DataFrame({"x": column}), [0, 1, 0, 1]).encoder
    assert encoder.blanked(GRAPH, pd.DataFrame({"x": [later] * 4}), 0)[0] == [("x", value)]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (["1", "2", "about 3", "4"], "'about 3'; the others are numbers"),
        (["3k", "500", "700", "900"], "'3k'; the others are numbers"),
        (["1,200", "5", "7", "9"], "thousands or decimals"),
        (["45000", "45001", "2024-01-31", "2024-02-01"], "'2024-01-31'; the others are numbers"),
        (["01/02/2024"] * 4, "the day or the month"),
    ],
)
def test_an_unclear_cell_is_refused_as_it_is_in_a_file(column, cause):
    with pytest.raises(ValueError, match=cause):
        check_problem(GRAPH, pd.DataFrame({"x": column}), [0, 1, 0, 1])


def test_later_numbers_do_not_stand_for_fitted_dates():
    days = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=4)})
    encoder = check_problem(GRAPH, days, [0, 1, 0, 1]).encoder
    with pytest.raises(ValueError, match="held dates in the fit, but has 45463"):
        encoder.apply(GRAPH, pd.DataFrame({"x": [45463] * 4}))


def test_categories_that_look_alike_are_one():
    cells = np.array(["red shoe", "red\u00a0shoe", "caf\u00e9", "cafe\u0301"], object)
    categories = Categories.fit("x", cells)
    assert categories.values == ["caf\u00e9", "red shoe"]
    assert categories.apply(cells).indices.tolist() == [1, 1, 0, 0]
