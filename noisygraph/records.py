"""Nested dataclasses of arrays as the flat, named arrays of an archive, and back."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from itertools import count, takewhile
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np


def flatten(record: Any, name: str) -> dict[str, np.ndarray]:
    """Name each array by its path from `name`. A field that is None leaves no trace."""
    if is_dataclass(record):
        parts = {field.name: getattr(record, field.name) for field in fields(record)}
    elif isinstance(record, list):
        parts = {str(k): item for k, item in enumerate(record)}
    else:
        return {} if record is None else {name: np.asarray(record)}
    flat = (flatten(part, f"{name}.{key}") for key, part in parts.items())
    return {path: array for arrays in flat for path, array in arrays.items()}


def unflatten(kind: Any, arrays: Mapping[str, np.ndarray], name: str) -> Any:
    """Undo `flatten` for a value whose annotation is `kind`. Arrays are copied."""

    def present(path: str) -> bool:
        return any(key == path or key.startswith(f"{path}.") for key in arrays)

    if NoneType in get_args(kind):
        return unflatten(get_args(kind)[0], arrays, name) if present(name) else None
    if get_origin(kind) is list:
        paths = takewhile(present, (f"{name}.{k}" for k in count()))
        return [unflatten(get_args(kind)[0], arrays, path) for path in paths]
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind).items()
        return kind(**{key: unflatten(hint, arrays, f"{name}.{key}") for key, hint in hints})
    return arrays[name].copy()
