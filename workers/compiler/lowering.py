"""Pieces that the plans of different libraries have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from workers.compiler.encoding import is_numeric
from workers.compiler.steps import Admit, Apply, Elementwise, Label, NoPlan, Step
from workers.signature import Field
from workers.tensors import NUMBERS, Array

FLATTEN = Apply("flatten")


class Flow(NamedTuple):
    """The matrix that reaches some point of a model."""

    fields: list[Field]
    sparse: bool = False
    """Whether the library has it as a sparse matrix."""
    rounds: tuple[int, int] | None = None
    missing: float | None = None
    """This and `rounds` are the signature's, for a booster that stands alone."""


def numbers(width: int, dtype: str = NUMBERS) -> Flow:
    return Flow([Field("", dtype)] * width)


def precision(flow: Flow) -> str:
    """What scikit-learn's transformers compute in: float32 only if that is all they are given."""
    return "float32" if all(field.dtype == "float32" for field in flow.fields) else NUMBERS


def require_numbers(flow: Flow, or_codes: bool = False) -> int:
    """The width of a flow that must hold only numbers, or also a booster's own categories."""
    for field in flow.fields:
        if not (is_numeric(field) or (or_codes and field.categorical)):
            raise NoPlan(f"There is no plan for what is done with {field.name!r}.")
    return len(flow.fields)


def elementwise(function: str, operand: Any) -> Step:
    return Elementwise(function, np.asarray(operand))


def admit_as(call: Callable[[Array], Any], width: int, dtype: str) -> Step:
    """Admit what `call` admits. Asking is surer than knowing: the rules change by release."""

    def takes(value: float) -> bool:
        try:
            call(np.full((1, width), value))
        except ValueError:
            return False
        return True

    return Admit(dtype, missing=takes(np.nan), infinite=takes(np.inf))


def label(classes: Array) -> Step:
    return Label(np.array(classes.tolist()) if classes.dtype == object else classes)
