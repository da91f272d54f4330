"""The closed-form classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from noisygraph.backends import Backend
from noisygraph.data.fitted_nodes import Later
from noisygraph.data.problem import Problem
from noisygraph.estimators.base import Estimator
from noisygraph.labels.fitting import Fitted, fit_labels, memory_needed
from noisygraph.labels.predictor import Predictor


@dataclass(eq=False, repr=False)
class DiffusionClassifier(Estimator):
    """Classify nodes by ridge regression on features diffused over the graph.

    It learns from the noisy labels themselves how far to trust the graph, the features and each
    label, so it has nothing to tune. `docs/classify.md` describes the method.

    Parameters
    ----------
    backend : {"numpy", "cupy"}
    random_state : int, Generator or None

    Examples
    --------
    >>> import noisygraph as ng
    >>> data = ng.generators.block_model(500, 3, random_state=0)
    >>> noisy = ng.noise.flip_labels(data.labels, 0.3, random_state=0).labels
    >>> model = DiffusionClassifier().fit(data.graph, data.features, noisy)
    >>> bool(np.mean(model.predict() == data.labels) > 0.95)
    True
    """

    backend: str | Backend = "numpy"
    random_state: Any = 0

    def _fit(
        self,
        problem: Problem,
        validation: np.ndarray | None,
        backend: Backend,
        rng: np.random.Generator,
    ) -> Fitted:
        backend.require_memory(memory_needed(problem), "this fit")
        return fit_labels(problem, backend, rng).conclude()

    @property
    def _predictor(self) -> Predictor:
        return self._state

    def _predict(self, later: Later, rows: np.ndarray, backend: Backend, plain: bool) -> np.ndarray:
        return self._predictor.probabilities(self._predictor.context(later, backend), rows, plain)
