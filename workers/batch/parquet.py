"""Parquet, by pyarrow, which has an environment of its own."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson
import pyarrow
from msgspec.structs import replace
from pyarrow import parquet, types

from workers.batch import rows
from workers.batch.spec import Batch, Piece
from workers.columns import Columns
from workers.dialects import json_text
from workers.dialects.packed import Coded, Packed
from workers.dialects.quick import matrix_of
from workers.dialects.sheets import fold
from workers.dialects.values import to_json_values
from workers.errors import BadRequest, some_fields
from workers.tensors import NUMBERS, Array

CHUNK_VALUES = 1 << 18
CHUNK_BYTES = 16 << 20
WIDE_ROWS = 1024
"""A chunk has at least this many if they fit, since each of its columns costs some Python."""

READ_BYTES = 1 << 14
"""For each column."""

MAX_SHARED_COLUMNS = 256
GROUP_BYTES = 8 << 20
"""Of the output."""


def _open(file: str, uri: str) -> Any:
    try:
        # With a buffer it reads a page at a time, and not a whole row group.
        return parquet.ParquetFile(file, buffer_size=READ_BYTES, pre_buffer=False)
    except (OSError, pyarrow.ArrowException) as error:
        raise BadRequest(f"{uri} is not a Parquet file: {str(error)[:200]}") from None


def cut(file: str, uri: str, piece_bytes: int, batch: Batch) -> Iterator[Piece]:
    opened = _open(file, uri)
    _columns(opened.schema_arrow.names, uri, batch)  # To refuse a file that lacks some.
    start, first_row, size, count = 0, 1, 0, 0
    for group in range(opened.num_row_groups):
        found = opened.metadata.row_group(group)
        size, count = size + found.total_byte_size, count + found.num_rows
        if size >= piece_bytes or group + 1 == opened.num_row_groups:
            piece = Piece(file, uri, start, group + 1, first_row)
            yield from _shared(piece, count, opened.metadata, batch)
            start, first_row, size, count = group + 1, first_row + count, 0, 0


def _shared(piece: Piece, count: int, metadata: Any, batch: Batch) -> list[Piece]:
    """One row group may be most of the input. Each part of it has to read past those before, so it
    is cut no finer than keeps every core busy. Threads share a wide one, which is all reading."""
    stored = Path(piece.file).stat().st_size * count // max(1, metadata.num_rows)
    parts = min(count, round(stored / batch.core_bytes)) if batch.core_bytes else 1
    if parts < 2:
        return [piece]
    if metadata.num_columns > MAX_SHARED_COLUMNS:
        return [replace(piece, threads=parts)]
    ends = [count * part // parts for part in range(parts + 1)]
    return [replace(piece, rows=span) for span in pairwise(ends)]


def _columns(names: list[str], uri: str, batch: Batch) -> list[str]:
    """Those of an instance. A model with names takes its own, whatever their order and case."""
    shaping, signature = batch.shaping, batch.signature
    chosen = shaping.fields_of([name for name in names if not name.startswith("__index_level_")])
    if absent := [name for name in (shaping.key_field, *chosen) if name and name not in names]:
        raise BadRequest(f"{uri} has no {some_fields(absent)}")
    if not _by_name(batch):
        if signature.layout == "columns" and len(chosen) not in (1, len(signature.inputs)):
            raise BadRequest(
                f"{uri} has {len(chosen)} columns, and the model takes {len(signature.inputs)}"
            )
        return chosen
    loosely = {fold(name): name for name in chosen}
    for field in signature.inputs:
        alike = [name for name in chosen if fold(name) == fold(field.name)]
        if len(alike) > 1 and field.name not in alike:
            raise BadRequest(f"{uri} has {some_fields(alike)}, and either could be {field.name!r}")
    found = {
        f.name: f.name if f.name in chosen else loosely.get(fold(f.name), "")
        for f in signature.inputs
    }
    if absent := [f.name for f in signature.inputs if not (found[f.name] or f.unused)]:
        raise BadRequest(f"{uri} lacks {some_fields(absent)}")
    return list(found.values())


def _by_name(batch: Batch) -> bool:
    signature = batch.signature
    return signature.named if signature.layout == "columns" else len(signature.inputs) > 1


def read(piece: Piece, batch: Batch) -> Iterator[rows.Chunk]:
    opened = _open(piece.file, piece.uri)
    names, key = _columns(opened.schema_arrow.names, piece.uri, batch), batch.shaping.key_field
    wanted = list(dict.fromkeys(filter(None, [key, *names]))) if key else None
    first = opened.metadata.row_group(piece.start)
    by_bytes = CHUNK_BYTES * first.num_rows // max(1, first.total_byte_size)
    size = max(1, min(max(CHUNK_VALUES // max(1, first.num_columns), WIDE_ROWS), by_bytes))
    (start, stop), passed = piece.rows or (0, opened.metadata.num_rows), 0
    pyarrow.set_cpu_count(min(piece.threads, os.cpu_count() or 1))
    for group in range(piece.start, piece.stop):
        for records in opened.iter_batches(size, [group], wanted, use_threads=piece.threads > 1):
            if len(own := records[max(0, start - passed) : stop - passed]):
                yield Records(own, names, piece.first_line + max(start, passed), piece.uri, batch)
            if (passed := passed + len(records)) >= stop:
                return


class Records(rows.Chunk):
    def __init__(
        self, records: Any, names: list[str], first_row: int, uri: str, batch: Batch
    ) -> None:
        self.records, self._names, self._batch = records, names, batch
        self._first_row, self._uri = first_row, uri
        self.sound, self.faults = range(len(records)), {}
        wanted, columns = matrix_of(batch.signature), self._columns(0, len(records))
        if wanted and all(map(_is_numeric, columns)) and len(columns) == wanted.width:
            self.matrix = _matrix(columns, wanted.dtype)

    def _columns(self, start: int, stop: int) -> list[Any]:
        records = self.records[start:stop]
        nulls = pyarrow.nulls(len(records))
        return [records.column(name) if name else nulls for name in self._names]

    def packed(self, start: int, stop: int) -> Packed | None:
        signature, columns = self._batch.signature, self._columns(start, stop)
        if signature.layout == "body":
            in_lists = len(columns) > 1 and self._batch.shaping.instance_type != "object"
            floats = all(types.is_floating(c.type) and not c.null_count for c in columns)
            fits = signature.independent_rows and in_lists and floats
            return Packed(stop - start, _matrix(columns, NUMBERS).data) if fits else None
        if signature.layout != "columns" or len(columns) != len(signature.inputs):
            return None
        places = Columns(signature.inputs)
        numbers, objects = ([columns[at] for at in own] for own in (places.numbers, places.objects))
        if not (all(map(_is_numeric, numbers)) and all(map(_is_plain, objects))):
            return None
        matrix = _matrix(numbers, NUMBERS) if numbers else np.empty(0)
        return Packed(stop - start, matrix.data, list(map(_coded, objects)))

    def instances(self, start: int, stop: int) -> bytes:
        signature, columns = self._batch.signature, self._columns(start, stop)
        plain = all(map(_is_plain, columns))
        write: Callable[[Any], bytes] = (
            partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY) if plain else rows.to_json
        )
        as_objects = signature.layout == "body" and self._batch.shaping.instance_type == "object"
        whole = len(columns) == 1 and (
            signature.layout == "tensors" or types.is_nested(columns[0].type)
        )
        if plain and not (as_objects or whole) and all(types.is_floating(c.type) for c in columns):
            return write(_matrix(columns, "float64"))
        values = [_listed(column) if plain else column.to_pylist() for column in columns]
        each = zip(*values, strict=True)
        if as_objects:
            return write([dict(zip(self._names, row, strict=True)) for row in each])
        return write(values[0] if whole else list(each))

    def labels(self, some: Sequence[int]) -> list[bytes]:
        records, key = self.taken(some), self._batch.shaping.key_field
        values = records.column(key).to_pylist() if key else records.to_pylist()
        return [
            rows.label("key" if key else "instance", each) for each in rows.split(_strictly(values))
        ]

    def taken(self, some: Sequence[int]) -> Any:
        in_a_run = isinstance(some, range)
        return self.records[some[0] : some[-1] + 1] if in_a_run else self.records.take(list(some))

    def where(self, row: int) -> str:
        return f"{self._uri}, row {self._first_row + row}"


def _as_array(column: Any) -> Array:
    found: Array = column.to_numpy(zero_copy_only=False)
    return found


def _matrix(columns: list[Any], dtype: str) -> Array:
    return np.stack([_as_array(column) for column in columns], dtype=dtype).T.copy()


def _coded(plain: Any) -> Coded:
    if plain.null_count == len(plain):
        return Coded(b"[null]", np.zeros(len(plain), np.int32).data)
    # A dictionary of the file's own may hold values that none of these rows has.
    values = plain.dictionary_decode() if types.is_dictionary(plain.type) else plain
    found = values.dictionary_encode(null_encoding="encode")
    return Coded(rows.to_json(found.dictionary.to_pylist()), _as_array(found.indices).data)


def _is_numeric(column: Any) -> bool:
    return bool(types.is_floating(column.type) or types.is_integer(column.type))


def _is_plain(column: Any) -> bool:
    """Whether orjson, which is many times quicker, spells it rightly. It writes NaN as null."""
    if types.is_floating(kind := column.type):
        return bool(
            np.count_nonzero(np.isfinite(_as_array(column))) + column.null_count == len(column)
        )
    return any(test(kind) for test in (_is_text, types.is_integer, types.is_boolean, types.is_null))


def _is_text(kind: Any) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_string(kind) or types.is_large_string(kind))


def _listed(plain: Any) -> Any:
    """As `to_pylist` but quicker, and with NaN for a float's null."""
    if _is_text(plain.type) or types.is_floating(plain.type) or not plain.null_count:
        return _as_array(plain).tolist()
    return plain.to_pylist()


