"""Users' files: reading graphs, labels and features, and joining them by id.

`formats` picks the module that turns a file into `cells`: `text`, `workbooks` or `records`.
`header` finds where a table begins, `table_file` gives its columns by role, and `values` types
them. A reader for each kind of file builds on those, and `joining` puts their results together.
The usual names of columns, and the spellings of numbers, dates and classes, come from `data`.

What was read is logged to "noisygraph.files": counts as information, and as a warning anything
that was merged, left out or unmatched.
"""

from noisygraph.files.feature_file import NodeFeatures, read_features
from noisygraph.files.graph_file import read_graph
from noisygraph.files.joining import Data, read_data
from noisygraph.files.label_file import NodeLabels, read_labels

__all__ = [
    "Data",
    "NodeFeatures",
    "NodeLabels",
    "read_data",
    "read_features",
    "read_graph",
    "read_labels",
]
