"""A CSV or Parquet file, opened in DuckDB, that gives its columns as arrays."""

import glob
import logging
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from noisygraph.backends.memory import require_memory
from noisygraph.files import columns
from noisygraph.files.columns import Column, examples
from noisygraph.files.layout import split_rows
from noisygraph.files.lookup import Lookup
from noisygraph.files.text import MAX_COLUMNS, MAX_LINE_LENGTH, copy_table
from noisygraph.storage.archive import PathLike

log = logging.getLogger("noisygraph.files")

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_BYTES_PER_TEXT = 100  # Its cell and its code, and for an edge's end a share of the graph.
_BYTES_PER_NUMBER = 16
_SPACES = "' \t\r\n\u00a0\u202f\u3000\ufeff'"
# Finding each row's text by its hash is faster than a join, and keeps the rows in order. It is
# exact, because a hash is used only if it gives all the distinct texts distinct keys.
_HASHES = ("hash", "md5_number_lower")


def clean_id(text: str) -> str:
    """Drop outer spaces, and join accents to their letters, which macOS keeps apart."""
    return unicodedata.normalize("NFC", text.strip())


@contextmanager
def open_table(
    path: PathLike,
    kind: str,
    wanted: Mapping[str, Column],
    header: bool | None = None,
    encoding: str = "utf-8",
    known: Container[str] = (),
) -> Iterator["Table"]:
    """Open the file of `kind` ("edges", "labels", ...) with a column for each role in `wanted`.

    `header` says whether the first row is one, and `known` holds ids that are certainly data.
    """
    try:
        import duckdb
    except ImportError:
        raise ImportError(
            'reading tables needs DuckDB; in the noisygraph folder, run pip install ".[cli]"'
        ) from None
    path = Path(path)
    path.stat()
    if path.suffix.lower() in _WORKBOOKS:
        raise ValueError(f"{path} is a workbook; save its sheet as CSV in UTF-8")
    with TemporaryDirectory(prefix="noisygraph-") as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET enable_progress_bar = false")
            table = Table(connection, path, wanted)
            try:
                if path.suffix.lower() in _PARQUET:
                    table.attach_parquet()
                else:
                    table.attach_text(Path(scratch, "rows.csv"), kind, header, encoding, known)
                yield table
            except duckdb.OutOfMemoryException:
                raise MemoryError(f"{path} does not fit in this machine's memory") from None
            except duckdb.Error as error:
                raise ValueError(_explain(path, str(error))) from None
            except RuntimeError as error:
                if str(error) == "Query interrupted":  # DuckDB's word for Ctrl-C.
                    raise KeyboardInterrupt from None
                raise


