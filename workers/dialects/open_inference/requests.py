"""Reading a request to infer."""

import sys
from array import array
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from workers.dialects import arrays, codec, json_text
from workers.dialects.instances import MAX_INSTANCES
from workers.dialects.values import BadValue
from workers.errors import BadRequest
from workers.tensors import Tensors

_FLOATS = {"FP32": "f", "FP64": "d"}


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

    def is_binary(self, by_default: bool) -> bool:
        asked = self.parameters.binary_data if self.parameters else None
        return by_default if asked is None else asked


class Request(msgspec.Struct, gc=False):
    inputs: list[Input]
    id: str | None = None
    outputs: list[Output] | None = None
    parameters: Parameters | None = None

    def __post_init__(self) -> None:
        if self.id:
            self.id.encode()  # The reply repeats it, so it cannot hold half of a character.


_decode = msgspec.json.Decoder(Request).decode


def as_floats(entry: Input, binary: memoryview) -> Any:
    """The values of a small matrix. None unless they are sound, and floats."""
    size = entry.parameters and entry.parameters.binary_data_size
    try:
        if size is None and type(entry.data) is list and not binary:
            row = array(_FLOATS[entry.datatype], entry.data)
        elif size == len(binary) < arrays.LONG_BYTES and sys.byteorder == "little":
            row = array(_FLOATS[entry.datatype], bytes(binary))
        else:
            return None
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
    return row if len(row) == entry.shape[0] * entry.shape[1] <= MAX_INSTANCES else None


def read(text: bytes) -> Request:
    try:
        if (parsed := arrays.parse(text)) is not None:
            for entry in parsed["inputs"]:
                if type(entry["shape"]) is np.ndarray:
                    entry["shape"] = entry["shape"].tolist()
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
    except (UnicodeError, msgspec.ValidationError) as error:
        raise BadRequest(f"The body is not an inference request: {str(error)[:300]}") from None


def to_arrays(inputs: Sequence[Input], binary: memoryview) -> Tensors:
    found = {}
    for entry in inputs:
        name, size = entry.name, entry.parameters.binary_data_size if entry.parameters else None
        if name in found:
            raise BadRequest(f"There are two inputs named {name[:80]!r}")
        if (dtype := codec.BY_OPEN_INFERENCE.get(entry.datatype)) is None:
            known = ", ".join(codec.BY_OPEN_INFERENCE)
            raise BadRequest(f"The datatype of {name[:80]!r} must be one of {known}")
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
