"""The general HTTP front, as plain ASGI. It can answer any request."""

import asyncio
import gzip
from typing import Any

import orjson

from endpoints import staging
from endpoints.errors import ApiError, Code, invalid
from endpoints.policies.access import Action, authorise
from roost.gateway import metrics, statuses
from roost.gateway.bodies import BodyReader, chunks_of
from roost.gateway.calls import Call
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
    error_reply,
)
from roost.gateway.relay import Relay
from roost.gateway.targets import Errors, Target, parse_target

MAX_CONTROL_BODY_BYTES = 1 << 20
_METRICS = Headers({"Content-Type": metrics.CONTENT_TYPE})


class GatewayApp:
    def __init__(self, dispatcher: Dispatcher, relay: Relay, max_body_bytes: int) -> None:
        self._dispatcher = dispatcher
        self._relay = relay
        self._bodies = BodyReader(max_body_bytes)
        self._control_bodies = BodyReader(MAX_CONTROL_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        try:
            if b"upgrade" in headers:
                raise ApiError(
                    Code.INVALID_ARGUMENT, "Roost speaks HTTP/1.1: send no Upgrade header."
                )
            if target := parse_target(scope["raw_path"] + b"?" + scope["query_string"]):
                await self._infer(scope, target, headers, receive, send)
            elif reply := self._answer_shortly(scope, headers):
                await _send(send, reply)
            elif path == "/metrics":
                authorise(self._dispatcher.grant_of(headers), Action.READ)
                text = metrics.render(self._dispatcher.pools, self._dispatcher.refusals)
                await _send(send, (200, _METRICS, text))
            elif path.startswith("/upload/"):
                # Control would write the whole body to disk before it looked at the key.
                authorise(self._dispatcher.grant_of(headers), Action.ADMINISTER)
                await self._relay.forward(
                    scope, chunks_of(receive, headers, staging.MAX_OBJECT_BYTES), send
                )
            else:
                # Whole, since Django REST framework takes a body of unknown length for none.
                await self._relay.forward(
                    scope, await self._control_bodies.read(receive, headers), send
                )
        except ApiError as error:
            await _send(send, error_reply(error))
        except Disconnected:
            pass

    def _answer_shortly(self, scope: Scope, headers: RequestHeaders) -> Reply | None:
        """What is left of the short dialects' paths, once those that name a model are taken."""
        dispatcher, path = self._dispatcher, scope["path"]
        if path in statuses.OF_THE_SERVER:
            return 200, JSON, orjson.dumps(statuses.OF_THE_SERVER[path])
        if dispatcher.monitor and path == dispatcher.options.monitoring_path:
            return 200, _METRICS, dispatcher.monitor.render()
        if path == "/v2/repository/index":
            routes = dispatcher.directory.visible(dispatcher.grant_of(headers))
            return 200, JSON, orjson.dumps(statuses.repository_index(routes))
        if path.startswith("/v2/"):
            return error_reply(ApiError(Code.NOT_FOUND, f"Roost has no {path[:200]}."), Errors.TEXT)
        if path == "/v1/models":
            return error_reply(invalid("Missing model name in request."), Errors.TEXT)
        if path.startswith("/v1/") and not path.startswith(("/v1/projects/", "/v1/keys")):
            return error_reply(_malformed(scope), Errors.TEXT)
        return None

    async def _infer(
        self, scope: Scope, target: Target, headers: RequestHeaders, receive: Receive, send: Send
    ) -> None:
        try:
            if scope["method"] == "OPTIONS" and self._dispatcher.options.cors:
                await _send(send, (200, JSON, b""))
                return
            if scope["method"] != target.http_method:
                wrong = ApiError(
                    Code.INVALID_ARGUMENT, f"This call is a {target.http_method}.", 405
                )
                raise _malformed(scope) if target.verb.startswith("tfserving") else wrong
            if describe := statuses.OF_A_MODEL.get(target.verb):
                described = describe(self._dispatcher.find(target, headers), target)
                await _send(send, (200, JSON, orjson.dumps(described)))
                return
            self._dispatcher.admit(target, headers)
            body = await self._bodies.read(receive, headers)
            ticket = self._dispatcher.admit(target, headers)  # Routes may have changed meanwhile.
        except ApiError as error:
            await _send(send, self._dispatcher.refuse(error, target))
            return

        # Chunks, then the last word. The replica's window bounds how many can wait here.
        parts: asyncio.Queue[tuple[bool, Reply]] = asyncio.Queue()
        call = self._dispatcher.dispatch(
            ticket, body, lambda *last: parts.put_nowait((False, last))
        )
        if call is None:
            await _send(send, parts.get_nowait()[1])
            return
        call.on_chunk = lambda *chunk: parts.put_nowait((True, chunk))
        del body
        # With the body read, all that is left to receive is a disconnect.
        gone: asyncio.Future[Any] = asyncio.ensure_future(receive())
        gone.add_done_callback(lambda _: call.cancel())
        try:
            is_chunk, reply = await parts.get()
            if is_chunk:
                await _stream(send, call, reply, parts)
            elif target.name:
                await _send_as_asked(send, reply, headers)
            else:
                await _send(send, reply)
        finally:
            gone.cancel()


def _malformed(scope: Scope) -> ApiError:
    return invalid(
        f"Malformed request: {scope['method']} {scope['raw_path'][:500].decode('latin-1')}"
    )


async def _stream(
    send: Send, call: Call, first: Reply, parts: asyncio.Queue[tuple[bool, Reply]]
) -> None:
    status, headers, body = first
    unbuffered = (b"x-accel-buffering", b"no")  # For a proxy in front.
    await send(
        {"type": "http.response.start", "status": status, "headers": [*headers.pairs, unbuffered]}
    )
    is_chunk = True
    while is_chunk:
        await send({"type": "http.response.body", "body": body, "more_body": True})
        call.take_chunk()
        is_chunk, (status, _, body) = await parts.get()
    # After a failure the stream is left unended, which is how HTTP says that it was cut short.
    if status == 200:
        await send({"type": "http.response.body", "body": body})


async def _send_as_asked(send: Send, reply: Reply, asked: RequestHeaders) -> None:
    # Compressing pays only on a slow network, which is what a gzipped request suggests.
    if asked.get(b"content-encoding", b"").lower() == b"gzip" and b"gzip" in asked.get(
        b"accept-encoding", b""
    ):
        status, headers, body = reply
        body = await asyncio.to_thread(gzip.compress, body, compresslevel=1)
        await _send(send, (status, headers, body), (b"content-encoding", b"gzip"))
    else:
        await _send(send, reply)


async def _send(send: Send, reply: Reply, *more_headers: tuple[bytes, bytes]) -> None:
    status, headers, body = reply
    pairs = [*headers.pairs, (b"content-length", b"%d" % len(body)), *more_headers]
    await send({"type": "http.response.start", "status": status, "headers": pairs})
    await send({"type": "http.response.body", "body": body})
