"""Tends a worker's slots. It never uses the database, so it goes on when that is away."""

import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from endpoints.background import Routine
from endpoints.models import LogLine, Replica, Worker
from endpoints.policies import placement, scaling
from endpoints.policies.load import Load
from endpoints.services import usage
from workers.node.children import WarmParent
from workers.node.slots import Slot

MAX_WAITING_LINES = 20_000


class Keeper(Routine):
    period_s = 0.25

    def __init__(
        self, worker: Worker, warm_parent: WarmParent, on_news: Callable[[], None]
    ) -> None:
        super().__init__()
        self.warm_parent = warm_parent
        self.door_key = worker.door_key
        self.on_change: Callable[[], None] = self.bell.set
        self._worker = worker
        self._on_news = on_news
        self._lock = threading.Lock()
        self._slots: dict[int, Slot] = {}
        self._tended: dict[int, Slot] = {}
        """All but those that are dormant, of which there may be thousands."""
        self._unrouted: set[int] = set()
        """Replicas that no gateway will send anything more."""
        self._unreported: set[int] = set()
        self._stopped: set[int] = set()
        self._logs: deque[LogLine] = deque(maxlen=MAX_WAITING_LINES)

    def tick(self) -> None:
        with self._lock:
            news = len(self._unreported) + len(self._stopped)
            for pk, slot in list(self._tended.items()):
                self._tend(pk, slot)
            if len(self._unreported) + len(self._stopped) > news:
                self._on_news()

    def _tend(self, pk: int, slot: Slot) -> None:
        is_gone = pk in self._unrouted and slot.stop()
        if pk not in self._unrouted and (slot.child or slot.row.retired_revision is None):
            slot.keep_running()
        self._logs += slot.take_logs()
        if is_gone:
            del self._slots[pk], self._tended[pk]
            self._unrouted.discard(pk)
            self._unreported.discard(pk)
            self._stopped.add(pk)
            return
        if slot.status != slot.reported:
            self._unreported.add(pk)
        if slot.is_dormant and pk not in self._unrouted:
            del self._tended[pk]

    def threads(self, slot: Slot) -> int:
        """A replica's share of the cores. The gateway has one too, unless the model is slow."""
        is_slow = slot.row.deployed_model.version.signature.get("task") is not None
        running = sum(not each.is_dormant for each in self._tended.values())
        return max(1, self._worker.cores // max(1, running if is_slow else running + 1))

    def make_room(self, slot: Slot) -> bool:
        """Whether a slot may start, once those that are idle have been put to sleep if need be."""
        running = {
            pk: each
            for pk, each in self._tended.items()
            if each.child and each.status["state"] != placement.State.ASLEEP
        }
        lacking_mb = sum(s.memory_mb for s in (slot, *running.values())) - self._worker.memory_mb
        if lacking_mb <= 0:
            return True
        idle = ((s.idle_since, s.memory_mb, pk) for pk, s in running.items() if s.idle_since)
        for pk in (evicted := placement.to_evict(lacking_mb, idle)):
            running[pk].sleep("to make room for another model")
        return bool(evicted)

    def admit(self, replica_pk: int, connection: socket.socket) -> None:
        """Give a gateway's connection to a replica, which is woken if it is asleep."""
        with self._lock:
            if (slot := self._slots.get(replica_pk)) is None:
                connection.close()
                return
            slot.knock(connection)
            self._tended[replica_pk] = slot
            self._tend(replica_pk, slot)
        self._on_news()

    def assign(self, rows: Iterable[Replica]) -> None:
        """Take on replicas that are new or have changed."""
        with self._lock:
            for row in rows:
                if row.pk not in self._stopped:
                    slot = self._slots.get(row.pk) or Slot(row, self)
                    slot.row = row
                    self._slots[row.pk] = self._tended[row.pk] = slot
        self.bell.set()

    def unroute(self, replica_pks: Iterable[int]) -> None:
        """Drain and stop replicas that no gateway will send anything more."""
        with self._lock:
            for pk in self._slots.keys() & replica_pks:
                self._unrouted.add(pk)
                self._tended[pk] = self._slots[pk]
        self.bell.set()

    def assigned(self) -> set[int]:
        with self._lock:
            return set(self._slots)

    def news(self) -> tuple[dict[int, dict[str, Any]], set[int]]:
        """The statuses that have changed, and the replicas that have stopped, until `reported`."""
        with self._lock:
            return {pk: dict(self._slots[pk].status) for pk in self._unreported}, set(self._stopped)

    def reported(self, statuses: dict[int, dict[str, Any]], stopped: set[int]) -> None:
        with self._lock:
            self._stopped -= stopped
            for pk in statuses.keys() & self._slots.keys():
                self._slots[pk].reported = statuses[pk]
                if self._slots[pk].status == statuses[pk]:
                    self._unreported.discard(pk)

    def take_logs(self) -> list[LogLine]:
        with self._lock:
            lines = list(self._logs)
            self._logs.clear()
        return lines

    def take_cpu(self) -> dict[int, Load]:
        """The processor time since the last call, of the deployed models that scale by it."""
        with self._lock:
            used = [
                (slot.row.deployed_model_id, slot.take_cpu_seconds())
                for slot in self._tended.values()
                if scaling.CPU in slot.row.deployed_model.metric_targets
            ]
        return usage.add_up((pk, Load(cpu_s=seconds)) for pk, seconds in used if seconds > 0.02)
