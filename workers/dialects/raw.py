"""Chooses the dialect of a call, by its verb and its media types."""

import re
from collections.abc import Sequence

from workers.dialects import npy, tables
from workers.dialects.base import Dialect
from workers.dialects.passthrough import InstancesDialect, WholeBodyDialect
from workers.dialects.vertex import VertexDialect
from workers.link import CallHead
from workers.signature import Signature
from workers.tensors import Rows, Tensors, take_rows

_CSV_TYPES = ("text/csv", "application/csv", "text/tab-separated-values")
_NPY_TYPES = ("application/x-npy", "application/npy")
_READERS = dict.fromkeys(_CSV_TYPES, tables.read) | dict.fromkeys(_NPY_TYPES, npy.read)
_WRITERS = dict.fromkeys(_CSV_TYPES[:2], tables.write) | dict.fromkeys(_NPY_TYPES, npy.write)
_TAKEN_FOR_JSON = ("", "application/json", "application/x-www-form-urlencoded")


def dialect_for(signature: Signature, head: CallHead) -> Dialect:
    content_type = _bare(head.content_type)
    accepted = _accepted(head.accept)
    if signature.layout == "body":
        if signature.independent_rows:
            return InstancesDialect()
        accept = next((kind for kind in accepted if "*" not in kind), "")
        return WholeBodyDialect(head.verb, content_type in _TAKEN_FOR_JSON, accept)
    accept = next((kind for kind in accepted if kind in (*_WRITERS, "application/json")), "")
    if content_type in _READERS or accept in _WRITERS:
        return FileDialect(signature, head.method, content_type, accept)
    return VertexDialect(signature, head.method)


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _accepted(header: str) -> list[str]:
    """The types of an Accept header, the most wanted first."""

    def weight(entry: str) -> float:
        found = re.search(r";\s*q=([01](\.\d*)?)", entry)
        return float(found[1]) if found else 1.0

    entries = sorted(header.split(","), key=weight, reverse=True)
    return [_bare(entry) for entry in entries if weight(entry) and _bare(entry)]


class FileDialect(VertexDialect):
    """A request or a reply in CSV or `.npy`. The other side may be Vertex's JSON."""

    def __init__(self, signature: Signature, method: str, content_type: str, accept: str) -> None:
        super().__init__(signature, method)
        self._read = _READERS.get(content_type)
        self._write = _WRITERS.get(accept)
        if self._write:
            self.media_type = accept.encode() + b"; charset=utf-8" * (accept in _CSV_TYPES)

    def decode(self, body: bytes) -> tuple[str, Rows | Tensors]:
        if self._read is None:
            return super().decode(body)
        return self._default_method, self._read(body, self._signature)

    def encode(self, outputs: Tensors, counts: Sequence[int]) -> list[bytes]:
        if self._write is None:
            return super().encode(outputs, counts)
        bodies, end = [], 0
        for count in counts:
            start, end = end, end + count
            bodies.append(self._write(take_rows(outputs, start, end)))
        return bodies
