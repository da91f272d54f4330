"""The classifiers and the audit under random noise, beside a GCN, label spreading and cleanlab.

python -m bench.random_noise [classify audit] [--data FOLDER]

It resumes from bench/runs/random.csv.
"""

import argparse
from functools import partial
from pathlib import Path

from bench.data import add_data_option
from bench.sweep import grid, sweep, table

GRAPHS = ["cora", "citeseer", "pubmed", "amazon_photo"]
ROOT = Path(__file__).parents[1]


def classify(run, folder) -> None:
    methods = ["RNCGLN", "DiffusionClassifier", "GCN", "MLP", "spreading"]
    others = ["coauthor_cs", "blogcatalog", "actor", "lastfm_asia"] if folder else ["coauthor_cs"]
    rows = run(grid(GRAPHS + others, "pooled", [(0.1, 0.3)], methods))
    print(table(rows, ["graph", "n_labels"], ["method"], "accuracy"), end="\n\n")
    print(table([r for r in rows if r["method"] in methods[:3]], ["method"], ["graph"], "ece"))


def audit(run, folder) -> None:
    rows = run(grid(GRAPHS, "full", [(0.1, 0.1)], ["audit", "cleanlab", "cleanlab.diffused"]))
    for metric in "label_ap", "edge_auc", "estimated_noise":
        print(metric, table(rows, ["method"], ["graph"], metric), sep="\n")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (classify, audit)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--runs", type=Path, default=ROOT / "bench" / "runs" / "random.csv")
    add_data_option(parser)
    args = parser.parse_args()
    for name in args.parts or parts:
        print(f"\n## {name}\n", flush=True)
        parts[name](partial(sweep, path=args.runs, folder=args.data), args.data)
