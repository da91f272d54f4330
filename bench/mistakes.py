"""Mistakes as users have them, beside cleanlab, label spreading and crowd-kit.

python -m bench.mistakes [models sources batches positives intervals review] [--data FOLDER]

The folder may also hold gpt_labels.npz, with a language model's class for each node of cora_linqs
and pubmed, and music_mturk, youtube_rules and trec_rules, each with its votes in the array "given".
A case whose file is missing is left out.
"""

import argparse
import time
from functools import partial

import numpy as np
from sklearn.metrics import average_precision_score

import noisygraph as ng
from bench import peers
from bench.data import add_data_option, load

GRAPHS = "cora", "citeseer", "pubmed", "amazon_photo"
N_VERDICTS = 50


def predict(*given, **options):
    return ng.DiffusionClassifier().fit(*given, **options).predict()


def show(head, rows):
    """Print a Markdown table. A row is a name and a list of runs, of which it gives the mean."""
    print(f"| {' | '.join(head)} |\n|---|{'---:|' * (len(head) - 1)}")
    for name, runs in rows:
        print(
            f"| {name} | {' | '.join(f'{100 * x:.1f}' for x in np.mean(runs, axis=0))} |",
            flush=True,
        )
    print()


def present(folder, *names):
    return [name for name in names if folder and (folder / f"{name}.npz").exists()]


def machine_labels(folder):
    """Yield a case's name, its data, and a function from a seed to its labels."""
    for name in ("cora_linqs", "pubmed") * len(present(folder, "gpt_labels")):
        labels = np.load(folder / "gpt_labels.npz")[name].astype(int)
        yield f"GPT-3.5, {name}", load(name, folder), lambda seed, labels=labels: labels
    for name in GRAPHS:
        data = load(name, folder)
        weak = partial(ng.noise.weak_model, data.labels, data.features, 10)
        yield f"weak model, {name}", data, lambda seed, weak=weak: weak(seed).labels


def models(folder, seeds):
    def run(data, labels, seed):
        given, truth, known = (data.graph, data.features), data.labels, data.labels >= 0
        report, theirs = (
            ng.audit(*given, labels, made_by="model"),
            peers.cleanlab_audit(*given, labels, hops=2),
        )
        spread = peers.LabelSpreading().fit(*given, labels).predict_proba()
        verified = np.full(len(truth), -1)
        rows = np.random.default_rng(seed).choice(np.flatnonzero(known), N_VERDICTS, replace=False)
        verified[rows], rest = truth[rows], known & ~np.isin(np.arange(len(truth)), rows)
        answers = [
            labels,
            theirs.suggested,
            spread.argmax(axis=1),
            predict(*given, labels),
            report.suggested,
        ]
        answers += [predict(*given, y, verified=verified, made_by="model") for y in (None, labels)]
        doubts = theirs.label_error, 1 - spread[np.arange(len(labels)), labels], report.label_error
        return [np.mean((answer == truth)[rest]) for answer in answers] + [
            *(average_precision_score((labels != truth)[known], doubt[known]) for doubt in doubts),
            report.noise_rate,
        ]

    head = ["Labels from", "as given", "cleanlab", "spreading", "untold", "told", "verdicts alone"]
    head += ["with verdicts", "AP: cleanlab", "AP: spreading", "AP: audit", "rate seen"]
    cases = machine_labels(folder)
    show(head, ((name, [run(data, make(s), s) for s in seeds]) for name, data, make in cases))


def sources(folder, seeds):
    def run(name):
        data, votes = load(name, folder), np.load(folder / f"{name}.npz")["given"].astype(int)
        theirs = [peers.crowd_kit(votes, method) for method in ("MajorityVote", "DawidSkene")]
        ours, voted = (
            predict(None, data.features, votes, made_by="rule" if "rules" in name else "people"),
            theirs[0] >= 0,
        )
        right = [answer == data.labels for answer in (*theirs, ours)]
        return [[*(each[voted].mean() for each in right), right[-1].mean()]]

    names = present(folder, "music_mturk", "youtube_rules", "trec_rules")
    head = ["Votes", "majority", "Dawid-Skene", "noisygraph", "noisygraph, all items"]
    show(head, ((name, run(name)) for name in names))


def batches(folder, seeds):
    def run(data, seed):
        noisy = ng.noise.wrong_batches(data.labels, data.graph, 100, 8, seed)
        given = data.graph, data.features, noisy.labels
        reports = peers.cleanlab_audit(*given, hops=2), ng.audit(*given)
        reports += (ng.audit(*given, groups=noisy.groups),)
        return [average_precision_score(noisy.changed, report.label_error) for report in reports]

    cases = ((name, load(name, folder)) for name in ("cora", "amazon_photo"))
    head = ["Average precision", "cleanlab", "audit", "audit with groups"]
    show(head, ((name, [run(data, seed) for seed in seeds]) for name, data in cases))


