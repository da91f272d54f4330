"""Local clustering: flow diffusion that noisy labels steer, and that reads only what it reaches.

A query enters at `single` or `many`, which check its `options` and wrap its `labels` or train its
`classifier`. `query` runs a diffusion of the package `flow`. Without a mass, `membership` goes on
from it: nodes exchange `signals`, and the `network` turns each one's `features` into a chance.
`rounding` picks the set, and `evidence` tests it. `results` and `scales` hold what comes back.
`blocks` is the way to a GPU.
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
