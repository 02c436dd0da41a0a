"""One replica's place on a worker: started, restarted with back-off, drained."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import psutil
from django.conf import settings
from msgspec import convert

from endpoints import artifacts
from endpoints.background import Every
from endpoints.models import LogLine, Replica
from endpoints.policies import restarts
from workers.errors import BadRequest, Unservable
from workers.node import environments, launching
from workers.node.children import OWN_PYTHON, Child, Python, WarmParent
from workers.node.environments import Environment
from workers.orders import Failed, Ready, Unwell

LOAD_TIMEOUT_S = 600
MEMORY_CHECK_S = 0.2
DEFAULT_MEMORY_BYTES = psutil.virtual_memory().total * 3 // 4

_builders = ThreadPoolExecutor(2)


class Slot:
    def __init__(self, row: Replica, warm_parent: WarmParent, wake: Callable[[], None]) -> None:
        self.row = row
        self.status: dict[str, Any] = {
            "address": "",
            "pid": None,
            "restarts": row.restarts,
            "failure": row.failure,
        }
        self.reported = dict(self.status)
        self._warm_parent = warm_parent
        self._wake = wake
        self._child: Child | None = None
        self._building: Future[Python] | None = None
        self._address = ""
        self._scratch = Path(settings.SCRATCH, str(row.worker_id), str(row.pk))
        # A plan runs none of the user's code, and hundreds of them should cost nothing when idle.
        watched = row.deployed_model.memory_limit_mb or not row.deployed_model.version.plan_id
        self._memory_due = Every(MEMORY_CHECK_S) if watched else bool
        self._has_server = row.deployed_model.version.runtime == launching.SERVER
        self._failures = 0
        self._start_at = 0.0
        self._kill_at: float | None = None
        self._notes: list[tuple[float, str]] = []

    def keep_running(self, threads: int) -> None:
        child, now = self._child, time.monotonic()
        if child is None:
            if now >= self._start_at:
                self._start(threads)
        elif child.ended:
            self._reap(child)
            self._fail(child.failure(), lasted_s=now - child.started_at)
        elif (
            self._memory_due() and child.memory_bytes(self._has_server) > self._memory_limit_bytes()
        ):
            limit_mb = self._memory_limit_bytes() >> 20
            child.kill(f"The model's process passed its memory limit of {limit_mb:,} MB.")
        elif isinstance(child.outcome, Unwell):
            if self.status["address"]:
                self.status["address"] = ""
                self._note("It fails its health probe, and gets no requests until it passes.")
        elif self.status["address"]:
            return
        elif isinstance(child.outcome, Ready):
            self.status |= {"address": self._address, "pid": child.pid}
            self.status["explanations"] = child.outcome.explanations
            self._note(f"Ready in {now - child.started_at:.2f} s, as process {child.pid}.")
        elif now - child.started_at > LOAD_TIMEOUT_S:
            child.kill(f"The model did not load in {LOAD_TIMEOUT_S} s.")

    def stop(self, drain_s: float) -> bool:
        """Move towards having no process, and say whether that is so. Call it once unrouted."""
        child, now = self._child, time.monotonic()
        if child is None:
            return True
        if child.ended:
            self._reap(child)
            self._note("Stopped.")
            return True
        if self._kill_at is None and isinstance(child.outcome, Ready | Unwell):
            self._kill_at = now + drain_s
            child.terminate()
        elif self._kill_at is None or now >= self._kill_at:
            child.kill()
        return False

    def take_logs(self) -> Iterator[LogLine]:
        self._take_output()
        notes, self._notes = self._notes, []
        deployed = self.row.deployed_model
        for moment, text in notes:
            yield LogLine(
                endpoint_id=deployed.endpoint_id,
                deployed_model_id=deployed.deployed_model_id,
                replica_id=self.row.pk,
                time=datetime.fromtimestamp(moment, UTC),
                text=text,
            )

    def _memory_limit_bytes(self) -> int:
        return (self.row.deployed_model.memory_limit_mb or 0) << 20 or DEFAULT_MEMORY_BYTES

    def _start(self, threads: int) -> None:
        deployed = self.row.deployed_model
        version, name = deployed.version, deployed.endpoint.endpoint_id
        try:
            environment, artifact = (
                convert(version.environment, Environment),
                artifacts.path_of(version.artifact_id),
            )
            if python := OWN_PYTHON if version.plan_id else self._python(environment, artifact):
                order, launch = launching.prepare(
                    deployed, name, python, threads, self._scratch, self._warm_parent
                )
                self._address, self._child = order.address, Child(order, launch, self._wake)
        except (BadRequest, Unservable) as error:
            self._fail(Failed(str(error)), lasted_s=0)
        except OSError as error:
            self._fail(Failed(f"The model's process could not be started ({error})."), lasted_s=0)

    def _python(self, environment: Environment, artifact: Path) -> Python | None:
        """None while the environment is being built, as it is after an upgrade of the worker."""
        if self._building is None:
            if python := environments.find(environment):
                return python
            self._note("Building its environment.")
            self._building = _builders.submit(environments.rebuild, environment, artifact)
        if not self._building.done():
            return None
        built, self._building = self._building, None
        return built.result()

    def _reap(self, child: Child) -> None:
        self._take_output()
        self._child = None
        self.status |= {"address": "", "pid": None}
        Path(self._address).unlink(missing_ok=True)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _fail(self, failure: Failed, lasted_s: float) -> None:
        self._failures = restarts.count_failure(self._failures, lasted_s)
        delay_s = restarts.delay_s(self._failures)
        self._start_at = time.monotonic() + delay_s
        self.status |= {"failure": str(failure), "restarts": self.status["restarts"] + 1}
        self._wake()
        self._note(f"{failure}\nStarting again in {delay_s:.0f} s.")

    def _note(self, text: str) -> None:
        self._take_output()
        self._notes += ((time.time(), line) for line in text.splitlines())

    def _take_output(self) -> None:
        while self._child and self._child.output:
            self._notes.append(self._child.output.popleft())
