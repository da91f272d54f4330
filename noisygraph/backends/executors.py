"""Where the blocks of a large matrix lie and are worked on: in this process, or on Dask workers.

A task is a function `task(backend, *blocks)`. A block is whatever `send`, `share`, `keep` or `part`
returned. Alone or in a list, it arrives as its value. Tasks leave their arguments unchanged and
draw no random numbers, so any of them can run again.
"""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Array, Backend
from noisygraph.backends.limits import memory_limit
from noisygraph.backends.memory import blocks, check_room
from noisygraph.backends.scheduler import call, plain_errors, result, send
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

    def share(self, value: Any) -> Block:
        """Return a value as a block for many tasks. Arrays and sparse ones go to the device."""
        if isinstance(value, np.ndarray):
            return self.backend.to_device(value)
        return self.backend.csr(value) if sp.issparse(value) else value

    def share_all(self, values: Iterable[Any]) -> list[Block]:
        return [self.share(value) for value in values]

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
        """Run a task that returns a device array, or `count` of them. All take `n_bytes`.

        Returns the blocks that came first from each job, then those that came second, and so on.
        """
        # With a full disk and plenty of memory, it is better to go on than to stop.
        spill = n_bytes > self._resident and (
            n_bytes < scratch_room() or n_bytes > memory_limit() / 2
        )
        results = self.run(task, jobs)
        arrays = results if count == 1 else chain.from_iterable(results)
        if spill:
            kept = ScratchFile(n_bytes).write_all(map(self.backend.to_host, arrays))
        else:
            kept = list(arrays)
        return [kept[k::count] for k in range(count)]

    def _value(self, block: Any) -> Any:
        if isinstance(block, list):
            return [self._value(item) for item in block]
        if not isinstance(block, _Part | ScratchArray):
            return block
        whole, index = (block.block, block.index) if isinstance(block, _Part) else (block, ...)
        if isinstance(whole, ScratchArray):
            return self.backend.to_device(whole[index])
        return whole[self.backend.to_device(index) if isinstance(index, np.ndarray) else index]


class DaskExecutor(Executor):
    """A block is a future. Dask spills blocks when memory is short, and makes lost ones again."""

    def __init__(self, backend: Backend) -> None:
        self.client, self.backend = backend.client, copy.copy(backend)
        self.backend.client = None  # This copy goes to the workers.
        with plain_errors(self.client):
            workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ValueError("the Dask cluster has no workers; start some, or wait for them")
        self._n_threads = sum(worker["nthreads"] for worker in workers)
        limits = [
            (worker["memory_limit"] or memory_limit(), worker["nthreads"]) for worker in workers
        ]
        self._limit = min(limits)[0]
        self._size = int(_WORKER_SHARE * min(limit / threads for limit, threads in limits) / 4)
        self._cut = self.send(_copy_of_part)

    def row_blocks(self, n_rows: int, width: int) -> list[slice]:
        share = -(-n_rows // self._n_threads) * width
        return list(blocks(n_rows, width, min(self._size, _COLUMN_BLOCK, share)))

    def column_blocks(self, n_rows: int, width: int) -> list[slice]:
        return _runs(width, min(self._size // n_rows, -(-width // self._n_threads)))

    def send(self, value: Any) -> Block:
        return send(self.client, value)

    def share(self, value: Any) -> Block:
        if sp.issparse(value):  # Dask would pause too small a worker for good.
            needed = _SHARED_COPIES * (value.data.nbytes + value.indices.nbytes)
            remedy = "use fewer and larger workers"
            check_room(needed, self._limit, "this graph", "the smallest Dask worker", remedy)
        return self.send(value)

    def part(self, block: Block, index: Any) -> Block:
        # Cutting where the block lies sends only the part.
        return call(self.client, self._cut, block, index)

    def fetch(self, wanted: Iterable[Block]) -> Iterator[Array]:
        waiting = deque(wanted)
        while waiting:
            yield result(self.client, waiting.popleft())

    def run(self, task: Task, jobs: Jobs) -> Iterator[Any]:
        function = self.send(partial(task, self.backend))
        return self.fetch(call(self.client, function, *job) for job in jobs)

    def keep(self, task: Task, jobs: Jobs, n_bytes: int, count: int = 1) -> list[list[Block]]:
        function = self.send(partial(task, self.backend))
        item = self.send(operator.getitem)
        kept: list[Block] = []
        for job in jobs:
            made = call(self.client, function, *job)
            if count == 1:
                kept.append(made)
            else:
                kept += [call(self.client, item, made, k) for k in range(count)]
            del made, job
            # Only a few jobs are let in at a time, so that their inputs do not pile up.
            self._wait(kept[: -count * _JOBS_A_THREAD * self._n_threads][-count:])
        self._wait(kept)
        return [kept[k::count] for k in range(count)]

    def _wait(self, futures: list[Block]) -> None:
        with plain_errors(self.client):
            for future in futures:
                if error := future.exception():
                    raise error


def _runs(width: int, most: int) -> list[slice]:
    """Cut the columns into runs of at most `most`, in whole cache lines where those fit."""
    most = min(most, _WIDEST)
    step = width if most >= width else most if most < _LINE else most - most % _LINE
    return list(blocks(width, 1, step))


def _copy_of_part(block: np.ndarray, index: Any) -> np.ndarray:
    return block[index].copy()  # A view would keep the whole block alive.
