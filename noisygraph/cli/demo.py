"""The three jobs on generated graphs whose truth is known, and a page to review."""

import shlex
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import noisygraph as ng
from noisygraph.cli import outputs
from noisygraph.cli.demo_shop import generate_shop
from noisygraph.cli.options import add_backend, add_command, add_random_state
from noisygraph.data.labels import indicators
from noisygraph.report import render_report

_N_NODES, _N_CLASSES, _N_LABELS = 3000, 10, 400
_LABEL_NOISE, _EDGE_NOISE, _FLAG_ACCURACY = 0.3, 0.1, 0.8
_N_SEEDS = 5
_FOLDER = "noisygraph-demo"


def register(commands: Any) -> None:
    parser = add_command(commands, demo, "--random-state 1")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FOLDER", help=f"a new folder; default: {_FOLDER}"
    )
    add_backend(parser)
    add_random_state(parser)


def demo(options: Namespace) -> None:
    """Try the library on generated graphs, and leave an audit to review. Needs no files."""
    folder = _new_folder(options.output)
    rng = np.random.default_rng(options.random_state)
    data = ng.generators.block_model(_N_NODES, _N_CLASSES, homophily=0.6, random_state=rng)
    graph = ng.noise.add_edges(data.graph, _EDGE_NOISE, rng).graph
    settings = {"backend": options.backend, "random_state": options.random_state}
    print(
        f"A generated graph: {graph.n_nodes:,} nodes in {_N_CLASSES} classes, {graph.n_edges:,} "
        f"edges, {_EDGE_NOISE:.0%} of them added at random.\nThe first run compiles its kernels."
    )

    known = np.arange(_N_NODES) < _N_LABELS
    given = np.where(known, data.labels, -1)
    labels = ng.noise.flip_labels(given, _LABEL_NOISE, random_state=rng).labels
    print(f"\nClassifying from {_N_LABELS} labels, {_LABEL_NOISE:.0%} of them wrong: accuracy")
    right = _spread_labels(graph, labels) == data.labels
    _show("label spreading (baseline)", right[~known].mean())
    for model in (ng.DiffusionClassifier(**settings), ng.RNCGLN(**settings, progress=False)):
        right = model.fit(graph, data.features, labels).predict() == data.labels
        _show(type(model).__name__, right[~known].mean())

    members = data.labels == 0
    flags = ng.generators.noisy_flags(members, _FLAG_ACCURACY, _FLAG_ACCURACY, rng)
    seeds = rng.choice(np.flatnonzero(members), _N_SEEDS, replace=False)
    print(
        f"\nFinding a class from one seed, with flags that are {_FLAG_ACCURACY:.0%} right: "
        f"F1, mean of {_N_SEEDS} seeds"
    )
    _show("the flags alone (baseline)", _f1(np.flatnonzero(flags), members))
    for name, evidence in (
        ("local_cluster, no flags", None),
        ("local_cluster with flags", flags),
    ):
        clusters = (ng.local_cluster(graph, [seed], labels=evidence) for seed in seeds)
        _show(name, sum(_f1(cluster.nodes, members) for cluster in clusters) / _N_SEEDS)

    _audit_a_shop(folder, rng, settings)


def _new_folder(named: Path | None) -> Path:
    """Make a folder that holds nobody's work."""
    if named is None:
        names = (Path(_FOLDER if k == 1 else f"{_FOLDER}-{k}") for k in count(1))
        named = next(path for path in names if not path.exists())
    named.mkdir(parents=True, exist_ok=True)
    if any(named.iterdir()):
        raise ValueError(f"{named} is not empty; name a new folder")
    return named


def _audit_a_shop(folder: Path, rng: np.random.Generator, settings: dict[str, Any]) -> None:
    shop = generate_shop(rng)
    report = ng.audit(shop.graph, shop.features, shop.labels, made_by="model", **settings)
    print(f"\nCleaning the labels that a weak model gave to {len(shop.truth):,} products: accuracy")
    _show("as given (baseline)", np.mean(shop.labels == shop.truth))
    _show("cleaned by the audit", np.mean(report.suggested == shop.truth))

    page = render_report(report, "Audit of products.csv", titles=shop.titles).encode()
    writers = {folder / name: outputs.csv_writer(table) for name, table in shop.tables().items()}
    outputs.write_all(writers | {folder / "report.html": lambda path: path.write_bytes(page)})
    print(
        f"\nNext, open {folder / 'report.html'} in a browser, and check some labels. Put the\n"
        f"verdicts.csv that it saves in that folder, and run:\n\n  cd {shlex.quote(str(folder))}\n"
        "  noisygraph audit bought.csv --labels products.csv --features features.csv "
        f"--made-by model \\\n      --random-state {settings['random_state']} "
        "--verified verdicts.csv -o round2"
    )


def _spread_labels(graph: ng.Graph, labels: np.ndarray) -> np.ndarray:
    """Return the classes that label spreading gives (Zhou et al. 2004)."""
    walk, given = ng.linalg.normalise(graph.adjacency), indicators(labels, _N_CLASSES)
    return np.asarray(ng.linalg.propagate(walk, given, teleport=0.1, steps=50).argmax(axis=1))


def _f1(nodes: np.ndarray, members: np.ndarray) -> float:
    return float(2 * members[nodes].sum() / (len(nodes) + members.sum()))


def _show(name: str, score: float) -> None:
    print(f"  {name:<30}{score:.3f}", flush=True)
