"""What each job would ask of a card, counted on the stand-in device.

python -m bench.device_counts [--nodes 50000] [--jobs audit] [--against OTHER]

The host's share is the CPU time that a job spends outside the device's operations, over the CPU
time of the same job with backend="numpy". An infinitely fast card would leave that much.
"""

import argparse
import importlib
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from bench.scale import alone, generate, library

JOBS = "DiffusionClassifier", "audit", "RNCGLN", "local_clusters"
N_QUERIES = 32


def count(root: Path | None, job: str, n_nodes: int) -> str:
    ng = library(root)
    standin = importlib.import_module("tests.standin")
    trainer = importlib.import_module("noisygraph.estimators.network.training").Trainer
    events, in_steps, plain_step = standin.events, Counter(), trainer.step

    def counted_step(self):
        before, losses = events["launch"], plain_step(self)
        in_steps.update(steps=1, nodes=self.batch_size, launches=events["launch"] - before)
        return losses

    def cpu_seconds(backend, graph, features, labels, truth):
        start, labels = time.process_time(), np.where(np.arange(len(labels)) % 10, -1, labels)
        if job == "audit":
            ng.audit(graph, features, labels, backend=backend)
        elif job == "local_clusters":
            ng.local_clusters(graph, range(N_QUERIES), truth, backend=backend)
        else:
            getattr(ng, job)(backend=backend).fit(graph, features, labels).predict()
        return time.process_time() - start

    device, data = standin.standin_backend(), generate(ng, n_nodes, 20)
    for backend in "numpy", device:  # This loads the kernels.
        cpu_seconds(backend, *generate(ng, 500, 4))
    on_cpu = cpu_seconds("numpy", *data)
    events.clear()
    with mock.patch.object(trainer, "step", counted_step):
        host = cpu_seconds(device, *data) - events["seconds"]
    line = (
        f"{events['launch']:,} launches, {events['sync']:,} syncs, {events['upload']:,} uploads, "
        f"{events['download']:,} downloads"
    )
    if job != "local_clusters":  # The CPU has another solver for these.
        line += f"; the host's share is {host / on_cpu:.0%}"
    if in_steps:
        line += (
            f"; a step has {in_steps['launches'] / in_steps['steps']:.0f} launches, or "
            f"{1000 * in_steps['launches'] / in_steps['nodes']:.1f} for 1,000 nodes"
        )
    return line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--against", type=Path, help="a folder with another version's package")
    args = parser.parse_args()
    for job in args.jobs:
        n_nodes = args.nodes // 10 if job == "local_clusters" else args.nodes
        print(f"{job}, {n_nodes:,} nodes: {alone(count, None, job, n_nodes)}", flush=True)
        if args.against:
            print(f"  the other version: {alone(count, args.against, job, n_nodes)}", flush=True)
