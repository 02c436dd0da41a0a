"""The heads of gRPC's requests and replies, to and from HPACK."""

import re
from urllib.parse import quote

import hpack

from endpoints.errors import ApiError
from endpoints.policies import passes
from roost.gateway.dispatcher import TIMEOUT_HEADER
from roost.gateway.guarded import MAX_HEAD_BYTES
from roost.gateway.heads import MAX_PLAIN_HEAD_BYTES

MAX_KNOWN_HEADS = 16
MAX_MESSAGE_BYTES = 2000
"""Of an error's. Escaped, it must fit the 8 KB that clients allow."""

_UNITS_S = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
_TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")


class Head:
    """A call's metadata and deadline, as an HTTP request would have them."""

    def __init__(self, pairs: list[tuple[bytes, bytes]]) -> None:
        fields = dict(pairs)
        self.path = fields.get(b":path", b"").decode("latin-1")
        self.is_grpc = fields.pop(b"content-type", b"").startswith(b"application/grpc")
        self.encoding = fields.get(b"grpc-encoding", b"identity").decode("latin-1")
        self.headers = {k: v for k, v in fields.items() if not k.startswith((b":", b"grpc-"))}
        if timeout := _TIMEOUT.fullmatch(fields.get(b"grpc-timeout", b"")):
            seconds = int(timeout[1]) * _UNITS_S[timeout[2]]
            self.headers[TIMEOUT_HEADER] = b"%f" % max(seconds, 0.001)
        text = b"".join(name + value for name, value in pairs)
        if re.search(rb"[\0\r\n]", text):  # A field may be passed on in HTTP/1.1.
            raise hpack.HPACKDecodingError("a field holds a line break or a zero byte")
        # A pass would outlive its expiry.
        self.is_reusable = len(text) <= MAX_PLAIN_HEAD_BYTES and passes.MARK not in text


class Heads(dict[bytes, Head]):
    """One connection's, by their bytes.

    A client soon sends the same few bytes for every call. They mean the same for as long as
    HPACK's table stays as it is, so each is decoded once.
    """

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_HEAD_BYTES)

    def _table(self) -> object:
        return self._decoder.header_table_size, [*self._decoder.header_table.dynamic_entries]

    def __missing__(self, block: bytes) -> Head:
        table = self._table()
        head = Head(self._decoder.decode(block, raw=True))  # type: ignore[arg-type]
        if table != self._table() or len(self) >= MAX_KNOWN_HEADS:
            self.clear()
        elif head.is_reusable:
            self[block] = head
        return head


def _block(fields: dict[str, str]) -> bytes:
    """With no table, so that it suits any connection at any time."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode(fields.items(), huffman=False)


_OPENING = {":status": "200", "content-type": "application/grpc"}
OPENING = _block(_OPENING | {"grpc-accept-encoding": "identity,deflate,gzip"})
SUCCESS = _block({"grpc-status": "0"})
NOT_GRPC = _block({":status": "415"})


def ending(error: ApiError | None, has_opened: bool) -> bytes:
    """A reply that has not opened is its trailers alone."""
    fields = {"grpc-status": str(error.code.number if error else 0)}
    if error:
        text = error.message.encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
        fields["grpc-message"] = quote(text)
    return _block(fields if has_opened else _OPENING | fields)
