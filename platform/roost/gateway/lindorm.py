"""Lindorm's two ways with HTTP, on all of its routes.

A request's `Content-Encoding: gzip` asks for a gzipped reply, whether or not the request itself is
one. And `pretty` in the query indents the reply.
"""

import re
import zlib
from contextlib import suppress

import orjson

from roost.gateway.http import Message, Receive, Scope, Send

PREFIX = "/v1/ai/"
_GZIP = b"content-encoding", b"gzip"


async def adapted(scope: Scope, receive: Receive, send: Send) -> tuple[Receive, Send]:
    """It takes the header out of the scope if the body is not gzip."""
    gzips = dict(scope["headers"]).get(_GZIP[0], b"").lower() == _GZIP[1]
    indents = bool(re.search(rb"(^|&)pretty(=true|=1|=)?(&|$)", scope["query_string"]))
    read: list[Message] = []
    while gzips and not (read and (read[-1].get("body") or not read[-1].get("more_body"))):
        read.append(await receive())
    if gzips and not read[-1].get("body", b"").startswith(b"\x1f"):
        scope["headers"] = [pair for pair in scope["headers"] if pair[0] != _GZIP[0]]

    async def receive_again() -> Message:
        return read.pop(0) if read else await receive()

    compressor, whole = zlib.compressobj(1, wbits=16 + zlib.MAX_WBITS), []

    async def send_dressed(message: Message) -> None:
        if "headers" in message:
            kept = [pair for pair in message["headers"] if pair[0].lower() != b"content-length"]
            await send({**message, "headers": kept + [_GZIP] * gzips})
            return
        body, more = message["body"], message.get("more_body", False)
        if indents:
            whole.append(body)
            if more:
                return
            body = b"".join(whole)
            with suppress(ValueError):
                body = orjson.dumps(orjson.loads(body), option=orjson.OPT_INDENT_2)
        if gzips:
            body = compressor.compress(body) + compressor.flush(
                zlib.Z_SYNC_FLUSH if more else zlib.Z_FINISH
            )
        await send({**message, "body": body})

    return receive_again, send_dressed if gzips or indents else send
