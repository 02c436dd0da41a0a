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
from workers.errors import BadRequest, Interrupted, Unservable
from workers.explain.spec import Spec, read
from workers.formats import opening_of
from workers.node import environments, hub, needs
from workers.node.children import Child, Launch, WarmParent, spawn
from workers.node.launching import SERVER, find_engine
from workers.node.survey import Survey, listed_in, survey
from workers.orders import Inspect, Inspected, Order, ReadParquet, Ready, Source, Verified, Verify
from workers.signature import Declaration, Signature

STEP_TIMEOUT_S = 900
CHECK_S = 0.25
LAST_WORDS_LINES = 40
FORK_MB = 12
"""What a fork of the warm parent is taken to need, until one has been measured."""

T = TypeVar("T")


class Node(NamedTuple):
    """What an import needs of its worker."""

    warm_parent: WarmParent
    is_wanted: Callable[[], bool]
    """It turns false once the import is cancelled or the worker is stopping."""


def import_artifact(request: dict[str, Any], scratch: Path, node: Node) -> Imported:
    """Raises ApiError with what the model's owner can do, or Interrupted."""
    declaration, explanation_spec = _read_request(request)
    uri, artifact = request["artifact_uri"], scratch / "artifact"
    if hub.is_on_hub(uri):
        uri = hub.fetch(uri, artifact, declaration.trust_remote_code)
    elif uri:
        artifacts.fetch(uri, artifact)
    container_spec = request.get("container_spec", {})
    try:
        if containers.has_server(container_spec):  # Its command is the admin's own word.
            imported = _import_server(artifact, containers.own_image(container_spec))
        else:
            found = survey(artifact, declaration, containers.framework(container_spec))
            if hub.is_on_hub(uri) and not declaration.trust_remote_code:
                hub.refuse_code(found.source)
            examples = _fetch_examples(request.get("examples_uri"), scratch, node)
            imported = _import_model(artifact, found, declaration, examples, node)
    except Unservable as error:
        raise invalid(str(error)) from None
    imported.facts.update(artifact_uri=uri, explanation_spec=to_builtins(explanation_spec))
    return imported


def _read_request(request: dict[str, Any]) -> tuple[Declaration, Spec]:
    """Control passes these two on unread, since only a worker knows their forms."""
    try:
        return (
            convert(request.get("declaration", {}), Declaration),
            read(Spec, request.get("explanation_spec", {}), "explanationSpec"),
        )
    except ValidationError as error:
        raise invalid(f"The declared signature is wrong: {error}.") from None
    except BadRequest as error:
        raise invalid(f"{error}.") from None


def _import_model(
    artifact: Path, found: Survey, declaration: Declaration, examples: str | None, node: Node
) -> Imported:
    source, plan, probes = found.source, artifact.with_name("plan"), artifact.with_name("probes")
    requirements = needs.requirements_for(
        source.format, found.saved_with, found.requirements, environments.own_libraries()
    )
    environment, python = environments.choose(requirements, artifact)
    order = Inspect(
        str(artifact), source, found.stated, declaration, examples, str(plan), str(probes)
    )
    inspected = _ask(order, spawn(python, threads=1), Inspected, node)
    no_plan_reason = inspected.no_plan_reason
    if inspected.has_plan:
        no_plan_reason = _check_plan(Verify(str(plan), str(probes), inspected.signature), node)
    has_plan = inspected.has_plan and not no_plan_reason
    # cloudpickle puts its owner's code in the pickle itself.
    runs_only_libraries = inspected.is_repeatable and "cloudpickle" not in found.saved_with
    facts = {
        "runtime": inspected.runtime,
        "source": to_builtins(source),
        "environment": to_builtins(environment),
        "signature": to_builtins(inspected.signature),
        "example_counts": inspected.example_counts,
        "no_plan_reason": no_plan_reason,
        "is_repeatable": has_plan or runs_only_libraries,
        "memory_mb": FORK_MB + _megabytes_in(plan) if has_plan else inspected.memory_mb,
    }
    return Imported(artifact, plan if has_plan else None, facts)


def _check_plan(order: Verify, node: Node) -> str:
    """The parity gate, run where the plan would serve. Returns why it cannot, or ""."""
    try:
        return _ask(order, node.warm_parent.fork, Verified, node).no_plan_reason
    except ApiError as error:
        return f"The plan could not be checked. {error.message}"


def _megabytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*")) >> 20


def _import_server(artifact: Path, image: str) -> Imported:
    """Nothing is run: a server shows whether it works when it is deployed."""
    artifact.mkdir(exist_ok=True)
    if image:
        find_engine(image)
    requirements = [] if image else needs.without_comments(listed_in(artifact))
    signature = Signature(
        interface=image or "A command", layout="body", inputs=(), methods={"predict": ()}
    )
    facts = {
        "runtime": SERVER,
        "source": to_builtins(Source("", SERVER)),
        "environment": to_builtins(environments.choose(requirements, artifact).environment),
        "signature": to_builtins(signature),
        "no_plan_reason": "It is a server of its own.",
        "memory_mb": FORK_MB + _megabytes_in(artifact),
    }
    return Imported(artifact, None, facts)


def _fetch_examples(uri: str | None, scratch: Path, node: Node) -> str | None:
    if not uri:
        return None
    artifacts.fetch(uri, folder := scratch / "examples", will_edit=True)
    match list(folder.iterdir()):
        case [file] if file.is_file():
            if opening_of(file).startswith(b"PAR1"):
                # Apart, so that no model's environment has to suit pyarrow.
                python = environments.choose(["pyarrow"], folder).python
                _ask(ReadParquet(str(file)), spawn(python, threads=1), Ready, node)
            return str(file)
    raise invalid(f"{uri} is a folder, and the examples must be one file.")


def _ask(order: Order, launch: Launch, expected: type[T], node: Node) -> T:
    """Have a child carry out an order, and return its report."""
    changed = threading.Event()
    child = Child(order, launch, changed.set)
    try:
        while not child.ended and not isinstance(child.outcome, expected):
            if not node.is_wanted():
                raise Interrupted
            if time.monotonic() - child.started_at > STEP_TIMEOUT_S:
                message = f"The model did not load in {STEP_TIMEOUT_S} s."
                raise ApiError(Code.DEADLINE_EXCEEDED, message)
            changed.wait(CHECK_S)
            changed.clear()
    finally:
        child.kill()
    if isinstance(child.outcome, expected):
        return child.outcome
    last_words = [] if child.outcome else [text for _, text in child.output][-LAST_WORDS_LINES:]
    raise invalid("\n".join([str(child.failure()), *last_words]))
