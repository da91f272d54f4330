"""The kernels behind self-sizing, each against a dense formula."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, rel_entr

import noisygraph as ng
from noisygraph.cluster import polish
from noisygraph.cluster.evidence import LABEL_EVIDENCE, Background, is_knit, label_evidence
from noisygraph.cluster.labels import LabelSource
from noisygraph.cluster.region import Problem, Region
from noisygraph.cluster.solver import NODE
from noisygraph.cluster.sweep import Shape
from tests.cluster.toys import cliques, planted

RATE = 0.3


@pytest.fixture(scope="module")
def dense():
    """A weighted graph, its flags with node 0 as the seed, and the region of all of it."""
    data = planted(120, 30, 12, 0.7)
    lower = np.tril(data.graph.adjacency.toarray()) * np.random.default_rng(0).uniform(
        1, 3, (120, 120)
    )
    adjacency, flags = lower + lower.T, data.flags.astype(float)
    flags[0] = 1
    region = Region(Problem(ng.Graph(adjacency)), np.arange(120), flags)
    region.open(np.arange(120))
    return adjacency, flags, region, np.flatnonzero(data.members)


def divergence(a, b):
    return rel_entr(a, b) + rel_entr(1 - a, 1 - b)


def dense_polish(adjacency, flags, odds, anchor=None):
    degree, n = adjacency.sum(axis=1), len(flags)
    for step in range(polish._STEPS + 1):
        odds[0] = polish._CERTAIN
        q = expit(odds) * (odds > polish._NEGLIGIBLE)
        f, share = adjacency @ q / degree, q.sum() / n
        stay, enter = (np.average(f, weights=side * degree) for side in (q, 1 - q))
        each = f * np.log(stay / enter) + (1 - f) * np.log((1 - stay) / (1 - enter))
        said = np.log(share / (1 - share)) + (adjacency > 0).sum(axis=1) * each
        said = said if anchor is None else polish._SLOPE * (f - 0.5)
        placed = flags[1:][said[1:] > 0]
        if step == polish._STEPS:
            return odds, len(placed) * divergence((placed.sum() + RATE) / (len(placed) + 1), RATE)
        a = max((placed.sum() + 2 * (RATE + 0.3)) / (len(placed) + 2), RATE)
        b = max((RATE - a * share) / (1 - share), RATE / 4)
        odds = said + np.log(np.where(flags, a / b, (1 - a) / (1 - b)))
        odds += 0 if anchor is None else anchor
    return None


def test_polish_by_the_block_model(dense):
    adjacency, flags, region, members = dense
    start = np.where(np.isin(np.arange(120), members[:15]), 1e3, -1e3)
    odds, scan = dense_polish(adjacency, flags, start)
    candidate = polish.Polisher(region, 1, 1, RATE).from_edges(members[:15])
    assert_allclose(candidate.odds, odds, atol=1e-9)
    assert candidate.scan == pytest.approx(scan)
    assert candidate.members.tolist() == np.flatnonzero(odds > 0).tolist()
    assert len(np.setxor1d(candidate.members, members)) <= 5


def test_polish_of_the_smoothed_labels(dense):
    adjacency, flags, region, _ = dense
    degree = adjacency.sum(axis=1)
    weights, v = polish._SMOOTHING * adjacency / np.sqrt(degree[:, None] * degree), flags - RATE
    for _ in range(polish._SMOOTHING_STEPS):
        v = (flags - RATE + weights @ v) / (1 + weights.sum(axis=1))
    high = v.max()
    for _ in range(10):
        high = v[v > high / 2].mean()
    q = np.clip(v / high, 1e-3, 1 - 1e-3)
    odds, scan = dense_polish(adjacency, flags, np.log(q / (1 - q)), polish._ANCHOR * (q - 0.5))
    candidate = polish.Polisher(region, 1, 1, RATE).from_labels(np.arange(120))
    assert_allclose(candidate.odds, odds, atol=1e-9)
    assert candidate.scan == pytest.approx(scan)


def scored(scores):
    nodes = np.zeros(len(scores), NODE)
    nodes["score"] = scores
    return nodes


def test_label_evidence_is_the_likelihood_ratio_of_the_best_run():
    evidence, dispersion = label_evidence(
        scored([1] * 9 + [np.nan] + [0] * 90), Background(0.1, math.inf)
    )
    assert (evidence, dispersion) == pytest.approx((9 * math.log(10), 1), rel=1e-4)
    assert label_evidence(scored([1] * 9 + [0] * 90), Background(0.1, 10))[0] < evidence / 2


def test_random_labels_rarely_count_as_evidence():
    rng = np.random.default_rng(0)
    draws = [
        label_evidence(
            scored(rng.random(5000) < 0.3), Background(rng.binomial(1024, 0.3) / 1024, 1024)
        )[0]
        for _ in range(1000)
    ]
    assert np.mean(np.array(draws) > LABEL_EVIDENCE) < 0.01
    assert np.median(draws) > 0.5


def test_the_background_looks_further_when_most_nodes_are_unscored():
    graph, rng = planted(100_000).graph, np.random.default_rng(0)
    labels = np.where(rng.random(10**5) < 0.05, rng.random(10**5) < 0.2, np.nan)
    background = Background.sampled(graph, LabelSource(graph, labels, None).scores(None))
    assert background.count > 500
    assert background.rate == pytest.approx(0.2, abs=0.04)


def test_knit_sets():
    graph = ng.Graph(cliques(2))
    assert is_knit(graph, Shape(size=5, volume=21, cut=1, unit=1), n_seeds=1)
    assert not is_knit(graph, Shape(size=5, volume=21, cut=7, unit=1), n_seeds=1)
    assert not is_knit(graph, Shape(size=5, volume=21, cut=1, unit=4), n_seeds=1)
    assert not is_knit(graph, Shape(size=10, volume=42, cut=0, unit=1), n_seeds=1)
