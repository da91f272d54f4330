"""An audit as HTML: the page on which it is reviewed, and its summary in a notebook."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np

from noisygraph.auditing.report import AuditReport, Table
from noisygraph.data.checks import check_count
from noisygraph.report.cards import percent, script_data
from noisygraph.report.markup import GENERATOR, Markup, clip, in_notebook, join, table, tag
from noisygraph.report.titles import Titles
from noisygraph.report.verdicts import Verdicts

N_CARDS = 50  # About ten minutes of work.
# How many rows of a table show at once, and how many more on request.
_N_ROWS, _N_MORE_ROWS = 5, 45
_N_CLASSES, _N_SUSPECTS, _NAME_LENGTH = 20, 10, 40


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
        _suspects(report, shown),
    )
    begin = tag("button", "Go to the review", id="begin", class_="due")  # On a narrow screen.
    findings = tag("aside", *_rate(report), begin, *_tables(report), *_graph(report))
    body = [
        tag("h1", title),
        tag("main", findings, tag("div", _resource("review.html"), without_script)),
        _confusion(report),
        tag("script", data, type="application/json", id="audit"),
        tag("script", script),
    ]
    head = tag("head", _metadata(script), tag("title", title), tag("style", _resource("style.css")))
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def notebook_html(report: AuditReport) -> str:
    """Return the report's findings with no style or script, which would act on the notebook."""
    suspects = tag("h4", "The most suspect labels"), _suspects(report, Titles(report.graph, None))
    parts = *_rate(report), *_tables(report, "h4"), *_graph(report, "h4"), *suspects
    return in_notebook(*parts)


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


def _rate(report: AuditReport) -> Iterator[Markup]:
    (low, high), n_labels = report.noise_interval, np.isfinite(report.label_error).sum()
    interval = f"The 95% interval is {low:.1%} to {high:.1%} of the {n_labels:,} labels"
    if report.positives_only:  # A share of wrong labels would mean little here.
        yield tag("p", report.rate_summary)
        return
    if not report.rate_is_lower_bound:
        yield tag("p", tag("b", f"About {report.noise_rate:.1%} wrong"), class_="rate")
        yield tag("p", f"{interval}, from {report.n_reviewed:,} verdicts.")
        return
    yield tag("p", tag("b", f"At least {low:.1%} wrong"), class_="rate")
    guess = ", which is a rough guess because the classes overlap" * report.rate_is_rough
    yield tag("p", f"{interval}. The model sees {report.noise_rate:.1%}{guess}.")
    yield tag(
        "p",
        "This is only a lower bound, because some mistakes look right to the model. Verdicts "
        "will narrow the interval.",
        class_="warning",
    )


def _tables(report: AuditReport, level: str = "h2") -> Iterator[Markup]:
    """Yield the sources, the worst batches and the edge types, where there are any."""
    sources, groups, relations = (
        report.source_table(),
        report.group_table(),
        report.relation_table(),
    )
    if len(sources["source"]) > 1:
        largest = np.sort(np.argsort(-sources["n_labels"], kind="stable")[: _N_ROWS + _N_MORE_ROWS])
        yield tag(level, "Sources")
        yield _listing(
            ["Source", "Labels", "Right"], sources, ["source", "n_labels", "accuracy"], largest
        )
    if len(groups["group"]):
        yield tag(level, "The worst batches")
        yield _listing(["Batch", "Labels", "Wrong"], groups, ["group", "n_labels", "noise_rate"])
    if len(relations["type"]):
        pairs = zip(relations["type"], relations["direction"], strict=True)
        names = np.array([_relation_name(*pair) for pair in pairs], object)
        yield tag(level, "Edge types")
        yield _listing(
            ["Type", "Edges", "Trust"], relations | {"type": names}, ["type", "n_edges", "trust"]
        )


def _relation_name(kind: object, direction: str) -> str:
    name = "edges" if kind in ("", None) else clip(kind, _NAME_LENGTH - len(", out"))
    return name if direction == "both" else f"{name}, {direction}"


def _listing(header: list[str], source: Table, columns: list[str], rows: Any = None) -> Markup:
    """Return a table of names, counts and shares, with all but its first rows folded away."""
    rows = slice(_N_ROWS + _N_MORE_ROWS) if rows is None else rows
    lines = [
        (clip(name, _NAME_LENGTH), f"{count:,}", f"{share:.0%}" if np.isfinite(share) else "")
        for name, count, share in zip(*(source[name][rows] for name in columns), strict=True)
    ]
    shown, folded = table(header, lines[:_N_ROWS]), lines[_N_ROWS:]
    if not folded:
        return shown
    summary = tag("summary", f"{len(folded)} more, of {len(source[columns[0]]):,} in all")
    return join(shown, tag("details", summary, table(header, folded)))


def _graph(report: AuditReport, level: str = "h2") -> Iterator[Markup]:
    graph, without = report.graph, report.agreement_without_graph
    if graph.n_edges:
        yield tag(level, "The graph helps" if report.graph_helps else "The graph adds little")
        yield tag(
            "p",
            f"It has {graph.n_nodes:,} nodes and {graph.n_edges:,} edges. With it, "
            f"{report.agreement_with_graph:.0%} of the labels match what is predicted for them.",
            "" if without is None else f" Without it, {without:.0%} do.",
        )


def _suspects(report: AuditReport, titles: Titles) -> Markup:
    worst = report.label_table(_N_SUSPECTS)
    rows = report.graph.rows_of(worst["id"])
    names = [titles.title(row) or node for row, node in zip(rows, worst["id"], strict=True)]
    texts = (
        [clip(cell, 2 * _NAME_LENGTH) for cell in column]
        for column in (names, worst["label"], worst["best_other"])
    )
    lines = zip(*texts, map(percent, worst["error_probability"]), strict=True)
    return table(["Node", "Label", "Best other class", "Chance that it is wrong"], lines)


def _confusion(report: AuditReport) -> Markup:
    matrix, names = report.confusion, [clip(label, _NAME_LENGTH) for label in report.classes]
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
    worst = np.unravel_index(np.argsort(-expected, axis=None)[:_N_ROWS], expected.shape)
    mix_ups = [
        tag("li", f"{names[r]} labelled as {names[c]}: about {expected[r, c]:,.0f}")
        for r, c in zip(*worst, strict=True)
        if expected[r, c] >= 1
    ]
    if mix_ups:
        parts += [tag("p", "The commonest mix-ups:"), tag("ul", *mix_ups)]
    if len(rare := report.unjudged_classes):
        listed = ", ".join(clip(label, _NAME_LENGTH) for label in rare[:_N_CLASSES])
        more = f" and {len(rare) - _N_CLASSES:,} more" * (len(rare) > _N_CLASSES)
        parts.append(tag("p", f"Classes with too few labels to judge: {listed}{more}."))
    return tag("section", *parts, id="confusion")


def _cell(share: float, is_right: bool) -> Markup:
    # The square root keeps small errors visible beside the diagonal.
    colour = f"rgb({'0 114 178' if is_right else '213 94 0'} / {0.55 * np.sqrt(share):.2f})"
    return tag("td", f"{100 * share:.0f}" if share >= 0.005 else "", style=f"background:{colour}")
