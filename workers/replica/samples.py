"""Made-up rows, to learn what a model gives and to prove that a replica can answer."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from workers.columns import Columns
from workers.errors import Unservable, summarise
from workers.runtimes.base import Runtime
from workers.signature import Signature
from workers.tensors import Array, RowCountError, Tensors, check_rows, count_rows, plain_value

# Some models refuse zero (a logarithm, say), and some an image smaller than their filters.
_VALUES = (0.0, 1.0, 0.5)
_FREE_SIZES = (4, 1, 32, 224)


def answered_sample(runtime: Runtime, examples: Tensors | None) -> Tensors:
    """Inputs that the model has just answered: the examples, or else made-up ones."""
    signature = runtime.signature
    errors = []
    for sample in [examples] if examples else made_up(signature):
        try:
            check_rows(runtime.run(signature.default_method, sample), count_rows(sample))
        except RowCountError as error:
            raise not_row_by_row(error) from None
        except Exception as error:
            errors.append(error)
        else:
            return sample
    cause = summarise(errors[0])
    if examples:
        raise Unservable(f"The model fails on its examples ({cause}).") from errors[0]
    raise Unservable(
        f"The model loads but fails on a made-up row ({cause}): if real rows would do better, "
        "give --examples or --signature."
    ) from errors[0]


def not_row_by_row(error: RowCountError) -> Unservable:
    return Unservable(f"The model does not give one answer for each row: {error}.")


def made_up(signature: Signature) -> Iterator[Tensors]:
    """Inputs that fit a signature, to be tried in turn until the model takes one."""
    return (_constant(signature, value, size) for size, value in product(_FREE_SIZES, _VALUES))


def _constant(signature: Signature, number: float, free_size: int) -> Tensors:
    rows = signature.batch_size or 1
    if signature.layout == "columns":
        row = [plain_value(field, number) for field in signature.inputs]
        return Columns(signature.inputs).from_rows([row] * rows)
    sample = {}
    for field in signature.inputs:
        shape = (rows, *(size or free_size for size in field.shape))
        value = {"a": number} if field.dtype == "any" else plain_value(field, number)
        sample[field.name] = np.full(
            shape, value, object if field.dtype in ("any", "bytes", "string") else field.dtype
        )
    return sample


def varied(sample: Tensors, rows: int, wildly: bool) -> Tensors:
    """Rows like the sample's first, with numbers that differ from row to row, in scale too."""
    random = np.random.default_rng(0)

    def vary(same: Array) -> Array:
        scales = np.geomspace(1, 100, rows).reshape(-1, *[1] * (same.ndim - 1))
        if same.dtype.kind == "f":
            same += random.random(same.shape) * scales ** (1 + wildly)
        elif same.dtype.kind in "iu":  # Tame ones are likely to be valid as an index.
            same[...] = (
                1 + random.random(same.shape) * scales
                if wildly
                else random.integers(2, size=same.shape)
            )
            same[:1].reshape(-1)[1:] = 0  # As if it were padded.
        return same

    return {name: vary(array[:1].repeat(rows, axis=0)) for name, array in sample.items()}
