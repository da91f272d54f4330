"""How often a model is right, as far as verdicts or its own probabilities can tell."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from noisygraph.data.labels import Annotations
from noisygraph.storage.schema import record

_FEWEST_VERDICTS = 10  # Fewer leave an interval that is mostly the prior's.
_SUREST = 0.999  # Confidence beyond this is not told apart.
_N_LEVELS = 200  # quantiles that stand for all the confidences
_N_DRAWS = 4000  # from the posterior, which place its ends to within half a point
# The grid of the recalibration P(right) = expit(offset + slope logit(confidence)), and its prior.
_OFFSETS, _OFFSET_SPREAD = np.linspace(-6, 6, 97), 2.0
_SLOPES = np.linspace(0, 1.25, 21)


@record("accuracy estimate")
@dataclass(frozen=True)
class AccuracyEstimate:
    """The share of right predictions among the fitted nodes that have no verdict.

    Attributes
    ----------
    accuracy : float
    basis : {"verdicts", "noise model"}
        What the estimate rests on. The noise model cannot see mistakes that the labels, the
        features and the neighbours all share, so its estimate may be far too high.
    low, high : float
        A 95% interval. Only verdicts can make it narrower than from 0 to 1.
    n_verdicts : int
        How many were used.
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
            "50 random nodes and pass their classes to fit as verified."
        )


def estimate_accuracy(
    probabilities: np.ndarray, said: Annotations, held_out: np.ndarray | None
) -> AccuracyEstimate:
    """Estimate the accuracy of `probabilities`.

    `held_out` has the verified nodes' probabilities as they would be without their own verdicts.
    Reviewers check doubtful nodes first, so the plain share of right ones among them would
    mislead. They show how often each level of confidence is right, in each of three strata: no
    label, a label that the prediction keeps, and one that it overrules. Where nobody looked, the
    interval stays wide.
    """
    checked = said.verified >= 0
    scored = checked if checked.all() else ~checked
    confidence, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    if held_out is None or np.sum(checked & ~said.vouched) < _FEWEST_VERDICTS:
        return AccuracyEstimate(float(confidence[scored].mean()), "noise model", 0.0, 1.0, 0)

    held_out, checked = held_out[~said.vouched[checked]], checked & ~said.vouched
    confidence[checked], predicted[checked] = held_out.max(axis=1), held_out.argmax(axis=1)
    strata = np.zeros(len(checked), np.int8)
    strata[said.nodes] = 1
    strata[said.nodes[said.codes == predicted[said.nodes]]] = 2
    rng, draws = np.random.default_rng(0), np.zeros(_N_DRAWS)
    for stratum in np.unique(strata[scored]):
        seen, others = checked & (strata == stratum), scored & (strata == stratum)
        right = predicted[seen] == said.verified[seen]
        accuracies, posterior = _recalibrated(confidence[seen], right, confidence[others])
        draws += others.sum() / scored.sum() * rng.choice(accuracies, _N_DRAWS, p=posterior)
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return AccuracyEstimate(float(draws.mean()), "verdicts", low, high, len(held_out))


def _recalibrated(
    seen: np.ndarray, right: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the accuracy at the confidences `others` for each point of the grid, and its weight.

    The weights are the posterior, given which predictions at the confidences `seen` were `right`.
    """
    offsets, slopes = (axis.reshape(-1, 1) for axis in np.meshgrid(_OFFSETS, _SLOPES))

    def log_odds(confidence: np.ndarray) -> np.ndarray:
        return offsets + slopes * logit(confidence.clip(1 - _SUREST, _SUREST))

    levels, places = np.unique(seen.round(3), return_inverse=True)
    fit = log_expit(log_odds(levels)) @ np.bincount(places, right)
    fit += log_expit(-log_odds(levels)) @ np.bincount(places, ~right)
    population = np.quantile(others, (np.arange(_N_LEVELS) + 0.5) / _N_LEVELS)
    prior = -((offsets[:, 0] / _OFFSET_SPREAD) ** 2) / 2
    return expit(log_odds(population)).mean(axis=1), softmax(fit + prior)
