"""Which node each row of a user's file, table, Series, mapping or array belongs to."""

import logging
from collections.abc import Mapping, Sized
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_like_dataframe, is_pandas_like_series

from noisygraph.data.graph import Graph, as_graph
from noisygraph.data.ids import (
    are_row_numbers,
    as_array,
    factorise,
    id_array,
    make_ids,
    match_ids,
    positions_in,
)
from noisygraph.data.names import NAMED_AS_ID, examples, usual

ID = "id"  # the column in which a table carries its ids

_log = logging.getLogger("noisygraph")


def as_table(value: Any) -> nw.DataFrame[Any] | None:
    """Return `value` as a narwhals frame if it is a pandas, polars or Arrow table."""
    if type(value).__name__ == "RecordBatch":
        return nw.from_arrow(value, backend="pyarrow")
    try:
        table = nw.from_native(value, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"a table has two columns of one name; rename one. {error}") from None
    if isinstance(table, nw.LazyFrame):
        return table.collect()
    return table if isinstance(table, nw.DataFrame) else None


def node_table(graph: Graph, value: Any) -> nw.DataFrame[Any] | None:
    """Return `as_table(value)`, with the graph's ids as "id" if they are under another name.

    Such a table would otherwise go by position, whatever order its ids are in.
    """
    table = as_table(value)
    if table is None or ID in table.columns or len(table) < 2:
        return table
    name = next((name for name in table.columns if _holds_ids(graph, table, name)), None)
    if name is None:
        return table
    index = pandas_index(table, "the table's index")
    if index is not None and not are_row_numbers(index) and _are_nodes(graph, index):
        return table
    return table.rename({name: ID})


def with_ids(graph: Graph, value: Any) -> Any:
    """Return the `node_table` of a table, and anything else as it is."""
    table = node_table(graph, value)
    return value if table is None else table


def _holds_ids(graph: Graph, table: nw.DataFrame[Any], name: str) -> bool:
    column = table.get_column(name)
    is_named = bool(NAMED_AS_ID.search(str(name)) or usual([name], "id"))
    # Numbers may be the graph's ids by chance, as ranks are, so their name must say so too.
    may_be_ids = column.dtype == nw.String or (is_named and column.dtype.is_integer())
    if not may_be_ids or column.null_count():
        return False
    if is_long(table):
        return name not in ("source", "label") and _are_nodes(graph, column.to_native())
    if not is_named and len(table) != graph.n_nodes:
        return False
    parts = column[:9], column  # Most columns fail on their first few cells.
    return all(x.n_unique() == len(x) and _are_nodes(graph, x.to_native()) for x in parts)


def _are_nodes(graph: Graph, ids: Any) -> bool:
    return bool((match_ids(graph.ids, id_array(ids, "ids")) >= 0).all())


def has_id_column(value: Any) -> bool:
    return isinstance(value, nw.DataFrame) and ID in value.columns


def is_long(table: Any) -> bool:
    """Tell whether `table` has a row for each label, and not for each node."""
    return isinstance(table, nw.DataFrame) and {"source", "label"} <= set(table.columns)


def graph_for(graph: Any, features: Any, *others: Any) -> Graph:
    """Return `graph` as a `Graph`. For None, make one without edges from the other arguments.

    The first argument that is given sets the number of nodes. The first that names as many
    nodes sets their ids.
    """
    if graph is not None:
        return _with_unlinked_nodes(graph, features)
    n = None
    for value in (value for value in (features, *others) if value is not None):
        table = as_table(value)
        ids = own_ids(value if table is None else table, "the table's ids")
        if ids is not None and is_long(table):
            ids = factorise(ids)[0]
        unordered = isinstance(value, Mapping) or is_long(table)
        if n is None:
            n = n_rows(value) if ids is None else len(ids)
        elif unordered:
            continue  # Its order says nothing about the rows of an earlier argument.
        if ids is not None and len(ids) == n and not are_row_numbers(ids):
            make_ids(ids, "the table's index or id column")
            return Graph.from_edges([], [], nodes=ids)
    if n is None:
        raise ValueError("graph is None, and so is all that could tell which nodes there are")
    return Graph.from_edges([], [], nodes=np.arange(n))


