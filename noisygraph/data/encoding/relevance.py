"""How much each part of a table says about the classes, so that junk cannot drown the rest.

A ridge fit does best when the variance of each block of columns is in proportion to the share h
of the target's variance that the block explains. That share is estimated by the method of
moments for variance components (Haseman and Elston 1972). With the block X (m, d) and the
targets Y (m, C) centred, K = XX' scaled to trace m, and Y scaled to |Y|^2 = m,

    T = |X'Y|^2 has the mean m + h S, where S is the sum of K_ij^2 over i != j.

T is taken to be gamma distributed, and h is its posterior mean on a grid. Where labels are few
the prior decides, and it favours blocks that are correlated along edges, as classes are.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import scipy.sparse as sp
from scipy.special import softmax

from noisygraph.backends.memory import sample_rows
from noisygraph.data.features import Matrix, dense
from noisygraph.data.graph import Graph
from noisygraph.data.labels import UNLABELLED, Annotations

_SHARES = np.geomspace(1e-4, 1, 25)  # the grid of h
_ROWS = 2000  # They show a share of 0.5%, and their Gram matrix is quick to make.
_EDGES = 5000  # They show a correlation of 0.04 in a single column.
_SIGNIFICANT = 3.0  # standard errors, which one junk column in 400 passes
_TILT = 0.4  # The prior goes as h^0.4 for a block that follows the edges, and else as h^-0.4.
_PRIOR_BLOCKS = 2.0  # the weight of that prior against what similar blocks show
_BY_CHANCE = 8  # Of n junk blocks, fewer than one has a likelihood ratio above n / 8.
_EM_ROUNDS = 10  # Stopping early keeps the learnt prior smooth.


def targets(
    graph: Graph, annotations: Annotations, n_classes: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield sampled rows and their labels, and then rows and their neighbours' labels."""
    n, verified, chances = graph.n_nodes, annotations.verified, annotations.probabilities
    checked = np.flatnonzero(verified != UNLABELLED)
    counted = ~annotations.reviewed[annotations.nodes]
    nodes = np.r_[annotations.nodes[counted], checked]
    codes = np.r_[annotations.codes[counted], verified[checked]]
    if chances is not None:
        guessed = np.flatnonzero(chances.any(axis=1) & (verified == UNLABELLED))
        nodes = np.r_[nodes, guessed]
        codes = np.r_[codes, chances.argmax(1)[guessed]]
    if annotations.positives_only:
        others = np.flatnonzero(np.bincount(nodes, minlength=n) == 0)
        nodes = np.r_[nodes, others]
        codes = np.r_[codes, np.zeros_like(others)]
    votes = sp.csr_array((np.ones(len(nodes), np.float32), (nodes, codes)), (n, n_classes))

    rows = _even_sample(nodes, codes, n_classes, rng)
    yield rows, _shares_of(votes[rows])
    near = np.unique(graph.adjacency[rows].indices)
    near = np.sort(rng.permutation(near)[:_ROWS])
    if len(near):
        yield near, _shares_of(graph.adjacency[near].sign() @ votes)


