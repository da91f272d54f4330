"""Where arrays live. Only this package knows about devices. `docs/backends.md` has the contract."""

import copy
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Array, Backend, Csr, Sparse
from noisygraph.backends.checks import is_on_device, is_sparse, sparse_parts
from noisygraph.backends.contract import check_backend
from noisygraph.backends.cpu import NumpyBackend
from noisygraph.backends.cuda import CupyBackend
from noisygraph.backends.scheduler import check_client

__all__ = [
    "HOST",
    "Array",
    "Backend",
    "Csr",
    "Sparse",
    "backend_of",
    "check_backend",
    "get_backend",
]

HOST = NumpyBackend()
_ON_HOST = np.ndarray, sp.sparray, sp.spmatrix, type(None)


def get_backend(backend: str | Backend, client: Any = None) -> Backend:
    """Return the backend called "numpy" or "cupy", or the instance given.

    With a Dask `client`, the result carries it, and work on blocks runs on that client's workers.
    """
    if not isinstance(backend, Backend) and backend not in ("numpy", "cupy"):
        raise ValueError(f'backend must be "numpy" or "cupy", not {backend!r}')
    name = backend.name if isinstance(backend, Backend) else backend
    if client is not None and name != "numpy":
        raise ValueError(
            f'backend="{name}" cannot be used with client=, since no Dask worker is given a '
            "device; drop one of them"
        )
    if not isinstance(backend, Backend):
        backend = HOST if backend == "numpy" else CupyBackend()
    if client is not None:
        backend = copy.copy(backend)
        backend.client = check_client(client)
    return backend


def backend_of(*arrays: Any, backend: str | Backend | None = None) -> Backend:
    """Return `backend` if it is given. Otherwise, CuPy's if any of the arrays lies on a device."""
    if backend is not None:
        return get_backend(backend)
    for array in arrays:
        if isinstance(array, _ON_HOST):
            continue
        if is_on_device(sparse_parts(array)[2] if is_sparse(array) else array):
            return CupyBackend()
    return HOST
