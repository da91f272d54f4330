"""The F1 that flow diffusion is guaranteed, up to lower-order terms, on the local random graph.

Both bounds are from Back de Luca, Fountoulakis and Yang (2024). For a cluster of k nodes among n,
with edge probability p inside and q across its boundary, the structural signal is
gamma = p (k - 1) / (q (n - k)): a member's edges inside for each edge that leaves.
"""

from noisygraph.data.checks import check_number


def f1_bound_without_labels(gamma: float) -> float:
    """Return 1 / (1 + 1 / gamma + 1 / (2 gamma^2)), the bound for plain diffusion.

    `gamma` is a member's edges inside the cluster for each edge that leaves it.

    >>> f1_bound_without_labels(1.0)
    0.4
    """
    square = check_number(gamma, "gamma") ** 2
    return square / (square + gamma + 0.5)


def f1_bound_with_labels(gamma: float, a0: float, a1: float) -> float:
    """Return the bound for label-weighted diffusion.

    It is 1 / (1 + (1 - a1) / 2 + (1 - a0) / (2 gamma) + (1 - a0)^2 / (2 a1 gamma^2)). Labels are
    worth using where this exceeds `f1_bound_without_labels(gamma)`.

    Parameters
    ----------
    gamma : float
        A member's edges inside the cluster for each edge that leaves it.
    a0, a1 : float
        The share of right flags outside the cluster, and inside it.

    Examples
    --------
    >>> round(f1_bound_with_labels(1.0, a0=0.8, a1=0.8), 3)
    0.816
    """
    check_number(gamma, "gamma")
    false_share = 1 - check_number(a0, "a0", 0, 1)
    if check_number(a1, "a1", 0, 1) == 0 or gamma == 0:
        return 0.0
    leak = false_share / gamma
    return 1 / (1 + (1 - a1) / 2 + leak / 2 + leak**2 / (2 * a1))
