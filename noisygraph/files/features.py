"""Reading a row of numbers for each id."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from noisygraph.data.features import Features, check_features
from noisygraph.files.columns import Column, examples, named
from noisygraph.files.labels import NodeLabels
from noisygraph.files.matrices import is_matrix, read_matrix
from noisygraph.files.table import Table, clean_id, log, open_table
from noisygraph.storage.archive import PathLike

_SPARSE_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """A float32 `matrix` from the file at `path`, with the `ids` of its rows.

    `ids` is None for a bare matrix, and `names`, which are its columns', for any matrix.
    """

    ids: np.ndarray | None
    matrix: Features
    names: list[str] | None
    path: Path


def read_features(
    path: PathLike,
    *,
    id: Column = None,
    columns: Sequence[str | int] | None = None,
    ignore: Sequence[str | int] = (),
    ids: PathLike | None = None,
    labels: NodeLabels | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    nodes: Container[str] = (),
) -> NodeFeatures:
    """Read a table of ids and numbers, or a matrix (.npy, .npz or .mtx).

    Parameters
    ----------
    id : str or int, optional
        A column's name, its number counted from 1, or "last".
    columns, ignore : sequences, optional
        The columns to read, and those to leave out; "2-9" is a range. The default is to read
        all but those that hold only words.
    ids : path, optional
        For a matrix, a text file with the id of each row on a line. A .npz can hold "ids" itself.
    labels : NodeLabels, optional
        The labels that will be learned. Their column is left out, so that it cannot leak.
    nodes : set of str, optional
        The graph's ids, which show that a first row is data and not a header.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "features.csv"
    >>> _ = path.write_text("id,name,price,stock\\na,boot,9.5,3\\n")
    >>> read_features(path, ignore=["name"]).matrix.tolist()
    [[9.5, 3.0]]
    """
    path = Path(path)
    if is_matrix(path):
        if id is not None or columns is not None or ignore:
            raise ValueError(f"{path} is a matrix, so it has no columns to choose by name")
        found = _read_bare(path, ids, encoding)
    elif ids is not None:
        raise ValueError(f"{path} is a table with ids of its own, so {ids} is not needed")
    else:
        if labels is not None and id is None and path.samefile(labels.path):
            id = labels.positions[0] + 1
        with open_table(path, "features", {"id": id}, header, encoding, nodes) as table:
            found = _read_table(table, columns, ignore, labels)
    n_rows, n_columns = found.matrix.shape
    names = f" ({examples(found.names)})" if found.names else ""
    log.info(f"{path}: {n_rows:,} rows of {n_columns:,} features{names}")
    return found


def _read_bare(path: Path, id_file: PathLike | None, encoding: str) -> NodeFeatures:
    found = read_matrix(path)
    n_rows, ids = found.matrix.shape[0], found.ids
    if id_file is not None:
        lines = Path(id_file).read_text(encoding).removeprefix("\ufeff").split("\n")
        ids = [clean_id(line) for line in lines if line.strip()]
        if len(ids) != n_rows:
            raise ValueError(
                f"{id_file} has {len(ids):,} lines for the {n_rows:,} rows of {path}; "
                "give one id on each line, with no header"
            )
    try:
        matrix = check_features(found.matrix, n_rows)
    except ValueError as error:
        raise ValueError(f"{path}: {error} (rows and columns count from 0)") from None
    assert matrix is not None
    if ids is None:
        return NodeFeatures(None, matrix, None, path)
    if len(set(ids)) < n_rows:
        repeated = [node for node, count in Counter(ids).items() if count > 1]
        raise ValueError(f"the ids of {path} repeat {examples(repeated)}; give each row its own")
    return NodeFeatures(np.array(ids, object), matrix, None, path)


def _read_table(
    table: Table,
    columns: Sequence[str | int] | None,
    ignore: Sequence[str | int],
    labels: NodeLabels | None,
) -> NodeFeatures:
    key, positions = _choose_columns(table, columns, ignore, labels)
    ids, (rows,) = table.ids(key)
    matrix = table.numbers(positions, np.float32)
    if columns is None:
        positions, matrix = _without_words(table, positions, matrix)
    good = np.isfinite(matrix)
    if not good.all():
        row, column = divmod(int(good.argmin()), len(positions))
        raise table.fault(
            row,
            positions[column],
            "a feature is a plain, finite number such as 1234.5; correct it, or leave the column "
            f"out with --ignore-columns {positions[column] + 1}",
        )
    first = np.unique(rows, return_index=True)[1]
    if len(first) < len(rows):
        differs = (matrix != matrix[first[rows]]).any(axis=1)
        if differs.any():
            remedy = "that id has other features further up, so keep one of its rows"
            raise table.fault(int(differs.argmax()), key, remedy)
        log.info(f"{table.path}: repeated rows merged: {len(rows) - len(first):,}")
    matrix = matrix[first]
    is_sparse = np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
    names = [table.names[k] for k in positions]
    return NodeFeatures(ids, sp.csr_array(matrix) if is_sparse else matrix, names, table.path)


def _choose_columns(
    table: Table,
    columns: Sequence[str | int] | None,
    ignore: Sequence[str | int],
    labels: NodeLabels | None,
) -> tuple[int, list[int]]:
    """Return the positions of the ids and of the features."""
    key = table.find("id")
    left_out = set(_positions(table, ignore))
    if labels is not None and table.path.samefile(labels.path):
        left_out.add(labels.positions[1])
    elif labels is not None and table.is_named:
        left_out.update(named(table.names, labels.columns[1]))
        key = next(iter(named(table.names, labels.columns[0])), None) if key is None else key
    key = key or 0
    if table.has_index:
        left_out.add(0)
    chosen = range(len(table.names)) if columns is None else _positions(table, columns)
    positions = [k for k in dict.fromkeys(chosen) if k != key and k not in left_out]
    if not positions:
        raise ValueError(f"{table.path} has no columns left for features; {table.describe()}")
    return key, positions


def _without_words(
    table: Table, positions: list[int], matrix: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Leave out columns such as names and remarks, unless nothing else is there."""
    no_numbers = np.flatnonzero(np.isnan(matrix).all(axis=0)).tolist()
    words = [k for k in no_numbers if table.is_words(positions[k])]
    if len(words) in (0, len(positions)):
        return positions, matrix
    names = examples(table.names[positions[k]] for k in words)
    log.warning(f"{table.path}: columns with no numbers, left out: {len(words):,} ({names})")
    return np.delete(positions, words).tolist(), np.delete(matrix, words, axis=1)


def _positions(table: Table, columns: Sequence[str | int]) -> list[int]:
    positions: list[int] = []
    for column in [columns] if isinstance(columns, str) else columns:
        span = re.fullmatch(r"(\d+)-(\d+|last)", str(column))
        if span and column not in table.names:
            first, last = (end if end == "last" else int(end) for end in span.groups())
            positions += range(table.position(first), table.position(last) + 1)
        else:
            positions.append(table.position(column))
    return positions
