"""Format 1's feature scaling and fitted nodes, as records."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Arrays = Mapping[str, np.ndarray]


def scaling(arrays: Arrays, path: str) -> dict[str, Any]:
    parts = {name: arrays.get(f"{path}.{name}") for name in ("scale", "centre", "rarity")}
    return {"record": "scaling", **parts}


def fitted_nodes(arrays: Arrays) -> dict[str, Any]:
    labels = {name: arrays[f"roster.labels.{name}"] for name in ("codes", "verified")}
    return {
        "record": "fitted nodes",
        "labels": {"record": "labelled", **labels},
        "marks": arrays["roster.marks"],
    }
