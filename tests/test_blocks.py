"""Work in blocks: in memory, in scratch files and on Dask workers, with the same results."""

import errno
import os
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import noisygraph as ng
from noisygraph.backends import HOST, executors, get_backend, limits, memory, scratch
from noisygraph.backends.parallel import map_jobs
from noisygraph.backends.scheduler import connect
from noisygraph.data.weights import relative_weights
from noisygraph.labels import views as module
from noisygraph.labels.degrees import Degrees
from noisygraph.labels.views import fit_views

N = 900
DATA = ng.generators.block_model(N, 3, n_features=20, random_state=0)
ROWS = np.random.default_rng(0).integers(N, size=200)
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
DEGREES = Degrees.fit(DATA.graph, np.random.default_rng(0))


def make(backend, features=DATA.features, graph=DATA.graph):
    return fit_views(graph, features, DATA.labels, 3, DEGREES, backend, np.random.default_rng(0))


def gram(views, backend):
    """Principal axes may turn with the rounding, but the dot products of rows do not."""
    x = backend.to_host(views.matrix.take(ROWS))
    return x @ x.T


@pytest.fixture
def short_of_memory(monkeypatch, tmp_path):
    """Spill everything, in several blocks each way."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(
        executors.Executor, "row_blocks", lambda _, n, w: [*memory.blocks(n, 1, 250)]
    )
    monkeypatch.setattr(executors, "_COLUMN_BLOCK", 0)
    for kind in ng.backends.Backend, ng.backends.CupyBackend:
        monkeypatch.setattr(kind, "resident_bytes", lambda _: 0)


def open_scratch(folder):
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


def test_the_views_match_dense_formulas():
    views, a = make(HOST), relative_weights(DATA.graph).toarray()

    def smoother(w):
        scale = (w.sum(axis=1) + 1) ** -0.5
        return scale[:, None] * (w + np.eye(N)) * scale

    z = views.model.feature_map.apply(DATA.features, HOST)
    ends = HOST.unit_rows(z + smoother(a) @ z)
    s = smoother(a * np.maximum(ends @ ends.T, 0.01))
    walk = [z]
    for _ in range(5):
        walk.append(s @ walk[-1])
    pagerank = sum(0.1 * 0.9**t * walk[t] for t in range(5)) + 0.9**5 * walk[5]
    raw = z, a @ z / a.sum(axis=1, keepdims=True).clip(1), walk[2], pagerank
    expected = [p.apply(v, HOST) for p, v in zip(views.model.projections, raw, strict=True)]
    expected = np.column_stack([*expected, DEGREES.view(views.weights)])
    np.testing.assert_allclose(views.matrix.take(np.arange(N)), expected, atol=1e-4)


@pytest.mark.parametrize("features", [DATA.features, None], ids=["features", "structure"])
def test_spilled_views_equal_whole_ones(backend, features, request):
    whole = make(backend, features)
    request.getfixturevalue("short_of_memory")
    spilled = make(backend, features)
    assert (len(whole.matrix.blocks), len(spilled.matrix.blocks)) == (1, 4)
    assert isinstance(spilled.matrix.blocks[0], scratch.ScratchArray)
    np.testing.assert_allclose(gram(spilled, backend), gram(whole, backend), atol=0.02)
    again = whole.model.apply(DATA.graph, features, np.arange(N), DEGREES, backend)
    maps = np.random.default_rng(0).random((again.width, 2), np.float32)
    expected = backend.to_host(whole.matrix.take(ROWS)) @ maps
    np.testing.assert_allclose(again.matrix.times(ROWS, maps), expected, atol=1e-4)
    assert again.matrix.take(ROWS[:0]).shape == (0, again.width)


@linux
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_scratch_files_go_after_an_error(short_of_memory, error, tmp_path, monkeypatch):
    def fail(*_):
        assert open_scratch(tmp_path)
        assert list(tmp_path.iterdir()) == []
        raise error

    monkeypatch.setattr(module, "_neighbour_mean", fail)
    with pytest.raises(error):
        make(HOST)
    assert open_scratch(tmp_path) == []


@linux
def test_a_full_disk_is_named(short_of_memory, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b", 0))  # noqa: SIM115
    with pytest.raises(OSError, match=r"No space left.*TMPDIR") as caught:
        make(HOST)
    assert caught.value.errno == errno.ENOSPC


def test_without_a_disk_the_views_stay_in_memory_if_they_can(short_of_memory, monkeypatch):
    monkeypatch.setattr(executors, "scratch_room", lambda: 0)
    assert isinstance(make(HOST).matrix.blocks[0], np.ndarray)


def test_mapped_features_are_never_copied_whole(short_of_memory, tmp_path, monkeypatch):
    n, shape = 8000, (8000, 400)
    graph = ng.generators.block_model(n, 2, degree=2, n_features=0, random_state=0).graph
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random(shape))
    features = np.load(tmp_path / "x.npy", mmap_mode="r")
    model = fit_views(
        graph, features[:], np.arange(n) % 2, 2, None, HOST, np.random.default_rng(0)
    ).model
    tracemalloc.start()
    model.apply(graph, features, np.arange(n), None, HOST)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < features.nbytes / 4


def test_workers_share_the_views_and_make_them_again_when_one_dies(client):
    backend = get_backend("numpy", client)
    views, expected = make(backend), gram(make(HOST), HOST)
    assert len(views.matrix.blocks) > 1
    np.testing.assert_allclose(gram(views, backend), expected, atol=1e-3)
    (holder, *_), *_ = client.who_has([views.matrix.blocks[0]]).values()
    worker = psutil.Process(client.run(os.getpid, workers=[holder])[holder])
    worker.kill()
    np.testing.assert_allclose(gram(views, backend), expected, atol=1e-3)
    client.wait_for_workers(2)


def test_a_fit_a_prediction_and_an_audit_on_workers_match_the_local_ones(client):
    labels = ng.noise.flip_labels(DATA.labels, 0.2, random_state=0).labels
    given, results = (DATA.graph, DATA.features, np.where(np.arange(N) % 2, labels, -1)), []
    for place in None, client:
        model, report = (
            ng.DiffusionClassifier().fit(*given, client=place),
            ng.audit(*given, client=place),
        )
        later = model.predict_proba(*given[:2], client=place)
        results.append([model.predict_proba(), later, report.label_error, report.edge_error.data])
    for local, remote in zip(*results, strict=True):
        np.testing.assert_allclose(remote, local, atol=2e-3)
    pickle.dumps([model, report])  # Neither holds on to the cluster.


def test_the_scheduler_needs_no_noisygraph_and_its_loss_is_named(tmp_path):
    distributed = pytest.importorskip("distributed")
    script = """
