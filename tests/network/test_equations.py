"""The fast forms against the paper's equations, written densely."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from noisygraph.backends import HOST
from noisygraph.backends.memory import blocks
from noisygraph.network import losses
from noisygraph.network.batches import MiniBatches, Supervision, WholeGraph
from noisygraph.network.layers import Dropout, NoDropout
from noisygraph.network.model import Network, Sizes
from noisygraph.network.neighbourhoods import Neighbourhoods, multi_hop, pseudo_graph
from noisygraph.network.parameters import Adam, Parameters, initial_values
from noisygraph.network.training import pseudo_labels
from noisygraph.stacking.nearest import nearest_rows

RNG = np.random.default_rng(0)
UPPER = np.triu(RNG.random((12, 12)) * (RNG.random((12, 12)) < 0.25), 1).astype(np.float32)
WEIGHTS = sp.csr_array(UPPER + UPPER.T)
Z = HOST.layer_norm(RNG.standard_normal((12, 8)) * 100)[0]
SIZES = Sizes(8, 8, 2, 2, 5, 3)


def dense(near):
    matrix = np.zeros((len(near.table),) * 2)
    np.add.at(matrix, (np.arange(len(matrix))[:, None], near.table), near.ties)
    return matrix


def new_network():
    return Network(SIZES, initial_values(SIZES.shapes(), np.random.default_rng(0)) * 3.0, HOST)


def test_attention_is_equation_4():
    layer, x = new_network().blocks[0][0], Z.astype(np.float32)
    q, k, v = (np.hsplit(x @ layer.w[name], 2) for name in ("query", "key", "value"))
    heads = [softmax(q[h], axis=1) @ (softmax(k[h], axis=0).T @ v[h]) for h in range(2)]
    got = layer.forward(x, NoDropout(HOST, x.dtype))[0]
    np.testing.assert_allclose(got, x + np.hstack(heads) @ layer.w["output"], atol=1e-4)


def test_stored_summaries_give_a_lone_node_the_logits_it_has_among_all():
    network, x = new_network(), Z.astype(np.float32)
    among_all = network.forward(network.encoder.forward(x)[0], NoDropout(HOST, x.dtype))[0]
    alone = network.logits(x, np.array([4]), network.summarise(x, np.arange(12)))
    np.testing.assert_allclose(alone, among_all[4:5], atol=1e-4)


def test_the_label_loss_is_equation_12_and_the_bounded_one_adds_a_softmax():
    logits, targets = Z[:, :3], np.eye(3)[np.arange(12) % 3] * np.arange(12)[:, None]
    p = softmax(logits, axis=1)
    for loss, q in (losses.label_loss, p), (losses.bounded_label_loss, softmax(p, axis=1)):
        assert loss(logits.copy(), targets, HOST)[0] == pytest.approx(-(targets * np.log(q)).sum())


def test_the_label_loss_of_a_noisy_label_is_its_negative_log_likelihood():
    loss = losses.label_loss(np.log([[0.25, 0.75]]), 3 * np.array([[0.8, 0.2]]), HOST)[0]
    assert loss == pytest.approx(-3 * np.log(0.25 * 0.8 + 0.75 * 0.2))


@pytest.mark.parametrize("n_hops", [1, 3])
def test_the_multi_hop_graph_is_equation_7(n_hops):
    looped = WEIGHTS.toarray() + np.eye(12)
    step = looped / np.sqrt(np.outer(looped.sum(axis=1), looped.sum(axis=1)))
    expected = np.linalg.matrix_power(step, n_hops) * (1 - np.eye(12))
    np.testing.assert_allclose(dense(multi_hop(WEIGHTS, n_hops, 12)), expected, atol=1e-6)


def test_pruning_keeps_each_row_s_largest_ties():
    whole = np.sort(dense(multi_hop(WEIGHTS, 1, 12)), axis=1)[:, :-3:-1]
    np.testing.assert_allclose(multi_hop(WEIGHTS, 1, 2).ties, whole)


@pytest.mark.parametrize("limit", [2**22, 60], ids=["one block", "row blocks"])
def test_the_graph_loss_is_equation_8(limit, monkeypatch):
    monkeypatch.setattr(losses, "blocks", lambda n, size: blocks(n, size, limit))
    near = multi_hop(WEIGHTS, 2, 12)
    selected = near.ties.any(axis=1) & (np.arange(12) % 3 > 0)
    e = np.exp(np.corrcoef(Z) / 0.5) * (1 - np.eye(12))
    expected = -np.log(((dense(near) * e).sum(axis=1) / e.sum(axis=1))[selected]).sum() / 12

    def loss(negatives):
        arguments = near.table, near.ties, selected / 12, negatives, 0.5
        return losses.graph_loss(Z, *arguments, np.zeros_like(Z), HOST)

    assert loss(slice(None)) == pytest.approx(expected, rel=1e-6)
    assert np.mean([loss(slice(k, 12, 2)) for k in (0, 1)]) == pytest.approx(expected, rel=0.1)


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
    np.add.at(pulls, (rows[:200_000, None], rows[batch.table]), batch.weights[:, None] / 2)
    shares = dense(near) / (near.ties.sum(axis=1, keepdims=True) + 1e-12)
    np.testing.assert_allclose(pulls, shares / 12, atol=3e-3)


def test_batches_with_no_target_have_finite_weights():
    supervision = Supervision(np.zeros((12, 3)), multi_hop(WEIGHTS, 1, 4), np.ones(12, bool))
    for batches in MiniBatches(Z, supervision, HOST, 8, 2), WholeGraph(Z, supervision, HOST, 8):
        batch = batches.draw(RNG)
        assert np.isfinite(batch.weights).all()
        assert not batch.targets.any()


def test_dropout_keeps_the_mean_and_differs_between_masks():
    dropout = Dropout(0.4, 10_000, HOST, np.random.default_rng(0))
    first, second = dropout.mask((100, 100)), dropout.mask((100, 100))
    assert first.mean() == pytest.approx(1, abs=0.03)
    assert np.mean((first > 0) & (second > 0)) == pytest.approx(0.36, abs=0.02)


def test_adam_follows_its_definition(backend):
    x, mean, square = np.array([1.0, -2.0]), 0, 0
    parameters = Parameters({"x": (2,)}, x, backend)
    adam = Adam(parameters, 0.1, 0.01, backend)
    for t in range(1, 5):
        parameters.gradients[...] = parameters.values**3
        adam.step()
        g = x**3 + 0.01 * x
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        x = x - 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    np.testing.assert_allclose(backend.to_host(parameters.values), x)
