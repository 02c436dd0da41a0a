"""One replica's place on a worker: started, restarted with back-off, put to sleep, drained."""

import shutil
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from endpoints.background import Every
from endpoints.models import LogLine, Replica
from endpoints.policies import restarts, scaling
from endpoints.policies.placement import State
from workers import knocking
from workers.errors import BadRequest, Unservable
from workers.link import hand_over
from workers.node import capacity, launching
from workers.node.children import Child, Launch, Python, WarmParent
from workers.orders import Failed, Ready, Serve, Unwell

LOAD_TIMEOUT_S = 600
DRAIN_GRACE_S = 5
SETTLE_S = 0.3
"""From when a replica is ready until its memory is taken to be its usual."""

MEMORY_CHECK_S = 0.2
FORK_CHECK_S = 60
"""A plan runs none of the user's code, and hundreds of them should cost nothing when idle."""

DEFAULT_MEMORY_BYTES = capacity.memory_bytes() * 3 // 4
MAX_CALLERS = 256
MAX_NOTES = 1000
CRAMPED_WAKE_S = 15
"""A replica that finds no room to wake goes back to sleep once nobody has asked for so long."""

_preparers = ThreadPoolExecutor(4)


class Host(Protocol):
    """What a slot needs of its worker."""

    warm_parent: WarmParent
    door_key: str
    on_change: Callable[[], None]

    def threads(self, slot: "Slot") -> int: ...
    def make_room(self, slot: "Slot") -> bool: ...


