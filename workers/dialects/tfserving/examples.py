"""Classify and regress, which send a SavedModel a list of `tf.Example`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workers.dialects import json_text
from workers.dialects.base import Decoded, Dialect, Part, Served, each_part
from workers.dialects.tfserving import bodies
from workers.dialects.tfserving.bodies import json_type, malformed
from workers.dialects.tfserving.grpc import model_spec
from workers.dialects.tfserving.protos import messages, parse
from workers.dialects.values import converter, is_base64
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature, SignatureDef
from workers.tensors import Array, Tensors, as_batch, of_objects

MAX_CONTEXT_BYTES = 256 << 20

_KINDS = {bool: "int64", int: "int64", float: "float", str: "bytes"}
_to_bytes = converter("bytes")


class ExamplesDialect(Dialect):
    """A part's wish is its count of examples."""

    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._served = served
        self._classifies = head.verb.lower().endswith("classify")
        if not signature.signature_defs:
            raise BadRequest("Only a SavedModel can classify or regress: use :predict")

    def _call(self, name: str, examples: list[bytes]) -> Decoded:
        method = bodies.method_called(name, self._signature)
        if method not in self._signature.methods:
            raise BadRequest(f"No signature was found with the name: {method[:200]}")
        self._check(self._signature.signature_defs[method])
        return (
            method,
            as_batch(self._signature, method, {"inputs": of_objects(examples)}),
            len(examples),
        )

    def _check(self, definition: SignatureDef) -> None:
        inputs, outputs = (
            [t.name for t in each] for each in (definition.inputs, definition.outputs)
        )
        what = "classification" if self._classifies else "regression"
        if len(inputs) != 1:
            raise BadRequest("Expected one input Tensor.")
        if self._classifies and len(outputs) > 2:
            raise BadRequest(f"Expected one or two output Tensors, found {len(outputs)}")
        if not self._classifies and len(outputs) > 1:
            raise BadRequest("Expected one output Tensor.")
        if inputs != ["inputs"]:
            raise BadRequest(f"No {what} inputs found in SignatureDef")
        if not {*outputs} & ({"classes", "scores"} if self._classifies else {"outputs"}):
            raise BadRequest(f"No {what} outputs found in SignatureDef")

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        read = _classes if self._classifies else _values
        return [
            self._write(read(own, part.wish), part.method)
            for part, own in each_part(outputs, parts)
        ]

    def _write(self, results: list[Any], method: str) -> bytes:
        raise NotImplementedError


class RestDialect(ExamplesDialect):
    def decode(self, body: bytes) -> Decoded:
        request = bodies.read_object(body)
        name = bodies.signature_name_in(request)
        context = _example(request["context"]) if "context" in request else b""
        if "examples" not in request:
            raise malformed(
                request, "When method is classify, key 'examples' is expected and was not found"
            )
        if type(examples := request["examples"]) is not list:
            raise malformed(request, "Expecting 'examples' value to be an list/array")
        if not examples:
            raise malformed(request, "'examples' value is an empty array")
        return self._call(name, _in_context(context, [_example(one) for one in examples]))

    def _write(self, results: list[Any], method: str) -> bytes:
        return json_text.write({"results": results}, bare_nan=True)


class GrpcDialect(ExamplesDialect):
    def decode(self, body: bytes) -> Decoded:
        request = parse(messages.ExamplesRequest, body)
        given = getattr(request.input, request.input.WhichOneof("kind") or "example_list")
        if not given.examples:
            raise BadRequest("Input is empty.")
        return self._call(
            request.model_spec.signature_name, _in_context(given.context, given.examples)
        )

    def _write(self, results: list[Any], method: str) -> bytes:
        spec = model_spec(self._served, method)
        if self._classifies:
            rows = [{"classes": [{"label": k, "score": v} for k, v in row]} for row in results]
            reply = messages.ClassificationResponse(
                model_spec=spec, result={"classifications": rows}
            )
        else:
            rows = [{"value": value} for value in results]
            reply = messages.RegressionResponse(model_spec=spec, result={"regressions": rows})
        return bytes(reply.SerializeToString())


