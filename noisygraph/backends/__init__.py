"""Where arrays live. Only this package knows about devices."""

from noisygraph.backends.base import Array, Backend, Sparse
from noisygraph.backends.cpu import NumpyBackend
from noisygraph.backends.cuda import CupyBackend

__all__ = ["HOST", "Array", "Backend", "Sparse", "get_backend"]

HOST = NumpyBackend()


def get_backend(backend: str | Backend) -> Backend:
    """Return the backend called "numpy" or "cupy". An instance is returned as it is."""
    if isinstance(backend, Backend):
        return backend
    if backend == "numpy":
        return HOST
    if backend == "cupy":
        return CupyBackend()
    raise ValueError(f'backend must be "numpy" or "cupy", not {backend!r}')
