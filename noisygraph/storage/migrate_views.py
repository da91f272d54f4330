"""Format 1's embeddings and projections, as records."""

from typing import Any

import numpy as np

from noisygraph.storage.migrate_data import Arrays, scaling


def feature_map(arrays: Arrays, path: str) -> dict[str, Any] | None:
    if f"{path}.mean" not in arrays:
        return None
    return {
        "record": "feature map",
        "scaling": scaling(arrays, f"{path}.scaling"),
        "mean": arrays[f"{path}.mean"],
        "axes": arrays.get(f"{path}.axes"),
    }


def structure(arrays: Arrays, path: str) -> dict[str, Any] | None:
    if f"{path}.embedding" not in arrays:
        return None
    return {"record": "structure", "embedding": arrays[f"{path}.embedding"]}


def projections(arrays: Arrays, path: str) -> list[dict[str, Any]]:
    names = "centre", "axes", "offset"
    return [
        {"record": "projection", **{name: arrays[f"{path}.{k}.{name}"] for name in names}}
        for k in range(4)
    ]


def view_model(arrays: Arrays, path: str) -> dict[str, Any]:
    """Format 1 knew no types of edge, and did not temper heavy weights."""
    relations: dict[str, Any] = {
        "record": "relations",
        "types": [],
        "n_edges": np.zeros(0, np.int64),
        "trust": np.ones((0, 1)),
        "centre": np.zeros(0),
        "spread": np.ones(0),
        "heavy": None,
    }
    return {
        "record": "view model",
        "relations": relations,
        "feature_map": feature_map(arrays, f"{path}.feature_map"),
        "structure": structure(arrays, f"{path}.structure"),
        "projections": projections(arrays, f"{path}.projections"),
    }
