"""The options that several commands share."""

import argparse
import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Any

_KINDS = ("edges", "labels", "features")


def add_command(
    commands: Any, run: Callable[[argparse.Namespace], None], example: str
) -> argparse.ArgumentParser:
    """Add the command that calls `run`, whose docstring is its line in the help."""
    added = commands.add_parser(
        run.__name__,
        help=run.__doc__,
        description=run.__doc__,
        epilog=f"example:\n  noisygraph {run.__name__} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    added.set_defaults(run=run, labels=None, features=None, feature_ids=None, verified=[])
    return added


def add_learning(parser: argparse.ArgumentParser) -> None:
    add_edges(parser)
    add_labels(parser, "ids with their classes, some of them wrong", required=True)
    add_features(parser)
    parser.add_argument(
        "--verified",
        type=Path,
        action="append",
        metavar="FILE",
        help="an audit's labels.csv or edges.csv with verdicts filled in, its whole folder, or "
        "a table of ids and true classes; repeatable",
    )
    add_backend(parser)
    add_random_state(parser)


def add_edges(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "edges",
        type=Path,
        metavar="EDGES",
        help="an edge list (CSV, TSV, text, .gz, Parquet) or a matrix (.mtx, .npy, .npz)",
    )
    group = parser.add_argument_group(
        "reading files", 'A COLUMN is a name, a number counted from 1, or "last".'
    )
    _add_column(group, "source", "one end of an edge")
    _add_column(group, "target", "the other end")
    _add_column(group, "weight", 'the weight of an edge; "none" ignores weights')
    for flag, meaning in (("--header", "is a header"), ("--no-header", "is data")):
        group.add_argument(
            flag,
            action="append",
            default=[],
            choices=_KINDS,
            help=f"the first row of that file {meaning}; repeatable",
        )
    group.add_argument(
        "--encoding", type=_encoding, default="utf-8", help="of the text files; default: utf-8"
    )


def add_labels(parser: argparse.ArgumentParser, content: str, required: bool) -> None:
    parser.add_argument("--labels", type=Path, required=required, metavar="FILE", help=content)
    group = parser.add_argument_group("reading labels")
    _add_column(group, "id", "the ids")
    _add_column(group, "label", "the labels")
    group.add_argument(
        "--unlabelled",
        action="append",
        metavar="TEXT",
        help="what means no label, beside -1 and an empty cell; default: N/A, NULL and the like",
    )


def add_features(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--features", type=Path, metavar="FILE", help="ids with columns of numbers, or a matrix"
    )
    group = parser.add_argument_group("reading features")
    _add_column(group, "feature-id", "the ids")
    for flag, meaning in (("--feature-columns", "to read"), ("--ignore-columns", "to leave out")):
        group.add_argument(
            flag,
            type=lambda text: [column.strip() for column in text.split(",")],
            action="extend",
            metavar="COLUMNS",
            help=f"the columns {meaning}, such as price,4-9",
        )
    group.add_argument(
        "--feature-ids", type=Path, metavar="FILE", help="for a matrix, each row's id on a line"
    )


def _add_column(group: Any, role: str, meaning: str) -> None:
    group.add_argument(f"--{role}-column", metavar="COLUMN", help=meaning)


def add_output(parser: argparse.ArgumentParser, metavar: str, meaning: str) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=lambda text: None if text == "-" else Path(text),
        metavar=metavar,
        help=f"{meaning}; default: the table goes to standard output",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", choices=("numpy", "cupy"), default="numpy", help="CPU (default) or CUDA"
    )


def add_random_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--random-state", type=at_least(0), default=0, metavar="N", help="default: 0"
    )


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return count


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no encoding {name!r}") from None
