"""How many labels are wrong, as far as the model and the verdicts can tell.

Reviewers check the worst rows first, so their verdicts are no random sample. The labels are ranked
by suspicion and cut into strata, and a verdict speaks only for its own stratum. Each stratum's
share of wrong labels has two Beta posteriors. The prior of one is that the model overstates the
errors, and of the other that it misses many. The interval takes its low end from the first and its
high end from the second, so it stays wide wherever nobody has looked.
"""

import numpy as np
from numpy import ndarray

_STRATA = np.array([0.02, 0.06, 0.15, 0.4])  # where the labels, worst first, are cut
_DRAWS = 4000
_LOW_STRENGTH, _HIGH_STRENGTH = 1.0, 3.0  # of the two priors, in verdicts
_HIDDEN = 0.16  # the prior mean share of wrong labels among those that the model believes
_LEAST_DOUBT = 0.01  # A rate under this may be the model's own mistakes.
_MOST_UNCHECKED = 0.25  # With more of the labels in strata without a verdict, the rate is a bound.


class Strata:
    """`suspicion` is each label's chance of being wrong, without its own verdict.

    `sampled` marks the labels whose verdict could have gone either way, `settled` all that have a
    verdict, and `wrong` those that were found wrong.
    """

    def __init__(
        self, suspicion: ndarray, sampled: ndarray, settled: ndarray, wrong: ndarray
    ) -> None:
        self.n_labels, self.n_wrong = len(suspicion), int(wrong.sum())
        order = np.argsort(-suspicion, kind="stable")
        parts = np.split(order, np.ceil(_STRATA * len(suspicion)).astype(int))
        self.unchecked = [part[~settled[part]] for part in parts]
        checked = [part[sampled[part]] for part in parts]
        self.sizes, self.n_checked = (
            np.array([*map(len, rows)]) for rows in (self.unchecked, checked)
        )
        self.n_found = np.array([wrong[rows].sum() for rows in checked])
        self.expected, self.expected_checked = (
            np.array([suspicion[part].sum() / max(len(part), 1) for part in rows]).clip(
                1e-6, 1 - 1e-6
            )
            for rows in (self.unchecked, checked)
        )

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.sizes[self.n_checked == 0].sum() > _MOST_UNCHECKED * self.n_labels)

    def interval(self, credit: float) -> tuple[float, float]:
        """Return the 95% interval. The share `credit` of the errors seen is taken as sure."""
        rng, sizes, n = np.random.default_rng(0), self.sizes, max(self.n_labels, 1)
        shape = _DRAWS, len(sizes)
        low = rng.beta(*self._posterior(max(credit, 0.01) * self.expected, _LOW_STRENGTH), shape)
        # The verdicts in a stratum may be on its worst rows. The others are then that much better.
        low *= np.minimum(self.expected / self.expected_checked, 1)
        unseen = self.n_checked == 0
        seen_by_model = credit * self.expected[unseen] @ sizes[unseen]
        seen_by_model -= max(2 * np.sqrt(seen_by_model), _LEAST_DOUBT * sizes[unseen].sum())
        least = np.quantile(rng.binomial(sizes * ~unseen, low).sum(axis=1), 0.025, method="lower")
        high = rng.beta(*self._posterior(self._high_prior, _HIGH_STRENGTH), shape)
        most = np.quantile(rng.binomial(sizes, high).sum(axis=1), 0.975, method="higher")
        return float(self.n_wrong + least + max(seen_by_model, 0)) / n, float(
            self.n_wrong + most
        ) / n

    @property
    def _high_prior(self) -> ndarray:
        return self.expected + _HIDDEN * (1 - self.expected)

    def _posterior(self, mean: ndarray, strength: float) -> tuple[ndarray, ndarray]:
        """The prior's right labels fade as verdicts come, or they would hide what those found."""
        fading = strength * (1 - mean) / (1 + self.n_checked / strength)
        return self.n_found + strength * mean, self.n_checked - self.n_found + fading
