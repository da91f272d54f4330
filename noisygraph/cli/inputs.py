"""Reading the files that a command's options name."""

from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.backends import get_backend
from noisygraph.data.labels import UNLABELLED
from noisygraph.data.names import examples, usual
from noisygraph.files import (
    Data,
    NodeFeatures,
    NodeLabels,
    read_data,
    read_features,
    read_graph,
    read_labels,
)
from noisygraph.files.label_file import as_number
from noisygraph.report.verdicts import Verdicts, read_verdicts, sheet_paths


@dataclass(frozen=True)
class Inputs:
    """What a command that learns has read.

    `arguments` are those of `fit` and `audit`, with the `verdicts` applied. `shown` has the columns
    by which a reviewer knows the nodes, in the order of `data.graph.ids`.
    """

    data: Data
    verdicts: Verdicts
    arguments: dict[str, Any]
    shown: dict[str, np.ndarray]


def input_paths(options: Namespace) -> list[Path]:
    """Return every data file that will be read, having checked that each is there."""
    given = options.edges, options.labels, options.features, options.probabilities
    paths = [path for path in (*given, options.feature_ids) if path] + sheet_paths(options.verified)
    for path in paths:
        path.stat()
    return paths


def read_inputs(options: Namespace, fitted: Mapping[str, str] | None = None) -> Data:
    """Read and join the files. `fitted` has the kind of each column that a saved model needs."""
    return _read_files(options, fitted)[0]


def read_shown(options: Namespace) -> tuple[Data, dict[str, np.ndarray]]:
    """Read and join the files, and return the columns of `--show` too."""
    data, files = _read_files(options, None)
    return data, _shown_columns(options.show, files, data)


def read_problem(options: Namespace) -> Inputs:
    """Read the files and the verdicts of a command that learns from labels."""
    get_backend(options.backend)  # A missing card should show before the files are read.
    data, shown = read_shown(options)
    given = np.full(data.graph.n_nodes, None) if data.labels is None else data.labels
    numbers = np.array([as_number(text) for text in data.classes], float)
    if ((numbers > 0) & (numbers < 1)).any() and np.mean((numbers >= 0) & (numbers <= 1)) > 0.5:
        raise ValueError(
            f"{options.labels} has scores ({examples(data.classes)}), not classes; give a model's "
            "scores with --probabilities, in a column for each class"
        )
    # The library knows positives by the number 1, and then has the classes 0 and 1.
    positives_only = len(data.classes) == 1 and data.probabilities is None
    if positives_only:
        _check_positives(options.labels, data.classes[0], given)
        given = np.where(given == data.classes[0], "1", given)
        data = replace(data, labels=given, classes=["0", "1"])
        if options.new_class:
            raise ValueError("beside known positives a verdict is 1 or 0, so leave out --new-class")
    verdicts = read_verdicts(
        options.verified,
        data.graph,
        given if data.votes is None else None,  # The sheets show the audit's vote, not this one.
        options.encoding,
        classes=data.classes,
        new_classes=options.new_class,
    )
    labels = data.labels if data.votes is None else data.votes
    verified = verdicts.verified()
    rejected = verdicts.rejected()
    if positives_only:
        rejected = None if rejected is None else dict.fromkeys(rejected, True)
        labels = _as_integers(given)
        verified = None if verified is None else _as_integers(verified)
    arguments = {
        "graph": verdicts.kept_graph(),
        "features": data.features,
        "labels": labels,
        "verified": verified,
        "groups": data.groups,
        "probabilities": data.probabilities,
        "rejected": rejected,
        "made_by": _made_by(dict(options.made_by), data),
        "sampled": options.sampled,
        "client": options.client,
    }
    return Inputs(data, verdicts, arguments, shown)


def _made_by(kinds: dict[str, str], data: Data) -> str | dict[str, str]:
    """Return the kind of each source. That of the source "" is for those that are not named."""
    usual = kinds.pop("", "people")
    if not kinds:
        return usual
    if data.votes is None:
        raise ValueError(
            f"--made-by names the source {next(iter(kinds))!r}, but the labels have only one; "
            "give just the kind"
        )
    return dict.fromkeys(data.votes["source"].unique().to_pylist(), usual) | kinds