import asyncio, sys, distributed
sys.modules["noisygraph"] = None
async def serve():
    async with distributed.Scheduler(host="127.0.0.1", port=0, dashboard_address="127.0.0.1:0",
                                     dashboard=False) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()
asyncio.run(serve())
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as scheduler:
        try:
            with connect(address := scheduler.stdout.readline().strip()) as client:
                with pytest.raises(ValueError, match="no workers"):
                    make(get_backend("numpy", client))

                async def start():
                    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
                    return await distributed.Worker(address, nthreads=2, dashboard=False, **local)

                worker = client.sync(start)
                views = make(get_backend("numpy", client))
                np.testing.assert_allclose(gram(views, HOST), gram(make(HOST), HOST), atol=1e-3)
                assert next(map_jobs(getattr, DATA.graph, ["n_nodes"], client=client)) == N
                client.sync(worker.close)
                scheduler.kill()
                for work in lambda: gram(views, HOST), lambda: make(get_backend("numpy", client)):
                    with pytest.raises(ConnectionError, match="scheduler is gone"):
                        work()
        finally:
            scheduler.kill()


@linux
@pytest.mark.parametrize(
    ("line", "folder", "files"),
    [
        ("0::/a/b", "a", {"memory.max": 900, "memory.current": 500, "b/memory.max": "max"}),
        ("0::/elsewhere", "", {"memory.max": 900, "memory.current": 500}),
        ("4:memory:/a", "memory/a", {"memory.limit_in_bytes": 900, "memory.usage_in_bytes": 500}),
    ],
)
def test_a_cgroup_s_free_memory_counts_its_cache(line, folder, files, tmp_path, monkeypatch):
    prefix = "total_" * ("memory" in line)
    files |= {"memory.stat": f"anon 9\n{prefix}active_file 30\n{prefix}inactive_file 70\n"}
    for name, content in files.items():
        (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(content))
    (tmp_path / "own").write_text(f"2:cpu,cpuacct:/\n{line}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    assert limits.memory_limit() == limits.memory_ceiling() == 500
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=123))
    assert limits.memory_limit() == 123


@linux
def test_a_limit_on_address_space_is_seen():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**8, before[1]))
    try:
        free = limits.memory_limit()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert free == pytest.approx(10**8, rel=0.2)


def test_a_job_is_refused_only_past_the_whole_machine_and_the_user_can_insist(monkeypatch):
    machine = SimpleNamespace(available=0, total=psutil.Process().memory_info().rss + 10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    memory.require_memory(10**7, "this job", "shrink it")
    with pytest.raises(MemoryError, match=r"shrink it, or set NOISYGRAPH_CHECK_MEMORY=0"):
        memory.require_memory(1e15, "this job", "shrink it")
    monkeypatch.setenv("NOISYGRAPH_CHECK_MEMORY", "0")
    memory.require_memory(1e15, "this job", "shrink it")


def test_workers_too_small_for_the_edges_are_refused(client, monkeypatch):
    monkeypatch.setattr(executors, "_SHARED_COPIES", 1e12)
    with pytest.raises(MemoryError, match="the smallest Dask worker can give"):
        executors.executor_of(get_backend("numpy", client)).share(DATA.graph.adjacency)
