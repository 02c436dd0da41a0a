"""CSV, read as `:rawPredict` reads it."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from workers.batch import rows
from workers.batch.spec import Batch, Piece
from workers.dialects import json_text, tables
from workers.dialects.cells import decimal_marks, guess_dtype
from workers.dialects.sheets import Line, Sheet, fold, lines_of, read_sheet
from workers.errors import BadRequest, some_fields
from workers.signature import Field, Signature

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20


def cut(file: str, uri: str, piece_bytes: int, batch: Batch) -> Iterator[Piece]:
    with Path(file).open("rb") as content:
        if not (
            opening := content.read(CHUNK_BYTES // 4) + content.readline(MAX_RECORD_BYTES)
        ).strip():
            return
        sheet = _open(opening, batch)
        if not sheet.lines:
            return
        Table(sheet._replace(lines=[]), uri, batch)  # To refuse a header that will not do.
        preamble = b"".join(opening.splitlines(keepends=True)[: sheet.header_line])
        content.seek(start := len(preamble))
        line, lines = preamble.count(b"\n") + 1, 0
        for block in _blocks(
            content, Path(file).stat().st_size, min(piece_bytes, CHUNK_BYTES), sheet.separator
        ):
            lines += block.count(b"\n")
            if content.tell() - start >= piece_bytes or not content.peek(1):
                yield Piece(file, uri, start, content.tell(), line)
                start, line, lines = content.tell(), line + lines, 0


def _blocks(content: BinaryIO, stop: int, size: int, separator: str) -> Iterator[bytes]:
    """Whole records, though a quoted cell may hold line breaks."""
    while block := content.read(min(size, stop - content.tell())):
        block += b"" if block.endswith(b"\n") else content.readline(MAX_RECORD_BYTES)
        while content.tell() < stop and _ends_in_quotes(block, separator):
            if len(block) > MAX_RECORD_BYTES:
                raise BadRequest(f"A quote is not closed within {MAX_RECORD_BYTES >> 20} MB")
            block += content.read(
                min(len(block) // 8, stop - content.tell() - 1)
            ) + content.readline(MAX_RECORD_BYTES)
        yield block


def _ends_in_quotes(block: bytes, separator: str) -> bool:
    if b'"' not in block:
        return False
    text = io.StringIO(block.decode("latin-1") + "\nend", newline="")
    return deque(csv.reader(text, delimiter=separator, skipinitialspace=True), 1)[0] != ["end"]


def _open(content: bytes, batch: Batch) -> Sheet:
    """The header is the line with a field that the job names, or else with the model's."""
    shaping, signature = batch.shaping, batch.signature
    if named := {
        *map(
            fold,
            filter(None, [shaping.key_field, *shaping.included_fields, *shaping.excluded_fields]),
        )
    }:
        return read_sheet(
            content, None, lambda cells: bool(named & {*map(fold, cells)}), strict=False
        )
    return tables.find_sheet(content, signature, strict=False)


