"""What a replica does before it listens: load its model, and see it answer."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from workers import runtimes
from workers.compiler.plan import Plan
from workers.dialects.base import Decode, Dialect, Served
from workers.dialects.choosing import dialect_for
from workers.link import CallHead
from workers.orders import Serve
from workers.replica import gate, saved_models
from workers.replica.explaining import Explanations
from workers.replica.samples import answered_sample
from workers.runtimes import first_steps
from workers.runtimes.base import Runtime
from workers.runtimes.plan import runtime_of
from workers.signature import Signature

MAX_DIALECTS = 32
MAX_HEADS = 1024
_FIRST_TEXTS = {"embed": "word", "rerank": {"query": "a", "text": "b"}, "generate": "Hello"}


class Loaded(NamedTuple):
    runtime: Runtime
    explanations: Explanations
    dialect_for: Callable[[bytes], tuple[Dialect, Decode]]
    """By a request's head."""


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
    return Loaded(runtime, explanations, dialects_of(signature, Served(order.name, order.version)))


def dialects_of(signature: Signature, served: Served) -> Callable[[bytes], tuple[Dialect, Decode]]:
    """Requests are merged only if they have the very same dialect, so each is made once."""

    @lru_cache(maxsize=MAX_DIALECTS)
    def shared(head: CallHead) -> Dialect:
        return dialect_for(signature, head, served)

    @lru_cache(maxsize=MAX_HEADS)
    def for_head(raw: bytes) -> tuple[Dialect, Decode]:
        head = CallHead.from_bytes(raw)
        dialect = shared(head._replace(json_bytes="", request=head.request.partition("\r")[0]))
        return dialect, dialect.decoder(head)

    return for_head
