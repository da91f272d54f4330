"""Clusters as HTML: a drawing with the members' titles, and a table of why each one is in."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np

from noisygraph.cluster import Cluster, Ring
from noisygraph.data.labels import is_unlabelled
from noisygraph.report.markup import GENERATOR, Markup, clip, in_notebook, join, table, tag

Title = Callable[[Hashable], str]
"""Takes a node's id and returns its title, or "" if it has none."""

_MOST_DRAWN = 40  # More titles than this do not fit around the circle.
_ROWS_IN_NOTEBOOK, _ROWS_ON_PAGE, _MOST_SECTIONS = 10, 200, 100
_LINE, _TEXT_WIDTH, _CHARACTERS = 22, 230, 32  # the room for one title, in pixels and characters
_SEED, _MEMBER = "#d55e00", "#0072b2"
_STYLE = Markup(
    "body{font:15px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}"
    "table{border-collapse:collapse;width:100%}"
    "th,td{text-align:left;padding:.2rem .6rem;border-top:1px solid #8884;overflow-wrap:break-word}"
    "th{white-space:nowrap}:root{color-scheme:light dark}"
)


def notebook_html(cluster: Cluster) -> Markup:
    return in_notebook(*_described(cluster, lambda _: "", _ROWS_IN_NOTEBOOK))


def render_clusters(found: Sequence[Cluster | Ring], heading: str, title: Title) -> str:
    """Return a page that works offline, with a section for each cluster or ring."""
    parts = [tag("h1", heading)]
    for number, group in enumerate(found[:_MOST_SECTIONS], 1):
        if isinstance(group, Ring):
            name = f"Ring {number}: {len(group.nodes):,} nodes"
            note = f"The strongest of its {len(group.clusters):,} clusters is shown. " * (
                len(group.clusters) > 1
            )
            parts += [tag("h2", name), tag("p", f"{note}Strength {group.strength:,.0f}.")]
            group = group.clusters[0]
        elif len(found) > 1 and len(group.seeds):
            seed = group.seeds.item(0)
            parts.append(tag("h2", f"Around {clip(title(seed) or seed, 80)}"))
        parts += _described(group, title, _ROWS_ON_PAGE)
    if not found:
        parts.append(tag("p", "No seed has a cluster that is beyond chance."))
    if len(found) > _MOST_SECTIONS:
        parts.append(tag("p", f"These are the first {_MOST_SECTIONS} of {len(found):,}."))
    head = join(
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        GENERATOR,
        tag("title", heading),
        tag("style", _STYLE),
    )
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', *parts), lang='en')}\n"


def path_text(path: Sequence[Hashable]) -> str:
    """Return a path of ids as one line.

    >>> path_text(["a", 7])
    'a > 7'
    """
    return " > ".join(map(str, path))


def _described(cluster: Cluster, title: Title, n_rows: int) -> list[Markup]:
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


def _drawing(cluster: Cluster, members: Mapping[str, np.ndarray], title: Title) -> Markup:
    """Draw members on a circle, evenly spaced in height so that no two titles overlap."""
    ids, paths = members["id"].tolist(), members["path"]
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
        side = (
            {"x": x + 11, "text_anchor": "start"} if right else {"x": x - 11, "text_anchor": "end"}
        )
        text = tag("text", clip(name, _CHARACTERS), y=y + 4, fill="currentColor", **side)
        shapes.append(tag("g", tag("title", name), dot, text))
    width, height = 2 * (radius + _TEXT_WIDTH), 2 * radius + _LINE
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
