"""Choosing the rows whose verdicts teach most (V-optimal design; Ji and Han 2012).

The verdicts' regression has a posterior variance at every node. The next row is the one that most
lowers the sum of those variances, with each node weighted by its doubt 1 - sum p^2. Each pick is
then taken as answered, which keeps a list varied.
"""

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.backends.memory import private_rng, sample_rows
from noisygraph.data.labels import Annotations
from noisygraph.labels.verdicts import Corrector

_CANDIDATES = 1000  # drawn by their doubt; and as many verdicts so far as are looked at
_MOST_PICKED = 500  # by their lessons; the rest of a longer list goes by doubt alone
_PRIOR_SCALE = 2.5  # of the slopes; between the scales that `labels.verdicts` averages
# A verdict adds this precision at the usual doubt, and more with this power of the doubt.
_PRECISION, _USUAL_DOUBT, _DOUBT_POWER = 0.15, 0.3, 0.35


def to_review(
    corrector: Corrector, annotations: Annotations, p: ndarray, k: int
) -> tuple[ndarray, ndarray]:
    """Return k labelled rows without a verdict, and a mask of the spot checks: every other one."""
    done = np.flatnonzero(annotations.reviewed)
    is_waiting = corrector.labelled(annotations) & ~annotations.reviewed
    waiting = corrector.order[is_waiting[corrector.order]]
    is_spot = (len(done) + np.arange(min(k, len(waiting)))) % 2 == 1
    spots, others = np.split(waiting, [is_spot.sum()])
    rows = np.empty(len(is_spot), np.int64)
    rng = private_rng(len(done))
    rows[is_spot] = spots
    if n_informative := len(rows) - len(spots):
        doubt = _doubt(corrector, p, others, len(done))
        keys = rng.exponential(size=len(others)) / doubt
        drawn = np.argsort(keys)[: max(_CANDIDATES, n_informative)]
        answered = np.append(done, spots)
        answered = answered[sample_rows(len(answered), _CANDIDATES, rng)]
        candidates, known = (corrector.features(x) for x in (others[drawn], answered))
        picks = most_informative(candidates, known, doubt[drawn], n_informative)
        rows[~is_spot] = others[drawn[picks]]
    return rows, is_spot


def _doubt(corrector: Corrector, p: ndarray, rows: ndarray, n_verdicts: int) -> ndarray:
    smooth, share = corrector.if_model_made(n_verdicts)
    certainty = share * HOST.row_sums(smooth * smooth) + (1 - share) * HOST.row_sums(p * p)
    return np.maximum(1 - certainty[rows], 1e-9)


def most_informative(features: ndarray, answered: ndarray, doubt: ndarray, k: int) -> ndarray:
    """Return the positions of k of the rows `features` (m, D), given the rows `answered`."""
    precision = np.eye(features.shape[1]) / _PRIOR_SCALE**2 + _PRECISION * answered.T @ answered
    gram = features.T @ features
    gains = _PRECISION * (doubt / _USUAL_DOUBT) ** _DOUBT_POWER
    # Row i of `reach` is the posterior covariance times f_i, and `spread` is that times the Gram.
    reach = features @ np.linalg.inv(precision)
    spread, picks = reach @ gram, []
    for _ in range(min(k, _MOST_PICKED)):
        shrink = gains / (1 + gains * HOST.row_sums(reach * features))
        picks.append(best := int(np.argmax(shrink * HOST.row_sums(spread * reach) + (gains > 0))))
        moved = features @ reach[best] * shrink[best]
        gains[best] = 0
        spread -= np.outer(moved, spread[best])
        reach -= np.outer(moved, reach[best])
    return np.append(picks, np.argsort(-gains, kind="stable")[: k - len(picks)])
