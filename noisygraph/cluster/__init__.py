"""Local clustering: flow diffusion that noisy labels steer, and that reads only what it reaches."""

from noisygraph.cluster.many import local_clusters
from noisygraph.cluster.results import Cluster, Flow
from noisygraph.cluster.single import flow_diffusion, local_cluster
from noisygraph.cluster.theory import f1_bound_with_labels, f1_bound_without_labels

__all__ = [
    "Cluster",
    "Flow",
    "f1_bound_with_labels",
    "f1_bound_without_labels",
    "flow_diffusion",
    "local_cluster",
    "local_clusters",
]
