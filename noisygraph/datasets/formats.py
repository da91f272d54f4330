"""The two layouts in which the data sets are published."""

import io
import pickle
from collections import defaultdict
from typing import Any

import numpy as np
import scipy.sparse as sp

# Adjacency, features, labels, and the train, validation and test nodes.
Parts = tuple[sp.sparray, sp.csr_array, np.ndarray, list[np.ndarray]]

_PLANETOID_VALIDATION_SIZE = 500


def parse_planetoid(
    allx: bytes, ally: bytes, graph: bytes, test_index: bytes, tx: bytes, ty: bytes, y: bytes
) -> Parts:
    """Assemble the files of Yang et al. (2016), which keep the test nodes apart and shuffled.

    Nodes in neither part, of which Citeseer has 15, get no features and no label.
    """
    neighbours = _unpickle(graph)
    n = len(neighbours)
    pairs = np.array([(i, j) for i, others in neighbours.items() for j in others])
    adjacency = sp.coo_array((np.ones(len(pairs), bool), pairs.T), shape=(n, n)).tocsr()

    test = np.array(test_index.split(), np.int64)
    one_hot = np.vstack([_unpickle(ally), _unpickle(ty)])
    rows = np.concatenate([np.arange(len(one_hot) - len(test)), test])
    labels = np.full(n, -1)
    labels[rows] = one_hot.argmax(axis=1)
    stacked = sp.vstack([_unpickle(allx).matrix(), _unpickle(tx).matrix()]).tocoo()
    features = sp.csr_array((stacked.data, (rows[stacked.row], stacked.col)), (n, stacked.shape[1]))

    n_train = len(_unpickle(y))
    validation = n_train + np.arange(_PLANETOID_VALIDATION_SIZE)
    return adjacency, features, labels, [np.arange(n_train), validation, np.sort(test)]


def parse_gnn_benchmark(npz: bytes) -> Parts:
    """Read a file of Shchur et al. (2018), and draw a split by their rule."""
    with np.load(io.BytesIO(npz)) as arrays:
        adjacency, features = (
            sp.csr_array(
                tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
                shape=tuple(arrays[f"{name}_shape"]),
            )
            for name in ("adj", "attr")
        )
        labels = arrays["labels"].astype(np.int64)
    # RandomState, unlike Generator, promises the same draw in every version of NumPy.
    order = np.random.RandomState(0).permutation(len(labels))
    by_class = [np.split(order[labels[order] == label], [20, 50]) for label in np.unique(labels)]
    split = [np.sort(np.concatenate(part)) for part in zip(*by_class, strict=True)]
    return adjacency != 0, features, labels, split


class _PickledMatrix:
    """The fields of a CSR matrix that an old SciPy pickled."""

    def matrix(self) -> sp.csr_array:
        state = vars(self)
        return sp.csr_array((state["data"], state["indices"], state["indptr"]), state["_shape"])


class _Unpickler(pickle.Unpickler):
    """Builds arrays, sparse matrices and dictionaries of lists, and refuses all else."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy.ndarray": np.ndarray,
            "numpy.dtype": np.dtype,
            "scipy.sparse.csr.csr_matrix": _PickledMatrix,
            "collections.defaultdict": defaultdict,
            "__builtin__.list": list,
        }
        if f"{module}.{name}" not in allowed:
            raise ValueError(f"a data set file asks for {module}.{name}, which is not allowed")
        return allowed[f"{module}.{name}"]


def _unpickle(content: bytes) -> Any:
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()
