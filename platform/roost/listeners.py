"""The ports that clients connect to, and those that Roost's own processes do."""

import errno
import hashlib
import ipaddress
import socket
from pathlib import Path
from typing import NamedTuple

from click import ClickException

BACKLOG = 4096
GRPC_PORT = 8500
EVERYWHERE = ("0.0.0.0", "::", "")


class Peer(NamedTuple):
    """A control or a worker's door, as a gateway reaches it."""

    address: str
    pem: str
    """What TLS with it needs: a control's certificate, or a worker's door key."""

    @property
    def is_local(self) -> bool:
        return self.address.startswith("/")


def listen(host: str, port: int, option: str) -> socket.socket:
    (listener := bind(host, port, option)).listen(BACKLOG)
    return listener


def bind(host: str, port: int, option: str) -> socket.socket:
    """Clients are refused until it listens."""
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if ":" in host:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        if error.errno == errno.EADDRINUSE:
            raise ClickException(f"Port {port} is in use: choose another with {option}.") from None
        raise ClickException(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    return bound


def grpc_address(host: str, port: int | None, option: str) -> str:
    """gRPC binds for itself. With no port named it has the usual one, or any if that is taken."""
    try:
        probe = bind(host, GRPC_PORT if port is None else port, option)
    except ClickException:
        if port is not None:
            raise
        probe = bind(host, 0, option)
    with probe:
        return address_of(probe, host, host or "0.0.0.0")


def address_of(listener: socket.socket, host: str, instead_of_everywhere: str) -> str:
    """A `host:port` at which a client can reach a listener."""
    host = instead_of_everywhere if host in EVERYWHERE else host
    return f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def listen_locally(folder: Path, name: str) -> tuple[socket.socket, str]:
    """For processes that share a home, with its address."""
    path = folder / f"door-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(BACKLOG)
    return listener, str(path)


def refuse_if_public(host: str) -> None:
    """Only gateways have any business at a control's or a worker's port."""
    if ipaddress.ip_address(host).is_global:
        raise ClickException(
            f"Gateways would reach this host at {host}, a public address, where anyone could "
            "connect. Name its address on a private network, or this one, with --advertise."
        )


def host_facing(peer: str) -> str:
    """This host's address on the network that reaches another. Nothing is sent."""
    family, kind, _, _, address = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])
