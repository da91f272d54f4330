"""The closed form's parts against short dense references."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from noisygraph.backends import HOST
from noisygraph.data.labels import Labelled
from noisygraph.stacking import noise_model
from noisygraph.stacking.embedding import WIDTH, FeatureMap
from noisygraph.stacking.model import deal_folds
from noisygraph.stacking.propagation import relative_weights
from noisygraph.stacking.ridge import Ridge, learn_penalties
from noisygraph.stacking.votes import fit_compatibility, spread_labels
from tests.classify.problems import problem


def test_leverage_gives_each_row_the_prediction_of_a_fit_without_it(backend):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((60, 40), np.float32), rng.standard_normal((60, 2), np.float32)
    weights, penalties = rng.random(60), 1 + rng.random(40)
    ridge = Ridge(backend.to_device(x), weights, penalties, backend)
    h = ridge.leverage()
    weighted = x[1:].T * weights[1:]
    without = np.linalg.solve(weighted @ x[1:] + np.diag(penalties), weighted @ y[1:])
    got = (x @ ridge.solve(y) - h * y) / (1 - h)
    np.testing.assert_allclose(got[0], x[0] @ without, atol=2e-3)


def test_a_useless_group_of_columns_gets_a_larger_penalty():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 40), np.float32)
    y = x[:, :20] @ rng.standard_normal((20, 2), np.float32) + rng.standard_normal(
        (500, 2), np.float32
    )
    penalties = learn_penalties(x, y, np.arange(40) // 20, np.ones(2), HOST)
    assert penalties[-1] > 10 * penalties[0]


def test_wide_features_keep_their_dot_products(backend):
    rng = np.random.default_rng(0)
    features = (rng.standard_normal((300, 5)) @ rng.standard_normal((5, 2 * WIDTH))).astype(
        np.float32
    )
    fitted = FeatureMap.fit(features, backend, rng)
    z = backend.to_host(fitted.apply(features, backend))
    whole = HOST.unit_rows(fitted.scaling.apply(features) - fitted.mean)
    assert z.shape == (300, WIDTH)
    np.testing.assert_allclose(z @ z.T, whole @ whole.T, atol=0.02)


def test_no_label_reaches_its_own_votes():
    data, codes = problem(100)
    weights, folds = relative_weights(data.graph), deal_folds(codes, 5, np.random.default_rng(0))
    changed = np.append((codes[0] + 1) % 3, codes[1:])
    before, after = (spread_labels(weights, c, folds, 3, HOST) for c in (codes, changed))
    for old, new in zip(before, after, strict=True):
        assert (old[0] == new[0]).all()
        assert (old != new).any()
    old, new = (fit_compatibility(weights, c, folds, 3) for c in (codes, changed))
    assert (old != new).any(axis=(1, 2)).tolist() == [k != folds[0] for k in range(5)]


def test_near_votes_are_personalised_pagerank():
    ring = sp.csr_array(np.roll(np.eye(9, dtype=np.float32), 1, axis=1))
    codes, step = np.array([0, 1, *[-1] * 7]), (ring + ring.T).toarray() / 3
    shares = np.append(0.1 * 0.9 ** np.arange(10), 0.9**10)
    expected = sum(share * np.linalg.matrix_power(step, t) for t, share in enumerate(shares))
    near = spread_labels(ring + ring.T, codes, codes, 2, HOST)[0]
    np.testing.assert_allclose(near[2:], expected[2:, :2], rtol=1e-5)


def test_the_noise_model_recovers_its_parameters():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((2, 20_000, 3), np.float32)
    confusion = np.array([[0.7, 0.3, 0], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]])
    codes = rng.multinomial(1, softmax(4 * scores[0].astype(float), axis=1) @ confusion).argmax(
        axis=1
    )
    labels = Labelled(codes, np.zeros(20_000, bool))
    a, found = noise_model.fit_noise_model(scores, labels, np.ones(2))
    np.testing.assert_allclose(a, [4, 0], atol=0.4)
    np.testing.assert_allclose(found, confusion, atol=0.025)


@pytest.mark.parametrize("k", range(3))
def test_the_noise_model_s_gradient_matches_central_differences(k):
    rng = np.random.default_rng(0)
    scores, confusion = rng.standard_normal((2, 30, 3)), rng.dirichlet(np.ones(3), 3)
    labels, a = Labelled(rng.integers(3, size=30), np.arange(30) < 5), np.array([0.5, 1.0])

    def value(step):
        p = softmax(np.tensordot(a + step[:2], scores, 1), axis=1)
        return noise_model.log_likelihood(
            p, labels.likelihood(noise_model._noisier(confusion, step[2]))
        )

    p, step = softmax(np.tensordot(a, scores, 1), axis=1), 1e-2 * np.eye(3)[k]
    gradient = noise_model._label_gradients(scores, labels, p, confusion).sum(axis=1)
    assert gradient[k] == pytest.approx((value(step) - value(-step)) / 2e-2, abs=2e-3)
