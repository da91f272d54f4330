"""Opening whatever `save` wrote."""

from typing import Any

from noisygraph.backends import Backend
from noisygraph.data.graph import Graph
from noisygraph.estimators import RNCGLN, DiffusionClassifier
from noisygraph.storage.archive import PathLike, read_archive
from noisygraph.storage.format_1 import holds_network


def load(path: PathLike, *, backend: str | Backend = "numpy", verify: bool | None = None) -> Any:
    """Open a saved graph or model. No code in the file is ever run.

    Parameters
    ----------
    backend : {"numpy", "cupy"}
        Where a model predicts, wherever it was fitted.
    verify : bool, optional
        Whether to check every array's checksum, which reads the whole file. The default does so
        for a model, and for a graph of up to 256 MB. A larger graph opens at once instead.
    """
    archive = read_archive(path, verify)
    if archive.kind == "Graph":
        return Graph._restore(archive, path)
    kind = RNCGLN if holds_network(archive) else DiffusionClassifier
    return kind._restore(archive).set_params(backend=backend)
