"""What the page's script is given: a card for each label and edge to review.

The page's size does not grow with the graph's. Each text on a card is clipped, each list is cut
short, and the cards and the earlier verdicts each have a budget in bytes.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from noisygraph.auditing.report import AuditReport, Table
from noisygraph.files.writing import FORMULA
from noisygraph.markup import Markup, clip, percent, short_names
from noisygraph.report.sheets import Cells, Subject, naming_cells, subject_of
from noisygraph.report.titles import Titles
from noisygraph.report.verdicts import CLASS_PREFIX, Verdicts, Vocabulary

Card = dict[str, Any]

# With the list of classes and the rest of the page, these stay under 5 MB.
_LABEL_BYTES, _EDGE_BYTES, _EARLIER_BYTES = 1_500_000, 500_000, 1_500_000
# What can be taken in at a glance: neighbours' classes, names in each, and sources.
_N_GROUPS, _N_NAMES, _N_SOURCES, _N_KINDS = 4, 5, 12, 4
_NAME_LENGTH, _BUTTON_LENGTH = 80, 28
REMOVED = -2  # on a card, in place of a class


def script_data(
    report: AuditReport,
    heading: str,
    titles: Titles,
    labels: Table,
    edges: Table,
    n_edges: int,
    verdicts: Verdicts,
) -> Markup:
    """Return, as JSON, the cards and all that the script needs to write a sheet of verdicts."""
    maker = _CardMaker(report, titles, verdicts.carried)
    words = Vocabulary(report.classes.tolist())
    earlier = _within(_EARLIER_BYTES, (list(cells.items()) for cells in verdicts.carried.values()))
    shown = ["title", "details"][: bool(titles) + titles.has_details]
    data = {
        "labels": _within(_LABEL_BYTES, maker.labels(labels)),
        "edges": _within(_EDGE_BYTES, islice(maker.edges(edges), n_edges)),
        "classes": [str(label) for label in report.classes.tolist()],
        "shortClasses": short_names(report.classes, _BUTTON_LENGTH),
        "newClass": _new_class_pattern(report),
        "classVerdicts": [words.write(label) for label in report.classes.tolist()],
        "rejection": words.write(None),
        "classPrefix": CLASS_PREFIX,
        "formula": FORMULA.pattern,
        "columns": ["id", *shown, "label", "best_other", "source", "target", "verdict", "note"],
        "earlier": earlier if len(earlier) == len(verdicts.carried) else None,
    }
    # The browser keeps work under this name, which no other audit has.
    digest = hashlib.sha256(_to_json([heading, data, report.graph.n_edges]).encode())
    digest.update(np.ascontiguousarray(report.label_error).data)
    return Markup(_to_json(data | {"fingerprint": digest.hexdigest()}))


def removed_labels(report: AuditReport) -> np.ndarray:
    """Mark the labels that a reviewer found wrong, without naming the class."""
    return report.reviewed & (report.label_error == 1)


def _new_class_pattern(report: AuditReport) -> str | None:
    """Return what the name of a new class must match for the next audit to take it, if any can."""
    if report.positives_only or report.classes.dtype == bool:
        return None
    return r"\S" if isinstance(report.classes.item(0), str) else r"^\d+$"


def _to_json(value: Any) -> str:
    """Return JSON with no "<", so that no text in it can end the element that holds it."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def _within(budget: int, items: Iterable[Any]) -> list[Any]:
    """Return the first of `items`, as many as take `budget` bytes."""
    kept = []
    for item in items:
        budget -= len(_to_json(item).encode()) + 1
        if budget < 0:
            break
        kept.append(item)
    return kept


