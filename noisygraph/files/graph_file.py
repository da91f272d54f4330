"""Reading a graph from an edge list or a matrix, and refusing what only looks like an edge list."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.data.classes import merge_spellings
from noisygraph.data.graph import Graph
from noisygraph.data.names import NEO4J_ID, examples, plain, usual
from noisygraph.data.spelling import NUMBER, read_all
from noisygraph.files.cells import log, pa, pc
from noisygraph.files.formats import is_matrix, read_matrix
from noisygraph.files.header import Column, Key
from noisygraph.files.table_file import TableFile, clean_id, read_table
from noisygraph.files.values import read_values
from noisygraph.storage.replacing import PathLike

_MOST_UNNAMED_COLUMNS = 4  # source, target, weight and time; a wider table is likely a matrix
_FEW_EDGES = 10  # In a graph this small, a pattern in the ids may be chance.
_MANY_LOOPS = 5  # Where chance would join so many numbers to themselves, none is no chance.
_UNIX_SECONDS = (6e8, 2.5e9)  # from 1989 to 2049


def read_graph(
    path: PathLike,
    *,
    source: Key = None,
    target: Key = None,
    weight: Column = None,
    type: Column = None,
    directed: bool = False,
    repeats: str = "max",
    bipartite: bool | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
) -> Graph:
    """Read an edge list (text, workbook, Parquet, JSON, GraphML) or a matrix (.mtx, .npy, .npz).

    Ids are always text, so "007" and "7" are two nodes. The rows of a matrix are numbered from 1
    in Matrix Market, and from 0 in NumPy's files.

    Parameters
    ----------
    source, target, weight, type : str or int, optional
        A column's name, its number counted from 1, or "last". The default is the column with a
        usual name, or with no header the first three in turn. "none" ignores weights or types.
        An id of several columns is a list of them. A nested field has a dotted name.
    directed, repeats
        As in `Graph.from_edges`.
    bipartite : bool, optional
        Whether sources and targets are two kinds of node, each with its own numbering. The
        target 7 of the column "item" then becomes "item:7". By default, signs of it are an error.
    header : bool, optional
        Whether the first row is a header. By default that is judged from the rows.
    encoding, sheet, separator, decimal : str, optional
        The encoding of text with no byte order mark; a workbook's sheet, or a list in a JSON
        document; the character between cells; and "." or ",".

    Examples
    --------
    >>> path = getfixture("tmp_path") / "edges.csv"
    >>> _ = path.write_text("From;To\\n007;7\\n7;red shoe\\n")
    >>> read_graph(path).ids.tolist()
    ['007', '7', 'red shoe']
    """
    path = Path(path)
    if is_matrix(path):
        if bipartite or (source, target) != (None, None) or type not in (None, "none"):
            raise ValueError(f"{path} is a matrix, so it has no columns or sides to choose")
        ids, edges = _matrix_edges(path, weight != "none", directed)
    else:
        roles = {"source": source, "target": target, "weight": weight, "type": type}
        table = read_table(path, "edges", roles, header, encoding, sheet, separator)
        ids, edges = _listed_edges(table, header, bipartite, decimal)
        del table  # Its cells take more memory than the graph.
        pa.default_memory_pool().release_unused()
    try:
        edges |= {"nodes": np.arange(len(ids)), "directed": directed, "repeats": repeats}
        graph = Graph(Graph.from_edges(**edges), ids)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    types = "" if graph.types is None else f" of the types {examples(graph.types)}"
    log.info(
        f"{path}: {graph.n_nodes:,} nodes, {graph.n_edges:,} edges{types}; {graph.n_merged:,} "
        f"duplicates merged, {graph.n_loops:,} self-loops dropped"
    )
    return graph


def _matrix_edges(path: Path, weighted: bool, directed: bool) -> tuple[Any, dict[str, Any]]:
    matrix, ids = read_matrix(path)
    n_rows, n_columns = matrix.shape
    if n_rows != n_columns:
        raise ValueError(f"{path} is {n_rows:,} by {n_columns:,}, but a graph's matrix is square")
    entries = sp.coo_array(matrix, dtype=np.float64)  # This form keeps repeated entries apart.
    if not directed and (entries != entries.T).nnz == 0:
        entries = sp.triu(entries)
    first = int(".mtx" in path.name.lower())
    weights = entries.data if weighted else entries.data != 0
    edges = {"sources": entries.row, "targets": entries.col, "weights": weights}
    return list(map(clean_id, ids or map(str, range(first, first + n_rows)))), edges


def _listed_edges(
    table: TableFile, header: bool | None, bipartite: bool | None, decimal: str | None
) -> tuple[np.ndarray, dict[str, Any]]:
    columns = _choose_columns(table)
    table.refuse_mixed(columns.values())
    ends = columns["source"], columns["target"]
    declared = [*table.declared, *_take_nodes(table, ends)]
    ids, codes = table.ids(*ends)
    i, j = codes
    if not table.is_named:
        _check_spare_cells(table, columns)
    if header is None and not table.is_named and len(table) > _FEW_EDGES:
        _check_first_row(table, ids, codes)
    if bipartite:
        (left, i), (right, j) = (np.unique(end, return_inverse=True) for end in (i, j))
        side = table.names[ends[1]] if table.is_named else "target"
        ids = np.concatenate([ids[left], f"{side}:" + ids[right]])
        j = j + len(left)
    elif bipartite is None and (sign := _sign_of_two_sides(table, ends, ids, i, j)):
        raise ValueError(
            f"{table.path} may be bipartite, with two kinds of node that are numbered alike: "
            f"{sign}; give --bipartite to keep them apart, or --no-bipartite (in Python, "
            "bipartite=True or False)"
        )
    if isolated := sorted(set(map(clean_id, declared)) - set(ids) if declared else ()):
        if table.declared and len(isolated) == len(set(declared)):
            raise ValueError(
                f"{table.path} lists the nodes {examples(declared)}, but its edges join "
                f"{examples(ids)}; give the ends of edges as the nodes' ids"
            )
        ids = np.append(ids, np.array(isolated, object))
    edges: dict[str, Any] = {"sources": i, "targets": j}
    if "weight" in columns:
        edges["weights"] = _weights(table, columns["weight"], decimal)
    if "type" in columns:
        names, (codes,) = merge_spellings(*table.distinct(columns["type"]), table.path)
        # Gephi's column "Type" says how an edge is drawn.
        if {name.lower() for name in names} <= {"directed", "undirected"}:
            del columns["type"]
        else:
            edges["types"] = np.append(names, "")[codes]
    table.log_columns(columns)
    _warn_of_alike_ids(table.path, ids)
    return ids, edges


def _warn_of_alike_ids(path: Path, ids: np.ndarray) -> None:
    texts = pa.array(ids, "string")
    folded = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
    if not folded.equals(texts) and pc.count_distinct(folded).as_py() < len(ids):
        counts = Counter(keys := folded.to_pylist())
        alike = [node for key, node in sorted(zip(keys, ids, strict=True)) if counts[key] > 1]
        log.warning(
            f"{path}: ids that differ only in case or form, kept as separate "
            f"nodes: {len(alike):,} ({examples(alike)})"
        )


def _choose_columns(table: TableFile) -> dict[str, int]:
    """Return the column of each role that the table has. Ends with no name take what is left."""
    found = {role: k for role in table.roles if (k := table.find(role)) is not None}
    spare = table.spare(found.values())
    missing = [role for role in ("source", "target") if role not in found]
    if len(spare) < len(missing):
        raise ValueError(
            f"{table.path} needs a column each for the source and the target; {table.describe()}"
        )
    if missing and len(spare) > len(missing) and (doubt := _doubt_about_ends(table, spare)):
        raise table.ask(f"cannot tell which column is the {missing[-1]}{doubt}", missing[-1])
    found |= {role: spare.pop(0) for role in missing}
    if not table.is_named and table.roles["weight"] is None and 2 in spare:
        found["weight"] = 2
    if len(set(found.values())) < len(found):
        raise ValueError(f"{table.path}: one column cannot have two roles; {table.describe()}")
    return found


def _take_nodes(table: TableFile, ends: tuple[int, int]) -> list[str]:
    """Take out the nodes of an export that has both: rows with no ends, and their own column."""
    if table.width < 3 or not (is_node := table.is_empty(ends[0])).any():
        return []
    is_node = is_node & table.is_empty(ends[1])
    own = [k for k in range(table.width) if np.array_equal(table.is_empty(k), ~is_node)]
    if not own or not is_node.any() or is_node.all():
        return []
    ids, (codes,) = table.distinct_ids([*usual(table.names, "id"), *own][0])
    log.info(f"{table.path}: rows of nodes among the edges: {is_node.sum():,}")
    table.drop(np.flatnonzero(is_node))
    return ids[codes[is_node & (codes >= 0)]].tolist()


def _check_spare_cells(table: TableFile, columns: dict[str, int]) -> None:
    """Refuse unnamed cells that only some rows have, as those of an adjacency list do."""
    for k in table.spare(columns.values()):
        if (is_empty := table.is_empty(k)).any() and not is_empty.all():
            remedy = "if this row has several neighbours, give each a row, or else add a header"
            raise table.fault(int(is_empty.argmin()), k, remedy)


def _doubt_about_ends(table: TableFile, spare: list[int]) -> str | None:
    """Return why the first columns of a table with more than two may not be the ends of edges."""
    width = table.width
    matrix = " (if this is an adjacency matrix, save it as .npy, .npz or .mtx, or list its edges)"
    if table.is_named or width > _MOST_UNNAMED_COLUMNS:
        return matrix if width > _MOST_UNNAMED_COLUMNS or len(table) == width - 1 else " of an edge"
    if len(table) == width:
        cells = np.array([table.texts(k) for k in range(width)])
        if (cells == cells.T).all() or set(cells.diagonal()) <= {"0", "0.0"}:
            return matrix
    if spare[:3] != [0, 1, 2]:
        return None
    texts, codes = table.distinct(0, 1, 2)
    first, middle, third = (set(texts[np.unique(column[column >= 0])]) for column in codes)
    if any(re.search(r"\d[.,]", text) for text in third):  # Fractions are weights.
        return None
    if len(table) > 4 and table.numbers_rows(0) and 2 * len(third & middle) > len(middle):
        return ", since the first holds row numbers"
    # A relation takes few values. It is a word among numbered ids, or ids follow it.
    is_word = re.search(r"\d", min(first)) and not any(re.search(r"\d", text) for text in middle)
    ids_follow = 2 * len(third & first) > len(third) or not all(map(str.isdecimal, third))
    if len(third) >= 2 * len(middle) and (is_word or ids_follow):
        return ", since the second may hold a relation (--type-column 2 reads it so)"
    return None


def _check_first_row(table: TableFile, ids: np.ndarray, ends: np.ndarray) -> None:
    """Ask about a first row of numbers that counts the nodes and edges, or numbers the columns."""
    source, target = ids[ends[:, 0]]
    is_alone = [np.count_nonzero(ends == end) == 1 for end in ends[:, 0]]
    are_counts = target == str(len(table) - 1) and is_alone[1] and source.isdecimal()
    if are_counts or ((source, target) == ("0", "1") and all(is_alone)):
        raise table.ask_about_header("edges", [source, target])


def _sign_of_two_sides(
    table: TableFile, ends: tuple[int, int], ids: np.ndarray, i: np.ndarray, j: np.ndarray
) -> str | None:
    """Return what suggests that the source 1 and the target 1 are different nodes."""
    n_out, n_in = (np.bincount(end, minlength=len(ids)) for end in (i, j))
    if not (loops_by_chance := n_out @ n_in / len(i)):
        return None
    names = [table.names[k] for k in ends]
    if len({found[2] for found in map(NEO4J_ID.search, names) if found}) > 1:
        return f"its columns are {examples(names)}"
    if not all(map(str.isdecimal, ids)):
        return None
    if any(re.match(r"%\s*bip\b", line) for line in table.above):  # as in KONECT's files
        return "its first lines say so"
    has_loops = (i == j).any()
    if table.is_named and _name_two_things(names) and (has_loops or loops_by_chance < _MANY_LOOPS):
        return f"its columns are {examples(names)}"
    low, high = sorted(map(int, ids[[i.max(), j.max()]]))
    sizes = np.count_nonzero([n_out, n_in], axis=1)
    has_no_gaps = n_out[: sizes[0]].all() and n_in[: sizes[1]].all()
    if low < 0.95 * high and has_no_gaps and (has_loops or sizes.min() >= _FEW_EDGES):
        return f"both count up from {ids[0]}, one to {low} and one to {high}"
    return None


def _name_two_things(names: list[str]) -> bool:
    """Tell whether the ends' names are neither usual, nor letters, nor share three letters."""
    first, second = (plain(name).removesuffix("id") for name in names)
    is_shared = any(first[k : k + 3] in second for k in range(len(first) - 2))
    are_usual = usual(names, "source") and usual(names, "target")
    return not (are_usual or is_shared or len(first) == len(second) < 2)


def _weights(table: TableFile, position: int, decimal: str | None) -> np.ndarray:
    ignore = "to ignore weights give --weight-column none"
    column = read_values(table, position, decimal, f"correct it, or {ignore}")
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = pa.array(read_all(NUMBER, f"0{decimal or '.'}0", table.text(position).to_pylist()))
    weights = np.asarray(column.cast("float64", safe=False))
    good = np.isfinite(weights) & (weights >= 0)
    if not good.all():
        rule = "a weight is a number such as 1234.5, finite and not negative"
        if np.isnan(weights).all():
            ignore += f", and to read edge types --type-column {position + 1}"
        raise table.fault(int(good.argmin()), position, f"{rule}; {ignore}")
    if not table.is_named and table.roles["weight"] is None:
        low, high = _UNIX_SECONDS
        if any(low * unit < weights.min() <= weights.max() < high * unit for unit in (1, 1000)):
            raise table.fault(0, position, f"that looks like a time; {ignore}, or else give 3")
    if n_zeros := np.count_nonzero(weights == 0):
        log.warning(f"{table.path}: rows of weight 0, which are not edges: {n_zeros:,}")
    return weights
