"""The CPU backend's loops. `Backend` documents the formula of each.

They fill arrays that the caller owns. Constants are cast to the arrays' type, because numba would
widen float32 arithmetic to float64 and halve the speed.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exact_kernel, kernel, prefetch

_AHEAD = 64  # rows that a random gather asks for before it needs them
_LINE = 64  # bytes
_ROUNDING = 1e-5  # what a float32 sum of path weights can be off by
_CACHED_BYTES = 2**22  # a matrix this small is in the cache already


@kernel
def _ask_for_row(start: int, row_bytes: int, row: int) -> None:
    """On a large graph, waiting for neighbours' rows would otherwise take most of the time."""
    first = start + row * row_bytes
    for line in range(first - first % _LINE, first + row_bytes, _LINE):
        prefetch(line)


@kernel
def spmm(indptr: ndarray, indices: ndarray, data: ndarray, x: ndarray, out: ndarray) -> None:
    width, start, row_bytes = x.shape[1], np.intp(x.ctypes.data), x.strides[0]
    last = len(indices) - _AHEAD - 4 if x.nbytes > _CACHED_BYTES else 0
    for i in range(len(out)):
        for c in range(width):
            out[i, c] = 0
        e, stop = np.int64(indptr[i]), np.int64(indptr[i + 1])
        while e + 4 <= stop:
            if e < last:
                for ahead in range(e + _AHEAD, e + _AHEAD + 4):
                    _ask_for_row(start, row_bytes, indices[ahead])
            j0, j1, j2, j3 = indices[e], indices[e + 1], indices[e + 2], indices[e + 3]
            w0, w1, w2, w3 = data[e], data[e + 1], data[e + 2], data[e + 3]
            for c in range(width):
                out[i, c] += w0 * x[j0, c] + w1 * x[j1, c] + w2 * x[j2, c] + w3 * x[j3, c]
            e += 4
        for rest in range(e, stop):
            if rest < last:
                _ask_for_row(start, row_bytes, indices[rest + _AHEAD])
            j, w = indices[rest], data[rest]
            for c in range(width):
                out[i, c] += w * x[j, c]


@kernel
def add_scaled(scale: float, x: ndarray, out: ndarray) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            out[i, c] += scale * x[i, c]


@kernel
def unit_rows(x: ndarray) -> None:
    real = x.dtype.type
    for i in range(len(x)):
        square = real(0)
        for c in range(x.shape[1]):
            square += x[i, c] * x[i, c]
        scale = real(1 / np.sqrt(square + 1e-20))
        for c in range(x.shape[1]):
            x[i, c] *= scale


@kernel
def pair_dots(x: ndarray, y: ndarray, first: ndarray, second: ndarray, dots: ndarray) -> None:
    start, last = np.intp(y.ctypes.data), len(dots) - _AHEAD if y.nbytes > _CACHED_BYTES else 0
    for k in range(len(dots)):
        if k < last:
            _ask_for_row(start, y.strides[0], second[k + _AHEAD])
        i, j, dot = first[k], second[k], x.dtype.type(0)
        for c in range(x.shape[1]):
            dot += x[i, c] * y[j, c]
        dots[k] = dot


@kernel
def sparse_pair_dots(
    indptr: ndarray, indices: ndarray, data: ndarray, first: ndarray, second: ndarray, dots: ndarray
) -> None:
    for k in range(len(dots)):
        e, f, dot = indptr[first[k]], indptr[second[k]], data.dtype.type(0)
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
                _ask_for_row(start + size * indptr[indices[e]], _LINE, 0)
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


@exact_kernel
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
        worst, empty = best[k - 1], best[0] == -np.inf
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


@kernel
def table_dots(x: ndarray, table: ndarray, s: ndarray) -> None:
    for i in range(len(table)):
        for k in range(table.shape[1]):
            j, dot = table[i, k], x.dtype.type(0)
            for c in range(x.shape[1]):
                dot += x[i, c] * x[j, c]
            s[i, k] = dot


@kernel
def table_dots_backward(d_s: ndarray, x: ndarray, table: ndarray, d_x: ndarray) -> None:
    for i in range(len(table)):
        for k in range(table.shape[1]):
            j, weight = table[i, k], d_s[i, k]
            if weight != 0:
                for c in range(x.shape[1]):
                    d_x[i, c] += weight * x[j, c]
                for c in range(x.shape[1]):
                    d_x[j, c] += weight * x[i, c]


