"""Trainable numbers: how a layer holds them, one vector for a whole model, and Adam."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from noisygraph.backends import Array, Backend, get_backend
from noisygraph.backends.base import ADAM_DECAYS
from noisygraph.backends.checks import check_number

Saved: TypeAlias = tuple[Any, ...]


class Layer:
    """The base of every layer. A subclass adds `forward(x)` and `backward(d_y, saved)`.

    Each matrix starts uniform within 1 / sqrt(its rows), and each vector at zero.

    Parameters
    ----------
    shapes : mapping from names to shapes
    random_state : int, Generator or None
        Give the layers of a model one Generator, or else equal seeds give equal matrices.
    dtype : numpy.float32 or numpy.float64
        Inputs are converted to it.
    backend : "numpy" or "cupy"

    Attributes
    ----------
    parameters, gradients : dict of arrays
        By name. Each `backward` overwrites the gradients.
    """

    forward: Callable[..., tuple[Array, Saved]]
    backward: Callable[..., Array]

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        random_state: Any = 0,
        dtype: Any = np.float32,
        backend: str | Backend = "numpy",
    ) -> None:
        self.backend, self.dtype = get_backend(backend), np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {self.dtype}")
        rng = np.random.default_rng(random_state)
        self.parameters: dict[str, Array] = {}
        self.gradients: dict[str, Array] = {}
        for name, shape in shapes.items():
            values = rng.uniform(-1, 1, shape) / math.sqrt(shape[0]) * (len(shape) > 1)
            self.parameters[name] = self.backend.to_device(values.astype(self.dtype))
            self.gradients[name] = self.backend.xp.zeros(shape, self.dtype)

    def parts(self) -> Iterator["Layer"]:
        """Yield the layers inside this one, and itself."""
        yield self

    def rows(self, x: Any, name: str, n_rows: int | None, width: int) -> Array:
        """Return an argument as a matrix like the parameters, if it has this shape."""
        x = self.backend.matrix(x, name, self.dtype)
        if x.shape[1] != width or n_rows not in (None, len(x)):
            wanted = f"{width} columns" if n_rows is None else f"the shape {n_rows, width}"
            raise ValueError(f"{name} has the shape {x.shape}; this layer needs {wanted}")
        return x


def each_parameter(layers: Layer | Iterable[Layer]) -> list[tuple[Layer, str]]:
    """Return the layer and the name of every parameter, once each."""
    outer = [layers] if isinstance(layers, Layer) else layers
    parts = dict.fromkeys(part for layer in outer for part in layer.parts())
    return [(part, name) for part in parts for name in part.parameters]


class Flat(Layer):
    """All the parameters of some layers as one vector, called "all". Theirs become views of it.

    Adam then takes one pass, or one launch on a GPU, and saving a model is copying one array.

    Examples
    --------
    >>> from noisygraph.nn import Linear
    >>> layer = Linear(2, 1)
    >>> Flat([layer]).parameters["all"][:] = [1, 2, 3]
    >>> layer.forward([[10, 100]])[0]
    array([[213.]], dtype=float32)
    """

    def __init__(self, layers: Layer | Iterable[Layer]) -> None:
        places = each_parameter(layers)
        if len({(layer.dtype, layer.backend.name) for layer, _ in places}) != 1:
            raise ValueError("the layers must have parameters, all of one dtype and on one backend")
        super().__init__({}, 0, places[0][0].dtype, places[0][0].backend)
        xp, start = self.backend.xp, 0
        values = xp.concatenate([layer.parameters[name].ravel() for layer, name in places])
        self.parameters["all"], self.gradients["all"] = values, xp.zeros_like(values)
        for layer, name in places:
            shape = layer.parameters[name].shape
            part = slice(start, start := start + math.prod(shape))
            layer.parameters[name] = values[part].reshape(shape)
            layer.gradients[name] = self.gradients["all"][part].reshape(shape)


class Adam:
    """Adam (Kingma and Ba 2015), with weight decay added to the gradient.

    Examples
    --------
    >>> from noisygraph.nn import Linear
    >>> layer = Linear(1, 1)
    >>> adam, x = Adam(layer, learning_rate=0.1), np.array([[0.0], [1.0]])
    >>> for _ in range(300):
    ...     y, saved = layer.forward(x)
    ...     _ = layer.backward(y - (2 * x + 1), saved)
    ...     adam.step()
    >>> layer.forward([[10.0]])[0].round()
    array([[21.]], dtype=float32)
    """

    def __init__(
        self,
        layers: Layer | Iterable[Layer],
        learning_rate: float = 1e-3,
        weight_decay: float = 0.0,
    ) -> None:
        self.learning_rate = check_number(learning_rate, "learning_rate")
        self.weight_decay, self.n_steps = check_number(weight_decay, "weight_decay"), 0
        self._moments = {
            (layer, name): layer.backend.xp.zeros((2, layer.parameters[name].size), layer.dtype)
            for layer, name in each_parameter(layers)
        }

    def step(self) -> None:
        """Update every parameter in place, from its gradient."""
        self.n_steps += 1
        # Both bias corrections fold into the rate and epsilon.
        first, second = (1 - decay**self.n_steps for decay in ADAM_DECAYS)
        rate = self.learning_rate * math.sqrt(second) / first
        eps = 1e-8 * math.sqrt(second)
        for (layer, name), moments in self._moments.items():
            # These are the same arrays, unless the caller has put others in their place.
            x = layer.parameters[name] = layer.backend.asarray(layer.parameters[name], layer.dtype)
            d_x = layer.backend.asarray(layer.gradients[name], layer.dtype)
            if not x.size == d_x.size == moments.shape[1]:
                raise ValueError(f"the parameter {name!r} or its gradient has changed its size")
            flat = x.reshape(-1), d_x.reshape(-1), moments[0], moments[1]
            layer.backend.adam(*flat, rate, self.weight_decay, eps)
