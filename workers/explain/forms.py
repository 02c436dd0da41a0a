"""A form lays out instances of one shape as rows of cells, so that two can be mixed by a mask."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from workers.columns import Columns
from workers.compiler.steps import Admit
from workers.dialects.values import column_converter, converter
from workers.explain.nests import Nest, fill_each, flatten, nest_of
from workers.runtimes.base import Runtime
from workers.runtimes.plan import PlanRuntime
from workers.signature import Signature
from workers.tensors import NUMBERS, Array, Tensors, count_rows, of_objects


class Form(ABC):
    width: int
    inputs: dict[str, Nest]
    """The cells of each input."""
    whole: Nest | None
    """The cells of an instance, if a spec may give all of it one name."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    @abstractmethod
    def to_values(self, inputs: Tensors) -> Array:
        """A row of values for each instance."""

    @abstractmethod
    def to_tensors(self, values: Array) -> Tensors: ...

    def read(self, cell: int, value: Any) -> Any:
        """A JSON value as an instance would hold it. Raises ValueError with what was expected."""
        return value

    def to_cells(self, values: Array) -> Array:
        """What `run` takes: the values themselves, unless the model has a quicker way in."""
        return values

    def run(self, method: str, cells: Array) -> Tensors:
        return self.runtime.run(method, self.to_tensors(cells))


class ColumnsForm(Form):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        fields = runtime.signature.inputs
        self._columns = Columns(fields)
        self.width = len(fields)
        self.inputs = {field.name: at for at, field in enumerate(fields)}
        self.whole = np.arange(self.width)

    def to_values(self, inputs: Tensors) -> Array:
        return self._columns.to_cells(inputs) if self._columns.objects else inputs[NUMBERS]

    def to_tensors(self, values: Array) -> Tensors:
        if self._columns.objects:
            return self._columns.from_cells(values)
        return {NUMBERS: values.astype(NUMBERS, copy=False)}

    def to_cells(self, values: Array) -> Array:
        return values if self._columns.objects else values.astype(NUMBERS, copy=False)

    def read(self, cell: int, value: Any) -> Any:
        return column_converter(self._columns.fields[cell])(value)


class PlanForm(ColumnsForm):
    """Categories are encoded and numbers narrowed once, and not again in every mixed row."""

    runtime: PlanRuntime

    def to_cells(self, values: Array) -> Array:
        cells = self.runtime.encode(self.to_tensors(values))
        match self.runtime.plan.steps:
            case [Admit(dtype), *_]:
                return cells.astype(dtype, copy=False)
        return cells

    def run(self, method: str, cells: Array) -> Tensors:
        return {"output": self.runtime.plan.run(method, cells)}


class TensorsForm(Form):
    def __init__(self, runtime: Runtime, sample: Tensors) -> None:
        super().__init__(runtime)
        self.fields = runtime.signature.inputs
        self._kinds = {name: (array.shape[1:], array.dtype) for name, array in sample.items()}
        sizes = [math.prod(shape) for shape, _ in self._kinds.values()]
        self._ends = np.cumsum(sizes)
        self._spans = [slice(end - size, end) for size, end in zip(sizes, self._ends, strict=True)]
        self.width = sum(sizes)
        cells = self._split(np.arange(self.width)[None])
        self.inputs = {name: array[0] for name, array in cells.items()}
        self.whole = next(iter(self.inputs.values())) if len(self.inputs) == 1 else None
        dtypes = {dtype for _, dtype in self._kinds.values()}
        self._dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(object)
        self._converters = [converter(field.dtype) for field in self.fields]

    def to_values(self, inputs: Tensors) -> Array:
        flat = [inputs[name].reshape(count_rows(inputs), -1) for name in self._kinds]
        return np.concatenate(flat, axis=1, dtype=self._dtype)

    def to_tensors(self, values: Array) -> Tensors:
        parts = self._split(values).items()
        return {name: np.ascontiguousarray(part, self._kinds[name][1]) for name, part in parts}

    def to_cells(self, values: Array) -> Array:
        return values.astype(self._dtype, copy=False)

    def read(self, cell: int, value: Any) -> Any:
        return self._converters[self._ends.searchsorted(cell, "right")](value)

    def _split(self, rows: Array) -> Tensors:
        parts = zip(self._kinds.items(), self._spans, strict=True)
        return {
            name: rows[:, span].reshape(len(rows), *shape) for (name, (shape, _)), span in parts
        }


class JsonForm(Form):
    """For a model that takes any JSON. Each plain value inside an instance is a cell."""

    def __init__(self, runtime: Runtime, sample: Tensors) -> None:
        super().__init__(runtime)
        ((self._name, (instance, *_)),) = sample.items()
        self.sample = dict(flatten(instance))
        self.width = len(self.sample)
        self._nest = nest = nest_of(instance)
        self.inputs = nest if isinstance(nest, dict) else {"instance": nest}
        self.whole = None if isinstance(nest, dict) else nest

    def to_values(self, inputs: Tensors) -> Array:
        values = [value for one in inputs[self._name] for _, value in flatten(one)]
        return of_objects(values).reshape(count_rows(inputs), self.width)

    def to_tensors(self, values: Array) -> Tensors:
        return {self._name: of_objects(fill_each(self._nest, values))}


def takes_json(signature: Signature) -> bool:
    free = signature.layout == "tensors" and [f.dtype for f in signature.inputs] == ["any"]
    return free or signature.layout == "body"


def form_of(runtime: Runtime, sample: Tensors) -> Form:
    if takes_json(runtime.signature):
        return JsonForm(runtime, sample)
    if runtime.signature.layout == "tensors":
        return TensorsForm(runtime, sample)
    return PlanForm(runtime) if isinstance(runtime, PlanRuntime) else ColumnsForm(runtime)


def group_by_shape(signature: Signature, inputs: Tensors) -> dict[str, Sequence[int]]:
    """The rows that can share a form, by a key that names it."""
    if not takes_json(signature):
        return {str([array.shape[1:] for array in inputs.values()]): range(count_rows(inputs))}
    groups: dict[str, Any] = {}
    for row, instance in enumerate(next(iter(inputs.values()))):
        kinds = [type(value).__name__ for _, value in flatten(instance)]
        groups.setdefault(f"{nest_of(instance)}{kinds}", []).append(row)
    return groups
