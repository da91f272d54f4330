"""Many queries at once: a backend diffuses them as the columns of a matrix, and the host rounds."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from noisygraph.backends import Backend
from noisygraph.cluster.labels import Scores
from noisygraph.cluster.options import Job, Options
from noisygraph.cluster.query import TOLERANCE, Query, overflowed
from noisygraph.cluster.results import Cluster
from noisygraph.flow.blocks import BlockDiffusion, BlockGraph

# A block has at most so many columns and cells, which keeps it to about 2 GB.
_WIDEST, _MOST_CELLS = 128, 2**24
_BYTES_PER_CELL, _BYTES_PER_ENTRY = 120, 60


def answer_in_blocks(options: Options, jobs: list[Job], backend: Backend) -> list[Cluster]:
    """Return each job's cluster. Jobs with the same flow weights share an upload and its blocks."""
    if options.pagerank or options.trains or options.epsilon == 0:
        raise ValueError(
            f'backend="{backend.name}" runs flow diffusion on weights that the queries share, with '
            'epsilon above 0; use backend="numpy" for PageRank, a trained classifier or epsilon 0'
        )
    graph = options.graph
    width = max(1, min(_WIDEST, _MOST_CELLS // graph.n_nodes, len(jobs)))
    n_bytes = _BYTES_PER_CELL * width * graph.n_nodes + _BYTES_PER_ENTRY * 2 * graph.n_edges
    backend.require_memory(n_bytes, "a block of diffusions")

    groups: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)
    for number, (seeds, mass) in enumerate(jobs):
        groups[id(options.scores(seeds, mass is None)[0]), mass is None].append(number)

    clusters: dict[int, Cluster] = {}
    for (_, self_sized), numbers in groups.items():
        scores, background = options.scores(jobs[numbers[0]][0], self_sized)
        weights, sinks = whole_graph(options, scores, self_sized)
        uploaded = BlockGraph(backend, weights, sinks)
        for first in range(0, len(numbers), width):
            block = numbers[first : first + width]
            queries = [Query(options, *jobs[k], scores, background) for k in block]
            clusters.update(zip(block, _answer_block(queries, weights, uploaded), strict=True))
    return [clusters[number] for number in range(len(jobs))]


def whole_graph(
    options: Options, scores: Scores, self_sized: bool
) -> tuple[sp.csr_array, np.ndarray]:
    """Return the flow weight of every edge and the sink of every node, with no node as a seed."""
    matrix, rows = options.graph.adjacency, np.arange(options.graph.n_nodes)
    values, plain = scores.raw(rows), copy(options)
    values[options.outside], plain.outside = 0, rows[:0]
    known = replace(scores, raw=values.take, array=values, target=None)
    query = Query(plain, rows[:0], None if self_sized else 1.0, known)
    query.solver.open(query.solver.meet(rows))
    parts = query.solver.memory.edges["flow"][: matrix.nnz].copy(), matrix.indices, matrix.indptr
    return sp.csr_array(parts, shape=matrix.shape), query.solver.nodes["sink"].copy()


def seed_changes(queries: list[Query], weights: sp.csr_array) -> tuple[np.ndarray, ...]:
    """Return how each started query's own weights at its seeds differ from the shared ones."""
    changes = []
    for column, query in enumerate(queries):
        shared = weights[query.seeds].data
        rows = query.solver.nodes["row"]
        edges = query.solver.memory.edges[: len(shared)]
        change = edges["flow"] - shared
        keep = (change != 0) & (edges["tail"] < edges["head"])  # An edge between seeds counts once.
        ends = (rows[edges[end][keep]].astype(np.int64) for end in ("tail", "head"))
        changes.append((*ends, np.full(keep.sum(), column), change[keep]))
    return tuple(map(np.concatenate, zip(*changes, strict=True)))


def _answer_block(
    queries: list[Query], weights: sp.csr_array, graph: BlockGraph
) -> Iterator[Cluster]:
    """Diffuse the queries together, and yield each one's result."""
    for query in queries:
        query.solver.open(range(query.n_seeds))
    diffusion = BlockDiffusion(graph, len(queries), seed_changes(queries, weights))
    fits = [diffusion.pour(q.seeds, column, q.masses()) for column, q in enumerate(queries)]
    x = graph.backend.to_host(diffusion.solve(TOLERANCE, queries[0].slack))
    for column, query in enumerate(queries):
        if fits[column] or query.mass is None:
            query.adopt(x[:, column])
            yield query.cluster()
        else:
            yield overflowed(query.options, query.seeds, query.mass)