def _in_context(context: bytes, examples: Sequence[bytes]) -> list[bytes]:
    """Two messages end to end are one, in which the second's features win."""
    if len(context) * len(examples) > MAX_CONTEXT_BYTES:
        raise BadRequest(
            f"The context, once for each example, is over {MAX_CONTEXT_BYTES >> 20} MB"
        )
    return [context + example for example in examples]


def _example(features: Any) -> bytes:
    """How a value is written decides its kind: `1` is an integer, and `1.0` a float."""
    if type(features) is not dict:
        raise BadRequest(f"Example must be JSON object but got JSON {json_type(features)}")
    example = messages.Example()
    for name, given in features.items():
        values = given if type(given) is list else [given]
        kinds = [_kind(name, value) for value in values]
        if len(set(kinds)) > 1:
            raise BadRequest(
                f"Unexpected element type in feature: {name[:200]} expecting type: {kinds[0]}"
            )
        if name.encode(errors="ignore").decode() != name:
            raise BadRequest("A feature's name is not valid Unicode")
        try:
            feature = example.features.feature[name]
            if kinds:
                convert = {"bytes": _to_bytes, "int64": int, "float": float}[kinds[0]]
                getattr(feature, f"{kinds[0]}_list").value.extend(map(convert, values))
        except ValueError:
            if kinds[:1] == ["int64"]:
                raise BadRequest(
                    f"Feature: {name[:200]} has uint64 element. Only int64 is supported."
                ) from None
            raise BadRequest("Unable to base64 decode") from None
    return bytes(example.SerializeToString())


def _kind(name: str, value: Any) -> str:
    if kind := "bytes" if is_base64(value) else _KINDS.get(type(value)):
        return kind
    raise BadRequest(
        f"Feature: {name[:200]} has element with unexpected JSON type: {json_type(value)}"
    )


def _values(outputs: Tensors, count: int) -> list[Any]:
    values = outputs["outputs"]
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise BadRequest(
            "Expected output Tensor shape to be either [batch_size] or [batch_size, 1] but got "
            + bodies.spell(values.shape)
        )
    if len(values) != count:
        raise BadRequest(
            f"Input batch size did not match output batch size: {count} vs. {len(values)}"
        )
    if values.dtype != np.float32:
        raise BadRequest(f"Expected output Tensor of DT_FLOAT.  Got: {values.dtype}")
    return list(values.reshape(-1))


def _classes(outputs: Tensors, count: int) -> list[Any]:
    given: Tensors = {name: outputs[name] for name in ("classes", "scores") if name in outputs}
    for name, array in given.items():
        _check_classes(name, array, count)
    if len({array.shape for array in given.values()}) > 1:
        raise BadRequest("Tensors class and score should match in dim_size(1).")
    shape = next(iter(given.values())).shape
    labels = given.get("classes", np.full(shape, b"", object)).tolist()
    scores = given.get("scores", np.zeros(shape))
    return [
        [[label.decode(errors="replace"), score] for label, score in zip(*row, strict=True)]
        for row in zip(labels, scores, strict=True)
    ]


def _check_classes(name: str, array: Array, count: int) -> None:
    if array.ndim != 2:
        raise BadRequest(
            f"Expected Tensor shape: [batch_size num_classes] but got {bodies.spell(array.shape)}"
        )
    dtype, wanted = (object, "DT_STRING") if name == "classes" else (np.float32, "DT_FLOAT")
    if array.dtype != dtype:
        raise BadRequest(f"Expected {name} Tensor of {wanted}. Got: {array.dtype}")
    if len(array) != count:
        raise BadRequest(f"Expected {name} output batch size of {count}. Got: {len(array)}")
