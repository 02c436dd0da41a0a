"""CSV, read as `:rawPredict` reads it."""

import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace

from workers.batch import rows
from workers.batch.spec import Batch, Piece
from workers.dialects import json_text, tables
from workers.dialects.cells import decimal_marks, guess_dtype, telling
from workers.dialects.grids import Grid
from workers.dialects.quick import matrix_of
from workers.dialects.sheets import Line, Sheet, fold, lines_of, named_width, read_sheet
from workers.errors import BadRequest, some_fields
from workers.signature import Field, Signature
from workers.tensors import Array

CHUNK_BYTES = 1 << 20
MAX_RECORD_BYTES = 64 << 20


def cut(file: str, uri: str, piece_bytes: int, batch: Batch) -> Iterator[Piece]:
    try:
        yield from _cut(file, uri, piece_bytes, batch)
    except BadRequest as fault:
        raise BadRequest(f"{uri}: {fault}") from None


def _cut(file: str, uri: str, piece_bytes: int, batch: Batch) -> Iterator[Piece]:
    with Path(file).open("rb") as content:
        if not (opening := _opening(content)).strip() or not (sheet := _open(opening, batch)).lines:
            return
        Table(sheet._replace(lines=[]), uri, batch)  # To refuse a header that will not do.
        preamble = b"".join(opening.splitlines(keepends=True)[: sheet.header_line])
        piece = Piece(file, uri, len(preamble), Path(file).stat().st_size, sheet.header_line + 1)
        piece.elsewhere = _telling_rows(content, piece, sheet, batch.signature)
        for block, line in _numbered(content, piece, min(piece_bytes, CHUNK_BYTES), sheet):
            start = content.tell() - len(block)
            if start - piece.start >= piece_bytes:
                yield replace(piece, stop=start)
                piece = replace(piece, start=start, first_line=line)
        yield piece


