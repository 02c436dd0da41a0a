"""The quick HTTP front: uvicorn's protocol, taught to answer the plain case by itself.

The plain case is a keep-alive POST of known, modest length to an inference URL. It is answered by
callbacks, with no task and no ASGI. Any other request is handed to uvicorn once its head is whole.
This class also sets the limits that uvicorn lacks: on a head's size, and on slow clients.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from endpoints.errors import ApiError, Code
from roost.gateway.calls import Call
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.http import Headers, Target, error_reply, parse_target

MAX_QUICK_BODY_BYTES = 1 << 20
MAX_HEAD_BYTES = 64 << 10
MAX_CONNECTIONS = 8192
PATIENCE_S = 30
"""A client that owes bytes is dropped if a whole period brings too few of them."""

MIN_BYTES_PER_PERIOD = 4096
IDLE_PERIODS = 20
"""Longer than clients and load balancers keep a connection, so that it is they who close it."""


class QuickProtocol(HttpToolsProtocol):
    def __init__(self, dispatcher: Dispatcher, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._dispatcher = dispatcher
        self._target: Target | None = None
        """Set while a plain request's body is coming."""
        self._fields: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._call: Call | None = None
        self._answering = False
        self._closing = False
        self._head_bytes: int | None = None
        """Set while a head is coming."""
        self._messages = 0
        self._receiving = False
        self._received_bytes = 0
        self._idle_periods = 0
        self._date: tuple[object, bytes] = (None, b"")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watchdog = self.loop.call_later(PATIENCE_S, self._check_progress, 0, False)
        if len(self.connections) > MAX_CONNECTIONS:
            self._hang_up(ApiError(Code.UNAVAILABLE, "The gateway has too many connections."))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._watchdog.cancel()
        if self._answering and self._call is not None:
            self._call.cancel()

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        messages = self._messages
        super().data_received(data)
        if self._head_bytes is not None and messages == self._messages:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._hang_up(ApiError(Code.INVALID_ARGUMENT, "The headers are too large.", 431))

    def on_message_begin(self) -> None:
        self.url = b""
        self.headers = []
        self._head_bytes = 0
        self._receiving = True

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._fields = fields = dict(self.headers)
        if (target := parse_target(self.url)) is not None and self._is_plain(target, fields):
            self._target = target
            return
        url, headers = self.url, self.headers
        super().on_message_begin()
        super().on_url(url)
        for name, value in headers:
            super().on_header(name, value)
        super().on_headers_complete()

    def _is_plain(self, target: Target, fields: dict[bytes, bytes]) -> bool:
        parser = self.parser
        if not (
            b"content-length" in fields
            and int(fields[b"content-length"]) <= MAX_QUICK_BODY_BYTES
            and b"content-encoding" not in fields
            and b"expect" not in fields
            and b"upgrade" not in fields
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not self._answering
            and (self.cycle is None or self.cycle.response_complete)
            and not self.flow.write_paused
        ):
            return False
        try:
            self._dispatcher.admit(target, fields)
        except ApiError:
            return False  # The general front refuses it without keeping its body.
        return True

    def on_body(self, body: bytes) -> None:
        if self._target is None:
            super().on_body(body)
        else:
            self._body.append(body)

    def on_message_complete(self) -> None:
        self._receiving = False
        self._messages += 1
        if (target := self._target) is None:
            super().on_message_complete()
            return
        body = b"".join(self._body)
        self._body.clear()
        self._target = None
        self._answering = True
        self._call = self._dispatcher.dispatch(target, self._fields, body, self._respond)

    def _respond(self, status: int, headers: Headers, body: bytes) -> None:
        self._answering = False
        if self.transport.is_closing():
            return
        defaults, date = self._date
        if defaults is not self.server_state.default_headers:  # Uvicorn renews them each second.
            defaults = self.server_state.default_headers
            date = b"".join(b"%s: %s\r\n" % pair for pair in defaults)
            self._date = defaults, date
        ending = b"connection: close\r\n" if self._closing else b""
        self.transport.write(
            b"%s%s%s%scontent-length: %d\r\n\r\n%s"
            % (STATUS_LINE[status], date, headers.block, ending, len(body), body)
        )
        if self._closing:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        if self._answering:  # Pipelined behind a plain request, whose reply must go first.
            self.flow.pause_reading()
            self.pipeline.appendleft((cycle, app))
        else:
            super()._start_asgi_task(cycle, app)

    def shutdown(self) -> None:
        if self._answering or self._target is not None:
            self._closing = True
        else:
            super().shutdown()

    def timeout_keep_alive_handler(self) -> None:
        """`_check_progress` does this for both fronts."""

    def _check_progress(self, messages_before: int, was_receiving: bool) -> None:
        working = self._answering or not (self.cycle is None or self.cycle.response_complete)
        no_message = self._messages == messages_before
        owes = was_receiving and self._receiving and not self.flow.read_paused and no_message
        waits_for_client = no_message and (not working or self.flow.write_paused)
        self._idle_periods = self._idle_periods + 1 if waits_for_client else 0
        if owes and self._received_bytes < MIN_BYTES_PER_PERIOD:
            self._hang_up(ApiError(Code.DEADLINE_EXCEEDED, "The request came too slowly.", 408))
        elif self._idle_periods >= IDLE_PERIODS and not self._receiving:
            self.transport.abort()
        self._received_bytes = 0
        self._watchdog = self.loop.call_later(
            PATIENCE_S, self._check_progress, self._messages, self._receiving
        )

    def _hang_up(self, error: ApiError) -> None:
        self._closing = True
        if self._answering:  # A reply now would be taken for the earlier request's.
            self.flow.pause_reading()
        else:
            self._respond(*error_reply(error))
