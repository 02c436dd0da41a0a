"""A worker's door: the one address by which gateways reach its replicas.

A gateway says one line, the worker's token and a replica's number. The connection itself then goes
to that replica, which is woken if need be. So the worker is on no request's path, and a replica
neither listens on the network nor knows the token. Over TCP the line has only a proof of the token,
as `workers/knocking.py` tells.
"""

import hmac
import secrets
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from workers.knocking import CHALLENGE_BYTES, LINE_BYTES, proof
from workers.link import WATCH, keep_alive

MAX_STRANGERS = 1024
PATIENCE_S = 5.0
"""How long a connection has to say its line. Until it does, it is a stranger."""


class Door(threading.Thread):
    def __init__(
        self, listener: socket.socket, token: str, admit: Callable[[int, socket.socket], None]
    ) -> None:
        super().__init__(name="Door", daemon=True)
        self._listener = listener
        self._token = token
        self._admit = admit
        self._selector = selectors.DefaultSelector()
        self._strangers: dict[socket.socket, tuple[float, bytes, bytes]] = {}
        """Oldest first, with when each came, its challenge, and what it has said."""

    def run(self) -> None:
        self._listener.setblocking(False)
        self._selector.register(self._listener, selectors.EVENT_READ)
        while True:
            for key, _ in self._selector.select(PATIENCE_S if self._strangers else None):
                connection = cast(socket.socket, key.fileobj)
                if connection is self._listener:
                    self._accept()
                else:
                    self._hear(connection)
            for connection, (came, *_) in list(self._strangers.items()):
                if len(self._strangers) > MAX_STRANGERS or time.monotonic() - came > PATIENCE_S:
                    self._let_go(connection).close()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:  # It has gone, or there are no descriptors to spare.
            time.sleep(0.01)
            return
        connection.setblocking(False)
        challenge = b""
        if connection.family != socket.AF_UNIX:
            challenge = secrets.token_bytes(CHALLENGE_BYTES)
            with suppress(OSError):
                keep_alive(connection)
                connection.send(challenge)
        self._strangers[connection] = time.monotonic(), challenge, b""
        self._selector.register(connection, selectors.EVENT_READ)

    def _hear(self, connection: socket.socket) -> None:
        came, challenge, said = self._strangers.get(connection, (0, b"", b""))
        try:
            data = connection.recv(LINE_BYTES - len(said))
        except OSError:
            data = b""
        if not data or connection not in self._strangers:
            self._let_go(connection).close()
            return
        if not (said := said + data).endswith(b"\n") and len(said) < LINE_BYTES:
            self._strangers[connection] = came, challenge, said
            return
        token, _, wanted = said.strip().partition(b" ")
        expected = proof(self._token, challenge, wanted) if challenge else self._token.encode()
        is_gateway = hmac.compare_digest(token, expected)
        if is_gateway and wanted == WATCH.encode():
            del self._strangers[connection]  # It stays open, to show the gateway that we live.
        elif is_gateway and wanted.isdigit():
            self._admit(int(wanted), self._let_go(connection))
        else:
            self._let_go(connection).close()

    def _let_go(self, connection: socket.socket) -> socket.socket:
        self._strangers.pop(connection, None)
        self._selector.unregister(connection)
        return connection
