"""What a model says of its own accuracy."""

import numpy as np
import pytest

import noisygraph as ng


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
    given = data.graph, data.features, swapped
    chosen = ng.DiffusionClassifier().fit(*given, verified=checked).estimate_accuracy()
    assert (chosen.basis, chosen.low, chosen.high) == ("noise model", 0, 1)
    model = ng.DiffusionClassifier().fit(*given, verified=checked, sampled=True)
    found, right = model.estimate_accuracy(), np.mean((model.predict() == data.labels)[60:])
    assert (found.basis, found.n_verdicts) == ("verdicts", 60)
    assert found.low <= right <= found.high + 0.02
    assert "60 verdicts" in str(found)
