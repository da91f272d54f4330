"""All trainable numbers in one flat vector, and Adam, which updates it in one pass."""

import math
from collections.abc import Mapping

import numpy as np

from noisygraph.backends import Array, Backend
from noisygraph.backends.base import ADAM_DECAYS

Shapes = Mapping[str, tuple[int, ...]]


class Parameters:
    """`value[name]` and `gradient[name]` are views into `values` and `gradients`."""

    def __init__(self, shapes: Shapes, values: np.ndarray, backend: Backend) -> None:
        self.values = backend.to_device(values.copy())
        self.gradients = backend.xp.zeros_like(self.values)
        self.value, self.gradient = _views(self.values, shapes), _views(self.gradients, shapes)


def initial_values(shapes: Shapes, rng: np.random.Generator) -> np.ndarray:
    """Draw each matrix uniformly within 1 / sqrt(inputs), and set each bias to zero."""
    parts = [
        rng.uniform(-1, 1, math.prod(shape)) * (len(shape) == 2) / math.sqrt(shape[0])
        for shape in shapes.values()
    ]
    return np.concatenate(parts).astype(np.float32)


class Adam:
    """Adam (Kingma and Ba 2015), with weight decay added to the gradient."""

    def __init__(self, parameters: Parameters, rate: float, decay: float, backend: Backend) -> None:
        self.parameters, self.rate, self.decay, self.backend = parameters, rate, decay, backend
        self.mean = backend.xp.zeros_like(parameters.values)
        self.square = backend.xp.zeros_like(parameters.values)
        self.n_steps = 0

    def step(self) -> None:
        self.n_steps += 1
        # Both bias corrections fold into the rate and epsilon.
        first, second = (1 - decay**self.n_steps for decay in ADAM_DECAYS)
        rate, eps = self.rate * math.sqrt(second) / first, 1e-8 * math.sqrt(second)
        x, d_x = self.parameters.values, self.parameters.gradients
        self.backend.adam(x, d_x, self.mean, self.square, rate, self.decay, eps)


def _views(flat: Array, shapes: Shapes) -> dict[str, Array]:
    views, start = {}, 0
    for name, shape in shapes.items():
        views[name] = flat[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return views
