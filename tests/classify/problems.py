import numpy as np

import noisygraph as ng

MODELS = {
    "closed form": ng.DiffusionClassifier,
    "default": ng.RNCGLN,
    "paper": lambda **params: ng.RNCGLN.paper(
        width=16, hidden=16, learning_rate=0.02, warm_up=30, max_epochs=40, **params
    ),
}


def problem(n=400, n_classes=3, share=1.0, rate=0.2, kind="uniform", **options):
    """Return a block model, and noisy labels for a share of its nodes."""
    data = ng.generators.block_model(n, n_classes, random_state=0, **options)
    labels = np.where(np.arange(n) < share * n, data.labels, -1)
    return data, ng.noise.flip_labels(labels, rate, kind, random_state=1).labels


def accuracy(model, data):
    return np.mean(model.predict() == data.labels)


def calibration_error(p, truth):
    confidence = p.max(axis=1)
    gaps = np.bincount((confidence * 10).astype(int), confidence - (p.argmax(axis=1) == truth))
    return abs(gaps).sum() / len(truth)
