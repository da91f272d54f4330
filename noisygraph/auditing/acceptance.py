"""Which cleaned labels can be used unchecked, by Learn then Test (Angelopoulos et al. 2021).

The nodes are ranked by confidence, each without its own verdict. A cut of that ranking passes if
the spot checks above it rule out too many errors there, by an exact hypergeometric test. The tests
run in a fixed sequence, down from the cut that the model expects to pass most easily, and stop at
the first failure. So all of them together make a false promise no more often than one would.

Strata that were sampled at different rates are tested apart, and share that risk.
"""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import betaincinv

from noisygraph.labels.estimates import SpotChecks

_RISK = 0.05
_N_CUTS, _N_TRIES = 100, 60  # of the ranking; and of numbers of further spot checks
_MODEL_WEIGHT = 10  # spot checks that the model's doubt is worth, in a forecast of further ones
_FORECAST_QUANTILES = 0.7, 0.05  # of the error rate: the second, if the first fails


class Cuts(NamedTuple):
    """Counts of the nodes above each cut, and the mean of their `doubt`.

    `found` errors are among the spot checks that were `drawn`, and `known` ones among all the
    reviewed nodes. `n_verified` counts the verified nodes on both sides of the cuts.
    """

    sizes: ndarray
    doubt: ndarray
    drawn: ndarray
    found: ndarray
    unreviewed: ndarray
    known: ndarray
    n_verified: float

    @classmethod
    def of(cls, checks: SpotChecks, ranking: ndarray) -> Cuts:
        sizes = np.unique(np.ceil(np.linspace(0, len(ranking), _N_CUTS + 1)[1:]).astype(int))
        errors, drawn, reviewed = checks.of_predictions, checks.drawn, checks.reviewed
        masks = errors.doubt, drawn, drawn & errors.most, ~reviewed, reviewed & errors.most
        doubt, *counts = (np.cumsum(mask[ranking])[sizes - 1] for mask in masks)
        return cls._make([sizes, doubt / sizes, *counts, checks.settled[ranking].sum()])

    def widest(self, error: float, risk: float) -> int | None:
        """Return the last cut that passes in the sequence."""
        from scipy.stats import hypergeom  # Here, since it is slow to import.

        allowed = np.floor(error * (self.unreviewed + self.n_verified))
        too_many = np.minimum(self.known + allowed + 1, self.sizes)
        chance = hypergeom.cdf(self.found, self.sizes, too_many, self.drawn)
        passes = (chance <= risk) | (allowed >= self.unreviewed)
        # Square roots of rates have the same sampling variance, whatever the rate.
        limit = np.minimum((allowed + 1) / np.maximum(self.unreviewed, 1), 1)
        start = int(np.argmax(np.sqrt(self.drawn) * (np.sqrt(limit) - np.sqrt(self.doubt))))
        n_passed = int(np.logical_and.accumulate(passes[start:]).sum())
        return start + n_passed - 1 if n_passed else None

    def after(self, share: float, quantile: float) -> Cuts:
        """Return a forecast for when that share of the unreviewed nodes are spot checks too."""
        more = np.floor(share * self.unreviewed).astype(int)
        errors = _MODEL_WEIGHT * self.doubt
        errors += self.found + 1e-9
        rate = betaincinv(errors, self.drawn + _MODEL_WEIGHT - errors + 1e-6, quantile)
        wrong = np.minimum(np.ceil(more * rate + np.sqrt(more * rate)), more).astype(int)
        return self._replace(
            drawn=self.drawn + more,
            found=self.found + wrong,
            unreviewed=self.unreviewed - more,
            known=self.known + wrong,
            n_verified=self.n_verified + more[-1],
        )


class Acceptance:
    """The tests for one set of spot checks."""

    def __init__(self, checks: SpotChecks) -> None:
        self.checks = checks
        order = np.argsort(checks.of_predictions.doubt, kind="stable")
        self.rankings = [order[nodes[order]] for nodes in checks.strata]
        self.cuts = [Cuts.of(checks, ranking) for ranking in self.rankings]

    def accepted(self, error: float) -> ndarray:
        """Mark the nodes without a verdict that are accepted."""
        mask = np.zeros(len(self.checks.p), bool)
        for stratum, cut in _passed(self.cuts, error):
            mask[self.rankings[stratum][: self.cuts[stratum].sizes[cut]]] = True
        return mask & ~self.checks.reviewed

    def checks_needed(self, error: float) -> int | None:
        """Return how many more spot checks are expected to get more labels accepted than that."""
        n_open = np.count_nonzero(~self.checks.reviewed)
        if not n_open or self.accepted(error).any():
            return 0
        tries = np.unique(np.geomspace(10, max(n_open / 2, 10), _N_TRIES).round(-1)).astype(int)
        for quantile, more in product(_FORECAST_QUANTILES, tries[tries < n_open].tolist()):
            cuts = [stratum.after(more / n_open, quantile) for stratum in self.cuts]
            if sum(cuts[stratum].unreviewed[cut] for stratum, cut in _passed(cuts, error)) > more:
                return more
        return None


def _passed(strata: list[Cuts], error: float) -> list[tuple[int, int]]:
    """Return each stratum in which a cut passes, with the widest."""
    total = sum(cuts.drawn[-1] for cuts in strata)
    widest = {
        k: cuts.widest(error, _RISK * cuts.drawn[-1] / total)
        for k, cuts in enumerate(strata)
        if cuts.drawn[-1]
    }
    return [(k, cut) for k, cut in widest.items() if cut is not None]
