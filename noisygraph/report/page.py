"""The sections of the audit's page."""

from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np

from noisygraph.auditing.report import AuditReport, Table
from noisygraph.report.drawing import Painter
from noisygraph.report.markup import Markup, join, tag

_N_LABELS, _N_EDGES, _N_CLASSES, _N_MIX_UPS = 24, 9, 20, 5
GENERATOR = '<meta name="generator" content="noisygraph">'
_HEAD = Markup(
    f'<meta charset="utf-8">{GENERATOR}'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_REVIEW_LEAD = "Work down from the top, and stop where errors become rare. Leave other rows empty."
_REVIEW_STEPS = Markup("""<ol>
<li>In <code>labels.csv</code>, fill in the column <code>verdict</code>: <code>ok</code> if the
label is right, <code>suggested</code> to take the suggestion, the true class, or
<code>wrong</code> if you do not know it.</li>
<li>In <code>edges.csv</code>, write <code>ok</code> or <code>wrong</code>.</li>
<li>Save both as CSV in UTF-8, and run the audit again with
<code>--verified THIS_FOLDER -o NEW_FOLDER</code>.</li>
</ol>""")


def render_report(report: AuditReport, title: str = "Audit", edges: Table | None = None) -> str:
    """Return the HTML page for the result of `noisygraph.audit`.

    `edges` are the suspect edges to draw from. The default is the report's `edge_table()`.
    """
    graph, labelled = report.graph, np.isfinite(report.label_error)
    size = (
        f"{graph.n_nodes:,} nodes, {graph.n_edges:,} edges, and {np.count_nonzero(labelled):,} "
        f"labels in {len(report.classes):,} classes. The figures below are estimates."
    )
    body = [
        tag("h1", title),
        tag("p", size, class_="quiet"),
        _summary(report, int(np.count_nonzero(labelled))),
        _confusion(report, labelled),
        _suspect_labels(report),
        _suspect_edges(report, report.edge_table(_N_EDGES) if edges is None else edges),
        _section("How to review", _REVIEW_LEAD, _REVIEW_STEPS),
    ]
    style = Markup(files(__package__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', *body), lang='en')}\n"


def _summary(report: AuditReport, n_labels: int) -> Markup:
    k = min(100, n_labels)
    if report.agreement_without_graph is None:
        without = "There are no features to compare it with."
    else:
        without = f"Without it, {report.agreement_without_graph:.0%} do."
    tiles = [
        (
            f"{report.noise_rate:.1%} wrong",
            f"About {report.noise_rate * n_labels:,.0f} of the {n_labels:,} labels."
            + " The classes overlap so much that this is a rough guess." * report.rate_is_rough,
        ),
        (
            f"{report.expected_errors(k):.0f} in the top {k}",
            f"The real errors to expect in the first {k} rows of labels.csv.",
        ),
        (
            "The graph helps" if report.graph_helps else "The graph adds little",
            f"With it, {report.agreement_with_graph:.0%} of the labels match what is predicted "
            f"for them. {without}",
        ),
    ]
    cards = [
        tag("article", tag("div", big, class_="figure"), tag("p", text)) for big, text in tiles
    ]
    return tag("div", *cards, class_="grid")


def _suspect_labels(report: AuditReport) -> Markup:
    cards = []
    for rank, row in enumerate(_rows(report.label_table(_N_LABELS), _N_LABELS), 1):
        label, suggested = row["label"], row["suggested"]
        lines = [join("Labelled ", tag("b", label, class_="first"))]
        if suggested != label:
            lines = [join(lines[0], ", but more likely ", tag("b", suggested, class_="second"))]
        if np.isfinite(row["features_probability"]):
            lines.append(
                join(f"Features: {row['features_say']} ({row['features_probability']:.0%})")
            )
        if row["neighbours_share"] > 0:
            lines.append(
                join(f"Neighbours: {row['neighbours_say']} ({row['neighbours_share']:.0%})")
            )
        painter = Painter(report.graph, report.labels, label, suggested)
        drawing = painter.node(int(report.graph.rows_of([row["id"]])[0]))
        chance = (
            f"{_percent(row['error_probability'])} likely to be wrong. {row['note'].capitalize()}"
        )
        cards.append(_card(rank, row["id"], chance, drawing, lines))
    return _section(
        "The most suspect labels",
        "The suspect is in the middle. Each node has the colour of its label: orange for the "
        "suspect's class, blue for the suggested one, grey for any other, and white for none.",
        tag("div", *cards, class_="grid"),
    )


def _suspect_edges(report: AuditReport, edges: Table) -> Markup:
    cards = []
    for rank, row in enumerate(_rows(edges, _N_EDGES), 1):
        ends = row["source"], row["target"]
        i, j = report.graph.rows_of(ends).tolist()
        classes = report.suggested[[i, j]].tolist()
        tones = "first", "first" if classes[0] == classes[1] else "second"
        lines = [
            join(f"{node} is most likely ", tag("b", label, class_=tone))
            for node, label, tone in zip(ends, classes, tones, strict=True)
        ]
        drawing = Painter(report.graph, report.labels, *classes).edge(i, j)
        chance = f"{_percent(row['spurious_probability'])} likely to be spurious."
        cards.append(_card(rank, f"{ends[0]} to {ends[1]}", chance, drawing, lines))
    return _section(
        "The most suspect edges",
        "The suspect edge is dashed. Each node has the colour of its label.",
        tag("div", *cards, class_="grid"),
    )


def _confusion(report: AuditReport, labelled: np.ndarray) -> Markup:
    classes, matrix = report.classes, report.confusion
    counts = Counter(report.suggested[labelled].tolist())
    sizes = np.array([counts[label] for label in classes.tolist()])
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_N_CLASSES])
    names = [tag("th", tag("span", classes[c]), scope="col") for c in shown]
    rows = [
        tag("tr", tag("th", classes[r], scope="row"), *(_cell(matrix[r, c], r == c) for c in shown))
        for r in shown
    ]
    corner = tag("th", "true class ↓ given label →", class_="quiet")
    table = tag("table", tag("thead", tag("tr", corner, *names)), tag("tbody", *rows))

    expected = matrix * sizes[:, None] * ~np.eye(len(classes), dtype=bool)
    worst = np.unravel_index(np.argsort(-expected, axis=None)[:_N_MIX_UPS], expected.shape)
    notes = [
        tag("li", f"{classes[r]} labelled as {classes[c]}: about {expected[r, c]:,.0f}")
        for r, c in zip(*worst, strict=True)
        if expected[r, c] >= 1
    ]
    parts = [tag("div", table, class_="scroll")]
    if notes:
        parts += [tag("p", "The commonest mix-ups:"), tag("ul", *notes)]
    if len(report.unjudged_classes):
        rare = ", ".join(map(str, report.unjudged_classes))
        parts.append(tag("p", f"Classes with too few labels to judge: {rare}."))
    cut = f" These are the {len(shown)} largest classes." * (len(shown) < len(classes))
    lead = f"The confusion matrix: the percentage of each true class that has each label.{cut}"
    return _section("Which classes are confused", lead, *parts)


def _cell(share: float, is_right: bool) -> Markup:
    # The square root keeps small errors visible beside the diagonal.
    colour = f"rgb({'0 114 178' if is_right else '213 94 0'} / {0.55 * np.sqrt(share):.2f})"
    return tag("td", f"{100 * share:.0f}" if share >= 0.005 else "", style=f"background:{colour}")


def _section(heading: str, lead: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", heading), tag("p", lead, class_="quiet"), *content)


def _card(rank: int, heading: object, chance: str, drawing: Markup, lines: list[Markup]) -> Markup:
    texts = (tag("p", line) for line in lines)
    top = tag("span", f"#{rank}", class_="rank quiet"), tag("h3", heading)
    return tag("article", *top, tag("p", chance, class_="quiet"), drawing, *texts)


def _percent(probability: float) -> str:
    if probability < 0.01:
        return "Under 1%"
    return "Over 99%" if probability > 0.99 else f"{probability:.0%}"


def _rows(table: Table, most: int) -> Iterator[dict[str, Any]]:
    for cells in zip(*(column[:most].tolist() for column in table.values()), strict=True):
        yield dict(zip(table, cells, strict=True))
