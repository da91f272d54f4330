"""Running one function over many jobs that share data, on threads or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from noisygraph.backends.limits import in_pool_thread, mark_pool_thread, usable_cores
from noisygraph.backends.scheduler import call, check_client, plain_errors, result, send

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
        The default is one for each core that this process may use, or one inside a pool's thread.
    client : dask.distributed.Client, optional
        Run on its workers instead. `shared` goes to each worker once, and the jobs of a worker
        that dies run again on another.

    Examples
    --------
    >>> list(map_jobs(pow, 2, [1, 2, 3]))
    [2, 4, 8]
    """
    if client is None:
        count = n_threads or (1 if in_pool_thread() else usable_cores())
        return _on_threads(partial(function, shared), list(jobs), count)
    check_client(client)
    if n_threads is not None:
        raise ValueError("give n_threads or client, not both; a cluster has its own threads")
    return _on_cluster(partial(function, shared), list(jobs), client)


def _on_threads(work: Callable[[Job], Result], jobs: list[Job], count: int) -> Iterator[Result]:
    if min(count, len(jobs)) <= 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count, initializer=mark_pool_thread)
    try:
        yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _on_cluster(work: Callable[[Job], Result], jobs: list[Job], client: Any) -> Iterator[Result]:
    with plain_errors(client):
        n_threads = max(1, sum(client.nthreads().values()))
    step = len(jobs) // (_TASKS_PER_THREAD * n_threads) + 1
    run_batch = send(client, partial(_run_batch, work))
    batches = [
        call(client, run_batch, send(client, jobs[start : start + step]), priority=-start)
        for start in range(0, len(jobs), step)
    ]
    try:
        for batch in batches:
            yield from result(client, batch)
    finally:
        for batch in batches:
            batch.release()


def _run_batch(work: Callable[[Job], Result], jobs: list[Job]) -> list[Result]:
    return [work(job) for job in jobs]
