"""Where the default network gains over its closed-form start, and what each part of it adds.

python -m bench.network [peers parts embedding start] --data FOLDER [--splits 2] [--first 0]

Tolokers, Minesweeper and Squirrel come with ten splits, as train_masks, val_masks and test_masks.
Their training and validation labels are pooled. Other graphs are split 75 to 25 at random.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp
from sklearn.metrics import roc_auc_score

import noisygraph as ng
from bench.data import add_data_option, load
from bench.problems import Task, corrupt
from noisygraph import linalg
from noisygraph.estimators.network import inputs

# Squirrel is small, so it takes more splits for the same precision.
SPLITS_EACH = {"tolokers": 1, "minesweeper": 1, "squirrel": 3, "reddit": 1}
IMPROVED = {"pseudo_graph": True, "node_selection": True, "pseudo_labels": True}
WITH_CLASSES = [
    *("cora", "cora_linqs", "citeseer", "pubmed", "amazon_photo", "coauthor_cs"),
    *("blogcatalog", "actor", "lastfm_asia", "facebook_pages"),
]
Method = Callable[[Task], np.ndarray]


@cache
def _read(name: str, folder: Path | None):
    data, masks = load(name, folder), None
    features = data.features
    if folder is not None:
        with np.load(folder / f"{name}.npz") as file:
            features, masks = file.get("attr_dense", features), file.get("test_masks")
    return data.graph, features, data.labels, masks


def problem(name: str, noise: float, split: int, folder: Path | None):
    """Return a task, the test nodes and their classes."""
    graph, features, truth, masks = _read(name, folder)
    rng = np.random.default_rng(split)
    test = rng.random(len(truth)) < 0.25 if masks is None else masks[split % len(masks)] > 0
    labels = ng.noise.flip_labels(np.where(test, -1, truth), noise, random_state=rng).labels
    return Task(graph, features, labels, None), test, truth[test]


def score(p: np.ndarray, truth: np.ndarray) -> float:
    """Return the ROC AUC for two classes, and the accuracy for more, in percent."""
    binary = p.shape[1] == 2
    return 100 * (roc_auc_score(truth, p[:, 1]) if binary else np.mean(p.argmax(axis=1) == truth))


def calibration_error(p: np.ndarray, truth: np.ndarray) -> float:
    confidence = p.max(axis=1)
    bins = np.minimum(10 * confidence, 9).astype(int)
    return 100 * abs(np.bincount(bins, confidence - (p.argmax(axis=1) == truth))).sum() / len(p)


def library(kind: type, task: Task, constants: dict | None = None, **params) -> np.ndarray:
    """Fit an estimator. `constants` replace those of the network's inputs."""
    with mock.patch.multiple(inputs, **constants) if constants else nullcontext():
        return kind(**params).fit(task.graph, task.features, task.labels).predict_proba()


