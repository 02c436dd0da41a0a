"""Completes a signature with what only running the model can show."""

import numpy as np
from msgspec.structs import replace

from workers.replica.samples import answered_sample, not_row_by_row, varied
from workers.runtimes.base import Runtime
from workers.signature import Field, Signature
from workers.tensors import (
    Array,
    RowCountError,
    Tensors,
    agree,
    check_rows,
    count_rows,
    dtype_name,
    join_rows,
    take_rows,
)

INDEPENDENCE_ROWS = 3
# Matrix libraries add in another order for another batch size. Mixing rows moves far more.
INDEPENDENCE_TOLERANCE = 1e-4


def complete_signature(runtime: Runtime, examples: Tensors | None) -> Signature:
    """With the outputs of each method that works, and whether requests may be merged."""
    sample = take_rows(answered_sample(runtime, examples), 0, runtime.signature.batch_size or 1)
    methods: dict[str, tuple[Field, ...]] = {}
    for method in runtime.signature.methods:
        try:
            outputs = runtime.run(method, sample)
        except Exception:
            if method == runtime.signature.default_method:
                methods[method] = ()  # It answered the examples together, but not one alone.
            continue  # A class may declare a method that this model's settings rule out.
        methods[method] = tuple(
            Field(name, dtype_name(array), array.shape[1:]) for name, array in outputs.items()
        )
    independent = runtime.signature.independent_rows and rows_are_independent(
        runtime, runtime.signature.default_method, sample
    )
    return replace(runtime.signature, methods=methods, independent_rows=independent)


def rows_are_independent(runtime: Runtime, method: str, sample: Tensors) -> bool:
    """Whether rows get the same answers together as they get apart."""
    # A model that refuses the varied rows, as unseen categories say, still shows its shapes.
    trials = [varied(sample, INDEPENDENCE_ROWS, wildly) for wildly in (False, True)]
    verdicts = []
    for inputs in (*trials, join_rows([sample] * INDEPENDENCE_ROWS)):
        rows = count_rows(inputs)
        try:
            together = runtime.run(method, inputs)
            check_rows(together, rows)
            apart = [runtime.run(method, take_rows(inputs, at, at + 1)) for at in range(rows)]
        except RowCountError as error:
            raise not_row_by_row(error) from None
        except Exception:
            continue
        verdicts.append(
            all(
                _close(together[name][at : at + 1], answer[name])
                for at, answer in enumerate(apart)
                for name in together
            )
        )
    return bool(verdicts) and all(verdicts)


def _close(one: Array, other: Array) -> bool:
    if one.shape == other.shape and one.dtype == object and isinstance(one.flat[0], dict | tuple):
        return _close(_numbers_in(one.flat[0]), _numbers_in(other.flat[0]))
    return agree(other, one, INDEPENDENCE_TOLERANCE)


def _numbers_in(value: dict[object, float] | tuple[Array, ...]) -> Array:
    return np.hstack(list(value.values()) if isinstance(value, dict) else value)
