"""What any replica does with its socket."""

import asyncio
import signal
from collections.abc import Callable
from typing import Any

from workers.link import Link


class Listener:
    def __init__(self) -> None:
        self.links: set[Any] = set()
        self._changed = asyncio.Event()

    def forget(self, link: Link) -> None:
        self.links.discard(link)
        self._changed.set()

    async def listen(
        self, address: str, new_link: Callable[[], Link], on_ready: Callable[[], None]
    ) -> None:
        """Serve until told to stop, and then until each gateway has hung up."""
        self._loop = asyncio.get_running_loop()
        stop = asyncio.Event()
        self._loop.add_signal_handler(signal.SIGTERM, stop.set)
        server = await self._loop.create_unix_server(new_link, address)
        on_ready()
        await stop.wait()
        server.close()
        while self.links:
            await self._changed.wait()
            self._changed.clear()
