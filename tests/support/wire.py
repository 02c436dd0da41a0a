"""HTTP by hand, for what a client library would not send."""

import asyncio
import json
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.client import parse_headers
from typing import NamedTuple

from tests.support.installation import PARENT


class Wire:
    def __init__(self, roost):
        self.token = roost.token
        self.socket = socket.create_connection(("127.0.0.1", roost.port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._replies = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._replies.close()
        self.socket.close()

    def request(self, endpoint, instances, *headers, chunked=False):
        """The bytes of a request. A chunked one is never for the quick front."""
        body = json.dumps({"instances": instances}).encode()
        lines = [
            f"POST /v1/{PARENT}/endpoints/{endpoint}:predict HTTP/1.1",
            "Host: roost",
            f"Authorization: Bearer {self.token}",
            "Transfer-Encoding: chunked" if chunked else f"Content-Length: {len(body)}",
            *headers,
        ]
        framed = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body
        return "\r\n".join([*lines, "", ""]).encode() + framed

    def send(self, data):
        self.socket.sendall(data)

    def reply(self):
        status = int(self._replies.readline().split()[1])
        headers = parse_headers(self._replies)
        return status, headers, self._replies.read(int(headers.get("content-length", 0)))

    def predictions(self):
        status, _, body = self.reply()
        assert status == 200, body
        return json.loads(body)["predictions"]

    def is_closed(self):
        return self._replies.read(1) == b""


@contextmanager
def steady_load(roost, endpoint, row, callers=4, rows=1):
    """Counts the statuses of requests that go on for as long as the block does.

    `row` may be a function that gives one.
    """
    statuses, done = Counter(), threading.Event()

    def call():
        while not done.wait(0.002):
            try:
                statuses[
                    roost.ask(endpoint, [row() if callable(row) else row] * rows).status_code
                ] += 1
            except Exception as error:
                statuses[repr(error)] += 1

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    try:
        yield statuses
    finally:
        done.set()
        for thread in threads:
            thread.join()


class Called(NamedTuple):
    sent_s: float
    answered_s: float
    status: int


def open_load(roost, endpoint, row, rate, seconds):
    """Requests at a fixed rate, however slowly they are answered."""
    with Wire(roost) as wire:
        request = wire.request(endpoint, [row])

    async def call(started, due_s):
        await asyncio.sleep(due_s)
        reader, writer = await asyncio.open_connection("127.0.0.1", roost.port)
        writer.write(request)
        status = int((await reader.readline()).split()[1])
        writer.close()
        return Called(due_s, time.monotonic() - started, status)

    async def all_calls():
        started = time.monotonic()
        return await asyncio.gather(*(call(started, n / rate) for n in range(rate * seconds)))

    return asyncio.run(all_calls())
