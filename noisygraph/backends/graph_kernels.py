"""The CPU's loops over edges and pairs of rows. `Backend` documents the formula of each.

They fill arrays that the caller owns. One that starts with `part` is a task for `team.run`.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import (
    AHEAD,
    CACHED_BYTES,
    LINE_BYTES,
    exact_kernel,
    fast_inner_kernel,
    inner_kernel,
    kernel,
    prefetch,
)
from noisygraph.backends.sparse_product import even_rows
from noisygraph.backends.team import share

_ROUNDING = 1e-5  # what a float32 sum of path weights can be off by


@inner_kernel
def _ask_for_row(x: ndarray, row: int) -> None:
    first = np.intp(x.ctypes.data) + row * x.strides[0]
    for line in range(first & -LINE_BYTES, first + x.strides[0], LINE_BYTES):
        prefetch(line)


@fast_inner_kernel
def _four_dots(x: ndarray, y: ndarray, i: tuple, others: ndarray, k: tuple, out: ndarray) -> None:
    """Set out[k] = <x[i], y[others[k]]> for four i and k. One at a time would mostly wait."""
    if y.size * y.itemsize > CACHED_BYTES and k[3] + AHEAD < len(others):
        for later in range(k[0] + AHEAD, k[3] + AHEAD + 1):
            _ask_for_row(y, others[later])
    j0, j1 = np.uint64(others[np.uint64(k[0])]), np.uint64(others[np.uint64(k[1])])
    j2, j3 = np.uint64(others[np.uint64(k[2])]), np.uint64(others[np.uint64(k[3])])
    dot0 = dot1 = dot2 = dot3 = x.dtype.type(0)
    for c in range(x.shape[1]):
        dot0 += x[i[0], c] * y[j0, c]
        dot1 += x[i[1], c] * y[j1, c]
        dot2 += x[i[2], c] * y[j2, c]
        dot3 += x[i[3], c] * y[j3, c]
    out[k[0]], out[k[1]], out[k[2]], out[k[3]] = dot0, dot1, dot2, dot3


@inner_kernel
def _four(k: int, stop: int) -> tuple[int, int, int, int]:
    """Return k and the next three numbers. The last before `stop` stands in for any beyond."""
    last = stop - 1
    return k, min(k + 1, last), min(k + 2, last), min(k + 3, last)


@fast_inner_kernel
def pair_dots(
    part: int, n_parts: int, x: ndarray, y: ndarray, first: ndarray, second: ndarray, out: ndarray
) -> None:
    start, stop = share(part, n_parts, len(out))
    for k in range(start, stop, 4):
        a, b, c, d = four = _four(k, stop)
        _four_dots(x, y, (first[a], first[b], first[c], first[d]), second, four, out)


@fast_inner_kernel
def sddmm(
    part: int, n_parts: int, indptr: ndarray, indices: ndarray, x: ndarray, y: ndarray, out: ndarray
) -> None:
    start, stop = even_rows(indptr, part, n_parts)
    for i in range(start, stop):
        end = np.int64(indptr[i + 1])
        for k in range(indptr[i], end, 4):
            _four_dots(x, y, (i, i, i, i), indices, _four(k, end), out)


@kernel
def add_transposed_spmm(
    indptr: ndarray, indices: ndarray, data: ndarray, x: ndarray, out: ndarray
) -> None:
    for i in range(len(indptr) - 1):
        for e in range(indptr[i], indptr[i + 1]):
            j, weight = indices[e], data[e]
            for c in range(x.shape[1]):
                out[j, c] += weight * x[i, c]


@inner_kernel
def scale_entries(
    part: int,
    n_parts: int,
    indptr: ndarray,
    indices: ndarray,
    data: ndarray,
    left: ndarray,
    right: ndarray,
    out: ndarray,
) -> None:
    start, stop = even_rows(indptr, part, n_parts)
    for i in range(start, stop):
        factor = left[i]
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out[e] = data[e] * factor * right[np.uint64(indices[e])]


@kernel
def sparse_pair_dots(
    indptr: ndarray, indices: ndarray, data: ndarray, first: ndarray, second: ndarray, dots: ndarray
) -> None:
    for k in range(len(dots)):
        e = indptr[first[k]]
        f = indptr[second[k]]
        dot = data.dtype.type(0)
        while e < indptr[first[k] + 1] and f < indptr[second[k] + 1]:
            u, v = indices[e], indices[f]
            if u == v:
                dot += data[e] * data[f]
            e, f = e + (u <= v), f + (v <= u)
        dots[k] = dot


@exact_kernel
def path_counts(
    indptr: ndarray, indices: ndarray, data: ndarray, first: ndarray, second: ndarray, out: ndarray
) -> None:
    """Pairs with the same first node share its paths of one and of two steps, held by end node."""
    one, two = np.zeros(len(indptr), data.dtype), np.zeros(len(indptr), data.dtype)
    start, size = np.intp(indices.ctypes.data), indices.strides[0]
    for k in range(len(first)):
        a, b = first[k], second[k]
        if k == 0 or a != first[k - 1]:
            for e in range(indptr[a], indptr[a + 1]):
                prefetch(start + size * indptr[indices[e]])
            if k > 0:
                _mark_paths(indptr, indices, data, first[k - 1], False, one, two)
            _mark_paths(indptr, indices, data, a, True, one, two)
        common, short, long = 0.0, 0.0, 0.0
        for f in range(indptr[b], indptr[b + 1]):
            v = indices[f]
            if v != a:
                common += one[v] > 0
                short += one[v] * data[f]
                through = two[v] - one[b]  # The path by way of b does not count.
                if through > _ROUNDING:
                    long += through * data[f]
        out[k, 0], out[k, 1], out[k, 2] = common, short, long


@inner_kernel
def _mark_paths(
    indptr: ndarray, indices: ndarray, data: ndarray, a: int, on: bool, one: ndarray, two: ndarray
) -> None:
    """Write the weights of the paths from node a, or wipe them."""
    for e in range(indptr[a], indptr[a + 1]):
        u = indices[e]
        one[u] = data[e] if on else 0
        for f in range(indptr[u], indptr[u + 1]):
            two[indices[f]] = two[indices[f]] + data[e] if on else 0


@exact_kernel
def keep_nearest(products: ndarray, rows: ndarray, table: ndarray, dots: ndarray) -> None:
    """`products` holds the dot products among the `rows` of one bucket."""
    k = table.shape[1]
    for a in range(len(rows)):
        others, best = table[rows[a]], dots[rows[a]]
        worst = best[k - 1]
        empty = best[0] == -np.inf
        for b in range(len(rows)):
            dot = products[a, b]
            if dot <= worst or a == b:
                continue
            listed = False
            for c in range(0 if empty else k):
                listed |= others[c] == rows[b]
            if listed:
                continue
            c = k - 1
            while c > 0 and best[c - 1] < dot:
                others[c], best[c] = others[c - 1], best[c - 1]
                c -= 1
            others[c], best[c] = rows[b], dot
            worst = best[k - 1]
