"""The options that several commands share."""

import argparse
import codecs
import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

from noisygraph.data.annotations import MAKERS

_KINDS = ("edges", "labels", "features", "probabilities")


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
    files = dict.fromkeys([*_KINDS, "feature_ids"])
    added.set_defaults(run=run, verified=[], show=None, scheduler=None, needs_one_of=(), **files)
    return added


def add_learning(parser: argparse.ArgumentParser) -> None:
    add_edges(parser, required=False)
    add_labels(parser, "ids with their classes, some of them wrong", required=False)
    add_features(parser)
    parser.add_argument(
        "--probabilities",
        type=Path,
        metavar="FILE",
        help="ids with your own model's probabilities, in a column for each class",
    )
    _add_sheet(parser, "probabilities")
    parser.set_defaults(needs_one_of=("labels", "probabilities"))
    parser.add_argument(
        "--verified",
        type=Path,
        action="append",
        metavar="FILE",
        help="an audit's labels.csv or edges.csv with verdicts filled in, its whole folder, or "
        "a table of ids and true classes; repeatable",
    )
    parser.add_argument(
        "--made-by",
        action="append",
        default=[],
        type=_source_and_kind,
        metavar="[SOURCE=]KIND",
        help="who made the labels, or those of one source: people (the default), model or rule; "
        "repeatable",
    )
    parser.add_argument(
        "--sampled", action="store_true", help="the verdicts are on a simple random sample"
    )
    parser.add_argument(
        "--new-class",
        action="append",
        default=[],
        metavar="CLASS",
        help="let verdicts name this class, which no label has yet; repeatable",
    )
    add_backend(parser)
    add_scheduler(parser)
    add_random_state(parser)


def _source_and_kind(text: str) -> tuple[str, str]:
    source, _, kind = text.rpartition("=")
    if kind.lower() not in MAKERS:
        raise argparse.ArgumentTypeError(f"{kind!r} is not one of {', '.join(MAKERS)}")
    return source, kind.lower()


def add_edges(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "edges",
        type=Path,
        nargs=None if required else "?",
        metavar="EDGES",
        help="an edge list (text, .xlsx, .parquet, .json, .graphml) or a matrix (.mtx, .npy, .npz)"
        + ("" if required else "; leave it out if there is no graph"),
    )
    group = parser.add_argument_group(
        "reading files", 'A COLUMN is a name, a number counted from 1, or "last".'
    )
    for flag, meaning in (("--header", "is a header"), ("--no-header", "is data")):
        group.add_argument(
            flag,
            action="append",
            default=[],
            choices=_KINDS,
            metavar="KIND",
            help=f"the first row of the {', '.join(_KINDS)} file {meaning}; repeatable",
        )
    group.add_argument(
        "--encoding",
        type=_encoding,
        default="utf-8",
        help="of text files with no byte order mark; default: utf-8",
    )
    group.add_argument(
        "--separator",
        type=lambda text: {"tab": "\t", "space": " "}.get(text, text),
        metavar="MARK",
        help='between the cells of text files: a character, "tab" or "space"',
    )
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,"
    )

    group = parser.add_argument_group("reading edges")
    _add_key(group, "source", "one end of an edge")
    _add_key(group, "target", "the other end")
    _add_column(group, "weight", 'the weight of an edge; "none" ignores weights')
    _add_column(group, "type", 'the type of an edge; "none" ignores types')
    group.add_argument("--directed", action="store_true", help="keep the direction of edges")
    group.add_argument(
        "--repeats",
        choices=("max", "sum"),
        default="max",
        help="the weight of an edge that is listed more than once; default: max",
    )
    group.add_argument(
        "--bipartite",
        action=argparse.BooleanOptionalAction,
        help="whether sources and targets are two kinds of node, each with its own numbering",
    )
    _add_sheet(group, "edges")


def add_labels(parser: argparse.ArgumentParser, content: str, required: bool) -> None:
    parser.add_argument("--labels", type=Path, required=required, metavar="FILE", help=content)
    group = parser.add_argument_group("reading labels")
    _add_key(group, "id", "the ids")
    group.add_argument(
        "--label-column",
        action="append",
        metavar="COLUMN",
        help="the labels; repeat it, or give a range such as 2-9, for a column from each source",
    )
    _add_column(group, "label-source", "who gave the label, if there is a row for each label")
    _add_column(group, "group", "the batch, such as a supplier, that may be wrong as a whole")
    group.add_argument(
        "--classes",
        type=column_list,
        action="extend",
        metavar="CLASSES",
        help="all the classes, such as Tea,Tools; a cell then gives the one class that it names",
    )
    group.add_argument(
        "--unlabelled",
        action="append",
        metavar="TEXT",
        help="what means no label, beside -1 and an empty cell; default: N/A, unknown and the like",
    )
    _add_sheet(group, "labels")


def add_features(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--features",
        type=Path,
        metavar="FILE",
        help="ids with columns of numbers, words and dates, or a matrix",
    )
    group = parser.add_argument_group("reading features")
    _add_key(group, "feature-id", "the ids")
    for flag, default, meaning in (
        ("--feature-columns", None, "to read"),
        ("--ignore-columns", [], "to leave out"),
        ("--text-columns", [], "that are words or codes, though they look like numbers"),
    ):
        group.add_argument(
            flag,
            type=column_list,
            action="extend",
            default=default,
            metavar="COLUMNS",
            help=f"the columns {meaning}, such as price,4-9",
        )
    group.add_argument(
        "--feature-ids", type=Path, metavar="FILE", help="for a matrix, each row's id on a line"
    )
    _add_sheet(group, "features")


def column_list(text: str) -> list[str]:
    """Split at commas. A name that holds one is put in double quotes."""
    return [column.strip() for column in next(csv.reader([text], skipinitialspace=True), [])]


def _add_sheet(group: Any, kind: str) -> None:
    group.add_argument(
        f"--{kind}-sheet", metavar="NAME", help="the sheet, in a workbook; the list, in JSON"
    )


def _add_column(group: Any, role: str, meaning: str) -> None:
    group.add_argument(f"--{role}-column", metavar="COLUMN", help=meaning)


def _add_key(group: Any, role: str, meaning: str) -> None:
    meaning += "; repeat it for an id of several columns"
    group.add_argument(f"--{role}-column", action="append", metavar="COLUMN", help=meaning)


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


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="spread the work over this Dask scheduler's workers"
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
