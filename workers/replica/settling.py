"""Settles a signature from what the model shows, what its owner says, and its examples."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workers.dialects.cells import dates_in
from workers.dialects.instances import to_tensors
from workers.errors import Unservable
from workers.replica import gate, saved_models
from workers.replica.completing import complete_signature
from workers.replica.declaring import declare
from workers.replica.examples import read_examples
from workers.replica.gate import Examples
from workers.runtimes.base import LibraryRuntime
from workers.signature import Declaration, DeclaredField, Signature
from workers.tensors import Tensors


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
