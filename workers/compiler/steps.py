"""The steps of a plan, but for trees.

Each repeats the library's own arithmetic in the library's order and precision. A tree downstream
turns a difference in the last bit into another leaf.
"""

import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from msgspec import Struct

from workers.columns import UNSEEN
from workers.tensors import Array, of_objects


class NoPlan(Exception):
    """Why a model is served by its library instead."""


@cache
def kernels() -> Any:
    # Plans are written in the model's own environment, which has no need of Numba.
    return import_module("workers.compiler.kernels")


class Step(Struct, tag=True):
    def run(self, rows: Array) -> Array:
        raise NotImplementedError

    def undo(self, rows: Array) -> Array:
        """Rows for which `run` gives about these. Parity probes use it to aim at thresholds."""
        return rows


class Admit(Step):
    """Cast rows, and refuse what the library refuses."""

    dtype: str
    missing: bool
    infinite: bool

    def run(self, rows: Array) -> Array:
        rows = rows.astype(self.dtype, copy=False)
        if (self.missing and self.infinite) or np.count_nonzero(np.isfinite(rows)) == rows.size:
            return rows
        if not self.missing and np.isnan(rows).any():
            raise ValueError("Input contains NaN")
        if not self.infinite and np.isinf(rows).any():
            raise ValueError(f"Input contains infinity or a value too large for {self.dtype}")
        return rows


class RefuseUnseen(Step):
    columns: Array

    def run(self, rows: Array) -> Array:
        if np.count_nonzero(rows.take(self.columns, axis=1) == UNSEEN):
            raise ValueError("Found a category that the model was not trained on")
        return rows


class Replace(Step):
    """Put `fill` wherever `marker` is. Either may be NaN."""

    marker: Array
    fill: Array

    def run(self, rows: Array) -> Array:
        marked = np.isnan(rows) if math.isnan(self.marker) else rows == self.marker
        return np.where(marked, self.fill, rows)


_INVERSES = {"add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply"}


class Elementwise(Step):
    """One of NumPy's binary functions, with a constant or one value for each column."""

    function: str
    operand: Array

    def run(self, rows: Array) -> Array:
        result: Array = getattr(np, self.function)(rows, self.operand)
        return result

    def undo(self, rows: Array) -> Array:
        inverse = _INVERSES.get(self.function)
        return Elementwise(inverse, self.operand).run(rows) if inverse else rows


class Linear(Step):
    weights: Array
    bias: Array

    def run(self, rows: Array) -> Array:
        scores: Array = rows @ self.weights + self.bias
        return scores


class Label(Step):
    """Class numbers to the classes themselves."""

    classes: Array

    def run(self, rows: Array) -> Array:
        return self.classes.take(rows.astype(np.intp))


class ByClass(Step):
    """Each row's scores as a dictionary."""

    classes: Array

    def run(self, rows: Array) -> Array:
        classes = self.classes.tolist()
        return of_objects([dict(zip(classes, row, strict=True)) for row in rows.tolist()])


class Apply(Step):
    function: str

    def run(self, rows: Array) -> Array:
        return _FUNCTIONS[self.function](rows)

    def undo(self, rows: Array) -> Array:
        return inverse(rows) if (inverse := UFUNCS.get(self.function)) else rows


def _exp(scores: Array) -> Array:
    # Rounded from float64 to match C's expf. NumPy's own float32 exp is a few bits off.
    result: Array = np.exp(scores, dtype=np.float64).astype(scores.dtype, copy=False)
    return result


def _normalise(shares: Array) -> Array:
    result: Array = shares / shares.sum(axis=1, keepdims=True)
    return result


def _with_complement(positive: Array) -> Array:
    both = np.empty((len(positive), 2), positive.dtype)
    both[:, 0] = 1 - positive
    both[:, 1] = positive
    return both


UFUNCS: dict[str, Callable[[Array], Array]] = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square}
"""What a pipeline may apply to its columns, each with its inverse."""

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **{name: getattr(np, name) for name in (*UFUNCS, "isnan", "tanh")},
    "relu": lambda scores: np.maximum(scores, 0),
    "argmax": lambda scores: scores.argmax(axis=1),
    "exp": _exp,
    "flatten": lambda column: column.reshape(-1),
    "sigmoid": lambda scores: np.reciprocal(1 + _exp(-scores)),
    "softmax": lambda scores: _normalise(_exp(scores - scores.max(axis=1, keepdims=True))),
    "with_complement": _with_complement,
}
