"""Time and peak memory of the readers on large CSV files, beside pyarrow's parser alone.

    python -m bench.reading [--edges 10000000] [--folder FOLDER] [--repeats 1]

Each reader runs in a fresh process, and its best time is shown. Needs Linux.
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import noisygraph as ng

READERS = {
    "edges.csv": ng.read_graph,
    "quoted-edges.csv": ng.read_graph,
    "features.csv": ng.read_features,
}


def write_files(folder: Path, n_edges: int) -> None:
    """Join random pairs among a tenth as many ids, and give each id 20 measurements."""
    rng = np.random.default_rng(0)
    ids = pa.array([f"user_{k * 7919 % 99999989}" for k in range(n_edges // 10)])
    ends = {end: ids.take(rng.integers(len(ids), size=n_edges)) for end in ("source", "target")}
    features = {"id": ids} | {f"x{k}": rng.normal(size=len(ids)).round(4) for k in range(20)}
    for name, columns in zip(READERS, (ends, ends, features), strict=True):
        quoting = "needed" if name.startswith("quoted") else "none"
        csv.write_csv(pa.table(columns), folder / name, csv.WriteOptions(quoting_style=quoting))


def measure(path: Path, ours: bool) -> tuple[float, float, float]:
    """Return the seconds on the clock and of the processors, and the peak in GB."""
    start, used = time.perf_counter(), time.process_time()
    _kept = (READERS[path.name] if ours else csv.read_csv)(path)  # Freeing it is not reading.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return time.perf_counter() - start, time.process_time() - used, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--folder", type=Path, help="keep the files here, and use them again")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        folder = options.folder or Path(scratch)
        if not (folder / "features.csv").exists():
            pool.submit(write_files, folder, options.edges).result()
        for path in (folder / name for name in READERS):
            (seconds, used, peak), (parsing, *_) = (
                min(pool.submit(measure, path, ours).result() for _ in range(options.repeats))
                for ours in (True, False)
            )
            print(
                f"{path.name:<18}{path.stat().st_size / 1e6:5,.0f} MB {seconds:6.1f} s "
                f"({used:.1f} s of CPU) {peak:5.2f} GB; {seconds / parsing:.1f} times the parser",
                flush=True,
            )


if __name__ == "__main__":
    main()
