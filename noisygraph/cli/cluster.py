"""The command `cluster`."""

import sys
from argparse import Namespace
from typing import Any

import noisygraph as ng
from noisygraph.cli import outputs
from noisygraph.cli.inputs import input_paths, read_inputs
from noisygraph.cli.options import (
    add_command,
    add_edges,
    add_labels,
    add_output,
    at_least,
)
from noisygraph.files.labels import as_scores, classes_by_key, find_class
from noisygraph.files.table import clean_id
from noisygraph.files.writing import MEMBER_COLUMNS


def register(commands: Any) -> None:
    parser = add_command(commands, cluster, "payments.csv --seed acct_17 --labels flags.csv")
    add_edges(parser)
    parser.add_argument(
        "--seed", action="append", required=True, metavar="ID", help="a known member; repeatable"
    )
    add_labels(parser, "ids with flags, scores from 0 to 1, or classes", required=False)
    add_output(parser, "FILE", "the CSV of id, score")
    parser.add_argument("--target", metavar="CLASS", help="the class sought; default: the seeds'")
    parser.add_argument("--max-size", type=at_least(1), metavar="N", help="the most members")
    parser.add_argument("--mass", type=float, help="the source mass; default: chosen for you")


def cluster(options: Namespace) -> None:
    """Find the cluster around a seed, helped by noisy flags."""
    outputs.check_table_path(options.output, input_paths(options))
    data = read_inputs(options)
    labels, target = data.labels, options.target
    if labels is not None and target is None:
        labels = as_scores(labels, options.labels)
    elif labels is not None:
        target = find_class(target, classes_by_key(labels), "--target")
    found = ng.local_cluster(
        data.graph,
        [clean_id(seed) for seed in options.seed],
        labels=labels,
        target=target,
        mass=options.mass,
        max_size=options.max_size,
    )
    print(found, file=sys.stderr)
    outputs.emit(
        dict(zip(MEMBER_COLUMNS, (found.nodes, found.scores), strict=True)), options.output
    )
