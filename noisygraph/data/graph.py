"""The validated, immutable graph that every method works on."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from noisygraph.data.checks import on_host
from noisygraph.data.ids import Ids, RowIds, id_array, make_ids, number_ids, restore_ids
from noisygraph.storage.archive import Archive, PathLike, write_archive


class Graph:
    """An undirected graph with positive edge weights and the user's node ids.

    Three rules turn any input into such a graph. Direction is ignored. A pair that is given
    more than once, in either direction, becomes one edge with the largest of its weights.
    Self-loops are dropped. A weight of zero is no edge.

    Parameters
    ----------
    adjacency : sparse matrix, array, CuPy matrix or networkx graph
        A square matrix of weights. A networkx graph brings its own ids, and its weights in the
        edge attribute "weight".
    ids : sequence, optional
        The id of each row. The default is 0, ..., n - 1.

    Attributes
    ----------
    adjacency : csr_array of shape (n_nodes, n_nodes)
        Symmetric, sorted, float64 and read-only.
    degree : ndarray of shape (n_nodes,)
        The sum of each node's edge weights. `volume` is the sum of these.
    n_merged, n_loops : int
        How many entries were merged into another, and how many self-loops were dropped. The two
        halves of a symmetric matrix count as one entry.
    path : Path or None
        The file that the graph is mapped from, if it came from `load`.

    Examples
    --------
    >>> graph = Graph.from_edges(["a", "b", "b", "c"], ["b", "a", "c", "c"])
    >>> graph
    Graph(3 nodes, 2 edges; 1 merged, 1 self-loops dropped)
    >>> graph.ids.tolist(), graph.degree.tolist()
    (['a', 'b', 'c'], [1.0, 2.0, 1.0])
    """

    adjacency: sp.csr_array
    degree: np.ndarray
    volume: float
    n_merged: int
    n_loops: int
    path: Path | None = None
    _ids: Ids

    def __init__(self, adjacency: Any, ids: Iterable[Hashable] | None = None) -> None:
        if hasattr(adjacency, "is_multigraph"):
            edges = list(adjacency.edges(data="weight", default=1.0))
            sources, targets, weights = ([edge[k] for edge in edges] for k in range(3))
            adjacency = Graph.from_edges(sources, targets, weights, nodes=list(adjacency))
        if isinstance(adjacency, Graph):
            vars(self).update(vars(adjacency))
        else:
            self._read_matrix(adjacency)
        if ids is not None:
            values = id_array(ids, "ids")
            if len(values) != self.n_nodes:
                raise ValueError(f"ids has {len(values)} entries for {self.n_nodes} nodes")
            self._ids, self.path = make_ids(values, "ids"), None
            vars(self).pop("ids", None)

    @classmethod
    def from_edges(
        cls,
        sources: Iterable[Hashable],
        targets: Iterable[Hashable],
        weights: ArrayLike | None = None,
        nodes: Iterable[Hashable] | None = None,
    ) -> Graph:
        """Build a graph from an edge list with ids of any hashable kind.

        Parameters
        ----------
        sources, targets : sequences of length m
            The ends of each edge.
        weights : sequence of length m, optional
            The default is 1.
        nodes : sequence, optional
            Every node, isolated ones too, in the order that `ids` should have. The default is
            the ids in the edges, sorted.
        """
        ends = [id_array(sources, "sources"), id_array(targets, "targets")]
        m = len(ends[0])
        if len(ends[1]) != m:
            raise ValueError(f"sources has {m} entries but targets has {len(ends[1])}")
        weight = np.broadcast_to(1.0, m) if weights is None else _numbers(weights, "weights")
        if weight.shape != (m,):
            raise ValueError(f"weights has shape {weight.shape}; give one for each of {m} edges")
        if (row := _first_bad_weight(weight)) is not None:
            pair = f"{ends[0].item(row)!r} to {ends[1].item(row)!r}"
            raise ValueError(f"weights[{row}], from {pair}, is {weight[row]}; {_WEIGHT_RULE}")

        if nodes is None:
            values, (i, j) = number_ids(ends)
            ids = make_ids(values, "nodes")
        else:
            values = id_array(nodes, "nodes")
            ids = make_ids(values, "nodes")
            i, j = _positions_in(values, ends)
        graph = cls.__new__(cls)
        graph._read_edges(i, j, weight, len(values), ids)
        return graph

    @property
    def n_nodes(self) -> int:
        return int(self.adjacency.shape[0])

    @property
    def n_edges(self) -> int:
        return int(self.adjacency.nnz) // 2

    @cached_property
    def ids(self) -> np.ndarray:
        """The id of each node. Every per-node array follows this order."""
        return _frozen(self._ids.take(np.arange(self.n_nodes)))

    def ids_of(self, rows: ArrayLike) -> np.ndarray:
        """Return `ids[rows]`, at a cost that does not depend on the size of the graph."""
        return self._ids.take(np.asarray(rows, np.int64))

    def rows_of(self, nodes: Iterable[Hashable], name: str = "nodes") -> np.ndarray:
        """Return the positions of `nodes` in `ids`. An error calls the argument `name`."""
        rows = []
        for node in nodes:
            row = self._ids.find(node)
            if row is None:
                shown = node.item() if isinstance(node, np.generic) else node
                examples = ", ".join(map(repr, self.ids_of(range(min(3, self.n_nodes))).tolist()))
                raise ValueError(
                    f"{name}: {shown!r} is not a node of this graph, whose {self.n_nodes} ids "
                    f"begin {examples}"
                )
            rows.append(row)
        return np.array(rows, np.int64)

    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows i < j and the weight of each edge, ordered by i and then j."""
        entries = self.adjacency.tocoo(copy=False)
        upper = entries.row < entries.col
        return entries.row[upper], entries.col[upper], entries.data[upper]

    def save(self, path: PathLike) -> None:
        """Write the graph to one file, which `noisygraph.load` maps into memory."""
        matrix = self.adjacency
        arrays = {"indptr": matrix.indptr, "indices": matrix.indices, "weights": matrix.data}
        arrays |= {"degree": self.degree, **self._ids.arrays()}
        settings = {"volume": self.volume, "n_merged": self.n_merged, "n_loops": self.n_loops}
        write_archive(path, Archive("Graph", settings, arrays))

    @classmethod
    def _restore(cls, archive: Archive, path: PathLike) -> Graph:
        graph, arrays = cls.__new__(cls), archive.arrays
        vars(graph).update(archive.settings, degree=arrays["degree"], path=Path(path).resolve())
        n = len(graph.degree)
        # Assigning the parts skips SciPy's checks, which would read the whole file.
        graph.adjacency = matrix = sp.csr_array((n, n))
        matrix.indptr, matrix.indices = arrays["indptr"], arrays["indices"]
        matrix.data, matrix.has_canonical_format = arrays["weights"], True
        graph._ids = restore_ids(arrays, n)
        return graph

    def __repr__(self) -> str:
        size = f"{self.n_nodes:,} nodes, {self.n_edges:,} edges"
        if self.n_merged or self.n_loops:
            size += f"; {self.n_merged:,} merged, {self.n_loops:,} self-loops dropped"
        return f"Graph({size})"

    def _read_matrix(self, adjacency: Any) -> None:
        source = on_host(adjacency)
        if not sp.issparse(source):
            source = _numbers(source, "adjacency")
        elif source.dtype.kind == "c":
            raise TypeError("adjacency must hold real numbers, not complex ones")
        if source.ndim != 2 or source.shape[0] != source.shape[1]:
            raise ValueError(
                f"adjacency must be a square matrix, but has shape {source.shape}; "
                "for an edge list use Graph.from_edges"
            )
        matrix = sp.csr_array(source).astype(np.float64)
        matrix.sum_duplicates()
        if (entry := _first_bad_weight(matrix.data)) is not None:
            row = np.searchsorted(matrix.indptr, entry, side="right") - 1
            place = f"adjacency[{row}, {matrix.indices[entry]}]"
            raise ValueError(f"{place} is {matrix.data[entry]}; {_WEIGHT_RULE}")
        loops = matrix.diagonal()
        if loops.any():
            matrix = matrix - sp.diags_array(loops)
        matrix.eliminate_zeros()
        mirrored = matrix.T.tocsr()
        n_merged = int(
            np.count_nonzero((matrix != mirrored).multiply(matrix.minimum(mirrored)).data)
        )
        self._keep(matrix.maximum(mirrored), RowIds(matrix.shape[0]))
        self.n_merged, self.n_loops = n_merged // 2, int(np.count_nonzero(loops))

    def _read_edges(
        self, i: np.ndarray, j: np.ndarray, weight: np.ndarray, n: int, ids: Ids
    ) -> None:
        """Work in place where possible, since fresh memory costs more here than the sort."""
        loop, positive = i == j, weight > 0
        self.n_loops = int(np.count_nonzero(loop & positive))
        pair = np.minimum(i, j)
        pair *= n - 1
        pair += i
        pair += j  # Now it is n min(i, j) + max(i, j).
        pair[loop | ~positive] = -1
        if unweighted := (weight == 1).all():
            pair.sort()
        else:
            order = np.argsort(pair)
            pair, weight = pair[order], weight[order]
        first = pair >= 0
        n_entries = int(np.count_nonzero(first))
        first[1:] &= pair[1:] != pair[:-1]
        pair = pair[first]
        self.n_merged = n_entries - len(pair)
        if unweighted:
            weight = np.ones(len(pair), bool)  # One byte an edge through the transpose.
        else:
            weight = np.maximum.reduceat(weight, np.flatnonzero(first))
        index = sp.get_index_dtype(maxval=max(n, 2 * len(pair)))
        indptr = np.searchsorted(pair, np.arange(n + 1) * n).astype(index)
        pair %= max(n, 1)
        upper = sp.csr_array((weight, pair.astype(index), indptr), shape=(n, n))
        matrix = upper + upper.T
        matrix.data = matrix.data.astype(np.float64, copy=False)
        self._keep(matrix, ids)

    def _keep(self, matrix: sp.csr_array, ids: Ids) -> None:
        if matrix.shape[0] == 0:
            raise ValueError("the graph has no nodes; give at least one edge or node")
        matrix.sum_duplicates()
        index = sp.get_index_dtype(maxval=max(matrix.shape[0], matrix.nnz))
        matrix.indices = _frozen(matrix.indices.astype(index, copy=False))
        matrix.indptr = _frozen(matrix.indptr.astype(index, copy=False))
        _frozen(matrix.data)
        self.adjacency, self._ids = matrix, ids
        self.degree = _frozen(matrix @ np.ones(matrix.shape[0]))
        with np.errstate(over="ignore"):
            self.volume = float(self.degree.sum())
        if not np.isfinite(self.volume):
            raise ValueError("the edge weights overflow when summed; scale them down")


