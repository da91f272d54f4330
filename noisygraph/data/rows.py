"""Which node each row of a user's table, Series, mapping or array belongs to."""

from collections.abc import Mapping, Sized
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.ids import are_row_numbers, factorise, id_array, make_ids, positions_in

ID = "id"  # the column in which a table carries its ids


def as_table(value: Any) -> nw.DataFrame[Any] | None:
    """Return `value` as a narwhals frame if it is a pandas, polars or Arrow table."""
    try:
        table = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"a table has two columns of one name; rename one. {error}") from None
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    return table if isinstance(table, nw.DataFrame) else None


def is_long(table: nw.DataFrame[Any] | None) -> bool:
    """Tell whether `table` has a row for each label, and not for each node."""
    return table is not None and {"source", "label"} <= set(table.columns)


def graph_for(graph: Any, features: Any, *others: Any) -> Graph:
    """Return `graph` as a `Graph`. For None, make one without edges from the other arguments.

    The first argument that is given sets the number of nodes. The first that names as many
    nodes sets their ids.
    """
    if graph is not None:
        return as_graph(graph)
    n = None
    for value in (value for value in (features, *others) if value is not None):
        table = as_table(value)
        ids = own_ids(value if table is None else table, "the table's ids")
        if ids is not None and is_long(table):
            ids = factorise(ids)[0]
        unordered = isinstance(value, Mapping) or is_long(table)
        if n is None:
            n = _n_rows(value) if ids is None else len(ids)
        elif unordered:
            continue  # Its order says nothing about the rows of an earlier argument.
        if ids is not None and len(ids) == n and not are_row_numbers(ids):
            make_ids(ids, "the table's index or id column")
            return Graph.from_edges([], [], nodes=ids)
    if n is None:
        raise ValueError("graph is None, and so is all that could tell which nodes there are")
    return Graph.from_edges([], [], nodes=np.arange(n))


def own_ids(value: Any, name: str) -> np.ndarray | None:
    """Return the ids that `value` carries: its keys, its column "id", or its pandas index."""
    if isinstance(value, Mapping):
        return id_array(list(value), name)
    if isinstance(value, nw.DataFrame) and ID in value.columns:
        return id_array(np.asarray(value.get_column(ID).to_native()), name)
    return _index(value, name)


def node_rows(
    graph: Graph, value: Any, name: str, used: np.ndarray | None = None, repeats: bool = False
) -> np.ndarray:
    """Return the position in `graph.ids` of each row of `value`.

    Rows are matched by the ids that they carry. Rows that carry none go by position, as do rows
    where only one side has names. A row outside the mask `used` may be of no node, and gets -1.
    With `repeats`, a node may have many rows.
    """
    ids, n = own_ids(value, f"the ids of {name}"), graph.n_nodes
    if ids is None:
        if _n_rows(value) != n:
            raise ValueError(
                f"{name} has shape {getattr(value, 'shape', (len(value),))}; give one entry for "
                f"each of the graph's {n} nodes, in the order of graph.ids"
            )
        return np.arange(n)
    rows = positions_in(graph.ids, ids)
    has_column = isinstance(value, nw.DataFrame) and ID in value.columns
    if (rows < 0).any() and not (repeats or isinstance(value, Mapping)):
        index = _index(value, name) if has_column else ids
        numbered = index is None or are_row_numbers(index)
        if has_column and (rows < 0).all() and index is not None and not numbered:
            ids, rows = index, positions_in(graph.ids, index)  # The column is some other id.
        elif len(ids) == n and numbered:
            unnamed_graph = (rows < 0).all() and are_row_numbers(graph.ids)
            if unnamed_graph or not has_column:
                return np.arange(n)
    unknown = rows < 0
    if used is not None and not unknown.all():
        unknown &= used
    if unknown.any():
        raise ValueError(
            f"{name} has ids that are not nodes of the graph, such as {_examples(ids[unknown])} "
            f"({unknown.sum():,} of {len(ids):,} rows); the graph's ids begin "
            f"{_examples(graph.ids)}. Rows are matched by a table's index or its column {ID!r}. "
            "Give the graph the same ids, with Graph(adjacency, ids=...) or "
            "Graph.from_edges(..., nodes=...), or reset the index to go by position"
        )
    if not repeats and (uses := np.bincount(rows[rows >= 0], minlength=1)).max() > 1:
        raise ValueError(
            f"{name} has the id {graph.ids.item(uses.argmax())!r} more than once; give each node "
            "one row"
        )
    return rows


def _index(value: Any, name: str) -> np.ndarray | None:
    native = value.to_native() if isinstance(value, nw.DataFrame) else value
    indexed = is_pandas_like_dataframe(native) or is_pandas_like_series(native)
    return id_array(native.index, name) if indexed else None


def _n_rows(value: Any) -> int:
    if getattr(value, "shape", ()):
        return value.shape[0]
    if isinstance(value, str) or not isinstance(value, Sized):
        raise TypeError(f"expected an entry for each node, not {value!r}")
    return len(value)


def _examples(ids: np.ndarray) -> str:
    return ", ".join(map(repr, ids[:3].tolist()))
