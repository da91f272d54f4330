"""Score self-sized queries on communities, classes, rings, a classifier's scores and random graphs.

python -m bench.cluster_quality [groups unseen rings scores known chance] [--data FOLDER] [--seed N]

"groups" and "unseen" need FOLDER, since their graphs cannot be downloaded. `--weights FILE` tries
the output of `bench.cluster_train`.
"""

import argparse
from pathlib import Path

import numpy as np

import noisygraph as ng
from bench.cluster_cases import GRAPHS, cases, communities, largest_component
from bench.cluster_problems import shared_things
from bench.data import add_data_option
from noisygraph.backends.jit import read_only
from noisygraph.cluster import network

N_QUERIES = 300
BINS = [0.4, 0.6, 0.8, 0.95]


def f1(nodes: np.ndarray, members: np.ndarray) -> float:
    return 2 * np.isin(nodes, members).sum() / (len(nodes) + len(members))


def print_calibration(name: str, results: list[tuple[ng.Cluster, np.ndarray]]) -> None:
    """Print the mean score and the share of true members in each bin. Each query counts once."""
    scores = np.concatenate([cluster.scores[1:] for cluster, _ in results])
    truth = np.concatenate([np.isin(cluster.nodes[1:], members) for cluster, members in results])
    sizes = np.array([len(cluster.nodes) for cluster, _ in results])
    weights, bins = np.repeat(1 / sizes, sizes - 1), np.digitize(scores, BINS)
    means = (np.bincount(bins, x * weights) / np.bincount(bins, weights) for x in (scores, truth))
    pairs = (f"{said:.2f} is {right:.2f}" for said, right in zip(*means, strict=True))
    print(f"calibration {name:13}", "; ".join(pairs))


def groups(folder: Path | None, seed: int) -> None:
    """One member of an odd-numbered community, beside the seed and its flagged neighbours."""
    results = []
    for name in ("amazon", "dblp", "facebook", "email"):
        graph, truths = communities(f"communities_{name}", folder)
        for kind in ("no flags", 0.8, 0.9, "30% known"):
            rng, scores = np.random.default_rng(seed), []
            for number in rng.choice(range(1, len(truths), 2), N_QUERIES):
                members, draws = truths[number], rng.random(graph.n_nodes)
                start, flags = rng.choice(members), np.isin(graph.ids, members)
                flags = flags ^ (draws > kind) if isinstance(kind, float) else flags & (draws < 0.3)
                near = graph.adjacency[[start]].indices
                if kind == "no flags":
                    flags = None
                plain = np.append(start, near if flags is None else near[flags[near]])
                results.append((cluster := ng.local_cluster(graph, start, flags), members))
                scores.append([f1(cluster.nodes, members), f1(plain, members)])
            ours, peer = np.mean(scores, axis=0)
            print(f"groups      {name:8} {kind!s:10} F1 {ours:.3f}; flagged neighbours {peer:.3f}")
    print_calibration("groups", results)


def unseen(folder: Path | None, seed: int) -> None:
    """Whole classes of graphs that the network did not learn from, with noisy flags."""
    results = []
    for name in ("lastfm_asia", "facebook_pages", "arxiv_six", "blogcatalog"):
        data, means = largest_component(name, folder), []
        for accuracy in (0.7, 0.8, 0.9):
            scores = []
            for case in cases(data, 100, seed):
                cluster = ng.local_cluster(data.graph, case.draw(1), case.flags(accuracy))
                results.append((cluster, np.flatnonzero(case.members)))
                scores.append(case.f1(cluster.nodes))
            means.append(f"{np.mean(scores):.3f}")
        print(f"unseen      {name:15} F1", " / ".join(means))
    print_calibration("unseen", results)


