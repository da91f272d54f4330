"""What spot checks promise, on simulated predictions whose truth is known, and through an audit."""

import numpy as np
import pytest
from scipy.stats import beta

import noisygraph as ng
from noisygraph.auditing.acceptance import Acceptance
from noisygraph.labels.choice import drawn_rows
from noisygraph.labels.estimates import SpotChecks

N = 2000
ROWS = np.arange(N)


def simulated(rng, hidden):
    """Return the doubt in class 0, and where that class is wrong. The doubt misses some."""
    doubt = rng.beta(0.3, 2.5, N) / 2
    return doubt, rng.random(N) < doubt + hidden * (1 - doubt)


def checks_of(doubt, wrong, drawn, chosen=(), skipped=(), labelled=ROWS >= 0):
    rows = np.setdiff1d(np.union1d(drawn, chosen), skipped).astype(int)
    p, allowed = np.c_[1 - doubt, doubt], np.c_[~wrong, wrong][rows]
    held_out, p[rows] = p[rows], allowed
    strata = [nodes for nodes in (labelled, ~labelled) if nodes.any()]
    return SpotChecks(p, rows, allowed, held_out, np.isin(np.arange(len(p)), drawn), strata)


@pytest.mark.parametrize("hidden", [0, 0.05, 0.4])
@pytest.mark.parametrize("chosen", ["none", "the worst", "only errors", "skipped errors"])
def test_the_interval_holds_whatever_else_was_reviewed(chosen, hidden):
    rng, held, misses = np.random.default_rng(0), [], []
    for _ in range(100):
        (doubt, wrong), drawn = simulated(rng, hidden), rng.permutation(N)[:80]
        others = {
            "the worst": {"chosen": np.argsort(-doubt)[:400]},
            "only errors": {"chosen": ROWS[wrong][::2]},
            "skipped errors": {"skipped": drawn[wrong[drawn]][:3]},
        }.get(chosen, {})
        count = checks_of(doubt, wrong, drawn, **others).wrong_labels(np.zeros(N, int))
        held.append(count.low <= wrong.sum() <= count.high)
        misses.append((count.value - wrong.sum()) / N)
    assert np.mean(held) >= 0.87
    assert chosen == "skipped errors" or abs(np.mean(misses)) < 0.02


def test_without_a_model_the_interval_is_jeffreys():
    n, rows = 10**5, np.arange(60)
    checks = checks_of(np.full(n, 0.3), np.arange(n) < 9, rows, labelled=np.ones(n, bool))
    count = checks.wrong_labels(np.zeros(n, int))
    expected = beta.ppf([0.025, 0.975], 9.5, 51.5)
    np.testing.assert_allclose(np.array(count[1:]) / n, expected, atol=0.01)


def test_a_good_model_narrows_the_interval():
    wrong, drawn = ROWS % 3 == 0, ROWS[:60]
    blind, good = (
        checks_of(doubt, wrong, drawn).wrong_labels(np.zeros(N, int))
        for doubt in (np.full(N, 1 / 3), 0.01 + 0.98 * wrong)
    )
    assert good.high - good.low < (blind.high - blind.low) / 2


def test_what_nobody_sampled_stays_unknown_and_what_was_checked_is_exact():
    doubt, wrong = np.full(N, 0.01), ROWS % 10 == 0
    half = checks_of(doubt, wrong, ROWS[:500], labelled=ROWS < 1000).wrong_predictions()
    assert half.low < 50 < 1000 < half.high
    assert checks_of(doubt, wrong, [], ROWS).wrong_labels(np.zeros(N, int)) == (200, 200, 200)


@pytest.mark.parametrize("hidden", [0, 0.04, 0.06, 0.3])
@pytest.mark.parametrize("labelled", [ROWS >= 0, ROWS < 1200], ids=["all", "some"])
def test_accepted_labels_keep_their_promise(hidden, labelled):
    rng, kept, shares = np.random.default_rng(0), [], []
    for _ in range(60):
        doubt, wrong = simulated(rng, hidden)
        checks = checks_of(doubt, wrong, rng.permutation(N)[:300], labelled=labelled)
        accepted = Acceptance(checks).accepted(0.05)
        kept.append(wrong[accepted].sum() <= 0.05 * (accepted | checks.settled).sum())
        shares.append(accepted.mean())
    assert np.mean(kept) >= 0.88
    assert hidden or np.mean(shares) > (0.5 if labelled.all() else 0.25)


def test_the_spot_checks_that_are_said_to_be_needed_mostly_do():
    rng, done = np.random.default_rng(0), []
    for _ in range(20):
        (doubt, wrong), order = simulated(rng, 0), rng.permutation(N)
        needed = Acceptance(checks_of(doubt, wrong, order[:10])).checks_needed(0.02)
        assert 50 < needed < 800
        done.append(Acceptance(checks_of(doubt, wrong, order[: 10 + needed])).accepted(0.02).any())
    assert np.mean(done) >= 0.7
    unlucky = checks_of(np.full(N, 0.05), ROWS == 0, ROWS[:4])
    assert Acceptance(unlucky).checks_needed(0.05) is not None
    hopeless = checks_of(np.full(N, 0.4), ROWS % 2 == 0, ROWS[:100])
    assert Acceptance(hopeless).checks_needed(0.02) is None


