"""Where the cores' time goes, beside the least that any server could take.

Run as a module, with a port, this is that server: it sends a fixed reply, and reads nothing.
"""

import asyncio
import resource
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import uvloop

from tests.benchmarks.throughput import Server, best_peer, wait_until_quiet
from tests.support.waiting import free_port

SECONDS = 3
_REPLY = b'HTTP/1.1 200 OK\r\ncontent-length: 27\r\n\r\n{"predictions":[[0.5,0.5]]}'


class _Fixed(asyncio.Protocol):
    def connection_made(self, transport):
        self._write = transport.write

    def data_received(self, data):
        self._write(_REPLY)


async def _serve(port):
    server = await asyncio.get_running_loop().create_server(_Fixed, "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


@contextmanager
def _fixed_reply():
    with subprocess.Popen([sys.executable, "-m", __name__, str(port := free_port())]) as process:
        try:
            wait_until_quiet()
            yield Server(f"http://127.0.0.1:{port}/", {})
        finally:
            process.terminate()


def _spent():
    """Seconds so far of wrk, and of all else in the kernel and outside it."""
    machine, wrk = psutil.cpu_times(), resource.getrusage(resource.RUSAGE_CHILDREN)
    kernel = machine.system + machine.irq + machine.softirq - wrk.ru_stime
    return np.array([wrk.ru_utime + wrk.ru_stime, kernel, machine.user - wrk.ru_utime])


def _round(server, workload, load):
    before = _spent()
    rate = server.put_under(workload, load, SECONDS)["per_second"]
    return rate, *(_spent() - before) / (rate * SECONDS) * 1e6


def compare(ours, workload, load, rounds):
    """Yields a server, its requests a second, and the microseconds of `_spent` for each."""
    with best_peer(workload, load) as peer, _fixed_reply() as fixed:
        servers = {"mosec": peer, "Roost": ours, "A fixed reply": fixed}
        found = [[_round(each, workload, load) for each in servers.values()] for _ in range(rounds)]
    for name, figures in zip(servers, np.median(found, axis=0), strict=True):
        yield name, *figures


if __name__ == "__main__":
    uvloop.run(_serve(int(sys.argv[1])))
