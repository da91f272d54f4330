"""The page on which an audit is reviewed."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from typing import Any

import numpy as np

from noisygraph.auditing import html
from noisygraph.auditing.html import N_ROWS, NAME_LENGTH
from noisygraph.auditing.report import AuditReport, Table
from noisygraph.backends.checks import check_count
from noisygraph.markup import GENERATOR, Markup, clip, join, tag
from noisygraph.report.cards import script_data
from noisygraph.report.titles import Titles
from noisygraph.report.verdicts import Verdicts

N_CARDS = 50  # About ten minutes of work.
_N_CLASSES = 20


def render_report(
    report: AuditReport,
    title: str = "Audit",
    edges: Table | None = None,
    *,
    titles: Any = None,
    verdicts: Verdicts | None = None,
    n_cards: int = N_CARDS,
) -> str:
    """Return the page on which the result of `noisygraph.audit` is read and reviewed.

    It is one HTML file that loads nothing. `read_verdicts` reads the sheet that it saves.

    Parameters
    ----------
    title : str
        The page's heading.
    edges : dict of arrays, optional
        The suspect edges to review. The default is the top of the report's `edge_table()`.
    titles : sequence, mapping, Series or table, optional
        What to show of each node. A table's first column is the title, and the rest are details.
    verdicts : Verdicts, optional
        Those of earlier rounds, which the saved sheet then carries too.
    n_cards : int
        How many labels to review. There are half as many edges.
    """
    graph, n_cards = report.graph, check_count(n_cards, "n_cards", 0)
    verdicts, shown = verdicts or Verdicts(graph), Titles(graph, titles)
    if edges is None:
        edges = report.edge_table(n_cards + len(verdicts.edges))
    data = script_data(report, title, shown, edges, verdicts, n_cards)
    script = join(_resource("view.js"), _resource("review.js"))
    without_script = tag(
        "noscript",
        tag("p", "The review needs JavaScript. These are the most suspect labels."),
        html.suspects(report, shown.title),
    )
    begin = tag("button", "Go to the review", id="begin", class_="due")  # On a narrow screen.
    findings = tag(
        "aside", *html.rate(report), begin, *html.tables(report), *html.graph_section(report)
    )
    body = [
        tag("h1", title),
        tag("main", findings, tag("div", _resource("review.html"), without_script)),
        _confusion(report),
        tag("script", data, type="application/json", id="audit"),
        tag("script", script),
    ]
    head = tag("head", _metadata(script), tag("title", title), tag("style", _resource("style.css")))
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def _resource(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text("utf-8"))


def _metadata(script: str) -> Markup:
    """Return the head's tags. The policy lets the page load nothing, and run only `script`."""
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return Markup(
        f'<meta charset="utf-8">{GENERATOR}'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )


def _confusion(report: AuditReport) -> Markup:
    matrix, names = report.confusion, [clip(label, NAME_LENGTH) for label in report.classes]
    counts = Counter(report.suggested[np.isfinite(report.label_error)].tolist())
    sizes = np.array([counts[label] for label in report.classes.tolist()])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_N_CLASSES])
    corner = tag("th", "true class ↓ given label →")
    head = tag("tr", corner, *(tag("th", tag("span", names[c]), scope="col") for c in shown))
    rows = [
        tag("tr", tag("th", names[r], scope="row"), *(_cell(matrix[r, c], r == c) for c in shown))
        for r in shown
    ]
    cut = f" These are the {len(shown)} largest classes." * (len(shown) < len(names))
    parts = [
        tag("h2", "Which classes are confused"),
        tag("p", f"The percentage of each true class that has each label.{cut}", class_="quiet"),
        tag("div", tag("table", tag("thead", head), tag("tbody", *rows)), class_="matrix"),
    ]

    expected = np.nan_to_num(matrix) * sizes[:, None]
    np.fill_diagonal(expected, 0)
    worst = np.unravel_index(np.argsort(-expected, axis=None)[:N_ROWS], expected.shape)
    mix_ups = [
        tag("li", f"{names[r]} labelled as {names[c]}: about {expected[r, c]:,.0f}")
        for r, c in zip(*worst, strict=True)
        if expected[r, c] >= 1
    ]
    if mix_ups:
        parts += [tag("p", "The commonest mix-ups:"), tag("ul", *mix_ups)]
    if len(rare := report.unjudged_classes):
        listed = ", ".join(clip(label, NAME_LENGTH) for label in rare[:_N_CLASSES])
        more = f" and {len(rare) - _N_CLASSES:,} more" * (len(rare) > _N_CLASSES)
        parts.append(tag("p", f"Classes with too few labels to judge: {listed}{more}."))
    return tag("section", *parts, id="confusion")


def _cell(share: float, is_right: bool) -> Markup:
    # The square root keeps small errors visible beside the diagonal.
    colour = f"rgb({'0 114 178' if is_right else '213 94 0'} / {0.55 * np.sqrt(share):.2f})"
    return tag("td", f"{100 * share:.0f}" if share >= 0.005 else "", style=f"background:{colour}")
