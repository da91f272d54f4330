"""An audit's findings as HTML, for a notebook and for the side of the review page."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from noisygraph.markup import Markup, clip, in_notebook, join, percent, table, tag

Report: TypeAlias = Any  # an `AuditReport`, whose module imports this one

# How many rows of a table show at once, and how many more on request.
N_ROWS, _N_MORE_ROWS = 5, 45
_N_SUSPECTS, NAME_LENGTH = 10, 40


def notebook_html(report: Report) -> str:
    """Return the report's findings with no style or script, which would act on the notebook."""
    worst = tag("h4", "The most suspect labels"), suspects(report, lambda row: "")
    parts = *rate(report), *tables(report, "h4"), *graph_section(report, "h4"), *worst
    return in_notebook(*parts)


def rate(report: Report) -> Iterator[Markup]:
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


def tables(report: Report, level: str = "h2") -> Iterator[Markup]:
    """Yield the sources, the worst batches and the edge types, where there are any."""
    sources, groups, relations = (
        report.source_table(),
        report.group_table(),
        report.relation_table(),
    )
    if len(sources["source"]) > 1:
        largest = np.sort(np.argsort(-sources["n_labels"], kind="stable")[: N_ROWS + _N_MORE_ROWS])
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
    name = "edges" if kind in ("", None) else clip(kind, NAME_LENGTH - len(", out"))
    return name if direction == "both" else f"{name}, {direction}"


def _listing(
    header: list[str], source: dict[str, np.ndarray], columns: list[str], rows: Any = None
) -> Markup:
    """Return a table of names, counts and shares, with all but its first rows folded away."""
    rows = slice(N_ROWS + _N_MORE_ROWS) if rows is None else rows
    lines = [
        (clip(name, NAME_LENGTH), f"{count:,}", f"{share:.0%}" if np.isfinite(share) else "")
        for name, count, share in zip(*(source[name][rows] for name in columns), strict=True)
    ]
    shown, folded = table(header, lines[:N_ROWS]), lines[N_ROWS:]
    if not folded:
        return shown
    summary = tag("summary", f"{len(folded)} more, of {len(source[columns[0]]):,} in all")
    return join(shown, tag("details", summary, table(header, folded)))


def graph_section(report: Report, level: str = "h2") -> Iterator[Markup]:
    graph, without = report.graph, report.agreement_without_graph
    if graph.n_edges:
        yield tag(level, "The graph helps" if report.graph_helps else "The graph adds little")
        yield tag(
            "p",
            f"It has {graph.n_nodes:,} nodes and {graph.n_edges:,} edges. With it, "
            f"{report.agreement_with_graph:.0%} of the labels match what is predicted for them.",
            "" if without is None else f" Without it, {without:.0%} do.",
        )


def suspects(report: Report, title: Callable[[int], str]) -> Markup:
    worst = report.label_table(_N_SUSPECTS)
    rows = report.graph.rows_of(worst["id"])
    names = [title(row) or node for row, node in zip(rows, worst["id"], strict=True)]
    texts = (
        [clip(cell, 2 * NAME_LENGTH) for cell in column]
        for column in (names, worst["label"], worst["best_other"])
    )
    lines = zip(*texts, map(percent, worst["error_probability"]), strict=True)
    return table(["Node", "Label", "Best other class", "Chance that it is wrong"], lines)
