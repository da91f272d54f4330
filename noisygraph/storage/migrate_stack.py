"""Format 1's closed-form model, as records."""

from typing import Any

from noisygraph.storage.migrate_data import Arrays
from noisygraph.storage.migrate_views import feature_map, projections, structure


def label_noise(arrays: Arrays, path: str) -> dict[str, Any]:
    return {"record": "label noise", **{k: arrays[f"{path}.{k}"] for k in ("confusion", "sizes")}}


def stack(arrays: Arrays, path: str) -> dict[str, Any]:
    panel = {k: arrays[f"{path}.panel.{k}"] for k in ("maps", "compatibility", "log_sizes")}
    return {
        "record": "stack",
        "feature_map": feature_map(arrays, f"{path}.feature_map"),
        "structure": structure(arrays, f"{path}.structure"),
        "projections": projections(arrays, f"{path}.projections"),
        "panel": {"record": "panel", **panel},
        "folds": arrays[f"{path}.folds"],
        "heads": arrays[f"{path}.heads"],
        "noise": label_noise(arrays, f"{path}.noise"),
    }
