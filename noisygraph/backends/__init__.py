"""Where arrays live. Only this package knows about devices."""

import copy
from typing import Any

from noisygraph.backends.base import Array, Backend, Sparse
from noisygraph.backends.cpu import NumpyBackend
from noisygraph.backends.cuda import CupyBackend
from noisygraph.backends.parallel import check_client

__all__ = ["HOST", "Array", "Backend", "Sparse", "get_backend"]

HOST = NumpyBackend()


def get_backend(backend: str | Backend, client: Any = None) -> Backend:
    """Return the backend called "numpy" or "cupy", or the instance given.

    With a Dask `client`, the result carries it, and work on blocks runs on that client's workers.
    """
    if not isinstance(backend, Backend):
        if backend not in ("numpy", "cupy"):
            raise ValueError(f'backend must be "numpy" or "cupy", not {backend!r}')
        backend = HOST if backend == "numpy" else CupyBackend()
    if client is not None:
        backend = copy.copy(backend)
        backend.client = check_client(client)
    return backend
