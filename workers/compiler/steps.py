"""The steps of a plan, but for trees.

Each repeats the library's own arithmetic in the library's order and precision. A tree downstream
turns a difference in the last bit into another leaf.
"""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from workers.tensors import Array


class NoPlan(Exception):
    """Why a model is served by its library instead."""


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


class MarkMissing(Step):
    marker: Array

    def run(self, rows: Array) -> Array:
        return np.where(rows == self.marker, rows.dtype.type("nan"), rows)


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


class Apply(Step):
    function: str

    def run(self, rows: Array) -> Array:
        return _FUNCTIONS[self.function](rows)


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


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "argmax": lambda scores: scores.argmax(axis=1),
    "exp": _exp,
    "flatten": lambda column: column.reshape(-1),
    "log": np.log,
    "sigmoid": lambda scores: np.reciprocal(1 + _exp(-scores)),
    "softmax": lambda scores: _normalise(_exp(scores - scores.max(axis=1, keepdims=True))),
    "with_complement": _with_complement,
}
