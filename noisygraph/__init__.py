"""Learning on graphs whose labels and edges are partly wrong.

Each name is imported when it is first used, so the numeric core loads nothing above it.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from noisygraph.version import __version__ as __version__

if TYPE_CHECKING:
    from noisygraph import backends, datasets, flow, generators, linalg, nn, noise, plots
    from noisygraph.auditing import AuditReport, audit
    from noisygraph.cluster import (
        Cluster,
        Ring,
        f1_bound_with_labels,
        f1_bound_without_labels,
        flow_diffusion,
        local_cluster,
        local_clusters,
        merge_clusters,
    )
    from noisygraph.data.graph import Graph
    from noisygraph.estimators import RNCGLN, DiffusionClassifier
    from noisygraph.estimators.accuracy import AccuracyEstimate
    from noisygraph.estimators.explaining import Explanation
    from noisygraph.estimators.saving import load
    from noisygraph.files import read_data, read_features, read_graph, read_labels

__all__ = [
    "RNCGLN",
    "AccuracyEstimate",
    "AuditReport",
    "Cluster",
    "DiffusionClassifier",
    "Explanation",
    "Graph",
    "Ring",
    "audit",
    "backends",
    "datasets",
    "f1_bound_with_labels",
    "f1_bound_without_labels",
    "flow",
    "flow_diffusion",
    "generators",
    "linalg",
    "load",
    "local_cluster",
    "local_clusters",
    "merge_clusters",
    "nn",
    "noise",
    "plots",
    "read_data",
    "read_features",
    "read_graph",
    "read_labels",
]

_HOMES = {
    "auditing": "AuditReport audit",
    "cluster": "Cluster Ring f1_bound_with_labels f1_bound_without_labels flow_diffusion "
    "local_cluster local_clusters merge_clusters",
    "data.graph": "Graph",
    "estimators": "RNCGLN DiffusionClassifier",
    "estimators.accuracy": "AccuracyEstimate",
    "estimators.explaining": "Explanation",
    "estimators.saving": "load",
    "files": "read_data read_features read_graph read_labels",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
