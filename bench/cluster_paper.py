"""Reproduce "Local Graph Clustering with Noisy Labels", with self-sizing added.

python -m bench.cluster_paper [model flags examples] [--data FOLDER] [--plots FOLDER]

Prints Markdown tables of mean F1. A method marked † is told the cluster's true size or volume.
"""

import argparse
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import noisygraph as ng
from bench.cluster_cases import GRAPHS, Case, blocks, cases, largest_component
from bench.data import Data, add_data_option
from noisygraph.cluster.classifier import FeatureRows, trained_scores
from noisygraph.flow import SaturationError

Curves = dict[str, dict[float, float]]  # method, then setting, to mean F1

OURS = "self-sized"
N_NODES, SIZE, P, Q = 10_000, 500, 0.05, 0.0075


def mean_curves(trials) -> Curves:
    """Average an iterable of (setting, {method: F1})."""
    scores = defaultdict(lambda: defaultdict(list))
    for setting, row in trials:
        for method, f1 in row.items():
            scores[method][setting].append(f1)
    return {method: {x: float(np.mean(v)) for x, v in by.items()} for method, by in scores.items()}


def best_support(graph: ng.Graph, case: Case, seed: int, flags, epsilon: float) -> float:
    """The paper's protocol on this model: unit sinks, and the best support over several masses."""
    best = 0.0
    for mass in np.linspace(1, 4, 13) * SIZE:
        with suppress(SaturationError):
            flow = ng.flow_diffusion(graph, {seed: mass}, flags, epsilon, "unit", tol=1e-3)
            best = max(best, case.f1(flow.nodes))
    return best


def model_trials(count: int):
    gamma = P * (SIZE - 1) / (Q * (N_NODES - SIZE))
    for trial in range(count):
        rng = np.random.default_rng(trial)
        graph, members = ng.generators.local_random_graph(N_NODES, SIZE, P, Q, random_state=rng)
        case = Case(members, 2 * graph.degree[members].sum(), rng)
        seed = int(case.draw(1)[0])
        plain = best_support(graph, case, seed, None, 1)
        for accuracy in (0.6, 0.7, 0.8, 0.9, 0.95):
            flags = ng.generators.noisy_flags(members, accuracy, accuracy, rng)
            flags[seed] = True
            row = {
                "plain †": plain,
                "labels, epsilon 0.2 †": best_support(graph, case, seed, flags, 0.2),
                "labels, epsilon 0 †": best_support(graph, case, seed, flags, 0),
                OURS: case.f1(ng.local_cluster(graph, seed, flags).nodes),
                "bound without labels": ng.f1_bound_without_labels(gamma),
                "bound with labels": ng.f1_bound_with_labels(gamma, accuracy, accuracy),
            }
            yield accuracy, row


def flag_trials(data: Data, count: int):
    for case in cases(data, count):
        find = partial(ng.local_cluster, data.graph, case.draw(1))
        plain, unlabelled = case.f1(find(mass=case.mass).nodes), case.f1(find().nodes)
        for accuracy in (0.7, 0.8, 0.9):
            flags = case.flags(accuracy)
            row = {
                "plain †": plain,
                "label-weighted PageRank †": case.f1(
                    find(flags, case.mass, method="pagerank").nodes
                ),
                "label-weighted †": case.f1(find(flags, case.mass).nodes),
                f"{OURS}, no labels": unlabelled,
                OURS: case.f1(find(flags).nodes),
            }
            yield accuracy, row


def example_trials(data: Data, count: int):
    """The positive examples are the seeds. With one, a first diffusion supplies the others."""
    graph, features = data.graph, data.features
    for case in cases(data, count):
        for k in (1, 5, 10, 25):
            seeds, outside = case.draw(k), case.draw(k if k > 1 else 0, inside=False)
            find = partial(ng.local_cluster, graph, seeds)
            labels = trained_scores(FeatureRows(graph, features), seeds, outside, seeds[:0], True)
            found = {
                "plain †": find(mass=case.mass).nodes,
                "feature-weighted †": find(mass=case.mass, features=features, gamma=0.01).nodes,
                "label-weighted †": find(mass=case.mass, features=features, outside=outside).nodes,
                "classifier alone": np.flatnonzero(labels.raw(np.arange(graph.n_nodes))),
                OURS: find(features=features, outside=outside).nodes,
            }
            yield k, {method: case.f1(nodes) for method, nodes in found.items()}


def print_table(title: str, curves: Curves) -> None:
    settings = list(curves[OURS])
    print(f"\n| {title} | {' | '.join(map(str, settings))} |\n|---{'|---:' * len(settings)}|")
    for method, curve in curves.items():
        cells = " | ".join(f"{curve[x]:.2f}" for x in settings)
        print(f"| {method} | {cells} |", flush=True)


def plot(panels: dict[str, Curves], x_label: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((2.6 + 3.2 * len(panels), 3.3), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, (title, curves) in zip(axes, panels.items(), strict=True):
        for method, curve in curves.items():
            style = {"color": "black", "linewidth": 2.2} if method == OURS else {}
            line = "--" if method.startswith("bound") else "o-"
            ax.plot(list(curve), list(curve.values()), line, label=method, markersize=4, **style)
        ax.set(title=title, xlabel=x_label, ylim=(0, 1.03))
        ax.grid(alpha=0.25)
    axes[0].set_ylabel("F1")
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside right center", frameon=False, title="† told the size")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of model, flags, examples; default: all")
    parser.add_argument("--plots", type=Path, help="write cluster-PART.png to this folder")
    parser.add_argument("--trials", type=int, help="for each graph; default: 10, 100 and 30")
    add_data_option(parser)
    args = parser.parse_args()

    def real():
        return {title: largest_component(name, args.data) for name, title in GRAPHS.items()}

    for part in args.parts or ("model", "flags", "examples"):
        if part == "model":
            trials = {"Local random model": model_trials(args.trials or 10)}
        elif part == "flags":
            graphs = {"Block model": blocks(N_NODES, SIZE, 25.6, 75)} | real()
            trials = {name: flag_trials(data, args.trials or 100) for name, data in graphs.items()}
        elif part == "examples":
            trials = {
                name: example_trials(data, args.trials or 30) for name, data in real().items()
            }
        else:
            parser.error(f"unknown part {part!r}")
        panels = {title: mean_curves(rows) for title, rows in trials.items()}
        for title, curves in panels.items():
            print_table(title, curves)
        if args.plots:
            x_label = "positive examples" if part == "examples" else "label accuracy"
            plot(panels, x_label, args.plots / f"cluster-{part}.png")


if __name__ == "__main__":
    main()
