"""A gateway in this process, with no sockets. Its replica answers with what it was sent."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httptools
import uvicorn
from uvicorn.server import ServerState

from endpoints.policies.access import Grant, Role, key_digest
from roost.gateway.app import GatewayApp
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.heads import PlainHeads
from roost.gateway.http import JSON
from roost.gateway.inference import send_whole
from roost.gateway.links import ReplicaLink
from roost.gateway.options import Options
from roost.gateway.quick import QuickProtocol
from roost.gateway.routes import Changes, DeployedRow, EndpointRow
from roost.gateway.targets import Target
from workers.link import REPLY, REQUEST, Link

ENDPOINT = "projects/default/locations/l/endpoints/e"
KEY = b"Authorization: k"


def request(body=b"{}", *headers, path=f"/v1/{ENDPOINT}:predict", method="POST"):
    is_framed = any(line.startswith((b"Transfer-Encoding", b"Content-Length")) for line in headers)
    length = [] if is_framed else [b"Content-Length: %d" % len(body)]
    return b"\r\n".join([f"{method} {path} HTTP/1.1".encode(), *headers, *length, b"", body])


class Transport(asyncio.Transport):
    def __init__(self, protocol, write):
        super().__init__({"socket": None})
        self.write, self.protocol = write, protocol
        self.closed = self.paused = False

    def is_closing(self):
        return self.closed

    def close(self):
        if not self.closed:
            self.closed = True
            asyncio.get_running_loop().call_soon(self.protocol.connection_lost, None)

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    abort = close


class _Replica(Link):
    is_stuck = False

    def frame_received(self, kind, stream, code, head, body):
        if kind == REQUEST and not self.is_stuck:
            self.queue(REPLY, stream, 200, b"text/plain", head + b"|" + body)
            asyncio.get_running_loop().call_soon(self.flush)


class _Control:
    async def forward(self, scope, body, send):
        body = body if isinstance(body, bytes) else b"".join([each async for each in body])
        await send_whole(send, (200, JSON, b"control|" + body))

    async def ask(self, *request):
        return 200, b"{}"


class _AtOnce(ThreadPoolExecutor):
    def submit(self, work, *arguments):
        (done := Future()).set_result(work(*arguments))
        return done


class Client:
    def __init__(self, gateway, protocol):
        self._gateway, self.received = gateway, bytearray()
        self.transport = Transport(protocol, self.received.extend)
        gateway.run(protocol.connection_made, self.transport)

    def send(self, *pieces):
        for piece in pieces:
            if not self.transport.closed:
                self._gateway.run(self.transport.protocol.data_received, piece)
        return self

    def let_a_period_pass(self):
        timer = self.transport.protocol._watchdog._timer
        if not timer.cancelled():
            self._gateway.run(timer._callback, *timer._args)
            timer.cancel()

    def close(self):
        self._gateway.run(self.transport.close)

    def replies(self):
        """The status and body of each. It raises unless they are sound HTTP."""
        found, pieces = [], []

        def complete():
            found.append((parser.get_status_code(), b"".join(pieces)))
            pieces.clear()

        callbacks = SimpleNamespace(on_body=pieces.append, on_message_complete=complete)
        (parser := httptools.HttpResponseParser(callbacks)).feed_data(self.received)
        return [reply for reply in found if reply[0] != 100]

    def statuses(self):
        return [status for status, _ in self.replies()]


class Gateway:
    def __init__(self, loop, max_body_bytes=1 << 20, **endpoint):
        self.loop, self.dispatcher, self.replica = loop, Dispatcher(Options()), _Replica()
        self.clients, self.state = [], ServerState()
        self.state.default_headers = [(b"date", b"today")]
        self.control = control = _Control()
        self.app = GatewayApp(self.dispatcher, control, lambda: asyncio.sleep(0), max_body_bytes)
        self._config = uvicorn.Config(
            self._answer, interface="asgi3", log_config=None, ws="none", proxy_headers=False
        )
        self.errors = []
        loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self.run(self._route, endpoint)

    async def _answer(self, scope, receive, send):
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            self.errors.append(error)
            raise

    def _route(self, own):
        deployed = DeployedRow(1, "1", "m", "1", "m", frozenset(), frozenset(), True, True, 0)
        fields = {"pk": 1, "name": ENDPOINT, "project": "default", "location": "l", "created": 0}
        fields |= {"endpoint_id": "e", "timeout_s": 60, "split": {"1": 100}, "lindorm": "off 9"}
        fields |= {"deployed": [deployed], "log_rate": 0, "version_states": {}}
        row = EndpointRow(**dict.fromkeys(EndpointRow._fields) | fields | own)
        self.dispatcher.apply(Changes({1: row}, {key_digest(b"k"): Grant(Role.ADMIN)}, [], "s"))
        self.pool = self.dispatcher.find(Target("e", ""), {b"authorization": b"k"}).pools["1"]
        self.pool.links.append(link := ReplicaLink(self.pool))
        link.transport = Transport(link, self.replica.data_received)
        self.replica.transport = Transport(self.replica, link.data_received)

    def run(self, act=lambda: None, *arguments, seconds=0):
        """On the loop, and then until that has nothing more to do."""

        async def settle():
            act(*arguments)
            await asyncio.sleep(seconds)
            while self.loop._ready:
                await asyncio.sleep(0)

        self.loop.run_until_complete(settle())
        assert not self.errors

    def connect(self, quick=True):
        heads = PlainHeads(self.dispatcher) if quick else _NoHeads()
        options = {"config": self._config, "server_state": self.state, "app_state": {}}
        protocol = QuickProtocol(self.dispatcher, heads, _loop=self.loop, **options)
        self.clients.append(client := Client(self, protocol))
        return client


class _NoHeads(dict):
    def __missing__(self, head):
        return None


@contextmanager
def gateway_here(**options):
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_AtOnce())
    try:
        yield (gateway := Gateway(loop, **options))
        for client in gateway.clients:
            client.close()
        assert not gateway.state.tasks, "A request outlived its connection"
    finally:
        loop.close()
