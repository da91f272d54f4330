"""Checking a gradient that was derived by hand against central differences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from noisygraph.backends import Backend, backend_of
from noisygraph.nn.parameters import Layer, each_parameter

_STEP = 1e-6  # In float64, this leaves an error near 1e-10 of the loss.
_ROUNDING = 1e-8  # of the loss: what an estimate may be off by, even where the gradient is 0


def check_gradient(
    loss: Callable[[], Any],
    x: Any,
    d_x: Any,
    tol: float = 1e-5,
    *,
    name: str = "x",
    backend: str | Backend | None = None,
) -> None:
    """Raise AssertionError unless `d_x` is the gradient of `loss()` with respect to x.

    Each entry of x is nudged in place and then restored, so keep x small. The loss must read that
    same array, and draw the same random numbers each time.

    Parameters
    ----------
    x : C-ordered array of float64
    tol : float
        The error allowed, as a share of the gradient's largest entry.

    Examples
    --------
    >>> x = np.array([1.0, 2.0])
    >>> check_gradient(lambda: (x**3).sum(), x, 3 * x**2)
    >>> check_gradient(lambda: (x**3).sum(), x, 3 * x)
    Traceback (most recent call last):
    AssertionError: the gradient of x[1] is given as 6, but central differences find 12
    """
    device = backend_of(x, backend=backend)
    if device.asarray(x) is not x or x.dtype != np.float64:
        raise TypeError(f"{name} must be a C-ordered float64 array, which can be nudged in place")
    given = device.to_host(device.asarray(d_x)).copy()  # The loss may overwrite it.
    if given.shape != x.shape:
        raise AssertionError(f"{name} has the shape {x.shape}, but its gradient {given.shape}")
    flat, found = x.reshape(-1), np.empty(x.size)
    for k, value in enumerate(device.to_host(flat).tolist()):
        step, ends = _STEP * max(abs(value), 1), []
        try:
            for nudged in value + step, value - step:
                flat[k : k + 1] = nudged
                ends.append(float(loss()))
        finally:
            flat[k : k + 1] = value
        found[k] = (ends[0] - ends[1]) / (2 * step)
    errors = abs(given.ravel() - found)
    if not errors.max() <= tol * abs(found).max() + _ROUNDING * abs(float(loss())):
        worst = errors.argmax()
        place = ", ".join(map(str, np.unravel_index(worst, x.shape)))
        raise AssertionError(
            f"the gradient of {name}[{place}] is given as {given.flat[worst]:g}, but central "
            f"differences find {found[worst]:g}"
        )


def check_layer(layer: Layer, x: Any, tol: float = 1e-5) -> None:
    """Run `check_gradient` on a float64 layer's input and on each of its parameters.

    Examples
    --------
    >>> from noisygraph.nn import LinearAttention
    >>> x = np.random.default_rng(0).standard_normal((5, 4))
    >>> check_layer(LinearAttention(4, 2, dtype=np.float64), x)
    """
    if layer.dtype != np.float64:
        raise TypeError("central differences need a layer that was made with dtype=np.float64")
    device = layer.backend
    x = device.asarray(x, np.float64).copy()
    y, saved = layer.forward(x)
    probe = device.to_device(np.random.default_rng(0).standard_normal(y.shape))
    checks = [("x", x, layer.backward(probe.copy(), saved))]
    checks += [(k, part.parameters[k], part.gradients[k]) for part, k in each_parameter(layer)]
    for name, array, gradient in checks:
        check_gradient(
            lambda: (layer.forward(x)[0] * probe).sum(),
            array,
            gradient,
            tol,
            name=name,
            backend=device,
        )