def lightgbm(task: Task, with_labels: bool = False) -> np.ndarray:
    """Boost trees on the columns and log degree, and their means over one and two hops.

    Words are first reduced to 64 directions. A fifth of the labels choose the number of trees,
    and the others can be averaged over the neighbours too.
    """
    import lightgbm
    from sklearn.decomposition import TruncatedSVD

    x, mean, labels = task.features, linalg.normalise(task.graph.adjacency, "rows"), task.labels
    if sp.issparse(x):
        x = np.column_stack([TruncatedSVD(64, random_state=0).fit_transform(x), x.sum(axis=1)])
    x = np.column_stack([x, np.log1p(task.graph.degree)])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))
    stop, train = np.split(rows, [len(rows) // 5])
    columns = [x, mean @ x, mean @ (mean @ x)]
    if with_labels:
        y = np.zeros((len(x), labels.max() + 1))
        y[train, labels[train]] = 1
        y[train] -= y[train].mean(axis=0)
        columns += [mean @ y, mean @ (mean @ y) - (mean * mean.T).sum(axis=1)[:, None] * y]
    x = np.hstack(columns)
    trees = lightgbm.LGBMClassifier(
        n_estimators=1000, learning_rate=0.05, colsample_bytree=0.5, n_jobs=1, verbose=-1
    )
    until = lightgbm.early_stopping(30, verbose=False)
    trees.fit(x[train], labels[train], eval_X=x[stop], eval_y=labels[stop], callbacks=[until])
    return trees.predict_proba(x)


def message_passing(task: Task) -> np.ndarray:
    """Train one PyTorch network with two residual GraphSAGE layers on the default's inputs.

    The label columns are left out, since a message would bring a node's own label back to it.
    """
    import torch
    from torch import nn

    from noisygraph.backends import HOST
    from noisygraph.data.problem import check_problem
    from noisygraph.labels.fitting import fit_labels

    rng, _ = np.random.default_rng(0), torch.manual_seed(0)
    start = fit_labels(check_problem(task.graph, task.features, task.labels), HOST, rng)
    with mock.patch.object(inputs, "_MOST_CLASSES", 0):
        columns = inputs.Columns.fit(start.context, start.codes, rng)
    table = inputs.NodeTable(
        columns, task.graph, start.problem.features, start.context, start.ensemble.labels
    )
    table.hide(0)
    x = torch.tensor(inputs.RampedRows(table.matrix, table.fit_ramps(rng), HOST)[:])
    mean, back = table.mean, table.mean.T.tocsr()

    class Mean(torch.autograd.Function):
        forward = staticmethod(lambda _, h: torch.tensor(linalg.spmm(mean, h.detach().numpy())))
        backward = staticmethod(lambda _, d: torch.tensor(linalg.spmm(back, d.numpy())))

    def layer() -> nn.Module:
        return nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Dropout(0.3), nn.Linear(64, 64))

    model = nn.ModuleList([nn.Linear(x.shape[1], 64), layer(), layer()])
    model.append(nn.Sequential(nn.LayerNorm(64), nn.Linear(64, start.logits.shape[1])))
    likelihood = torch.tensor(
        start.ensemble.hypotheses.mean.log_likelihood(start.ensemble.votes)
    ).softmax(1)

    def run(fold_mask: np.ndarray):
        h = model[0](x)
        for part in model[1:3]:
            z = nn.functional.layer_norm(h, (64,))
            h = h + part(torch.cat([z, Mean.apply(z)], dim=1))
        p = model[3](h).softmax(dim=1)
        return -(p * likelihood).sum(dim=1)[fold_mask].log().mean(), p

    adam, best = torch.optim.Adam(model.parameters(), 0.01, weight_decay=3e-4), (np.inf, 0, None)
    for step in range(1, 301):
        model.train().zero_grad()
        run(start.ensemble.labels.folds > 0)[0].backward()
        adam.step()
        if step % 3 == 0:
            model.eval()
            with torch.no_grad():
                loss, p = run(start.ensemble.labels.folds == 0)
            best = min(best, (loss.item(), step, p.numpy()), key=lambda entry: entry[0])
            if step - best[1] >= 30:
                break
    return best[2]


def compare(methods: dict[str, Method], cases: list[tuple[str, float]], args) -> None:
    """Print a row for each method, with its mean score in each case and its mean CPU time."""
    print("| |", " | ".join(f"{name}, noise {noise}" for name, noise in cases), "| seconds |")
    for title, method in methods.items():
        cells, seconds = [], []
        for name, noise in cases:
            scores = []
            for split in range(args.first, args.first + args.splits * SPLITS_EACH[name]):
                task, test, truth = problem(name, noise, split, args.data)
                start = time.process_time()
                scores.append(score(method(task)[test], truth))
                seconds.append(time.process_time() - start)
            cells.append(f"{np.mean(scores):.1f}")
        print(f"| {title} | {' | '.join(cells)} | {np.mean(seconds):.1f} |", flush=True)


def peers(args) -> None:
    methods = {
        "`DiffusionClassifier`": partial(library, ng.DiffusionClassifier),
        "`RNCGLN`": partial(library, ng.RNCGLN),
        "LightGBM": lightgbm,
        "LightGBM with neighbours' labels": partial(lightgbm, with_labels=True),
    }
    compare(methods, [(name, noise) for name in SPLITS_EACH for noise in (0, 0.2)], args)


def parts(args) -> None:
    default = partial(library, ng.RNCGLN)
    methods = {
        "as it is": default,
        "no neighbours' labels": partial(default, constants={"_MOST_CLASSES": 0}),
        "no ramps": partial(default, constants={"_N_RAMPS": 1}),
        "no attention blocks": partial(default, n_blocks=0),
        "no contrastive loss": partial(default, alpha=0),
        "with self-improvement": partial(default, **IMPROVED),
        "one GraphSAGE, no neighbours' labels": message_passing,
    }
    compare(methods, [(name, 0) for name in ("tolokers", "minesweeper", "squirrel")], args)


def embedding(args) -> None:
    """Print the share of each node's ten nearest in `embedding_` that have its true class."""
    for name in "cora", "citeseer":
        data = load(name, args.data)
        task = corrupt(data, "pooled", 0.1, 0.3, "uniform", (0, args.first))[0]
        for params in {}, {"alpha": 0}:
            z = ng.RNCGLN(**params).fit(task.graph, task.features, task.labels).embedding_
            nearest = np.argpartition(2 * np.eye(len(z)) - z @ z.T, 10)[:, :10]
            print(name, params, f"{np.mean(data.labels[nearest] == data.labels[:, None]):.1%}")


def start(args) -> None:
    """Compare the two estimators at 10% edge noise and 30% label noise, with no clean label."""
    print("| Graph | Accuracy: closed form, RNCGLN | Calibration error | Seconds | Networks kept |")
    for name in WITH_CLASSES:
        data, rows, kept = load(name, args.data), [], 0
        for seed in range(args.first, args.first + args.splits):
            task, test = corrupt(data, "pooled", 0.1, 0.3, "uniform", (0, seed))
            classes = np.unique(task.labels[task.labels >= 0])
            results, truth = [], classes.searchsorted(data.labels[test])
            for kind in ng.DiffusionClassifier, ng.RNCGLN:
                began = time.process_time()
                results.append(p := library(kind, task, random_state=seed)[test])
                rows += [score(p, truth), calibration_error(p, truth), time.process_time() - began]
            kept += not np.allclose(*results, atol=1e-4)
        means = np.reshape(rows, (-1, 2, 3)).mean(axis=0).T
        cells = " | ".join(f"{first:.1f}, {second:.1f}" for first, second in means)
        print(f"| {name} | {cells} | {kept} of {args.splits} |", flush=True)


if __name__ == "__main__":
    known = {part.__name__: part for part in (peers, parts, embedding, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(known))
    parser.add_argument("--splits", type=int, default=2, help="splits, or seeds, for each graph")
    parser.add_argument("--first", type=int, default=0, help="the first split, or seed")
    add_data_option(parser)
    args = parser.parse_args()
    for name in args.parts or known:
        print(f"\n## {name}\n", flush=True)
        known[name](args)
