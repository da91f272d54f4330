"""The closed-form estimate: linear experts on smoothed features, weighed by a noise model."""
