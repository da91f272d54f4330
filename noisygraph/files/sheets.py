"""The two sheets that a reviewer fills in. Each carries the verdicts of earlier rounds."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import quote

import numpy as np

from noisygraph.files.verdicts import KEY_PREFIX, Verdicts

Sheet = dict[str, np.ndarray]


def label_sheet(table: Sheet, verdicts: Verdicts, labels: np.ndarray) -> Sheet:
    """Add verdicts to an audit's label table. `labels` are those from before the review."""
    ids = verdicts.graph.ids
    judged = {ids[row]: label or "wrong" for row, label in verdicts.classes.items()}
    still_open = np.array([node not in judged for node in table["id"]], bool)
    rows = list(verdicts.classes)
    done = {"id": ids[rows], "label": labels[rows], "verdict": list(judged.values())}
    return _sheet(table, still_open, done, ["id"], "error_probability")


def edge_sheet(table: Sheet, verdicts: Verdicts) -> Sheet:
    """Add verdicts to an audit's edge table."""
    ids = verdicts.graph.ids
    pairs = [(ids[i], ids[j]) for i, j in verdicts.edges]
    judged = {*pairs, *((j, i) for i, j in pairs)}
    ends = zip(table["source"], table["target"], strict=True)
    still_open = np.fromiter((pair not in judged for pair in ends), bool)
    done = {
        "source": [source for source, _ in pairs],
        "target": [target for _, target in pairs],
        "verdict": ["ok" if is_real else "wrong" for is_real in verdicts.edges.values()],
    }
    return _sheet(table, still_open, done, ["source", "target"], "spurious_probability")


def _sheet(
    table: Sheet, still_open: np.ndarray, done: dict[str, Any], id_names: Sequence[str], score: str
) -> Sheet:
    """Return the open rows of `table` and then those `done`, with the verdict beside `score`."""
    names = list(table)
    names.insert(names.index(score) + 1, "verdict")
    n_open, n_done = np.count_nonzero(still_open), len(done["verdict"])
    sheet = {"rank": np.arange(1, n_open + n_done + 1)}
    for name in names:
        top = table[name][still_open] if name in table else np.full(n_open, None)
        blank = np.full(n_done, np.nan if top.dtype.kind == "f" else None)
        sheet[name] = np.concatenate([top, np.array(done[name], object) if name in done else blank])
    # A spreadsheet turns 007 into 7 and 1-2 into a date, but leaves this spelling alone.
    spelled = cache(lambda node: KEY_PREFIX + quote(node, safe=""))
    ends = zip(*(map(spelled, sheet[name]) for name in id_names), strict=True)
    return sheet | {"key": np.fromiter(map(" ".join, ends), object)}
