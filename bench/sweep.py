"""Run methods over noise levels, with one CSV row a run. Rows already in the file are skipped.

python -m bench.sweep OUT.csv --graphs cora --methods RNCGLN GCN mypackage:MyEstimator
    --edge-noise 0.1 --label-noise 0 0.2 0.4 [--plot OUT.png] [--scheduler ADDRESS] [--data FOLDER]

Your own method is a class that takes `random_state`, with `fit(graph, features, labels)` and
`predict_proba()`. Under the protocol "paper", `fit` also gets `validation=`.
"""

import argparse
import csv
import itertools
import json
import pkgutil
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, astuple, dataclass, fields
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

import noisygraph as ng
from bench import measure, peers
from bench.data import Data, add_data_option, load
from bench.problems import PROTOCOLS, Task, corrupt
from noisygraph.backends.parallel import map_jobs

CLASSIFIERS = {
    "RNCGLN": ng.RNCGLN,
    "RNCGLN.paper": ng.RNCGLN.paper,
    "DiffusionClassifier": ng.DiffusionClassifier,
    "GCN": peers.GCN,
    "MLP": partial(peers.GCN, use_graph=False),
    "spreading": peers.LabelSpreading,
}
AUDITS = {
    "audit": ng.audit,
    "cleanlab": peers.cleanlab_audit,
    "cleanlab.diffused": partial(peers.cleanlab_audit, hops=2),
}
RESULTS = [
    *("n_labels", "realised_edge_noise", "realised_label_noise"),
    *("accuracy", "ece", "label_ap", "edge_auc", "estimated_noise", "epochs", "seconds", "peak_mb"),
]


@dataclass(frozen=True)
class Run:
    """One fit. `params` holds the method's keyword arguments as JSON."""

    graph: str
    protocol: str
    edge_noise: float
    label_noise: float
    method: str
    noise_seed: int
    model_seed: int
    split_seed: int = 0
    label_kind: str = "uniform"
    params: str = "{}"


COLUMNS = [field.name for field in fields(Run)]


def grid(graphs, protocol, noises, methods, n_seeds=3, **options) -> list[Run]:
    """Return every combination. `noises` holds pairs of edge and label noise."""
    cells = itertools.product(graphs, noises, methods, range(n_seeds))
    return [
        Run(graph, protocol, float(edges), float(labels), method, seed, 1000 + seed, **options)
        for graph, (edges, labels), method, seed in cells
    ]


def sweep(runs: Iterable[Run], path: Path, folder: Path | None = None, client=None) -> list[dict]:
    """Do the runs that `path` lacks, here or on a Dask client, and return the rows of all."""
    done = {}
    if path.exists():
        whole = path.read_bytes().rpartition(b"\n")[0] + b"\n"
        reader = csv.DictReader(whole.decode().splitlines())
        if reader.fieldnames != COLUMNS + RESULTS:
            raise ValueError(f"{path} does not hold a sweep; name another file")
        done = {tuple(row[name] for name in COLUMNS): row for row in reader}
        with path.open("r+b") as file:
            file.truncate(len(whole))  # An interrupted run may have left half a row.
    runs = {tuple(map(str, astuple(run))): run for run in runs}
    todo = [key for key in runs if key not in done]
    where = {"n_threads": 1} if client is None else {"client": client}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, COLUMNS + RESULTS, restval="")
        if not file.tell():
            writer.writeheader()
        for key, row in zip(
            todo, map_jobs(execute, folder, map(runs.get, todo), **where), strict=True
        ):
            done[key] = {name: str(row.get(name, "")) for name in COLUMNS + RESULTS}
            writer.writerow(done[key])
    return [done[key] for key in runs]


def execute(folder: Path | None, run: Run) -> dict:
    data = _load(run.graph, folder)
    noise, seeds = (
        (run.edge_noise, run.label_noise, run.label_kind),
        (run.split_seed, run.noise_seed),
    )
    task, test = corrupt(data, run.protocol, *noise, seeds)
    known, changed = task.labels >= 0, task.graph.adjacency.sign() != data.graph.adjacency.sign()
    row = asdict(run) | {
        "n_labels": known.sum(),
        "realised_edge_noise": changed.nnz / data.graph.adjacency.nnz,
        "realised_label_noise": np.mean((task.labels != data.labels)[known]),
    }
    params = {"random_state": run.model_seed, **json.loads(run.params)}
    measure.reset_peak()
    start = time.perf_counter()
    if run.method in AUDITS:
        result = AUDITS[run.method](task.graph, task.features, task.labels, **params)
    else:
        kind = CLASSIFIERS.get(run.method) or pkgutil.resolve_name(run.method)
        extra = {} if task.validation is None else {"validation": task.validation}
        result = kind(**params).fit(task.graph, task.features, task.labels, **extra)
    row |= {"seconds": time.perf_counter() - start, "peak_mb": measure.peak_megabytes()}
    scores = (
        _audit_scores(result, task, data) if run.method in AUDITS else _scores(result, data, test)
    )
    return row | scores


