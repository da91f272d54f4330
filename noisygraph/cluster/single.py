"""One cluster, one diffusion, and the paper's bounds on what a diffusion finds."""

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any

import numpy as np

from noisygraph import flow
from noisygraph.backends.checks import check_number
from noisygraph.cluster.classifier import trained_scores
from noisygraph.cluster.labels import NO_SCORES
from noisygraph.cluster.options import METHOD, ROUNDING, Options, graph_of_types
from noisygraph.cluster.query import Query
from noisygraph.cluster.results import Cluster, Flow
from noisygraph.flow.region import EPSILON, SINK, ScoreError

# With fewer seeds than the first, a diffusion guesses up to the second as further examples.
_ENOUGH_EXAMPLES, _MOST_GUESSES = 10, 100


def local_cluster(
    graph: Any,
    seeds: Any,
    labels: Any = None,
    mass: float | None = None,
    *,
    outside: Any = (),
    max_size: int | None = None,
    edge_types: Any = None,
    target: Hashable | None = None,
    base_rate: float | None = None,
    features: Any = None,
    gamma: float | None = None,
    epsilon: float = EPSILON,
    sink: Any = SINK,
    method: str = METHOD,
    rounding: str = ROUNDING,
) -> Cluster:
    """Find the cluster around some seeds, with the help of noisy labels if there are any.

    The cost follows the size of the cluster, not of the graph, if `graph` is a `Graph`.

    Parameters
    ----------
    graph : Graph, or anything that `Graph` takes
    seeds : node id, or sequence of them
        Known members, whatever their labels say.
    labels : array of shape (n_nodes,), Series, mapping or function, optional
        Flags or scores in [0, 1] for "is in the cluster", or else classes. None, NaN and -1 mean
        unscored. A Series or a mapping is matched by id. A function takes an array of ids and
        returns their labels. It is asked once at most about each node met, and about the
        sample for `base_rate`.
    mass : float, optional
        Run one diffusion with this source mass, best about twice the cluster's volume, and round
        it. The default gives each node a probability of membership, and returns the connected set
        with the best expected F1.
    outside : sequence of node ids
        Known non-members.
    max_size : int, optional
        Return this many nodes at most, and stop looking at a few times as many.
    edge_types : edge type, or sequence of them, optional
        Follow only these edges. The first query with a new choice reads every edge.
    target : class, optional
        The class to look for. The default is the seeds' commonest, if the labels are classes.
    base_rate : float, optional
        The mean label over the whole graph. The default estimates it from 1,024 nodes, which
        also set the scale of the scores.
    features : matrix of shape (n_nodes, n_features) or table, optional
        Supplies the labels, by a logistic regression on `seeds` against `outside`. A first
        diffusion supplies the examples where they are few.
    gamma : float, optional
        Train nothing, and scale each edge by exp(-gamma |f_i - f_j|^2) instead.
    epsilon : float
        The factor on an edge that the labels speak against.
    sink : "degree", "unit" or array of shape (n_nodes,)
        What each node can hold. Needs `mass`.
    method : "flow" or "pagerank"
        Flow diffusion, or push PageRank on the same weights.
    rounding : "sweep" or "support"
        Return the prefix of least conductance, or every node with a positive value. Needs `mass`.

    Raises
    ------
    ValueError
        If `mass` is more than the nodes that it can reach will hold.

    Examples
    --------
    >>> from noisygraph.generators import local_random_graph, noisy_flags
    >>> graph, members = local_random_graph(5000, 100, p=0.2, q=0.002, random_state=0)
    >>> flags = noisy_flags(members, a0=0.8, a1=0.8, random_state=0)
    >>> cluster = local_cluster(graph, [members.argmax()], labels=flags)
    >>> cluster.found, round(len(cluster.nodes), -1), float(members[cluster.nodes].mean().round(1))
    (True, 100, 1.0)
    """
    options = Options(
        graph_of_types(graph, edge_types),
        labels,
        mass is None,
        outside=outside,
        max_size=max_size,
        target=target,
        base_rate=base_rate,
        features=features,
        gamma=gamma,
        epsilon=epsilon,
        sink=sink,
        method=method,
        rounding=rounding,
    )
    return answer(options, *options.check(seeds, mass))


def answer(options: Options, seeds: np.ndarray, mass: float | None) -> Cluster:
    """Run one checked query on this thread."""
    scores, background = options.scores(seeds, mass is None)
    if options.features is not None and options.trains:
        guessed = _guess_members(options, seeds) if len(seeds) < _ENOUGH_EXAMPLES else seeds[:0]
        scores = trained_scores(options.features, seeds, options.outside, guessed, bool(mass))
        background = options.background
        if mass is None and background is None:
            scores, background = scores.calibrated(options.graph.n_nodes)
    return Query(options, seeds, mass, scores, background).run()


