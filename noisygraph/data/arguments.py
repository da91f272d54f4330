"""What must be settled about a call's arguments together, before any of them is read."""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.data.ids import are_row_numbers, as_array, factorise, positions_in
from noisygraph.data.labels import is_unlabelled
from noisygraph.data.names import examples, usual, voted_on
from noisygraph.data.rows import (
    ID,
    as_table,
    has_id_column,
    index_name,
    is_long,
    n_rows,
    node_rows,
    node_table,
    own_ids,
    pandas_index,
)


def as_votes(labels: Any) -> Any:
    """Return a table with a row for each vote under the names "id", "source" and "label".

    Any other form of labels comes back as it is.
    """
    if (table := as_table(labels)) is None:
        return labels
    names = table.columns
    sources, answers = usual(names, "label-source"), usual(names, "label")
    if is_long(table):
        sources, answers = [names.index("source")], [names.index("label")]
    if len(sources) != 1 or len(answers) != 1 or set(names) == {ID, "source", "label"}:
        return table
    column = cache(lambda k: factorise(as_array(table.get_column(names[k]).to_native())))
    ids, tasks = usual(names, "id"), usual(names, "item")
    items = voted_on(names, sources[0], lambda k: column(k)[1]) or ids or tasks
    if len(items) > 1 or (ids and items not in (ids, tasks)):
        rivals = examples(names[k] for k in dict.fromkeys(items + ids))
        raise ValueError(f"any of {rivals} could be what labels votes on; keep one, as {ID!r}")
    own = column(items[0])[1] if items else pandas_index(table, "the index of labels")
    if not is_long(table) and (own is None or len(factorise(own)[0]) == len(table)):
        # With a row for each node, a column "annotator" or "model" may hold that one's labels.
        givers = {x for x in column(sources[0])[0].tolist() if not is_unlabelled(x)}
        n_classes = len(givers.intersection(column(answers[0])[0].tolist()))
        if 2 * n_classes >= len(givers) or not usual(names, "worker"):
            return table
    roles = dict(zip([*sources, *answers, *items], ["source", "label", ID], strict=False))
    kept = table[:, list(roles)] if items else table
    return kept.rename({names[k]: role for k, role in roles.items()})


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

    keyed = [name for name, value in given.items() if own_ids(value, name) is not None]
    for name, other in product(keyed, given):
        shared = None if other == name else _shared_rows(given[name], given[other])
        if shared is not None and not np.array_equal(rows(name)[shared], rows(other)):
            raise mixed_orders(name, other)
    complete = (name for name in keyed if n_rows(given[name]) == graph.n_nodes)
    return next((name for name in complete if not are_row_numbers(rows(name))), None)


def with_ids(graph: Graph, value: Any) -> Any:
    table = node_table(graph, value)
    return value if table is None else table


def carries_ids(value: Any) -> bool:
    """Tell whether `value` says which node each entry is about. A default index does not."""
    if isinstance(value, Mapping) or has_id_column(value):
        return True
    index = pandas_index(value, "the index")
    return index is not None and not are_row_numbers(index)


def mixed_orders(keyed: str, unkeyed: str) -> ValueError:
    return ValueError(
        f"{keyed} is matched by its ids, but {unkeyed} has no ids and could follow either order, "
        f"that of {keyed} or that of graph.ids; give both the ids as their index, as "
        f"table.set_index({ID!r}) does, or put both in the order of graph.ids"
    )


def _shared_rows(keyed: Any, other: Any) -> np.ndarray | None:
    """Return the rows of `keyed` on whose ids `other` may rely, or None if it has its own."""
    if has_id_column(other):
        return None
    own, index = pandas_index(keyed, "the index"), pandas_index(other, "the index")
    all_rows = np.arange(n_rows(keyed)) if n_rows(keyed) == n_rows(other) else None
    if index is None:
        return all_rows
    if own is not None and not has_id_column(keyed):
        # Beside what sorting left of a default index, a default index is ids too.
        is_sorted = not index_name(keyed) and own.dtype != object and are_row_numbers(np.sort(own))
        return all_rows if are_row_numbers(index) and not is_sorted else None
    if all_rows is not None and (
        are_row_numbers(index) or (own is not None and np.array_equal(own, index))
    ):
        return all_rows
    # A column that is cut from a table keeps its name, and the table's index.
    if own is None or index_name(other) or getattr(other, "name", "") is None:
        return None
    places = positions_in(own, index)
    return places if (places >= 0).all() else None
