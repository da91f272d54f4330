"""The neighbourhood of a suspect label or edge, as SVG."""

import math
from typing import Any

import numpy as np

from noisygraph.data.graph import Graph
from noisygraph.report.markup import Markup, tag

_WIDTH, _HEIGHT, _RADIUS = 320, 210, 78
_MOST_AROUND_NODE, _MOST_AROUND_END, _MOST_SHARED = 14, 7, 4
_NAME_LENGTH = 11
_TONES = ("first", "second", "other", "unlabelled")

_Point = tuple[float, float]


class Painter:
    """Draws nodes in four tones: the class `first`, the class `second`, any other, and none."""

    def __init__(self, graph: Graph, labels: np.ndarray, first: Any, second: Any) -> None:
        self.graph, self.labels, self.classes = graph, labels, [first, second]

    def node(self, row: int) -> Markup:
        """Draw a node with its neighbours around it."""
        around = self._neighbours(row)
        shown = self._sample(around, _MOST_AROUND_NODE)
        centre = (_WIDTH / 2, _HEIGHT / 2)
        places = {row: centre} | _arc(shown, centre, -math.pi / 2, 2 * math.pi)
        return self._svg(places, [row], len(around) - len(shown))

    def edge(self, i: int, j: int) -> Markup:
        """Draw an edge with each end's neighbours behind it, and those that they share between."""
        near_i, near_j = np.setdiff1d(self._neighbours(i), j), np.setdiff1d(self._neighbours(j), i)
        shared = np.intersect1d(near_i, near_j)
        left, right = (_WIDTH / 2 - 34, _HEIGHT / 2), (_WIDTH / 2 + 34, _HEIGHT / 2)
        places = {i: left, j: right}
        for near, end, start in ((near_i, left, math.pi / 2), (near_j, right, -math.pi / 2)):
            own = self._sample(np.setdiff1d(near, shared), _MOST_AROUND_END)
            places |= _arc(own, end, start, math.pi, radius=62)
        for row, rise in zip(self._sample(shared, _MOST_SHARED), (-80, 80, -42, 42), strict=False):
            places[row] = (_WIDTH / 2, _HEIGHT / 2 + rise)
        return self._svg(places, [i, j], len(np.union1d(near_i, near_j)) + 2 - len(places))

    def _neighbours(self, row: int) -> np.ndarray:
        matrix = self.graph.adjacency
        return np.asarray(matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])

    def _tone(self, row: int) -> str:
        label = self.labels[row]
        if label is None or label == -1:
            return "unlabelled"
        return _TONES[[*self.classes, label].index(label)]

    def _sample(self, rows: np.ndarray, most: int) -> list[int]:
        """Order `rows` by tone and thin them evenly, which keeps each tone's share."""
        ordered = sorted(rows.tolist(), key=lambda row: _TONES.index(self._tone(row)))
        n = min(most, len(ordered))
        return [ordered[int((k + 0.5) * len(ordered) / n)] for k in range(n)]

    def _svg(self, places: dict[int, _Point], suspects: list[int], n_hidden: int) -> Markup:
        rows = list(places)
        links = self.graph.adjacency[rows][:, rows].tocoo()
        parts = []
        # The suspects come first among the rows, and their edges must be drawn last.
        for a, b in sorted(zip(links.row.tolist(), links.col.tolist(), strict=True), reverse=True):
            if a < b:
                (x1, y1), (x2, y2) = places[rows[a]], places[rows[b]]
                style = ("aside", "link", "suspect")[(a < len(suspects)) + (b < len(suspects))]
                parts.append(tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=style))
        for row, node in zip(rows, self.graph.ids_of(rows).tolist(), strict=True):
            (x, y), tone = places[row], self._tone(row)
            label = "no label" if tone == "unlabelled" else self.labels[row]
            hint = tag("title", f"{node}: {label}")
            parts.append(
                tag("circle", hint, cx=x, cy=y, r=12 if row in suspects else 7, class_=tone)
            )
            if row not in suspects:
                parts.append(_name(str(node), x, y))
        if n_hidden or len(rows) == 1:
            more = f"and {n_hidden:,} more" if n_hidden else "no neighbours"
            parts.append(tag("text", more, x=2, y=_HEIGHT - 3))
        view = f"0 0 {_WIDTH} {_HEIGHT}"
        return tag("svg", *parts, viewBox=view, role="img", aria_label="The neighbourhood")


def _arc(
    rows: list[int], centre: _Point, start: float, span: float, radius: float = _RADIUS
) -> dict[int, _Point]:
    angles = (start + span * (k + 0.5) / len(rows) for k in range(len(rows)))
    return {
        row: (centre[0] + radius * math.cos(angle), centre[1] + _RADIUS * math.sin(angle))
        for row, angle in zip(rows, angles, strict=True)
    }


def _name(text: str, x: float, y: float) -> Markup:
    """Write an id on the outer side of its node. Long ids differ most at their ends."""
    short = text if len(text) <= _NAME_LENGTH else f"{text[:4]}…{text[5 - _NAME_LENGTH :]}"
    offset = x - _WIDTH / 2
    if abs(offset) < 1:
        return tag("text", short, x=x, y=y + (-11 if y < _HEIGHT / 2 else 18), text_anchor="middle")
    anchor = "start" if offset > 0 else "end"
    lift = 8 * ((y - _HEIGHT / 2) / _RADIUS) ** 5
    return tag("text", short, x=x + math.copysign(10, offset), y=y + 3 + lift, text_anchor=anchor)
