"""Raw predictions whose request or reply is a file: CSV or `.npy`."""

from collections.abc import Sequence

from workers.dialects import npy, tables
from workers.dialects.arrays import LONG_BYTES
from workers.dialects.base import Decoded, Part, each_part
from workers.dialects.quick import matrix_of
from workers.dialects.vertex import VertexDialect, for_json
from workers.signature import Signature
from workers.tensors import Rows, Tensors, as_batch, count_rows

_CSV_TYPES = ("text/csv", "application/csv")
_NPY_TYPES = ("application/x-npy", "application/npy")

READERS = {
    **dict.fromkeys([*_CSV_TYPES, "text/tab-separated-values"], tables.read),
    **dict.fromkeys(_NPY_TYPES, npy.read),
}
WRITERS = dict.fromkeys(_CSV_TYPES, tables.write) | dict.fromkeys(_NPY_TYPES, npy.write)


class FileDialect(VertexDialect):
    """The side that is not a file, if there is one, is Vertex's JSON."""

    def __init__(self, signature: Signature, method: str, content_type: str, accept: str) -> None:
        super().__init__(signature, method)
        self._read = READERS.get(content_type)
        self._write = WRITERS.get(accept)
        self._may_respell = (
            content_type in _CSV_TYPES
            and matrix_of(self._signature) is not None
            and not tables.has_numeric_names(self._signature)
        )
        if self._write:
            charset = "; charset=utf-8" if accept in _CSV_TYPES else ""
            self.media_type = (accept + charset).encode()

    def decode(self, body: bytes) -> Decoded:
        if self._read is None:
            return super().decode(body)
        if self._may_respell and len(body) < LONG_BYTES and (rows := self._as_json(body)):
            return self._default_method, rows
        method, inputs = self._default_method, self._read(body, self._signature)
        return method, as_batch(self._signature, method, inputs, count_rows(inputs))

    def _as_json(self, body: bytes) -> Rows | None:
        """A few lines of bare numbers lack only brackets to be what the quick reader takes."""
        lines = body.replace(b"\r\n", b"\n").rstrip(b"\n")
        if lines.translate(None, b"0123456789+-.eE,\n"):
            return None
        request = self._quick.read(b'{"instances":[[%s]]}' % lines.replace(b"\n", b"],["))
        return getattr(request, "instances", None)

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        if self._write is None:
            return super().encode(outputs, parts)
        return [self._write(own) for _, own in each_part(for_json(outputs), parts)]
