"""Encoders of categories, as a table of what the library itself gave for each category."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from workers.compiler.encoding import UNSEEN_TEXT, is_coded, is_numeric
from workers.compiler.steps import NoPlan, Step, kernels
from workers.signature import Field
from workers.tensors import Array, of_objects

MAX_OUTPUTS = 4096
"""A plan's rows are dense. Past this, the library's sparse ones are the better way."""


class Lookup(Step):
    """A column has an entry for each of its keys, then one for missing, then one for unseen."""

    width: int
    key_starts: Array
    keys: Array
    refused: Array
    entry_starts: Array
    """Where each entry's outputs and values begin. Zeros are left out."""
    outputs: Array
    values: Array

    def run(self, rows: Array) -> Array:
        result = np.zeros((len(rows), self.width))
        tables = self.key_starts, self.keys, self.refused, self.entry_starts
        rows = np.ascontiguousarray(rows, np.float64)
        if not kernels().look_up(rows, *tables, self.outputs, self.values, result):
            raise ValueError("Found an unknown category")
        return result

    def column_of_output(self) -> Array:
        """Which column decides each output. The first stands in where an output is always zero."""
        entries = self.key_starts + 2 * np.arange(len(self.key_starts))
        sizes = np.diff(self.entry_starts[entries])
        columns = np.zeros(self.width, np.intp)
        columns[self.outputs] = np.repeat(np.arange(len(sizes)), sizes)
        return columns

    def undo(self, rows: Array) -> Array:
        random = np.random.default_rng(0)
        columns = (self.keys[start:end] for start, end in pairwise(self.key_starts))
        return np.column_stack([random.choice(keys, len(rows)) for keys in columns])


def tabulate(stages: Sequence[Any], fields: Sequence[Field]) -> Lookup:
    """The stages are any imputers, and then an encoder."""
    encoder = stages[-1]
    if encoder.n_features_in_ != len(fields):
        raise NoPlan("An imputer adds or drops columns before an encoder.")
    sizes = _output_sizes(encoder)
    if sum(sizes) > MAX_OUTPUTS:
        raise NoPlan(f"An encoder has more than {MAX_OUTPUTS:,} outputs.")
    knowns = [_keys(field, stages, at) for at, field in enumerate(fields)]
    accepted = [
        _accepted(known, seen) for known, seen in zip(knowns, encoder.categories_, strict=True)
    ]
    boxed = any(map(is_coded, fields)) or any(c.dtype == object for c in encoder.categories_)

    def transform(at: int, values: list[Any]) -> list[Array | None]:
        rows: Any = np.tile(of_objects(accepted), (len(values), 1))
        rows[:, at] = of_objects(values)
        try:
            rows = rows if boxed else rows.astype(np.float64)
            for stage in stages:
                rows = stage.transform(rows)
        except ValueError:
            half = len(values) // 2
            return transform(at, values[:half]) + transform(at, values[half:]) if half else [None]
        start = sum(sizes[:at])
        rows = rows.tocsr() if hasattr(rows, "tocsr") else np.asarray(rows)
        part = rows[:, start : start + sizes[at]]
        return list(part.toarray() if hasattr(part, "toarray") else part)

    refused, outputs, values = [], [], []
    for at, known in enumerate(knowns):
        unseen = UNSEEN_TEXT if is_coded(fields[at]) else max(known) + 1.5
        for entry in transform(at, list(known.values())) + transform(
            at, [_missing(stages, at), unseen]
        ):
            row = np.zeros(0) if entry is None else entry.astype(np.float64)
            refused.append(entry is None)
            outputs.append(np.flatnonzero(row) + sum(sizes[:at]))
            values.append(row[row != 0])
    return Lookup(
        width=sum(sizes),
        key_starts=np.cumsum([0, *map(len, knowns)]),
        keys=np.array([key for known in knowns for key in known], np.float64),
        refused=np.array(refused),
        entry_starts=np.cumsum([0, *map(len, outputs)]),
        outputs=np.concatenate(outputs),
        values=np.concatenate(values),
    )


def _output_sizes(encoder: Any) -> list[int]:
    if hasattr(encoder, "_n_features_outs"):
        return [int(size) for size in encoder._n_features_outs]
    each = len(encoder.classes_) if getattr(encoder, "target_type_", "") == "multiclass" else 1
    return [each] * int(encoder.n_features_in_)


def _keys(field: Field, stages: Sequence[Any], at: int) -> dict[float, Any]:
    """In order, each number that may stand in the column, with the value that it stands for."""
    markers = [stage.missing_values for stage in stages[:-1]]
    if is_coded(field):
        if any(isinstance(m, str) and m not in (field.categories or ()) for m in markers):
            raise NoPlan("An imputer has its own text for a missing value.")
        return dict(enumerate(field.categories or ()))
    seen = [
        value
        for value in [*stages[-1].categories_[at], *markers]
        if value is not None and value == value
    ]
    if not (is_numeric(field) and seen and all(abs(value) < 2**53 for value in seen)):
        raise NoPlan(f"There is no plan for the categories of {field.name!r}.")
    return {float(value): value for value in sorted(set(seen))}


def _accepted(known: dict[float, Any], categories: Array) -> Any:
    seen = set(categories.tolist())
    return next((value for value in known.values() if value in seen), np.nan)


def _missing(stages: Sequence[Any], at: int) -> Any:
    categories = stages[-1].categories_[at].tolist()
    learned = None in categories and all(value == value for value in categories)
    return None if learned or any(stage.missing_values is None for stage in stages[:-1]) else np.nan
