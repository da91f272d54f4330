"""Reading what a reviewer decided, and applying it to the data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.files.columns import examples, named
from noisygraph.files.edges import with_edges
from noisygraph.files.labels import class_key, classes_by_key, find_class, read_labels
from noisygraph.files.table import Table, log, open_table
from noisygraph.files.writing import unescape
from noisygraph.storage.archive import PathLike

KEY_PREFIX = "id:"
_RIGHT = ("ok", "keep", "right", "correct")
_WRONG = ("wrong", "remove")

_Subject = TypeVar("_Subject")
_Verdict = TypeVar("_Verdict")


@dataclass(frozen=True)
class Verdicts:
    """A review of `graph`, whose nodes are named here by their rows.

    `classes` holds a node's true class, or None if all that is known is that its label is wrong.
    `edges` holds, for rows i < j, whether the edge is real.
    """

    graph: Graph
    classes: dict[int, str | None] = field(default_factory=dict)
    edges: dict[tuple[int, int], bool] = field(default_factory=dict)

    def verified(self) -> np.ndarray | None:
        """Return the per-node classes that `fit` and `audit` take as `verified`."""
        if not any(self.classes.values()):
            return None
        values = np.full(self.graph.n_nodes, None, object)
        values[list(self.classes)] = list(self.classes.values())
        return values

    def kept_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` without those that were marked wrong and given no other class."""
        kept = labels.copy()
        kept[[row for row, label in self.classes.items() if label is None]] = None
        return kept

    def kept_graph(self) -> Graph:
        """Return the graph without the edges that were marked wrong."""
        n = self.graph.n_nodes
        false = [i * n + j for (i, j), is_real in self.edges.items() if not is_real]
        if not false:
            return self.graph
        i, j, weights = self.graph.edges()
        keep = ~np.isin(i.astype(np.int64) * n + j, false)
        return with_edges(self.graph.ids, i[keep], j[keep], weights[keep])


def read_verdicts(
    paths: Iterable[PathLike], graph: Graph, labels: np.ndarray, encoding: str = "utf-8"
) -> Verdicts:
    """Read the filled-in labels.csv and edges.csv of an audit, or tables of ids and true classes.

    A verdict on a label is a class, "ok", "suggested" or "wrong". One on an edge is "ok" or
    "wrong". `graph` and `labels` are what `read_data` gives.
    """
    review, files = _Review(graph, labels), [Path(path) for path in paths]
    for path in files:
        review.read(path, encoding)
    found = review.verdicts
    if files and not found.classes and not found.edges:
        raise ValueError(
            f"no verdict is filled in: {examples(files)}; fill in the verdict column and save "
            "the file as CSV"
        )
    if files:
        log.info(f"verdicts on labels: {len(found.classes):,}; on edges: {len(found.edges):,}")
    return found


def has_verdicts(path: Path) -> bool:
    """Tell whether anything is written in a verdict column of the table at `path`."""
    with open_table(path, "verified", {"verdict": "verdict"}) as table:
        return any(len(table.texts(k)[0]) for k in named(table.names, "verdict"))


class _Review:
    """Gathers verdicts, and refuses those that are unclear, misplaced or contradictory."""

    def __init__(self, graph: Graph, labels: np.ndarray) -> None:
        self.graph, self.verdicts = graph, Verdicts(graph)
        self.classes = classes_by_key(labels)

    @cached_property
    def rows(self) -> dict[str, int]:
        return {node: row for row, node in enumerate(self.graph.ids.tolist())}

    def read(self, path: Path, encoding: str) -> None:
        wanted = {"id": None, "label": None, "verdict": None}
        with open_table(path, "verified", wanted, None, encoding, self.rows) as table:
            if named(table.names, "verdict"):
                (self._edges if named(table.names, "source") else self._labels)(table)
                return
        if named(table.names, "suggested") or named(table.names, "spurious_probability"):
            raise ValueError(f"{path} has lost its column 'verdict'; {table.describe()}")
        checked = read_labels(path, encoding=encoding, nodes=self.rows)
        for node, label in zip(checked.ids, checked.values, strict=True):
            if label is not None:
                place = f"{path}, id {node!r}"
                row, verdict = self._row(node, place), find_class(label, self.classes, place)
                _record(self.verdicts.classes, row, verdict, place)

    def _labels(self, table: Table) -> None:
        for cells, (node,) in _filled_rows(table, ["id"]):
            place, word = f"{table.path}, id {node!r}", class_key(cells["verdict"])
            row = self._row(node, place)
            verdict: str | None = cells["verdict"]
            if word in self.classes:
                verdict = self.classes[word]
            elif word in _WRONG:
                verdict = None
            elif word in _RIGHT or word == "suggested":
                column = "label" if word in _RIGHT else "suggested"
                if not cells.get(column):
                    raise ValueError(f"{place}: {word!r} needs the row's {column}; write the class")
                verdict = find_class(cells[column], self.classes, place)
            else:
                raise ValueError(
                    f"{place}: the verdict {verdict!r} is unclear; write ok, suggested, wrong, "
                    f"or a class ({examples(sorted(self.classes.values()), 8)})"
                )
            _record(self.verdicts.classes, row, verdict, place)

    def _edges(self, table: Table) -> None:
        for cells, ends in _filled_rows(table, ["source", "target"]):
            place, word = f"{table.path}, edge {examples(ends)}", class_key(cells["verdict"])
            if word not in _RIGHT + _WRONG:
                raise ValueError(f"{place}: the verdict {word!r} is unclear; write ok or wrong")
            i, j = sorted(self._row(node, place) for node in ends)
            if self.graph.adjacency[i, j]:
                _record(self.verdicts.edges, (i, j), word in _RIGHT, place)
            elif word in _RIGHT:
                raise ValueError(f"{place}: that edge is not in the edge list; add it there")

    def _row(self, node: str, place: str) -> int:
        if node not in self.rows:
            raise ValueError(
                f"{place}: {node!r} is not a node; the graph has {examples(self.rows)}"
            )
        return self.rows[node]


def _filled_rows(table: Table, id_names: list[str]) -> Iterator[tuple[dict[str, str], list[str]]]:
    """Yield the cells, by column name, and the ids of each row that has a verdict."""
    optional = [name for name in ("label", "suggested", "key") if named(table.names, name)]
    names = ["verdict", *id_names, *optional]
    texts, codes = table.texts(*map(table.position, names))
    texts = np.append(texts, "")
    for row in np.flatnonzero(codes[0] >= 0):
        cells = {name: unescape(texts[c[row]]) for name, c in zip(names, codes, strict=True)}
        keyed = cells.get("key", "").split(KEY_PREFIX)[1:]
        if len(keyed) == len(id_names):
            yield cells, [unquote(node.strip()) for node in keyed]
        else:
            yield cells, [cells[name] for name in id_names]


def _record(
    verdicts: dict[_Subject, _Verdict], subject: _Subject, verdict: _Verdict, place: str
) -> None:
    if verdicts.setdefault(subject, verdict) != verdict:
        raise ValueError(f"{place}: this contradicts an earlier verdict; keep one of the two")
