"""Time and peak memory on large generated graphs, opened from files, each job in its own process.

python -m bench.scale [--nodes 100000 1000000] [--classes 20] [--jobs audit] [--shares 0.01 1]
python -m bench.scale --against OTHER   # also run the noisygraph in that folder, for the ratios
python -m bench.scale --nodes 400000 --workers 3 --worker-memory 0.6   # on a local Dask cluster

Each line compares its time with the first line of the same job and share.
"""

import argparse
import importlib
import itertools
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from bench.measure import peak_megabytes

JOBS = "DiffusionClassifier", "audit", "RNCGLN"
N_FEATURES, VIEW_WIDTH = 100, 330


class Result(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    accuracy: float
    worker_gigabytes: float


def library(root: Path | None) -> Any:
    """Import the noisygraph in the folder `root`, or this one. A process can do only one."""
    with mock.patch.object(sys, "path", sys.path if root is None else [str(root), *sys.path]):
        return importlib.import_module("noisygraph")


def generate(ng: Any, n_nodes: int, n_classes: int) -> tuple[Any, ...]:
    options = {"degree": 20, "homophily": 0.4, "n_features": N_FEATURES, "random_state": 0}
    data = ng.generators.block_model(n_nodes, n_classes, **options)
    noisy = ng.noise.flip_labels(data.labels, 0.2, random_state=0).labels
    return data.graph, data.features, noisy, data.labels


def write(root: Path | None, folder: Path, n_nodes: int, n_classes: int) -> None:
    graph, *arrays = generate(library(root), n_nodes, n_classes)
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in zip(("features", "labels", "truth"), arrays, strict=True):
        np.save(folder / name, array)
    graph.save(folder / "graph")


def predict(ng: Any, job: str, *given: Any, **options: Any) -> np.ndarray:
    if job == "audit":
        return ng.audit(*given, **options).suggested
    return getattr(ng, job)().fit(*given, **options).predict()


def run(root: Path | None, folder: Path, job: str, share: float, cluster: dict[str, Any]) -> Result:
    """Measure one job, from opening its files, after a small one has loaded the kernels."""
    ng = library(root)
    predict(ng, job, *generate(ng, 1000, 4)[:3])
    with ExitStack() as stack:
        options = {}
        if cluster["n_workers"]:
            import distributed

            local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
            workers = stack.enter_context(distributed.LocalCluster(**cluster, **local))
            options["client"] = stack.enter_context(distributed.Client(workers))
        start, cpu_start = time.perf_counter(), time.process_time()
        graph, labels = ng.load(folder / "graph"), np.load(folder / "labels.npy")
        features = np.load(folder / "features.npy", mmap_mode="r")
        labels[round(share * len(labels)) :] = -1
        predicted = predict(ng, job, graph, features, labels, **options)
        times = time.perf_counter() - start, time.process_time() - cpu_start
        peaks = options["client"].run(peak_megabytes).values() if options else [0]
    accuracy = np.mean(predicted == np.load(folder / "truth.npy"))
    return Result(*times, peak_megabytes() / 1e3, accuracy, max(peaks) / 1e3)


def alone(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(args: argparse.Namespace, scratch: Path) -> None:
    cluster = {"n_workers": args.workers, "memory_limit": int(args.worker_memory * 1e9)}
    first = {}
    for n, c, job, share in itertools.product(args.nodes, args.classes, args.jobs, args.shares):
        folder = (args.keep or scratch) / f"{n}-{c}"
        if not (folder / "graph").exists():
            alone(
                write, args.against, folder, n, c
            )  # A later version opens an earlier one's files.
        own = alone(run, None, folder, job, share, cluster)
        ratio = own.seconds / first.setdefault((job, share), own.seconds)
        line = (
            f"{job}, {n:,} nodes, {c} classes, {share:.0%} labelled: {own.seconds:.1f} s "
            f"({ratio:.1f}x; CPU {own.cpu_seconds:.1f} s), peak {own.gigabytes:.2f} GB, "
            f"accuracy {own.accuracy:.1%}"
        )
        if args.workers:
            size = 4 * n * (N_FEATURES + VIEW_WIDTH) / 1e9
            line += f"; features and views {size:.2f} GB, a worker {own.worker_gigabytes:.2f} GB"
        if args.against:
            peer = alone(run, args.against, folder, job, share, {"n_workers": 0})
            line += (
                f"; {own.seconds / peer.seconds:.2f}x the other's {peer.seconds:.1f} s "
                f"(CPU {peer.cpu_seconds:.1f} s, {peer.gigabytes:.2f} GB, {peer.accuracy:.1%})"
            )
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", nargs="+", type=int, default=[10**5, 10**6])
    parser.add_argument("--classes", nargs="+", type=int, default=[20])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS[:2])
    parser.add_argument("--shares", nargs="+", type=float, default=[0.01, 1])
    parser.add_argument("--against", type=Path, help="a folder with another version's package")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for later runs")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--worker-memory", type=float, default=0.6, help="in GB")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), Path(temporary))
