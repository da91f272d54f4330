"""Scoring one node, beside scoring them all, on graphs of growing size.

python -m bench.node [--nodes 30000 300000 1000000] [--model DiffusionClassifier] [--hubs]

The last columns give the accuracy on nodes without a label: from the whole graph, with `nodes=`,
and when only a node's subgraph of two or three hops is handed over.
"""

import argparse
import time

import numpy as np
import scipy.sparse as sp

import noisygraph as ng

N_ASKED, N_HUBS = 300, 20


def problem(n, hubs):
    """With `hubs`, a tenth of the nodes is also joined to each of a few others."""
    data = ng.generators.block_model(n, 8, degree=10, homophily=0.6, random_state=1000)
    known = np.where(np.arange(n) % 10, -1, data.labels)
    ends = np.random.default_rng(0).integers(n, size=(N_HUBS * hubs, n // 10))
    entries = np.ones(ends.size), (np.arange(len(ends)).repeat(n // 10), ends.ravel())
    matrix = data.graph.adjacency.maximum(sp.csr_array(entries, (n, n)).sign())
    graph = ng.Graph(matrix, ids=10**7 + np.arange(n))
    return (
        graph,
        data.features,
        ng.noise.flip_labels(known, 0.2, random_state=0).labels,
        data.labels,
    )


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def from_subgraph(model, graph, features, row, hops):
    rows = np.array([row])
    for _ in range(hops):
        rows = np.union1d(rows, graph.adjacency[rows].indices)
    part = ng.Graph(graph.adjacency[rows][:, rows], ids=graph.ids[rows])
    return model.predict(part, features[rows])[np.searchsorted(rows, row)]


def run(n, name, hubs):
    graph, features, labels, truth = problem(n, hubs)
    model = getattr(ng, name)().fit(graph, features, labels)
    rows = np.random.default_rng(1).choice(np.flatnonzero(labels < 0), N_ASKED, replace=False)
    whole, for_all = timed(lambda: model.predict(graph, features)[rows])
    each = (
        timed(lambda x=x: model.predict(graph, features, nodes=[x])[0]) for x in graph.ids[rows]
    )
    local, times = np.array([*each]).T
    explaining = timed(lambda: model.explain(graph.ids[rows[:3]], graph, features))[1] / 3
    handed = [
        [from_subgraph(model, graph, features, row, hops) for row in rows]
        for hops in (() if hubs else (2, 3))
    ]
    cells = [f"{for_all:.2f} s", f"{1000 * np.median(times):.0f} ms", f"{explaining:.1f} s"]
    shares = [local == whole, *(answers == truth[rows] for answers in (whole, local, *handed))]
    print(
        f"| {n:,} | {' | '.join(cells + [f'{100 * x.mean():.1f}' for x in shares])} |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[30_000, 300_000, 1_000_000])
    parser.add_argument("--model", default="DiffusionClassifier")
    parser.add_argument("--hubs", action="store_true")
    args = parser.parse_args()
    print("| Nodes | All | One | Explaining one | Agree | Whole | One | Two hops | Three hops |")
    print(f"|---:|{'---:|' * 8}")
    for n in args.nodes:
        run(n, args.model, args.hubs)


if __name__ == "__main__":
    main()
