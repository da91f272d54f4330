"""What an audit found: arrays, ranked tables, and a summary in words."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.html import notebook_html
from noisygraph.auditing.labels import LabelFindings
from noisygraph.auditing.selection import to_review
from noisygraph.auditing.strata import Strata
from noisygraph.backends.checks import check_count
from noisygraph.backends.memory import blocks
from noisygraph.data.annotations import add_verdicts
from noisygraph.data.labels import decode_labels, recode
from noisygraph.data.problem import Problem
from noisygraph.estimators import DiffusionClassifier
from noisygraph.labels.verdicts import Corrector
from noisygraph.labels.votes import membership

Table = dict[str, np.ndarray]

# The share of the errors seen by the model that the interval's low end takes as certain: where the
# mistakes are random, and where they are a machine's or the classes overlap.
_CREDIT, _ROUGH_CREDIT = 0.8, 0.5
_N_SHOWN = 5
_OWN_MODEL = "probabilities"


class AuditReport:
    """The result of `audit`. Per-node arrays follow `graph.ids`.

    A table is a dict of equal-length arrays, which `pandas.DataFrame` takes.

    Attributes
    ----------
    graph, classes
        What was audited.
    given_labels, labels : ndarray of shape (n_nodes,)
        The labels as first given, and with each verified class in its label's place. With several
        sources, a node's label is the one that their votes add up to.
    label_error : ndarray of shape (n_nodes,)
        The probability that the entry of `labels` is wrong: NaN if there is none, 0 if it is
        verified, and 1 if it was rejected.
    probabilities : ndarray of shape (n_nodes, n_classes)
        The probability of each true class.
    suggested, best_other : ndarray of shape (n_nodes,)
        The likeliest class of every node, and the likeliest that is not its label.
    noise_rate : float
        The expected share of wrong labels, among the labels as first given.
    noise_interval : tuple of float
        A 95% interval for that share. It is wide until verdicts narrow it.
    rate_is_lower_bound : bool
        Whether so much is unchecked that many more labels may be wrong than `noise_rate` says.
    rate_is_rough : bool
        Whether the classes overlap so much that `noise_rate` is only a guess.
    positives_only : bool
        Whether only positives were given. Every other node then has the label 0, and its
        `label_error` is the chance that it is a hidden positive.
    n_reviewed : int
        How many labels have a verdict.
    confusion : ndarray of shape (n_classes, n_classes)
        The share of each true class (row) that was given each label (column).
    unjudged_classes : ndarray
        Classes with too few labels to judge. Those labels get the overall rate, and stay.
    edge_error : csr_array of shape (n_nodes, n_nodes)
        The probability that an edge is spurious, that is, no more than a random pair.
    agreement_with_graph, agreement_without_graph : float
        The share of labels that are predicted, each without its own vote, from everything and
        from features alone. The second is None without features.
    graph_helps : bool
        Whether the graph makes the labels more likely, by over two standard errors.
    model : DiffusionClassifier
        The classifier that this audit fitted. It predicts `suggested`.
    """

    def __init__(
        self,
        problem: Problem,
        corrector: Corrector,
        findings: LabelFindings,
        edges: EdgeModel,
        settings: dict[str, Any],
    ) -> None:
        self._problem, self._corrector, self._settings = problem, corrector, settings
        self.graph, self.classes, self._said = problem.graph, problem.classes, problem.annotations
        self._findings, self._edges, self._spurious = findings, edges, edges.spurious()
        self._predictor = corrector.after(self._said)
        self.probabilities = self._predictor.probabilities(corrector.context)

        self._first, self._given = corrector.codes, np.flatnonzero(corrector.codes >= 0)
        self._codes = np.where(self._said.verified >= 0, self._said.verified, self._first)
        self.positives_only, self.graph_helps = self._said.positives_only, findings.graph_helps
        self.n_reviewed = int(self._said.reviewed[self._given].sum())
        self.unjudged_classes = findings.classes[findings.unjudged]
        self.agreement_with_graph, without = findings.agreement
        self.agreement_without_graph = None if problem.features is None else without

    def update(
        self, verified: Any = None, rejected: Any = None, *, sampled: bool = False
    ) -> AuditReport:
        """Return a new report, with these verdicts added to the earlier ones.

        The arguments are those of `audit`. Nothing that depends on the graph is made again, so this
        takes a small part of an audit's time, and what is said of the edges stays as it is.
        """
        classes, said = add_verdicts(
            self.graph, self.classes, self._said, verified, rejected, sampled
        )
        corrector = self._corrector
        if len(classes) > len(self.classes):
            places = recode(np.arange(len(self.classes)), self.classes, classes)
            corrector = corrector.widened(places, len(classes))
        problem = replace(self._problem, classes=classes, annotations=said)
        return AuditReport(problem, corrector, self._findings, self._edges, self._settings)

    @cached_property
    def model(self) -> DiffusionClassifier:
        fitted = self._predictor, self.probabilities.copy(), self._corrector.held_out(self._said)
        return DiffusionClassifier(**self._settings)._adopt(self._problem, *fitted)

    @cached_property
    def suggested(self) -> np.ndarray:
        return self.classes[self.probabilities.argmax(axis=1)]

    @cached_property
    def given_labels(self) -> np.ndarray:
        return decode_labels(self.classes, self._first)

    @cached_property
    def labels(self) -> np.ndarray:
        return decode_labels(self.classes, self._codes)

    @property
    def label_error(self) -> np.ndarray:
        return self._against_labels[0]

    @property
    def best_other(self) -> np.ndarray:
        return self._against_labels[1]

    @cached_property
    def _against_labels(self) -> tuple[np.ndarray, np.ndarray]:
        belief, codes, n = self.probabilities, self._codes, len(self._codes)
        error, other = np.empty(n), np.empty(n, np.int64)
        for part in blocks(n, 2 * len(self.classes)):
            own = codes[part, None] == np.arange(len(self.classes))
            error[part] = (belief[part] * ~own).sum(axis=1)
            other[part] = np.where(own, -1, belief[part]).argmax(axis=1)
        if not self.positives_only:
            error = np.where(
                self._said.reviewed, error, self._corrector.suspicion(error, self.n_reviewed)
            )
        error[belief[np.arange(n), codes] == 0] = 1
        return np.where(codes < 0, np.nan, np.minimum(error, 1)), self.classes[other]

    @cached_property
    def confusion(self) -> np.ndarray:
        counts = (membership(self._first + 1, len(self.classes) + 1) @ self.probabilities)[1:].T
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)

    @cached_property
    def noise_rate(self) -> float:
        return float(np.clip(self._first_error[self._given].mean(), *self.noise_interval))

    @cached_property
    def noise_interval(self) -> tuple[float, float]:
        is_rough = self._findings.overlapping or (self._said.made_by != "people").any()
        has_labels = len(self._said.nodes) > 0  # A model's own doubts prove no error.
        low, high = self._strata.interval(has_labels * (_ROUGH_CREDIT if is_rough else _CREDIT))
        if self._findings.look_like_a_model and self.rate_is_lower_bound:
            high = max(high, 1 - 1 / len(self.classes))  # An unnamed model may be no good at all.
        return low, high

    @property
    def rate_is_lower_bound(self) -> bool:
        return self._strata.is_lower_bound

    @property
    def rate_is_rough(self) -> bool:
        return self._findings.overlapping and self.rate_is_lower_bound

    @cached_property
    def _first_error(self) -> np.ndarray:
        return 1 - self.probabilities[np.arange(len(self._first)), self._first]

    @cached_property
    def _strata(self) -> Strata:
        rows, corrector = self._given, self._corrector
        believed = corrector.context.known["belief"][
            rows, np.searchsorted(corrector.moved, self._first[rows])
        ]
        settled, wrong = self._said.reviewed[rows], self._first_error[rows] > 0.5
        random = corrector.random(self._said)[rows]
        return Strata(1.0 - believed, random & ~self._said.vouched[rows], settled, settled & wrong)

    @cached_property
    def edge_error(self) -> sp.csr_array:
        return self._edges.matrix()

    def expected_errors(self, k: int) -> float:
        """Return how many of the k most suspect labels are expected to be wrong."""
        return float(self.label_error[self._worst_labels(check_count(k, "k", 0))].sum())

    def to_review(self, k: int) -> np.ndarray:
        """Return the ids of k labels to check next, none of which has a verdict.

        Half are the rows whose verdicts would teach the model most. The others are spot checks,
        drawn at random, which narrow `noise_interval`. The two alternate. Ten rounds of ten, with
        an `update` after each, teach more than one list of a hundred.
        """
        state = self._corrector, self.probabilities, self._said.reviewed
        return self.graph.ids_of(to_review(*state, check_count(k, "k", 0)))

    def label_table(self, top: int | None = None, nodes: Iterable[Hashable] | None = None) -> Table:
        """Return the labelled nodes, worst first, with what their features and neighbours say.

        With `nodes`, the rows are those ids in that order.
        """
        rows = self._worst_labels(top) if nodes is None else self.graph.rows_of(nodes)[:top]
        findings, codes = self._findings, self._codes[rows]
        notes = {
            "verified": self._said.verified[rows] >= 0,
            "found wrong": self.label_error[rows] * self._said.reviewed[rows] == 1,
            "too few labels of this class to judge": (codes >= 0)
            & np.isin(self.classes, self.unjudged_classes)[codes],
        }
        return {
            "id": self.graph.ids_of(rows),
            "label": self.labels[rows] if nodes is not None else self.classes[codes],
            "suggested": self.suggested[rows],
            "error_probability": self.label_error[rows],
            "best_other": self.best_other[rows],
            "features_say": decode_labels(findings.classes, findings.features.codes[rows]),
            "features_probability": findings.features.share[rows],
            "neighbours_say": decode_labels(findings.classes, findings.neighbours.codes[rows]),
            "neighbours_share": findings.neighbours.share[rows],
            "note": np.select(list(notes.values()), list(notes), ""),
        }

    def said_about(self, nodes: Iterable[Hashable]) -> list[list[tuple[Any, Any]]]:
        """Return, for each of the ids, the pairs of a source's name and the class that it gave."""
        said, classes, found = self._said, self.classes.tolist(), []
        for row in self.graph.rows_of(nodes):
            entries = range(*np.searchsorted(said.nodes, [row, row + 1]))
            found.append(
                [(said.source_names[said.sources[k]], classes[said.codes[k]]) for k in entries]
            )
            if said.probabilities is not None and said.probabilities[row].any():
                found[-1].append((_OWN_MODEL, classes[said.probabilities[row].argmax()]))
        return found

    def source_table(self) -> Table:
        """Return each source, in the order given, with the share of its labels that is right."""
        said, names = self._said, list(self._said.source_names)
        nodes, sources, codes = said.nodes, said.sources, said.codes
        if said.probabilities is not None:
            rows = np.flatnonzero(said.probabilities.any(axis=1))
            nodes, codes = (
                np.append(nodes, rows),
                np.append(codes, said.probabilities.argmax(axis=1)[rows]),
            )
            sources, names = (
                np.append(sources, np.full(len(rows), len(names))),
                [*names, _OWN_MODEL],
            )
        counts, accuracy = _means(sources, self.probabilities[nodes, codes], len(names))
        return {"source": np.fromiter(names, object), "n_labels": counts, "accuracy": accuracy}

    def group_table(self) -> Table:
        """Return each group, worst first, with the expected share of its labels that is wrong."""
        groups, names, rows = self._said.groups, self._said.group_names, self._given
        if groups is None or names is None:
            groups, names = np.full(self.graph.n_nodes, -1), np.empty(0, object)
        rows = rows[groups[rows] >= 0]
        counts, rates = _means(groups[rows], self._first_error[rows], len(names))
        order = _ranking(rates, None)
        return {"group": names[order], "n_labels": counts[order], "noise_rate": rates[order]}

    def relation_table(self) -> Table:
        """Return each type and direction of edge, with how far the model trusts it."""
        return self._predictor.views.relations.table()

    def edge_table(self, top: int | None = None) -> Table:
        """Return the edges, worst first, each with the probability that it is spurious."""
        order = _ranking(self._spurious, top)
        i, j, weight = (column[order] for column in self.graph.edges())
        ends = {"source": self.graph.ids_of(i), "target": self.graph.ids_of(j)}
        return ends | {"weight": weight, "spurious_probability": self._spurious[order]}

    def missing_edges(self, k: int = 100) -> Table:
        """Return the k unjoined pairs that look most like edges.

        The score is the log of how much likelier such a pair is among edges than by chance.
        """
        i, j, score = self._edges.missing(check_count(k, "k", 0))
        return {"source": self.graph.ids_of(i), "target": self.graph.ids_of(j), "score": score}

    @property
    def rate_summary(self) -> str:
        """What is known of the noise rate, in words."""
        (low, high), m = self.noise_interval, len(self._given)
        if self.positives_only:
            likely = self.probabilities[self._codes == 0, 1].sum()
            return (
                f"By a cautious count, {likely:,.0f} of the unlabelled nodes are hidden positives. "
                f"If the known ones are typical, {max(self._findings.most_hidden, likely):,.0f} is "
                "an upper bound."
            )
        if not self.rate_is_lower_bound:
            return (
                f"About {self.noise_rate:.1%} of the {m:,} labels are wrong (95% interval "
                f"{low:.1%} to {high:.1%}, from {self.n_reviewed:,} verdicts)."
            )
        return (
            f"Of the {m:,} labels, at least {low:.1%} are wrong. The model sees "
            f"{self.noise_rate:.1%}, but some mistakes look right to it, so the rate may be as "
            f"high as {high:.0%}."
            + " The classes overlap so much that what it sees is a rough guess."
            * self.rate_is_rough
        )

    def __repr__(self) -> str:
        low, high = self.noise_interval
        return (
            f"AuditReport(noise_rate={self.noise_rate:.3f}, noise_interval=({low:.3f}, {high:.3f}))"
        )

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def __str__(self) -> str:
        k, flagged = min(len(self._given), 100), int((self.label_error > 0.5).sum())
        lines = [
            self.rate_summary,
            f"{flagged:,} labels are more likely wrong than right. Expect "
            f"{self.expected_errors(k):.0f} errors in the top {k}.",
        ]
        if self.rate_is_lower_bound:
            lines.append(
                "To narrow that down, check the rows of to_review(50) and give your verdicts."
            )
        if self._findings.look_like_a_model:
            lines.append(
                "These labels follow the features more than the neighbours, as a model's do. If a "
                'model made them, say so with made_by="model" (--made-by model) to correct them.'
            )
        if self.graph.n_edges:
            lines += self._edge_lines()
        if len(self.unjudged_classes):
            names = ", ".join(map(str, self.unjudged_classes[:10]))
            more = ", ..." * (len(self.unjudged_classes) > 10)
            lines.append(f"Classes with too few labels to judge: {names}{more}.")
        sources, groups = self.source_table(), self.group_table()
        if len(sources["source"]) > 1:
            order = _ranking(-sources["accuracy"], _N_SHOWN)
            lines.append(
                _listed(
                    "Least accurate sources",
                    sources["source"][order],
                    sources["accuracy"][order],
                    "right",
                )
            )
        if len(groups["group"]):
            lines.append(
                _listed("Worst groups", groups["group"][:_N_SHOWN], groups["noise_rate"], "wrong")
            )
        if flagged:
            lines.append("Most suspect labels:")
            table = self.label_table(min(flagged, _N_SHOWN))
            columns = (table[name] for name in ("id", "label", "best_other", "error_probability"))
            for node, label, other, chance in zip(*columns, strict=True):
                lines.append(f"  {node}: {label}, probably {other} ({chance:.0%} wrong)")
        return "\n".join(lines)

    def _edge_lines(self) -> list[str]:
        without, likely = self.agreement_without_graph, int((self._spurious > 0.5).sum())
        lines = [
            f"About {self._spurious.sum():,.0f} of the {self.graph.n_edges:,} edges look like "
            f"random pairs, and {likely:,} are more likely spurious than not.",
            f"The graph {'helps' if self.graph_helps else 'does not clearly help'}: "
            f"{self.agreement_with_graph:.1%} of the labels are predicted with it"
            + ("." if without is None else f", and {without:.1%} from features alone."),
        ]
        if self.graph_helps and self.agreement_with_graph < (without or 0) + 0.01:
            lines[-1] = (
                "The graph helps: it seldom changes the likeliest class, but it ranks better."
            )
        if len((relations := self.relation_table())["type"]):
            order = _ranking(relations["n_edges"], 2 * _N_SHOWN)
            names = [f"{relations['type'][k]} ({relations['direction'][k]})".strip() for k in order]
            lines.append(_listed("Types of edge", names, relations["trust"][order], "trust"))
        return lines

    def _worst_labels(self, top: int | None) -> np.ndarray:
        rows = np.flatnonzero(~np.isnan(self.label_error))
        return rows[_ranking(self.label_error[rows], top)]


def _ranking(values: np.ndarray, top: int | None) -> np.ndarray:
    return np.argsort(-values, kind="stable")[: None if top is None else check_count(top, "top", 0)]


def _means(codes: np.ndarray, values: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many values have each code, and their mean or NaN."""
    counts = np.bincount(codes, minlength=n_codes)
    return counts, np.bincount(codes, values, n_codes) / np.where(counts > 0, counts, np.nan)


def _listed(title: str, names: Iterable[Any], shares: np.ndarray, word: str) -> str:
    pairs = ((name, share) for name, share in zip(names, shares, strict=False) if share == share)
    return f"{title}: {', '.join(f'{name} ({share:.0%} {word})' for name, share in pairs)}."
