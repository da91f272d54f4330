"""The loop of a review: verdicts come in, whichever rows they are on, and the report moves on."""

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.backends.blocked import Rows

DATA = ng.generators.block_model(1500, 4, signal=1.8, homophily=0.6, degree=6, random_state=0)
GIVEN, TRUTH, ROWS = (DATA.graph, DATA.features), DATA.labels, np.arange(1500)
WEAK = ng.noise.weak_model(TRUTH, DATA.features, per_class=4, random_state=0).labels
FLIPPED = ng.noise.flip_labels(TRUTH, 0.2, random_state=0).labels


def truths(rows):
    return {int(row): int(TRUTH[row]) for row in rows}


def right(report):
    return np.mean(report.suggested == TRUTH)


@pytest.fixture(scope="module", params=[WEAK, FLIPPED], ids=["a model's", "flipped"])
def first(request):
    return ng.audit(*GIVEN, request.param)


def test_an_update_is_the_audit_with_those_verdicts_and_reads_no_view(first, monkeypatch):
    before, labels = first.probabilities.copy(), first.given_labels
    whole = ng.audit(*GIVEN, labels, truths(range(60)), rejected={99: 3})
    monkeypatch.delattr(Rows, "_parts")
    stepwise = first.update(truths(range(30))).update(truths(range(30, 60)), {99: 3})
    np.testing.assert_allclose(stepwise.probabilities, whole.probabilities, atol=1e-4)
    assert stepwise.to_review(10).tolist() == whole.to_review(10).tolist()
    np.testing.assert_array_equal(first.probabilities, before)
    assert (first.n_reviewed, stepwise.n_reviewed) == (0, 61)


def test_the_report_s_model_predicts_its_suggestions_also_once_saved(first, tmp_path):
    report = first.update(truths(range(40)) | {1000: 7})
    report.model.save(tmp_path / "m")
    model = ng.load(tmp_path / "m")
    assert model.classes_.tolist() == [0, 1, 2, 3, 7]
    np.testing.assert_allclose(model.predict_proba(*GIVEN), report.probabilities, atol=1e-3)


@pytest.mark.parametrize("search", ["wrong labels", "right labels", "one class"])
def test_rows_that_were_chosen_for_their_answers_do_no_harm(first, search):
    wrong = first.given_labels != TRUTH
    found = {"wrong labels": wrong, "right labels": ~wrong, "one class": TRUTH == 0}[search]
    report = first.update(truths(ROWS[found][:50]))
    assert right(report) > right(first) - 0.01
    assert report.noise_interval[0] <= wrong.mean() <= report.noise_interval[1]


@pytest.mark.parametrize("search", ["wrong labels", "one class", "two classes"])
def test_a_search_that_made_only_most_of_the_rows_does_little_harm(first, search):
    found = {"wrong labels": first.given_labels != TRUTH, "one class": TRUTH == 0}
    rows, rng = ROWS[found.get(search, TRUTH < 2)], np.random.default_rng(0)
    lists = ([*rng.permutation(rows)[:40], *rng.permutation(ROWS)[:10]] for _ in range(5))
    assert np.mean([right(first.update(truths(some))) for some in lists]) > right(first) - 0.02


def test_a_new_class_takes_its_place_among_the_others_and_stays_as_small():
    names = np.array(["a", "c", "d", "e"])
    wrong = names[TRUTH[1] - 1]
    first = ng.audit(*GIVEN, names[FLIPPED]).update({0: names[TRUTH[0]]}, {1: wrong})
    report = first.update(dict.fromkeys(range(10, 20), "b"))
    assert report.classes.tolist() == list("abcde")
    assert np.sum(report.suggested == "b") == 10
    assert np.mean(report.suggested == first.suggested) > 0.95
    assert (report.suggested[0], report.probabilities[1, report.classes == wrong]) == (
        names[TRUTH[0]],
        0,
    )
    assert (report.given_labels == names[FLIPPED]).all()


def test_rejections_add_up_and_a_later_verdict_replaces_them(first):
    report = first.update(rejected={5: 0}).update(rejected={5: 1}).update(rejected={5: 2})
    assert report.probabilities[5].tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match="every class of a node is rejected"):
        report.update(rejected={5: 3})
    assert report.update({5: 1}).probabilities[5].tolist() == [0, 1, 0, 0]
    assert first.update({5: 1}).update(rejected={5: 1}).probabilities[5, 1] == 0


def test_among_several_sources_a_rejection_keeps_its_class():
    votes = np.column_stack(
        [ng.noise.flip_labels(TRUTH, 0.5, random_state=k).labels for k in (1, 2, 3)]
    )
    seen = ng.audit(*GIVEN, votes).given_labels
    rows = np.flatnonzero(seen != TRUTH)
    p = ng.audit(*GIVEN, votes, rejected=dict(zip(rows, seen[rows], strict=True))).probabilities
    assert p[rows, TRUTH[rows]].all()
    assert not p[rows, seen[rows]].any()


def test_one_row_at_a_time_alternates_with_the_spot_checks_that_a_later_audit_knows(first):
    report, picked = first, []
    for _ in range(8):
        picked += report.to_review(1).tolist()
        report = report.update(truths(picked[-1:]))
    assert picked[1::2] == first.to_review(8)[1::2].tolist()
    rows = first.to_review(120)
    again = ng.audit(*GIVEN, first.given_labels, truths(rows))
    assert not again.rate_is_lower_bound
    assert first.update(truths(range(120))).rate_is_lower_bound
    assert not first.update(truths(range(120)), sampled=True).rate_is_lower_bound


def test_rounds_teach_more_than_random_rows():
    leads = []
    for seed in range(6):
        labels = ng.noise.weak_model(TRUTH, DATA.features, per_class=3, random_state=seed).labels
        report = first = ng.audit(*GIVEN, labels, random_state=seed)
        for _ in range(10):
            report = report.update(truths(report.to_review(10)))
        some = np.random.default_rng(seed).permutation(ROWS)[:100]
        leads.append(right(report) - right(first.update(truths(some))))
        assert right(report) > right(first) + 0.1
    assert np.mean(leads) > 0