class Slot:
    """The keeper calls every method under its lock, so none may block."""

    def __init__(self, row: Replica, host: Host) -> None:
        self.row = row
        self.status: dict[str, Any] = {
            name: getattr(row, name)
            for name in ("state", "pid", "memory_mb", "restarts", "failure")
        }
        self.reported = dict(self.status)
        """The status as the database has it."""
        self.child: Child | None = None
        self._host = host
        self._preparing: Future[Python] | None = None
        self._address = ""
        self._scratch = launching.scratch_of(row.worker_id) / str(row.pk)
        self._has_server = row.deployed_model.version.runtime == launching.SERVER
        self._is_fork = bool(row.deployed_model.version.plan_id)
        self._memory_due, self._fork_due = Every(MEMORY_CHECK_S), Every(FORK_CHECK_S)
        self._callers: deque[socket.socket] = deque()
        """Gateways' connections that wait for the process."""
        self._handed = 0
        """How many of those the present process has been given."""
        self._failures = 0
        self._start_at = self._ready_at = self._knocked_at = self._cpu_s = 0.0
        self._kill_at: float | None = None
        """Set while the process is draining."""
        self._notes: deque[tuple[float, str]] = deque(maxlen=MAX_NOTES)

    @property
    def is_dormant(self) -> bool:
        """Whether it needs no tending until it is knocked for or its row changes."""
        return self._is_asleep and self.child is None and self.row.deployed_model.sleeps

    @property
    def _is_asleep(self) -> bool:
        return bool(self.status["state"] == State.ASLEEP)

    @property
    def memory_mb(self) -> int:
        return int(self.status["memory_mb"] or self.row.deployed_model.version.memory_mb)

    @property
    def idle_since(self) -> float | None:
        """When its last link closed. None unless it could be put to sleep now."""
        if not (self.child and self.status["state"] == State.READY and not self._callers):
            return None
        links, moment = self.child.vacancy
        is_vacant = links == self._handed and self.row.deployed_model.sleeps
        return max(moment, self._ready_at) if is_vacant else None

    def knock(self, connection: socket.socket) -> None:
        """Hold a gateway's connection until the process is ready for it."""
        self._callers.append(connection)
        self._knocked_at = time.monotonic()
        if len(self._callers) > MAX_CALLERS:
            self._callers.popleft().close()

    def keep_running(self) -> None:
        """Take the next step towards having a ready process, or a sleeping one."""
        if self._is_asleep and (self._callers or not self.row.deployed_model.sleeps):
            self.status["state"] = State.STARTING
        if self.child and self._kill_at is not None:  # It is falling asleep.
            self._wind_down()
        elif self.child:
            self._watch(self.child, time.monotonic())
        if not (self.child or self._is_asleep) and time.monotonic() >= self._start_at:
            self._start()
        self._answer_callers()

    def sleep(self, why: str) -> None:
        self.status |= {"state": State.ASLEEP, "pid": None}
        self._note(f"Going to sleep, {why}.")
        self._wind_down()

    def stop(self) -> bool:
        """Move towards having no process, and say whether that is so. Call it once unrouted."""
        self._turn_away()
        if self.child and self._wind_down():
            self._note("Stopped.")
        return self.child is None

    def take_cpu_seconds(self) -> float:
        """Since the last call. The first gives none, so that loading does not count as load."""
        before = self._cpu_s
        self._cpu_s = self.child.cpu_seconds(self._has_server) if self.child else 0
        return max(0, self._cpu_s - before) if before else 0

    def take_logs(self) -> Iterator[LogLine]:
        self._take_output()
        deployed = self.row.deployed_model
        while self._notes:
            moment, text = self._notes.popleft()
            yield LogLine(
                endpoint_id=deployed.endpoint_id,
                deployed_model_id=deployed.deployed_model_id,
                replica_id=self.row.pk,
                time=datetime.fromtimestamp(moment, UTC),
                text=text,
            )

    def _start(self) -> None:
        deployed = self.row.deployed_model
        try:
            if not (python := self._python()):
                return
            if not self._host.make_room(self):
                self._wait_for_room()
                return
            order, launch = launching.prepare(
                deployed,
                deployed.endpoint.endpoint_id,
                python,
                self._host.threads(self),
                self._scratch,
                self._host.warm_parent,
            )
            self._address, self.child = order.address, self._launch(order, launch)
            self.status["state"] = State.STARTING
        except (BadRequest, Unservable) as error:
            self._fail(Failed(str(error)), lasted_s=0)
        except OSError as error:
            self._fail(Failed(f"The model's process could not be started ({error})."), lasted_s=0)

    def _launch(self, order: Serve, launch: Launch) -> Child:
        if self._host.door_key:  # `ssl` reads keys only from files.
            (path := knocking.key_file(order.address)).touch(0o600)
            path.write_text(self._host.door_key)
        try:
            return Child(order, launch, self._host.on_change)
        except OSError:
            knocking.key_file(order.address).unlink(missing_ok=True)
            raise

    def _python(self) -> Python | None:
        """None while its files are being fetched or its environment built."""
        version = self.row.deployed_model.version
        if self._preparing is None:
            if python := launching.if_ready(version):
                return python
            self._note("Fetching its files and building its environment.")
            self._preparing = _preparers.submit(launching.make_ready, version)
            self._preparing.add_done_callback(lambda _: self._host.on_change())
        if not self._preparing.done():
            return None
        prepared, self._preparing = self._preparing, None
        return prepared.result()

    def _wait_for_room(self) -> None:
        if self.status["state"] != State.CRAMPED:
            self._note(f"Waiting for {self.memory_mb:,} MB to be free on its worker.")
        is_unwanted = time.monotonic() - self._knocked_at > CRAMPED_WAKE_S
        sleeps = is_unwanted and self.row.deployed_model.sleeps
        self.status["state"] = State.ASLEEP if sleeps else State.CRAMPED

    def _watch(self, child: Child, now: float) -> None:
        if child.ended:
            self._reap()
            self._fail(child.failure(), lasted_s=now - child.started_at)
        elif self._measure(child) > self._memory_limit_bytes():
            limit_mb = self._memory_limit_bytes() >> 20
            child.kill(f"The model's process passed its memory limit of {limit_mb:,} MB.")
        elif isinstance(child.outcome, Unwell):
            if self.status["state"] == State.READY:
                self.status["state"] = State.UNWELL
                self._note("It fails its health probe, and gets no requests until it passes.")
        elif self.status["state"] == State.READY:
            self._sleep_if_idle(now)
        elif isinstance(child.outcome, Ready):
            self.status |= {"state": State.READY, "pid": child.pid}
            self.status["explanations"] = child.outcome.explanations
            self._ready_at = now
            self._note(f"Ready in {now - child.started_at:.2f} s, as process {child.pid}.")
        elif now - child.started_at > LOAD_TIMEOUT_S:
            child.kill(f"The model did not load in {LOAD_TIMEOUT_S} s.")

    def _sleep_if_idle(self, now: float) -> None:
        deployed = self.row.deployed_model
        if (since := self.idle_since) is None or now - self._ready_at < deployed.least_awake_s:
            return
        # A gateway has already waited this long before it hangs up.
        lingered_s = scaling.linger_s(deployed.idle_s) if self._handed else 0
        if now - since + lingered_s >= deployed.idle_s:
            self.sleep(f"after {deployed.idle_s:,} s with no request")

    def _memory_limit_bytes(self) -> int:
        return (self.row.deployed_model.memory_limit_mb or 0) << 20 or DEFAULT_MEMORY_BYTES

    def _measure(self, child: Child) -> int:
        """Bring its status up to date. Returns the bytes to hold to its limit, or 0 if not due."""
        is_settled = (
            self.status["state"] == State.READY and time.monotonic() - self._ready_at > SETTLE_S
        )
        if self._is_fork and is_settled and self._fork_due():
            self._record_size(child.unshared_bytes())
        is_watched = not self._is_fork or self.row.deployed_model.memory_limit_mb
        if not (is_watched and self._memory_due()):
            return 0
        size = child.memory_bytes(self._has_server)
        if is_settled and not self._is_fork:
            self._record_size(size)
        return size

    def _record_size(self, size: int) -> None:
        """Each report is a change that every process hears of, so small ones are not made."""
        known_mb, measured_mb = self.status["memory_mb"], size >> 20
        if measured_mb and (not known_mb or abs(measured_mb - known_mb) > max(16, known_mb / 5)):
            self.status["memory_mb"] = measured_mb

    def _answer_callers(self) -> None:
        """A gateway holds its requests for as long as its connection is kept waiting here."""
        state = self.status["state"]
        if state == State.READY:
            try:
                while self._callers:
                    hand_over(self._callers[0], self._address)
                    self._callers.popleft()
                    self._handed += 1
            except OSError:  # It is busy or has just died, and the next tick will tell which.
                return
        elif state != State.STARTING or self._failures > 1:
            self._turn_away()

    def _turn_away(self) -> None:
        while self._callers:
            self._callers.popleft().close()

    def _wind_down(self) -> bool:
        """Ask its process to drain, and kill it if that takes too long. True once it has ended."""
        child, now = self.child, time.monotonic()
        assert child is not None
        if child.ended:
            self._reap()
            return True
        if self._kill_at is None and isinstance(child.outcome, Ready | Unwell):
            self._kill_at = now + self.row.deployed_model.endpoint.timeout_s + DRAIN_GRACE_S
            child.terminate()
        elif self._kill_at is None or now >= self._kill_at:
            child.kill()
        return False

    def _reap(self) -> None:
        self._take_output()
        if self._kill_at is not None:
            self._failures = 0
        self.child, self._kill_at, self._handed, self._cpu_s = None, None, 0, 0
        self.status["pid"] = None
        Path(self._address).unlink(missing_ok=True)
        knocking.key_file(self._address).unlink(missing_ok=True)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _fail(self, failure: Failed, lasted_s: float) -> None:
        self._failures = restarts.count_failure(self._failures, lasted_s)
        delay_s = restarts.delay_s(self._failures)
        self._start_at = time.monotonic() + delay_s
        self.status |= {"failure": str(failure), "restarts": self.status["restarts"] + 1}
        self.status["state"] = State.STARTING
        self._host.on_change()
        self._note(f"{failure}\nStarting again in {delay_s:.0f} s.")

    def _note(self, text: str) -> None:
        self._take_output()
        self._notes.extend((time.time(), line) for line in text.splitlines())

    def _take_output(self) -> None:
        while self.child and self.child.output:
            self._notes.append(self.child.output.popleft())
