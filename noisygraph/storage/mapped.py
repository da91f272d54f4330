"""An array in a mapped file, whose pages are checked when they are first read."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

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
    _passed: set[int] = field(default_factory=set)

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
        if self.pages is None or self.checksum is None:
            return np.asarray(self)[index]
        values, step = self.unchecked[index], _PAGE // self.unchecked.itemsize
        if isinstance(index, slice):
            start, stop, _ = index.indices(len(self))
            self._check(range(start // step, -(-stop // step)))
        else:
            self._check(np.ravel(np.asarray(index) % len(self) // step).tolist())
        return values

    def item(self, position: int) -> Any:
        return self[position].item()

    def _check(self, pages: Iterable[int]) -> None:
        assert self.pages is not None
        content = self.unchecked.view(np.uint8).data
        for page in set(pages) - self._passed:
            if zlib.crc32(content[page * _PAGE : (page + 1) * _PAGE]) != self.pages.item(page):
                raise ValueError(self.complaint)
            self._passed.add(page)
