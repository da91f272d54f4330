"""What reading a table costs, beside the text vectoriser alone, and what junk columns cost.

    python -m bench.tables encode [--rows 1000000]
    python -m bench.tables labels [--rows 10000000]
    python -m bench.tables junk

Times are CPU times. Peak memory is the whole process's, with the table, and needs Linux.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

import noisygraph as ng
from bench.measure import peak_megabytes, reset_peak
from noisygraph.data.problem import check_problem


def measured(name: str, work: Callable[[], object]) -> float:
    reset_peak()
    start = time.process_time()
    work()
    seconds = time.process_time() - start
    print(f"{name:44} {seconds:6.1f} s {peak_megabytes() / 1e3:5.2f} GB", flush=True)
    return seconds


def titles(n: int, rng: np.random.Generator) -> pa.Array:
    """Ten words a row, from 100,000 whose frequencies follow Zipf's law."""
    words = pa.array([f"w{k:x}" for k in range(100_000)])
    drawn = [words.take((len(words) ** rng.random(n)).astype(int) - 1) for _ in range(10)]
    return pc.binary_join_element_wise(*drawn, " ")


def encode(n: int) -> None:
    rng = np.random.default_rng(0)
    likes = np.where(rng.random(n) < 0.3, np.nan, rng.lognormal(5, 2, n))
    region = pa.array(list("NESW")).take(rng.integers(4, size=n))
    frame = pa.table({"title": titles(n, rng), "region": region, "likes": likes}).to_pandas()
    graph = ng.Graph.from_edges(*rng.integers(n, size=(2, n)), nodes=np.arange(n))
    labels = np.where(rng.random(n) < 0.1, rng.integers(4, size=n), -1)
    ours = measured("the whole table", lambda: check_problem(graph, frame, labels))
    for peer in HashingVectorizer(), TfidfVectorizer():
        theirs = measured(repr(peer), lambda peer=peer: peer.fit_transform(frame["title"]))
        print(f"  ratio {ours / theirs:.2f}")


def labels(n: int) -> None:
    rng = np.random.default_rng(0)
    ids = pa.array([f"item {k}" for k in range(n // 10)])
    workers, classes = pa.array([f"worker {k}" for k in range(1000)]), pa.array(list("abcde"))
    named = {"id": ids, "source": workers, "label": classes}
    long = pa.table({key: v.take(rng.integers(len(v), size=n)) for key, v in named.items()})
    graph, wide = ng.Graph.from_edges([], [], nodes=ids), rng.integers(5, size=(n // 10, 10))
    measured("an array of ten sources", lambda: check_problem(graph, None, wide))
    measured("a long table of text", lambda: check_problem(graph, None, long))


def junk() -> None:
    """Accuracy from one useful column, alone and among 33 that are noise."""
    for n_labels in 60, 400:
        scores: dict[str, list[list[float]]] = {}
        for seed in range(3):
            data = ng.generators.block_model(2000, 4, homophily=0.5, degree=6, random_state=seed)
            rng, truth, n = np.random.default_rng(seed), data.labels, len(data.labels)
            given = np.where(np.arange(n) < n_labels, truth, -1)
            given = ng.noise.flip_labels(given, 0.15, random_state=seed).labels
            topical = 40 * truth[:, None] + rng.integers(40, size=(n, 7))
            words = np.where(rng.random((n, 7)) < 0.3, topical, rng.integers(1000, size=(n, 7)))
            useful = {
                "text": [" ".join(f"w{word}" for word in row) for row in words],
                "category": pd.Categorical(ng.noise.flip_labels(truth, 0.4, random_state=9).labels),
                "number": truth + rng.normal(0, 0.4, n),
            }
            noise = {f"c{k}": rng.choice(list("NESW"), n) for k in range(10)}
            noise |= {f"x{k}": rng.lognormal(size=n) for k in range(20)}
            noise["note"] = titles(n, rng).to_pylist()
            noise["day"] = pd.to_datetime(rng.integers(10**9, size=n), unit="s")
            noise["vector"] = list(rng.normal(size=(n, 64)))
            for kind, column in useful.items():
                frames = (pd.DataFrame({kind: column} | more) for more in ({}, noise))
                fits = (ng.DiffusionClassifier().fit(data.graph, x, given) for x in frames)
                right = [np.mean((fit.predict() == truth)[n_labels:]) for fit in fits]
                scores.setdefault(kind, []).append(right)
        for kind, runs in scores.items():
            alone, among = 100 * np.mean(runs, axis=0)
            print(f"{n_labels:4} labels, {kind:9} alone {alone:.1f}, among junk {among:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["encode", "labels", "junk"])
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    if options.job == "encode":
        encode(options.rows or 10**6)
    elif options.job == "labels":
        labels(options.rows or 10**7)
    else:
        junk()
