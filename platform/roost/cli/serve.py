"""The commands that run Roost's processes."""

import os
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from roost import listeners
from roost.home import Home

OPEN_FILES = 16384
PORT = click.IntRange(0, 65535)


def with_home(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--home",
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder for all state. [default: ROOST_HOME, or your data folder]",
    )
    @wraps(command)
    def wrapper(home: Path | None, **options: Any) -> None:
        if home:
            os.environ["ROOST_HOME"] = str(home.expanduser().resolve())
        try:
            Home.from_environment().prepare()
        except OSError as error:
            raise click.ClickException(f"The home folder cannot be used: {error}.") from None
        command(**options)

    return wrapper


def _with_ports(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--host", default="127.0.0.1", show_default=True, help="Where to listen."),
        click.option(
            "--port", type=PORT, default=8080, show_default=True, help="0 is any free one."
        ),
        click.option("--tls-port", type=PORT, default=8443, show_default=True),
        click.option("--grpc-port", type=PORT, help="With TLS. [default: 8500 if it is free]"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


_with_name = click.option(
    "--name", default=socket.gethostname, help="Unique among its kind. [default: the host's name]"
)


def set_up_process() -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured

    # Each connection and each replica holds files open, and the usual limit is 1,024 or less.
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if ceiling == resource.RLIM_INFINITY else min(OPEN_FILES, ceiling)
    if 0 < allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
    os.environ["DJANGO_SETTINGS_MODULE"] = "roost.settings"
    try:
        django.setup()
    except (ImproperlyConfigured, ValueError) as error:
        raise click.ClickException(f"A setting is wrong: {error}") from None


@contextmanager
def refusals() -> Iterator[None]:
    """What a user can mend gets a sentence, and no traceback."""
    from django.db import OperationalError, ProgrammingError

    from endpoints.errors import ApiError

    try:
        yield
    except (OperationalError, ProgrammingError) as error:
        raise click.ClickException(f"The database cannot be used: {error}") from None
    except ApiError as error:
        raise click.ClickException(error.message) from None


@click.command()
@with_home
@_with_ports
@click.option("--demo", is_flag=True, help="Deploy a small model as the endpoint `demo`.")
def up(**options: Any) -> None:
    """Run all of Roost on this machine."""
    from roost.up import up

    up(Home.from_environment(), **options)


@click.command()
@with_home
@click.option("--new-admin-key", is_flag=True, help="Replace the key `admin`, as when it is lost.")
def migrate(new_admin_key: bool) -> None:
    """Prepare the database, the first key and the certificate. `up` does this itself."""
    set_up_process()
    from roost import install

    with refusals():
        install.migrate(new_admin_key)
    if new_admin_key:
        click.echo(f"The new key is in {Home.from_environment().token}")


@click.command()
@with_home
@_with_ports
@_with_name
@click.option(
    "--sockets", type=(int, int, str), hidden=True, help="Open listeners, and gRPC's address."
)
def gateway(
    host: str,
    port: int,
    tls_port: int,
    grpc_port: int | None,
    name: str,
    sockets: tuple[int, int, str] | None,
) -> None:
    """Run only a gateway."""
    if sockets:
        plain, secure = (socket.socket(fileno=descriptor) for descriptor in sockets[:2])
        grpc = sockets[2]
    else:
        plain = listeners.listen(host, port, "--port")
        secure = listeners.listen(host, tls_port, "--tls-port")
        grpc = listeners.grpc_address(host, grpc_port, "--grpc-port")
    set_up_process()
    from roost import install
    from roost.gateway import server

    if not sockets:  # Else `roost up` has seen to it.
        with refusals():
            install.certify()
    server.run(name, plain, secure, grpc)


def _with_door(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a listener, and the address at which gateways reach it."""

    @click.option("--host", help="Where to listen for gateways. [default: only this home's]")
    @click.option("--port", type=PORT, default=0, help="With --host. [default: any free one]")
    @click.option(
        "--advertise",
        metavar="HOST",
        help="Where gateways reach it. [default: its address that faces the database]",
    )
    @wraps(command)
    def wrapper(name: str, host: str | None, port: int, advertise: str | None, **more: Any) -> None:
        set_up_process()
        from django.conf import settings

        if host is None:
            door = listeners.listen_locally(settings.SOCKETS, f"{command.__name__} {name}")
        else:
            listener = listeners.listen(host, port, "--port")
            try:
                own = advertise or listeners.host_facing(
                    settings.DATABASES["default"].get("HOST") or "localhost"
                )
            except OSError as error:
                raise click.ClickException(
                    f"The database's host is out of reach: {error}"
                ) from None
            if not advertise:
                bound = listener.getsockname()[0]
                listeners.refuse_if_public(own if bound in listeners.EVERYWHERE else bound)
            door = listener, listeners.address_of(listener, advertise or host, own)
        with refusals():
            command(name, *door, **more)

    return wrapper


@click.command()
@with_home
@_with_name
@_with_door
def control(name: str, listener: socket.socket, address: str) -> None:
    """Run only the control plane."""
    from roost import control

    control.run(name, listener, address)


@click.command()
@with_home
@_with_name
@_with_door
@click.option("--cores", type=click.IntRange(1), help="[default: all that it may use]")
@click.option(
    "--memory",
    type=click.IntRange(1),
    envvar="ROOST_WORKER_MEMORY_MB",
    metavar="MB",
    help="For all its replicas. [default: four fifths of what it may use]",
)
def worker(
    name: str, listener: socket.socket, address: str, cores: int | None, memory: int | None
) -> None:
    """Run only a worker."""
    from roost import worker
    from workers.node import capacity
    from workers.node.supervisor import Offer

    cores, memory = cores or capacity.count_cores(), memory or capacity.replicas_memory_mb()
    worker.run(Offer(name, cores, memory, listener, address))


COMMANDS = [up, migrate, gateway, control, worker]
