"""The CUDA backend: the base class's array code, run by CuPy."""

import importlib

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Array, Backend, Sparse


class CupyBackend(Backend):
    """Arrays on the current CUDA device."""

    name = "cupy"

    def __init__(self) -> None:
        try:
            self.xp = importlib.import_module("cupy")
            self._sparse = importlib.import_module("cupyx.scipy.sparse")
        except ImportError as error:
            raise ValueError(
                f'backend="cupy" needs CuPy, which did not import ({error}); install noisygraph '
                'with the extra cuda12 or cuda13, or use backend="numpy"'
            ) from error
        if not self.xp.cuda.is_available():
            raise ValueError(
                'backend="cupy" needs a CUDA device, and CuPy finds none; check the driver, or '
                'use backend="numpy"'
            )

    def to_device(self, array: np.ndarray) -> Array:
        return self.xp.asarray(array, order="C")

    def to_host(self, array: Array) -> np.ndarray:
        return self.xp.asnumpy(array)

    def csr(self, matrix: sp.csr_array) -> Sparse:
        canonical = matrix.copy()
        canonical.sum_duplicates()
        if max(canonical.nnz, *canonical.shape) < 2**31:
            canonical.indices = canonical.indices.astype(np.int32, copy=False)
            canonical.indptr = canonical.indptr.astype(np.int32, copy=False)
        uploaded = self._sparse.csr_array(canonical)
        uploaded.has_canonical_format = True  # Spares the first product a check that syncs.
        return uploaded

    def free_memory(self) -> float:
        return self.xp.cuda.runtime.memGetInfo()[0]

    def resident_bytes(self) -> int:
        return int(self.free_memory() / 4)

    def require_memory(self, n_bytes: float, job: str) -> None:
        super().require_memory(n_bytes, job)
        if n_bytes > (total := self.xp.cuda.runtime.memGetInfo()[1]):
            raise MemoryError(
                f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and the CUDA device has "
                f'{total / 1e9:,.1f} GB; use backend="numpy"'
            )
