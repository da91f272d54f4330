"""Jobs on threads and on a real Dask cluster of separate processes."""

import os
import threading

import numpy as np
import pytest

import noisygraph as ng
from noisygraph.backends import scheduler
from noisygraph.backends.parallel import map_jobs
from noisygraph.cluster import many
from tests.cluster.toys import assert_same, planted


def test_threads_run_at_once_and_keep_the_order():
    def meet(barrier, job):
        barrier.wait(30)
        return job

    assert list(map_jobs(meet, threading.Barrier(3), range(9), n_threads=3)) == list(range(9))


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_an_error_reaches_the_caller(where, request):
    place = (
        {"n_threads": 2} if where == "threads" else {"client": request.getfixturevalue("client")}
    )
    assert list(map_jobs(divmod, 7, [], **place)) == []
    with pytest.raises(ZeroDivisionError):
        list(map_jobs(divmod, 7, [1, 0, 2], **place))


def test_shared_data_reaches_each_worker_once(client):
    def identify(shared, job):
        return os.getpid(), shared.setdefault("mark", os.urandom(8) + bytes([job])), job

    seen = list(map_jobs(identify, {}, range(200), client=client))
    assert [job for *_, job in seen] == list(range(200))
    assert os.getpid() not in {pid for pid, *_ in seen}
    assert len({(pid, mark) for pid, mark, _ in seen}) == len({pid for pid, *_ in seen})
    with pytest.raises(ValueError, match="not both"):
        map_jobs(identify, {}, [], client=client, n_threads=2)


def test_a_graph_is_mapped_only_if_the_workers_find_it_at_its_path(client, tmp_path, monkeypatch):
    data, path, parcels = planted(), tmp_path / "graph", []
    data.graph.save(path)
    mapped, local = ng.load(path), ng.local_clusters(data.graph, range(6), data.classes)

    def spy(function, shared, *args, **options):
        parcels.append(shared.graph)
        return map_jobs(function, shared, *args, **options)

    monkeypatch.setattr(many, "map_jobs", spy)
    for change in (lambda: None, lambda: planted(600).graph.save(path), path.unlink):
        change()
        remote = ng.local_clusters(mapped, range(6), data.classes, client=client)
        for pair in zip(remote, local, strict=True):
            assert_same(*pair)
    assert parcels == [mapped.path, mapped, mapped]


def test_results_survive_a_worker_killed_mid_run(client, tmp_path):
    data, here, marker = planted(), os.getpid(), tmp_path / "killed"
    classes, calls = data.classes, []

    def labels(nodes):
        calls.append(None)
        if os.getpid() != here and len(calls) == 10:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return classes[nodes]

    remote = ng.local_clusters(data.graph, np.arange(40), labels, client=client)
    assert marker.exists()
    for pair in zip(remote, ng.local_clusters(data.graph, np.arange(40), classes), strict=True):
        assert_same(*pair)


def test_a_task_that_keeps_killing_workers_is_named(client):
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 1))
    with pytest.raises(ChildProcessError, match=r"one task killed 2 Dask workers.*memory"):
        list(map_jobs(lambda _, job: os._exit(1), None, [0], client=client))
    client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 3))
    client.wait_for_workers(2)


def test_a_worker_with_another_version_is_refused(client, monkeypatch):
    monkeypatch.setattr(scheduler, "__version__", "9.9")
    with pytest.raises(ImportError, match=rf"needs noisygraph 9.9, .* has .* {ng.__version__}"):
        ng.audit(planted().graph, None, planted().classes, client=client)
