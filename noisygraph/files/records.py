"""Formats that name their fields: Parquet, JSON and GraphML. A nested field has a dotted name."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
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
    cell_text,
    check_width,
    pa,
    require_room,
    text_column,
)

_parquet, _networkx = Extra("pyarrow.parquet"), Extra("networkx")

_OBJECTS_PER_BYTE = 10 * MEMORY_PER_BYTE  # where every value becomes a Python object
_SPACE = re.compile(r"\s*")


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
                table = _with_index(file.read())
            for name, value in re.findall(r"([^/=]+)=([^/]*)/", part.relative_to(path).as_posix()):
                cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(cell, len(table)))
            tables.append(table)
        table = pa.concat_tables(tables, promote_options="permissive") if len(parts) > 1 else table
    except (pa.ArrowException, OSError) as error:
        hint = "; a folder must hold the parts of one table" * path.is_dir()
        raise ValueError(f"cannot read {part} as Parquet{hint}: {error}") from None
    fields: list[tuple[str, Array]] = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if "struct<" in str(column.type):
            nested = _from_records(path, [{name: value} for value in column.to_pylist()])
            fields += zip(nested.names, nested.columns, strict=True)
        else:
            fields.append((name, _without_decimals(column)))
    return Cells([x for x, _ in fields], [x for _, x in fields], np.arange(len(table)) + 1)


def _with_index(table: Any) -> Any:
    """Put pandas' index first, as in a CSV. Parquet has it last, or as a range in the metadata."""
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, dict):
            name, values = index["name"], np.arange(index["start"], index["stop"], index["step"])
            is_default = name is None and (index["start"], index["step"]) == (0, 1)
            if not is_default and len(values) == len(table) and name not in table.column_names:
                table = table.add_column(0, name or "", pa.array(values))
        elif index in table.column_names:
            name = "" if index.startswith("__index_level_") else index
            table = table.drop_columns(index).add_column(0, name, table[index])
    return table


def _without_decimals(column: Array) -> Array:
    """Return decimals as whole numbers if all are, since databases export their keys so."""
    if not pa.types.is_decimal(column.type):
        return column
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.decimal256(76, 0)).cast("string")
    return column.cast("float64")


def read_json(path: Path, kind: str, text: bytes, sheet: str | None) -> Cells:
    """Read a record on each line, or one document with a list of records at the path `sheet`."""
    require_room(path, _OBJECTS_PER_BYTE * len(text))
    # Numbers stay as they are written, so that a long id is not rounded.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
    source, values, end = text.decode().rstrip(), [], 0
    try:
        while end < len(source):
            value, end = decoder.raw_decode(source, _SPACE.match(source, end).end())  # type: ignore[union-attr]
            values.append(value)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as JSON: {error}") from None
    if len(values) == 1 and isinstance(values[0], list):
        return _from_records(path, values[0])
    is_lines = re.search(r"\.(jsonl|ndjson)(\.gz)?$", path.name.lower())
    if is_lines or len(values) != 1 or not isinstance(document := values[0], dict):
        return _from_records(path, values)
    lists = dict(_lists_in(document))
    if not lists and sheet is None:
        return _from_mapping(path, document)
    fitting = ("edges", "links", "relationships") if kind == "edges" else (kind, "nodes")
    by_name = {name.rpartition(".")[2]: name for name in lists}
    names = [sheet] if sheet else [by_name[x] for x in fitting if x in by_name][:1] or list(lists)
    if len(names) != 1 or names[0] not in lists:
        raise ValueError(
            f"{path} has the lists {examples(lists, 8)}; choose the one with the {kind} with "
            f"--{kind}-sheet (in Python, sheet=)"
        )
    nodes = lists[by_name["nodes"]] if kind == "edges" and "nodes" in by_name else []
    ids = tuple(cell_text(node["id"]) for node in nodes if "id" in node)
    return replace(_from_records(path, lists[names[0]]), nodes=ids)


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

    def add(row: int, name: str, value: Any) -> None:
        if isinstance(value, list) and any(isinstance(x, dict | list) for x in value):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            for key, inner in value.items():
                add(row, f"{name}.{key}", inner)
        else:
            fields.setdefault(name, {})[row] = value

    for row, record in enumerate(records):
        record = record if isinstance(record, dict | list) else [record]
        for name, value in record.items() if isinstance(record, dict) else enumerate(record):
            add(row, str(name), value)
        check_width(path, len(fields))
    if not fields:
        raise ValueError(f"{path} is empty")
    require_room(path, 2 * MEMORY_PER_BYTE * len(fields) * len(records))
    names = list(fields) if any(isinstance(x, dict) for x in records) else [""] * len(fields)
    columns = [_column([*map(cells.get, range(len(records)))]) for cells in fields.values()]
    return Cells(names, columns, np.arange(len(records)) + 1)


def _column(values: list[Any]) -> Array:
    """Return text or, if any value is a list, lists of text."""
    if not any(isinstance(value, list) for value in values):
        return text_column(map(cell_text, values))
    lists = (x if isinstance(x, list) or x is None else [x] for x in values)
    return pa.chunked_array([[x and list(map(cell_text, x)) for x in lists]], pa.list_(pa.string()))
