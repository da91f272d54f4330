import numpy as np
import pytest
from tqdm import tqdm

import noisygraph as ng
from noisygraph.network import training
from noisygraph.stacking import progress as bars
from tests import standin
from tests.classify.problems import problem

DATA, LABELS = problem(share=0.5)
SMALL = {"width": 16, "hidden": 16, "warm_up": 10, "max_epochs": 20, "learning_rate": 0.02}


def fit(**params):
    return ng.RNCGLN.paper(**SMALL | params).fit(DATA.graph, DATA.features, LABELS)


@pytest.mark.parametrize(("batch_size", "uploads"), [(400, 0), (None, 2), (100, 3)])
def test_a_step_moves_nothing_but_its_batch_and_never_waits(batch_size, uploads, monkeypatch):
    step, seen = training.Trainer.step, []

    def counted(self):
        standin.events.clear()
        losses = step(self)
        seen.append([standin.events[kind] for kind in ("upload", "download", "sync")])
        return losses

    monkeypatch.setattr(training.Trainer, "step", counted)
    fit(backend=standin.standin_backend(), batch_size=batch_size)
    assert np.unique(seen, axis=0).tolist() == [[uploads, 0, 0]]


@pytest.mark.parametrize("switch", ["pseudo_graph", "node_selection", "pseudo_labels"])
def test_each_self_improvement_acts_after_the_warm_up_only(switch):
    on, off = (fit(warm_up=15, **{switch: state}).history_["loss"] for state in (True, False))
    assert (on[:15] == off[:15]).all()
    assert (on[15:] != off[15:]).all()


def test_the_loss_falls_and_the_embedding_follows_the_classes():
    model = fit(warm_up=20, n_negatives=None)
    assert model.history_["loss"][-1] < model.history_["loss"][0]
    cosine, same = model.embedding_ @ model.embedding_.T, DATA.labels[:, None] == DATA.labels
    assert cosine[same].mean() > cosine[~same].mean() + 0.3


def test_validation_picks_the_epoch_and_is_never_trained_on():
    validation = np.where(LABELS < 0, DATA.labels, -1)
    model = ng.RNCGLN.paper(**SMALL).fit(DATA.graph, DATA.features, LABELS, validation)
    assert (model.history_["loss"][:10] == fit().history_["loss"][:10]).all()
    reached = np.mean((model.predict() == validation)[validation >= 0])
    assert reached == np.nanmax(model.history_["score"])


def test_the_default_stops_by_itself():
    model = ng.RNCGLN().fit(DATA.graph, DATA.features, LABELS)
    assert len(model.history_["loss"]) < model.max_epochs / 2


def test_the_network_gains_where_no_linear_model_can():
    rng = np.random.default_rng(0)
    features, graph = rng.standard_normal((1500, 4)), problem(1500)[0].graph
    truth = (features[:, 0] * features[:, 1] > 0).astype(int)
    labels = ng.noise.flip_labels(np.where(rng.random(1500) < 0.6, truth, -1), 0.1, random_state=0)
    linear, network = (
        np.mean((kind().fit(graph, features, labels.labels).predict() == truth)[labels.labels < 0])
        for kind in (ng.DiffusionClassifier, ng.RNCGLN)
    )
    assert linear < 0.65
    assert network > 0.8


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_long_fit_counts_its_epochs_off_a_terminal_only_if_asked(progress, monkeypatch, capsys):
    at_once = {"delay": 0, "mininterval": 0, "miniters": 1}
    monkeypatch.setattr(bars, "tqdm", lambda **options: tqdm(**options | at_once))
    fit(progress=progress)
    printed = capsys.readouterr()
    assert (printed.out, "20 epochs" in printed.err) == ("", bool(progress))


def test_an_interrupted_fit_leaves_the_model_as_it_was(monkeypatch):
    model = fit()
    before = model.predict_proba()

    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(training.Trainer, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(DATA.graph, None, LABELS % 2)
    assert (model.predict_proba() == before).all()
