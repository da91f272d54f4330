"""What every format is read into: named columns of cells."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from noisygraph.backends.memory import require_memory
from noisygraph.data.names import examples

log = logging.getLogger("noisygraph.files")

Array: TypeAlias = Any  # an Arrow array in chunks

MAX_COLUMNS = 10_000
EXACT = 2**53  # A float holds every whole number below this.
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
    n_levels: int = 0  # of the index of pandas, which comes first
    mixed: Mapping[int, str] = field(default_factory=dict)  # by column, its field of two shapes


def require_room(path: Path, n_bytes: int) -> None:
    require_memory(n_bytes, f"reading {path}", "use a part of it")


def check_width(path: Path, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}; "
            "save a matrix this wide as .npy or .npz"
        )


def ask_for_sheet(path: Path, parts: str, names: Iterable[str], kind: str) -> ValueError:
    return ValueError(
        f"{path} has the {parts} {examples(names, 20)}; choose the one with the {kind} with "
        f"--{kind}-sheet (in Python, sheet=)"
    )


def is_list(kind: Any) -> bool:
    return "list" in str(kind).partition("<")[0]


def column_of(values: Sequence[Any]) -> Array:
    """Return a column of text, or of numbers if the file typed them so. None is an empty cell."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pa.chunked_array([values], pa.string())
    if types <= {int, float} and all(abs(value) < EXACT for value in values if value):
        return pa.chunked_array([values], pa.float64())
    return column_of(list(map(cell_text, values)))


def as_text(column: Array) -> Array:
    """Return any column as text, as `cell_text` spells it. An empty cell is ""."""
    if is_list(column.type):
        column = column_of(["; ".join(map(cell_text, x or [])) for x in column.to_pylist()])
    if pa.types.is_floating(column.type) and (np.abs(column.drop_null()) < EXACT).all():
        column = cast(column, "int64") or column
    texts = cast(column, "string") or column_of(list(map(cell_text, column.to_pylist())))
    return texts.fill_null("")


def cast(column: Array, kind: object) -> Array | None:
    """Return `column` with the type `kind`, or None if a cell does not fit."""
    try:
        column[:100].cast(kind)  # Most columns that fail do so here, at no cost.
        return column.cast(kind)
    except pa.ArrowException:
        return None


def cell_text(value: object) -> str:
    """Spell a value as a spreadsheet shows it, so that the number 7 is the id "7"."""
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT:
        return f"{value:.0f}"
    return "" if value is None else str(value)


def matches(cells: Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the regular expression is found."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))
