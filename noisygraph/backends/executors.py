"""Where the blocks of a large matrix lie and are worked on: in this process, or on Dask workers.

A task is a function `task(backend, *arguments)`. A block is whatever `keep`, `share` or `part`
returned. Among a task's arguments, alone or in a list, it arrives as its value on the device.
Tasks leave their arguments unchanged and draw no random numbers, so any of them can run again.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Array, Backend
from noisygraph.backends.memory import blocks, memory_limit
from noisygraph.backends.parallel import submit
from noisygraph.backends.scratch import ScratchArray, ScratchFile, scratch_room

Block: TypeAlias = Any
Task: TypeAlias = Callable[..., Any]
Jobs: TypeAlias = Iterable[tuple[Any, ...]]

_LINE = 16  # float32 numbers in a cache line; a sparse product fetches no fewer from a row
_COLUMN_BLOCK = 2**25  # numbers; wider blocks are hardly faster
# The share of the free memory for one block of columns. Propagating it takes five of that size.
_COLUMN_SHARE = 1 / 16
_WORKER_SHARE = 1 / 40  # the same for each thread of a worker, which also stores and sends blocks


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
        affordable = int(_COLUMN_SHARE * self.backend.free_memory() / 4)
        wanted = max(_COLUMN_BLOCK, self._resident // 8, _LINE * n_rows)
        return _runs(width, min(wanted, affordable) // n_rows)

    def share(self, value: np.ndarray | sp.csr_array) -> Block:
        """Return a host array or sparse matrix as a block, for many tasks to read."""
        return _upload(self.backend, value)

    def part(self, block: Block, index: Any) -> Block:
        """Return block[index] as a block. `index` holds slices, or is a host array of rows."""
        return _Part(block, index)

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
        scratch = ScratchFile(n_bytes) if spill else None
        kept: list[list[Block]] = [[] for _ in range(count)]

        def store(array: Array) -> Block:
            return array if scratch is None else scratch.write(self.backend.to_host(array))

        for arrays in self.run(task, jobs):
            for place, block in zip(kept, map(store, arrays), strict=True):
                place.append(block)
        return kept

    def _value(self, argument: Any) -> Any:
        if isinstance(argument, list):
            return [self._value(item) for item in argument]
        if isinstance(argument, ScratchArray):
            argument = _Part(argument, ...)
        if not isinstance(argument, _Part):
            return argument
        if isinstance(argument.block, ScratchArray):
            return self.backend.to_device(argument.block[argument.index])
        return _cut(self.backend, argument.block, argument.index)


class DaskExecutor(Executor):
    """Blocks are futures. Dask spreads them, spills them, and makes them again if they are lost."""

    def __init__(self, backend: Backend) -> None:
        self.client, self.backend = backend.client, copy.copy(backend)
        self.backend.client = None  # This copy goes to the workers.
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ValueError("the Dask cluster has no workers; start some, or wait for them")
        self._n_threads = sum(worker["nthreads"] for worker in workers)
        room = min((w["memory_limit"] or memory_limit()) / w["nthreads"] for w in workers)
        self._size = int(_WORKER_SHARE * room / 4)

    def row_blocks(self, n_rows: int, width: int) -> list[slice]:
        share = -(-n_rows // self._n_threads) * width
        return list(blocks(n_rows, width, min(self._size, _COLUMN_BLOCK, share)))

    def column_blocks(self, n_rows: int, width: int) -> list[slice]:
        return _runs(width, min(self._size // n_rows, -(-width // self._n_threads)))

    def share(self, value: np.ndarray | sp.csr_array) -> Block:
        return submit(self.client, _upload, self.backend, value)

    def part(self, block: Block, index: Any) -> Block:
        # Cutting where the block lies sends only the part.
        return submit(self.client, _cut_copy, self.backend, block, index)

    def fetch(self, wanted: Iterable[Block]) -> Iterator[Array]:
        futures = list(wanted)[::-1]
        while futures:  # Dropping a future frees its result on the worker.
            yield futures.pop().result()

    def run(self, task: Task, jobs: Jobs) -> Iterator[Any]:
        return self.fetch(submit(self.client, task, self.backend, *job) for job in jobs)

    def keep(self, task: Task, jobs: Jobs, n_bytes: int, count: int = 1) -> list[list[Block]]:
        lists = [submit(self.client, _listed, task, self.backend, *job) for job in jobs]
        kept = [[submit(self.client, list.__getitem__, f, k) for f in lists] for k in range(count)]
        del lists
        # Waiting here lets the caller drop this stage's inputs before the next stage starts.
        list(self.run(_nothing, ((block,) for place in kept for block in place)))
        return kept


def _runs(width: int, most: int) -> list[slice]:
    """Cut the columns into runs of at most `most`, in whole cache lines where those fit."""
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


def _nothing(backend: Backend, block: Array) -> None:
    """Let an error in the task that made `block` reach the caller."""
