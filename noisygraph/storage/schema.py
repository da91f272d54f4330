"""What a saved model holds: a tree of named records, whose leaves are arrays and JSON values.

A record is a dataclass marked with `record`. In a tree it is a dictionary of its fields, with
its name under the key "record". Only marked classes are ever built from a file.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def record(name: str) -> Callable[[_Class], _Class]:
    """Mark a dataclass as the record called `name`."""

    def mark(kind: _Class) -> _Class:
        _CLASSES[name], _NAMES[kind] = kind, name
        return kind

    return mark


def to_tree(value: Any) -> Any:
    """Replace each record in `value` by its dictionary."""
    if type(value) in _NAMES:
        parts = {field.name: to_tree(getattr(value, field.name)) for field in fields(value)}
        return {"record": _NAMES[type(value)], **parts}
    return [to_tree(item) for item in value] if isinstance(value, list | tuple) else value


def from_tree(tree: Any) -> Any:
    """Undo `to_tree`. Arrays are copied, so the result does not hold the file open."""
    if isinstance(tree, dict):
        parts = {key: from_tree(part) for key, part in tree.items() if key != "record"}
        return _CLASSES[tree["record"]](**parts)
    if isinstance(tree, list):
        return [from_tree(item) for item in tree]
    return tree.copy() if isinstance(tree, np.ndarray) else tree


def detach_arrays(tree: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Return `tree` as plain JSON. Each array moves to `arrays`, and leaves {"array": its path}."""
    if isinstance(tree, np.ndarray):
        arrays[path] = tree
        return {"array": path}
    if isinstance(tree, dict):
        return {key: detach_arrays(part, arrays, f"{path}.{key}") for key, part in tree.items()}
    if isinstance(tree, list):
        return [detach_arrays(item, arrays, f"{path}.{k}") for k, item in enumerate(tree)]
    return tree


def attach_arrays(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `detach_arrays`."""
    if isinstance(tree, dict):
        if "record" not in tree:
            return arrays[tree["array"]]
        return {key: attach_arrays(part, arrays) for key, part in tree.items()}
    return [attach_arrays(item, arrays) for item in tree] if isinstance(tree, list) else tree
