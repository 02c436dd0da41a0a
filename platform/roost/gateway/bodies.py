"""Reading a request's body within limits."""

import io
import zlib
from collections.abc import AsyncIterator

from endpoints.errors import ApiError, Code, invalid
from roost.gateway.http import Disconnected, Receive, RequestHeaders

MAX_RECEIVING_BYTES = 1 << 30
"""For all the bodies that are part way in."""

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_INFLATE_STEP_BYTES = 1 << 12
"""Of input, which zlib can make into 4 MB. What is left of it is copied after each gzip member."""


def too_large(limit_bytes: int) -> ApiError:
    return ApiError(
        Code.INVALID_ARGUMENT, f"The body is larger than {limit_bytes >> 20:,} MB.", 413
    )


def _decoded(
    chunks: AsyncIterator[bytes], headers: RequestHeaders, limit: int
) -> AsyncIterator[bytes]:
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").lower()
    if encoding not in ("identity", *_WINDOW_BITS):
        message = "Content-Encoding must be gzip or deflate, or left out."
        raise ApiError(Code.INVALID_ARGUMENT, message, 415)
    return chunks if encoding == "identity" else _inflated(chunks, encoding, limit)


async def chunks_of(receive: Receive, headers: RequestHeaders, limit: int) -> AsyncIterator[bytes]:
    if int(headers.get(b"content-length", 0)) > limit:
        raise too_large(limit)
    size, more = 0, True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise Disconnected
        size, more = size + len(message["body"]), message["more_body"]
        if size > limit:
            raise too_large(limit)
        yield message["body"]


async def _inflated(
    chunks: AsyncIterator[bytes], encoding: str, limit: int
) -> AsyncIterator[bytes]:
    """A step at a time, so that a small bomb is stopped at the limit and not after it."""
    inflater, size = zlib.decompressobj(_WINDOW_BITS[encoding]), 0
    async for chunk in chunks:
        at = 0
        while step := chunk[at : at + _INFLATE_STEP_BYTES]:
            if inflater.eof:  # A gzip file may be several, end to end.
                inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
            try:
                piece = inflater.decompress(step)
            except zlib.error as error:
                raise invalid(f"The body is not valid {encoding}: {error}.") from None
            if (size := size + len(piece)) > limit:
                raise too_large(limit)
            if piece:
                yield piece
            at += len(step) - len(inflater.unused_data)
    if not inflater.eof:
        raise invalid(f"The body is not valid {encoding}: it ends too soon.")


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
