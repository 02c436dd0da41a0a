"""Named arrays to what any runtime takes, and its outputs back, for the dialects of tensors."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from workers.columns import Columns
from workers.dialects import json_text
from workers.dialects.instances import to_tensors
from workers.dialects.values import BadValue, to_array
from workers.errors import BadRequest, some_fields
from workers.signature import Field, Signature, SignatureDef, Tensor
from workers.tensors import NUMBERS, Array, Tensors, as_batch, of_objects

MATRIX = "input"
"""What metadata calls the one input of a model whose columns have no names."""


def describe(signature: Signature, method: str) -> SignatureDef:
    """Any method, as tensors with whole shapes."""
    if signature.signature_defs:
        return signature.signature_defs[method]

    def whole(field: Field, name: str = "") -> Tensor:
        return Tensor(name or field.name, field.dtype, (signature.batch_size, *field.shape))

    inputs = tuple(map(whole, signature.inputs))
    if signature.layout == "columns" and not signature.named:
        dtype = "any" if Columns(signature.inputs).objects else NUMBERS
        inputs = (Tensor(MATRIX, dtype, (None, len(inputs))),)
    outputs = tuple(
        whole(f, output_name(f.name, signature, method)) for f in signature.methods[method]
    )
    return SignatureDef(inputs, outputs, "tensorflow/serving/predict")


def output_name(name: str, signature: Signature, method: str) -> str:
    """An estimator's one output goes by the method that gave it."""
    if signature.layout == "body":
        return "predictions"
    unnamed = signature.layout == "columns" or signature.interface.startswith("sklearn.")
    return method if unnamed else name


def fit(arrays: Mapping[str, Array], signature: Signature, method: str) -> tuple[str, Tensors]:
    """One array may have any name if it is the model's only input, or holds all of its columns."""
    if not arrays and signature.for_method(method).inputs:
        raise BadRequest("The request has no inputs")
    if signature.signature_defs:
        return method, as_batch(signature, method, _for_definition(arrays, signature, method))
    if (
        not arrays
        or len(sizes := {array.shape[:1] for array in arrays.values()}) > 1
        or {(), (0,)} & sizes
    ):
        raise BadRequest("The inputs must all have the same first size, of one row or more")
    names = signature.names
    (name, first), *others = arrays.items()
    is_column = signature.layout == "columns" and name in names
    if not others and (not is_column or first.shape[1:] == (len(names),)):
        if signature.layout == "columns" and first.ndim == 1:
            first = first[:, None] if len(names) == 1 else first[None]
        return from_instances(_with_text(first), signature, method)

    one_each = signature.layout == "columns"
    columns = {k: v[:, 0] if one_each and v.shape[1:] == (1,) else v for k, v in arrays.items()}
    if columns.keys() == {*names}:
        if not one_each:
            each = (replace(signature, inputs=(field,)) for field in signature.inputs)
            parts = [to_tensors(_with_text(columns[one.inputs[0].name]), one) for one in each]
            return method, {name: array for part in parts for name, array in part.items()}
        if all(column.ndim == 1 and column.dtype != object for column in columns.values()) and not (
            Columns(signature.inputs).objects
        ):
            matrix = np.stack([columns[name] for name in names], axis=1, dtype=NUMBERS)
            return from_instances(matrix, signature, method)
    rows = zip(*(_with_text(column).tolist() for column in columns.values()), strict=True)
    return from_instances([dict(zip(columns, row, strict=True)) for row in rows], signature, method)


def from_instances(
    instances: Any, signature: Signature, method: str, rest: Mapping[str, Any] | None = None
) -> tuple[str, Tensors]:
    """A predictor's method is the `rest` of the body that it gets."""
    if signature.layout != "body":
        return method, to_tensors(instances, signature)
    listed = instances.tolist() if isinstance(instances, np.ndarray) else instances
    if type(listed) is not list or not listed:
        raise BadRequest("The inputs must hold at least one row")
    return json.dumps(rest or {}), {"instances": of_objects(listed)}


def _for_definition(arrays: Mapping[str, Array], signature: Signature, method: str) -> Tensors:
    wanted = {tensor.name: tensor.dtype for tensor in signature.signature_defs[method].inputs}
    if len(arrays) == len(wanted) == 1:
        arrays = dict(zip(wanted, arrays.values(), strict=True))
    if arrays.keys() != wanted.keys():
        raise BadRequest(f"The model takes {some_fields([*wanted])}, not {some_fields([*arrays])}")
    fitted = {}
    for name, dtype in wanted.items():
        try:
            flat = to_array(arrays[name].reshape(-1), Field(name, dtype))
        except BadValue as bad:
            raise BadRequest(f"{name}: {bad.problem}") from None
        fitted[name] = flat.reshape(arrays[name].shape)
    return fitted


def _with_text(array: Array) -> Array:
    if array.dtype != object:
        return array
    try:
        texts = [value.decode() if type(value) is bytes else value for value in array.flat]
    except UnicodeDecodeError:
        raise BadRequest("The model takes text, and an input's bytes are not UTF-8") from None
    return of_objects(texts).reshape(array.shape)


def to_arrays(outputs: Tensors, signature: Signature, method: str) -> Tensors:
    """Each of numbers, or of bytes. A predictor's objects give an array for each key."""
    arrays = {}
    for name, array in outputs.items():
        if array.dtype.kind in "biuf" or signature.signature_defs:
            arrays[output_name(name, signature, method)] = array
            continue
        rows = array.tolist()
        keys = rows[0].keys() if type(rows[0]) is dict else None
        if not (keys and all(type(row) is dict and row.keys() == keys for row in rows)):
            arrays[output_name(name, signature, method)] = _typed(rows)
        elif signature.layout == "body" or len(outputs) == 1:
            arrays |= {str(key): _typed([row[key] for row in rows]) for key in keys}
        else:  # ONNX's map from each class to its score.
            arrays[name] = _typed([[row[key] for key in keys] for row in rows])
    return arrays


def _typed(rows: list[Any]) -> Array:
    """Numbers if they make a rectangle, else text, else the JSON of each row."""
    try:
        cells = np.array(rows, object)
        if all(isinstance(cell, bytes | str) for cell in cells.flat):
            strings = [cell if type(cell) is bytes else cell.encode() for cell in cells.flat]
            return of_objects(strings).reshape(cells.shape)
        if (numbers := np.array(rows)).dtype.kind in "biuf":
            return numbers
    except ValueError:
        pass
    return of_objects([json_text.write(row) for row in rows])
