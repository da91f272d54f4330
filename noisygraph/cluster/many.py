"""Many clusters: on threads, on a Dask cluster, or in blocks on a GPU; and merging them."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.backends import Backend, get_backend
from noisygraph.backends.checks import check_count, check_number
from noisygraph.backends.parallel import map_jobs
from noisygraph.cluster.blocks import answer_in_blocks
from noisygraph.cluster.labels import spread_rows
from noisygraph.cluster.options import Job, Options, graph_of_types
from noisygraph.cluster.query import overflowed
from noisygraph.cluster.results import Cluster
from noisygraph.cluster.single import answer
from noisygraph.data.graph import Graph
from noisygraph.estimators.saving import load
from noisygraph.flow import SaturationError

# Enough tasks to even out the load, and short ones, since Ctrl-C waits for those that have begun.
_TASKS, _JOBS_PER_TASK = 128, 8


def local_clusters(
    graph: Any,
    seed_sets: Iterable[Any],
    labels: Any = None,
    backend: str | Backend = "numpy",
    *,
    mass: Any = None,
    n_threads: int | None = None,
    client: Any = None,
    **options: Any,
) -> list[Cluster]:
    """Return `local_cluster` for each set of seeds, in order.

    The results do not depend on the threads or workers. A query whose mass is more than its seeds
    can reach does not end the batch: its result has `found=False`, and says why.

    Parameters
    ----------
    graph, labels
        As for `local_cluster`. With class labels, each query looks for its own seeds' class.
    seed_sets : sequence of seeds
        Each is a node id, or a sequence of them.
    backend : "numpy" or "cupy"
        "cupy" diffuses blocks of queries at once, and reads the whole graph and every label.
    mass : float or sequence of floats, optional
        One for all the queries, or one for each.
    n_threads : int, optional
        The default is one for each core.
    client : dask.distributed.Client, optional
        Run on its workers. Each gets the graph once, or maps it from `graph.path` if all of them
        find the same graph there.
    **options
        The keyword arguments of `local_cluster`.

    Examples
    --------
    >>> from noisygraph.generators import block_model
    >>> data = block_model(600, 3, degree=20, random_state=0)
    >>> clusters = local_clusters(data.graph, [[0], [1]], labels=data.labels)
    >>> [round(len(cluster.nodes), -1) for cluster in clusters]
    [200, 200]
    """
    graph = graph_of_types(graph, options.pop("edge_types", None))
    device = get_backend(backend, client)
    checked = Options(graph, labels, mass is None, **options)
    jobs = _jobs(checked, seed_sets, mass)
    if n_threads is not None:
        check_count(n_threads, "n_threads")
    if device.name != "numpy":
        if n_threads is not None:
            raise ValueError(f'backend="{device.name}" takes no n_threads; drop one')
        return answer_in_blocks(checked, jobs, device)
    if client is None:
        # Handing a job to a thread costs a fair part of a small query, so jobs go a few at a time.
        step = min(len(jobs) // _TASKS + 1, _JOBS_PER_TASK)
        parts = [jobs[first : first + step] for first in range(0, len(jobs), step)]
        answers = map_jobs(_answer_all, checked, parts, n_threads=n_threads)
        return [cluster for part in answers for cluster in part]
    shared = _WorkerOptions(_shared_path(graph, client) or graph, labels, mass is None, options)
    found = map_jobs(_WorkerOptions.answer, shared, jobs, n_threads=n_threads, client=client)
    clusters = list(found)
    for cluster in clusters:
        cluster._explored.graph = graph
    return clusters


@dataclass(frozen=True, eq=False, repr=False)
class Ring:
    """Clusters that overlap, taken as one group.

    Attributes
    ----------
    nodes : ndarray
        The ids in any of the clusters, those of the strongest first.
    clusters : list of Cluster
        By falling strength.
    """

    nodes: np.ndarray
    clusters: list[Cluster]

    @property
    def strength(self) -> float:
        """The strongest cluster's `strength`. The others rest on the same edges and labels."""
        return self.clusters[0].strength

    @property
    def seeds(self) -> np.ndarray:
        """The ids of all the clusters' seeds."""
        seeds = np.concatenate([cluster.seeds for cluster in self.clusters])
        return seeds[_first_places(seeds)]

    def member_table(self) -> dict[str, np.ndarray]:
        """Return each member's row of `Cluster.member_table`, from its strongest cluster."""
        tables = []
        seen: set[Any] = set()
        for cluster in self.clusters:
            if not seen.issuperset(nodes := cluster.nodes.tolist()):
                tables.append(cluster.member_table())
                seen.update(nodes)
        joined = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        first = _first_places(joined["id"])
        return {name: column[first] for name, column in joined.items()}

    def __repr__(self) -> str:
        sizes = f"{len(self.nodes):,} nodes from {len(self.seeds):,} seeds"
        return f"Ring({sizes}, strength {self.strength:.0f})"


