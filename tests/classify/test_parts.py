"""The closed form's parts against short dense references."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import softmax

from noisygraph.auditing.selection import most_informative
from noisygraph.backends import HOST
from noisygraph.data.problem import check_problem
from noisygraph.labels import calibration, training
from noisygraph.labels.calibration import Prior
from noisygraph.labels.choice import spot_order
from noisygraph.labels.embedding import WIDTH, FeatureMap
from noisygraph.labels.experts import Constant, Linear, Spreading, score_all
from noisygraph.labels.fitting import fit_labels, people_votes
from noisygraph.labels.folds import copy_weights
from noisygraph.labels.noise import Noise
from noisygraph.labels.regression import Design
from noisygraph.linalg.lbfgs import minimise
from noisygraph.linalg.ridge import Ridge, learn_penalties
from tests.classify.problems import problem


def votes_of(labels):
    checked = check_problem(None, None, labels)
    return people_votes(checked.annotations, checked.n_classes)[0]


def fitted(graph, features, labels):
    return fit_labels(check_problem(graph, features, labels), HOST, np.random.default_rng(0))


@pytest.mark.parametrize("penalty", [0.01, 1], ids=["float64", "float32"])
def test_leverage_gives_each_row_the_prediction_of_a_fit_without_it(backend, penalty):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((60, 40), np.float32), rng.standard_normal((60, 2), np.float32)
    weights, penalties = rng.random(60), penalty * (1 + rng.random(40))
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
    """The folds share their penalties, class sizes and rough noise, which leak next to nothing."""
    data, codes = problem(300, rate=0.3, signal=1)
    fit = fitted(data.graph, data.features, codes)

    def scores(codes, folds):
        labels, rng = (
            replace(fit.ensemble.labels, codes=codes, folds=folds),
            np.random.default_rng(0),
        )
        experts = training.fit_experts(fit.context, labels, 3, False, rng)
        return score_all([e for e in experts if not isinstance(e, Constant)], fit.context, rows)

    def gains(folds):
        moved = scores(changed, folds) - scores(codes, folds)
        return (moved[:, range(10), changed[rows]] - moved[:, range(10), codes[rows]]).mean(axis=1)

    rows, changed = np.flatnonzero(fit.ensemble.labels.folds == 0)[:10], codes.copy()
    changed[rows] = (codes[rows] + 1) % 3
    assert gains(fit.ensemble.labels.folds).max() < 0.05
    assert (
        gains(np.where(codes != changed, -1, fit.ensemble.labels.folds)).max() > 0.5
    )  # as it would, if seen


def test_a_linear_expert_scores_each_fold_by_its_own_map():
    data, codes = problem(60, share=0.5)
    fit, rows = fitted(data.graph, data.features, codes), np.arange(60)
    maps = np.random.default_rng(0).standard_normal((5, fit.context.views.width + 1, 3), np.float32)
    x = np.c_[fit.context.views.matrix.take(rows), np.ones(60)]
    expected = [
        x[i] @ (maps[k] if k >= 0 else maps.mean(axis=0))
        for i, k in enumerate(fit.ensemble.labels.folds)
    ]
    np.testing.assert_allclose(
        Linear("any", maps, fit.ensemble.labels.folds).scores(fit.context, rows),
        expected,
        atol=1e-4,
    )


def test_spreading_is_personalised_pagerank_from_the_other_folds():
    ring = np.roll(np.eye(12), 1, axis=1)
    codes, step = np.array([0, 1, 0, 1, *[-1] * 8]), (ring + ring.T) / 3
    fit = fitted(sp.csr_array(ring), None, codes)
    shares = np.append(0.1 * 0.9 ** np.arange(5), 0.9**5)
    walk = sum(share * np.linalg.matrix_power(step, t) for t, share in enumerate(shares))
    mass = (walk * (fit.ensemble.labels.folds[:, None] != fit.ensemble.labels.folds)) @ (
        codes[:, None] == [0, 1]
    )
    expected = np.log(mass + 0.05 * mass.mean())
    expected -= expected.mean(axis=1, keepdims=True)
    got = Spreading("any", fit.ensemble.labels, 2).scores(
        replace(fit.context, walks={}), np.arange(12)
    )
    np.testing.assert_allclose(got, expected / (expected.std() + 1e-3), atol=1e-4)


def test_the_likelihood_is_the_product_of_the_votes():
    votes = votes_of(np.array([[0, 0], [1, 2], [2, -1], [-1, 1], [0, 1]]))
    noise = Noise.even(votes, np.array([0.2, 0.4]))
    first, second = (np.where(np.eye(3), a, (1 - a) / 2) for a in (0.8, 0.6))
    expected = [first[0] * second[0], first[1] * second[2], first[2], second[1]]
    for some in votes, votes[np.arange(4)]:
        np.testing.assert_allclose(np.exp(noise.log_likelihood(some))[:4], expected, atol=1e-5)


def test_copies_of_a_source_share_one_vote():
    first, second = np.random.default_rng(0).integers(3, size=(2, 5000))
    votes = votes_of(np.column_stack([first, first, first, second]))
    np.testing.assert_allclose(votes.matrix[[0]].data, [1 / 3, 1 / 3, 1 / 3, 1], rtol=0.01)


def test_copies_of_a_node_count_once_and_a_batch_does_not():
    units = np.array([0, 0, 0, 1, 6, 6])
    assert copy_weights(units, np.arange(1, 6)).tolist() == [0.5, 0.5, 1, 1, 1]


def test_calibration_recovers_the_coefficients_and_the_confusion():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((2, 20_000, 3), np.float32)
    truth = rng.multinomial(1, softmax(4 * scores[0].astype(float), axis=1)).argmax(axis=1)
    confusion = np.array([[0.7, 0.3, 0], [0.05, 0.9, 0.05], [0.1, 0.1, 0.8]])
    votes = votes_of(rng.multinomial(1, confusion[truth]).argmax(axis=1))
    a, hypotheses = calibration.calibrate(scores, Prior(np.ones(2), np.ones(2)), votes)
    np.testing.assert_allclose(a, [4, 0], atol=0.5)
    np.testing.assert_allclose(hypotheses.mean.table.T, confusion, atol=0.03)


def test_a_calibration_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_ROUNDS", 1)
    data, codes = problem()
    with pytest.warns(UserWarning, match="stopped short"):
        fitted(data.graph, data.features, codes)


@pytest.mark.parametrize("k", range(3))
def test_the_objective_s_gradient_matches_central_differences(k):
    rng = np.random.default_rng(0)
    scores, a = rng.standard_normal((2, 30, 3)), np.array([0.5, 1.0])
    votes = votes_of(rng.integers(-1, 3, (30, 2)))
    model = Noise.even(votes, np.array([0.2, 0.4]))

    def parts(step):
        p = softmax(np.tensordot(a + step[:2], scores, 1), axis=1)
        joint = p * np.exp(model.noisier(votes, step[2]).log_likelihood(votes).astype(float))
        return p, joint / joint.sum(axis=1, keepdims=True), np.log(joint.sum(axis=1))

    step, at = 1e-2 * np.eye(3)[k], calibration.Optimum(a, model, *parts(np.zeros(3)), 0.0)
    expected = (parts(step)[2] - parts(-step)[2]) / 2e-2
    np.testing.assert_allclose(
        calibration.node_gradients(at, scores, votes)[k], expected, atol=2e-3
    )


def test_the_verdict_loss_s_gradient_matches_central_differences():
    rng = np.random.default_rng(0)
    allowed = (rng.random((20, 4)) < 0.3) | (np.arange(4) == rng.integers(4, size=(20, 1)))
    design = Design(
        *(rng.standard_normal(shape) for shape in [(20, 4), (3, 20, 4), (20, 5)]),
        allowed,
        rng.random(20),
    )
    point, steps = rng.standard_normal(23) / 3, 1e-6 * np.eye(23)
    ahead, behind = ([design.loss(point + s)[0] for s in d] for d in (steps, -steps))
    expected = (np.array(ahead) - behind) / 2e-6
    np.testing.assert_allclose(design.loss(point)[1], expected, rtol=1e-5, atol=1e-6)


def test_each_pick_most_lowers_the_sum_of_the_variances():
    rng = np.random.default_rng(0)
    features, answered = rng.standard_normal((30, 5)), rng.standard_normal((3, 5))

    def variance(rows):
        known = np.vstack([answered, features[rows]])
        return np.trace(
            features @ np.linalg.inv(np.eye(5) / 2.5**2 + 0.15 * known.T @ known) @ features.T
        )

    picks = []
    for _ in range(6):
        picks.append(min(set(range(30)) - set(picks), key=lambda row: variance([*picks, row])))
    assert most_informative(features, answered, np.full(30, 0.3), 6).tolist() == picks


def test_the_order_of_spot_checks_is_even_and_follows_the_ids_alone():
    ids = np.arange(1000)
    texts = ids.astype(str)[::-1]
    assert texts[spot_order(texts, 3)].tolist() == list(map(str, spot_order(ids, 3)))
    drawn = np.concatenate([spot_order(ids, seed)[:100] for seed in range(200)])
    assert np.bincount(drawn, minlength=1000).std() == pytest.approx(np.sqrt(18), rel=0.15)


def test_the_minimiser_solves_an_ill_conditioned_quadratic():
    rng = np.random.default_rng(0)
    root, best = rng.standard_normal((30, 20)) * np.geomspace(1, 10, 20), rng.standard_normal(20)

    def loss(x):
        residual = root @ (x - best)
        return residual @ residual / 2, root.T @ residual

    np.testing.assert_allclose(minimise(loss, np.zeros(20), 1e-12), best, atol=1e-4)
