"""Check CuPy against NumPy, and time it beside PyTorch on the same card.

python -m bench.gpu [--nodes 30000]

It covers `linalg` and `nn` as `bench.core` does, a training step, a whole fit, and the block solver
of `flow`. With `--backend numpy` the same comparisons run on the CPU.
"""

import argparse
from functools import partial

import numpy as np
import torch

import noisygraph as ng
from bench import core
from bench.cluster_blocks import time_block
from bench.measure import seconds
from bench.problems import Task
from bench.speed import fit_pyg
from bench.torch_twin import compare_steps, make_trainer
from noisygraph.backends import get_backend


def main(name: str, n_nodes: int) -> bool:
    """Print each comparison, and return whether all the results agree."""
    backend, device = get_backend(name), "cuda" if name == "cupy" else "cpu"
    print("device:", torch.cuda.get_device_name() if name == "cupy" else "the CPU")

    def show(what: str, own: float, peer: float, gap: float, limit: float) -> bool:
        verdict = "agrees" if gap <= limit else "DISAGREES"
        print(
            f"{what}: {own:.4f} s, PyTorch {peer:.4f} s: {peer / own:.2f}x; {verdict} ({gap:.0e})"
        )
        return gap <= limit

    agreed = [core.main(["linalg", "nn"], [3000, 6 * n_nodes], name)]
    row = compare_steps(make_trainer(ng.RNCGLN(), n_nodes, 368, backend), device)
    agreed.append(show("training step", row["noisygraph"], row["torch"], row["gap"], 1e-3))

    data = ng.generators.block_model(n_nodes, 7, n_features=200, random_state=0)
    labels = np.where(np.arange(n_nodes) % 10, -1, data.labels)
    task = Task(
        data.graph, data.features, ng.noise.flip_labels(labels, 0.3, random_state=0).labels, None
    )
    fit = partial(ng.RNCGLN(backend=name).fit, task.graph, task.features, task.labels)
    reference = ng.RNCGLN().fit(task.graph, task.features, task.labels)
    gap = np.mean(fit().predict() != reference.predict())
    fit_pyg(task, device)
    peer = seconds(partial(fit_pyg, task, device), 1)
    agreed.append(show("whole fit, beside a GCN", seconds(fit, 1), peer, gap, 0.01))

    row = time_block(name, n_nodes)
    agreed.append(show("64 diffusions", row["noisygraph"], row["torch"], row["difference"], 1e-5))
    return all(agreed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cupy", "numpy"], default="cupy")
    parser.add_argument("--nodes", type=int, default=30_000)
    args = parser.parse_args()
    raise SystemExit(not main(args.backend, args.nodes))
