"""The two losses. Each gives its value, as a scalar on the device, and its gradient."""

from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import blocks

_TINY = 1e-30


def label_loss(logits: Array, targets: Array, backend: Backend) -> tuple[Array, Array]:
    """Return Eq. 12, -sum_ic t_ic log softmax(logits)_ic, and d_logits in the place of `logits`.

    A row of `targets` sums to that node's weight, which may be 0.
    """
    p = backend.softmax(logits)
    loss = -(targets * backend.xp.log(p + _TINY)).sum()
    p *= backend.row_sums(targets)[:, None]
    p -= targets
    return loss, p


def graph_loss(
    z: Array,
    table: Array,
    ties: Array,
    weights: Array,
    negatives: slice,
    temperature: float,
    d_z: Array,
    backend: Backend,
) -> Array:
    """Return Eq. 8 for the first m rows of z (n, w), and add its gradient to d_z.

        sum_i weights_i (log sum_{k != i} e_ik - log sum_c ties_ic e_{i, table_ic})

    Here e_ik = exp((cos(z_i, z_k) - 1) / temperature); the 1 cancels, and prevents overflow.
    Rows of z have length sqrt(w), so the cosine is a dot product over w. The first sum is
    estimated from the rows in `negatives`, a slice with a step. Step 1 makes it exact.
    """
    xp, (n, width), m = backend.xp, z.shape, len(table)
    scale, shift = 1 / (width * temperature), 1 / temperature

    e = backend.table_dots(z, table)
    e *= scale
    e -= shift
    xp.exp(e, out=e)
    e *= ties
    numerator = backend.row_sums(e) + _TINY
    e *= (-scale * weights / numerator)[:, None]
    backend.table_dots_backward(e, z, table, d_z)
    loss = -(weights * xp.log(numerator)).sum()

    first, last, step = negatives.indices(n)
    others = z[negatives] * scale
    d_others, k = xp.zeros_like(others), len(others)
    for part in blocks(m, k):
        e = z[part] @ others.T
        e -= shift
        xp.exp(e, out=e)
        # The negatives from `low` to `high` are rows of this block, and must skip themselves.
        low, high = (len(range(first, min(end, last), step)) for end in (part.start, part.stop))
        own = xp.arange(low, high)
        own_rows = own * step + (first - part.start)
        e[own_rows, own] = 0
        total = backend.row_sums(e) + _TINY
        mean = total / k
        mean[own_rows] *= k / max(k - 1, 1)
        loss += (weights[part] * xp.log(mean * max(n - 1, 1))).sum()
        share = (weights[part] / total)[:, None]
        d_z[part] += (e @ others) * share
        backend.add_product(e.T, z[part] * share, d_others)
    d_z[negatives] += d_others * scale
    return loss
