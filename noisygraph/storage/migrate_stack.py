"""Format 1's closed-form model, as records."""

from typing import Any

import numpy as np

from noisygraph.storage.migrate_data import Arrays
from noisygraph.storage.migrate_views import view_model

_LINEAR = "ridge", "reweighted", "self-trained", "centroid", "own", "own, self-trained"
_NEEDS: list[list[str]] = [["edges", "near"], ["edges"], []]


def stack(arrays: Arrays, path: str, noise_path: str | None = None) -> dict[str, Any]:
    """Format 1 had one source of labels, in which verdicts had taken the labels' places."""
    confusion, sizes = (
        arrays[f"{noise_path or f'{path}.noise'}.{k}"] for k in ("confusion", "sizes")
    )
    codes, verified = arrays["roster.labels.codes"], arrays["roster.labels.verified"]
    known, n_classes = codes >= 0, len(sizes)
    votes = {
        "record": "votes",
        "starts": np.append(0, np.cumsum(known)),
        "ballots": codes[known],
        "codes": codes,
        "verified": np.where(verified, codes, -1),
        "doubt": np.zeros(len(codes), np.float32),
    }
    label_model = {
        "record": "label model",
        "sources": np.zeros(n_classes, np.int64),
        "labels": np.arange(n_classes),
        "table": confusion.T,
        "accuracy": confusion.diagonal()[None],
        "sizes": sizes.sum(keepdims=True),
        "silence": np.zeros(n_classes),
        "positives_only": False,
    }
    return {
        "record": "stack",
        "views": view_model(arrays, path),
        "degrees": None,
        "ensemble": _ensemble(arrays, path, codes),
        "votes": votes,
        "label_model": label_model,
        "smoothing": 1.5 / (int(sizes.sum()) + 1.5),
        "unjudged": sizes < 4,
        "unjudged_doubt": min(float(1 - confusion.diagonal().mean()), 0.4),
        "given": None,
        "witness": None,
        "verdicts": None,
    }


def _ensemble(arrays: Arrays, path: str, codes: np.ndarray) -> dict[str, Any]:
    maps, tables = arrays[f"{path}.panel.maps"], arrays[f"{path}.panel.compatibility"]
    same = np.broadcast_to(np.eye(tables.shape[1], dtype=np.float32), tables.shape)
    walk = {"record": "label spreading", "steps": 10, "slack": 1.0, "floor": 0.05, "scale": None}
    experts = [
        *(
            {"record": "linear expert", "name": name, "maps": maps[:, k]}
            for k, name in enumerate(_LINEAR)
        ),
        walk | {"name": "near", "restart": 0.1, "balanced": False},
        walk | {"name": "far", "restart": 0.0, "balanced": True},
        {"record": "neighbour labels", "name": "neighbours", "tables": same, "slack": 0.5},
        {"record": "neighbour labels", "name": "compatible", "tables": tables, "slack": 0.5},
        {
            "record": "constant expert",
            "name": "class sizes",
            "values": arrays[f"{path}.panel.log_sizes"],
        },
    ]
    mixes = zip(_NEEDS, arrays[f"{path}.heads"], strict=True)
    return {
        "record": "ensemble",
        "experts": experts,
        "mixes": [{"record": "mix", "needs": needs, "coefficients": a} for needs, a in mixes],
        "labels": {
            "record": "training labels",
            "codes": codes,
            "weights": (codes >= 0).astype(np.float32),
            "folds": arrays[f"{path}.folds"],
            "units": None,
            "n_folds": len(maps),
        },
    }
