"""Takes the connections that wait at a listener.

uvloop's own server takes one for each turn of its loop. Under load a turn is long, and the last of
a thousand new clients would wait for more than a second.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

from roost.listeners import BACKLOG

AT_ONCE = 256
PAUSE_S = 0.1
"""After an error, such as a lack of descriptors, which would else recur at once."""


class Acceptor:
    """It has what uvicorn asks of a server."""

    def __init__(
        self,
        listener: socket.socket,
        protocol: Callable[[], asyncio.Protocol],
        context: ssl.SSLContext | None = None,
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._listener = listener
        self._protocol = protocol
        self._context = context
        self._greetings: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        listener.listen(BACKLOG)
        self._watch()

    def _watch(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept)

    def _accept(self) -> None:
        try:
            for _ in range(AT_ONCE):
                greeting = self._loop.create_task(self._greet(self._listener.accept()[0]))
                self._greetings.add(greeting)
                greeting.add_done_callback(self._greetings.discard)
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:
            self._loop.remove_reader(self._listener)
            self._loop.call_later(PAUSE_S, self._watch)

    async def _greet(self, connection: socket.socket) -> None:
        with suppress(OSError):  # It has left, or its handshake failed.
            await self._loop.connect_accepted_socket(self._protocol, connection, ssl=self._context)

    def close(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()

    async def wait_closed(self) -> None:
        """Its connections are their protocols' to close."""
