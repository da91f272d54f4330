"""The last step of every prediction: from logits and a node's own label to probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from noisygraph.backends import HOST
from noisygraph.data.features import Features, has_features
from noisygraph.data.graph import Graph
from noisygraph.data.labels import Labelled, indicators
from noisygraph.stacking.noise_model import posterior
from noisygraph.storage.schema import record

_FEWEST_TO_JUDGE = 4  # labels of a class
_MOST_DOUBT = 0.4  # in a label that cannot be judged
_BLIND_LABELS = 1.5  # imagined labels that follow no evidence


@record("label noise")
@dataclass(frozen=True)
class LabelNoise:
    """P(label | true class), and the number of labels of each class that it was learnt from."""

    confusion: np.ndarray
    sizes: np.ndarray

    @property
    def unjudged(self) -> np.ndarray:
        """A mask of the classes with too few labels to judge one."""
        return self.sizes < _FEWEST_TO_JUDGE

    def correct(self, p: np.ndarray, labels: Labelled) -> np.ndarray:
        """Return P(true class | label, all else), from probabilities p that ignore the label.

        A label of an unjudged class is doubted no more than labels are on average, so it stays.
        """
        q = posterior(p, labels.likelihood(self.confusion))
        rare = self.unjudged[labels.codes] & ~labels.verified
        doubt = min(1 - self.confusion.diagonal().mean(), _MOST_DOUBT)
        q[rare] = (1 - doubt) * indicators(labels.codes[rare], p.shape[1]) + doubt * p[rare]
        return q


def final_beliefs(
    logits: np.ndarray,
    graph: Graph,
    features: Features | None,
    labels: Labelled,
    noise: LabelNoise | None,
) -> np.ndarray:
    """Return float64 probabilities, and use up `logits`.

    A node's own label counts as far as `noise` says, or not at all if that is None. A verified
    label always stands. A component with no label and no feature is evenly in doubt.
    """
    logits[~_informed(graph, features, labels.codes)] = 0
    p, rows = HOST.softmax(logits), np.flatnonzero(labels.codes >= 0)
    if noise is not None:
        # Laplace's rule of succession: a few labels that all agree still prove little.
        doubt = float(_BLIND_LABELS / (noise.sizes.sum() + _BLIND_LABELS))
        p += doubt * (1 / p.shape[1] - p)
        p[rows] = noise.correct(p[rows], labels[rows])
    p[labels.verified] = indicators(labels.codes[labels.verified], p.shape[1])
    return p / p.sum(axis=1, keepdims=True, dtype=np.float64)


def _informed(graph: Graph, features: Features | None, codes: np.ndarray) -> np.ndarray:
    telling = codes >= 0 if features is None else (codes >= 0) | has_features(features)
    if telling.all():
        return telling
    component = connected_components(graph.adjacency, connection="strong")[1]
    return (np.bincount(component, telling) > 0)[component]
