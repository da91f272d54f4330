"""What a reviewer decided: the words of a verdict, gathering verdicts, and applying them."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.data.classes import class_key
from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.labels import is_unlabelled, read_column
from noisygraph.data.names import examples
from noisygraph.data.sources import read_per_node
from noisygraph.files.cells import log
from noisygraph.files.label_file import read_labels
from noisygraph.report.sheets import (
    Cells,
    FilledRow,
    Sheet,
    Subject,
    is_fragile,
    may_show_as,
    naming_cells,
    subject_of,
)
from noisygraph.storage.replacing import PathLike

_RIGHT = ("ok", "keep", "right", "correct")
_WRONG = ("wrong", "remove")
# Each word that verifies a class, with the column that holds the class.
_COLUMN_OF = dict.fromkeys(_RIGHT, "label") | {"accept": "best_other", "suggested": "suggested"}
# After the first, the rest of a cell is a class whatever it looks like. The second is how the next
# sheets carry a new class, so that it need not be confirmed in every round.
CLASS_PREFIX, _CONFIRMED_PREFIX = "class: ", "new class: "
_SHEET_ENDINGS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Verdicts:
    """A review of `graph`, whose nodes are named here by their rows.

    Attributes
    ----------
    classes : dict
        A node's true class, or None if all that is known is that its label is wrong.
    wrong : dict
        For each None in `classes`, the label that the reviewer saw, if the sheet shows it.
    edges : dict
        For rows i < j, whether the edge is real.
    carried : dict
        The cells that the next sheets repeat for each node and edge: its verdict and its notes.
    """

    graph: Graph
    classes: dict[int, Any] = field(default_factory=dict)
    edges: dict[tuple[int, int], bool] = field(default_factory=dict)
    carried: dict[Subject, Cells] = field(default_factory=dict)
    wrong: dict[int, Any] = field(default_factory=dict)

    def verified(self) -> np.ndarray | None:
        """Return the per-node classes that `fit` and `audit` take as `verified`."""
        values = np.full(self.graph.n_nodes, None, object)
        values[list(self.classes)] = list(self.classes.values())
        return values if any(label is not None for label in self.classes.values()) else None

    def rejected(self) -> dict[Any, Any] | None:
        """Return what `fit` and `audit` take as `rejected`: ids, and the classes they are not."""
        rows = [row for row, label in self.classes.items() if label is None]
        # True stands for a node's label, and so does a class that is itself True or False.
        named = {row: label for row, label in self.wrong.items() if not isinstance(label, bool)}
        return {self.graph.ids.item(row): named.get(row, True) for row in rows} or None

    def kept_graph(self) -> Graph:
        """Return the graph without the edges that were marked wrong."""
        false = [pair for pair, is_real in self.edges.items() if not is_real]
        return self.graph.without_edges(*zip(*false, strict=True)) if false else self.graph


def read_verdicts(
    paths: PathLike | Iterable[PathLike],
    graph: Any,
    labels: Any,
    encoding: str = "utf-8",
    *,
    classes: Iterable[Any] = (),
    new_classes: Iterable[Any] = (),
) -> Verdicts:
    """Read the sheets of a review, or tables of ids and true classes.

    Parameters
    ----------
    paths : path, or several
        Files, or folders that hold sheets.
    graph, labels
        What was audited, with one label a node in the order of `graph.ids`, as in the report's
        attributes. `labels` may be None if `classes` is given.
    classes : sequence, optional
        The known classes, if `labels` does not have them all.
    new_classes : sequence, optional
        Classes that no label has, and that a verdict may name.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "verdicts.csv"
    >>> _ = path.write_text("id,verdict\\na,blue\\nc,wrong\\n")
    >>> verdicts = read_verdicts(path, Graph.from_edges("a b".split(), "b c".split()),
    ...                          ["red", "blue", "red"])
    >>> verdicts.verified().tolist(), verdicts.rejected()
    (['blue', None, None], {'c': 'red'})
    """
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    review = _Review(as_graph(graph), labels, classes, new_classes)
    rows = [
        row
        for path in sheet_paths(given)
        for row in _filled_rows(path, encoding, review.rows, is_named=path in given)
    ]
    if given and not rows:
        raise ValueError(
            f"no verdict is filled in: {examples(given)}; fill in the column verdict and save the "
            "sheet, or give the verdicts.csv that the page saved"
        )
    review.add(rows)
    found = review.verdicts
    if given:
        log.info(f"verdicts on labels: {len(found.classes):,}; on edges: {len(found.edges):,}")
    return found


def sheet_paths(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, with the tables of each folder in its place."""
    files = []
    for path in paths:
        if path.is_dir():  # Names that start so are hidden files, and an open workbook's lock.
            inside = (file for file in sorted(path.iterdir()) if file.name[0] not in ".~")
            files += [file for file in inside if file.suffix.lower() in _SHEET_ENDINGS]
        else:
            files.append(path)
    return files


