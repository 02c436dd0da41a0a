"""The quick HTTP front. It answers the plain case by callbacks, with no task and no ASGI.

Anything else goes to uvicorn from its first byte, so a request is read by one front or the other
and never by both.
"""

from functools import cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from roost.gateway.calls import Call, new_request_id
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.guarded import GuardedProtocol
from roost.gateway.heads import HEAD_END, MAX_PLAIN_HEAD_BYTES, PlainHeads
from roost.gateway.http import Headers


@cache
def _after_date(*on_every_reply: tuple[str, str]) -> bytes:
    return b"\r\n" + Headers(dict(on_every_reply)).block


class QuickProtocol(GuardedProtocol):
    # All that a plain request touches, uvicorn's own too. Among a thousand connections, a
    # dictionary for each would have left the processor's cache by the time that it is next read.
    __slots__ = (
        *("_after_date", "_answering", "_call", "_closing", "_dispatcher", "_given_id", "_heads"),
        *("_is_chunked", "_pieces", "cycle", "flow", "pipeline", "receiving", "requests"),
        *("server_state", "transport"),
    )

    def __init__(self, dispatcher: Dispatcher, heads: PlainHeads, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._dispatcher = dispatcher
        self._heads = heads
        self._after_date = _after_date(*self.config.headers)
        self._pieces: list[bytes] = []
        """What has come of a plain request that is not yet whole."""
        self._missing_bytes = 0
        self._call: Call | None = None
        self._given_id = b""
        self._answering = False
        self._closing = False
        self._is_chunked: bool | None = None
        """None unless a reply is being streamed."""
        self._untaken = 0

    def owes_reply(self) -> bool:
        return self._answering or super().owes_reply()

    def data_received(self, data: bytes) -> None:
        if self._pieces:
            self._pieces.append(data)
            self.received_bytes += len(data)
            self._missing_bytes -= len(data)
            if self._missing_bytes > 0:
                return
            # From the top again, since its key or its route may have changed meanwhile.
            data = b"".join(self._pieces)
            self._pieces.clear()
            self.receiving = False

        end = data.find(HEAD_END, 0, MAX_PLAIN_HEAD_BYTES)
        if (
            end < 0
            or self._answering
            or self.receiving
            or self.flow.write_paused
            or (self.cycle is not None and not self.cycle.response_complete)
            or (head := self._heads[data[:end]]) is None
        ):
            super().data_received(data)
            return
        ticket, size = head
        end += 4
        missing = end + size - len(data)
        if missing == 0:
            self.requests += 1
            self._answering, self._given_id = True, ticket.request_id
            call = self._dispatcher.dispatch(ticket, data[end:], self._respond)
            if call is not None and self._answering:
                self._call, call.on_chunk = call, self._on_chunk
        elif missing > 0:
            self._pieces.append(data)
            self._missing_bytes = missing
            self.receiving = True
        else:  # Pipelined.
            super().data_received(data)

    def _on_chunk(self, status: int, headers: Headers, body: bytes) -> None:
        if self.transport.is_closing():
            return
        if self._is_chunked is None:
            self._is_chunked = not headers.has_length
            more = (
                b"x-accel-buffering: no\r\n" + b"transfer-encoding: chunked\r\n" * self._is_chunked
            )
            self._write(status, headers, more, b"")
        self._write_chunk(body)
        self._untaken += 1
        if not self.flow.write_paused:
            self._take_chunks()

    def _write_chunk(self, body: bytes) -> None:
        if body:
            self.transport.writelines(
                (b"%x\r\n" % len(body), body, b"\r\n") if self._is_chunked else (body,)
            )

    def _take_chunks(self) -> None:
        untaken, self._untaken = self._untaken, 0
        for _ in range(untaken if self._call else 0):
            self._call.take_chunk()  # type: ignore[union-attr]

    def resume_writing(self) -> None:
        super().resume_writing()
        self._take_chunks()

    def _write(self, status: int, headers: Headers, more: bytes, body: bytes) -> None:
        date, call = self.server_state.default_headers[0][1], self._call
        own = call.own_headers() if call else self._id_of_refusal()
        line = STATUS_LINE.get(status) or b"HTTP/1.1 %d \r\n" % status
        end = b"connection: close\r\n\r\n" if self._closing else b"\r\n"
        self.transport.write(
            b"".join((line, b"date: ", date, self._after_date, headers.block, more, own, end, body))
        )

    def _id_of_refusal(self) -> bytes:
        """It came before there was a call to ask."""
        return b"x-request-id: %s\r\n" % (self._given_id or new_request_id())

    def _respond(self, status: int, headers: Headers, body: bytes) -> None:
        self._answering = False
        if self.transport.is_closing():
            return
        if self._is_chunked is None:
            sized = headers.has_length or status == 204 or status == 304
            self._write(
                status, headers, b"" if sized else b"content-length: %d\r\n" % len(body), body
            )
        elif self._call and self._call.has_succeeded:
            self._write_chunk(body)
            self.transport.write(b"0\r\n\r\n" * self._is_chunked)
            self._is_chunked, self._untaken = None, 0
        else:  # To leave a stream unended is how HTTP says that it was cut short.
            self._closing = True
        self._call = None  # Else an idle connection would keep its last body.
        if self._closing:
            self.transport.close()
        elif self.pipeline:
            self.on_response_complete()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        if self._answering:  # Pipelined behind a plain request, whose reply must go first.
            self.flow.pause_reading()
            self.pipeline.appendleft((cycle, app))
        else:
            cycle.keep_alive &= not self._closing
            super()._start_asgi_task(cycle, app)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._call is not None:
            self._call.cancel()

    def close_after_next_reply(self) -> None:
        self._closing = True

    def shutdown(self) -> None:
        if self._answering or self._pieces:
            self._closing = True
        else:
            super().shutdown()
