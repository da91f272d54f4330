"""How rows came to be reviewed: as spot checks, blind to their answers, or for their answers."""

import zlib
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import betaln, expit, logsumexp, rel_entr

_SEARCH = 60.0  # rows that a search lists for what it was after, to one that it lists otherwise
_PRIOR_ODDS = 0.1  # of each kind of search
_LEAST_UNASKED = 0.01  # of those odds, where the rows look like a list that the audit made
_THOROUGH = 10  # Rows were taken from the list with their share at its top, to this power.
_STRENGTH = 6.0  # of the belief in how often a pattern occurs by chance, in verdicts
# The odds that rows were picked in a way that shows in how they look, and the standard errors by
# which it typically does.
_PICKED_ODDS, _TYPICAL_SHIFT = 0.05, 8.0
_SKIPPED = 0.1  # the share of the spot checks that a reviewer is expected to leave unanswered
_CLEAR_ODDS = 1000.0  # for spot checks, against rows that lead the random order by chance


def spot_order(ids: ndarray, seed: int) -> ndarray:
    """Return the positions of the ids in a random order, which only they and `seed` decide.

    The spot checks are the start of that order, so any later fit knows them without being told.
    """
    texts = (str(node).encode(errors="replace") for node in ids.tolist())
    keys = np.fromiter(map(zlib.crc32, texts), np.uint64, len(ids))
    keys += np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:  # the mixing steps of SplitMix64
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(factor)
    return np.argsort(keys, kind="stable")


def drawn_rows(order: ndarray, reviewed: ndarray) -> ndarray:
    """Return the start of `order` that was given out as spot checks, with any that were skipped.

    It is the start that has most clearly more verdicts than rows picked in another way would give.
    """
    answered = reviewed[order]
    if answered.all() or not answered.any():
        return order[answered]
    share = answered.mean()
    odds = np.log([_SKIPPED, (1 - _SKIPPED * (1 - share)) / share])
    evidence = np.cumsum(odds[answered.view(np.int8)])
    return order[: evidence.argmax() + 1 if evidence.max() > np.log(_CLEAR_ODDS) else 0]


def named_classes(allowed: ndarray) -> ndarray:
    """Mark the class of each verdict that leaves only one."""
    return allowed & (allowed.sum(axis=1, keepdims=True) == 1)


def blind_chance(
    allowed: ndarray,
    labels: ndarray,
    belief: ndarray,
    random: ndarray,
    listed: ndarray,
    shift: float = -np.inf,
) -> float:
    """Return the probability that the rows which are not `random` were chosen blind.

    The other hypotheses are searches: for wrong labels, for right ones, or for one class. `allowed`
    (m, C) marks the classes that each verdict leaves, `labels` has the rows' labels or -1, and
    `belief` is what was expected of them. Going down the list of suspects is blind, however many
    of them are wrong; `listed` marks the rows at its top. A search that made only a part of the
    rows shows in their `shift`, from `shift_evidence`.
    """
    rows = np.arange(len(labels))
    has_label = labels >= 0
    named = named_classes(allowed)
    wrong = has_label & ~allowed[rows, labels]
    right = has_label & named[rows, labels]
    sound = belief[rows, labels]
    found = np.column_stack([wrong, right, named])
    expected = np.column_stack([has_label * (1 - sound), has_label * sound, belief])
    if not (m := np.count_nonzero(~random)):
        return 1.0
    surprise = (found - expected)[random].sum(axis=0) / (random.sum() + _STRENGTH)
    rate = (expected[~random].mean(axis=0) + surprise).clip(0, 1)
    k = found[~random].sum(axis=0)

    def log_chance(a: ndarray | float, b: ndarray | float) -> ndarray:
        return np.asarray(betaln(k + a, m - k + b) - betaln(a, b))

    blind = log_chance(1 + _STRENGTH * rate, 1 + _STRENGTH * (1 - rate))
    n_classes, searched = allowed.shape[1], log_chance(_SEARCH, 1)
    common = np.minimum(n_classes * rate[2:], 1)  # Users look for the classes that labels lack.
    searched[2:] -= np.log1p((n_classes - 1) * common)
    # A list from `to_review` has a spot check for each other row, and is blind.
    unasked = max(1 - random.sum() / m, 0)
    by_answers = expit(logsumexp(searched - blind, b=_PRIOR_ODDS * max(unasked, _LEAST_UNASKED)))
    by_covariates = unasked * expit(shift + np.log(_PICKED_ODDS))
    search = 1 - (1 - by_answers) * (1 - by_covariates)
    return float(1 - search * (1 - (listed.sum() / m) ** _THOROUGH))


class Covariates(NamedTuple):
    """What is seen of some rows before a verdict: measures of `doubt`, and classes' `shares`."""

    doubt: ndarray
    shares: ndarray


def shift_evidence(chosen: Covariates, typical: Covariates) -> float:
    """Return the log Bayes factor for the `chosen` rows not being a sample like the `typical`.

    They would differ in the mean rank of one doubt, or in the share of one class.
    """
    if not (m := len(chosen.doubt)):
        return -np.inf
    ranks = [
        np.mean([np.searchsorted(np.sort(usual), seen, side) for side in ("left", "right")])
        for seen, usual in zip(chosen.doubt.T, typical.doubt.T, strict=True)
    ]
    p, q = (x.shares.mean(axis=0, dtype=float).clip(1e-9, 1 - 1e-9) for x in (chosen, typical))
    of_doubt = 12 * (np.array(ranks) / len(typical.doubt) - 0.5) ** 2
    of_classes = 2 * (rel_entr(p, q) + rel_entr(1 - p, 1 - q))
    variance = 1 + _TYPICAL_SHIFT**2
    n_each = 1 / (1 / m + 1 / len(typical.doubt))
    logs = [
        logsumexp(n_each * squares * (1 - 1 / variance) / 2, b=0.5 / len(squares))
        for squares in (of_doubt, of_classes)
    ]
    return float(np.logaddexp(*logs) - np.log(variance) / 2)
