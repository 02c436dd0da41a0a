"""The server's process or container, and the probes that say how it is."""

import fcntl
import http.client
import ipaddress
import os
import shutil
import socket
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import psutil

from workers.errors import Unservable
from workers.orders import THREAD_CAPS, Serve
from workers.servers import spec as specs
from workers.servers.spec import HttpGet, Probe, Server

START_POLL_S = 0.05
STOP_S = 10
ANY_ADDRESS = "ROOST_ANY_ADDRESS"


class ServerProcess:
    def __init__(self, order: Serve, server: Server) -> None:
        self._server, spec = server, server.spec
        self._name = f"roost-{Path(order.address).name}"
        declared = spec.ports[0].container_port if spec.ports else 0
        self.port = _claim_port(0 if server.engine else declared, Path(order.address).parent)
        inside = (declared or specs.DEFAULT_PORT) if server.engine else self.port
        self._folder, self._environment = order.scratch, dict(os.environ)
        artifact = specs.ARTIFACT_IN_IMAGE if server.engine else self._folder
        self.variables = specs.variables(server, order.name, inside, artifact)
        if server.engine:
            self._environment |= server.engine_variables
            # Kept, since closing its pipe is what sets it off.
            self._janitor = _remove_when_gone(server.engine, self._name, self._environment)
        else:
            _copy_writably(order.artifact, self._folder)
            self._environment |= _command_variables(server.python, order.threads) | self.variables
        line = specs.command_line(server, self.variables, self._name, self.port, order.artifact)
        try:
            self._process = subprocess.Popen(line, cwd=self._folder, env=self._environment)
        except OSError as error:
            raise Unservable(f"The command {line[0]!r} cannot be run: {error.strerror}.") from None
        health = HttpGet(self.variables["AIP_HEALTH_ROUTE"])
        self._health = spec.health_probe or Probe(
            http_get=health, timeout_seconds=10, failure_threshold=4
        )

    def wait_until_ready(self) -> None:
        """It probes far more often than the spec says, so that a quick server starts quickly."""
        started = time.monotonic()
        if startup := self._server.spec.startup_probe:
            while time.monotonic() - started < startup.initial_delay_seconds:
                self._refuse_open_port()
                self._pause(START_POLL_S)
            allowed_s = (
                startup.initial_delay_seconds + startup.period_seconds * startup.failure_threshold
            )
            while not self._passes(startup):
                if time.monotonic() - started > allowed_s:
                    raise Unservable(f"The server did not pass its startup probe in {allowed_s} s.")
                self._pause(START_POLL_S * (10 if startup.exec else 1))
        while not self._passes(self._health):
            self._pause(START_POLL_S * (10 if self._health.exec else 1))
        self._refuse_open_port()  # It may have begun to listen during the last probe.

    def watch_health(self, on_change: Callable[[bool], None]) -> None:
        """Report each change of health, until the server ends. Then raise Unservable."""
        self._watch(self._health, on_change)

    def watch_life(self) -> None:
        """Raise Unservable once the server fails its liveness probe, if it has one."""

        def fail(alive: bool) -> None:
            raise Unservable("The server failed its liveness probe.")

        if probe := self._server.spec.liveness_probe:
            self._watch(probe, fail)

    def stop(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(STOP_S)

    def _watch(self, probe: Probe, on_change: Callable[[bool], None]) -> None:
        passing, contrary = True, 0
        self._pause(probe.initial_delay_seconds)
        while True:
            self._pause(probe.period_seconds)
            contrary = contrary + 1 if self._passes(probe) != passing else 0
            if contrary >= (probe.failure_threshold if passing else probe.success_threshold):
                passing, contrary = not passing, 0
                on_change(passing)

    def _pause(self, seconds: float) -> None:
        """Sleep, unless the server ends."""
        with suppress(subprocess.TimeoutExpired):
            raise Unservable(f"The server exited with status {self._process.wait(seconds)}.")

    def _refuse_open_port(self) -> None:
        """Without a container, such a server would answer the whole network with no key."""
        if self._server.engine or self.variables.get(ANY_ADDRESS):
            return
        for host in _hosts_listened_on(self._process.pid, self.port):
            if not ipaddress.ip_address(host).is_loopback:
                raise Unservable(
                    f"The server listens on {host}, where anyone could call it with no key. Make "
                    f"it listen on 127.0.0.1, or give it the variable {ANY_ADDRESS}=1 in env."
                )

    def _passes(self, probe: Probe) -> bool:
        self._refuse_open_port()
        try:
            if probe.exec:
                return self._succeeds(probe.exec.command, probe.timeout_seconds)
            with closing(
                http.client.HTTPConnection("127.0.0.1", self.port, probe.timeout_seconds)
            ) as client:
                client.connect()
                return probe.http_get is None or self._is_well(client, probe, probe.http_get)
        except (OSError, http.client.HTTPException, subprocess.TimeoutExpired):
            return False

    def _succeeds(self, command: list[str], timeout_s: int) -> bool:
        inside = [self._server.engine, "exec", self._name] if self._server.engine else []
        done = subprocess.run(
            inside + command,
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            timeout=timeout_s,
        )
        return done.returncode == 0

    def _is_well(self, client: http.client.HTTPConnection, probe: Probe, get: HttpGet) -> bool:
        client.request(
            "GET", get.path, headers={each.name: each.value for each in get.http_headers}
        )
        status, spec = client.getresponse().status, self._server.spec
        # A server that was given no route for its health cannot be blamed for not having one.
        unasked = probe is self._health and not (spec.health_route or spec.health_probe)
        return 200 <= status < 400 or (unasked and (status < 500 or status == 501))


def _copy_writably(artifact: str, folder: str) -> None:
    """Versions share their artifacts, and a command may write beside its code."""
    shutil.copytree(artifact, folder, dirs_exist_ok=True)
    for path in Path(folder).rglob("*"):
        path.chmod(path.stat().st_mode | stat.S_IWUSR)


def _command_variables(python: str, threads: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_CAPS, str(threads)) | {
        "PATH": os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")]),
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
    }


def _hosts_listened_on(pid: int, port: int) -> Iterator[str]:
    """By a process and its descendants, any of which may end meanwhile."""
    with suppress(psutil.NoSuchProcess):
        for process in [server := psutil.Process(pid), *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                for each in process.net_connections("tcp"):
                    if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
                        yield each.laddr.ip


def _claim_port(wanted: int, locks: Path) -> int:
    """That port if it is free, and else any. A lock keeps other replicas off it."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", wanted)) as probe:
            port: int = probe.getsockname()[1]
            lock = os.open(locks / f"port-{port}", os.O_CREAT | os.O_RDWR)  # Held for life.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return port
        if not wanted:
            raise Unservable("The worker has no free port for the server.")
        print(f"Port {wanted} is in use, so AIP_HTTP_PORT names another.")
        wanted = 0


def _remove_when_gone(
    engine: str, name: str, environment: dict[str, str]
) -> subprocess.Popen[bytes]:
    """A container outlives whoever started it, so a process outside the replica's group waits."""
    script = 'read -r _; "$0" kill "$1"; exec "$0" rm --force "$1"'
    return subprocess.Popen(
        ["sh", "-c", script, engine, name],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
