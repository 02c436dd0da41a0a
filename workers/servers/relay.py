"""The replica of a server. What the server can answer is relayed, and the rest is asked of it."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import msgspec
import uvloop

from workers.dialects import json_text
from workers.errors import BadRequest, NoSuchRoute, Unservable
from workers.link import CANCEL, ERROR, REPLY, REQUEST, CallHead
from workers.orders import Failed, Ready, Report, Serve, Unwell
from workers.replica.listening import Listener
from workers.servers.asking import Asker
from workers.servers.process import ServerProcess
from workers.servers.spec import ContainerSpec, may_invoke
from workers.servers.upstream import CANCELLED, Ending, Exchange, Finish, OpenLink, Upstream

MAX_ASKING = 4
"""Calls at once that the replica has to translate, such as explanations."""

_TO_PREDICT_ROUTE = ("predict", "rawPredict", "streamRawPredict", "tfserving.predict")


class _Predictions(msgspec.Struct, omit_defaults=True):
    predictions: msgspec.Raw
    metadata: msgspec.Raw = msgspec.Raw()


def _only_predictions(reply: bytes) -> Ending:
    """The gateway adds Vertex's other fields, which must not then be there twice."""
    try:
        try:
            found = msgspec.json.decode(reply, type=_Predictions)
        except msgspec.DecodeError:  # Python's own json writes NaN bare.
            found = msgspec.json.decode(json_text.write(json_text.parse(reply)), type=_Predictions)
    except (BadRequest, RecursionError, TypeError, ValueError) as error:
        problem = f'The server\'s reply is not JSON with "predictions": {error}.'
        return ERROR, 502, b"", problem.encode()
    return REPLY, 200, b"", msgspec.json.encode(found)


def serve(order: Serve, report: Callable[[Report], None]) -> None:
    assert order.server is not None
    process = ServerProcess(order, order.server)
    process.wait_until_ready()
    relay, stopping = Relay(order, order.server.spec, process, report), threading.Event()
    ready = Ready(relay.asker.explanations.settled)

    def watch(work: Callable[[], None]) -> None:
        try:
            work()
        except Unservable as error:
            if not stopping.is_set():
                report(Failed(str(error)))
                os._exit(1)

    def start_watching() -> None:
        report(ready)
        health = partial(process.watch_health, lambda well: report(ready if well else Unwell()))
        for work in (health, process.watch_life):
            threading.Thread(target=watch, args=[work], daemon=True).start()

    uvloop.run(relay.listen(order.address, lambda: RelayLink(relay), start_watching))
    stopping.set()
    process.stop()


class Relay(Listener):
    def __init__(
        self,
        order: Serve,
        spec: ContainerSpec,
        process: ServerProcess,
        report: Callable[[Report], None],
    ) -> None:
        super().__init__(report)
        self.upstream = Upstream(process.port)
        self._route = process.variables["AIP_PREDICT_ROUTE"]
        self.asker = Asker(order, process.port, self._route)
        self.threads = ThreadPoolExecutor(MAX_ASKING)
        self._host = f"127.0.0.1:{process.port}"
        self._spec = spec
        self.request_for = lru_cache(maxsize=1024)(self._request_for)

    def _request_for(self, raw: bytes) -> tuple[bytes, Finish | None] | None:
        """The head to send the server, less its length. None for a call that must be translated."""
        head = CallHead.from_bytes(raw)
        start, _, fields = head.request.partition("\r\n")
        if head.verb == "chat":
            start = f"POST {self._route if self._spec.predict_route else '/v1/chat/completions'}"
        elif head.verb.startswith("openai."):
            start = f"POST /v1/{head.verb.removeprefix('openai.')}"
            fields = "content-type: application/json\r\n"
        elif head.verb in _TO_PREDICT_ROUTE:
            start = f"POST {self._route}"
            fields = f"content-type: {head.content_type or 'application/json'}\r\n"
            if head.accept:
                fields += f"accept: {head.accept}\r\n"
        elif head.verb != "invoke":
            return None
        elif not may_invoke(self._spec, self._route, start):
            raise NoSuchRoute(
                "Invoke reaches only this server's predictRoute and healthRoute. To open every "
                'path, upload it with "invokeRoutePrefix": "/*" in its containerSpec.'
            )
        text = f"{start} HTTP/1.1\r\nhost: {self._host}\r\n{fields}"
        return text.encode("latin-1"), _only_predictions if head.verb == "predict" else None


class RelayLink(OpenLink):
    def __init__(self, relay: Relay) -> None:
        super().__init__()
        self._relay = relay

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._relay.greet(self)

    def connection_lost(self, exc: Exception | None) -> None:
        for stream in list(self.open):
            self.open.pop(stream).cancel()
        self._relay.forget(self)

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        if kind == REQUEST:
            self._begin(stream, code, head, body)
        elif (work := self.open.get(stream)) is None:
            return
        elif kind == CANCEL:
            self.end(stream, *CANCELLED)
            work.cancel()
        else:
            work.taken()

    def _begin(self, stream: int, timeout_s: int, head: bytes, body: bytes) -> None:
        relay = self._relay
        try:
            found = relay.request_for(head)
        except NoSuchRoute as error:
            self.queue(ERROR, stream, error.status, b"", str(error).encode())
            self.flush()
            return
        if found:
            start, finish = found
            bodiless = not body and start.startswith((b"GET ", b"HEAD "))
            length = b"\r\n" if bodiless else b"content-length: %d\r\n\r\n" % len(body)
            self.open[stream] = exchange = Exchange(self, stream, [start + length, body], finish)
            relay.upstream.send(exchange)
            return
        cancelled = threading.Event()
        ask = partial(relay.asker.answer, head, body, timeout_s, lambda: not cancelled.is_set())
        self.open[stream] = asked = asyncio.get_running_loop().run_in_executor(relay.threads, ask)
        asked.add_done_callback(
            lambda _: cancelled.set() if asked.cancelled() else self.end(stream, *asked.result())
        )