def read(piece: Piece, batch: Batch) -> Iterator[rows.Chunk]:
    with Path(piece.file).open("rb") as content:
        opening = content.read(CHUNK_BYTES // 4) + content.readline(MAX_RECORD_BYTES)
        sheet, line = _open(opening, batch), piece.first_line
        content.seek(piece.start)
        for block in _blocks(content, piece.stop, CHUNK_BYTES, sheet.separator):
            lines = lines_of(block, sheet.separator, line)
            yield Table(sheet._replace(lines=lines), piece.uri, batch)
            line += block.count(b"\n")


class Table(rows.Chunk):
    def __init__(self, sheet: Sheet, uri: str, batch: Batch) -> None:
        self.sheet, self._uri, self._batch = sheet, uri, batch
        header, shaping = sheet.header, batch.shaping
        self.key: int | None = None
        self._columns = None
        if shaping.key_field or shaping.included_fields or shaping.excluded_fields:
            places = {fold(name): at for at, name in enumerate(header or ()) if name}
            wanted = [shaping.key_field, *shaping.included_fields]
            if absent := [name for name in wanted if name and fold(name) not in places]:
                raise BadRequest(f"{uri} has no header with {some_fields(absent)}")
            self.key = places.get(fold(shaping.key_field))
            left_out = {self.key, *(places.get(fold(name)) for name in shaping.excluded_fields)}
            kept = [at for at in range(len(header or ())) if at not in left_out]
            self._columns = [places[fold(name)] for name in shaping.included_fields] or kept
        self.faults = {}
        self._instances: dict[int, Any] = {}
        if sheet.lines:
            self._convert(range(len(sheet.lines)))
        elif header and batch.signature.layout != "body":
            tables.pick_columns(self._chosen([Line(0, header)]), batch.signature)
        self.sound = list(self._instances)
        self._listed = list(self._instances.values())

    def _chosen(self, lines: list[Line]) -> Sheet:
        sheet = self.sheet._replace(lines=lines)
        if (columns := self._columns) is None or sheet.header is None:
            return sheet
        tables.columns_of(sheet, max(at + 1 for at, name in enumerate(sheet.header) if name))
        chosen = [
            Line(number, [cells[at] for at in columns if at < len(cells)])
            for number, cells in lines
        ]
        return sheet._replace(header=[sheet.header[at] for at in columns], lines=chosen)

    def _convert(self, some: Sequence[int]) -> None:
        """The lines at fault are taken out, so that the rest still settle the marks and dates."""
        left = list(some)
        while left:
            try:
                found = self._to_instances(self._chosen([self.sheet.lines[row] for row in left]))
            except BadRequest as fault:
                blamed = re.match(r"Line (\d+)", str(fault))
                at = next(
                    (
                        n
                        for n, row in enumerate(left)
                        if blamed and self.sheet.lines[row].number == int(blamed[1])
                    ),
                    None,
                )
                if at is None:
                    raise
                self.faults[left.pop(at)] = 400, str(fault)
                if len(self.faults) % 8 == 0 and len(left) > 1:  # Else many faults would take long.
                    self._convert(left[: len(left) // 2])
                    self._convert(left[len(left) // 2 :])
                    return
            else:
                self._instances |= zip(left, found, strict=True)
                return

    def _to_instances(self, sheet: Sheet) -> list[Any]:
        signature: Signature = self._batch.signature
        if signature.layout != "body":
            return tables.to_instances(sheet, signature)
        width = len(sheet.header or sheet.lines[0].cells)
        columns = tables.columns_of(sheet, width)
        marks = decimal_marks([cell for cells in columns for cell in cells], sheet.separator)
        fields = tuple(
            Field(f"x{at}", guess_dtype(cells, marks)) for at, cells in enumerate(columns)
        )
        listed = tables.to_instances(
            sheet._replace(header=None), replace(signature, layout="columns", inputs=fields)
        )
        if self._batch.shaping.instance_type == "object" and sheet.header:
            return [dict(zip(sheet.header, row, strict=True)) for row in listed]
        return listed

    def instances(self, start: int, stop: int) -> bytes:
        return rows.to_json(self._listed[start:stop])

    def labels(self, rows: Sequence[int]) -> list[bytes]:
        cells = [self.sheet.lines[row].cells for row in rows]
        if self.key is not None:
            return [
                b'{"key":' + json_text.write("".join(own[self.key : self.key + 1])) for own in cells
            ]
        shown = (self._instances.get(row, own) for row, own in zip(rows, cells, strict=True))
        return [b'{"instance":' + json_text.write(instance) for instance in shown]

    def where(self, row: int) -> str:
        return f"{self._uri}, line {self.sheet.lines[row].number}"


class Writer(rows.Writer):
    """The key, or else the input's own cells, and then the prediction."""

    suffix = ".csv"

    def write(self, chunk: Table, answers: rows.Answers) -> None:
        text, sheet = io.StringIO(), chunk.sheet
        lines, own = (
            csv.writer(text, lineterminator="\n"),
            slice(len(sheet.header or sheet.lines[0].cells)),
        )
        if chunk.key is not None:
            own = slice(chunk.key, chunk.key + 1)
        if not self.file.tell():
            names = sheet.header or [f"x{at}" for at in range(own.stop)]
            lines.writerow(
                [*(["key"] if chunk.key is not None else map(tables.inert, names)), "prediction"]
            )
        for row, prediction in zip(answers.rows, answers.as_json(), strict=True):
            shown = (
                json_text.parse(prediction) if prediction.startswith(b'"') else prediction.decode()
            )
            lines.writerow(map(tables.inert, [*sheet.lines[row].cells[own], shown]))
        self.file.write(text.getvalue().encode())
