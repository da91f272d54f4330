"""The layers. Each `forward` returns its output and what `backward` needs.

`backward` overwrites the gradients of the layer's own parameters. Shapes: n nodes, width w.
"""

from typing import Any

import numpy as np

from noisygraph.backends import Array, Backend, Sparse
from noisygraph.network.parameters import Parameters

Saved = tuple[Any, ...]
Inputs = Array | tuple[Sparse, Sparse]  # a dense matrix, or a sparse one and its transpose

_MASK_OFFSETS = 2**16  # Far more than the steps of a fit, so a mask seldom comes twice.


class Dropout:
    """Each mask is a window, at a random offset, into one pool of zeros and 1 / (1 - rate).

    Drawing fresh masks would take longer than the matrix products. The offsets come from the
    host, so every backend sees the same masks. `size` is that of the largest mask.
    """

    def __init__(self, rate: float, size: int, backend: Backend, rng: np.random.Generator) -> None:
        self.scale, self.rng = float(np.float32(1 / (1 - rate))), rng
        kept = rng.random(size + _MASK_OFFSETS, np.float32) >= rate
        self.pool = backend.to_device(kept * np.float32(self.scale))

    def mask(self, shape: tuple[int, int]) -> Array:
        start = int(self.rng.integers(len(self.pool) - shape[0] * shape[1]))
        return self.pool[start : start + shape[0] * shape[1]].reshape(shape)


class NoDropout:
    """Masks of ones, for prediction."""

    scale = 1.0

    def __init__(self, backend: Backend, dtype: np.dtype) -> None:
        self.xp, self.dtype = backend.xp, dtype

    def mask(self, shape: tuple[int, int]) -> Array:
        return self.xp.ones(shape, self.dtype)


Masks = Dropout | NoDropout


class Layer:
    """Gives a layer its own parameters and their gradients, without the prefix of their names."""

    def __init__(self, prefix: str, parameters: Parameters, backend: Backend) -> None:
        names = {
            name.removeprefix(prefix): name for name in parameters.value if name.startswith(prefix)
        }
        self.w = {short: parameters.value[name] for short, name in names.items()}
        self.d_w = {short: parameters.gradient[name] for short, name in names.items()}
        self.backend, self.xp = backend, backend.xp


class Encoder(Layer):
    """Eq. 6 before its dropout: z = LN(x W + b). Every row of z has length sqrt(w)."""

    def forward(self, x: Inputs) -> tuple[Array, Saved]:
        weight = self.w["weight"]
        h = self.backend.spmm(x[0], weight) if isinstance(x, tuple) else x @ weight
        h += self.w["bias"]
        z, r = self.backend.layer_norm(h)
        return z, (x, z, r)

    def backward(self, d_z: Array, saved: Saved) -> None:
        x, z, r = saved
        d_h = self.xp.zeros_like(z)
        self.backend.layer_norm_backward(d_z, z, r, d_h)
        self.d_w["bias"][...] = self.backend.column_sums(d_h)
        if isinstance(x, tuple):
            self.d_w["weight"][...] = self.backend.spmm(x[1], d_h)
        else:
            self.xp.matmul(x.T, d_h, out=self.d_w["weight"])


