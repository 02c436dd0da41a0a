"""The Open Inference Protocol, version 2, with its extension for binary tensors."""

from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from orjson import Fragment

from workers.dialects import arrays, codec, fitting, json_text
from workers.dialects.base import Decode, Decoded, Describing, Dialect, Part, Served, Typed
from workers.dialects.quick import matrix_of
from workers.dialects.values import BadValue
from workers.dialects.vertex import check_method
from workers.errors import BadRequest, some_fields
from workers.link import CallHead
from workers.signature import Signature, Tensor
from workers.tensors import WHOLE, Array, Rows, Tensors, take_rows

_FLOATS = {"FP32": "f", "FP64": "d"}
_DTYPES = {wire.open_inference: dtype for dtype, wire in codec.WIRE_TYPES.items()}
_BINARY = b"application/octet-stream\nInference-Header-Content-Length: %d"


class Parameters(msgspec.Struct, frozen=True, gc=False):
    binary_data_size: int | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    method: str = ""
    classification: int = 0
    shared_memory_region: str = ""

    def __post_init__(self) -> None:
        if self.classification or self.shared_memory_region:
            raise ValueError("Roost has no extension for classification or shared memory")


class Input(msgspec.Struct, gc=False):
    name: str
    shape: list[int]
    datatype: str
    data: Any = None
    parameters: Parameters | None = None


class Output(msgspec.Struct, gc=False):
    name: str
    parameters: Parameters | None = None


class Request(msgspec.Struct, gc=False):
    inputs: list[Input]
    id: str | None = None
    outputs: list[Output] | None = None
    parameters: Parameters | None = None


class Wish(NamedTuple):
    id: str | None
    outputs: list[Output] | None
    binary: bool


_decode = msgspec.json.Decoder(Request).decode


class InferDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._method = check_method(head.method or signature.default_method, signature)
        self._origin = {"model_name": served.name, "model_version": served.version}
        self._matrix = matrix_of(signature.for_method(self._method))
        self._one_row = [1, self._matrix.width] if self._matrix else None

    def decoder(self, head: CallHead) -> Decode:
        if not head.json_bytes:
            return self.decode
        if not (head.json_bytes.isascii() and head.json_bytes.isdecimal()):
            raise BadRequest("Inference-Header-Content-Length must be a whole number")
        return partial(self.decode, json_bytes=int(head.json_bytes))

    def decode(self, body: bytes, json_bytes: int | None = None) -> Decoded:
        request = _read(body if json_bytes is None else body[:json_bytes])
        method, wish = self._method, None
        if request.id or request.outputs or request.parameters:
            method, wish = self._wishes(request)
        inputs = request.inputs
        if len(inputs) == 1 and inputs[0].shape == self._one_row and method == self._method:
            # The commonest request stays a list, and is stacked with others at little cost.
            try:
                row = array(_FLOATS[inputs[0].datatype], inputs[0].data)
                if len(row) == inputs[0].shape[1] and json_bytes is None:
                    return method, [row], wish
            except (KeyError, OverflowError, TypeError):
                pass
        if (json_bytes or 0) > len(body):
            raise BadRequest("Inference-Header-Content-Length is more than the body's length")
        binary = memoryview(body)[len(body) if json_bytes is None else json_bytes :]
        return *fitting.fit(_arrays(inputs, binary), self._signature, method), wish

    def stack(self, rows: Rows) -> Tensors:
        assert self._matrix is not None
        return {self._matrix.name: np.array(rows, self._matrix.dtype)}

    def _wishes(self, request: Request) -> tuple[str, Wish]:
        """An estimator's output is named after its method, so asking for one picks the other."""
        signature, parameters = self._signature, request.parameters or Parameters()
        first = request.outputs[0].name if request.outputs else ""
        named = first if first in signature.methods and not signature.signature_defs else ""
        method = check_method(parameters.method or named or self._method, signature)
        return method, Wish(request.id, request.outputs, parameters.binary_data_output)

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        method = parts[0].method
        tensors = fitting.to_arrays(outputs, self._signature, method)
        whole, bodies, end = parts[0].rows == WHOLE, [], 0
        write_plain = None if whole else self._plain_writer(tensors)
        for part in parts:
            start, end = end, end + part.rows
            if write_plain and part.wish is None:
                bodies.append(write_plain(start, end))
            else:
                own = tensors if whole else take_rows(tensors, start, end)
                bodies.append(self._write(own, part.wish or Wish(None, None, False)))
        return bodies

    def _plain_writer(self, tensors: Tensors) -> Callable[[int, int], bytes] | None:
        """For one output of numbers, all of a reply but its rows is the same for a whole batch."""
        (name, tensor), *others = tensors.items()
        if others or tensor.dtype == object:
            return None
        template = _template(*self._origin.values(), name, tensor.dtype, tensor.shape[1:])
        flat, size, write = tensor.reshape(-1), tensor.size // len(tensor), json_text.write
        return lambda start, end: template % (end - start, write(flat[start * size : end * size]))

    def _write(self, tensors: Tensors, wish: Wish) -> bytes:
        described, pieces = [], []
        for output in wish.outputs or map(Output, tensors):
            if (tensor := tensors.get(output.name)) is None:
                raise BadRequest(
                    f"The model has no output {output.name[:80]!r}, only {some_fields([*tensors])}"
                )
            entry = _entry(output.name, tensor.dtype, tensor.shape)
            asked = output.parameters.binary_data if output.parameters else None
            if wish.binary if asked is None else asked:
                pieces.append(codec.to_bytes(tensor))
                entry["parameters"] = {"binary_data_size": len(pieces[-1])}
            else:
                entry["data"] = _data(output.name, tensor.reshape(-1))
            described.append(entry)
        text = json_text.write(
            self._origin | ({"id": wish.id} if wish.id else {}) | {"outputs": described}
        )
        return Typed.of(b"".join([text, *pieces]), _BINARY % len(text)) if pieces else text


