"""What a replica does before it listens: load its model, and see it answer."""

from pathlib import Path

from workers import runtimes
from workers.compiler.plan import Plan
from workers.orders import Serve
from workers.replica import gate
from workers.replica.explaining import Explanations
from workers.replica.samples import answered_sample
from workers.runtimes.base import Runtime
from workers.runtimes.plan import PlanRuntime


def load(order: Serve) -> tuple[Runtime, Explanations]:
    artifact, signature = Path(order.artifact), order.signature
    runtime: Runtime
    if order.plan is not None:
        runtime = PlanRuntime(Plan.load(Path(order.plan)), signature)
    else:
        runtime = runtimes.load(artifact, order.source, order.threads, signature.interface)
        runtime.adopt(signature)
    sample = None
    if examples := gate.Examples.load(artifact):
        gate.check(runtime, examples)
    elif signature.layout != "body":
        sample = answered_sample(runtime, None)
    instances = examples.instances if examples else None
    return runtime, Explanations(runtime, order.explanation_spec, instances, sample)
