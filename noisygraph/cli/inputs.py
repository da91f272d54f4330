"""Reading the files that a command's options name."""

import errno
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from noisygraph.backends import get_backend
from noisygraph.files import Data, read_data, read_features, read_graph, read_labels
from noisygraph.files.columns import examples, plain
from noisygraph.files.verdicts import Verdicts, read_verdicts

SHEETS = ("labels.csv", "edges.csv")


def verified_paths(options: Namespace) -> list[Path]:
    """Return the files of `--verified`. A folder stands for its two sheets."""
    folded = (
        [path / name for name in SHEETS] if path.is_dir() else [path] for path in options.verified
    )
    return [path for paths in folded for path in paths]


def input_paths(options: Namespace) -> list[Path]:
    """Return every data file that will be read, having checked that each is there."""
    given = [options.edges, options.labels, options.features, options.feature_ids]
    paths = [path for path in given if path is not None] + verified_paths(options)
    for path in paths:
        path.stat()
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    return paths


def read_inputs(options: Namespace, feature_names: list[str] | None = None) -> Data:
    """Read and join the files. `feature_names` are the columns that a saved model needs."""
    graph = read_graph(
        options.edges,
        source=options.source_column,
        target=options.target_column,
        weight=options.weight_column,
        **_text_options(options, "edges"),
    )
    nodes = set(graph.ids) if options.labels or options.features else set()
    labels = features = None
    if options.labels:
        labels = read_labels(
            options.labels,
            id=options.id_column,
            label=options.label_column,
            unlabelled=options.unlabelled,
            nodes=nodes,
            **_text_options(options, "labels"),
        )
    if options.features:
        features = read_features(
            options.features,
            id=options.feature_id_column,
            columns=options.feature_columns or feature_names,
            ignore=options.ignore_columns or (),
            ids=options.feature_ids,
            labels=labels,
            nodes=nodes,
            **_text_options(options, "features"),
        )
        # A missing column called "3" must not pass for the third column.
        if feature_names and not options.feature_columns:
            present = set(map(plain, features.names or ()))
            if missing := [name for name in feature_names if plain(name) not in present]:
                raise ValueError(f"{options.features} lacks the model's {examples(missing)}")
    return read_data(graph, labels, features)


def _text_options(options: Namespace, kind: str) -> dict[str, Any]:
    said = {
        flag
        for flag, kinds in ((True, options.header), (False, options.no_header))
        if kind in kinds
    }
    if len(said) > 1:
        raise ValueError(f"--header {kind} contradicts --no-header {kind}")
    return {"header": said.pop() if said else None, "encoding": options.encoding}


def read_reviewed(options: Namespace) -> tuple[Data, np.ndarray, Verdicts]:
    get_backend(options.backend)  # A missing card should show before the files are read.
    data = read_inputs(options)
    assert data.labels is not None
    verdicts = read_verdicts(verified_paths(options), data.graph, data.labels, options.encoding)
    return data, data.labels, verdicts
