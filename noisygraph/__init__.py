"""Learning on graphs whose labels and edges are partly wrong."""

from noisygraph import generators, noise
from noisygraph.graph import Graph
from noisygraph.loading import load

__version__ = "0.1.0"

__all__ = ["Graph", "generators", "load", "noise"]
