"""Mistakes as users have them: from models, crowds, rules and batches; and verdicts on them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from sklearn.neighbors import kneighbors_graph

import noisygraph as ng
from noisygraph.backends import HOST
from noisygraph.data.problem import check_problem
from noisygraph.labels.fitting import fit_labels
from tests.classify.problems import problem

DATA = ng.generators.block_model(1200, 4, signal=2.5, homophily=0.75, random_state=0)
GIVEN, TRUTH, ROWS = (DATA.graph, DATA.features), DATA.labels, np.arange(1200)
WEAK = ng.noise.weak_model(TRUTH, DATA.features, per_class=4, random_state=0)


def fit(*given, backend="numpy", **options):
    return ng.DiffusionClassifier(backend).fit(*given, **options)


def right(model, truth=TRUTH):
    return np.mean(model.predict() == truth)


def verdicts(rows, truth=TRUTH):
    return np.where(np.isin(np.arange(len(truth)), rows), truth, -1)


def flipped(rate, seed, share=1.0):
    known = np.random.default_rng(seed).random(1200) < share
    return ng.noise.flip_labels(np.where(known, TRUTH, -1), rate, random_state=seed).labels


def test_a_weak_model_s_mistakes_are_found_and_corrected(backend):
    assert WEAK.changed.mean() > 0.25
    report = ng.audit(*GIVEN, WEAK.labels, made_by="model", backend=backend)
    assert np.mean(report.suggested == TRUTH) > 0.9
    assert average_precision_score(WEAK.changed, report.label_error) > 0.9
    assert report.noise_interval[0] < WEAK.changed.mean() < 2 * report.noise_rate
    assert "made_by" not in str(report)


def test_untold_a_model_s_labels_stand_but_are_ranked_and_the_option_is_named():
    report = ng.audit(*GIVEN, WEAK.labels)
    assert np.mean(report.suggested == WEAK.labels) > 0.99
    assert average_precision_score(WEAK.changed, report.label_error) > 0.85
    assert 'made_by="model"' in str(report)
    assert "made_by" not in str(ng.audit(*GIVEN, flipped(0.3, 0)))


def test_clean_labels_that_follow_the_features_stand():
    assert right(fit(*GIVEN, WEAK.labels), WEAK.labels) > 0.99


def test_a_model_s_labels_stand_where_the_features_and_the_graph_say_nothing():
    blind = np.random.default_rng(0).standard_normal((1200, 20))
    junk = ng.Graph(DATA.graph.adjacency[ROWS[::-1]][:, ROWS[::-1]])
    assert right(fit(junk, blind, TRUTH, made_by="model")) > 0.99


def test_probabilities_in_another_order_are_refused():
    names, p = np.array(["tea", "toys", "tools", "wine"]), 0.1 + 0.6 * np.eye(4)[flipped(0.1, 1)]
    with pytest.raises(ValueError, match=r"far better as \['tea', 'toys', 'tools', 'wine'\]"):
        fit(*GIVEN, names[flipped(0.2, 0)], probabilities=p)


def test_a_class_that_only_the_model_knows_survives():
    few, p = (
        np.where((TRUTH != 1) & (ROWS % 5 == 0), TRUTH, -1),
        0.05 + 0.8 * np.eye(4)[flipped(0.1, 1)],
    )
    assert right(fit(*GIVEN, few, probabilities=p)) > 0.95


def test_probabilities_serve_alone_and_beside_labels():
    assert right(fit(*GIVEN, None, probabilities=WEAK.probabilities)) > 0.9
    alone = fit(None, DATA.features, None, probabilities=WEAK.probabilities)
    assert abs(alone.predict_proba() - WEAK.probabilities).mean() < 0.02
    slips = 0.1 + 0.6 * np.eye(4)[flipped(0.3, 0)]
    assert right(fit(*GIVEN, None, probabilities=slips)) > 0.95
    timid = ng.audit(*GIVEN, None, probabilities=0.1 + 0.6 * np.eye(4)[TRUTH])
    assert timid.noise_interval[0] == 0

    blind, few = np.random.default_rng(0).standard_normal((1200, 3)), flipped(0.2, 0, share=0.2)
    good = 0.1 + 0.6 * np.eye(4)[flipped(0.1, 1)]
    assert right(fit(None, blind, few, probabilities=good)) > 0.85
    useless = fit(*GIVEN, few, probabilities=good[::-1])
    assert right(useless) > right(fit(*GIVEN, few)) - 0.01


@pytest.mark.parametrize("n_classes", [2, 5])
def test_labels_are_not_overruled_where_classes_overlap_unevenly(n_classes):
    sizes = np.arange(1.0, n_classes + 1)
    data, labels = problem(3000, n_classes, rate=0, signal=0.7, homophily=0.3, proportions=sizes)
    features = data.features * (1 + data.labels[:, None] / 2)
    assert right(fit(data.graph, features, labels), labels) > 0.98


@pytest.mark.parametrize("seed", range(6))
def test_features_that_say_nothing_give_no_confidence_and_no_errors(seed):
    rng = np.random.default_rng(seed)
    labels = np.where(ROWS[:300] < 150, rng.integers(2, size=300), -1)
    model = fit(None, rng.standard_normal((300, 20)), labels)
    assert model.predict_proba()[150:].max(axis=1).mean() < 0.65
    assert (model.predict() == labels)[:150].all()


def test_edges_that_only_restate_the_features_overrule_few_of_a_good_model_s_labels():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3000, 20))
    slopes = rng.standard_normal((20, 4))
    truth, given = ((x @ w).argmax(axis=1) for w in (slopes, rng.normal(slopes, 0.1)))
    model = fit(kneighbors_graph(x, 10), x, given, made_by="model")
    assert right(model, truth) > np.mean(given == truth) - 0.025


@pytest.mark.parametrize("n_nodes", [300, 800, 4000])
@pytest.mark.parametrize("n_grades", [3, 5])
@pytest.mark.parametrize("bend", [np.positive, np.tanh])
def test_clean_grades_on_one_scale_stand(n_nodes, n_grades, bend):
    rng = np.random.default_rng(n_nodes)
    x = rng.standard_normal((n_nodes, 10))
    measure = bend(1.5 * x[:, 0]) + 0.6 * rng.standard_normal(n_nodes)
    grades = np.argsort(np.argsort(measure)) * n_grades // n_nodes
    assert right(fit(None, x, grades), grades) > 0.97


def test_a_fairly_good_model_s_mistakes_are_corrected_too():
    noisy = ng.noise.weak_model(TRUTH, DATA.features, per_class=15, random_state=0)
    assert 0.1 < noisy.changed.mean() < 0.2
    assert right(fit(*GIVEN, noisy.labels, made_by="model")) > 0.95


def merged():
    """Labels that call class 1 class 0, which nothing in the data can reveal."""
    return np.where(TRUTH == 1, 0, TRUTH)


def test_without_verdicts_there_is_no_all_clear():
    report = ng.audit(*GIVEN, merged())
    assert report.noise_interval[0] < 0.01 < 0.25 < report.noise_interval[1]
    assert report.rate_is_lower_bound
    assert "not known before spot checks" in str(report)
    assert "to_review" in str(report)


def test_verdicts_on_the_rows_to_review_reveal_a_hidden_class(backend):
    rows = ng.audit(*GIVEN, merged()).to_review(60)
    assert right(fit(*GIVEN, merged(), verified=verdicts(rows), backend=backend)) > 0.95
    report = ng.audit(*GIVEN, merged(), verified=verdicts(rows))
    low, high = report.noise_interval
    assert 0.05 < low < 0.25 < high < 0.5
    assert not report.rate_is_lower_bound
    assert report.source_table()["accuracy"][0] == pytest.approx(0.75, abs=0.06)
    later = report.to_review(2000)
    assert sorted([*rows, *later]) == ROWS.tolist()


def test_verdicts_teach_which_mistakes_a_source_makes():
    blind, swapped = np.random.default_rng(0).standard_normal((1200, 3)), np.array([1, 0, 2, 3])
    assert right(fit(None, blind, swapped[TRUTH], verified=verdicts(ROWS[:40]))) > 0.95


@pytest.mark.parametrize("worst_first", [False, True])
@pytest.mark.parametrize("kind", ["flipped", "weak", "clean"])
def test_verdicts_never_clearly_harm(kind, worst_first):
    data = ng.generators.block_model(1200, 4, signal=1.8, homophily=0.55, degree=6, random_state=1)
    given, truth = (data.graph, data.features), data.labels
    labels = {
        "flipped": ng.noise.flip_labels(truth, 0.15, random_state=0).labels,
        "weak": ng.noise.weak_model(truth, data.features, random_state=0).labels,
        "clean": truth,
    }[kind]
    rows = ng.audit(*given, labels).label_table(60)["id"] if worst_first else ROWS[:60]
    verified = verdicts(rows, truth)
    both, labels_alone, verdicts_alone = (
        right(fit(*given, a, verified=b), truth)
        for a, b in ((labels, verified), (labels, None), (None, verified))
    )
    assert both > labels_alone - 0.01
    # The worst rows say little about the others, so there the labels keep more of their say.
    assert both > verdicts_alone - (0.1 if worst_first else 0.025)


def test_labels_marked_right_say_nothing_of_the_others():
    labels = flipped(0.3, 0)
    marked = (labels == TRUTH) & (ROWS < 400)
    report = ng.audit(*GIVEN, labels, verified=marked)
    assert report.noise_rate == pytest.approx(0.3, abs=0.03)
    assert np.mean(report.suggested == TRUTH) > 0.95


@pytest.mark.parametrize("options", [{"verified": {5: 2}}, {"rejected": ROWS == 5}])
def test_a_single_verdict_counts(options):
    report = ng.audit(*GIVEN, np.where(ROWS == 5, 3, TRUTH), **options)
    assert report.suggested[5] != 3
    assert report.noise_interval[0] >= 1 / 1200
    assert (report.n_reviewed, report.given_labels[5]) == (1, 3)
    assert 5 not in report.to_review(1200)
    assert np.mean(report.suggested == TRUTH) > 0.99


def test_each_worker_gets_an_accuracy_and_the_good_one_outvotes_the_careless():
    votes = np.column_stack([flipped(rate, k, 0.7) for k, rate in enumerate([0.1, 0.65, 0.7])])
    features = DATA.features[:, :6]
    table = ng.audit(None, features, votes).source_table()
    np.testing.assert_allclose(table["accuracy"], [0.9, 0.35, 0.3], atol=0.08)
    assert table["n_labels"].tolist() == (votes >= 0).sum(axis=0).tolist()
    assert right(fit(None, features, votes)) > 0.78


def test_a_worker_checks_a_model_that_labelled_everything():
    votes = np.column_stack([merged(), flipped(0.15, 0, share=0.2)])
    assert right(fit(*GIVEN, votes, made_by={0: "model"})) > 0.9


def test_a_few_labels_from_a_worker_do_not_hide_a_large_source_s_random_mistakes():
    assert (
        right(fit(*GIVEN, np.column_stack([flipped(0.3, 0), flipped(0.3, 1, share=0.03)]))) > 0.97
    )


def test_rules_that_abstain_are_combined():
    rng = np.random.default_rng(0)
    rules = [
        np.where(rng.random(1200) < np.where(c == TRUTH, recall, slip), c, -1)
        for c in range(4)
        for recall, slip in ((0.3, 0.01), (0.5, 0.05))
    ]
    votes = np.column_stack([*rules, np.where(rng.random(1200) < 0.6, 0, -1)])
    report = ng.audit(None, DATA.features, votes, made_by="rule")
    assert np.mean(report.suggested == TRUTH) > 0.83
    accuracy = report.source_table()["accuracy"]
    assert accuracy[-1] < 0.4 < 0.5 < accuracy[:-1].min()


def test_wrong_batches_are_found_and_sound_ones_left_alone(backend):
    noisy = ng.noise.wrong_batches(TRUTH, DATA.graph, 40, 5, random_state=0)
    report = ng.audit(*GIVEN, noisy.labels, groups=noisy.groups, backend=backend)
    assert set(report.group_table()["group"][:5]) == set(noisy.groups[noisy.changed])
    assert average_precision_score(noisy.changed, report.label_error) > 0.95
    assert right(fit(*GIVEN, TRUTH, groups=noisy.groups)) > 0.99


@pytest.mark.parametrize("groups", [TRUTH, np.zeros(1200, int), ROWS % 2])
def test_groups_that_leave_nothing_to_compare_do_no_harm(groups):
    assert right(fit(*GIVEN, TRUTH, groups=groups)) > 0.99


def test_positives_alone_rank_and_count_the_hidden_ones(backend):
    known = (TRUTH == 0) & (ROWS < 500)
    p = fit(*GIVEN, np.where(known, 1, -1), backend=backend).predict_proba()[:, 1]
    assert average_precision_score(TRUTH[~known] == 0, p[~known]) > 0.9
    assert 0.5 < p[~known].sum() / np.sum(TRUTH[~known] == 0) < 1.1
    assert p[known].min() > 0.9


@pytest.mark.parametrize(("copies", "jitter"), [(2, 0), (4, 0.05)])
def test_copies_do_not_vouch_for_each_other(copies, jitter):
    data, labels = problem(400, 4, homophily=0.7)
    rows = np.tile(np.arange(400), copies)
    features = data.features[rows]
    features += jitter * np.random.default_rng(0).standard_normal(features.shape)
    linked = data.graph.adjacency[rows][:, rows] + (rows[:, None] == rows)
    assert ng.audit(linked, features, labels[rows]).noise_rate == pytest.approx(0.2, abs=0.05)


def test_a_rare_class_survives_noise_and_shows_that_the_graph_helps():
    data, labels = problem(3000, 2, signal=3, homophily=0.95, proportions=[99, 1])
    assert fit(data.graph, data.features, labels).predict()[data.labels == 1].mean() > 0.6
    data, labels = problem(3000, 2, rate=0, signal=1, homophily=0.95, proportions=[97, 3])
    assert ng.audit(data.graph, data.features, labels).graph_helps


def test_a_rare_class_is_found_on_nearly_every_graph_and_never_erased():
    scores = []
    for seed in range(60):
        options = {"signal": 3, "homophily": 0.95, "proportions": [99, 1], "random_state": seed}
        data = ng.generators.block_model(3000, 2, **options)
        labels = ng.noise.flip_labels(data.labels, 0.2, random_state=seed).labels
        found = fit(data.graph, data.features, labels).predict() == 1
        assert found[data.labels == 1].mean() > 0.3
        scores.append(2 * found[data.labels == 1].sum() / (found.sum() + data.labels.sum()))
    assert np.mean(scores) > 0.89


@pytest.mark.parametrize("made_by", [None, "rule"])
@pytest.mark.parametrize("seed", range(3))
def test_sources_that_each_name_one_class_and_never_err_stand(seed, made_by):
    rng, sources = np.random.default_rng(seed), [(1, 0.4), (1, 0.05), (0, 0.15), (0, 0.01)]
    truth = rng.integers(2, size=800)
    table = np.column_stack(
        [np.where((truth == c) & (rng.random(800) < p), c, -1) for c, p in sources]
    )
    assert (fit(None, None, table, made_by=made_by).predict() == truth)[
        table.max(axis=1) >= 0
    ].all()


def test_workers_with_one_label_each_are_one_crowd():
    table = pd.DataFrame({"id": ROWS, "source": ROWS, "label": flipped(0.2, 0)})
    assert right(fit(*GIVEN, table)) > 0.97


@pytest.mark.parametrize("others", ["lazy", "copied"])
def test_two_useless_workers_do_not_outvote_a_good_one(others):
    rng = np.random.default_rng(0)
    lazy = np.where(rng.random((1200, 2)) < 0.9, 0, rng.integers(4, size=(1200, 2)))
    useless = lazy if others == "lazy" else np.tile(rng.integers(4, size=(1200, 1)), 2)
    assert right(fit(*GIVEN, np.column_stack([flipped(0.2, 0), useless]))) > 0.95


def test_a_few_positives_that_nothing_predicts_condemn_nobody():
    known = np.random.default_rng(0).permutation(ROWS) < 15
    report = ng.audit(*GIVEN, np.where(known, 1, -1))
    assert (report.suggested == known).all()
    assert report.probabilities[~known, 1].sum() < 150
    assert "is an upper bound" in str(report)


def test_one_label_a_class_is_enough():
    data, _ = problem(600, 2, signal=4, homophily=0.95)
    labels = verdicts([data.labels.argmin(), data.labels.argmax()], data.labels)
    assert right(fit(data.graph, data.features, labels), data.labels) > 0.9


def test_a_few_labels_in_a_later_graph_do_not_mislead_it():
    data, labels = problem(1000, 4, rate=0, signal=1.5, homophily=0.6)
    model = fit(ng.Graph(data.graph, ids=[f"a{k}" for k in range(1000)]), data.features, labels)
    later = ng.Graph(data.graph, ids=[f"{'ab'[k > 1]}{k}" for k in range(1000)])
    assert np.mean(model.predict(later, data.features) == data.labels) > 0.8


def test_every_part_of_the_model_is_saved_and_applied_to_a_later_graph(tmp_path):
    votes = np.column_stack([WEAK.labels, flipped(0.2, 0, share=0.01)])
    options = {"verified": verdicts(ROWS[:30]), "groups": ROWS // 40, "rejected": ROWS == 99}
    options["made_by"] = {0: "model"}
    model = fit(*GIVEN, votes, probabilities=WEAK.probabilities, **options)
    model.save(tmp_path / "model")
    again = ng.load(tmp_path / "model").predict_proba(*GIVEN)
    np.testing.assert_allclose(again, model.predict_proba(), atol=2e-3)
    assert np.mean(model.predict(None, DATA.features[::-1]) == TRUTH[::-1]) > 0.6


def test_noise_that_was_drawn_with_seed_0_is_not_what_the_fit_samples():
    data, rows = problem(600, 2, rate=0)[0], np.tile(np.arange(600), 3)
    changed = np.random.default_rng(0).random(len(rows)) < 0.2
    given = np.zeros((len(rows),) * 2), data.features[rows], data.labels[rows] ^ changed
    fitted = fit_labels(check_problem(*given), HOST, np.random.default_rng(0))
    assert changed[fitted.ensemble.rows].mean() == pytest.approx(0.2, abs=0.07)
