"""Writing results whole or not at all, and never over an input or a reviewer's work."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from noisygraph.files.writing import write_csv
from noisygraph.report.sheets import Sheet
from noisygraph.storage.replacing import replacing

Writer = Callable[[Path], object]

_NOT_CSV = (".tsv", ".gz", ".parquet", ".xlsx", ".xls", ".ods", ".json", ".npy", ".npz")
_HEAD_BYTES, _HEADER_LINES = 4096, 20


def check_table_path(path: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse, before any work, a path that the CSV should not be written to."""
    if path is not None:
        check_path(path, inputs)
        if path.suffix.lower() in _NOT_CSV:
            raise ValueError(f"the output is CSV, so call it {path.with_suffix('.csv')}")


def check_path(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that cannot be written, is an input, or holds a reviewer's work."""
    if path.exists():
        if any(map(path.samefile, inputs)):
            raise ValueError(f"{path} is an input, and is never overwritten; choose another output")
        if not path.is_file():
            raise ValueError(f"cannot write {path}: it is a folder or a device; name a file")
        _check_unreviewed(path)
    check_writable(path, path.resolve().parent)


def write_all(writers: Mapping[Path, Writer]) -> None:
    """Call each writer on a scratch path, and put the files in place once all are whole."""
    with ExitStack() as stack:
        for path, write in writers.items():
            write(stack.enter_context(replacing(path)))
        for path in filter(Path.exists, writers):  # A reviewer may have saved in the meantime.
            _check_unreviewed(path)
    print(f"wrote {', '.join(map(str, writers))}", file=sys.stderr)


def csv_writer(table: Mapping[str, np.ndarray], encoding: str = "utf-8") -> Writer:
    def write(path: Path) -> None:
        with path.open("w", encoding=encoding, newline="") as file:
            write_csv(file, table)

    return write


def emit(
    table: Mapping[str, np.ndarray], path: Path | None, others: Mapping[Path, Writer] | None = None
) -> None:
    """Write `table` to `path`, or with no path to standard output, and `others` with it."""
    writers = {**({path: csv_writer(table)} if path else {}), **(others or {})}
    if writers:
        write_all(writers)
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv(sys.stdout, table)


def check_writable(path: Path, folder: Path) -> None:
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {path}: the folder {folder} is read-only")


def is_sheet(path: Path) -> bool:
    """Tell from its first lines, since it may be any file, whether `path` has a verdict column."""
    with path.open("rb") as file:  # Without its zero bytes, UTF-16 spells words as ASCII does.
        lines = file.read(_HEAD_BYTES).replace(b"\0", b"").lower().splitlines()
    header = rb"(^|[,;\t|])\W*verdict\W*($|[,;\t|])"
    return any(re.search(header, line) for line in lines[:_HEADER_LINES])


def _check_unreviewed(path: Path) -> None:
    if not is_sheet(path):
        return
    try:
        reviewed = any(Sheet(path).filled_rows())
    except ValueError:  # It no longer reads as it was written, so someone has worked on it.
        reviewed = True
    if reviewed:
        raise ValueError(
            f"{path} holds a reviewer's verdicts or notes, and is never overwritten; choose "
            f"another output, and give --verified {path} to use them"
        )
