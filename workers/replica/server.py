"""A replica: answers the links of every gateway, for one version."""

import asyncio
import faulthandler
import gc
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uvloop

from workers import runtimes
from workers.dialects.instances import BadRequest
from workers.dialects.vertex import VertexDialect
from workers.link import CANCEL, ERROR, REPLY, Link
from workers.orders import Ready, Report, Serve
from workers.replica.batching import Failure, Job, Result, next_batch, run_batch
from workers.replica.samples import answered_sample
from workers.runtimes.base import Runtime
from workers.runtimes.plan import PlanRuntime

SLOW_CALL_S = 0.02
"""After a call this slow, the next runs in a thread, so that the loop goes on reading."""

HANG_GRACE_S = 2
"""A call still running this long after its endpoint's timeout ends the replica."""


def serve(order: Serve, report: Callable[[Report], None]) -> None:
    runtime = _load(order)
    answered_sample(runtime)
    gc.freeze()  # Spares every later collection a walk through the model.
    # Python cannot interrupt native code, but an alarm can print where it is stuck, and kill it.
    faulthandler.register(signal.SIGALRM, chain=True)
    faulthandler.enable()
    uvloop.run(Replica(runtime).listen(order.address, lambda: report(Ready())))


def _load(order: Serve) -> Runtime:
    if order.plan is not None:
        return PlanRuntime(Path(order.plan), order.signature)
    runtime = runtimes.load(Path(order.artifact), order.threads)
    runtime.signature = order.signature
    return runtime


class GatewayLink(Link):
    def __init__(self, replica: "Replica") -> None:
        super().__init__()
        self.replica = replica
        self.jobs: dict[int, Job] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.replica.links.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.jobs.clear()
        self.replica.links.discard(self)
        self.replica.changed.set()

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        if kind == CANCEL:
            if self.jobs.pop(stream, None):
                self.fail(stream, Failure(499, "The request was cancelled."))
            return
        try:
            method, inputs = self.replica.dialect.decode(body)
        except BadRequest as error:
            self.fail(stream, Failure(400, str(error)))
        else:
            self.jobs[stream] = job = Job(self, stream, method, inputs, timeout_s=code)
            self.replica.enqueue(job)

    def fail(self, stream: int, failure: Failure) -> None:
        self.send(ERROR, stream, failure.status, body=failure.message.encode(errors="replace"))


class Replica:
    """Runs one batch at a time. There is no timer: a batch is whatever came during the last."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.dialect = VertexDialect(runtime.signature)
        self.links: set[GatewayLink] = set()
        self.changed = asyncio.Event()
        self._merge = runtime.signature.independent_rows
        self._free_sizes = any(None in field.shape for field in runtime.signature.inputs)
        self._waiting: list[Job] = []
        self._busy = False
        self._slow = False
        self._thread = ThreadPoolExecutor(1, initializer=lambda: np.seterr(all="ignore"))

    async def listen(self, address: str, on_ready: Callable[[], None]) -> None:
        """Serve until told to stop, and then until each gateway has hung up."""
        self._loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        self._loop.add_signal_handler(signal.SIGTERM, stop.set)
        server = await self._loop.create_unix_server(lambda: GatewayLink(self), address)
        on_ready()
        await stop.wait()
        server.close()
        while self.links:
            await self.changed.wait()
            self.changed.clear()

    def enqueue(self, job: Job) -> None:
        self._waiting.append(job)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start_batch)

    def _start_batch(self) -> None:
        wanted = [job for job in self._waiting if job.stream in job.link.jobs]
        if not wanted:
            self._waiting, self._busy = [], False
            return
        batch, self._waiting = next_batch(wanted, self._merge, self._free_sizes)
        if self._slow:
            running = self._loop.run_in_executor(self._thread, self._run, batch)
            running.add_done_callback(lambda done: self._finish_batch(batch, done.result()))
        else:
            self._finish_batch(batch, self._run(batch))

    def _run(self, batch: list[Job]) -> Sequence[Result | None]:
        signal.alarm(batch[0].timeout_s + HANG_GRACE_S)
        started = time.monotonic()
        results = run_batch(self.runtime, batch)
        self._slow = time.monotonic() - started > SLOW_CALL_S
        signal.alarm(0)
        return results

    def _finish_batch(self, batch: list[Job], results: Sequence[Result | None]) -> None:
        for job, result in zip(batch, results, strict=True):
            if result is None:
                self._waiting.append(job)
            elif job.stream in job.link.jobs:
                self._answer(job, result)
        for link in self.links:
            link.flush()
        self._busy = bool(self._waiting)
        if self._busy:
            self._loop.call_soon(self._start_batch)  # After the loop has read any cancels.

    def _answer(self, job: Job, result: Result) -> None:
        link = job.link
        del link.jobs[job.stream]
        if isinstance(result, Failure):
            link.fail(job.stream, result)
            return
        try:
            link.send(REPLY, job.stream, 200, b"", self.dialect.encode(result))
        except TypeError as error:
            link.fail(job.stream, Failure(500, f"The model's output is not JSON ({error})."))
