"""A call's reply as something to wait for, for the fronts that run in tasks."""

import asyncio
from collections.abc import AsyncIterator
from types import TracebackType
from typing import Self

from roost.gateway.calls import Call
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.http import Headers, Reply, Ticket


class CutShort(Exception):
    """A stream failed after it had begun."""

    def __init__(self, last: Reply) -> None:
        self.last = last


class Answer:
    """Dispatches a call. Entry waits for its reply to begin, and exit cancels what is left."""

    status: int
    headers: Headers
    body: bytes
    """The first chunk, if it is a stream."""
    is_stream: bool

    def __init__(self, dispatcher: Dispatcher, ticket: Ticket, body: bytes) -> None:
        # Chunks, then the last word. The replica's window bounds how many can wait here.
        self._parts: asyncio.Queue[tuple[bool, Reply]] = asyncio.Queue()
        self.server_timing: list[tuple[bytes, bytes]] = []
        self._call: Call | None = None
        self._call = dispatcher.dispatch(ticket, body, self._end)
        if self._call is not None:
            self._call.on_chunk = lambda *chunk: self._parts.put_nowait((True, chunk))

    async def __aenter__(self) -> Self:
        try:
            self.is_stream, (self.status, self.headers, self.body) = await self._parts.get()
        except BaseException:
            self.cancel()
            raise
        return self

    async def __aexit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.cancel()

    def _end(self, status: int, headers: Headers, body: bytes) -> None:
        for line in self._call.own_headers().splitlines()[1:] if self._call else ():
            self.server_timing.append(line.partition(b": ")[::2])
        self._parts.put_nowait((False, (status, headers, body)))

    def cancel(self, *_: object) -> None:
        if self._call is not None:
            self._call.cancel()  # This does nothing to one that has been answered.

    async def chunks(self) -> AsyncIterator[bytes]:
        is_chunk, reply = self.is_stream, (self.status, self.headers, self.body)
        while is_chunk:
            yield reply[2]
            assert self._call is not None
            self._call.take_chunk()
            is_chunk, reply = await self._parts.get()
        if self.is_stream and not (self._call and self._call.has_succeeded):
            raise CutShort(reply)
        yield reply[2]
