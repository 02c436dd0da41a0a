"""A pool: the links to one deployed model's replicas, and the calls that are open on them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from operator import attrgetter

import orjson

from endpoints.errors import ApiError, Code
from roost.gateway.calls import Call
from roost.gateway.http import JSON_TYPE, Headers
from roost.gateway.metrics import Counters
from roost.gateway.passing import headers_from_replica
from roost.gateway.routes import DeployedRow, EndpointRow
from workers.link import CHUNK, REPLY, REQUEST, Link

MAX_CALLS_PER_REPLICA = 1024
MAX_OPEN_BYTES = 256 << 20
HOLD_S = 10.0
"""How long a call waits for a replica when there is none, as during a restart."""

RECONNECT_S = 0.1

FRAMES_PER_WRITE = 16
"""Enough to share a batch's fixed cost, and few enough that the replica works while more come."""

QUICK_S = 0.002
SMALL_BYTES = 4096
MAX_PACKED_CALLS = 128

_backlog = attrgetter("backlog")


class ReplicaLink(Link):
    def __init__(self, pool: "Pool") -> None:
        super().__init__()
        self.pool = pool
        self.calls: dict[int, Call] = {}
        self.backlog = 0
        self.quick = False
        self.closed = asyncio.Event()
        self._streams = count()
        self._retired = False
        self._call_soon = asyncio.get_running_loop().call_soon

    def request(self, call: Call, body: bytes) -> None:
        call.link = self
        call.stream = stream = next(self._streams)
        self.calls[stream] = call
        self.backlog += 1
        self.queue(REQUEST, stream, self.pool.timeout_s, call.ticket.head, body)
        frames = len(self.outbox) // 2
        if self.backlog == 1 or frames >= FRAMES_PER_WRITE:
            self.flush()  # An idle replica should not wait for company.
        elif frames == 1:
            self._call_soon(self.flush)

    def keeps_up(self, now: float) -> bool:
        """Whether it is quick at the moment: with its last answer, and with its oldest call."""
        if not (self.quick and self.backlog < MAX_PACKED_CALLS):
            return False
        for oldest in self.calls.values():
            return now - oldest.started < QUICK_S
        return True

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        if kind == CHUNK:
            if (call := self.calls[stream]).respond is not None:
                call.on_chunk(code, self.pool.headers_for(head), body)
            return
        call = self.calls.pop(stream)
        self.backlog -= 1
        self.pool.release(call)
        if kind == REPLY:
            call.succeed(code, head, body)
        else:
            call.fail(code, body.decode())
        self.quick = call.seconds < QUICK_S
        if self._retired and not self.calls:
            self.transport.close()

    def retire(self) -> None:
        """Take no more calls, and hang up after the last. That tells the replica it is drained."""
        self._retired = True
        with suppress(ValueError):
            self.pool.links.remove(self)
        if not self.calls:
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.retire()
        self.pool.draining.discard(self)
        # Not tried elsewhere: one of these may be the request that killed it.
        error = ApiError(Code.UNAVAILABLE, "The replica ended before it answered.")
        for call in self.calls.values():
            self.pool.release(call)
            call.refuse(error)
        self.calls.clear()
        self.closed.set()


class Pool:
    def __init__(self, endpoint_name: str, endpoint: EndpointRow, deployed: DeployedRow) -> None:
        self.counters = Counters(endpoint_name, deployed.deployed_model_id)
        self.links: list[ReplicaLink] = []
        """Those that take new calls."""
        self.draining: set[ReplicaLink] = set()
        self.open_calls = 0
        self._open_bytes = 0
        self._held: dict[Call, bytes] = {}
        self._connectors: dict[str, asyncio.Task[None]] = {}
        self.update(endpoint, deployed)

    def update(self, endpoint: EndpointRow, deployed: DeployedRow) -> None:
        self.timeout_s = endpoint.timeout_s
        self.headers = Headers(
            JSON_TYPE
            | {
                "X-Vertex-AI-Endpoint-Id": endpoint.endpoint_id,
                "X-Vertex-AI-Deployed-Model-Id": deployed.deployed_model_id,
                "X-Vertex-AI-Model": deployed.model,
                "X-Vertex-AI-Model-Version-Id": deployed.version_id,
                "Content-Security-Policy": "sandbox",  # A model's reply is never a page of Roost's.
            }
        )
        origin = {
            "deployedModelId": deployed.deployed_model_id,
            "model": deployed.model,
            "modelDisplayName": deployed.display_name,
            "modelVersionId": deployed.version_id,
        }
        versions = {"versions": sorted({each.version_id for each in endpoint.deployed}, key=int)}
        explained = {"deployedModelId": deployed.deployed_model_id}
        origins = {"predict": origin, "explain": explained, "oip.metadata": versions}
        self.endings = {verb: b"," + orjson.dumps(each)[1:] for verb, each in origins.items()}
        """By verb, what closes a reply in place of the replica's last brace."""
        self.connect(deployed.addresses)

    def headers_for(self, head: bytes) -> Headers:
        return headers_from_replica(self.headers, head) if head else self.headers

    def connect(self, addresses: frozenset[str]) -> None:
        self._max_calls = MAX_CALLS_PER_REPLICA * max(1, len(addresses))
        for address in addresses - self._connectors.keys():
            self._connectors[address] = asyncio.create_task(self._stay_connected(address))
        for address in self._connectors.keys() - addresses:
            self._connectors.pop(address).cancel()

    async def _stay_connected(self, address: str) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with suppress(OSError):
                _, link = await loop.create_unix_connection(lambda: ReplicaLink(self), address)
                try:
                    if not link.closed.is_set():
                        self._adopt(link)
                    await link.closed.wait()
                except asyncio.CancelledError:
                    self.draining.add(link)
                    link.retire()
                    raise
            await asyncio.sleep(RECONNECT_S)

    def _adopt(self, link: ReplicaLink) -> None:
        self.links.append(link)
        held, self._held = self._held, {}
        for call, body in held.items():
            link.request(call, body)

    def submit(self, call: Call, body: bytes) -> None:
        if self.open_calls >= self._max_calls or self._open_bytes >= MAX_OPEN_BYTES:
            message = "The deployed model's queue is full. Try again, or add replicas."
            call.refuse(ApiError(Code.RESOURCE_EXHAUSTED, message))
            return
        self.open_calls += 1
        self._open_bytes += call.size
        if links := self.links:
            # Small calls stay with one replica while it keeps up: spreading them would only make
            # its batches smaller, and wake another process.
            link = links[0]
            if len(links) > 1 and not (call.size < SMALL_BYTES and link.keeps_up(call.started)):
                link = min(links, key=_backlog)
            link.request(call, body)
        else:
            self._held[call] = body

    def release(self, call: Call) -> None:
        self.open_calls -= 1
        self._open_bytes -= call.size
        if call.link is None:
            del self._held[call]

    def expire(self, now: float) -> None:
        for call in [call for call in self._calls() if call.deadline <= now]:
            message = f"No answer came within {call.deadline - call.started:g} s."
            call.abandon(ApiError(Code.DEADLINE_EXCEEDED, message))
        for call in [call for call in self._held if call.started + HOLD_S <= now]:
            message = "The deployed model has no replica that is ready. Its status says why."
            call.abandon(ApiError(Code.UNAVAILABLE, message))

    def _calls(self) -> Iterator[Call]:
        yield from self._held
        for link in (*self.links, *self.draining):
            yield from link.calls.values()
