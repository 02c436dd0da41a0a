"""What only running a SavedModel can show. Its methods may take anything, and give anything."""

from importlib import import_module

from msgspec.structs import replace

from workers.dialects.choosing import dialect_for
from workers.errors import BadRequest, Unservable, summarise
from workers.link import CallHead
from workers.replica.batching import Batcher
from workers.replica.completing import rows_are_independent
from workers.replica.jobs import Failure, Job
from workers.replica.samples import made_up
from workers.runtimes.base import Runtime
from workers.signature import Signature, SignatureDef, row_fields
from workers.tensors import Array, Tensors

MAX_WARM_UP_RECORDS = 1000


def complete(runtime: Runtime) -> Signature:
    """With each method's outputs, and whether its requests may be merged."""
    signature, definitions = runtime.signature, dict(runtime.signature.signature_defs)
    for method in signature.methods:
        independent = _has_independent_rows(runtime, method, definitions[method])
        definitions[method] = replace(definitions[method], independent_rows=independent)
    methods = {method: row_fields(definitions[method].outputs) for method in signature.methods}
    completed = replace(signature, methods=methods, signature_defs=definitions)
    return completed.for_method(signature.default_method)


def _has_independent_rows(runtime: Runtime, method: str, definition: SignatureDef) -> bool:
    tensors, vouched = definition.inputs + definition.outputs, bool(runtime.signature.max_rows)
    if not (definition.inputs and all(each.shape and each.shape[0] is None for each in tensors)):
        return False
    if not (vouched or definition.independent_rows):
        return False
    # No made-up string could show that a batch is, say, padded to its longest text.
    if not vouched and any(each.dtype == "bytes" for each in definition.inputs):
        return False
    try:
        return rows_are_independent(runtime, method, _answered(runtime, method))
    except runtime.caller_errors:
        return vouched
    except Exception:
        return False


def check_default(runtime: Runtime) -> Tensors | None:
    """A row that the default method has answered, if it takes any that can be made up."""
    signature = runtime.signature
    try:
        return _answered(runtime, signature.default_method)
    except runtime.caller_errors as error:
        inputs = signature.signature_defs[signature.default_method].inputs
        known = all(
            "float" in each.dtype and each.shape and None not in each.shape[1:] for each in inputs
        )
        if known and not runtime.warm_up_records():
            raise Unservable(
                f"The model loads but fails on a made-up row ({summarise(error)}): if real rows "
                "would do better, give it examples or warm-up requests."
            ) from error
        print("The default signature takes no made-up row, so that has not been tried.")
        return None
    except Exception as error:
        raise Unservable(f"The model loads but cannot predict ({summarise(error)}).") from error


def _answered(runtime: Runtime, method: str) -> Tensors:
    """A made-up row that the method has answered. If there is none, raise its first refusal."""
    refusals = []
    signature = runtime.signature.for_method(method)
    declared = {each.name: each.shape for each in signature.signature_defs[method].inputs}
    for sample in made_up(signature):
        try:
            runtime.run(method, {k: _shaped(row, declared[k]) for k, row in sample.items()})
        except runtime.caller_errors as refusal:
            refusals.append(refusal)
        else:
            return sample
    raise refusals[0]


def _shaped(row: Array, shape: tuple[int | None, ...] | None) -> Array:
    return row.reshape(()) if shape == () else row.repeat((shape and shape[0]) or 1, axis=0)


def warm_up(runtime: Runtime) -> None:
    """Replay the saved requests. As in TF Serving, one that fails stops the model."""
    if not (records := runtime.warm_up_records()):
        return
    if len(records) > MAX_WARM_UP_RECORDS:
        raise Unservable(f"The model has more than {MAX_WARM_UP_RECORDS:,} warm-up requests.")
    grpc, batcher = import_module("workers.dialects.tfserving.grpc"), Batcher(runtime)
    for number, record in enumerate(records):
        try:
            for verb, body in grpc.requests_in_log(record):
                dialect = dialect_for(runtime.signature, CallHead(verb))
                job = Job(None, 0, dialect, *dialect.decode(body))
                if isinstance(result := batcher.finish(job), Failure):
                    raise BadRequest(result.message)
        except BadRequest as error:
            raise Unservable(f"Warm-up request {number} failed: {error}") from None
    print(f"Answered {len(records):,} warm-up requests.")
