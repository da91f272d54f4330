"""A model's probabilities as a source of labels, and the class of each of their columns."""

import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from noisygraph.backends.memory import private_rng
from noisygraph.data.classes import class_key
from noisygraph.data.graph import Graph
from noisygraph.data.ids import as_array
from noisygraph.data.labels import merge_classes, read_column, recode
from noisygraph.data.names import examples
from noisygraph.data.rows import ID, node_rows, with_ids

_CLEAR_GAIN = 4.0  # standard errors
_PREFIX = re.compile(r"(?i)(p|prob|proba|probability|score)[ _:.]+(?=.)")


def read_probabilities(
    graph: Graph, probabilities: Any, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the classes with any new ones, a row for each node, and if the columns had names."""
    keyed = with_ids(graph, probabilities)
    names: list[Any] | None = None
    if isinstance(keyed, nw.DataFrame):
        names = [key for key in keyed.columns if key != ID]
        values = np.column_stack([keyed.get_column(key).to_numpy() for key in names])
    elif isinstance(probabilities, Mapping):
        values = as_array(list(probabilities.values()))
    else:
        values = as_array(probabilities)
    try:
        values = np.nan_to_num(values.astype(np.float32), copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"probabilities must hold numbers: {error}") from None
    if values.ndim != 2 or values.shape[1] < 2:
        raise ValueError(f"probabilities has shape {values.shape}; give a column for each class")
    if values.min() < 0 or values.max() > 1.001:
        raise ValueError(
            f"probabilities runs from {values.min():g} to {values.max():g}; give numbers from "
            "0 to 1, and not logits or percentages"
        )
    is_named = names is not None and names != list(range(len(names)))
    if names is not None and (is_named or classes.dtype != object):
        # Polars and Arrow have only text for a column's name.
        if classes.dtype != object and all(str(name).isdecimal() for name in names):
            names = [int(name) for name in names]
        found = named_classes(names, values, classes.tolist(), "probabilities")
    else:
        found = _sorted_classes(values.shape[1], classes)
    own, columns = read_column(found, "probabilities")
    classes = merge_classes({"labels": classes, "the columns of probabilities": own})
    totals = values.sum(axis=1, keepdims=True)
    used = totals[:, 0] > 0
    rows = node_rows(graph, keyed, "probabilities", used)[used]
    placed = np.zeros((graph.n_nodes, len(classes)), np.float32)
    placed[np.ix_(rows, recode(columns, own, classes))] = values[used] / totals[used]
    return classes, placed, is_named


def check_order(
    codes: np.ndarray, probabilities: np.ndarray, nodes: np.ndarray, classes: np.ndarray
) -> None:
    """Refuse columns that fit half of the labels far better in the order that the rest suggest."""
    from scipy.optimize import linear_sum_assignment  # Here, since it is slow to import.

    given = probabilities.sum(axis=1)[nodes] > 0
    n = len(classes)
    codes = codes[given]
    columns = probabilities.argmax(axis=1)[nodes[given]]
    first = private_rng().random(len(codes)) < 0.5
    counts = np.bincount(columns[first] * n + codes[first], minlength=n * n).reshape(n, n)
    order = linear_sum_assignment(counts + np.eye(n) / 2, maximize=True)[1]
    before, after = ((guess == codes)[~first] for guess in (columns, order[columns]))
    if after.sum() - before.sum() > _CLEAR_GAIN * np.sqrt(np.sum(before != after)):
        raise ValueError(
            f"the columns of probabilities are read in the order {classes.tolist()[:10]}, but fit "
            f"the labels far better as {classes[order].tolist()[:10]}; give a frame whose columns "
            "are named after the classes"
        )


def named_classes(names: list[Any], values: np.ndarray, classes: list[Any], place: str) -> Any:
    """Return the class of each column of `values`, spelled as in `classes` if it is one of them."""
    known = {class_key(str(name)): name for name in classes}
    are_known = all(class_key(str(name)) in known for name in names)
    if not are_known and all(_PREFIX.match(str(name)) for name in names):
        names = [_PREFIX.sub("", name, count=1) for name in names]
    keys = [class_key(str(name)) for name in names]
    if len(set(keys)) < len(keys) or (known and not known.keys() & keys):
        raise ValueError(
            f"{place} has the columns {examples(names, 8)}, and the labels are "
            f"{examples(classes)}; name each column after its class"
        )
    if known and keys - known.keys() and np.median(np.nansum(values, axis=1)) > 1.05:
        raise ValueError(
            f"the rows of {place} add up to more than 1; keep only the ids and a probability for "
            f"each class, of its columns {examples(names, 8)}"
        )
    return list(map(known.get, keys, names))


def _sorted_classes(n_columns: int, classes: np.ndarray) -> np.ndarray:
    """Return the classes of columns that have no names."""
    if len(classes) == n_columns:
        return classes
    if set(classes.tolist()) <= set(range(n_columns)):
        return np.arange(n_columns)
    raise ValueError(
        f"probabilities has {n_columns} columns, and labels has {len(classes)} classes; give "
        "a frame whose columns are named after the classes"
    )
