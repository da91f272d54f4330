"""Formats that name their fields: Parquet, JSON and GraphML. A nested field has a dotted name."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from noisygraph.data.names import examples, usual
from noisygraph.files.cells import (
    MEMORY_PER_BYTE,
    Array,
    Cells,
    Extra,
    as_text,
    ask_for_sheet,
    cast,
    cell_text,
    check_width,
    column_of,
    pa,
    require_room,
)

_parquet, _networkx = Extra("pyarrow.parquet"), Extra("networkx")

_OBJECTS_PER_BYTE = 10 * MEMORY_PER_BYTE  # where every value becomes a Python object
_START = re.compile(r"\S")


def read_parquet(path: Path) -> Cells:
    """Read a file, or a folder of parts. A folder called year=2024 gives its rows that cell."""
    parts = [path]
    if path.is_dir():  # Writers keep their marks and checksums under names that start so.
        inside = (part.relative_to(path) for part in sorted(path.rglob("*")) if part.is_file())
        parts = [path / x for x in inside if not any(name[0] in "._" for name in x.parts)]
    if not parts:
        raise ValueError(f"{path} is a folder with no Parquet files; give a file")
    tables, n_cells = [], 0
    try:
        for part in parts:
            with _parquet.ParquetFile(part) as file:
                n_cells += file.metadata.num_rows * len(file.schema)
                require_room(path, MEMORY_PER_BYTE * 8 * n_cells)
                table, n_levels = _with_index(file.read())
            for name, value in re.findall(r"([^/=]+)=([^/]*)/", part.relative_to(path).as_posix()):
                cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(cell, len(table)))
            tables.append(table)
        table = pa.concat_tables(tables, promote_options="permissive") if len(parts) > 1 else table
    except (pa.ArrowException, OSError) as error:
        hint = "; a folder must hold the parts of one table" * path.is_dir()
        raise ValueError(f"cannot read {part} as Parquet{hint}: {error}") from None
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if "struct<" in str(column.type):
            nested = _from_records(path, [{name: value} for value in column.to_pylist()])
            names += nested.names
            columns += nested.columns
            continue
        if pa.types.is_decimal(column.type):  # Databases export their keys so.
            whole = cast(column, pa.decimal256(76, 0))
            column = whole.cast("string") if whole else column.cast("float64")
        names.append(name)
        columns.append(column)
    return Cells(names, columns, np.arange(len(table)) + 1, n_levels=n_levels)


def _with_index(table: Any) -> tuple[Any, int]:
    """Put the levels of pandas' index first, as in a CSV, and count them.

    Parquet has them last, or as a range in the metadata.
    """
    n_levels = 0
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, dict):
            name = level["name"]
            values = np.arange(level["start"], level["stop"], level["step"])
            is_default = name is None and (level["start"], level["step"]) == (0, 1)
            if not is_default and len(values) == len(table) and name not in table.column_names:
                table = table.add_column(0, name or "", pa.array(values))
        elif level in table.column_names:
            name = "" if level.startswith("__index_level_") else level
            table = table.drop_columns(level).add_column(n_levels, name, table[level])
            n_levels += 1
    return table, n_levels


def read_json(path: Path, kind: str, text: bytes, sheet: str | None) -> Cells:
    """Read a record on each line, or one document with a list of records at the path `sheet`."""
    require_room(path, _OBJECTS_PER_BYTE * len(text))
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    source, values, end = text.decode(), [], 0
    try:
        while start := _START.search(source, end):
            value, end = decoder.raw_decode(source, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as JSON: {error}") from None
    document = values[0] if len(values) == 1 else values
    if isinstance(document, dict) and not {".jsonl", ".ndjson"} & set(path.suffixes):
        return _from_document(path, kind, document, sheet)
    return _from_records(path, document if isinstance(document, list) else values)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object has the key {key!r} twice; keep one")
    return found


def _from_document(path: Path, kind: str, document: dict[str, Any], sheet: str | None) -> Cells:
    """Read the list at the path `sheet`, the one that is named for `kind`, or the only one."""
    lists = dict(_lists_in(document))
    if not lists and sheet is None:
        return _from_mapping(path, document)

    def called(*names: str) -> list[str]:
        return [name for name in lists if name.rpartition(".")[2] in names]

    fitting = called("edges", "links", "relationships") if kind == "edges" else called(kind)
    if not fitting and kind != "edges":
        fitting = called("nodes")
    names = [sheet] if sheet else fitting or list(lists)
    if len(names) != 1 or names[0] not in lists:
        raise ask_for_sheet(path, "lists", lists, kind)
    cells = _from_records(path, lists[names[0]])
    beside = re.sub(r"[^.]*$", "nodes", names[0], count=1)
    if kind != "edges" or beside not in lists:
        return cells
    nodes = _from_records(path, lists[beside])
    keys = usual(nodes.names, "id") or [k for k, x in enumerate(nodes.names) if x == "data.id"]
    ids = as_text(nodes.columns[keys[0]]).to_pylist() if keys else []
    return replace(cells, nodes=tuple(filter(None, ids)))


def _lists_in(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Yield the lists of records in a document, each with its dotted path."""
    for name, value in document.items():
        if isinstance(value, dict):
            yield from _lists_in(value, f"{prefix}{name}.")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield prefix + name, value


