"""L-BFGS (Nocedal 1980), with a backtracking line search.

SciPy has one, but the threads of its BLAS fight with NumPy's, at up to ten times the cost.
"""

import warnings
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy import ndarray

Loss = Callable[[ndarray], tuple[float, ndarray]]
"""Returns the value and the gradient."""

_MEMORY, _MOST_STEPS = 30, 1000
_LEAST_DESCENT = 1e-4  # of what the slope promises (Armijo's rule)


def minimise(loss: Loss, x: ndarray, tolerance: float) -> ndarray:
    """Go downhill from x, until a step gains under `tolerance` times the loss."""
    value, gradient = loss(x)
    pairs = deque[tuple[ndarray, ndarray]](maxlen=_MEMORY)
    for _ in range(_MOST_STEPS):
        step = -_newton_direction(gradient, pairs)
        while (trial := loss(x + step))[0] > value + _LEAST_DESCENT * (gradient @ step):
            step /= 2
        if step @ (change := trial[1] - gradient) > 0:
            pairs.append((step, change))
        gain = value - trial[0]
        x = x + step
        value, gradient = trial
        if not gain > tolerance * max(value, 1):
            return x
    warnings.warn("a regression stopped short of its tolerance", stacklevel=2)
    return x


def _newton_direction(gradient: ndarray, pairs: deque[tuple[ndarray, ndarray]]) -> ndarray:
    """Multiply by the inverse Hessian that past steps s and changes of gradient y imply."""
    if not pairs:
        return gradient / max(np.linalg.norm(gradient), 1)
    q, shares = gradient.copy(), []
    for s, y in reversed(pairs):
        shares.append(s @ q / (s @ y))
        q -= shares[-1] * y
    s, y = pairs[-1]
    q *= s @ y / (y @ y)
    for s, y in pairs:
        q += (shares.pop() - y @ q / (s @ y)) * s
    return q