def _filled_rows(
    path: Path, encoding: str, nodes: Collection[str], is_named: bool
) -> list[FilledRow]:
    """Return a sheet's rows. Another table holds true classes only if the user named it."""
    sheet = Sheet(path, encoding)
    if sheet.has("verdict"):
        return list(sheet.filled_rows(nodes))
    if sheet.has("cleaned_label"):
        if is_named:
            raise ValueError(f"{path} is an audit's result, and has no verdicts; give its folder")
        return []
    if any(map(sheet.has, ("suggested", "best_other", "spurious_probability"))):
        raise ValueError(f"{path} has lost its column 'verdict'; {sheet.describe()}")
    if not is_named:
        log.warning(f"{path} has no column 'verdict', and is left out")
        return []
    checked = read_labels(path, encoding=encoding, nodes=nodes)
    return [
        FilledRow(str(path), (node,), CLASS_PREFIX + label, {}, {})
        for node, label in zip(checked.ids, checked.values, strict=True)
        if label is not None
    ]


class Vocabulary:
    """Reads and writes verdicts on labels, among classes that may be called "ok" or "007"."""

    def __init__(self, classes: Iterable[Any]) -> None:
        self.known = {str(label): label for label in classes}
        self.new: set[Any] = set()
        self._by_key = {class_key(text): label for text, label in self.known.items()}
        self._fragile = [text for text in self.known if is_fragile(text)]

    def confirm(self, label: Any) -> None:
        """Let verdicts name a class that no label has."""
        if is_unlabelled(label) or class_key(str(label)) == "-1":
            raise ValueError(f"{label!r} means unlabelled, so it cannot be a new class")
        if class_key(str(label)) not in self._by_key:
            if str(label).isdecimal() and all(type(c) is int for c in self.known.values()):
                label = int(label)
            self.known[str(label)] = self._by_key[class_key(str(label))] = label
            self._fragile += [str(label)] * is_fragile(str(label))
            self.new.add(label)

    def write(self, label: Any) -> str:
        """Return the verdict for a class, or for None the one that rejects a label."""
        if label is None:
            word = next((word for word in _WRONG if word not in self._by_key), _WRONG[0])
            while word in self._by_key:
                word += "!"
            return word
        if label in self.new:
            return f"{_CONFIRMED_PREFIX}{label}"
        text = str(label)
        key = class_key(str(label))
        is_unclear = key in _COLUMN_OF or key.rstrip("!") in _WRONG or is_fragile(text)
        is_unclear |= key.startswith((CLASS_PREFIX, _CONFIRMED_PREFIX))
        return CLASS_PREFIX * (is_unclear or len(self.matches(text)) > 1) + text

    def read(self, row: FilledRow, label: Any, place: str) -> Any:
        """Return the class that a row verifies, or None if it rejects the node's `label`."""
        word = class_key(row.verdict)
        for prefix in (CLASS_PREFIX, _CONFIRMED_PREFIX):
            if word.startswith(prefix):
                name = row.verdict[len(prefix) :].strip()
                return self._only(name, self._spelt(name), place)
        if word in self._by_key:
            found = self._only(row.verdict, self.matches(row.verdict), place)
            meant = self.matches(row.cells.get(_COLUMN_OF.get(word, ""), ""))
            if word in _WRONG or (word in _COLUMN_OF and meant != [found]):
                log.warning(f"{place}: {row.verdict!r} is read as the class of that name")
            return found
        if word.rstrip("!") in _WRONG:
            return None
        if word not in _COLUMN_OF:
            if found := self.matches(row.verdict):
                return self._only(row.verdict, found, place)
            raise ValueError(
                f"{place}: the verdict {row.verdict!r} is unclear; write ok, accept, wrong, or a "
                f"class ({examples(self.known, 8)}); {_confirming(row.verdict)}"
            )
        column = _COLUMN_OF[word]
        if not (cell := row.cells.get(column, "")):
            raise ValueError(f"{place}: {word!r} needs the row's {column}; write the class")
        if column == "label" and self.shows(cell, label):
            return label
        return self._only(cell, self.matches(cell), place)

    def matches(self, cell: str) -> list[Any]:
        """Return the classes that `cell` is, or that a spreadsheet may have turned into it."""
        numbers = [text for text in self._fragile if may_show_as(text, cell, is_other=True)]
        return list(dict.fromkeys([*self._spelt(cell), *map(self.known.get, numbers)]))

    def shows(self, cell: str, label: Any) -> bool:
        """Tell whether `cell` is the class `label`, perhaps respelt by a spreadsheet."""
        found = self.matches(cell)
        return label is not None and (label in found if found else may_show_as(str(label), cell))

    def _spelt(self, text: str) -> list[Any]:
        if text in self.known:
            return [self.known[text]]
        return [self._by_key[class_key(text)]] if class_key(text) in self._by_key else []

    def _only(self, text: str, found: list[Any], place: str) -> Any:
        if not found:
            raise ValueError(
                f"{place}: {text!r} is not a class in the label file, which has "
                f"{examples(self.known, 8)}; {_confirming(text)}"
            )
        if len(found) > 1:
            raise ValueError(
                f"{place}: a spreadsheet shows the classes {examples(found)} alike; write the "
                f"verdict as '{CLASS_PREFIX}{found[0]}'"
            )
        return found[0]


