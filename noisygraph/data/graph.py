"""The validated, immutable graph that every method works on."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from noisygraph.backends.memory import runs
from noisygraph.data.edge_list import (
    MERGE_RULES,
    EdgeList,
    merge_repeats,
    number_types,
    pair_numbers,
    symmetric_matrix,
)
from noisygraph.data.graph_inputs import (
    check_matrix,
    check_weights,
    edge_arguments,
    labelled_matrix,
    matrix_arguments,
)
from noisygraph.data.ids import (
    Ids,
    RowIds,
    are_numbering,
    id_array,
    make_ids,
    number_ids,
    positions_in,
    restore_ids,
)
from noisygraph.data.surroundings import MOST_EDGES, MOST_NODES, Stored, among, nearest
from noisygraph.storage.archive import Archive, write_archive
from noisygraph.storage.replacing import PathLike

_SAVED_NAMES = "indptr", "indices", "weights", "degree"


class Graph:
    """A graph with positive edge weights and the user's node ids.

    Direction is ignored unless `directed` is true. An edge that is given more than once becomes
    one, by the rule `repeats`. Self-loops are dropped. A weight of zero is no edge.

    Parameters
    ----------
    adjacency : matrix, mapping of matrices, networkx graph, table or PyG `Data`
        A square matrix of weights, dense or sparse, or a mapping from each edge type to one.
        A networkx graph brings its own ids, and the edge attributes "weight" and "type". A pandas,
        polars or Arrow table has a row for each edge, with the columns "source" and "target", and
        perhaps "weight" and "type". Any object with `edge_index` and `num_nodes` is read as PyG's
        `Data`, with its `edge_weight` and `edge_type`.
    ids : sequence, optional
        The id of each row. The default is 0, ..., n - 1.
    types : str, optional
        The column or attribute that holds the types, if it is not called "type".
    directed, repeats
        As in `from_edges`. Entry (i, j) of a matrix is an edge from i to j.

    Attributes
    ----------
    adjacency : csr_array of shape (n_nodes, n_nodes)
        Every pair that is joined, in any direction and by any type, with its edges' weights merged
        by `repeats`. Symmetric, sorted, float64 and read-only. `n_edges` counts these pairs.
    degree : ndarray of shape (n_nodes,)
        The sum of each row of `adjacency`. `volume` is the sum of these.
    types : ndarray or None
        The distinct types, if the edges have any.
    directed : bool
    n_merged, n_loops : int
        How many entries were merged into another, and how many self-loops were dropped. The two
        halves of a symmetric matrix count as one entry.
    path : Path or None
        The file that the graph came from, if it came from `load`.

    Examples
    --------
    >>> graph = Graph.from_edges(["a", "b", "b", "c"], ["b", "a", "c", "c"])
    >>> graph
    Graph(3 nodes, 2 edges; 1 merged, 1 self-loops dropped)
    >>> graph.ids.tolist(), graph.degree.tolist()
    (['a', 'b', 'c'], [1.0, 2.0, 1.0])
    """

    volume: float
    n_merged: int
    n_loops: int
    types: np.ndarray | None = None
    directed: bool = False
    repeats: str = "max"
    path: Path | None = None
    index: Ids
    stored: Stored  # for what reads only a few rows, since `adjacency` reads a whole file
    _edges: EdgeList | None = None  # kept only if `adjacency` does not say it all

    def __init__(
        self,
        adjacency: Any,
        ids: Iterable[Hashable] | None = None,
        *,
        types: str | None = None,
        directed: bool = False,
        repeats: str = "max",
    ) -> None:
        plain = not directed and repeats == "max"
        if isinstance(adjacency, Graph):
            if not plain or types is not None:
                raise ValueError("a Graph keeps the types, direction and repeats it was built with")
            self._copy(adjacency)
        elif arguments := edge_arguments(adjacency, directed, types):
            self._copy(Graph.from_edges(**arguments, directed=directed, repeats=repeats))
        else:
            adjacency, index = labelled_matrix(adjacency)
            ids = index if ids is None else ids
            if plain and (sp.issparse(adjacency) or not isinstance(adjacency, Mapping)):
                self._read_matrix(check_matrix(adjacency))
            else:
                arguments = matrix_arguments(adjacency, directed)
                self._copy(Graph.from_edges(**arguments, directed=directed, repeats=repeats))
                self.index = RowIds(self.n_nodes)
        if ids is not None:
            values = id_array(ids, "ids")
            if len(values) != self.n_nodes:
                raise ValueError(f"ids has {len(values)} entries for {self.n_nodes} nodes")
            self.index, self.path = make_ids(values, "ids"), None
            for cached in "ids", "_is_numbered":
                vars(self).pop(cached, None)

    @classmethod
    def from_edges(
        cls,
        sources: Iterable[Hashable],
        targets: Iterable[Hashable],
        weights: ArrayLike | None = None,
        nodes: Iterable[Hashable] | None = None,
        types: Iterable[Hashable] | None = None,
        directed: bool = False,
        repeats: str = "max",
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
        types : sequence of length m, optional
            A type for each edge, such as "pays" or "shares a device". A gap is the type "".
        directed : bool
            Whether an edge from a to b differs from an edge from b to a.
        repeats : {"max", "sum"}
            The weight of an edge that is given more than once: the largest, or the total.

        Examples
        --------
        >>> Graph.from_edges("a b b".split(), "b a c".split(), types=[1, 1, 2], directed=True)
        Graph(3 nodes, 2 edges, directed, 2 types)
        """
        if repeats not in MERGE_RULES:
            raise ValueError(f'repeats must be "max" or "sum", not {repeats!r}')
        if not isinstance(directed, bool | np.bool_):
            raise TypeError(f"directed must be True or False, not {directed!r}")
        ends = [id_array(sources, "sources"), id_array(targets, "targets")]
        m = len(ends[0])
        if len(ends[1]) != m:
            raise ValueError(f"sources has {m} entries but targets has {len(ends[1])}")
        checked = check_weights(weights, *ends)
        names, codes = (None, np.broadcast_to(0, m)) if types is None else number_types(types, m)
        if nodes is None:
            values, (i, j) = number_ids(ends)
            ids = make_ids(values, "nodes")
        else:
            values = id_array(nodes, "nodes")
            ids = make_ids(values, "nodes")
            i, j = _rows_in(values, ends[0], "sources"), _rows_in(values, ends[1], "targets")
        graph = cls.__new__(cls)
        graph.types, graph.directed, graph.repeats = names, bool(directed), repeats
        graph._read_edges(EdgeList(i, j, checked, codes), len(values), ids)
        return graph

    @property
    def n_nodes(self) -> int:
        return len(self.stored.degree)

    @property
    def n_edges(self) -> int:
        return len(self.stored.indices) // 2

    @cached_property
    def adjacency(self) -> sp.csr_array:
        # Assigning the parts skips SciPy's checks and copies.
        matrix = sp.csr_array((self.n_nodes, self.n_nodes))
        matrix.indptr, matrix.indices, matrix.data = map(np.asarray, self.stored[:3])
        matrix.has_canonical_format = True
        return matrix

    @cached_property
    def degree(self) -> np.ndarray:
        return np.asarray(self.stored.degree)

    @cached_property
    def ids(self) -> np.ndarray:
        """The id of each node. Every per-node array follows this order."""
        return _frozen(self.index.take(np.arange(self.n_nodes)))

    def ids_of(self, rows: ArrayLike) -> np.ndarray:
        """Return `ids[rows]`, at a cost that does not depend on the size of the graph."""
        return self.index.take(np.asarray(rows, np.int64))

    def rows_of(self, nodes: Iterable[Hashable], name: str = "nodes") -> np.ndarray:
        """Return the positions of `nodes` in `ids`. An error calls the argument `name`."""
        rows = []
        for node in nodes:
            row = self.index.find(node)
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
        """Return the rows i < j and the weight of each joined pair, ordered by i and then j."""
        entries = self.adjacency.tocoo(copy=False)
        upper = entries.row < entries.col
        return entries.row[upper], entries.col[upper], entries.data[upper]

    def typed_edges(self) -> EdgeList:
        """Return the source row, target row, weight and position in `types` of each edge.

        A pair comes once for each of its types and directions. Without types, each position is 0.
        """
        if self._edges is not None:
            return EdgeList(*map(np.asarray, self._edges))
        return EdgeList(*self.edges(), np.zeros(self.n_edges, np.int32))

    def edge_table(self) -> dict[str, np.ndarray]:
        """Return the columns "source", "target", "weight" and, if there are types, "type"."""
        i, j, weights, codes = self.typed_edges()
        table = {"source": self.ids[i], "target": self.ids[j], "weight": weights}
        return table if self.types is None else table | {"type": self.types[codes]}

    def of_types(self, types: Hashable | Iterable[Hashable]) -> Graph:
        """Return the graph of the same nodes, with the edges of one type or a list of types."""
        if self.types is None:
            raise ValueError("the graph's edges have no types; give types when you build it")
        known = {name: code for code, name in enumerate(self.types.tolist())}
        single = isinstance(types, str | tuple) and types in known
        listed = isinstance(types, Iterable) and not isinstance(types, str) and not single
        wanted: list[Any] = list(types) if listed else [types]  # type: ignore[arg-type]
        if unknown := [name for name in wanted if name not in known]:
            raise ValueError(f"no edge has the type {unknown[0]!r}; types are {list(known)[:20]}")
        edges = self.typed_edges()
        return self._with(edges.select(np.isin(edges.types, [known[name] for name in wanted])))

    def without_edges(self, i: ArrayLike, j: ArrayLike) -> Graph:
        """Return the graph with no edge, of any type or direction, between rows i[k] and j[k]."""
        ends, edges = np.array([i, j], np.int64), self.typed_edges()
        if ((ends < 0) | (ends >= self.n_nodes)).any():
            raise ValueError(f"i and j must be rows from 0 to {self.n_nodes - 1}; see rows_of")
        gone = pair_numbers(ends[0], ends[1], self.n_nodes)
        return self._with(edges.select(~np.isin(edges.pairs(self.n_nodes), gone)))

    def with_nodes(self, nodes: Iterable[Hashable]) -> Graph:
        """Return the graph whose `ids` are `nodes`: its own in any order, and isolated ones."""
        values, edges = id_array(nodes, "nodes"), self.typed_edges()
        ids = make_ids(values, "nodes")
        rows = _rows_in(values, self.ids, "graph.ids")
        moved = edges._replace(sources=rows[edges.sources], targets=rows[edges.targets])
        graph = self._with(moved, len(values), ids)
        graph.n_merged, graph.n_loops = self.n_merged, self.n_loops
        return graph

    def save(self, path: PathLike) -> None:
        """Write the graph to one file, which `noisygraph.load` opens."""
        arrays = dict(zip(_SAVED_NAMES, self.stored, strict=True)) | self.index.arrays()
        if self._edges is not None:
            arrays |= {f"edge_{name}": part for name, part in self._edges._asdict().items()}
        names = "volume", "n_merged", "n_loops", "directed", "repeats"
        settings = {name: getattr(self, name) for name in names}
        settings["types"] = None if self.types is None else self.types.tolist()
        write_archive(path, Archive("Graph", settings, arrays))

    @classmethod
    def _restore(cls, archive: Archive, path: PathLike) -> Graph:
        graph, arrays = cls.__new__(cls), archive.arrays
        vars(graph).update(archive.settings, path=Path(path).resolve())
        graph.stored = Stored(*(arrays[name] for name in _SAVED_NAMES))
        graph.index = restore_ids(arrays, graph.n_nodes)
        if "edge_sources" in arrays:
            graph._edges = EdgeList(*(arrays[f"edge_{name}"] for name in EdgeList._fields))
        if graph.types is not None:  # JSON holds a tuple as a list.
            names = (tuple(name) if isinstance(name, list) else name for name in graph.types)
            graph.types = np.fromiter(names, object)
        return graph

    def __repr__(self) -> str:
        text = f"{self.n_nodes:,} nodes, {self.n_edges:,} edges" + ", directed" * self.directed
        if self.types is not None:
            text += f", {len(self.types):,} type" + "s" * (len(self.types) != 1)
        if self.n_merged or self.n_loops:
            text += f"; {self.n_merged:,} merged, {self.n_loops:,} self-loops dropped"
        return f"Graph({text})"

    @cached_property
    def _is_numbered(self) -> bool:
        return isinstance(self.index, RowIds) or are_numbering(self.ids)

    def around(self, rows: np.ndarray) -> tuple[Graph, np.ndarray] | None:
        """Return the surroundings of `rows` and the rows that they have, unless all may be read."""
        if len(rows) * MOST_NODES >= self.n_nodes:
            return None
        kept = np.unique(np.concatenate([nearest(self.stored, row)[0] for row in rows]))
        matrix = among(self.stored, kept, MOST_EDGES)
        ids = make_ids(self.ids_of(kept), "nodes")
        if self._edges is None:
            part = Graph.__new__(Graph)
            part._keep(matrix, ids)
            part.n_merged = part.n_loops = 0
            return part, kept
        i, j = matrix.nonzero()
        pairs = kept[i].astype(np.int64) * self.n_nodes + kept[j]
        first, last = (np.searchsorted(self._edge_pairs, pairs, x) for x in ("left", "right"))
        owners, ranks = runs(last - first)
        edges = self._edges.select(first[owners] + ranks)
        edges = edges._replace(sources=i[owners], targets=j[owners])
        return self._with(edges, len(kept), ids), kept

    @cached_property
    def _edge_pairs(self) -> np.ndarray:
        """A number for the source and target of each of `typed_edges`, which is sorted."""
        edges = self.typed_edges()
        return edges.sources * np.int64(self.n_nodes) + edges.targets

    def _copy(self, other: Graph) -> None:
        vars(self).update(vars(other))

    def _with(self, edges: EdgeList, n: int | None = None, ids: Ids | None = None) -> Graph:
        graph = Graph.__new__(Graph)
        graph.types, graph.directed, graph.repeats = self.types, self.directed, self.repeats
        graph._read_edges(edges, n or self.n_nodes, ids or self.index)
        return graph

    def _read_matrix(self, matrix: sp.csr_array) -> None:
        loops = matrix.diagonal()
        if loops.any():
            matrix = matrix - sp.diags_array(loops)
        matrix.eliminate_zeros()
        mirrored = matrix.T.tocsr()
        unequal = (matrix != mirrored).multiply(matrix.minimum(mirrored))
        n_merged = int(np.count_nonzero(unequal.data))
        self._keep(matrix.maximum(mirrored), RowIds(matrix.shape[0]))
        self.n_merged = n_merged // 2
        self.n_loops = int(np.count_nonzero(loops))

    def _read_edges(self, edges: EdgeList, n: int, ids: Ids) -> None:
        positive = edges.weights > 0
        self.n_loops = int(np.count_nonzero((edges.sources == edges.targets) & positive))
        n_entries = int(np.count_nonzero(positive)) - self.n_loops
        if self.directed or self.types is not None:
            self._edges = edges = merge_repeats(edges, n, self.directed, self.repeats)
            for column in edges:
                _frozen(column)
        self._keep(symmetric_matrix(*edges[:3], n, self.repeats), ids)
        self.n_merged = n_entries - (self.n_edges if self._edges is None else len(edges.weights))

    def _keep(self, matrix: sp.csr_array, ids: Ids) -> None:
        if matrix.shape[0] == 0:
            raise ValueError("the graph has no nodes; give at least one edge or node")
        matrix.sum_duplicates()
        index = sp.get_index_dtype(maxval=max(matrix.shape[0], matrix.nnz))
        matrix.indices = _frozen(matrix.indices.astype(index, copy=False))
        matrix.indptr = _frozen(matrix.indptr.astype(index, copy=False))
        _frozen(matrix.data)
        self.adjacency, self.index = matrix, ids
        degree = _frozen(matrix @ np.ones(matrix.shape[0]))
        self.stored = Stored(matrix.indptr, matrix.indices, matrix.data, degree)
        with np.errstate(over="ignore"):
            self.volume = float(degree.sum())
        if not np.isfinite(self.volume):
            raise ValueError("the edge weights overflow when summed; scale them down")


def as_graph(graph: Any) -> Graph:
    """Return `graph` itself if it is a `Graph`, and validate it into one if not."""
    return graph if isinstance(graph, Graph) else Graph(graph)


def _rows_in(nodes: np.ndarray, ids: np.ndarray, name: str) -> np.ndarray:
    rows = positions_in(nodes, ids)
    if (rows < 0).any():
        row = int(rows.argmin())
        raise ValueError(f"{name}[{row}] is {ids.item(row)!r}; add that id to nodes")
    return rows


def _frozen(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
