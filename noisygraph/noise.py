"""Corrupting labels and edges on purpose. Each function returns what it changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.special import softmax

from noisygraph.backends.checks import check_count, check_number
from noisygraph.data.encoding.encoder import read_features
from noisygraph.data.encoding.scaling import Scaling
from noisygraph.data.features import check_features
from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.labels import decode_labels, read_column
from noisygraph.data.rows import graph_for


@dataclass(frozen=True)
class NoisyLabels:
    """The corrupted labels, and a mask of those that changed."""

    labels: np.ndarray
    changed: np.ndarray


@dataclass(frozen=True)
class ModelLabels(NoisyLabels):
    """Labels that a model made, with its `probabilities` for the sorted classes."""

    probabilities: np.ndarray


@dataclass(frozen=True)
class BatchLabels(NoisyLabels):
    """Labels that came in batches, with each node's batch in `groups`."""

    groups: np.ndarray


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
    classes, codes = _read_classes(labels)
    rng = np.random.default_rng(random_state)
    known = np.flatnonzero(codes >= 0)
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


def weak_model(
    labels: Any, features: Any, per_class: int = 10, random_state: Any = None
) -> ModelLabels:
    """Label every node by a model that saw the features of `per_class` nodes of each class.

    The model takes the nearest class mean. Its mistakes follow the features, as those of any
    classifier or rule do, and the fewer examples it has, the more it makes. `features` is a matrix
    or a table, in the order of `labels`.

    Examples
    --------
    >>> from noisygraph.generators import block_model
    >>> data = block_model(600, 3, random_state=0)
    >>> noisy = weak_model(data.labels, data.features, per_class=3, random_state=0)
    >>> bool(0.2 < noisy.changed.mean() < 0.6), noisy.probabilities.shape
    (True, (600, 3))
    """
    classes, codes = _read_classes(labels)
    rng, count = np.random.default_rng(random_state), check_count(per_class, "per_class")
    x = _scaled(features, len(codes), rng)
    examples = (rng.permutation(np.flatnonzero(codes == c))[:count] for c in range(len(classes)))
    means = np.stack([x[rows].mean(axis=0) for rows in examples])
    means -= means.mean(axis=0)
    scores = x @ means.T
    scores -= scores.mean(axis=0)
    p = softmax(scores.astype(float) / (scores.std() + 1e-9), axis=1)
    noisy = p.argmax(axis=1)
    return ModelLabels(decode_labels(classes, noisy), (noisy != codes) & (codes >= 0), p)


def wrong_batches(
    labels: Any, graph: Any, n_batches: int = 50, n_wrong: int = 5, random_state: Any = None
) -> BatchLabels:
    """Cut the graph into connected batches, and file `n_wrong` of them under one wrong class each.

    A batch is the nodes nearest to one of `n_batches` random centres. A node that reaches no centre
    joins a batch at random. The wrong class is any but the batch's commonest.

    Examples
    --------
    >>> from noisygraph.generators import block_model
    >>> data = block_model(600, 3, random_state=0)
    >>> noisy = wrong_batches(data.labels, data.graph, n_batches=20, n_wrong=2, random_state=0)
    >>> len(set(noisy.groups)), len(set(noisy.groups[noisy.changed]))
    (20, 2)
    """
    (classes, codes), graph = _read_classes(labels), as_graph(graph)
    if len(codes) != graph.n_nodes:
        raise ValueError(f"labels has {len(codes)} entries for the graph's {graph.n_nodes} nodes")
    if not check_count(n_wrong, "n_wrong", 0) <= check_count(n_batches, "n_batches") <= len(codes):
        raise ValueError("n_wrong must be at most n_batches, and that at most the number of nodes")
    rng = np.random.default_rng(random_state)
    centres = np.sort(rng.choice(len(codes), n_batches, replace=False))
    lengths = graph.adjacency.copy()
    lengths.data = rng.uniform(1, 2, lengths.nnz)  # so that no node is as near to two centres
    nearest = dijkstra(lengths, indices=centres, min_only=True, return_predecessors=True)[2]
    anywhere = rng.integers(n_batches, size=len(codes))
    groups = np.where(nearest >= 0, np.searchsorted(centres, nearest), anywhere)
    noisy = codes.copy()
    for group in rng.choice(n_batches, n_wrong, replace=False):
        inside = (groups == group) & (codes >= 0)
        commonest = np.bincount(codes[inside], minlength=1).argmax()
        noisy[inside] = (commonest + rng.integers(1, len(classes))) % len(classes)
    return BatchLabels(decode_labels(classes, noisy), noisy != codes, groups)


def add_edges(graph: Any, rate: float, random_state: Any = None) -> NoisyGraph:
    """Join `rate * n_edges` random unjoined pairs, with weights drawn from the graph's own.

    >>> add_edges(np.eye(11, k=1), 0.2, random_state=0).graph
    Graph(11 nodes, 12 edges)
    """
    graph, rng = as_graph(graph), np.random.default_rng(random_state)
    count = round(check_number(rate, "rate") * graph.n_edges)
    edges = _edge_numbers(graph)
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


def _read_classes(labels: Any) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = read_column(labels, "labels")
    if len(classes) < 2:
        raise ValueError("labels needs two classes or more, so that a label can be wrong")
    return classes, codes


def _scaled(features: Any, n_nodes: int, rng: np.random.Generator) -> Any:
    """Return the features as the classifiers would scale them."""
    if features is None:
        raise ValueError("weak_model needs features")
    nodes = graph_for(None, features)
    if nodes.n_nodes != n_nodes:
        raise ValueError(f"features has {nodes.n_nodes} rows for {n_nodes} labels")
    encoded = read_features(nodes, features)[1]
    assert encoded is not None
    return Scaling.fit(encoded, rng).apply(encoded[np.arange(n_nodes)])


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
    """A new edge has the weight and the type of a random edge, and either direction."""
    n = graph.n_nodes
    old = graph.typed_edges()
    joined = np.isin(pairs, _edge_numbers(graph))
    added = _pairs_of(pairs[~joined], n)
    removed = _pairs_of(np.sort(pairs[joined]), n)
    kept = graph.without_edges(*removed.T).typed_edges()
    like = rng.choice(len(old.weights), len(added))
    ends = rng.permuted(added, axis=1) if graph.directed else added
    new = *ends.T, old.weights[like], old.types[like]
    i, j, weights, codes = map(np.append, kept, new)
    types = None if graph.types is None else graph.types[codes]
    noisy = Graph.from_edges(i, j, weights, np.arange(n), types, graph.directed, graph.repeats)
    return NoisyGraph(Graph(noisy, ids=graph.ids), graph.ids[added], graph.ids[removed])