class Table:
    """The view `cells`, whose columns c0, c1, ... hold the rows that are not empty, in order.

    `names` has "column 3" for a column that the file does not name.
    """

    names: list[str]
    is_named: bool
    _most_rows: int

    def __init__(self, connection: Any, path: Path, wanted: Mapping[str, Column]) -> None:
        self.path, self._sql, self._wanted = path, connection, wanted
        self.decimal_comma = False
        self._copy: tuple[Path, str] | None = None
        self._doubt: ValueError | None = None

    def attach_parquet(self) -> None:
        """Read from a Parquet file, with a column for each entry of a column of lists."""
        pattern = glob.escape(str(self.path.resolve()))
        file = self._sql.read_parquet(pattern, hive_partitioning=False)
        file.create_view("file")
        names, cells = [], []
        for k, (name, dtype) in enumerate(zip(file.columns, file.types, strict=True), 1):
            if dtype.id in ("list", "array"):
                length = min(self._value(f"SELECT max(len(#{k})) FROM file") or 0, MAX_COLUMNS + 1)
                names += [f"{name}[{entry}]" for entry in range(length)]
                cells += [f"#{k}[{entry + 1}]" for entry in range(length)]
            elif name == "__index_level_0__":  # pandas' unnamed index, which comes first in a CSV
                names.insert(0, "column 1")
                cells.insert(0, f"#{k}")
            else:
                names.append(name)
                cells.append(f"#{k}")
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{self.path} has over {MAX_COLUMNS:,} columns; save it as .npy")
        chosen = ", ".join(f"{cell} AS c{k}" for k, cell in enumerate(cells))
        self._sql.execute(f"CREATE VIEW cells AS SELECT {chosen} FROM file")
        self.names, self.is_named = names, True
        self._most_rows = self._value("SELECT count(*) FROM file")

    def attach_text(
        self, scratch: Path, kind: str, header: bool | None, encoding: str, known: Container[str]
    ) -> None:
        """Read from a clean copy of a text file, which is written at `scratch`."""
        copy = copy_table(self.path, scratch, encoding, self._wanted, header, known)
        layout = copy.layout
        self.names = [name or f"column {k}" for k, name in enumerate(layout.names, 1)]
        self.is_named, self.decimal_comma = any(layout.names), layout.decimal_comma
        self._copy, self._most_rows = (scratch, layout.separator), copy.n_lines
        cells = [f"c{k}" for k in range(len(self.names))]
        file = self._sql.read_csv(
            glob.escape(str(scratch)),
            columns=dict.fromkeys(cells, "VARCHAR"),
            auto_detect=False,
            header=False,
            sep=layout.separator,
            quotechar='"',
            escapechar='"',
            null_padding=True,
            parallel=not copy.has_quotes,  # Threads cannot pad rows with quoted line breaks.
            max_line_size=str(4 * MAX_LINE_LENGTH),
            hive_partitioning=False,
        )
        filled = (
            f"CASE WHEN c0 >= '!' THEN true ELSE concat({', '.join(cells)}) ~ '(?s).*\\S.*' END"
        )
        file.filter(filled).create_view("cells")
        if layout.titles:
            count = len(layout.titles)
            log.info(f"{self.path}: lines above the table: {count} ({examples(layout.titles, 1)})")
        if copy.n_comments:
            log.info(f"{self.path}: comment lines among the rows: {copy.n_comments:,}")
        if layout.doubtful:
            self._doubt = ValueError(
                f"{self.path}: cannot tell whether the first row, {examples(layout.doubtful)}, "
                f"is a header or data; give --header {kind} or --no-header {kind} (in Python, "
                "header=True or False)"
            )
            if not layout.header_line and not self._recurs(layout.doubtful):
                raise self._doubt

    def position(self, column: str | int) -> int:
        """Return the position of the column that the user calls `column`."""
        text, width = str(column), len(self.names)
        found = columns.named(self.names, text) if isinstance(column, str) else []
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns {text!r}; give one by number")
        if found:
            return found[0]
        if text == "last":
            return width - 1
        if text.isdecimal() and 1 <= int(text) <= width:
            return int(text) - 1
        raise ValueError(f"{self.path} has no column {text!r}; {self.describe()}")

    def find(self, role: str) -> int | None:
        """Return the column that the user chose for `role`, or else the one with a usual name."""
        if (column := self._wanted.get(role)) is not None:
            return self.position(column)
        chosen = {self.position(other) for other in self._wanted.values() if other is not None}
        found = columns.usual(["" if k in chosen else n for k, n in enumerate(self.names)], role)
        if len(found) > 1:
            names = examples(self.names[k] for k in found)
            raise ValueError(f"{self.path}: any of {names} could be the {role}; {_choose(role)}")
        return found[0] if found else None

    def pair(self, first: str, second: str, taken: int | None = None) -> tuple[int, int]:
        """Return the columns of two roles. A role with no name takes a column that is left over."""
        found = {role: self.find(role) for role in (first, second)}
        spare = [k for k in range(len(self.names)) if k not in (taken, *found.values())]
        missing = [role for role, k in found.items() if k is None]
        if len(spare) < len(missing):
            raise ValueError(
                f"{self.path} needs a column each for the {first} and the {second}; "
                f"{self.describe()}"
            )
        # By custom ids come first, and an edge list without a header starts with its ends.
        customary = not self.is_named if first == "source" else missing == ["id"]
        customary &= not self.has_index
        if missing and len(spare) > len(missing) and not customary:
            raise ValueError(
                f"{self.path}: cannot tell which column is the {missing[-1]}; {self.describe()}; "
                f"{_choose(missing[-1])}"
            )
        i, j = (spare.pop(0) if k is None else k for k in found.values())
        if i == j:
            raise ValueError(f"{self.path}: {self.names[i]!r} cannot be both {first} and {second}")
        return i, j

    @property
    def has_index(self) -> bool:
        """Whether only the first column lacks a name. pandas puts ids or row numbers there."""
        return self.is_named and self.names[0] == "column 1"

    def describe(self) -> str:
        if self.is_named:
            return f"its columns are {examples(self.names, 8)}"
        return f"it has no header, and its columns are numbered 1 to {len(self.names)}"

    def texts(self, *positions: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the distinct texts of the columns, and each column as positions among them.

        Texts are as `clean_id` leaves them, and an empty cell is -1. They are sorted, whole
        numbers first and by value, so the order of the rows does not matter.
        """
        self._require(_BYTES_PER_TEXT * len(positions))
        cells = ", ".join(f"coalesce({self._text(k)}, '') AS c{k}" for k in positions)
        self._sql.execute(f"CREATE OR REPLACE TEMP TABLE texts AS SELECT {cells} FROM cells")
        stacked = " UNION ALL ".join(f"SELECT c{k} AS raw FROM texts" for k in positions)
        for digest in _HASHES:
            values, keys = self._arrays(
                f"SELECT nfc_normalize(trim(raw, {_SPACES})) AS text, {digest}(raw) "
                f"FROM ({stacked}) GROUP BY raw "
                "ORDER BY text = '' DESC, try_cast(text AS BIGINT), text"
            )
            if len(keys) == 0:
                raise ValueError(f"{self.path} has a header but no rows")
            if np.diff(np.sort(keys)).all():
                break
        else:
            raise ValueError(f"{self.path} holds texts that cannot be told apart by their hashes")
        is_new = np.append(values[0] != "", values[1:] != values[:-1])
        lookup = Lookup(keys, np.cumsum(is_new) - 1)
        hashes = (self._arrays(f"SELECT {digest}(c{k}) FROM texts")[0] for k in positions)
        with ThreadPoolExecutor(2) as pool:  # One column is looked up while the next is fetched.
            codes = list(pool.map(lookup, hashes))
        self._sql.execute("DROP TABLE texts")
        return values[is_new], codes

    def ids(self, *positions: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return `texts` for columns of ids, which are never empty and never span lines."""
        values, codes = self.texts(*positions)
        if self._doubt and any((values == self.names[k]).any() for k in positions):
            raise self._doubt  # What was taken for a header is also an id.
        broken = [k for k, text in enumerate(values) if "\n" in text][:1]
        for position, column in zip(positions, codes, strict=True):
            if column.min() < 0:
                raise self.fault(int(column.argmin()), position, "fill in the id or delete the row")
            if broken and (column == broken[0]).any():
                row = int((column == broken[0]).argmax())
                raise self.fault(row, position, "an id cannot span lines, so check the quotes")
        return values, codes

    def numbers(self, positions: Sequence[int], dtype: type[np.floating]) -> np.ndarray:
        """Return the columns as a matrix, with NaN for each cell that is not a number."""
        self._require(_BYTES_PER_NUMBER * len(positions))
        kind = "FLOAT" if dtype is np.float32 else "DOUBLE"
        if self._copy:
            # Beside decimal commas a point marks thousands, which must not pass for decimals.
            text = "translate(cell, ',.', '.x')" if self.decimal_comma else "cell"
            number = f"try_cast({text} AS {kind}), try_cast(trim(cell) AS BOOLEAN)::{kind}"
            row = ", ".join(f"c{k}" for k in positions)
        else:
            number, row = "cell", ", ".join(f"try_cast(c{k} AS {kind})" for k in positions)
        # One long column, because planning takes time quadratic in the number of expressions.
        (cells,) = self._arrays(
            f"SELECT coalesce({number}, 'NaN'::{kind}) "
            f"FROM (SELECT unnest([{row}]) AS cell FROM cells)"
        )
        return cells.reshape(-1, len(positions))

    def is_words(self, position: int) -> bool:
        """Tell whether each filled cell of a column has a letter, as "$5" and "1,234" do not."""
        cell = f"c{position}::VARCHAR"
        wordless = f"trim({cell}) <> '' AND NOT regexp_matches({cell}, '\\pL')"
        return not self._value(f"SELECT EXISTS (FROM cells WHERE {wordless})")

    def fault(self, row: int, position: int, remedy: str) -> ValueError:
        """Return an error that names the line, the column and the content of one cell."""
        value = self._value(f"SELECT c{position}::VARCHAR FROM cells LIMIT 1 OFFSET {row}")
        place = f"row {row + 1}"
        if self._copy:
            with self._copy[0].open(encoding="utf-8") as file:
                for found in islice(split_rows(file, self._copy[1]), row, row + 1):
                    place = f"line {found.start + 1}"
        content = examples([value]) if value and value.strip() else "empty"
        return ValueError(f"{self.path}, {place}: {self.names[position]!r} is {content}; {remedy}")

    def _recurs(self, row: list[str]) -> bool:
        """Tell whether a cell of the first row is in another row too, as no header's would be."""
        row = [cell for cell in row[:3] if cell]
        cells = " OR ".join(f"trim(c{k}) IN $row" for k in range(min(len(self.names), 3)))
        query = f"SELECT count(*) FROM (FROM cells WHERE {cells} LIMIT 2)"
        return bool(self._sql.execute(query, {"row": row}).fetchone()[0] > 1)

    def _text(self, position: int) -> str:
        """Return SQL for a cell as text. pandas stores whole numbers with gaps as floats."""
        cell = f"c{position}::VARCHAR"
        is_float = f"typeof(c{position}) IN ('FLOAT', 'DOUBLE')"
        return f"CASE WHEN {is_float} THEN regexp_replace({cell}, '\\.0$', '') ELSE {cell} END"

    def _require(self, bytes_per_row: int) -> None:
        job = f"reading the {self._most_rows:,} rows of {self.path}"
        require_memory(self._most_rows * bytes_per_row, job, "use a part of it")

    def _value(self, query: str) -> Any:
        return self._sql.execute(query).fetchone()[0]

    def _arrays(self, query: str) -> list[np.ndarray]:
        return list(self._sql.execute(query).fetchnumpy().values())


def _choose(role: str) -> str:
    return f"choose with --{role}-column (in Python, {role}=)"


def _explain(path: Path, message: str) -> str:
    """Cut one of DuckDB's long messages down to its place and its cause."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    place = f"{path}, line {line[1]}" if line else str(path)
    if counts := re.search(r"Expected Number of Columns: (\d+)", message):
        return f"{place} has more than {counts[1]} cells; quote a cell that holds the separator"
    if "unterminated quote" in message:
        return f"{place} has a quote that does not close at the end of its cell"
    return f"cannot read {place}: {message.splitlines()[0]}"