class Attention(Layer):
    """Eq. 4 with its residual: y = x + dropout(q M + b), where h = LN(x).

        q = softmax of h Wq over each head's channels      (n, w)
        k = softmax of h Wk over the nodes                 (n, w)
        M = heads(k' h Wv) Wc                              (w, w)

    heads() keeps the diagonal blocks. Taking k'h first leaves Wv and Wc nothing of size n to
    multiply. All that a node learns of the others is the `summary` k'h, which can be stored.
    """

    def __init__(self, prefix: str, parameters: Parameters, backend: Backend, n_heads: int) -> None:
        super().__init__(prefix, parameters, backend)
        width = len(self.w["bias"])
        self.channels = width // n_heads
        head = np.arange(width) // self.channels
        self.heads = backend.to_device((head[:, None] == head).astype(self.w["bias"].dtype))

    def forward(self, x: Array, masks: Masks, summary: Array = None) -> tuple[Array, Saved]:
        backend, w = self.backend, self.w
        h, r = backend.layer_norm(x)
        q = backend.softmax((h @ w["query"]).reshape(-1, self.channels)).reshape(x.shape)
        keys = total = None
        if summary is None:
            keys = h @ w["key"]  # These stay k times `total`, which saves a pass over them.
            total = backend.exp_columns(keys)[:, None]
            summary = (keys.T @ h) / total
        context = (summary @ w["value"]) * self.heads
        mix, mask = context @ w["output"], masks.mask(x.shape)
        y = backend.add_branch(q @ mix, w["bias"], mask, x)
        return y, (summary, h, r, q, keys, total, context, mix, mask)

    def backward(self, d_y: Array, saved: Saved) -> None:
        """Turn d_y into d_x, in place."""
        summary, h, r, q, keys, total, context, mix, mask = saved
        backend, w, d_w, matmul = self.backend, self.w, self.d_w, self.xp.matmul
        d_out = backend.add_branch_backward(d_y, mask, d_w["bias"])
        d_mix = q.T @ d_out
        matmul(context.T, d_mix, out=d_w["output"])
        d_context = (d_mix @ w["output"].T) * self.heads
        matmul(summary.T, d_context, out=d_w["value"])
        d_summary = (d_context @ w["value"].T) / total

        by_head = -1, self.channels
        d_q = backend.softmax_backward((d_out @ mix.T).reshape(by_head), q.reshape(by_head))
        d_q = d_q.reshape(h.shape)
        # The softmax over nodes needs sum_i k_ic d_k_ic, which is <summary_c, d_summary_c>.
        d_keys = h @ d_summary.T
        backend.exp_columns_backward(d_keys, keys, (summary * d_summary).sum(axis=1))
        matmul(h.T, d_q, out=d_w["query"])
        matmul(h.T, d_keys, out=d_w["key"])

        d_h = keys @ d_summary
        backend.add_product(d_q, w["query"].T, d_h)
        backend.add_product(d_keys, w["key"].T, d_h)
        backend.layer_norm_backward(d_h, h, r, d_y)


class FeedForward(Layer):
    """Eq. 5: y = x + dropout(dropout(relu(LN(x) W1 + b1)) W2 + b2)."""

    def forward(self, x: Array, masks: Masks) -> tuple[Array, Saved]:
        backend, w = self.backend, self.w
        h, r = backend.layer_norm(x)
        hidden = h @ w["weight1"]
        a, mask = (
            backend.activate(hidden, w["bias1"], masks.mask(hidden.shape)),
            masks.mask(x.shape),
        )
        y = backend.add_branch(a @ w["weight2"], w["bias2"], mask, x)
        return y, (h, r, a, mask, masks.scale)

    def backward(self, d_y: Array, saved: Saved) -> None:
        """Turn d_y into d_x, in place."""
        h, r, a, mask, scale = saved
        backend, w, d_w = self.backend, self.w, self.d_w
        d_out = backend.add_branch_backward(d_y, mask, d_w["bias2"])
        self.xp.matmul(a.T, d_out, out=d_w["weight2"])
        d_hidden = backend.activate_backward(d_out @ w["weight2"].T, a, scale, d_w["bias1"])
        self.xp.matmul(h.T, d_hidden, out=d_w["weight1"])
        backend.layer_norm_backward(d_hidden @ w["weight1"].T, h, r, d_y)


class Classifier(Layer):
    """logits = LN(x) W + b."""

    def forward(self, x: Array) -> tuple[Array, Saved]:
        h, r = self.backend.layer_norm(x)
        logits = h @ self.w["weight"]
        logits += self.w["bias"]
        return logits, (h, r)

    def backward(self, d_logits: Array, saved: Saved) -> Array:
        """Return a new d_x."""
        h, r = saved
        self.xp.matmul(h.T, d_logits, out=self.d_w["weight"])
        self.d_w["bias"][...] = self.backend.column_sums(d_logits)
        d_x = self.xp.zeros_like(h)
        self.backend.layer_norm_backward(d_logits @ self.w["weight"].T, h, r, d_x)
        return d_x
