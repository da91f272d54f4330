"""A page of clusters or rings."""

from collections.abc import Sequence

from noisygraph.cluster import Cluster, Ring
from noisygraph.cluster.html import Title, described
from noisygraph.markup import GENERATOR, Markup, clip, join, tag

_ROWS_ON_PAGE, _MOST_SECTIONS = 200, 100
_STYLE = Markup(
    "body{font:15px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}"
    "table{border-collapse:collapse;width:100%}"
    "th,td{text-align:left;padding:.2rem .6rem;border-top:1px solid #8884;overflow-wrap:break-word}"
    "th{white-space:nowrap}:root{color-scheme:light dark}"
)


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
        parts += described(group, title, _ROWS_ON_PAGE)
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
