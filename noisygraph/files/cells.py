"""What every format is read into: named columns of cells."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from noisygraph.backends.memory import require_memory

log = logging.getLogger("noisygraph.files")

Array: TypeAlias = Any  # an Arrow array in chunks

MAX_COLUMNS = 10_000
MEMORY_PER_BYTE = 4  # the text, its cells, and what is made of them


class Extra:
    """A library of the `cli` extra, which is imported when it is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that inspect a module must not set off the import.
            raise AttributeError(attribute)
        try:
            return getattr(import_module(self._name), attribute)
        except ImportError:
            advice = 'in the noisygraph folder, run pip install ".[cli]"'
            raise ImportError(f"reading this file needs {self._name}; {advice}") from None


pa, pc = Extra("pyarrow"), Extra("pyarrow.compute")


@dataclass(frozen=True)
class Cells:
    """The `columns` of a file. `lines` has each row's line or, outside text files, its number."""

    names: list[str]  # "" where the file gives none
    columns: list[Array]
    lines: np.ndarray
    separator: str | None = None
    top_is_certain: bool = True  # as in `header.Top`
    above: tuple[str, ...] = ()  # titles and comments
    nodes: tuple[str, ...] = ()  # those that an edge file declares, isolated ones too


def require_room(path: Path, n_bytes: int) -> None:
    require_memory(n_bytes, f"reading {path}", "use a part of it")


def check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "save a matrix this wide as .npy or .npz"
        )


def is_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]


def text_column(texts: Iterable[str | None]) -> Array:
    return pa.chunked_array([list(texts)], pa.string())


def cell_text(value: object) -> str:
    """Spell a value as a spreadsheet shows it, so that the number 7 is the id "7"."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return f"{value:.0f}"
    return "" if value is None else str(value)


def matches(cells: Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the regular expression is found."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))
