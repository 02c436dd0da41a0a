"""Recognises the plain case by its head: a keep-alive call to a model, of known, modest length."""

from typing import NamedTuple

import httptools

from endpoints.errors import ApiError
from endpoints.policies import passes
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.envelopes import is_wrapped
from roost.gateway.http import Ticket
from roost.gateway.targets import IN_THE_BODY, parse_target

HEAD_END = b"\r\n\r\n"
MAX_PLAIN_HEAD_BYTES = 4096
MAX_PLAIN_BODY_BYTES = 1 << 20
MAX_KNOWN_HEADS = 8192

_NOT_PLAIN = {b"content-encoding", b"expect", b"transfer-encoding", b"upgrade"}


class PlainHead(NamedTuple):
    ticket: Ticket
    body_bytes: int


class _Head:
    """What httptools finds in a head."""

    def __init__(self, head: bytes) -> None:
        self.url = b""
        self.pairs: list[tuple[bytes, bytes]] = []
        self.complete = False
        parser = httptools.HttpRequestParser(self)
        parser.feed_data(head + HEAD_END)
        self.fields = dict(self.pairs)
        self.keeps_alive = parser.get_http_version() == "1.1" and parser.should_keep_alive()

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.pairs.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self.complete = True


class PlainHeads(dict[bytes, PlainHead | None]):
    """Maps a head's bytes to what they mean, or to None if the general front must answer.

    A client sends the same few heads over and over, so each is parsed and admitted once. Clear
    this whenever routes or keys change. Only admitted heads are kept.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __missing__(self, raw: bytes) -> PlainHead | None:
        # With a bare line feed, the parser might end the head somewhere else than the caller did.
        if not raw.startswith((b"POST /v", b"GET /v")) or raw.count(b"\n") != raw.count(b"\r\n"):
            return None
        try:
            head = _Head(raw)
            method, size = (
                raw.partition(b" ")[0].decode(),
                int(head.fields.get(b"content-length", 0)),
            )
            if not (
                (target := parse_target(head.url, method))
                and target.http_method == method
                and (target.verb == "invoke" or (method == "POST" and size > 0))
                and not is_wrapped(target)
                and target.endpoint_id != IN_THE_BODY
                and head.url.isascii()
                and b"#" not in head.url
                and b"pretty" not in head.url.partition(b"?")[2]
                and passes.MARK not in raw  # It would outlive its expiry here.
                and head.complete
                and head.keeps_alive
                and size <= MAX_PLAIN_BODY_BYTES
                and _NOT_PLAIN.isdisjoint(head.fields)
            ):
                return None
            ticket = self._dispatcher.admit(target, head.fields, head.pairs)
        except (ApiError, httptools.HttpParserError, httptools.HttpParserUpgrade):
            return None
        if len(self) >= MAX_KNOWN_HEADS:
            self.clear()
        self[raw] = plain = PlainHead(ticket, size)
        return plain
