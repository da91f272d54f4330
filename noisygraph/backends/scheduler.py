"""Talking to a Dask scheduler.

Inputs travel inside the task graph, so Dask can make again whatever a worker loses. They travel as
bytes, and every task is a function of the standard library, so the scheduler needs no noisygraph.
"""

import logging
import operator
import pickle
import pkgutil
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from noisygraph.version import __version__

_CONNECT_SECONDS = 10


@contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """Yield the command's client of the scheduler at `address`, or None if that is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask; install noisygraph with the extra dask") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It would repeat each error.
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        yield client


def check_client(client: Any) -> Any:
    """Return `client`, which must be a Dask client whose workers have this version."""
    if not hasattr(client, "submit") or not hasattr(client, "nthreads"):
        raise TypeError(f"client must be a dask.distributed.Client, not {client!r}")
    with plain_errors(client):
        versions = client.run(pkgutil.resolve_name, "noisygraph:__version__", on_error="return")
    for worker, version in versions.items():
        if version != __version__:
            has = f"noisygraph {version}" if isinstance(version, str) else f"none ({version})"
            raise ImportError(
                f"every Dask worker needs noisygraph {__version__}, and {worker} has {has}"
            )
    return client


@contextmanager
def plain_errors(client: Any) -> Iterator[None]:
    """Name the cause if the cluster fails inside the block."""
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise ChildProcessError(
            f"one task killed {error.allowed_failures + 1} Dask workers, the last at "
            f"{error.last_worker.address}; most often they need more memory"
        ) from None
    except Exception:
        if client.status == "running":
            raise
        raise ConnectionError("the Dask scheduler is gone; connect a new client") from None


def send(client: Any, value: Any) -> Any:
    """Return a future of `value`."""
    import cloudpickle  # type: ignore[import-untyped]

    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, 5, buffers.append)
    arrays: Any = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    with plain_errors(client), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if arrays and not client.scheduler.address.startswith("inproc:"):
            # A worker never spills its copy of a task, so the task takes the arrays out of it.
            arrays = client.submit(deque.pop, deque([arrays]), pure=False)
        return client.submit(pickle.loads, pickled, buffers=arrays, pure=False)


def call(client: Any, function: Any, *arguments: Any, priority: int = 0) -> Any:
    """Return the future of a call. The function is a future; arguments are too, or plain data."""
    with plain_errors(client):
        return client.submit(operator.call, function, *arguments, pure=False, priority=priority)


def result(client: Any, future: Any) -> Any:
    """Wait for a future, and return its value."""
    with plain_errors(client):
        return future.result()
