"""Opening whatever `save` wrote."""

from typing import Any

from noisygraph.backends import Backend
from noisygraph.data.graph import Graph
from noisygraph.estimators import RNCGLN, DiffusionClassifier
from noisygraph.storage.archive import read_archive
from noisygraph.storage.format_1 import holds_network
from noisygraph.storage.replacing import PathLike


def load(path: PathLike, *, backend: str | Backend = "numpy", verify: bool | None = None) -> Any:
    """Open a saved graph or model. No code in the file is ever run.

    Parameters
    ----------
    backend : {"numpy", "cupy"}
        Where a model predicts, wherever it was fitted.
    verify : bool, optional
        By default, a graph of over 256 MB opens at once, and each part is checked for damage when
        it is first read. True checks the whole file now, as for any other. False checks nothing.
    """
    archive = read_archive(path, verify)
    if archive.kind == "Graph":
        return Graph._restore(archive, path)
    kind = RNCGLN if holds_network(archive) else DiffusionClassifier
    return kind._restore(archive).set_params(backend=backend)
