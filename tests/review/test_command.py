"""The review loop through `noisygraph audit` and its sheets."""

from pathlib import Path

import pytest

import noisygraph as ng
from noisygraph.files.writing import unescape
from tests.cli.conftest import read_rows, write_rows
from tests.review.conftest import data_of

FILES = "edges.csv --labels labels.csv --features features.csv"
AUDIT, CLASSIFY = f"audit {FILES}", f"classify {FILES} --model diffusion"


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def fill(path, **columns):
    """Write cells into the first rows of a sheet, and return its rows."""
    rows = read_rows(path)
    for name, cells in columns.items():
        for k, row in enumerate(rows):
            row[name] = cells[k] if k < len(cells) else row.get(name, "")
    write_rows(path, rows)
    return rows


def test_a_review_goes_back_in_and_is_carried_on(shop, run):
    assert run(f"{AUDIT} -o one").status == 0
    labels = fill("one/labels.csv", verdict=["ok", "accept", "wrong"])
    edges = fill("one/edges.csv", verdict=["wrong", "ok"])
    assert len({unescape(row["id"]) for row in labels[:24]} & shop.changed) >= 21
    assert all(row["best_other"] not in ("", row["label"]) for row in labels)
    chances = [float(row["spurious_probability"]) for row in edges]
    assert chances == sorted(chances, reverse=True)

    assert run(f"{AUDIT} --verified one -o two").status == 0
    for name, first, verdicts in (
        ("labels", labels, [labels[0]["label"], labels[1]["best_other"], "wrong"]),
        ("edges", edges, ["wrong", "ok"]),
    ):
        second, n = read_rows(f"two/{name}.csv"), len(verdicts)
        assert len(second) == len(first)
        assert [row["key"] for row in second[-n:]] == [row["key"] for row in first[:n]]
        assert [row["verdict"] for row in second if row["verdict"]] == verdicts
    cards = data_of(Path("two/report.html").read_text("utf-8"))
    asked = {card["row"]["key"] for card in cards["labels"] + cards["edges"]}
    assert not asked & {row["key"] for row in labels[:3] + edges[:2]}

    predicted = {row["id"]: row["label"] for row in run(f"{CLASSIFY} --verified two").rows}
    assert predicted[labels[0]["id"]] == labels[0]["label"]


def test_cleaned_labels_are_no_verdicts_and_an_edited_copy_is_kept(shop, run):
    assert "--spot-checks" in run(f"{AUDIT} -o one").err
    assert "is an audit's result" in run(f"{AUDIT} --verified one/cleaned.csv").err
    read = ng.read_labels("one/cleaned.csv", label="cleaned_label")
    assert set(read.values) == set(shop.truth.values())
    fill("one/cleaned.csv", status=["mine"])
    assert "has been edited" in run(f"{AUDIT} -o one").err
    assert "not a share" in run(f"{AUDIT} --error 5").err


def test_a_rejected_label_counts_as_an_error_found(shop, run, monkeypatch):
    reports, audit = [], ng.audit
    monkeypatch.setattr(ng, "audit", lambda **given: reports.append(audit(**given)) or reports[-1])
    node = next(node for node in shop.truth if node.startswith("p") and node not in shop.changed)
    write_rows("no.csv", [{"id": node, "verdict": "wrong"}])
    assert run(f"{AUDIT} --verified no.csv").status == 0
    (row,) = reports[0].graph.rows_of([node])
    assert reports[0].labels[row] == shop.truth[node]
    assert reports[0].label_error[row] == pytest.approx(1)


def test_the_sheets_and_cards_show_titles(shop, run):
    rows = read_rows("features.csv")
    write_rows("features.csv", [row | {"title": f"={row['id']}", "maker": "M"} for row in rows])
    assert run(f"{AUDIT} --top 5 -o one").status == 0
    for name, ends in (("labels", {"id": "title"}), ("edges", {"target": "target_title"})):
        for row in read_rows(f"one/{name}.csv"):
            assert all(row[title] == f"'={unescape(row[end])}" for end, title in ends.items())

    assert run(f"{AUDIT} --show maker,title --cards 7 -o one").status == 0
    first = read_rows("one/labels.csv")[0]
    assert (first["title"], first["details"]) == ("M", f"title: ={unescape(first['id'])}")
    cards = data_of(Path("one/report.html").read_text("utf-8"))["labels"]
    assert [card["title"] for card in cards] == ["M"] * 7
    assert "'colour'" in run(f"{AUDIT} --show colour").err


