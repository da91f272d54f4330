"""What an audit found: arrays, ranked tables, and a summary in words."""

import numpy as np
import scipy.sparse as sp

from noisygraph.auditing.edges import EdgeModel
from noisygraph.auditing.labels import LabelFindings, expected_confusion
from noisygraph.data.checks import check_count
from noisygraph.data.labels import decode_labels
from noisygraph.data.problem import Problem

Table = dict[str, np.ndarray]

# Under either, hard nodes and wrong labels look alike. Skill runs from 0, by chance, to 1.
_LEAST_CONFIDENCE, _LEAST_SKILL = 0.8, 0.25
_N_SHOWN = 5


class AuditReport:
    """The result of `audit`. Per-node arrays follow `graph.ids`.

    A table is a dict of equal-length arrays, worst row first, which `pandas.DataFrame` takes.

    Attributes
    ----------
    graph, classes, labels
        What was audited. A verified class has taken the place of its node's label.
    label_error : ndarray of shape (n_nodes,)
        The probability that the label is wrong: NaN if there is none, and 0 if it is verified.
    suggested : ndarray of shape (n_nodes,)
        The likeliest class of every node.
    noise_rate : float
        The expected share of wrong labels.
    confusion : ndarray of shape (n_classes, n_classes)
        The share of each true class (row) that carries each label (column).
    unjudged_classes : ndarray
        Classes with too few labels to judge. Those labels get the overall rate, and stay.
    edge_error : csr_array of shape (n_nodes, n_nodes)
        The probability that an edge is spurious, that is, no more than a random pair.
    agreement_with_graph, agreement_without_graph : float
        The share of labels that are predicted, each without its own vote, from everything and
        from features alone. The second is None without features.
    graph_helps : bool
        Whether the graph raises that share by more than two standard errors. Without features
        it must beat guessing the largest class.
    rate_is_rough : bool
        Whether the classes overlap so much that `noise_rate` is only a guess.
    """

    def __init__(self, problem: Problem, findings: LabelFindings, edges: EdgeModel) -> None:
        self.graph, self.classes = problem.graph, problem.classes
        self._given, self._findings, self._edges = problem.labels, findings, edges
        codes, n = problem.labels.codes, problem.graph.n_nodes
        rows = np.flatnonzero(codes >= 0)

        self.labels = decode_labels(self.classes, codes)
        self.suggested = self.classes[findings.belief.argmax(axis=1)]
        others = findings.belief[rows]
        others[np.arange(len(rows)), codes[rows]] = 0
        self.label_error = np.full(n, np.nan)
        self.label_error[rows] = np.minimum(others.sum(axis=1), 1)
        self.noise_rate = float(self.label_error[rows].mean())
        self.confusion = expected_confusion(findings.belief, problem.labels)
        self.unjudged_classes = self.classes[findings.unjudged]

        self._spurious = edges.spurious()
        upper = sp.csr_array((np.maximum(self._spurious, 1e-300), edges.edges[:2]), shape=(n, n))
        self.edge_error = upper + upper.T

        largest = np.bincount(codes[rows]).argmax()
        without = findings.features.codes[rows]
        without = np.where(without >= 0, without, largest) == codes[rows]
        gain = (findings.overall.codes[rows] == codes[rows]).astype(float) - without
        self.agreement_with_graph = float(without.mean() + gain.mean())
        self.agreement_without_graph = None if problem.features is None else float(without.mean())
        self.graph_helps = bool(gain.mean() > 2 * gain.std() / np.sqrt(len(rows)))
        skill = 1 - (1 - self.agreement_with_graph) / (1 - 1 / len(self.classes))
        confidence = findings.overall.strength[rows].mean()
        self.rate_is_rough = bool(confidence < _LEAST_CONFIDENCE or skill < _LEAST_SKILL)

    def expected_errors(self, k: int) -> float:
        """Return how many of the k most suspect labels are expected to be wrong."""
        return float(self.label_error[self._worst_labels(check_count(k, "k", 0))].sum())

    def label_table(self, top: int | None = None) -> Table:
        """Return the labelled nodes, with what their features and their neighbours say."""
        rows, findings = self._worst_labels(top), self._findings
        features, neighbours, given = findings.features, findings.neighbours, self._given[rows]
        notes = ["verified", "too few labels of this class to judge"]
        return {
            "id": self.graph.ids[rows],
            "label": self.classes[given.codes],
            "suggested": self.suggested[rows],
            "error_probability": self.label_error[rows],
            "features_say": decode_labels(self.classes, features.codes[rows]),
            "features_probability": features.strength[rows],
            "neighbours_say": decode_labels(self.classes, neighbours.codes[rows]),
            "neighbours_share": neighbours.strength[rows],
            "note": np.select([given.verified, findings.unjudged[given.codes]], notes, ""),
        }

    def edge_table(self, top: int | None = None) -> Table:
        """Return the edges, each with the probability that it is spurious."""
        order = _ranking(self._spurious, top)
        i, j, weight = (column[order] for column in self.graph.edges())
        ends = {"source": self.graph.ids[i], "target": self.graph.ids[j]}
        return ends | {"weight": weight, "spurious_probability": self._spurious[order]}

    def missing_edges(self, k: int = 100) -> Table:
        """Return the k unjoined pairs that look most like edges.

        The score is the log of how much likelier the pair's clues are for an edge than by chance.
        """
        i, j, score = self._edges.missing(check_count(k, "k", 0))
        return {"source": self.graph.ids[i], "target": self.graph.ids[j], "score": score}

    def __repr__(self) -> str:
        return f"AuditReport(noise_rate={self.noise_rate:.3f}, graph_helps={self.graph_helps})"

    def __str__(self) -> str:
        m = int((self._given.codes >= 0).sum())
        k, flagged = min(m, 100), int((self.label_error > 0.5).sum())
        lines = [
            f"Labels: about {self.noise_rate:.1%} of {m:,} are wrong, and {flagged:,} are more "
            f"likely wrong than right. Expect {self.expected_errors(k):.0f} errors in the top {k}.",
            f"Edges: about {self._spurious.sum():,.0f} of {self.graph.n_edges:,} look like random "
            f"pairs, and {int((self._spurious > 0.5).sum()):,} are more likely spurious than not.",
            f"The graph {'helps' if self.graph_helps else 'does not clearly help'}: "
            f"{self.agreement_with_graph:.1%} of the labels are predicted with it",
        ]
        without = self.agreement_without_graph
        lines[-1] += "." if without is None else f", and {without:.1%} from features alone."
        if self.rate_is_rough:
            lines.append("The classes overlap so much that the noise rate is a rough guess.")
        if len(self.unjudged_classes):
            names = ", ".join(map(str, self.unjudged_classes[:10]))
            more = ", ..." * (len(self.unjudged_classes) > 10)
            lines.append(f"Classes with too few labels to judge: {names}{more}.")
        if flagged:
            lines.append("Most suspect labels:")
            columns = list(self.label_table(min(flagged, _N_SHOWN)).values())[:4]
            for node, label, suggested, chance in zip(*columns, strict=True):
                lines.append(f"  {node}: {label}, probably {suggested} ({chance:.0%} wrong)")
        return "\n".join(lines)

    def _worst_labels(self, top: int | None) -> np.ndarray:
        rows = np.flatnonzero(self._given.codes >= 0)
        return rows[_ranking(self.label_error[rows], top)]


def _ranking(values: np.ndarray, top: int | None) -> np.ndarray:
    return np.argsort(-values, kind="stable")[: None if top is None else check_count(top, "top", 0)]
