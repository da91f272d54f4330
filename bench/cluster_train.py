"""Fit the network that gives each node its chance of membership, and write its weights.

python -m bench.cluster_train --data FOLDER [--without NAME ...] [--output FILE]

The network's inputs depend on its own earlier outputs. So it is fitted in rounds (DAgger; Ross,
Gordon and Bagnell 2011): run fresh queries with the present weights, note the features that they
meet beside the truth, and lower the log loss on the notes of the last few rounds.
"""

import argparse
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from bench.cluster_problems import GENERATORS, Problem, World, draw_problem, real_world, thinned
from bench.data import add_data_option
from noisygraph import nn
from noisygraph.cluster import network
from noisygraph.cluster.membership import Beliefs
from noisygraph.cluster.options import Options
from noisygraph.cluster.query import Query

# Each source's queries in a round. The real communities give only their even-numbered groups.
QUERIES = {
    "blocks": 220,
    "faint_blocks": 70,
    "few_blocks": 100,
    "topics": 160,
    "rings": 450,
    "overlapping": 400,
    "nested": 200,
    "tiny": 240,
    "shared_things": 250,
    "plane": 60,
    "communities_amazon": 500,
    "communities_dblp": 250,
    "communities_facebook": 150,
    "communities_email": 120,
    "cora": 330,
    "citeseer": 50,
    "pubmed": 30,
    "amazon_photo": 70,
    "coauthor_cs": 100,
}
QUERIES_PER_WORLD, KEPT_ROUNDS = 15, 25
ROWS_PER_STEP = 12  # about so many are drawn from a step whose chances are all in doubt
STEPS, BATCH, LEARNING_RATE = 4000, 1024, 3e-3


def problems(name: str, real: dict[str, World], rng: Generator) -> Iterator[Problem]:
    for number in range(QUERIES[name]):
        if number % QUERIES_PER_WORLD == 0:
            world = thinned(real[name], rng) if name in real else GENERATORS[name](rng)
        yield draw_problem(world, rng)


def notes(
    problem: Problem, weights: np.ndarray, max_size: int | None, rng: Generator
) -> Iterator[np.ndarray]:
    """Run a query step by step, and yield some of its rows. Late steps are noted less often."""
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
            yield draw_rows(beliefs, truth, true_size, rng)


def draw_rows(beliefs: Beliefs, truth: np.ndarray, true_size: int, rng: Generator) -> np.ndarray:
    """Return rows of inputs, truth and importance, for some of the nodes that a step scored.

    A node matters as it does in F1: by one over the sizes of the answer and the group. Past a few
    dozen nodes the group's size is left out, or large groups would get chances that are too low.
    Nodes in doubt are drawn more often, and count less for it.
    """
    importance = 2 / (beliefs.summaries[0]["expected"] + min(true_size, 40) + 4)
    chances = expit(beliefs.odds[: len(truth)])
    doubt = abs(truth - chances) + np.sqrt(chances * (1 - chances)) / 2 + 0.005
    drawn_with = np.minimum(ROWS_PER_STEP * importance * doubt, 1)
    drawn = np.flatnonzero(rng.random(len(truth)) < drawn_with)
    rows = np.empty((len(drawn), network.WIDTHS[0] + 2), np.float32)
    rows[:, : network.N_NODE_FEATURES] = beliefs.features[drawn]
    rows[:, network.N_NODE_FEATURES : -2] = beliefs.query
    rows[:, -2], rows[:, -1] = truth[drawn], importance / drawn_with[drawn]
    return rows


class Learner:
    """An `nn.MLP` on standardised inputs."""

    def __init__(self, rng: Generator) -> None:
        self.mlp, self.rng = nn.MLP(network.WIDTHS, rng), rng
        self.flat = nn.Flat(self.mlp)
        self.adam = nn.Adam(self.flat, weight_decay=5e-6)
        self.mean, self.scale = np.zeros(network.WIDTHS[0]), np.ones(network.WIDTHS[0])
        self.mlp.parameters["bias3"][:] = -2

    def weights(self) -> np.ndarray:
        """Return the parameters for inputs as they come."""
        parts = dict(self.mlp.parameters)
        parts["weight1"] = parts["weight1"] / self.scale[:, None]
        parts["bias1"] = parts["bias1"] - self.mean @ parts["weight1"]
        weights = np.concatenate([part.ravel() for part in parts.values()], dtype=np.float32)
        weights.setflags(write=False)
        return weights

    def fit(self, rows: np.ndarray, learning_rate: float) -> float:
        """Take some steps on the weighted log loss, at a falling rate. Return the mean error."""
        truth, importance = rows[:, -2].copy(), rows[:, -1] / rows[:, -1].mean() / BATCH
        losses = []
        for step in range(STEPS):
            batch = self.rng.integers(len(rows), size=BATCH)
            odds, saved = self.mlp.forward((rows[batch, :-2] - self.mean) / self.scale)
            errors = expit(odds[:, 0]) - truth[batch]
            self.mlp.backward((importance[batch] * errors)[:, None], saved, input_gradient=False)
            self.adam.learning_rate = learning_rate * (1 - step / STEPS)
            self.adam.step()
            losses.append(importance[batch] @ errors**2)
        return float(np.mean(losses))


def train(names: list[str], folder: Path | None, n_rounds: int, seed: int) -> np.ndarray:
    """Return the weights that these sources teach."""
    rng = np.random.default_rng(seed)
    real = {name: real_world(name, folder, rng) for name in names if name not in GENERATORS}
    learner, kept = Learner(rng), deque(maxlen=KEPT_ROUNDS)
    for number in range(n_rounds):
        weights = learner.weights()
        max_size = 50 if number < 2 else None  # An untrained search would read whole graphs.
        drawn = (problem for name in names for problem in problems(name, real, rng))
        kept.append(np.vstack([rows for p in drawn for rows in notes(p, weights, max_size, rng)]))
        rows = np.vstack(list(kept)[-(number // 2 + 1) :])
        if number == 0:
            learner.mean, learner.scale = rows[:, :-2].mean(axis=0), rows[:, :-2].std(axis=0) + 0.01
        error = learner.fit(rows, LEARNING_RATE * (1.05 - number / n_rounds))
        print(f"round {number + 1}: {len(rows):,} rows, squared error {error:.4f}", flush=True)
    return learner.weights()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without", nargs="*", default=[], choices=QUERIES, metavar="NAME")
    shipped = Path(network.__file__).with_name("weights.npy")
    parser.add_argument("--output", type=Path, default=shipped)
    parser.add_argument("--rounds", type=int, default=56)
    parser.add_argument("--seed", type=int, default=100)
    add_data_option(parser)
    args = parser.parse_args()
    sources = [name for name in QUERIES if name not in args.without]
    np.save(args.output, train(sources, args.data, args.rounds, args.seed))
