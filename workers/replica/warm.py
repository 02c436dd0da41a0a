"""The warm parent: holds NumPy and the kernels, and forks a child for each request.

A forked replica answers within milliseconds and shares this process's memory. Forking is safe
only because this process has one thread and never runs an ML library.

Run as `python -m workers.replica.warm FD`. A request on FD is one byte with two descriptors:
the child's lifeline, and where its output goes.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module

from msgspec import json

from workers.compiler.plan import Plan
from workers.orders import Exited, Order, to_line
from workers.replica.child import obey


def _warm_up() -> None:
    """Do once what would cost every child half of its start, and half of its memory."""
    # Numba would load SciPy to offer BLAS, which costs memory and which no kernel uses.
    sys.modules["scipy"] = None  # type: ignore[assignment]
    for module in ("mmap", "numpy.ma", "workers.compiler.kernels", "workers.explain.kernel"):
        import_module(module)
    for kind in (Order, Plan):
        json.Decoder(kind)  # What it learns of a struct stays with the class.


def main(requests: socket.socket) -> None:
    _warm_up()
    gc.collect()
    gc.freeze()  # Else a child's collector would touch, and so copy, every shared page.

    signals, signal_sink = socket.socketpair()
    signal_sink.setblocking(False)
    signal.set_wakeup_fd(signal_sink.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    lifelines: dict[int, socket.socket] = {}
    requests.sendall(b"!")  # Warm.

    while True:
        readable, _, _ = select.select([requests, signals], [], [])
        if signals in readable:
            signals.recv(4096)
            _report_exits(lifelines)
        if requests in readable:
            _, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
            if not descriptors:
                return  # The worker is gone.
            lifeline, output = socket.socket(fileno=descriptors[0]), descriptors[1]
            if (pid := os.fork()) == 0:
                os.setsid()
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for inherited in (requests, signals, signal_sink, *lifelines.values()):
                    inherited.close()
                os.dup2(output, sys.stdout.fileno())
                os.dup2(output, sys.stderr.fileno())
                obey(lifeline)
            os.close(output)
            lifelines[pid] = lifeline


def _report_exits(lifelines: dict[int, socket.socket]) -> None:
    while lifelines:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return
        with lifelines.pop(pid) as lifeline, suppress(OSError):
            lifeline.sendall(to_line(Exited(os.waitstatus_to_exitcode(status))))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
