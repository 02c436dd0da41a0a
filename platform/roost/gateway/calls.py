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


class _Milliseconds(dict[int, bytes]):
    """By microseconds. To format three floats would cost a twentieth of a quick request."""

    def __missing__(self, microseconds: int) -> bytes:
        text = b"%.3f" % (max(0, microseconds) / 1000)
        if 0 <= microseconds < 20_000:
            self[microseconds] = text
        return text


_MS = _Milliseconds()
_PROCESS = secrets.token_hex(4).encode()
_numbers = count()
_TIMING = b"server-timing: queue;dur=%s, decode;dur=%s, model;dur=%s\r\n"
_ID_AND_TIMING = b"x-request-id: " + _PROCESS + b"-%d\r\n" + _TIMING
_failures = Bucket(10)
"""How many a second are logged."""


def new_request_id() -> bytes:
    return b"%s-%d" % (_PROCESS, next(_numbers))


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
        return self.ticket.request_id or b"%s-%d" % (_PROCESS, self.number)

    def stages_us(self) -> tuple[int, int, int] | None:
        """Queue, which is all but the other two, decode and model. Ask as it is answered."""
        if not (self.has_succeeded and (link := self.link) and link.model_us):
            return None  # A server of the user's own tells none.
        return (
            int(self.seconds * 1e6) - link.decode_us - link.model_us,
            link.decode_us,
            link.model_us,
        )

    def own_headers(self) -> bytes:
        if (stages := self.stages_us()) is None:
            return b"x-request-id: %s\r\n" % self.request_id
        queue, decode, model = stages
        if given := self.ticket.request_id:
            return b"x-request-id: %s\r\n" % given + _TIMING % (_MS[queue], _MS[decode], _MS[model])
        return _ID_AND_TIMING % (self.number, _MS[queue], _MS[decode], _MS[model])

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
