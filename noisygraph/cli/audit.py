"""The command `audit`, and the folder that it writes."""

import hashlib
import re
import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import noisygraph as ng
from noisygraph.auditing.report import Table
from noisygraph.auditing.summary import USUAL_ERROR, usable
from noisygraph.cli import outputs
from noisygraph.cli.inputs import input_paths, read_problem
from noisygraph.cli.options import add_command, add_learning, add_output, at_least, column_list
from noisygraph.files.writing import CLEANED_COLUMNS
from noisygraph.markup import GENERATOR
from noisygraph.report.page import N_CARDS, render_report
from noisygraph.report.sheets import edge_sheet, label_sheet
from noisygraph.report.titles import Titles

_LABELS, _EDGES, _CLEANED, _PAGE = "labels.csv", "edges.csv", "cleaned.csv", "report.html"
# The page ends with the checksums of the sheets, which show later whether anyone edited them.
_CHECKSUMS = "<!-- sheets: {} -->\n"


def register(commands: Any) -> None:
    parser = add_command(commands, audit, "edges.csv --labels categories.csv -o review")
    add_learning(parser)
    parser.add_argument(
        "--show",
        type=column_list,
        action="extend",
        metavar="COLUMNS",
        help="the columns of the feature or label file that a reviewer sees, the title first; "
        "default: a title or name",
    )
    add_output(parser, "FOLDER", "where report.html, cleaned.csv, labels.csv and edges.csv go")
    parser.add_argument("--top", type=at_least(1), metavar="N", help="list only the N worst rows")
    parser.add_argument(
        "--cards",
        type=at_least(1),
        default=N_CARDS,
        metavar="N",
        help=f"how many labels the page has for review; default: {N_CARDS}",
    )
    parser.add_argument(
        "--spot-checks",
        type=at_least(0),
        default=0,
        metavar="N",
        help="add N cards that are all spot checks, so that more labels can be accepted",
    )
    parser.add_argument(
        "--error",
        type=_share,
        default=USUAL_ERROR,
        metavar="SHARE",
        help=f"how much of the accepted labels may be wrong; default: {USUAL_ERROR}",
    )


def _share(text: str) -> float:
    if not re.fullmatch(r"0?\.\d*[1-9]\d*", text):
        raise ArgumentTypeError(f"{text!r} is not a share between 0 and 1, such as 0.05")
    return float(text)


def audit(options: Namespace) -> None:
    """Rank the labels and edges that are most likely wrong."""
    paths, folder = input_paths(options), options.output
    if folder:
        _check_folder(folder, paths)
    inputs = read_problem(options)
    report = ng.audit(
        **inputs.arguments, random_state=options.random_state, backend=options.backend
    )
    print(report, file=sys.stderr)
    titles, earlier = Titles(report.graph, inputs.shown), inputs.verdicts.carried
    labels = label_sheet(report, titles, earlier, options.top)
    if folder is None:
        outputs.emit(labels, None)
        return
    page = render_report(
        report,
        f"Audit of {(options.labels or options.probabilities).name}",
        titles=inputs.shown,
        verdicts=inputs.verdicts,
        n_cards=options.cards,
        n_spot_checks=options.spot_checks,
        error=options.error,
    )
    edges = edge_sheet(report, titles, earlier, options.top)
    _check_folder(folder, paths)  # A reviewer may have saved a sheet in the meantime.
    cleaned = report.cleaned_table(options.error)
    _write_folder(folder, {_CLEANED: cleaned, _LABELS: labels, _EDGES: edges}, page)
    print(usable(report, options.error)[1], file=sys.stderr)
    if needed := report.checks_needed(options.error):
        print(f"--spot-checks {needed} puts that many on the page", file=sys.stderr)
    print(f"open {folder / _PAGE} in a browser to review", file=sys.stderr)


def _write_folder(folder: Path, sheets: Mapping[str, Table], page: str) -> None:
    checksums: list[str] = []

    def sheet_writer(sheet: Table) -> outputs.Writer:
        def write(path: Path) -> None:
            # Excel reads a CSV as UTF-8 only if it starts with a byte order mark.
            outputs.csv_writer(sheet, "utf-8-sig")(path)
            checksums.append(_checksum(path))

        return write

    def write_page(path: Path) -> None:
        path.write_bytes((page + _CHECKSUMS.format(" ".join(checksums))).encode())

    folder.mkdir(parents=True, exist_ok=True)
    writers = {folder / name: sheet_writer(sheet) for name, sheet in sheets.items()}
    outputs.write_all(writers | {folder / _PAGE: write_page})


def _check_folder(folder: Path, inputs: list[Path]) -> None:
    """Refuse a folder in which anything but an untouched audit would be replaced."""
    outputs.check_writable(folder, next(p for p in [folder, *folder.parents] if p.exists()))
    sheets = [folder / name for name in (_CLEANED, _LABELS, _EDGES) if (folder / name).exists()]
    page = folder / _PAGE
    for path in [*sheets, *filter(Path.exists, [page])]:
        outputs.check_path(path, inputs)
        if not _is_from_an_audit(path):
            raise ValueError(f"{path} is not from an audit, so it is kept; name a new folder")
    text = page.read_text("utf-8", "replace") if page.exists() else ""
    if written := re.search(_CHECKSUMS.format("(.*)"), text):
        for path in sheets:
            if _checksum(path) not in written[1]:
                raise ValueError(f"{path} has been edited, so it is kept; name a new folder")


def _is_from_an_audit(path: Path) -> bool:
    if path.name in (_LABELS, _EDGES):
        return outputs.is_sheet(path)
    mark = GENERATOR if path.name == _PAGE else ",".join(CLEANED_COLUMNS)
    with path.open("rb") as file:
        return mark.encode() in file.read(1024)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
