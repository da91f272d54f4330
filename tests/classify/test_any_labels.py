"""Whatever is said about the nodes, in any combination, the results are well formed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import noisygraph as ng


def draw_problem(seed):
    """Return small, awkward arguments for a fit."""
    rng = np.random.default_rng(seed)
    n, n_classes, n_sources = (
        rng.choice([2, 5, 30, 150]),
        rng.choice([2, 3, 9]),
        rng.choice([1, 1, 4]),
    )

    def maybe(value, chance=0.4):
        return value if rng.random() < chance else None

    def some(shape):
        share = rng.choice([0.02, 0.3, 1])
        return np.where(rng.random(shape) < share, rng.integers(n_classes, size=shape), -1)

    labels, verified = some((n, n_sources)), maybe(some(n))
    labels[:2, 0] = 0, 1
    n_named = len(np.setdiff1d(np.append(labels, -1 if verified is None else verified), -1))
    if n_classes == 2 and rng.random() < 0.3:
        labels = np.where(labels[:, 0] == 1, 1, -1)
    return {
        "graph": maybe(rng.random((n, n)) < rng.choice([0.01, 0.1, 1]), 0.8),
        "features": maybe(rng.standard_normal((n, 3)).round(rng.choice([0, 3])), 0.7),
        "labels": labels,
        "verified": verified,
        "groups": maybe(rng.integers(rng.choice([1, 2, n]), size=n)),
        "probabilities": maybe(rng.dirichlet(np.ones(n_named), n) * (np.arange(n) != 1)[:, None]),
        "made_by": maybe({0: rng.choice(["model", "rule"])} if labels.ndim > 1 else "model"),
        "sampled": rng.random() < 0.3,
        "rejected": maybe((rng.random(n) < rng.choice([0.1, 1])) & (np.arange(n) != 1)),
    }


def test_rejecting_every_label_is_refused():
    with pytest.raises(ValueError, match="every label is rejected"):
        ng.audit(None, None, [0, 1, -1], rejected=[True, True, False])


@given(st.integers(0, 10**6))
def test_a_fit_and_an_audit_give_probabilities_that_respect_the_verdicts(seed):
    problem = draw_problem(seed)
    model, report = ng.DiffusionClassifier().fit(**problem), ng.audit(**problem)
    for p in model.predict_proba(), report.probabilities:
        assert (p >= 0).all()
        np.testing.assert_allclose(p.sum(axis=1), 1)
        if (verified := problem["verified"]) is not None:
            assert (model.classes_[p.argmax(axis=1)] == verified)[verified >= 0].all()
    np.testing.assert_allclose(report.probabilities, model.predict_proba(), atol=1e-5)
    report = report.update({1: report.classes.item(0)})
    assert (report.model.predict() == report.suggested).all()
    assert 0 <= report.noise_interval[0] <= report.noise_rate <= report.noise_interval[1] <= 1
    assert len(set(report.to_review(7))) == min(
        7, (report.given_labels >= 0).sum() - report.n_reviewed
    )
    report = report.update(dict.fromkeys(report.spot_checks(20).tolist(), report.classes.item(1)))
    assert "nan" not in str(report) + report._repr_html_()
    assert 0 <= report.accuracy_interval[0] <= report.accuracy_interval[1] <= 1
    assert report.accept()[1]
    assert 0 <= report.model.estimate_accuracy().low <= report.model.estimate_accuracy().high <= 1


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_any_node_can_be_explained(seed):
    problem = draw_problem(seed)
    model = ng.DiffusionClassifier().fit(**problem)
    graph = ng.Graph(np.eye(len(model.ids_)) if problem["graph"] is None else problem["graph"])
    (found,) = model.explain([0], graph, problem["features"], same_ids=True)
    assert found.probability == pytest.approx(model.predict_proba()[0].max(), abs=1e-3)
    assert sum(part.effect for part in found.parts) == pytest.approx(found.log_odds, abs=1e-4)
