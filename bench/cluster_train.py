"""Fit the network that gives each node its chance of membership, and write its weights.

python -m bench.cluster_train --data FOLDER [--without NAME ...] [--output FILE]

The network's inputs depend on its own earlier outputs. So it is fitted in rounds (DAgger; Ross,
Gordon and Bagnell 2011): run fresh queries with the present weights, note the features that they
meet beside the truth, and lower the log loss on the notes of the later rounds.
"""

import argparse
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bench.cluster_problems import GENERATORS, Problem, World, draw_problem, real_world, varied
from bench.data import add_data_option
from noisygraph import nn
from noisygraph.backends.jit import read_only
from noisygraph.cluster import network
from noisygraph.cluster.membership import Beliefs
from noisygraph.cluster.options import Options
from noisygraph.cluster.query import Query

# Each source's queries in a round. The real communities give only their even-numbered groups.
QUERIES = {
    "blocks": 110,
    "faint_blocks": 70,
    "few_blocks": 110,
    "topics": 140,
    "rings": 240,
    "overlapping": 180,
    "nested": 90,
    "tiny": 180,
    "shared_things": 120,
    "two_sided": 60,
    "plane": 30,
    "communities_amazon": 210,
    "communities_dblp": 120,
    "communities_facebook": 70,
    "communities_email": 60,
    "cora": 150,
    "citeseer": 20,
    "pubmed": 20,
    "amazon_photo": 60,
    "coauthor_cs": 110,
}
QUERIES_PER_WORLD = 10
# A note holds a query's features, and then those of a few nodes, each with its truth and weight.
NODES_PER_NOTE, N_QUERY, N_NODE = 4, network.N_QUERY_FEATURES, network.N_NODE_FEATURES
NOTE_WIDTH = N_QUERY + NODES_PER_NOTE * (N_NODE + 2)
NOTES_PER_STEP, MOST_NOTES_PER_STEP, KEPT_NOTES = 4, 12, 4_000_000
STEPS, BATCH, LEARNING_RATE = 3000, 256, 3e-3
TYPICAL_WEIGHT = 12  # of a node in a note, which sets the loss against the weight decay
BLUR = 0.1  # standard deviations of noise on a query's features, so that no graph is recognised


def problems(name: str, real: dict[str, World], rng: Generator) -> Iterator[Problem]:
    for number in range(QUERIES[name]):
        if number % QUERIES_PER_WORLD == 0:
            world = varied(real[name], rng) if name in real else GENERATORS[name](rng)
        yield draw_problem(world, rng)


def notes(
    problem: Problem, weights: np.ndarray, max_size: int | None, rng: Generator
) -> Iterator[np.ndarray]:
    """Run a query step by step, and yield notes on it. Late steps are noted less often."""
    method = "pagerank" if rng.random() < 0.03 else "flow"
    given = {"outside": problem.outside, "method": method, "max_size": max_size}
    options, seeds = Options(problem.graph, problem.labels, **given), np.sort(problem.seeds)
    query = Query(options, seeds, None, *options.scores(seeds, True))
    query.diffuse()
    membership, true_size = query.membership(), problem.members.sum()
    membership.weights = weights
    step, is_done = 0, query.solver.state["n_edges"] == 0
    while not is_done:
        membership.beliefs.progress["n_scored"] = 0  # A step that asks for room scores no node.
        step, is_done = step + 1, membership.advance(1)
        if rng.random() < 4 / (3 + step) + 0.25:
            beliefs = membership.beliefs
            scored = beliefs.scored[: beliefs.progress[0]["n_scored"]]
            truth = problem.members[query.solver.nodes["row"][scored]]
            yield draw_notes(beliefs, truth, true_size, rng)


