"""The gateway process."""

import asyncio
import gc
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from logging import INFO
from typing import Any, TypeVar, cast

import uvicorn
import uvloop
from click import ClickException
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from msgspec import json

from endpoints.services import fleet
from roost import pem
from roost.gateway.accepting import Acceptor
from roost.gateway.app import GatewayApp
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.heads import PlainHeads
from roost.gateway.options import Options
from roost.gateway.quick import QuickProtocol
from roost.gateway.relay import Relay
from roost.gateway.reporter import Reporter
from roost.gateway.routes import Changes, RouteFollower

SHUTDOWN_S = 30
LINGER_S = 0.5
GC_ALLOCATIONS = 20_000
"""At Python's own 700, a thousand open calls would set off a collection at every turn."""

T = TypeVar("T")

_CORS = [
    ("Access-Control-Allow-Origin", "*"),
    ("Access-Control-Allow-Methods", "POST, GET"),
    ("Access-Control-Allow-Headers", "Content-Type"),
]


class Gateway(uvicorn.Server):
    def __init__(
        self,
        name: str,
        plain: socket.socket,
        secure: socket.socket,
        options: Options,
        grpc_tls: ssl.SSLContext | None,
    ) -> None:
        self._grpc: Any = None
        self._grpc_tls = grpc_tls
        self._dispatcher = Dispatcher(options)
        self._tracer: Any = None
        if settings.ACCESS_LOG:
            self._dispatcher.observers.append(lambda call, status, *_: call.log(INFO, status))
        if settings.TRACES:
            self._tracer = _tracer()
            self._dispatcher.observers.append(self._tracer.saw)
        self._name = name
        self._plain, self._secure = plain, secure
        self._routed = asyncio.Event()
        self._heads = PlainHeads(self._dispatcher)
        self._protocol = partial(QuickProtocol, self._dispatcher, self._heads)
        self._relay = relay = Relay()
        config = uvicorn.Config(
            GatewayApp(self._dispatcher, relay, self._report, settings.MAX_BODY_BYTES),
            http=cast(Any, self._protocol),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=_CORS if options.cors else None,
            timeout_graceful_shutdown=SHUTDOWN_S,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        dispatcher = self._dispatcher
        self._follower = RouteFollower(
            self._name,
            partial(self._on_loop, self._apply),
            partial(self._on_loop, dispatcher.limits.count_gateways),
        )
        self._reporter = Reporter(self._name, partial(self._on_loop, dispatcher.take_seen))
        self._follower.start()
        self._reporter.start()
        if settings.REDIS_URL:
            self._sharing = asyncio.create_task(dispatcher.limits.share(settings.REDIS_URL))
        while not (self._routed.is_set() or self.should_exit):
            await asyncio.sleep(0.01)  # With no keys and routes yet, it could only refuse.
        if dispatcher.options.grpc_addresses:
            from roost.gateway.grpc import front, services  # With them comes protobuf.

            offered = services.services(self._dispatcher, self._relay)
            self._grpc = front.Front(dispatcher, offered, settings.MAX_BODY_BYTES)
            self._grpc.start(self._grpc_tls)
        await self.on_tick(0)  # Sets the date that replies carry.
        await super().startup([])

        context = pem.server_context(settings.TLS_CERTIFICATE, settings.TLS_KEY)
        protocol = partial(
            self._protocol, config=self.config, server_state=self.server_state, app_state={}
        )
        acceptors = Acceptor(self._plain, protocol), Acceptor(self._secure, protocol, context)
        self.servers = cast(Any, acceptors)
        gc.freeze()
        gc.set_threshold(GC_ALLOCATIONS)

    def _on_loop(self, work: Callable[..., T], *arguments: Any) -> T:
        """For other threads, since only the loop may touch the dispatcher."""

        async def run() -> T:
            result = work(*arguments)
            await asyncio.sleep(0)  # Links that were dropped retire on the loop's next turn.
            return result

        return asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _apply(self, changes: Changes) -> None:
        self._dispatcher.apply(changes)
        self._relay.use(changes.controls)
        if changes.endpoints or changes.grants is not None:
            self._heads.clear()
            if self._grpc:
                self._grpc.tickets.clear()
        self._routed.set()

    async def _report(self) -> None:
        def report() -> None:
            with suppress(DatabaseError), closing(connection):
                self._reporter.tick()

        await asyncio.to_thread(report)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        stopping = [self._grpc.stop(LINGER_S, SHUTDOWN_S)] if self._grpc else []
        await asyncio.gather(self._stop_http(sockets), *stopping)
        await asyncio.to_thread(self._leave)

    async def _stop_http(self, sockets: list[socket.socket] | None) -> None:
        """To close a connection that is in use would race with its next request, and fail that."""
        for server in self.servers:
            server.close()
        await asyncio.sleep(0.05)  # For those that have just been accepted.
        for protocol in self.server_state.connections:
            cast(QuickProtocol, protocol).close_after_next_reply()
        deadline = time.monotonic() + LINGER_S
        while self.server_state.connections and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await super().shutdown(sockets)

    def _leave(self) -> None:
        if self._tracer:
            self._tracer.close()
        self._follower.finish()
        self._reporter.finish()
        with suppress(DatabaseError):
            self._reporter.tick()
            fleet.forget_gateway(self._name)  # Else changes wait for it until it seems dead.


def _tracer() -> Any:
    try:
        return import_module("roost.gateway.tracing").Tracer()
    except ImportError:
        raise ClickException("ROOST_TRACES needs Roost's extra `traces` installed.") from None


def run(name: str, plain: socket.socket, secure: socket.socket, grpc_address: str) -> None:
    options = json.decode(settings.GATEWAY_OPTIONS, type=Options)
    grpc_tls = options.grpc_tls.context() if options.grpc_tls else None
    if grpc_address:
        options.grpc_addresses = [grpc_address]
        grpc_tls = pem.server_context(settings.GRPC_CERTIFICATE, settings.GRPC_KEY)
    uvloop.run(Gateway(name, plain, secure, options, grpc_tls).serve())