def _entry(name: str, dtype: str | np.dtype[Any], shape: Sequence[int]) -> dict[str, Any]:
    return {"name": name, "datatype": codec.wire_type(dtype).open_inference, "shape": shape}


@lru_cache(maxsize=64)
def _template(
    model: str, version: str, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]
) -> bytes:
    entry = _entry(name, dtype, [Fragment(b"\0d"), *shape]) | {"data": Fragment(b"\0s")}  # type: ignore[list-item]
    text = json_text.write({"model_name": model, "model_version": version, "outputs": [entry]})
    return text.replace(b"%", b"%%").replace(b"\0", b"%")


def _data(name: str, flat: Array) -> Any:
    try:
        return [string.decode() for string in flat] if flat.dtype == object else flat
    except UnicodeDecodeError:
        raise BadRequest(f"The output {name!r} is not UTF-8: ask for it as binary data") from None


def _read(text: bytes) -> Request:
    try:
        if (parsed := arrays.parse(text)) is not None:
            for entry in parsed["inputs"]:
                entry["shape"] = np.asarray(entry["shape"]).tolist()
            return msgspec.convert(parsed, Request)
    except (LookupError, TypeError, ValueError):
        pass
    try:
        try:
            return _decode(text)
        except msgspec.ValidationError:
            raise
        except (RecursionError, ValueError):  # Bare NaN, perhaps.
            return msgspec.convert(json_text.parse(text), Request)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The body is not an inference request: {str(error)[:300]}") from None


def _arrays(inputs: Sequence[Input], binary: memoryview) -> Tensors:
    found = {}
    for entry in inputs:
        name, size = entry.name, entry.parameters.binary_data_size if entry.parameters else None
        if name in found:
            raise BadRequest(f"There are two inputs named {name[:80]!r}")
        if (dtype := _DTYPES.get(entry.datatype)) is None:
            raise BadRequest(f"The datatype of {name[:80]!r} must be one of {', '.join(_DTYPES)}")
        if size is not None:
            if not 0 <= size <= len(binary):
                raise BadRequest(
                    f"The body has {len(binary):,} bytes left, and {name[:80]!r} has {size:,}"
                )
            values, binary = codec.from_bytes(binary[:size], dtype, name), binary[size:]
        elif entry.data is None:
            raise BadRequest(f"{name[:80]!r} has neither data nor binary_data_size")
        else:
            try:
                values = codec.from_json(entry.data, "string" if dtype == "bytes" else dtype)
            except BadValue as bad:
                where = "".join(f"[{index}]" for index in bad.path[1:])
                raise BadRequest(f"{name[:80]!r}: data{where}: {bad.problem}") from None
            if values.ndim > 1 and list(values.shape) != entry.shape:
                raise BadRequest(
                    f"The data of {name[:80]!r} is nested as {list(values.shape)}, unlike its shape"
                )
        found[name] = codec.reshape(values, entry.shape, name)
    if len(binary):
        raise BadRequest(f"The body has {len(binary):,} bytes that belong to no input")
    return found


class MetadataDialect(Describing):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        method = check_method(head.method or signature.default_method, signature)
        definition = fitting.describe(signature, method)
        inputs, outputs = (
            list(map(_describe, each)) for each in (definition.inputs, definition.outputs)
        )
        described: dict[str, Any] = {"name": served.name, "platform": signature.interface}
        if head.verb == "oip.config":  # Triton's spelling of the same.
            inputs, outputs = (list(map(_as_config, each)) for each in (inputs, outputs))
            described |= {"max_batch_size": 0, "input": inputs, "output": outputs}
        else:
            described |= {"inputs": inputs, "outputs": outputs}
        self.answer = json_text.write(described)


def _describe(tensor: Tensor) -> dict[str, Any]:
    shape = [
        -1 if size is None else size
        for size in (None,) * (tensor.shape is None) + (tensor.shape or ())
    ]
    return _entry(tensor.name, tensor.dtype, shape)


def _as_config(entry: dict[str, Any]) -> dict[str, Any]:
    kind = entry["datatype"].replace("BYTES", "STRING")
    return {"name": entry["name"], "data_type": f"TYPE_{kind}", "dims": entry["shape"]}
