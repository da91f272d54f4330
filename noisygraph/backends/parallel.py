"""Running one function over many jobs that share data, on threads or on a Dask cluster."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

# Enough tasks to even out the load and lose little with a worker, yet few for the scheduler.
_TASKS_PER_THREAD = 16


def map_jobs(
    function: Callable[[Shared, Job], Result],
    shared: Shared,
    jobs: Iterable[Job],
    *,
    n_threads: int | None = None,
    client: Any = None,
) -> Iterator[Result]:
    """Yield `function(shared, job)` for each job, in order, as the results come.

    The first error is raised here, and the jobs that have not started are dropped.

    Parameters
    ----------
    n_threads : int, optional
        The default is one for each core that this process may use.
    client : dask.distributed.Client, optional
        Run on its workers instead. `shared` goes to each worker once, and the jobs of a worker
        that dies run again on another.

    Examples
    --------
    >>> list(map_jobs(pow, 2, [1, 2, 3]))
    [2, 4, 8]
    """
    if client is None:
        count = _usable_cores() if n_threads is None else n_threads
        return _on_threads(partial(function, shared), list(jobs), count)
    check_client(client)
    if n_threads is not None:
        raise ValueError("give n_threads or client, not both; a cluster has its own threads")
    return _on_cluster(function, shared, list(jobs), client)


def check_client(client: Any) -> Any:
    """Return `client`, which must be a Dask client."""
    if not hasattr(client, "submit") or not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    return client


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _on_threads(work: Callable[[Job], Result], jobs: list[Job], count: int) -> Iterator[Result]:
    if min(count, len(jobs)) <= 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count)
    try:
        yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


class _Sealed:
    """Hides a value from Dask, which would search lists and dictionaries for its own keys."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def itself(self) -> "_Sealed":
        return self


def _run_batch(function: Callable[[Any, Any], Any], shared: _Sealed, jobs: _Sealed) -> list[Any]:
    return [function(shared.value, job) for job in jobs.value]


def _on_cluster(
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: list[Job], client: Any
) -> Iterator[Result]:
    # Scattered data dies with its workers. A task's result does not: the scheduler keeps the task.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It is sent once, on purpose.
        held = client.submit(_Sealed(shared).itself, pure=False)
    step = len(jobs) // (_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))) + 1
    batches = [
        client.submit(
            _run_batch, function, held, _Sealed(jobs[start : start + step]), pure=False, priority=-k
        )
        for k, start in enumerate(range(0, len(jobs), step))
    ]
    try:
        for batch in batches:
            yield from batch.result()
    finally:
        client.cancel([held, *batches])
