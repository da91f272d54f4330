"""Labels from features: a logistic regression on a few examples, applied to nodes on demand."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit

from noisygraph.local.features import FeatureRows
from noisygraph.local.labels import Labels


def trained_labels(features: FeatureRows, positive: np.ndarray, negative: np.ndarray) -> Labels:
    """Fit on the rows `positive` and `negative`, and return the classifier's probabilities."""
    x = features.take(np.concatenate([positive, negative]))
    sign = np.repeat([1.0, -1.0], [len(positive), len(negative)])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        margin = sign * (x @ w[1:] + w[0])
        d_z = -sign * expit(-margin)
        return np.logaddexp(0, -margin).sum() + w[1:] @ w[1:] / 2, np.r_[d_z.sum(), d_z @ x + w[1:]]

    w = minimize(loss, np.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return Labels(lambda rows: expit(features.take(rows) @ w[1:] + w[0]))
