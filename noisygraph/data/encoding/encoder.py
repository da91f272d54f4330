"""The one way from a user's features to a fit's, which is saved to read later features alike."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from noisygraph.backends.memory import blocks, private_rng, sample_rows
from noisygraph.data import columns
from noisygraph.data.classes import class_key
from noisygraph.data.columns import as_kind, as_texts, column_values, gaps_in, kind_of
from noisygraph.data.encoding.mixed_table import Cells, MixedTable, number_matrix, take
from noisygraph.data.encoding.parts import keep_columns
from noisygraph.data.encoding.relevance import sample_edges, targets
from noisygraph.data.features import Features, Matrix, as_matrix, check_features, dense, take_rows
from noisygraph.data.graph import Graph
from noisygraph.data.labels import Annotations
from noisygraph.data.names import examples
from noisygraph.data.rows import ID, as_table, located, node_table, table_rows
from noisygraph.storage.schema import record

_SAMPLE = 50_000  # rows, from which the kinds, the categories and the vocabulary are learnt
_MOST_BLANKED = 1000  # columns of one node that an explanation tells apart
_WORDING = {
    columns.NUMBER: "read as numbers",
    columns.CATEGORY: "read as categories",
    columns.TEXT: "read as text",
    columns.DATE: "read as dates",
    columns.EMBEDDING: "read as embeddings",
    columns.IDENTIFIER: "left out as ids, since no value repeats",
    columns.EMPTY: "left out, since they are empty",
    columns.LABEL: "left out, since they are the labels",
    columns.UNKNOWN: "left out, since they hold no numbers, text, dates or lists",
}

_log = logging.getLogger("noisygraph")


@record("encoder")
@dataclass(frozen=True)
class Encoder:
    """How the features of a fit were read.

    Attributes
    ----------
    n_columns : int
        Of the matrix or table, without its ids. 0 for no features.
    names, kinds : lists, or None
        Each column's name, by which a later table is matched, and its `kind_of`.
    mixed : MixedTable or None
        For a table whose columns are weighed. A table of numbers alone is read as a matrix, unless
        a few of its columns say nearly all.
    used : ndarray or None
        The columns that are kept of a sparse matrix, if some had no entry.
    zero_rows_are_gaps : bool
        As they were to the models in files of format 1.
    """

    n_columns: int
    names: list[Any] | None = None
    kinds: list[str] | None = None
    mixed: MixedTable | None = None
    used: np.ndarray | None = None
    zero_rows_are_gaps: bool = False

    def named(self, names: Sequence[Any]) -> Encoder:
        """Return this encoder with names for a matrix's columns. A table keeps its own."""
        if len(names) != self.n_columns:
            raise ValueError(f"feature_names has {len(names)} names for {self.n_columns} features")
        return self if self.names is not None else replace(self, names=list(names))

    def column_kinds(self) -> dict[Any, str]:
        """Return how each named column was read."""
        names = self.names or []
        kinds = [kind.partition(" ")[0] for kind in self.kinds or [columns.NUMBER] * len(names)]
        return dict(zip(names, kinds, strict=True))

    def apply(
        self,
        graph: Graph,
        features: Any,
        rows: np.ndarray | None = None,
        new: np.ndarray | None = None,
    ) -> Features | None:
        """Read the features of a later graph, or of its `rows`, as those of the fit were read.

        `new` marks the nodes that may not have been in the fit.
        """
        if as_table(features) is not None:
            return self.encode(*self._cells(graph, features, rows), new)
        if features is not None and rows is not None:
            features = take_rows(as_matrix(features, graph.n_nodes), rows)
        n_rows = graph.n_nodes if rows is None else len(rows)
        return self._read_matrix(check_features(features, n_rows))

    def blanked(
        self, graph: Graph, features: Any, row: int
    ) -> tuple[list[tuple[Any, Any]], Features | None]:
        """Return the names and values of a node's columns; and its features without each in turn.

        A last row has all the columns.
        """
        if features is None:
            return [], None
        if as_table(features) is not None:
            cells, places = self._cells(graph, features, np.array([row]))
            filled = [name for name in cells if places[0] >= 0 and not gaps_in(cells[name])[0]]
            names = filled[:_MOST_BLANKED]
            copies = {x: values.repeat(len(names) + 1, axis=0) for x, values in cells.items()}
            copies |= {name: _with_gap(copies[name], k) for k, name in enumerate(names)}
            rows = np.where(places >= 0, np.arange(len(names) + 1), -1)
            return [(name, cells[name][0]) for name in names], self.encode(copies, rows)
        own = take_rows(as_matrix(features, graph.n_nodes), np.array([row]))
        values = dense(own)[0]
        gap = 0 if sp.issparse(own) else np.nan
        used = np.flatnonzero((values == values) & (values != gap))[:_MOST_BLANKED]
        matrix = own[np.zeros(len(used) + 1, int)]
        matrix[np.arange(len(used)), used] = gap
        names = self.names or list(range(len(values)))
        found = [(names[k], values[k]) for k in used.tolist()]
        return found, self._read_matrix(check_features(matrix, len(used) + 1))

    def _cells(
        self, graph: Graph, features: Any, rows: np.ndarray | None
    ) -> tuple[Cells, np.ndarray]:
        """Return the columns in use of a later table, and each node's row in them."""
        table, places = located(graph, features, rows)
        given = _columns_of(table)
        wanted = self._names_in_use()
        if self.names is None:
            self._check_width(len(given))
            wanted = list(given)
        if missing := [name for name in wanted if name not in given]:
            raise ValueError(
                f"features lacks {examples(missing, 8)}, which the model was fitted on; columns "
                f"are matched by name, and this table has {examples(given, 8)}"
            )
        cells = {name: column_values(given[name]) for name in wanted}
        for name, kind in zip(map(str, self.names or []), self.kinds or [], strict=False):
            if " " in kind:
                cells[name] = as_kind(cells[name], name, kind)
        return cells, places

    def encode(
        self, cells: Cells, rows: np.ndarray, new: np.ndarray | None = None
    ) -> Features | None:
        """Return the features of the table's `rows`, from the `cells` of its columns in use."""
        if self.mixed is not None:
            return self.mixed.apply(cells, rows, new)
        if not cells:
            return None
        single = all(np.can_cast(values.dtype, np.float32) for values in cells.values())
        matrix = np.empty((len(rows), len(cells)), np.float32 if single else np.float64)
        for part in blocks(*matrix.shape):
            matrix[part] = number_matrix(take(cells, rows[part]), list(cells), [])
        matrix[rows < 0] = np.nan
        return self._compact(matrix)

    def _names_in_use(self) -> list[str]:
        kinds = self.column_kinds()
        return [str(name) for name in kinds if kinds[name] in columns.USED_KINDS]

    def _read_matrix(self, matrix: Matrix | None) -> Features | None:
        wanted = self._names_in_use()
        if self.mixed is not None and self.mixed.parts:
            raise TypeError(
                "the model was fitted on a table, so features must be a table with the columns "
                + examples(wanted, 8)
            )
        self._check_width(0 if matrix is None else matrix.shape[1])
        if matrix is None:
            return None
        if self.mixed is None and len(wanted) == len(self.names or []):
            return self._compact(matrix)
        cells = dict(zip(map(str, self.names or []), dense(matrix).T, strict=True))
        return self.encode({name: cells[name] for name in wanted}, np.arange(matrix.shape[0]))

    def _compact(self, matrix: Matrix) -> Matrix:
        if self.zero_rows_are_gaps and isinstance(matrix, np.ndarray):
            return sp.csr_array(matrix, dtype=np.float32)
        if self.used is None:
            return matrix
        if isinstance(matrix, np.ndarray):
            return matrix[:, self.used]
        return keep_columns(matrix, self.used)

    def _check_width(self, given: int) -> None:
        if given != self.n_columns:
            raise ValueError(
                f"features has {given} columns, but the model was fitted on {self.n_columns}; "
                "give the same features as in fit"
            )


