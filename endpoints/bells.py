"""Bells wake every process's followers at once, so that they need poll only rarely.

A ring carries nothing and may be lost. It only makes a follower look at the database sooner.
PostgreSQL carries rings between hosts. With SQLite there is one host, and sockets do.
"""

import secrets
import socket
import threading
import time
from contextlib import suppress
from functools import cache

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

RECONNECT_S = 1.0

_bells: list[threading.Event] = []


def hang(bell: threading.Event) -> None:
    """Have an event set at every ring, from any process."""
    _bells.append(bell)
    _start_listening()


def ring_all() -> None:
    if connection.vendor == "postgresql":
        with suppress(DatabaseError), connection.cursor() as cursor:
            cursor.execute("NOTIFY roost")
        return
    for path in settings.SOCKETS.glob("bell-*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            try:
                sender.sendto(b"!", socket.MSG_DONTWAIT, str(path))
            except ConnectionRefusedError:  # Its process is gone.
                path.unlink()


@cache
def _start_listening() -> None:
    listen = _listen_to_database if connection.vendor == "postgresql" else _listen_to_socket
    threading.Thread(target=listen, name="bells", daemon=True).start()


def _ring_here() -> None:
    for bell in _bells:
        bell.set()


def _listen_to_socket() -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(settings.SOCKETS / f"bell-{secrets.token_hex(6)}"))
        while listener.recv(1):
            _ring_here()


def _listen_to_database() -> None:
    while True:
        with suppress(DatabaseError), connection.wrap_database_errors:
            connection.cursor().execute("LISTEN roost")
            for _ in connection.connection.notifies():
                _ring_here()
        connection.close()
        time.sleep(RECONNECT_S)
