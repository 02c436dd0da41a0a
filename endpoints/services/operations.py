"""Operations: long work that a client can poll."""

import time
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from endpoints.errors import ApiError, Code
from endpoints.models import Operation
from endpoints.names import Parent
from endpoints.services import revisions

MAX_PENDING = 1000
KEPT_FOR = timedelta(days=30)


def begin(
    kind: Operation.Kind, parent: Parent, subject: str, api_version: str, **fields: Any
) -> Operation:
    if Operation.objects.filter(done=False).count() >= MAX_PENDING:
        message = f"{MAX_PENDING:,} operations are pending: wait for some to end."
        raise ApiError(Code.RESOURCE_EXHAUSTED, message)
    return Operation.objects.create(
        kind=kind, subject=subject, api_version=api_version, **parent._asdict(), **fields
    )


def succeed(operation: Operation, **response: Any) -> None:
    _end(operation, response=response)


def fail(operation: Operation, error: ApiError) -> None:
    _end(operation, error_code=error.code.number, error_message=error.message.replace("\0", ""))


def _end(operation: Operation, **outcome: Any) -> None:
    """The first ending stands."""
    pending(operation).update(done=True, update_time=timezone.now(), **outcome)
    operation.done = True


def pending(operation: Operation) -> QuerySet[Operation]:
    return Operation.objects.filter(pk=operation.pk, done=False)


def wait(operation: Operation, timeout_s: float) -> None:
    """Bring an operation up to date when it ends, or when the time is up."""
    deadline = time.monotonic() + timeout_s
    while pending(operation).exists() and time.monotonic() < deadline:
        time.sleep(revisions.WAIT_POLL_S * 3)
    operation.refresh_from_db()


def forget_old() -> None:
    Operation.objects.filter(done=True, update_time__lt=timezone.now() - KEPT_FOR).delete()
