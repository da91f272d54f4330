"""Running one function over many jobs that share data, on threads or on a Dask cluster."""

import io
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from noisygraph.backends.limits import in_pool_thread, mark_pool_thread, usable_cores

Shared = TypeVar("Shared")
Job = TypeVar("Job")
Result = TypeVar("Result")

# Enough tasks to even out the load and lose little with a worker, yet few for the scheduler.
_TASKS_PER_THREAD = 16
_CONNECT_SECONDS = 10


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
    return _on_cluster(function, shared, list(jobs), client)


def check_client(client: Any) -> Any:
    """Return `client`, which must be a Dask client."""
    if not hasattr(client, "submit") or not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    return client


def _on_threads(work: Callable[[Job], Result], jobs: list[Job], count: int) -> Iterator[Result]:
    if min(count, len(jobs)) <= 1:
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(count, initializer=mark_pool_thread)
    try:
        yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def submit(client: Any, function: Callable[..., Any], *arguments: Any, priority: int = 0) -> Any:
    """Return the future of `function(*arguments)`. Futures inside `arguments` arrive as values.

    The scheduler opens every task, and so would have to import the function. It gets the call as
    plain bytes instead. It keeps them, and so can run the task again if its worker dies.
    """
    import cloudpickle  # type: ignore[import-untyped]
    from distributed import Future

    inputs: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, Future):
                return None
            inputs.append(value)
            return len(inputs) - 1

    # Being local, this function is sent as code, and needs only the standard library.
    def call(pickled, *values):  # type: ignore[no-untyped-def]
        class Unpickler(pickle.Unpickler):
            persistent_load = staticmethod(values.__getitem__)

        function, arguments = Unpickler(io.BytesIO(pickled)).load()
        return function(*arguments)

    Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump((function, arguments))
    key = f"{getattr(function, '__name__', 'job').strip('_')}-{uuid.uuid4().hex}"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # It is sent once, on purpose.
        return client.submit(call, buffer.getvalue(), *inputs, key=key, priority=priority)


@contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or None if that is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask; install noisygraph with the extra dask") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client


def _itself(value: Shared) -> Shared:
    return value


def _run_batch(function: Callable[[Any, Any], Any], shared: Any, jobs: list[Any]) -> list[Any]:
    return [function(shared, job) for job in jobs]


def _on_cluster(
    function: Callable[[Shared, Job], Result], shared: Shared, jobs: list[Job], client: Any
) -> Iterator[Result]:
    held = submit(client, _itself, shared)
    step = len(jobs) // (_TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))) + 1
    batches = [
        submit(client, _run_batch, function, held, jobs[start : start + step], priority=-k)
        for k, start in enumerate(range(0, len(jobs), step))
    ]
    try:
        for batch in batches:
            yield from batch.result()
    finally:
        client.cancel([held, *batches])