def test_notes_and_the_reviewers_own_columns_last_through_rounds(shop, run):
    run(f"{AUDIT} -o one")
    labels = fill("one/labels.csv", verdict=["ok"], note=["sure", "=ask"], mine=["", "", "", "x"])
    edges = fill("one/edges.csv", **{"@me": ["y"]})
    assert run(f"{AUDIT} --verified one --top 1 -o two").status == 0
    assert run(f"{AUDIT} --verified two -o three").status == 0
    last = read_rows("three/labels.csv")
    assert len(last) == len(labels)
    assert {
        row["key"]: (row["note"], row["mine"]) for row in last if row["note"] or row["mine"]
    } == {
        labels[0]["key"]: ("sure", ""),
        labels[1]["key"]: ("'=ask", ""),
        labels[3]["key"]: ("", "x"),
    }
    assert [row["key"] for row in read_rows("three/edges.csv") if row["'@me"]] == [edges[0]["key"]]


def test_a_new_class_is_confirmed_once(shop, run):
    run(f"{AUDIT} --top 5 -o one")
    rows = fill("one/labels.csv", verdict=["Socks", "socks"])
    assert "--new-class 'Socks'" in run(f"{AUDIT} --verified one -o two").err
    assert run(f"{AUDIT} --verified one --new-class Socks -o two").status == 0
    predicted = {row["id"]: row["label"] for row in run(f"{CLASSIFY} --verified two").rows}
    assert [predicted[row["id"]] for row in rows[:2]] == ["Socks", "Socks"]


@pytest.mark.parametrize(
    ("edit", "encoding", "cause"),
    [
        ({"verdict": ["ask the buyer"]}, "utf-8", "holds a reviewer's verdicts"),
        ({"verdict": ["ok"]}, "utf-16", "holds a reviewer's verdicts"),
        ({"mine": ["asked the supplier"]}, "utf-8", "holds a reviewer's verdicts or notes"),
        ({"label": ["Boots, I think"]}, "utf-8", "has been edited"),
    ],
)
def test_a_reviewers_work_is_never_overwritten(shop, run, edit, encoding, cause):
    audit = "audit edges.csv --labels labels.csv --top 5 -o one"
    assert [run(audit).status, run(audit).status] == [0, 0]
    fill(sheet := Path("one/labels.csv"), **edit)
    sheet.write_text(sheet.read_text("utf-8").replace(",", ";"), encoding)
    before = snapshot()
    assert cause in run(audit).err
    assert "label" in edit or cause in run(f"{CLASSIFY} -o {sheet}").err
    assert snapshot() == before


@pytest.mark.parametrize("name", ["edges.csv", "cleaned.csv", "report.html"])
def test_an_audit_keeps_files_that_only_share_its_names(shop, run, name):
    Path("data").mkdir()
    Path("data", name).write_text("from,to\n")
    assert "not from an audit" in run(f"{AUDIT} -o data").err


@pytest.mark.parametrize("form", ["sources", "positives", "probabilities", "no graph"])
def test_every_form_of_labels_can_be_reviewed(shop, run, form):
    truth, line = shop.truth, "edges.csv --labels other.csv"
    if form == "sources":
        given = {row["id"]: row["category"] for row in read_rows("labels.csv")}
        rows = [
            {"id": node, "source": source, "label": labels[node]}
            for source, labels in (("a", given), ("b", truth))
            for node in truth
        ]
    elif form == "positives":
        rows = [{"id": node, "label": 1} for node in truth if truth[node] == "Boots"][::2]
    elif form == "probabilities":
        line = "edges.csv --probabilities other.csv"
        rows = [
            {"id": node, "Boots": (p := 0.1 + 0.8 * (label == "Boots")), "Other": 1 - p}
            for node, label in truth.items()
        ]
    else:
        rows, line = read_rows("labels.csv"), "--labels other.csv --features features.csv"
    write_rows("other.csv", rows)
    assert run(f"audit {line} -o one").status == 0
    cards = data_of(Path("one/report.html").read_text("utf-8"))
    assert (len(cards["labels"]), len(cards["edges"])) == (50, 0 if form == "no graph" else 25)
    assert len(cards["labels"][0]["said"]) == (2 if form == "sources" else 0)

    first = fill("one/labels.csv", verdict=["ok", "accept", "wrong"])
    assert run(f"audit {line} --verified one -o two").status == 0
    carried = {row["id"]: row["verdict"] for row in read_rows("two/labels.csv") if row["verdict"]}
    verdicts = first[0]["label"], first[1]["best_other"], "wrong"
    assert carried == dict(zip((row["id"] for row in first), verdicts, strict=False))
