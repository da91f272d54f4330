"""The interval for the noise rate, on simulated rankings whose truth is known."""

import numpy as np
import pytest

from noisygraph.auditing.strata import Strata

N = 2000


def review(how, suspicion, wrong, rng):
    return {"random": rng.permutation(N)[:60], "worst first": np.argsort(-suspicion)[:300]}[how]


@pytest.mark.parametrize("hidden", [0, 0.05, 0.3])
@pytest.mark.parametrize("how", ["random", "worst first"])
def test_the_interval_holds_the_rate_however_the_rows_were_chosen(how, hidden):
    rng, held, widths = np.random.default_rng(0), [], []
    for _ in range(40):
        suspicion = rng.beta(0.1, 0.9, N)
        wrong = rng.random(N) < suspicion + hidden * (1 - suspicion)
        checked = np.isin(np.arange(N), review(how, suspicion, wrong, rng))
        low, high = Strata(suspicion, checked, checked, wrong & checked).interval(0.8)
        held.append(low <= wrong.mean() <= high)
        widths.append(high - low)
    assert np.mean(held) >= 0.9
    assert (np.mean(widths) > 0.35) == (how == "worst first")


def test_with_every_label_checked_the_rate_is_exact():
    wrong, everyone = np.arange(N) < 300, np.ones(N, bool)
    strata = Strata(np.full(N, 0.5), everyone, everyone, wrong)
    assert strata.interval(0.8) == (0.15, 0.15)
