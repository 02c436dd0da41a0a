"""Reading a request's body within limits."""

import io
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

from endpoints.errors import ApiError, Code, invalid
from roost.gateway.http import Disconnected, Receive, RequestHeaders

MAX_RECEIVING_BYTES = 1 << 30
"""For all the bodies that are part way in."""

WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_INFLATE_STEP_BYTES = 1 << 12
"""Of input, which zlib can make into 4 MB. What is left of it is copied after each gzip member."""


def _check_size(limit_bytes: int, size: int) -> None:
    if size > limit_bytes:
        message = f"The body is larger than {limit_bytes >> 20:,} MB."
        raise ApiError(Code.INVALID_ARGUMENT, message, 413)


def _decoded(
    chunks: AsyncIterator[bytes], headers: RequestHeaders, limit: int
) -> AsyncIterator[bytes]:
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    if encoding not in ("identity", *WINDOW_BITS):
        message = "Content-Encoding must be gzip or deflate, or left out."
        raise ApiError(Code.INVALID_ARGUMENT, message, 415)
    return chunks if encoding == "identity" else _inflated(chunks, encoding, limit)


async def chunks_of(receive: Receive, headers: RequestHeaders, limit: int) -> AsyncIterator[bytes]:
    _check_size(limit, int(headers.get(b"content-length", 0)))
    size, more = 0, True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Disconnected
        size, more = size + len(message["body"]), message["more_body"]
        _check_size(limit, size)
        yield message["body"]


class Inflater:
    """A step at a time, so that a small bomb is stopped at the limit and not after it."""

    def __init__(self, encoding: str, noun: str, check_size: Callable[[int], None]) -> None:
        """`check_size` is told how much has come out so far, and raises if that is too much."""
        self._complaint = f"The {noun} is not valid {encoding}"
        self._check_size = check_size
        self._start = partial(zlib.decompressobj, WINDOW_BITS[encoding])
        self._member = self._start()
        self._size = 0

    def pieces_of(self, chunk: bytes) -> Iterator[bytes]:
        at = 0
        while step := chunk[at : at + _INFLATE_STEP_BYTES]:
            if self._member.eof:  # A gzip file may be several, end to end.
                self._member = self._start()
            try:
                piece = self._member.decompress(step)
            except zlib.error as error:
                raise invalid(f"{self._complaint}: {error}.") from None
            self._size += len(piece)
            self._check_size(self._size)
            if piece:
                yield piece
            at += len(step) - len(self._member.unused_data)

    def finish(self) -> None:
        if not self._member.eof:
            raise invalid(f"{self._complaint}: it ends too soon.")


async def _inflated(
    chunks: AsyncIterator[bytes], encoding: str, limit: int
) -> AsyncIterator[bytes]:
    inflater = Inflater(encoding, "body", partial(_check_size, limit))
    async for chunk in chunks:
        for piece in inflater.pieces_of(chunk):
            yield piece
    inflater.finish()


class BodyReader:
    def __init__(self, limit_bytes: int) -> None:
        self._limit = limit_bytes
        self._room = max(MAX_RECEIVING_BYTES, limit_bytes)

    async def read(self, receive: Receive, headers: RequestHeaders, inflate: bool = True) -> bytes:
        chunks = chunks_of(receive, headers, self._limit)
        body = io.BytesIO()  # It grows in place, and gives its bytes without a copy.
        try:
            async for piece in _decoded(chunks, headers, self._limit) if inflate else chunks:
                self._room -= body.write(piece)
                if self._room < 0:
                    message = "The gateway is receiving too much at once. Try again."
                    raise ApiError(Code.RESOURCE_EXHAUSTED, message)
            return body.getvalue()
        finally:
            self._room += body.tell()
