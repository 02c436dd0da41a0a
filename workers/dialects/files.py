"""Raw predictions whose request or reply is a file: CSV or `.npy`."""

from collections.abc import Sequence

from workers.dialects import npy, tables
from workers.dialects.base import Decoded, Part, each_part
from workers.dialects.vertex import VertexDialect, for_json
from workers.signature import Signature
from workers.tensors import Tensors, as_batch, count_rows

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
        if self._write:
            charset = "; charset=utf-8" if accept in _CSV_TYPES else ""
            self.media_type = (accept + charset).encode()

    def decode(self, body: bytes) -> Decoded:
        if self._read is None:
            return super().decode(body)
        method, inputs = self._default_method, self._read(body, self._signature)
        return method, as_batch(self._signature, method, inputs, count_rows(inputs))

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        if self._write is None:
            return super().encode(outputs, parts)
        return [self._write(own) for _, own in each_part(for_json(outputs), parts)]