def _read_files(
    options: Namespace, fitted: Mapping[str, str] | None
) -> tuple[Data, list[NodeFeatures | NodeLabels | None]]:
    """Return the joined data, and the files of features and labels as they were read."""
    graph = labels = features = probabilities = None
    nodes: set[str] = set()
    if options.edges:
        graph = read_graph(
            options.edges,
            source=options.source_column,
            target=options.target_column,
            weight=options.weight_column,
            type=options.type_column,
            directed=options.directed,
            repeats=options.repeats,
            bipartite=options.bipartite,
            decimal=options.decimal,
            **_table_options(options, "edges"),
        )
        nodes = set(graph.ids) if options.labels or options.features else nodes
    if options.labels:
        labels = read_labels(
            options.labels,
            id=options.id_column,
            label=options.label_column,
            source=options.label_source_column,
            group=options.group_column,
            classes=options.classes,
            unlabelled=options.unlabelled,
            nodes=nodes,
            **_table_options(options, "labels"),
        )
        nodes.update(labels.ids)
    if options.features:
        features = read_features(
            options.features,
            id=options.feature_id_column,
            columns=options.feature_columns,
            ignore=options.ignore_columns,
            text=options.text_columns,
            fitted=fitted,
            ids=options.feature_ids,
            labels=labels,
            decimal=options.decimal,
            nodes=nodes,
            **_table_options(options, "features"),
        )
    if options.probabilities:
        table_options = _table_options(options, "probabilities")
        probabilities = read_features(
            options.probabilities,
            kind="probabilities",
            decimal=options.decimal,
            nodes=nodes,
            **table_options,
        )
    data = read_data(graph, labels, features, probabilities, as_table=True)
    return data, [features, labels]


def _table_options(options: Namespace, kind: str) -> dict[str, Any]:
    if kind in options.header and kind in options.no_header:
        raise ValueError(f"--header {kind} contradicts --no-header {kind}")
    header = True if kind in options.header else False if kind in options.no_header else None
    shared = {"encoding": options.encoding, "separator": options.separator}
    return shared | {"header": header, "sheet": vars(options)[f"{kind}_sheet"]}


def _check_positives(path: Path, label: str, labels: np.ndarray) -> None:
    if as_number(label) == 0 or (labels == label).all():
        raise ValueError(
            f"{path} has only the class {label!r}; give two classes or more, or mark some of the "
            "nodes with 1 as known positives"
        )


def _as_integers(labels: np.ndarray) -> np.ndarray:
    return np.array([UNLABELLED if label is None else int(label) for label in labels])


def _shown_columns(
    names: list[str] | None, parts: list[NodeFeatures | NodeLabels | None], data: Data
) -> dict[str, np.ndarray]:
    """Return the named columns, each from the first file that has it. The default is a title."""
    files = {part.file: part for part in parts if part and part.file is not None}
    if names is None:
        columns = [name for file in files for name in file.names]
        names = [columns[k] for k in usual(columns, "title")[:1]] or _first_prose(data.features)
        names = [name for name in names if name in columns]
    shown = {}
    for name in names:
        if not files:
            raise ValueError(f"--show {name} needs a table of features or labels")
        file = max(files, key=lambda file: file.has(name))
        part = files[file]
        assert part.ids is not None
        for k in file.positions([name]):
            texts = dict(zip(part.ids, file.texts(k)[part.rows], strict=True))
            cells = [texts.get(node, "") for node in data.graph.ids]
            shown[file.names[k]] = np.array(cells, object)
    return shown


def _first_prose(features: Any) -> list[str]:
    """Return the name of the first column in which most of the first cells have several words."""
    for name in getattr(features, "column_names", []):
        cells = features[name][:100].drop_null().to_pylist()
        if 2 * sum(isinstance(cell, str) and " " in cell for cell in cells) > len(cells):
            return [name]
    return []
