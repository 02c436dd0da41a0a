"""Turns what is wanted into placements, and sees operations through. One runs at a time."""

import logging

from django.db import Error as DatabaseError

from endpoints.background import Every, Follower
from endpoints.models import Operation
from endpoints.services import batches, deployments, fleet, imports, operations, revisions

logger = logging.getLogger(__name__)

LEASE = "controller"
HOUSEKEEPING_S = 30.0


class Controller(Follower):
    def __init__(self, holder: str) -> None:
        super().__init__()
        self._holder = holder
        self._leading = False
        self._revision: int | None = None
        self._pending = False
        self._heartbeat = Every(revisions.HEARTBEAT_S)
        self._housekeeping = Every(HOUSEKEEPING_S)

    def tick(self) -> None:
        if beat := self._heartbeat():
            self._leading = False  # Until the database says otherwise.
            self._leading = fleet.hold_lease(LEASE, self._holder)
        if not self._leading:
            return
        revision = revisions.current()
        if beat or revision != self._revision:
            fleet.place_replicas()
        if beat or revision != self._revision or self._pending:
            self._advance_operations()
        self._revision = revision
        if beat:
            imports.resend_lost()
            batches.offer()
        if self._housekeeping():
            imports.collect_garbage()
            operations.forget_old()

    def _advance_operations(self) -> None:
        pending = Operation.objects.filter(done=False, deployed_model__isnull=False)
        self._pending = False
        for operation in pending.select_related("deployed_model").order_by("pk"):
            try:
                deployments.advance(operation)
            except DatabaseError:
                raise
            except Exception:  # One operation must not hold up the rest.
                logger.exception("%s could not be advanced", operation.name)
            # Gateways report without raising the revision, so these need polling.
            self._pending |= operation.awaited_revision is not None and not operation.done