class _CardMaker:
    """On a card a class is its position in `report.classes`, -1 is none, or it is `REMOVED`."""

    def __init__(
        self, report: AuditReport, titles: Titles, earlier: Mapping[Subject, Cells]
    ) -> None:
        self.report, self.graph, self.titles, self.earlier = report, report.graph, titles, earlier
        self.codes = {label: code for code, label in enumerate(report.classes.tolist())}
        self.removed = removed_labels(report)

    def labels(self, table: Table) -> Iterator[Card]:
        """A spot check's card has no suggestion and no chance, which would sway its verdict."""
        report, ids = self.report, table["id"].tolist()
        has_sources = len(report.source_table()["source"]) > 1
        for node, row, said, is_spot_check in zip(
            ids, self.graph.rows_of(ids), report.said_about(ids), table["spot_check"], strict=True
        ):
            card = self._node(row)
            error = np.nan if is_spot_check else report.label_error[row]
            other = None if is_spot_check else report.best_other[row]
            cells = naming_cells([node]) | {name: card[name] for name in ("title", "details")}
            cells["label"] = str(report.labels[row]) if card["label"] >= 0 else ""
            cells["best_other"] = str(other) if other in self.codes else ""
            said = said if has_sources else []
            yield card | {
                "isSpotCheck": bool(is_spot_check),
                "other": self.codes.get(other, -1),
                "chance": percent(error) if np.isfinite(error) else "",
                "said": [
                    (clip(source, _NAME_LENGTH), self.codes[label])
                    for source, label in said[:_N_SOURCES]
                ],
                "moreSaid": max(len(said) - _N_SOURCES, 0),
                "row": {name: text for name, text in cells.items() if text},
                "earlierNote": self._earlier_note([node]),
            }

    def edges(self, table: Table) -> Iterator[Card]:
        columns = (table[name] for name in ("source", "target", "spurious_probability"))
        for *ends, chance in zip(*columns, strict=True):
            if self.earlier.get(subject_of(ends), {}).get("verdict"):
                continue
            i, j = self.graph.rows_of(ends).tolist()
            yield {
                "ends": [self._node(i, without=j), self._node(j, without=i)],
                "chance": percent(chance),
                "shared": len(np.intersect1d(self._neighbours(i), self._neighbours(j))),
                "kinds": [*self._kinds(i, j, "→"), *self._kinds(j, i, "←")][:_N_KINDS],
                "row": naming_cells(ends),
                "earlierNote": self._earlier_note(ends),
            }

    def _node(self, row: int, without: int = -1) -> Card:
        """Describe a node, with its neighbours in groups by label, the largest group first."""
        around = self._neighbours(row)
        around = around[around != without]
        codes = self._labels(around)
        sizes = Counter(codes.tolist())
        # The unlabelled say least, however many they are.
        shown = sorted(sizes, key=lambda code: (code < 0, -sizes[code]))[:_N_GROUPS]
        groups = [
            {
                "code": code,
                "size": sizes[code],
                "names": [self._name(near) for near in around[codes == code][:_N_NAMES]],
            }
            for code in shown
        ]
        return {
            "id": clip(self._id(row), _NAME_LENGTH),
            "title": self.titles.title(row),
            "details": self.titles.details(row),
            "label": self._labels(np.array([row])).item(),
            "degree": len(around),
            "neighbours": groups,
        }

    def _labels(self, rows: np.ndarray) -> np.ndarray:
        codes = [self.codes.get(label, -1) for label in self.report.labels[rows].tolist()]
        return np.where(self.removed[rows], REMOVED, np.array(codes, int))

    def _neighbours(self, row: int) -> np.ndarray:
        """Return the neighbours by falling weight, and among equals those with most edges first."""
        matrix = self.graph.adjacency
        span = slice(matrix.indptr[row], matrix.indptr[row + 1])
        rows = matrix.indices[span]
        return np.asarray(rows[np.lexsort((-self.graph.degree[rows], -matrix.data[span]))])

    def _kinds(self, source: int, target: int, arrow: str) -> list[str]:
        """Name the type and direction of each edge from `source` to `target`."""
        graph = self.graph
        if graph.types is None and not graph.directed:
            return []
        edges = graph.typed_edges()
        span = slice(
            *np.searchsorted(edges.sources, np.array([source, source + 1], edges.sources.dtype))
        )
        codes = edges.types[span][edges.targets[span] == target]
        names = ["edge"] * len(codes) if graph.types is None else graph.types[codes].tolist()
        direction = f" (first {arrow} second)" if graph.directed else ""
        return [clip(name, _NAME_LENGTH) + direction for name in names]

    def _id(self, row: int) -> object:
        return self.graph.ids_of([row]).item(0)

    def _name(self, row: int) -> str:
        return clip(self.titles.title(row) or self._id(row), _NAME_LENGTH)

    def _earlier_note(self, ids: list[Any]) -> str:
        return clip(self.earlier.get(subject_of(ids), {}).get("note", ""), 4 * _NAME_LENGTH)
