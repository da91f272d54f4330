"""The page in a real browser. It opens only files that the tests wrote."""

import os
import re
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest

import noisygraph as ng
from noisygraph.files.writing import unescape
from noisygraph.report import notebook_html, read_verdicts, render_report
from tests.cli.conftest import read_rows
from tests.review.browser import NAMES, find_browser, launch_browser
from tests.review.conftest import HOSTILE, data_of
from tests.review.standin import StandInReport

AUDIT = "audit edges.csv --labels labels.csv --features features.csv"
SECONDS = count(10**9)


@pytest.fixture(scope="module")
def browser():
    if not (find_browser() and find_spec("playwright")):
        stop = pytest.fail if os.environ.get("NOISYGRAPH_NEEDS_BROWSER") else pytest.skip
        stop(f"needs Playwright, and on PATH one of {', '.join(NAMES)}")
    with launch_browser() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A tab with empty storage. Any error, alert or request beyond a file fails the test."""
    faults = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("file:") or faults.append(sent.url))
        yield page
    assert faults == []


def visit(page, path, html=None):
    """Open the page at `path`, having written `html` there, and return its data."""
    if html is not None:
        Path(path).write_text(html, "utf-8")
    page.goto(Path(path).resolve().as_uri())
    return data_of(Path(path).read_text("utf-8"))


def pause(page):
    """Let a second pass. The page's clock stands still otherwise."""
    page.clock.set_fixed_time(next(SECONDS))


def press(page, keys):
    for key in keys.split():
        pause(page)
        page.keyboard.press(key)


def save(page, path):
    with page.expect_download() as download:
        press(page, "Control+s")
    assert download.value.suggested_filename == "verdicts.csv"
    download.value.save_as(path)
    return path


def counts(page):
    return [page.text_content(f"#{kind}-count") for kind in ("labels", "edges")]


def verdicts_in(folder):
    rows = read_rows(f"{folder}/labels.csv") + read_rows(f"{folder}/edges.csv")
    return {row["key"]: unescape(row["verdict"]) for row in rows if row["verdict"]}


def test_verdicts_given_by_keyboard_survive_a_reload_and_reach_the_command(shop, run, page):
    assert run(f"{AUDIT} -o one").status == 0
    data = visit(page, "one/report.html")
    labels, edges = ([card["row"] for card in data[kind]] for kind in ("labels", "edges"))
    press(page, "a k r s k u 3 n")  # The fifth card is kept, and then given the third class.
    page.keyboard.type("=ask, kaur")  # While a note is typed, its letters are no verdicts.
    press(page, "Enter c")
    page.keyboard.type("Socks")
    press(page, "Enter ArrowDown Enter")  # Enter alone makes no class.
    page.reload()
    assert counts(page) == ["5 of 50", "0 of 25"]
    assert page.text_content("#card h3") == labels[6]["id"]
    press(page, "k u")
    page.click("#edges-start")
    press(page, "r k")
    save(page, "saved.csv")

    options = page.text_content("#options").replace("verdicts.csv", "saved.csv")
    assert run(f"{AUDIT} {options} -o two").status == 0
    expected = {
        labels[0]["key"]: labels[0]["best_other"],
        labels[1]["key"]: labels[1]["label"],
        labels[2]["key"]: "wrong",
        labels[4]["key"]: data["classes"][2],
        labels[5]["key"]: "new class: Socks",
        edges[0]["key"]: "wrong",
        edges[1]["key"]: "ok",
    }
    assert verdicts_in("two") == expected

    # The next round starts afresh, and the one sheet that it saves holds both rounds.
    first = visit(page, "two/report.html")["labels"][0]["row"]
    assert counts(page) == ["0 of 50", "0 of 25"]
    page.click("#key-k")
    assert run(f"{AUDIT} --verified {save(page, 'both.csv')} -o three").status == 0
    assert verdicts_in("three") == expected | {first["key"]: first["label"]}
    assert [row["note"] for row in read_rows("three/labels.csv") if row["note"]] == ["'=ask, kaur"]
    command = "classify edges.csv --labels labels.csv --model diffusion --verified both.csv"
    predicted = {unescape(row["id"]): unescape(row["label"]) for row in run(command).rows}
    assert [predicted[labels[k]["id"]] for k in (1, 5)] == [labels[1]["label"], "Socks"]