def collect(rows: list[dict], by: list[str], metric: str) -> dict[tuple, np.ndarray]:
    """Return the values of `metric` for each combination of the columns `by`."""
    groups = defaultdict(list)
    for row in rows:
        if row[metric]:
            groups[tuple(row[name] for name in by)].append(float(row[metric]))
    return {key: np.array(values) for key, values in groups.items()}


def table(rows: list[dict], down: list[str], across: list[str], metric: str, extra=None) -> str:
    """Return a Markdown table of mean and standard deviation, in percent.

    `extra` maps the name of a further column to its text for each row's key.
    """
    groups, extra = collect(rows, down + across, metric), extra or {}
    lines = list(dict.fromkeys(key[: len(down)] for key in groups))
    columns = list(dict.fromkeys(key[len(down) :] for key in groups))

    def cell(values: np.ndarray | None) -> str:
        return "" if values is None else f"{100 * values.mean():.1f} ± {100 * values.std():.1f}"

    head = [name.replace("_", " ") for name in down] + [*extra, *map(" ".join, columns)]
    body = [
        [*line, *(texts[line] for texts in extra.values())]
        + [cell(groups.get(line + column)) for column in columns]
        for line in lines
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] * len(head), *body])


def plot(rows: list[dict], along: str, ax=None):
    """Plot each method's accuracy against the column `along`."""
    groups = collect(rows, ["method", along], "accuracy")
    methods, rates = (list(dict.fromkeys(part)) for part in zip(*groups, strict=True))
    curves = {method: [groups[method, rate] for rate in rates] for method in methods}
    ax = ng.plots.accuracy_against_noise(list(map(float, rates)), curves, ax)
    ax.set_xlabel(along.replace("_", " "))
    return ax


_load = lru_cache(2)(load)


def _scores(model, data: Data, test: np.ndarray) -> dict:
    p = np.asarray(model.predict_proba())[test]
    classes = getattr(model, "classes_", np.arange(p.shape[1]))
    right, confidence = classes[p.argmax(axis=1)] == data.labels[test], p.max(axis=1)
    gaps = np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - right)
    epochs = {"epochs": len(model.history_["loss"])} if hasattr(model, "history_") else {}
    return {"accuracy": right.mean(), "ece": abs(gaps).sum() / len(test)} | epochs


def _audit_scores(report, task: Task, data: Data) -> dict:
    from sklearn.metrics import average_precision_score, roc_auc_score

    known, pairs = task.labels >= 0, task.graph.edges()[:2]
    wrong, false = (task.labels != data.labels)[known], data.graph.adjacency[pairs] == 0
    return {
        "label_ap": average_precision_score(wrong, report.label_error[known])
        if wrong.any()
        else "",
        "edge_auc": roc_auc_score(false, report.edge_error[pairs]) if false.any() else "",
        "estimated_noise": getattr(report, "noise_rate", ""),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--graphs", nargs="+", default=["cora"], help='or "blocks", a generated one'
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["RNCGLN", "spreading"],
        help=", ".join([*CLASSIFIERS, *AUDITS]),
    )
    parser.add_argument(
        "--protocol",
        choices=PROTOCOLS,
        default="pooled",
        help="\n".join(map(": ".join, PROTOCOLS.items())),
    )
    parser.add_argument("--edge-noise", nargs="+", type=float, default=[0.1])
    parser.add_argument("--label-noise", nargs="+", type=float, default=[0, 0.2, 0.4])
    parser.add_argument("--label-kind", choices=["uniform", "pair", "instance"], default="uniform")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split-seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, help="for one graph, with one kind of noise varied")
    parser.add_argument("--scheduler", help="the address of a Dask scheduler")
    add_data_option(parser)
    args, client = parser.parse_args(), None
    if args.plot and (len(args.graphs) > 1 or min(len(args.edge_noise), len(args.label_noise)) > 1):
        parser.error("--plot needs one graph, and several levels of only one kind of noise")
    if args.scheduler:
        from dask.distributed import Client

        client = Client(args.scheduler)
    noises = itertools.product(args.edge_noise, args.label_noise)
    options = {"label_kind": args.label_kind, "split_seed": args.split_seed}
    runs = grid(args.graphs, args.protocol, noises, args.methods, args.seeds, **options)
    rows = sweep(runs, args.out, args.data, client)
    for metric in "accuracy", "label_ap", "edge_auc":
        if any(row[metric] for row in rows):
            print(
                metric,
                table(rows, ["graph", "edge_noise", "label_noise"], ["method"], metric),
                sep="\n",
            )
    if args.plot:
        along = "edge_noise" if len(args.edge_noise) > 1 else "label_noise"
        plot(rows, along).figure.savefig(args.plot, dpi=120)


if __name__ == "__main__":
    main()
