"""Every form of labels says the same thing once it is read."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import noisygraph as ng
from noisygraph.data.problem import check_problem

IDS = ["a", "b", "c", "d"]
GRAPH = ng.Graph.from_edges(IDS[:-1], IDS[1:])
LABELS = ["x", None, "y", "x"]
SERIES = pd.Series(LABELS, IDS)


def read(labels=LABELS, graph=GRAPH, **more):
    return check_problem(graph, None, labels, **more)


def said(problem):
    a = problem.annotations
    columns = problem.graph.ids[a.nodes], a.source_names[a.sources], problem.classes[a.codes]
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize(
    "labels",
    [
        ["x", -1, "y", "x"],
        np.array(["x", " ", "y", "x"]),
        {"d": "x", "c": "y", "a": "x"},
        SERIES[::-1],
        SERIES.dropna().astype("category"),
        SERIES.astype("string").reset_index(drop=True),
        SERIES.rename("class").rename_axis("id").reset_index()[::-1],
        pd.Series([*LABELS, None], [*IDS, "no node"]),
        pl.Series(LABELS, dtype=pl.Categorical),
        pl.DataFrame({"id": IDS, "class": LABELS}).reverse().lazy(),
        pa.chunked_array([LABELS]).dictionary_encode(),
        pa.table({"id": IDS[::-1], "class": pa.array(LABELS[::-1]).dictionary_encode()}),
    ],
)
def test_one_label_a_node(labels):
    assert [(node, c) for node, _, c in said(read(labels))] == [("a", "x"), ("c", "y"), ("d", "x")]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_wide_and_long_tables_agree(frame):
    wide = frame({"id": ["d", "a", "b"], "rule": [1, None, 0], "crowd": [-1, 2, 0]})
    sources = ["rule", "crowd", "crowd", "rule", "rule"]
    long = frame({"id": list("dabbd"), "source": sources, "label": [1, 2, 0, 0, 1]})
    expected = [("a", "crowd", 2), ("b", "rule", 0), ("b", "crowd", 0), ("d", "rule", 1)]
    assert said(read(wide)) == said(read(long)) == expected
    by_sku = frame({"sku": list("dabbd"), "source": sources, "label": [1, 2, 0, 0, 1]})
    assert said(read(by_sku)) == expected
    assert read(long, None).graph.ids.tolist() == ["d", "a", "b"]


def test_an_array_has_a_column_for_each_source():
    assert said(read([[0, 1], [-1, -1], [-1, 1], [-1, -1]])) == [
        ("a", 0, 0),
        ("a", 1, 1),
        ("c", 1, 1),
    ]


def test_a_default_index_goes_by_id_only_among_the_same_ids():
    labels = pd.Series([0, 1, 2, -1])
    shuffled, others = (ng.Graph(GRAPH, ids=ids) for ids in ([3, 2, 1, 0], [1, 2, 3, 4]))
    assert read(labels, shuffled).annotations.nodes.tolist() == [1, 2, 3]
    assert read(labels, others).annotations.nodes.tolist() == [0, 1, 2]


def test_ones_alone_are_known_positives(caplog):
    problem = read([1, -1, -1, 1], verified={"b": 0})
    assert problem.annotations.positives_only
    assert (problem.classes.tolist(), problem.annotations.codes.tolist()) == ([0, 1], [1, 1])
    assert "write two classes as 0 and 1" in caplog.text
    assert not read([1, -1, 0, 1]).annotations.positives_only


@pytest.mark.parametrize(
    "verified",
    [[None, None, "y", ""], [False, False, True, False], {"c": "y"}, {"c": True}, SERIES[2:3]],
)
def test_verdicts_as_classes_or_marks(verified):
    assert read(verified=verified).annotations.verified.tolist() == [-1, -1, 1, -1]


def test_marks_alone_say_nothing_of_how_many_labels_are_wrong():
    assert read(verified={"c": True}).annotations.vouched.any()
    assert not read(verified={"c": True}, rejected={"a": True}).annotations.vouched.any()
    assert not read(verified={"c": "y"}).annotations.vouched.any()


def test_a_column_of_ids_is_no_source():
    with pytest.raises(ValueError, match=r"labels\['task'\] never repeats"):
        read(pd.DataFrame({"task": range(40), "answer": [0, 1] * 20}), None)


def test_verdicts_leave_the_labels_as_given():
    problem = read(verified={"a": "z"}, rejected={"a": True, "c": True})
    assert said(problem) == said(read())
    assert problem.annotations.verified.tolist() == [2, -1, -1, -1]
    assert problem.annotations.rejected.tolist() == [[2, -1]]


def test_a_rejection_may_name_its_class():
    assert read(rejected={"a": "y", "b": False, "c": True}).annotations.rejected.tolist() == [
        [0, 1],
        [2, -1],
    ]


@pytest.mark.parametrize(
    ("made_by", "kinds"),
    [
        (None, ["people", "people"]),
        ("rule", ["rule", "rule"]),
        ({"gpt": "model"}, ["people", "model"]),
        ({0: "rule"}, ["rule", "people"]),
    ],
)
def test_a_source_s_kind_goes_by_its_name_or_its_column(made_by, kinds):
    labels = pd.DataFrame({"ann": list("xyxy"), "gpt": list("xxyy")}, index=list("abcd"))
    assert read(labels, made_by=made_by).annotations.made_by.tolist() == kinds


def test_boolean_classes_take_verdicts_of_false():
    problem = read([True, False, True, None], verified={"a": False})
    assert problem.annotations.verified.tolist() == [0, -1, -1, -1]


@pytest.mark.parametrize(
    ("groups", "names"),
    [
        (["q", "p", None, "q"], ["q", "p"]),
        (pd.Series([7, 3, 7], ["a", "b", "d"]), [7, 3]),
        (pd.to_datetime(["2024-05-01", "2023-01-02", None, "2024-05-01"]), ["2024-05-01"]),
    ],
)
def test_groups_keep_their_names(groups, names):
    annotations = read(groups=groups).annotations
    assert annotations.groups.tolist() == [0, 1, -1, 0]
    assert annotations.group_names.tolist()[: len(names)] == names


def test_a_frame_of_probabilities_names_its_classes():
    frame = pd.DataFrame({"z": [0.5, np.nan], "x": [0.5, np.nan]}, ["c", "a"])
    problem = read(probabilities=frame)
    assert problem.classes.tolist() == ["x", "y", "z"]
    assert problem.annotations.probabilities.tolist() == [[0] * 3, [0] * 3, [0.5, 0, 0.5], [0] * 3]
    assert read(probabilities=frame.add_prefix("p_")).classes.tolist() == ["x", "y", "z"]
    numbered = read(None, None, probabilities=pl.DataFrame({"10": [1, 0], "2": [0, 1]}))
    assert numbered.classes.tolist() == [2, 10]
    assert numbered.annotations.probabilities.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": pd.Series(LABELS, list("pqrs"))}, "such as 'p', 'q', 'r'.*begin 'a'"),
        ({"labels": pd.Series(LABELS)[::-1]}, "not nodes of the graph"),
        ({"labels": {"a": 0, "b": 1, "e": 1}}, "such as 'e'"),
        ({"labels": pd.Series(LABELS, list("abca"))}, "'a' more than once"),
        ({"labels": pd.DataFrame({"source": "s", "label": LABELS})}, "but no column 'id'"),
        ({"labels": np.eye(4)}, "one-hot"),
        ({"labels": [1, 1, 1, 1]}, "only the class 1"),
        ({"labels": None}, "no labelled node"),
        ({"labels": ["x", 3, "y", "x"]}, r"labels\[1\] is 3 among text"),
        ({"labels": [[0, 2]] * 4, "verified": {"b": True}}, "'b', which has labels that disagree"),
        ({"verified": {"a": 0}}, "mix text and numbers"),
        ({"rejected": ["y", None, None, None]}, "put true classes in verified"),
        ({"rejected": {"a": "q"}}, "'q', which is not one of the classes"),
        ({"verified": {"a": True, "b": False}}, "False for node 'b'.*put it in rejected"),
        ({"made_by": "llm"}, 'takes "people", "model" or "rule"'),
        ({"made_by": {"gpt": "model"}}, "names the source 'gpt', but the sources are"),
        ({"probabilities": np.full((4, 3), 1 / 3)}, "3 columns, and labels has 2 classes"),
        ({"probabilities": np.full((4, 2), -2.0)}, "not logits"),
        ({"probabilities": pd.DataFrame({"q": [1] * 4, "r": 0})}, "after its class"),
        ({"probabilities": pd.DataFrame({"x": [1] * 4, "y": 0, "best": 1})}, "more than 1"),
    ],
)
def test_faults_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(**arguments)
