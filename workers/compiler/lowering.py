"""Pieces that the plans of different libraries have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workers.compiler.steps import Admit, Apply, Elementwise, Label, Step
from workers.tensors import Array

FLATTEN = Apply("flatten")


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
