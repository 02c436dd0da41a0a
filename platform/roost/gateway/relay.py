"""Passes everything that is not inference to control."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import Any

import httpcore

from endpoints.errors import ApiError, Code
from roost.gateway.http import RequestHeaders, Scope, Send
from roost.gateway.passing import HOP_BY_HOP
from roost.listeners import Peer, split_address
from workers.link import keep_alive

MAX_CONNECTIONS = 256
MAX_CONTROL_BODY_BYTES = 1 << 20
CONNECT_S = 1.0
HANDSHAKE_S = 3.0
RESTART_S = 5.0
"""How long a call waits for a control when none answers."""

_TIMEOUTS_S = {"pool": 5.0, "write": 60.0, "read": 600.0}
_FAILURES = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException, ssl.SSLError)


@lru_cache(maxsize=64)
def _trusting(certificate: str) -> ssl.SSLContext:
    """That certificate alone, which names no host."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
    if certificate:  # A row from before an upgrade has none, and nothing is trusted there.
        context.load_verify_locations(cadata=certificate)
    return context


class _AnyControl(httpcore.AnyIOBackend):
    """Connects to the control that last answered, or else to another."""

    def __init__(self) -> None:
        self.peers: list[Peer] = []

    async def connect_tcp(self, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        with suppress(TimeoutError):
            async with asyncio.timeout(RESTART_S):
                while True:
                    for peer in list(self.peers):
                        with suppress(*_FAILURES):
                            return await self._connect(peer)
                    await asyncio.sleep(0.05)
        raise httpcore.ConnectError

    async def _connect(self, peer: Peer) -> httpcore.AsyncNetworkStream:
        if peer.is_local:
            stream = await super().connect_unix_socket(peer.address, CONNECT_S)
        else:
            stream = await super().connect_tcp(*split_address(peer.address), CONNECT_S)
            keep_alive(stream.get_extra_info("socket"))
            stream = await stream.start_tls(_trusting(peer.pem), timeout=HANDSHAKE_S)
        self.peers.sort(key=peer.__ne__)
        return stream


class Relay:
    def __init__(self) -> None:
        self._controls = _AnyControl()
        # A new connection costs little, and can never be one that control has just closed.
        self._connections = httpcore.AsyncConnectionPool(
            network_backend=self._controls,
            max_connections=MAX_CONNECTIONS,
            max_keepalive_connections=0,
        )

    def use(self, controls: Iterable[Peer]) -> None:
        self._controls.peers = list(controls)

    async def forward(self, scope: Scope, body: bytes | AsyncIterator[bytes], send: Send) -> None:
        headers = {name: value for name, value in scope["headers"] if name not in HOP_BY_HOP}
        if isinstance(body, bytes):  # It has been inflated and measured anew.
            headers.pop(b"content-encoding", None)
            headers[b"content-length"] = b"%d" % len(body)
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
        headers[b"x-forwarded-proto"] = scope["scheme"].encode()
        headers[b"x-forwarded-for"] = (scope.get("client") or [""])[0].encode()
        async with self._reply(scope["method"], target, headers, body) as reply:
            kept = [pair for pair in reply.headers if pair[0].lower() not in HOP_BY_HOP]
            await send({"type": "http.response.start", "status": reply.status, "headers": kept})
            with suppress(*_FAILURES):  # An unended reply is how HTTP says that it was cut short.
                async for chunk in reply.aiter_stream():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await send({"type": "http.response.body", "body": b""})

    async def ask(
        self, method: str, target: str, headers: RequestHeaders, body: bytes
    ) -> tuple[int, bytes]:
        async with self._reply(method, target.encode(), headers, body) as reply:
            return reply.status, await reply.aread()

    @asynccontextmanager
    async def _reply(
        self,
        method: str,
        target: bytes,
        headers: RequestHeaders,
        body: bytes | AsyncIterator[bytes],
    ) -> AsyncIterator[httpcore.Response]:
        try:
            async with self._connections.stream(
                method,
                httpcore.URL(scheme=b"http", host=b"control", target=target),
                headers=list(headers.items()),
                content=body,
                extensions={"timeout": _TIMEOUTS_S},
            ) as reply:
                yield reply
        except _FAILURES:
            raise ApiError(Code.UNAVAILABLE, "Control is not answering. Try again.") from None
