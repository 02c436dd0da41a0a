"""`infer`, for every runtime."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from workers.dialects import arrays, fitting
from workers.dialects.base import Decode, Decoded, Dialect, Part, Served
from workers.dialects.open_inference import requests
from workers.dialects.open_inference.replies import Wish, Writer
from workers.dialects.open_inference.requests import Input, Parameters
from workers.dialects.quick import matrix_of
from workers.dialects.vertex import check_method
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature
from workers.tensors import WHOLE, Rows, Tensors

_NO_WISH = Wish()
_NOTHING = memoryview(b"")


class InferDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._method = check_method(head.method or signature.default_method, signature)
        self._served = served
        self._matrix = matrix_of(signature.for_method(self._method))
        self._row_shape = [self._matrix.width] if self._matrix else None
        self._recall = lru_cache(maxsize=256)(self._understand)

    def decoder(self, head: CallHead) -> Decode:
        if not head.json_bytes:
            return self.decode
        if not (head.json_bytes.isascii() and head.json_bytes.isdecimal()):
            raise BadRequest("Inference-Header-Content-Length must be a whole number")
        return partial(self.decode, json_bytes=int(head.json_bytes))

    def decode(self, body: bytes, json_bytes: int | None = None) -> Decoded:
        if json_bytes is None:
            inputs, method, wish = self._understand(body)
            binary = _NOTHING
        elif json_bytes > len(body):
            raise BadRequest("Inference-Header-Content-Length is more than the body's length")
        else:  # With its data apart, a client's JSON is much the same from one call to the next.
            understand = self._recall if json_bytes < arrays.LONG_BYTES else self._understand
            inputs, method, wish = understand(body[:json_bytes])
            binary = memoryview(body)[json_bytes:]
        shape = inputs[0].shape if len(inputs) == 1 and method == self._method else []
        if shape[1:] == self._row_shape and (floats := requests.as_floats(inputs[0], binary)):
            # One row stays a list, to be stacked with others' at little cost.
            return method, [floats] if shape[0] == 1 else self.stack([floats]), wish
        return *fitting.fit(requests.to_arrays(inputs, binary), self._signature, method), wish

    def _understand(self, text: bytes) -> tuple[list[Input], str, Wish]:
        request = requests.read(text)
        if not (request.id or request.outputs or request.parameters):
            return request.inputs, self._method, _NO_WISH
        signature, parameters = self._signature, request.parameters or Parameters()
        binary = parameters.binary_data_output
        outputs = tuple((each.name, each.is_binary(binary)) for each in request.outputs or ())
        # An estimator's output is named after its method, so asking for one picks the other.
        first = outputs[0][0] if outputs and not signature.signature_defs else ""
        method = parameters.method or (first if first in signature.methods else self._method)
        return request.inputs, check_method(method, signature), Wish(request.id, outputs, binary)

    def stack(self, rows: Rows) -> Tensors:
        assert self._matrix is not None
        codes = {row.typecode for row in rows}
        flat = (
            np.frombuffer(b"".join(rows), codes.pop()) if len(codes) == 1 else np.array(rows, "d")
        )
        return {
            self._matrix.name: flat.reshape(-1, self._matrix.width).astype(
                self._matrix.dtype, copy=False
            )
        }

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        tensors = fitting.to_arrays(outputs, self._signature, parts[0].method)
        whole, bodies, end, last = parts[0].rows == WHOLE, [], 0, None
        for part in parts:
            start, end, wish = end, end + part.rows, part.wish
            if last is None or (wish is not last and wish[1:] != last[1:]):
                writer, last = Writer(self._served, tensors, wish, whole), wish
            bodies.append(
                writer.write(0, 1, wish.id) if whole else writer.write(start, end, wish.id)
            )
        return bodies
