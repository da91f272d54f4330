"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_SUFFIX = ".noisygraph-partial"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a hidden file that replaces `path` if the block succeeds, and vanishes if not.

    It has the owner and the permissions of the file that it replaces. If the process is killed, it
    stays until the next write to that folder.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    _remove_abandoned(target.parent)
    partial = target.with_name(f".{secrets.token_hex(8)}{_SUFFIX}")
    mode = 0o600 if target.exists() else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(OSError):  # Where nothing can be locked, nothing is removed either.
                _lock(file)
            yield partial
            if target.exists():
                _copy_permissions(target, partial)
            if sys.platform == "win32":  # It renames no open file.
                file.close()
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    before = old.stat()
    if sys.platform != "win32":
        for owner in (-1, before.st_gid), (before.st_uid, -1):
            with suppress(OSError):
                os.chown(new, *owner)
    with suppress(PermissionError):  # Some file systems have no modes.
        shutil.copystat(old, new)  # It copies access lists too, and the time.
        os.utime(new)
        if new.stat().st_gid != before.st_gid:  # Another group must not gain the old one's rights.
            new.chmod(before.st_mode & ~stat.S_IRWXG)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(f".*{_SUFFIX}"):
        with suppress(OSError):
            with path.open("r+b") as file:
                _lock(file)
            path.unlink()


def _lock(file: BinaryIO) -> None:
    """Raise OSError if another writer holds the file. Windows lets nobody remove such a file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
