"""Learning on graphs whose labels and edges are partly wrong."""

from noisygraph.graph import Graph

__version__ = "0.1.0"

__all__ = ["Graph"]
