"""Saved files: damage is noticed, and every released format still opens."""

import dataclasses
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.storage import archive, schema
from tests.saved import inputs

# Files in `saved` were written by released versions. Add new ones, and never rewrite these.
SAVED = Path(__file__).parent / "saved"
ROWS = np.arange(16)
GRAPH = ng.Graph.from_edges([f"n{k}" for k in ROWS], [f"n{(k + 2) % 16}" for k in ROWS], 1 + ROWS)
LABELS = [["odd", "even", "odd", None][k % 4] for k in ROWS]
FEATURES = {
    "measurements": np.sin(np.outer(ROWS + 1, [1, 2, 3])),
    "counts": (np.outer(ROWS + 1, np.arange(1, 34)) % 7 == 1) * 2.0,
    "none": None,
}


@pytest.mark.parametrize(
    "name",
    ["rncgln-measurements", "diffusion-counts", "diffusion-none", "paper-counts", "paper-none"],
)
def test_a_model_of_format_1_still_predicts_what_it_did(name):
    model = ng.load(SAVED / f"1-{name}.ng")
    again = model.predict_proba(GRAPH, FEATURES[name.partition("-")[2]])
    np.testing.assert_allclose(again, model.predict_proba(), atol=1e-3)
    assert np.ptp(again[:, 0]) > 0.05
    assert (model.classes_.tolist(), model.ids_.tolist()) == (["even", "odd"], GRAPH.ids.tolist())


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", inputs.INPUTS)
def test_a_model_of_a_later_format_still_predicts_what_it_did(name, version, tmp_path):
    model = ng.load(SAVED / f"{version}-{name}.ng")
    again = model.predict_proba(*inputs.INPUTS[name])
    np.testing.assert_allclose(again, model.predict_proba(), atol=1e-3)
    assert np.ptp(again[:, 0]) > 0.5
    model.save(tmp_path / "m")
    np.testing.assert_allclose(ng.load(tmp_path / "m").predict_proba(*inputs.INPUTS[name]), again)


def test_the_files_of_format_3_hold_every_record():
    headers = (json.dumps(archive.read_archive(path).settings) for path in SAVED.glob("3-*.ng"))
    assert set(re.findall(r'"record": "(.*?)"', "".join(headers))) == set(schema.SCHEMA)


def test_a_graph_of_format_2_still_opens():
    graph = ng.load(SAVED / "2-graph.ng")
    np.testing.assert_equal(graph.edge_table(), inputs.TYPED.edge_table())
    assert (graph.directed, graph.repeats) == (True, "sum")


def test_a_record_that_differs_from_the_schema_is_refused():
    with pytest.raises(TypeError, match="not those of the record"):
        schema.record("product")(dataclasses.make_dataclass("Product", ["name", "factors"]))
    with pytest.raises(ValueError, match="not one that noisygraph saves"):
        schema.from_tree({"record": "product", "inputs": []})


def test_a_graph_of_format_1_still_opens():
    graph = ng.load(SAVED / "1-graph.ng")
    assert (graph.adjacency != GRAPH.adjacency).nnz == 0
    assert graph.ids.tolist() == GRAPH.ids.tolist()


def test_a_model_comes_back_whole(tmp_path):
    model = ng.RNCGLN(width=8, n_blocks=0, max_epochs=3, random_state=7)
    model.fit(GRAPH, FEATURES["measurements"], LABELS, feature_names=["a", "b", "c"])
    model.save(tmp_path / "m")
    again = ng.load(tmp_path / "m")
    assert (again.get_params(), again.feature_names_) == (model.get_params(), ["a", "b", "c"])
    np.testing.assert_equal([again.embedding_, again.history_], [model.embedding_, model.history_])


@pytest.mark.parametrize("name", ["1-graph.ng", "1-diffusion-none.ng"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda b: b[:-9], "damaged or cut short"),
        (lambda b: b[:40], "damaged or cut short"),
        (lambda b: b[:-1] + bytes([b[-1] ^ 1]), "damaged or cut short"),
        (lambda b: b.replace(b'"kind"', b'"kine"'), "damaged or cut short"),
        (lambda b: b"", "not a graph or model"),
        (lambda b: b"<html>404</html>" * 4, "not a graph or model"),
    ],
)
def test_damage_is_named(name, damage, message, tmp_path):
    (tmp_path / name).write_bytes(damage((SAVED / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        ng.load(tmp_path / name)


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(archive, "FORMAT_VERSION", 99)
        GRAPH.save(tmp_path / "g")
    with pytest.raises(ValueError, match=r"format version 99.*upgrade to noisygraph 0\.\d"):
        ng.load(tmp_path / "g")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("no space left")

    (tmp_path / "g").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        GRAPH.save(tmp_path / "g")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("kind", [ng.RNCGLN, ng.DiffusionClassifier])
def test_a_subclass_opens_as_the_class_that_it_extends(kind, tmp_path):
    class Mine(kind):
        def __init__(self, seed=3):
            super().__init__(random_state=seed)
            self.seed = seed

    model = Mine().fit(GRAPH, FEATURES["measurements"], LABELS)
    model.save(tmp_path / "m")
    again = ng.load(tmp_path / "m")
    assert (type(again), again.random_state) == (kind, 3)
    assert (again.predict_proba() == model.predict_proba()).all()
