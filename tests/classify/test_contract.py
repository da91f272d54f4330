"""What every estimator promises."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import noisygraph as ng
from noisygraph.backends import memory
from tests.classify.problems import accuracy, problem

DATA, LABELS = problem(share=0.5)
GIVEN = DATA.graph, DATA.features, LABELS


def words(data):
    """Return sparse counts that carry the same signal as the features, in 320 columns."""
    mixed = data.features @ np.random.default_rng(0).standard_normal((32, 320))
    return sp.csr_array(np.floor(mixed / 8).clip(0))


@pytest.mark.parametrize(
    "features", [DATA.features, words(DATA), None], ids=["dense", "words", "none"]
)
def test_a_fit_on_any_backend_learns_saves_and_predicts_on_the_cpu(
    make, features, backend, tmp_path
):
    model = make(backend=backend).fit(DATA.graph, features, LABELS)
    assert accuracy(model, DATA) > 0.8
    np.testing.assert_allclose(model.predict_proba().sum(axis=1), 1)
    model.save(tmp_path / "model")
    for again in model, ng.load(tmp_path / "model"), ng.load(tmp_path / "model", backend=backend):
        assert (again.predict_proba() == model.predict_proba()).all()
        anew = again.predict_proba(DATA.graph, features)
        np.testing.assert_allclose(anew, model.predict_proba(), atol=2e-3)


def test_a_seed_fixes_the_result_and_inputs_stay_unchanged(make):
    features, labels = DATA.features.copy(), LABELS.copy()
    first, second, other = (
        make(random_state=seed).fit(DATA.graph, features, labels).predict_proba()
        for seed in (0, 0, 1)
    )
    assert (first == second).all()
    assert (first != other).any()
    assert (features == DATA.features).all()
    assert (labels == LABELS).all()


def test_units_and_storage_do_not_matter(make):
    def predict(graph, features):
        return make().fit(graph, features, LABELS).predict()

    rescaled = DATA.features * 10.0 ** np.linspace(-8, 8, 32)
    assert np.mean(predict(DATA.graph.adjacency * 1e-9, rescaled) == predict(*GIVEN[:2])) > 0.97
    counts = words(DATA)
    assert (predict(DATA.graph, counts) == predict(DATA.graph, counts.toarray())).all()


def test_new_nodes_are_predicted_with_and_without_edges(make):
    whole, labels = problem(800, share=0.4)
    old, new, matrix = slice(400), slice(400, None), whole.graph.adjacency
    model = make().fit(matrix[old, old], whole.features[old], labels[old])
    for graph in matrix[new, new], None:
        assert np.mean(model.predict(graph, whole.features[new]) == whole.labels[new]) > 0.7
    assert model.predict(None, whole.features[:1]).shape == (1,)


def test_without_features_new_nodes_follow_their_links_and_a_strange_graph_is_refused(make):
    model = make().fit(DATA.graph.adjacency[:360, :360], None, LABELS[:360])
    assert np.mean((model.predict(DATA.graph, None) == DATA.labels)[360:]) > 0.8
    with pytest.raises(ValueError, match="does not continue the fitted one"):
        model.predict(ng.generators.block_model(400, 3, random_state=5).graph, None)


def test_a_verified_label_stands_against_all_evidence_but_not_on_a_stranger(make):
    verified = np.full(400, -1)
    verified[[3, 399]] = (DATA.labels[[3, 399]] + 1) % 3
    model = make().fit(*GIVEN, verified=verified)
    for p in model.predict_proba(), model.predict_proba(*GIVEN[:2]):
        assert p[[3, 399], verified[[3, 399]]].tolist() == [1, 1]
    assert model.predict_proba(*GIVEN[:2], same_ids=False)[3, verified[3]] < 0.5


def test_text_classes_come_back_as_given(make):
    names = np.array(["=cat", "Zoë", "007", None], object)
    labels = names[LABELS].tolist()
    labels[-3:] = "", np.nan, -1
    model = make().fit(DATA.graph, DATA.features, labels)
    assert model.classes_.tolist() == ["007", "=cat", "Zoë"]
    assert np.mean(model.predict() == names[DATA.labels]) > 0.8


def test_scikit_learn_can_clone_it(make):
    model = make(random_state=3).fit(*GIVEN)
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    assert twin.set_params(random_state=4).random_state == 4
    with pytest.raises(ValueError, match="not fitted"):
        twin.predict()


@pytest.mark.parametrize("features", [DATA.features, words(DATA).toarray(), None])
def test_a_component_with_no_label_and_no_feature_shows_no_confidence(make, features):
    graph = sp.block_diag([DATA.graph.adjacency, np.ones((4, 4)), np.zeros((2, 2))])
    padded = (
        None if features is None else np.pad(features, ((0, 6), (0, 0)), constant_values=np.nan)
    )
    model = make().fit(graph, padded, np.append(LABELS, [-1, -1, -1, -1, -1, 0]))
    np.testing.assert_allclose(model.predict_proba()[400:405], 1 / 3)
    assert np.isfinite(model.predict_proba()).all()


@pytest.mark.parametrize("features", [None, [[0.0], [0.0]], [[1.0], [2.0]]])
@pytest.mark.parametrize("weight", [0, 1])
def test_two_nodes_are_enough(make, features, weight):
    p = make().fit([[0, weight], [weight, 0]], features, ["a", "b"]).predict_proba()
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_a_job_that_cannot_fit_is_refused_with_an_estimate(make, monkeypatch):
    monkeypatch.setattr(memory, "memory_ceiling", lambda: 1e5)
    with pytest.raises(MemoryError, match=r"needs about .* GB"):
        make().fit(*GIVEN)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.where(LABELS == 0, 2, -1)}, "-1 means unlabelled"),
        ({"labels": np.array(["a", -1, "b", "a"] * 100)}, "-1 means unlabelled"),
        ({"labels": LABELS[1:]}, "labels has shape"),
        ({"labels": LABELS / 2}, "whole numbers"),
        ({"features": np.where(np.arange(400)[:, None] == 7, np.inf, 1)}, "inf in row 7"),
        ({"features": DATA.features[1:]}, "features has shape"),
        ({"verified": np.ones(400, bool)}, "node 200, which has no label"),
        ({"validation": LABELS}, "validation gives none"),
        ({"feature_names": ["a"]}, "1 names for 32"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"graph": DATA.graph, "features": DATA.features, "labels": LABELS} | change
    with pytest.raises(ValueError, match=message):
        ng.RNCGLN().fit(**arguments)


@pytest.mark.parametrize(
    "params", [{"n_heads": 5}, {"dropout": 1}, {"max_epochs": 0}, {"backend": "x"}]
)
def test_bad_settings_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        ng.RNCGLN(**params).fit(*GIVEN)


def test_ids_given_as_classes_are_refused_at_once():
    with pytest.raises(ValueError, match="3,000 classes, and the limit is 2,000"):
        ng.RNCGLN().fit(sp.eye_array(3000, k=1), None, np.arange(3000))


def test_other_features_at_prediction_are_refused():
    with pytest.raises(ValueError, match="has 3 columns, but the model was fitted on 32"):
        ng.DiffusionClassifier().fit(*GIVEN).predict(DATA.graph, DATA.features[:, :3])
