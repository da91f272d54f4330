"""What each part of the closed form adds: the change in a score when that part is taken out.

python -m bench.ablation [--data FOLDER] [--seeds N]
"""

import argparse
import logging
from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.neighbors import kneighbors_graph

import noisygraph as ng
from bench.data import add_data_option, load
from bench.mistakes import present
from bench.problems import corrupt
from noisygraph.labels import calibration, fitting, people, training

EXPERTS = "ridge", "unweighted ridge", "self-trained", "modes", "own", "own, self-trained"
EXPERTS += "spreading", "two hops", "neighbours", "class sizes"


def without_expert(name):
    """The expert scores 0 when it is weighed, and its coefficient starts there."""

    def score_all(experts, *given):
        return whole(experts, *given) * np.float32([[[x.name != name]] for x in experts])

    whole, stack = people.score_all, ExitStack()
    stack.enter_context(mock.patch.object(people, "score_all", score_all))
    for mix in (*people._USUAL_MIXES, *people._POSITIVES_MIXES):
        stack.enter_context(mock.patch.dict(mix, {name: 1e-9} if name in mix else {}))
    return stack


def unchanged(self, ensemble, rows, log_prior):
    return log_prior.copy()


PARTS = {f"expert {name!r}": partial(without_expert, name) for name in EXPERTS} | {
    name: partial(mock.patch.object, *change)
    for name, change in {
        "lookalikes": (fitting.LabelFit, "_with_lookalikes", unchanged),
        "degree view": (fitting.Degrees, "fit", lambda *_: None),
        "smoothed class shares": (training, "_CLASS_SMOOTHING", 0),
        "second, weak start": (calibration, "_WEAK_START", 1.0),
        "remapped logits": (calibration, "_REMAPPING_COST", 0),
        "parted groups": (calibration, "_DEVIATIONS", (0, 0)),
        "atypical nodes": (fitting, "_ATYPICAL", 0),
    }.items()
}


def accuracy(given, truth, rows=slice(None)):
    return lambda: np.mean((ng.DiffusionClassifier().fit(*given).predict() == truth)[rows])


def cases(folder, seed):
    """Yield each case's name, and a function that scores the closed form on it."""
    real = [("cora", "scarce"), ("citeseer", "scarce")]
    real += [(name, "pooled") for name in present(folder, "lastfm_asia", "actor")]
    for name, protocol in real:
        data = load(name, folder)
        task, test = corrupt(data, protocol, 0.1, 0.3, "uniform", (0, seed))
        yield (
            f"{name}, {protocol}",
            accuracy((task.graph, task.features, task.labels), data.labels, test),
        )
    for name in present(folder, "squirrel"):
        data = load(name, folder)
        known = np.random.default_rng(seed).random(len(data.labels)) < 0.15
        given = data.graph, data.features, np.where(known, data.labels, -1)
        yield f"{name}, clean labels kept", accuracy(given, data.labels, known)
    for name in ["cora", *present(folder, "tolokers")]:
        data = load(name, folder)
        members = data.labels == np.bincount(data.labels).argmin()
        known = members & (np.random.default_rng(seed).random(len(members)) < 0.3)

        def ranking(data=data, members=members, known=known):
            model = ng.DiffusionClassifier().fit(data.graph, data.features, np.where(known, 1, -1))
            return average_precision_score(members[~known], model.predict_proba()[~known, 1])

        yield f"{name}, positives", ranking

    for name in ["cora", *present(folder, "lastfm_asia")]:
        data = load(name, folder)
        task = corrupt(data, "full", 0.1, 0.1, "uniform", (0, seed))[0]

        def errors_found(data=data, task=task):
            p = ng.DiffusionClassifier().fit(task.graph, task.features, task.labels).predict_proba()
            doubt = 1 - p[np.arange(len(p)), task.labels]
            return average_precision_score(task.labels != data.labels, doubt)

        yield f"{name}, errors found", errors_found

    generated = {
        "rare class found": (0.2, {"signal": 3, "homophily": 0.95, "proportions": [99, 1]}),
        "unlike neighbours": (0.3, {"signal": 0.5, "homophily": 0.1}),
        "no signal, labels kept": (0, {"signal": 0, "homophily": 0.5}),
        "well-parted classes": (0.3, {"signal": 3, "homophily": 0.9}),
        "useless graph": (0.2, {"signal": 2, "homophily": 0.5}),
    }
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((800, 10))
    grades = np.argsort(np.argsort(x[:, 0] + 0.7 * rng.standard_normal(800))) // 160
    yield "clean grades kept", accuracy((None, x, grades), grades)
    x = rng.standard_normal((3000, 20))
    truth = (x @ rng.standard_normal((20, 4))).argmax(axis=1)
    merged = np.where((truth == 0) & (rng.random(3000) < 0.7), 1, truth)
    yield "merged classes parted", accuracy((kneighbors_graph(x, 10), x, merged), truth)
    for name, (rate, shape) in generated.items():
        data = ng.generators.block_model(3000, 2, **shape, random_state=seed)
        labels = ng.noise.flip_labels(data.labels, rate, random_state=seed).labels
        rows = data.labels == 1 if "proportions" in shape else slice(None)
        yield name, accuracy((data.graph, data.features, labels), data.labels, rows)


def main():
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    add_data_option(parser)
    args = parser.parse_args()
    draws = [dict(cases(args.data, seed)) for seed in range(1000, 1000 + args.seeds)]

    def scores():
        return 100 * np.mean([[score() for score in draw.values()] for draw in draws], axis=0)

    whole = scores()
    print(f"| Without | {' | '.join(draws[0])} |\n|---|{'---:|' * len(whole)}")
    print(f"| nothing | {' | '.join(f'{x:.1f}' for x in whole)} |")
    for name, patch in PARTS.items():
        with patch():
            print(f"| {name} | {' | '.join(f'{x:+.1f}' for x in scores() - whole)} |", flush=True)


if __name__ == "__main__":
    main()