def _opening(content: BinaryIO) -> bytes:
    return content.read(CHUNK_BYTES // 4) + content.readline(MAX_RECORD_BYTES)


def _telling_rows(
    content: BinaryIO, whole: Piece, sheet: Sheet, signature: Signature
) -> list[list[str]]:
    """Else each chunk would settle marks, dates and types alone. It refuses broken text too."""
    dtypes = {field.dtype for field in signature.inputs}
    dated = any(dtype.startswith("datetime") for dtype in dtypes)
    sign = b'"' if sheet.separator == "," else b","  # Of a comma in some cell.
    blocks = partial(_numbered, content, whole, CHUNK_BYTES, sheet)
    needed = dated or "any" in dtypes or signature.layout == "body"
    needed = needed or any(sign in block for block, _ in blocks())
    taken = sum(math.prod(filter(None, field.shape)) for field in signature.inputs)
    width = len(sheet.header or ()) or taken or len(sheet.lines[0].cells)  # That line may be bad.
    least = named_width(sheet.header) if sheet.header else width
    columns: list[list[str]] = [[] for _ in range(width)]
    for block, line in blocks():
        if needed or b'"' in block or not block.isascii():
            lines = lines_of(block, sheet.separator, line)
        if needed:
            rows = (cells for _, cells in lines if len(cells) >= least)
            for known, cells in zip(columns, zip(*rows, strict=False), strict=False):
                known[:] = telling([*known, *cells], dated)
    height = max(map(len, columns))
    return [[own[at % len(own)] if own else "" for own in columns] for at in range(height)]


def _numbered(
    content: BinaryIO, piece: Piece, size: int, sheet: Sheet
) -> Iterator[tuple[bytes, int]]:
    """Each block of a piece, with the number of its first line."""
    content.seek(piece.start)
    line = piece.first_line
    for block in _blocks(content, piece.stop, size, sheet.separator):
        yield block, line
        line += block.count(b"\n")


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
        elsewhere = [Line(0, cells) for cells in piece.elsewhere]
        sheet = _open(_opening(content), batch)._replace(elsewhere=elsewhere)
        blank = Table(sheet._replace(lines=[]), piece.uri, batch)
        for block, line in _numbered(content, piece, CHUNK_BYTES, sheet):
            if numbers := Numbers.of(block, line, blank):
                yield numbers
            else:
                lines = lines_of(block, sheet.separator, line)
                yield Table(sheet._replace(lines=lines), piece.uri, batch)


def _place(name: str, header: Sequence[str]) -> int | None:
    exact = [at for at, own in enumerate(header) if own == name]
    found = exact or [at for at, own in enumerate(header) if fold(own) == fold(name)]
    if name and len(found) > 1:
        raise BadRequest(f"The CSV's header repeats {some_fields([name])}")
    return found[0] if name and found else None


class Table(rows.Chunk):
    def __init__(self, sheet: Sheet, uri: str, batch: Batch) -> None:
        self.sheet, self.uri, self._batch = sheet, uri, batch
        header, shaping = sheet.header, batch.shaping
        self.key: int | None = None
        self._columns = None
        if shaping.key_field or shaping.included_fields or shaping.excluded_fields:
            wanted = [shaping.key_field, *shaping.included_fields]
            places = {n: _place(n, header or ()) for n in (*wanted, *shaping.excluded_fields)}
            if absent := [name for name in wanted if name and places[name] is None]:
                raise BadRequest(f"The CSV has no header with {some_fields(absent)}")
            self.key = places[shaping.key_field]
            included = [at for name in shaping.included_fields if (at := places[name]) is not None]
            kept = [at for at in range(len(header or ())) if at not in places.values()]
            self._columns = included or kept
            if not any((header or [""])[at] for at in self._columns):
                raise BadRequest("The CSV has no column but those that the job leaves out")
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
        tables.columns_of(sheet, named_width(sheet.header))
        chosen, elsewhere = (
            [
                Line(number, [cells[at] for at in columns if at < len(cells)])
                for number, cells in some
            ]
            for some in (lines, sheet.elsewhere)
        )
        header = [sheet.header[at] for at in columns]
        return sheet._replace(header=header, lines=chosen, elsewhere=elsewhere)

    def places_of_numbers(self, width: int) -> list[int] | None:
        """In lines of this width, the columns of a model that takes a row of plain numbers."""
        signature, sheet = self._batch.signature, self.sheet
        has_commas = any("," in cell for line in sheet.elsewhere for cell in line.cells)
        if has_commas or not (matrix := matrix_of(signature)) or matrix.width < 2:
            return None
        try:
            numbered = self._chosen([Line(0, list(map(str, range(width))))])
            return [int(place) for (place,) in tables.pick_columns(numbered, signature)]
        except (BadRequest, ValueError):
            return None

    def _convert(self, some: Sequence[int]) -> None:
        """The lines at fault are taken out, one at a time."""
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
        columns = tables.columns_of(sheet._replace(lines=[*sheet.elsewhere, *sheet.lines]), width)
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
        labels = [b'{"instance":' + json_text.write(instance) for instance in shown]
        others = self.other_columns
        return _with_others(
            labels,
            {name: ["".join(own[at : at + 1]) for own in cells] for name, at in others.items()},
        )

    @cached_property
    def other_columns(self) -> dict[str, int]:
        """The places of those that an instance leaves out, by names that are made unique."""
        signature, header = self._batch.signature, self.sheet.header
        dropped = [field.unused for field in signature.inputs]
        if header is None:
            return {signature.names[at]: at for at, unused in enumerate(dropped) if unused}
        names = header[: named_width(header)]
        numbered = self._chosen([Line(0, list(map(str, range(len(names)))))])
        taken = set(numbered.lines[0].cells)
        if signature.layout != "body":
            picked = zip_longest(tables.pick_columns(numbered, signature), dropped)
            taken = {place for (place,), unused in picked if not unused}
        others: dict[str, int] = {}
        for at, name in enumerate(names):
            while name in others:
                name += "_"
            if str(at) not in taken:
                others[name] = at
        return others

    def where(self, row: int) -> str:
        return f"{self.uri}, line {self.sheet.lines[row].number}"

    def shown(self, rows: Sequence[int]) -> list[list[str]]:
        """The key, or else the line's own cells."""
        sheet, key = self.sheet, self.key
        own = (
            slice(len(sheet.header or sheet.lines[0].cells)) if key is None else slice(key, key + 1)
        )
        return [sheet.lines[row].cells[own] for row in rows]


def _with_others(labels: list[bytes], others: dict[str, list[str]]) -> list[bytes]:
    """With no key, these cells may be all that tells a row from another."""
    if not others:
        return labels
    each = (dict(zip(others, cells, strict=True)) for cells in zip(*others.values(), strict=True))
    return [
        b'%s,"otherColumns":%s' % (label, json_text.write(own))
        for label, own in zip(labels, each, strict=True)
    ]


class Numbers(rows.Numbers):
    """The same as a `Table`, where every line is sound and the model takes only numbers."""

    def __init__(self, grid: Grid, matrix: Array, first_line: int, blank: Table) -> None:
        super().__init__(matrix)
        self.sheet, self.key = blank.sheet, blank.key
        self._grid, self._first_line, self._blank = grid, first_line, blank

    @classmethod
    def of(cls, block: bytes, first_line: int, blank: Table) -> "Numbers | None":
        """`blank` is the file's table with no lines."""
        grid = Grid.of(block, blank.sheet.separator) if block.isascii() else None
        places = blank.places_of_numbers(grid.width) if grid else None
        if grid and places and (matrix := grid.numbers(places)) is not None:
            return cls(grid, matrix, first_line, blank)
        return None

    def labels(self, some: Sequence[int]) -> list[bytes]:
        name = "instance" if self.key is None else "key"
        values = self.matrix[some] if self.key is None else self._grid.cells(some, self.key)
        opening = rows.label(name, b"")
        labels = [opening + each for each in rows.split(json_text.write(values))]
        others = self._blank.other_columns if self.key is None else {}
        return _with_others(labels, {own: self._grid.cells(some, at) for own, at in others.items()})

    def where(self, row: int) -> str:
        return f"{self._blank.uri}, line {self._first_line + row}"

    def shown(self, rows: Sequence[int]) -> list[Sequence[str]]:
        columns = range(self._grid.width) if self.key is None else [self.key]
        return list(zip(*(self._grid.cells(rows, column) for column in columns), strict=True))


class Writer(rows.Writer):
    """The key, or else the input's own cells, and then the prediction."""

    suffix = ".csv"

    def write(self, chunk: Table | Numbers, answers: rows.Answers) -> None:
        text, shown = io.StringIO(), chunk.shown(answers.rows)
        lines = csv.writer(text, lineterminator="\n")
        if not self.file.tell():
            names = chunk.sheet.header or [f"x{at}" for at in range(len(shown[0]))]
            own = map(tables.inert, names) if chunk.key is None else ["key"]
            lines.writerow([*own, "prediction"])
        predictions = [
            json_text.parse(each) if each.startswith(b'"') else each.decode()
            for each in answers.as_json()
        ]
        lines.writerows(
            map(tables.inert, [*cells, prediction])
            for cells, prediction in zip(shown, predictions, strict=True)
        )
        self.file.write(text.getvalue().encode())
