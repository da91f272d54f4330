"""The estimate of a model's accuracy, on predictions whose true accuracy is known."""

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.data.problem import check_problem
from noisygraph.estimators.accuracy import estimate_accuracy


@pytest.mark.parametrize("doubtful_first", [False, True])
def test_the_interval_holds_the_accuracy_of_an_overconfident_model(doubtful_first):
    held, widths = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        confidence = rng.uniform(0.6, 1, 2000)
        truth = (rng.random(2000) < 0.85 * confidence).astype(int)
        p = np.c_[1 - confidence, confidence]
        rows = np.sort(np.argsort(rng.random(2000) + 3 * doubtful_first * confidence)[:100])
        verified = dict(zip(rows, truth[rows], strict=True))
        said = check_problem(None, p, None, verified).annotations
        found = estimate_accuracy(p, said, p[rows])
        held.append(found.low <= np.delete(truth, rows).mean() <= found.high)
        widths.append(found.high - found.low)
    assert np.mean(held) >= 0.85
    assert np.mean(widths) < 0.3


def test_a_model_says_what_its_estimate_rests_on_also_once_saved(tmp_path):
    data = ng.generators.block_model(600, 3, signal=1, homophily=0.6, random_state=0)
    labels = ng.noise.flip_labels(data.labels, 0.2, random_state=0).labels
    model = ng.DiffusionClassifier().fit(data.graph, data.features, labels)
    found, right = model.estimate_accuracy(), np.mean(model.predict() == data.labels)
    assert (found.basis, found.low, found.high) == ("noise model", 0, 1)
    assert float(found) == pytest.approx(right, abs=0.05)
    assert "noise model" in str(found)
    model.save(tmp_path / "m")
    assert ng.load(tmp_path / "m").estimate_accuracy() == found


def test_verdicts_show_what_the_noise_model_cannot():
    data = ng.generators.block_model(600, 3, random_state=0)
    swapped, checked = np.array([1, 0, 2])[data.labels], dict(enumerate(data.labels[:60]))
    model = ng.DiffusionClassifier().fit(data.graph, data.features, swapped, verified=checked)
    found, right = model.estimate_accuracy(), np.mean((model.predict() == data.labels)[60:])
    assert (found.basis, found.n_verdicts) == ("verdicts", 60)
    assert found.low <= right <= found.high + 0.02
    assert "60 verdicts" in str(found)
