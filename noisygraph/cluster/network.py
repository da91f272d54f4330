"""The two small networks that turn features into log odds of membership.

What a node's features mean depends on the query: three edges settle it in a clique of five, and say
nothing in a class of thousands. So the *query network*, an MLP, turns the query's features into
gates g and biases b for each layer of the *node network*. Such a layer is y = relu((g x) W + b),
with no ReLU on the last. This is feature-wise modulation (Perez et al. 2018). The gates are folded
into W once for each sweep, so a node pays only for a plain, narrow MLP.

`bench/cluster_train.py` fits both. `weights.npy` holds the query network in the order of `nn.Flat`,
then each W, and then the means that are taken off a node's features.
"""

import io
import pkgutil
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from noisygraph.backends.jit import (
    emit_multiply_add,
    emit_spread,
    fast_inner_kernel,
    inner_kernel,
    read_only,
)

N_NODE_FEATURES, N_QUERY_FEATURES = 28, 44
_FIRST, _SECOND = 32, 16  # hidden units
NODE_WIDTHS = N_NODE_FEATURES, _FIRST, _SECOND, 1
# The query network's outputs are the first layer's g - 1 and b, then the second's, and so on.
QUERY_WIDTHS = N_QUERY_FEATURES, 64, 48, sum(NODE_WIDTHS[:-1]) + sum(NODE_WIDTHS[1:])
BATCH = 4  # nodes, which go through together and so share each load of a weight
HIDDEN_SHAPE = 4, BATCH * _FIRST  # of the working space
_SUMS_IN_REGISTERS = 64

# Where each part starts in the node network's folded weights. A layer's bias follows its matrix.
_FIRST_BIAS = N_NODE_FEATURES * _FIRST
_SECOND_MATRIX = _FIRST_BIAS + _FIRST
_SECOND_BIAS = _SECOND_MATRIX + _FIRST * _SECOND
_LAST_MATRIX = _SECOND_BIAS + _SECOND
N_FOLDED = _LAST_MATRIX + _SECOND + 1


@cache
def shipped_weights() -> ndarray:
    return read_only(np.load(io.BytesIO(pkgutil.get_data(__package__, "weights.npy") or b"")))


@inner_kernel
def fold(weights: ndarray, query: ndarray, hidden: ndarray, folded: ndarray) -> None:
    """Run the query network, and fill `folded` with the plain MLP that it makes for the nodes."""
    for k in range(N_QUERY_FEATURES):
        hidden[0, k] = query[k]
    read = 0
    for layer in range(3):
        n_inputs = QUERY_WIDTHS[layer]
        width = QUERY_WIDTHS[layer + 1]
        y = hidden[layer + 1]
        bias = weights[read + n_inputs * width :]
        for unit in range(width):
            y[unit] = bias[unit]
        for k in range(n_inputs):
            x = hidden[layer, k]
            row = weights[read + k * width :]
            if layer == 0 or x > 0:  # This is the ReLU.
                for unit in range(width):
                    y[unit] += x * row[unit]
        read += (n_inputs + 1) * width

    outputs = hidden[3]
    means = weights[len(weights) - N_NODE_FEATURES :]
    written = 0
    for layer in range(3):
        n_inputs = NODE_WIDTHS[layer]
        width = NODE_WIDTHS[layer + 1]
        shift = folded[written + n_inputs * width :]
        for unit in range(width):
            shift[unit] = outputs[n_inputs + unit]
        for k in range(n_inputs):
            gate = np.float32(1) + outputs[k]
            mean = means[k] if layer == 0 else np.float32(0)
            row, gated = weights[read + k * width :], folded[written + k * width :]
            for unit in range(width):
                gated[unit] = gate * row[unit]
                shift[unit] -= mean * gated[unit]
        read += n_inputs * width
        written += (n_inputs + 1) * width
        outputs = outputs[n_inputs + width :]


@fast_inner_kernel
def forward(folded: ndarray, features: ndarray, hidden: ndarray, odds: ndarray) -> None:
    """Fill `odds` from as many rows of `features`, which has a batch of rows to spare."""
    first, second = hidden[0], hidden[1]
    for node in range(len(odds)):
        if node % BATCH == 0:
            _first_layer(features[node], folded, folded[_FIRST_BIAS:], first)
            _second_layer(first, folded[_SECOND_MATRIX:], folded[_SECOND_BIAS:], second)
        total = folded[_LAST_MATRIX + _SECOND]
        for unit in range(_SECOND):
            total += second[node % BATCH * _SECOND + unit] * folded[_LAST_MATRIX + unit]
        odds[node] = total


def _layer(n_inputs: int, width: int) -> Any:
    """Return an instruction for y = relu(x w + bias), on the first BATCH rows of float32 arrays.

    The sums stay in vector registers, which is three times as fast as any loop that numba makes.
    """
    vector = ir.VectorType(ir.FloatType(), width)
    index = ir.IntType(64)
    together = _SUMS_IN_REGISTERS // width  # rows

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        typed = zip(signature.args, arguments, strict=True)
        x, *others = (context.make_array(kind)(context, builder, a).data for kind, a in typed)
        w, bias, y = (builder.bitcast(data, vector.as_pointer()) for data in others)
        start, zero = builder.load(bias, align=4), vector(None)
        for first in range(0, BATCH, together):
            rows = range(first, first + together)
            sums = {row: cgutils.alloca_once_value(builder, start) for row in rows}
            with cgutils.for_range(builder, index(n_inputs)) as loop:
                weight = builder.load(builder.gep(w, [loop.index]), align=4)
                for row, total in sums.items():
                    place = builder.gep(x, [builder.add(loop.index, index(row * n_inputs))])
                    value = emit_spread(builder, builder.load(place), width)
                    builder.store(
                        emit_multiply_add(builder, value, weight, builder.load(total)), total
                    )
            for row, total in sums.items():
                value = builder.load(total)
                value = builder.select(builder.fcmp_ordered(">", value, zero), value, zero)
                builder.store(value, builder.gep(y, [index(row)]), align=4)

    return intrinsic(lambda _, x, w, bias, y: (numba.void(x, w, bias, y), emit))


_first_layer, _second_layer = _layer(N_NODE_FEATURES, _FIRST), _layer(_FIRST, _SECOND)
