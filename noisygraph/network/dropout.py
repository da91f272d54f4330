"""Dropout masks that cost no random numbers during training."""

import numpy as np

from noisygraph.backends import Array, Backend

_SLACK = 2**16


class Dropout:
    """Each mask is a window, at a random offset, into one pool of zeros and 1 / (1 - rate).

    Drawing fresh masks would take longer than the matrix products. The offsets come from the
    host, so every backend sees the same masks. `size` is that of the largest mask.
    """

    def __init__(self, rate: float, size: int, backend: Backend, rng: np.random.Generator) -> None:
        self.scale, self.rng = float(np.float32(1 / (1 - rate))), rng
        kept = rng.random(size + _SLACK, np.float32) >= rate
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
