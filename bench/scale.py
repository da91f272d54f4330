"""Time and peak memory on generated graphs ten times apart, each job in its own process.

python -m bench.scale [--nodes 1000000] [--jobs RNCGLN audit] [--shares 0.01 1]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import noisygraph as ng
from bench.measure import peak_megabytes

JOBS = {
    "DiffusionClassifier": lambda *given: ng.DiffusionClassifier().fit(*given).predict(),
    "RNCGLN": lambda *given: ng.RNCGLN().fit(*given).predict(),
    "audit": lambda *given: ng.audit(*given).suggested,
}


def run(job: str, n_nodes: int, share: float) -> tuple[float, float, float]:
    """Return the seconds, peak gigabytes and accuracy, after a small job has loaded the kernels."""
    for n in 3000, n_nodes:
        data = ng.generators.block_model(
            n, 20, degree=20, homophily=0.4, n_features=100, random_state=0
        )
        labels = np.where(np.arange(n) < share * n, data.labels, -1)
        labels = ng.noise.flip_labels(labels, 0.2, random_state=0).labels
        start = time.perf_counter()
        predicted = JOBS[job](data.graph, data.features, labels)
    return time.perf_counter() - start, peak_megabytes() / 1e3, np.mean(predicted == data.labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10**6)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--shares", nargs="+", type=float, default=[0.01, 1])
    args = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in args.jobs:
            for share in args.shares:
                small, large = (
                    pool.submit(run, job, n, share).result() for n in (args.nodes // 10, args.nodes)
                )
                print(
                    f"{job}, {share:.0%} labelled: {small[0]:.1f} s, then {large[0]:.1f} s: "
                    f"{large[0] / small[0]:.1f}x; peak {large[1]:.1f} GB; accuracy {large[2]:.1%}",
                    flush=True,
                )
