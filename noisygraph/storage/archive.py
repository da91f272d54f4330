"""The file that holds a saved graph or model: a JSON header, then arrays that can be mapped.

    magic (10 bytes) | header length (uint32) | header CRC-32 (uint32) | header | arrays

Integers are little-endian. The header has the versions of the format and of the library, the kind
of object, its settings, and each array's dtype, shape, offset and CRC-32. Arrays start on multiples
of 64 bytes. Beside each array of a large graph is one with the CRC-32 of each of its pages.
"""

import json
import math
import mmap
import os
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.storage.mapped import MappedArray, page_checksums
from noisygraph.storage.replacing import PathLike, replacing
from noisygraph.version import __version__

FORMAT_VERSION = 3
# A mapped file cannot be replaced on Windows, and elsewhere cutting it short kills the process.
# Up to this many bytes, reading it takes only a moment.
LARGEST_READ = 2**28
_MAGIC = b"NOISYGRAPH"
_PREFIX = struct.Struct(f"<{len(_MAGIC)}sII")
_ALIGNMENT = 64
_PAGES = "/pages"


@dataclass(frozen=True)
class Archive:
    """What a file holds: the name of a class, JSON values, and numeric arrays."""

    kind: str
    settings: Mapping[str, Any]
    arrays: Mapping[str, Any]
    version: int = FORMAT_VERSION


def write_archive(path: PathLike, archive: Archive) -> None:
    """Write `archive` to `path`, atomically."""
    arrays = {name: np.asarray(array, order="C") for name, array in archive.arrays.items()}
    if archive.kind == "Graph" and sum(x.nbytes for x in arrays.values()) > LARGEST_READ:
        arrays |= {name + _PAGES: page_checksums(array) for name, array in arrays.items()}
    entries, offset = {}, 0
    for name, array in arrays.items():
        entries[name] = [array.dtype.str, array.shape, offset, zlib.crc32(array.data)]
        offset = _aligned(offset + array.nbytes)
    versions = {"version": FORMAT_VERSION, "written_by": __version__}
    fields = {**versions, "kind": archive.kind, "settings": archive.settings}
    header = json.dumps({**fields, "arrays": entries}, default=json_value).encode()
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(_PREFIX.pack(_MAGIC, len(header), zlib.crc32(header)) + header)
        for array in arrays.values():
            file.write(bytes(_aligned(file.tell()) - file.tell()))
            file.write(array.data)
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: PathLike, verify: bool | None = None) -> Archive:
    """Read the file at `path`, or map it if it is large. The arrays are read-only.

    `verify` checks their checksums now. By default, a mapped graph has `MappedArray`s instead.
    """
    damaged = f"{path} is damaged or cut short; restore it from a copy or save it again"
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
            raise ValueError(f"{path} is not a graph or model saved by noisygraph")
        small = os.fstat(file.fileno()).st_size <= LARGEST_READ
        file.seek(0)
        content = file.read() if small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _, length, checksum = _PREFIX.unpack(prefix)
    text = content[_PREFIX.size : _PREFIX.size + length]
    if not text or zlib.crc32(text) != checksum:
        raise ValueError(damaged)
    header = json.loads(text)
    if header["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, and this noisygraph reads up to "
            f"{FORMAT_VERSION}; upgrade to noisygraph {header.get('written_by')}, which wrote it"
        )
    arrays: dict[str, Any] = {}
    for name, (dtype, shape, offset, _) in header["arrays"].items():
        start = _aligned(_PREFIX.size + length) + offset
        try:
            arrays[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        except ValueError:
            raise ValueError(damaged) from None
    if verify is not False:
        waits = verify is None and not small and header["kind"] == "Graph"
        for name, (*_, checksum) in header["arrays"].items():
            if not name.endswith(_PAGES):
                mapped = MappedArray(arrays[name], checksum, arrays.get(name + _PAGES), damaged)
                arrays[name] = mapped if waits else np.asarray(mapped)
    return Archive(header["kind"], header["settings"], arrays, header["version"])


def _aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def json_value(value: object) -> object:
    """Turn a NumPy scalar into its Python value, for the `default` of `json.dumps`."""
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"cannot save {value!r}: only numbers, text and tuples of them can be saved")
