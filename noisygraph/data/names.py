"""The usual names of columns, which are the same in a file and in a data frame."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|node))$|[a-z](Id|ID)$")

_ANSWERS = "answer|response|vote|choice|annotation|judge?ment"
_WORKERS = (
    "source|completedby|"
    "(assignment)?(annotator|worker|rater|labell?er|coder|performer|judge|contributor)(id)?"
)
# Patterns for `plain` names. A later pattern counts only where no name fits an earlier one.
_USUAL = {
    "source": ["(source|src|from)(node)?(id)?", "node1|id1|nodea|start(id)?|sender|head|subject"],
    "target": [
        "(target|dst|to)(node)?(id)?|dest|destination|tgt",
        "node2|id2|nodeb|end(id)?|receiver|recipient|tail|object",
    ],
    "weight": ["(edge)?weights?", "strength"],
    "type": ["edgetype|relation(ship|type)?|predicate|interaction", "type"],
    "id": ["ids?|nodeid", "nodes?|vertex"],
    "item": ["(assignment)?(task|item|unit|hit|example|instance|question)(id)?"],
    "label": [
        "labels?|class(es)?|category",
        "target|y|group|community|cluster|type|flag|flagged|score|probability",
        _ANSWERS,
    ],
    "answer": [_ANSWERS],
    "label-source": [_WORKERS, "rule|model"],
    "worker": [_WORKERS],
    "group": ["batch(id)?", "group"],
    "title": ["title", "name", "text|description"],
}
_ANY = re.compile("|".join(pattern for ranks in _USUAL.values() for pattern in ranks))
# This is no sign of a header, and only raises a doubt about a column of row numbers.
_USUAL["row"] = ["column1|unnamed0|index|row|no"]
# Neo4j writes a column's role or type after its name, and may name a set of ids: ":END_ID(Shop)".
NEO4J_ID = re.compile(r":((?:START_|END_)?ID)(?:\((.*)\))?$")
_NEO4J_TYPE = re.compile(r":(int|long|float|double|string)$")
_ANSWER_PREFIX = re.compile(r"Answer\.|OUTPUT:")  # Mechanical Turk's and Toloka's


def plain(name: str) -> str:
    """Return a column name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def _key(name: Any) -> str:
    name = str(name)
    if found := NEO4J_ID.search(name):
        return plain(found[1])
    return "answer" if _ANSWER_PREFIX.match(name) else plain(_NEO4J_TYPE.sub("", name))


def is_usual(name: str) -> bool:
    return bool(_ANY.fullmatch(_key(name)))


def named(names: Sequence[Any], column: str) -> list[int]:
    """Return the positions of the name `column`, spelled exactly or else loosely."""
    exact = [k for k, name in enumerate(names) if name == column]
    return exact or [k for k, name in enumerate(names) if plain(str(name)) == plain(column) != ""]


def usual(names: Sequence[Any], role: str) -> list[int]:
    """Return the positions of the best usual names for `role`.

    >>> usual(["Sender", "Source ID", "to"], "source")
    [1]
    """
    keys = list(map(_key, names))
    if {"node3", "id3"}.intersection(keys):  # Then "node1" is a node, and not an end.
        keys = ["" if key[-1:].isdigit() else key for key in keys]
    for pattern in _USUAL.get(role, ()):
        if found := [k for k, key in enumerate(keys) if re.fullmatch(pattern, key)]:
            return found
    return []


def examples(values: Iterable[object], most: int = 3) -> str:
    """Quote the first few of `values` for a one-line message. Whole numbers stay bare."""
    first = list(islice(values, most + 1))
    return ", ".join([*map(_quoted, first[:most])] + ["..."] * (len(first) > most))


def _quoted(value: object) -> str:
    text = str(value)
    if isinstance(value, int | np.integer):
        return text
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
