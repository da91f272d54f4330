"""Time local clustering, each figure beside its peer in the same run.

python -m bench.cluster_speed [push nibble locality growth threads dask compile] [--data FOLDER]
python -m bench.cluster_speed --against FOLDER   # beside the noisygraph package in that folder
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numba
import numpy as np

import noisygraph as ng
from bench.cluster_cases import GRAPHS, blocks, cases, largest_component
from bench.data import add_data_option
from bench.measure import seconds

EPSILON, TOL = 0.05, 1e-6


@numba.njit(cache=True)
def push(indptr, indices, weights, sinks, seed, mass):
    """The published solver: each node with excess hands all of it to its neighbours, in turn.

    It is given every advantage: ready weights, flat arrays, and a queue of the nodes with excess.
    """
    n = len(sinks)
    held, x, queued = np.zeros(n), np.zeros(n), np.zeros(n, np.bool_)
    degree, queue, head, count = np.zeros(n), np.empty(n, np.int64), 0, 1
    held[seed], queue[0], queued[seed] = mass, seed, True
    while count:
        i = queue[head]
        head, count, queued[i] = (head + 1) % n, count - 1, False
        if degree[i] == 0:
            degree[i] = weights[indptr[i] : indptr[i + 1]].sum()
        rise = (held[i] - sinks[i]) / degree[i]
        x[i], held[i] = x[i] + rise, sinks[i]
        for e in range(indptr[i], indptr[i + 1]):
            j = indices[e]
            held[j] += rise * weights[e]
            if not queued[j] and held[j] > sinks[j] + TOL:
                queue[(head + count) % n], queued[j] = j, True
                count += 1
    return x


def against_push(folder: Path | None) -> None:
    """One query a class at mass 2 vol(class), flags 80% right, both solved to 1e-6."""
    for name in GRAPHS:
        data = largest_component(name, folder)
        graph, matrix = data.graph, data.graph.adjacency
        tails, theirs, ours, gap = matrix.tocoo().row, [], [], 0.0
        for case in cases(data, 1):
            seed, flags = int(case.draw(1)[0]), case.flags(0.8)
            flags[seed] = True
            weights = matrix.data * np.where(flags[tails] == flags[matrix.indices], 1, EPSILON)
            peer = partial(push, matrix.indptr, matrix.indices, weights, graph.degree, seed)
            own = partial(ng.flow_diffusion, graph, {seed: case.mass}, flags, EPSILON, tol=TOL)
            peer(2 * graph.degree[seed])
            flow, solved = own(), []
            theirs.append(seconds(lambda: solved.append(peer(case.mass)), 1))  # noqa: B023
            ours.append(seconds(own))
            gap = max(gap, abs(solved[0][flow.nodes] - flow.potentials).max() / flow.potentials[0])
        print(
            f"push      {name:13} push {1e3 * np.mean(theirs):8.1f} ms, ours "
            f"{1e3 * np.mean(ours):6.2f} ms: {sum(theirs) / sum(ours):5.1f}x; median query "
            f"{np.median(np.divide(theirs, ours)):.1f}x; potentials differ by {gap:.0e}"
        )


def against_nibble(folder: Path | None) -> None:
    """One diffusion and sweep without labels, against networkit's PageRankNibble."""
    import networkit as nk

    for name in ("cora", "pubmed", "amazon_photo"):
        data = largest_component(name, folder)
        graph, jobs = data.graph, [(int(c.draw(1)[0]), c.mass) for c in cases(data, 20)]
        copy = nk.Graph(graph.n_nodes)
        for i, j, _ in zip(*graph.edges(), strict=True):
            copy.addEdge(i, j)

        def peer(copy=copy, jobs=jobs):
            for seed, mass in jobs:
                nk.scd.PageRankNibble(copy, 0.05, 0.2 / mass).expandOneCommunity(seed)

        def own(graph=graph, jobs=jobs):
            for seed, mass in jobs:
                ng.local_cluster(graph, [seed], mass=mass)

        own()
        theirs, ours = (1e3 * seconds(work) / len(jobs) for work in (peer, own))
        print(f"nibble    {name:13} {theirs:.2f} ms, ours {ours:.2f} ms: {theirs / ours:.1f}x")


def locality(_: Path | None) -> None:
    """Queries for blocks of 200 nodes, with flags 80% right, as the graph around them grows."""
    times = {}
    for n_nodes in (10**4, 10**6):
        data = blocks(n_nodes, 200, 15, 5)
        drawn = [(c, c.draw(1), c.flags(0.8)) for c in islice(cases(data, 40), 40)]
        for kind in ("given mass", "self-sized"):

            def work(graph=data.graph, drawn=drawn, given=kind == "given mass"):
                return [
                    ng.local_cluster(graph, seed, flags, case.mass if given else None)
                    for case, seed, flags in drawn
                ]

            found = work()
            times[kind, n_nodes] = took = 1e3 * seconds(work) / len(drawn)
            f1 = np.mean([case.f1(c.nodes) for (case, *_), c in zip(drawn, found, strict=True)])
            print(
                f"locality  {kind}, {n_nodes:>9,} nodes: {took:.2f} ms, F1 {f1:.3f}, "
                f"{np.mean([c.n_read for c in found]):,.0f} read, "
                f"{took / times[kind, 10**4]:.2f}x the time on 10,000"
            )


