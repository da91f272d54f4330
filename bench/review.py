"""How many changed labels one `noisygraph audit` command puts at the top of its sheet.

    python -m bench.review FOLDER

FOLDER holds cora.cites and cora.content, from LINQS' cora.tgz (Sen et al. 2008).
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import noisygraph as ng

RATE, TOP = 0.1, 100


def changed_in_top(cora: Path, folder: Path, seed: int) -> tuple[int, int]:
    """Change labels in a copy of cora.content, audit it, and count the changed among the top."""
    lines = (cora / "cora.content").read_text().splitlines()
    heads, labels = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
    noisy = ng.noise.flip_labels(labels, RATE, random_state=seed)
    content = folder / "cora.content"
    content.write_text("".join(f"{h}\t{y}\n" for h, y in zip(heads, noisy.labels, strict=True)))
    changed = {head.split("\t")[0] for head, c in zip(heads, noisy.changed, strict=True) if c}

    command = [sys.executable, "-m", "noisygraph", "audit", cora / "cora.cites"]
    command += ["--labels", content, "--label-column", "last", "--features", content]
    subprocess.run([*command, "-o", folder / "review"], check=True, capture_output=True)
    with (folder / "review" / "labels.csv").open(encoding="utf-8-sig") as file:
        top = [row["id"] for row in csv.DictReader(file)][:TOP]
    return len(changed.intersection(top)), len(changed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cora", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            found, n_changed = changed_in_top(options.cora, Path(folder), seed)
        seconds = time.perf_counter() - start
        print(
            f"seed {seed}: {found} of the top {TOP} are among {n_changed} changed; {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
