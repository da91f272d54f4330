"""A report with made-up findings, for pages that a real audit would take too long to fill."""

import numpy as np

import noisygraph as ng


class StandInReport:
    """Each of the first 100 nodes is joined to 60 others, and the most suspect come first."""

    noise_rate, noise_interval, rate_is_lower_bound = 0.1, (0.05, 0.4), True
    rate_is_rough = positives_only = False
    accuracy_interval, n_spot_checks = (0, 1), 0
    graph_helps, agreement_with_graph, agreement_without_graph = True, 0.8, None

    def __init__(self, n_nodes, n_classes, name="Class {}"):
        rows, hubs = np.arange(n_nodes), np.arange(6000) // 60
        others = 100 + np.arange(6000) % (n_nodes - 100)
        self.graph = ng.Graph.from_edges(hubs, others, nodes=rows)
        self.classes = np.array([name.format(k) for k in range(n_classes)], object)
        self.labels = self.suggested = self.given_labels = self.classes[rows // 15 % n_classes]
        self.best_other = self.classes[(rows // 15 + 1) % n_classes]
        self.n_labels, self.reviewed = n_nodes, np.zeros(n_nodes, bool)
        self.label_error = np.linspace(1, 0.01, n_nodes)
        self.confusion, self.unjudged_classes = np.eye(n_classes), self.classes
        self.names = np.array([f"name {k}" for k in range(n_nodes // 100)], object)

    def review_table(self, k, n_spot_checks):
        return {"id": (rows := np.arange(k + n_spot_checks)), "spot_check": rows >= k}

    def checks_needed(self, error):
        return 60

    def said_about(self, ids):
        return [[(name, self.classes[0]) for name in self.names[:100]] for _ in ids]

    def label_table(self, top):
        columns = self.graph.ids, self.labels, self.best_other, self.label_error
        names = "id", "label", "best_other", "error_probability"
        return {name: column[:top] for name, column in zip(names, columns, strict=True)}

    def edge_table(self, top):
        i, j, weights = (column[:top] for column in self.graph.edges())
        return {"source": i, "target": j, "spurious_probability": weights / 2}

    def source_table(self):
        return self._table("source", "n_labels", "accuracy")

    def group_table(self):
        return self._table("group", "n_labels", "noise_rate")

    def relation_table(self):
        return self._table("type", "n_edges", "trust") | {"direction": self.names}

    def _table(self, name, count, share):
        n = len(self.names)
        return {name: self.names, count: np.full(n, 10), share: np.full(n, 0.5)}