def _with_unlinked_nodes(given: Any, features: Any) -> Graph:
    """A table of edges cannot list a node without any, so the table of features lists the nodes."""
    graph, edges, table = as_graph(given), as_table(given), as_table(features)
    if table is None or edges is None or edges.shape == graph.adjacency.shape:
        return graph
    ids = own_ids(table, "the ids of features")
    if ids is None or (positions_in(factorise(ids)[0], graph.ids) < 0).any():
        return graph
    make_ids(ids, "features")
    return graph.with_nodes(ids)


def has_names(graph: Graph, given: Any, features: Any) -> bool:
    """Tell whether the user chose the ids of `graph`, which came from `given` and `features`."""
    if graph._is_numbered:
        return False
    if given is None and graph.ids.dtype != object and not has_id_column(as_table(features)):
        # A pandas index with no name is what sorting and filtering left of the row numbers.
        return bool(index_name(features))
    return True


def own_ids(value: Any, name: str) -> np.ndarray | None:
    """Return the ids that `value` carries: its keys, its column "id", or its pandas index."""
    if isinstance(value, Mapping):
        return id_array(list(value), name)
    if has_id_column(value):
        return id_array(as_array(value.get_column(ID).to_native()), name)
    return pandas_index(value, name)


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
        if n_rows(value) != n:
            raise ValueError(
                f"{name} has shape {getattr(value, 'shape', (len(value),))}; give one entry for "
                f"each of the graph's {n} nodes, in the order of graph.ids"
            )
        return np.arange(n)
    is_run = not repeats and not isinstance(value, Mapping)
    is_default = is_run and not has_id_column(value) and len(ids) == n and are_row_numbers(ids)
    if is_default and not graph._is_numbered:
        return np.arange(n)
    rows = match_ids(graph.ids, ids)
    if is_default and (rows < 0).any():
        return np.arange(n)
    if is_run and has_id_column(value) and (rows < 0).all():  # The column is some other id.
        index = pandas_index(value, name)
        if index is not None and not are_row_numbers(index):
            ids, rows = index, match_ids(graph.ids, index)
        elif len(ids) == n and are_row_numbers(graph.ids):
            return np.arange(n)
    _check_start(graph.ids, ids[rows < 0], len(ids), name)
    unknown = rows < 0
    if used is not None and not unknown.all():
        unknown &= used
    if unknown.any():
        raise ValueError(
            f"{name} has ids that are not nodes of the graph, such as {examples(ids[unknown])} "
            f"({unknown.sum():,} of {len(ids):,} rows); the graph's ids begin "
            f"{examples(graph.ids)}; rows are matched by a table's index or its column {ID!r}. "
            "Give the graph the same ids, with Graph(adjacency, ids=...) or "
            "Graph.from_edges(..., nodes=...), or reset the index to go by position"
        )
    if not repeats and (uses := np.bincount(rows[rows >= 0], minlength=1)).max() > 1:
        raise ValueError(
            f"{name} has the id {graph.ids.item(uses.argmax())!r} more than once; give each node "
            "one row"
        )
    return rows


