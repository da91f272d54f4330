"""The tests for chance, each against its formula and on random inputs."""

import math

import numpy as np
import pytest
from scipy.stats import poisson

import noisygraph as ng
from noisygraph.cluster import evidence
from noisygraph.cluster.labels import Background
from noisygraph.flow.region import Region
from tests.cluster.toys import planted


def run_evidence(scores, rate, n_sampled):
    return evidence.run_evidence(np.array(scores, float), Background.of_flags(rate, n_sampled))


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
    assert np.mean(np.array(draws) > evidence.LABEL_EVIDENCE) < 0.01
    assert np.median(draws) > 0.5


def test_the_edge_evidence_is_minus_the_log_of_the_expected_number_of_such_sets():
    pool, total = 10**5 - 1, 10.0**6
    # Of a set's 1,000 edge ends, 400 pair up. Each of the others then had to leave.
    tail = poisson.logpmf(200, 1000**2 / 2 / total) + sum(np.log(np.arange(601, 1001) / 1000))
    expected = -tail - math.log(math.comb(pool, 99))
    assert evidence.edge_evidence(pool, 99, 1000, 600, total) == pytest.approx(expected, abs=2)
    assert evidence.edge_evidence(pool, 99, 1000, 802, total) < 0  # a tree
    assert evidence.edge_evidence(pool, 9, total, 0, total) < 0  # everything


def closure(graph, seed):
    region = Region(graph, inside=[seed])
    region.open([0])
    return evidence.closure_evidence(region, 1, evidence.Totals.of(graph))


@pytest.mark.parametrize("hub", [1000, 13])
def test_the_closure_is_the_likelihood_ratio_of_the_edges_among_the_neighbours(hub, monkeypatch):
    monkeypatch.setattr(evidence, "_HUB", hub)
    graph = planted(600, 30, 14, 0.9).graph
    dense = graph.adjacency.toarray() > 0
    near = np.flatnonzero(dense[0])
    ends = dense[near].sum(axis=1) - 1
    is_hub = ends + 1 >= hub
    count = np.triu(dense[near][:, near] & ~np.outer(is_hub, is_hub)).sum()
    mean = np.triu(np.outer(ends, ends), 1).sum() / dense.sum()
    ratio = poisson.logpmf(count, count) - poisson.logpmf(count, mean)
    assert closure(graph, 0) == pytest.approx(ratio)
    assert ratio > evidence.EDGE_EVIDENCE


@pytest.mark.parametrize("power", [0, 0.7])
def test_random_edges_rarely_close_around_a_seed(power):
    rng, share = np.random.default_rng(0), np.arange(1, 401) ** -float(power)
    graph = ng.Graph.from_edges(*rng.choice(400, (2, 2400), p=share / share.sum()))
    ratios = np.array([closure(graph, seed) for seed in range(graph.n_nodes)])
    assert np.mean(ratios > evidence.EDGE_EVIDENCE) < 0.02