def draw_notes(beliefs: Beliefs, truth: np.ndarray, true_size: int, rng: Generator) -> np.ndarray:
    """Return notes on some of the nodes that a step scored.

    A node matters as it does in F1: by one over the sizes of the answer and the group. Past a few
    dozen nodes the group's size is left out, or large groups would get chances that are too low.
    Large answers count for more, since their queries are dear and few. Nodes in doubt are drawn
    more often, and weigh less for it.
    """
    expected = beliefs.summaries[0]["expected"]
    importance = 2 / (expected + min(true_size, 40) + 4) * (1 + expected / 100) ** 0.25
    chances = expit(beliefs.odds[: len(truth)])
    doubt = abs(truth - chances) + np.sqrt(chances * (1 - chances)) / 2 + 0.005
    sums = doubt.cumsum(dtype=float)
    wanted = NOTES_PER_STEP * importance * sums[-1] if len(sums) else 0
    count = int(min(wanted, MOST_NOTES_PER_STEP) + rng.random())
    notes = np.empty((count, NOTE_WIDTH), np.float32)
    if count:
        drawn = sums.searchsorted(sums[-1] * rng.random((count, NODES_PER_NOTE)))
        query, nodes = parts(notes)
        query[:] = beliefs.query
        nodes[..., :-2], nodes[..., -2] = beliefs.features[drawn], truth[drawn]
        nodes[..., -1] = max(wanted / MOST_NOTES_PER_STEP, 1) / doubt[drawn]
    return notes


