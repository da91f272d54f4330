"""Answering queries a block at a time: a backend diffuses, and the host rounds."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.cluster.block_solver import BlockDiffusion, BlockGraph
from noisygraph.cluster.query import TOLERANCE, Query, Rounder
from noisygraph.cluster.region import Problem, Ranking, Region
from noisygraph.cluster.results import Cluster
from noisygraph.cluster.settings import Job, Settings
from noisygraph.cluster.single import overflowed
from noisygraph.cluster.sizing import start

_WIDEST, _MOST_CELLS = 128, 2**24
_BYTES_PER_CELL, _BYTES_PER_ENTRY = 120, 60


def answer_in_blocks(settings: Settings, jobs: list[Job], backend: Backend) -> list[Cluster]:
    """Return each job's cluster. Jobs with the same flow weights share an upload and its blocks."""
    if settings.pagerank or settings.examples is not None or settings.epsilon == 0:
        raise ValueError(
            f'backend="{backend.name}" runs flow diffusion on weights that the queries share, with '
            'epsilon above 0; use backend="numpy" for PageRank, a trained classifier or epsilon 0'
        )
    graph = settings.graph
    width = max(1, min(_WIDEST, _MOST_CELLS // graph.n_nodes, len(jobs)))
    n_bytes = _BYTES_PER_CELL * width * graph.n_nodes + _BYTES_PER_ENTRY * 2 * graph.n_edges
    backend.require_memory(n_bytes, "a block of diffusions")

    groups: defaultdict[tuple[Hashable, bool], list[int]] = defaultdict(list)
    for number, (seeds, mass) in enumerate(jobs):
        groups[settings.labels.target_of(seeds), mass is None].append(number)
    pending = [{k: settings.query(*jobs[k]) for k in numbers} for numbers in groups.values()]
    clusters: dict[int, Cluster] = {}
    while pending:
        again = {}
        for number, result in _answer_group(pending.pop(), backend, width):
            if isinstance(result, Query):
                again[number] = result
            else:
                clusters[number] = result
        if again:
            pending.append(again)
    return [clusters[number] for number in range(len(jobs))]


def whole_graph(problem: Problem, outside: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
    """Return the flow weight of every edge and the sink of every node, with no node as a seed."""
    matrix, rows = problem.graph.adjacency, np.arange(problem.graph.n_nodes)
    scores = problem.labels.read(rows)
    scores[outside] = 0
    region = Region(problem, rows, scores)
    region.open(rows)
    parts = region.edges["flow"].copy(), matrix.indices, matrix.indptr
    return sp.csr_array(parts, shape=matrix.shape), region.nodes["sink"].copy()


def _answer_group(
    queries: dict[int, Query], backend: Backend, width: int
) -> Iterator[tuple[int, Cluster | Query]]:
    """Yield the number and result of each of some queries that share their flow weights."""
    numbers = list(queries)
    weights, sinks = whole_graph(queries[numbers[0]].problem, queries[numbers[0]].outside)
    uploaded = BlockGraph(backend, weights, sinks)
    for first in range(0, len(numbers), width):
        block = numbers[first : first + width]
        for column, result in _answer_block([queries[k] for k in block], weights, uploaded):
            yield block[column], result


def _answer_block(
    queries: list[Query], weights: sp.csr_array, graph: BlockGraph
) -> Iterator[tuple[int, Cluster | Query]]:
    """Yield each query's column and result, as its search ends."""
    rounders = [Rounder(query) for query in queries]
    diffusion = BlockDiffusion(graph, len(queries), _seed_changes(rounders, weights))
    searches = dict(enumerate(map(start, rounders)))
    x = None
    while searches:
        for column, search in list(searches.items()):
            query, region = queries[column], rounders[column].region
            try:
                masses = next(search) if x is None else search.send(_ranking(region, x[column]))
                if diffusion.pour(query.seeds, column, masses) or query.problem.spill:
                    continue
                yield column, overflowed(query)
            except StopIteration as stop:
                yield column, stop.value
            del searches[column]
        if searches:
            x = graph.backend.to_host(diffusion.solve(TOLERANCE)).T.copy()


def _seed_changes(rounders: list[Rounder], weights: sp.csr_array) -> tuple[np.ndarray, ...]:
    """Return how each query's own weights at its seeds differ from the shared ones."""
    changes = []
    for column, rounder in enumerate(rounders):
        region = rounder.region
        rows, edges = region.nodes["row"], region.edges
        shared = weights[rounder.query.seeds].data
        change = edges["flow"] - shared
        keep = (change != 0) & (edges["tail"] < edges["head"])  # An edge between seeds counts once.
        ends = rows[edges["tail"][keep]], rows[edges["head"][keep]]
        changes.append((*ends, np.full(keep.sum(), column), change[keep]))
    return tuple(map(np.concatenate, zip(*changes, strict=True)))


def _ranking(region: Region, x: np.ndarray) -> Ranking:
    """Open the support of x, which is connected to the seeds, and return it in local numbers."""
    size = 0
    while size < region.size:
        size = region.size
        values = x[region.nodes["row"]]
        region.open(np.flatnonzero(values > 0))
    return region.ranked(np.arange(size), values)
