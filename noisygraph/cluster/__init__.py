"""Local clustering: flow diffusion that noisy labels steer, and that reads only what it reaches.

A query enters at `single` or `many`, which check its `options` and wrap its `labels` or train its
`classifier`. `query` gives it memory and calls the compiled loop in `search`. That loop reads a
`region` of the graph, ranks it with the `solver`, has `refine` propose candidates, and chooses by
the `objective`. `results` holds what comes back. On a GPU, `blocks` replaces the solver.
"""

from noisygraph.cluster.many import Ring, local_clusters, merge_clusters
from noisygraph.cluster.results import Cluster, Flow
from noisygraph.cluster.single import (
    f1_bound_with_labels,
    f1_bound_without_labels,
    flow_diffusion,
    local_cluster,
)

__all__ = [
    "Cluster",
    "Flow",
    "Ring",
    "f1_bound_with_labels",
    "f1_bound_without_labels",
    "flow_diffusion",
    "local_cluster",
    "local_clusters",
    "merge_clusters",
]
