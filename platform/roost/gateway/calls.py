"""A call: one inference request, from when its body is whole until its replica is done with it."""

from bisect import bisect_left
from time import monotonic
from typing import TYPE_CHECKING

import orjson

from endpoints.errors import ApiError, Code
from roost.gateway.http import Headers, Respond, Target, error_reply
from roost.gateway.metrics import LATENCY_BOUNDS_S
from workers.link import CANCEL

if TYPE_CHECKING:
    from roost.gateway.pools import Pool, ReplicaLink


class Call:
    __slots__ = (
        "deadline",
        "link",
        "pool",
        "respond",
        "seconds",
        "size",
        "started",
        "stream",
        "target",
    )

    link: "ReplicaLink | None"
    stream: int
    seconds: float
    """How long the caller waited."""

    def __init__(
        self, pool: "Pool", target: Target, size: int, timeout_s: float, respond: Respond
    ) -> None:
        self.pool = pool
        self.target = target
        self.size = size
        self.started = started = monotonic()
        self.deadline = started + timeout_s
        self.respond: Respond | None = respond
        self.link = None

    def answer(self, status: int, headers: Headers, body: bytes) -> None:
        """Only the first answer counts: a replica may reply after the deadline."""
        if (respond := self.respond) is not None:
            self.respond = None
            respond(status, headers, body)
            self.seconds = seconds = monotonic() - self.started
            counters = self.pool.counters
            counters.statuses[status] += 1
            counters.latencies[bisect_left(LATENCY_BOUNDS_S, seconds)] += 1
            counters.seconds += seconds

    def succeed(self, body: bytes) -> None:
        pool = self.pool
        if self.target.verb == b"predict":
            body = body[:-1] + pool.predict_ending
        self.answer(200, pool.headers, body)

    def fail(self, status: int, message: str) -> None:
        """With what the replica said."""
        if status == 400 and not self.target.status_errors:
            body = orjson.dumps({"error": message})
        else:
            body = orjson.dumps(ApiError(Code.of_http_status(status), message).to_json())
        self.answer(status, self.pool.headers, body)

    def abandon(self, error: ApiError) -> None:
        """Answer now, and spare the replica the work if it has not begun."""
        if self.respond is None:
            return
        self.answer(*error_reply(error))
        if self.link is None:
            self.pool.release(self)
        else:
            self.link.queue(CANCEL, self.stream, 0, b"", b"")
            self.link.flush()

    def cancel(self) -> None:
        self.abandon(ApiError(Code.CANCELLED, "The client has gone."))
