"""The review: how good the top of the sheet is, and the manual's picture of the page.

    python -m bench.review FOLDER
    python -m bench.review --picture docs/img/report.png

The first counts the changed labels that one `noisygraph audit` command puts at the top. FOLDER
holds cora.cites and cora.content, from LINQS' cora.tgz (Sen et al. 2008). The second needs the
`test` extra, and Chromium on PATH.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import noisygraph as ng
from noisygraph.cli.demo_shop import generate_shop
from noisygraph.report import render_report
from tests.review.browser import launch_browser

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


def draw_page(picture: Path, n_answered: int = 12) -> None:
    """Audit the demo's shop, and photograph the second round of its review."""
    shop = generate_shop(np.random.default_rng(0))
    truth = dict(zip(shop.graph.ids, shop.truth, strict=True))
    report = ng.audit(shop.graph, shop.features, shop.labels, made_by="model")
    report = report.update({node: truth[node] for node in report.to_review(160)})

    with tempfile.TemporaryDirectory() as folder, launch_browser() as browser:
        path = Path(folder, "report.html")
        path.write_text(render_report(report, "Audit of products.csv", titles=shop.titles), "utf-8")
        page = browser.new_page(viewport={"width": 1200, "height": 660}, device_scale_factor=1.5)
        page.goto(path.as_uri())
        for node in report.to_review(n_answered):
            page.keyboard.press(str(report.classes.tolist().index(truth[node]) + 1))
            page.wait_for_timeout(500)  # or the page would take two answers for a double tap
        page.screenshot(path=picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cora", type=Path, metavar="FOLDER", nargs="?")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if not (options.cora or options.picture):
        parser.error("give FOLDER or --picture")
    if options.picture:
        draw_page(options.picture)
    for seed in range(options.seeds if options.cora else 0):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            found, n_changed = changed_in_top(options.cora, Path(folder), seed)
        seconds = time.perf_counter() - start
        print(
            f"seed {seed}: {found} of the top {TOP} are among {n_changed} changed; {seconds:.1f} s"
        )


if __name__ == "__main__":
    main()
