"""A table in a file: its columns by role, its ids, and errors that name a cell."""

import re
import unicodedata
from collections.abc import Container, Iterable, Mapping
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from noisygraph.data.names import examples, named, plain, usual
from noisygraph.data.spelling import ERRORS, GAPS
from noisygraph.files.cells import (
    EXACT,
    Array,
    Cells,
    as_text,
    cell_text,
    is_list,
    log,
    matches,
    pa,
    pc,
)
from noisygraph.files.formats import read_cells
from noisygraph.files.header import Key, Roles, find_top, listed
from noisygraph.storage.replacing import PathLike

_SPACES = " \t\r\n\0\u00a0\u202f\u3000\ufeff"
_WHOLE = r"^-?\d{1,18}$"
_GROUPED = r"^\d{1,3}([.,\pZ]\d{3})+$"
_FLOAT = r"^-?\d+([.,]\d+([eE]\+\d+)?|[eE]\+\d+)$"
_MANY_IDS = 5  # With so many whole numbers and no words, the ids are numbers.
_ID_RIVALS = 20  # how many of the first columns may hold the ids in place of row numbers


def clean_id(text: str) -> str:
    """Drop outer spaces, and join accents to their letters, which macOS keeps apart."""
    return unicodedata.normalize("NFC", text.strip(_SPACES))


def read_table(
    path: PathLike,
    kind: str,
    roles: Roles,
    header: bool | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
    separator: str | None = None,
    nodes: Container[str] = (),
) -> "TableFile":
    """Read the file of `kind` ("edges", "labels", ...), which has a column for each role.

    `roles` holds the user's choices of column, with None for the usual name. `header` says whether
    the first row is one, and `nodes` holds ids that are certainly data.
    """
    find = partial(find_top, roles=roles, header=header, nodes=nodes)
    cells = read_cells(Path(path), kind, find, encoding, sheet, separator)
    return TableFile(Path(path), kind, cells, roles, nodes)


