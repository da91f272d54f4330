"""One diffusion, and one cluster."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from noisygraph.cluster.classifier import trained_labels
from noisygraph.cluster.pagerank import PageRank
from noisygraph.cluster.query import TOLERANCE, Query, Rounder
from noisygraph.cluster.region import Ranking, Region
from noisygraph.cluster.results import Cluster, Flow
from noisygraph.cluster.settings import Settings, positive
from noisygraph.cluster.sizing import start
from noisygraph.data.checks import check_number
from noisygraph.data.graph import as_graph

# With fewer seeds than the first, a diffusion guesses up to the second as further examples.
_ENOUGH_EXAMPLES, _MOST_GUESSES = 10, 100


def flow_diffusion(
    graph: Any,
    source: Mapping[Any, float],
    labels: Any = None,
    epsilon: float = 0.05,
    sink: Any = "degree",
    tol: float = 1e-6,
    *,
    target: Hashable | None = None,
    features: Any = None,
    gamma: float | None = None,
) -> Flow:
    """Spread mass from some nodes until none holds more than its sink, at the least cost in flow.

    This minimises x'Lx / 2 + x'(T - source) over x >= 0, where L is the Laplacian of the weighted
    graph and T the sinks. Only the nodes that the mass reaches, and their neighbours, are read.

    Parameters
    ----------
    graph : Graph, or anything that `Graph` takes
    source : mapping from node ids to mass
    labels : array of shape (n_nodes,), mapping or function, optional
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
    graph = as_graph(graph)
    if not isinstance(source, Mapping):
        raise TypeError(f"source must map node ids to mass, as in {{node: 10.0}}, not {source!r}")
    if not source:
        raise ValueError("source is empty; give at least one node and its mass")
    if features is not None and gamma is None:
        raise ValueError("features scale an edge by exp(-gamma |f_i - f_j|^2); pass gamma too")
    rows = graph.rows_of(source, "source")
    masses = np.array([check_number(mass, f"source[{node!r}]") for node, mass in source.items()])
    settings = Settings(
        graph, labels, target=target, features=features, gamma=gamma, epsilon=epsilon, sink=sink
    )
    problem = settings.problem(rows)
    region = Region(problem, rows, problem.labels.read(rows))
    support, potentials = region.spread(masses, positive(tol, "tol"), unit=1.0)
    return Flow(graph.ids_of(region.nodes["row"][support]), potentials, region.size)


def local_cluster(
    graph: Any,
    seeds: Any,
    labels: Any = None,
    mass: float | None = None,
    *,
    outside: Any = (),
    max_size: int | None = None,
    target: Hashable | None = None,
    base_rate: float | None = None,
    features: Any = None,
    gamma: float | None = None,
    epsilon: float = 0.05,
    sink: Any = "degree",
    method: str = "flow",
    rounding: str = "sweep",
) -> Cluster:
    """Find the cluster around some seeds, with the help of noisy labels if there are any.

    The cost follows the size of the cluster, not of the graph, if `graph` is a `Graph`.

    Parameters
    ----------
    graph : Graph, or anything that `Graph` takes
    seeds : node id, or sequence of them
        Known members, whatever their labels say.
    labels : array of shape (n_nodes,), mapping or function, optional
        Flags or scores in [0, 1] for "is in the cluster", or else classes. None, NaN and -1 mean
        unscored. A mapping is keyed by id. A function takes an array of ids and returns their
        labels; it is asked once at most about each node met, and about the `base_rate` sample.
    mass : float, optional
        Run one diffusion with this source mass, best about twice the cluster's volume, and round
        it. The default chooses the size.
    outside : sequence of node ids
        Known non-members.
    max_size : int, optional
        Return this many nodes at most, and stop looking at a few times as many.
    target : class, optional
        The class to look for. The default is the seeds' commonest, if the labels are classes.
    base_rate : float, optional
        The mean label over the whole graph. The default estimates it from 1,024 nodes.
    features : matrix of shape (n_nodes, n_features), optional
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
    >>> cluster.found, len(cluster.nodes), int(members[cluster.nodes].sum())
    (True, 101, 100)
    """
    settings = Settings(
        as_graph(graph),
        labels,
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
    return answer(settings, *settings.check(seeds, mass))


def answer(settings: Settings, seeds: np.ndarray, mass: float | None) -> Cluster:
    """Run one checked query on this thread."""
    query = settings.query(seeds, mass)
    if settings.examples is not None:
        guessed = _guess_members(query) if len(seeds) < _ENOUGH_EXAMPLES else seeds[:0]
        labels = trained_labels(settings.examples, seeds, query.outside, guessed, mass is not None)
        query = replace(query, problem=replace(query.problem, labels=labels))
    return _run(query, settings.pagerank)


def _guess_members(query: Query) -> np.ndarray:
    """Return the rows that a first diffusion without labels ranks highest after the seeds."""
    problem = replace(query.problem, sink=None, spill=True)
    plain = replace(query, problem=problem, mass=None, max_size=_MOST_GUESSES, by_support=False)
    first = _run(plain)
    nodes = (
        first.nodes
        if len(first.nodes) >= _ENOUGH_EXAMPLES
        else np.append(first.nodes, first.near_misses)
    )
    return problem.graph.rows_of(nodes[len(query.seeds) :].tolist())


def overflowed(query: Query) -> Cluster:
    """Return what stands for a query in a batch, if its mass was too much."""
    why = f"mass {query.mass:g} is more than the nodes that it can reach will hold"
    return Rounder(query).only_seeds(why=why)


def _run(query: Query, pagerank: bool = False) -> Cluster:
    rounder = Rounder(query)
    spread: Callable[[np.ndarray], Ranking] = partial(rounder.region.spread, tol=TOLERANCE)
    if pagerank:
        spread = PageRank(rounder.region).spread
    search = start(rounder)
    try:
        masses = next(search)
        while True:
            masses = search.send(spread(masses))
    except StopIteration as stop:
        return _run(stop.value, pagerank) if isinstance(stop.value, Query) else stop.value
