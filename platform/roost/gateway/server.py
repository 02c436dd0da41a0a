"""The gateway process."""

import asyncio
import gc
import socket
import ssl
from contextlib import suppress
from functools import partial
from typing import Any, cast

import uvicorn
import uvloop
from django.conf import settings
from django.db import Error as DatabaseError
from msgspec import json

from endpoints.services import fleet
from roost.gateway.app import GatewayApp
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.heads import PlainHeads
from roost.gateway.options import Options, Tls
from roost.gateway.quick import QuickProtocol
from roost.gateway.relay import Relay
from roost.gateway.routes import RouteFollower, RouteTable
from roost.listeners import BACKLOG

SHUTDOWN_S = 30

_CORS = [
    ("Access-Control-Allow-Origin", "*"),
    ("Access-Control-Allow-Methods", "POST, GET"),
    ("Access-Control-Allow-Headers", "Content-Type"),
]


class Gateway(uvicorn.Server):
    def __init__(self, name: str, secure: socket.socket, options: Options) -> None:
        self._grpc: Any = None
        self._dispatcher = Dispatcher(options)
        self._name = name
        self._secure = secure
        self._routed = asyncio.Event()
        self._heads = PlainHeads(self._dispatcher)
        self._protocol = partial(QuickProtocol, self._dispatcher, self._heads)
        self._relay = relay = Relay(str(settings.CONTROL_SOCKET))
        config = uvicorn.Config(
            GatewayApp(self._dispatcher, relay, settings.MAX_BODY_BYTES),
            http=cast(Any, self._protocol),
            interface="asgi3",
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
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
        loop = asyncio.get_running_loop()
        self._follower = RouteFollower(
            self._name,
            lambda table: asyncio.run_coroutine_threadsafe(self._apply(table), loop).result(),
        )
        self._follower.start()
        while not (self._routed.is_set() or self.should_exit):
            await asyncio.sleep(0.01)  # With no keys and routes yet, it could only refuse.
        if (options := self._dispatcher.options).grpc_addresses:
            from roost.gateway.grpc import front, services  # They take 20 MB.

            offered = services.services(self._dispatcher, self._relay)
            self._grpc = await front.start(offered, options, settings.MAX_BODY_BYTES)
        await self.on_tick(0)  # Sets the date that replies carry.
        await super().startup(sockets)

        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(settings.TLS_CERTIFICATE, settings.TLS_KEY)
        protocol = partial(
            self._protocol, config=self.config, server_state=self.server_state, app_state={}
        )
        self.servers.append(
            await loop.create_server(protocol, sock=self._secure, ssl=context, backlog=BACKLOG)
        )
        gc.freeze()

    async def _apply(self, table: RouteTable) -> None:
        self._dispatcher.apply(table)
        self._heads.clear()
        await asyncio.sleep(0)  # Links that the table dropped retire on the loop's next turn.
        self._routed.set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        stopping = [self._grpc.stop(SHUTDOWN_S)] if self._grpc else []
        await asyncio.gather(super().shutdown(sockets), *stopping)
        await asyncio.to_thread(self._leave)

    def _leave(self) -> None:
        self._follower.finish()
        with suppress(DatabaseError):  # Else changes wait for this gateway until it seems dead.
            fleet.forget_gateway(self._name)


def run(name: str, plain: socket.socket, secure: socket.socket, grpc_address: str) -> None:
    options = json.decode(settings.GATEWAY_OPTIONS, type=Options)
    if grpc_address:
        key, certificate = (
            path.read_text() for path in (settings.GRPC_KEY, settings.GRPC_CERTIFICATE)
        )
        options.grpc_addresses, options.grpc_tls = [grpc_address], Tls(key, certificate, "", False)
    uvloop.run(Gateway(name, secure, options).serve([plain]))
