"""Corrupting labels and edges on purpose. Each function returns what it changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.data.checks import check_number
from noisygraph.data.features import check_features
from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.labels import decode_labels, read_column


@dataclass(frozen=True)
class NoisyLabels:
    """The corrupted labels, and a mask of those that changed."""

    labels: np.ndarray
    changed: np.ndarray


@dataclass(frozen=True)
class NoisyGraph:
    """The corrupted graph, and the edges added and removed as (k, 2) arrays of ids."""

    graph: Graph
    added: np.ndarray
    removed: np.ndarray


def flip_labels(
    labels: Any,
    rate: float,
    kind: str = "uniform",
    *,
    features: Any = None,
    random_state: Any = None,
) -> NoisyLabels:
    """Change exactly the share `rate` of the labels. Unlabelled nodes stay unlabelled.

    Parameters
    ----------
    kind : {"uniform", "pair", "instance"}
        The wrong label is any other class; or the next class in sorted order; or the other class
        whose mean `features` are nearest, with nodes near that class the likeliest to change.

    Examples
    --------
    >>> noisy = flip_labels(["a", "b", "c", None], 1.0, "pair")
    >>> noisy.labels.tolist(), noisy.changed.tolist()
    (['b', 'c', 'a', None], [True, True, True, False])
    """
    classes, codes = read_column(labels, "labels")
    if len(classes) < 2:
        raise ValueError("labels needs two classes or more, so that a label can be wrong")
    rng, known = np.random.default_rng(random_state), np.flatnonzero(codes >= 0)
    priority = rng.gumbel(size=len(known))
    if kind == "uniform":
        wrong = codes[known] + rng.integers(1, len(classes), len(known))
    elif kind == "pair":
        wrong = codes[known] + 1
    elif kind == "instance":
        matrix = check_features(features, len(codes))
        if matrix is None:
            raise ValueError('kind="instance" needs features')
        wrong, temptation = _nearest_rivals(matrix[known], codes[known], len(classes))
        priority += temptation
    else:
        raise ValueError(f'kind must be "uniform", "pair" or "instance", not {kind!r}')
    chosen = np.argsort(-priority)[: round(check_number(rate, "rate", 0, 1) * len(known))]
    noisy = codes.copy()
    noisy[known[chosen]] = wrong[chosen] % len(classes)
    return NoisyLabels(decode_labels(classes, noisy), noisy != codes)


def add_edges(graph: Any, rate: float, random_state: Any = None) -> NoisyGraph:
    """Join `rate * n_edges` random unjoined pairs, with weights drawn from the graph's own.

    >>> add_edges(np.eye(11, k=1), 0.2, random_state=0).graph
    Graph(11 nodes, 12 edges)
    """
    graph, rng = as_graph(graph), np.random.default_rng(random_state)
    count, edges = round(check_number(rate, "rate") * graph.n_edges), _edge_numbers(graph)
    return _toggle(graph, _draw_pairs(graph, count, np.sort(edges), rng), rng)


def remove_edges(graph: Any, rate: float, random_state: Any = None) -> NoisyGraph:
    """Remove the share `rate` of the edges, at random."""
    graph, rng = as_graph(graph), np.random.default_rng(random_state)
    count = round(check_number(rate, "rate", 0, 1) * graph.n_edges)
    return _toggle(graph, rng.choice(_edge_numbers(graph), count, replace=False), rng)


def toggle_edges(graph: Any, rate: float, random_state: Any = None) -> NoisyGraph:
    """Toggle `rate * n_edges` random pairs. On a sparse graph nearly all become new edges."""
    graph, rng = as_graph(graph), np.random.default_rng(random_state)
    count = round(check_number(rate, "rate") * graph.n_edges)
    return _toggle(graph, _draw_pairs(graph, count, np.empty(0, np.int64), rng), rng)


def _nearest_rivals(features: Any, codes: np.ndarray, n_classes: int) -> tuple[np.ndarray, Any]:
    """Return each node's nearest other class mean, and its standardised lead over its own."""
    means = np.stack([features[codes == c].mean(axis=0) for c in range(n_classes)])
    nearness = features @ means.T - (means**2).sum(axis=1) / 2
    own = np.arange(len(codes)), codes
    nearness -= nearness[own][:, None]
    nearness[own] = -np.inf
    lead = nearness.max(axis=1)
    return nearness.argmax(axis=1), 2 * lead / (lead.std() or 1)


# The pair i < j has the number j (j - 1) / 2 + i.
def _edge_numbers(graph: Graph) -> np.ndarray:
    i, j, _ = graph.edges()
    return j * (j.astype(np.int64) - 1) // 2 + i


def _pairs_of(numbers: np.ndarray, n_nodes: int) -> np.ndarray:
    first = np.cumsum(np.arange(n_nodes)) - np.arange(n_nodes)
    j = np.searchsorted(first, numbers, side="right") - 1
    return np.column_stack([numbers - first[j], j])


def _draw_pairs(graph: Graph, count: int, skip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw distinct pair numbers that are not among the sorted `skip`."""
    free = graph.n_nodes * (graph.n_nodes - 1) // 2 - len(skip)
    if count > free:
        raise ValueError(f"rate asks for {count} pairs, but the graph has only {free}; lower it")
    ranks = rng.choice(free, count, replace=False)
    return ranks + np.searchsorted(skip - np.arange(len(skip)), ranks, side="right")


def _toggle(graph: Graph, pairs: np.ndarray, rng: np.random.Generator) -> NoisyGraph:
    n, edges, weights = graph.n_nodes, _edge_numbers(graph), graph.edges()[2]
    gone, new = np.isin(edges, pairs), pairs[~np.isin(pairs, edges)]
    i, j = _pairs_of(np.concatenate([edges[~gone], new]), n).T
    weights = np.concatenate([weights[~gone], rng.choice(weights, len(new))])
    noisy = Graph(Graph.from_edges(i, j, weights, nodes=np.arange(n)), ids=graph.ids)
    return NoisyGraph(noisy, graph.ids[_pairs_of(new, n)], graph.ids[_pairs_of(edges[gone], n)])
