"""The command `audit`."""

import sys
from argparse import Namespace
from typing import Any

import noisygraph as ng
from noisygraph.cli import outputs
from noisygraph.cli.inputs import SHEETS, input_paths, read_reviewed
from noisygraph.cli.options import (
    add_command,
    add_learning,
    add_output,
    at_least,
)
from noisygraph.files.sheets import edge_sheet, label_sheet, open_edges
from noisygraph.report import render_report

_PAGE = "report.html"


def register(commands: Any) -> None:
    parser = add_command(commands, audit, "edges.csv --labels categories.csv -o review")
    add_learning(parser)
    add_output(parser, "FOLDER", "where labels.csv, edges.csv and report.html go")
    parser.add_argument("--top", type=at_least(1), metavar="N", help="list only the N worst rows")


def audit(options: Namespace) -> None:
    """Rank the labels and edges that are most likely wrong."""
    inputs, folder = input_paths(options), options.output
    if folder:
        outputs.check_folder(folder, SHEETS, _PAGE, inputs)
    data, labels, verdicts = read_reviewed(options)
    report = ng.audit(
        verdicts.kept_graph(),
        data.features,
        verdicts.kept_labels(labels),
        verified=verdicts.verified(),
        random_state=options.random_state,
        backend=options.backend,
    )
    print(report, file=sys.stderr)
    suspects = label_sheet(report.label_table(options.top), verdicts, labels)
    if folder is None:
        outputs.emit(suspects, None)
        return
    edges = open_edges(report, verdicts, options.top)
    sheets = suspects, edge_sheet(edges, verdicts)
    # Excel reads a CSV as UTF-8 only if it starts with a byte order mark.
    writers = {
        folder / name: outputs.csv_writer(sheet, "utf-8-sig")
        for name, sheet in zip(SHEETS, sheets, strict=True)
    }
    page = render_report(report, f"Audit of {options.labels.name}", edges)
    writers[folder / _PAGE] = lambda path: path.write_text(page, "utf-8")
    folder.mkdir(parents=True, exist_ok=True)
    outputs.write_all(writers)