@kernel
def layer_norm(x: ndarray, epsilon: float, y: ndarray, r: ndarray) -> None:
    real, width = x.dtype.type, x.shape[1]
    for i in range(len(x)):
        mean, square = real(0), real(0)
        for c in range(width):
            mean += x[i, c]
        mean /= real(width)
        for c in range(width):
            square += (x[i, c] - mean) * (x[i, c] - mean)
        r[i] = scale = real(1) / np.sqrt(square / real(width) + epsilon)
        for c in range(width):
            y[i, c] = (x[i, c] - mean) * scale


@kernel
def layer_norm_backward(d_y: ndarray, y: ndarray, r: ndarray, d_x: ndarray) -> None:
    real, width = y.dtype.type, y.shape[1]
    for i in range(len(y)):
        mean, along = real(0), real(0)
        for c in range(width):
            mean += d_y[i, c]
            along += d_y[i, c] * y[i, c]
        mean, along, scale = mean / real(width), along / real(width), r[i]
        for c in range(width):
            d_x[i, c] += scale * (d_y[i, c] - mean - y[i, c] * along)


@kernel
def subtract_row_max(x: ndarray) -> None:
    for i in range(len(x)):
        top = x[i, 0]
        for c in range(1, x.shape[1]):
            top = x[i, c] if x[i, c] > top else top
        for c in range(x.shape[1]):
            x[i, c] -= top


@kernel
def divide_by_row_sum(x: ndarray) -> None:
    real = x.dtype.type
    for i in range(len(x)):
        total = real(0)
        for c in range(x.shape[1]):
            total += x[i, c]
        scale = real(1) / total
        for c in range(x.shape[1]):
            x[i, c] *= scale


@kernel
def softmax_backward(d_p: ndarray, p: ndarray) -> None:
    for i in range(len(p)):
        along = p.dtype.type(0)
        for c in range(p.shape[1]):
            along += d_p[i, c] * p[i, c]
        for c in range(p.shape[1]):
            d_p[i, c] = p[i, c] * (d_p[i, c] - along)


@kernel
def exp_columns_backward(d_e: ndarray, e: ndarray, shift: ndarray) -> None:
    for i in range(len(e)):
        for c in range(e.shape[1]):
            d_e[i, c] = e[i, c] * (d_e[i, c] - shift[c])


@kernel
def activate(x: ndarray, bias: ndarray, mask: ndarray) -> None:
    zero = x.dtype.type(0)
    for i in range(len(x)):
        for c in range(x.shape[1]):
            value = x[i, c] + bias[c]
            x[i, c] = (zero if value < zero else value) * mask[i, c]


@kernel
def activate_backward(d_a: ndarray, a: ndarray, scale: float, d_bias: ndarray) -> None:
    zero = a.dtype.type(0)
    for c in range(len(d_bias)):
        d_bias[c] = 0
    for i in range(len(a)):
        for c in range(a.shape[1]):
            value = d_a[i, c] * (scale if a[i, c] > zero else zero)
            d_a[i, c] = value
            d_bias[c] += value


@kernel
def add_branch(branch: ndarray, bias: ndarray, mask: ndarray, trunk: ndarray) -> None:
    for i in range(len(branch)):
        for c in range(branch.shape[1]):
            branch[i, c] = trunk[i, c] + (branch[i, c] + bias[c]) * mask[i, c]


@kernel
def add_branch_backward(d_y: ndarray, mask: ndarray, d_branch: ndarray, d_bias: ndarray) -> None:
    for c in range(len(d_bias)):
        d_bias[c] = 0
    for i in range(len(d_y)):
        for c in range(d_y.shape[1]):
            value = d_y[i, c] * mask[i, c]
            d_branch[i, c] = value
            d_bias[c] += value


@kernel
def adam(x: ndarray, d_x: ndarray, mean: ndarray, square: ndarray, constants: ndarray) -> None:
    rate, decay, eps = constants[0], constants[1], constants[2]
    mean_step, square_step = constants[3], constants[4]
    for k in range(len(x)):
        g = d_x[k] + decay * x[k]
        mean[k] += mean_step * (g - mean[k])
        square[k] += square_step * (g * g - square[k])
        x[k] -= rate * mean[k] / (np.sqrt(square[k]) + eps)