def growth(_: Path | None) -> None:
    """Ten times the answer: a flagged square of a grid, and a merge of overlapping clusters."""
    cells = np.arange(600**2).reshape(600, 600)
    ends = np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1])
    graph = ng.Graph.from_edges(*ends, nodes=cells.ravel())
    for side in (30, 95, 300):
        square = np.isin(cells, cells[100 : 100 + side, 100 : 100 + side]).ravel()
        flags = ng.generators.noisy_flags(square, 0.9, 0.9, random_state=0)
        work = partial(ng.local_cluster, graph, cells[115, 115], flags)
        size = len(work().nodes)
        print(f"growth    a square of {side**2:,}: {size:,} nodes, {1e3 * seconds(work):.1f} ms")
    data = blocks(2000, 500, 15, 5)
    clusters = ng.local_clusters(data.graph, [*range(2000)] * 2, data.labels)
    for count in (400, 4000):
        took = seconds(partial(ng.merge_clusters, clusters[:count]))
        print(f"growth    merging {count:,} clusters of 500: {took:.3f} s")


def batch_problems(folder: Path | None) -> dict[str, tuple[ng.Graph, np.ndarray, np.ndarray]]:
    """Return graphs with class labels that are 80% right, and seeds for about a second of work."""
    graphs = {
        "Photo": (largest_component("amazon_photo", folder), 64),
        "Cora": (largest_component("cora", folder), 400),
        "blocks of 200": (blocks(10**5, 200, 15, 5), 3000),
    }
    problems = {}
    for name, (data, count) in graphs.items():
        rng, n = np.random.default_rng(0), data.graph.n_nodes
        wrong = rng.integers(data.labels.max() + 1, size=n)
        labels = np.where(rng.random(n) < 0.8, data.labels, wrong)
        problems[name] = (
            data.graph,
            rng.choice(np.flatnonzero(labels == data.labels), count),
            labels,
        )
    return problems


def rates(count: int, *ways: Callable[[], object]) -> np.ndarray:
    """Return each way's queries a second. They take turns, so that the machine's drift cancels."""
    return count / np.median([[seconds(way, 1) for way in ways] for _ in range(5)], axis=0)


def threads(folder: Path | None) -> None:
    """Self-sized queries on one thread and on two."""
    for name, problem in batch_problems(folder).items():
        ways = (partial(ng.local_clusters, *problem, n_threads=k) for k in (1, 2))
        one, two = rates(len(problem[1]), *ways)
        print(f"threads   {name:13} {one:.0f} queries/s on one; {two / one:.2f}x on two")


def dask(folder: Path | None) -> None:
    """The same queries on two processes, including the time to send the graph."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        for name, problem in batch_problems(folder).items():
            work = partial(ng.local_clusters, *problem)
            ways = partial(work, n_threads=1), partial(work, client=client)
            one, two = rates(len(problem[1]), *ways)
            print(f"dask      {name:13} {two / one:.2f}x one thread, on two processes")


_TIMED = """
import pickle, sys, time, noisygraph as ng
adjacency, seeds, labels = pickle.load(sys.stdin.buffer)
graph = ng.Graph(adjacency)
ng.local_clusters(graph, seeds[:4], labels, n_threads=1)
start = time.process_time()
ng.local_clusters(graph, seeds, labels, n_threads=1)
print((time.process_time() - start) / len(seeds))
"""


def against_version(folder: Path | None, other: Path) -> None:
    """The CPU time of those queries on one thread, here and in another copy of the package."""
    for name, (graph, seeds, labels) in batch_problems(folder).items():
        problem, times = pickle.dumps((graph.adjacency, seeds[: len(seeds) // 2], labels)), []
        for root in (other.resolve(), Path(ng.__file__).parents[1]):
            where = {"cwd": root, "env": os.environ | {"PYTHONPATH": str(root)}}
            output = subprocess.check_output([sys.executable, "-c", _TIMED], input=problem, **where)
            times.append(1e3 * float(output))
        theirs, ours = times
        print(f"against   {name:13} {theirs:.2f} ms, ours {ours:.2f} ms: {theirs / ours:.1f}x")


def compile_time(_: Path | None) -> None:
    """The first self-sized query of a process, with an empty cache and then with a full one."""
    script = (
        "import time, noisygraph as ng; d = ng.generators.block_model(600, 3, random_state=0);"
        "t = time.process_time(); ng.local_cluster(d.graph, [0], d.labels);"
        "print(time.process_time() - t)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for state in ("empty", "full"):
            took = float(subprocess.check_output([sys.executable, "-c", script], env=environment))
            print(f"compile   first query with the cache {state}: {took:.2f} s")


PARTS = {
    "push": against_push,
    "nibble": against_nibble,
    "locality": locality,
    "growth": growth,
    "threads": threads,
    "dask": dask,
    "compile": compile_time,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--against", type=Path, help="a folder with another noisygraph in it")
    add_data_option(parser)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    if args.against:
        against_version(args.data, args.against)
    for part in args.parts or (() if args.against else PARTS):
        PARTS[part](args.data)