def merge_clusters(clusters: Iterable[Cluster], overlap: float = 0.5) -> list[Ring]:
    """Merge the clusters that overlap into rings, and return those by falling strength.

    The clusters are taken strongest first. Each joins the ring with which it has most members in
    common, if that is at least the share `overlap` of the smaller of the two, and otherwise starts
    a new one. So a weak cluster between two rings does not make one of them. Clusters that were not
    `found` are left out.

    Examples
    --------
    >>> from noisygraph.generators import block_model
    >>> data = block_model(600, 3, degree=20, random_state=0)
    >>> clusters = local_clusters(data.graph, range(12), labels=data.labels)
    >>> [len(ring.nodes) for ring in merge_clusters(clusters)]
    [200, 200, 200]
    """
    check_number(overlap, "overlap", 0, 1)
    found = [cluster for cluster in clusters if cluster.found and len(cluster.nodes)]
    groups: list[list[Cluster]] = []
    members: list[set[Any]] = []
    rings_of: defaultdict[Any, list[int]] = defaultdict(list)
    for cluster in sorted(found, key=lambda cluster: -cluster.strength):
        nodes = cluster.nodes.tolist()
        shared = Counter(chain.from_iterable(map(rings_of.__getitem__, nodes)))
        close = [k for k, n in shared.items() if n >= overlap * min(len(nodes), len(members[k]))]
        ring = max(close, key=shared.__getitem__, default=len(groups))
        if not close:
            groups.append([])
            members.append(set())
        groups[ring].append(cluster)
        for node in set(nodes) - members[ring]:
            members[ring].add(node)
            rings_of[node].append(ring)
    joined = ((np.concatenate([c.nodes for c in group]), group) for group in groups)
    return [Ring(nodes[_first_places(nodes)], group) for nodes, group in joined]


def _first_places(ids: np.ndarray) -> np.ndarray:
    """Return where each distinct id first occurs, in order. Ids need not be comparable."""
    places: dict[Any, int] = {}
    for place, node in enumerate(ids.tolist()):
        places.setdefault(node, place)
    return np.fromiter(places.values(), np.int64, len(places))


def _jobs(options: Options, seed_sets: Any, mass: Any) -> list[Job]:
    if isinstance(seed_sets, str | bytes) or not isinstance(seed_sets, Iterable):
        raise TypeError(
            f"seed_sets must be a sequence of seeds, as in [[1], [2, 3]], not {seed_sets!r}"
        )
    seed_sets = list(seed_sets)
    masses = list(mass) if np.ndim(mass) else [mass] * len(seed_sets)
    if len(masses) != len(seed_sets):
        raise ValueError(f"mass has {len(masses)} entries for {len(seed_sets)} sets of seeds")
    return [options.check(seeds, masses[k], f"seed_sets[{k}]") for k, seeds in enumerate(seed_sets)]


def _answer_all(options: Options, jobs: list[Job]) -> list[Cluster]:
    clusters = []
    for seeds, mass in jobs:
        try:
            clusters.append(answer(options, seeds, mass))
        except SaturationError:
            clusters.append(overflowed(options, seeds, mass))
    return clusters


class _WorkerOptions:
    """What a worker needs. Only a worker unpacks it, so a mapped graph travels as its path."""

    def __init__(self, graph: Graph | Path, *arguments: Any) -> None:
        self.graph, self.arguments = graph, arguments

    def __reduce__(self) -> tuple[type, tuple]:
        return _WorkerOptions, (self.graph, *self.arguments)

    @cached_property
    def options(self) -> Options:
        graph = load(self.graph) if isinstance(self.graph, Path) else self.graph
        labels, self_sized, others = self.arguments
        return Options(graph, labels, self_sized, **others)

    def answer(self, job: Job) -> Cluster:
        [cluster] = _answer_all(self.options, [job])
        del cluster._explored.graph  # The caller has it.
        return cluster


def _shared_path(graph: Graph, client: Any) -> Path | None:
    """Return the graph's file, if every worker finds this graph in it."""
    if graph.path is None or not hasattr(client, "run"):
        return None
    found = set(client.run(_fingerprint_at, graph.path).values())
    return graph.path if found == {_fingerprint(graph)} else None


def _fingerprint_at(path: Path) -> tuple | None:
    try:
        graph = load(path)
        return _fingerprint(graph) if isinstance(graph, Graph) else None
    except (OSError, ValueError):
        return None


def _fingerprint(graph: Graph) -> tuple:
    """Return the graph's totals, and a checksum of a sample of it."""
    rows = spread_rows(graph.n_nodes)
    entries = spread_rows(2 * graph.n_edges)
    stored = graph.stored
    parts = stored.indptr[rows], stored.indices[entries], stored.data[entries], graph.ids_of(rows)
    checksum = zlib.crc32(repr([part.tolist() for part in parts]).encode())
    return graph.n_nodes, graph.n_edges, graph.volume, checksum
