"""Score self-sized queries on small communities, a classifier's scores, and random graphs.

python -m bench.cluster_quality [communities scores known chance] [--data FOLDER] [--seed N]

"communities" needs FOLDER to hold communities_amazon.npz and communities_dblp.npz. Each has the CSR
parts of the graph (adj_data, adj_indices, adj_indptr, adj_shape), and the same for comm, with a row
for each community. The first also has SLRL's queries, as slrl_seeds and slrl_community.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import noisygraph as ng
from bench.cluster_cases import GRAPHS, cases, largest_component
from bench.data import add_data_option

N_QUERIES = 300


def f1(nodes: np.ndarray, members: np.ndarray) -> float:
    return 2 * np.isin(nodes, members).sum() / (len(nodes) + len(members))


def read_matrix(file: np.lib.npyio.NpzFile, name: str) -> sp.csr_array:
    parts = tuple(file[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
    return sp.csr_array(parts, shape=tuple(file[f"{name}_shape"]), dtype=float)


def communities(folder: Path | None, seed: int) -> None:
    """One random member of a random community, beside the seed and its flagged neighbours."""
    if folder is None:
        raise SystemExit("the communities cannot be downloaded; give --data")
    for name in ("amazon", "dblp"):
        file = np.load(folder / f"communities_{name}.npz")
        graph, groups = ng.Graph(read_matrix(file, "adj")), read_matrix(file, "comm")
        for kind in ("no flags", 0.8, 0.9, "30% known"):
            rng, scores = np.random.default_rng(seed), []
            for group in rng.integers(groups.shape[0], size=N_QUERIES):
                members, draws = groups[[group]].indices, rng.random(graph.n_nodes)
                start, flags = rng.choice(members), np.isin(graph.ids, members)
                flags = flags ^ (draws > kind) if isinstance(kind, float) else flags & (draws < 0.3)
                near = graph.adjacency[[start]].indices
                if kind == "no flags":
                    flags = None
                plain = np.append(start, near if flags is None else near[flags[near]])
                found = ng.local_cluster(graph, start, flags).nodes
                scores.append([f1(found, members), f1(plain, members)])
            ours, peer = np.mean(scores, axis=0)
            print(f"communities {name:7} {kind!s:10} F1 {ours:.3f}; flagged neighbours {peer:.3f}")
        if "slrl_seeds" in file:
            found = ng.local_clusters(graph, file["slrl_seeds"])
            truths = (groups[[group]].indices for group in file["slrl_community"])
            score = np.mean([f1(c.nodes, truth) for c, truth in zip(found, truths, strict=True)])
            print(f"communities {name:7} SLRL's queries F1 {score:.3f}")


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


PARTS = {part.__name__: part for part in (communities, scores, known, chance)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--seed", type=int, default=0)
    add_data_option(parser)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    for part in args.parts or PARTS:
        PARTS[part](args.data, args.seed)
