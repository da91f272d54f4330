"""Finding the column that plays a role: by the user's choice, or by its usual names."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

# A name, a number counted from 1, or "last". None leaves the choice to the usual names.
Column: TypeAlias = str | int | None

_ENDS = "{0} {0}id {0}node {0}nodeid"
# Each role's names come in ranks. A lower rank counts only where no higher one is present.
_USUAL = {
    "source": [
        " ".join(map(_ENDS.format, ["source", "src", "from"])),
        "node1 id1 nodea startid sender",
    ],
    "target": [
        " ".join(map(_ENDS.format, ["target", "dst", "to"])) + " dest destination tgt",
        "node2 id2 nodeb endid receiver recipient",
    ],
    "weight": ["weight weights edgeweight", "strength"],
    "id": ["id ids nodeid", "node nodes vertex"],
    "label": [
        "label labels class classes category",
        "target y group community cluster type flag flagged score probability",
    ],
    "verdict": ["verdict"],
}
_NAMES = {role: [set(rank.split()) for rank in ranks] for role, ranks in _USUAL.items()}
_ANY_NAME = {"name"}.union(*(rank for ranks in _NAMES.values() for rank in ranks))


def plain(name: str) -> str:
    """Return a column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def is_usual(name: str) -> bool:
    """Tell whether `name` is one that headers often have."""
    return plain(name) in _ANY_NAME


def is_name(column: Column) -> bool:
    """Tell whether the user's choice of column can only be met by a header."""
    return isinstance(column, str) and not column.isdecimal() and column not in ("last", "none")


def named(names: Sequence[str], column: str) -> list[int]:
    """Return the positions of the name `column`, spelled exactly or else loosely."""
    exact = [k for k, name in enumerate(names) if name == column]
    return exact or [k for k, name in enumerate(names) if plain(name) == plain(column)]


def usual(names: Sequence[str], role: str) -> list[int]:
    """Return the positions of the best-ranked usual names for `role`."""
    keys = [plain(name) for name in names]
    matches = ([k for k, key in enumerate(keys) if key in rank] for rank in _NAMES[role])
    return next(filter(None, matches), [])


def examples(values: Iterable[object], most: int = 3) -> str:
    """Quote the first few of `values` for a one-line message."""
    shown: list[str] = []
    for value in values:
        if len(shown) == most:
            return ", ".join([*shown, "..."])
        text = str(value)
        shown.append(repr(text if len(text) <= 60 else f"{text[:57]}..."))
    return ", ".join(shown)
