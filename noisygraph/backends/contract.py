"""The tests of a backend, in a form that can be run on any other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.backends.base import Backend, parts


def check_backend(backend: Backend) -> None:
    """Raise AssertionError, naming each operation that differs from the base class's.

    Every operation runs in float32 and float64, with 32- and 64-bit indices. Its results and the
    final state of its arguments must match in type, shape and value, and lie on the device.

    Examples
    --------
    >>> class Careless(Backend):
    ...     def row_sums(self, x):
    ...         return abs(x).sum(axis=1)
    >>> check_backend(Careless())  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: Careless breaks the contract:
    row_sums, in float32 and int32: ...
    """
    failures: dict[str, str] = {}
    for real, index in (np.float32, np.int32), (np.float64, np.int64):
        for name, arguments in _cases():
            expected = _outcome(Backend(), name, arguments, real, index)
            try:
                found = _outcome(backend, name, arguments, real, index)
                for own, plain in zip(found, expected, strict=True):
                    scale = abs(plain[np.isfinite(plain)]).max(initial=1)
                    tol = 200 * np.finfo(real).eps * scale
                    np.testing.assert_allclose(own, plain, rtol=0, atol=tol, strict=True)
            except Exception as error:
                why = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                failures.setdefault(name, f"{name}, in {real.__name__} and {index.__name__}: {why}")
    if failures:
        lines = "\n".join(failures.values())
        raise AssertionError(f"{type(backend).__name__} breaks the contract:\n{lines}")


def _cases() -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Yield the name of an operation, and its arguments on the host."""
    rng = np.random.default_rng(0)
    x, y, z = rng.standard_normal((3, 9, 6))
    mask = (rng.random((9, 6)) < 0.7) * 2.0
    row = rng.standard_normal(6)
    column = rng.random(9) + 0.5
    pattern = (x @ y.T > 0.1) & (np.arange(9) % 4 > 0)[:, None] & ~np.eye(9, dtype=bool)
    square = sp.csr_array(x @ y.T * pattern)
    pairs = np.triu_indices(9, 1)
    hub = sp.csr_array(rng.random((3, 5000)) * [[1], [0], [1e-3]] / 5000)
    nearest = (np.arange(9)[:, None] + [1, 0, 0]) % 9
    dots = np.where([True, False, False], (x[:, None] * x[nearest]).sum(axis=2), -np.inf)

    for matrix in square, square[:5], hub, sp.csr_array((4, 9)):
        for width in 1, 7, 40:
            left, right = (rng.standard_normal((n, width)) for n in matrix.shape)
            yield "spmm", (matrix, right)
            yield "affine_spmm", (matrix, right, 0.7, left, -2.0, np.full(left.shape, np.nan))
            yield "add_transposed_spmm", (matrix, left, right)
            yield "sddmm", (matrix, left, right)
        yield "scale_entries", (matrix, left[:, 0], right[:, 0])
        yield "entry_rows", (matrix,)
    yield "unit_rows", (x, y)
    yield from {
        "asarray": (x,),
        "add_loops": (square,),
        "pair_dots": (x, *pairs, y),
        "sparse_pair_dots": (square, *pairs),
        "path_counts": (square, *pairs),
        "keep_nearest": (x, rng.permutation(9), np.array([0, 2, 9]), nearest, dots),
        "add_scaled": (0.3, x, y),
        "row_sums": (x,),
        "column_sums": (x,),
        "unit_rows": (x * (column > 0.7)[:, None],),
        "exp": (x,),
        "layer_norm": (x,),
        "layer_norm_backward": (x, y, column, z),
        "softmax": (100 * x,),
        "softmax_backward": (x, y),
        "exp_columns": (100 * rng.standard_normal((600, 3)),),
        "exp_columns_backward": (x, y, row),
        "activate": (x, row, mask),
        "activate_backward": (x, y, 2.0, row),
        "add_branch": (x, row, mask, y),
        "add_branch_backward": (x, mask, row),
        "adam": (x[0], x[1], x[2], x[3] ** 2, 0.1, 0.01, 1e-8),
    }.items()


def _outcome(
    backend: Backend, name: str, arguments: tuple[Any, ...], real: Any, index: Any
) -> list[np.ndarray]:
    """Run an operation, and return its results and the final state of its dense arguments."""

    def upload(value: Any) -> Any:
        if sp.issparse(value):
            matrix = value.astype(real)
            matrix.indptr = matrix.indptr.astype(index)
            matrix.indices = matrix.indices.astype(index)
            return backend.csr(matrix)
        if isinstance(value, np.ndarray):
            return backend.to_device(value.astype(real if value.dtype.kind == "f" else index))
        return value

    def download(value: Any) -> np.ndarray:
        if hasattr(value, "indptr"):
            return sp.csr_array(tuple(map(download, parts(value)))[::-1], value.shape).toarray()
        if not isinstance(value, backend.xp.ndarray) or not value.flags.c_contiguous:
            raise TypeError(f"a result is a {type(value).__name__}, not a C-ordered xp.ndarray")
        array = backend.to_host(value)
        return array.astype(np.int64) if array.dtype.kind == "i" else array

    given = [upload(value) for value in arguments]
    result = getattr(backend, name)(*given)
    results = [] if result is None else list(result) if isinstance(result, tuple) else [result]
    return [download(value) for value in results + [x for x in given if hasattr(x, "flags")]]
