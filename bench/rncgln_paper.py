"""Reproduce the tables and figures of the RNCGLN paper. It resumes from bench/runs/rncgln.csv.

python -m bench.rncgln_paper [PART ...] [--data FOLDER] [--seeds 3]
"""

import argparse
import json
from pathlib import Path

import numpy as np

import noisygraph as ng
from bench.data import add_data_option, load
from bench.problems import corrupt
from bench.sweep import collect, grid, plot, sweep, table

GRAPHS = ["cora", "citeseer", "pubmed", "amazon_photo"]
CLEAN, LABELS, EDGES = (0.0, 0.0), (0.1, 0.3), (0.3, 0.1)
CASE = ["graph", "edge_noise", "label_noise"]
IMAGES = Path(__file__).parents[1] / "docs" / "img"

# Zhu et al. (AAAI 2024): Table 1, and the Cora columns of Table 2.
PUBLISHED = [
    (84.46, 81.73, 80.60),
    (73.96, 71.83, 70.20),
    (81.16, 77.60, 79.23),
    (92.21, 90.27, 90.72),
]
ABLATIONS = {
    "all of it": ({}, "81.7, 80.6"),
    "no contrastive loss": ({"alpha": 0}, "53.9, 56.8"),
    "no node selection": ({"node_selection": False}, "81.6, 79.8"),
    "no pseudo graph": ({"pseudo_graph": False}, "80.8"),
    "no pseudo labels": ({"pseudo_labels": False}, "78.4, 79.2"),
    "neither": ({"pseudo_graph": False, "pseudo_labels": False}, "75.9, 79.5"),
}


def table_1(run, folder) -> None:
    noises = CLEAN, LABELS, EDGES
    rows = run(grid(GRAPHS, "paper", noises, ["RNCGLN.paper", "RNCGLN", "GCN"]))
    published = {
        (graph, *map(str, noise)): f"{figure:.1f}"
        for graph, figures in zip(GRAPHS, PUBLISHED, strict=True)
        for noise, figure in zip(noises, figures, strict=True)
    }
    print(table(rows, CASE, ["method"], "accuracy", {"published": published}))


def authors_cora(run, folder) -> None:
    """Cora at the rates of label noise that the authors' one draw has, and on their split too."""
    graphs = ["cora", "cora_linqs"] if folder else ["cora"]
    rows = run(
        grid(graphs, "paper", [CLEAN, (0.1, 0.236), (0.3, 0.043)], ["RNCGLN.paper", "RNCGLN"])
    )
    print(table(rows, CASE, ["method"], "accuracy"))


def _variants(run, graphs, protocol, noises, method, variants) -> list[dict]:
    return [
        row | {"variant": name}
        for name, params in variants.items()
        for row in run(grid(graphs, protocol, noises, [method], params=json.dumps(params)))
    ]


def table_2(run, folder) -> None:
    variants = {name: params for name, (params, _) in ABLATIONS.items()}
    rows = _variants(run, ["cora"], "paper", [LABELS, EDGES], "RNCGLN.paper", variants)
    published = {(name,): figures for name, (_, figures) in ABLATIONS.items()}
    print(table(rows, ["variant"], CASE[1:], "accuracy", {"published": published}))


def figures(run, folder) -> None:
    from matplotlib.figure import Figure

    figure = Figure((10, 7), layout="constrained")
    (labels, edges), (alpha, curve) = figure.subplots(2, 2)
    levels, methods = [0, 0.1, 0.2, 0.3, 0.4], ["RNCGLN", "RNCGLN.paper", "GCN"]
    plot(run(grid(["cora"], "paper", [(0.1, x) for x in levels], methods)), "label_noise", labels)
    plot(run(grid(["cora"], "paper", [(x, 0.1) for x in levels], methods)), "edge_noise", edges)
    alphas = [0.001, 0.1, 2, 20, 1000]
    variants = {value: {} if value == 2 else {"alpha": value} for value in alphas}
    rows = _variants(run, ["cora"], "paper", [LABELS, EDGES], "RNCGLN.paper", variants)
    accuracy = collect(rows, ["edge_noise", "variant"], "accuracy")
    for noise in LABELS, EDGES:
        means = [accuracy[str(noise[0]), value].mean() for value in alphas]
        alpha.semilogx(alphas, means, "o-", label=f"edge, label noise {noise}")
    alpha.set(xlabel="alpha", ylabel="accuracy")
    alpha.legend()

    task = corrupt(load("cora", folder), "paper", *LABELS, "uniform", (0, 0))[0]
    history = (
        ng.RNCGLN.paper().fit(task.graph, task.features, task.labels, task.validation).history_
    )
    epochs = np.flatnonzero(np.isfinite(history["score"]))
    curve.plot(history["loss"], color="C0")
    curve.set(xlabel="epoch", ylabel="loss (blue)")
    twin = curve.twinx()
    twin.plot(epochs, history["score"][epochs], color="C1")
    twin.set_ylabel("validation accuracy (orange)")
    titles = "2: edge noise 0.1", "2: label noise 0.1", "3: RNCGLN.paper", f"4: noise {LABELS}"
    for ax, title in zip((labels, edges, alpha, curve), titles, strict=True):
        ax.set_title(f"Figure {title}")
    figure.savefig(IMAGES / "rncgln-figures.png", dpi=90)


if __name__ == "__main__":
    known = {part.__name__: part for part in (table_1, authors_cora, table_2, figures)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(known))
    parser.add_argument("--runs", type=Path, default=Path(__file__).parent / "runs" / "rncgln.csv")
    parser.add_argument("--seeds", type=int, choices=[1, 2, 3], default=3)
    add_data_option(parser)
    args = parser.parse_args()

    def run(runs: list) -> list[dict]:
        return sweep([each for each in runs if each.noise_seed < args.seeds], args.runs, args.data)

    for name in args.parts or known:
        print(f"\n## {name}\n", flush=True)
        known[name](run, args.data)
