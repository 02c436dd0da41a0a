"""The link: one multiplexed connection between a gateway and a replica.

A frame is a header, a short head and a body. The gateway numbers its streams, and the replica
ends each with exactly one REPLY or ERROR, cancelled or not. So the gateway's count of open
streams is the replica's true backlog.

    kind     code                  head         body
    HELLO                                       (the replica's first word: it is ready)
    REQUEST  the timeout, seconds  a CallHead   the client's bytes
    CHUNK                          media type   part of a streamed reply
    REPLY    HTTP status           media type   the reply, or the rest of it
    ERROR    HTTP status                        a sentence, UTF-8
    CANCEL
    TAKEN                                       (the client has taken one chunk)

Further lines of the reply's header may follow a media type. A header also has the microseconds in
which the sender decoded and ran its last batch.

A replica is at most WINDOW chunks ahead of the client, so a slow reader slows the model.

A replica does not listen. Its worker takes each connection at its door, and hands it over.
"""

import asyncio
import io
import socket
import struct
from typing import NamedTuple, cast

REQUEST, REPLY, ERROR, CANCEL, CHUNK, TAKEN, HELLO = range(7)
WINDOW = 16
QUEUE_FULL = "The deployed model's queue is full. Try again, or add replicas."

HEADER = struct.Struct("<BHHQIII")  # kind, code, head size, stream, body size, and the two times
_HEADER_BYTES, _pack, _unpack = HEADER.size, HEADER.pack, HEADER.unpack_from

Body = bytes | memoryview
_COPIED_BYTES = 1 << 14

# A request of a thousand rows should cross in one write. The kernel may grant less.
SEND_BUFFER_BYTES = 4 << 20


# Left to itself, glibc gives each large body's memory back to the kernel and faults it in anew.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(16 << 20),
}
"""For the environment of a process at either end of a link."""


PLAINLY = "plainly."
"""Before a verb, it asks for the reply in JSON, so that a gateway can compare it with another."""

WATCH = "watch"
"""Said at a door in place of a replica's number, for a connection that only shows it is there."""

_KEEP_ALIVE = {"TCP_KEEPIDLE": 1, "TCP_KEEPALIVE": 1, "TCP_KEEPINTVL": 1, "TCP_KEEPCNT": 3}


def keep_alive(connection: socket.socket) -> None:
    """Have the kernel end an idle connection about four seconds after its other host is lost."""
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _KEEP_ALIVE.items():
            if hasattr(socket, option):  # Linux and macOS name the first differently.
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


def hand_over(connection: socket.socket, address: str) -> None:
    """Give the replica at an address its end of a link. Raises OSError if it cannot take it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as courier:
        courier.setblocking(False)
        courier.connect(address)
        socket.send_fds(courier, [b"+"], [connection.fileno()])
    connection.close()


class CallHead(NamedTuple):
    """What a replica is told of a request, besides its body."""

    verb: str
    method: str = ""
    content_type: str = ""
    accept: str = ""
    json_bytes: str = ""
    """Where the JSON ends, in a body that goes on with binary tensors."""
    request: str = ""
    """Of an invoke: its method and path, and then its headers, each line as HTTP ends it."""
    settings: str = ""
    """Of Lindorm's: "on" or "off" for streaming, a space, and the most inputs in a request."""

    def to_bytes(self) -> bytes:
        return "\0".join(self).rstrip("\0").encode("latin-1")

    @classmethod
    def from_bytes(cls, head: bytes) -> "CallHead":
        return cls(*head.decode("latin-1").split("\0"))


class Link(asyncio.Protocol):
    """Either end of a link. A subclass says what to do with a frame."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.outbox: list[Body] = []
        self.decode_us = self.model_us = 0
        """A replica sets these for the frames that it queues, and a gateway reads them."""
        self._unread = b""
        self._opening = 0, 0, 0, b""
        self._body = io.BytesIO()
        """One that is part way in. This grows in place, and gives its bytes without a copy."""
        self._missing_bytes = 0

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        connection = transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)

    def queue(self, kind: int, stream: int, code: int, head: bytes, body: Body) -> None:
        """Frames wait for `flush`, so that they share one write and arrive as one batch."""
        header = _pack(kind, code, len(head), stream, len(body), self.decode_us, self.model_us)
        self.outbox += (header + head, body)

    def flush(self) -> None:
        pieces, self.outbox = self.outbox, []
        if pieces and not self.transport.is_closing():
            if len(pieces[-1]) < _COPIED_BYTES:
                self.transport.write(b"".join(pieces))
            else:
                self.transport.writelines(pieces)

    def data_received(self, data: bytes) -> None:
        start = 0
        if self._missing_bytes:
            start = self._body.write(memoryview(data)[: self._missing_bytes])
            self._missing_bytes -= start
            if self._missing_bytes:
                return
            body, self._body = self._body.getvalue(), io.BytesIO()
            self.frame_received(*self._opening, body)
        elif self._unread:
            data = self._unread + data

        size = len(data)
        while (head_at := start + _HEADER_BYTES) <= size:
            kind, code, head_size, stream, body_size, self.decode_us, self.model_us = _unpack(
                data, start
            )
            if (body_at := head_at + head_size) > size:
                break
            head, start = data[head_at:body_at], body_at + body_size
            if start > size:
                self._opening, self._missing_bytes = (kind, stream, code, head), start - size
                self._body.write(memoryview(data)[body_at:])
            else:
                self.frame_received(kind, stream, code, head, data[body_at:start])
        self._unread = data[start:]