def positives(folder, seeds):
    def run(data, seed):
        members = data.labels == np.bincount(data.labels).argmin()
        known = members & (np.random.default_rng(seed).random(len(members)) < 0.3)
        given = data.graph, data.features, np.where(known, 1, -1)
        ours = ng.DiffusionClassifier().fit(*given).predict_proba()[~known, 1]
        theirs = peers.LabelSpreading().fit(*given).mass[~known, 1]
        scores = (average_precision_score(members[~known], p) for p in (theirs, ours))
        return [*scores, ours.sum() / members[~known].sum()]

    cases = ((n, load(n, folder)) for n in ["cora", "amazon_photo", *present(folder, "tolokers")])
    head = ["Average precision", "spreading", "noisygraph", "hidden count, of the true one"]
    show(head, ((name, [run(data, seed) for seed in seeds]) for name, data in cases))


def intervals(folder, seeds):
    """On generated graphs of varied difficulty, with ten problems of each kind for each seed."""

    def run(kind, seed):
        rng = np.random.default_rng(seed)
        shape = {"signal": rng.uniform(1, 3), "homophily": rng.uniform(0.5, 0.9)}
        data = ng.generators.block_model(1000, rng.integers(2, 7), **shape, random_state=rng)
        given, truth = (data.graph, data.features), data.labels
        labels = {
            "random": lambda: ng.noise.flip_labels(truth, rng.uniform(0, 0.35), random_state=rng),
            "weak model": lambda: ng.noise.weak_model(truth, data.features, random_state=rng),
            "batches": lambda: ng.noise.wrong_batches(truth, data.graph, random_state=rng),
        }[kind]().labels
        first = ng.audit(*given, labels)
        reviews = rng.permutation(1000)[:50], first.label_table(50)["id"], first.to_review(50)
        reports = [
            first.update({row: truth[row] for row in rows}, sampled=rows is reviews[0])
            for rows in reviews
        ]
        low, high = np.array([report.noise_interval for report in (first, *reports)]).T
        rate, (least, most) = np.mean(labels != truth), reports[-1].accuracy_interval
        holds = least <= np.mean(reports[-1].suggested == truth) <= most
        last = reports[-1].update({row: truth[row] for row in reports[-1].spot_checks(200)})
        accepted = last.cleaned_table()["status"] != "open"
        promise = np.mean((last.suggested != truth)[accepted]) <= 0.05, accepted.mean()
        return [*((low <= rate) & (rate <= high)), *(high - low), holds, most - least, *promise]

    reviews = "no verdict", "50 random", "50 worst", "to_review(50)"
    head = ["Mistakes", *(f"{what}: {how}" for what in ("holds", "width") for how in reviews)]
    head += ["accuracy: holds", "accuracy: width", "promise kept", "accepted"]
    kinds, draws = (
        ("random", "weak model", "batches"),
        [10 * s + k for s in seeds for k in range(10)],
    )
    show(head, ((kind, [run(kind, seed) for seed in draws]) for kind in kinds))


def review(folder, seeds):
    """What 100 verdicts teach an audit that is told nothing, and how long a round takes."""

    def run(data, labels, seed):
        known, start = data.labels >= 0, time.perf_counter()
        first = live = ng.audit(data.graph, data.features, labels, random_state=seed)
        middle = time.perf_counter()

        def answered(report, rows):
            return report.update({row: data.labels[row] for row in rows})

        for _ in range(10):
            live = answered(live, live.to_review(10))
        share = (time.perf_counter() - middle) / 10 / (middle - start)
        some = np.random.default_rng(seed).choice(np.flatnonzero(known), 100, replace=False)
        reports = answered(first, some), answered(first, first.to_review(100)), live
        return [*(np.mean((x.suggested == data.labels)[known]) for x in reports), share]

    head = ["Labels from", "random rows", "one list", "ten rounds", "a round's time, of an audit's"]
    cases = machine_labels(folder)
    show(head, ((name, [run(data, make(s), s) for s in seeds]) for name, data, make in cases))


def main():
    parts = {f.__name__: f for f in (models, sources, batches, positives, intervals, review)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", type=int, default=3)
    add_data_option(parser)
    args = parser.parse_args()
    for name in args.parts or parts:
        parts[name](args.data, range(1000, 1000 + args.seeds))


if __name__ == "__main__":
    main()