def _confirming(name: str) -> str:
    return f"if it is a new class, give --new-class {examples([name])} (in Python, new_classes=)"


class _Review:
    """Gathers verdicts, and refuses those that are unclear, misplaced or contradictory."""

    def __init__(
        self, graph: Graph, labels: Any, classes: Iterable[Any], new_classes: Iterable[Any]
    ) -> None:
        self.graph, self.verdicts = graph, Verdicts(graph)
        given, self._codes = read_per_node(graph, labels, "labels")
        self._given = [*given.tolist(), None]  # The code -1 is no label.
        named = {*given.tolist(), *read_column(list(classes), "classes")[0].tolist()}
        self.words = Vocabulary(sorted(named, key=str))
        for label in new_classes:
            self.words.confirm(label)
        # By node or edge: each verdict with its place, and a name for those that conflict.
        self._places: dict[object, list[str]] = defaultdict(list)
        self._conflicts: dict[object, str] = {}

    @cached_property
    def rows(self) -> dict[str, int]:
        rows = {str(node): row for row, node in enumerate(self.graph.ids.tolist())}
        if len(rows) < self.graph.n_nodes:
            raise ValueError("the graph has ids that are the same as text, such as 7 and '7'")
        return rows

    def add(self, rows: list[FilledRow]) -> None:
        for row in rows:
            if len(row.ids) == 1 and row.verdict.lower().startswith(_CONFIRMED_PREFIX):
                self.words.confirm(row.verdict[len(_CONFIRMED_PREFIX) :].strip())
        for row in rows:
            cells = self.verdicts.carried.setdefault(subject_of(row.ids), naming_cells(row.ids))
            for name, text in row.notes.items():
                cells[name] = _both_notes(cells.get(name, ""), text)
            if row.verdict:
                (self._label if len(row.ids) == 1 else self._edge)(row, cells)
        if self._conflicts:
            lines = (
                f"\n- {name}: {'; '.join(self._places[k])}" for k, name in self._conflicts.items()
            )
            raise ValueError(
                f"verdicts contradict each other on {len(self._conflicts):,} of the rows; keep one "
                f"verdict for each:{''.join(lines)}"
            )

    def _label(self, row: FilledRow, cells: Cells) -> None:
        place, found = f"{row.place}, id {row.ids[0]!r}", self.verdicts.classes
        node = self._node(row.ids[0], place)
        label = self._given[self._codes[node]]
        verdict, seen = self.words.read(row, label, place), row.cells.get("label", "")
        if seen and label not in (None, verdict) and not self.words.shows(seen, label):
            log.warning(f"{place}: the row has the label {seen!r}, but the node now has {label!r}")
            if verdict is None:  # What was rejected is gone.
                cells["note"] = _both_notes(cells.get("note", ""), f"the label {seen} was rejected")
                return
        earlier = found.get(node, verdict)
        told = "wrong" if verdict is None else repr(verdict)
        self._places[node].append(f"{told} in {row.place}")
        if earlier != verdict:
            # "The label is wrong" agrees with any class but the label.
            named = verdict if earlier is None else earlier
            is_label = named == label or self.words.shows(seen or cells.get("label", ""), named)
            if None not in (earlier, verdict) or is_label:
                self._conflicts[node] = f"id {row.ids[0]!r}"
            verdict = named
        found[node] = verdict
        shown = seen or cells.get("label", "") if label is None else str(label)
        if verdict is None and len(named := self.words.matches(shown)) == 1:
            self.verdicts.wrong[node] = named[0]
        cells |= {"label": shown, "verdict": self.words.write(verdict)}

    def _edge(self, row: FilledRow, cells: Cells) -> None:
        place, word = f"{row.place}, edge {examples(row.ids)}", class_key(row.verdict)
        if word not in _RIGHT + _WRONG:
            raise ValueError(f"{place}: the verdict {row.verdict!r} is unclear; write ok or wrong")
        is_real = word in _RIGHT
        i, j = sorted(self._node(node, place) for node in row.ids)
        if self.graph.adjacency[i, j]:
            self._places[i, j].append(f"{word} in {row.place}")
            if self.verdicts.edges.setdefault((i, j), is_real) != is_real:
                self._conflicts[i, j] = f"edge {examples(row.ids)}"
        elif is_real:
            raise ValueError(f"{place}: that edge is not in the edge list; add it there")
        cells["verdict"] = _RIGHT[0] if is_real else _WRONG[0]

    def _node(self, node: str, place: str) -> int:
        if not node:
            raise ValueError(f"{place}: the verdict has no id; fill it in, or delete the row")
        if node not in self.rows:
            raise ValueError(
                f"{place}: {node!r} is not a node; the graph has {examples(self.rows)}"
            )
        return self.rows[node]


def _both_notes(first: str, second: str) -> str:
    """Join two notes on one row, leaving out what the second repeats."""
    return " | ".join(dict.fromkeys(filter(None, [*first.split(" | "), *second.split(" | ")])))
