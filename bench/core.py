"""Time every public function of the numeric core, beside its fastest peer in the same run.

python -m bench.core [linalg nn flow] [--nodes 3000 200000] [--backend cupy] [--only NAME]

A ratio is the peer's time over noisygraph's, and memory is the peer's growth of the peak over
noisygraph's. Each result is also compared with the peer's, and the exit status says if all agree.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh
from torch.nn import functional

from bench.measure import peak_megabytes, release_memory, reset_peak, seconds
from noisygraph import flow, linalg, nn
from noisygraph.backends import get_backend

SIZES = 3000, 200_000
_BUDGET = 0.3  # seconds of repeats, for each side of each case
_LEAST_MEGABYTES = 8  # Less growth than this cannot be told from the allocator's own.


@dataclass
class Case:
    """Each side returns an array, which must agree within `tol` on average, unless that is None."""

    name: str
    ours: Callable
    peers: dict[str, Callable]
    tol: float | None = 1e-3


def skewed_graph(n: int) -> sp.csr_array:
    """Return 20 communities whose degrees follow a power law, with a mean of about 14."""
    rng = np.random.default_rng(n)
    i, j = (n * rng.random((2, 7 * n)) ** 2).astype(int)
    j = np.where(rng.random(7 * n) < 0.8, j // 20 * 20 + i % 20, j) % n
    names = rng.permutation(n).astype(np.int32)
    ends = names[np.r_[i[i != j], np.arange(n)]], names[np.r_[j[i != j], (np.arange(n) + 20) % n]]
    pairs = sp.csr_array((np.ones(len(ends[0]), np.float32), ends), shape=(n, n))
    return (pairs + pairs.T).sign()


class Inputs:
    """One graph, and each array once for noisygraph and once for PyTorch, on the same device."""

    def __init__(self, n: int, backend: str) -> None:
        self.n, self.backend, self.rng = n, get_backend(backend), np.random.default_rng(0)
        self.device = "cpu" if backend == "numpy" else "cuda"
        self.adjacency = skewed_graph(n)

    def both(self, array):
        if not sp.issparse(array):
            return self.backend.to_device(array), torch.tensor(array, device=self.device)
        parts = (torch.tensor(x) for x in (array.indptr, array.indices, array.data))
        return self.backend.csr(array), torch.sparse_csr_tensor(*parts, array.shape).to(self.device)

    def normal(self, *shape):
        return self.both(self.rng.standard_normal(shape, np.float32))

    def scipy(self, work):
        return {"SciPy": work} if self.device == "cpu" else {}


def linalg_cases(given: Inputs) -> Iterator[Case]:
    n, host = given.n, linalg.normalise(given.adjacency, loops=True)
    (matrix, tensor), (raw, raw_tensor) = given.both(host), given.both(given.adjacency)

    def walk(m, x):
        z = x
        for _ in range(10):
            z = 0.15 * x + 0.85 * (m @ z)
        return z

    for width in 1, 5, 24, 100:
        x, t = given.normal(n, width)
        for ours, theirs in (linalg.spmm, lambda m, z: m @ z), (linalg.propagate, walk):
            peers = {"PyTorch": partial(theirs, tensor, t)} | given.scipy(partial(theirs, host, x))
            yield Case(f"{ours.__name__}, width {width}", partial(ours, matrix, x), peers)
        sampled = partial(torch.sparse.sampled_addmm, tensor, t, t.T, beta=0)
        peers = {"PyTorch": lambda sampled=sampled: sampled().values()}
        yield Case(f"sddmm, width {width}", partial(linalg.sddmm, matrix, x), peers)

    def torch_scale(factors):
        rows = factors.repeat_interleave(raw_tensor.crow_indices().diff())
        return raw_tensor.values() * rows * factors.index_select(0, raw_tensor.col_indices())

    def scipy_scale(factors):
        return raw.data * np.repeat(factors, np.diff(raw.indptr)) * factors[raw.indices]

    factors, torch_factors = given.normal(n)
    peers = {"PyTorch": partial(torch_scale, torch_factors)}
    peers |= given.scipy(partial(scipy_scale, factors))
    yield Case("scale", lambda: linalg.scale(raw, factors, factors).data, peers)
    ones = torch.ones(n, device=given.device)
    peers = {"PyTorch": lambda: torch_scale((raw_tensor @ ones).rsqrt())}
    peers |= given.scipy(lambda: scipy_scale(raw.sum(axis=1) ** -0.5))
    yield Case("normalise", lambda: linalg.normalise(raw).data, peers)

    yield Case(
        "unit_rows", lambda: linalg.unit_rows(x), {"PyTorch": lambda: functional.normalize(t)}
    )
    peers = {"PyTorch": lambda: torch.linalg.eigh(t.T @ t / n)[0].flip(0)}
    yield Case("principal_axes", lambda: linalg.principal_axes(x)[0], peers)

    def torch_subspace():
        basis = t
        for _ in range(3):
            basis = torch.linalg.qr(tensor @ basis)[0]
        return (basis * basis).sum(dim=1)

    def subspace():
        basis = linalg.leading_subspace(partial(linalg.spmm, matrix), x)
        return given.backend.row_sums(basis * basis)

    yield Case("leading_subspace", subspace, {"PyTorch": torch_subspace})
    peers = {"PyTorch": lambda: torch.lobpcg(tensor, 20, tol=1e-4)[0]}
    peers |= given.scipy(
        lambda: eigsh(host, 20, v0=np.cos(np.arange(n), dtype="f4"), tol=1e-4)[0][::-1]
    )
    yield Case("leading_directions", lambda: linalg.leading_directions(matrix, 20)[0], peers, 1e-2)


def nn_cases(given: Inputs) -> Iterator[Case]:
    n, width, options = given.n, 96, {"backend": given.backend}
    (x, t), (d_y, d_t) = given.normal(n, width), given.normal(n, width)

    def layer_case(name, layer, formula):
        owned = {k: value for part in layer.parts() for k, value in part.parameters.items()}
        w = {k: given.both(given.backend.to_host(v))[1].requires_grad_() for k, v in owned.items()}

        def theirs():
            rows = t.detach().requires_grad_()
            return torch.autograd.grad(formula(rows, w), [rows, *w.values()], d_t)[0]

        return Case(name, lambda: layer.backward(d_y, layer.forward(x)[1]), {"PyTorch": theirs})

    def hidden(rows, w):
        return torch.addmm(w["bias1"], rows, w["weight1"]).relu()

    def attention(rows, w):
        q, k, v = ((rows @ w[name]).view(n, 6, -1).transpose(0, 1) for name in list(w)[:3])
        mixed = q.softmax(2) @ (k.softmax(1).transpose(1, 2) @ v)
        return mixed.transpose(0, 1).reshape(n, width) @ w["output"]

    def norm(rows, _):
        return functional.layer_norm(rows, (width,))

    yield layer_case(
        "Linear",
        nn.Linear(width, width, **options),
        lambda rows, w: torch.addmm(w["bias1"], rows, w["weight1"]),
    )
    yield layer_case(
        "MLP",
        nn.MLP([width, 192, width], **options),
        lambda rows, w: torch.addmm(w["bias2"], hidden(rows, w), w["weight2"]),
    )
    yield layer_case("LayerNorm", nn.LayerNorm(width, **options), norm)
    yield layer_case(
        "Residual of an MLP",
        nn.Residual(nn.MLP([width, 192, width], **options, output_bias=False), width),
        lambda rows, w: rows + torch.addmm(w["bias"], hidden(norm(rows, w), w), w["weight2"]),
    )
    yield layer_case("LinearAttention", nn.LinearAttention(width, 6, **options), attention)
    dropout = nn.Dropout(0.3)
    peers = {"PyTorch": lambda: functional.dropout(t, 0.3)}
    yield Case("Dropout", lambda: dropout.forward(x)[0], peers, None)

    def gradient(loss, at):
        at = at.detach().requires_grad_()
        return torch.autograd.grad(loss(at), at)[0]

    (logits, scores), (labels, classes) = given.normal(n, 10), given.both(np.arange(n) % 10)
    for ours, first in (
        (nn.label_loss, lambda s: s),
        (nn.bounded_label_loss, lambda s: s.softmax(1)),
    ):
        theirs = partial(
            gradient, lambda s, f=first: functional.cross_entropy(f(s), classes), scores
        )
        yield Case(ours.__name__, lambda f=ours: f(logits, labels)[1], {"PyTorch": theirs})

    # All pairs are too many for a large graph. Both sides then take the same sample of negatives.
    stride = 1 if n <= 10_000 else n // 200
    first = int(np.random.default_rng(0).integers(stride))
    ties = given.backend.csr(given.adjacency)
    i, j = (given.both(end.astype(np.int64))[1] for end in given.adjacency.nonzero())
    rows = torch.arange(n, device=given.device)
    others = rows[:, None] != rows[first::stride]

    def contrast(z):
        u = functional.normalize(z) * 2**0.5
        pulls = (u.index_select(0, i) * u.index_select(0, j)).sum(dim=1).exp()
        near = torch.zeros(n, device=given.device).index_add(0, i, pulls)
        return (((u @ u[first::stride].T).exp() * others).sum(dim=1).log() - near.log()).mean()

    ours = partial(nn.contrastive_loss, x, ties, 0.5, n // stride, random_state=0)
    yield Case("contrastive_loss", lambda: ours()[1], {"PyTorch": partial(gradient, contrast, t)})

    layer = nn.Layer({"w": (n, width)}, **options)
    layer.gradients["w"], t.grad = d_y, d_t
    peers = {"PyTorch": torch.optim.Adam([t], fused=True).step}
    yield Case("Adam", nn.Adam(layer).step, peers, None)


def flow_cases(given: Inputs) -> Iterator[Case]:
    import networkit as nk

    adjacency, seeds = given.adjacency.astype(float), range(5)
    ours, volume = flow.prepare(adjacency), adjacency.nnz / 20

    def convert():
        ends = (end.astype(np.uint64) for end in sp.triu(adjacency).nonzero())
        (graph := nk.Graph(given.n)).addEdges(tuple(ends))
        return graph

    theirs, degree = convert(), adjacency.sum(axis=1)
    yield Case("prepare", partial(flow.prepare, adjacency), {"networkit": convert}, None)

    def diffuse():
        solutions = (flow.Diffusion(ours).pour(seed, 2 * volume).solve() for seed in seeds)
        return [flow.sweep_cut(ours, solution.support) for solution in solutions]

    nibble = nk.scd.PageRankNibble(theirs, 0.05, 0.1 / volume)
    peers = {"networkit": lambda: [nibble.expandOneCommunity(seed) for seed in seeds]}
    yield Case("Diffusion and sweep_cut", diffuse, peers, None)

    # networkit's walk is lazy, so its teleport a is a plain walk's 2a / (1 + a).
    walker = partial(flow.PageRank, ours, teleport=0.1 / 1.05)
    peers = {
        "networkit": lambda: [
            nk.scd.ApproximatePageRank(theirs, 0.05, 0.1 / volume).run(seed) for seed in seeds
        ]
    }
    yield Case(
        "PageRank", lambda: [walker().pour(s, 1).solve(0.1 / volume) for s in seeds], peers, None
    )

    order = flow.Diffusion(ours).pour(0, 2 * volume).solve().support

    def scipy_sweep():
        inward = sp.tril(adjacency[order][:, order]).sum(axis=1)
        return (degree[order] - 2 * inward).cumsum() / degree[order].cumsum()

    yield Case(
        "sweep_cut", lambda: flow.sweep_cut(ours, order).conductances, {"SciPy": scipy_sweep}
    )


def measure(work: Callable, given: Inputs) -> tuple[object, float, float]:
    """Return the result of `work`, its median seconds, and the megabytes that it adds."""

    def finished():
        result = work()
        if given.device == "cuda":
            torch.cuda.synchronize()  # This waits for the whole device, and so for CuPy too.
        return result

    time.sleep(0.15)  # The other library's threads stop spinning.
    finished()
    release_memory()
    reset_peak()
    before, start = peak_megabytes(), time.perf_counter()
    result = finished()
    once, grown = time.perf_counter() - start, peak_megabytes() - before
    return (
        result,
        seconds(finished, min(int(_BUDGET / once), 200)) if once < _BUDGET else once,
        grown,
    )


def compare(case: Case, given: Inputs) -> bool:
    """Print a row of the table, and return whether the results agree."""
    result, own, own_memory = measure(case.ours, given)
    peers = {name: measure(work, given) for name, work in case.peers.items()}
    name, (expected, best, memory) = min(peers.items(), key=lambda pair: pair[1][1])
    agrees = True
    if case.tol is not None:
        expected = expected.cpu().numpy() if torch.is_tensor(expected) else expected
        result = result if isinstance(result, np.ndarray) else given.backend.to_host(result)
        agrees = bool(abs(result - expected).mean() <= case.tol * abs(expected).mean())
    shown = given.device == "cpu" and min(memory, own_memory) > _LEAST_MEGABYTES
    print(
        f"{case.name:26}{given.n:9,}{1e3 * own:11.3f} ms{best / own:7.2f}x {name:10}",
        f"memory {memory / own_memory:.1f}x" if shown else "",
        "DISAGREES" * (not agrees),
        flush=True,
    )
    return agrees


PARTS = {"linalg": linalg_cases, "nn": nn_cases, "flow": flow_cases}


def main(parts: list[str], sizes: list[int], backend: str, only: str = "") -> bool:
    """Print the table, and return whether all the results agree."""
    warnings.filterwarnings("ignore", "Sparse")  # PyTorch calls its CSR tensors a beta.
    agreed = []
    for n in sizes:
        given = Inputs(n, backend)
        for part in parts:
            agreed += [compare(case, given) for case in PARTS[part](given) if only in case.name]
    return all(agreed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--nodes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--backend", choices=["numpy", "cupy"], default="numpy")
    parser.add_argument("--only", default="", help="time only the cases whose names hold this")
    args = parser.parse_args()
    raise SystemExit(not main(args.parts or list(PARTS), args.nodes, args.backend, args.only))
