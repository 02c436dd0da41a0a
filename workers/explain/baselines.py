"""The instances that an explanation compares with: a spec's, or else a typical one."""

import statistics
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.dialects.values import describe
from workers.errors import BadRequest
from workers.explain.forms import ColumnsForm, Form, JsonForm, TensorsForm
from workers.explain.nests import Nest, align, flatten, numbers_in
from workers.signature import Field
from workers.tensors import Array, Tensors, of_objects, plain_value


class Baselines(NamedTuple):
    source: str
    """Where those values come from that a spec does not give: examples, model, zeros or ones."""
    values: Array
    """A row for each baseline."""


def candidates(form: Form, examples: Tensors | None) -> Iterator[Baselines]:
    """The best first. A model may refuse one, as a logarithm does zero."""
    if examples is not None and (typical := _typical_of(form, examples)):
        yield Baselines("examples", _as_row(typical))
    fields = form.runtime.signature.inputs
    stored = isinstance(form, ColumnsForm) and any(field.typical is not None for field in fields)
    for source, number in (("zeros", 0.0), ("ones", 1.0)):
        yield Baselines("model" if stored else source, _as_row(_constant(form, number)))


def overlay(
    form: Form, inputs: Mapping[str, Nest], given: Mapping[str, Sequence[Any]], rest: Baselines
) -> Baselines:
    """The n-th baseline has each input's n-th, or its only one."""
    if not (given := {name: each for name, each in given.items() if each}):
        return rest
    counts = {len(rest.values), *map(len, given.values())}
    covered = np.zeros(form.width, bool)
    for name in given:
        covered[numbers_in(inputs[name])] = True
    if replaces_all := all(covered[numbers_in(nest)].all() for nest in inputs.values()):
        counts = set(map(len, given.values()))
    if len(counts - {1}) > 1:
        raise BadRequest("Each input must have the same number of inputBaselines, or one")
    values = np.resize(rest.values, (max(counts), form.width))
    for name, each in given.items():
        for row, baseline in enumerate(each):
            try:
                cells, parts = _read(form, inputs[name], baseline)
            except ValueError as wanted:
                raise BadRequest(f"inputBaselines[{row}] of {name!r}: expected {wanted}") from None
            values[row if len(each) > 1 else slice(None), cells] = parts
    return Baselines("spec" if replaces_all else rest.source, values)


def _read(form: Form, nest: Nest, baseline: Any) -> tuple[list[int], Array]:
    by_name = isinstance(form, ColumnsForm) and nest is form.whole and isinstance(baseline, dict)
    cells, parts = [], []
    for cell, part in align(form.inputs if by_name else nest, baseline):
        cells.append(cell)
        try:
            parts.append(form.read(cell, part))
        except ValueError as wanted:
            raise ValueError(f"{wanted}, got {describe(part)}") from None
    return cells, of_objects(parts)


def _as_row(values: Sequence[Any]) -> Array:
    return of_objects(values).reshape(1, -1)


def _constant(form: Form, number: float) -> list[Any]:
    if isinstance(form, JsonForm):
        kinds = map(type, form.sample.values())
        return [kind(number) if kind in (bool, float, int) else kind() for kind in kinds]
    fields = form.runtime.signature.inputs
    row: list[Any] = []
    for field, nest in zip(fields, form.inputs.values(), strict=True):
        row += [_value_for(field, number)] * len(numbers_in(nest))
    return row


def _value_for(field: Field, number: float) -> Any:
    if field.unused:
        return None
    if isinstance(field.typical, float) and ("int" in field.dtype or field.dtype == "bool"):
        return round(field.typical)
    if field.typical is not None:
        return field.typical
    return "" if field.dtype == "string" and not field.categories else plain_value(field, number)


def _typical_of(form: Form, examples: Tensors) -> list[Any] | None:
    """Each number's median, and the commonest of anything else."""
    if isinstance(form, JsonForm):
        seen = defaultdict(list)
        for instance in next(iter(examples.values())):
            for path, value in flatten(instance):
                seen[path].append(value)
        if not any(path in seen and path for path in form.sample):
            return None
        zeros = zip(form.sample, _constant(form, 0.0), strict=True)
        return [_middle(seen[path]) if path in seen else zero for path, zero in zeros]

    fields = form.runtime.signature.inputs
    if isinstance(form, TensorsForm) and any(
        None in field.shape or (field.dtype in ("bytes", "string") and len(fields) == 1)
        for field in fields
    ):
        return None  # No text is typical of other texts, and no size of other sizes.
    if sum(array[0].size for array in examples.values()) != form.width:
        return None  # A SavedModel takes other shapes than it declares.
    values = form.to_values(examples)
    coded = [at for at, field in enumerate(fields) if field.categories]
    if values.dtype.kind != "f" or coded:
        return [_middle(column, at in coded) for at, column in enumerate(values.T.tolist())]
    with warnings.catch_warnings(action="ignore"):  # A column may be missing throughout.
        return list(np.nanmedian(values, axis=0).tolist())


def _middle(column: list[Any], coded: bool = False) -> Any:
    present = [value for value in column if value is not None and value == value]
    kinds = set(map(type, present))
    if not present:
        return column[0]
    if kinds <= {int, float} and not coded:
        return statistics.median_low(present) if kinds == {int} else statistics.median(present)
    commonest, _ = Counter(map(repr, present)).most_common(1)[0]  # A list cannot be hashed.
    return next(value for value in present if repr(value) == commonest)
