"""Users' files: reading graphs, labels and features, and joining them by id.

What was read is logged to "noisygraph.files": counts as information, and as a warning anything
that was merged, left out or unmatched.
"""

from noisygraph.files.edges import read_graph
from noisygraph.files.features import NodeFeatures, read_features
from noisygraph.files.joining import Data, read_data
from noisygraph.files.labels import NodeLabels, read_labels

__all__ = [
    "Data",
    "NodeFeatures",
    "NodeLabels",
    "read_data",
    "read_features",
    "read_graph",
    "read_labels",
]
