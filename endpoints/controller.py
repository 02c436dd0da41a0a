"""Turns what is wanted into placements, and sees operations through. One runs at a time."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from django.db import Error as DatabaseError

from endpoints.background import Every, Follower, Routine
from endpoints.models import Operation, Rollout, Worker
from endpoints.services import (
    audit,
    batches,
    deployments,
    fleet,
    following,
    garbage,
    imports,
    operations,
    placing,
    request_log,
    revisions,
    rollouts,
    usage,
    users,
)
from endpoints.services.autoscaling import Autoscaler

logger = logging.getLogger(__name__)

LEASE = "controller"
FOLD_S = 10.0
HOUSEKEEPING_S = 30.0
EVERYTHING = -1
"""A revision before all others, so that everything counts as changed since."""

T = TypeVar("T", Operation, Rollout)


class Controller(Follower):
    """Every control process has one, and only the one that holds the lease acts."""

    def __init__(self, name: str, address: str, certificate: str = "") -> None:
        super().__init__()
        self.is_leading = False
        self._name, self._address, self._certificate = name, address, certificate
        self._heartbeat = Every(revisions.HEARTBEAT_S)
        self._last_beat = 0.0
        self._workers: list[Worker] = []
        self._loads: usage.Loads = {}
        self._is_waiting = self._is_short_of_room = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Whatever kept this process from the database may have kept the workers from it too."""
        self._patient_until = time.monotonic() + revisions.SILENCE.total_seconds()
        self._revision = EVERYTHING
        self._autoscaler = Autoscaler()

    def lost_database(self) -> None:
        self.is_leading = False

    def tick(self) -> None:
        if beat := self._heartbeat():
            self._beat()
        if not self.is_leading:
            return
        revision = revisions.current()
        if beat or revision != self._revision:
            self._read_workers()
        # A beat is a reason to look again only at what is known to be waiting.
        has_changed = revision != self._revision
        if has_changed or (beat and self._is_short_of_room):
            busy = {pk for pk, load in self._loads.items() if load.requests or load.open_s}
            self._is_short_of_room = placing.place_replicas(self._revision, self._workers, busy)
        if has_changed:
            self._autoscaler.forget_settings()
            following.follow_aliases(self._revision)
        if has_changed or self._is_waiting:
            self._advance()
        self._revision = revision

    @property
    def is_patient(self) -> bool:
        """Whether it is too soon after a start or an outage to take a silent worker for dead."""
        return time.monotonic() < self._patient_until

    def _beat(self) -> None:
        fleet.report_control(self._name, self._address, self._certificate)
        self.is_leading = fleet.hold_lease(LEASE, self._name)
        now = time.monotonic()
        if now - self._last_beat > revisions.SILENCE.total_seconds() / 2:
            self._start_afresh()
        self._last_beat = now
        if self.is_leading:
            self._loads = usage.recent()
            self._autoscaler.scale(self._loads, now)
        else:
            self._revision, self._autoscaler = EVERYTHING, Autoscaler()

    def _read_workers(self) -> None:
        alive = Worker.objects.exclude(door="") if self.is_patient else fleet.live_workers()
        workers = list(alive.order_by("pk"))
        if list(map(_standing, workers)) != list(map(_standing, self._workers)):
            self._revision = EVERYTHING
        self._workers = workers

    def _advance(self) -> None:
        _each(rollouts.active().select_related("endpoint", "operation"), rollouts.advance)
        pending = Operation.objects.filter(done=False, deployed_model__isnull=False)
        rows = list(pending.select_related("deployed_model").order_by("pk"))
        _each(rows, deployments.advance)
        self._is_waiting = bool(rows)  # A rollout has an operation too.


def _standing(worker: Worker) -> tuple[object, ...]:
    """What of a worker bears on placement."""
    return worker.token, worker.drained, worker.leaving


def _each(rows: Iterable[T], advance: Callable[[T], None]) -> None:
    for row in rows:
        try:
            advance(row)
        except DatabaseError:
            raise
        except Exception:  # One must not hold up the rest.
            logger.exception("%s could not be advanced", row.name)


class Housekeeper(Routine):
    """The leader's work that waits on the broker or the store, and must not hold up the rest."""

    period_s = 2.0

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self._controller = controller
        self._fold_due = Every(FOLD_S)
        self._tidying_due = Every(HOUSEKEEPING_S)

    def tick(self) -> None:
        if not self._controller.is_leading:
            return
        if self._fold_due():
            usage.fold()
        if self._controller.is_patient:
            return
        if Operation.objects.filter(done=False).exists():
            imports.resend_lost()
        if batches.active().exists():
            batches.offer()
        if self._tidying_due():
            for service in (audit, operations, request_log, usage, users):
                service.forget_old()
            fleet.forget_dead()
            try:
                garbage.collect()
            except OSError as error:
                logger.warning("The artifact store cannot be tidied: %s", error)
