"""Each layer and loss: its formula, written densely, and its gradient, by central differences."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax

from noisygraph import nn
from noisygraph.nn import losses

RNG, N = np.random.default_rng(0), 12
X = RNG.standard_normal((N, 4)) * RNG.uniform(0.1, 10, (N, 1))
TIES = RNG.random((N, N)) * (RNG.random((N, N)) < 0.3) * (np.arange(N) != 2)[:, None]


class Tanh(nn.Layer):
    """A user's layer, which saves its own output."""

    def forward(self, x):
        return (y := self.backend.xp.tanh(x)), (y,)

    def backward(self, d_y, saved):
        return d_y * (1 - saved[0] ** 2)


LAYERS = {
    "linear": lambda *rest: nn.Linear(4, 3, *rest),
    "mlp": lambda *rest: nn.MLP([4, 6, 5, 3], *rest),
    "norm": lambda _, *rest: nn.LayerNorm(4, *rest),
    "attention": lambda *rest: nn.LinearAttention(4, 2, *rest),
    "residual attention": lambda *rest: nn.Residual(nn.LinearAttention(4, 2, *rest), 4),
    "residual mlp": lambda *rest: nn.Residual(nn.MLP([4, 6, 4], *rest, output_bias=False), 4),
    "residual of a user's layer": lambda *rest: nn.Residual(Tanh({}, *rest), 4),
}


@pytest.fixture(params=[None, 16], ids=["whole", "in blocks"])
def device(request, backend, monkeypatch):
    if request.param:
        monkeypatch.setattr(backend, "block_size", request.param)
        monkeypatch.setattr(losses, "_LEAST_STRIP", 5)
        monkeypatch.setattr(losses, "_MOST_KEPT", 0)
    return backend


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_s_gradients(name, device):
    layer = LAYERS[name](0, np.float64, device)
    for part, key in nn.parameters.each_parameter(layer):  # A bias of 0 would sit on ReLU's kink.
        part.parameters[key] += 0.1
    nn.check_layer(layer, X)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_changes_no_argument_and_overwrites_its_gradients(name):
    layer, x = LAYERS[name](0, np.float64, "numpy"), X.copy()
    y, saved = layer.forward(x)
    d_y, results = np.cos(y), []
    x.flags.writeable = d_y.flags.writeable = False
    for _ in range(2):
        d_x = layer.backward(d_y, saved)
        results.append([d_x, *(g.copy() for p in layer.parts() for g in p.gradients.values())])
    for first, second in zip(*results, strict=True):
        assert_array_equal(first, second)


def test_the_gradients_of_an_mlp_with_dropout_and_a_sparse_input(backend):
    mlp, dense = nn.MLP([N, 6, 3], 0, np.float64, backend), TIES + np.eye(N)
    probe = backend.to_device(RNG.random((N, 3)))

    def forward(x=sp.csr_array(dense)):  # noqa: B008
        return mlp.forward(x, nn.Dropout(0.3))

    assert_allclose(backend.to_host(forward()[0]), backend.to_host(forward(dense)[0]))
    assert mlp.backward(probe, forward()[1]) is None
    for name, values in mlp.parameters.items():
        gradient = mlp.gradients[name]
        nn.check_gradient(lambda: (forward()[0] * probe).sum(), values, gradient, backend=backend)


def test_an_mlp_is_linear_maps_with_relus_between():
    mlp = nn.MLP([4, 6, 3])
    w = mlp.parameters
    w["bias1"] += 0.5
    w["bias2"] -= 1
    expected = np.maximum(X @ w["weight1"] + 0.5, 0) @ w["weight2"] - 1
    assert_allclose(mlp.forward(X)[0], expected, atol=1e-5)


def test_attention_is_equation_4(device):
    layer = nn.LinearAttention(4, 2, dtype=np.float64, backend=device)
    w = {name: device.to_host(value) for name, value in layer.parameters.items()}
    for x in X, 1000 * X:
        q, k, v = (np.hsplit(x @ w[name], 2) for name in ("query", "key", "value"))
        heads = [softmax(q[h], axis=1) @ (softmax(k[h], axis=0).T @ v[h]) for h in range(2)]
        assert_allclose(device.to_host(layer.forward(x)[0]), np.hstack(heads) @ w["output"])


def test_dropout_keeps_the_mean_differs_between_masks_and_has_its_mask_as_gradient():
    dropout, ones = nn.Dropout(0.4), np.ones((300, 300))
    (first, saved), (second, _) = dropout.forward(ones), dropout.forward(ones)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert np.mean((first > 0) & (second > 0)) == pytest.approx(0.36, abs=0.02)
    assert_array_equal(dropout.backward(2 * ones, saved), 2 * first)


@pytest.mark.parametrize("loss", [nn.label_loss, nn.bounded_label_loss])
@pytest.mark.parametrize(
    "targets", [RNG.random((N, 4)) * np.arange(N)[:, None], np.arange(N) % 5 - 1]
)
def test_a_label_loss_s_gradient(loss, targets, backend):
    logits = backend.to_device(X.copy())
    gradient = loss(logits, targets, backend=backend)[1]
    nn.check_gradient(
        lambda: loss(logits, targets, backend=backend)[0], logits, gradient, backend=backend
    )


def test_the_label_loss_is_equation_12_and_the_bounded_one_adds_a_softmax():
    targets = np.eye(4)[np.arange(N) % 4] * np.arange(N)[:, None]
    for loss, logits in (nn.label_loss, X), (nn.bounded_label_loss, softmax(X, axis=1)):
        assert loss(X, targets)[0] == pytest.approx(-(targets * log_softmax(logits, 1)).sum())


