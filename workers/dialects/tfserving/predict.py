"""`:predict`, in row form and in columnar form, for every runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workers.dialects import codec, fitting, json_text
from workers.dialects.base import Decoded, Dialect, Part, Served, each_part
from workers.dialects.instances import check_instances
from workers.dialects.quick import QuickReader
from workers.dialects.tfserving import bodies, faults
from workers.dialects.tfserving.bodies import malformed
from workers.dialects.tfserving.faults import is_object
from workers.dialects.values import BadValue
from workers.dialects.vertex import for_json, to_predictions
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import DEFAULT_SIGNATURE, Signature
from workers.tensors import WHOLE, Rows, Tensors, as_batch

COLUMNAR = "columnar"
"""The wish of a request that has `inputs`."""


class _Unfit(Exception):
    """A SavedModel's inputs are wrong in a way that `faults` can name."""


class PredictDialect(Dialect):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        self._signature = signature
        self._head = head
        self._is_saved_model = bool(signature.signature_defs)
        self._bare_nan = head.verb == "tfserving.predict"
        self._method = self._method_called("")
        self._names = (
            ("", DEFAULT_SIGNATURE)
            if self._method_called(DEFAULT_SIGNATURE) == self._method
            else ("",)
        )
        self._quick = QuickReader(
            signature.for_method(self._method),
            ["instances", "inputs"],
            [("signature_name", str, "")],
            strict=self._is_saved_model,
        )
        self._without_json = {
            method: output.dtype
            for method, definition in signature.signature_defs.items()
            for output in definition.outputs
            if output.dtype in faults.WITHOUT_JSON
        }
        self._is_known = self._method in signature.methods and signature.layout != "body"

    def _method_called(self, name: str) -> str:
        return bodies.method_called(name, self._signature, self._head.method)

    def decode(self, body: bytes) -> Decoded:
        request = self._quick.read(body)
        if type(request) is dict:
            try:
                return self._decode_request(request)
            except _Unfit:
                pass  # Its arrays no longer show how each number was written.
        elif request is not None and (method := self._quick_method(request.signature_name)):
            if request.inputs is None and request.instances:
                return method, request.instances
            if request.instances is None and request.inputs and type(request.inputs[0]) is tuple:
                return method, request.inputs, COLUMNAR
        request = bodies.read_object(body)
        try:
            return self._decode_request(request)
        except _Unfit:
            self._say_why(request)
            raise BadRequest("The inputs do not make tensors") from None

    def _quick_method(self, name: str) -> str:
        if name in self._names:
            return self._method if self._is_known else ""
        shares_inputs = name == self._method or not self._is_saved_model
        return name if shares_inputs and name in self._signature.methods else ""

    def stack(self, rows: Rows) -> Tensors:
        return self._quick.stack(rows)

    def _decode_request(self, request: dict[str, Any]) -> Decoded:
        signature, method = self._signature, self._method_called(bodies.signature_name_in(request))
        if method not in signature.methods:
            raise BadRequest(f'Serving signature name: "{method[:200]}" not found in signature def')
        if self._is_saved_model and not signature.signature_defs[method].inputs:
            raise BadRequest(f"Failed to get input map for signature: {method}")
        if "instances" in request:
            if "inputs" in request:
                problem = "expecting only one of 'inputs' or 'instances' keys to exist"
                raise malformed(request, f"Not formatted correctly {problem}")
            if type(instances := request["instances"]) not in (list, np.ndarray):
                raise malformed(request, "Expecting 'instances' to be an list/array")
            if not len(instances):
                raise malformed(request, "No values in 'instances' array")
        elif "inputs" not in request:
            raise BadRequest("Missing 'inputs' or 'instances' key")
        wish = None if "instances" in request else COLUMNAR
        if not self._is_saved_model:
            instances = (
                request["instances"]
                if wish is None
                else _as_instances(request["inputs"], signature)
            )
            rest = {key: value for key, value in request.items() if key == "parameters"}
            return *fitting.from_instances(instances, signature, method, rest), wish

        dtypes = {each.name: each.dtype for each in signature.signature_defs[method].inputs}
        values = (
            _columns(request["inputs"], dtypes) if wish else _rows(request["instances"], dtypes)
        )
        if {*dtypes.values()} & {*faults.WITHOUT_JSON}:
            raise _Unfit
        try:
            arrays = {name: codec.from_json(values[name], dtypes[name], True) for name in dtypes}
        except BadValue:
            raise _Unfit from None
        return method, as_batch(signature, method, arrays), wish

    def _say_why(self, request: dict[str, Any]) -> None:
        method = self._method_called(bodies.signature_name_in(request))
        dtypes = {each.name: each.dtype for each in self._signature.signature_defs[method].inputs}
        if "instances" in request:
            faults.check_rows(request["instances"], dtypes)
            return
        for name, value in _columns(request["inputs"], dtypes).items():
            faults.check_tensor(value, dtypes[name])

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> list[bytes]:
        whole = parts[0].rows == WHOLE
        if self._is_saved_model:
            if parts[0].method in self._without_json:
                kind = faults.type_name(self._without_json[parts[0].method])
                raise BadRequest(f"Failed to write JSON value for tensor type: {kind}")
            if whole and parts[0].wish is None:
                _check_rows(outputs)
        write, bare_nan, wishes = json_text.write, self._bare_nan, {part.wish for part in parts}
        if wishes == {None} or (wishes == {COLUMNAR} and len(outputs) == 1 and not whole):
            key, counts = b"outputs" if parts[0].wish else b"predictions", [p.rows for p in parts]
            return json_text.write_each(key, to_predictions(outputs), counts, bare_nan)
        replies = []
        for part, own in each_part(for_json(outputs), parts):
            if part.wish is None:
                replies.append(write({"predictions": to_predictions(own)}, bare_nan))
            else:
                sole = next(iter(own.values()))
                replies.append(write({"outputs": own if len(own) > 1 else sole}, bare_nan))
        return replies


