"""The general front's part in a call to a model."""

import asyncio
import gzip
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import orjson

from endpoints.errors import ApiError, Code, invalid
from roost.gateway import envelopes, statuses
from roost.gateway.bodies import BodyReader
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.http import JSON, Headers, Receive, Reply, Scope, Send
from roost.gateway.peeking import model_in
from roost.gateway.replies import Answer, CutShort
from roost.gateway.targets import IN_THE_BODY, Target

_AS_SENT = ("invoke", "chat")
_UNBUFFERED = (b"x-accel-buffering", b"no")  # For a proxy in front.


class Inference:
    def __init__(self, dispatcher: Dispatcher, max_body_bytes: int) -> None:
        self._dispatcher = dispatcher
        self._bodies = BodyReader(max_body_bytes)
        self._strangers_bodies = BodyReader(max_body_bytes)
        """For calls with no key that cannot be refused unread. They take none of others' room."""

    async def __call__(self, target: Target, scope: Scope, receive: Receive, send: Send) -> None:
        dispatcher, headers, pairs = self._dispatcher, dict(scope["headers"]), scope["headers"]
        try:
            if reply := self._without_a_replica(target, scope):
                await send_whole(send, reply)
                return
            if is_named := target.endpoint_id != IN_THE_BODY:
                dispatcher.admit(target, headers, pairs)
            is_known = is_named or dispatcher.grant_of(headers)
            bodies = self._bodies if is_known else self._strangers_bodies
            body = await bodies.read(receive, headers, target.verb not in _AS_SENT)
            if not is_named:
                target = target._replace(endpoint_id=model_in(body))
            if envelopes.is_wrapped(target):
                wrapped = envelopes.unwrap(target, body)
                body, pairs = wrapped.data, None
                headers |= {
                    b"content-type": wrapped.content_type.encode(),
                    b"accept-encoding": b"identity",
                }
            ticket = dispatcher.admit(target, headers, pairs)  # Routes may have changed meanwhile.
        except ApiError as error:
            await send_whole(send, dispatcher.refuse(error, target))
            return

        answer = Answer(dispatcher, ticket, body)
        del body
        # With the body read, all that is left to receive is a disconnect.
        gone: asyncio.Future[Any] = asyncio.ensure_future(receive())
        gone.add_done_callback(answer.cancel)
        try:
            async with answer:
                await _reply(send, target, answer, headers)
        finally:
            gone.cancel()

    def _without_a_replica(self, target: Target, scope: Scope) -> Reply | None:
        if scope["method"] == "OPTIONS" and self._dispatcher.options.cors:
            return 200, JSON, b""
        if scope["method"] != target.http_method:
            wrong = ApiError(Code.INVALID_ARGUMENT, f"This call is a {target.http_method}.", 405)
            raise malformed(scope) if target.is_tfserving else wrong
        if describe := statuses.OF_A_MODEL.get(target.verb):
            route = self._dispatcher.find(target, dict(scope["headers"]))
            return 200, JSON, orjson.dumps(describe(route, target))
        return None


def malformed(scope: Scope) -> ApiError:
    path = scope["raw_path"][:500].decode("latin-1")
    return invalid(f"Malformed request: {scope['method']} {path}")


async def _reply(send: Send, target: Target, answer: Answer, asked: dict[bytes, bytes]) -> None:
    if envelopes.is_wrapped(target) and answer.status == 200:
        await _stream(
            send, 200, JSON, envelopes.wrap(target, answer.headers.media_type, answer.chunks())
        )
    elif answer.is_stream:
        await _stream(send, answer.status, answer.headers, answer.chunks())
    elif (
        target.name
        and target.verb not in _AS_SENT
        and _wants_gzip(asked)
        and not answer.headers.has_length
    ):
        body = await asyncio.to_thread(gzip.compress, answer.body, compresslevel=1)
        await send_whole(
            send,
            (answer.status, answer.headers, body),
            (b"content-encoding", b"gzip"),
            *answer.server_timing,
        )
    else:
        await send_whole(send, (answer.status, answer.headers, answer.body), *answer.server_timing)


def _wants_gzip(asked: dict[bytes, bytes]) -> bool:
    """Compressing pays only on a slow network, which is what a gzipped request suggests."""
    gzipped = asked.get(b"content-encoding", b"").lower() == b"gzip"
    return gzipped and b"gzip" in asked.get(b"accept-encoding", b"")


async def _stream(send: Send, status: int, headers: Headers, chunks: AsyncIterator[bytes]) -> None:
    await send(
        {"type": "http.response.start", "status": status, "headers": [*headers.pairs, _UNBUFFERED]}
    )
    # After a failure the stream is left unended, which is how HTTP says that it was cut short.
    with suppress(CutShort):
        async for chunk in chunks:
            if chunk:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})


async def send_whole(send: Send, reply: Reply, *more_headers: tuple[bytes, bytes]) -> None:
    status, headers, body = reply
    length = (
        []
        if headers.has_length or status in (204, 304)
        else [(b"content-length", b"%d" % len(body))]
    )
    await send(
        {
            "type": "http.response.start",
            "status": status,
            "headers": [*headers.pairs, *length, *more_headers],
        }
    )
    await send({"type": "http.response.body", "body": body})
