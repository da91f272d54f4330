"""What the page and the notebook's view hold, read without a browser."""

import re
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noisygraph as ng
from noisygraph.markup import short_names
from noisygraph.report import Verdicts, notebook_html, render_report
from noisygraph.report.titles import Titles
from tests.review.conftest import HOSTILE, data_of
from tests.review.standin import StandInReport


def parse(page):
    """Parse the body strictly, so that any unescaped text is an error or a stray element."""
    return ElementTree.fromstring(page[page.index("<body>") : page.index("<script")] + "</body>")


def text_of(element):
    return " ".join(element.itertext())


@pytest.fixture(scope="module")
def report():
    data = ng.generators.block_model(180, 3, random_state=0)
    labels = ng.noise.flip_labels(data.labels, 0.15, random_state=0).labels
    return ng.audit(data.graph, None, np.where(np.arange(180) < 150, labels, -1))


def test_the_page_is_self_contained_and_text_stays_text(hostile):
    page = render_report(hostile, HOSTILE, titles=hostile.graph.ids)
    body = parse(page)
    assert (page.count("<script"), page.count("</script"), page.count("<!--")) == (2, 2, 0)
    assert not {"src", "href"} & {name for element in body.iter() for name in element.attrib}
    assert body.find("h1").text == HOSTILE
    assert data_of(page)["classes"] == hostile.classes.tolist()


def test_the_top_answers_the_two_questions_and_gives_only_the_tables_that_there_are(
    report, hostile
):
    plain, full = (parse(render_report(r)).find("main/aside") for r in (report, hostile))
    assert f"At least {report.noise_interval[0]:.1%} wrong" in text_of(plain)
    assert "About 60 more spot checks" in text_of(parse(render_report(StandInReport(200, 3))))
    assert plain.find("table") is None
    assert [h.text for h in full.iter("h2")][:5] == [
        "How good are the labels?",
        "Which can I use without looking?",
        "Sources, the worst first",
        "The worst batches",
        "Edge types",
    ]
    shown = [row[2].text for row in full.find("table/tbody")]
    assert shown == [f"{share:.0%}" for share in np.sort(hostile.source_table()["accuracy"])]


def test_the_bad_ones_among_60_workers_lead_the_table():
    rng, workers = (
        np.random.default_rng(0),
        np.r_[np.arange(5).repeat(30), np.arange(5, 60).repeat(60)],
    )
    items = rng.integers(600, size=len(workers))
    guesses = rng.random(len(workers)) < np.where(workers < 5, 1, 0.1)
    labels = np.where(guesses, rng.integers(3, size=len(workers)), items % 3)
    report = ng.audit(None, None, pd.DataFrame({"id": items, "source": workers, "label": labels}))
    shown = parse(render_report(report)).find("main/aside/table/tbody")
    assert {row[0].text for row in shown} == set("01234")


def test_a_later_round_shows_what_was_decided_and_forgets_a_removed_label(report):
    removed, changed, kept = report.label_table(3)["id"].tolist()
    verified = {changed: report.best_other[changed], kept: report.labels[kept]}
    later, edge = report.update(verified, {removed: True}), [x[0] for x in report.graph.edges()[:2]]
    verdicts = Verdicts(report.graph, edges={tuple(edge): False})
    page = render_report(later, verdicts=verdicts, n_cards=180)
    body = parse(page)
    assert [(row[0].text, row[2].text) for row in body.find("section/details/table/tbody")] == [
        *sorted([(str(removed), "removed"), (str(changed), f"changed to {verified[changed]}")],
                key=lambda line: int(line[0])),
        (str(kept), "kept"),
        ("{} and {}".format(*edge), "removed"),
    ]  # fmt: skip
    groups = [group for card in data_of(page)["labels"] for group in card["neighbours"]]
    assert {group["code"] for group in groups if str(removed) in group["names"]} == {-2}
    suspects = [row[0].text for row in body.find("main/div/noscript/table/tbody")]
    assert str(removed) not in suspects
    assert f"  {removed}: " not in str(later)


@given(st.sets(st.lists(st.sampled_from(["Home > ", "Kitchen and dining", "a", "b"])).map("".join)))
def test_short_names_stay_apart(names):
    names = {name.strip() for name in names}
    short = short_names(names, 20)
    assert len(set(short)) == len(names)
    assert max(map(len, short), default=0) <= 26


