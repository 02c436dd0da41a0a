"""A replica: answers the links of every gateway, for one version."""

import asyncio
import faulthandler
import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from time import perf_counter

from workers.dialects.base import Answered
from workers.link import (
    CANCEL,
    CHUNK,
    ERROR,
    QUEUE_FULL,
    REPLY,
    REQUEST,
    Link,
)
from workers.orders import Ready, Report, Serve
from workers.polling import Wait
from workers.replica.batching import Batcher
from workers.replica.driver import Driver
from workers.replica.jobs import Chunk, Failure, Job, LongJob, Result, media_type_of
from workers.replica.listening import Listener
from workers.replica.loading import Loaded, load
from workers.replica.pace import QUICK_S, Pace

SLOW_CALL_S = 0.02
"""After a call this slow, another thread runs the loop during the next, to go on reading."""

COSTLY_CALL_S = 0.003
GATHER_S = 0.001
"""After a costly call for several requests, the wait for those callers to come back. Without it
the first would pay for a whole call alone, and keep the others waiting."""

MAX_LONG_JOBS = 8
"""This many take turns. Any more wait unread, which bounds the memory of work in hand."""

GC_ALLOCATIONS = 20_000
"""At Python's own 700, the rows of one request would set off several collections."""

HANG_GRACE_S = 2
"""A call still running this long after its endpoint's timeout ends the replica."""

_decode_s = attrgetter("decode_s")


def serve(order: Serve, report: Callable[[Report], None]) -> None:
    os.chdir(order.scratch)
    loaded = load(order)
    gc.freeze()  # Spares every later collection a walk through the model.
    gc.set_threshold(GC_ALLOCATIONS)
    # Python cannot interrupt native code, but an alarm can print where it is stuck, and kill it.
    faulthandler.register(signal.SIGALRM, chain=True)
    faulthandler.enable()
    replica = Replica(loaded, driver := Driver(), report)
    driver.run(
        replica.listen(
            order.address,
            lambda: GatewayLink(replica),
            lambda: report(Ready(loaded.explanations.settled)),
        )
    )