def read_features(
    graph: Graph, features: Any, labels: tuple[np.ndarray, Annotations] | None = None
) -> tuple[Encoder, Features | None]:
    """Fit an encoder to a matrix or table, and return it with the features in the graph's order.

    `labels` is the classes and the annotations, by which a mixed table's columns are weighed.
    """
    if (table := node_table(graph, features)) is not None:
        return _fit_table(graph, table, labels)
    matrix = check_features(features, graph.n_nodes)
    if matrix is None:
        return Encoder(0), None
    if not isinstance(matrix, np.ndarray):
        used = np.unique(matrix.indices)
        if 0 < len(used) < matrix.shape[1]:
            return Encoder(matrix.shape[1], used=used), keep_columns(matrix, used)
    return Encoder(matrix.shape[1]), matrix


def _fit_table(
    graph: Graph, table: nw.DataFrame[Any], labels: tuple[np.ndarray, Annotations] | None
) -> tuple[Encoder, Features | None]:
    # The samples are the same in every fit, so that a table is always read the same way.
    rng = private_rng()
    rows, given = table_rows(graph, table), _columns_of(table)
    cells = {name: column_values(column) for name, column in given.items()}
    sample = take(cells, sampled := _sample(rows, _SAMPLE, rng))
    leaked = [] if labels is None else _label_columns(cells, rows, *labels)
    forms = {x: columns.LABEL if x in leaked else kind_of(x, given[x], sample[x]) for x in cells}
    kinds = {name: form.partition(" ")[0] for name, form in forms.items()}
    cells = {name: as_kind(cells[name], name, forms[name], in_fit=True) for name in cells}
    sample = take(cells, sampled)
    mixed = MixedTable.fit(sample, kinds, rng)
    for name in kinds.keys() - {part.name for part in mixed.parts}:
        if kinds[name] in (columns.CATEGORY, columns.TEXT):
            kinds[name] = forms[name] = columns.IDENTIFIER
    for kind, wording in _WORDING.items():
        if found := [name for name in kinds if kinds[name] == kind]:
            _log.info(f"columns {wording}: {examples(found, 8)}")

    cells = {name: cells[name] for name in cells if kinds[name] in columns.USED_KINDS}
    names = [name if isinstance(name, int) else str(name) for name in table.columns if name != ID]
    encoder = Encoder(len(names), names, list(forms.values()))
    if mixed.parts or len(mixed.origins):
        few = take(cells, _sample(rows, _SAMPLE // 10, rng))
        ends = rows[sample_edges(graph, rng)]
        ends = ends[:, (ends >= 0).all(axis=0)]
        training = []
        for nodes, y in [] if labels is None else targets(graph, labels[1], len(labels[0]), rng):
            if (listed := rows[nodes] >= 0).any():
                training.append((take(cells, rows[nodes[listed]]), y[listed]))
        shares = mixed.shares(few, [take(cells, end) for end in ends if len(end)], training)
        if mixed.parts or mixed.needs_weights(shares):
            encoder = replace(encoder, mixed=mixed.weighed(few, shares))
    return encoder, encoder.encode(cells, rows)


def _with_gap(values: np.ndarray, row: int) -> np.ndarray:
    kind = values.dtype.kind
    values = values.astype(values.dtype if kind in "fmM" else object)
    values[row] = None if kind != "f" else np.nan
    return values


def _sample(rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Draw rows in the order of the nodes, so that the table's own order does not matter."""
    rows = rows[rows >= 0]
    return rows[sample_rows(len(rows), limit, rng)]


def _label_columns(
    cells: Cells, rows: np.ndarray, classes: np.ndarray, given: Annotations
) -> list[str]:
    """Return the columns that have a source's name and labels, and would confirm every mistake."""
    found = []
    for source, name in [*enumerate(given.source_names), (0, "label")]:
        if isinstance(name, str) and name in cells:
            own = np.flatnonzero((given.sources == source) & (rows[given.nodes] >= 0))[:_SAMPLE]
            labels = as_texts(classes[given.codes[own]])
            pairs = set(zip(as_texts(cells[name][rows[given.nodes[own]]]), labels, strict=True))
            if pairs and all(class_key(cell) == class_key(label) for cell, label in pairs):
                found.append(name)
    return found


def _columns_of(table: nw.DataFrame[Any]) -> dict[str, nw.Series[Any]]:
    return {str(name): table.get_column(name) for name in table.columns if name != ID}
