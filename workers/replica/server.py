"""A replica: answers the links of every gateway, for one version."""

import asyncio
import faulthandler
import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import uvloop

from workers import runtimes
from workers.dialects.instances import BadRequest
from workers.dialects.vertex import VertexDialect
from workers.link import CANCEL, ERROR, REPLY, Link
from workers.orders import Ready, Report, Serve
from workers.replica.batching import Batcher, Failure, Job, Result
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
        self.replica.has_cancelled = True
        self.replica.links.discard(self)
        self.replica.changed.set()

    def data_received(self, data: bytes) -> None:
        Link.data_received(self, data)
        if self.outbox:
            self.flush()
        if not self.replica.busy:
            self.replica.start_batch()

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        replica = self.replica
        if kind == CANCEL:
            if self.jobs.pop(stream, None):
                self.fail(stream, Failure(499, "The request was cancelled."))
                replica.has_cancelled = True
            return
        try:
            method, inputs = replica.decode(body)
        except BadRequest as error:
            self.fail(stream, Failure(400, str(error)))
        else:
            self.jobs[stream] = job = Job(self, stream, method, inputs)
            replica.waiting.append(job)
            replica.timeout_s = code

    def fail(self, stream: int, failure: Failure) -> None:
        self.queue(ERROR, stream, failure.status, b"", failure.message.encode(errors="replace"))


class Replica:
    """Runs one batch at a time. There is no timer: a batch is whatever came during the last."""

    def __init__(self, runtime: Runtime) -> None:
        dialect = VertexDialect(runtime.signature)
        self.decode = dialect.decode
        self.links: set[GatewayLink] = set()
        self.changed = asyncio.Event()
        self.waiting: list[Job] = []
        self.has_cancelled = False
        self.busy = False
        self.timeout_s = 0
        self._batcher = Batcher(runtime, dialect)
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

    def start_batch(self) -> None:
        if self.has_cancelled:
            self.waiting = [job for job in self.waiting if job.stream in job.link.jobs]
            self.has_cancelled = False
        self.busy = bool(self.waiting)
        if not self.busy:
            return
        batch, self.waiting = self._batcher.choose(self.waiting)
        if self._slow:
            running = self._loop.run_in_executor(self._thread, self._run, batch)
            running.add_done_callback(lambda done: self._finish_batch(batch, done.result()))
        else:
            self._finish_batch(batch, self._run(batch))

    def _run(self, batch: list[Job]) -> list[Result]:
        signal.alarm(self.timeout_s + HANG_GRACE_S)
        started = time.monotonic()
        try:
            results = self._batcher.run(batch)
        except BaseException:  # Such as a model's `sys.exit`. To go on would strand the batch.
            traceback.print_exc()
            os._exit(1)
        self._slow = time.monotonic() - started > SLOW_CALL_S
        signal.alarm(0)
        return results

    def _finish_batch(self, batch: list[Job], results: list[Result]) -> None:
        for job, result in zip(batch, results, strict=True):
            link = job.link
            if result is None:
                self.waiting.append(job)
                self.has_cancelled |= job.stream not in link.jobs
            elif link.jobs.pop(job.stream, None) is None:
                continue  # It was cancelled while it ran.
            elif isinstance(result, bytes):
                link.queue(REPLY, job.stream, 200, b"", result)
            else:
                link.fail(job.stream, result)
        for link in self.links:
            link.flush()
        self.busy = bool(self.waiting)
        if self.busy:
            self._loop.call_soon(self.start_batch)  # After the loop has read any cancels.
