"""The commands `classify` and `predict`."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import noisygraph as ng
from noisygraph.cli import outputs
from noisygraph.cli.inputs import input_paths, read_inputs, read_problem
from noisygraph.cli.options import (
    add_backend,
    add_command,
    add_edges,
    add_features,
    add_learning,
    add_output,
    add_scheduler,
)
from noisygraph.estimators.base import Estimator
from noisygraph.files.writing import PREDICTION_COLUMNS


def register(commands: Any) -> None:
    parser = add_command(commands, classify, "edges.csv --labels categories.csv -o predictions.csv")
    add_learning(parser)
    add_output(parser, "FILE", "the CSV of id, label, probability")
    parser.add_argument("--save", type=Path, metavar="MODEL", help="keep the model for predict")
    parser.add_argument(
        "--model",
        choices=("rncgln", "diffusion"),
        default="rncgln",
        help="the network (default), or the faster closed form",
    )

    parser = add_command(commands, predict, "shop.model new-edges.csv --features new-items.csv")
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from classify --save")
    add_edges(parser, required=False)
    parser.set_defaults(needs_one_of=("edges", "features"))
    add_features(parser)
    add_output(parser, "FILE", "the CSV of id, label, probability")
    add_backend(parser)
    add_scheduler(parser)


def classify(options: Namespace) -> None:
    """Predict every node's class from labels that are partly wrong."""
    paths = input_paths(options)
    outputs.check_table_path(options.output, paths)
    if options.save:
        outputs.check_path(options.save, paths)
        if options.output and options.output.resolve() == options.save.resolve():
            raise ValueError(f"-o and --save both name {options.save}; give each its own file")
    settings = {"backend": options.backend, "random_state": options.random_state}
    if options.model == "rncgln":
        model: Estimator = ng.RNCGLN(**settings, progress=sys.stderr.isatty())
    else:
        model = ng.DiffusionClassifier(**settings)

    inputs = read_problem(options)
    model.fit(**inputs.arguments)
    table = _predictions(inputs.data.graph, model.classes_, model.predict_proba())
    outputs.emit(table, options.output, {options.save: model.save} if options.save else None)


def predict(options: Namespace) -> None:
    """Classify new nodes with a saved model."""
    outputs.check_table_path(options.output, [options.model, *input_paths(options)])
    model = ng.load(options.model, backend=options.backend)
    if isinstance(model, ng.Graph):
        raise ValueError(f"{options.model} holds a graph; give a file from classify --save")
    if bool(model.n_features_in_) != bool(options.features):
        fitted, remedy = ("with", "give") if model.n_features_in_ else ("without", "leave out")
        raise ValueError(f"{options.model} was fitted {fitted} features, so {remedy} --features")
    data = read_inputs(options, {str(name): kind for name, kind in model.feature_kinds_.items()})
    # Ids in files are text, but a model fitted in Python may know its nodes as numbers.
    fitted_ids = {str(node): node for node in model.ids_.tolist()}
    graph = ng.Graph(data.graph, ids=[fitted_ids.get(node, node) for node in data.graph.ids])
    probabilities = model.predict_proba(graph, data.features, client=options.client)
    outputs.emit(_predictions(data.graph, model.classes_, probabilities), options.output)


def _predictions(
    graph: ng.Graph, classes: np.ndarray, probabilities: np.ndarray
) -> dict[str, np.ndarray]:
    columns = graph.ids, classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)
    return dict(zip(PREDICTION_COLUMNS, columns, strict=True))
