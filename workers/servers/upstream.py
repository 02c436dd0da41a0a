"""Connections to the server. Each relays one reply at a time to a link, as it comes.

This is httptools on a bare protocol, since any client library would cost more than the rest of
the hop together.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from typing import Any, cast

import httptools

from workers.link import CHUNK, ERROR, REPLY, WINDOW, Link

IDLE_S = 1.0
"""Servers close an idle connection after two seconds or more. A request is never sent twice, so
it must not be sent on one that may be closing."""

_QUICK_ACK = getattr(socket, "TCP_QUICKACK", 0)  # Linux has it.

MAX_HEAD_BYTES = 60_000
MAX_GATHERED_BYTES = 256 << 20


Ending = tuple[int, int, bytes, bytes]
"""The kind, status, head and body of the frame that ends a call."""

CANCELLED: Ending = ERROR, 499, b"", b"The request was cancelled."

Finish = Callable[[bytes], Ending]
"""What to make of a server's whole reply."""


class OpenLink(Link):
    """A link that knows which of its streams are open."""

    def __init__(self) -> None:
        super().__init__()
        self.open: dict[int, Any] = {}
        """By stream, the work that has not ended. Each can be cancelled."""

    def end(self, stream: int, kind: int, status: int, head: bytes, body: bytes) -> None:
        """Only the first ending counts."""
        if self.open.pop(stream, None) is not None:
            self.queue(kind, stream, status, head, body)
            self.flush()


class Exchange:
    """One request to the server."""

    __slots__ = ("connection", "finish", "link", "request", "stream", "window")

    def __init__(
        self, link: OpenLink, stream: int, request: list[bytes], finish: Finish | None
    ) -> None:
        """With `finish`, a good reply is gathered whole and passed through that."""
        self.link = link
        self.stream = stream
        self.request = request
        self.finish = finish
        self.window = WINDOW
        self.connection: Connection | None = None

    def end(self, kind: int, status: int, head: bytes, body: bytes) -> None:
        self.link.end(self.stream, kind, status, head, body)

    def cancel(self) -> None:
        if self.connection is not None:
            self.connection.transport.abort()

    def taken(self) -> None:
        self.window += 1
        if self.window == 1 and self.connection is not None:
            self.connection.transport.resume_reading()


class Connection(asyncio.Protocol):
    """The `on_` methods are called by the parser, as a reply comes in."""

    transport: asyncio.Transport

    def __init__(self, idle: list["Connection"]) -> None:
        self.idle_since = 0.0
        self._idle = idle
        self._exchange: Exchange | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")

    def begin(self, exchange: Exchange) -> None:
        self._exchange, exchange.connection = exchange, self
        self._parser = httptools.HttpResponseParser(self)
        self._is_head = exchange.request[0].startswith(b"HEAD ")
        self._status, self._complete, self._has_sent = 0, False, False
        self._pieces: list[bytes] = []
        self._size = 0
        self.transport.writelines(exchange.request)
        exchange.request = []

    def on_message_begin(self) -> None:
        self._media_type, self._framed = b"", False
        self._lines: list[bytes] = []

    def on_header(self, name: bytes, value: bytes) -> None:
        folded = name.lower()
        self._framed |= folded in (b"content-length", b"transfer-encoding")
        if folded == b"content-type":
            self._media_type = value
        else:
            self._lines.append(b"%s: %s" % (name, value))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # Any other is only a foreword.
            self._status, self._complete = status, self._is_head
            self._head = b"\n".join([self._media_type, *self._lines, b""])
            self._reusable = self._parser.should_keep_alive() and not self._is_head

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece)

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)

    def data_received(self, data: bytes) -> None:
        if (exchange := self._exchange) is None:
            self.transport.abort()
            return
        # A server that writes its head and body apart would else wait 40 ms for an acknowledgement.
        if _QUICK_ACK and not self._status:
            self._socket.setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, 1)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(exchange, f"The server's reply is not valid HTTP ({error}).")
            return
        if not self._status:
            return
        gathers = exchange.finish is not None
        if len(self._head) > MAX_HEAD_BYTES or (gathers and self._size > MAX_GATHERED_BYTES):
            self._fail(exchange, "The server's reply, or its head, is too large.")
        elif self._complete:
            self._finish(exchange)
        elif not gathers and (self._pieces or not (self._has_sent or self._is_short())):
            exchange.link.queue(
                CHUNK, exchange.stream, self._status, self._take_head(), self._take_body()
            )
            exchange.link.flush()
            exchange.window -= 1
            if not exchange.window:
                self.transport.pause_reading()

    def _is_short(self) -> bool:
        """Many servers write a head and then at once a body, which should not make a stream."""
        return b"\ncontent-length:" in self._head.lower()

    def _take_head(self) -> bytes:
        had_sent, self._has_sent = self._has_sent, True
        return b"" if had_sent else self._head

    def _take_body(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)

    def _finish(self, exchange: Exchange) -> None:
        self._exchange = exchange.connection = None
        if self._reusable and not self.transport.is_closing():
            self.idle_since = time.monotonic()
            self._idle.append(self)
        else:
            self.transport.close()
        if exchange.finish is not None and self._status == 200:
            exchange.end(*exchange.finish(self._take_body()))
        else:
            exchange.end(REPLY, self._status, self._take_head(), self._take_body())

    def _fail(self, exchange: Exchange, message: str) -> None:
        self._exchange = exchange.connection = None
        self.transport.abort()
        exchange.end(ERROR, 502, b"", message.encode())

    def connection_lost(self, exc: Exception | None) -> None:
        if (exchange := self._exchange) is None:
            return
        if self._status and not self._framed and exc is None:  # That is how such a reply ends.
            self._finish(exchange)
        else:
            self._fail(exchange, "The server closed the connection before its reply had ended.")


class Upstream:
    """The pool of connections to one server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[Connection] = []
        self._connecting: set[asyncio.Task[None]] = set()

    def send(self, exchange: Exchange) -> None:
        while self._idle:
            connection = self._idle.pop()
            if (
                time.monotonic() - connection.idle_since < IDLE_S
                and not connection.transport.is_closing()
            ):
                connection.begin(exchange)
                return
            connection.transport.close()
        self._connecting.add(task := asyncio.create_task(self._connect(exchange)))
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, exchange: Exchange) -> None:
        loop = asyncio.get_running_loop()
        try:
            _, connection = await loop.create_connection(
                lambda: Connection(self._idle), "127.0.0.1", self._port
            )
        except OSError as error:
            exchange.end(ERROR, 503, b"", f"The server takes no connection: {error}.".encode())
            return
        if exchange.stream in exchange.link.open:
            connection.begin(exchange)
        else:
            connection.transport.close()
