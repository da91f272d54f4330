"""Noisy classification problems. The split, the noise and the model each have their own seed."""

from dataclasses import dataclass

import numpy as np

import noisygraph as ng
from bench.data import Data

PROTOCOLS = {
    "paper": "noisy training labels, and clean validation labels to stop on",
    "scarce": "noisy training labels only",
    "pooled": "training and validation labels, all noisy",
    "full": "every label, all noisy",
}


@dataclass(frozen=True)
class Task:
    """All that a method may see."""

    graph: ng.Graph
    features: object
    labels: np.ndarray
    validation: np.ndarray | None


def split(data: Data, protocol: str, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the public split. Without one, RNCGLN's for "paper", or 20 a class, 500, the rest."""
    if data.split is not None:
        return data.split
    known = np.flatnonzero(data.labels >= 0)
    if protocol == "paper":
        first, second, _, last = np.split(
            known, (np.array([0.05, 0.15, 0.65]) * len(known)).astype(int)
        )
        return first, second, last
    known = np.random.default_rng(seed).permutation(known)
    train = np.concatenate(
        [known[data.labels[known] == c][:20] for c in np.unique(data.labels[known])]
    )
    rest = known[~np.isin(known, train)]
    return train, rest[:500], rest[500:]


def corrupt(
    data: Data,
    protocol: str,
    edge_noise: float,
    label_noise: float,
    kind: str,
    seeds: tuple[int, int],
) -> tuple[Task, np.ndarray]:
    """Return the task and its test nodes, from a split seed and a noise seed."""
    train, validation, test = split(data, protocol, seeds[0])
    shown = {
        "paper": train,
        "scarce": train,
        "pooled": np.append(train, validation),
        "full": slice(None),
    }

    def labels_of(rows: np.ndarray) -> np.ndarray:
        labels = np.full(len(data.labels), -1)
        labels[rows] = data.labels[rows]
        return labels

    edge_rng, label_rng = np.random.default_rng(seeds[1]).spawn(2)
    graph = ng.noise.toggle_edges(data.graph, edge_noise, edge_rng).graph
    noisy = ng.noise.flip_labels(
        labels_of(shown[protocol]),
        label_noise,
        kind,
        features=data.features,
        random_state=label_rng,
    )
    clean = labels_of(validation) if protocol == "paper" else None
    return Task(graph, data.features, noisy.labels, clean), test
