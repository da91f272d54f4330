"""The baselines, each with the `fit` and `predict_proba` of the library's estimators."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp


def _normalised(adjacency: sp.csr_array) -> sp.csr_array:
    looped = adjacency + sp.eye_array(adjacency.shape[0])
    scale = sp.diags_array(looped.sum(axis=1) ** -0.5)
    return (scale @ looped @ scale).tocsr().astype(np.float32)


@dataclass
class GCN:
    """Two layers, 64 units, dropout 0.5, 200 epochs of Adam. Validation labels pick the epoch.

    Without them it holds out a fifth of its labels for that, or it would memorise the noise.
    """

    random_state: int = 0
    use_graph: bool = True

    def fit(self, graph, features, labels, validation=None):
        import torch
        from torch.nn import functional

        class Product(torch.autograd.Function):
            """A constant SciPy matrix times a tensor. It is much faster than PyTorch's own."""

            @staticmethod
            def forward(context, matrix, dense):
                context.matrix = matrix
                return torch.from_numpy(matrix @ dense.detach().numpy())

            @staticmethod
            def backward(context, gradient):
                return None, torch.from_numpy(context.matrix.T @ gradient.numpy())

        if validation is None:
            held_out = np.random.default_rng(self.random_state).random(len(labels)) < 0.2
            labels, validation = np.where(held_out, -1, labels), np.where(held_out, labels, -1)
        n_classes = max(labels.max(), validation.max()) + 1
        torch.manual_seed(self.random_state)
        identity = sp.eye_array(graph.n_nodes, dtype=np.float32, format="csr")
        x = identity if features is None else features.astype(np.float32)
        smooth = _normalised(graph.adjacency) if self.use_graph else identity
        first, second = torch.nn.Linear(x.shape[1], 64), torch.nn.Linear(64, n_classes)
        for layer in first, second:
            torch.nn.init.xavier_uniform_(layer.weight)
        adam = torch.optim.Adam(
            [*first.parameters(), *second.parameters()], 0.01, weight_decay=5e-4
        )

        def predict(hidden):
            return Product.apply(smooth, hidden @ second.weight.T) + second.bias

        best = -1.0
        for _ in range(200):
            hidden = (Product.apply(smooth, Product.apply(x, first.weight.T)) + first.bias).relu()
            p = predict(hidden).softmax(dim=1).detach().numpy()
            score = np.sum(p.argmax(axis=1) == validation)
            if score >= best:
                best, self.probabilities = score, p
            adam.zero_grad()
            logits = predict(functional.dropout(hidden))
            functional.cross_entropy(logits, torch.from_numpy(labels), ignore_index=-1).backward()
            adam.step()
        return self

    def predict_proba(self):
        return self.probabilities


@dataclass
class LabelSpreading:
    """Zhou et al. (2004), with alpha 0.9 and 50 steps."""

    random_state: int = 0

    def fit(self, graph, features, labels, validation=None):
        source, smooth = np.eye(labels.max() + 2)[labels, :-1], _normalised(graph.adjacency)
        self.mass = source
        for _ in range(50):
            self.mass = 0.9 * smooth @ self.mass + 0.1 * source
        return self

    def predict_proba(self):
        return (self.mass + 1e-12) / (self.mass + 1e-12).sum(axis=1, keepdims=True)


def cleanlab_audit(graph, features, labels, random_state=0, hops=0):
    """Rank labels by cleanlab on five-fold logistic regression, and edges by feature cosine."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores
    from sklearn.decomposition import TruncatedSVD
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    unit = normalize(features)
    x = TruncatedSVD(min(256, unit.shape[1] - 1), random_state=random_state).fit_transform(unit)
    for _ in range(hops):
        x = _normalised(graph.adjacency) @ x
    known, error = labels >= 0, np.full(len(labels), np.nan)
    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(C=3, max_iter=300)
        p = cross_val_predict(model, normalize(x)[known], labels[known], method="predict_proba")
    error[known] = 1 - get_label_quality_scores(labels[known], p)
    suggested = labels.copy()
    flagged = find_label_issues(labels[known], p, n_jobs=1)
    suggested[known] = np.where(flagged, p.argmax(axis=1), labels[known])
    i, j, _ = graph.edges()
    cosine = sp.csr_array(unit[i]).multiply(unit[j]).sum(axis=1)
    edge_error = sp.csr_array((2 - cosine, (i, j)), graph.adjacency.shape)
    return SimpleNamespace(label_error=error, suggested=suggested, edge_error=edge_error)


def crowd_kit(votes, method):
    """Return each item's class by one of crowd-kit's methods, or -1 where nobody voted."""
    import pandas as pd
    from crowdkit import aggregation

    task, worker = np.nonzero(votes >= 0)
    rows = pd.DataFrame({"task": task, "worker": worker, "label": votes[task, worker]})
    with warnings.catch_warnings(action="ignore"):
        found = getattr(aggregation, method)().fit_predict(rows)
    return found.reindex(range(len(votes)), fill_value=-1).to_numpy()
