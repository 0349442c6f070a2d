"""Parquet: an event a row. Free-form fields are JSON text, and arrays keep their bytes, dtype and shape."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from trainwire.common.atomic import atomic_write
from trainwire.errors import TrainwireError
from trainwire.files.rows import FORMAT, from_row
from trainwire.schemas import Sample, Trajectory

GROUP_BYTES = 32 << 20  # bounds the memory of the writer, and of every reader
JSON_FIELDS = ("steps", "sampling", "metadata", "trace", "payload")
_COLUMN = {"name": pa.string(), "dtype": pa.string(), "shape": pa.list_(pa.int64()), "data": pa.large_binary()}
_TYPES = {
    **dict.fromkeys(("policy_version", "group_size"), pa.int64()),
    "whitelist": pa.list_(pa.string()),
    "columns": pa.list_(pa.struct(_COLUMN)),
}


def write(path: Path, kind: type[Sample | Trajectory], events: Iterable[Sample | Trajectory]) -> int:
    types = {field.name: _TYPES.get(field.name, pa.string()) for field in fields(kind) if field.name != "ref"}
    schema = pa.schema({"format": pa.int32(), **types})
    rows, size, count = [], 0, 0
    with atomic_write(path) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for count, event in enumerate(events, 1):
            try:
                row = _to_row(event, kind)
            except (TypeError, ValueError) as error:
                raise TrainwireError(f"cannot write row {count} of {path}: {error}") from error
            rows.append(row)
            size += 1000 + sum(len(row.get(name, "")) for name in JSON_FIELDS)
            size += sum(len(column["data"]) for column in row.get("columns", []))
            if size > GROUP_BYTES:
                writer.write_table(pa.Table.from_pylist(rows, schema))
                rows, size = [], 0
        if rows:
            writer.write_table(pa.Table.from_pylist(rows, schema))
    return count


def read(stream: BinaryIO, name: str, kind: type[Sample | Trajectory]) -> Iterator[Sample | Trajectory]:
    number = 0
    try:
        file = pq.ParquetFile(stream)
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(256, [group], use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    yield from_row(_unpacked(row), kind, number)
    except (pa.ArrowException, OSError) as error:
        raise TrainwireError(f"{name} is cut short or damaged after row {number}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise TrainwireError(f"{name}, row {number}: {error}") from None


def _to_row(event: Sample | Trajectory, kind: type[Sample | Trajectory]) -> dict[str, Any]:
    if not isinstance(event, kind):
        raise TypeError(f"it is a {type(event).__name__}, not a {kind.__name__}")
    row = {"format": FORMAT, **event.to_record()}
    if isinstance(event, Trajectory):
        if any(column.ref for column in event.columns.values()):
            raise ValueError("a column is still a reference")
        row["columns"] = [{"name": name, **column} for name, column in row["columns"].items()]
    return row


def _unpacked(row: dict[str, Any]) -> dict[str, Any]:
    row |= {name: json.loads(row[name]) for name in JSON_FIELDS if isinstance(row.get(name), str)}
    if isinstance(row.get("columns"), list):
        row["columns"] = {column.pop("name"): column for column in row["columns"]}
    return row
