"""A map from 64-bit hashes to numbers that answers millions of keys at once."""

import numpy as np

_BLOCK = 1 << 16  # Keeps the temporary arrays in the cache.


class Lookup:
    """The keys lie sorted, and a table on their top bits says where each search starts.

    Keys must be distinct and evenly spread, and only those that were given may be asked for.

    >>> keys = np.array([2**63, 5, 6], np.uint64)
    >>> Lookup(keys, np.array([10, 20, 30]))(keys[[2, 0, 2]]).tolist()
    [30, 10, 30]
    """

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        order, bits = np.argsort(keys), len(keys).bit_length() + 1
        self._entries = np.column_stack([keys[order].view(np.int64), values[order]])
        self._shift = np.uint64(64 - bits)
        sizes = np.bincount(self._buckets(keys), minlength=1 << bits)
        self._starts = (np.cumsum(sizes) - sizes).astype(np.min_scalar_type(-2 * len(keys)))

    def __call__(self, keys: np.ndarray) -> np.ndarray:
        values = np.empty(len(keys), np.int64)
        for start in range(0, len(keys), _BLOCK):
            values[start : start + _BLOCK] = self._find(keys[start : start + _BLOCK])
        return values

    def _buckets(self, keys: np.ndarray) -> np.ndarray:
        return (keys >> self._shift).view(np.int64)

    def _find(self, keys: np.ndarray) -> np.ndarray:
        place, wanted = self._starts.take(self._buckets(keys)), keys.view(np.int64)
        found = self._entries.take(place, axis=0)
        astray = np.flatnonzero(found[:, 0] != wanted)
        while len(astray):
            place[astray] += 1
            found[astray] = entries = self._entries.take(place[astray], axis=0)
            astray = astray[entries[:, 0] != wanted[astray]]
        return np.asarray(found[:, 1])
