"""The kinds of method that a service has. Each is from bytes to bytes, and raises ApiError."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import orjson

from endpoints.errors import ApiError, Code
from roost.gateway.http import RequestHeaders
from roost.gateway.targets import Target

LONG_BYTES = 1 << 20


class Inference(NamedTuple):
    """One call to a model for each message. Its verb is never streamed, and its errors are text."""

    address: Callable[[bytes, RequestHeaders], tuple[Target, Any]]
    """Whom a message is for, and the message as `to_body` takes it."""
    to_body: Callable[[Any], bytes] = bytes
    from_body: Callable[[bytes], bytes] = bytes
    long_bytes: int = LONG_BYTES
    """A longer message is translated in a thread, so that other calls go on meanwhile."""
    takes_many: bool = False


Replies = Callable[[bytes, RequestHeaders], AsyncIterator[bytes]]
"""Any other method: the replies to one message. It runs in a task."""

Method = Inference | Replies
Services = Mapping[str, Mapping[str, Method]]


def unary(reply: Callable[[bytes, RequestHeaders], Awaitable[bytes]]) -> Replies:
    async def replies(message: bytes, headers: RequestHeaders) -> AsyncIterator[bytes]:
        yield await reply(message, headers)

    return replies


def error_of(status: int, body: bytes) -> ApiError:
    try:
        message = str(orjson.loads(body)["error"])
    except (LookupError, TypeError, ValueError):  # A user's server has its own forms.
        message = body[:2000].decode(errors="replace")
    return ApiError(Code.of_http_status(status), message)
