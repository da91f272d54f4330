"""Time a block of flow diffusions on a backend, beside the same iteration in PyTorch.

python -m bench.cluster_blocks [--backend cupy]
"""

import argparse
import warnings
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from bench.cluster_cases import blocks
from bench.measure import seconds
from noisygraph.backends import Backend, get_backend
from noisygraph.flow.blocks import BlockDiffusion, BlockGraph


class TorchBackend(Backend):
    """Runs the library's block solver on PyTorch tensors, so both sides take the same steps."""

    def __init__(self, device: str) -> None:
        import torch

        class Namespace:
            float64, where, multiply = torch.float64, torch.where, torch.multiply
            add = SimpleNamespace(at=lambda x, cells, values: x.index_add_(0, cells, values))

            @staticmethod
            def zeros(shape):
                return torch.zeros(shape, dtype=torch.float64, device=device)

            @staticmethod
            def maximum(x, least, out):
                return torch.clamp(x, min=least, out=out)

        self.torch, self.device, self.xp = torch, device, Namespace

    def to_device(self, array):
        return self.torch.tensor(array, device=self.device)

    def to_host(self, array):
        return array.cpu().numpy()

    def csr(self, matrix):
        matrix = matrix.sorted_indices()
        parts = map(self.to_device, (matrix.indptr, matrix.indices, matrix.data))
        with warnings.catch_warnings(action="ignore"):  # PyTorch calls its CSR tensors a beta.
            return self.torch.sparse_csr_tensor(*parts, size=matrix.shape)

    def spmm(self, matrix, dense):
        return matrix @ dense


def time_block(
    backend: str | Backend = "numpy", n_nodes: int = 20_000, width: int = 64, tol: float = 1e-6
) -> dict[str, float]:
    """Diffuse from `width` seeds of a block model, each at twice the volume of a block.

    Returns the seconds of "noisygraph" and of "torch" on the same device, from pouring the mass to
    the potentials' arrival on the host, and their largest "difference" over the largest potential.
    """
    backend = get_backend(backend)
    graph = blocks(n_nodes, n_nodes // 20, 15, 5).graph
    peer = TorchBackend("cpu" if backend.name == "numpy" else "cuda")
    times, results = {}, []
    for name, device in {"noisygraph": backend, "torch": peer}.items():
        uploaded = BlockGraph(device, sp.csr_array(graph.adjacency), graph.degree)

        def solve(device=device, uploaded=uploaded):
            block = BlockDiffusion(uploaded, width)
            for seed in range(width):
                block.pour(np.array([seed]), seed, np.array([graph.volume / 10]))
            return device.to_host(block.solve(tol))

        results.append(solve())
        times[name] = seconds(solve)
    return times | {"difference": float(abs(results[0] - results[1]).max() / results[0].max())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--nodes", type=int, default=20_000)
    args = parser.parse_args()
    row = time_block(args.backend, args.nodes)
    print(
        f"64 diffusions on {args.nodes:,} nodes: {row['noisygraph']:.2f} s, PyTorch "
        f"{row['torch']:.2f} s: {row['torch'] / row['noisygraph']:.2f}x; potentials differ by "
        f"{row['difference']:.0e}"
    )
