"""Turning a model of format 1 into the trees of format 2.

Format 1 held flat arrays, named by their paths. Its constants were in the code, and are given here.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from noisygraph.storage.archive import Archive

Arrays = Mapping[str, np.ndarray]
Tree = dict[str, Any]

_LINEAR = "ridge", "reweighted", "self-trained", "centroid", "own", "own, self-trained"
_NEEDS: list[list[str]] = [["edges", "near"], ["edges"], []]
_SIZES = "n_inputs", "width", "n_heads", "n_blocks", "hidden", "n_classes"


def trees_of_format_2(archive: Archive) -> list[Tree]:
    """Return the trees of the model's `MODEL_PARTS`."""
    settings, arrays = archive.settings, archive.arrays
    state = _network(arrays) if holds_network(archive) else _stack(arrays, "state")
    return [state, _fitted_nodes(arrays), _encoder(settings), _accuracy(arrays)]


def holds_network(archive: Archive) -> bool:
    """Tell whether the model is an `RNCGLN`. Format 1 named a user's subclass as the kind."""
    return archive.kind == "RNCGLN" or "state.values" in archive.arrays


def _scaling(arrays: Arrays, path: str) -> Tree:
    parts = {name: arrays.get(f"{path}.{name}") for name in ("scale", "centre", "rarity")}
    unused = {"gaps": np.empty(0, np.int64), "ramps": np.empty((3, 0)), "fill": np.zeros(1)}
    return {"record": "scaling", **parts, **unused}


def _fitted_nodes(arrays: Arrays) -> Tree:
    marks, ids = arrays["roster.marks"], arrays.get("id_values")
    has_features = marks.dtype.kind == "f"  # Without features, a mark was a neighbour's row.
    return {
        "record": "fitted nodes",
        "named": ids is None or (int(ids.min()), int(ids.max())) != (0, len(ids) - 1),
        "neighbours": np.empty((len(marks), 0), np.int64) if has_features else marks[:, None],
        "fingerprints": marks if has_features else None,
        "of_bits": False,
    }


def _encoder(settings: Mapping[str, Any]) -> Tree:
    return {
        "record": "encoder",
        "n_columns": settings["n_features"],
        "names": settings["feature_names"],
        "kinds": None,
        "mixed": None,
        "used": None,
        "zero_rows_are_gaps": True,
    }


def _accuracy(arrays: Arrays) -> Tree:
    confidence = float(arrays["probabilities"].max(axis=1).mean())
    return {
        "record": "accuracy estimate",
        "accuracy": confidence,
        "basis": "noise model",
        "low": None,
        "high": None,
        "n_verdicts": 0,
    }


def _feature_map(arrays: Arrays, path: str) -> Tree | None:
    if f"{path}.mean" not in arrays:
        return None
    return {
        "record": "feature map",
        "scaling": _scaling(arrays, f"{path}.scaling"),
        "mean": arrays[f"{path}.mean"],
        "axes": arrays.get(f"{path}.axes"),
    }


def _structure(arrays: Arrays, path: str) -> Tree | None:
    if f"{path}.embedding" not in arrays:
        return None
    return {"record": "structure", "embedding": arrays[f"{path}.embedding"]}


def _projections(arrays: Arrays, path: str) -> list[Tree]:
    names = "centre", "axes", "offset"
    return [
        {"record": "projection", **{name: arrays[f"{path}.{k}.{name}"] for name in names}}
        for k in range(4)
    ]


def _view_model(arrays: Arrays, path: str) -> Tree:
    """Format 1 knew no types of edge, and did not temper heavy weights."""
    relations: Tree = {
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
        "feature_map": _feature_map(arrays, f"{path}.feature_map"),
        "structure": _structure(arrays, f"{path}.structure"),
        "projections": _projections(arrays, f"{path}.projections"),
        "diffusion": {
            "record": "diffusion",
            "hops": 2,
            "steps": 10,
            "restart": 0.1,
            "least_similarity": 0.01,
        },
    }


def _stack(arrays: Arrays, path: str, noise_path: str | None = None) -> Tree:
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
        "views": _view_model(arrays, path),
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


def _ensemble(arrays: Arrays, path: str, codes: np.ndarray) -> Tree:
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


def _network(arrays: Arrays) -> Tree:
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


def _blend(arrays: Arrays, trained: Tree) -> Tree:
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
        "start": _stack(arrays, "state.start.model", "state.start.noise"),
        "networks": networks,
        "coefficients": arrays["state.start.blend"],
        "offsets": np.zeros(n_classes, np.float32),
    }


def _published(arrays: Arrays, trained: Tree) -> Tree:
    scaled = "state.plain.scaling.scale" in arrays
    return {
        "record": "published model",
        "inputs": {
            "record": "plain inputs",
            "scaling": _scaling(arrays, "state.plain.scaling") if scaled else None,
            "structure": _structure(arrays, "state.plain.structure"),
            "centred": False,
        },
        "network": trained,
        "codes": arrays["roster.labels.codes"],
        "verified": arrays["roster.labels.verified"],
    }
