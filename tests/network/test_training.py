import numpy as np
import pytest
from tqdm import tqdm

import noisygraph as ng
from noisygraph.backends import progress as bars
from noisygraph.estimators.network import training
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
    assert np.unique(seen[1:], axis=0).tolist() == [[uploads, 0, 0]]  # The first uploads the masks.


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


@pytest.mark.parametrize(
    ("scores", "improved", "n_epochs"),
    [([9, 8, 7, 6, 5], [15], 25), ([1, 2, 3, 4, 0, 0, 5, 0, 0], [30, 40], 45)],
    ids=["an early peak", "a later one"],
)
def test_the_score_ends_the_warm_up_and_the_training(scores, improved, n_epochs, monkeypatch):
    train, remaining, seen = training.Trainer.train, iter(scores), []
    monkeypatch.setattr(training.Trainer, "improve", lambda t, keep: seen.append(t.adam.n_steps))
    monkeypatch.setattr(
        training.Trainer, "train", lambda t, _, *rest: train(t, lambda: next(remaining), *rest)
    )
    assert (len(fit(patience=10, max_epochs=99).history_["loss"]), seen) == (n_epochs, improved)


@pytest.mark.parametrize("make", [ng.RNCGLN, ng.RNCGLN.paper])
def test_one_epoch_is_one_epoch(make):
    assert len(make(max_epochs=1).fit(DATA.graph, DATA.features, LABELS).history_["loss"]) == 1


def test_the_published_algorithm_takes_mini_batches_on_a_large_graph(monkeypatch):
    monkeypatch.setattr(training, "WHOLE_GRAPH_LIMIT", 100)
    monkeypatch.delattr(training, "WholeGraph")
    assert np.mean(fit(warm_up=4, max_epochs=6).predict() == DATA.labels) > 0.8


def test_the_published_algorithm_learns_the_majority_and_keeps_verdicts():
    votes = np.column_stack([np.where(LABELS < 0, -1, (LABELS + 1) % 3), LABELS, LABELS])
    verdict = (DATA.labels[399] + 1) % 3
    model = ng.RNCGLN.paper(**SMALL).fit(DATA.graph, DATA.features, votes, verified={399: verdict})
    assert np.mean(model.predict() == DATA.labels) > 0.8
    assert model.predict_proba()[399, verdict] == 1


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
