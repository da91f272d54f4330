"""Whether a call's arguments agree on which row is which node."""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.data.ids import are_row_numbers, positions_in
from noisygraph.data.rows import (
    ID,
    has_id_column,
    index_name,
    is_long,
    n_rows,
    node_rows,
    own_ids,
    pandas_index,
    with_ids,
)


def check_orders(graph: Graph, **arguments: Any) -> str | None:
    """Refuse to match one argument by id and another by position, unless their orders agree.

    They may well be parts of one table. Return the name of an argument whose ids are in another
    order than the graph's, if there is one.
    """
    given = {name: with_ids(graph, x) for name, x in arguments.items() if x is not None}
    given = {name: x for name, x in given.items() if not isinstance(x, Mapping) and not is_long(x)}

    @cache
    def rows(name: str) -> np.ndarray:
        return node_rows(graph, given[name], name, np.zeros(n_rows(given[name]), bool))

    def is_moved(name: str) -> bool:
        if n_rows(given[name]) != graph.n_nodes:
            return False
        ids = own_ids(given[name], name) if has_id_column(given[name]) else indexes[name]
        if ids is not None and ids.dtype == graph.ids.dtype == object:  # This spares a join.
            return not np.array_equal(ids, graph.ids)
        return not are_row_numbers(rows(name))

    indexes = {name: pandas_index(value, name) for name, value in given.items()}
    keyed = [name for name in given if has_id_column(given[name]) or indexes[name] is not None]
    for name, other in product(keyed, given):
        if other != name and not has_id_column(given[other]):
            shared = _shared_rows(given[name], indexes[name], given[other], indexes[other])
            if shared is not None and not np.array_equal(rows(name)[shared], rows(other)):
                raise mixed_orders(name, other)
    return next(filter(is_moved, keyed), None)


def carries_ids(value: Any) -> bool:
    """Tell whether `value` says which node each entry is about. A default index does not."""
    if isinstance(value, Mapping) or has_id_column(value):
        return True
    index = pandas_index(value, "the ids")
    return index is not None and not are_row_numbers(index)


def mixed_orders(keyed: str, unkeyed: str) -> ValueError:
    return ValueError(
        f"{keyed} is matched by its ids, but {unkeyed} has no ids and could follow either order, "
        f"that of {keyed} or that of graph.ids; give both the ids as their index, as "
        f"table.set_index({ID!r}) does, or put both in the order of graph.ids"
    )


def _shared_rows(
    keyed: Any, own: np.ndarray | None, other: Any, index: np.ndarray | None
) -> np.ndarray | None:
    """Return the rows of `keyed` on whose ids `other` may rely, or None. Each has its index."""
    all_rows = np.arange(n_rows(keyed)) if n_rows(keyed) == n_rows(other) else None
    if index is None:
        return all_rows
    if own is not None and not has_id_column(keyed):
        # Beside what sorting left of a default index, a default index is ids too.
        is_unnamed = not index_name(keyed) and own.dtype != object
        is_sorted = is_unnamed and are_row_numbers(np.sort(own))
        return all_rows if are_row_numbers(index) and not is_sorted else None
    is_same = own is not None and np.array_equal(own, index)
    if all_rows is not None and (is_same or are_row_numbers(index)):
        return all_rows
    # A column that is cut from a table keeps its name, and the table's index.
    if own is None or index_name(other) or getattr(other, "name", "") is None:
        return None
    places = positions_in(own, index)
    return places if (places >= 0).all() else None
