"""The chances of membership: the kernels against dense formulas, and what the chances promise."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

import noisygraph as ng
from bench import cluster_problems, cluster_train
from noisygraph import nn
from noisygraph.cluster import network, rounding, signals
from noisygraph.flow.region import Region
from tests.cluster.toys import cases, planted, started


@pytest.fixture(scope="module")
def sweep():
    """Return a weighted graph, a query's region, and what was sent in a sweep with its beliefs."""
    data = planted(600, 30, 8, 0.7)
    lower = np.tril(data.graph.adjacency.toarray()) * np.random.default_rng(0).uniform(1, 9, 600)
    query = started(lower + lower.T, [data.seed], data.flags)
    query.diffuse()
    membership = query.membership()
    membership.advance(1)
    membership.advance(1)
    query.solver.state["n_queued"] = 0  # With nothing to open, the next step is a sweep.
    messages = membership.beliefs.messages[: query.solver.size].copy()
    membership.advance(1)
    return lower + lower.T, query.solver.nodes.copy(), messages, membership.beliefs


def test_a_node_hears_its_neighbours_by_their_ties(sweep):
    weights, nodes, messages, beliefs = sweep
    counts, degrees = (weights > 0).sum(axis=1)[:, None], weights.sum(axis=1)[:, None]
    ties = ((weights > 0) + weights * counts / degrees.clip(1)) / 2
    rows, is_open = nodes["row"], nodes["stop"] > 0
    seen = ties[rows][:, rows] * (is_open | is_open[:, None])
    assert 0.05 < is_open.mean() < 0.5
    assert_allclose(beliefs.sums[: len(rows)], seen @ messages, atol=1e-5)


def test_the_compiled_networks_are_the_ones_that_are_trained():
    rng = np.random.default_rng(0)
    learner = cluster_train.Learner(rng)
    notes = rng.uniform(0, 3, (50, cluster_train.NOTE_WIDTH)).astype(np.float32)
    learner.keep(notes)
    query = started(planted().graph, [planted().seed], planted().flags)
    query.diffuse()
    membership = query.membership()
    membership.weights = learner.weights()
    membership.advance(1)
    beliefs, count = membership.beliefs, membership.beliefs.progress["n_scored"][0]
    raw = beliefs.query, beliefs.features[:count]
    given = zip(raw, learner.means, learner.scales, strict=True)
    odds = learner.scorer.forward(*((x[None] - mean) / scale for x, mean, scale in given))[0][0]
    assert np.ptp(odds) > 0.01
    assert_allclose(beliefs.odds[:count], odds, atol=1e-4)
    assert_allclose(beliefs.nodes["chance"][beliefs.scored[:count]], expit(odds), atol=1e-4)


def test_the_gradient_of_the_two_networks(monkeypatch):
    monkeypatch.setattr(network, "NODE_WIDTHS", (3, 4, 2, 1))
    monkeypatch.setattr(network, "QUERY_WIDTHS", (2, 5, 5, 16))
    rng = np.random.default_rng(0)
    scorer = cluster_train.Scorer(rng, np.float64)
    query, x, probe = (rng.standard_normal(shape) for shape in ((6, 2), (6, 4, 3), (6, 4)))
    weights = scorer.flat.parameters["all"]
    weights[:] = rng.standard_normal(len(weights))
    scorer.backward(probe, scorer.forward(query, x)[1])
    gradient = scorer.flat.gradients["all"]
    nn.check_gradient(lambda: np.sum(probe * scorer.forward(query, x)[0]), weights, gradient)


def test_every_feature_is_filled_in_and_none_runs_over():
    query = started(planted().graph, [planted().seed], planted().flags)
    query.diffuse()
    membership = query.membership()
    beliefs = membership.beliefs = membership.beliefs._replace(
        query=np.full(99, np.nan, np.float32)
    )
    beliefs.features[:] = np.nan
    membership.advance(1)
    assert np.isfinite(beliefs.query).sum() == network.N_QUERY_FEATURES
    count = beliefs.progress["n_scored"][0]
    assert np.isfinite(beliefs.features).sum() == count * network.N_NODE_FEATURES


def test_the_quick_logarithm():
    x = np.geomspace(1e-9, 1e9, 500)
    assert_allclose([signals.log(value) for value in x], np.log(x), atol=0.006)


def best_set(adjacency, chances):
    region = Region(adjacency, inside=range(len(chances)))
    region.open(range(len(chances)))
    return rounding.best_set(region, np.float32(chances), 1, 1).tolist()


def expected_f1(chances, members):
    return 2 * chances[list(members)].sum() / (len(members) + chances.sum())


def is_connected(adjacency, members):
    return connected_components(adjacency[np.ix_(members, members)])[0] == 1


@pytest.mark.parametrize("shape", ["tree", "complete"])
def test_the_set_is_the_connected_one_of_the_best_expected_f1(shape):
    rng, n = np.random.default_rng(0), 7
    for _ in range(15):
        adjacency, chances = np.zeros((n, n)), np.append(1, rng.beta(0.4, 0.4, n - 1))
        adjacency[range(1, n), rng.integers(range(1, n))] = 1
        adjacency = adjacency + adjacency.T if shape == "tree" else 1 - np.eye(n)
        sets = ([0, *rest] for size in range(n) for rest in combinations(range(1, n), size))
        best = max(expected_f1(chances, s) for s in sets if is_connected(adjacency, s))
        assert expected_f1(chances, best_set(adjacency, chances)) == pytest.approx(best)


@given(cases(wild=True), st.data())
def test_every_start_of_the_set_is_connected(case, data):
    n = len(case.adjacency)
    chances = data.draw(st.lists(st.floats(0, 1), min_size=n - 1, max_size=n - 1))
    members = best_set(case.adjacency, [1, *chances])
    assert members[0] == 0
    assert len(set(members)) == len(members)
    for k in range(1, len(members)):
        assert case.adjacency[members[k], members[:k]].any()


def test_the_scores_are_calibrated_on_fresh_graphs():
    rng, scores, truth, weights = np.random.default_rng(0), [], [], []
    for make in (cluster_problems.overlapping, cluster_problems.nested, cluster_problems.tiny) * 8:
        world = make(rng)
        for _ in range(15):
            problem = cluster_problems.draw_problem(world, rng)
            cluster = ng.local_cluster(problem.graph, problem.seeds, problem.labels)
            others = cluster.nodes[len(problem.seeds) :]
            scores.extend(cluster.scores[len(problem.seeds) :])
            truth.extend(problem.members[others])
            weights.extend(np.ones(len(others)) / len(cluster.nodes))
    bins = np.digitize(scores, [0.5, 0.7, 0.9])
    errors = np.bincount(bins, np.subtract(truth, scores) * weights) / np.bincount(bins, weights)
    assert abs(errors).max() < 0.12


def test_the_training_script_makes_weights_that_find_small_groups(monkeypatch):
    monkeypatch.setattr(cluster_train, "STEPS", 100)
    weights = cluster_train.train(["tiny"], None, n_rounds=3, seed=0)
    monkeypatch.setattr(network, "shipped_weights", lambda: weights)
    data = planted(60, 15, 12, 0.9)
    assert data.f1(ng.local_cluster(data.graph, data.seed).nodes) > 0.8