def _strictly(values: list[Any]) -> bytes:
    try:
        return json_text.write(values)
    except TypeError:  # Such as decimals.
        return rows.to_json(to_json_values(values))


class Writer(rows.Writer):
    """The key, or else the input's own columns, and then the prediction."""

    suffix = ".parquet"

    def __init__(self, file: BinaryIO, batch: Batch) -> None:
        super().__init__(file, batch)
        self._writer: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def write(self, chunk: Records, answers: rows.Answers) -> None:
        records, key = chunk.taken(answers.rows), self.batch.shaping.key_field
        columns = (
            {"key": records.column(key)}
            if key
            else dict(zip(records.schema.names, records.columns, strict=True))
        )
        name = next(
            name
            for name in ("prediction" + "_" * n for n in range(len(columns) + 1))
            if name not in columns
        )
        self._waiting.append(table := pyarrow.table(columns | {name: self._predictions(answers)}))
        self._waiting_bytes += table.nbytes
        if self._waiting_bytes > GROUP_BYTES:
            self._flush()

    def _predictions(self, answers: rows.Answers) -> Any:
        """Custom code's are text, since their types may change from one row to the next."""
        if self.batch.signature.layout == "body":
            return pyarrow.array(answers.as_json(), pyarrow.string())
        if isinstance(answers.predictions, list):
            return pyarrow.array(json_text.parse(b"[%s]" % b",".join(answers.predictions)))
        arrays = {name: _to_arrow(array) for name, array in answers.predictions.items()}
        return (
            pyarrow.StructArray.from_arrays([*arrays.values()], [*arrays])
            if len(arrays) > 1
            else arrays.popitem()[1]
        )

    def _flush(self) -> None:
        if self._waiting:
            table = pyarrow.concat_tables(self._waiting)
            # A dictionary costs most of the time of writing numbers, and saves them little.
            texts = [field.name for field in table.schema if types.is_string(field.type)]
            self._writer = self._writer or parquet.ParquetWriter(
                self.file, table.schema, use_dictionary=texts
            )
            self._writer.write_table(table)
            self._waiting, self._waiting_bytes = [], 0

    def close(self) -> None:
        self._flush()
        if self._writer:
            self._writer.close()


def _to_arrow(array: Array) -> Any:
    flat = array.reshape(-1)
    nested = pyarrow.array(flat, pyarrow.string()) if flat.dtype.hasobject else pyarrow.array(flat)
    for size in reversed(array.shape[1:]):
        nested = pyarrow.FixedSizeListArray.from_arrays(nested, size)
    return nested
