"""From an upload request to a version. A worker does the middle part, as a task."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from endpoints import artifacts, staging
from endpoints.errors import ApiError, Code
from endpoints.models import Artifact, Model, Operation, Version
from endpoints.names import DEFAULT_ALIAS, Parent, VersionName
from endpoints.services import audit, fleet, operations, revisions, tasks, versions

TASK = "roost.import_version"
MAX_ATTEMPTS = 3
RESEND_AFTER = timedelta(seconds=5)


@dataclass(frozen=True)
class Imported:
    artifact: Path
    plan: Path | None
    facts: dict[str, Any]
    """What the import learned, as fields of the version."""


def upload(
    parent: Parent,
    model_id: str,
    api_version: str,
    *,
    new_model: bool,
    of_model: dict[str, Any],
    of_version: dict[str, Any],
    aliases: list[str],
    files: dict[str, Any],
) -> Operation:
    """`files` is for the worker: where the artifact and examples are, and what is declared."""
    request = {"new_model": new_model, "model": of_model, "version": of_version, "aliases": aliases}
    request["files"] = files
    with revisions.change():
        _existing_model(parent, model_id, new_model)
        operation = operations.begin(
            Operation.Kind.UPLOAD_MODEL, parent, f"models/{model_id}", api_version, request=request
        )
        audit.record(operation.kind, f"{parent}/models/{model_id}", uri=files["artifact_uri"])
        transaction.on_commit(partial(tasks.send, TASK, operation.pk))
    return operation


def _existing_model(parent: Parent, model_id: str, new_model: bool) -> Model | None:
    name = VersionName(parent, model_id)
    if not new_model:
        return versions.find(name).model
    if Model.objects.filter(**parent._asdict(), model_id=model_id).exists():
        message = f"Model {name} exists. To add a version, name it as parentModel."
        raise ApiError(Code.ALREADY_EXISTS, message)
    return None


def pending() -> QuerySet[Operation]:
    return Operation.objects.filter(kind=Operation.Kind.UPLOAD_MODEL, done=False)


@transaction.atomic
def claim(operation_pk: int, worker_pk: int) -> Operation | None:
    """The operation, unless another run of the task has it or has ended it."""
    free = pending().filter(pk=operation_pk, worker=None)
    if not free.update(worker=worker_pk, attempts=F("attempts") + 1):
        return None
    operation = Operation.objects.get(pk=operation_pk)
    if operation.attempts > MAX_ATTEMPTS:
        fail(
            operation,
            ApiError(Code.ABORTED, f"A worker stopped during this import {MAX_ATTEMPTS} times."),
        )
        return None
    return operation


def _claimed(operation: Operation) -> QuerySet[Operation]:
    claim = {"worker": operation.worker_id, "attempts": operation.attempts}
    return pending().filter(pk=operation.pk, **claim)


def is_still_claimed(operation: Operation) -> bool:
    return _claimed(operation).exists()


def finish(operation: Operation, imported: Imported) -> None:
    """Store its folders and write the version, unless the claim was lost meanwhile."""
    folders = {"artifact": imported.artifact, "plan": imported.plan}
    sealed = {key: (folder, artifacts.seal(folder)) for key, folder in folders.items() if folder}
    for folder, digest in sealed.values():
        _publish(folder, digest)
    request = operation.request
    model_id = operation.subject.removeprefix("models/")
    with revisions.change():
        if not is_still_claimed(operation):
            return
        model = _existing_model(operation.parent, model_id, request["new_model"]) or Model(
            **operation.parent._asdict(), model_id=model_id, **request["model"]
        )
        fields = {"number": model.last_version + 1, **request["version"], **imported.facts}
        model.last_version = max(model.last_version, fields["number"])
        model.save()
        version = Version(model=model, **fields)
        for key, (folder, digest) in sealed.items():
            artifacts.admit(folder, digest)
            setattr(version, f"{key}_id", digest)
        version.save()
        default = [DEFAULT_ALIAS] if request["new_model"] else []
        versions.assign_aliases(version, request["aliases"] + default)
        operations.succeed(operation, model=model.name, modelVersionId=str(version.number))
    _discard_uploads(operation)


def _publish(folder: Path, digest: str) -> None:
    """The row is written outside the version's transaction, and so outlasts a failure of that.

    It is how `garbage.collect` finds the files of a version that never came to be.
    """
    Artifact.objects.get_or_create(digest=digest)
    try:
        artifacts.publish(folder, digest)
    finally:  # If the import was cancelled meanwhile, the row may have been collected.
        Artifact.objects.get_or_create(digest=digest)


def fail(operation: Operation, error: ApiError) -> None:
    with revisions.change():
        if not is_still_claimed(operation):
            return
        operations.fail(operation, error)
    _discard_uploads(operation)


def cancel(operation: Operation) -> None:
    """A worker that has it sees that its claim is gone, and stops."""
    with revisions.change():
        operations.fail(operation, ApiError(Code.CANCELLED, "It was cancelled."))


def release(operation: Operation) -> None:
    """Give up a claim, so that the import is offered again."""
    _claimed(operation).update(worker=None)


def sources_of(operation: Operation) -> list[str]:
    """The URIs that it reads."""
    files = operation.request["files"]
    return list(filter(None, (files["artifact_uri"], files["examples_uri"])))


def _discard_uploads(operation: Operation) -> None:
    for uri in sources_of(operation):
        staging.discard_upload(uri)


def resend_lost() -> None:
    """Offer again the imports whose message, or whose worker, went missing."""
    pending().filter(worker__seen_time__lt=revisions.alive_since()).update(worker=None)
    if not fleet.open_workers().exclude(operations__done=False).exists():
        return  # They are busy, so a message that waits is not lost, and copies would pile up.
    waiting = pending().filter(worker=None, update_time__lt=timezone.now() - RESEND_AFTER)
    for operation_pk in waiting.order_by("pk").values_list("pk", flat=True)[:10]:
        Operation.objects.filter(pk=operation_pk).update(update_time=timezone.now())
        tasks.send(TASK, operation_pk)
