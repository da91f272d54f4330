"""The labels of the labelled nodes that look most alike, which see what a linear map cannot."""

import numpy as np
from numpy import ndarray

from noisygraph.backends import HOST
from noisygraph.labels.experts import Context, TrainingLabels
from noisygraph.labels.views import OWN, TWO_HOPS
from noisygraph.linalg.neighbours import nearest_rows

_N_LOOKALIKES = 20
_SEARCH_EFFORT = 300_000  # rows in all the trees of the search, which keeps it to about a second
_PROFILE_SIZE = 2**25  # numbers in the rows compared; past that, only leading directions are


def lookalike_scores(
    context: Context,
    labels: TrainingLabels,
    rows: ndarray,
    n_classes: int,
    rng: np.random.Generator,
) -> ndarray:
    """Return, for the labelled `rows`, the log of each class's count among their lookalikes.

    They are found in the node's own view and its two hops. The k-th nearest counts 2 / sqrt(k).
    """
    views = context.views
    most = max(_PROFILE_SIZE // (2 * len(rows)), 8)
    leading = (np.r_[views.columns[view]][:most] for view in (OWN, TWO_HOPS))
    columns = np.concatenate(list(leading))
    picker = np.eye(views.width, dtype=np.float32)[:, columns]
    profiles = HOST.unit_rows(views.matrix.times(rows, picker))
    table, dots = nearest_rows(profiles, _N_LOOKALIKES, rng, _SEARCH_EFFORT, context.backend)
    counts = np.full((len(rows), n_classes), 0.5, np.float32)
    for k in range(_N_LOOKALIKES):
        others = rows[table[:, k]]
        weights = labels.weights[others] * np.isfinite(dots[:, k])
        if labels.units is not None:
            weights *= labels.units[others] != labels.units[rows]
        counts[np.arange(len(rows)), labels.codes[others]] += weights * 2 / (k + 1) ** 0.5
    return np.log(counts, out=counts)
