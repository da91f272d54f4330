"""The two node classifiers."""

from noisygraph.estimators.diffusion import DiffusionClassifier
from noisygraph.estimators.rncgln import RNCGLN

__all__ = ["RNCGLN", "DiffusionClassifier"]