def test_work_stays_with_its_audit_and_is_shared_by_its_tabs(page, tmp_path):
    path, report = tmp_path / "report.html", StandInReport(200, 3)
    first = render_report(report)
    visit(page, path, first)
    press(page, "k k")
    report.label_error[-1] /= 2  # Another audit, though with the same cards and in the same file.
    visit(page, path, render_report(report))
    assert counts(page)[0] == "0 of 50"
    visit(page, path, first)
    other = page.context.new_page()
    visit(other, path)
    press(other, "a")
    page.wait_for_selector("#labels-count:text-is('3 of 50')")
    press(page, "ArrowRight")
    page.keyboard.down("k")
    pause(page)
    page.keyboard.down("k")  # A held key repeats.
    assert counts(page)[0] == "4 of 50"


def test_two_tabs_keep_their_own_places_notes_and_answers(page, tmp_path):
    visit(page, path := tmp_path / "report.html", render_report(StandInReport(200, 3)))
    visit(other := page.context.new_page(), path)
    press(page, "ArrowRight ArrowRight n")
    page.keyboard.type("looks ")
    press(other, "a k")
    page.wait_for_selector("#labels-count:text-is('2 of 50')")
    page.keyboard.type("rather weak")
    assert (page.input_value("#note"), counts(page)[0]) == ("looks rather weak", "2 of 50")

    press(other, "a")  # on the card that the first tab shows
    page.wait_for_selector(".standing:has-text('in another tab')")
    press(page, "Enter r")
    assert "Another tab judged this card" in page.text_content("#last")
    press(page, "u")  # This tab has nothing to take back.
    rows = read_rows(save(page, tmp_path / "saved.csv"))
    assert [(row["verdict"], row["note"]) for row in rows] == [
        ("Class 1", ""),
        ("Class 0", ""),
        ("Class 1", "looks rather weak"),
    ]


def test_a_double_tap_judges_one_card(page, tmp_path):
    visit(page, tmp_path / "report.html", render_report(StandInReport(200, 3)))
    pause(page)
    page.dblclick("#key-k")
    assert counts(page)[0] == "1 of 50"
    press(page, "a")
    page.keyboard.press("a")
    assert counts(page)[0] == "2 of 50"


def test_undo_after_a_skip_takes_back_no_verdict(page, tmp_path):
    visit(page, tmp_path / "report.html", render_report(StandInReport(200, 3)))
    press(page, "k a ArrowLeft ArrowLeft s u")
    assert (counts(page)[0], page.text_content("#card h3")) == ("2 of 50", "0")
    press(page, "u")
    assert (counts(page)[0], page.text_content("#card h3")) == ("1 of 50", "1")


def test_the_picker_says_what_it_leaves_out_and_offers_no_class_that_is_refused(page, tmp_path):
    visit(page, tmp_path / "report.html", render_report(StandInReport(2000, 80)))
    press(page, "c")
    assert "50 of 80 classes" in page.text_content("#picker-hint")
    for name in "-1", " -1.0", "\uff0d1.":
        page.fill("#query", name)
        assert page.locator("#matches li").count() == 0
        assert "means no label" in page.text_content("#picker-hint")


@pytest.mark.parametrize(
    "name", ["Home and garden > Kitchen and dining > {}", "{} " + "word " * 20]
)
def test_on_a_phone_long_classes_differ_and_buttons_fit_a_finger(page, tmp_path, name):
    page.set_viewport_size({"width": 360, "height": 720})
    report = StandInReport(200, 3, name)
    visit(page, tmp_path / "report.html", render_report(report, n_cards=1, n_spot_checks=1))
    chips = page.locator("#answers .class")
    assert [re.sub(r"\D", "", text) for text in chips.all_text_contents()] == ["0", "1"]
    assert chips.evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth + 1)")
    assert len(set(page.locator(".matrix tbody th").all_text_contents())) == 3
    press(page, "ArrowRight")  # a spot check, which has other buttons
    fits = "all => all.every(e => e.scrollWidth <= e.clientWidth + 1)"
    assert page.locator("#answers button").evaluate_all(fits)
    press(page, "c")
    for target in page.locator("button:visible, input:visible, #matches li").all():
        assert target.bounding_box()["height"] >= 44


