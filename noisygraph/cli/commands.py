"""What each command does. A function's docstring is its line in the help."""

import sys
from argparse import Namespace

import numpy as np

import noisygraph as ng
from noisygraph.backends import get_backend
from noisygraph.cli import outputs
from noisygraph.cli.inputs import SHEETS, input_paths, read_inputs, verified_paths
from noisygraph.estimators.base import Estimator
from noisygraph.files import Data
from noisygraph.files.labels import as_scores, classes_by_key, find_class
from noisygraph.files.matrices import is_matrix
from noisygraph.files.sheets import edge_sheet, label_sheet, open_edges
from noisygraph.files.table import clean_id
from noisygraph.files.verdicts import Verdicts, read_verdicts
from noisygraph.files.writing import MEMBER_COLUMNS, PREDICTION_COLUMNS
from noisygraph.report import render_report

_PAGE = "report.html"


def classify(options: Namespace) -> None:
    """Predict every node's class from labels that are partly wrong."""
    inputs = input_paths(options)
    outputs.check_table_path(options.output, inputs)
    if options.save:
        outputs.check_path(options.save, inputs)
        if options.output and options.output.resolve() == options.save.resolve():
            raise ValueError(f"-o and --save both name {options.save}; give each its own file")
    settings = {"backend": options.backend, "random_state": options.random_state}
    if options.model == "rncgln":
        model: Estimator = ng.RNCGLN(**settings, progress=sys.stderr.isatty())
    else:
        model = ng.DiffusionClassifier(**settings)

    data, labels, verdicts = _read_reviewed(options)
    model.fit(
        verdicts.kept_graph(),
        data.features,
        verdicts.kept_labels(labels),
        verified=verdicts.verified(),
        feature_names=data.feature_names,
    )
    table = _predictions(data.graph, model.classes_, model.predict_proba())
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
    by_name = options.features and not is_matrix(options.features)
    data = read_inputs(options, model.feature_names_ if by_name else None)
    # Ids in files are text, but a model fitted in Python may know its nodes as numbers.
    fitted_ids = {str(node): node for node in model.ids_.tolist()}
    graph = ng.Graph(data.graph, ids=[fitted_ids.get(node, node) for node in data.graph.ids])
    probabilities = model.predict_proba(graph, data.features)
    outputs.emit(_predictions(data.graph, model.classes_, probabilities), options.output)


def audit(options: Namespace) -> None:
    """Rank the labels and edges that are most likely wrong."""
    inputs, folder = input_paths(options), options.output
    if folder:
        outputs.check_folder(folder, SHEETS, _PAGE, inputs)
    data, labels, verdicts = _read_reviewed(options)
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


def _read_reviewed(options: Namespace) -> tuple[Data, np.ndarray, Verdicts]:
    get_backend(options.backend)  # A missing card should show before the files are read.
    data = read_inputs(options)
    assert data.labels is not None
    verdicts = read_verdicts(verified_paths(options), data.graph, data.labels, options.encoding)
    return data, data.labels, verdicts


def _predictions(
    graph: ng.Graph, classes: np.ndarray, probabilities: np.ndarray
) -> dict[str, np.ndarray]:
    columns = graph.ids, classes[probabilities.argmax(axis=1)], probabilities.max(axis=1)
    return dict(zip(PREDICTION_COLUMNS, columns, strict=True))
