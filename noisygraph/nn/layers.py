"""The plain layers. `Layer` describes the last three arguments of each. Rows are nodes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from noisygraph import linalg
from noisygraph.backends import Array, Backend, backend_of
from noisygraph.backends.checks import check_count, check_number, is_sparse
from noisygraph.linalg.products import as_type
from noisygraph.nn.parameters import Layer, Saved

_MASK_OFFSETS = 2**16  # Far more than the steps of a fit, so a mask seldom comes twice.


class Dropout:
    """Zeroes the share `rate` of its input, and scales up the rest. Use it only while training.

    Drawing fresh masks would take longer than the matrix products. So each mask is a window, at a
    random offset, into one pool. All draws come from the host, and are the same on every backend.

    Parameters
    ----------
    size : int, optional
        That of the largest mask, if it is known. Otherwise the pool grows as needed.

    Examples
    --------
    >>> y, saved = Dropout(0.5).forward(np.ones((100, 100)))
    >>> np.unique(y), round(float(y.mean()), 1)
    (array([0., 2.]), 1.0)
    """

    def __init__(self, rate: float, random_state: Any = 0, size: int = 0) -> None:
        self.rate = check_number(rate, "rate", 0, 0.99)
        self._rng = np.random.default_rng(random_state)
        self.scale = float(np.float32(1 / (1 - rate)))
        self._draw(size)

    def forward(self, x: Any, *, backend: str | Backend | None = None) -> tuple[Array, Saved]:
        device = backend_of(x, backend=backend)
        x = device.matrix(x, "x")
        mask = self.mask(x, device)
        return x * mask, (mask, device)

    def backward(self, d_y: Any, saved: Saved) -> Array:
        mask, device = saved
        return device.matrix(d_y, "d_y", mask.dtype) * mask

    def mask(self, like: Array, backend: Backend) -> Array:
        """Return the next mask, of zeros and `scale`. It must not be written to."""
        if like.size > len(self._kept) - _MASK_OFFSETS:
            self._draw(like.size)
        if (key := (backend.name, like.dtype)) not in self._pools:
            self._pools[key] = backend.to_device(self._kept * like.dtype.type(self.scale))
        start = int(self._rng.integers(len(self._kept) - like.size))
        return self._pools[key][start : start + like.size].reshape(like.shape)

    def _draw(self, size: int) -> None:
        self._kept = self._rng.random(size + _MASK_OFFSETS, np.float32) >= self.rate
        self._pools: dict[tuple[str, Any], Array] = {}


def _mask(dropout: Dropout | None, like: Array, backend: Backend) -> Array:
    return backend.xp.ones_like(like) if dropout is None else dropout.mask(like, backend)


class MLP(Layer):
    """Linear maps, with a ReLU between each two: h = dropout(relu(h W + b)) up to the last.

    The parameters are "weight1", "bias1", "weight2" and so on. The input may be sparse.

    Parameters
    ----------
    widths : sequence of int
        Of the input, of each hidden layer, and of the output.
    output_bias : bool
        Whether the last map has a bias.

    Examples
    --------
    >>> mlp = MLP([5, 16, 3])
    >>> y, saved = mlp.forward(np.ones((10, 5)))
    >>> y.shape, mlp.backward(np.ones((10, 3)), saved).shape, mlp.gradients["weight2"].shape
    ((10, 3), (10, 5), (16, 3))
    """

    def __init__(
        self,
        widths: Sequence[int],
        random_state: Any = 0,
        dtype: Any = np.float32,
        backend: str | Backend = "numpy",
        *,
        output_bias: bool = True,
    ) -> None:
        if np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(f"widths must list the input's and each layer's, not be {widths!r}")
        self.widths = [check_count(width, "each width") for width in widths]
        shapes: dict[str, tuple[int, ...]] = {}
        for k, shape in enumerate(pairwise(self.widths), 1):
            shapes[f"weight{k}"] = shape
            if output_bias or k < len(widths) - 1:
                shapes[f"bias{k}"] = shape[1:]
        super().__init__(shapes, random_state, dtype, backend)

    def forward(self, x: Any, dropout: Dropout | None = None) -> tuple[Array, Saved]:
        backend, w, last = self.backend, self.parameters, len(self.widths) - 1
        if sparse := is_sparse(x):
            x = as_type(backend.csr(x), self.dtype)
            if x.shape[1] != self.widths[0]:
                raise ValueError(
                    f"x has the shape {x.shape}; this layer needs {self.widths[0]} columns"
                )
            h = linalg.spmm(x, w["weight1"], backend=backend)
        else:
            x = self.rows(x, "x", None, self.widths[0])
            h = x @ w["weight1"]
        inputs = [x]
        for k in range(1, last):
            inputs.append(backend.activate(h, w[f"bias{k}"], _mask(dropout, h, backend)))
            h = inputs[-1] @ w[f"weight{k + 1}"]
        if f"bias{last}" in w:
            h += w[f"bias{last}"]
        return h, (inputs, sparse, 1.0 if dropout is None else dropout.scale)

    def backward(self, d_y: Any, saved: Saved, input_gradient: bool = True) -> Array:
        """Return d_x, or None if x was sparse. A model's first layer need not ask for it."""
        (inputs, sparse, scale), backend = saved, self.backend
        w, d_w, last = self.parameters, self.gradients, len(inputs)
        d_h = self.rows(d_y, "d_y", inputs[0].shape[0], self.widths[-1])
        if f"bias{last}" in w:
            d_w[f"bias{last}"][...] = backend.column_sums(d_h)
        for k in range(last, 1, -1):
            a = inputs[k - 1]
            backend.xp.matmul(a.T, d_h, out=d_w[f"weight{k}"])
            d_h = backend.activate_backward(d_h @ w[f"weight{k}"].T, a, scale, d_w[f"bias{k - 1}"])
        if sparse:
            d_w["weight1"][...] = 0
            backend.add_transposed_spmm(inputs[0], d_h, d_w["weight1"])
            return None
        backend.xp.matmul(inputs[0].T, d_h, out=d_w["weight1"])
        return d_h @ w["weight1"].T if input_gradient else None


