"""What both HTTP fronts need to know about a request and a reply."""

import re
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from endpoints.errors import ApiError
from roost.gateway.targets import Errors, Target

if TYPE_CHECKING:
    from roost.gateway.calls import Call
    from roost.gateway.limits import Bucket
    from roost.gateway.pools import Pool

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
RequestHeaders = Mapping[bytes, bytes]

_REQUEST_ID = re.compile(rb"[\w.:/+=-]{1,128}")


class Ticket(NamedTuple):
    """All that a request's head decides. It holds until routes or keys change."""

    target: Target
    head: bytes
    """For the replica."""
    by_percent: "list[Pool]"
    timeout_s: float
    by_id: "dict[str, Pool] | None" = None
    """For a call whose body may name the deployed model."""
    is_pinned: bool = False
    buckets: "tuple[Bucket, ...]" = ()
    """The rate limits that it is under."""
    observers: "tuple[Observer, ...]" = ()
    request_id: bytes = b""
    """The caller's own, if it gave one."""
    trace_parent: bytes = b""


Observer = Callable[["Call", int, "Headers", bytes], None]
"""It is told of a call once the caller has the answer."""


def request_id_in(headers: RequestHeaders) -> bytes:
    given = headers.get(b"x-request-id", b"")
    return given if given and _REQUEST_ID.fullmatch(given) else b""


def credentials_of(headers: RequestHeaders) -> bytes:
    # Lindorm's password comes first, since its clients send a dummy bearer token beside it.
    return (
        headers.get(b"x-ld-sk")
        or headers.get(b"authorization")
        or headers.get(b"x-goog-api-key")
        or b""
    )


class Headers:
    """A reply's headers, ready for either front."""

    def __init__(self, fields: Mapping[str, str] | list[tuple[bytes, bytes]]) -> None:
        if isinstance(fields, Mapping):
            fields = [(name.encode(), value.encode("latin-1")) for name, value in fields.items()]
        self.pairs = fields
        self.block = b"".join(b"%s: %s\r\n" % pair for pair in fields)
        folded = {name.lower(): value for name, value in fields}
        self.has_length = b"content-length" in folded
        self.media_type = folded.get(b"content-type", b"").decode("latin-1")


JSON_TYPE = {"Content-Type": "application/json"}
JSON = Headers(JSON_TYPE)
_TRY_AGAIN = Headers(JSON_TYPE | {"Retry-After": "1"})
_ERROR_HEADERS = {
    401: Headers(JSON_TYPE | {"WWW-Authenticate": "Bearer"}),
    429: _TRY_AGAIN,
    503: _TRY_AGAIN,
}

Reply = tuple[int, Headers, bytes]
Respond = Callable[[int, Headers, bytes], None]


def error_reply(error: ApiError, form: Errors = Errors.STATUS) -> Reply:
    status = error.http_status
    body = error.to_lindorm() if form is Errors.LINDORM else error.to_json()
    body = {"error": error.message} if form is Errors.TEXT else body
    return status, _ERROR_HEADERS.get(status, JSON), orjson.dumps(body)


class Disconnected(Exception):
    """The client has gone."""
