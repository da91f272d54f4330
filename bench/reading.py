"""Time and peak memory of `read_graph` on a large CSV with string ids, beside DuckDB alone.

    python -m bench.reading [--edges 10000000] [--file edges.csv]

Each reader runs in a fresh process, in turn, and its best time is shown. Needs Linux.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb

import noisygraph as ng

_SCAN = "FROM read_csv(?, all_varchar = true)"


def to_arrays(path: str) -> object:
    return duckdb.execute(_SCAN, [path]).fetchnumpy()


def to_table(path: str) -> object:
    return duckdb.execute(f"CREATE TABLE edges AS {_SCAN}", [path])


READERS = {
    "read_graph": ng.read_graph,
    "DuckDB, into NumPy arrays": to_arrays,
    "DuckDB, into its own table": to_table,
}


def write_edges(path: Path, n_edges: int) -> None:
    """Join random pairs among a tenth as many ids, such as "user_48213377"."""
    end = "'user_' || (hash(edge + {}) % {} * 7919 % 99999989)"
    source, target = (end.format(offset, n_edges // 10) for offset in (0, n_edges))
    query = f"SELECT {source} AS source, {target} AS target FROM range({n_edges}) edges(edge)"
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.sql(query).write_csv(str(path))


def measure(name: str, path: str) -> tuple[float, float]:
    duckdb.execute("SET enable_progress_bar = false")
    start = time.perf_counter()
    _kept = READERS[name](path)  # Freeing the result is not part of reading.
    seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--file", type=Path, help="a CSV to read; written if it is absent")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    runs = {name: [] for name in READERS}
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        path = options.file or Path(folder, "edges.csv")
        if not path.exists():
            pool.submit(write_edges, path, options.edges).result()
        print(f"{path.stat().st_size / 1e6:,.0f} MB")
        for name in list(READERS) * options.repeats:
            runs[name].append(pool.submit(measure, name, str(path)).result())
    ours = min(runs["read_graph"])[0]
    for name, results in runs.items():
        seconds, peak = min(results)[0], max(peak for _, peak in results)
        print(f"{name:<28}{seconds:6.2f} s {peak:6.2f} GB   read_graph / this {ours / seconds:.2f}")


if __name__ == "__main__":
    main()
