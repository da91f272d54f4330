"""The fast forms against the paper's equations, written densely."""

import numpy as np
import pytest
import scipy.sparse as sp

from noisygraph import nn
from noisygraph.backends import HOST
from noisygraph.estimators import RNCGLN
from noisygraph.estimators.network.batches import Batch, MiniBatches, Supervision, WholeGraph
from noisygraph.estimators.network.model import Network, Sizes
from noisygraph.estimators.network.neighbourhoods import pseudo_graph
from noisygraph.estimators.network.training import backpropagate, pseudo_labels
from noisygraph.linalg.neighbours import Neighbourhoods, multi_hop, nearest_rows

RNG = np.random.default_rng(0)
UPPER = np.triu(RNG.random((12, 12)) * (RNG.random((12, 12)) < 0.25), 1).astype(np.float32)
WEIGHTS = sp.csr_array(UPPER + UPPER.T)
Z = HOST.layer_norm(RNG.standard_normal((12, 8)) * 100)[0]
SIZES = Sizes(8, 8, 2, 2, 5, 3)


def dense(near):
    matrix = np.zeros((len(near.table),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], near.table), near.ties)
    return matrix


@pytest.mark.parametrize(
    ("m", "rows", "alpha"),
    [(12, slice(None), 0.7), (12, np.array([1, 2, 5]), 0), (6, slice(6), 0.7)],
    ids=["whole graph", "some nodes classified", "batch with partners"],
)
def test_the_whole_model_s_gradient(m, rows, alpha, backend):
    network = Network(Sizes(8, 4, 2, 2, 3, 3), backend, 0, np.float64)
    network.values += 0.05
    hyper = RNCGLN(alpha=alpha, n_negatives=3).checked()
    x, targets, weights = map(backend.to_device, (Z, RNG.random((12, 3))[rows], RNG.random(m)))
    classified = rows if isinstance(rows, slice) else backend.to_device(rows)
    batch = Batch(x, classified, targets, backend.csr(WEIGHTS[:m]), weights)

    def loss():
        rng = np.random.default_rng(1)
        return sum(backpropagate(network, batch, nn.Dropout(0.25, rng), nn.label_loss, hyper, rng))

    loss()
    nn.check_gradient(loss, network.values, network.flat.gradients["all"], backend=backend)


def test_stored_summaries_give_a_lone_node_the_logits_it_has_among_all():
    network, x = Network(SIZES, HOST), Z.astype(np.float32)
    network.values *= 3
    among_all = network.forward(network.encode(x)[0])[0]
    alone = network.logits(x, np.array([4]), network.summarise(x, np.arange(12)))
    np.testing.assert_allclose(alone, among_all[4:5], atol=1e-4)


@pytest.mark.parametrize("n_hops", [1, 3])
def test_the_multi_hop_graph_is_equation_7(n_hops):
    looped = WEIGHTS.toarray() + np.eye(12)
    step = looped / np.sqrt(np.outer(looped.sum(axis=1), looped.sum(axis=1)))
    expected = np.linalg.matrix_power(step, n_hops) * (1 - np.eye(12))
    np.testing.assert_allclose(dense(multi_hop(WEIGHTS, n_hops, 12)), expected, atol=1e-6)


def test_pruning_keeps_each_row_s_largest_ties():
    whole = np.sort(dense(multi_hop(WEIGHTS, 1, 12)), axis=1)[:, :-3:-1]
    np.testing.assert_allclose(multi_hop(WEIGHTS, 1, 2).ties, whole)


def test_the_pseudo_graph_drops_a_false_edge_and_adds_a_missing_one():
    angles = np.array([0, 0.1, 0.9, 3.0])
    z = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    path = Neighbourhoods(np.array([[3], [2], [1], [0]], np.int32), np.ones((4, 1), np.float32))
    got = dense(pseudo_graph(path, z, (0.65, 0.9), RNG))
    expected = np.zeros((4, 4))
    expected[0, 1], expected[1, 2] = 1, np.cos(0.8)
    np.testing.assert_allclose(got, expected + expected.T, atol=1e-6)


def test_pseudo_labels_are_equation_11():
    belief = np.array([[0.96, 0.04], [0.08, 0.92], [0.6, 0.4]])
    assert pseudo_labels(belief).tolist() == [[1, 0], [0, 0.92], [0, 0]]


def test_nearest_rows_are_exact_in_one_bucket_and_mostly_found_beyond():
    x = HOST.unit_rows(RNG.standard_normal((3000, 6), np.float32))
    for n, least in (500, 1), (3000, 0.95):
        exact = np.argsort(-x[:n] @ x[:n].T, axis=1)[:, 1:4]
        assert np.mean(nearest_rows(x[:n], 3, RNG, effort=12_000)[0] == exact) >= least


def test_mini_batches_are_unbiased():
    near, rng = multi_hop(WEIGHTS, 1, 12), np.random.default_rng(0)
    targets = np.eye(12, dtype=np.float32) * np.arange(12)
    supervision, x = Supervision(targets, near, np.ones(12, bool)), np.arange(12)[:, None]
    batch = MiniBatches(x, supervision, HOST, 200_000, 2).draw(rng)
    np.testing.assert_allclose(
        batch.targets.sum(axis=0, dtype=float), np.arange(12) / 66, atol=3e-3
    )
    pulls, rows = np.zeros((12, 12)), batch.x[:, 0]
    np.add.at(
        pulls,
        (rows[:200_000, None], rows[batch.ties.indices].reshape(-1, 2)),
        batch.weights[:, None] / 2,
    )
    shares = dense(near) / (near.ties.sum(axis=1, keepdims=True) + 1e-12)
    np.testing.assert_allclose(pulls, shares / 12, atol=3e-3)


def test_batches_with_no_target_have_finite_weights():
    supervision = Supervision(np.zeros((12, 3)), multi_hop(WEIGHTS, 1, 4), np.ones(12, bool))
    for batches in MiniBatches(Z, supervision, HOST, 8, 2), WholeGraph(Z, supervision, HOST, 8):
        batch = batches.draw(RNG)
        assert np.isfinite(batch.weights).all()
        assert not batch.targets.any()
