"""The general HTTP front, as plain ASGI. It can answer any request."""

import asyncio
import gzip
from typing import Any

from endpoints import staging
from endpoints.errors import ApiError, Code
from endpoints.policies.access import Action, authorise
from roost.gateway import metrics
from roost.gateway.bodies import BodyReader, is_gzipped
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.http import (
    JSON,
    Disconnected,
    Headers,
    Receive,
    Reply,
    RequestHeaders,
    Scope,
    Send,
    Target,
    error_reply,
    parse_target,
)
from roost.gateway.relay import Relay

MAX_CONTROL_BODY_BYTES = 1 << 20
_METRICS = Headers({"Content-Type": metrics.CONTENT_TYPE})


class GatewayApp:
    def __init__(self, dispatcher: Dispatcher, relay: Relay, max_body_bytes: int) -> None:
        self._dispatcher = dispatcher
        self._relay = relay
        self._bodies = BodyReader(max_body_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        try:
            if target := parse_target(scope["raw_path"] + b"?" + scope["query_string"]):
                await self._infer(scope["method"], target, headers, receive, send)
            elif path == "/healthz":
                await _send(send, (200, JSON, b'{"status":"alive"}'))
            elif path == "/metrics":
                authorise(self._dispatcher.grant_of(headers), Action.READ)
                text = metrics.render(self._dispatcher.pools, self._dispatcher.refusals)
                await _send(send, (200, _METRICS, text))
            elif path.startswith("/upload/"):
                # Control would write the whole body to disk before it looked at the key.
                authorise(self._dispatcher.grant_of(headers), Action.ADMINISTER)
                await self._relay.forward(scope, receive, send, staging.MAX_OBJECT_BYTES)
            else:
                await self._relay.forward(scope, receive, send, MAX_CONTROL_BODY_BYTES)
        except ApiError as error:
            await _send(send, error_reply(error))
        except Disconnected:
            pass

    async def _infer(
        self, method: str, target: Target, headers: RequestHeaders, receive: Receive, send: Send
    ) -> None:
        try:
            if method != "POST":
                raise ApiError(Code.INVALID_ARGUMENT, "A prediction is a POST.", 405)
            self._dispatcher.admit(target, headers)
            body = await self._bodies.read(receive, headers)
            ticket = self._dispatcher.admit(target, headers)  # Routes may have changed meanwhile.
        except ApiError as error:
            await _send(send, self._dispatcher.refuse(error))
            return

        answered: asyncio.Future[Reply] = asyncio.Future()
        call = self._dispatcher.dispatch(ticket, body, lambda *reply: answered.set_result(reply))
        del body
        # With the body read, all that is left to receive is a disconnect.
        gone: asyncio.Future[Any] = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            call.cancel()

        status, reply_headers, reply = answered.result()
        # Compressing pays only on a slow network, which is what a gzipped request suggests.
        if is_gzipped(headers) and b"gzip" in headers.get(b"accept-encoding", b""):
            reply = await asyncio.to_thread(gzip.compress, reply, compresslevel=1)
            await _send(send, (status, reply_headers, reply), (b"content-encoding", b"gzip"))
        else:
            await _send(send, (status, reply_headers, reply))


async def _send(send: Send, reply: Reply, *more_headers: tuple[bytes, bytes]) -> None:
    status, headers, body = reply
    pairs = [*headers.pairs, (b"content-length", b"%d" % len(body)), *more_headers]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
    await send({"type": "http.response.body", "body": body})
