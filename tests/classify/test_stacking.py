"""The closed form's parts against short dense references."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from noisygraph.backends import HOST
from noisygraph.data.problem import check_problem
from noisygraph.labels import calibration, training
from noisygraph.labels.calibration import Sample
from noisygraph.labels.embedding import WIDTH, FeatureMap
from noisygraph.labels.experts import Constant, Linear, Spreading, score_all
from noisygraph.labels.label_model import read_votes
from noisygraph.labels.ridge import Ridge, learn_penalties
from noisygraph.labels.stack import fit_stack
from tests.classify.problems import problem


def said(labels, **options):
    checked = check_problem(None, None, labels, **options)
    return read_votes(checked.annotations, checked.n_classes)


def fitted(graph, features, labels):
    return fit_stack(check_problem(graph, features, labels), HOST, np.random.default_rng(0))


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
    x, noise = rng.standard_normal((500, 40), np.float32), rng.standard_normal((500, 2), np.float32)
    y = x[:, :20] @ rng.standard_normal((20, 2), np.float32) + noise
    penalties = learn_penalties(x, y, np.arange(40) // 20, np.ones(2), HOST)
    assert penalties[-1] > 10 * penalties[0]


def test_wide_features_keep_their_dot_products(backend):
    rng = np.random.default_rng(0)
    features = (rng.standard_normal((300, 5)) @ rng.standard_normal((5, 2 * WIDTH))).astype("f")
    mapping = FeatureMap.fit(features, backend, rng)
    z = backend.to_host(mapping.apply(features, backend))
    whole = HOST.unit_rows(mapping.scaling.apply(features) - mapping.mean)
    assert z.shape == (300, WIDTH)
    np.testing.assert_allclose(z @ z.T, whole @ whole.T, atol=0.02)


def test_a_label_does_not_raise_its_own_score():
    """The folds share their penalties and class sizes, through which next to nothing may leak."""
    data, codes = problem(300, rate=0.3, signal=1)
    fit = fitted(data.graph, data.features, codes)

    def scores(codes, folds):
        labels = replace(fit.context.labels, codes=codes, folds=folds)
        context = replace(fit.context, labels=labels, walks={})
        experts = training.fit_experts(context, *said(codes), np.random.default_rng(0))
        return score_all([e for e in experts if not isinstance(e, Constant)], context, rows)

    def gains(folds):
        moved = scores(changed, folds) - scores(codes, folds)
        return (moved[:, range(10), changed[rows]] - moved[:, range(10), codes[rows]]).mean(axis=1)

    rows, changed = np.flatnonzero(fit.folds == 0)[:10], codes.copy()
    changed[rows] = (codes[rows] + 1) % 3
    assert gains(fit.folds).max() < 0.05
    assert gains(np.where(codes != changed, -1, fit.folds)).max() > 0.5  # as it would, if seen


def test_a_linear_expert_scores_each_fold_by_its_own_map():
    data, codes = problem(60, share=0.5)
    fit, rows = fitted(data.graph, data.features, codes), np.arange(60)
    maps = np.random.default_rng(0).standard_normal((5, fit.views.width + 1, 3), np.float32)
    x = np.c_[fit.views.take(rows, HOST), np.ones(60)]
    expected = [x[i] @ (maps[k] if k >= 0 else maps.mean(axis=0)) for i, k in enumerate(fit.folds)]
    np.testing.assert_allclose(Linear("any", maps).scores(fit.context, rows), expected, atol=1e-4)


def test_spreading_is_personalised_pagerank_from_the_other_folds():
    ring = np.roll(np.eye(12), 1, axis=1)
    codes, step = np.array([0, 1, 0, 1, *[-1] * 8]), (ring + ring.T) / 3
    fit = fitted(sp.csr_array(ring), None, codes)
    shares = np.append(0.1 * 0.9 ** np.arange(10), 0.9**10)
    walk = sum(share * np.linalg.matrix_power(step, t) for t, share in enumerate(shares))
    mass = (walk * (fit.folds[:, None] != fit.folds)) @ (codes[:, None] == [0, 1])
    expected = np.log(mass + 0.05 * mass.mean())
    expected -= expected.mean(axis=1, keepdims=True)
    got = Spreading("any", 0.1, False).scores(replace(fit.context, walks={}), np.arange(12))
    np.testing.assert_allclose(got, expected / (expected.std() + 1e-3), atol=1e-4)


def test_the_likelihood_is_the_product_of_the_votes_unless_a_verdict_says_otherwise():
    table = np.array([[0, 0], [1, 2], [2, -1], [-1, 1], [1, 1]])
    votes, model = said(table, verified=[-1, -1, -1, 2, -1], rejected=np.arange(5) == 4)
    model = model.with_accuracy(np.array([0.8, 0.6]))
    first, second = (np.where(np.eye(3), a, (1 - a) / 2) for a in (0.8, 0.6))
    expected = [first[0] * second[0], first[1] * second[2], first[2], second[1] * [0, 0, 1]]
    got = np.exp(model.log_likelihood(votes))
    np.testing.assert_allclose(got[:4], expected, atol=1e-6)
    assert got[4, 1] < 1e-20 < got[4, 0] == got[4, 2]


def test_calibration_recovers_the_coefficients_and_each_source_s_confusion():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((2, 20_000, 3), np.float32)
    truth = rng.multinomial(1, softmax(4 * scores[0].astype(float), axis=1)).argmax(axis=1)
    confusions = [[[0.7, 0.3, 0], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]], 0.2 + 0.4 * np.eye(3)]
    table = [rng.multinomial(1, np.array(t)[truth]).argmax(axis=1) for t in confusions]
    votes, model = said(np.column_stack(table))
    fit = calibration.calibrate(scores, Sample(votes, np.ones(20_000)), np.ones(2), model, True)
    np.testing.assert_allclose(fit.coefficients, [4, 0], atol=0.4)
    found = fit.label_model.table.reshape(2, 3, 3).transpose(0, 2, 1)
    np.testing.assert_allclose(found, confusions, atol=0.025)


def test_a_calibration_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_ROUNDS", 1)
    data, codes = problem()
    with pytest.warns(UserWarning, match="stopped short"):
        fitted(data.graph, data.features, codes)


@pytest.mark.parametrize("k", range(3))
def test_the_objective_s_gradient_matches_central_differences(k):
    rng = np.random.default_rng(0)
    scores, a = rng.standard_normal((2, 30, 3)), np.array([0.5, 1.0])
    verified = np.where(np.arange(30) < 5, 1, -1)
    votes, model = said(rng.integers(-1, 3, (30, 2)), verified=verified)

    def parts(step):
        p = softmax(np.tensordot(a + step[:2], scores, 1), axis=1)
        joint = p * np.exp(model.noisier(step[2]).log_likelihood(votes).astype(float))
        return p, joint / joint.sum(axis=1, keepdims=True), np.log(joint.sum(axis=1))

    step, at = 1e-2 * np.eye(3)[k], calibration.Calibration(a, model, *parts(np.zeros(3)), 0.0)
    expected = (parts(step)[2] - parts(-step)[2]) / 2e-2
    np.testing.assert_allclose(
        calibration.node_gradients(at, scores, votes)[k], expected, atol=2e-3
    )


def test_the_verdict_loss_s_gradient_matches_central_differences():
    rng = np.random.default_rng(0)
    rest = rng.standard_normal((3, 20, 4)), rng.random((20, 4)), rng.random(3), rng.random(3)
    a, steps = rng.random(3), 1e-6 * np.eye(3)
    ahead, behind = ([calibration.target_loss(a + s, *rest)[0] for s in d] for d in (steps, -steps))
    expected = (np.array(ahead) - behind) / 2e-6
    np.testing.assert_allclose(calibration.target_loss(a, *rest)[1], expected, rtol=1e-6)
