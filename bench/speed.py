"""Time the classifiers on the CPU, each figure beside its peer in the same run.

python -m bench.speed [fit step start] [--data FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import noisygraph as ng
from bench.data import add_data_option, load
from bench.measure import seconds
from bench.problems import Task, corrupt
from noisygraph.backends import HOST, Backend


def fit_pyg(task: Task, device: str = "cpu") -> np.ndarray:
    """Train PyG's two-layer GCN, with 64 units, for 200 epochs, and return its last logits."""
    import torch
    from torch_geometric.nn import GCN

    features = task.features if isinstance(task.features, np.ndarray) else task.features.toarray()
    edges = np.array(task.graph.adjacency.nonzero(), np.int64)
    x, edges, y = (torch.tensor(array, device=device) for array in (features, edges, task.labels))
    model = GCN(x.shape[1], 64, 2, task.labels.max() + 1, dropout=0.5, cached=True).to(device)
    adam = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(200):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(logits := model(x, edges), y, ignore_index=-1).backward()
        adam.step()
    return logits.detach().cpu().numpy()


def fit(folder: Path | None) -> None:
    fit_pyg(corrupt(load("blocks"), "pooled", 0.1, 0.3, "uniform", (0, 0))[0])
    for name in "cora", "pubmed", "amazon_photo":
        task = corrupt(load(name, folder), "pooled", 0.1, 0.3, "uniform", (0, 0))[0]
        peer = seconds(partial(fit_pyg, task), 1)
        for kind in ng.RNCGLN, ng.DiffusionClassifier:
            work = partial(kind().fit, task.graph, task.features, task.labels)
            work()
            own = seconds(work, 1)
            print(f"fit   {name} {kind.__name__}: {own:.2f} s, GCN {peer:.1f} s: {peer / own:.1f}x")


def step(folder: Path | None) -> None:
    from bench.torch_twin import compare_steps, make_trainer

    for name, model, n in [
        ("default", ng.RNCGLN(), 2708),
        ("default", ng.RNCGLN(), 19_717),
        ("paper", ng.RNCGLN.paper(), 2708),
    ]:
        row = compare_steps(make_trainer(model, n, 368, HOST), "cpu", 1 + 30_000 // n)
        own, peer = row["noisygraph"], row["torch"]
        share = _product_share(model, n)
        print(
            f"step  {name}, {n} nodes: {1e3 * own:.1f} ms, PyTorch {1e3 * peer:.1f} ms: "
            f"{peer / own:.1f}x; {share:.0%} in products; gradients differ by {row['gap']:.0e}"
        )


FIRST_CALLS = (
    "ng.linalg.spmm(d.graph.adjacency, d.features)",
    "ng.flow_diffusion(d.graph, {0: 50})",
    "ng.flow_diffusion(d.graph, {0: 2000})",
    "ng.audit(d.graph, d.features, d.labels)",
    "ng.RNCGLN().fit(d.graph, d.features, d.labels)",
)


def start(folder: Path | None) -> None:
    """Time first calls in a new process, with an empty cache and then with a full one."""
    for call in FIRST_CALLS:
        script = (
            "import time, noisygraph as ng; d = ng.generators.block_model(1000, 4)\n"
            f"start = time.perf_counter(); {call}; print(time.perf_counter() - start)"
        )
        with tempfile.TemporaryDirectory() as cache:
            command, settings = [sys.executable, "-c", script], {"NUMBA_CACHE_DIR": cache}
            empty, full = (
                float(subprocess.check_output(command, env=os.environ | settings)) for _ in range(2)
            )
        print(f"start {call}: {empty:.1f} s with an empty cache, and then {full:.1f} s")


_PRODUCTS = []


class _Traced(np.ndarray):
    """An array that records the operands of its matrix products."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        def plain(values):
            return tuple(x.view(np.ndarray) if isinstance(x, _Traced) else x for x in values)

        if ufunc is np.matmul:
            _PRODUCTS.append(plain(inputs))
        if "out" in options:
            options["out"] = plain(options["out"])
        result = getattr(ufunc, method)(*plain(inputs), **options)
        return result.view(_Traced) if isinstance(result, np.ndarray) else result


class _Tracing(Backend):
    def to_device(self, array):
        return np.ascontiguousarray(array).view(_Traced)

    def asarray(self, array, dtype=None):
        return self.to_device(np.asarray(array, dtype))


def _product_share(model: ng.RNCGLN, n_nodes: int) -> float:
    """Time a step's dense matrix products by themselves, in turns with the whole step."""
    from bench.torch_twin import make_trainer

    _PRODUCTS.clear()
    make_trainer(model, n_nodes, 368, _Tracing()).step()
    jobs, trainer = [(a, b, a @ b) for a, b in _PRODUCTS], make_trainer(model, n_nodes, 368, HOST)
    works = (lambda: [np.matmul(*job) for job in jobs]), trainer.step
    products, whole = np.median([[seconds(work) for work in works] for _ in range(9)], axis=0)
    return products / whole


if __name__ == "__main__":
    known = {part.__name__: part for part in (fit, step, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(known))
    add_data_option(parser)
    args = parser.parse_args()
    for name in args.parts or known:
        known[name](args.data)