def _from_mapping(path: Path, document: dict[str, Any]) -> Cells:
    """Read an object whose keys are ids. One whose keys are columns is refused."""
    if any(usual(list(document)[:100], role) for role in ("id", "source", "label")):
        raise ValueError(
            f"{path} has the keys {examples(document)}, and no list of records; give an object "
            'for each row, as pandas does with to_json(orient="records")'
        )
    records = [
        {"id": key} | (value if isinstance(value, dict) else {"value": value})
        for key, value in document.items()
    ]
    return _from_records(path, records)


def read_graphml(path: Path, kind: str) -> Cells:
    """Return the edges with their attributes or, for any other `kind`, the nodes with theirs."""
    require_room(path, _OBJECTS_PER_BYTE * path.stat().st_size)
    try:
        graph = _networkx.read_graphml(path)
    except (_networkx.NetworkXError, SyntaxError, ValueError, KeyError, EOFError) as error:
        raise ValueError(f"cannot read {path} as GraphML: {error}") from None
    if kind == "edges":
        defaults = graph.graph["edge_default"]
        records = [defaults | x | {"source": i, "target": j} for i, j, x in graph.edges.data()]
        if any("weight" in record for record in records):  # Gephi leaves out a weight of 1.
            records = [{"weight": 1} | record for record in records]
    else:
        defaults = graph.graph["node_default"]
        records = [{"id": node} | defaults | x | {"id": node} for node, x in graph.nodes.data()]
    return replace(_from_records(path, records), nodes=tuple(graph))


def _from_records(path: Path, records: list[Any]) -> Cells:
    """Return a column for each field. A record that is a list has fields without names."""
    fields: dict[str, dict[int, Any]] = {}
    objects = set()

    def add(row: int, name: str, value: Any) -> None:
        if isinstance(value, list) and any(isinstance(x, dict | list) for x in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            objects.add(name)
            for key, inner in value.items():
                add(row, f"{name}.{key}", inner)
        elif fields.setdefault(name, {}).setdefault(row, value) is not value:
            raise ValueError(f"{path}, row {row + 1} has two fields {name!r}; rename one")

    for row, record in enumerate(records):
        record = record if isinstance(record, dict | list) else [record]
        for name, value in record.items() if isinstance(record, dict) else enumerate(record):
            add(row, str(name), value)
        check_width(path, len(fields))
    if not fields:
        raise ValueError(f"{path} is empty")
    for name in objects & fields.keys():
        if all(value in (None, "", []) for value in fields[name].values()):  # no object here
            del fields[name]
    mixed = {
        k: outer
        for outer in objects & fields.keys()
        for k, name in enumerate(fields)
        if name == outer or name.startswith(f"{outer}.")
    }
    require_room(path, 2 * MEMORY_PER_BYTE * len(fields) * len(records))
    names = list(fields) if any(isinstance(x, dict) for x in records) else [""] * len(fields)
    columns = [_column([*map(cells.get, range(len(records)))]) for cells in fields.values()]
    return Cells(names, columns, np.arange(len(records)) + 1, mixed=mixed)


def _column(values: list[Any]) -> Array:
    """Return `column_of` the values or, if any is a list, lists of text."""
    if not any(isinstance(value, list) for value in values):
        return column_of(values)
    lists = (x if isinstance(x, list) or x is None else [x] for x in values)
    return pa.chunked_array([[x and list(map(cell_text, x)) for x in lists]], pa.list_(pa.string()))
