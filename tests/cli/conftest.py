import csv
import io
from dataclasses import dataclass

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.cli import main

CLASSES = np.array(["Boots", "=Hats", "<script>alert(1)</script>"], object)
AWKWARD = ["007", "7", "NA", "Zoë", "red shoe", "sku#1", "=1+1", "<script>alert(2)</script>"]


@dataclass(frozen=True)
class Shop:
    """What is true of the files that the `shop` fixture writes."""

    truth: dict[str, str]
    changed: set[str]


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.out)))


def read_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """Work in a folder with edges.csv, labels.csv and features.csv, each in its own order."""
    monkeypatch.chdir(tmp_path)
    data = ng.generators.block_model(240, 3, homophily=0.9, n_features=6, signal=3, random_state=0)
    ids = np.array(AWKWARD + [f"p{k}" for k in range(len(AWKWARD), 240)], object)
    noisy = ng.noise.flip_labels(data.labels, 0.1, random_state=0)
    i, j, _ = data.graph.edges()
    write_rows("edges.csv", [{"From": a, "To": b} for a, b in zip(ids[i], ids[j], strict=True)])
    write_rows(
        "labels.csv", [{"id": ids[k], "category": CLASSES[noisy.labels[k]]} for k in range(240)]
    )
    rows = [dict(zip("uvwxyz", data.features[k], strict=True), id=ids[k]) for k in range(240)]
    write_rows("features.csv", rows[::-1])
    return Shop(dict(zip(ids, CLASSES[data.labels], strict=True)), set(ids[noisy.changed]))


@pytest.fixture
def run(capsys):
    """Run a command line, given without `noisygraph`, in this process."""

    def run(line, *more):
        try:
            status = main([*line.split(), *more])
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    return run
