"""The parts of an import that load a model or a plan, and so run in a child process."""

import os
import resource
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workers import runtimes
from workers.compiler import parity, storage
from workers.compiler.models import compile_model
from workers.compiler.plan import Plan
from workers.compiler.steps import NoPlan
from workers.dialects.cells import dates_in
from workers.dialects.instances import to_tensors
from workers.errors import BadRequest, Unservable, summarise
from workers.orders import Inspect, Inspected, Verified, Verify
from workers.replica import gate, saved_models
from workers.replica.completing import complete_signature
from workers.replica.declaring import declare
from workers.replica.examples import read_examples
from workers.replica.gate import Examples
from workers.runtimes import first_steps
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.plan import runtime_of
from workers.signature import Declaration, DeclaredField, Signature
from workers.tensors import Tensors

_OWN_CODE = ("predictor", "pyfunc")


def inspect(order: Inspect) -> Inspected:
    artifact = Path(order.artifact)
    os.chdir(artifact.parent)  # Scratch, for a model that writes where it stands.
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


def settle_signature(
    runtime: LibraryRuntime,
    stated: Declaration,
    declaration: Declaration,
    examples_file: str | None,
) -> tuple[Examples | None, Tensors | None]:
    """Leave the runtime with its final signature. Returns the examples, also as its inputs."""
    shown = declare(runtime.signature, stated, hints_only=True)
    examples = None
    if examples_file:
        signature, examples = read_examples(Path(examples_file), shown, declaration)
    else:
        signature = declare(shown, declaration)
    if signature.layout == "body" or signature.task:
        runtime.adopt(signature)
        if examples:
            gate.check(runtime, Examples(examples.instances))
        return examples, None
    if signature.signature_defs:
        runtime.adopt(signature)
        runtime.adopt(saved_models.complete(runtime))
        if examples:
            gate.check(runtime, Examples(examples.instances))
        else:
            saved_models.check_default(runtime)
        return examples, None
    if not signature.inputs:
        raise Unservable(
            f"The {signature.interface} does not say what it takes: it is not fitted, or it needs "
            "--examples or --signature."
        )

    failures = []
    for candidate, instances in _readings(signature, shown, declaration, examples):
        inputs = to_tensors(instances, candidate) if instances else None
        runtime.adopt(candidate)
        try:
            runtime.adopt(complete_signature(runtime, inputs))
        except Unservable as failure:
            failures.append(failure)
        else:
            return examples and replace(examples, instances=instances), inputs
    raise failures[0]


def _readings(
    signature: Signature, shown: Signature, declaration: Declaration, examples: Examples | None
) -> Iterator[tuple[Signature, list[object]]]:
    """A file does not show whether the model was trained on dates or on their text. Try both."""
    yield signature, examples.instances if examples else []
    if not examples or signature.layout != "columns":
        return
    settled = {f.name for f in shown.inputs if f.dtype != "any"} | {
        f.name for f in declaration.inputs
    }
    names = [field.name for field in signature.inputs]
    rows = [
        [one.get(n) for n in names] if isinstance(one, dict) else list(one)
        for one in examples.instances
    ]
    dated = []
    for at, field in enumerate(signature.inputs):
        if (
            field.dtype == "string"
            and field.name not in settled
            and (found := dates_in([row[at] for row in rows]))
        ):
            dtype, moments = found
            dated.append(DeclaredField(field.name, dtype))
            for row, moment in zip(rows, moments, strict=True):
                row[at] = moment
    if dated:
        yield declare(signature, Declaration(tuple(dated))), list(rows)
