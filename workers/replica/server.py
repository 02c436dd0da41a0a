"""A replica: answers the links of every gateway, for one version."""

import asyncio
import faulthandler
import gc
import os
import signal
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from operator import attrgetter
from time import perf_counter

import numpy as np
import uvloop

from workers.dialects.base import Answered
from workers.link import (
    CANCEL,
    CHUNK,
    ERROR,
    QUEUE_FULL,
    REPLY,
    REQUEST,
    CallHead,
    Link,
)
from workers.orders import Ready, Report, Serve
from workers.polling import Wait
from workers.replica.batching import Batcher
from workers.replica.jobs import Chunk, Failure, Job, LongJob, Result, media_type_of
from workers.replica.listening import Listener
from workers.replica.loading import Loaded, load
from workers.replica.pace import QUICK_S, Pace

SLOW_CALL_S = 0.02
"""After a call this slow, the next runs in a thread, so that the loop goes on reading."""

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
    thread = ThreadPoolExecutor(1, initializer=lambda: np.seterr(all="ignore"))
    # A predictor always runs in one thread, with no event loop in it, as its own script would.
    # A generator's turns are now quick and now slow, so the last says nothing of the next.
    threaded = order.signature.layout == "body" or order.signature.task == "generate"
    loaded = thread.submit(load, order).result() if threaded else load(order)
    gc.freeze()  # Spares every later collection a walk through the model.
    gc.set_threshold(GC_ALLOCATIONS)
    # Python cannot interrupt native code, but an alarm can print where it is stuck, and kill it.
    faulthandler.register(signal.SIGALRM, chain=True)
    faulthandler.enable()
    replica = Replica(loaded, thread, threaded, report)
    uvloop.run(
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
        self.replica.for_a_call.end()
        Link.data_received(self, data)
        if self.outbox:
            self.flush()
        if not self.replica.busy:
            self.replica.start_batch()

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        replica = self.replica
        if kind != REQUEST:
            self._steer(kind, stream)
            return
        if head[:7] == b"explain":
            turns = replica.explanations.answer(body, CallHead.from_bytes(head).method)
            self.jobs[stream] = long_job = LongJob(self, stream, turns)
            replica.long_jobs.append(long_job)
            replica.timeout_s = code
            return
        try:
            started = perf_counter()
            dialect, decode = replica.dialect_for(head)
            self.jobs[stream] = job = Job(self, stream, dialect, *decode(body))
            job.decode_s = perf_counter() - started
        except Answered as answered:
            self.queue(REPLY, stream, 200, b"", answered.body)
        except Exception as error:  # Else it would break the link, and every request on it.
            self.fail(stream, Failure.of(error))
        else:
            replica.waiting.append(job)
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

    def __init__(
        self,
        loaded: Loaded,
        thread: ThreadPoolExecutor,
        threaded: bool,
        report: Callable[[Report], None],
    ) -> None:
        super().__init__(report)
        self.dialect_for = loaded.dialect_for
        self.waiting: list[Job] = []
        self.explanations = loaded.explanations
        self.long_jobs: list[Job] = []
        """One of these at a time joins those waiting, so a prediction waits one turn at most."""
        self.has_cancelled = False
        self.busy = False
        self.timeout_s = 0
        self.for_a_call = Wait()
        self._batcher = Batcher(loaded.runtime)
        self._thread = thread
        self._threaded = threaded
        self._slow = False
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
        if not (self._slow or self._threaded):
            self._finish_batch(batch, self._run(batch))
            return
        running = self._thread.submit(self._run, batch)
        # A quick call ends sooner if the loop does not vie with it for the interpreter.
        if wait([running], 0 if self._slow else SLOW_CALL_S).done:
            self._finish_batch(batch, running.result())
        else:
            later = asyncio.wrap_future(running)
            later.add_done_callback(lambda done: self._finish_batch(batch, done.result()))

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
        self._slow = seconds > SLOW_CALL_S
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
