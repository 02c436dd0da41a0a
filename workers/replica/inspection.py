"""The parts of an import that load a model or a plan, and so run in a child process."""

import traceback
import warnings
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from workers import runtimes
from workers.compiler import parity, storage
from workers.compiler.models import compile_model
from workers.compiler.plan import Plan
from workers.compiler.steps import NoPlan
from workers.orders import Inspect, Inspected, Verified, Verify
from workers.replica.samples import answered_sample, varied
from workers.runtimes.base import LibraryRuntime, Runtime, Unservable, summarise
from workers.signature import Field, Signature
from workers.tensors import (
    NUMBERS,
    Array,
    RowCountError,
    Tensors,
    check_rows,
    count_rows,
    dtype_name,
    join_rows,
    take_rows,
)

INDEPENDENCE_ROWS = 3
# Matrix libraries add in another order for another batch size. Mixing rows moves far more.
INDEPENDENCE_TOLERANCE = 1e-4


def inspect(order: Inspect) -> Inspected:
    runtime = runtimes.load(Path(order.artifact), threads=1)
    with warnings.catch_warnings(action="ignore"):  # Probes are odd rows on purpose.
        runtime.signature = complete_signature(runtime)
        try:
            _write_plan(runtime, Path(order.plan), Path(order.probes))
            no_plan_reason = ""
        except NoPlan as reason:
            no_plan_reason = str(reason)
        except Exception as error:
            traceback.print_exc()
            no_plan_reason = f"Compiling failed ({summarise(error)})."
    return Inspected(runtime.name, runtime.signature, runtime.libraries, no_plan_reason)


def verify(order: Verify) -> Verified:
    probes = storage.load(parity.Probes, Path(order.probes))
    return Verified(parity.find_difference(Plan.load(Path(order.plan)), probes) or "")


def complete_signature(runtime: Runtime) -> Signature:
    """Add what only running the model can show."""
    sample = answered_sample(runtime)
    methods = {}
    for method in runtime.signature.methods:
        try:
            outputs = runtime.run(method, sample)
        except Exception:
            continue  # A class may declare a method that this model's settings rule out.
        methods[method] = tuple(
            Field(name, dtype_name(array), array.shape[1:]) for name, array in outputs.items()
        )
    independent = runtime.signature.independent_rows and _rows_are_independent(runtime, sample)
    return replace(runtime.signature, methods=methods, independent_rows=independent)


def _rows_are_independent(runtime: Runtime, sample: Tensors) -> bool:
    """Whether rows get the same answers together as they get apart."""
    method = runtime.signature.default_method
    # A model that refuses the varied rows, as unseen categories say, still shows its shapes.
    for inputs in (varied(sample, INDEPENDENCE_ROWS), join_rows([sample] * INDEPENDENCE_ROWS)):
        rows = count_rows(inputs)
        try:
            together = runtime.run(method, inputs)
            check_rows(together, rows)
            apart = [runtime.run(method, take_rows(inputs, at, at + 1)) for at in range(rows)]
        except RowCountError as error:
            raise Unservable(f"The model does not give one answer for each row: {error}.") from None
        except Exception:
            continue
        return all(
            _close(together[name][at : at + 1], answer[name])
            for at, answer in enumerate(apart)
            for name in together
        )
    return False


def _close(one: Array, other: Array) -> bool:
    if one.shape != other.shape:
        return False
    if one.dtype == object and isinstance(one.flat[0], dict | tuple):
        return _close(_numbers_in(one.flat[0]), _numbers_in(other.flat[0]))
    if one.dtype.kind != "f":
        return bool(np.array_equal(one, other))
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=0, atol=INDEPENDENCE_TOLERANCE * scale, equal_nan=True)


def _numbers_in(value: dict[object, float] | tuple[Array, ...]) -> Array:
    return np.hstack(list(value.values()) if isinstance(value, dict) else value)


def _write_plan(runtime: LibraryRuntime, plan_folder: Path, probes_folder: Path) -> None:
    def library(method: str, rows: Array) -> Array:
        return runtime.run(method, {NUMBERS: rows})["output"]

    signature = runtime.signature
    plan = compile_model(runtime.model)
    plan.save(plan_folder)
    probes = parity.record(library, list(signature.methods), plan, len(signature.inputs))
    storage.save(probes, probes_folder)
