"""The losses. Each works where its arrays lie, and leaves its value and its gradient there."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from noisygraph import linalg
from noisygraph.backends import Array, Backend, backend_of
from noisygraph.backends.base import with_entries
from noisygraph.backends.checks import check_count, check_number
from noisygraph.backends.memory import blocks

_LEAST_STRIP = 256  # rows; a thinner product wastes the BLAS
_MOST_KEPT = 2**25  # similarities that wait between two passes; more are computed twice


def label_loss(
    logits: Any, targets: Any, *, backend: str | Backend | None = None
) -> tuple[Array, Array]:
    """Return the cross entropy -sum_i w_i log sum_c p_ic t_ic / w_i, and d_logits.

    Here p = softmax(logits), and row i of the targets t sums to the node's weight w_i, which may
    be 0. With one class in a row this is Eq. 12 of the RNCGLN paper. With a row proportional to
    P(label | class) it is the likelihood of a noisy label (Patrini et al. 2017).

    Parameters
    ----------
    logits : array of shape (n, n_classes)
    targets : array of that shape, or whole numbers of shape (n,)
        The numbers are classes from 0 up, or -1 for no label. The loss is then the labels' mean.

    Examples
    --------
    >>> loss, d_logits = label_loss(np.log([[0.25, 0.75], [0.5, 0.5]]), [1, -1])
    >>> round(float(np.exp(-loss)), 6), d_logits.round(6).tolist()
    (0.75, [[0.25, -0.25], [0.0, 0.0]])
    """
    device = backend_of(logits, targets, backend=backend)
    return _loss_by_class(_by_class(logits, device), targets, device)


def bounded_label_loss(
    logits: Any, targets: Any, *, backend: str | Backend | None = None
) -> tuple[Array, Array]:
    """Return `label_loss` of softmax(logits), as in the code of RNCGLN's authors, and d_logits.

    The second softmax sees numbers from 0 to 1, so a wrong label can cost at most 1 more than a
    right one.

    Examples
    --------
    >>> wrong, right = (bounded_label_loss([[99.0, 0.0]], [label])[0] for label in (1, 0))
    >>> round(float(wrong - right), 6)
    1.0
    """
    device = backend_of(logits, targets, backend=backend)
    p = _by_class(logits, device)
    p /= device.exp_columns(p)
    loss, d_p = _loss_by_class(p.copy(), targets, device)
    return loss, device.softmax_backward(d_p, p.T.copy())


def _by_class(logits: Any, device: Backend) -> Array:
    """Return a copy with a row for each class, since long rows are far faster than short ones."""
    logits = device.matrix(logits, "logits")
    if not logits.shape[1]:
        raise ValueError("logits has no columns; give one for each class")
    return logits.T.copy()


def _loss_by_class(x: Array, targets: Any, device: Backend) -> tuple[Array, Array]:
    """Return `label_loss` of the logits x (n_classes, n), which are overwritten.

    Its gradient is w (p - q), where q is the posterior over a node's targets. That is a softmax of
    its own, so that a class which p has rounded to 0 keeps its loss and its gradient.
    """
    xp, targets, (n_classes, n) = device.xp, device.asarray(targets), x.shape
    if targets.shape == (n, n_classes):
        t = device.matrix(targets, "targets", x.dtype).T.copy()
        weights = device.column_sums(t)
        t += weights == 0  # A node with no weight takes any class.
        q = xp.where(t > 0, x, -math.inf)
        log_joint = q.max(axis=0)
        device.exp_columns(q)
        q *= t
        joint = device.column_sums(q) / (weights + (weights == 0))
        log_joint += xp.log(joint)
        q *= (weights > 0) / joint
        cells: Any = ...
    elif targets.shape == (n,) and targets.dtype.kind in "iu":
        if bool(((targets < -1) | (targets >= n_classes)).any()):
            raise ValueError(f"targets must be classes from 0 to {n_classes - 1}, or -1 for none")
        weights = (targets >= 0).astype(x.dtype)
        weights /= xp.maximum(weights.sum(), 1)
        cells, q = (xp.maximum(targets, 0), xp.arange(n)), weights
        log_joint = xp.where(targets >= 0, x[cells], 0)
    else:
        raise ValueError(
            f"targets must be {n} whole numbers, or a matrix of shape {n, n_classes} like the "
            f"logits; they are {targets.dtype} of shape {targets.shape}"
        )
    top, total = x.max(axis=0), device.exp_columns(x)
    x *= weights / total
    x[cells] -= q
    return (weights * (top - log_joint + xp.log(total))).sum(), x.T.copy()


def contrastive_loss(
    z: Any,
    ties: Any,
    temperature: float = 1.0,
    n_negatives: int | None = None,
    *,
    weights: Any = None,
    random_state: Any = None,
    backend: str | Backend | None = None,
) -> tuple[Array, Array]:
    """Return Eq. 8 of the RNCGLN paper, which draws tied rows of z together, and d_z.

        sum_i weights_i (log sum_{k != i} e_ik - log sum_j ties_ij e_ij)

    Here e_ij = exp(cos(z_i, z_j) / temperature). A row without ties adds no term of its own.

    Parameters
    ----------
    z : array of shape (n, width)
        Rows may have any length. A row of zeros has the cosine 0 with all, and no gradient.
    ties : sparse matrix of shape (m, n)
        Weights that are not negative. With m < n, the later rows of z are only partners: both i
        and k then run over the first m.
    n_negatives : int, optional
        Estimate the first sum from about so many rows, evenly spaced from a random start. The
        default is the exact sum, whose time grows as m^2.
    weights : array of shape (m,), optional
        The default is 1 / m for each.
    random_state : int, Generator or None
        For that start.

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> ties = sp.csr_array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    >>> near, far = [[1, 0], [2, 0], [0, 1]], [[1, 0], [0, 1], [2, 0]]
    >>> [round(float(contrastive_loss(z, ties)[0]), 3) for z in (near, far)]
    [0.209, 0.669]
    """
    device = backend_of(z, ties, weights, backend=backend)
    xp = device.xp
    z = device.matrix(z, "z")
    ties = device.csr(ties)
    m = ties.shape[0]
    if not 2 <= m <= ties.shape[1] == len(z):
        raise ValueError(
            f"ties has the shape {ties.shape}; it needs a column for each of the {len(z)} rows of "
            "z, and from 2 rows to as many"
        )
    # At this temperature the product of two exponentials is the largest number there is.
    check_number(temperature, "temperature", round(2 / math.log(np.finfo(z.dtype).max), 3))
    weights = xp.full(m, 1 / m, z.dtype) if weights is None else device.asarray(weights, z.dtype)
    if weights.shape != (m,):
        raise ValueError(f"weights has the shape {weights.shape}; give one for each of {m} rows")
    stride = 1 if n_negatives is None else max(1, m // check_count(n_negatives, "n_negatives", 2))

    # Rows u have the length temperature^-1/2, so that e = exp(u u').
    squares = device.row_sums(z * z) * float(temperature)
    inverse = ((squares > 0) / xp.sqrt(squares + (squares == 0)))[:, None]
    u = z * inverse

    e = device.exp(linalg.sddmm(ties, u[:m], u, backend=device))
    e *= ties.data.astype(z.dtype, copy=False)
    pulls = with_entries(ties, e)
    numerator = linalg.spmm(pulls, xp.ones(len(z), z.dtype), backend=device)
    weights = weights * (numerator != 0)
    numerator = numerator + (numerator == 0)
    shares = (-weights / numerator)[:, None]
    d_u = xp.zeros_like(u)
    d_u[:m] = linalg.spmm(pulls, u, backend=device) * shares
    device.add_transposed_spmm(pulls, u[:m] * shares, d_u)

    if stride == 1:
        denominator = _all_pairs(u[:m], weights, d_u[:m], device)
    else:
        first = int(np.random.default_rng(random_state).integers(stride))
        denominator = _some_pairs(u[:m], weights, slice(first, m, stride), d_u[:m], device)

    d_u -= u * (float(temperature) * device.row_sums(u * d_u))[:, None]
    d_u *= inverse
    return (weights * (xp.log(denominator) - xp.log(numerator))).sum(), d_u


def _all_pairs(u: Array, weights: Array, d_u: Array, device: Backend) -> Array:
    """Return D_i = sum_{k != i} e_ik, and add the gradient of sum_i weights_i log D_i to d_u.

    With a = weights / D, that is G u for G_ik = e_ik (a_i + a_k). Both e and G are symmetric, so
    only strips of their upper halves are made.
    """
    xp, m = device.xp, len(u)

    def strips() -> Iterator[tuple[slice, Array]]:
        for part in blocks(m, m, max(device.block_size, _LEAST_STRIP * m)):
            e = device.exp(u[part] @ u[part.start :].T)
            own = xp.arange(part.stop - part.start)
            e[own, own] = 0
            yield part, e

    kept = list(strips()) if m * m / 2 <= _MOST_KEPT else None
    total = xp.zeros(m, u.dtype)
    for part, e in kept or strips():
        total[part] += device.row_sums(e)
        total[part.stop :] += device.column_sums(e)[len(e) :]
    a = weights / total
    for part, e in kept or strips():
        e *= a[part, None] + a[part.start :]
        d_u[part] += e @ u[part.start :]
        d_u[part.stop :] += e[:, len(e) :].T @ u[part]
    return total


def _some_pairs(u: Array, weights: Array, negatives: slice, d_u: Array, device: Backend) -> Array:
    """Do what `_all_pairs` does, with each D_i estimated from the rows `negatives`."""
    xp = device.xp
    m = len(u)
    first, _, step = negatives.indices(len(u))
    others = xp.ascontiguousarray(u[negatives])
    total, k = xp.empty(m, u.dtype), len(others)
    for part in blocks(m, k):
        e = device.exp(u[part] @ others.T)
        # The negatives from `low` to `high` are rows of this block, and must skip themselves.
        low, high = (len(range(first, end, step)) for end in (part.start, part.stop))
        own = xp.arange(low, high)
        e[own * step + (first - part.start), own] = 0
        total[part] = device.row_sums(e)
        shares = (weights[part] / total[part])[:, None]
        d_u[part] += (e @ others) * shares
        d_u[negatives] += e.T @ (u[part] * shares)
    total[negatives] *= k / (k - 1)
    return total * ((m - 1) / k)
