"""Arrays that wait in a file until they are needed."""

import math
import mmap
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.backends.memory import gigabytes

_FEW_ROWS = 0.02  # Under this share of the rows, reading ahead fetches mostly what is not wanted.


def scratch_room() -> int:
    """Return the free bytes of the scratch folder, or 0 if no such folder can be written."""
    try:
        return shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return 0


class ScratchFile:
    """A file for about `n_bytes` of arrays, in the folder that the variable TMPDIR names.

    It has no name, so the system removes it however the process ends. It goes earlier, when the
    last of its arrays is dropped.
    """

    def __init__(self, n_bytes: int) -> None:
        self.n_bytes = n_bytes
        self.file = tempfile.TemporaryFile(prefix="noisygraph-", buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)

    def write_all(self, arrays: Iterable[np.ndarray]) -> list["ScratchArray"]:
        """Append each array, while the next one is being computed."""
        writes: list[Future[ScratchArray]] = []
        with ThreadPoolExecutor(1) as writer:
            for array in arrays:
                if writes:
                    writes[-1].result()
                writes.append(writer.submit(self._write, array))
                del array
        return [write.result() for write in writes]

    def _write(self, array: np.ndarray) -> "ScratchArray":
        """Append `array`. Writing to a mapping instead would kill the process on a full disk."""
        offset = self.file.seek(0, 2)
        rest = np.ascontiguousarray(array).data.cast("B")
        try:
            while rest:
                rest = rest[self.file.write(rest) :]
        except OSError as error:
            self.close()
            raise OSError(
                error.errno,
                f"cannot write {gigabytes(self.n_bytes)} of scratch data to "
                f"{tempfile.gettempdir()} ({error.strerror}); free some space there, or set the "
                "environment variable TMPDIR to a folder on a larger disk",
            ) from None
        return ScratchArray(self, offset, array.shape, array.dtype)


@dataclass(frozen=True)
class ScratchArray:
    """Where one array lies in a scratch file."""

    scratch: ScratchFile
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Any) -> np.ndarray:
        """Return a copy of a part. A view would hold the mapping's memory and file descriptor."""
        skip, size = self.offset % mmap.ALLOCATIONGRANULARITY, math.prod(self.shape)
        length = skip + size * self.dtype.itemsize
        file = self.scratch.file.fileno()
        mapped = mmap.mmap(file, length, access=mmap.ACCESS_READ, offset=self.offset - skip)
        few = isinstance(index, np.ndarray) and len(index) < _FEW_ROWS * self.shape[0]
        if few and hasattr(mmap, "MADV_RANDOM"):  # Windows lacks it.
            mapped.madvise(mmap.MADV_RANDOM)
        array = np.frombuffer(mapped, self.dtype, size, skip).reshape(self.shape)
        return np.require(array[index], requirements=("C", "O"))
