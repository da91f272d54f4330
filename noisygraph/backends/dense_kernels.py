"""The CPU's loops over dense rows. `Backend` documents the formula of each.

They fill arrays that the caller owns. Constants are cast to the arrays' type, because numba would
widen float32 arithmetic to float64 and halve the speed.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends.jit import exp, fast_inner_kernel, kernel
from noisygraph.backends.team import share


@kernel
def add_scaled(scale: float, x: ndarray, out: ndarray) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            out[i, c] += scale * x[i, c]


@fast_inner_kernel
def unit_rows(part: int, n_parts: int, x: ndarray, out: ndarray | None) -> None:
    real, (start, stop) = x.dtype.type, share(part, n_parts, len(x))
    for i in range(np.uint64(start), np.uint64(stop)):
        square = real(0)
        for c in range(x.shape[1]):
            square += x[i, c] * x[i, c]
        scale = real(1) / np.sqrt(square + real(1e-20))
        for c in range(x.shape[1]):
            if out is None:  # Given x twice, the compiler would not use vectors.
                x[i, c] *= scale
            else:
                out[i, c] = x[i, c] * scale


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
        mean = mean / real(width)
        along = along / real(width)
        scale = r[i]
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
def exp_flat(x: ndarray) -> None:
    for k in range(len(x)):
        x[k] = exp(x[k])


@kernel
def exp_columns(x: ndarray, top: ndarray) -> None:
    for i in range(len(x)):
        for c in range(x.shape[1]):
            x[i, c] = exp(x[i, c] - top[c])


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
def add_branch(branch: ndarray, bias: ndarray, mask: ndarray, trunk: ndarray, y: ndarray) -> None:
    for i in range(len(branch)):
        for c in range(branch.shape[1]):
            y[i, c] = trunk[i, c] + (branch[i, c] + bias[c]) * mask[i, c]


@kernel
def add_branch_backward(d_y: ndarray, mask: ndarray, d_branch: ndarray, d_bias: ndarray) -> None:
    for c in range(len(d_bias)):
        d_bias[c] = 0
    for i in range(len(d_y)):
        for c in range(d_y.shape[1]):
            value = d_y[i, c] * mask[i, c]
            d_branch[i, c] = value
            d_bias[c] += value


@fast_inner_kernel
def adam(
    part: int,
    n_parts: int,
    x: ndarray,
    d_x: ndarray,
    mean: ndarray,
    square: ndarray,
    constants: ndarray,
) -> None:
    rate, decay, eps = constants[0], constants[1], constants[2]
    mean_step, square_step = constants[3], constants[4]
    start, stop = share(part, n_parts, len(x))
    for k in range(np.uint64(start), np.uint64(stop)):
        g = d_x[k] + decay * x[k]
        mean[k] += mean_step * (g - mean[k])
        square[k] += square_step * (g * g - square[k])
        x[k] -= rate * mean[k] / (np.sqrt(square[k]) + eps)
