"""An audit's findings in words, for the terminal, the notebook and the page."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

Report: TypeAlias = Any  # an `AuditReport`, whose module imports this one

USUAL_ERROR = 0.05  # among accepted labels
_N_SHOWN = 5
_WORTH_SAYING = 0.005  # a floor on the error rate


def label_quality(report: Report) -> tuple[str, str]:
    """Return how good the first labels are, as a headline and a sentence."""
    (low, high), rate, m = report.noise_interval, report.noise_rate, report.n_labels
    if report.positives_only:
        likely = report.probabilities[report.labels == 0, 1].sum()
        most = max(report._findings.most_hidden, likely)
        return f"About {likely:,.0f} hidden positives", (
            f"By a cautious count, {likely:,.0f} of the unlabelled nodes are hidden positives. If "
            f"the known ones are typical, {most:,.0f} is an upper bound."
        )
    if not report.rate_is_lower_bound:
        n = report.n_spot_checks
        return f"About {rate:.1%} wrong", (
            f"About {rate:.1%} of the {m:,} labels are wrong (95% interval {low:.1%} to "
            f"{high:.1%}, from {n:,} spot check{'s' * (n != 1)})."
        )
    seen = f"The model doubts {rate:.1%} of them, but it cannot see every mistake."
    seen += " The classes overlap so much that this is a rough guess." * report.rate_is_rough
    if low < _WORTH_SAYING:
        unknown = f"How many of the {m:,} labels are wrong is not known before spot checks."
        return "Not measured yet", f"{unknown} {seen}"
    return f"At least {low:.1%} wrong", f"Of the {m:,} labels, at least {low:.1%} are wrong. {seen}"


def cleaned_quality(report: Report) -> list[str]:
    """Return how good the cleaned labels are, if spot checks have measured that."""
    (low, high), n = report.accuracy_interval, report.graph.n_nodes
    lines = [f"Of the {n:,} cleaned labels, {low:.1%} to {high:.1%} are right (95% interval)."]
    return lines if report.n_spot_checks else []


def usable(report: Report, error: float) -> tuple[str, str]:
    """Return which cleaned labels can be used unchecked, as a headline and a sentence."""
    needed, target = report.checks_needed(error), f"at most {100 * error:g}% wrong"
    if needed is None:
        return "Only the verified ones", (
            f"No unchecked label can be accepted with {target}. It would take more spot checks "
            "than it would save, so allow a larger error, or check the labels that you use."
        )
    if needed:
        return "None yet", (
            f"No unchecked label can be accepted with {target} yet. About {needed:,} more spot "
            "checks would do, if they find few mistakes."
        )
    n_accepted, n = report.accept(error).sum(), report.graph.n_nodes
    return f"{n_accepted:,} of {n:,}", (
        f"{n_accepted:,} of the {n:,} cleaned labels are verified or accepted. With 95% "
        f"confidence, they are {target}."
    )


def open_suspects(report: Report, top: int) -> dict[str, np.ndarray]:
    """Return the worst rows of `label_table` among those without a verdict."""
    table = report.label_table(top + int(report.reviewed.sum()))
    rows = np.flatnonzero(~report.reviewed[report.graph.rows_of(table["id"])])[:top]
    return {name: column[rows] for name, column in table.items()}


def worst_sources(sources: dict[str, np.ndarray]) -> np.ndarray:
    """Order the rows of `source_table` by how clearly they fall short of the mean accuracy."""
    counts, accuracy = sources["n_labels"], sources["accuracy"]
    mean = np.nansum(counts * accuracy) / max(counts.sum(), 1)
    return np.argsort(np.sqrt(counts) * (accuracy - mean), kind="stable")


def lines(report: Report) -> Iterator[str]:
    """Yield the lines of the whole summary."""
    k = min(report.n_labels, 100)
    flagged = int((report.label_error[~report.reviewed] > 0.5).sum())
    yield report.rate_summary
    yield from cleaned_quality(report)
    if report.rate_is_lower_bound:
        yield "To measure that, check the rows of to_review(50) and give your verdicts."
    if report._findings.look_like_a_model:
        yield (
            "These labels follow the features more than the neighbours, as a model's do. If a "
            'model made them, say so with made_by="model" (--made-by model) to correct them.'
        )
    yield (
        f"{flagged:,} unchecked labels are more likely wrong than right. Expect "
        f"{report.expected_errors(k):.0f} errors in the top {k}."
    )
    if report.graph.n_edges:
        yield from _edge_lines(report)
    if len(rare := report.unjudged_classes):
        names = ", ".join(map(str, rare[:10])) + ", ..." * (len(rare) > 10)
        yield f"Classes with too few labels to judge: {names}."
    sources, groups = report.source_table(), report.group_table()
    if len(sources["source"]) > 1:
        names, shares = (sources[x][worst_sources(sources)] for x in ("source", "accuracy"))
        yield _listed("Least accurate sources", names[:_N_SHOWN], shares, "right")
    if len(groups["group"]):
        yield _listed("Worst groups", groups["group"][:_N_SHOWN], groups["noise_rate"], "wrong")
    if flagged:
        yield "Most suspect labels:"
        table = open_suspects(report, min(flagged, _N_SHOWN))
        columns = (table[name] for name in ("id", "label", "best_other", "error_probability"))
        for node, label, other, chance in zip(*columns, strict=True):
            yield f"  {node}: {label}, probably {other} ({chance:.0%} wrong)"


def _edge_lines(report: Report) -> Iterator[str]:
    spurious, n_edges = report._edges.spurious, report.graph.n_edges
    yield (
        f"About {spurious.sum():,.0f} of the {n_edges:,} edges look like random pairs, and "
        f"{(spurious > 0.5).sum():,} are more likely spurious than not."
    )
    if spurious.mean() > 0.5:
        yield "Either most edges are junk, or nothing that was given explains them."
    with_it, without = report.agreement_with_graph, report.agreement_without_graph
    if report.graph_helps and with_it < (without or 0) + 0.01:
        yield "The graph helps: it seldom changes the likeliest class, but it ranks better."
    else:
        verdict = "helps" if report.graph_helps else "does not clearly help"
        alone = "" if without is None else f", and {without:.1%} from features alone"
        yield f"The graph {verdict}: {with_it:.1%} of the labels are predicted with it{alone}."
    if len((relations := report.relation_table())["type"]):
        order = np.argsort(-relations["n_edges"], kind="stable")[: 2 * _N_SHOWN]
        names = [f"{relations['type'][k]} ({relations['direction'][k]})".strip() for k in order]
        yield _listed("Types of edge", names, relations["trust"][order], "trust")


def _listed(title: str, names: Iterable[Any], shares: np.ndarray, word: str) -> str:
    pairs = ((name, share) for name, share in zip(names, shares, strict=False) if share == share)
    return f"{title}: {', '.join(f'{name} ({share:.0%} {word})' for name, share in pairs)}."
