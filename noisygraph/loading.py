"""Opening whatever `save` wrote."""

from typing import Any

from noisygraph.archive import PathLike, read_archive
from noisygraph.graph import Graph


def load(path: PathLike, *, verify: bool = True) -> Any:
    """Open a saved graph."""
    return Graph._restore(read_archive(path, verify), path)
