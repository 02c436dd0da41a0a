"""The quick HTTP front. It answers the plain case by callbacks, with no task and no ASGI.

Anything else goes to uvicorn from its first byte, so a request is read by one front or the other
and never by both.
"""

from functools import cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from roost.gateway.calls import Call
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.guarded import GuardedProtocol
from roost.gateway.heads import HEAD_END, MAX_PLAIN_HEAD_BYTES, PlainHeads
from roost.gateway.http import Headers


@cache
def _reply_format(*on_every_reply: tuple[str, str]) -> bytes:
    fixed = Headers(dict(on_every_reply)).block
    return b"%sdate: %s\r\n" + fixed + b"%scontent-length: %d\r\n%s\r\n%s"


class QuickProtocol(GuardedProtocol):
    def __init__(self, dispatcher: Dispatcher, heads: PlainHeads, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._dispatch = dispatcher.dispatch
        self._heads = heads
        self._reply = _reply_format(*self.config.headers)
        self._pieces: list[bytes] = []
        """What has come of a plain request that is not yet whole."""
        self._missing_bytes = 0
        self._call: Call | None = None
        self._answering = False
        self._closing = False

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
            self._answering = True
            self._call = self._dispatch(ticket, data[end:], self._respond)
        elif missing > 0:
            self._pieces.append(data)
            self._missing_bytes = missing
            self.receiving = True
        else:  # Pipelined.
            super().data_received(data)

    def _respond(self, status: int, headers: Headers, body: bytes) -> None:
        self._answering = False
        if self.transport.is_closing():
            return
        date = self.server_state.default_headers[0][1]
        ending = b"connection: close\r\n" if self._closing else b""
        self.transport.write(
            self._reply % (STATUS_LINE[status], date, headers.block, len(body), ending, body)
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

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._answering and self._call is not None:
            self._call.cancel()

    def shutdown(self) -> None:
        if self._answering or self._pieces:
            self._closing = True
        else:
            super().shutdown()
