"""Checks on the numbers and arrays that users pass."""

import math
from numbers import Integral, Real
from typing import Any


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return `value`, which must be a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_number(value: Any, name: str, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value`, which must be a finite number from `low` to `high`."""
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        span = f"from {low:g} to {high:g}" if high < math.inf else f"finite and at least {low:g}"
        raise ValueError(f"{name} must be {span}, not {value}")
    return float(value)


def on_host(value: Any) -> Any:
    """Copy a CuPy array or sparse matrix to the host, and return anything else as it is."""
    library = type(value).__module__.partition(".")[0]
    return value.get() if library in ("cupy", "cupyx") else value
