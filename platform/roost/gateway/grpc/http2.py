"""The server's side of HTTP/2 (RFC 9113), as much as gRPC uses: frames, streams and flow control.

grpcio's server spends more on a call than a model does, and h2 about as much. This answers by
callbacks, as the quick HTTP front does.
"""

import asyncio
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import cast

from hpack import HPACKError

from roost.gateway.grpc.heads import Head, Heads
from roost.gateway.guarded import MAX_HEAD_BYTES

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, _, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = (
    range(10)
)
END_STREAM = ACK = 0x1
END_HEADERS, PADDED, PRIORITY = 0x4, 0x8, 0x20
MAX_STREAMS_SETTING, WINDOW_SETTING, FRAME_SETTING, HEAD_SETTING = 3, 4, 5, 6

FIRST_WINDOW, FIRST_FRAME_BYTES, LARGEST = 65_535, 1 << 14, (1 << 31) - 1
WINDOW_BYTES = 4 << 20
"""How far a client may send ahead."""

FRAME_BYTES = 1 << 18

_HEADER, _SETTING = struct.Struct(">IBI"), struct.Struct(">HI")
"""A header's first number is the frame's size and then, in its last byte, its kind."""

_FIXED_SIZES = {RST_STREAM: 4, PING: 8, WINDOW_UPDATE: 4}


class Fault(IntEnum):
    NONE = 0
    PROTOCOL = 1
    FLOW_CONTROL = 3
    FRAME_SIZE = 6
    REFUSED_STREAM = 7
    COMPRESSION = 9
    EXCESS = 11


class Broken(Exception):
    """The client has broken the protocol, so the connection ends."""

    def __init__(self, fault: Fault, cause: str) -> None:
        super().__init__(cause)
        self.fault = fault


