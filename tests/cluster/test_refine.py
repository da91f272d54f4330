"""The kernels behind self-sizing, each against a dense formula."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.csgraph import connected_components
from scipy.special import expit
from scipy.stats import poisson

from noisygraph.cluster import objective, records, refine
from noisygraph.flow.memory import NODE
from tests.cluster.toys import planted, whole_region

N, RATE = 120, 0.3


@pytest.fixture
def dense():
    """The ties of a weighted graph, flags with node 0 as the seed, and the query on all of it."""
    data = planted(N, 30, 12, 0.7)
    lower = np.tril(data.graph.adjacency.toarray()) * np.random.default_rng(0).uniform(1, 3, (N, N))
    adjacency, flags = lower + lower.T, np.append(1.0, data.flags[1:])
    query = whole_region(adjacency, flags)
    query.state["base_rate"] = RATE
    count = (adjacency > 0).sum(axis=1, keepdims=True)
    ties = ((adjacency > 0) + adjacency / adjacency.sum(axis=1, keepdims=True) * count) / 2
    return ties, flags, query, np.union1d(0, np.flatnonzero(data.members))


def dense_step(ties, flags, q, proposal):
    count, t, share = ties.sum(axis=1), ties @ q, q.mean()
    stay, enter = q @ t / (q @ count), q @ (count - t) / ((1 - q) @ count)
    said = {
        refine.NEIGHBOURHOOD: 8 * (np.minimum(t / (q.sum() - q), 1) - 0.45),
        refine.SMOOTHED: 8 * (t / count - 0.45),
        refine.BLOCK: np.log(share / (1 - share))
        + t * np.log(stay / enter)
        + (count - t) * np.log((1 - stay) / (1 - enter)),
    }[proposal]
    if proposal == refine.NEIGHBOURHOOD:
        said[t < 0.1 * (q.sum() - q)] -= refine.CERTAIN
    placed = flags[1:][said[1:] > 0]
    inside = (placed.sum() + 12 * (RATE + 0.8 * (1 - RATE))) / (len(placed) + 12)
    outside = max((RATE - inside * share) / (1 - share), RATE / 4)
    return said + np.log(np.where(flags, inside / outside, (1 - inside) / (1 - outside)))


@pytest.mark.parametrize("proposal", [refine.NEIGHBOURHOOD, refine.BLOCK, refine.SMOOTHED])
def test_a_step_adds_what_the_ties_say_to_what_the_label_says(dense, proposal):
    ties, flags, query, members = dense
    notes, start = query.notes, np.where(np.isin(np.arange(N), members[:15]), 1.0, -9.0)
    query.state["proposal"], notes.standing["odds"][:N] = proposal, start
    queue = np.empty(N + 1, np.int64)
    count = refine.refine(query.state, 1, query.solver.nodes, notes.standing, notes.ties, queue)
    odds = dense_step(ties, flags, np.append(1, expit(start[1:]) * (start[1:] > 0)), proposal)
    assert_allclose(notes.standing["odds"][1:N], odds[1:], atol=1e-3, rtol=1e-6)
    assert queue[:count].tolist() == [0, *(np.flatnonzero(odds[1:] > 0) + 1)]


def test_the_smoothed_labels_solve_their_system(dense):
    ties, flags, query, _ = dense
    notes, count = query.notes, ties.sum(axis=1)
    weights = refine._SMOOTHING * ties.T / np.sqrt(count[:, None] * count)
    system, signal = np.diag(1 + weights.sum(axis=1)) - weights, flags - RATE
    v = np.zeros(N)
    for _ in range(2):  # The second round goes on from the first.
        refine.start_smoothed(
            query.state, np.arange(N), query.solver.nodes, notes.standing, notes.ties
        )
        v = v + refine._FRESH * signal
        for _ in range(refine._SMOOTHING_PASSES):
            v = np.linalg.solve(np.tril(system), signal - np.triu(system, 1) @ v)
    assert_allclose(notes.standing["smoothed"][:N], v, atol=1e-5)
    high = v.max()
    for _ in range(10):
        high = v[v > high / 2].mean()
    assert_allclose(expit(notes.standing["odds"][:N]), np.clip(v / high, 0, 1), atol=1e-3)


def test_the_measures_of_a_set(dense):
    ties, _, query, members = dense
    notes, candidate = query.notes, np.zeros(1, records.CANDIDATE)[0]
    objective.measure_ties(query.state, members, query.solver.nodes, notes.ties, candidate)
    assert candidate["volume"] == pytest.approx(ties[members].sum())
    assert candidate["cut"] == pytest.approx(np.delete(ties[members], members, 1).sum(), rel=1e-5)
    scattered = np.arange(0, N, 15)
    count = connected_components(ties[scattered][:, scattered])[0]
    assert (
        objective.count_pieces(query.state, scattered, query.solver.nodes, notes.ties)
        == count - 1
        > 1
    )


def state_with(**fields):
    states = np.zeros(1, records.STATE)
    for name, value in fields.items():
        states[name] = value
    return states[0]


def run_evidence(scores, rate, n_sampled):
    nodes = np.zeros(len(scores), NODE)
    nodes["score"] = scores
    state = state_with(base_rate=rate, n_sampled=n_sampled)
    return objective.run_evidence(state, nodes)


def test_the_run_evidence_is_the_likelihood_ratio_of_the_best_run():
    scores = [1] * 9 + [np.nan] + [0] * 90
    assert run_evidence(scores, 0.1, 1e9) == pytest.approx(9 * math.log(10), rel=1e-4)
    assert run_evidence(scores, 0.1, 10) < 9 * math.log(10) / 2


def test_random_labels_rarely_count_as_evidence():
    rng = np.random.default_rng(0)
    draws = [
        run_evidence(rng.random(5000) < 0.3, rng.binomial(1024, 0.3) / 1024, 1024)
        for _ in range(1000)
    ]
    assert np.mean(np.array(draws) > objective.LABEL_EVIDENCE) < 0.01
    assert np.median(draws) > 0.5


def test_the_edge_evidence_is_minus_the_log_of_the_expected_number_of_such_sets():
    n, total, state = 10**5, 10.0**6, state_with(n_nodes=10**5, n_seeds=1)
    # Of a set's 1,000 edge ends, 400 pair up. Each of the others then had to leave.
    tail = poisson.logpmf(200, 1000**2 / 2 / total) + sum(np.log(np.arange(601, 1001) / 1000))
    expected = -tail - math.log(math.comb(n - 1, 99))
    assert objective.edge_evidence(state, 100, 1000.0, 600.0, total) == pytest.approx(
        expected, abs=2
    )
    assert objective.edge_evidence(state, 100, 1000.0, 802.0, total) == 0  # a tree
    assert objective.edge_evidence(state, 10, total, 0.0, total) == 0  # everything
