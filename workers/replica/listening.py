"""What any replica does with its socket, by which it is handed its links."""

import asyncio
import signal
import socket
import ssl
from collections.abc import Callable
from functools import cached_property
from typing import Any

from workers import knocking
from workers.link import HELLO, Link
from workers.orders import Report, Vacant


class Listener:
    """Takes the links that the worker hands over, and tells it whenever none is left open."""

    def __init__(self, report: Callable[[Report], None]) -> None:
        self.links: set[Any] = set()
        self._report = report
        self._handed = self._lost = 0
        self._adopting: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()

    def greet(self, link: Link) -> None:
        """A gateway sends nothing on a link until it hears that a replica has it."""
        self.links.add(link)
        link.queue(HELLO, 0, 0, b"", b"")
        link.flush()

    def forget(self, link: Link) -> None:
        self.links.discard(link)
        self._lose()

    def _lose(self) -> None:
        self._lost += 1
        if self._lost == self._handed:
            self._report(Vacant(self._handed))
        self._changed.set()

    async def listen(
        self, address: str, new_link: Callable[[], Link], on_ready: Callable[[], None]
    ) -> None:
        """Serve until told to stop, and then until each gateway has hung up."""
        self._loop = asyncio.get_running_loop()
        self._key_file = knocking.key_file(address)
        stop = asyncio.Event()
        # Not the loop's own handler, which hears nothing while the loop is paused.
        signal.signal(signal.SIGTERM, lambda *_: self._loop.call_soon_threadsafe(stop.set))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as hatch:
            hatch.bind(address)
            self._loop.add_reader(hatch, self._take, hatch, new_link)
            on_ready()
            await stop.wait()
            self._loop.remove_reader(hatch)
        while self._lost < self._handed:
            await self._changed.wait()
            self._changed.clear()

    def _take(self, hatch: socket.socket, new_link: Callable[[], Link]) -> None:
        for descriptor in socket.recv_fds(hatch, 1, 1)[1]:
            self._handed += 1
            (connection := socket.socket(fileno=descriptor)).set_inheritable(False)
            task = self._loop.create_task(self._adopt(connection, new_link))
            self._adopting.add(task)
            task.add_done_callback(self._adopted)

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return knocking.context(self._key_file, is_replica=True)

    async def _adopt(self, connection: socket.socket, new_link: Callable[[], Link]) -> None:
        tls = None if connection.family == socket.AF_UNIX else self._tls
        await self._loop.connect_accepted_socket(new_link, connection, ssl=tls)

    def _adopted(self, task: asyncio.Task[Any]) -> None:
        self._adopting.discard(task)
        if not task.cancelled() and task.exception():  # Its gateway had gone, or it was none.
            self._lose()
