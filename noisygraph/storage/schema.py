"""What a saved model holds: a tree of named records, whose leaves are arrays and JSON values.

A record is a dataclass marked with `record`. In a tree it is a dictionary of its fields, with
its name under the key "record". Only marked classes are ever built from a file.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

# Format 3. To change anything here, raise `archive.FORMAT_VERSION` and write a migration.
MODEL_PARTS = "state", "nodes", "encoder", "accuracy"
SCHEMA = {
    # The estimators
    "accuracy estimate": "accuracy basis low high n_verdicts",
    "rncgln": "model outcome",
    # Features and nodes
    "scaling": "scale centre rarity gaps ramps fill limits",
    "categories": "name values",
    "calendar": "name unit width",
    "words": "name token pair n_buckets buckets rarity",
    "vectors": "name mean",
    "gaps": "name width",
    "mixed table": "numbers dates scaling parts weights worth least_worth",
    "encoder": "n_columns names kinds mixed used zero_rows_are_gaps",
    "fitted nodes": "named neighbours fingerprints positives_only added_ids added_codes",
    # The closed form
    "feature map": "scaling mean axes",
    "structure": "embedding",
    "relations": "types n_edges trust centre spread heavy",
    "projection": "centre axes offset",
    "view model": "relations feature_map structure projections diffusion",
    "diffusion": "hops steps restart least_similarity",
    "training labels": "codes weights folds units n_folds",
    "degrees": "knots centre length",
    "predictor": "views degrees labelled n_classes steps",
    # A predictor's steps
    "linear": "name maps folds",
    "spreading": "name labels n_classes restart weighted balanced steps slack floor scale",
    "neighbours": "name labels tables slack",
    "constant": "name values",
    "stored": "name places values",
    "layer": "name inputs weights link bias",
    "product": "name inputs",
    "choice": "name needs then otherwise",
    # The network
    "ramps": "columns slopes shifts low high",
    "network columns": "axes n_measurements n_averaged classes shares",
    "network sizes": "n_inputs width n_heads n_blocks hidden n_classes",
    "trained network": "sizes values summaries",
    "training outcome": "history embedding",
    "fold networks": "columns labels ramps networks",
    "blend": "predictor networks encoder",
    "plain inputs": "scaling structure centred",
    "published model": "inputs network codes verified",
}

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def record(name: str) -> Callable[[_Class], _Class]:
    """Mark a dataclass as the record called `name`, whose fields `SCHEMA` lists."""

    def mark(kind: _Class) -> _Class:
        if [field.name for field in fields(kind)] != SCHEMA[name].split():
            raise TypeError(f"the fields of {kind.__name__} are not those of the record {name!r}")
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
        if (name := tree["record"]) not in SCHEMA or set(parts) != set(SCHEMA[name].split()):
            raise ValueError(f"the file's record {name!r} is not one that noisygraph saves")
        return _CLASSES[name](**parts)
    if isinstance(tree, list):
        return [from_tree(item) for item in tree]
    return tree.copy() if isinstance(tree, np.ndarray) else tree


def detach_arrays(tree: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Return `tree` as plain JSON. Each array moves to `arrays`, and leaves {"array": its path}.

    An array that occurs again keeps its first path.
    """
    if isinstance(tree, np.ndarray):
        path = next((name for name, array in arrays.items() if array is tree), path)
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
