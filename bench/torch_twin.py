"""The library's training step beside the same model, with the same algebra, in eager PyTorch."""

import numpy as np
import torch
from torch.nn import functional

import noisygraph as ng
from bench.measure import seconds
from noisygraph.backends import Backend
from noisygraph.data.labels import indicators
from noisygraph.data.weights import relative_weights
from noisygraph.estimators.network.neighbourhoods import ties_kept
from noisygraph.estimators.network.training import Trainer, backpropagate
from noisygraph.linalg.neighbours import multi_hop
from noisygraph.nn import label_loss


def make_trainer(model: ng.RNCGLN, n_nodes: int, n_inputs: int, backend: Backend) -> Trainer:
    """Return a full-batch trainer with the hyperparameters of `model`, on a block model."""
    data = ng.generators.block_model(n_nodes, 7, n_features=n_inputs, random_state=0)
    hyper = model.set_params(batch_size=n_nodes).checked()
    x, rng = backend.to_device(data.features), np.random.default_rng(0)
    near = multi_hop(relative_weights(data.graph), hyper.n_hops, ties_kept(hyper.n_hops))
    return Trainer(x, indicators(data.labels, 7), near, label_loss, hyper, backend, rng)


class Twin:
    """Starts from a trainer's parameters and batch. Autograd supplies the gradients."""

    def __init__(self, trainer: Trainer, device: str) -> None:
        def tensor(array):
            return torch.tensor(trainer.backend.to_host(array), device=device)

        self.hyper = s = trainer.hyper
        batch, near, network = trainer.batches.draw(trainer.rng), trainer.multi_hop, trainer.network
        layers = {"encoder": network.encoder}
        for k, block in enumerate(network.blocks):
            layers[f"{'feed' if k % 2 else 'attention'}{k // 2}"] = block
        self.w = {
            f"{prefix}.{name}": tensor(value).requires_grad_()
            for prefix, layer in (layers | {"classifier": network.classifier}).items()
            for part in layer.parts()
            for name, value in part.parameters.items()
        }
        self.x, self.targets, self.weights = map(tensor, (batch.x, batch.targets, batch.weights))
        self.ties, self.table = (torch.tensor(x, device=device) for x in (near.ties, near.table))
        head = torch.arange(s.width, device=device) // (s.width // s.n_heads)
        self.heads = (head[:, None] == head).float()
        stride = max(1, len(self.x) // s.n_negatives)
        self.negatives = slice(np.random.default_rng(0).integers(stride), None, stride)
        rows = torch.arange(len(self.x), device=device)
        self.others = (rows[:, None] != rows[self.negatives]).float()
        self.others *= (len(rows) - 1) / self.others.sum(dim=1, keepdim=True)
        options = {"lr": s.learning_rate, "weight_decay": s.weight_decay, "fused": True}
        self.adam = torch.optim.Adam(self.w.values(), **options)

    def loss(self, dropout: float) -> torch.Tensor:
        s, w = self.hyper, self.w

        def norm(x):
            return functional.layer_norm(x, (s.width,))

        def drop(x):
            return functional.dropout(x, dropout)

        z = norm(torch.addmm(w["encoder.bias1"], self.x, w["encoder.weight1"]))
        x = drop(z)
        for k in range(s.n_blocks):
            h, name = norm(x), f"attention{k}."
            q = (h @ w[name + "query"]).view(len(h), s.n_heads, -1).softmax(dim=2).view_as(h)
            summary = (h @ w[name + "key"]).softmax(dim=0).T @ h
            mix = (summary @ w[name + "value"] * self.heads) @ w[name + "output"]
            x = x + drop(torch.addmm(w[name + "bias"], q, mix))
            a = drop(torch.addmm(w[f"feed{k}.bias1"], norm(x), w[f"feed{k}.weight1"]).relu())
            x = x + drop(torch.addmm(w[f"feed{k}.bias"], a, w[f"feed{k}.weight2"]))
        logits = torch.addmm(w["classifier.bias1"], norm(x), w["classifier.weight1"])
        u = z / (s.width * s.temperature) ** 0.5
        near = torch.bmm(functional.embedding(self.table, u), u[:, :, None])[:, :, 0]
        numerator = (near.exp() * self.ties).sum(dim=1) + 1e-30
        denominator = ((u @ u[self.negatives].T).exp() * self.others).sum(dim=1)
        graph = (self.weights * (denominator.log() - numerator.log())).sum()
        return functional.cross_entropy(logits, self.targets, reduction="sum") + s.alpha * graph

    def step(self) -> torch.Tensor:
        self.adam.zero_grad()
        (loss := self.loss(self.hyper.dropout)).backward()
        self.adam.step()
        return loss


def compare_steps(trainer: Trainer, device: str, n_steps: int = 10) -> dict[str, float]:
    """Return each side's seconds a step, and the gradients' largest relative gap."""
    twin, backend, s = Twin(trainer, device), trainer.backend, trainer.hyper
    batch = trainer.batches.draw(trainer.rng)
    backpropagate(trainer.network, batch, None, label_loss, s, np.random.default_rng(0))
    twin.loss(dropout=0).backward()
    ours = backend.to_host(trainer.network.flat.gradients["all"])
    theirs = torch.cat([value.grad.ravel() for value in twin.w.values()]).cpu().numpy()
    result = {"gap": float(abs(ours - theirs).max() / abs(theirs).max())}
    # Reading the last loss waits for the device.
    sides = {
        "noisygraph": lambda: backend.to_host([trainer.step() for _ in range(n_steps)][-1]),
        "torch": lambda: [twin.step() for _ in range(n_steps)][-1].item(),
    }
    for name, work in sides.items():
        work()
        result[name] = seconds(work) / n_steps
    return result
