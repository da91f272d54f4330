"""An array in a mapped file, whose pages are checked when they are first read."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from noisygraph.backends.memory import runs

_PAGE = 4096  # bytes, which is the least that the system reads from a disk


def page_checksums(array: np.ndarray) -> np.ndarray:
    """Return the CRC-32 of each page of a one-dimensional array."""
    content = array.view(np.uint8).data
    pages = (content[start : start + _PAGE] for start in range(0, len(content), _PAGE))
    return np.fromiter(map(zlib.crc32, pages), "<u4")


@dataclass(eq=False)
class MappedArray:
    """Indexing by positions checks the pages that it reads, and `np.asarray` checks them all.

    `checksum` is that of the whole, and is None once it has passed. A file of format 1 or 2 has no
    `pages`, so any read checks the whole. `complaint` is the error's message.
    """

    unchecked: np.ndarray
    checksum: int | None
    pages: np.ndarray | None
    complaint: str

    def __len__(self) -> int:
        return len(self.unchecked)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.checksum is not None and zlib.crc32(self.unchecked.data) != self.checksum:
            raise ValueError(self.complaint)
        self.checksum = None
        return np.array(self.unchecked, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)

    def __getitem__(self, index: Any) -> Any:
        values = self.unchecked[index]
        if isinstance(index, slice):
            self.check(*index.indices(len(self))[:2])
        elif values.size:
            positions = np.asarray(index) % len(self)
            self.check(positions, positions + 1)
        return values

    def item(self, position: int) -> Any:
        return self[position].item()

    def check(self, starts: Any, stops: Any) -> None:
        """Raise ValueError if an entry from any of `starts` up to its stop is damaged."""
        if self.pages is None or self.checksum is None:
            np.asarray(self)
            return
        step, content = _PAGE // self.unchecked.itemsize, self.unchecked.view(np.uint8).data
        first = np.ravel(starts // step)
        end = np.ravel(-(-stops // step))
        owners, ranks = runs(end - first)
        pages = first[owners] + ranks
        for page in np.unique(pages[~self._passed[pages]]).tolist():
            if zlib.crc32(content[page * _PAGE : (page + 1) * _PAGE]) != self.pages.item(page):
                raise ValueError(self.complaint)
            self._passed[page] = True

    @cached_property
    def _passed(self) -> np.ndarray:
        return np.zeros_like(self.pages, bool)