def test_a_whole_loop_from_the_audit_to_cleaned_labels(shop, run, page):
    assert run(f"{AUDIT} --cards 10 --spot-checks 45 -o one").status == 0
    data = visit(page, "one/report.html")
    assert page.locator("aside .rate").all_text_contents()[1] == "None yet"
    for card in data["labels"]:
        shown = page.text_content("#review")
        assert card["isSpotCheck"] == ("Chance" not in shown) == ("Accept" not in shown)
        press(page, str(data["classes"].index(shop.truth[card["row"]["id"]]) + 1))

    result = run(f"{AUDIT} --verified {save(page, 'verdicts.csv')} --error 0.1 -o two")
    assert re.search(r"from 5\d spot checks", result.err)
    rows = {unescape(row["id"]): row for row in read_rows("two/cleaned.csv")}
    statuses = [row["status"] for row in rows.values()]
    assert rows.keys() == shop.truth.keys()
    assert (statuses.count("verified"), statuses.count("accepted") > 100) == (55, True)
    used = [node for node, row in rows.items() if row["status"] != "open"]
    assert sum(unescape(rows[x]["cleaned_label"]) != shop.truth[x] for x in used) <= len(used) / 10
    visit(page, "two/report.html")
    assert page.locator("aside .rate").all_text_contents()[1] == f"{len(used)} of 240"
    assert page.locator("#decided tbody tr").count() == 55


def test_the_review_works_and_warns_where_nothing_can_be_stored(page, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    visit(page, tmp_path / "report.html", render_report(StandInReport(200, 3)))
    press(page, "k a")
    assert page.is_visible("#unstored")
    assert len(read_rows(save(page, tmp_path / "saved.csv"))) == 2


def test_text_stays_text_on_the_page_and_in_the_saved_sheet(hostile, page, tmp_path):
    titles = dict.fromkeys(hostile.graph.ids, f"{HOSTILE} title")
    visit(page, tmp_path / "report.html", render_report(hostile, HOSTILE, titles=titles))
    assert page.text_content("#card h3") == " ".join(f"{HOSTILE} title".split())
    assert page.locator(".said").count() == 2
    press(page, "a k c Escape n")
    page.keyboard.insert_text("@note")
    page.click("#edges-start")
    assert "(first " in page.text_content("#card")
    press(page, "r")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)

    saved = save(page, tmp_path / "saved.csv")
    assert not any(cell.startswith(("=", "@")) for row in read_rows(saved) for cell in row.values())
    verdicts = read_verdicts(saved, hostile.graph, hostile.labels)
    changed, kept = hostile.graph.rows_of(hostile.to_review(50)[:2])
    assert verdicts.classes == {kept: hostile.labels[kept], changed: hostile.best_other[changed]}
    assert verdicts.kept_graph().n_edges == hostile.graph.n_edges - 1


def test_500_classes_on_a_narrow_screen(page, tmp_path):
    report = StandInReport(2000, 500)
    page.set_viewport_size({"width": 340, "height": 640})
    html = render_report(report, "x" * 200, titles=["y" * 500] * 2000, n_cards=2)
    visit(page, tmp_path / "report.html", html)
    press(page, "c")
    page.keyboard.type("437 CLASS")
    assert page.locator("#matches li").first.text_content() == "Class 437"
    press(page, "Enter")
    for place in ("#labels-start", "#edges-start"):
        page.click(place)
        assert page.evaluate("document.documentElement.scrollWidth") <= 340
        for button in page.locator("#answers button").all():
            box = button.bounding_box()
            assert box["x"] + box["width"] <= 340
            assert box["y"] + box["height"] <= 640
    saved = save(page, tmp_path / "saved.csv")
    assert read_verdicts(saved, report.graph, None, classes=report.classes).classes == {
        0: "Class 437"
    }


def test_a_report_leaves_the_notebook_around_it_alone(page, tmp_path):
    data = ng.generators.block_model(90, 3, random_state=0)
    output = notebook_html(ng.audit(data.graph, data.features, data.labels))
    style = "e => Object.values(getComputedStyle(e)).map(name => getComputedStyle(e)[name]).join()"
    looks = []
    for cell in ("", output):
        (tmp_path / "notebook.html").write_text(
            f"<div>{cell}</div><table id='next'><tr><td>the next cell</td></tr></table>", "utf-8"
        )
        page.goto((tmp_path / "notebook.html").as_uri())
        looks.append(page.locator("body > #next td").evaluate(style))
    assert looks[0] == looks[1]
