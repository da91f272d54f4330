"""Self-attention among all nodes, in time linear in their number."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from noisygraph.backends import Array, Backend
from noisygraph.backends.checks import check_count
from noisygraph.backends.memory import blocks
from noisygraph.nn.parameters import Layer, Saved


class LinearAttention(Layer):
    """Eq. 4 of the RNCGLN paper and its output map, for x of shape (n, w).

        q = softmax of x Wq over each head's channels      (n, w)
        k = softmax of x Wk over the nodes                 (n, w)
        y = q M,  with  M = heads(k'x Wv) Wo               (w, w)

    heads() keeps the diagonal blocks. Taking k'x first leaves Wv and Wo nothing of size n to
    multiply. The parameters are "query", "key", "value" and "output".

    All that a node learns of the others is the *summary* k'x, which is the first saved value. Given
    a stored `summary`, `forward` treats each row alone, as it would a new node.

    Examples
    --------
    >>> layer, x = LinearAttention(8, 2), np.random.default_rng(0).random((100, 8))
    >>> y, saved = layer.forward(x)
    >>> np.allclose(layer.forward(x[:1], summary=saved[0])[0], y[:1])
    True
    """

    def __init__(
        self,
        width: int,
        n_heads: int,
        random_state: Any = 0,
        dtype: Any = np.float32,
        backend: str | Backend = "numpy",
    ) -> None:
        if check_count(width, "width") % check_count(n_heads, "n_heads"):
            raise ValueError(f"width, {width}, must be a multiple of n_heads, {n_heads}")
        shapes = dict.fromkeys(["query", "key", "value", "output"], (width, width))
        super().__init__(shapes, random_state, dtype, backend)
        self.width, self._by_head = width, (-1, width // n_heads)
        head = np.arange(width) // (width // n_heads)
        self._heads = self.backend.asarray(head[:, None] == head, self.dtype)

    def forward(self, x: Any, summary: Any = None) -> tuple[Array, Saved]:
        backend, w, x = self.backend, self.parameters, self.rows(x, "x", None, self.width)
        q = backend.xp.empty_like(x)
        for part in self._blocks(x):
            backend.xp.matmul(x[part], w["query"], out=q[part])
            backend.softmax(q[part].reshape(self._by_head))
        keys = total = None
        if summary is not None:
            summary = self.rows(summary, "summary", self.width, self.width)
        elif not len(x):
            raise ValueError("x has no rows, so there is nothing to attend to")
        else:
            keys = x @ w["key"]  # These stay k times `total`, which saves a pass over them.
            total = backend.exp_columns(keys)[:, None]
            summary = (keys.T @ x) / total
        context = (summary @ w["value"]) * self._heads
        mix = context @ w["output"]
        return q @ mix, (summary, x, q, keys, total, context, mix)

    def backward(self, d_y: Any, saved: Saved) -> Array:
        summary, x, q, keys, total, context, mix = saved
        if keys is None:
            raise ValueError("a forward pass with a given summary has no backward pass")
        backend, w, d_w = self.backend, self.parameters, self.gradients
        matmul = backend.xp.matmul
        d_y = self.rows(d_y, "d_y", *x.shape)
        d_mix = q.T @ d_y
        matmul(context.T, d_mix, out=d_w["output"])
        d_context = (d_mix @ w["output"].T) * self._heads
        matmul(summary.T, d_context, out=d_w["value"])
        d_summary = (d_context @ w["value"].T) / total
        # The softmax over nodes needs sum_i k_ic d_k_ic, which is <summary_c, d_summary_c>.
        along = (summary * d_summary).sum(axis=1)

        d_x = backend.xp.empty_like(x)
        d_w["query"][...] = d_w["key"][...] = 0
        for part in self._blocks(x):
            d_q, d_keys = d_y[part] @ mix.T, x[part] @ d_summary.T
            backend.softmax_backward(d_q.reshape(self._by_head), q[part].reshape(self._by_head))
            backend.exp_columns_backward(d_keys, keys[part], along)
            d_w["query"] += x[part].T @ d_q
            d_w["key"] += x[part].T @ d_keys
            d_rows = matmul(keys[part], d_summary, out=d_x[part])
            d_rows += d_q @ w["query"].T
            d_rows += d_keys @ w["key"].T
        return d_x

    def _blocks(self, x: Array) -> Iterator[slice]:
        return blocks(len(x), self.width, self.backend.block_size)
