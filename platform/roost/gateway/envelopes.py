"""Google's generated REST clients wrap raw bodies and replies, each in an `HttpBody`."""

from collections.abc import AsyncIterator

import msgspec

from endpoints.errors import invalid
from roost.gateway.targets import Errors, Target

_STREAMED = ("streamRawPredict", "chat")


class HttpBody(msgspec.Struct, rename="camel"):
    content_type: str = ""
    data: bytes = b""


class _Request(msgspec.Struct, rename="camel"):
    http_body: HttpBody = msgspec.field(default_factory=HttpBody)


def is_wrapped(target: Target) -> bool:
    return (
        target.errors is Errors.STATUS
        and bool(target.name)
        and target.verb in ("rawPredict", *_STREAMED)
    )


def unwrap(target: Target, body: bytes) -> HttpBody:
    try:
        if target.verb == "chat":
            return msgspec.json.decode(body, type=HttpBody)
        return msgspec.json.decode(body, type=_Request).http_body
    except (RecursionError, ValueError) as error:
        raise invalid(f"With $alt, the body must be an HttpBody: {error}.") from None


async def wrap(
    target: Target, content_type: str, chunks: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """A stream is a JSON list of them."""
    if target.verb not in _STREAMED:
        yield msgspec.json.encode(HttpBody(content_type, b"".join([each async for each in chunks])))
        return
    opening = b"["
    async for chunk in chunks:
        if chunk:
            yield opening + msgspec.json.encode(HttpBody(content_type, chunk))
            opening = b","
    yield b"]" if opening == b"," else b"[]"