def test_spot_checks_are_known_despite_a_skip_and_are_not_seen_in_chosen_rows():
    answered = np.isin(ROWS, [*range(3), *range(4, 20), 500, 900])
    assert drawn_rows(ROWS, answered).tolist() == [*range(20)]
    rng = np.random.default_rng(0)
    assert sum(len(drawn_rows(ROWS, rng.random(N) < 0.3)) > 0 for _ in range(300)) <= 2


DATA = ng.generators.block_model(1500, 4, signal=2, homophily=0.7, random_state=0)
TRUTH = DATA.labels
LABELS = ng.noise.flip_labels(np.where(np.arange(1500) % 4, TRUTH, -1), 0.2, random_state=0).labels


def answered(report, rows):
    return report.update({row: TRUTH[row] for row in rows})


@pytest.fixture(scope="module")
def first():
    return ng.audit(DATA.graph, DATA.features, LABELS)


def test_before_spot_checks_nothing_is_accepted_and_the_report_says_what_would_do(first, caplog):
    report = answered(first, first.label_table(100)["id"])
    assert (report.accept() == report.reviewed).all()
    assert f"About {report.checks_needed()} more spot checks would do" in caplog.text
    assert report.accuracy_interval == pytest.approx((100 / 1500, 1))
    assert set(report.cleaned_table()["status"]) == {"verified", "open"}
    with pytest.raises(ValueError, match="error is 5; give a share"):
        report.accept(5)


def test_the_cleaned_table_after_a_review(first):
    report = answered(first, first.to_review(40))
    assert report.accuracy_interval[0] < 0.8  # No unlabelled node has been checked.
    report = answered(report, report.spot_checks(400))
    assert len(report._checks.strata) == 1  # The others have caught up with the labelled nodes.
    open_row = report.label_table()["id"][0]
    report = report.update(rejected={open_row: True})
    table, accepted, right = report.cleaned_table(), report.accept(), report.suggested == TRUTH
    assert (table["first_label"] == LABELS).all()
    assert (table["cleaned_label"] == report.suggested).all()
    assert ((table["status"] != "open") == accepted).all()
    assert (np.sum(table["status"] == "verified"), table["status"][open_row]) == (440, "open")
    assert min(accepted.mean(), accepted[LABELS < 0].mean()) > 0.7
    assert right[accepted].mean() >= 0.95
    assert report.accuracy_interval[1] - report.accuracy_interval[0] < 0.06


def test_a_later_fit_knows_the_spot_checks_and_gives_the_audit_s_estimate(first, tmp_path):
    verdicts = {row: TRUTH[row] for row in first.spot_checks(120)}
    report = ng.audit(DATA.graph, DATA.features, LABELS, verdicts)
    model = ng.DiffusionClassifier().fit(DATA.graph, DATA.features, LABELS, verified=verdicts)
    found = model.estimate_accuracy()
    assert (found.basis, found.n_verdicts, report.n_spot_checks) == ("verdicts", 120, 120)
    overall = (120 + 1380 * np.array([found.low, found.high])) / 1500
    np.testing.assert_allclose(overall, report.accuracy_interval)
    model.save(tmp_path / "m")
    assert ng.load(tmp_path / "m").estimate_accuracy() == found


def test_rejections_of_the_worst_rows_do_not_inflate_the_rate(first):
    wrong, worst = (LABELS != TRUTH) & (LABELS >= 0), first.label_table(200)["id"]
    report = first.update(rejected=dict.fromkeys(worst[wrong[worst]].tolist(), True))
    assert report.noise_interval[0] <= wrong.sum() / report.n_labels <= report.noise_interval[1]
    assert report.noise_rate == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("made_by", [None, "model"])
def test_unchecked_clean_labels_get_no_floor_and_no_headline_of_zero(made_by):
    report = ng.audit(DATA.graph, DATA.features, TRUTH, made_by=made_by)
    assert report.noise_interval == (0, 1)
    assert "not known before spot checks" in str(report)
    assert "least 0.0%" not in str(report) + report._repr_html_()


def test_the_share_of_spurious_edges_rises_with_the_junk():
    data = ng.generators.block_model(800, 4, homophily=0.95, random_state=0)
    for added in 0.25, 1, 3, 9:
        graph = ng.noise.add_edges(data.graph, added, random_state=0).graph
        share = ng.audit(graph, data.features, data.labels).edge_error.data.mean()
        assert share == pytest.approx(added / (1 + added), abs=0.12)
