"""The commands `classify` and `predict`."""

import sys
from argparse import BooleanOptionalAction, Namespace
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
    parser.add_argument(
        "--node", action="append", metavar="ID", help="score only this node; may be repeated"
    )
    parser.add_argument("--explain", action="store_true", help="say why each --node got its class")
    parser.add_argument(
        "--same-ids",
        action=BooleanOptionalAction,
        help="whether ids that only number the rows are those of the fit; default: if the data is",
    )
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
    table = _predictions(inputs.data.graph.ids, model.classes_, model.predict_proba())
    outputs.emit(table, options.output, {options.save: model.save} if options.save else None)


def predict(options: Namespace) -> None:
    """Classify new nodes with a saved model."""
    outputs.check_table_path(options.output, [options.model, *input_paths(options)])
    if options.explain and not options.node:
        raise ValueError("--explain needs --node, to say which nodes")
    model = ng.load(options.model, backend=options.backend)
    if isinstance(model, ng.Graph):
        raise ValueError(f"{options.model} holds a graph; give a file from classify --save")
    if bool(model.n_features_in_) != bool(options.features):
        fitted, remedy = ("with", "give") if model.n_features_in_ else ("without", "leave out")
        raise ValueError(f"{options.model} was fitted {fitted} features, so {remedy} --features")
    data = read_inputs(options, {str(name): kind for name, kind in model.feature_kinds_.items()})
    given, nodes, same_ids = (data.graph, data.features), options.node, options.same_ids
    p = model.predict_proba(*given, nodes=nodes, same_ids=same_ids, client=options.client)
    for explanation in model.explain(nodes, *given, same_ids=same_ids) if options.explain else ():
        print(explanation, file=sys.stderr)
    ids = data.graph.ids if nodes is None else np.array(nodes, object)
    outputs.emit(_predictions(ids, model.classes_, p), options.output)


def _predictions(
    ids: np.ndarray, classes: np.ndarray, probabilities: np.ndarray
) -> dict[str, np.ndarray]:
    columns = ids, classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)
    return dict(zip(PREDICTION_COLUMNS, columns, strict=True))
