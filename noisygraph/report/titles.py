"""The text by which a reviewer knows a node."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array, is_missing
from noisygraph.data.rows import ID, as_table, node_rows, origins
from noisygraph.markup import clip

# In characters. A title is a few lines on a card, and the details about a paragraph.
_TITLE_LENGTH, _DETAILS_LENGTH = 300, 1000


class Titles:
    """Each node's title, which is the first of the columns, and its details, which are the rest.

    `given` is None, a sequence in the order of `graph.ids`, a mapping from ids, a Series, a
    table, or a dict of columns.
    """

    def __init__(self, graph: Graph, given: Any) -> None:
        table, self._columns = as_table(given), {}
        if table is not None:
            names = [name for name in table.columns if name != ID]
            self._columns = {name: as_array(table.get_column(name).to_native()) for name in names}
            given = table
        elif isinstance(given, Mapping) and all(map(np.ndim, given.values())):
            self._columns = {name: as_array(column) for name, column in given.items()}
            if len(set(map(len, self._columns.values()))) > 1:
                raise ValueError("the columns of titles differ in length")
            given = next(iter(self._columns.values()), None)
        elif given is not None:
            values = list(given.values()) if isinstance(given, Mapping) else given
            self._columns = {"title": as_array(values)}
        if self._columns:
            # Titles of other things do no harm, so a table may have more rows than the graph.
            rows = node_rows(graph, given, "titles", used=np.zeros(len(given), bool))
            self._entries = origins(rows, graph.n_nodes + 1)  # The last is for the row -1.

    def __bool__(self) -> bool:
        return bool(self._columns)

    @property
    def has_details(self) -> bool:
        return len(self._columns) > 1

    def title(self, row: int) -> str:
        return clip(next((text for _, text in self._cells(row)), ""), _TITLE_LENGTH)

    def details(self, row: int) -> str:
        # Each column gets its share, so that one long text does not push the others out.
        share = _DETAILS_LENGTH // max(len(self._columns) - 1, 1)
        parts = (f"{name}: {clip(text, share)}" for name, text in self._cells(row)[1:] if text)
        return clip(" · ".join(parts), 2 * _DETAILS_LENGTH)

    def _cells(self, row: int) -> list[tuple[str, str]]:
        if not self or (entry := self._entries[row]) < 0:
            return []
        values = ((name, column[entry]) for name, column in self._columns.items())
        return [(name, _as_text(value)) for name, value in values]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float):  # A column of whole numbers with gaps holds floats.
        return "" if is_missing(value) else f"{value:.15g}"
    return "" if np.ndim(value) or is_missing(value) else str(value)
