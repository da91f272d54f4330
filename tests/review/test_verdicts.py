import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noisygraph as ng
from noisygraph.files.writing import escape, unescape
from noisygraph.report import read_verdicts
from noisygraph.report.sheets import FilledRow, may_show_as
from noisygraph.report.verdicts import Vocabulary

IDS = ["007", "7", "=1+1", "'=1+1", "a id:b", "Zoë", "NA", "1-2", "p8", "p9"]
GRAPH = ng.Graph.from_edges(IDS[:-1], IDS[1:], nodes=IDS)
LABELS = ["Red"] * 5 + ["@blue"] * 4 + ["rare"]
OLD = Path(__file__).parent / "sheets-0.1.0"  # As that version wrote them, for GRAPH and LABELS.


def read(*paths, labels=LABELS, graph=GRAPH, **options):
    return read_verdicts(paths, graph, labels, **options)


def by_id(verdicts):
    return {IDS[row]: label for row, label in verdicts.classes.items()}


def old_sheet(name="labels.csv", **changes):
    """Return a sheet of 0.1.0 in which `changes` has, for a column, the new cells by rank."""
    rows = list(csv.DictReader(io.StringIO((OLD / name).read_text("utf-8-sig"))))
    rows = [
        row | {c: cells.get(int(row["rank"]), row.get(c, "")) for c, cells in changes.items()}
        for row in rows
    ]
    file = io.StringIO()
    csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    return file.getvalue()


@given(st.text("'=+-@1a.\t\n"))
def test_escaping_is_reversible_and_leaves_no_formula(text):
    cell = escape(text)
    assert unescape(cell) == text
    if cell.startswith(tuple("=+-@\t")):
        assert float(cell) <= 0


def test_each_kind_of_verdict_reaches_its_node(write):
    verdicts = read(
        write(
            "id,label,suggested,best_other,verdict\n007,Red,Red,rare,OK\n7,Red,Red,rare,Accept\n"
            "'=1+1,Red,'@blue,rare,suggested\n''=1+1,Red,,,remove\nNA,'@blue,,, red \np8,,,,\n"
        )
    )
    expected = ["Red", "rare", "@blue", None, None, None, "Red", None, None, None]
    assert verdicts.verified().tolist() == expected
    assert verdicts.rejected() == {"'=1+1": "Red"}


def test_the_sheets_of_the_first_release_come_back(write):
    assert by_id(read(OLD)) == {"007": "@blue", "Zoë": None}
    assert read(OLD).edges == {(8, 9): False}
    assert not any("note" in cells for cells in read(OLD).carried.values())

    filled = old_sheet(verdict={2: "ok", 3: "suggested"}, note={4: "ask"}, title={6: "Boots"})
    verdicts = read(write(filled))
    assert by_id(verdicts) == {"a id:b": "Red", "1-2": "@blue", "007": "@blue", "Zoë": None}
    assert verdicts.carried["NA",]["note"] == "ask"
    assert verdicts.carried["7",]["title (reviewer)"] == "Boots"


def test_a_verdict_survives_a_spreadsheet(write):
    respelt = {3: "02-Jan", 4: "", 9: "7", 10: "Zo?"}
    saved = old_sheet(id=respelt, verdict={3: "ok", 4: "rare"}).replace(",", ";")
    assert by_id(read(write(saved))) == {"1-2": "@blue", "NA": "rare", "007": "@blue", "Zoë": None}


def test_a_workbook_in_the_folder_is_read_beside_the_untouched_sheets(write, tmp_path, said):
    openpyxl = pytest.importorskip("openpyxl")
    book = openpyxl.Workbook()
    for row in csv.reader(io.StringIO(old_sheet(verdict={6: "rare"}))):
        book.active.append([int(cell) if cell.isdecimal() else cell for cell in row])
    book.save(tmp_path / "labels.xlsx")
    write(old_sheet(), "labels.csv")
    write(b"locked", "~$labels.xlsx")
    write("id,label,probability\np9,Red,0.9\n", "predictions.csv")
    assert by_id(read(tmp_path)) == {"7": "rare", "007": "@blue", "Zoë": None}
    assert "predictions.csv has no column 'verdict'" in said.text


