"""Uvicorn's protocol, with the limits that it lacks: on heads, slow clients and connections."""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from endpoints.errors import ApiError, Code, invalid
from roost.gateway.http import error_reply
from roost.gateway.watchdog import IDLE_PERIODS, Watchdog

MAX_HEAD_BYTES = 64 << 10
MAX_PIPELINED = 128
"""Uvicorn reads on after each reply, however many requests wait behind it."""

MAX_CONNECTIONS = 8192


def _head_too_large() -> ApiError:
    return ApiError(Code.INVALID_ARGUMENT, "The headers are too large.", 431)


class GuardedProtocol(HttpToolsProtocol):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.requests = 0
        """How many have come whole."""
        self.receiving = False
        """Whether one is part way in."""
        self.received_bytes = 0
        self._in_body = False
        self._framing_bytes = 0
        """Since the last whole head or piece of a body. The parser keeps these, trailers too."""
        self._running: Any = None
        """The cycle that is being answered. Behind it, `cycle` is the newest."""

    def owes_reply(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = Watchdog(self.loop, self._check_progress)
        if len(self.connections) > MAX_CONNECTIONS:
            self._hang_up(ApiError(Code.UNAVAILABLE, "The gateway has too many connections."))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watchdog.cancel()
        if self._running is not None:
            self._running.disconnected = True
            self._running.message_event.set()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        self._framing_bytes += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError as error:
            refusal = error.__context__
            self._hang_up(
                refusal if type(refusal) is ApiError else invalid("The request is not valid HTTP.")
            )
        if not self.receiving:
            self._framing_bytes = 0
        if self._framing_bytes > MAX_HEAD_BYTES:
            self._hang_up(_head_too_large())

    def _parse(self, data: bytes) -> bytes:
        """Returns what is to be parsed again.

        Java's client and `curl --http2` offer HTTP/2 by `Upgrade`, and the parser then stops short
        of the body. So a new one is given the same head without the offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as stop:
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            fields = b"".join(
                b"%s: %s\r\n" % pair for pair in self.headers if pair[0] != b"upgrade"
            )
            self.parser = httptools.HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn's.
            head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, fields)
            return head + data[stop.args[0] :]
        return b""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.receiving = True

    def on_headers_complete(self) -> None:
        if len(self.url) + sum(len(n) + len(v) + 4 for n, v in self.headers) > MAX_HEAD_BYTES:
            raise _head_too_large()
        if len(self.pipeline) >= MAX_PIPELINED:
            raise invalid("Too many requests wait on this connection.")
        if self.parser.get_method() == b"CONNECT":
            raise invalid("Roost is not a proxy.")
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_body, self._framing_bytes = True, 0
            self.headers = []  # Else a trailer would join the head, if it came soon enough.

    def on_body(self, body: bytes) -> None:
        self._framing_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self.receiving, self._in_body, self._framing_bytes = False, False, 0
            self.requests += 1
            super().on_message_complete()

    def timeout_keep_alive_handler(self) -> None:
        """Left to the watchdog."""

    def _check_progress(self) -> None:
        owing = {self.requests: self.received_bytes} if self.receiving else {}
        stalled = self._watchdog.too_slow(owing)
        is_working = not self.flow.write_paused and (self.receiving or self.owes_reply())
        if self._watchdog.idle_periods(self.requests, is_working) >= IDLE_PERIODS:
            self.transport.abort()
        elif stalled and not self.flow.read_paused:
            self._hang_up(ApiError(Code.DEADLINE_EXCEEDED, "The request came too slowly.", 408))

    def _hang_up(self, error: ApiError) -> None:
        # The error must not be taken for an earlier request's reply, or follow this one's.
        out_of_turn = (
            self.pipeline or self.cycle.response_started if self._in_body else self.owes_reply()
        )
        if not out_of_turn and not self.transport.is_closing():
            status, headers, body = error_reply(error)
            ending = b"connection: close\r\ncontent-length: %d\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + headers.block + ending + body)
        self.transport.close()
        if self._running is not None:
            self._running.disconnected = True  # Now, since it may write before the loop says so.