def test_the_confusion_matrix_shows_the_largest_classes(report):
    cells = parse(render_report(report)).find("section").iter("td")
    shown = [float(cell.text or 0) for cell in cells]
    np.testing.assert_allclose(shown, 100 * report.confusion.ravel(), atol=0.5)
    many = parse(render_report(StandInReport(1000, 25))).find("section")
    assert len(list(many.iter("td"))) == 20 * 20
    assert "the 20 largest classes" in text_of(many)


def test_the_cards_are_the_rows_to_review_with_their_neighbours(report):
    data = data_of(render_report(report, titles=[f"title {k}" for k in range(180)]))
    assert [int(card["id"]) for card in data["labels"]] == report.to_review(50).tolist()
    assert [card["isSpotCheck"] for card in data["labels"]] == [False, True] * 25
    for card in data["labels"]:
        node = int(card["id"])
        around = report.graph.adjacency[[node]].indices
        assert (card["title"], card["label"]) == (f"title {node}", report.labels[node])
        if card["isSpotCheck"]:
            assert (card["other"], card["chance"], card["row"].get("best_other")) == (-1, "", None)
        else:
            assert card["other"] == report.best_other[node] != card["label"]
        sizes = {group["code"]: group["size"] for group in card["neighbours"]}
        assert sizes == Counter(report.labels[around].tolist())
        for group in card["neighbours"]:
            alike = around[report.labels[around] == group["code"]]
            assert set(group["names"]) <= {f"title {k}" for k in alike}


def test_the_edges_to_review_can_be_given(report):
    edges = {name: column[5:8] for name, column in report.edge_table().items()}
    cards = data_of(render_report(report, "Audit", edges))["edges"]
    assert [int(card["row"]["target"]) for card in cards] == edges["target"].tolist()
    i, j = (report.graph.adjacency[[edges[end][0]]] for end in ("source", "target"))
    assert cards[0]["shared"] == i.multiply(j).nnz


@pytest.mark.parametrize(
    "titles",
    [
        ["A", None, "C"],
        {"c": "C", "a": "A", "elsewhere": "E"},
        pd.Series({"c": "C", "b": np.nan, "a": "A"}),
        pd.DataFrame({"name": ["C", "A"], "price": [3, 1]}, ["c", "a"]),
        pl.DataFrame({"id": ["c", "a"], "name": ["C", "A"], "price": [3, 1]}),
        {"name": ["A", "", "C"], "price": [1, None, 3]},
    ],
    ids=lambda titles: type(titles).__name__,
)
def test_titles_are_matched_by_id(titles):
    titles = Titles(ng.Graph.from_edges(["a", "b"], ["b", "c"]), titles)
    assert [titles.title(row) for row in range(3)] == ["A", "", "C"]
    expected = ["price: 1", "", "price: 3"] if titles.has_details else [""] * 3
    assert [titles.details(row) for row in range(3)] == expected


def test_titles_of_other_nodes_are_refused(report):
    for titles in (["too", "few"], {"no such node": "A"}):
        with pytest.raises(ValueError, match="titles has"):
            render_report(report, titles=titles)


def test_a_page_on_a_million_nodes_stays_under_5_mb():
    n = 1_000_000
    report, long = StandInReport(n, 500), np.array(["<" * 2000] * n, object)
    earlier = {(str(k),): {"id": str(k), "verdict": "Class 1"} for k in range(n - 50_000, n)}
    verdicts = Verdicts(report.graph, carried=earlier)
    page = render_report(report, titles={"a": long, "b": long}, verdicts=verdicts, n_cards=5000)
    data = data_of(page)
    assert len(data["labels"]) >= 40
    assert data["earlier"] is None  # The page then asks for the folder beside its own sheet.
    assert len(page.encode()) + 1_500_000 < 5_000_000  # It has room for the most that it carries.


def test_the_notebook_view_has_no_style_and_no_script(hostile):
    html = hostile._repr_html_()
    assert html == notebook_html(hostile)
    view = ElementTree.fromstring(html)
    names = {element.tag for element in view.iter()}
    assert not names & {"style", "script", "link", "img", "body", "h1"}
    assert not any("id" in element.attrib for element in view.iter())
    assert re.search(r"(About|At least) \d+\.\d% wrong", text_of(view))
    assert len(view.findall("table")[-1].find("tbody")) == 10
