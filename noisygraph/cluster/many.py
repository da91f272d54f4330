"""Many clusters: on threads, on a Dask cluster, or in blocks on a GPU."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.backends import Backend, get_backend
from noisygraph.backends.parallel import map_jobs
from noisygraph.cluster.block_queries import answer_in_blocks
from noisygraph.cluster.labels import sample_rows
from noisygraph.cluster.region import SaturationError
from noisygraph.cluster.results import Cluster
from noisygraph.cluster.settings import Job, Settings
from noisygraph.cluster.single import answer, overflowed
from noisygraph.data.checks import check_count
from noisygraph.data.graph import Graph, as_graph
from noisygraph.estimators.saving import load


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
    >>> [len(c.nodes) for c in local_clusters(data.graph, [[0], [1]], labels=data.labels)]
    [200, 200]
    """
    graph, device = as_graph(graph), get_backend(backend)
    settings = Settings(graph, labels, **options)
    jobs = _jobs(settings, seed_sets, mass)
    if n_threads is not None:
        check_count(n_threads, "n_threads")
    if device.name != "numpy":
        if client is not None or n_threads is not None:
            raise ValueError(f'backend="{device.name}" takes no client or n_threads; drop one')
        return answer_in_blocks(settings, jobs, device)
    if client is None:
        return list(map_jobs(_answer, settings, jobs, n_threads=n_threads))
    parcel = _Parcel(_shared_path(graph, client) or graph, labels, options)
    return list(map_jobs(_Parcel.answer, parcel, jobs, n_threads=n_threads, client=client))


def _jobs(settings: Settings, seed_sets: Any, mass: Any) -> list[Job]:
    if isinstance(seed_sets, str | bytes) or not isinstance(seed_sets, Iterable):
        raise TypeError(
            f"seed_sets must be a sequence of seeds, as in [[1], [2, 3]], not {seed_sets!r}"
        )
    seed_sets = list(seed_sets)
    masses = list(mass) if np.ndim(mass) else [mass] * len(seed_sets)
    if len(masses) != len(seed_sets):
        raise ValueError(f"mass has {len(masses)} entries for {len(seed_sets)} sets of seeds")
    return [
        settings.check(seeds, masses[k], f"seed_sets[{k}]") for k, seeds in enumerate(seed_sets)
    ]


def _answer(settings: Settings, job: Job) -> Cluster:
    try:
        return answer(settings, *job)
    except SaturationError:
        return overflowed(settings.query(*job))


class _Parcel:
    """What a worker needs. Only a worker unpacks it, so a mapped graph travels as its path."""

    def __init__(self, graph: Graph | Path, labels: Any, options: dict[str, Any]) -> None:
        self.graph, self.labels, self.options = graph, labels, options

    def __reduce__(self) -> tuple[type, tuple]:
        return _Parcel, (self.graph, self.labels, self.options)

    @cached_property
    def settings(self) -> Settings:
        graph = load(self.graph, verify=False) if isinstance(self.graph, Path) else self.graph
        return Settings(graph, self.labels, **self.options)

    def answer(self, job: Job) -> Cluster:
        return _answer(self.settings, job)


def _shared_path(graph: Graph, client: Any) -> Path | None:
    """Return the graph's file, if every worker finds this graph in it."""
    if graph.path is None or not hasattr(client, "run"):
        return None
    found = set(client.run(_fingerprint_at, graph.path).values())
    return graph.path if found == {_fingerprint(graph)} else None


def _fingerprint_at(path: Path) -> tuple | None:
    try:
        graph = load(path, verify=False)
    except (OSError, ValueError):
        return None
    return _fingerprint(graph) if isinstance(graph, Graph) else None


def _fingerprint(graph: Graph) -> tuple:
    """Return the graph's totals, and a checksum of a sample of it."""
    matrix, rows = graph.adjacency, sample_rows(graph.n_nodes)
    entries = sample_rows(matrix.nnz)
    parts = matrix.indptr[rows], matrix.indices[entries], matrix.data[entries], graph.ids_of(rows)
    checksum = zlib.crc32(repr([part.tolist() for part in parts]).encode())
    return graph.n_nodes, graph.n_edges, graph.volume, checksum
