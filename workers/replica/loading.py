"""What a replica does before it listens: load its model, and see it answer."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from workers import runtimes
from workers.compiler.plan import Plan
from workers.dialects.base import Served
from workers.orders import Serve
from workers.replica import gate, saved_models
from workers.replica.explaining import Explanations
from workers.replica.reading import Reader, readers_of
from workers.replica.samples import answered_sample
from workers.runtimes import first_steps
from workers.runtimes.base import Runtime
from workers.runtimes.plan import runtime_of

_FIRST_TEXTS = {"embed": "word", "rerank": {"query": "a", "text": "b"}, "generate": "Hello"}


class Loaded(NamedTuple):
    runtime: Runtime
    explanations: Explanations
    reader_for: Callable[[bytes], Reader]


def load(order: Serve) -> Loaded:
    artifact, signature = Path(order.artifact), order.signature
    runtime: Runtime
    if order.plan is not None:
        runtime = runtime_of(Plan.load(Path(order.plan)), signature)
    else:
        library = runtimes.load(artifact, order.source, order.threads, signature.interface)
        library.adopt(signature)
        runtime = first_steps.speed_up(library, artifact)
    sample = None
    if examples := gate.Examples.load(artifact):
        gate.check(runtime, examples)
    elif signature.signature_defs:
        sample = saved_models.check_default(runtime)
    elif signature.task:
        gate.check(runtime, gate.Examples([_FIRST_TEXTS[signature.task]]), max_new_tokens=1)
    elif signature.layout != "body":
        sample = answered_sample(runtime, None)
    if signature.signature_defs and order.source.warm_up:
        saved_models.warm_up(runtime)
    instances = examples.instances if examples else None
    explanations = Explanations(runtime, order.explanation_spec, instances, sample)
    served = Served(order.name, order.version)
    return Loaded(runtime, explanations, readers_of(signature, served, explanations))
