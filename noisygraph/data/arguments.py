"""What must be settled about a call's arguments together, before any of them is read."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.data.ids import are_row_numbers, as_array, factorise
from noisygraph.data.labels import is_unlabelled
from noisygraph.data.names import examples, usual, voted_on
from noisygraph.data.rows import (
    ID,
    as_table,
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
    given = {name: with_ids(graph, value) for name, value in arguments.items() if value is not None}
    given = {name: value for name, value in given.items() if _has_order(value)}

    @cache
    def rows(name: str) -> np.ndarray:
        if carries_ids(given[name]) and np.array_equal(_ids(given[name]), graph.ids):
            return np.arange(graph.n_nodes)
        return node_rows(graph, given[name], name, np.zeros(n_rows(given[name]), bool))

    moved = None
    for name in (name for name in given if carries_ids(given[name])):
        value, n = given[name], n_rows(given[name])
        if n == graph.n_nodes and not np.array_equal(ids := _ids(value), graph.ids):
            is_respelt = ids.dtype != graph.ids.dtype and are_row_numbers(rows(name))
            moved = moved if is_respelt else name
        for other, part in given.items():
            is_tied = other != name and n_rows(part) == n and _may_be_part_of(value, part)
            if is_tied and not np.array_equal(rows(name), rows(other)):
                raise mixed_orders(name, other)
    return moved


def with_ids(graph: Graph, value: Any) -> Any:
    table = node_table(graph, value)
    return value if table is None else table


def carries_ids(value: Any) -> bool:
    """Tell whether `value` says which node each entry is about. A default index does not."""
    if isinstance(value, Mapping) or _has_id_column(value):
        return True
    index = pandas_index(value, "the index")
    return index is not None and not are_row_numbers(index)


def mixed_orders(keyed: str, unkeyed: str) -> ValueError:
    return ValueError(
        f"{keyed} is matched by its ids, but {unkeyed} has no ids and could follow either order, "
        f"that of {keyed} or that of graph.ids; give both the ids as their index, as "
        f"table.set_index({ID!r}) does, or put both in the order of graph.ids"
    )


def _may_be_part_of(keyed: Any, other: Any) -> bool:
    """Tell whether `other`, which is as long, may rely on the ids of `keyed` for its own rows."""
    if _has_id_column(other):
        return False
    index = pandas_index(other, "the index")
    if index is None:
        return True
    if not are_row_numbers(index):  # A column that is cut from a table keeps the table's index.
        own = pandas_index(keyed, "the index") if _has_id_column(keyed) else None
        return own is not None and np.array_equal(own, index)
    # Beside an index that is these numbers in another order, a default index is ids too.
    ids = _ids(keyed)
    return _has_id_column(keyed) or ids.dtype == object or not are_row_numbers(np.sort(ids))


def _has_order(value: Any) -> bool:
    """Tell whether `value` is a run of rows, one for each of some nodes."""
    if isinstance(value, nw.DataFrame):
        return not is_long(value)
    return not isinstance(value, Mapping)


def _has_id_column(value: Any) -> bool:
    return isinstance(value, nw.DataFrame) and ID in value.columns


def _ids(value: Any) -> np.ndarray:
    ids = own_ids(value, "the ids")
    assert ids is not None
    return ids
