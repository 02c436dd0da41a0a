"""A worker's child processes. Everything that touches a process goes through here."""

import os
import resource
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil
from msgspec import json

from workers.link import KEEP_FREED_MEMORY
from workers.orders import (
    THREAD_CAPS,
    Exited,
    Failed,
    Order,
    Outcome,
    Report,
    Started,
    Vacant,
    to_line,
)

SPARE_DESCRIPTORS = 48
MAX_LINE_BYTES = 4096
MAX_WAITING_LINES = 500
"""Output that comes faster than it is collected loses its oldest lines."""

# A model sees these, and so none of the platform's secrets.
_PASSED_ON = (
    *("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "NUMBA_CACHE_DIR", "OPENBLAS_CORETYPE"),
    *("PATH", "PYTHONPATH", "TMPDIR", "TZ", "XDG_CACHE_HOME"),
)

Process = subprocess.Popen[bytes]
Launch = Callable[[int, int], Process | None]
"""Starts a child, given the descriptors of its lifeline and its output."""


class Python(NamedTuple):
    executable: str
    code_path: str | None = None
    """Where it finds the replica's code, if that is not installed for it."""


OWN_PYTHON = Python(sys.executable)


def _start(
    python: Python, module: str, descriptor: int, output: int | None, threads: int
) -> Process:
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment |= dict.fromkeys(THREAD_CAPS, str(threads))
    environment |= {"OMP_WAIT_POLICY": "PASSIVE", "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
    environment |= KEEP_FREED_MEMORY
    if python.code_path:
        environment["PYTHONPATH"] = python.code_path
    return subprocess.Popen(
        [python.executable, "-P", "-u", "-m", module, str(descriptor)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env=environment,
        pass_fds=[descriptor],
        start_new_session=True,
    )


def spawn(python: Python, threads: int) -> Launch:
    """A fresh interpreter, as every library needs: forking after OpenMP has run hangs."""
    return lambda lifeline, output: _start(python, "workers.replica", lifeline, output, threads)


def _check_descriptors() -> None:
    """A worker that ran out would die, and take every replica with it."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < allowed < psutil.Process().num_fds() + SPARE_DESCRIPTORS:
        raise OSError(f"the worker is near its limit of {allowed} open files")


class WarmParent:
    """The worker's handle on the process that forks children for plans."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._start()

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = _start(
                OWN_PYTHON, "workers.replica.warm", theirs.fileno(), None, threads=1
            )
        self._warm = False

    def _revive(self) -> None:
        if self._process.poll() is not None:  # Its children live on without it.
            self._requests.close()
            self._start()

    def is_warm(self) -> bool:
        with self._lock, suppress(BlockingIOError, ConnectionError):
            self._revive()
            self._warm = self._warm or bool(self._requests.recv(1, socket.MSG_DONTWAIT))
        return self._warm

    def fork(self, lifeline: int, output: int) -> None:
        """A `Launch`."""
        with self._lock:
            self._revive()
            socket.send_fds(self._requests, [b"+"], [lifeline, output])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Child:
    """A process with one order. A thread keeps these attributes current and calls `on_change`."""

    def __init__(self, order: Order, launch: Launch, on_change: Callable[[], None]) -> None:
        self.started_at = time.monotonic()
        self.pid: int | None = None
        self.outcome: Outcome | None = None
        self.ended = False
        self.vacancy = (0, 0.0)
        """How many links it had been handed when it last had none open, and when that was."""
        self.output: deque[tuple[float, str]] = deque(maxlen=MAX_WAITING_LINES)
        self._returncode: int | None = None
        self._on_change = on_change
        _check_descriptors()
        self._lifeline, their_lifeline = socket.socketpair()
        reader, writer = os.pipe()
        self._reader = os.fdopen(reader, "rb", buffering=0)
        with their_lifeline, os.fdopen(writer, "wb"):
            self._process = launch(their_lifeline.fileno(), writer)
        threading.Thread(target=self._watch, args=[order], name="child", daemon=True).start()

    def terminate(self) -> None:
        """Ask it to end. A replica does so once its gateways have hung up."""
        if self.pid and not self.ended:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def _family(self, with_children: bool) -> list[psutil.Process]:
        if not self.pid:
            return []
        process = psutil.Process(self.pid)
        return [process, *process.children(recursive=True)] if with_children else [process]

    def memory_bytes(self, with_children: bool = False) -> int:
        with suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._family(with_children))
        return 0

    def unshared_bytes(self) -> int:
        """The true cost of a fork, and slow to find."""
        with suppress(psutil.Error):
            return sum(process.memory_full_info().uss for process in self._family(False))
        return 0

    def cpu_seconds(self, with_children: bool) -> float:
        with suppress(psutil.Error):
            return sum(sum(process.cpu_times()[:2]) for process in self._family(with_children))
        return 0

    def kill(self, why: str = "") -> None:
        """With all that it has started. `why` becomes its failure."""
        if why:
            self.outcome = Failed(why)
        if not self.ended:
            self._kill_group()
            with suppress(OSError):  # This ends a child that has not yet said who it is.
                self._lifeline.shutdown(socket.SHUT_WR)

    def _kill_group(self) -> None:
        if self.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def failure(self) -> Failed:
        """Why it ended, given that it should not have."""
        if isinstance(self.outcome, Failed):
            return self.outcome
        match self._returncode:
            case None:
                how = "ended"
            case code if code >= 0:
                how = f"exited with status {code}"
            case code if -code == signal.SIGALRM:
                how = "was stopped because a prediction outlasted the endpoint's timeout"
            case code if -code == signal.SIGKILL:
                how = "was killed (SIGKILL), perhaps for lack of memory"
            case code:
                how = f"died of signal {-code} ({signal.strsignal(-code)})"
        return Failed(f"The model's process {how}.")

    def _watch(self, order: Order) -> None:
        with self._lifeline, self._reader:
            with suppress(OSError):
                self._lifeline.sendall(to_line(order))
            try:
                self._read_until_closed()
            finally:
                if self._process:
                    self._returncode = self._process.wait()
                self._kill_group()  # Whatever the model started goes with it.
                self.ended = True
                self._on_change()

    def _read_until_closed(self) -> None:
        reports = output = b""
        os.set_blocking(self._reader.fileno(), False)
        with selectors.DefaultSelector() as selector, suppress(ConnectionError):
            selector.register(self._lifeline, selectors.EVENT_READ)
            selector.register(self._reader, selectors.EVENT_READ)
            while True:
                ready = {key.fileobj for key, _ in selector.select()}
                if self._reader in ready:
                    if not (data := self._reader.read(1 << 16)):
                        selector.unregister(self._reader)
                    output = self._take_output(output + (data or b""))
                if self._lifeline in ready:
                    if not (data := self._lifeline.recv(1 << 16)):
                        break
                    *lines, reports = (reports + data).split(b"\n")
                    for line in lines:
                        self._take_report(json.decode(line, type=Report))
        if last_words := output + (self._reader.read(1 << 16) or b""):
            self._take_output(last_words.removesuffix(b"\n") + b"\n")

    def _take_output(self, data: bytes) -> bytes:
        """Keep the whole lines, and return the rest."""
        *lines, rest = data.replace(b"\0", b"").split(b"\n")
        for line in lines[-MAX_WAITING_LINES:]:
            self.output.append((time.time(), line[:MAX_LINE_BYTES].decode(errors="replace")))
        return rest[:MAX_LINE_BYTES]

    def _take_report(self, report: Report) -> None:
        match report:
            case Started(pid):
                self.pid = pid
            case Vacant(links):
                self.vacancy = links, time.monotonic()
                self._on_change()
            case Exited(returncode):
                self._returncode = returncode
            case _:
                self.outcome = report
                self._on_change()
