"""The clustering problems that the benchmarks share."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import noisygraph as ng
from bench.data import Data, load

GRAPHS = {"cora": "Cora", "amazon_photo": "Photo", "coauthor_cs": "Coauthor CS"}


@dataclass(frozen=True)
class Case:
    """One class to recover. `mass` is twice its volume, as in the paper, if that fits."""

    members: np.ndarray
    mass: float
    rng: np.random.Generator

    def draw(self, count: int, inside: bool = True) -> np.ndarray:
        return self.rng.choice(np.flatnonzero(self.members == inside), count, replace=False)

    def flags(self, accuracy: float) -> np.ndarray:
        return self.members ^ (self.rng.random(len(self.members)) > accuracy)

    def f1(self, nodes: np.ndarray) -> float:
        return 2 * self.members[nodes].sum() / (len(nodes) + self.members.sum())


def cases(data: Data, count: int, seed: int = 0) -> Iterator[Case]:
    """Cycle through the classes, for `count` cases rounded up to whole cycles."""
    classes, graph = np.unique(data.labels), data.graph
    for trial in range(len(classes) * -(-count // len(classes))):
        members = data.labels == classes[trial % len(classes)]
        mass = min(2 * graph.degree[members].sum(), 0.9 * graph.volume)
        yield Case(members, mass, np.random.default_rng([seed, trial]))


def largest_component(name: str, folder: Path | None) -> Data:
    data = load(name, folder)
    _, component = connected_components(data.graph.adjacency)
    keep = np.flatnonzero(component == np.bincount(component).argmax())
    features = None if data.features is None else data.features[keep]
    return Data(ng.Graph(data.graph.adjacency[keep][:, keep]), features, data.labels[keep], None)


def communities(name: str, folder: Path | None) -> tuple[ng.Graph, list[np.ndarray]]:
    """Read a graph and its communities from `folder`/NAME.npz.

    The file has the CSR parts of the graph (adj_data, adj_indices, adj_indptr, adj_shape), and the
    same for comm, with a row for each community. docs/benchmarks-cluster.md names the sources.
    """
    if folder is None:
        raise SystemExit(f"{name} cannot be downloaded; give --data")
    with np.load(folder / f"{name}.npz") as file:
        parts = tuple(file[f"adj_{part}"] for part in ("data", "indices", "indptr"))
        graph = ng.Graph(sp.csr_array(parts, shape=tuple(file["adj_shape"]), dtype=float))
        return graph, np.split(file["comm_indices"], file["comm_indptr"][1:-1])


def blocks(n_nodes: int, size: int, inside: float, outside: float) -> Data:
    """Return equal blocks, with about these mean degrees inside and outside a node's own."""
    degree = inside + outside
    model = ng.generators.block_model(
        n_nodes,
        n_nodes // size,
        degree=degree,
        homophily=inside / degree,
        n_features=0,
        random_state=0,
    )
    return Data(model.graph, None, model.labels, None)
