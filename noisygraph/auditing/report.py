"""What an audit found: arrays, ranked tables, and a summary in words."""

from __future__ import annotations

import logging
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.auditing import summary
from noisygraph.auditing.acceptance import Acceptance
from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.html import notebook_html
from noisygraph.auditing.labels import LabelFindings
from noisygraph.auditing.selection import to_review
from noisygraph.auditing.summary import USUAL_ERROR
from noisygraph.backends.checks import check_count
from noisygraph.backends.memory import blocks
from noisygraph.data.labels import decode_labels, recode
from noisygraph.data.problem import Problem
from noisygraph.data.verdicts import add_verdicts
from noisygraph.estimators import DiffusionClassifier
from noisygraph.labels.estimates import Count, SpotChecks
from noisygraph.labels.predictor import Predictor
from noisygraph.labels.verdicts import Corrector
from noisygraph.labels.votes import membership

Table = dict[str, np.ndarray]

# Of the errors that the model sees in people's labels, the share that is taken as certain: where
# the classes are distinct, and where they overlap.
_CERTAIN_SHARE, _ROUGH_CERTAIN_SHARE = 0.8, 0.5
_LEAST_DOUBT = 0.01  # A rate under this may be the model's own mistakes.
_OWN_MODEL = "probabilities"

_log = logging.getLogger("noisygraph")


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
        The share of wrong labels, among the labels as first given. Before any spot check, it is
        only what the model can see.
    noise_interval, accuracy_interval : tuple of float
        95% intervals for that share, and for the share of `suggested` that is right. They are
        wide until spot checks narrow them.
    rate_is_lower_bound : bool
        Whether no spot check has measured the rate, so that many more labels may be wrong.
    rate_is_rough : bool
        Whether the classes overlap so much that `noise_rate` is only a guess.
    positives_only : bool
        Whether only positives were given. Every other node then has the label 0, and its
        `label_error` is the chance that it is a hidden positive.
    reviewed : ndarray of shape (n_nodes,)
        A mask of the nodes that have a verdict.
    n_labels, n_reviewed, n_spot_checks : int
        How many nodes have a label, how many of those have a verdict, and how many verdicts are
        spot checks.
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
        predictor: Predictor,
        findings: LabelFindings,
        edges: EdgeModel,
        settings: dict[str, Any],
    ) -> None:
        self._problem, self._corrector, self._settings = problem, corrector, settings
        self.graph = problem.graph
        self.classes = problem.classes
        self._annotations = problem.annotations
        self._findings, self._edges = findings, edges
        self._predictor, self.probabilities = predictor, predictor.probabilities(corrector.context)

        self._first, self._given = corrector.codes, np.flatnonzero(corrector.codes >= 0)
        verified = problem.annotations.verified
        self._codes = np.where(verified >= 0, verified, self._first)
        self.positives_only = self._annotations.positives_only
        self.graph_helps = findings.graph_helps
        self.reviewed, self.n_labels = self._annotations.reviewed.copy(), len(self._given)
        self.n_reviewed = int(self.reviewed[self._given].sum())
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
        classes, annotations = add_verdicts(
            self.graph, self.classes, self._annotations, verified, rejected, sampled
        )
        corrector = self._corrector
        if len(classes) > len(self.classes):
            places = recode(np.arange(len(self.classes)), self.classes, classes)
            corrector = corrector.widened(places, len(classes))
        problem = replace(self._problem, classes=classes, annotations=annotations)
        unchanged = self._findings, self._edges, self._settings
        return AuditReport(problem, corrector, corrector.after(annotations), *unchanged)

    @cached_property
    def model(self) -> DiffusionClassifier:
        fitted = self._predictor, self.probabilities.copy(), self._checks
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
            suspicion = self._corrector.suspicion(error, self.n_reviewed)
            error = np.where(self.reviewed, error, suspicion)
        error[belief[np.arange(n), codes] == 0] = 1
        return np.where(codes < 0, np.nan, np.minimum(error, 1)), self.classes[other]

    @cached_property
    def confusion(self) -> np.ndarray:
        counts = (membership(self._first + 1, len(self.classes) + 1) @ self.probabilities)[1:].T
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)

    @property
    def noise_rate(self) -> float:
        return self._wrong_labels.value / self.n_labels

    @property
    def noise_interval(self) -> tuple[float, float]:
        return self._wrong_labels.low / self.n_labels, self._wrong_labels.high / self.n_labels

    @cached_property
    def accuracy_interval(self) -> tuple[float, float]:
        wrong, n = self._checks.wrong_predictions(), self.graph.n_nodes
        return 1 - wrong.high / n, 1 - wrong.low / n

    @property
    def n_spot_checks(self) -> int:
        return int(np.count_nonzero(self._checks.drawn & self.reviewed))

    @property
    def rate_is_lower_bound(self) -> bool:
        return not (self._checks.drawn[self._given].any() or self.reviewed[self._given].all())

    @property
    def rate_is_rough(self) -> bool:
        return self._findings.overlapping and self.rate_is_lower_bound

    @cached_property
    def _checks(self) -> SpotChecks:
        return self._corrector.spot_checks(self._annotations, self.probabilities)

    @cached_property
    def _wrong_labels(self) -> Count:
        """Until there are spot checks, the model's doubts about people's labels give a floor."""
        value, low, high = self._checks.wrong_labels(self._first)
        if self.rate_is_lower_bound and not self._annotations.by_machines:
            doubt = self._corrector.label_doubt()[(self._first >= 0) & ~self.reviewed]
            share = _ROUGH_CERTAIN_SHARE if self.rate_is_rough else _CERTAIN_SHARE
            seen = share * doubt.sum(dtype=float)
            low += max(seen - max(2 * np.sqrt(seen), _LEAST_DOUBT * len(doubt)), 0)
        return Count(float(max(value, low)), float(low), high)

    @cached_property
    def _acceptance(self) -> Acceptance:
        return Acceptance(self._checks)

    @cached_property
    def edge_error(self) -> sp.csr_array:
        return self._edges.matrix()

    def expected_errors(self, k: int) -> float:
        """Return how many of the k most suspect labels are expected to be wrong."""
        return float(self.label_error[self._worst_labels(check_count(k, "k", 0))].sum())

    def to_review(self, k: int) -> np.ndarray:
        """Return the ids of k labels to check next, none of which has a verdict.

        Half are the rows whose verdicts would teach the model most. The others are spot checks,
        drawn at random, which narrow the intervals. The two alternate. Ten rounds of ten, with an
        `update` after each, teach more than one list of a hundred.
        """
        return self.review_table(k)["id"]

    def spot_checks(self, k: int) -> np.ndarray:
        """Return the ids of the next k spot checks, among all the nodes. Take them in order."""
        return self.review_table(0, check_count(k, "k", 0))["id"]

    def review_table(self, k: int, n_spot_checks: int = 0) -> Table:
        """Return the ids of `to_review(k)` and then more spot checks, with which are which."""
        state = (self._corrector, self._annotations, self.probabilities)
        order = self._corrector.order
        rows, is_spot = to_review(*state, check_count(k, "k", 0))
        taken = self.reviewed.copy()
        taken[rows] = True
        more = order[~taken[order]][: check_count(n_spot_checks, "n_spot_checks", 0)]
        spot_check = np.append(is_spot, np.ones(len(more), bool))
        return {"id": self.graph.ids_of(np.append(rows, more)), "spot_check": spot_check}

    def accept(self, error: float = USUAL_ERROR) -> np.ndarray:
        """Mark the entries of `suggested` that can be used without looking at them.

        With 95% confidence, at most the share `error` of the marked ones is wrong. Verified nodes
        are marked, and count towards that share. If the spot checks are too few to mark any other,
        a warning says how many more would do.
        """
        accepted = self._acceptance.accepted(_checked_error(error))
        if not (accepted.any() or self.reviewed.all()):
            _log.warning(summary.usable(self, error)[1])
        return accepted | self._checks.settled

    def checks_needed(self, error: float = USUAL_ERROR) -> int | None:
        """Return about how many more spot checks `accept` needs to mark an unchecked label.

        That is 0 if it needs none, and None if it would take more checks than it would save.
        """
        return self._acceptance.checks_needed(_checked_error(error))

    def cleaned_table(self, error: float = USUAL_ERROR) -> Table:
        """Return every node with its first label, its cleaned one, and that one's probability.

        Its status is "verified", "accepted" as by `accept(error)`, or "open".
        """
        accepted = self._acceptance.accepted(_checked_error(error))
        return {
            "id": self.graph.ids,
            "first_label": self.given_labels,
            "cleaned_label": self.suggested,
            "probability": self.probabilities.max(axis=1),
            "status": np.select([self._checks.settled, accepted], ["verified", "accepted"], "open"),
        }

    def label_table(self, top: int | None = None, nodes: Iterable[Hashable] | None = None) -> Table:
        """Return the labelled nodes, worst first, with what their features and neighbours say.

        With `nodes`, the rows are those ids in that order.
        """
        rows = self._worst_labels(top) if nodes is None else self.graph.rows_of(nodes)[:top]
        findings, codes = self._findings, self._codes[rows]
        is_rare = np.isin(self.classes, self.unjudged_classes)[codes]
        notes = {
            "verified": self._annotations.verified[rows] >= 0,
            "found wrong": self.label_error[rows] * self.reviewed[rows] == 1,
            "too few labels of this class to judge": (codes >= 0) & is_rare,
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
        annotations, classes, found = self._annotations, self.classes.tolist(), []
        for row in self.graph.rows_of(nodes):
            entries = slice(*np.searchsorted(annotations.nodes, [row, row + 1]))
            names = annotations.source_names[annotations.sources[entries]]
            labels = (classes[code] for code in annotations.codes[entries])
            found.append(list(zip(names, labels, strict=True)))
            if annotations.probabilities is not None and annotations.probabilities[row].any():
                found[-1].append((_OWN_MODEL, classes[annotations.probabilities[row].argmax()]))
        return found

    def source_table(self) -> Table:
        """Return each source, in the order given, with the share of its labels that is right."""
        annotations, names = self._annotations, list(self._annotations.source_names)
        nodes, sources, codes = annotations.nodes, annotations.sources, annotations.codes
        if annotations.probabilities is not None:
            rows = np.flatnonzero(annotations.probabilities.any(axis=1))
            nodes = np.append(nodes, rows)
            codes = np.append(codes, annotations.probabilities.argmax(axis=1)[rows])
            sources = np.append(sources, np.full(len(rows), len(names)))
            names = [*names, _OWN_MODEL]
        counts, accuracy = _means(sources, self.probabilities[nodes, codes], len(names))
        return {"source": np.fromiter(names, object), "n_labels": counts, "accuracy": accuracy}

    def group_table(self) -> Table:
        """Return each group, worst first, with the expected share of its labels that is wrong."""
        groups, names, rows = self._annotations.groups, self._annotations.group_names, self._given
        if groups is None or names is None:
            groups, names = np.full(self.graph.n_nodes, -1), np.empty(0, object)
        rows = rows[groups[rows] >= 0]
        errors = 1 - self.probabilities[rows, self._first[rows]]
        counts, rates = _means(groups[rows], errors, len(names))
        order = _ranking(rates, None)
        return {"group": names[order], "n_labels": counts[order], "noise_rate": rates[order]}

    def relation_table(self) -> Table:
        """Return each type and direction of edge, with how far the model trusts it."""
        return self._predictor.views.relations.table()

    def edge_table(self, top: int | None = None) -> Table:
        """Return the edges, worst first, each with the probability that it is spurious."""
        order = _ranking(self._edges.spurious, top)
        i, j, weight = (column[order] for column in self.graph.edges())
        ends = {"source": self.graph.ids_of(i), "target": self.graph.ids_of(j)}
        return ends | {"weight": weight, "spurious_probability": self._edges.spurious[order]}

    def missing_edges(self, k: int = 100) -> Table:
        """Return the k unjoined pairs that look most like edges.

        The score is the log of how much likelier such a pair is among edges than by chance.
        """
        i, j, score = self._edges.missing(check_count(k, "k", 0))
        return {"source": self.graph.ids_of(i), "target": self.graph.ids_of(j), "score": score}

    @property
    def rate_summary(self) -> str:
        """What is known of the noise rate, in words."""
        return summary.label_quality(self)[1]

    def __repr__(self) -> str:
        low, high = self.noise_interval
        return (
            f"AuditReport(noise_rate={self.noise_rate:.3f}, noise_interval=({low:.3f}, {high:.3f}))"
        )

    def _repr_html_(self) -> str:
        return notebook_html(self)

    def __str__(self) -> str:
        return "\n".join(summary.lines(self))

    def _worst_labels(self, top: int | None) -> np.ndarray:
        rows = np.flatnonzero(~np.isnan(self.label_error))
        return rows[_ranking(self.label_error[rows], top)]


def _ranking(values: np.ndarray, top: int | None) -> np.ndarray:
    return np.argsort(-values, kind="stable")[: None if top is None else check_count(top, "top", 0)]


def _means(codes: np.ndarray, values: np.ndarray, n_codes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many values have each code, and their mean or NaN."""
    counts = np.bincount(codes, minlength=n_codes)
    return counts, np.bincount(codes, values, n_codes) / np.where(counts > 0, counts, np.nan)


def _checked_error(error: float) -> float:
    if not 0 < error < 1:
        raise ValueError(f"error is {error!r}; give a share between 0 and 1, such as 0.05")
    return error
