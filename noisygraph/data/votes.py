"""Tables with a row for each vote, as crowd tools export them, in a file or in a data frame."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from noisygraph.data.columns import as_texts, column_values
from noisygraph.data.ids import factorise
from noisygraph.data.labels import is_unlabelled
from noisygraph.data.names import NAMED_AS_ID, examples, named, usual
from noisygraph.data.rows import ID, as_table, has_id_column, is_long, pandas_index

_REVIEW = re.compile("(?i)(reject(?:ed)?|ignore)|accept(?:ed)?|approved?|submitted|pending|")
_FEW_REPEATS = 0.05  # of the votes may be a source's second one on an item

_log = logging.getLogger("noisygraph")


def voted_on(names: Sequence[Any], source: int, codes: Callable[[int], np.ndarray]) -> list[int]:
    """Return the columns that could name the items, if each row is a vote by the `source`.

    Such a column is named as an item or an id, and repeats, but hardly ever with the same source.
    `codes` numbers the distinct values of a column, without gaps.
    """

    def holds_items(position: int) -> bool:
        items = codes(position).astype(np.int64)
        pairs = np.sort(items * (len(items) + 1) + sources)
        n_pairs = np.count_nonzero(np.diff(pairs)) + 1
        return bool(np.ptp(items) + 1 < n_pairs >= (1 - _FEW_REPEATS) * len(items))

    sources = codes(source)
    is_worker = usual([names[source]], "worker") and not named([names[source]], "source")
    # A column "source" or "model" names voters only if they vote more than once.
    if not len(sources) or not (is_worker or 2 * (np.ptp(sources) + 1) <= len(sources)):
        return []
    for role in "id", "item":
        if found := list(filter(holds_items, usual(names, role))):
            return found
    others = [k for k, name in enumerate(names) if k != source and NAMED_AS_ID.search(str(name))]
    if found := list(filter(holds_items, others)):  # The column that would be the id is its rival.
        first = next(k for k, name in enumerate(names) if name and k != source)
        found += usual(names, "id") or [first]
    return list(dict.fromkeys(found))


def rejections(texts: Iterable[str]) -> list[str]:
    """Return those of a column's `texts` that reject their row, if all accept or reject it."""
    found = set()
    for text in texts:
        if (review := _REVIEW.fullmatch(text)) is None:
            return []
        if review[1]:
            found.add(text)
    return sorted(found)


def about_items(columns: Mapping[str, np.ndarray], first: np.ndarray, place: object) -> list[str]:
    """Return the `columns` that are the same in each row as in the `first` row of its item."""
    kept = [name for name, cells in columns.items() if np.array_equal(cells, cells[first])]
    others = examples(name for name in columns if name not in kept)
    if not kept:
        raise ValueError(f"{place} has no features: {others} differs among an id's rows")
    if others:
        _log.warning(f"{place}: left out, since it differs among an id's rows: {others}")
    return kept


def as_votes(labels: Any) -> Any:
    """Return a frame of votes under the names "id", "source" and "label", or else `labels`."""
    levels = getattr(getattr(labels, "index", None), "names", ())  # of a pandas index
    if len(levels) > 1 and usual(levels, "worker"):
        labels = labels.reset_index()
    if (table := as_table(labels)) is None:
        return labels
    names = table.columns
    sources, answers = usual(names, "label-source"), usual(names, "label")
    if is_long(table):
        sources, answers = [names.index("source")], [names.index("label")]
    if len(sources) != 1 or len(answers) != 1 or set(names) == {ID, "source", "label"}:
        return table
    column = cache(lambda k: factorise(column_values(table.get_column(names[k]))))
    spare = ["" if k in answers else name for k, name in enumerate(names)]
    items = voted_on(spare, sources[0], lambda k: column(k)[1])
    items = items or usual(names, "id") or usual(names, "item")
    if len(items) > 1:
        rivals = examples(names[k] for k in items)
        raise ValueError(f"any of {rivals} could be what labels votes on; keep one, as {ID!r}")
    ids = column(items[0])[1] if items else pandas_index(table, "the index of labels")
    if not is_long(table) and (ids is None or len(factorise(ids)[0]) == len(table)):
        # With a row for each node, a column "annotator" or "model" may hold that one's labels.
        voters = {x for x in column(sources[0])[0].tolist() if not is_unlabelled(x)}
        n_classes = len(voters.intersection(column(answers[0])[0].tolist()))
        if 2 * n_classes >= len(voters) or not usual(names, "worker"):
            return table
    roles = dict(zip([*sources, *answers, *items], ["source", "label", ID], strict=False))
    for k, other in enumerate(table.iter_columns()):
        if k not in roles and other.dtype == nw.String and rejections(other.drop_nulls()):
            raise ValueError(f"labels[{names[k]!r}] may reject some votes; drop those, or drop it")
    kept = table[:, list(roles)] if items else table  # Any other column may hold the graph's ids.
    return kept.rename({names[k]: role for k, role in roles.items()})


def item_features(features: Any, votes: Any) -> Any:
    """Return `features` with a row for each item, if they are columns of the frame of `votes`."""
    table = as_table(features)
    if table is None or not (is_long(votes) and has_id_column(votes)) or len(table) != len(votes):
        return features
    own = {role: column_values(votes.get_column(role)) for role in (ID, "source", "label")}
    cells = {name: column_values(table.get_column(name)) for name in table.columns}
    key = next((name for name in cells if np.array_equal(cells[name], own[ID])), None)
    rows = factorise(own[ID])[1]
    first = np.unique(rows, return_index=True)[1]
    if key is None or len(first) == len(rows):
        return features
    taken = list(map(as_texts, own.values()))
    texts = {name: as_texts(values) for name, values in cells.items()}
    spare = {name: np.array(texts[name], object) for name in texts if texts[name] not in taken}
    return table[first, [key, *about_items(spare, first[rows], "the table")]].rename({key: ID})
