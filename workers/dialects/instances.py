"""A list of instances to tensors, for any signature."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from msgspec.structs import replace

from workers.columns import Columns
from workers.dialects.codec import free_shape
from workers.dialects.values import (
    BadValue,
    column_converter,
    convert_each,
    converter,
    describe,
    is_base64,
    list_size,
    to_array,
)
from workers.errors import BadRequest, some_fields
from workers.signature import Field, Signature
from workers.tensors import NUMBERS, Tensors, of_objects

MAX_INSTANCES = 1_000_000


def locate(signature: Signature, row: int, column: int | None = None) -> str:
    """How messages point at a row, or at one of its columns."""
    if column is None:
        return f"instances[{row}]"
    name = f" ({signature.inputs[column].name})" if signature.named else ""
    return f"instances[{row}][{column}]{name}"


def check_instances(instances: Any) -> None:
    if type(instances) not in (list, np.ndarray):
        raise BadRequest(f'"instances" must be a list, got {describe(instances)}')
    if not 0 < len(instances) <= MAX_INSTANCES:
        count = len(instances)
        raise BadRequest(f'"instances" must hold 1 to {MAX_INSTANCES:,} instances, got {count:,}')


def to_tensors(instances: Any, signature: Signature) -> Tensors:
    """Any list of numbers in the instances may already be an array."""
    check_instances(instances)
    if signature.layout == "columns":
        return _columns(instances, signature)

    inputs, any_shape = signature.inputs, bool(signature.signature_defs)
    if not inputs:
        raise BadRequest("This method takes no inputs, so it has no instances")
    by_name = type(instances[0]) is dict and not is_base64(instances[0])
    if len(inputs) == 1 and (not by_name or inputs[0].dtype == "any"):
        return _tensor(instances, inputs[0], "", any_shape)
    rows = [_in_order(row, instance, inputs) for row, instance in enumerate(_listed(instances))]
    try:
        list_size(rows, len(inputs), [len(rows)])
    except BadValue as bad:
        names = some_fields([field.name for field in inputs])
        raise BadRequest(f"instances[{bad.path[0]}]: {bad.problem}; it has {names}") from None
    tensors: Tensors = {}
    for field, values in zip(inputs, zip(*rows, strict=True), strict=True):
        tensors |= _tensor(list(values), field, f".{field.name}", any_shape)
    return tensors


def _listed(values: Any) -> list[Any]:
    listed: list[Any] = values if type(values) is list else values.tolist()
    return listed


def _columns(instances: Any, signature: Signature) -> Tensors:
    fields = signature.inputs
    shape = len(instances), len(fields)
    matrix = (
        type(instances) is np.ndarray
        and instances.shape == shape
        and instances.dtype.kind in "biuf"
    )
    if matrix and signature.takes_only_numbers:
        return {NUMBERS: instances.astype(np.float64, copy=False)}
    instances, columns = _listed(instances), Columns(fields)
    if signature.named and dict in set(map(type, instances)):
        instances = [_in_order(row, instance, fields) for row, instance in enumerate(instances)]
    try:
        list_size(instances, len(fields), shape[:1])
        if not columns.objects:
            flat = convert_each(list(chain.from_iterable(instances)), converter(NUMBERS), shape)
            return {NUMBERS: np.array(flat, np.float64).reshape(shape)}
    except BadValue as bad:
        raise BadRequest(f"{locate(signature, *bad.path)}: {bad.problem}") from None

    cells = np.empty(shape, object)
    for at, values in enumerate(zip(*instances, strict=True)):
        try:
            cells[:, at] = of_objects(convert_each(values, column_converter(fields[at]), shape[:1]))
        except BadValue as bad:
            raise BadRequest(f"{locate(signature, bad.path[0], at)}: {bad.problem}") from None
    return columns.from_cells(cells)


def _tensor(values: Any, field: Field, label: str, any_shape: bool) -> Tensors:
    if any_shape:
        field = replace(field, shape=free_shape(values[0]))
    elif field.shape == (1,):  # Converters give each column of a table this shape.
        values = [v if type(v) in (list, np.ndarray) else [v] for v in _listed(values)]
    try:
        return {field.name: to_array(values, field)}
    except BadValue as bad:
        row, *inner = bad.path
        where = f"instances[{row}]{label}" + "".join(f"[{index}]" for index in inner)
        raise BadRequest(f"{where}: {bad.problem}") from None


def _in_order(row: int, instance: Any, fields: Sequence[Field]) -> Any:
    """An object as a list in the signature's order. A key's position means nothing."""
    if type(instance) is not dict:
        return instance
    names = {field.name for field in fields}
    if instance.keys() != names:
        # LightGBM and ONNX converters write a name's spaces as underscores.
        spelled = {k if k in names else k.replace(" ", "_"): v for k, v in instance.items()}
        instance = (
            spelled if len(spelled) == len(instance) and spelled.keys() <= names else instance
        )
        faults = {
            "missing": [f.name for f in fields if f.name not in instance and not f.unused],
            "unknown": [name for name in instance if name not in names],
        }
        if problem := "; ".join(f"{k} {some_fields(keys)}" for k, keys in faults.items() if keys):
            raise BadRequest(f"instances[{row}]: {problem}")
    return [instance.get(field.name) for field in fields]
