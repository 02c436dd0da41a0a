"""Uvicorn's protocol, with the limits that it lacks: on heads, slow clients and connections."""

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from endpoints.errors import ApiError, Code
from roost.gateway.http import error_reply

MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 8192
PATIENCE_S = 30
MIN_BYTES_PER_PERIOD = 4096
"""A client that owes bytes is dropped if a whole period of PATIENCE_S brings fewer."""

IDLE_PERIODS = 22
"""Longer than clients and load balancers keep a connection, so that it is they who close it."""

# Java's client and `curl --http2` offer HTTP/2 this way, and the parser would then drop the body.
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)


class GuardedProtocol(HttpToolsProtocol):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.requests = 0
        """How many have come whole."""
        self.receiving = False
        """Whether one is part way in."""
        self.received_bytes = 0
        self._head_bytes: int | None = None
        self._idle_periods = 0

    def owes_reply(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = self.loop.call_later(PATIENCE_S, self._check_progress, 0, False)
        if len(self.connections) > MAX_CONNECTIONS:
            self._hang_up(ApiError(Code.UNAVAILABLE, "The gateway has too many connections."))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watchdog.cancel()

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        if not self.receiving and (end := data.find(b"\r\n\r\n")) > 0:
            data = _UPGRADE.sub(b"", data[:end]) + data[end:]
        requests = self.requests
        super().data_received(data)
        if self._head_bytes is not None and requests == self.requests:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._hang_up(ApiError(Code.INVALID_ARGUMENT, "The headers are too large.", 431))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving = True
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self.receiving = False
        self.requests += 1
        super().on_message_complete()

    def timeout_keep_alive_handler(self) -> None:
        """Left to `_check_progress`, which needs no timer for each request."""

    def _check_progress(self, requests_before: int, was_receiving: bool) -> None:
        same_request = self.requests == requests_before
        stalled = same_request and was_receiving and self.received_bytes < MIN_BYTES_PER_PERIOD
        idle = self.flow.write_paused or not (self.receiving or self.owes_reply())
        self._idle_periods = self._idle_periods + 1 if same_request and idle else 0
        self.received_bytes = 0
        self._watchdog = self.loop.call_later(
            PATIENCE_S, self._check_progress, self.requests, self.receiving
        )
        if self._idle_periods >= IDLE_PERIODS:
            self.transport.abort()
        elif stalled and not self.flow.read_paused:
            self._hang_up(ApiError(Code.DEADLINE_EXCEEDED, "The request came too slowly.", 408))

    def _hang_up(self, error: ApiError) -> None:
        # Behind a request that is still unanswered, an error would be taken for that one's.
        earlier = self.pipeline or (self._head_bytes is not None and self.owes_reply())
        if not earlier and not self.transport.is_closing():
            status, headers, body = error_reply(error)
            ending = b"connection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + headers.block + ending + body)
        self.transport.close()
