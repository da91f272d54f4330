"""How often a model is right, as far as spot checks or its own probabilities can tell."""

from dataclasses import dataclass

import numpy as np

from noisygraph.labels.estimates import SpotChecks
from noisygraph.storage.schema import record


@record("accuracy estimate")
@dataclass(frozen=True)
class AccuracyEstimate:
    """The share of right predictions among the fitted nodes whose class was not verified.

    Attributes
    ----------
    accuracy : float
    basis : {"verdicts", "noise model"}
        What the estimate rests on. The noise model cannot see mistakes that the labels, the
        features and the neighbours all share, so its estimate may be far too high.
    low, high : float
        A 95% interval. Only spot checks can make it narrower than from 0 to 1.
    n_verdicts : int
        How many spot checks there were.
    """

    accuracy: float
    basis: str
    low: float
    high: float
    n_verdicts: int

    def __float__(self) -> float:
        return self.accuracy

    def __str__(self) -> str:
        if self.basis == "verdicts":
            return (
                f"About {self.accuracy:.0%} of the predictions are right (95% interval "
                f"{self.low:.0%} to {self.high:.0%}), judged by {self.n_verdicts:,} verdicts."
            )
        return (
            f"About {self.accuracy:.0%} of the predictions are right by the noise model, which "
            "misses mistakes that the labels, features and neighbours share. To measure it, check "
            "50 random nodes, and give their classes to fit as verified, with sampled=True."
        )


def estimate_accuracy(probabilities: np.ndarray, checks: SpotChecks | None) -> AccuracyEstimate:
    """Estimate the accuracy of `probabilities`, which `checks` has too if there are verdicts."""
    if checks is None:
        return AccuracyEstimate(float(probabilities.max(axis=1).mean()), "noise model", 0.0, 1.0, 0)
    n_open = max(int(np.count_nonzero(~checks.settled)), 1)
    accuracy, high, low = (1 - count / n_open for count in checks.wrong_predictions())
    n_checks = int(np.count_nonzero(checks.drawn & checks.reviewed))
    basis = "verdicts" if n_checks else "noise model"
    return AccuracyEstimate(accuracy, basis, low, high, n_checks)