def _rows(instances: Any, dtypes: Mapping[str, str]) -> dict[str, Any]:
    """Each input's values, with the rows along the first axis."""
    check_instances(instances)
    if not is_object(instances[0]):
        if len(dtypes) > 1:
            raise _Unfit
        return dict.fromkeys(dtypes, instances)
    if not all(type(one) is dict and one.keys() == dtypes.keys() for one in instances):
        raise _Unfit
    return {name: [instance[name] for instance in instances] for name in dtypes}


def _columns(inputs: Any, names: Mapping[str, object]) -> dict[str, Any]:
    if not is_object(inputs):
        if len(names) > 1:
            raise BadRequest(
                "inputs is a plain value/list, but expecting an object as multiple input tensors "
                "required as per tensorinfo_map"
            )
        return dict.fromkeys(names, inputs)
    if missing := [name for name in names if name not in inputs]:
        raise BadRequest(f"Missing named input: {missing[0]} in 'inputs' object.")
    return {name: inputs[name] for name in names}


def _as_instances(inputs: Any, signature: Signature) -> Any:
    """For a model that has only rows. Columns with no names may come as one input."""
    if not is_object(inputs):
        return inputs
    if signature.layout == "columns" and not signature.named and fitting.MATRIX in inputs:
        return inputs[fitting.MATRIX]
    used = {field.name: None for field in signature.inputs if not field.unused}
    columns = inputs if signature.layout == "body" else _columns(inputs, used)
    sizes = {len(one) if type(one) in (list, np.ndarray) else None for one in columns.values()}
    if len(sizes) != 1 or None in sizes:
        raise BadRequest("Each of 'inputs' must be a list with one entry for each row")
    if len(columns) == len(signature.inputs) == 1 and signature.layout == "tensors":
        return next(iter(columns.values()))
    listed = (one if type(one) is list else one.tolist() for one in columns.values())
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*listed, strict=True)]
    return (
        rows if signature.named else [[row.get(f.name) for f in signature.inputs] for row in rows]
    )


def _check_rows(outputs: Tensors) -> None:
    first = None
    for name, array in outputs.items():
        if not array.ndim:
            raise BadRequest(f"Tensor name: {name} has no shape information")
        if len(array) != (first := len(array) if first is None else first):
            raise BadRequest(
                f"Tensor name: {name} has inconsistent batch size: {len(array)} expecting: {first}"
            )
