"""Importing a version: copy it, load it in a child, compile it, and gate the plan."""

import threading
import time
from pathlib import Path
from typing import TypeVar

from msgspec import to_builtins

from endpoints import artifacts
from endpoints.errors import ApiError, Code, invalid
from endpoints.services.imports import Imported
from workers.node.children import Child, Launch, spawn
from workers.node.supervisor import Supervisor
from workers.orders import Inspect, Inspected, Order, Verified, Verify

STEP_TIMEOUT_S = 900
LAST_WORDS_LINES = 40

T = TypeVar("T")


class Interrupted(Exception):
    """The worker is stopping. The import is left for the next one."""


def import_artifact(uri: str, scratch: Path, supervisor: Supervisor) -> Imported:
    artifact, plan, probes = (scratch / name for name in ("artifact", "plan", "probes"))
    artifacts.fetch(uri, artifact)
    order = Inspect(str(artifact), str(plan), str(probes))
    found = _ask(order, spawn(threads=1), Inspected, supervisor)
    no_plan_reason = found.no_plan_reason
    if not no_plan_reason:
        try:
            verify = Verify(str(plan), str(probes))
            verdict = _ask(verify, supervisor.warm_parent.fork, Verified, supervisor)
            no_plan_reason = verdict.no_plan_reason
        except ApiError as error:
            no_plan_reason = f"The plan could not be checked. {error.message}"
    facts = {
        "runtime": found.runtime,
        "libraries": found.libraries,
        "signature": to_builtins(found.signature),
        "no_plan_reason": no_plan_reason,
    }
    return Imported(artifact, None if no_plan_reason else plan, facts)


def _ask(order: Order, launch: Launch, expected: type[T], supervisor: Supervisor) -> T:
    changed = threading.Event()
    child = Child(order, launch, changed.set)
    try:
        while not child.ended and not isinstance(child.outcome, expected):
            if supervisor.stopping.is_set():
                raise Interrupted
            if time.monotonic() - child.started_at > STEP_TIMEOUT_S:
                message = f"The model did not load in {STEP_TIMEOUT_S} s."
                raise ApiError(Code.DEADLINE_EXCEEDED, message)
            changed.wait(0.1)
            changed.clear()
    finally:
        child.kill()
    if isinstance(child.outcome, expected):
        return child.outcome
    last_words = [] if child.outcome else [text for _, text in child.output][-LAST_WORDS_LINES:]
    raise invalid("\n".join([str(child.failure()), *last_words]))