def parts(notes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the queries (m, N_QUERY) and the nodes (m, NODES_PER_NOTE, N_NODE + 2)."""
    return notes[:, :N_QUERY], notes[:, N_QUERY:].reshape(len(notes), NODES_PER_NOTE, N_NODE + 2)


class Scorer:
    """The two networks of `noisygraph.cluster.network`, as layers of `nn`."""

    def __init__(self, rng: Generator, dtype: type = np.float32) -> None:
        self.query = nn.MLP(network.QUERY_WIDTHS, rng, dtype)
        shapes = list(pairwise(network.NODE_WIDTHS))
        self.layers = [nn.MLP(shape, rng, dtype, output_bias=False) for shape in shapes]
        self.flat = nn.Flat([self.query, *self.layers])
        self.query.parameters["bias3"][-1] = -2  # Most nodes are no members.
        self.cuts = np.cumsum(shapes)[:-1]

    def forward(self, query: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, tuple]:
        """Return the log odds (queries, nodes) of x (queries, nodes, N_NODE)."""
        outputs, saved_query = self.query.forward(query)
        pieces, saved = np.split(outputs[:, None], self.cuts, axis=2), []
        for layer, gate, bias in zip(self.layers, pieces[::2], pieces[1::2], strict=True):
            x, gate = np.maximum(x, 0) if saved else x, 1 + gate
            product, saved_layer = layer.forward((gate * x).reshape(-1, x.shape[2]))
            saved.append((x, gate, saved_layer))
            x = product.reshape(*x.shape[:2], -1) + bias
        return x[..., 0], (saved_query, saved)

    def backward(self, d_odds: np.ndarray, saved: tuple) -> None:
        """Overwrite the gradients. A gate and a bias serve all the nodes of their query."""
        (saved_query, saved_layers), d_y, d_pieces = saved, d_odds[..., None], []
        for layer in reversed(self.layers):
            x, gate, saved_layer = saved_layers.pop()
            d_gated = layer.backward(d_y.reshape(-1, d_y.shape[2]), saved_layer).reshape(x.shape)
            d_pieces += [np.einsum("qnk->qk", d_y), np.einsum("qnk,qnk->qk", d_gated, x)]
            d_y = d_gated * gate * (x > 0) if layer is not self.layers[0] else None
        self.query.backward(np.hstack(d_pieces[::-1]), saved_query, input_gradient=False)


class Learner:
    """A scorer on standardised features, and the notes that it learns from."""

    def __init__(self, rng: Generator) -> None:
        self.scorer, self.rng = Scorer(rng), rng
        self.adam = nn.Adam(self.scorer.flat, weight_decay=5e-6)
        self.means = [np.zeros(N_QUERY), np.zeros(N_NODE)]
        self.scales = [np.ones(N_QUERY), np.ones(N_NODE)]
        self.notes, self.n_notes = np.empty((KEPT_NOTES, NOTE_WIDTH), np.float32), 0

    def weights(self) -> np.ndarray:
        """Return the contents of `weights.npy`, which take features as they come."""
        query = dict(self.scorer.query.parameters)
        query["weight1"] = query["weight1"] / self.scales[0][:, None]
        query["bias1"] = query["bias1"] - self.means[0] @ query["weight1"]
        first, *others = (layer.parameters["weight1"] for layer in self.scorer.layers)
        arrays = *query.values(), first / self.scales[1][:, None], *others, self.means[1]
        return read_only(np.concatenate([array.ravel() for array in arrays], dtype=np.float32))

    def keep(self, notes: np.ndarray) -> None:
        """Standardise the notes as the first ones were, and store them over the oldest."""
        query, nodes = parts(notes)
        if self.n_notes == 0:
            columns = query, nodes[:, 0, :-2]
            self.means = [x.mean(axis=0) for x in columns]
            self.scales = [x.std(axis=0) + 0.05 for x in columns]
        for x, mean, scale in zip((query, nodes[..., :-2]), self.means, self.scales, strict=True):
            x[:] = (x - mean) / scale
        query += BLUR * self.rng.standard_normal(query.shape, np.float32)
        self.notes[np.arange(self.n_notes, self.n_notes + len(notes)) % KEPT_NOTES] = notes
        self.n_notes += len(notes)

    def fit(self, learning_rate: float) -> float:
        """Lower the weighted log loss on the later notes, at a falling rate. Return the error."""
        first, error = max(self.n_notes // 2, self.n_notes - KEPT_NOTES), 0.0
        for step in range(STEPS):
            drawn = self.rng.integers(first, self.n_notes, BATCH) % KEPT_NOTES
            query, nodes = parts(self.notes[drawn])
            odds, saved = self.scorer.forward(query, nodes[..., :-2])
            errors = expit(odds) - nodes[..., -2]
            weights = nodes[..., -1] / (TYPICAL_WEIGHT * odds.size)
            self.scorer.backward(weights * errors, saved)
            self.adam.learning_rate = learning_rate * (1 - step / STEPS)
            self.adam.step()
            error += float(np.vdot(weights * errors, errors)) / STEPS
        return error


def train(names: list[str], folder: Path | None, n_rounds: int, seed: int) -> np.ndarray:
    """Return the weights that these sources teach."""
    rng = np.random.default_rng(seed)
    real = {name: real_world(name, folder, rng) for name in names if name not in GENERATORS}
    learner = Learner(rng)
    weights = learner.weights()
    for number in range(n_rounds):
        max_size = 50 if number < 2 else None  # An untrained search would read whole graphs.
        drawn = (problem for name in names for problem in problems(name, real, rng))
        new = np.vstack([part for p in drawn for part in notes(p, weights, max_size, rng)])
        learner.keep(rng.permutation(new))
        error = learner.fit(LEARNING_RATE * (1.05 - number / n_rounds))
        # One round has too few graphs to trust, so the weights are a mean over the last few.
        weights = read_only(weights + (learner.weights() - weights) / (1 + number // 12))
        print(f"round {number + 1}: squared error {error:.4f}", flush=True)
    return weights


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="*", default=[], choices=QUERIES, metavar="NAME")
    shipped = Path(network.__file__).with_name("weights.npy")
    parser.add_argument("--output", type=Path, default=shipped)
    parser.add_argument("--rounds", type=int, default=130)
    parser.add_argument("--seed", type=int, default=100)
    add_data_option(parser)
    args = parser.parse_args()
    sources = [name for name in QUERIES if name not in args.without]
    np.save(args.output, train(sources, args.data, args.rounds, args.seed))