def as_graph(graph: Any) -> Graph:
    """Return `graph` itself if it is a `Graph`, and validate it into one if not."""
    return graph if isinstance(graph, Graph) else Graph(graph)


_WEIGHT_RULE = "edge weights must be finite and not negative, so correct or remove that edge"


def _first_bad_weight(weights: np.ndarray) -> int | None:
    good = np.isfinite(weights) & (weights >= 0)
    return None if good.all() else int(good.argmin())


def _numbers(values: Any, name: str) -> np.ndarray:
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        return np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def _positions_in(nodes: np.ndarray, ends: list[np.ndarray]) -> list[np.ndarray]:
    """Return each column of `ends` as positions in `nodes`, which are distinct."""
    n = len(nodes)
    if all(column.dtype != object for column in [nodes, *ends]) and (nodes == np.arange(n)).all():
        rows = [end if (end < n).all() else np.where(end < n, end, -1) for end in ends]
    else:
        values, (known, *codes) = number_ids([nodes, *ends])
        position = np.full(len(values), -1)
        position[known] = np.arange(n)
        rows = [position[column] for column in codes]
    for name, column, found in zip(("sources", "targets"), ends, rows, strict=True):
        if (found < 0).any():
            row = int((found < 0).argmax())
            raise ValueError(f"{name}[{row}] is {column.item(row)!r}; add that id to nodes")
    return rows


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
