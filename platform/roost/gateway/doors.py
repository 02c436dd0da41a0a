"""A gateway's side of workers' doors."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property, lru_cache
from typing import TypeVar
from weakref import WeakSet

from roost import pem
from roost.listeners import Peer, split_address
from workers import knocking
from workers.link import WATCH, Link, keep_alive

CONNECT_TIMEOUT_S = 2.0
HANDSHAKE_TIMEOUT_S = 3600.0
"""It is the replica that shakes hands, and that may yet have its environment to build."""

L = TypeVar("L", bound=Link)


class _Watch(asyncio.Protocol):
    def __init__(self) -> None:
        self.lost = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()


class _Handshake(asyncio.Transport):
    """A link's transport until TLS gives it a real one. It can be closed, but never written to."""

    def __init__(self, link: Link, connection: socket.socket, tls: ssl.SSLContext) -> None:
        super().__init__()
        self._link, self._connection = link, connection
        self._task = asyncio.create_task(self._shake(tls))
        self._task.add_done_callback(self._end)

    async def _shake(self, tls: ssl.SSLContext) -> None:
        await asyncio.get_running_loop().create_connection(
            lambda: self._link,
            sock=self._connection,
            ssl=tls,
            server_hostname="",
            ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S,
        )

    def _end(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or task.exception():
            self._connection.close()
            self._link.connection_lost(None)

    def close(self) -> None:
        self._task.cancel()

    abort = close


class Door:
    def __init__(self, peer: Peer, token: str) -> None:
        self._peer, self._token = peer, token
        self._links: WeakSet[Link] = WeakSet()
        self._watching: asyncio.Task[None] | None = None

    async def knock(self, replica: int, new_link: Callable[[], L]) -> L:
        """Raises OSError if the worker is not there. If it is, the replica will say hello."""
        if self._peer.is_local:
            return await self._knock_locally(replica, new_link)
        tls, connection = self._tls, await self._connect(str(replica))
        link = new_link()
        link.transport = _Handshake(link, connection, tls)
        self._links.add(link)
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        return link

    async def _knock_locally(self, replica: int, new_link: Callable[[], L]) -> L:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            transport, link = await loop.create_unix_connection(new_link, self._peer.address)
        if not transport.is_closing():
            transport.write(f"{self._token} {replica}\n".encode())
        return link

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        with pem.as_file(self._peer.pem) as file:
            return knocking.context(file, is_replica=False)

    async def _watch(self) -> None:
        """A host that is cut off closes nothing, and the kernel probes only idle connections."""
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            _, watch = await loop.create_connection(_Watch, sock=await self._connect(WATCH))
            await watch.lost.wait()
        for link in list(self._links):
            link.transport.abort()

    async def _connect(self, wanted: str) -> socket.socket:
        """A connection on which the door's challenge has been answered."""
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            reader, writer = await asyncio.open_connection(*split_address(self._peer.address))
            with closing(writer):
                with suppress(asyncio.IncompleteReadError):
                    challenge = await reader.readexactly(knocking.CHALLENGE_BYTES)
                    if not writer.is_closing():
                        connection: socket.socket = writer.get_extra_info("socket").dup()
                        keep_alive(connection)
                        connection.sendall(knocking.answer(self._token, challenge, wanted.encode()))
                        return connection
                raise ConnectionResetError


@lru_cache(maxsize=4096)
def door_at(peer: Peer, token: str) -> Door:
    return Door(peer, token)
