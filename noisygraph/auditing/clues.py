"""Going, once the audit calls `EdgeModel.fit`."""

from noisygraph.auditing.pairs import Nodes as Clues

__all__ = ["Clues"]
