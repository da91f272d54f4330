import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noisygraph as ng
from noisygraph.files.sheets import edge_sheet, label_sheet
from noisygraph.files.verdicts import Verdicts, read_verdicts
from noisygraph.files.writing import escape, unescape, write_csv

IDS = ["007", "7", "=1+1", "'=1+1", "a id:b"]
GRAPH = ng.Graph.from_edges(IDS[:-1], IDS[1:], nodes=IDS)
LABELS = np.array(["Red", "Red", "@blue", "@blue", "Red"], object)


def as_text(sheet):
    file = io.StringIO()
    write_csv(file, sheet)
    return file.getvalue()


def filled(verdicts):
    table = {"id": GRAPH.ids, "label": LABELS, "suggested": LABELS[[2] * 5]}
    sheet = label_sheet(table | {"error_probability": np.ones(5)}, Verdicts(GRAPH), LABELS)
    return as_text(sheet | {"verdict": np.array(verdicts, object)})


@given(st.text("'=+-@1a.\t"))
def test_escaping_is_reversible_and_leaves_no_formula(text):
    cell = escape(text)
    assert unescape(cell) == text
    if cell.startswith(tuple("=+-@\t")):
        assert float(cell) <= 0


def test_each_kind_of_verdict_reaches_its_node(write):
    sheet = write(filled(["OK", "Suggested", " red ", "wrong", ""]))
    verdicts = read_verdicts([sheet], GRAPH, LABELS)
    assert verdicts.verified().tolist() == ["Red", "@blue", "Red", None, None]
    assert verdicts.kept_labels(LABELS).tolist() == ["Red", "Red", "@blue", None, "Red"]


def test_a_verdict_survives_a_spreadsheet(write):
    saved = filled(["@blue", "", "", "", "ok"]).replace(",007,", ",7,").replace(",", ";")
    assert read_verdicts([write(saved)], GRAPH, LABELS).classes == {0: "@blue", 4: "Red"}


def test_verdicts_need_only_two_columns(write):
    for text in ("id,verdict\n'=1+1,red\n", "id,label\n=1+1,red\n7,\n", "=1+1\tRED\n"):
        assert read_verdicts([write(text)], GRAPH, LABELS).classes == {2: "Red"}


def test_edge_verdicts_remove_edges_and_carry_over(write):
    first = write("source,target,verdict\n7,007,wrong\n7,'=1+1,ok\n")
    verdicts = read_verdicts([first], GRAPH, LABELS)
    assert verdicts.kept_graph().degree.tolist() == [0, 1, 2, 2, 1]
    table = {"source": GRAPH.ids[2:4], "target": GRAPH.ids[3:], "spurious_probability": np.ones(2)}
    sheet = edge_sheet(table, verdicts)
    assert sheet["verdict"].tolist() == [None, None, "wrong", "ok"]
    assert read_verdicts([write(as_text(sheet))], GRAPH, LABELS).edges == verdicts.edges


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (filled(["yes", "", "", "", ""]), "id '007': the verdict 'yes' is unclear"),
        (filled([""] * 5), "no verdict is filled in"),
        (filled(["ok"] * 5).replace("verdict", "decision"), "lost its column 'verdict'"),
        ("id,verdict\n7,ok\n", "'ok' needs the row's label"),
        ("id,verdict\n07,red\n", "'07' is not a node"),
        ("id,verdict\n7,red\n7,wrong\n", "contradicts"),
        ("id,label\n7,rde\n", "'rde' is not a class"),
        ("source,target,verdict\n7,007,no\n", "write ok or wrong"),
        ("source,target,verdict\n007,'=1+1,ok\n", "not in the edge list"),
    ],
    ids=lambda value: value[-12:],
)
def test_an_unclear_review_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_verdicts([write(text)], GRAPH, LABELS)
