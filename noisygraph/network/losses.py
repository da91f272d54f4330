"""The losses. Each gives its value, as a scalar on the device, and its gradient."""

from collections.abc import Callable

from noisygraph.backends import Array, Backend
from noisygraph.backends.memory import blocks

LabelLoss = Callable[[Array, Array, Backend], tuple[Array, Array]]

_TINY = 1e-30  # keeps a row with no weight from dividing by zero


def label_loss(logits: Array, targets: Array, backend: Backend) -> tuple[Array, Array]:
    """Return -sum_i w_i log sum_c p_ic t_ic / w_i, and d_logits in the place of `logits`.

    Here p = softmax(logits), and row i of the targets t sums to the node's weight w_i, which may
    be 0. With one class in a row this is Eq. 12. With a row proportional to P(label | class) it is
    the likelihood of a noisy label (forward correction; Patrini et al. 2017).
    """
    p, weights = backend.softmax(logits), backend.row_sums(targets)
    joint = p * targets
    ratio = (weights + _TINY) / (backend.row_sums(joint) + _TINY)
    joint *= ratio[:, None]
    p *= weights[:, None]
    p -= joint
    return (weights * backend.xp.log(ratio)).sum(), p


def bounded_label_loss(logits: Array, targets: Array, backend: Backend) -> tuple[Array, Array]:
    """Return `label_loss` of softmax(logits), as in the authors' code, and a new d_logits.

    The second softmax sees numbers from 0 to 1, so a wrong label can cost at most 1 more than a
    right one.
    """
    p = backend.softmax(logits)
    loss, d_p = label_loss(p.copy(), targets, backend)
    return loss, backend.softmax_backward(d_p, p)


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