class Stream:
    """One request and its reply. A subclass says what to do with what arrives."""

    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        self.window = connection.stream_window
        self.is_receiving = True
        self.unacknowledged = 0
        self.unsent: bytes | memoryview = b""
        self._trailers = b""

    def data_received(self, data: bytes) -> None:
        raise NotImplementedError

    def closed(self) -> None:
        """Called once, whether the reply is whole or the client has gone."""

    def drained(self) -> None:
        """Called when all that had to wait has been sent."""

    def acknowledge(self) -> None:
        """Let the client send as much again."""
        if self.unacknowledged >= WINDOW_BYTES // 2 and self.is_receiving:
            self.connection.queue(WINDOW_UPDATE, 0, self.number, self.unacknowledged.to_bytes(4))
            self.unacknowledged = 0
            self.connection.flush_soon()

    def send(self, head: bytes, data: bytes, trailers: bytes) -> None:
        """Each may be empty. Trailers end the stream, and data must wait until none is unsent."""
        if head:
            self.connection.queue(HEADERS, END_HEADERS, self.number, head)
        self.unsent, self._trailers = data or self.unsent, trailers
        self.push()
        self.connection.flush_soon()

    def push(self) -> bool:
        """Send what the windows allow, and say whether that was all."""
        connection = self.connection
        while unsent := self.unsent:
            size = min(len(unsent), self.window, connection.window, connection.frame_bytes)
            if size <= 0 or connection.is_full:
                connection.blocked[self] = None
                return False
            unsent = unsent if size == len(unsent) else memoryview(unsent)
            connection.queue(DATA, 0, self.number, unsent[:size])
            self.unsent = unsent[size:]
            self.window -= size
            connection.window -= size
        if self._trailers:
            connection.queue(HEADERS, END_HEADERS | END_STREAM, self.number, self._trailers)
            if self.is_receiving:
                connection.queue(RST_STREAM, 0, self.number, Fault.NONE.to_bytes(4))
            connection.close_stream(self.number)
        return True


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(
        self, open_stream: Callable[["Connection", int, Head], Stream], max_streams: int
    ) -> None:
        self.streams: dict[int, Stream] = {}
        self.blocked: dict[Stream, None] = {}
        """Those that wait for a window or for the socket, in their order."""
        self.window = self.stream_window = FIRST_WINDOW
        self.frame_bytes = FIRST_FRAME_BYTES
        """These three are the client's limits on what is sent to it."""
        self.is_full = False
        self.last_stream = 0
        self._open_stream = open_stream
        self._max_streams = max_streams
        self._heads = Heads()
        self._unread = b""
        self._has_preface = False
        self._unfinished: tuple[int, int, bytearray] | None = None
        """The stream, flags and bytes of a head that goes on in further frames."""
        self._unacknowledged = 0
        self._outbox: list[bytes | memoryview] = []
        self._will_flush = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._call_soon = asyncio.get_running_loop().call_soon
        settings = {
            MAX_STREAMS_SETTING: self._max_streams,
            WINDOW_SETTING: WINDOW_BYTES,
            FRAME_SETTING: FRAME_BYTES,
            HEAD_SETTING: MAX_HEAD_BYTES,
        }
        self.queue(SETTINGS, 0, 0, b"".join(_SETTING.pack(*each) for each in settings.items()))
        self.queue(WINDOW_UPDATE, 0, 0, (4 * WINDOW_BYTES).to_bytes(4))
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        for number in list(self.streams):
            self.close_stream(number)

    def pause_writing(self) -> None:
        """A client that does not read may not ask for more."""
        self.is_full = True
        self.transport.pause_reading()

    def resume_writing(self) -> None:
        self.is_full = False
        self.transport.resume_reading()
        self._unblock()
        self.flush_soon()

    def queue(self, kind: int, flags: int, number: int, payload: bytes | memoryview) -> None:
        self._outbox += (_HEADER.pack(len(payload) << 8 | kind, flags, number), payload)

    def flush(self) -> None:
        pieces, self._outbox, self._will_flush = self._outbox, [], False
        if pieces and not self.transport.is_closing():
            self.transport.write(b"".join(pieces))

    def flush_soon(self) -> None:
        """The replies of one batch share a write, and so a TLS record."""
        if not (self.streams or self._will_flush):
            self.flush()
        elif not self._will_flush:
            self._will_flush = True
            self._call_soon(self.flush)

    def go_away(self, fault: Fault = Fault.NONE, cause: str = "") -> None:
        """With no fault, calls that are on their way will still be answered."""
        last = self.last_stream if fault else LARGEST
        self.queue(GOAWAY, 0, 0, last.to_bytes(4) + fault.to_bytes(4) + cause.encode())
        self.flush()
        if fault:
            self.transport.close()

    def close_stream(self, number: int) -> None:
        if (stream := self.streams.pop(number, None)) is not None:
            self.blocked.pop(stream, None)
            stream.closed()

    def data_received(self, data: bytes) -> None:
        try:
            self._read_frames(self._unread + data)
        except Broken as broken:
            self.go_away(broken.fault, str(broken))
        if self._outbox:
            self.flush()

    def _read_frames(self, data: bytes) -> None:
        start, size = 0, len(data)
        if not self._has_preface:
            if not PREFACE.startswith(data[: len(PREFACE)]):
                raise Broken(Fault.PROTOCOL, "This port speaks gRPC, over HTTP/2.")
            if size < len(PREFACE):
                self._unread = data
                return
            self._has_preface, start = True, len(PREFACE)
        while start + _HEADER.size <= size:
            first, flags, number = _HEADER.unpack_from(data, start)
            if first >> 8 > FRAME_BYTES:
                raise Broken(Fault.FRAME_SIZE, "A frame is too large.")
            if (end := start + _HEADER.size + (first >> 8)) > size:
                break
            kind, payload, start = first & 0xFF, data[start + _HEADER.size : end], end
            if self._unfinished or kind == CONTINUATION:
                self._on_continuation(kind, flags, number & LARGEST, payload)
            elif kind == DATA:
                self._on_data(flags, number & LARGEST, payload)
            elif kind == HEADERS:
                self._on_headers(flags, number & LARGEST, payload)
            else:
                self._on_control(kind, flags, number & LARGEST, payload)
        self._unread = data[start:]

    def _on_headers(self, flags: int, number: int, block: bytes) -> None:
        if flags & (PADDED | PRIORITY):
            block = _unpadded(block, flags)[5 if flags & PRIORITY else 0 :]
        if flags & END_HEADERS:
            self._on_head(flags, number, block)
        else:
            self._unfinished = number, flags, bytearray(block)

    def _on_continuation(self, kind: int, flags: int, number: int, more: bytes) -> None:
        if not (self._unfinished and kind == CONTINUATION and number == self._unfinished[0]):
            raise Broken(Fault.PROTOCOL, "A head's frames must follow each other.")
        _, first_flags, block = self._unfinished
        block += more
        if len(block) > MAX_HEAD_BYTES:
            raise Broken(Fault.EXCESS, "The headers are too large.")
        if flags & END_HEADERS:
            self._unfinished = None
            self._on_head(first_flags, number, bytes(block))

    def _on_head(self, flags: int, number: int, block: bytes) -> None:
        try:
            head = self._heads[block]  # Even if it is of no use, since it changes the table.
        except HPACKError:  # Its words may hold an address in memory.
            raise Broken(Fault.COMPRESSION, "The headers are not sound HPACK.") from None
        if not number % 2:
            raise Broken(Fault.PROTOCOL, "A client's streams have odd numbers.")
        if number > self.last_stream:
            self.last_stream = number
            if len(self.streams) >= self._max_streams:
                self.queue(RST_STREAM, 0, number, Fault.REFUSED_STREAM.to_bytes(4))
                return
            self.streams[number] = self._open_stream(self, number, head)
        self._deliver(flags, number, b"", 0)

    def _on_data(self, flags: int, number: int, data: bytes) -> None:
        if not 0 < number <= self.last_stream:
            raise Broken(Fault.PROTOCOL, "Data came before its headers.")
        self._unacknowledged += (size := len(data))
        if self._unacknowledged >= WINDOW_BYTES:
            self.queue(WINDOW_UPDATE, 0, 0, self._unacknowledged.to_bytes(4))
            self._unacknowledged = 0
        self._deliver(flags, number, _unpadded(data, flags) if flags & PADDED else data, size)

    def _deliver(self, flags: int, number: int, data: bytes, size: int) -> None:
        """Frames may still come for a stream that this end has closed."""
        if (stream := self.streams.get(number)) is not None and stream.is_receiving:
            stream.unacknowledged += size
            if stream.unacknowledged > WINDOW_BYTES:
                raise Broken(Fault.FLOW_CONTROL, "More was sent than the window allows.")
            stream.is_receiving = not flags & END_STREAM
            stream.data_received(data)

    def _on_control(self, kind: int, flags: int, number: int, payload: bytes) -> None:
        """Priorities and kinds that are unknown mean nothing here."""
        if len(payload) != _FIXED_SIZES.get(kind, len(payload)):
            raise Broken(Fault.FRAME_SIZE, "A frame has the wrong size for its kind.")
        if kind == WINDOW_UPDATE:
            if (widened := self.streams.get(number) if number else self) is not None:
                widened.window += int.from_bytes(payload) & LARGEST
            self._unblock()
        elif kind == RST_STREAM:
            self.close_stream(number)
        elif kind == PING and not flags & ACK:
            self.queue(PING, ACK, 0, payload)
        elif kind == SETTINGS and not flags & ACK:
            self._on_settings(payload)
        elif kind == PUSH_PROMISE:
            raise Broken(Fault.PROTOCOL, "A client cannot push.")

    def _on_settings(self, payload: bytes) -> None:
        if len(payload) % _SETTING.size:
            raise Broken(Fault.FRAME_SIZE, "A setting is cut short.")
        settings = dict(_SETTING.iter_unpack(payload))
        window = settings.get(WINDOW_SETTING, self.stream_window)
        self.frame_bytes = settings.get(FRAME_SETTING, self.frame_bytes)
        if window > LARGEST or not FIRST_FRAME_BYTES <= self.frame_bytes < 1 << 24:
            raise Broken(Fault.PROTOCOL, "A setting is out of range.")
        for stream in self.streams.values():
            stream.window += window - self.stream_window
        self.stream_window = window
        self.queue(SETTINGS, ACK, 0, b"")
        self._unblock()

    def _unblock(self) -> None:
        blocked, self.blocked = self.blocked, {}
        for stream in blocked:
            if stream.push():
                stream.drained()


def _unpadded(payload: bytes, flags: int) -> bytes:
    if not flags & PADDED:
        return payload
    if not payload or payload[0] >= len(payload):
        raise Broken(Fault.PROTOCOL, "A frame's padding is longer than the frame.")
    return payload[1 : len(payload) - payload[0]]
