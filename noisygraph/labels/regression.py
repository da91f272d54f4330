"""Bayesian multinomial regression, as verdicts are fitted by.

    logit_ic = sum_e a_e s_eic + F_i W_c,      a ~ Normal(m, V),   W_jc ~ Normal(0, k_j^2)

A verdict's likelihood is the probability of the classes that it leaves. The fit is made for
several k, and averaged by their Laplace evidence.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.linalg.lbfgs import minimise

_TOLERANCE = 1e-4  # of the loss, relative to its size


class Design(NamedTuple):
    """The regression in standard normal unknowns x (E,) and y (r, C), for m weighted verdicts.

    The logits (m, C) are `offset` + x . `terms` + `basis` y. `allowed` marks the open classes,
    or has the likelihood of each.
    """

    offset: ndarray
    terms: ndarray
    basis: ndarray
    allowed: ndarray
    weights: ndarray

    def probabilities(self, point: ndarray) -> ndarray:
        """Return those of the verdicts' rows, for the `point` that joins x and y."""
        x = point[: len(self.terms)]
        y = point[len(self.terms) :].reshape(-1, self.offset.shape[1])
        from_terms = (x @ self.terms.reshape(len(x), -1)).reshape(self.offset.shape)
        return HOST.softmax(self.offset + from_terms + self.basis @ y)

    def loss(self, point: ndarray) -> tuple[float, ndarray]:
        """Return -log (prior times likelihood), and its gradient."""
        p = self.probabilities(point)
        kept = (p + 1e-300) * self.allowed
        likelihood = HOST.row_sums(kept)
        d_logits = (p - kept / likelihood[:, None]) * self.weights[:, None]
        d_x = self.terms.reshape(len(self.terms), -1) @ d_logits.ravel()
        d_y = self.basis.T @ d_logits
        value = point @ point / 2 - self.weights @ np.log(likelihood)
        return value, point + np.concatenate([d_x, d_y.ravel()])

    def log_evidence(self, point: ndarray) -> float:
        """Return Laplace's, with the Hessian taken as diagonal in y, and one class not free."""
        p, n_terms = self.probabilities(point), len(self.terms)
        weighted = p * self.weights[:, None]
        n_classes = p.shape[1]
        centred = (self.terms - (self.terms * p).sum(axis=2, keepdims=True)).reshape(n_terms, -1)
        of_x = np.linalg.slogdet(np.eye(n_terms) + (centred * weighted.ravel()) @ centred.T)[1]
        of_y = np.log1p(np.square(self.basis).T @ (weighted * (1 - p))).sum() * (1 - 1 / n_classes)
        return float(-self.loss(point)[0] - (of_x + of_y) / 2)

    def likeliest(self, start: ndarray) -> ndarray:
        """Minimise the loss. The search runs in units of a guess at the posterior's deviations."""
        n_classes = self.offset.shape[1]
        of_x = np.square(self.terms).sum(axis=2) / 4
        of_y = np.square(self.basis.T)
        curvature = np.append(of_x @ self.weights, np.repeat(of_y @ self.weights, n_classes))
        units = (1 + curvature / (2 * n_classes)) ** -0.5

        def loss(scaled: ndarray) -> tuple[float, ndarray]:
            value, gradient = self.loss(scaled * units)
            return value, gradient * units

        return minimise(loss, start / units, _TOLERANCE) * units


def regress(
    scores: ndarray,
    features: ndarray,
    allowed: ndarray,
    weights: ndarray,
    covariance: ndarray,
    scales: ndarray,
) -> tuple[ndarray, ndarray]:
    """Return the likeliest a - m and W, as a mean over the rows k of `scales`.

    m is 1 for the first score, and else 0. With R R' = V and F diag(k) = U S Q', the results are
    R x and diag(k) Q y. So y has no more rows than F has.
    """
    root = np.linalg.cholesky(covariance)
    n_scores = len(scores)
    n_classes = allowed.shape[1]
    terms = np.tensordot(root.T, scores - scores.mean(axis=2, keepdims=True), 1)
    fits = []
    x = np.zeros(n_scores)
    white = np.zeros((features.shape[1], n_classes))
    for k in scales:
        left, lengths, axes = np.linalg.svd(features * k, full_matrices=False)
        design = Design(scores[0], terms, left * lengths, allowed, weights)
        point = design.likeliest(np.append(x, axes @ white))
        x = point[:n_scores]
        white = axes.T @ point[n_scores:].reshape(-1, n_classes)
        fits.append((design.log_evidence(point), x, k[:, None] * white))
    evidence, xs, slopes = zip(*fits, strict=True)
    shares = HOST.softmax(np.array([evidence]))[0]
    return root @ (shares @ xs), np.tensordot(shares, slopes, 1)
