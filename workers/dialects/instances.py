"""A list of instances to tensors, for any signature."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from workers.dialects.values import BadValue, describe, to_array
from workers.signature import Field, Signature
from workers.tensors import NUMBERS, Tensors

MAX_INSTANCES = 1_000_000


class BadRequest(Exception):
    """The caller's mistake. The message says where it is."""


def locate(signature: Signature, row: int, column: int | None = None) -> str:
    """How messages point at a row, or at one of its columns."""
    if column is None:
        return f"instances[{row}]"
    name = f" ({signature.inputs[column].name})" if signature.named else ""
    return f"instances[{row}][{column}]{name}"


def to_tensors(instances: Any, signature: Signature) -> Tensors:
    if type(instances) is not list:
        raise BadRequest(f'"instances" must be a list, got {describe(instances)}')
    if not 0 < len(instances) <= MAX_INSTANCES:
        count = len(instances)
        raise BadRequest(f'"instances" must hold 1 to {MAX_INSTANCES:,} instances, got {count:,}')
    if signature.layout == "columns":
        return _columns(instances, signature)

    inputs = signature.inputs
    if len(inputs) == 1 and type(instances[0]) is not dict:
        return _tensor(instances, inputs[0], label="")
    tensors: Tensors = {}
    for field, values in zip(inputs, zip(*_by_name(instances, inputs), strict=True), strict=True):
        tensors |= _tensor(list(values), field, label=f".{field.name}")
    return tensors


def _columns(instances: list[Any], signature: Signature) -> Tensors:
    if signature.named and type(instances[0]) is dict:
        instances = _by_name(instances, signature.inputs)
    try:
        return {NUMBERS: to_array(instances, NUMBERS, [len(signature.inputs)])}
    except BadValue as bad:
        raise BadRequest(f"{locate(signature, *bad.path)}: {bad.problem}") from None


def _tensor(values: list[Any], field: Field, label: str) -> Tensors:
    if field.shape == (1,):  # Converters give each column of a table this shape.
        values = [value if type(value) is list else [value] for value in values]
    try:
        return {field.name: to_array(values, field.dtype, field.shape)}
    except BadValue as bad:
        row, *inner = bad.path
        where = f"instances[{row}]{label}" + "".join(f"[{index}]" for index in inner)
        raise BadRequest(f"{where}: {bad.problem}") from None


def _by_name(instances: list[Any], fields: Sequence[Field]) -> list[list[Any]]:
    """Objects as lists in the signature's order. A key's position means nothing."""
    names = [field.name for field in fields]
    wanted, pick = set(names), itemgetter(*names)
    for row, instance in enumerate(instances):
        if type(instance) is not dict:
            problem = f"expected an object with {_some(names)}, got {describe(instance)}"
            raise BadRequest(f"instances[{row}]: {problem}")
        if instance.keys() != wanted:
            faults = {
                "missing": [name for name in names if name not in instance],
                "unknown": [name for name in instance if name not in wanted],
            }
            problem = "; ".join(f"{fault} {_some(keys)}" for fault, keys in faults.items() if keys)
            raise BadRequest(f"instances[{row}]: {problem}")
    if len(names) == 1:
        return [[pick(instance)] for instance in instances]
    return [list(pick(instance)) for instance in instances]


def _some(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:80]) for name in names[:5])
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"field{'s' * (len(names) > 1)} {shown}{more}"
