"""Reading a row of features for each id: a table of any kinds of column, or a matrix."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from noisygraph.data.columns import CATEGORY, TEXT, USED_KINDS
from noisygraph.data.features import Matrix, check_features
from noisygraph.data.names import examples, named
from noisygraph.data.votes import about_items
from noisygraph.files.cells import Array, is_list, log, pa, pc
from noisygraph.files.formats import is_matrix, read_matrix
from noisygraph.files.header import Key
from noisygraph.files.label_file import NodeLabels
from noisygraph.files.table_file import TableFile, clean_id, read_table
from noisygraph.files.text import read_utf8
from noisygraph.files.values import read_text, read_values
from noisygraph.storage.replacing import PathLike

_SPARSE_SHARE = 0.1  # With fewer nonzeros than this, a sparse matrix is far smaller.


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """The features in the file at `path`, with the `ids` of their rows, or None for a bare matrix.

    `table` is an Arrow table with a type for each column, and `rows` are its rows in `file`.
    A matrix file gives `bare` in their place.
    """

    path: Path
    ids: np.ndarray | None
    bare: Matrix | None = None
    table: Any = None
    file: TableFile | None = None
    rows: np.ndarray | None = None

    @cached_property
    def matrix(self) -> Matrix:
        """The numbers among the features as float32, with NaN for a gap."""
        if self.bare is not None:
            return self.bare
        numbers = _number_columns(self.table)
        matrix = np.empty((len(self.table), len(numbers)), np.float32)
        for k, column in enumerate(numbers.values()):
            matrix[:, k] = column.cast("float64", safe=False)
        is_sparse = np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
        return sp.csr_array(matrix) if is_sparse and not np.isnan(matrix).any() else matrix

    @property
    def names(self) -> list[str] | None:
        """The names of the columns of `matrix`, or None for a matrix file."""
        return None if self.table is None else list(_number_columns(self.table))

    @property
    def is_matrix(self) -> bool:
        """Whether `matrix` holds all the features, and has no gaps."""
        columns = [] if self.table is None else self.table.columns
        return not any(c.null_count or not _holds_numbers(c) for c in columns)


def read_features(
    path: PathLike,
    *,
    id: Key = None,
    columns: Sequence[str | int] | None = None,
    ignore: Sequence[str | int] = (),
    text: Sequence[str | int] = (),
    ids: PathLike | None = None,
    labels: NodeLabels | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    nodes: Container[str] = (),
    fitted: Mapping[str, str] | None = None,
    kind: str = "features",
) -> NodeFeatures:
    """Read a table of ids with numbers, words, dates and gaps, or a matrix (.npy, .npz or .mtx).

    Parameters
    ----------
    id : str, int or list, optional
        A column's name, its number counted from 1, or "last"; or the columns of the id's parts.
    columns, ignore, text : sequences, optional
        The columns to read, those to leave out, and those that are words or codes even where
        they look like numbers. "2-9" is a range. The default is to read all.
    ids : path, optional
        For a matrix, a text file with the id of each row on a line. A .npz can hold "ids" itself.
    labels : NodeLabels, optional
        The labels that will be learned. Their columns are left out, so that they cannot leak.
        In their own file of votes, so are the columns that differ among an item's rows.
    header, encoding, sheet, separator, decimal
        As in `read_graph`.
    nodes : set of str, optional
        The graph's ids, which help to find the header and the column of ids.
    fitted : dict, optional
        A model's `feature_kinds_`. Only the columns that it uses are read, each as in the fit.
    kind : str
        What messages call the file.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "features.csv"
    >>> _ = path.write_text("id,name,price,stock\\na,boot,9.5,3\\n")
    >>> features = read_features(path)
    >>> features.table.column_names, features.matrix.tolist()
    (['name', 'price', 'stock'], [[9.5, 3.0]])
    """
    path = Path(path)
    if is_matrix(path):
        if id is not None or columns is not None or ignore or text:
            raise ValueError(f"{path} is a matrix, so it has no columns to choose by name")
        return _read_bare(path, ids, encoding)
    if ids is not None:
        raise ValueError(f"{path} is a table with ids of its own, so {ids} is not needed")
    file = read_table(path, kind, {"id": id}, header, encoding, sheet, separator, nodes)
    key, positions = _choose_columns(file, columns, ignore, labels)
    node_ids, (rows,) = file.ids(key)
    first = np.unique(rows, return_index=True)[1]
    as_text = file.positions(text)
    all_names = _distinct_names(file.names)
    names = {k: all_names[k] for k in positions}
    if labels is not None and _is_same(file, labels) and columns is None and len(first) < len(rows):
        kept = about_items({names[k]: file.distinct(k)[1][0] for k in names}, first[rows], path)
        names = {k: name for k, name in names.items() if name in kept}
    if fitted:
        names = _fitted_columns(file, fitted, positions if columns else None)
        as_text = [k for k, name in names.items() if fitted.get(name) in (CATEGORY, TEXT)]
    file.refuse_mixed([key, *names])
    table: dict[str, Array] = {}
    for k, name in names.items():
        column = read_text(file, k) if k in as_text else _read_feature(file, k, decimal)
        if len(first) < len(rows):
            cells = np.array(list(map(str, column.to_pylist())), object)
            if (differs := cells != cells[first[rows]]).any():
                remedy = "that id has other features further up, so keep one of its rows"
                raise file.fault(int(differs.argmax()), key, remedy)
        # As a dictionary, a column is taken for categories even if its words are numbers.
        table[name] = (column.dictionary_encode() if k in as_text else column).take(first)
    if len(first) < len(rows):
        log.info(f"{path}: repeated rows merged: {len(rows) - len(first):,}")
    log.info(f"{path}: {len(first):,} rows of {len(table):,} {kind} ({examples(table)})")
    if fitted and not table.keys() <= fitted.keys():
        table = _number_columns(pa.table(table))
    return NodeFeatures(path, node_ids, table=pa.table(table), file=file, rows=first)


def _read_feature(file: TableFile, k: int, decimal: str | None) -> Array:
    remedy = f"correct it, or give --text-columns {k + 1} or --ignore-columns {k + 1}"
    column = read_values(file, k, decimal, remedy)
    if pa.types.is_floating(column.type) and (huge := np.abs(column) > np.finfo("f").max).any():
        remedy = "a feature is a finite number below 3e38; correct it, or leave the cell empty"
        raise file.fault(int(huge.argmax()), k, remedy)
    return column


def _read_bare(path: Path, id_file: PathLike | None, encoding: str) -> NodeFeatures:
    matrix, ids = read_matrix(path)
    n_rows, n_columns = matrix.shape
    if id_file is not None:
        lines = read_utf8(Path(id_file), encoding).splitlines()
        ids = [line.decode() for line in lines if line.strip()]
        if len(ids) != n_rows:
            raise ValueError(
                f"{id_file} has {len(ids):,} lines for the {n_rows:,} rows of {path}; "
                "give one id on each line, with no header"
            )
    try:
        matrix = check_features(matrix, n_rows)
    except ValueError as error:
        raise ValueError(f"{path}: {error} (rows and columns count from 0)") from None
    ids = None if ids is None else list(map(clean_id, ids))
    if ids is not None and len(set(ids)) < n_rows:
        repeated = [node for node, count in Counter(ids).items() if count > 1]
        raise ValueError(f"the ids of {path} repeat {examples(repeated)}; give each row its own")
    log.info(f"{path}: {n_rows:,} rows of {n_columns:,} features")
    return NodeFeatures(path, None if ids is None else np.array(ids, object), matrix)


def _choose_columns(
    file: TableFile,
    columns: Sequence[str | int] | None,
    ignore: Sequence[str | int],
    labels: NodeLabels | None,
) -> tuple[int, list[int]]:
    """Return the positions of the ids and of the features."""
    key, left_out = None, set[int]()
    is_same = labels is not None and _is_same(file, labels)
    if labels is not None:
        if is_same and file.roles["id"] is None:
            file.roles = {"id": labels.file.roles["id"]}
        for role, k in labels.columns.items():
            name = labels.file.names[k]
            same = [] if name == f"column {k + 1}" else named(file.names, name)
            same = [k] if is_same and k < file.width else same
            if role != "id":
                left_out.update(same)
            elif same and file.roles["id"] is None and (is_same or file.find("id") is None):
                key = same[0]
    key = file.find_ids(left_out, "feature-id") if key is None else key
    file.drop_edges(key)
    left_out.update(file.positions(ignore), file.parts if columns is None else ())
    left_out.update(labels.file.parts if labels and is_same else ())
    chosen = range(file.n_unnamed, file.width) if columns is None else file.positions(columns)
    positions = [k for k in chosen if k != key and k not in left_out]
    if not positions:
        raise ValueError(f"{file.path} has no columns left for features; {file.describe()}")
    return key, positions


def _is_same(file: TableFile, labels: NodeLabels) -> bool:
    own = labels.file
    return file.path.samefile(own.path) and file.names[: file.width] == own.names[: own.width]


def _fitted_columns(
    file: TableFile, fitted: Mapping[str, str], chosen: list[int] | None
) -> dict[int, str]:
    """Return the model's name for each column that it uses. `chosen` ones stand in their order."""
    used = [name for name, kind in fitted.items() if kind in USED_KINDS]
    if chosen is not None and len(chosen) == len(used):
        return dict(zip(chosen, used, strict=True))
    names = _distinct_names(file.names)
    # A model that was fitted on `matrix` knows the entries of a list as "v[0]", "v[1]", ...
    used = [name if name in names else re.sub(r"\[\d+\]$", "", name) for name in used]
    if missing := [name for name in used if not named(names, name)]:
        raise ValueError(
            f"{file.path} has no column {examples(missing)}, which the model was fitted on; "
            f"{file.describe()}"
        )
    return {named(names, name)[0]: name for name in used}


def _distinct_names(names: list[str]) -> list[str]:
    """Number the names that repeat, and "id", which a fit would take for the ids of the rows."""
    counts = Counter([*names, "id"])
    return [f"{name} (column {k})" if counts[name] > 1 else name for k, name in enumerate(names, 1)]


def _number_columns(table: Any) -> dict[str, Array]:
    """Return the columns of numbers, with one for each entry of a column of lists."""
    numbers: dict[str, Array] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _holds_numbers(column) and is_list(column.type):
            length = pc.max(pc.list_value_length(column)).as_py() or 0
            numbers |= {f"{name}[{k}]": pc.list_element(column, k) for k in range(length)}
        elif _holds_numbers(column):
            numbers[name] = column
    return numbers


def _holds_numbers(column: Array) -> bool:
    """Tell whether the cells are numbers, or lists of numbers of one length."""
    kind = column.type
    if is_list(kind) and pc.count_distinct(pc.list_value_length(column)).as_py() < 2:
        kind = kind.value_type
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_())