def _even_sample(
    nodes: np.ndarray, codes: np.ndarray, n_classes: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw labelled nodes so that a rare class is as likely as a common one."""
    keys = rng.exponential(size=len(nodes)) * np.bincount(codes, minlength=n_classes)[codes]
    return np.unique(nodes[np.argpartition(keys, min(_ROWS, len(keys) - 1))[:_ROWS]])


def _shares_of(votes: sp.csr_array) -> np.ndarray:
    return votes.toarray() / votes.sum(axis=1)[:, None]


def sample_edges(graph: Graph, rng: np.random.Generator) -> np.ndarray:
    """Return the two ends (2, m) of a few distinct edges."""
    matrix = graph.adjacency
    entries = sample_rows(matrix.nnz, 2 * _EDGES, rng)
    ends = np.array([np.searchsorted(matrix.indptr, entries, "right") - 1, matrix.indices[entries]])
    return ends[:, ends[0] < ends[1]]


def follows_edges(first: Matrix, second: Matrix, mean: np.ndarray, singly: bool) -> np.ndarray:
    """Tell whether a block, or `singly` each column, is correlated between the ends of edges."""
    if singly:
        products = (dense(first) - mean) * (dense(second) - mean)
    else:
        products = (first * second).sum(axis=1) - (first + second) @ mean + mean @ mean
        products = products[:, None]
    return np.abs(products.sum(axis=0)) > _SIGNIFICANT * np.sqrt(np.sum(products**2, axis=0))


def share_likelihood(block: Matrix, y: np.ndarray, singly: bool) -> np.ndarray:
    """Return the log likelihood of each share: a row for the block, or `singly` for each column."""
    m, d = block.shape
    y = y - y.mean(axis=0)
    aligned = np.sum((block.T @ y) ** 2, axis=1)
    own = np.sum(y**2, axis=1)
    if singly or d < m / 4:
        x = dense(block) - np.asarray(block.mean(axis=0), np.float64)
        if singly:
            trace = np.sum(x**2, axis=0)
            return _log_likelihood(trace, trace**2 - np.sum(x**4, axis=0), aligned - own @ x**2, y)
        lengths = np.sum(x**2, axis=1)
        total = np.sum((x.T @ x) ** 2)
    else:
        gram = dense(block @ block.T).astype(np.float64)
        gram -= gram.mean(axis=0)
        gram -= gram.mean(axis=1, keepdims=True)
        lengths, total = gram.diagonal(), np.vdot(gram, gram)
    trace, off_diagonal = np.array([[lengths.sum()], [total - lengths @ lengths]])
    return _log_likelihood(trace, off_diagonal, aligned.sum() - lengths @ own, y)


def posterior_shares(likelihood: np.ndarray, linked: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """Return each block's expected share, under a prior that it learns with blocks like it.

    So many weak columns all count, and a few strong ones stand out from many that are noise.
    Blocks are alike if they agree in being `wide`, and in being `linked`: following the edges.
    """
    shares = np.empty(len(likelihood))
    for follows, is_wide in product((False, True), repeat=2):
        alike = (linked == follows) & (wide == is_wide)
        start = softmax(np.log(_SHARES) * _TILT * (2 * follows - 1) * linked.any())
        prior = start
        for _ in range(_EM_ROUNDS):
            posterior = softmax(likelihood[alike] + np.log(prior), axis=1)
            prior = posterior.sum(axis=0) + _PRIOR_BLOCKS * start
        own = posterior @ _SHARES
        # Among many blocks some fit the labels by chance. Favouring those would make held-out
        # labels look predictable, so all that do not stand out get the same share.
        gain = likelihood[alike].max(axis=1) - likelihood[alike, 0]
        if (ordinary := gain < np.log(max(1, len(own) / _BY_CHANCE))).any():
            own[ordinary] = own[ordinary].mean()
        shares[alike] = own
    return shares


def _log_likelihood(
    trace: np.ndarray, off_diagonal: np.ndarray, aligned: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Return (n_blocks, n_shares) from tr K, S, and the sum of K_ij y_i'y_j over i != j."""
    m, scatter = len(y), y.T @ y
    if np.trace(scatter) < 1e-9:
        return np.zeros((len(trace), len(_SHARES)))
    unit = m / np.maximum(trace, 1e-9)
    s = np.maximum(off_diagonal * unit**2, 1e-9)[:, None]
    t = np.maximum(1 + aligned * unit / np.trace(scatter), 0)[:, None]  # T / m
    freedom = np.trace(scatter) ** 2 / np.sum(scatter**2) * m**2 / s
    mean = 1 + _SHARES * s / m
    return -freedom / 2 * (t / mean + np.log(mean) - t)
