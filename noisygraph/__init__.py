"""Learning on graphs whose labels and edges are partly wrong."""

from noisygraph import datasets, generators, noise, plots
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
from noisygraph.estimators.saving import load
from noisygraph.files import read_data, read_features, read_graph, read_labels

__version__ = "0.2.0"

__all__ = [
    "RNCGLN",
    "AccuracyEstimate",
    "AuditReport",
    "Cluster",
    "DiffusionClassifier",
    "Graph",
    "Ring",
    "audit",
    "datasets",
    "f1_bound_with_labels",
    "f1_bound_without_labels",
    "flow_diffusion",
    "generators",
    "load",
    "local_cluster",
    "local_clusters",
    "merge_clusters",
    "noise",
    "plots",
    "read_data",
    "read_features",
    "read_graph",
    "read_labels",
]
