"""Both methods on a generated graph whose truth is known, each beside a baseline."""

from argparse import Namespace
from typing import Any

import numpy as np

import noisygraph as ng
from noisygraph.cli.options import add_backend, add_command, add_random_state

_N_NODES, _N_CLASSES, _N_LABELS = 3000, 10, 400
_LABEL_NOISE, _EDGE_NOISE, _FLAG_ACCURACY = 0.3, 0.1, 0.8
_N_SEEDS = 5


def register(commands: Any) -> None:
    parser = add_command(commands, demo, "--random-state 1")
    add_backend(parser)
    add_random_state(parser)


def demo(options: Namespace) -> None:
    """Try both methods on a generated graph. Needs no files and no network."""
    rng = np.random.default_rng(options.random_state)
    data = ng.generators.block_model(_N_NODES, _N_CLASSES, homophily=0.6, random_state=rng)
    graph = ng.noise.add_edges(data.graph, _EDGE_NOISE, rng).graph
    settings = {"backend": options.backend, "random_state": options.random_state}
    print(
        f"A generated graph: {graph.n_nodes:,} nodes in {_N_CLASSES} classes, {graph.n_edges:,} "
        f"edges, {_EDGE_NOISE:.0%} of them added at random.\nThe first run compiles its kernels."
    )

    known = np.arange(_N_NODES) < _N_LABELS
    given = np.where(known, data.labels, -1)
    labels = ng.noise.flip_labels(given, _LABEL_NOISE, random_state=rng).labels
    print(f"\nClassifying from {_N_LABELS} labels, {_LABEL_NOISE:.0%} of them wrong: accuracy")
    right = _spread_labels(graph, labels) == data.labels
    _show("label spreading (baseline)", right[~known].mean())
    for model in (ng.DiffusionClassifier(**settings), ng.RNCGLN(**settings, progress=False)):
        right = model.fit(graph, data.features, labels).predict() == data.labels
        _show(type(model).__name__, right[~known].mean())

    members = data.labels == 0
    flags = ng.generators.noisy_flags(members, _FLAG_ACCURACY, _FLAG_ACCURACY, rng)
    seeds = rng.choice(np.flatnonzero(members), _N_SEEDS, replace=False)
    print(
        f"\nFinding a class from one seed, with flags that are {_FLAG_ACCURACY:.0%} right: "
        f"F1, mean of {_N_SEEDS} seeds"
    )
    _show("the flags alone (baseline)", _f1(np.flatnonzero(flags), members))
    for name, evidence in (
        ("flow diffusion, no flags", None),
        ("flow diffusion with flags", flags),
    ):
        clusters = (ng.local_cluster(graph, [seed], labels=evidence) for seed in seeds)
        _show(name, sum(_f1(cluster.nodes, members) for cluster in clusters) / _N_SEEDS)


def _spread_labels(graph: ng.Graph, labels: np.ndarray, alpha: float = 0.9) -> np.ndarray:
    """Iterate F = alpha D^-1/2 A D^-1/2 F + (1 - alpha) Y, as in Zhou et al. (2004)."""
    scale = 1 / np.sqrt(np.maximum(graph.degree, 1))[:, None]
    scores = given = (labels[:, None] == np.arange(_N_CLASSES)).astype(float)
    for _ in range(50):
        scores = alpha * scale * (graph.adjacency @ (scale * scores)) + (1 - alpha) * given
    return np.asarray(scores.argmax(axis=1))


def _f1(nodes: np.ndarray, members: np.ndarray) -> float:
    return float(2 * members[nodes].sum() / (len(nodes) + members.sum()))


def _show(name: str, score: float) -> None:
    print(f"  {name:<30}{score:.3f}", flush=True)