@pytest.mark.parametrize(
    ("text", "cell", "is_respelt", "even_as_another_id"),
    [
        ("007", "7", True, True),
        ("+4915", "4915", True, True),
        ("1e3", "1.00E+03", True, True),
        ("1234567890123456789", "1.23457E+18", True, False),
        ("1234567890123456789", "1234567890123450000", True, False),
        ("12345", "12,345", True, False),
        ("MARCH1", "01-Mar", True, False),
        ("true", "WAHR", True, False),
        ("17", "18", False, False),
        ("17", "p17", False, False),
        ("007", "008", False, False),
        ("p8", "P8", False, False),
    ],
)
def test_a_respelt_id_is_told_from_a_retyped_one(text, cell, is_respelt, even_as_another_id):
    assert may_show_as(text, cell) == is_respelt
    assert may_show_as(text, cell, is_other=True) == even_as_another_id


def test_verdicts_need_only_two_columns(write):
    for text in ("id,verdict\n'=1+1,red\n", "id,label\n=1+1,red\n7,\n", "=1+1\tRED\n"):
        assert read(write(text)).classes == {2: "Red"}


def test_ids_and_classes_from_python_keep_their_types(write):
    graph = ng.Graph.from_edges([10, 11], [11, 12])
    sheet = write("id,label,verdict\n10,1,0\n11,0,ok\n12,,5\n")
    verdicts = read(sheet, graph=graph, labels=[1, 0, -1], new_classes=[5])
    assert verdicts.verified().tolist() == [0, 0, 5]


def test_a_wrong_edge_goes_with_all_its_types_and_the_others_keep_theirs(write):
    graph = ng.Graph.from_edges(list("abcc"), list("babd"), types=list("xyxy"), directed=True)
    sheet = write("source,target,verdict\nb,a,wrong\nb,c,ok\na,d,wrong\n")
    verdicts = read(sheet, graph=graph, labels=list("uuvv"))
    kept = verdicts.kept_graph().edge_table()
    edges = zip(kept["source"], kept["target"], kept["type"], strict=True)
    assert list(map("".join, edges)) == ["cbx", "cdy"]
    assert verdicts.carried["a", "d"]["verdict"] == "wrong"


AWKWARD_CLASSES = ["ok", "wrong", "Remove", "wrong!", "class: ok", "1.1", "1.10", "07", "7", "1-2"]


@given(st.sets(st.sampled_from(AWKWARD_CLASSES), min_size=1))
def test_a_written_verdict_means_the_same_whatever_the_classes_are_called(classes):
    words = Vocabulary(sorted(classes))
    for label in [*classes, None]:
        assert words.read(FilledRow("", ("a",), words.write(label), {}, {}), None, "") == label


def test_a_class_that_a_spreadsheet_respelt_is_not_taken_for_another(write):
    labels = ["1.10"] * 4 + ["1.1"] * 3 + ["03"] * 3
    sheet = "id,label,best_other,verdict\n007,1.1,3,ok\n7,1.1,3,accept\n"
    assert read(write(sheet), labels=labels).classes == {0: "1.10", 1: "03"}
    with pytest.raises(ValueError, match=r"shows the classes .* alike"):
        read(write("id,label,best_other,verdict\np9,3,1.1,accept\n"), labels=labels)


def test_a_class_named_like_a_verdict_wins_and_says_so(write, said):
    labels = ["ok"] * 5 + ["fraud"] * 5
    assert read(write("id,label,verdict\np9,fraud,ok\n"), labels=labels).classes == {9: "ok"}
    assert "'ok' is read as the class" in said.text


