"""Public benchmark graphs: downloaded once, checked against pinned hashes, and cached."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from noisygraph.data.graph import Graph
from noisygraph.datasets.catalogue import CATALOGUE
from noisygraph.datasets.download import fetch
from noisygraph.storage.replacing import PathLike

__all__ = ["NAMES", "Dataset", "load"]

NAMES = tuple(CATALOGUE)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A graph with features, labels and a split.

    Attributes
    ----------
    features : csr_array of shape (n_nodes, n_features)
    labels : ndarray of shape (n_nodes,)
        Integers, with -1 where the authors give no label.
    train, validation, test : ndarray
        Sorted node numbers.
    split, credit : str
        How the nodes were divided, and whom to cite for the data.
    """

    name: str
    graph: Graph
    features: sp.csr_array = field(repr=False)
    labels: np.ndarray = field(repr=False)
    train: np.ndarray = field(repr=False)
    validation: np.ndarray = field(repr=False)
    test: np.ndarray = field(repr=False)
    split: str
    credit: str


def load(name: str, folder: PathLike | None = None) -> Dataset:
    """Load a data set, downloading the files that `folder` lacks.

    Parameters
    ----------
    name : str
        One of `NAMES`: "cora", "citeseer", "pubmed", "photo", "computers", "cs" or "physics".
        "Amazon Photo", "coauthor_cs" and the like work too.
    folder : path, optional
        Where the original files are kept. If all are there, the network is not used and nothing
        is written. The default is $NOISYGRAPH_DATA, or else `noisygraph` in the user's cache.

    Examples
    --------
    >>> load("cora").graph.n_nodes  # doctest: +SKIP
    2708
    """
    key = name.lower().removeprefix("amazon").removeprefix("coauthor").strip(" _-")
    if key not in CATALOGUE:
        raise ValueError(f"there is no data set called {name!r}; choose from {', '.join(NAMES)}")
    entry = CATALOGUE[key]
    home = Path(folder or _default_folder()).expanduser()
    contents = [fetch(entry.address + file, home / file, pin) for file, pin in entry.files.items()]
    adjacency, features, labels, (train, validation, test) = entry.parse(*contents)
    graph = Graph(adjacency)
    return Dataset(key, graph, features, labels, train, validation, test, entry.split, entry.credit)


def _default_folder() -> PathLike:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.environ.get("NOISYGRAPH_DATA") or Path(cache, "noisygraph")
