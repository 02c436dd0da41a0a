"""The gRPC front: its listeners, its limits, and its way to the one dispatcher."""

import asyncio
import socket
import ssl
import time
from functools import partial
from pathlib import Path
from typing import cast

from endpoints.errors import ApiError, Code
from roost import listeners
from roost.gateway import guarded
from roost.gateway.accepting import Acceptor
from roost.gateway.bodies import MAX_RECEIVING_BYTES
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.grpc.exchanges import Exchange
from roost.gateway.grpc.heads import Head
from roost.gateway.grpc.http2 import Connection, Fault
from roost.gateway.grpc.methods import Services
from roost.gateway.heads import MAX_KNOWN_HEADS
from roost.gateway.http import Ticket
from roost.gateway.options import Options
from roost.gateway.targets import Target
from roost.gateway.watchdog import IDLE_PERIODS, Watchdog

MAX_OPEN_CALLS = 4096


class Front:
    def __init__(self, dispatcher: Dispatcher, services: Services, max_bytes: int) -> None:
        self.methods = {
            f"/{service}/{name}": method
            for service, methods in services.items()
            for name, method in methods.items()
        }
        self.dispatch = dispatcher.dispatch
        self.options: Options = dispatcher.options
        self.max_bytes = self.options.grpc_max_bytes or max_bytes
        self.connections: set[Connection] = set()
        self.open_calls = self.received_bytes = 0
        self.tickets: dict[tuple[Head, Target], Ticket] = {}
        """Clear this whenever routes or keys change."""
        self._admit = dispatcher.admit
        self._servers: list[Acceptor] = []

    def start(self, context: ssl.SSLContext | None) -> None:
        if context:
            context.set_alpn_protocols(["h2"])
        protocol = partial(GuardedConnection, self)
        self._servers = [
            Acceptor(_bind(each), protocol, context) for each in self.options.grpc_addresses
        ]

    async def stop(self, linger_s: float, patience_s: float) -> None:
        """It lingers for calls that are on their way, and then waits for those that are open."""
        for server in self._servers:
            server.close()
        for connection in list(self.connections):
            connection.go_away()
        started = time.monotonic()
        while self.connections and time.monotonic() - started < (
            patience_s if self.open_calls else linger_s
        ):
            await asyncio.sleep(0.02)
        for connection in list(self.connections):
            connection.flush()
            connection.transport.close()

    def admit(self, head: Head, target: Target) -> Ticket:
        if (ticket := self.tickets.get((head, target))) is None:
            ticket = self._admit(target, head.headers)
            if len(self.tickets) >= MAX_KNOWN_HEADS:
                self.tickets.clear()
            if head.is_reusable:
                self.tickets[head, target] = ticket
        return ticket

    def check_room(self, message_bytes: int) -> None:
        if message_bytes > self.max_bytes:
            message = f"The message is larger than {self.max_bytes:,} bytes."
        elif self.open_calls > MAX_OPEN_CALLS:
            message = f"The gateway has {MAX_OPEN_CALLS:,} calls open. Try again."
        elif self.received_bytes > MAX_RECEIVING_BYTES + self.max_bytes:
            message = "The gateway is receiving too much at once. Try again."
        else:
            return
        raise ApiError(Code.RESOURCE_EXHAUSTED, message)


class GuardedConnection(Connection):
    """With the HTTP fronts' limits on connections, slow senders and idleness."""

    def __init__(self, front: Front) -> None:
        super().__init__(partial(Exchange, front), front.options.grpc_max_streams or MAX_OPEN_CALLS)
        self._front = front
        self._old_age: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._front.connections.add(self)
        self._watchdog = Watchdog(loop := asyncio.get_running_loop(), self._check_progress)
        if age_s := self._front.options.grpc_max_age_s:
            self._old_age = loop.call_later(age_s, self.go_away)
        if len(self._front.connections) > guarded.MAX_CONNECTIONS:
            self.go_away(Fault.EXCESS, "The gateway has too many connections.")

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._front.connections.discard(self)
        self._watchdog.cancel()
        if self._old_age:
            self._old_age.cancel()

    def _check_progress(self) -> None:
        exchanges = cast(dict[int, Exchange], self.streams)
        owing = {number: each.progress for number, each in exchanges.items() if each.owes_message}
        for number in self._watchdog.too_slow(owing):
            exchanges[number].end(ApiError(Code.DEADLINE_EXCEEDED, "The message came too slowly."))
        is_working = len(self.streams) > len(self.blocked)
        periods = self._watchdog.idle_periods(self.last_stream, is_working)
        if periods > IDLE_PERIODS:
            self.transport.abort()
        elif periods == IDLE_PERIODS:
            self.go_away()


def _bind(address: str) -> socket.socket:
    if not address.startswith("unix:"):
        return listeners.bind(*listeners.split_address(address), "gRPC's option")
    if (path := Path(address.removeprefix("unix:"))).is_socket():
        path.unlink()
    (listener := socket.socket(socket.AF_UNIX)).bind(str(path))
    return listener
