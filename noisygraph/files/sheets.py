"""The two sheets that a reviewer fills in. Each carries the verdicts of earlier rounds."""

from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import quote

import numpy as np

from noisygraph.auditing.report import AuditReport, Table
from noisygraph.files.verdicts import KEY_PREFIX, Verdicts


def open_edges(report: AuditReport, verdicts: Verdicts, top: int | None) -> Table:
    """Return the audit's edge table without the edges that have a verdict."""
    table = report.edge_table(top and top + len(verdicts.edges))
    ids = verdicts.graph.ids
    judged = {(ids[i], ids[j]) for i, j in verdicts.edges}
    ends = zip(table["source"], table["target"], strict=True)
    rows = np.flatnonzero(np.fromiter((pair not in judged for pair in ends), bool))[:top]
    return {name: column[rows] for name, column in table.items()}


def edge_sheet(table: Table, verdicts: Verdicts) -> Table:
    """Return the `open_edges` in `table`, and then the edges that have a verdict."""
    ids = verdicts.graph.ids
    done = {
        "source": [ids[i] for i, _ in verdicts.edges],
        "target": [ids[j] for _, j in verdicts.edges],
        "verdict": ["ok" if is_real else "wrong" for is_real in verdicts.edges.values()],
    }
    return _sheet(table, done, ["source", "target"], "spurious_probability")


def label_sheet(table: Table, verdicts: Verdicts, labels: np.ndarray) -> Table:
    """Return an audit's label table with the verdicts last. `labels` are those before review."""
    rows = list(verdicts.classes)
    ids = verdicts.graph.ids[rows]
    done = {
        "id": ids,
        "label": labels[rows],
        "verdict": [label or "wrong" for label in verdicts.classes.values()],
    }
    judged = set(ids)
    is_open = np.array([node not in judged for node in table["id"]], bool)
    table = {name: column[is_open] for name, column in table.items()}
    return _sheet(table, done, ["id"], "error_probability")


def _sheet(table: Table, done: dict[str, Any], id_names: Sequence[str], score: str) -> Table:
    """Return the rows of `table` and then those `done`, with the verdict beside `score`."""
    names = list(table)
    names.insert(names.index(score) + 1, "verdict")
    n_open, n_done = len(table[score]), len(done["verdict"])
    sheet = {"rank": np.arange(1, n_open + n_done + 1)}
    for name in names:
        top = table[name] if name in table else np.full(n_open, None)
        blank = np.full(n_done, np.nan if top.dtype.kind == "f" else None)
        sheet[name] = np.concatenate([top, np.array(done[name], object) if name in done else blank])
    # A spreadsheet turns 007 into 7 and 1-2 into a date, but leaves this spelling alone.
    spelled = cache(lambda node: KEY_PREFIX + quote(node, safe=""))
    ends = zip(*(map(spelled, sheet[name]) for name in id_names), strict=True)
    return sheet | {"key": np.fromiter(map(" ".join, ends), object)}