def add_nodes(
    nodes: np.ndarray, ids: np.ndarray, name: str, owner: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `nodes` of `owner` with the new `ids` after them, and the position of each id."""
    rows = match_ids(nodes, ids)
    new = rows < 0
    if len(nodes) and new.all():
        raise ValueError(
            f"no id in {name} is in {owner}: that file has {examples(ids)}, and {owner} has "
            f"{examples(nodes)}; check the files and their id columns"
        )
    _check_start(nodes, ids[new], len(ids), name)
    rows[new] = len(nodes) + np.arange(np.count_nonzero(new))
    return np.append(nodes, ids[new]) if new.any() else nodes, rows


def _check_start(nodes: np.ndarray, unknown: np.ndarray, n_ids: int, name: str) -> None:
    """Refuse ids that count from 0 among nodes that count from 1, or the reverse."""
    if n_ids == len(nodes) and len(unknown) == 1:
        ends = [str(unknown[0]), str(nodes[0]), str(nodes[-1])]
        if ends in (["0", "1", str(n_ids)], [str(n_ids), "0", str(n_ids - 1)]):
            start = int(ends[1])
            raise ValueError(f"the ids in {name} count from {1 - start}, but others from {start}")


def origins(rows: np.ndarray, n_nodes: int) -> np.ndarray:
    """Invert `rows`, the node of each row or -1, into the row of each node or -1."""
    found = np.full(n_nodes, -1)
    found[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return found


def table_rows(graph: Graph, table: nw.DataFrame[Any]) -> np.ndarray:
    """Return each node's row in a table of features, or -1.

    The table may have rows to spare or lack some, but not both: then its ids are likely others.
    """
    ids, n = own_ids(table, "the ids of features"), graph.n_nodes
    spare = ids is not None and len(ids) > n
    nodes = node_rows(graph, table, "features", np.zeros(len(table), bool) if spare else None)
    rows = origins(nodes, n)
    if (lacking := rows < 0).any():
        numbered = ids is not None and ID not in table.columns and are_row_numbers(ids)
        if spare or numbered:
            raise ValueError(
                f"features has {len(table):,} rows for the graph's {n:,} nodes, and none for "
                f"{examples(graph.ids[lacking])}; give its rows the graph's ids, as its index or "
                f"in a column {ID!r}"
            )
        _log.warning(
            f"features has no row for {lacking.sum():,} nodes, such as "
            f"{examples(graph.ids[lacking])}; they are judged by their edges and labels"
        )
    elif spare:
        _log.info(f"features has {len(table) - n:,} rows of no node in the graph; left out")
    return rows


def located(
    graph: Graph, features: Any, rows: np.ndarray | None = None
) -> tuple[nw.DataFrame[Any], np.ndarray]:
    """Return a table of features, and the row in it of each node of `rows`, or -1.

    A pandas index of the ids finds a few nodes without a pass over the table.
    """
    if rows is not None and is_pandas_like_dataframe(features) and ID not in features.columns:
        index = features.index
        if index.is_unique and len(index) and [*index[[0, -1]]] != [0, len(index) - 1]:
            places = index.get_indexer(graph.ids_of(rows))
            if (places >= 0).all():
                return nw.from_native(features.iloc[places], eager_only=True), np.arange(len(rows))
    table = node_table(graph, features)
    assert table is not None
    places = table_rows(graph, table)
    if rows is None:
        return table, places
    return table[places[rows].clip(0)], np.where(places[rows] >= 0, np.arange(len(rows)), -1)


def pandas_index(value: Any, name: str) -> np.ndarray | None:
    native = value.to_native() if isinstance(value, nw.DataFrame) else value
    indexed = is_pandas_like_dataframe(native) or is_pandas_like_series(native)
    if not indexed:
        return None
    index = native.index
    if index.dtype.kind == "i" and index.name is None and index.has_duplicates:
        steps = np.diff(index)
        if ((steps == 1) | (index[1:] == 0)).all():  # Default indexes, as `concat` leaves them.
            return None
    return id_array(index, name)


def index_name(value: Any) -> Any:
    native = value.to_native() if isinstance(value, nw.DataFrame) else value
    return getattr(getattr(native, "index", None), "name", None)


def n_rows(value: Any) -> int:
    if getattr(value, "shape", ()):
        return value.shape[0]
    if isinstance(value, str) or not isinstance(value, Sized):
        raise TypeError(f"expected an entry for each node, not {value!r}")
    return len(value)
