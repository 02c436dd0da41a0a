"""A blocking client of one replica's link."""

import socket

from workers.link import ERROR, HEADER, REQUEST, SEND_BUFFER_BYTES, CallHead, hand_over

CALL_TIMEOUT_S = 3600


class Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ReplicaClient:
    def __init__(self, address: str) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        hand_over(theirs, address)
        self._reader = self._socket.makefile("rb")
        self._read(HEADER.size)  # Its hello.

    def ask(self, head: CallHead, *pieces: bytes | memoryview) -> tuple[bytes, bytes]:
        """The reply's head and body. Raises ConnectionError if the replica has ended."""
        raw = head.to_bytes()
        self._socket.sendall(
            HEADER.pack(REQUEST, CALL_TIMEOUT_S, len(raw), 0, sum(map(len, pieces)), 0, 0) + raw
        )
        for piece in pieces:
            self._socket.sendall(piece)
        kind, status, head_bytes, _, body_bytes, *_ = HEADER.unpack(self._read(HEADER.size))
        reply_head, body = self._read(head_bytes), self._read(body_bytes)
        if kind == ERROR or status != 200:
            raise Refused(status, body[:2000].decode(errors="replace"))
        return reply_head, body

    def _read(self, size: int) -> bytes:
        if len(content := self._reader.read(size)) < size:
            raise ConnectionError("The replica ended")
        return content
