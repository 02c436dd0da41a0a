"""Writing the reply to a request to infer."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from orjson import Fragment

from workers.dialects import codec, json_text
from workers.dialects.base import Served, Typed
from workers.errors import BadRequest, some_fields
from workers.tensors import Array, Tensors, of_objects

_BINARY = b"application/octet-stream\nInference-Header-Content-Length: %d"


class Wish(NamedTuple):
    id: str | None = None
    outputs: tuple[tuple[str, bool], ...] = ()
    """Each name, and whether to give it as bytes. Empty for all of them."""
    binary: bool = False


class Writer:
    """Writes the replies that ask for the same outputs of a batch. They differ in little else."""

    def __init__(self, served: Served, tensors: Tensors, wish: Wish, whole: bool) -> None:
        self._whole = whole
        self._outputs = []
        kinds = []
        for name, binary in wish.outputs or [(name, wish.binary) for name in tensors]:
            if (tensor := tensors.get(name)) is None:
                raise BadRequest(
                    f"The model has no output {name[:80]!r}, only {some_fields([*tensors])}"
                )
            flat = tensor.reshape(-1)
            flat = _as_text(name, flat) if flat.dtype.hasobject and not binary else flat
            self._outputs.append((flat, flat.size if whole else flat.size // len(tensor), binary))
            kinds.append(
                (name, tensor.dtype, tensor.shape if whole else (-1, *tensor.shape[1:]), binary)
            )
        self._template = _template(served, tuple(kinds))

    def write(self, start: int, end: int, request_id: str | None) -> bytes:
        values: list[Any] = [b'"id":%s,' % json_text.write(request_id) if request_id else b""]
        pieces = []
        for flat, size, binary in self._outputs:
            own = flat[start * size : end * size]
            if not self._whole:
                values.append(end - start)
            if binary:
                pieces.append(codec.to_bytes(own))
            values.append(len(pieces[-1]) if binary else json_text.write(own))
        text = self._template % tuple(values)
        return Typed.of(b"".join([text, *pieces]), _BINARY % len(text)) if pieces else text


@lru_cache(maxsize=64)
def _template(
    served: Served, kinds: tuple[tuple[str, np.dtype[Any], tuple[int, ...], bool], ...]
) -> bytes:
    """With places for the id, and for each output's count of rows and its data or their size."""
    number, text = Fragment(b"\0d"), Fragment(b"\0s")
    outputs = [
        describe(name, dtype, [number if size < 0 else size for size in shape])
        | ({"parameters": {"binary_data_size": number}} if binary else {"data": text})
        for name, dtype, shape, binary in kinds
    ]
    reply = json_text.write(
        {"model_name": served.name, "model_version": served.version, "outputs": outputs}
    )
    return b"{%s" + reply[1:].replace(b"%", b"%%").replace(b"\0", b"%")


def describe(name: str, dtype: str | np.dtype[Any], shape: Sequence[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": codec.wire_type(dtype).open_inference, "shape": shape}


def _as_text(name: str, flat: Array) -> Array:
    try:
        return of_objects([string.decode() for string in flat])
    except UnicodeDecodeError:
        raise BadRequest(f"The output {name!r} is not UTF-8: ask for it as binary data") from None
