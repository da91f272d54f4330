"""Random graphs whose truth is known, each made in time proportional to its edges."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisygraph.backends.checks import check_count, check_number
from noisygraph.backends.memory import blocks
from noisygraph.data.graph import Graph


@dataclass(frozen=True)
class BlockModel:
    """A graph, a float32 feature matrix (or None), and the true class of each node."""

    graph: Graph
    features: np.ndarray | None
    labels: np.ndarray


def block_model(
    n_nodes: int,
    n_classes: int,
    *,
    degree: float = 10.0,
    homophily: float = 0.8,
    n_features: int = 32,
    signal: float = 2.0,
    proportions: ArrayLike | None = None,
    random_state: Any = None,
) -> BlockModel:
    """Draw an attributed stochastic block model, with its nodes in random order.

    Parameters
    ----------
    degree : float
        The mean degree, before repeated pairs are merged.
    homophily : float
        The share of edges whose ends have the same class.
    n_features, signal : int, float
        A node's features are its class's centre, a random vector of length `signal`, plus
        standard normal noise. With no features, the result's `features` is None.
    proportions : sequence of length n_classes, optional
        Relative class sizes. The default is equal.

    Examples
    --------
    >>> data = block_model(300, 3, random_state=0)
    >>> data.features.shape, np.bincount(data.labels).tolist()
    ((300, 32), [100, 100, 100])
    """
    check_count(n_nodes, "n_nodes", check_count(n_classes, "n_classes", 2))
    shares = np.ones(n_classes) if proportions is None else np.asarray(proportions, float)
    if shares.shape != (n_classes,) or not (shares > 0).all():
        raise ValueError(f"proportions must be {n_classes} positive numbers, one for each class")
    rng = np.random.default_rng(random_state)
    spare = np.rint(np.cumsum(shares) / shares.sum() * (n_nodes - n_classes)).astype(np.int64)
    sizes = 1 + np.diff(spare, prepend=0)
    block = np.repeat(np.arange(n_classes), sizes)

    # Nodes are numbered block by block while edges are drawn, and shuffled afterwards.
    i = rng.integers(n_nodes, size=round(n_nodes * check_number(degree, "degree") / 2))
    inside = rng.random(len(i)) < check_number(homophily, "homophily", 0, 1)
    j = np.empty_like(i)
    starts = np.cumsum(sizes) - sizes
    for part in blocks(len(i), 1):
        size = sizes[block[i[part]]]
        start = starts[block[i[part]]]
        within = inside[part]
        steps = rng.integers(np.where(within, 0, size), np.where(within, size, n_nodes))
        j[part] = (start + steps) % n_nodes
    order = rng.permutation(n_nodes)
    labels = block[np.argsort(order)]
    i, j = order[i], order[j]
    graph = Graph.from_edges(i, j, nodes=np.arange(n_nodes))
    del i, j

    if check_count(n_features, "n_features", 0) == 0:
        return BlockModel(graph, None, labels)
    centres = rng.standard_normal((n_classes, n_features), np.float32)
    centres *= check_number(signal, "signal") / np.linalg.norm(centres, axis=1, keepdims=True)
    features = rng.standard_normal((n_nodes, n_features), np.float32)
    for part in blocks(n_nodes, n_features):
        features[part] += centres[labels[part]]
    return BlockModel(graph, features, labels)


def local_random_graph(
    n_nodes: int,
    cluster_size: int,
    p: float,
    q: float,
    *,
    background: float | None = None,
    random_state: Any = None,
) -> tuple[Graph, np.ndarray]:
    """Draw the local random graph of Back de Luca, Fountoulakis and Yang (2024).

    A pair is an edge with probability `p` inside the cluster, `q` across its boundary, and
    `background` (by default `q`) outside it. Returns the graph and a mask of the cluster.

    >>> graph, members = local_random_graph(100, 10, p=1.0, q=0.0, random_state=0)
    >>> graph.n_edges, int(members.sum())
    (45, 10)
    """
    k = check_count(cluster_size, "cluster_size")
    rest = check_count(n_nodes, "n_nodes", k) - k
    rng = np.random.default_rng(random_state)
    inside = _draw_cells(k, k, check_number(p, "p", 0, 1), rng)
    across = _draw_cells(k, rest, check_number(q, "q", 0, 1), rng)
    far = q if background is None else check_number(background, "background", 0, 1)
    outside = _draw_cells(rest, rest, far, rng)
    pairs = np.hstack([inside, across + np.array([[0], [k]]), outside + k])
    order = rng.permutation(n_nodes)
    i, j = order[pairs[:, pairs[0] < pairs[1]]]
    return Graph.from_edges(i, j, nodes=np.arange(n_nodes)), np.argsort(order) < k


def noisy_flags(members: ArrayLike, a0: float, a1: float, random_state: Any = None) -> np.ndarray:
    """Return flags that are right for a share `a1` of the members and `a0` of the other nodes.

    >>> int(noisy_flags(np.arange(100) < 10, a0=0.9, a1=0.8, random_state=0).sum())
    17
    """
    truth = np.asarray(members)
    if truth.dtype != bool or truth.ndim != 1:
        raise TypeError("members must be a boolean mask with one entry for each node")
    rng, flags = np.random.default_rng(random_state), truth.copy()
    for side, accuracy in enumerate([check_number(a0, "a0", 0, 1), check_number(a1, "a1", 0, 1)]):
        nodes = np.flatnonzero(truth == side)
        flags[rng.choice(nodes, round((1 - accuracy) * len(nodes)), replace=False)] = not side
    return flags


def _draw_cells(n_rows: int, n_columns: int, chance: float, rng: np.random.Generator) -> np.ndarray:
    """Return the rows and columns of the cells of a grid that come up, each with `chance`."""
    n_cells = n_rows * n_columns
    cells = rng.choice(n_cells, rng.binomial(n_cells, chance), replace=False, shuffle=False)
    return np.array(np.divmod(cells, max(n_columns, 1)))
