"""A cluster as HTML: a drawing with the members' titles, and a table of why each one is in."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from noisygraph.data.labels import is_unlabelled
from noisygraph.markup import Markup, clip, table, tag

Title = Callable[[Hashable], str]
"""Takes a node's id and returns its title, or "" if it has none."""

_MOST_DRAWN = 40  # More titles than this do not fit around the circle.
_LINE, _TEXT_WIDTH, _CHARACTERS = 22, 230, 32  # the room for one title, in pixels and characters
_SEED, _MEMBER = "#d55e00", "#0072b2"


def path_text(path: Sequence[Hashable]) -> str:
    """Return a path of ids as one line.

    >>> path_text(["a", 7])
    'a > 7'
    """
    return " > ".join(map(str, path))


def described(cluster: Any, title: Title, n_rows: int) -> list[Markup]:
    """Return the summary, the drawing and the table of a `Cluster`, whose module imports this."""
    members, size = cluster.member_table(), len(cluster.nodes)
    parts = [tag("p", " ".join(cluster.summary()))]
    if size > 1:
        parts.append(_drawing(cluster, members, title))
    ids = members["id"][:n_rows].tolist()
    labels = ["" if is_unlabelled(label) else label for label in members["label"][:n_rows].tolist()]
    columns = {
        "Id": [clip(node, 80) for node in ids],
        "Title": [title(node) for node in ids],
        "Score": members["score"][:n_rows].tolist(),
        "Label": labels,
        "Ties": members["ties"][:n_rows].tolist(),
        "Share inside": [f"{share:.0%}" for share in members["share"][:n_rows]],
        "Strongest path": [clip(path_text(path), 200) for path in members["path"][:n_rows]],
    }
    used = {name: cells for name, cells in columns.items() if any(cell != "" for cell in cells)}
    parts.append(table(used, zip(*used.values(), strict=True)))
    if size > n_rows:
        parts.append(tag("p", f"The table shows the first {n_rows} of {size:,} members."))
    return parts


def _drawing(cluster: Any, members: Mapping[str, np.ndarray], title: Title) -> Markup:
    """Draw members on a circle, evenly spaced in height so that no two titles overlap."""
    ids = members["id"].tolist()
    paths = members["path"]
    place = {node: k for k, node in enumerate(ids)}
    # A member brings the members on its path, and then stands next to them.
    drawn: dict[int, list[int]] = {}
    for k in range(min(len(ids), _MOST_DRAWN)):
        steps = [place[node] for node in paths[k] if node in place] or [k]
        if len(drawn.keys() | steps) <= _MOST_DRAWN:
            drawn |= {step: steps[: n + 1] for n, step in enumerate(steps)}
    order = sorted(drawn, key=drawn.__getitem__)
    n_right = (len(order) + 1) // 2
    radius = max(_LINE * n_right / 2, 80)
    turns = np.arange(len(order))
    on_right = turns < n_right
    y = np.where(on_right, 2 * turns + 1 - n_right, 3 * n_right - 1 - 2 * turns) / n_right
    points = radius * np.column_stack([np.where(on_right, 1, -1) * np.sqrt(1 - y * y), y])

    links, shapes = cluster.links[order][:, order].tocoo(), []
    for a, b in zip(links.row.tolist(), links.col.tolist(), strict=True):
        if a < b:
            on_path = drawn[order[b]][-2:-1] == [order[a]]
            ends = dict(zip(("x1", "y1", "x2", "y2"), points[[a, b]].ravel().tolist(), strict=True))
            ink = {"stroke_opacity": 0.7 if on_path else 0.2, "stroke_width": 1 + on_path / 2}
            shapes.append(tag("line", stroke="currentColor", **ends, **ink))
    n_seeds = len(cluster.seeds)
    for k, (x, y), right in zip(order, points.tolist(), on_right, strict=True):
        name = title(ids[k]) or str(ids[k])
        dot = tag("circle", cx=x, cy=y, r=6, fill=_SEED if k < n_seeds else _MEMBER)
        side = {"x": x + (11 if right else -11), "text_anchor": "start" if right else "end"}
        text = tag("text", clip(name, _CHARACTERS), y=y + 4, fill="currentColor", **side)
        shapes.append(tag("g", tag("title", name), dot, text))
    width = 2 * (radius + _TEXT_WIDTH)
    height = 2 * radius + _LINE
    svg = tag(
        "svg",
        *shapes,
        viewBox=f"{-width / 2} {-height / 2} {width} {height}",
        style=f"width:100%;max-width:{width}px;font:13px sans-serif",
        role="img",
        aria_label="The members of the cluster and the edges among them",
    )
    part = f"{len(order)} of the {len(ids):,} members. " if len(order) < len(ids) else ""
    caption = f"{part}Seeds are orange, and the darker edges are the strongest paths from them."
    return tag("figure", svg, tag("figcaption", caption), style="margin:1em 0")
