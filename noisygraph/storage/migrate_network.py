"""Format 1's trained network, as records."""

from typing import Any

import numpy as np

from noisygraph.storage.migrate_data import Arrays, scaling
from noisygraph.storage.migrate_stack import stack
from noisygraph.storage.migrate_views import structure

_SIZES = "n_inputs", "width", "n_heads", "n_blocks", "hidden", "n_classes"


def network(arrays: Arrays) -> dict[str, Any]:
    """Return the state of a fitted `RNCGLN`, with or without a closed-form start."""
    sizes = dict(zip(_SIZES, arrays["state.sizes"].tolist(), strict=True))
    trained = {
        "record": "trained network",
        "sizes": {"record": "network sizes", **sizes},
        "values": arrays["state.values"],
        "summaries": arrays["state.summaries"],
    }
    outcome = {name: arrays[f"state.{name}"] for name in ("history", "embedding")}
    model = _blend if "state.start.blend" in arrays else _published
    return {
        "record": "rncgln",
        "model": model(arrays, trained),
        "outcome": {"record": "training outcome", **outcome},
    }


def _blend(arrays: Arrays, trained: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one network for all folds, which read the views as they are and nothing else."""
    width, n_classes = trained["sizes"]["n_inputs"], trained["sizes"]["n_classes"]
    ones = np.ones(width, np.float32)
    networks = {
        "record": "fold networks",
        "columns": {
            "record": "network columns",
            "axes": np.diag(ones),
            "n_measurements": 0,
            "n_averaged": 0,
            "classes": np.zeros(0, np.int64),
            "shares": np.zeros(0, np.float32),
        },
        "ramps": {
            "record": "ramps",
            "columns": np.arange(width),
            "slopes": ones,
            "shifts": 0 * ones,
            "low": -np.inf * ones,
            "high": np.inf * ones,
        },
        "networks": [trained],
        "scores_isolated": False,
    }
    return {
        "record": "blend",
        "start": stack(arrays, "state.start.model", "state.start.noise"),
        "networks": networks,
        "coefficients": arrays["state.start.blend"],
        "offsets": np.zeros(n_classes, np.float32),
    }


def _published(arrays: Arrays, trained: dict[str, Any]) -> dict[str, Any]:
    scaled = "state.plain.scaling.scale" in arrays
    return {
        "record": "published model",
        "inputs": {
            "record": "plain inputs",
            "scaling": scaling(arrays, "state.plain.scaling") if scaled else None,
            "structure": structure(arrays, "state.plain.structure"),
            "centred": False,
        },
        "network": trained,
        "codes": arrays["roster.labels.codes"],
        "verified": arrays["roster.labels.verified"],
    }