class GatewayLink(Link):
    def __init__(self, replica: "Replica") -> None:
        super().__init__()
        self.replica = replica
        self.jobs: dict[int, Job] = {}
        self.paused: set[Job] = set()
        """Streams that wait for their clients to read."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.replica.greet(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.jobs.clear()
        self.replica.has_cancelled = True
        self.replica.forget(self)

    def data_received(self, data: bytes) -> None:
        replica = self.replica
        replica.for_a_call.end()
        started, waited = perf_counter(), len(replica.waiting)
        Link.data_received(self, data)
        if len(replica.waiting) > waited:  # Only the sum for a batch is told.
            replica.waiting[-1].decode_s = perf_counter() - started
        if self.outbox:
            self.flush()
        if not replica.busy:
            replica.start_batch()

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        replica = self.replica
        if kind != REQUEST:
            self._steer(kind, stream)
            return
        try:
            self.jobs[stream] = job = replica.reader_for(head)(self, stream, body)
        except Answered as answered:
            self.queue(REPLY, stream, 200, b"", answered.body)
        except Exception as error:  # Else it would break the link, and every request on it.
            self.fail(stream, Failure.of(error))
        else:
            (replica.waiting if type(job) is Job else replica.long_jobs).append(job)
            replica.timeout_s = code

    def _steer(self, kind: int, stream: int) -> None:
        if (job := self.jobs.get(stream)) is None:
            return
        if kind == CANCEL:
            del self.jobs[stream]
            self.fail(stream, Failure(499, "The request was cancelled."))
            self.replica.has_cancelled = True
        else:
            job.window += 1
            if job in self.paused:
                self.replica.waiting.append(job)
        self.paused.discard(job)

    def fail(self, stream: int, failure: Failure) -> None:
        self.queue(ERROR, stream, failure.status, b"", failure.message.encode(errors="replace"))


class Replica(Listener):
    """Runs one batch at a time. A batch is whatever came during the last."""

    def __init__(self, loaded: Loaded, driver: Driver, report: Callable[[Report], None]) -> None:
        super().__init__(report)
        self.reader_for = loaded.reader_for
        self.waiting: list[Job] = []
        self.long_jobs: list[Job] = []
        """One of these at a time joins those waiting, so a prediction waits one turn at most."""
        self.has_cancelled = False
        self.busy = False
        self.timeout_s = 0
        self.for_a_call = Wait()
        self._batcher = Batcher(loaded.runtime)
        self._driver = driver
        signature = loaded.runtime.signature
        self._may_have_a_loop = signature.layout == "body"
        # A generator's turns are now quick and now slow, so the last says nothing of the next.
        self._slow = self._is_unsteady = signature.task == "generate"
        self._expected = 0
        self._pace = Pace()

    def start_batch(self) -> None:
        if self.has_cancelled:
            self.waiting = [job for job in self.waiting if job.stream in job.link.jobs]
            self.long_jobs = [job for job in self.long_jobs if job.stream in job.link.jobs]
            self.has_cancelled = False
        if self.long_jobs and LongJob not in map(type, self.waiting):
            self.waiting.append(self.long_jobs.pop(0))
        self.busy = bool(self.waiting)
        if not self.busy:
            return
        if len(self.waiting) < self._expected:
            self._expected = 0
            self._loop.call_later(GATHER_S, self.start_batch)
            return
        if len(self.waiting) > self._pace.room:
            self._shed()
        batch, self.waiting = self._batcher.choose(self.waiting, self._pace.rows)
        if self._slow or self._may_have_a_loop:
            work, then = partial(self._run, batch), partial(self._finish_batch, batch)
            self._driver.step_out(work, then, self._slow)
        else:
            self._finish_batch(batch, self._run(batch))

    def _shed(self) -> None:
        """Refuse now what would only wait for its deadline, and so keep others past theirs."""
        self.waiting, late = self.waiting[: self._pace.room], self.waiting[self._pace.room :]
        for job in late:
            if job.has_begun():
                self.waiting.append(job)
            else:
                del job.link.jobs[job.stream]
                job.link.fail(job.stream, Failure(429, QUEUE_FULL))
        for link in self.links:
            link.flush()

    def _run(self, batch: list[Job]) -> list[Result]:
        signal.alarm(self.timeout_s + HANG_GRACE_S)
        started = time.monotonic()
        try:
            results = self._batcher.run(batch)
        except BaseException:  # Such as a model's `sys.exit`. To go on would strand the batch.
            traceback.print_exc()
            os._exit(1)
        seconds = time.monotonic() - started
        batch[0].model_s += seconds  # Only a job that runs alone has more than one turn.
        self._slow = seconds > SLOW_CALL_S or self._is_unsteady
        self._expected = len(batch) if seconds > COSTLY_CALL_S else 0
        if seconds > QUICK_S or self._pace.is_limiting:
            self._pace.note(batch, started, seconds, self.timeout_s)
        signal.alarm(0)
        return results

    def _finish_batch(self, batch: list[Job], results: list[Result]) -> None:
        times = int(sum(map(_decode_s, batch)) * 1e6), int(min(batch[0].model_s, 4000) * 1e6)
        for link in self.links:
            link.decode_us, link.model_us = times
        for job, result in zip(batch, results, strict=True):
            link = job.link
            if job.stream not in link.jobs:
                continue  # It was cancelled while it ran.
            if isinstance(result, bytes):
                del link.jobs[job.stream]
                link.queue(REPLY, job.stream, 200, media_type_of(job, result), result)
            elif isinstance(result, Failure):
                del link.jobs[job.stream]
                link.fail(job.stream, result)
            elif isinstance(result, Chunk):
                link.queue(
                    CHUNK, job.stream, 200, media_type_of(job, result.content), result.content
                )
                job.window -= 1
                (self.waiting.append if job.window else link.paused.add)(job)
            elif type(job) is LongJob:
                self.long_jobs.insert(MAX_LONG_JOBS - 1, job)
            else:
                self.waiting.append(job)
        for link in self.links:
            link.flush()
        self.busy = bool(self.waiting or self.long_jobs)
        if self.busy:
            self._loop.call_soon(self.start_batch)  # After the loop has read any cancels.
        else:
            self.for_a_call.begin()
