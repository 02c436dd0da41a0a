"""The audit record: who changed what. A record is written in the transaction of its change."""

from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from django.db.models.functions import Now

from endpoints.models import AuditRecord

KEPT_FOR = timedelta(days=400)
MAX_RECORDS = 1_000_000

actor = ContextVar("actor", default="roost")
"""A view sets this. What Roost does by itself is under its own name."""


def record(action: str, subject: str, **detail: Any) -> None:
    AuditRecord.objects.create(actor=actor.get(), action=action, subject=subject, detail=detail)


def forget_old() -> None:
    AuditRecord.objects.filter(time__lt=Now() - KEPT_FOR).delete()
    if newest := AuditRecord.objects.order_by("pk").last():
        AuditRecord.objects.filter(pk__lte=newest.pk - MAX_RECORDS).delete()
