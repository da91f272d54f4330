"""The manual's examples run and print what it shows, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"(?<!<!-- no-run -->\n)^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.M | re.S
)
NUMBER = re.compile(r"\d+(?:\.\d+)?")
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_a_page_s_examples_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    namespace = {"__name__": "example"}
    for example, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(example, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        if shown:  # Lines may be wrapped, and another BLAS moves a figure a little.
            assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", shown).split()
            assert numbers(printed) == pytest.approx(numbers(shown), rel=0.03)


def numbers(text):
    return [float(number) for number in NUMBER.findall(text)]


def test_links_lead_to_files_and_headings():
    links = [
        (page.parent / (target or page.name), anchor)
        for page in PAGES
        for target, anchor in LINK.findall(page.read_text("utf-8"))
    ]
    assert links
    for path, anchor in links:
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
