"""Which headers cross between a caller and a model."""

from collections.abc import Iterable
from functools import lru_cache

from endpoints.errors import ApiError, Code
from roost.gateway.http import Headers, RequestHeaders
from roost.gateway.targets import Target
from workers.link import CallHead

METHOD_HEADER = b"x-roost-method"
MAX_INVOKE_HEAD_BYTES = 60_000

HOP_BY_HOP = frozenset(
    b"connection expect keep-alive proxy-authenticate proxy-authorization proxy-connection te "
    b"trailer transfer-encoding upgrade".split()
)
_NOT_FOR_A_MODEL = HOP_BY_HOP | {
    b"authorization",
    b"content-length",
    b"cookie",
    b"host",
    b"x-goog-api-key",
    b"x-ld-sk",
}
# A model's reply shares its origin with Roost's own pages.
_NOT_FROM_A_MODEL = HOP_BY_HOP | {
    b"clear-site-data",
    b"date",
    b"set-cookie",
    b"set-cookie2",
    b"x-request-id",
}

_RAW = (METHOD_HEADER, b"content-type", b"accept")
_FIELDS = dict.fromkeys(("rawPredict", "streamRawPredict", "invoke", "chat"), _RAW) | {
    "oip.infer": (METHOD_HEADER, b"", b"", b"inference-header-content-length")
}
"""By verb, the headers that fill a CallHead."""

Pairs = Iterable[tuple[bytes, bytes]]


def head_for_replica(
    target: Target, headers: RequestHeaders, pairs: Pairs | None, lindorm: str
) -> bytes:
    """`pairs` are the headers with their repeats, from a front that has them."""
    values = (
        headers.get(name, b"")[:256].decode("latin-1")
        for name in _FIELDS.get(target.verb, _RAW[:1])
    )
    head = CallHead(target.verb, *values)
    if any({*value} & {*"\0\r\n"} for value in head):
        raise ApiError(Code.INVALID_ARGUMENT, "A content type cannot hold a control character.")
    if target.verb == "lindorm.infer":
        head = head._replace(settings=lindorm)
    if target.verb in ("invoke", "chat"):
        fields = b"".join(
            b"%s: %s\r\n" % pair for pair in _without(pairs or headers.items(), _NOT_FOR_A_MODEL)
        )
        head = head._replace(
            request=f"{target.http_method} {target.path}\r\n{fields.decode('latin-1')}"
        )
    if len(raw := head.to_bytes()) > MAX_INVOKE_HEAD_BYTES:
        raise ApiError(Code.INVALID_ARGUMENT, "The headers are too large.", 431)
    return raw


def headers_in(raw: bytes) -> dict[str, str]:
    """Those that a replica was told of, for whoever would make the call again."""
    verb, *values = CallHead.from_bytes(raw)
    pairs = zip(_FIELDS.get(verb, _RAW[:1]), values, strict=False)
    return {name.decode(): value for name, value in pairs if value}


@lru_cache(maxsize=1024)
def headers_from_replica(own: Headers, head: bytes) -> Headers:
    media_type, *lines = head.split(b"\n")
    given = [
        (name, value) for name, found, value in (line.partition(b": ") for line in lines) if found
    ]
    kept = [pair for pair in own.pairs if pair[0] != b"Content-Type"]
    theirs = _without(
        given, _NOT_FROM_A_MODEL | {name.lower() for name, _ in kept if name.startswith(b"X-")}
    )
    return Headers([*[(b"Content-Type", media_type)] * bool(media_type), *kept, *theirs])


def _without(pairs: Pairs, dropped: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    """`Connection` may name further headers that are only for one hop."""
    pairs = list(pairs)
    options = b",".join(value for name, value in pairs if name.lower() == b"connection")
    dropped |= {option.strip() for option in options.lower().split(b",")}
    return [pair for pair in pairs if pair[0].lower() not in dropped]