def _guess_members(options: Options, seeds: np.ndarray) -> np.ndarray:
    """Return the rows that a first query without labels ranks highest after the seeds."""
    plain = copy(options)
    plain.has_sinks, plain.max_size, plain.by_support = False, _MOST_GUESSES, False
    first = Query(plain, seeds, None, NO_SCORES).run()
    fitting = (scale.nodes for scale in first.scales if len(scale.nodes) <= _MOST_GUESSES)
    nodes = max(fitting, key=len, default=first.nodes)
    if len(nodes) < _ENOUGH_EXAMPLES:
        nodes = np.append(first.nodes, first.near_misses)
    return np.setdiff1d(options.graph.rows_of(nodes.tolist()), seeds)


def flow_diffusion(
    graph: Any,
    source: Mapping[Any, float],
    labels: Any = None,
    epsilon: float = EPSILON,
    sink: Any = SINK,
    tol: float = 1e-6,
    *,
    target: Hashable | None = None,
    features: Any = None,
    gamma: float | None = None,
    edge_types: Any = None,
) -> Flow:
    """Spread mass from some nodes until none holds more than its sink, at the least cost in flow.

    This minimises x'Lx / 2 + x'(T - source) over x >= 0, where L is the Laplacian of the weighted
    graph and T the sinks. Only the nodes that the mass reaches, and their neighbours, are read.

    Parameters
    ----------
    graph : Graph, or anything that `Graph` takes
    source : mapping from node ids to mass
    labels : array of shape (n_nodes,), Series, mapping or function, optional
        As for `local_cluster`, but taken as they are: a source is not assumed to be flagged.
    epsilon : float
        The factor on an edge whose ends' flags differ.
    sink : "degree", "unit" or array of shape (n_nodes,)
        What each node can hold. The degree is the graph's own, before labels or features scale it.
    tol : float
        No node's mass is off by more than `tol`, nor by more than `tol` times a sink under 1.
    target : class, optional
        The class that counts as flagged. The default is the sources' commonest.
    features, gamma : matrix of shape (n_nodes, n_features) and float, optional
        Scale each edge by exp(-gamma |f_i - f_j|^2).
    edge_types : edge type, or sequence of them, optional
        Follow only these edges.

    Raises
    ------
    ValueError
        If the mass is more than the nodes that it can reach will hold.

    Examples
    --------
    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> flow = flow_diffusion(path, {0: 3.5})
    >>> flow.nodes.tolist(), flow.potentials.round(6).tolist()
    ([0, 1], [3.0, 0.5])
    """
    graph = graph_of_types(graph, edge_types)
    if not isinstance(source, Mapping):
        raise TypeError(f"source must map node ids to mass, as in {{node: 10.0}}, not {source!r}")
    if not source:
        raise ValueError("source is empty; give at least one node and its mass")
    if features is not None and gamma is None:
        raise ValueError("features scale an edge by exp(-gamma |f_i - f_j|^2); pass gamma too")
    rows = graph.rows_of(source, "source")
    masses = np.array([check_number(mass, f"source[{node!r}]") for node, mass in source.items()])
    given = {"target": target, "features": features, "gamma": gamma, "epsilon": epsilon}
    options = Options(graph, labels, False, sink=sink, **given)
    scores = options.scores(rows, False)[0]
    diffusion = flow.Diffusion(graph, epsilon=options.epsilon, **options.weighting(scores))
    try:
        solution = diffusion.pour(rows, masses).solve(tol)
    except ScoreError as error:
        scores.raw(np.array([error.row]))  # Its error names the node and the label.
        raise
    support = solution.support
    return Flow(graph.ids_of(support), solution.potentials[: len(support)], solution.n_read)


def f1_bound_without_labels(gamma: float) -> float:
    """Return 1 / (1 + 1 / gamma + 1 / (2 gamma^2)), the bound for plain diffusion.

    Both bounds are from Back de Luca, Fountoulakis and Yang (2024), and hold up to lower-order
    terms. For a cluster of k nodes among n, with edge probability p inside and q across its
    boundary, `gamma` is p (k - 1) / (q (n - k)): a member's edges inside for each edge that leaves.

    >>> f1_bound_without_labels(1.0)
    0.4
    """
    square = check_number(gamma, "gamma") ** 2
    return square / (square + gamma + 0.5)


def f1_bound_with_labels(gamma: float, a0: float, a1: float) -> float:
    """Return the bound for label-weighted diffusion.

    It is 1 / (1 + (1 - a1) / 2 + (1 - a0) / (2 gamma) + (1 - a0)^2 / (2 a1 gamma^2)). Labels are
    worth using where this exceeds `f1_bound_without_labels(gamma)`.

    Parameters
    ----------
    gamma : float
        A member's edges inside the cluster for each edge that leaves it.
    a0, a1 : float
        The share of right flags outside the cluster, and inside it.

    Examples
    --------
    >>> round(f1_bound_with_labels(1.0, a0=0.8, a1=0.8), 3)
    0.816
    """
    check_number(gamma, "gamma")
    false_share = 1 - check_number(a0, "a0", 0, 1)
    if check_number(a1, "a1", 0, 1) == 0 or gamma == 0:
        return 0.0
    leak = false_share / gamma
    return 1 / (1 + (1 - a1) / 2 + leak / 2 + leak**2 / (2 * a1))
