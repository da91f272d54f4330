"""Plots of fits, clusters and audits. Each draws on `ax`, or on a new figure, and returns the axes.

They need matplotlib, which is the extra "plot".
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from noisygraph.backends.checks import check_count
from noisygraph.data.graph import as_graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from noisygraph import RNCGLN, AuditReport, Cluster

__all__ = ["accuracy_against_noise", "cluster", "confusion", "history", "sweep_profile"]

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#a9b0bc"
_MOST_NODES = 2000
_MOST_ANNOTATED, _MOST_NAMED = 15, 40


def history(model: RNCGLN, ax: Axes | None = None) -> Axes:
    """Plot the losses of a fitted `RNCGLN` against the epoch."""
    if not hasattr(model, "history_"):
        raise ValueError("model has no training history; give an RNCGLN that has been fitted")
    ax = _axes(ax)
    for name in ("loss", "label_loss", "graph_loss"):
        values = model.history_[name]
        ax.plot(np.arange(1, len(values) + 1), values, label=name.replace("_", " "))
    ax.set(xlabel="epoch", ylabel="loss")
    ax.legend()
    return ax


def cluster(graph: Any, result: Cluster, ax: Axes | None = None, max_nodes: int = 1000) -> Axes:
    """Draw the members of a `local_cluster` result, and the boundary: their other neighbours.

    Past `max_nodes`, the drawing keeps members from all along the ranking and the outside nodes
    most tied to them, and its legend says so.
    """
    if check_count(max_nodes, "max_nodes", 2) > _MOST_NODES:
        raise ValueError(f"max_nodes must be at most {_MOST_NODES}, not {max_nodes}")
    graph = as_graph(graph)
    members = graph.rows_of(result.nodes, "result.nodes")
    if len(members) == 0:
        raise ValueError("the cluster has no members to draw")
    ax = _axes(ax)
    from matplotlib.collections import LineCollection

    ends = graph.adjacency[members].indices
    n_boundary = len(np.setdiff1d(ends, members))
    n_inside = min(len(members), max_nodes - min(n_boundary, max_nodes // 3))
    inside = members[np.arange(n_inside) * len(members) // n_inside]
    ends = graph.adjacency[inside].indices
    around, ties = np.unique(ends[~np.isin(ends, members)], return_counts=True)
    outside = around[np.argsort(-ties, kind="stable")[: max_nodes - len(inside)]]
    rows = np.concatenate([inside, outside])
    links = sp.triu(graph.adjacency[rows][:, rows]).tocoo()
    pairs = np.column_stack([links.row, links.col])[links.row < len(inside)]
    places = _force_layout(pairs, len(rows), len(inside))

    crosses = pairs[:, 1] >= len(inside)
    for chosen, colour, name in ((crosses, _ORANGE, "cut edges"), (~crosses, _BLUE, None)):
        lines = list(places[pairs[chosen]])
        ax.add_collection(LineCollection(lines, color=colour, alpha=0.25, lw=0.6, label=name))
    groups = (
        ("members", places[: len(inside)], len(members), _BLUE),
        ("boundary", places[len(inside) :], n_boundary, _GREY),
    )
    for name, points, total, colour in groups:
        count = f"{total:,}" if len(points) == total else f"{len(points):,} of {total:,}"
        ax.scatter(
            points[:, 0], points[:, 1], s=12, color=colour, zorder=3, label=f"{name} ({count})"
        )
    ax.set(title=f"conductance {result.conductance:.3f}", aspect="equal")
    ax.set_axis_off()
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def sweep_profile(result: Cluster, ax: Axes | None = None) -> Axes:
    """Plot conductance against size for a `local_cluster` result, and mark the chosen cluster."""
    ax = _axes(ax)
    ax.plot(result.profile.sizes, result.profile.conductances, color=_BLUE, label="profile")
    size = len(result.nodes)
    ax.plot(size, result.conductance, "o", color=_ORANGE, label=f"the cluster ({size:,} nodes)")
    ax.set(xscale="log", xlabel="nodes", ylabel="conductance", ylim=(0, 1.05))
    ax.legend()
    return ax


def confusion(report: AuditReport, ax: Axes | None = None) -> Axes:
    """Show an audit's confusion matrix: the share of each true class that has each label."""
    ax, matrix = _axes(ax), report.confusion
    ax.figure.colorbar(ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1), ax=ax, label="share")
    ax.set(xlabel="given label", ylabel="true class")
    if len(matrix) <= _MOST_NAMED:
        ticks = range(len(matrix))
        names = [_literal(label) for label in report.classes]
        ax.set_xticks(ticks, names, rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(ticks, names)
    if len(matrix) <= _MOST_ANNOTATED:
        for (row, column), share in np.ndenumerate(matrix):
            if share >= 0.005:
                ink = "white" if share > 0.5 else "black"
                ax.text(column, row, f"{share:.0%}", ha="center", va="center", color=ink, size=8)
    return ax


def accuracy_against_noise(
    rates: ArrayLike, accuracies: Mapping[str, ArrayLike], ax: Axes | None = None
) -> Axes:
    """Plot each method's accuracy at each noise rate.

    `accuracies` maps a method's name to an array of shape (n_rates,), or (n_rates, n_runs) for a
    mean with a band of one standard deviation.
    """
    noise = np.asarray(rates, float)
    runs = {name: np.asarray(values, float) for name, values in accuracies.items()}
    for name, values in runs.items():
        if values.shape[:1] != noise.shape or values.ndim > 2:
            raise ValueError(
                f"accuracies[{name!r}] has shape {values.shape}; give a value, or a row of runs, "
                f"for each of the {noise.size} rates"
            )
    ax, order = _axes(ax), np.argsort(noise)
    for name, values in runs.items():
        ordered = values.reshape(len(noise), -1)[order]
        mean, spread = ordered.mean(axis=1), ordered.std(axis=1)
        (line,) = ax.plot(noise[order], mean, "o-", label=_literal(name))
        ax.fill_between(noise[order], mean - spread, mean + spread, fc=line.get_color(), alpha=0.2)
    ax.set(xlabel="noise rate", ylabel="accuracy")
    ax.legend()
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError(
            'plots need matplotlib; in the noisygraph folder, run pip install ".[plot]"'
        ) from None
    return pyplot.subplots(layout="constrained")[1]


def _literal(text: object) -> str:
    """Keep matplotlib from reading what lies between dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def _force_layout(pairs: np.ndarray, n: int, n_inside: int, n_steps: int = 60) -> np.ndarray:
    """Place nodes by Fruchterman and Reingold's forces, those from `n_inside` on in an outer ring.

    Points are complex numbers. Every pair repels by k^2 / d, and every edge pulls by d^2 / k.
    """
    rng = np.random.default_rng(0)
    k = 1 / np.sqrt(n_inside)
    z = np.exp(2j * np.pi * rng.random(n)) * np.sqrt(rng.random(n))
    inner = z[:n_inside]
    i, j = pairs[pairs[:, 1] < n_inside].T
    for heat in np.geomspace(0.5, 0.005, n_steps):
        gaps = inner[:, None] - inner
        force = k**2 * (gaps / (np.abs(gaps) ** 2 + 1e-12)).sum(axis=1) - inner
        pull = gaps[i, j] * np.abs(gaps[i, j]) / k
        np.add.at(force, j, pull)
        np.subtract.at(force, i, pull)
        inner += force * heat / np.maximum(np.abs(force), heat)
        inner -= inner.mean()

    # The ring is evenly spaced, in the order of the directions of each node's members.
    toward = np.zeros(n, complex)
    np.add.at(toward, pairs[:, 1], z[pairs[:, 0]])
    order = n_inside + np.argsort(np.angle(toward[n_inside:]))
    angles = np.linspace(-np.pi, np.pi, n - n_inside, endpoint=False)
    z[order] = 1.25 * max(np.abs(inner).max(), k) * np.exp(1j * angles)
    return np.column_stack([z.real, z.imag])
