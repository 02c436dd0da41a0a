"""Importing a version: copy it, find its environment, load it in a child, and gate its plan."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec import ValidationError, convert, to_builtins

from endpoints import artifacts, containers
from endpoints.errors import ApiError, Code, invalid
from endpoints.services.imports import Imported
from workers.errors import BadRequest, Unservable
from workers.explain.spec import Spec, read
from workers.formats import opening_of
from workers.node import environments, hub, needs
from workers.node.children import Child, Launch, WarmParent, spawn
from workers.node.launching import SERVER, find_engine
from workers.node.survey import listed_in, survey
from workers.orders import Inspect, Inspected, Order, ReadParquet, Ready, Source, Verified, Verify
from workers.signature import Declaration, Signature

STEP_TIMEOUT_S = 900
LAST_WORDS_LINES = 40
FORK_MB = 12
"""What a fork of the warm parent is taken to need, until one has been measured."""

T = TypeVar("T")


class Interrupted(Exception):
    """The import was cancelled, or the worker is stopping and leaves it for the next one."""


class Node(NamedTuple):
    warm_parent: WarmParent
    is_wanted: Callable[[], bool]


def import_artifact(request: dict[str, Any], scratch: Path, node: Node) -> Imported:
    try:
        declaration = convert(request.get("declaration", {}), Declaration)
    except ValidationError as error:
        raise invalid(f"The declared signature is wrong: {error}.") from None
    try:
        explanation_spec = read(Spec, request.get("explanation_spec", {}), "explanationSpec")
    except BadRequest as error:
        raise invalid(f"{error}.") from None
    artifact, plan, probes = (scratch / name for name in ("artifact", "plan", "probes"))
    uri, pinned = request["artifact_uri"], {}
    if hub.is_repository(uri):
        pinned["artifact_uri"] = hub.fetch(uri, artifact, declaration.trust_remote_code)
    elif uri:
        artifacts.fetch(uri, artifact)
    container_spec = request.get("container_spec", {})
    try:
        if containers.has_server(container_spec):  # Its command is the admin's own word.
            facts = _describe_server(artifact, containers.own_image(container_spec))
            return Imported(
                artifact, None, facts | pinned | {"explanation_spec": to_builtins(explanation_spec)}
            )
        source, saved_with, listed, stated = survey(
            artifact, declaration, containers.framework(container_spec)
        )
        if pinned and not declaration.trust_remote_code:
            hub.refuse_code(source)
        examples = _fetch_examples(request.get("examples_uri"), scratch, node)
        own = environments.own_libraries()
        requirements = needs.requirements_for(source.format, saved_with, listed, own)
        environment, python = environments.choose(requirements, artifact)
    except Unservable as error:
        raise invalid(str(error)) from None

    order = Inspect(str(artifact), source, stated, declaration, examples, str(plan), str(probes))
    found = ask(order, spawn(python, threads=1), Inspected, node)
    no_plan_reason = found.no_plan_reason
    if found.has_plan:
        try:
            verify = Verify(str(plan), str(probes), found.signature)
            verdict = ask(verify, node.warm_parent.fork, Verified, node)
            no_plan_reason = verdict.no_plan_reason
        except ApiError as error:
            no_plan_reason = f"The plan could not be checked. {error.message}"
    has_plan = found.has_plan and not no_plan_reason
    facts = {
        "runtime": found.runtime,
        "source": to_builtins(source),
        "environment": to_builtins(environment),
        "signature": to_builtins(found.signature),
        "example_counts": found.example_counts,
        "no_plan_reason": no_plan_reason,
        # cloudpickle puts its owner's code in the pickle itself.
        "is_repeatable": has_plan or (found.is_repeatable and "cloudpickle" not in saved_with),
        "memory_mb": FORK_MB + _megabytes_in(plan) if has_plan else found.memory_mb,
        "explanation_spec": to_builtins(explanation_spec),
    }
    return Imported(artifact, plan if has_plan else None, facts | pinned)


def _megabytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*")) >> 20


def _describe_server(artifact: Path, image: str) -> dict[str, Any]:
    """Nothing is run: a server shows whether it works when it is deployed."""
    artifact.mkdir(exist_ok=True)
    if image:
        find_engine(image)
    requirements = [] if image else needs.without_comments(listed_in(artifact))
    signature = Signature(
        interface=image or "A command", layout="body", inputs=(), methods={"predict": ()}
    )
    return {
        "runtime": SERVER,
        "source": to_builtins(Source("", SERVER)),
        "environment": to_builtins(environments.choose(requirements, artifact).environment),
        "signature": to_builtins(signature),
        "no_plan_reason": "It is a server of its own.",
        "memory_mb": FORK_MB + _megabytes_in(artifact),
    }


def _fetch_examples(uri: str | None, scratch: Path, node: Node) -> str | None:
    if not uri:
        return None
    artifacts.fetch(uri, folder := scratch / "examples")
    match list(folder.iterdir()):
        case [file] if file.is_file():
            if opening_of(file).startswith(b"PAR1"):
                # Apart, so that no model's environment has to suit pyarrow.
                python = environments.choose(["pyarrow"], folder).python
                ask(ReadParquet(str(file)), spawn(python, threads=1), Ready, node)
            return str(file)
    raise invalid(f"{uri} is a folder, and the examples must be one file.")


def ask(order: Order, launch: Launch, expected: type[T], node: Node) -> T:
    changed = threading.Event()
    child = Child(order, launch, changed.set)
    try:
        while not child.ended and not isinstance(child.outcome, expected):
            if not node.is_wanted():
                raise Interrupted
            if time.monotonic() - child.started_at > STEP_TIMEOUT_S:
                message = f"The model did not load in {STEP_TIMEOUT_S} s."
                raise ApiError(Code.DEADLINE_EXCEEDED, message)
            changed.wait(0.25)
            changed.clear()
    finally:
        child.kill()
    if isinstance(child.outcome, expected):
        return child.outcome
    last_words = [] if child.outcome else [text for _, text in child.output][-LAST_WORDS_LINES:]
    raise invalid("\n".join([str(child.failure()), *last_words]))
