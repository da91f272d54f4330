import os
import signal
from pathlib import Path

import pytest
from dask.distributed import Client, LocalCluster

from bench import sweep
from bench.peers import LabelSpreading

NOISES = [(0.1, 0.0), (0.1, 0.4)]


class DiesOnce(LabelSpreading):
    """A user's estimator, whose first fit kills its process if that is a worker."""

    def __init__(self, random_state, flag):
        self.flag = Path(flag)

    def fit(self, *given):
        if not self.flag.exists():
            self.flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(*given)


def results(rows):
    return [{k: v for k, v in row.items() if k not in ("seconds", "peak_mb")} for row in rows]


def test_methods_share_their_noise_and_an_interrupted_sweep_resumes(tmp_path, monkeypatch):
    path, runs = (
        tmp_path / "runs.csv",
        sweep.grid(["blocks"], "pooled", NOISES, ["spreading", "audit"], 1),
    )
    first = sweep.sweep(runs, path)
    assert [row["realised_label_noise"] for row in first] == ["0.0", "0.0", "0.4", "0.4"]
    assert len({row["realised_edge_noise"] for row in first}) == 1
    assert "| blocks | 0.4 | " in sweep.table(
        first, ["graph", "label_noise"], ["method"], "accuracy"
    )

    path.write_bytes(path.read_bytes()[:-30])
    execute, repeated = sweep.execute, []
    monkeypatch.setattr(sweep, "execute", lambda f, run: repeated.append(run) or execute(f, run))
    assert results(sweep.sweep(runs, path)) == results(first)
    assert (repeated, len(path.read_text().splitlines())) == (runs[-1:], 5)


def test_another_file_is_left_alone(tmp_path):
    (path := tmp_path / "notes.csv").write_text("a,b\n1,2")
    with pytest.raises(ValueError, match="does not hold a sweep"):
        sweep.sweep([], path)
    assert path.read_text() == "a,b\n1,2"


def test_a_cluster_that_loses_a_worker_gives_the_local_results(tmp_path):
    params = f'{{"flag": "{tmp_path / "died"}"}}'
    runs = sweep.grid(["blocks"], "pooled", NOISES, [f"{__name__}:DiesOnce"], params=params)
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        remote = sweep.sweep(runs, tmp_path / "remote.csv", client=client)
    assert (tmp_path / "died").exists()
    assert results(remote) == results(sweep.sweep(runs, tmp_path / "local.csv"))
