"""The page on which an audit is reviewed."""

import base64
import hashlib
from collections import Counter
from importlib.resources import files
from typing import Any

import numpy as np

from noisygraph.auditing import html
from noisygraph.auditing.html import N_ROWS, NAME_LENGTH, class_names
from noisygraph.auditing.report import AuditReport, Table
from noisygraph.auditing.summary import USUAL_ERROR
from noisygraph.backends.checks import check_count
from noisygraph.markup import GENERATOR, Markup, clip, join, table, tag
from noisygraph.report.cards import removed_labels, script_data
from noisygraph.report.titles import Titles
from noisygraph.report.verdicts import Verdicts

N_CARDS = 50  # About ten minutes of work.
_N_CLASSES, _N_DECISIONS = 20, 500


def render_report(
    report: AuditReport,
    title: str = "Audit",
    edges: Table | None = None,
    *,
    titles: Any = None,
    verdicts: Verdicts | None = None,
    n_cards: int = N_CARDS,
    n_spot_checks: int = 0,
    error: float = USUAL_ERROR,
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
    n_spot_checks : int
        How many more cards follow them, which are all spot checks.
    error : float
        The share of wrong labels that is allowed among the accepted ones.
    """
    graph, n_cards = report.graph, check_count(n_cards, "n_cards", 0)
    verdicts = verdicts or Verdicts(graph)
    shown = Titles(graph, titles)
    if edges is None:
        edges = report.edge_table(n_cards + len(verdicts.edges))
    labels = report.review_table(n_cards, n_spot_checks)
    data = script_data(report, title, shown, labels, edges, n_cards // 2, verdicts)
    script = join(_resource("view.js"), _resource("review.js"))
    without_script = tag(
        "noscript",
        tag("p", "The review needs JavaScript. These are the most suspect labels."),
        html.suspects(report, shown.title),
    )
    begin = tag("button", "Go to the review", id="begin", class_="due")  # On a narrow screen.
    details = *html.tables(report), *html.graph_section(report)
    findings = tag("aside", *html.questions(report, error), begin, *details)
    body = [
        tag("h1", title),
        tag("main", findings, tag("div", _resource("review.html"), without_script)),
        *_decided(report, shown, verdicts),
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


def _decided(report: AuditReport, titles: Titles, verdicts: Verdicts) -> list[Markup]:
    """Return what earlier rounds decided, with the changes first."""
    rows = np.flatnonzero(report.reviewed)
    names = class_names(report)
    graph = report.graph
    if not len(rows) + len(verdicts.edges):
        return []
    first, now = report.given_labels[rows], report.labels[rows]
    removed = removed_labels(report)[rows]
    changed = first != now
    kept = ~changed & ~removed
    n_cut = sum(not is_real for is_real in verdicts.edges.values())

    def name(row: int) -> str:
        return clip(titles.title(row) or graph.ids_of([row]).item(0), 2 * NAME_LENGTH)

    def decision(k: int) -> str:
        return "kept" if kept[k] else "removed" if removed[k] else f"changed to {names[now[k]]}"

    labels = np.argsort(kept, kind="stable")[:_N_DECISIONS]
    edges = sorted(verdicts.edges.items(), key=lambda edge: edge[1])[:_N_DECISIONS]
    lines = [(name(rows[k]), names.get(first[k], "no label"), decision(k)) for k in labels]
    lines += [
        (f"{name(i)} and {name(j)}", "an edge", "kept" if is_real else "removed")
        for (i, j), is_real in edges
    ]
    counts = (
        f"Labels: {kept.sum():,} kept, {changed.sum():,} changed, {removed.sum():,} removed. "
        f"Edges: {len(verdicts.edges) - n_cut:,} kept, {n_cut:,} removed."
    )
    listing = table(["Node", "At first", "Verdict"], lines)
    parts = tag("p", counts), tag("details", tag("summary", f"Show {len(lines):,}"), listing)
    return [tag("section", tag("h2", "Decided so far"), *parts, id="decided")]


def _confusion(report: AuditReport) -> Markup:
    matrix, short = report.confusion, class_names(report)
    names = list(short.values())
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
        listed = ", ".join(short[label] for label in rare[:_N_CLASSES])
        more = f" and {len(rare) - _N_CLASSES:,} more" * (len(rare) > _N_CLASSES)
        parts.append(tag("p", f"Classes with too few labels to judge: {listed}{more}."))
    return tag("section", *parts, id="confusion")


def _cell(share: float, is_right: bool) -> Markup:
    # The square root keeps small errors visible beside the diagonal.
    colour = f"rgb({'0 114 178' if is_right else '213 94 0'} / {0.55 * np.sqrt(share):.2f})"
    return tag("td", f"{100 * share:.0f}" if share >= 0.005 else "", style=f"background:{colour}")
