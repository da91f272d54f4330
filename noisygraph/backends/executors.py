"""Where the blocks of a large matrix lie and are worked on: in this process, or on Dask workers.

A task is a function `task(backend, *arguments)`. A block is whatever `send`, `share`, `keep` or
`part` returned. Among a task's arguments, alone or in a list, it arrives as its value.
Tasks leave their arguments unchanged and draw no random numbers, so any of them can run again.
"""

from __future__ import annotations

import copy
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Array, Backend
from noisygraph.backends.limits import memory_limit
from noisygraph.backends.memory import blocks, gigabytes
from noisygraph.backends.parallel import submit
from noisygraph.backends.scratch import ScratchArray, ScratchFile, scratch_room

Block: TypeAlias = Any
Task: TypeAlias = Callable[..., Any]
Jobs: TypeAlias = Iterable[tuple[Any, ...]]

_LINE = 16  # float32 numbers in a cache line; a sparse product fetches no fewer from a row
_WIDEST = 192  # columns; a wider row of the product no longer stays in the nearest cache
_COLUMN_BLOCK = 2**25  # numbers; wider blocks are hardly faster
# The share of the free memory for one block of columns. Propagating it takes five of that size.
_COLUMN_SHARE = 1 / 16
_WORKER_SHARE = 1 / 40  # the same for each thread of a worker, which also stores and sends blocks
_SHARED_COPIES = 5  # of the edges: two operators, one in transit, and room for the blocks
_JOBS_A_THREAD = 2  # one that runs, and one whose inputs are on their way
_MOST_REPAIRS = 6
_LOST = "cancelled", "lost"


def executor_of(backend: Backend) -> Executor:
    """Return the executor that `backend` asks for."""
    return Executor(backend) if backend.client is None else DaskExecutor(backend)


@dataclass(frozen=True)
class _Part:
    block: Block
    index: Any


