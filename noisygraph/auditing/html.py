"""An audit's findings as HTML, for a notebook and for the side of the review page."""

from collections.abc import Callable, Iterator

import numpy as np

from noisygraph.auditing import summary
from noisygraph.auditing.summary import USUAL_ERROR, Report
from noisygraph.markup import Markup, clip, in_notebook, join, percent, short_names, table, tag

# How many rows of a table show at once, and how many more on request.
N_ROWS, _N_MORE_ROWS = 5, 45
_N_SUSPECTS, NAME_LENGTH = 10, 40


def notebook_html(report: Report) -> str:
    """Return the report's findings with no style or script, which would act on the notebook."""
    worst = tag("h4", "The most suspect labels"), suspects(report, lambda row: "")
    parts = (
        *questions(report, level="h4"),
        *tables(report, "h4"),
        *graph_section(report, "h4"),
        *worst,
    )
    return in_notebook(*parts)


def questions(report: Report, error: float = USUAL_ERROR, level: str = "h2") -> Iterator[Markup]:
    """Yield the answers to the two questions that a user has."""
    quality = *summary.label_quality(report), *summary.cleaned_quality(report)
    for question, (headline, *sentences) in (
        ("How good are the labels?", quality),
        ("Which can I use without looking?", summary.usable(report, error)),
    ):
        yield tag(level, question)
        yield tag("p", tag("b", headline), class_="rate")
        yield tag("p", " ".join(sentences))


def tables(report: Report, level: str = "h2") -> Iterator[Markup]:
    """Yield the sources, the worst batches and the edge types, where there are any."""
    sources = report.source_table()
    groups = report.group_table()
    relations = report.relation_table()
    if len(sources["source"]) > 1:
        order = summary.worst_sources(sources)
        yield tag(level, "Sources, the worst first")
        columns = (sources[name][order] for name in ("source", "n_labels", "accuracy"))
        yield _listing(["Source", "Labels", "Right"], *columns)
    if len(groups["group"]):
        yield tag(level, "The worst batches")
        yield _listing(["Batch", "Labels", "Wrong"], *groups.values())
    if len(relations["type"]):
        pairs = zip(relations["type"], relations["direction"], strict=True)
        names = np.array([_relation_name(*pair) for pair in pairs], object)
        yield tag(level, "Edge types")
        yield _listing(["Type", "Edges", "Trust"], names, relations["n_edges"], relations["trust"])


def _relation_name(kind: object, direction: str) -> str:
    name = "edges" if kind in ("", None) else str(kind)
    return name if direction == "both" else f"{name}, {direction}"


def _listing(header: list[str], *columns: np.ndarray) -> Markup:
    """Return a table of names, counts and shares, with all but its first rows folded away."""
    names, counts, shares = (column[: N_ROWS + _N_MORE_ROWS] for column in columns)
    lines = [
        (name, f"{count:,}", f"{share:.0%}" if np.isfinite(share) else "")
        for name, count, share in zip(short_names(names, NAME_LENGTH), counts, shares, strict=True)
    ]
    shown = table(header, lines[:N_ROWS])
    folded = lines[N_ROWS:]
    if not folded:
        return shown
    more = tag("summary", f"{len(folded)} more, of {len(columns[0]):,} in all")
    return join(shown, tag("details", more, table(header, folded)))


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


def class_names(report: Report) -> dict[object, str]:
    """Return a short name for each class."""
    return dict(zip(report.classes.tolist(), short_names(report.classes, NAME_LENGTH), strict=True))


def suspects(report: Report, title: Callable[[int], str]) -> Markup:
    worst = summary.open_suspects(report, _N_SUSPECTS)
    rows = report.graph.rows_of(worst["id"])
    names = [title(row) or node for row, node in zip(rows, worst["id"], strict=True)]
    short = class_names(report)
    texts = (
        [clip(name, 2 * NAME_LENGTH) for name in names],
        *([short[label] for label in worst[column]] for column in ("label", "best_other")),
    )
    lines = zip(*texts, map(percent, worst["error_probability"]), strict=True)
    return table(["Node", "Label", "Best other class", "Chance that it is wrong"], lines)
