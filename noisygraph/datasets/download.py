"""Fetching a file once, and trusting it only if it has the pinned hash."""

import hashlib
from pathlib import Path

from noisygraph.storage.replacing import replacing

_TIMEOUT_SECONDS = 60
_MAX_BYTES = 200_000_000


def blob_id(content: bytes) -> str:
    """Return the id that git gives a file, so a pin can be checked against its repository."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def fetch(address: str, path: Path, pin: str) -> bytes:
    """Return the content of `path`, first downloading it from `address` if it is absent."""
    if path.exists():
        content = path.read_bytes()
        if blob_id(content) != pin:
            raise ValueError(
                f"{path} fails its checksum, so it is damaged or another file; delete it, or "
                f"replace it with a copy of {address}"
            )
        return content
    content = _download(address, path)
    if blob_id(content) != pin:
        raise ValueError(
            f"the download of {address} fails its checksum and was not kept; it has "
            f"{len(content):,} bytes and begins {content[:20]!r}"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return content


def _download(address: str, path: Path) -> bytes:
    # Imported here because they are slow to load, and most processes never download.
    from http.client import HTTPException
    from urllib.request import urlopen

    try:
        with urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read(_MAX_BYTES))
    except (OSError, HTTPException) as error:
        raise ConnectionError(
            f"cannot download {address} ({error}); to work offline, put a copy at {path}"
        ) from None