def rings(_: Path | None, seed: int) -> None:
    """Rings of 20 in a random graph, their honest neighbours, and accounts that share devices."""
    rng = np.random.default_rng(seed)
    for accuracy in (None, 0.8, 0.9):
        found, taken = [], []
        for _ in range(30):
            graph, ring = ng.generators.local_random_graph(5000, 20, 0.4, 0.001, random_state=rng)
            flags = None if accuracy is None else ring ^ (rng.random(5000) > accuracy)
            members, beside = np.flatnonzero(ring), (graph.adjacency @ ring == 1) & ~ring
            found += [f1(c.nodes, members) for c in ng.local_clusters(graph, members[:5], flags)]
            strangers = ng.local_clusters(graph, np.flatnonzero(beside)[:5], flags)
            taken += [ring[cluster.nodes].sum() > 10 for cluster in strangers]
        print(
            f"rings       flags {accuracy!s:5} F1 {np.mean(found):.3f}; {np.mean(taken):.1%} of "
            "the ring's neighbours get it"
        )
    found, taken = [], []
    for _ in range(20):
        world = shared_things(rng)
        graph, owner, n_rings = world.graph, world.household, len(world.groups)
        known = np.concatenate([ring[:2] for ring in world.groups])
        flags = np.isin(graph.ids, known)
        clusters = ng.local_clusters(graph, known, flags)
        found += [f1(c.nodes, world.groups[owner[c.nodes[0]]]) for c in clusters]
        honest = rng.choice(np.flatnonzero(owner[: world.n_labelled] >= n_rings), 100)
        taken += [(owner[c.nodes] < n_rings).any() for c in ng.local_clusters(graph, honest, flags)]
    print(
        f"rings       marketplace F1 {np.mean(found):.3f}; {np.mean(taken):.1%} of honest accounts "
        "get a ring's member"
    )


def scores(folder: Path | None, seed: int) -> None:
    """The probabilities of scikit-learn's logistic regression on 25 members and 25 others."""
    from sklearn.linear_model import LogisticRegression

    for name in GRAPHS:
        data, rows = largest_component(name, folder), []
        for case in cases(data, 15, seed):
            inside, outside = case.draw(25), case.draw(25, inside=False)
            examples = data.features[np.append(inside, outside)]
            model = LogisticRegression().fit(examples, np.arange(50) < 25)
            chances = model.predict_proba(data.features)[:, 1]
            found = (
                np.flatnonzero(chances > 0.5),
                ng.local_cluster(data.graph, inside[0], chances).nodes,
                ng.local_cluster(data.graph, inside, chances, outside=outside).nodes,
                ng.local_cluster(data.graph, inside, features=data.features, outside=outside).nodes,
            )
            rows.append(list(map(case.f1, found)))
        alone, one, every, own = np.mean(rows, axis=0)
        print(
            f"scores      {name:13} classifier alone {alone:.3f}; as labels with one seed "
            f"{one:.3f}, with the examples as seeds {every:.3f}; the library's own {own:.3f}"
        )


def known(folder: Path | None, seed: int) -> None:
    """Flags that mark a random twentieth of a class, and nothing else."""
    for name in GRAPHS:
        data, rows = largest_component(name, folder), []
        for case in cases(data, 15, seed):
            flags = case.members & (case.rng.random(data.graph.n_nodes) < 0.05)
            starts = case.draw(1), np.append(np.flatnonzero(flags), case.draw(1))
            rows.append([case.f1(ng.local_cluster(data.graph, s, flags).nodes) for s in starts])
        one, every = np.mean(rows, axis=0)
        print(f"known       {name:13} F1 {one:.3f} from one seed, {every:.3f} with all as seeds")


def chance(_: Path | None, seed: int) -> None:
    """How often a cluster is found in a random graph, with and without random flags."""
    rng, n = np.random.default_rng(seed), 3000
    for degrees, power in (("even", 0), ("heavy-tailed", 0.7)):
        for weights, spread in (("no", 0), ("log-normal", 2)):
            found = []
            for mean_degree in (3, 6, 12):
                share = np.arange(1.0, n + 1) ** -power
                ends = rng.choice(n, (2, mean_degree * n // 2), p=share / share.sum())
                graph = ng.Graph.from_edges(*ends, rng.lognormal(0, spread, ends.shape[1]))
                for start in rng.choice(graph.ids, 50):
                    flags = rng.random(graph.n_nodes) < rng.choice([0.02, 0.3])
                    found += [ng.local_cluster(graph, start, f).found for f in (None, flags)]
            print(f"chance      {degrees} degrees, {weights} weights: {sum(found)} of {len(found)}")


PARTS = {part.__name__: part for part in (groups, unseen, rings, scores, known, chance)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--weights", type=Path, help="default: those of the package")
    add_data_option(parser)
    args = parser.parse_args()
    if args.weights:
        weights = read_only(np.load(args.weights))
        network.shipped_weights = lambda: weights
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    for part in args.parts or PARTS:
        PARTS[part](args.data, args.seed)
