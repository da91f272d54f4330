"""The real graphs that the benchmarks run on."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import noisygraph as ng


@dataclass(frozen=True)
class Data:
    graph: ng.Graph
    features: sp.csr_array | np.ndarray | None
    labels: np.ndarray
    split: tuple[np.ndarray, np.ndarray, np.ndarray] | None  # the public train, validation, test


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a folder of NAME.npz files; default: download")


def load(name: str, folder: Path | None = None) -> Data:
    """Read `folder`/NAME.npz, or else download through `ng.datasets`. "blocks" is generated.

    A file holds CSR parts adj_data, adj_indices, adj_indptr and adj_shape, the same for attr if
    there are sparse features or else attr_dense, labels, and optionally idx_train, idx_val and
    idx_test. Without adj there are no edges.
    """
    if name == "blocks":
        model = ng.generators.block_model(2000, 5, homophily=0.6, signal=1.5, random_state=0)
        return Data(model.graph, model.features, model.labels, None)
    if folder is None:
        data = ng.datasets.load({"amazon_photo": "photo", "coauthor_cs": "cs"}.get(name, name))
        public = name in ("cora", "citeseer", "pubmed")
        split = (data.train, data.validation, data.test) if public else None
        return Data(data.graph, data.features, data.labels, split)
    with np.load(Path(folder) / f"{name}.npz") as file:

        def matrix(prefix: str) -> sp.csr_array:
            parts = tuple(file[f"{prefix}_{part}"] for part in ("data", "indices", "indptr"))
            return sp.csr_array(parts, shape=tuple(file[f"{prefix}_shape"]), dtype=np.float32)

        features = matrix("attr") if "attr_data" in file else file.get("attr_dense")
        labels = file["labels"].astype(np.int64)
        adjacency = matrix("adj") if "adj_data" in file else sp.csr_array((len(labels),) * 2)
        names = ["idx_train", "idx_val", "idx_test"]
        split = tuple(file[key] for key in names) if set(names) <= set(file) else None
        return Data(ng.Graph(adjacency), features, labels, split)
