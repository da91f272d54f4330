"""The helper threads: each part is done once, whoever calls, and no core is oversubscribed."""

import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

from noisygraph import linalg
from noisygraph.backends import limits, team
from noisygraph.backends.parallel import map_jobs

MATRIX = sp.random_array((4000, 4000), density=0.01, format="csr", dtype=np.float32, rng=0)
X = np.random.default_rng(0).random((4000, 7), np.float32)
linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads cgroups")


def product(_=None):
    return linalg.spmm(MATRIX, X).tobytes()


def n_helpers(_=None):
    product()
    return sum(thread.name == "noisygraph" for thread in threading.enumerate())


@pytest.fixture
def cores(monkeypatch):
    """A function that gives the process a fresh team, for so many cores."""

    def use(count):
        team.dismiss()
        monkeypatch.setattr(team, "usable_cores", lambda: count)

    yield use
    team.dismiss()


@pytest.mark.parametrize("count", [2, 5])
def test_the_result_is_the_same_with_any_helpers_and_from_many_threads(cores, count):
    cores(1)
    alone = product()
    assert n_helpers() == 0
    cores(count)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(product, range(400))) == {alone}
    assert n_helpers() == count - 1


def test_a_long_task_goes_in_rounds_that_cover_every_row(monkeypatch):
    whole = product()
    monkeypatch.setattr(team, "_ROUND", 10_000)
    assert product() == whole


def test_helpers_fall_asleep_and_are_woken(cores):
    cores(2)
    for _ in range(3):
        product()
        board = team._team().board
        for _ in range(10_000):
            if threading.Event().wait(0.001) or board[team._HELPERS]:
                break
        assert board[team._HELPERS]
    team.dismiss()
    assert not any(thread.name == "noisygraph" for thread in threading.enumerate())


@linux
def test_a_fork_amid_products_leaves_both_sides_working(cores):
    cores(2)
    expected, stop, seen = product(), threading.Event(), set()

    def keep_multiplying():
        while not stop.is_set():
            seen.add(product())

    (busy := threading.Thread(target=keep_multiplying)).start()
    try:
        for _ in range(5):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply_async(product).get(60) == expected
                assert pool.apply_async(n_helpers).get(60) == 1
    finally:
        stop.set()
        busy.join()
    assert seen == {expected}


def test_a_pool_s_threads_take_no_helpers(cores):
    cores(2)
    assert list(map_jobs(lambda _, job: n_helpers(), None, range(2), n_threads=2)) == [0, 0]


def test_a_dask_task_takes_no_helpers(cores):
    distributed = pytest.importorskip("distributed")
    cores(2)
    with distributed.Client(
        processes=False, dashboard_address=None, set_as_default=False
    ) as client:
        assert client.submit(n_helpers).result() == 0
    assert n_helpers() == 1


@linux
@pytest.mark.parametrize(
    ("line", "files", "variable", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, "", 3),
        ("0::/", {"cpu.max": "50000 100000"}, "", 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 200, "cpu/cpu.cfs_period_us": 100}, "", 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, "", 8),
        ("0::/", {}, "4,2", 4),
        ("0::/", {}, "many", 8),
    ],
)
def test_the_usable_cores(line, files, variable, expected, tmp_path, monkeypatch):
    for name, content in (files | {"own": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert limits.usable_cores() == expected
