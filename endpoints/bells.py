"""Bells wake this machine's followers at once, so that they need poll only rarely.

A ring carries nothing and may be lost. It only makes a follower look at the database sooner.
"""

import secrets
import socket
from contextlib import suppress
from pathlib import Path

from django.conf import settings


class Bell:
    def __init__(self) -> None:
        self._path = settings.SOCKETS / f"bell-{secrets.token_hex(6)}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(str(self._path))

    def ring(self) -> None:
        _ring(self._path)

    def wait(self, timeout_s: float) -> None:
        """Return at the next ring, or at once if there has been one since the last wait."""
        with suppress(TimeoutError, BlockingIOError):
            self._socket.settimeout(timeout_s)
            while self._socket.recv(1):
                self._socket.setblocking(False)


def ring_all() -> None:
    for path in settings.SOCKETS.glob("bell-*"):
        _ring(path)


def _ring(path: Path) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        try:
            sender.sendto(b"!", socket.MSG_DONTWAIT, str(path))
        except ConnectionRefusedError:  # Its process is gone.
            path.unlink()
