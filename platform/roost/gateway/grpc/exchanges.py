"""An exchange: one gRPC call, from its first message to its status."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from endpoints.errors import ApiError, Code, invalid
from roost.gateway.bodies import WINDOW_BITS, Inflater
from roost.gateway.calls import Call
from roost.gateway.grpc import heads
from roost.gateway.grpc.heads import Head
from roost.gateway.grpc.http2 import Connection, Stream
from roost.gateway.grpc.methods import Inference, error_of
from roost.gateway.http import Headers

if TYPE_CHECKING:
    from roost.gateway.grpc.front import Front

PREFIX_BYTES = 5
"""Before each message: whether it is compressed, and its size."""

logger = logging.getLogger(__name__)


class Exchange(Stream):
    def __init__(self, front: "Front", connection: Connection, number: int, head: Head) -> None:
        Stream.__init__(self, connection, number)
        self.progress = 0
        """How many bytes have come."""
        self._received = bytearray()
        self._front = front
        self._head = head
        self._method: Any = front.methods.get(head.path)
        self._takes_many = type(self._method) is Inference and self._method.takes_many
        self._work: Call | asyncio.Future[Any] | None = None
        self._is_busy = self._has_opened = self._is_over = False
        front.open_calls += 1

    @property
    def owes_message(self) -> bool:
        """A call that takes many may be quiet between them."""
        return not self._is_busy and bool(self._received or not self._takes_many)

    def data_received(self, data: bytes) -> None:
        if self._is_over:
            return
        self._received += data
        self.progress += len(data)
        self._front.received_bytes += len(data)
        self._attempt(self._read)

    def closed(self) -> None:
        self._is_over = True
        self._front.open_calls -= 1
        self._front.received_bytes -= len(self._received)
        if self._work is not None:
            self._work.cancel()

    def drained(self) -> None:
        if self._is_over:
            return
        if type(self._method) is Inference:
            self._is_busy = False
            self._attempt(self._read)
        else:
            self._is_drained.set()

    def _attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            step(*arguments)
        except Exception as error:
            self.end(error)

    def end(self, error: Exception | None) -> None:
        if error is not None and not isinstance(error, ApiError):
            logger.error("A gRPC call failed", exc_info=error)
            error = ApiError(Code.INTERNAL, "Roost failed. Its log says why.")
        if not self._is_over:
            self._is_over = True
            status = heads.ending(error, self._has_opened) if self._head.is_grpc else heads.NOT_GRPC
            self.send(b"", b"", status)

    def _read(self) -> None:
        if self._method is None or not self._head.is_grpc:
            raise ApiError(Code.UNIMPLEMENTED, f"Roost has no method {self._head.path[:200]}.")
        received = self._received
        self._front.check_room(size := int.from_bytes(received[1:PREFIX_BYTES]))
        if self._is_busy:
            return
        if len(received) >= (end := PREFIX_BYTES + size):
            is_compressed, message = received[0], bytes(received[PREFIX_BYTES:end])
            del received[:end]
            self._front.received_bytes -= end
            self._is_busy = True
            self._answer(self._inflated(message) if is_compressed else message)
        elif self.is_receiving:
            self.acknowledge()  # Only now, so that a client cannot run far ahead of its replies.
        elif received or not self._takes_many:
            raise invalid("The call ended without a whole message.")
        else:
            self.end(None)

    def _inflated(self, message: bytes) -> bytes:
        if self._head.encoding not in WINDOW_BITS:
            raise ApiError(Code.UNIMPLEMENTED, "A message may be compressed by gzip or deflate.")
        inflater = Inflater(self._head.encoding, "message", self._front.check_room)
        message = b"".join(inflater.pieces_of(message))
        inflater.finish()
        return message

    def _answer(self, message: bytes) -> None:
        if type(method := self._method) is not Inference:
            self._is_drained = asyncio.Event()
            self._work = asyncio.create_task(self._run(message))
            return
        self._target, request = method.address(message, self._head.headers)
        self._front.admit(self._head, self._target)  # No stranger's message is worth translating.
        self._translate(method.to_body, request, len(message), self._dispatch)

    def _translate(
        self, work: Callable[[Any], bytes], given: Any, size: int, then: Callable[[bytes], None]
    ) -> None:
        def go_on(done: asyncio.Future[bytes]) -> None:
            if not done.cancelled():
                self._attempt(lambda: None if self._is_over else then(done.result()))

        if size < self._method.long_bytes or work is bytes:
            then(work(given))
        else:
            self._work = asyncio.get_running_loop().run_in_executor(None, work, given)
            self._work.add_done_callback(go_on)

    def _dispatch(self, body: bytes) -> None:
        ticket = self._front.admit(self._head, self._target)
        self._work = self._front.dispatch(ticket, body, self._respond)

    def _respond(self, status: int, headers: Headers, body: bytes) -> None:
        self._work = None
        if status != 200:
            self.end(error_of(status, body))
        else:
            self._attempt(self._translate, self._method.from_body, body, len(body), self._reply)

    def _reply(self, message: bytes) -> None:
        if not self._takes_many:
            self._is_over = True
            self._send_message(message, heads.SUCCESS)
            return
        self._send_message(message)
        if not self.unsent:
            self.drained()

    def _send_message(self, message: bytes, trailers: bytes = b"") -> None:
        opening, self._has_opened = b"" if self._has_opened else heads.OPENING, True
        self.send(opening, len(message).to_bytes(PREFIX_BYTES) + message, trailers)

    async def _run(self, message: bytes) -> None:
        try:
            async with aclosing(self._method(message, self._head.headers)) as replies:
                async for reply in replies:
                    self._send_message(reply)
                    if self.unsent:
                        self._is_drained.clear()
                        await self._is_drained.wait()
        except Exception as error:
            self.end(error)
        else:
            self.end(None)
