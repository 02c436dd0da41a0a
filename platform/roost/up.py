"""`roost up`: one of each process on this machine, kept alive, and none left behind."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from click import ClickException, echo

from endpoints.policies import restarts
from roost.home import Home, write_private
from roost.listeners import address_of, grpc_address, listen
from workers.link import KEEP_FREED_MEMORY

START_TIMEOUT_S = 180
STOP_TIMEOUT_S = 35
WATCH_S = 0.5


class Service:
    """A `roost` command in a process that dies with this one: its lifeline is its input."""

    def __init__(self, *arguments: str, pass_fds: Sequence[int] = ()) -> None:
        self.name = arguments[0]
        self._command = [sys.executable, "-P", "-m", "roost", "--lifeline", *arguments]
        self._pass_fds = pass_fds
        self._failures = 0
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        self._started_at = time.monotonic()
        # In its own session, so that Ctrl-C reaches only `roost up`, which stops things in order.
        self.process = subprocess.Popen(
            self._command,
            env=os.environ | KEEP_FREED_MEMORY,
            stdin=subprocess.PIPE,
            pass_fds=self._pass_fds,
            start_new_session=True,
        )

    def keep_alive(self) -> None:
        now = time.monotonic()
        if self._restart_at is None and self.process.poll() is not None:
            self._failures = restarts.count_failure(self._failures, now - self._started_at)
            self._restart_at = now + restarts.delay_s(self._failures)
            echo(f"The {self.name} ended ({self.process.returncode}); restarting it.", err=True)
        if self._restart_at is not None and now >= self._restart_at:
            self._restart_at = None
            self._start()

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_TIMEOUT_S)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            self.process.kill()
            self.process.wait()


def up(home: Home, host: str, port: int, tls_port: int, grpc_port: int | None, demo: bool) -> None:
    with running(home) as stack:
        plain = stack.enter_context(listen(host, port, "--port"))
        secure = stack.enter_context(listen(host, tls_port, "--tls-port"))
        address = address_of(plain, host, "127.0.0.1")
        os.environ.setdefault("ROOST_HTTPS_ADDRESS", address_of(secure, host, socket.gethostname()))
        grpc = grpc_address(host, 0 if grpc_port is None and not port else grpc_port, "--grpc-port")
        write_private(home.grpc_port, grpc.rpartition(":")[2].encode())
        write_private(home.url, f"http://{address}".encode())
        services = [*start_back_end(stack), start_gateway(stack, plain, secure, grpc)]
        wait_until_ready(address, services)
        echo(f"Roost is ready at http://{address} and https://{os.environ['ROOST_HTTPS_ADDRESS']}")
        echo(f"Its console is at http://{address}/console/, and `roost console` signs you in")
        echo(f"Its gRPC, with TLS, is at {grpc}")
        echo(f"Its home is {home.root}")
        if demo:
            os.environ.pop("ROOST_URL", None)  # The demo is for this installation.
            _start(stack, "demo")
        while True:
            time.sleep(WATCH_S)
            for service in services:
                service.keep_alive()


@contextmanager
def running(home: Home) -> Iterator[ExitStack]:
    """Until Ctrl-C or SIGTERM. Services stop in reverse, so requests end before replicas do."""
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt), _sole_use(home), ExitStack() as stack:
        yield stack


def start_back_end(stack: ExitStack) -> list[Service]:
    if _start(stack, "migrate").process.wait():
        raise SystemExit(1)  # It has said why.
    return [_start(stack, name, "--name=local") for name in ("worker", "control")]


def start_gateway(
    stack: ExitStack, plain: socket.socket, secure: socket.socket, grpc: str
) -> Service:
    """The listeners stay open here too, so that callers queue while a gateway restarts."""
    sockets = [plain.fileno(), secure.fileno()]
    return _start(
        stack, "gateway", "--name=local", "--sockets", *map(str, sockets), grpc, pass_fds=sockets
    )


def _start(stack: ExitStack, *arguments: str, pass_fds: Sequence[int] = ()) -> Service:
    service = Service(*arguments, pass_fds=pass_fds)
    stack.callback(service.stop)
    return service


@contextmanager
def _sole_use(home: Home) -> Iterator[None]:
    with (home.root / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClickException(f"Roost is already running from {home.root}.") from None
        shutil.rmtree(home.sockets)  # What an earlier run left.
        home.prepare()
        try:
            yield
        finally:
            shutil.rmtree(home.sockets, ignore_errors=True)


def wait_until_ready(address: str, services: list[Service]) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        for service in services:
            if service.process.poll() is not None:
                raise ClickException(f"The {service.name} could not start.")
        connection = HTTPConnection(address, timeout=1)
        with suppress(OSError, HTTPException):
            connection.request("GET", "/readyz")
            if connection.getresponse().status == 200:
                connection.close()
                return
        connection.close()
        time.sleep(0.05)
    raise ClickException(f"Roost was not ready after {START_TIMEOUT_S} s.")
