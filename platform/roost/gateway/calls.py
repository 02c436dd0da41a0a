"""A call: one inference request, from when its body is whole until its replica is done with it."""

from bisect import bisect_left
from time import monotonic
from typing import TYPE_CHECKING

from endpoints.errors import ApiError, Code
from endpoints.policies.load import LATENCY_BOUNDS_S
from roost.gateway.http import Headers, Respond, Ticket, error_reply
from roost.gateway.targets import Errors
from workers.link import CANCEL, TAKEN

if TYPE_CHECKING:
    from roost.gateway.links import ReplicaLink
    from roost.gateway.pools import Pool


class Call:
    __slots__ = (
        "body",
        "deadline",
        "has_streamed",
        "has_succeeded",
        "is_repeated",
        "link",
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
        self.has_succeeded = self.has_streamed = self.is_repeated = False

    def answer(self, status: int, headers: Headers, body: bytes) -> None:
        """Only the first answer counts: a replica may reply after the deadline."""
        if (respond := self.respond) is not None:
            self.respond = None
            respond(status, headers, body)
            self.seconds = seconds = monotonic() - self.started
            load = self.pool.load
            load.statuses[status] = load.statuses.get(status, 0) + 1
            load.latencies[bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
            load.seconds += seconds
            if (watch := self.ticket.watch) is not None:
                watch.saw(self, status, headers, body)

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