class TableFile:
    """The rows of a file that hold data. `names` has "column 3" for a column with no name.

    The file has `width` columns. Any more were made of those: an id from its parts, or an entry of
    a list. `parts` holds the positions that they came from.
    """

    def __init__(
        self, path: Path, kind: str, cells: Cells, roles: Roles, nodes: Container[str]
    ) -> None:
        self.path, self.roles, self.nodes = path, roles, nodes
        self.columns, self._lines, self._mixed = list(cells.columns), cells.lines, cells.mixed
        self.separator, self.above, self.declared = cells.separator, cells.above, cells.nodes
        self.names = [clean_id(name) or f"column {k}" for k, name in enumerate(cells.names, 1)]
        self.width = len(self.names)
        self.parts = set[int]()
        self.is_named = any(cells.names)
        # pandas and R write their index first, and often without a name.
        self.n_unnamed = next((k for k, name in enumerate(cells.names) if name), 0)
        self._n_levels = max(cells.n_levels, self.n_unnamed)
        self._distinct: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        if self.above:
            log.info(f"{path}: above the table, and left out: {examples(self.above, 1)}")
        self.drop(self._rows_with([""] * self.width))
        if self.is_named and self.separator:  # Files joined end to end repeat their header.
            self.drop(self._rows_with(cells.names))
        self._drop_totals()
        if not cells.top_is_certain and kind != "ids":  # A stray id is named later.
            self._confirm_top(kind, cells.names if self.is_named else self._row(0))
        if len(self) == 0 and kind != "verified":
            raise ValueError(f"{self.path} has a header but no rows")

    def __len__(self) -> int:
        return len(self._lines)

    def has(self, name: str) -> bool:
        return bool(named(self.names, name))

    def position(self, column: str | int) -> int:
        """Return the position of the column that the user calls `column`."""
        text, width = str(column), self.width
        found = named(self.names, text) if isinstance(column, str) else []
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns {text!r}; give one by number")
        if found or text == "last":
            return found[0] if found else width - 1
        if text.isdecimal() and 1 <= int(text) <= width:
            return int(text) - 1
        whole, _, entry = text.rpartition(".")
        for k in named(self.names, whole) if entry.isdecimal() else ():
            if is_list(self.columns[k].type):
                entries = pc.list_slice(self.columns[k], int(entry), int(entry) + 1)
                return self._add(text, entries, [k])
        raise ValueError(f"{self.path} has no column {text!r}; {self.describe()}")

    def positions(self, columns: Key) -> list[int]:
        """Return the `position` of each of `columns`, among which "2-9" is a range."""
        found: list[int] = []
        for column in listed(columns):
            span = re.fullmatch(r"(\d+)-(\d+|last)", str(column))
            if span and column not in self.names:
                first, last = (end if end == "last" else int(end) for end in span.groups())
                found += range(self.position(first), self.position(last) + 1)
            else:
                found.append(self.position(column))
        return list(dict.fromkeys(found))

    def spare(self, taken: Iterable[int | None]) -> list[int]:
        """Return the columns that are not `taken`, part of an id, or an index without a name."""
        used = {*taken, *self.parts}
        return [k for k in range(self.n_unnamed, self.width) if k not in used]

    def find(self, role: str, taken: Container[int | None] = ()) -> int | None:
        """Return the column that the user chose for `role`, or else the one with a usual name."""
        if columns := listed(self.roles.get(role)):
            return None if columns == ["none"] else self._joined(list(map(self.position, columns)))
        chosen = self.positions([c for x in self.roles.values() for c in listed(x) if c != "none"])
        names = ["" if k in chosen or k in taken else name for k, name in enumerate(self.names)]
        if len(found := usual(names, role)) > 1:
            rivals = examples(self.names[k] for k in found)
            raise self.ask(f"any of {rivals} could be the {role}", role)
        return found[0] if found else None

    def find_ids(self, taken: Container[int | None] = (), option: str = "id") -> int:
        """Return the column of ids: the chosen or usual one, or the first that is not `taken`.

        An index of several levels is one id. Row numbers are doubted if ids could be elsewhere.
        """
        found = self.find("id")
        is_chosen = self.roles.get("id") is not None
        spare = [k for k in range(self.width) if k not in taken and k != found]
        if found is None and not spare:
            raise ValueError(f"{self.path} needs a column of ids; {self.describe()}")
        key = spare.pop(0) if found is None else found
        levels = [k for k in range(self._n_levels) if k not in taken]
        if not is_chosen and key in levels and (found is None or self.repeats(key)):
            key = self._joined(levels)
        self.drop_edges(key)
        if is_chosen or not self.numbers_rows(key):
            return key
        rivals = {k: self._count_nodes(k) for k in spare[:_ID_RIVALS]}
        best = max(rivals, key=rivals.__getitem__, default=None)
        if best is None or rivals[best] < 0:
            return key
        own = self._count_nodes(key)
        if own == 0 < rivals[best] and found is None:
            return best
        # Numbers with a real name need only match as many nodes. Others must match far more.
        is_nameless = key < self.n_unnamed or usual([self.names[key]], "row")
        if rivals[best] > own or (is_nameless and self.is_named and 2 * rivals[best] >= own):
            rival = f"{self.names[best]!r} could hold ids"
            raise self.ask(f"{self.names[key]!r} holds row numbers, and {rival}", option)
        return key

    def repeats(self, position: int) -> bool:
        return len(self.distinct(position)[0]) < len(self)

    def numbers_rows(self, position: int) -> bool:
        """Tell whether a column counts the rows, or is an index of pandas that once did."""
        cells = self.text(position)
        if len(self) == 0 or not all(matches(part, _WHOLE).all() for part in (cells[:1], cells)):
            return False
        values = np.asarray(cells.cast("int64"))
        counts_up = values[0] in (0, 1) and (np.diff(values) == 1).all()
        return bool(counts_up or position < self.n_unnamed)

    def text(self, position: int) -> Array:
        """Return a column as Arrow text without outer spaces. An empty cell is ""."""
        return pc.utf8_trim(as_text(self.columns[position]), _SPACES)

    def texts(self, column: str | int) -> np.ndarray:
        """Return the column with this name, or at this position, as Python text."""
        cells = self.text(self.position(column) if isinstance(column, str) else column)
        return np.asarray(pc.utf8_normalize(cells, "NFC"), object)

    def distinct(self, *positions: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the `_sorted` texts of the columns, and a row of codes for each column."""
        if positions not in self._distinct:
            parts = [part for k in positions for part in as_text(self.columns[k]).chunks]
            cells = pa.chunked_array(parts)
            chunks = cells.dictionary_encode().chunks
            values = pc.utf8_trim(chunks[-1].dictionary, _SPACES)
            texts, code = _sorted(pc.utf8_normalize(values, "NFC"))
            codes = np.concatenate([code[np.asarray(chunk.indices)] for chunk in chunks])
            self._distinct[positions] = texts, codes.reshape(len(positions), -1)
        return self._distinct[positions]

    def distinct_ids(self, *positions: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `distinct`, with 7 for 7.0 if all ids are whole: pandas and NumPy write that."""
        texts, codes = self.distinct(*positions)
        values = pa.array(texts, "string")
        if not (is_float := matches(values, _FLOAT)).any():
            return texts, codes
        floats = values.filter(is_float)
        numbers = np.asarray(pc.replace_substring(floats, ",", ".").cast("float64"))
        are_numbers = (is_float | matches(values, r"^-?\d+$")).all()
        is_huge = (np.abs(numbers) >= EXACT) & (are_numbers | matches(floats, r"e\+"))
        if (rounded := is_huge | matches(floats, r"E\+[1-9]\d")).any():
            raise ValueError(
                f"{self.path} has ids that were rounded as numbers, such as "
                f"{examples(floats.filter(rounded), 1)}; export the ids again, as text"
            )
        if not are_numbers or (numbers % 1).any() or matches(floats, _GROUPED).any():
            return texts, codes
        whole = pa.array(numbers.astype(int)).cast("string")
        texts, code = _sorted(pc.replace_with_mask(values, is_float, whole))
        return texts, np.append(code, -1)[codes]

    def ids(self, *positions: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `distinct` for columns of ids, which are never missing and never span lines."""
        self.refuse_lists(positions, "give each id a row of its own")
        values, codes = self.distinct_ids(*positions)
        texts = pa.array([*values, ""], "string")
        lower, is_whole = pc.ascii_lower(texts), matches(texts, _WHOLE)
        is_gap = np.asarray(pc.is_in(lower, pa.array(["", *ERRORS])))
        is_grouped = np.zeros_like(is_gap)
        # Among words, NA or 1,500 may be an id. Among many numbers, it is what is left of one.
        if is_whole.sum() >= _MANY_IDS:
            gaps = np.asarray(pc.is_in(lower, pa.array(GAPS)))
            grouped = matches(texts, _GROUPED)
            if (is_whole | gaps | grouped).all():
                is_gap, is_grouped = gaps, grouped
        for is_bad, remedy in (
            (is_gap, "fill in the id or delete the row"),
            (is_grouped, "write ids without a mark between thousands"),
            (matches(texts, "\n"), "an id cannot span lines, so check the quotes"),
        ):
            for position, column in zip(positions, codes, strict=True):
                if is_bad.any() and (bad := is_bad[column]).any():
                    raise self.fault(int(bad.argmax()), position, remedy)
        return values, codes

    def is_empty(self, position: int) -> np.ndarray:
        return np.asarray(pc.equal(self.text(position), ""))

    def refuse_lists(self, positions: Iterable[int], remedy: str) -> None:
        for k in positions:
            if is_list(self.columns[k].type):
                several = np.asarray(pc.list_value_length(self.columns[k]).fill_null(0)) > 1
                if several.any():
                    raise self.fault(int(several.argmax()), k, f"that is a list, so {remedy}")

    def refuse_mixed(self, positions: Iterable[int]) -> None:
        """Refuse to use a JSON field whose cells were split between a column and those within."""
        if mixed := {*positions, *self.parts} & self._mixed.keys():
            raise ValueError(
                f"{self.path}: {self._mixed[min(mixed)]!r} is a value in some rows and an object "
                "in others; give it one shape in every row, or leave it out"
            )

    def place(self, row: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {self._lines[row]}"

    def describe(self) -> str:
        if self.is_named:
            return f"its columns are {examples(self.names, 8)}"
        return f"it has no header, and its columns are numbered 1 to {self.width}"

    def log_columns(self, used: Mapping[str, int]) -> None:
        """Say which column has which role, and which have none."""
        roles = ", ".join(f"{role} {self.names[k]!r}" for role, k in used.items())
        unused = [self.names[k] for k in self.spare(used.values())]
        log.info(f"{self.path}: {roles}" + f"; unused {examples(unused)}" * bool(unused))

    def fault(self, row: int, position: int, remedy: str) -> ValueError:
        """Return an error that names the line, the column and the content of one cell."""
        content = examples([cell]) if (cell := self._row(row)[position]) else "empty"
        return ValueError(f"{self.place(row)}: {self.names[position]!r} is {content}; {remedy}")

    def ask(self, doubt: str, role: str) -> ValueError:
        """Return an error that asks the user to choose the column for `role`."""
        keyword = role.removeprefix("feature-").removeprefix("label-")
        choice = f"choose with --{role}-column (in Python, {keyword}=)"
        return ValueError(f"{self.path}: {doubt}; {self.describe()}; {choice}")

    def ask_about_header(self, kind: str, first: list[str]) -> ValueError:
        return ValueError(
            f"{self.path}: cannot tell whether the first row, {examples(first)}, is a header or "
            f"data; give --header {kind} or --no-header {kind} (in Python, header=True or False)"
        )

    def _add(self, name: str, column: Array, parts: list[int]) -> int:
        self.names.append(name)
        self.columns.append(column)
        self.parts.update(parts)
        return len(self.names) - 1

    def _joined(self, parts: list[int]) -> int:
        """Return the column of the ids that have these parts, such as "12|A7" for 12 and A7."""
        if len(parts) == 1:
            return parts[0]
        texts, empty = [], np.array([self.is_empty(k) for k in parts])
        for k, gaps in zip(parts, empty, strict=True):
            if (lacking := gaps & ~empty.all(axis=0)).any():
                raise self.fault(int(lacking.argmax()), k, "fill in every part of the id")
            values, (codes,) = self.distinct_ids(k)
            escaped = pc.replace_substring_regex(pa.array([*values, ""]), r"[|\\]", r"\\\0")
            texts.append(escaped.take(codes % len(escaped)))
        ids = pc.if_else(empty[0], "", pc.binary_join_element_wise(*texts, "|"))
        return self._add("|".join(self.names[k] for k in parts), pa.chunked_array([ids]), parts)

    def drop_edges(self, key: int) -> None:
        """Leave out the edges of an export that has both: rows with ends that have no id.

        Edges may have ids of their own, if a column calls each of the other rows a node.
        """
        ends = usual(self.names, "source")[:1] + usual(self.names, "target")[:1]
        if len(ends) < 2:
            return
        is_edge = ~self.is_empty(ends[0])
        if is_edge.all() or not is_edge.any() or (self.is_empty(ends[1]) == is_edge).any():
            return
        marks = (matches(self.text(k), "(?i)^(node|vertex)$") for k in range(self.width))
        if any((is_node != is_edge).all() for is_node in chain([~self.is_empty(key)], marks)):
            log.info(f"{self.path}: rows of edges, left out here: {is_edge.sum():,}")
            self.drop(np.flatnonzero(is_edge))

    def _row(self, row: int) -> list[str]:
        cells = (column[row].as_py() for column in self.columns)
        return [clean_id(cell_text(cell)) for cell in cells]

    def _rows_with(self, cells: list[str]) -> np.ndarray:
        """Return the rows that hold exactly `cells`."""
        first = as_text(self.columns[0])
        # A quick test finds the few rows that are worth comparing. Spaces sort before "!".
        near = pc.starts_with(first, cells[0]) if cells[0] else pc.less(first, "!")
        found = np.asarray(pc.indices_nonzero(near), np.int64)
        for column, cell in zip(self.columns, cells, strict=True):
            if len(found):
                texts = map(cell_text, column.take(found).to_pylist())
                found = found[[text.strip(_SPACES) == cell for text in texts]]
        return found

    def drop(self, rows: np.ndarray) -> None:
        if len(rows):
            keep = np.ones(len(self), bool)
            keep[rows] = False
            self._distinct.clear()
            self.columns = [c.filter(keep) for c in self.columns]
            self._lines = self._lines[keep]

    def _drop_totals(self) -> None:
        last = self._row(len(self) - 1) if len(self) > 2 else [""]
        is_no_node = last[0] not in self.nodes if self.nodes else "" in last
        if plain(last[0]) in ("total", "grandtotal") and is_no_node:
            log.warning(f"{self.place(-1)} is a row of totals, and is left out")
            self.drop(np.array([len(self) - 1]))

    def _confirm_top(self, kind: str, first: list[str]) -> None:
        """Ask, unless a header's cells never recur below it, or one of a row of data does."""
        cells = pa.array([cell for cell in first[:2] if cell and not cell.isdecimal()], "string")
        below = (self.text(k)[0 if self.is_named else 1 :] for k in range(len(first[:2])))
        if any(pc.any(pc.is_in(column, cells)).as_py() for column in below) == self.is_named:
            raise self.ask_about_header(kind, first)

    def _count_nodes(self, position: int) -> int:
        """Count the known nodes in a column. Return -1 if it does not look like ids."""
        if pa.types.is_nested(self.columns[position].type):
            return -1
        cells = self.text(position)
        if matches(cells[:100], r"^$|^-?\d*[.,]\d").any() or len(pc.unique(cells)) < len(self):
            return -1
        n_nodes = sum(cell in self.nodes for cell in cells.to_pylist())
        return -1 if not n_nodes and matches(cells[:100], " ").any() else n_nodes


def _sorted(values: Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct texts, whole numbers first and by value, and each one's code.

    So the order of the rows does not matter. An empty text gets -1.
    """
    number = pc.if_else(matches(values, _WHOLE), values, None).cast("int64")
    keys = pa.table({"filled": pc.not_equal(values, ""), "number": number, "text": values})
    order = np.asarray(pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]))
    texts = np.asarray(values.take(order), object)
    is_new = np.append(texts[0] != "", texts[1:] != texts[:-1])
    code = np.empty(len(order), np.int32)
    code[order] = np.cumsum(is_new) - 1
    return texts[is_new], code
