"""gRPC's Predict and GetModelMetadata, for every runtime."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from google.protobuf import json_format

from workers.dialects import codec, fitting
from workers.dialects.base import Decoded, Describing, Dialect, Part, Served, each_part
from workers.dialects.tfserving.bodies import method_called
from workers.dialects.tfserving.metadata import signature_defs
from workers.dialects.tfserving.protos import messages, parse
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import DEFAULT_SIGNATURE, Signature
from workers.tensors import Array, Tensors, of_objects

MAX_FILLED_BYTES = 16 << 20
"""A short list of values stands for a whole tensor, which could otherwise be of any size."""

_NUMBERS = messages.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_name
_DTYPES = {_NUMBERS[wire.tensorflow].number: dtype for dtype, wire in codec.WIRE_TYPES.items()}


def model_spec(served: Served, signature_name: str = "") -> dict[str, Any]:
    version = {"value": int(served.version)}
    return {"name": served.name, "version": version, "signature_name": signature_name}


def to_array(name: str, tensor: Any, room_bytes: int) -> Array:
    if (dtype := _DTYPES.get(tensor.dtype)) is None:
        raise BadRequest(f"tensor parsing error: {name[:200]} has a type that is not served")
    codec.check_rank(len(tensor.tensor_shape.dim))
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if dtype != "bytes" and (content := tensor.tensor_content):
        return codec.reshape(codec.from_bytes(content, dtype, name), shape, name)
    values = list(getattr(tensor, codec.WIRE_TYPES[dtype].proto_field))
    if dtype == "bytes":
        flat = of_objects(values)
    elif dtype == "float16":  # Each is its bits.
        flat = np.array(values, np.int32).astype(np.uint16).view(np.float16)
    else:
        flat = np.array(
            values, np.int32 if dtype in ("int8", "int16", "uint8", "uint16") else dtype
        )
        if ((narrow := flat.astype(dtype, copy=False)) is not flat) and (narrow != flat).any():
            raise BadRequest(f"tensor parsing error: {name[:200]} has a value outside {dtype}")
        flat = narrow
    each_bytes = flat.itemsize + (len(flat[-1]) if dtype == "bytes" and len(flat) else 0)
    if len(flat) < (size := math.prod(shape)) <= room_bytes // each_bytes:  # The last repeats.
        last = flat[-1:] if len(flat) else np.full(1, b"" if dtype == "bytes" else 0, flat.dtype)
        flat = np.concatenate((flat, last.repeat(size - len(flat))))
    return codec.reshape(flat, shape, name)


def fill(tensor: Any, array: Array) -> None:
    """By lists of values, which is where TF Serving's clients look."""
    wire = codec.wire_type(array.dtype)
    tensor.dtype = _NUMBERS[wire.tensorflow].number
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    flat = array.reshape(-1)
    getattr(tensor, wire.proto_field).extend(
        (flat.view(np.uint16) if flat.dtype == np.float16 else flat).tolist()
    )


class PredictDialect(Dialect):
    """A part's wish is the name of its signature and its filter of outputs."""

    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._served = served

    def decode(self, body: bytes) -> Decoded:
        request, signature = parse(messages.PredictRequest, body), self._signature
        name = request.model_spec.signature_name
        if (method := method_called(name, signature)) not in signature.methods:
            raise BadRequest(f'Serving signature key "{method[:200]}" not found.')
        if definition := signature.signature_defs.get(method):
            _check_names(list(request.inputs), [each.name for each in definition.inputs])
        room_bytes = MAX_FILLED_BYTES // max(1, len(request.inputs))
        arrays = {key: to_array(key, tensor, room_bytes) for key, tensor in request.inputs.items()}
        wish = name or DEFAULT_SIGNATURE, list(request.output_filter)
        return *fitting.fit(arrays, signature, method), wish

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        arrays, replies = fitting.to_arrays(outputs, self._signature, parts[0].method), []
        for part, own in each_part(arrays, parts):
            signature_name, wanted = part.wish
            reply = messages.PredictResponse(model_spec=model_spec(self._served, signature_name))
            for name in wanted or own:
                if name not in own:
                    raise BadRequest(
                        f"output tensor alias not found in signature: {name[:200]} Outputs "
                        f"expected to be in the set {{{','.join(own)}}}."
                    )
                if name in reply.outputs:
                    raise BadRequest(f"duplicate output tensor alias: {name}")
                fill(reply.outputs[name], own[name])
            replies.append(reply.SerializeToString())
        return replies


def _check_names(given: list[str], wanted: list[str]) -> None:
    expected = f"Inputs expected to be in the set {{{','.join(wanted)}}}."
    if len(given) != len(wanted):
        raise BadRequest(
            f"input size does not match signature: {len(given)}!={len(wanted)}. {expected}"
        )
    if unknown := [name for name in given if name not in wanted]:
        raise BadRequest(
            f"input tensor alias not found in signature: {unknown[0][:200]}. {expected}"
        )


class MetadataDialect(Describing):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        found = messages.SignatureDefMap()
        json_format.ParseDict(signature_defs(signature), found, ignore_unknown_fields=True)
        packed = {
            "type_url": f"type.googleapis.com/{found.DESCRIPTOR.full_name}",
            "value": found.SerializeToString(),
        }
        reply = messages.GetModelMetadataResponse(
            model_spec=model_spec(served), metadata={"signature_def": packed}
        )
        self.answer = reply.SerializeToString()

    def decode(self, body: bytes) -> Decoded:
        if not (fields := parse(messages.GetModelMetadataRequest, body).metadata_field):
            raise BadRequest("GetModelMetadataRequest must specify at least one metadata_field")
        if unknown := [field for field in fields if field != "signature_def"]:
            raise BadRequest(f"Metadata field {unknown[0][:200]} is not supported")
        return super().decode(body)


def requests_in_log(record: bytes) -> Iterator[tuple[str, bytes]]:
    """The verb and body of each call in a `PredictionLog`."""
    log = parse(messages.PredictionLog, record)
    if (kind := log.WhichOneof("log_type")) is None:
        raise BadRequest("It is not a request to predict, classify or regress")
    body = getattr(log, kind).request
    if kind != "multi_inference_log":
        yield f"tfserving.grpc.{kind.removesuffix('_log').title()}", body
        return
    several = parse(messages.MultiInferenceRequest, body)
    for task in several.tasks:
        one = messages.ExamplesRequest(model_spec=task.model_spec, input=several.input)
        verb = "Classify" if task.method_name.endswith("classify") else "Regress"
        yield f"tfserving.grpc.{verb}", one.SerializeToString()