def test_a_later_verdict_may_name_the_class_of_a_rejected_label(write):
    first, later = write("id,verdict\n7,wrong\n"), write("id,class\n7,rare\n", "later.csv")
    assert read(first, later).classes == read(later, first).classes == {1: "rare"}


def test_a_rejection_does_not_fall_on_a_label_that_was_corrected_since(write):
    verdicts = read(write("id,label,verdict\n7,rare,wrong\n"))
    assert verdicts.rejected() is None
    assert verdicts.carried["7",]["note"] == "the label rare was rejected"


def test_notes_from_several_sheets_are_all_kept(write):
    first = write('id,verdict,note,source,\n7,,"two\nlines",phone,mine\ngone,,deleted?,,\n')
    second = write("id,verdict,Note\n7,red,sure\n", "second.csv")
    carried = read(first, second, second).carried
    expected = {"note": "two\nlines | sure", "source": "phone", "column 5": "mine"}
    assert expected.items() <= carried["7",].items()
    assert carried["gone",]["note"] == "deleted?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (old_sheet(verdict={1: "yes"}), "line 2, id 'p9': the verdict 'yes' is unclear"),
        (old_sheet(verdict={9: "", 10: ""}), "no verdict is filled in"),
        (old_sheet().replace("verdict", "decision"), "lost its column 'verdict'"),
        (old_sheet(id={9: "p8"}), "names 'p8', but its key names '007'"),
        (old_sheet(id={5: "p88"}, verdict={5: "ok"}), "names 'p88', but its key names 'p8'"),
        (old_sheet(id={9: "7"}, key={9: ""}), "could also be '007'"),
        (old_sheet("edges.csv", target={9: "NA"}), "but its key names 'p8', 'p9'"),
        ("id,verdict\n7,ok\n", "'ok' needs the row's label"),
        ("id,verdict\n07,red\n", "'07' is not a node"),
        ("id,verdict\n,red\n", "has no id"),
        ("id,verdict,Verdict\n7,red,rare\n", "columns 'verdict'"),
        (
            "id,verdict\n7,red\n7,wrong\n",
            "id '7': 'Red' in .*line 2; wrong in .*line 3",
        ),
        ("id,verdict\n7,red\n7,rare\n", "contradict each other"),
        ("id,label\n7,rde\n", "'rde' is not a class.*--new-class 'rde'"),
        ("source,target,verdict\n7,007,no\n", "write ok or wrong"),
        ("source,target,verdict\n7,007,ok\n007,7,wrong\n", "contradict each other"),
        ("source,target,verdict\n007,'=1+1,ok\n", "not in the edge list"),
    ],
    ids=lambda value: value[-12:],
)
def test_an_unclear_review_is_refused(write, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))


def test_all_conflicts_are_listed_with_what_each_reviewer_said(write):
    ann = write("id,verdict\n7,red\np8,rare\nNA,red\n", "ann.csv")
    bob = write("id,verdict\n7,rare\np8,red\nNA,red\n", "bob.csv")
    with pytest.raises(ValueError, match="on 2 of the rows") as refusal:
        read(ann, bob)
    assert str(refusal.value).splitlines()[1:] == [
        f"- id '7': 'Red' in {ann}, line 2; 'rare' in {bob}, line 2",
        f"- id 'p8': 'rare' in {ann}, line 3; 'Red' in {bob}, line 3",
    ]


@pytest.mark.parametrize("label", [True, False])
def test_a_rejected_label_of_false_stays_rejected(write, label):
    labels = np.array([label] * 5 + [not label] * 5)
    rejected = read(write("id,verdict\n7,wrong\n"), labels=labels).rejected()
    assert ng.audit(GRAPH, None, labels, rejected=rejected).label_error[1] == 1


def test_no_verdicts_change_nothing():
    verdicts = read()
    assert (verdicts.verified(), verdicts.rejected()) == (None, None)
    assert np.array_equal(verdicts.kept_graph().degree, GRAPH.degree)