class Linear(MLP):
    """y = x W + b: an `MLP` with no hidden layer.

    Examples
    --------
    >>> Linear(5, 3).forward(np.zeros((1, 5)))[0]
    array([[0., 0., 0.]], dtype=float32)
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        random_state: Any = 0,
        dtype: Any = np.float32,
        backend: str | Backend = "numpy",
    ) -> None:
        super().__init__([n_inputs, n_outputs], random_state, dtype, backend)


class LayerNorm(Layer):
    """y = (x - mean) / sqrt(variance + 1e-5) in each row. A linear map after it supplies the gain.

    Examples
    --------
    >>> LayerNorm(2).forward([[1, 5]])[0].round(3)
    array([[-1.,  1.]], dtype=float32)
    """

    def __init__(
        self, width: int, dtype: Any = np.float32, backend: str | Backend = "numpy"
    ) -> None:
        self.width = check_count(width, "width")
        super().__init__({}, 0, dtype, backend)

    def forward(self, x: Any) -> tuple[Array, Saved]:
        y, r = self.backend.layer_norm(self.rows(x, "x", None, self.width))
        return y, (y, r)

    def backward(self, d_y: Any, saved: Saved) -> Array:
        y, r = saved
        d_x = self.backend.xp.zeros_like(y)
        self.backend.layer_norm_backward(self.rows(d_y, "d_y", *y.shape), y, r, d_x)
        return d_x


class Residual(Layer):
    """Half of a transformer's block: y = x + dropout(branch(LN(x)) + b).

    Parameters
    ----------
    branch : Layer
        Its input and its output have `width` columns. It needs no bias of its own at the end.

    Examples
    --------
    >>> block = Residual(MLP([4, 16, 4], output_bias=False), 4)
    >>> y, saved = block.forward(np.ones((10, 4)), Dropout(0.1))
    >>> block.backward(np.ones((10, 4)), saved).shape
    (10, 4)
    """

    def __init__(self, branch: Layer, width: int, random_state: Any = 0) -> None:
        self.branch, self.width = branch, check_count(width, "width")
        super().__init__({"bias": (width,)}, random_state, branch.dtype, branch.backend)

    def parts(self) -> Iterator[Layer]:
        yield from self.branch.parts()
        yield self

    def forward(
        self, x: Any, dropout: Dropout | None = None, /, **options: Any
    ) -> tuple[Array, Saved]:
        """`options` go to the branch's `forward`. An `MLP`'s own dropout is one of them."""
        backend, x = self.backend, self.rows(x, "x", None, self.width)
        h, r = backend.layer_norm(x)
        output, inside = self.branch.forward(h, **options)
        output = self.rows(output, "the branch's output", *x.shape)
        mask = _mask(dropout, x, backend)
        return backend.add_branch(output, self.parameters["bias"], mask, x), (inside, h, r, mask)

    def backward(self, d_y: Any, saved: Saved) -> Array:
        inside, h, r, mask = saved
        d_x = self.rows(d_y, "d_y", *h.shape).copy()
        d_output = self.backend.add_branch_backward(d_x, mask, self.gradients["bias"])
        self.backend.layer_norm_backward(self.branch.backward(d_output, inside), h, r, d_x)
        return d_x
