"""The small network that turns a node's features into its log odds of membership.

It is an `nn.MLP` with two hidden layers, whose input is a node's features followed by the query's.
`bench/cluster_train.py` fits it, and `weights.npy` holds its parameters in the order of `nn.Flat`.
This is its forward pass for compiled callers.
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

from noisygraph.backends.jit import emit_multiply_add, emit_spread, fast_inner_kernel, read_only

N_NODE_FEATURES, N_QUERY_FEATURES = 24, 34
_FIRST, _SECOND = 64, 16  # hidden units
WIDTHS = N_NODE_FEATURES + N_QUERY_FEATURES, _FIRST, _SECOND, 1
BATCH = 4  # nodes, which go through together and so share each load of a weight
HIDDEN_SHAPE = 3, BATCH * _FIRST  # of the working space

# Where each part starts in the weights. A layer's bias follows its matrix.
_FIRST_BIAS = WIDTHS[0] * _FIRST
_SECOND_MATRIX = _FIRST_BIAS + _FIRST
_SECOND_BIAS = _SECOND_MATRIX + _FIRST * _SECOND
_LAST_MATRIX = _SECOND_BIAS + _SECOND


@cache
def shipped_weights() -> ndarray:
    return read_only(np.load(io.BytesIO(pkgutil.get_data(__package__, "weights.npy") or b"")))


@fast_inner_kernel
def forward(
    weights: ndarray, query: ndarray, features: ndarray, hidden: ndarray, odds: ndarray
) -> None:
    """Fill `odds` from as many rows of `features`, which has a batch of rows to spare.

    The features of the `query` are the same for all nodes, so they are folded into the first bias.
    """
    bias, first, second = hidden[0], hidden[1], hidden[2]
    for unit in range(_FIRST):
        bias[unit] = weights[_FIRST_BIAS + unit]
    for k in range(N_QUERY_FEATURES):
        for unit in range(_FIRST):
            bias[unit] += query[k] * weights[(N_NODE_FEATURES + k) * _FIRST + unit]
    for node in range(len(odds)):
        if node % BATCH == 0:
            _first_layer(features[node], weights, bias, first)
            _second_layer(first, weights[_SECOND_MATRIX:], weights[_SECOND_BIAS:], second)
        total = weights[_LAST_MATRIX + _SECOND]
        for unit in range(_SECOND):
            total += second[node % BATCH * _SECOND + unit] * weights[_LAST_MATRIX + unit]
        odds[node] = total


def _layer(n_inputs: int, width: int) -> Any:
    """Return an instruction for y = relu(x w + bias), on the first BATCH rows of float32 arrays.

    The sums stay in vector registers, which is three times as fast as any loop that numba makes.
    """
    vector, index = ir.VectorType(ir.FloatType(), width), ir.IntType(64)
    together = _FIRST // width  # rows, whose sums fill half of the registers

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
