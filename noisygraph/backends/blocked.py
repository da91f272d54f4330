"""Float32 matrices in blocks, which may lie in memory, in scratch files or on Dask workers.

A formula that treats each column alone runs on `Columns`, and one that treats each row alone on
`Rows`. It is called as `formula(backend, block, *arguments)`, where the arrays and sparse matrices
among the arguments are on the device. A small matrix is one block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from noisygraph.backends.base import Array, Backend
from noisygraph.backends.executors import Block, Executor, executor_of
from noisygraph.backends.memory import blocks

Formula: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Columns:
    """A matrix in blocks of columns."""

    executor: Executor
    blocks: list[Block]
    shape: tuple[int, int]

    @classmethod
    def from_rows(
        cls, backend: Backend, formula: Formula, table: Any, width: int, *arguments: Any
    ) -> Columns:
        """Return the formula's `width` columns for a host matrix, read a run of rows at a time."""
        executor, n = executor_of(backend), table.shape[0]
        # A formula takes a few copies of its rows.
        row_size = 4 * (max(width, table.shape[1]) if isinstance(table, np.ndarray) else width)
        shared = executor.share_all(arguments)
        jobs = ((executor.send(table[run]), *shared) for run in executor.row_blocks(n, row_size))
        (rows,) = executor.keep(formula, jobs, 4 * n * width)
        strips = [np.s_[:, strip] for strip in executor.column_blocks(n, width)]
        tiles = executor.tiles(rows, strips)
        del rows
        jobs = ((tiles.pop(0),) for _ in strips)
        return cls(executor, executor.keep(_stack, jobs, 4 * n * width)[0], (n, width))

    def map(self, formula: Formula, *arguments: Any, n_results: int = 1) -> list[Columns]:
        """Return the matrix of the same shape that the formula makes, or its several."""
        n_bytes = 4 * self.shape[0] * self.shape[1] * n_results
        kept = self.executor.keep(formula, self._jobs(arguments), n_bytes, n_results)
        return [Columns(self.executor, some, self.shape) for some in kept]

    def sum(self, formula: Formula, *arguments: Any) -> list[Array]:
        """Return the totals over all blocks of the list of arrays that the formula returns."""
        results = self.executor.run(formula, self._jobs(arguments))
        totals = [array.copy() for array in next(results)]
        for arrays in results:
            for total in totals:
                total += arrays.pop(0)
        return totals

    def take(self, rows: np.ndarray) -> Array:
        """Return some rows, on the device."""
        (tiles,) = self.executor.tiles(self.blocks, [rows])
        return side_by_side(self.executor.backend, list(self.executor.fetch(tiles)))

    def _jobs(self, arguments: Sequence[Any]) -> list[tuple[Block, ...]]:
        shared = self.executor.share_all(arguments)
        return [(block, *shared) for block in self.blocks]


@dataclass(frozen=True)
class Rows:
    """A matrix in blocks of rows. All of its `runs` but the last are equally long."""

    executor: Executor
    blocks: list[Block]
    runs: list[slice]
    width: int

    @classmethod
    def from_columns(
        cls, formula: Formula, matrices: list[Any], width: int, *arguments: Any
    ) -> Rows:
        """Return the `width` columns that the formula makes of a list of each matrix's rows.

        The first of `matrices` is `Columns`, and others may be host arrays. The list is emptied,
        so that each is freed as soon as it has been cut up.
        """
        executor = matrices[0].executor
        n = matrices[0].shape[0]
        runs = executor.row_blocks(n, width)

        def cut(matrix: Columns | np.ndarray) -> list[list[Block]]:
            if isinstance(matrix, Columns):
                return executor.tiles(matrix.blocks, runs)
            return [[executor.share(np.asarray(matrix[run], np.float32))] for run in runs]

        tiles = [cut(matrices.pop(0)) for _ in range(len(matrices))]
        shared = executor.share_all(arguments)
        jobs = (([matrix.pop(0) for matrix in tiles], *shared) for _ in runs)
        (kept,) = executor.keep(partial(_on_whole_rows, formula), jobs, 4 * n * width)
        return cls(executor, kept, runs, width)

    def take(self, rows: np.ndarray) -> Array:
        """Return some rows, on the device. Each call visits every block that they touch."""
        backend = self.executor.backend
        places, parts = self._parts(rows, len(rows))
        if len(parts) == 1:
            return next(self.executor.fetch(parts))
        taken = backend.xp.empty((len(rows), self.width), np.float32)
        for place, part in zip(places, self.executor.fetch(parts), strict=True):
            taken[backend.to_device(place)] = part
        return taken

    def times(self, rows: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the product of any number of `rows` with a matrix (width, k), on the host."""
        product = np.empty((len(rows), right.shape[1]), np.float32)
        shared = self.executor.share(right)
        places, parts = self._parts(rows, 2**22 // sum(right.shape))
        results = self.executor.run(_times, ((part, shared) for part in parts))
        for place, result in zip(places, results, strict=True):
            product[place] = result
        return product

    def _parts(self, rows: np.ndarray, most: int) -> tuple[list[np.ndarray], list[Block]]:
        """Group the positions in `rows` by block, `most` at a time. Return them and their rows."""
        homes = rows // self.runs[0].stop
        order, counts = np.argsort(homes, kind="stable"), np.bincount(homes)
        places, parts, ends = [], [], np.cumsum(counts)
        for k in np.flatnonzero(counts):
            group = order[ends[k] - counts[k] : ends[k]]
            for piece in blocks(len(group), 1, most):
                places.append(group[piece])
                local = rows[group[piece]] - self.runs[k].start
                parts.append(self.executor.part(self.blocks[k], local))
        return places, parts


def map_columns(
    backend: Backend, formula: Formula, matrices: Sequence[Any], *arguments: Any
) -> Iterator[tuple[slice, Any]]:
    """Cut `matrices` into the same runs of columns. Yield each run, and the formula's result.

    The formula gets that run of each matrix as it is, and then the arguments.
    """
    executor = executor_of(backend)
    strips = executor.column_blocks(*matrices[0].shape)
    shared = executor.share_all(arguments)
    jobs = ((*(executor.send(x[..., strip]) for x in matrices), *shared) for strip in strips)
    return zip(strips, executor.run(formula, jobs), strict=True)


def side_by_side(backend: Backend, parts: list[Array]) -> Array:
    """Join matrices that have the same rows. A single one is not copied."""
    return parts[0] if len(parts) == 1 else backend.xp.concatenate(parts, axis=1)


def _stack(backend: Backend, parts: list[Array]) -> Array:
    xp = backend.xp
    return xp.ascontiguousarray(parts[0]) if len(parts) == 1 else xp.concatenate(parts)


def _on_whole_rows(
    formula: Formula, backend: Backend, tiles: list[list[Array]], *arguments: Any
) -> Array:
    return formula(backend, [side_by_side(backend, parts) for parts in tiles], *arguments)


def _times(backend: Backend, rows: Array, right: Array) -> np.ndarray:
    return backend.to_host(rows @ right)
