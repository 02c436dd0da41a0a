"""Keeps a worker's replicas equal to those that the database assigns to it."""

import os
import threading

from endpoints.background import Every, Follower
from endpoints.models import LogLine
from endpoints.services import fleet, revisions
from workers.node.children import WarmParent
from workers.node.slots import Slot

CONCURRENT_IMPORTS = 2
LOGS_PERIOD_S = 0.2
DRAIN_GRACE_S = 5
SHUTDOWN_DRAIN_S = 30


def count_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)  # Linux has it, and macOS does not.
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Supervisor(Follower):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.warm_parent = WarmParent()
        self.worker = fleet.register_worker(name, count_cores())
        self.import_places = threading.Semaphore(CONCURRENT_IMPORTS)
        self.batch_cores = threading.Semaphore(self.worker.cores)
        self.stopping = threading.Event()
        self._slots: dict[int, Slot] = {}
        self._revision: int | None = None
        self._unrouted: set[int] = set()
        """Replicas that no gateway will send anything more."""
        self._stopped: set[int] = set()
        self._withdrawn_revision: int | None = None
        self._warm = False
        self._logs: list[LogLine] = []
        self._heartbeat = Every(revisions.HEARTBEAT_S)
        self._logs_due = Every(LOGS_PERIOD_S)

    def tick(self) -> None:
        try:
            self._read_assignment()
        finally:  # With the database away, what was last wanted is still wanted.
            self._tend_slots()
        self._report()

    def _read_assignment(self) -> None:
        if (revision := revisions.current()) != self._revision:
            assigned = self.worker.replicas.select_related(
                "deployed_model__version", "deployed_model__endpoint"
            )
            rows = {row.pk: row for row in assigned}
            self._unrouted |= self._slots.keys() - rows.keys()
            for pk, row in rows.items():
                if pk in self._slots:
                    self._slots[pk].row = row
                elif pk not in self._stopped and not self.stopping.is_set():
                    self._slots[pk] = Slot(row, self.warm_parent, self.bell.ring)
            self._revision = revision
        for pk, slot in self._slots.items():
            retired = slot.row.retired_revision or self._withdrawn_revision
            if retired and pk not in self._unrouted and revisions.is_served(retired):
                self._unrouted.add(pk)

    def _tend_slots(self) -> None:
        threads = max(1, self.worker.cores // (len(self._slots) + 1))  # One share is the gateway's.
        for pk, slot in list(self._slots.items()):
            if pk not in self._unrouted:
                if slot.row.retired_revision is None and not self.stopping.is_set():
                    slot.keep_running(threads)
            elif slot.stop(slot.row.deployed_model.endpoint.timeout_s + DRAIN_GRACE_S):
                self._logs += self._slots.pop(pk).take_logs()
                self._unrouted.discard(pk)
                if slot.row.retired_revision:
                    self._stopped.add(pk)

    def _report(self) -> None:
        changed = {pk: dict(s.status) for pk, s in self._slots.items() if s.status != s.reported}
        if changed or self._stopped or self._logs_due():  # Before a failure is announced.
            logs, self._logs = self._logs, []
            fleet.append_logs(logs + [line for s in self._slots.values() for line in s.take_logs()])
        if self._withdrawn_revision:
            changed = {}
        if changed or self._stopped:
            fleet.report_replicas(changed, self._stopped)
            self._stopped.clear()
            for pk, status in changed.items():
                self._slots[pk].reported = status
        if self.stopping.is_set():
            if self._withdrawn_revision is None:
                self._withdrawn_revision = fleet.withdraw_worker(self.worker)
            self.finished = not self._slots
        elif self._heartbeat() or (not self._warm and self.warm_parent.is_warm()):
            self._warm = self.warm_parent.is_warm()
            fleet.report_worker(self.worker, self._warm)

    def shut_down(self) -> None:
        """Leave the routes, let replicas finish their work, and stop them."""
        self.stopping.set()
        self.bell.ring()
        self.join(SHUTDOWN_DRAIN_S)
        self.warm_parent.close()
