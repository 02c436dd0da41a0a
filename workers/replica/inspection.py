"""The parts of an import that load a model or a plan, and so run in a child process."""

import gc
import os
import resource
import sys
import traceback
import warnings
from pathlib import Path

from workers import runtimes
from workers.compiler import parity, storage
from workers.compiler.models import compile_model
from workers.compiler.plan import Plan
from workers.compiler.steps import NoPlan
from workers.errors import BadRequest, Unservable, summarise
from workers.orders import Inspect, Inspected, Verified, Verify
from workers.replica import gate
from workers.replica.settling import settle_signature
from workers.runtimes import first_steps
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.plan import runtime_of
from workers.tensors import Tensors

_OWN_CODE = ("predictor", "pyfunc")
_GC_ALLOCATIONS = 200_000
"""At Python's own 700, collections take a tenth of the time that importing scikit-learn does."""


def inspect(order: Inspect) -> Inspected:
    artifact = Path(order.artifact)
    os.chdir(artifact.parent)  # Scratch, for a model that writes where it stands.
    gc.set_threshold(_GC_ALLOCATIONS)
    runtime = runtimes.load(artifact, order.source, 1, order.declaration.predictor)
    memory_mb = _peak_memory_mb()
    with warnings.catch_warnings(action="ignore"):  # Probes are odd rows on purpose.
        try:
            examples, inputs = settle_signature(
                runtime, order.stated, order.declaration, order.examples
            )
        except BadRequest as error:
            raise Unservable(f"The examples cannot be read. {error}.") from None
        no_plan_reason, has_plan = runtime.compile(artifact), False
        if no_plan_reason is None:
            no_plan_reason = _make_plan(runtime, inputs, order)
            if not (has_plan := not no_plan_reason):
                first_steps.compile_into(runtime, inputs, artifact)
    counts = {}
    if examples:
        examples.save(artifact)
        gate.save_preview(runtime, examples, artifact)
        counts = {"instances": len(examples.instances), "expected": len(examples.expected or ())}
    is_own = order.source.format in _OWN_CODE or order.source.trusts_code
    is_repeatable = not (is_own or _has_loaded_code_from(artifact))
    return Inspected(
        runtime.name, runtime.signature, counts, no_plan_reason, is_repeatable, memory_mb, has_plan
    )


def _make_plan(runtime: LibraryRuntime, inputs: Tensors | None, order: Inspect) -> str:
    """Why there is none, or ""."""
    try:
        plan = compile_model(runtime.model, runtime.signature)
        plan.save(Path(order.plan))
        storage.save(parity.record(runtime, plan, inputs), Path(order.probes))
    except NoPlan as reason:
        return str(reason)
    except Exception as error:
        traceback.print_exc()
        return f"Compiling failed ({summarise(error)})."
    return ""


def _has_loaded_code_from(artifact: Path) -> bool:
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    return any(isinstance(file, str) and Path(file).is_relative_to(artifact) for file in files)


def _peak_memory_mb() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak >> (20 if sys.platform == "darwin" else 10)


def verify(order: Verify) -> Verified:
    compiled = runtime_of(Plan.load(Path(order.plan)), order.signature)
    probes = storage.load(parity.Probes, Path(order.probes))
    return Verified(parity.find_difference(compiled, probes) or "")
