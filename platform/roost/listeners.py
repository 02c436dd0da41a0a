"""The ports that clients connect to."""

import errno
import socket

from click import ClickException

BACKLOG = 4096
_EVERYWHERE = ("0.0.0.0", "::", "")


def listen(host: str, port: int, option: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ClickException(f"Port {port} is in use: choose another with {option}.") from None
        raise ClickException(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None


def address_of(listener: socket.socket, host: str, instead_of_everywhere: str) -> str:
    """A `host:port` at which a client can reach a listener."""
    host = instead_of_everywhere if host in _EVERYWHERE else host
    return f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
