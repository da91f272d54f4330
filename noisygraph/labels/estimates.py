"""The one estimator: how many nodes have a wrong class, as spot checks show it.

Let z_i be 1 if the class of node i is wrong, and g_i the model's chance of that, without the node's
own verdict. Prediction-powered inference (Angelopoulos et al. 2023) counts

    sum over all N nodes of g_i  +  N times the mean of z_i - g_i over the spot checks

That is unbiased however poor the model is, and precise where it is good. Verdicts on other rows
improve g, and are no part of the mean.

A normal interval fails where mistakes are rare. So the residuals of the other nodes are drawn from
a Polya urn. It holds those of the spot checks, and as a prior one mistake of the model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from noisygraph.backends.memory import private_rng

# The part of that mistake which widens an end of the interval; the rest pulls it in. For a constant
# g these give the intervals of Jeffreys, and of Clopper and Pearson. Predictions need the wider,
# since they move with the spot checks that they learn from.
_FOR_LABELS, _FOR_PREDICTIONS = 0.5, 1.0
_TAIL = 0.025
_N_DRAWS, _STEP = 4000, 0.1  # from the urn, which groups residuals that are this close


class Count(NamedTuple):
    """An estimate, and its 95% interval."""

    value: float
    low: float
    high: float


class Errors(NamedTuple):
    """For each node: g, the chance of z = 1 with its verdict, and the least and most that z is."""

    doubt: ndarray
    chance: ndarray
    least: ndarray
    most: ndarray


@dataclass(frozen=True)
class SpotChecks:
    """The probabilities `p` (n, C), and the verdicts that they can be measured by.

    The reviewed `rows` are `allowed` some classes, and have the probabilities `held_out` without
    their verdicts. `drawn` marks the spot checks, skipped ones too. They are a simple random sample
    within each of the `strata`, which are masks of the nodes.
    """

    p: ndarray
    rows: ndarray
    allowed: ndarray
    held_out: ndarray
    drawn: ndarray
    strata: list[ndarray]

    @cached_property
    def reviewed(self) -> ndarray:
        return np.bincount(self.rows, minlength=len(self.p)) > 0

    @cached_property
    def settled(self) -> ndarray:
        """A mask of the nodes whose verdicts leave one class."""
        return np.bincount(self.rows, self.allowed.sum(axis=1) == 1, len(self.p)) > 0

    @cached_property
    def of_predictions(self) -> Errors:
        """The errors of the likeliest classes, each predicted without its own verdict."""
        codes = self.p.argmax(axis=1)
        codes[self.rows] = self.held_out.argmax(axis=1)
        return self.errors(codes)

    def errors(self, codes: ndarray) -> Errors:
        """Return what is known of the errors among these classes (n,)."""
        at = np.arange(len(self.rows)), codes[self.rows]
        chance = 1 - self.p[np.arange(len(codes)), codes]
        doubt = chance.copy()
        least = np.zeros(len(codes), bool)
        doubt[self.rows] = 1 - self.held_out[at]
        least[self.rows] = ~self.allowed[at]
        return Errors(doubt, chance, least, least | ~self.settled)

    def wrong_labels(self, codes: ndarray) -> Count:
        """Count the wrong ones among the labels `codes` (n,), where -1 is none."""
        errors = self.errors(codes)
        seen = self.reviewed & (codes >= 0)
        known = [x[seen].sum() for x in (errors.chance, errors.least, errors.most)]
        return Count(*np.add(known, self._unreviewed(errors, [codes >= 0], _FOR_LABELS)).tolist())

    def wrong_predictions(self) -> Count:
        """Count the nodes whose likeliest class is wrong."""
        unsettled = self.p[self.reviewed & ~self.settled]
        known = (1 - unsettled.max(axis=1)).sum(), 0, len(unsettled)
        others = self._unreviewed(self.of_predictions, self.strata, _FOR_PREDICTIONS)
        return Count(*np.add(known, others).tolist())

    def _unreviewed(self, errors: Errors, strata: list[ndarray], caution: float) -> Count:
        """Count the errors of the nodes in `strata` that have no verdict."""
        rng = private_rng()
        parts = (self._draws(errors, nodes, caution, rng) for nodes in strata)
        values, fewest, most = zip(*parts, strict=True)
        low = np.quantile(sum(fewest), _TAIL)
        high = np.quantile(sum(most), 1 - _TAIL)
        return Count(float(np.clip(sum(values), low, high)), float(low), float(high))

    def _draws(
        self, errors: Errors, nodes: ndarray, caution: float, rng: np.random.Generator
    ) -> tuple[float, ndarray, ndarray]:
        """Return that count for one stratum; and draws of it, with each unknown z at 0 and at 1."""
        doubt, chance, least, most = (x[nodes] for x in errors)
        drawn, seen = self.drawn[nodes], self.reviewed[nodes]
        n_unseen = np.count_nonzero(~seen)
        mistakes = (_typical(1 - doubt), -_typical(doubt))
        if not drawn.any():
            return doubt[~seen].sum(), np.zeros(1), np.full(1, n_unseen)

        def count(residuals: ndarray, z: ndarray) -> ndarray:
            return np.asarray(np.clip(doubt.sum() + residuals - z[seen].sum(), 0, n_unseen))

        def draws(z: ndarray, upwards: float) -> ndarray:
            prior = mistakes, (upwards, 1 - upwards)
            return count(urn_totals((z - doubt)[drawn], *prior, len(z), rng), z)

        mean = (chance - doubt)[drawn].sum() / (drawn.sum() + 1)
        low = draws(least, 1 - caution)
        high = draws(most, caution)
        # Spot checks that found no error prove none.
        return float(count(len(doubt) * mean, chance)), low * least[drawn].any(), high


def urn_totals(
    sample: ndarray,
    prior: Sequence[float],
    weights: Sequence[float],
    size: int,
    rng: np.random.Generator,
) -> ndarray:
    """Return draws of the total of a population of that `size`, which has the `sample`."""
    _, groups, counts = np.unique(np.round(sample / _STEP), return_inverse=True, return_counts=True)
    values = np.append(np.bincount(groups, sample) / counts, prior)
    shares = rng.dirichlet(np.append(counts, weights), _N_DRAWS)
    return np.asarray(sample.sum() + rng.multinomial(size - len(sample), shares) @ values)


def _typical(confidence: ndarray) -> float:
    """Return the mean confidence in a class, where each node counts by that confidence."""
    return float(confidence @ confidence / (confidence.sum() + 1e-12))
