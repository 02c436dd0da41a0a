"""JSON Lines: an instance on each line."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from workers.batch import rows
from workers.batch.spec import Batch, Piece, Shaping
from workers.dialects import json_text
from workers.dialects.quick import is_plain_key
from workers.dialects.values import to_json_values
from workers.errors import BadRequest, some_fields
from workers.tensors import to_matrix

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 20
SHOWN_CHARACTERS = 10_000

_OTHER_FORMATS = {
    rb"\x1f\x8b|PK\x03\x04": "compressed",
    rb"PAR1": "Parquet",
    rb"(\xef\xbb\xbf)?\s*[\[{]\s*\n": "one indented JSON value",
}

_MARK = b"\xef\xbb\xbf"
_check = msgspec.json.Decoder(msgspec.Raw).decode
_fields_in = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

Writer = rows.Writer
Decode = Callable[[bytes], Any]


def cut(file: str, uri: str, piece_bytes: int, batch: Batch) -> Iterator[Piece]:
    with Path(file).open("rb") as content:
        for opening, what in _OTHER_FORMATS.items():
            if re.match(opening, content.peek(100)):
                raise BadRequest(f"{uri} is {what}, and not JSON Lines with an instance on each")
        start, line, lines = 0, 1, 0
        while block := content.read(min(piece_bytes, CHUNK_BYTES)):
            block += _rest_of_line(content, uri)
            lines += block.count(b"\n")
            if content.tell() - start >= piece_bytes or not content.peek(1):
                yield Piece(file, uri, start, content.tell(), line)
                start, line, lines = content.tell(), line + lines, 0


def _rest_of_line(content: Any, uri: str) -> bytes:
    if len(rest := content.readline(MAX_LINE_BYTES)) == MAX_LINE_BYTES:
        raise BadRequest(f"{uri} has a line of more than {MAX_LINE_BYTES >> 20} MB")
    return bytes(rest)


def read(piece: Piece, batch: Batch) -> Iterator[rows.Chunk]:
    with Path(piece.file).open("rb") as content:
        content.seek(piece.start)
        line, decode = piece.first_line, _decoder_of_numbers(batch)
        while block := content.read(min(CHUNK_BYTES, piece.stop - content.tell())):
            block += b"" if block.endswith(b"\n") else _rest_of_line(content, piece.uri)
            # Files that were joined end to end have a byte-order mark in the middle too.
            lines = block.removeprefix(_MARK).replace(b"\n" + _MARK, b"\n").split(b"\n")
            numbers = decode and block.isascii() and Numbers.of(lines, line, piece.uri, decode)
            yield numbers or Lines(lines, line, piece.uri, batch.shaping)
            line += len(lines) - 1


class Lines(rows.Chunk):
    def __init__(self, lines: list[bytes], first_line: int, uri: str, shaping: Shaping) -> None:
        self._first_line, self._uri = first_line, uri
        self._instances: list[bytes] = []
        self._labels: dict[int, bytes] = {}
        self.faults = {}
        take = self._echoed if shaping == Shaping() else partial(self._shaped, shaping)
        for row, line in enumerate(lines):
            if line := line.strip():
                try:
                    self._instances.append(take(row, line))
                except BadRequest as fault:
                    shown = json_text.write(line[:SHOWN_CHARACTERS].decode(errors="replace"))
                    self._labels.setdefault(row, rows.label("instance", shown))
                    self.faults[row] = 400, str(fault).replace("The body", "The line")
        self.sound = [row for row in self._labels if row not in self.faults]

    def _echoed(self, row: int, line: bytes) -> bytes:
        try:
            line.decode()
            _check(line)
        except (RecursionError, ValueError):  # Bare NaN is an instance, to be echoed strictly.
            self._labels[row] = rows.label("instance", _strictly(parsed := json_text.parse(line)))
            line = rows.to_json(parsed)  # It may have been UTF-16, which cannot join other lines.
        else:
            self._labels[row] = b'{"instance":' + line.replace(b"\r", b"")
        return line

    def _shaped(self, shaping: Shaping, row: int, line: bytes) -> bytes:
        """The values are passed on as they are written."""
        key = shaping.key_field
        try:
            line.decode()
            fields = _fields_in(line)
            label = bytes(fields[key]).replace(b"\r", b"") if key in fields else b""
        except (RecursionError, ValueError):
            self._echoed(row, line)
            if type(instance := json_text.parse(line)) is not dict:
                if shaping == Shaping("array") and type(instance) is list:
                    return line
                raise BadRequest(
                    "The line must be an object, for instanceConfig to choose its fields"
                ) from None
            fields = {
                name.encode(errors="replace").decode(): msgspec.Raw(rows.to_json(value))
                for name, value in instance.items()
            }
            label = _strictly(instance[key]) if key in instance else b""
        if key and label:
            self._labels[row] = b'{"key":' + label
        else:
            self._echoed(row, line)
        if absent := [
            name for name in (key, *shaping.included_fields) if name and name not in fields
        ]:
            raise BadRequest(f"The line has no {some_fields(absent)}")
        if shaping.included_fields:
            fields = {name: fields[name] for name in shaping.included_fields}
        else:
            for name in (key, *shaping.excluded_fields):
                fields.pop(name, None)
        return msgspec.json.encode(
            [*fields.values()] if shaping.instance_type == "array" else fields
        )

    def instances(self, start: int, stop: int) -> bytes:
        return b"[%s]" % b",".join(self._instances[start:stop])

    def labels(self, rows: Sequence[int]) -> list[bytes]:
        return [self._labels[row] for row in rows]

    def where(self, row: int) -> str:
        return f"{self._uri}, line {self._first_line + row}"


def _decoder_of_numbers(batch: Batch) -> Decode | None:
    """For lines that have a key and each of the model's numbers, by name, and nothing else."""
    signature, key = batch.signature, batch.shaping.key_field
    names = [key, *signature.names]
    if not (
        batch.shaping == Shaping(key_field=key)
        and signature.layout == "columns"
        and signature.named
        and signature.takes_only_numbers
        and len({*names}) == len(names)
        and all(map(is_plain_key, names))
        and key
    ):
        return None
    slots = {f"c{at}": name for at, name in enumerate(names)}
    kinds: Any = zip(slots, chain([msgspec.Raw], repeat(float | None)), strict=False)
    line = msgspec.defstruct("Line", kinds, rename=slots, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(line).decode


class Numbers(rows.Numbers):
    """The same as `Lines`, where every one is sound and the model takes only numbers."""

    def __init__(self, found: list[Any], first_line: int, uri: str) -> None:
        super().__init__(to_matrix([astuple(own)[1:] for own in found]))
        self._keys = [own.c0 for own in found]
        self._first_line, self._uri = first_line, uri

    @classmethod
    def of(cls, lines: list[bytes], first_line: int, uri: str, decode: Decode) -> "Numbers | None":
        try:
            return cls(list(map(decode, lines if lines[-1] else lines[:-1])), first_line, uri)
        except (RecursionError, ValueError):
            return None

    def labels(self, some: Sequence[int]) -> list[bytes]:
        return [b'{"key":' + bytes(self._keys[row]).replace(b"\r", b"") for row in some]

    def where(self, row: int) -> str:
        return f"{self._uri}, line {self._first_line + row}"


def _strictly(value: Any) -> bytes:
    try:
        return rows.to_json(to_json_values(value))
    except RecursionError:
        raise BadRequest("The line is nested too deeply") from None
