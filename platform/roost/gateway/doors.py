"""A gateway's side of workers' doors."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar
from weakref import WeakSet

from roost.listeners import split_address
from workers.link import WATCH, Link, keep_alive

CONNECT_TIMEOUT_S = 2.0

P = TypeVar("P", bound=asyncio.Protocol)
L = TypeVar("L", bound=Link)


class _Watch(asyncio.Protocol):
    def __init__(self) -> None:
        self.lost = asyncio.Event()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()


class Door:
    def __init__(self, address: str, token: str) -> None:
        self._address, self._token = address, token
        self._links: WeakSet[Link] = WeakSet()
        self._watching: asyncio.Task[None] | None = None

    async def knock(self, replica: int, new_link: Callable[[], L]) -> L:
        """Raises OSError if the worker is not there. If it is, the replica will say hello."""
        link = await self._connect(str(replica), new_link)
        if not self._address.startswith("/"):
            self._links.add(link)
            if self._watching is None or self._watching.done():
                self._watching = asyncio.create_task(self._watch())
        return link

    async def _watch(self) -> None:
        """A host that is cut off closes nothing, and the kernel probes only idle connections."""
        with suppress(OSError):
            await (await self._connect(WATCH, _Watch)).lost.wait()
        for link in list(self._links):
            link.transport.abort()

    async def _connect(self, wanted: str, new_protocol: Callable[[], P]) -> P:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            transport, protocol = await (
                loop.create_unix_connection(new_protocol, self._address)
                if self._address.startswith("/")
                else loop.create_connection(new_protocol, *split_address(self._address))
            )
        if not transport.is_closing():
            keep_alive(transport.get_extra_info("socket"))
            transport.write(f"{self._token} {wanted}\n".encode())
        return protocol


@lru_cache(maxsize=4096)
def door_at(address: str, token: str) -> Door:
    return Door(address, token)
