"""Keeps a worker's replicas equal to those that the database assigns to it."""

import logging
import os
import shutil
import signal
import socket
import threading
import time
from typing import NamedTuple

from endpoints.background import Every, Follower
from endpoints.models import Version
from endpoints.services import fleet, revisions, usage
from workers.node import launching
from workers.node.children import WarmParent
from workers.node.door import Door
from workers.node.keeper import Keeper
from workers.node.sweeping import Sweeper

logger = logging.getLogger(__name__)

CONCURRENT_IMPORTS = 2
HAND_OVER_S = 120
SHUTDOWN_DRAIN_S = 30


class Offer(NamedTuple):
    """What a worker offers, and where."""

    name: str
    cores: int
    memory_mb: int
    listener: socket.socket
    address: str


class Supervisor(Follower):
    """The worker's one voice in the database: it reads what to run, and reports how that goes."""

    def __init__(self, offer: Offer, door_key: str) -> None:
        super().__init__()
        self.warm_parent = WarmParent()
        self.worker = fleet.register_worker(
            offer.name, offer.cores, offer.memory_mb, offer.address, door_key
        )
        # What its replicas left, if its last life was cut short.
        shutil.rmtree(launching.scratch_of(self.worker.pk), ignore_errors=True)
        self.import_places = threading.Semaphore(CONCURRENT_IMPORTS)
        self.batch_cores = threading.Semaphore(offer.cores)
        self.stopping = threading.Event()
        self._keeper = Keeper(self.worker, self.warm_parent, self.bell.set)
        self._door = Door(offer.listener, self.worker.token, self._keeper.admit)
        self._revision = -1
        self._retired: dict[int, int] = {}
        """Replicas that gateways may still send requests to, with the revision that ends that."""
        self._leaving_since: float | None = None
        self._has_withdrawn = self._warm = False
        self._heartbeat = Every(revisions.HEARTBEAT_S)

    def run(self) -> None:
        for thread in (self._keeper, self._door, Sweeper()):
            thread.start()
        super().run()

    def tick(self) -> None:
        if not self._has_withdrawn:
            self._read_assignment()
            self._beat()
        self._unroute_retired()
        self._report()
        if self.stopping.is_set():
            self._leave()

    def _read_assignment(self) -> None:
        if (revision := revisions.current()) == self._revision:
            return
        assigned, known = self.worker.replicas, self._keeper.assigned()
        changed = assigned.filter(deployed_model__endpoint__revision__gt=self._revision)
        with revisions.snapshot():
            rows = list(changed.select_related("deployed_model__endpoint"))
            versions = Version.objects.in_bulk({row.deployed_model.version_id for row in rows})
        for deployed in (row.deployed_model for row in rows):  # One copy, however many use it.
            deployed.version = versions[deployed.version_id]
        self._keeper.assign(rows)
        self._retired |= {row.pk: row.retired_revision for row in rows if row.retired_revision}
        self._keeper.unroute(known - set(assigned.values_list("pk", flat=True)))
        self._revision = revision

    def _unroute_retired(self) -> None:
        """Let the keeper stop those that every gateway has taken out of its routes."""
        served = set(filter(revisions.is_served, set(self._retired.values())))
        if unrouted := [pk for pk, revision in self._retired.items() if revision in served]:
            self._keeper.unroute(unrouted)
            for pk in unrouted:
                del self._retired[pk]

    def _beat(self) -> None:
        if not (self._heartbeat() or (not self._warm and self.warm_parent.is_warm())):
            return
        self._warm = self.warm_parent.is_warm()
        if not fleet.report_worker(self.worker, self._warm) and not self.stopping.is_set():
            logger.error(
                "Another worker has taken the name %s, so this one stops.", self.worker.name
            )
            os.kill(os.getpid(), signal.SIGTERM)
            self.stopping.set()
        if cpu := self._keeper.take_cpu():
            usage.report(f"worker {self.worker.name}", revisions.HEARTBEAT_S, cpu)

    def _report(self) -> None:
        statuses, stopped = self._keeper.news()
        fleet.append_logs(self._keeper.take_logs())  # Before a failure is announced.
        if (statuses or stopped) and not self._has_withdrawn:
            fleet.report_replicas(statuses, stopped)
        self._keeper.reported(statuses, stopped)

    def _leave(self) -> None:
        """Wait for other workers to take its replicas, leave the routes, and drain what is left."""
        if self._leaving_since is None:
            fleet.announce_leaving(self.worker)
            self._leaving_since = time.monotonic()
        if not self._has_withdrawn and (
            time.monotonic() - self._leaving_since > HAND_OVER_S
            or not fleet.is_handing_over(self.worker)
        ):
            self._retired = dict.fromkeys(
                self._keeper.assigned(), fleet.withdraw_worker(self.worker)
            )
            self._has_withdrawn = True
            self.bell.set()
        self.finished = self._has_withdrawn and not self._keeper.assigned()

    def shut_down(self) -> None:
        self.stopping.set()
        self.bell.set()
        self.join(SHUTDOWN_DRAIN_S)
        if self._leaving_since is not None:  # Else the database is away, and nothing can move.
            self.join(HAND_OVER_S)
        self.warm_parent.close()
