"""The command `cluster`."""

import sys
from argparse import Namespace
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.cli import outputs
from noisygraph.cli.inputs import input_paths, read_shown
from noisygraph.cli.options import (
    add_command,
    add_edges,
    add_features,
    add_labels,
    add_output,
    at_least,
    column_list,
)
from noisygraph.cluster import Cluster, Ring, local_cluster, local_clusters, merge_clusters
from noisygraph.cluster.html import path_text
from noisygraph.data.classes import classes_by_key
from noisygraph.data.names import examples
from noisygraph.files import Data
from noisygraph.files.label_file import as_scores, find_class, read_ids
from noisygraph.files.table_file import clean_id
from noisygraph.report.cluster import render_clusters
from noisygraph.report.titles import Titles


def register(commands: Any) -> None:
    parser = add_command(commands, cluster, "payments.csv --seed acct_17 --labels flags.csv")
    add_edges(parser)
    seeds = parser.add_mutually_exclusive_group(required=True)
    seeds.add_argument(
        "--seed", action="append", metavar="ID", help="a known member of one cluster; repeatable"
    )
    seeds.add_argument(
        "--seeds", type=Path, metavar="FILE", help="a file of ids, with one query for each"
    )
    parser.add_argument(
        "--merge", action="store_true", help="merge overlapping clusters into rings, best first"
    )
    add_labels(parser, "ids with flags, scores from 0 to 1, or classes", required=False)
    add_output(parser, "FILE", "the CSV of members, and why each is one")
    parser.add_argument("--draw", type=Path, metavar="FILE", help="also write a page, FILE.html")
    parser.add_argument("--target", metavar="CLASS", help="the class sought; default: the seeds'")
    parser.add_argument("--max-size", type=at_least(1), metavar="N", help="the most members")
    parser.add_argument("--mass", type=float, help="the source mass; default: chosen for you")
    parser.add_argument(
        "--edge-type", action="append", metavar="TYPE", help="follow only these edges; repeatable"
    )
    parser.add_argument(
        "--side", choices=("seeds", "other"), help="of a two-sided graph, list only this side"
    )
    parser.add_argument(
        "--show",
        type=column_list,
        action="extend",
        metavar="COLUMNS",
        help="the columns of the feature or label file that name a member, the title first; "
        "default: a title or name. This is all that the feature file is used for",
    )
    add_features(parser)


def cluster(options: Namespace) -> None:
    """Find the cluster around a seed, or the rings around many, helped by noisy flags."""
    _check_paths(options)
    data, shown = read_shown(options)
    settings = {"mass": options.mass, "max_size": options.max_size, "edge_types": options.edge_type}
    settings |= _labels(options, data)
    if options.seeds:
        seeds = _read_seeds(options, data)
        clusters = local_clusters(data.graph, seeds, **settings)
    else:
        seeds = [clean_id(seed) for seed in options.seed]
        clusters = [local_cluster(data.graph, seeds, **settings)]
    if options.side:
        clusters = [found.one_side(options.side) for found in clusters]

    groups: Sequence[Cluster | Ring] = merge_clusters(clusters) if options.merge else clusters
    extra: dict[str, Sequence[object]] = {}
    if options.merge:
        extra["ring"] = range(1, len(groups) + 1)
    elif options.seeds:
        extra |= {"seed": seeds, "found": ["yes" if found.found else "no" for found in clusters]}
    if extra:
        extra["strength"] = [round(group.strength, 1) for group in groups]
        n_found = sum(found.found for found in clusters)
        rings = f", which make {len(groups):,} rings" * options.merge
        print(f"{n_found:,} of {len(clusters):,} queries found a cluster{rings}.", file=sys.stderr)
    else:
        print(clusters[0], file=sys.stderr)

    pages: dict[Path, outputs.Writer] = {}
    if options.draw:
        titles = Titles(data.graph, shown)

        def title(node: Hashable) -> str:
            return titles.title(int(data.graph.rows_of([node])[0]))

        page = render_clusters(groups, f"Clusters in {options.edges.name}", title)
        pages[options.draw] = lambda path: path.write_text(page, "utf-8")
    outputs.emit(_table(groups, extra, data, shown), options.output, pages)


def _check_paths(options: Namespace) -> None:
    inputs = input_paths(options)
    if options.seeds:
        options.seeds.stat()
        inputs.append(options.seeds)
    outputs.check_table_path(options.output, inputs)
    if options.draw:
        if options.draw.suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"the drawing is a page, so call it {options.draw.with_suffix('.html')}"
            )
        if options.output and options.output.resolve() == options.draw.resolve():
            raise ValueError(f"-o and --draw both name {options.draw}; give each its own file")
        outputs.check_path(options.draw, inputs)


def _labels(options: Namespace, data: Data) -> dict[str, Any]:
    """Return the arguments `labels` and `target`."""
    if data.labels is None:
        return {"target": options.target}
    if options.target is None:
        return {"labels": as_scores(data.labels, options.labels)}
    target = find_class(options.target, classes_by_key(data.labels), "--target")
    return {"labels": data.labels, "target": target}


def _read_seeds(options: Namespace, data: Data) -> list[str]:
    """Return the ids in the file of seeds. A list of known cases may name some with no edges."""
    nodes = set(data.graph.ids.tolist())
    given = read_ids(options.seeds, encoding=options.encoding, nodes=nodes)
    absent = [seed for seed in given if seed not in nodes]
    if len(absent) == len(given):
        raise ValueError(
            f"{options.seeds} has no id of the graph: it has {examples(given) or 'none'}, and the "
            f"graph has {examples(data.graph.ids)}"
        )
    if absent:
        count = f"{len(absent):,} of {len(given):,} seeds"
        print(f"{options.seeds}: {count} are not in the graph: {examples(absent)}", file=sys.stderr)
    return [seed for seed in given if seed in nodes]


def _table(
    groups: Sequence[Cluster | Ring],
    extra: Mapping[str, Sequence[object]],
    data: Data,
    shown: Mapping[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """Return a row for each member of each group. `extra` has a value for each group."""
    tables = [group.member_table() for group in groups]
    table = {
        name: np.concatenate([part[name] for part in tables] or [np.empty(0)])
        for name in ("id", "score", "ties", "share", "path")
    }
    rows = data.graph.rows_of(table["id"].tolist())
    table["path"] = np.array([path_text(path) for path in table["path"]], object)
    table["label"] = np.full(len(rows), None) if data.labels is None else data.labels[rows]
    sizes = [len(group.nodes) for group in groups]
    for name, values in extra.items():
        table[name] = np.repeat(np.array(values, object), sizes)
    for name, column in shown.items():
        table[f"shown {name}" if name in table else name] = column[rows]
    return table
