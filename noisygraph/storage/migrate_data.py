"""Format 1's feature scaling, encoder, fitted nodes and accuracy, as records."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


def scaling(arrays: Arrays, path: str) -> dict[str, Any]:
    parts = {name: arrays.get(f"{path}.{name}") for name in ("scale", "centre", "rarity")}
    unused = {"gaps": np.empty(0, np.int64), "ramps": np.empty((3, 0)), "fill": np.zeros(1)}
    return {"record": "scaling", **parts, **unused}


def fitted_nodes(arrays: Arrays) -> dict[str, Any]:
    marks, ids = arrays["roster.marks"], arrays.get("id_values")
    has_features = marks.dtype.kind == "f"  # Without features, a mark was a neighbour's row.
    return {
        "record": "fitted nodes",
        "named": ids is None or (int(ids.min()), int(ids.max())) != (0, len(ids) - 1),
        "neighbours": np.empty((len(marks), 0), np.int64) if has_features else marks[:, None],
        "fingerprints": marks if has_features else None,
        "of_bits": False,
    }


def encoder(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "record": "encoder",
        "n_columns": settings["n_features"],
        "names": settings["feature_names"],
        "kinds": None,
        "mixed": None,
        "used": None,
        "zero_rows_are_gaps": True,
    }


def accuracy(arrays: Arrays) -> dict[str, Any]:
    confidence = float(arrays["probabilities"].max(axis=1).mean())
    return {
        "record": "accuracy estimate",
        "accuracy": confidence,
        "basis": "noise model",
        "low": None,
        "high": None,
        "n_verdicts": 0,
    }


def holds_network(arrays: Arrays) -> bool:
    """Tell this by the arrays, since format 1 names a user's subclass as the file's kind."""
    return "state.values" in arrays
