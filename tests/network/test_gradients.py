"""Float64 central differences for each layer, each loss and the whole model."""

import numpy as np
import pytest
import scipy.sparse as sp

from noisygraph.network.batches import Batch, gather
from noisygraph.network.layers import Dropout
from noisygraph.network.losses import bounded_label_loss, graph_loss, label_loss
from noisygraph.network.model import Network, Sizes
from noisygraph.network.training import backpropagate

N, SIZES = 7, Sizes(n_inputs=5, width=4, n_heads=2, n_blocks=2, hidden=6, n_classes=3)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def network(backend, rng):
    size = sum(np.prod(shape) for shape in SIZES.shapes().values())
    return Network(SIZES, rng.standard_normal(size) * 0.6, backend)


def same_masks(backend):
    masks = Dropout(0.25, N * SIZES.hidden, backend, np.random.default_rng(1))
    masks.pool = masks.pool.astype(np.float64)
    return masks


def assert_gradient(loss, array, gradient, backend):
    """Compare `gradient` with the change in `loss()` as each entry of `array` is nudged."""
    gradient, flat, estimate = backend.to_host(gradient).copy().ravel(), array.reshape(-1), []
    for k in range(len(flat)):
        values = []
        for nudge in 1e-6, -2e-6:
            flat[k : k + 1] += nudge
            values.append(float(loss()))
        flat[k : k + 1] += 1e-6
        estimate.append((values[0] - values[1]) / 2e-6)
    assert abs(gradient).max() > 1e-3
    np.testing.assert_allclose(gradient, estimate, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["attention", "feed", "classifier"])
def test_a_layer(name, network, backend, rng):
    layer = dict(zip(["attention", "feed"], network.blocks[0], strict=True)).get(name)
    x = backend.to_device(rng.standard_normal((N, SIZES.width)))

    def forward():
        return layer.forward(x, same_masks(backend)) if layer else network.classifier.forward(x)

    y, saved = forward()
    probe = backend.to_device(rng.standard_normal(y.shape))
    d_x = probe.copy()
    if layer:
        layer.backward(d_x, saved)
    else:
        d_x = network.classifier.backward(d_x, saved)
    owner = layer or network.classifier
    for array, gradient in [(x, d_x), *((owner.w[key], owner.d_w[key]) for key in owner.w)]:
        assert_gradient(lambda: (forward()[0] * probe).sum(), array, gradient, backend)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_encoder(sparse, network, backend, rng):
    matrix = rng.standard_normal((N, 5)) * (rng.random((N, 5)) < 0.6)
    x = gather(sp.csr_array(matrix) if sparse else backend.to_device(matrix), np.arange(N), backend)
    encoder, probe = network.encoder, backend.to_device(rng.standard_normal((N, SIZES.width)))
    encoder.backward(probe, encoder.forward(x)[1])
    for key, array in encoder.w.items():
        gradient = encoder.d_w[key]
        assert_gradient(lambda: (encoder.forward(x)[0] * probe).sum(), array, gradient, backend)


@pytest.mark.parametrize("loss", [label_loss, bounded_label_loss])
def test_a_label_loss(loss, backend, rng):
    weights = np.arange(N)[:, None]  # The first node has none.
    logits, targets = map(backend.to_device, (rng.random((N, 3)), rng.random((N, 3)) * weights))
    gradient = loss(logits.copy(), targets, backend)[1]
    assert_gradient(lambda: loss(logits.copy(), targets, backend)[0], logits, gradient, backend)


def graph_arguments(m, backend, rng):
    weights = rng.random(m) * (np.arange(m) != 2)
    ties = rng.random((m, 3)) * (weights > 0)[:, None]
    return list(map(backend.to_device, (rng.integers(N, size=(m, 3)), ties, weights)))


@pytest.mark.parametrize(
    ("m", "negatives"), [(N, slice(None)), (N, slice(1, N, 2)), (4, slice(0, 4, 2))]
)
def test_the_graph_loss(m, negatives, backend, rng):
    z = backend.to_device(rng.standard_normal((N, 4)))
    arguments = *graph_arguments(m, backend, rng), negatives, 0.5
    d_z, unused = backend.xp.zeros_like(z), backend.xp.zeros_like(z)
    graph_loss(z, *arguments, d_z, backend)
    assert_gradient(lambda: graph_loss(z, *arguments, unused, backend), z, d_z, backend)


@pytest.mark.parametrize(
    ("m", "rows"),
    [(N, slice(None)), (N, np.array([1, 2, 5])), (4, slice(4))],
    ids=["whole graph", "some nodes classified", "batch with partners"],
)
def test_the_whole_model(m, rows, network, backend, rng):
    x, targets = map(backend.to_device, (rng.standard_normal((N, 5)), rng.random((N, 3))[rows]))
    classified = rows if isinstance(rows, slice) else backend.to_device(rows)
    batch = Batch(x, classified, targets, *graph_arguments(m, backend, rng))

    def loss():
        masks, negatives = same_masks(backend), slice(0, m, 2)
        return sum(backpropagate(network, batch, masks, label_loss, negatives, 0.7, 0.5))

    loss()
    assert_gradient(loss, network.parameters.values, network.parameters.gradients, backend)
