"""A call: one inference request, from when its body is whole until its replica is done with it."""

import logging
import secrets
from bisect import bisect_left
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING

from endpoints.errors import ApiError, Code
from endpoints.policies.load import LATENCY_BOUNDS_S
from roost.gateway.http import Headers, Respond, Ticket, error_reply
from roost.gateway.limits import Bucket
from roost.gateway.targets import Errors
from workers.link import CANCEL, TAKEN

if TYPE_CHECKING:
    from roost.gateway.links import ReplicaLink
    from roost.gateway.pools import Pool


logger = logging.getLogger("roost.requests")

Timing = tuple[float, float, bytes]
"""Seconds of decoding and of the model, and the two as Server-Timing has them."""

_PROCESS = secrets.token_hex(6).encode()
_numbers = count(1 << 36)
_ID = b"x-request-id: " + _PROCESS + b"%x\r\n"
_ID_AND_TIMING = _ID + b"server-timing: queue;dur=%.3f, %s\r\n"
_failures = Bucket(10)
"""How many a second are logged."""


def new_request_id() -> bytes:
    return b"%s%x" % (_PROCESS, next(_numbers))


class Call:
    __slots__ = (
        "body",
        "deadline",
        "has_streamed",
        "has_succeeded",
        "is_repeated",
        "link",
        "number",
        "on_chunk",
        "pool",
        "respond",
        "seconds",
        "started",
        "stream",
        "ticket",
        "timing",
    )

    on_chunk: Respond
    """Set by a front that can stream."""
    link: "ReplicaLink | None"
    stream: int
    seconds: float
    """How long the caller waited."""

    def __init__(self, pool: "Pool", ticket: Ticket, body: bytes, respond: Respond) -> None:
        self.pool = pool
        self.ticket = ticket
        self.body = body
        self.started = started = monotonic()
        self.deadline = started + ticket.timeout_s
        self.respond: Respond | None = respond
        self.link = None
        self.timing: Timing | None = None
        self.number = next(_numbers)
        self.has_succeeded = self.has_streamed = self.is_repeated = False

    def answer(self, status: int, headers: Headers, body: bytes) -> None:
        """Only the first answer counts: a replica may reply after the deadline."""
        if (respond := self.respond) is not None:
            self.respond = None
            self.seconds = seconds = monotonic() - self.started
            respond(status, headers, body)
            load = self.pool.load
            load.statuses[status] = load.statuses.get(status, 0) + 1
            load.latencies[bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
            load.seconds += seconds
            for observer in self.ticket.observers:
                observer(self, status, headers, body)
            if status >= 500 and _failures.take():
                self.log(logging.WARNING, status, body[:300].decode(errors="replace"))

    @property
    def request_id(self) -> bytes:
        return self.ticket.request_id or b"%s%x" % (_PROCESS, self.number)

    def own_headers(self) -> bytes:
        """Its id and, once it is answered, where its time went. All else counts as queue."""
        if (timing := self.timing) is None:
            return b"x-request-id: %s\r\n" % self.request_id
        queue_ms = (self.seconds - timing[0] - timing[1]) * 1000
        block = _ID_AND_TIMING % (self.number, queue_ms, timing[2])
        if given := self.ticket.request_id:
            return b"x-request-id: %s\r\n%s" % (given, block.partition(b"\n")[2])
        return block

    def log(self, level: int, status: int, cause: str = "") -> None:
        fields = {
            "request_id": self.request_id.decode(),
            "endpoint": self.pool.endpoint_name,
            "deployed_model": self.pool.row.deployed_model_id,
            "verb": self.ticket.target.verb,
            "status": status,
            "ms": round(self.seconds * 1000, 3),
        }
        logger.log(level, cause or "Answered", extra={"fields": fields})

    def succeed(self, status: int, head: bytes, body: bytes) -> None:
        """With the end of a reply, whatever its status: a user's server has its own."""
        pool, self.has_succeeded = self.pool, self.respond is not None
        if head:
            self.answer(status, pool.headers_for(head), body)
        else:
            ending = pool.endings.get(self.ticket.target.verb)
            self.answer(status, pool.headers, body[:-1] + ending if ending else body)

    def take_chunk(self) -> None:
        """The client has a chunk, so the replica may make another."""
        self._tell_replica(TAKEN)

    def _tell_replica(self, kind: int) -> None:
        if self.link is not None:
            self.link.queue(kind, self.stream, 0, b"", b"")
            self.link.flush()

    def fail(self, status: int, message: str) -> None:
        """With what the replica said."""
        form = self.ticket.target.errors
        form = Errors.TEXT if status == 400 and form is Errors.VERTEX else form
        _, _, body = error_reply(ApiError(Code.of_http_status(status), message, status), form)
        self.answer(status, self.pool.headers, body)

    def refuse(self, error: ApiError) -> None:
        self.answer(*error_reply(error, self.ticket.target.errors))

    def abandon(self, error: ApiError) -> None:
        """Answer now, and spare the replica the work if it has not begun."""
        if self.respond is None:
            return
        self.refuse(error)
        if self.link is None:
            self.pool.release(self)
        self._tell_replica(CANCEL)

    def cancel(self) -> None:
        self.abandon(ApiError(Code.CANCELLED, "The client has gone."))