class Executor:
    """Runs one task after another here. Results that are too large to hold go to scratch files."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self._resident = backend, backend.resident_bytes()

    def row_blocks(self, n_rows: int, width: int) -> list[slice]:
        """Cut a float32 matrix into runs of rows."""
        whole = 4 * n_rows * width <= self._resident
        return [slice(0, n_rows)] if whole else list(blocks(n_rows, width))

    def column_blocks(self, n_rows: int, width: int) -> list[slice]:
        """Cut a float32 matrix into runs of columns."""
        size = max(_COLUMN_BLOCK, self._resident // 8, _LINE * n_rows)
        if n_rows * width > self._resident // 64:  # A small one fits, and asking takes a while.
            size = min(size, int(_COLUMN_SHARE * self.backend.free_memory() / 4))
        return _runs(width, size // n_rows)

    def send(self, value: Any) -> Block:
        """Return a large value as a block. It arrives as it is, and not on the device."""
        return value

    def share(self, value: np.ndarray | sp.csr_array) -> Block:
        """Return a host array or sparse matrix as a block, for many tasks to read."""
        return _upload(self.backend, value)

    def part(self, block: Block, index: Any) -> Block:
        """Return block[index] as a block. `index` holds slices, or is a host array of rows."""
        return _Part(block, index)

    def tiles(self, whole: list[Block], indices: Sequence[Any]) -> list[list[Block]]:
        """Return for each index that part of every block. A worker reads a block once for all."""
        parts = [[self.part(block, index) for index in indices] for block in whole]
        return [list(across) for across in zip(*parts, strict=True)]

    def fetch(self, wanted: Iterable[Block]) -> Iterator[Array]:
        """Yield the value of each block, on the device."""
        return map(self._value, wanted)

    def run(self, task: Task, jobs: Jobs) -> Iterator[Any]:
        """Yield the result of each job, in order."""
        return (task(self.backend, *map(self._value, job)) for job in jobs)

    def keep(self, task: Task, jobs: Jobs, n_bytes: int, count: int = 1) -> list[list[Block]]:
        """Run a task that yields `count` device arrays, which over all jobs take `n_bytes`.

        Returns the blocks that came first from each job, then those that came second, and so on.
        """
        # With a full disk and plenty of memory, it is better to go on than to stop.
        spill = n_bytes > self._resident and (
            n_bytes < scratch_room() or n_bytes > memory_limit() / 2
        )
        arrays = chain.from_iterable(self.run(task, jobs))
        if spill:
            kept = ScratchFile(n_bytes).write_all(map(self.backend.to_host, arrays))
        else:
            kept = list(arrays)
        return [kept[k::count] for k in range(count)]

    def _value(self, argument: Any) -> Any:
        return _swapped(argument, (_Part, ScratchArray), self._read)

    def _read(self, part: _Part | ScratchArray) -> Array:
        block, index = (part.block, part.index) if isinstance(part, _Part) else (part, ...)
        if isinstance(block, ScratchArray):
            return self.backend.to_device(block[index])
        return _cut(self.backend, block, index)


@dataclass(frozen=True, eq=False)
class _Recipe:
    """A call that makes a block, with recipes for the blocks among its arguments.

    Without a function, the block is the one argument, which is sent to a worker as it is.
    """

    function: Task | None
    arguments: list[Any]


@dataclass(eq=False)
class _Remote:
    """A block on a worker, which is freed when this is dropped. It has no future while lost."""

    recipe: _Recipe
    future: Any = None


class DaskExecutor(Executor):
    """Dask spreads the blocks over its workers, and spills them there when memory is short.

    Large inputs are scattered, because data inside a task stays in the memory of the scheduler and
    of a worker for good. But Dask cannot make again what came from scattered data. So each block
    keeps its recipe here, and those that die with a worker are made again from the inputs.
    """

    def __init__(self, backend: Backend) -> None:
        self.client, self.backend = backend.client, copy.copy(backend)
        self.backend.client = None  # This copy goes to the workers.
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ValueError("the Dask cluster has no workers; start some, or wait for them")
        self._n_threads = sum(worker["nthreads"] for worker in workers)
        limits = [
            (worker["memory_limit"] or memory_limit(), worker["nthreads"]) for worker in workers
        ]
        self._limit = min(limits)[0]
        self._size = int(_WORKER_SHARE * min(limit / threads for limit, threads in limits) / 4)
        self._blocks: weakref.WeakSet[_Remote] = weakref.WeakSet()

    def row_blocks(self, n_rows: int, width: int) -> list[slice]:
        share = -(-n_rows // self._n_threads) * width
        return list(blocks(n_rows, width, min(self._size, _COLUMN_BLOCK, share)))

    def column_blocks(self, n_rows: int, width: int) -> list[slice]:
        return _runs(width, min(self._size // n_rows, -(-width // self._n_threads)))

    def send(self, value: Any) -> Block:
        return self._start(None, value)

    def share(self, value: np.ndarray | sp.csr_array) -> Block:
        parts = [value] if isinstance(value, np.ndarray) else [value.data, value.indices]
        if (needed := _SHARED_COPIES * sum(part.nbytes for part in parts)) > self._limit:
            # Dask would pause such a worker for good, and the fit would hang.
            raise MemoryError(
                f"each Dask worker needs about {gigabytes(needed)} of memory for this graph, and "
                f"one has {gigabytes(self._limit)}; use fewer and larger workers"
            )
        return self._start(_upload, self.backend, self.send(value))

    def part(self, block: Block, index: Any) -> Block:
        # Cutting where the block lies sends only the part.
        return self._start(_cut_copy, self.backend, block, index)

    def fetch(self, wanted: Iterable[Block]) -> Iterator[Array]:
        waiting = list(wanted)[::-1]
        while waiting:
            yield self._result(waiting.pop())

    def run(self, task: Task, jobs: Jobs) -> Iterator[Any]:
        return self.fetch(self._start(task, self.backend, *job) for job in jobs)

    def keep(self, task: Task, jobs: Jobs, n_bytes: int, count: int = 1) -> list[list[Block]]:
        kept: list[list[Block]] = [[] for _ in range(count)]
        running: deque[list[Block]] = deque()
        for job in jobs:
            arrays = self._start(_listed, task, self.backend, *job)
            for k, place in enumerate(kept):
                place.append(self._start(list.__getitem__, arrays, k))
            # Only a few jobs are let in at a time, so that their inputs do not pile up.
            running.append([self._start(_nothing, place[-1]) for place in kept])
            del arrays, job
            if len(running) > _JOBS_A_THREAD * self._n_threads:
                list(self.fetch(running.popleft()))
        list(self.fetch(chain(*running)))
        return kept

    def _start(self, function: Task | None, *arguments: Any) -> _Remote:
        block = _Remote(_Recipe(function, _swapped([*arguments], _Remote, lambda b: b.recipe)))
        self._blocks.add(block)
        with suppress(CancelledError, OSError):  # `_result` sees to it.
            block.future = self._launch(function, _swapped([*arguments], _Remote, _future_of))
        return block

    def _launch(self, function: Task | None, arguments: list[Any]) -> Any:
        if function is None:
            return self.client.scatter(arguments, hash=False)[0]
        return submit(self.client, function, *arguments)

    def _result(self, block: _Remote) -> Any:
        for attempt in range(_MOST_REPAIRS):
            with suppress(CancelledError):
                return _future_of(block).result()
            time.sleep(0.5 * (attempt + 1))  # for the news of all that was lost to arrive
            with suppress(CancelledError, OSError):
                self._repair()
        raise ConnectionError(
            f"the Dask cluster lost this work {_MOST_REPAIRS} times; check that it is running, "
            "and look in its workers' logs for a lack of memory"
        )

    def _repair(self) -> None:
        """Make every lost block again, and whatever it needs that has been dropped since."""
        alive = list(self._blocks)
        futures = {b.recipe: b.future for b in alive if b.future and b.future.status not in _LOST}

        def make(recipe: _Recipe) -> Any:
            if recipe not in futures:
                arguments = _swapped(recipe.arguments, _Recipe, make)
                futures[recipe] = self._launch(recipe.function, arguments)
            return futures[recipe]

        try:
            for block in alive:
                block.future = make(block.recipe)
        finally:
            futures.clear()


def _swapped(value: Any, kind: type | tuple[type, ...], swap: Callable[[Any], Any]) -> Any:
    """Return nested lists with `swap(item)` in the place of each item of that kind."""
    if isinstance(value, list):
        return [_swapped(item, kind, swap) for item in value]
    return swap(value) if isinstance(value, kind) else value


def _future_of(block: _Remote) -> Any:
    if block.future is None or block.future.status in _LOST:
        raise CancelledError
    return block.future


def _runs(width: int, most: int) -> list[slice]:
    """Cut the columns into runs of at most `most`, in whole cache lines where those fit."""
    most = min(most, _WIDEST)
    step = width if most >= width else most if most < _LINE else most - most % _LINE
    return list(blocks(width, 1, step))


def _upload(backend: Backend, value: np.ndarray | sp.csr_array) -> Any:
    return backend.to_device(value) if isinstance(value, np.ndarray) else backend.csr(value)


def _cut(backend: Backend, block: Array, index: Any) -> Array:
    return block[backend.to_device(index) if isinstance(index, np.ndarray) else index]


def _cut_copy(backend: Backend, block: Array, index: Any) -> Array:
    return _cut(backend, block, index).copy()  # A view would keep the whole block alive.


def _listed(task: Task, *arguments: Any) -> list[Array]:
    return list(task(*arguments))


def _nothing(block: Array) -> None:
    """Let an error in the task that made `block` reach the caller."""