def test_the_label_loss_of_a_noisy_label_is_its_negative_log_likelihood():
    loss = nn.label_loss(np.log([[0.25, 0.75]]), 3 * np.array([[0.8, 0.2]]))[0]
    assert loss == pytest.approx(-3 * np.log(0.25 * 0.8 + 0.75 * 0.2))


def test_a_surely_wrong_answer_keeps_its_loss_and_its_gradient():
    loss, d_logits = nn.label_loss(np.array([[500, 0], [1, 2]], np.float32), [1, -1])
    assert (loss, d_logits.tolist()) == (500, [[1, -1], [0, 0]])


@pytest.mark.parametrize(("m", "n_negatives"), [(N, None), (N, 4), (7, None), (7, 3)])
def test_the_contrastive_loss_s_gradient(m, n_negatives, device):
    z, options = device.to_device(X.copy()), {"weights": RNG.random(m), "random_state": 1}

    def loss():
        ties = sp.csr_array(TIES[:m])
        return nn.contrastive_loss(z, ties, 0.5, n_negatives, **options, backend=device)

    nn.check_gradient(lambda: loss()[0], z, loss()[1], backend=device)


@pytest.mark.parametrize(("real", "temperature"), [(np.float64, 0.5), (np.float32, 0.023)])
def test_the_contrastive_loss_is_equation_8(real, temperature, device):
    z = X * (np.arange(N) != 5)[:, None]
    unit, tied = z / np.linalg.norm(z, axis=1, keepdims=True).clip(1e-99), TIES.any(axis=1)
    e = np.exp(unit @ unit.T / temperature)
    expected = -np.log(((TIES * e).sum(axis=1) / (e * (1 - np.eye(N))).sum(axis=1))[tied]).sum() / N
    found = nn.contrastive_loss(z.astype(real), sp.csr_array(TIES), temperature, backend=device)
    loss, d_z = map(device.to_host, found)
    assert loss == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(d_z).all()
    assert not d_z[5].any()
    assert d_z.dtype == real


def test_sampled_negatives_estimate_the_exact_loss():
    z, ties = RNG.standard_normal((600, 16)), sp.eye_array(600, k=1)
    sampled = {float(nn.contrastive_loss(z, ties, 1, 100, random_state=k)[0]) for k in range(20)}
    assert len(sampled) > 1
    assert_allclose(list(sampled), nn.contrastive_loss(z, ties)[0], rtol=0.01)


@pytest.mark.parametrize("flat", [False, True])
def test_adam_follows_its_definition(flat, backend):
    layer = nn.Linear(2, 2, 0, np.float64, backend)
    x, mean, square = backend.to_host(layer.parameters["weight1"]).copy(), 0, 0
    adam = nn.Adam(nn.Flat(layer) if flat else [layer, layer], 0.1, 0.01)
    for t in range(1, 5):
        layer.gradients["weight1"][...] = layer.parameters["weight1"] ** 3
        adam.step()
        g = x**3 + 0.01 * x
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        x = x - 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
    assert_allclose(backend.to_host(layer.parameters["weight1"]), x)


@pytest.mark.parametrize("factor", [1.001, 0, np.nan])
def test_the_check_catches_a_wrong_gradient_and_restores_the_input(factor):
    x = X.copy()
    with pytest.raises(AssertionError, match=r"gradient of x\[\d+, \d\]"):
        nn.check_gradient(lambda: np.sin(x).sum(), x, factor * np.cos(X))
    assert_array_equal(x, X)


def test_the_check_of_a_layer_names_the_wrong_parameter():
    class Forgetful(nn.Linear):
        def backward(self, d_y, saved):
            d_x = super().backward(d_y, saved)
            self.gradients["bias1"] /= 2
            return d_x

    with pytest.raises(AssertionError, match="gradient of bias1"):
        nn.check_layer(Forgetful(4, 2, dtype=np.float64), X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LinearAttention(6, 4), "multiple of n_heads"),
        (lambda: nn.LinearAttention(8, 4).forward(X), "needs 8 columns"),
        (lambda: nn.LinearAttention(4, 2).forward(X[:0]), "no rows"),
        (lambda: nn.Linear(3, 2).forward(sp.csr_array(X)), "needs 3 columns"),
        (lambda: (m := nn.Linear(4, 4)).backward(X[1:], m.forward(X)[1]), r"shape \(12, 4\)"),
        (lambda: nn.MLP([4]), "widths must list"),
        (lambda: nn.MLP([4, 2], dtype=int), "float32 or float64"),
        (lambda: nn.Residual(nn.Linear(4, 3), 4).forward(X), "the branch's output"),
        (lambda: nn.Flat([nn.Linear(1, 1), nn.Linear(1, 1, dtype=float)]), "one dtype"),
        (lambda: nn.label_loss(X, np.arange(N)), "classes from 0 to 3"),
        (lambda: nn.label_loss(X, np.ones(N)), "whole numbers"),
        (lambda: nn.label_loss(X[:, :0], np.ones((N, 0))), "no columns"),
        (lambda: nn.contrastive_loss(X[1:], sp.csr_array(TIES)), "column for each of the 11"),
        (lambda: nn.contrastive_loss(X, sp.csr_array(TIES), 0), "temperature must be"),
        (lambda: nn.check_layer(nn.Linear(4, 2), X), "dtype=np.float64"),
        (lambda: nn.check_gradient(sum, X.T, X.T), "C-ordered float64"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
