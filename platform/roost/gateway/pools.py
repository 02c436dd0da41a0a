"""A pool: the links to one deployed model's replicas, and the calls that are open on them."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from time import monotonic

import orjson

from endpoints.errors import ApiError, Code
from endpoints.policies import scaling
from endpoints.policies.load import Load
from roost.gateway.calls import Call
from roost.gateway.doors import door_at
from roost.gateway.http import JSON_TYPE, Headers
from roost.gateway.links import ReplicaLink
from roost.gateway.passing import headers_from_replica
from roost.gateway.routes import DeployedRow, EndpointRow, Place
from workers.link import QUEUE_FULL

MAX_CALLS_PER_REPLICA = 1024
MAX_OPEN_BYTES = 256 << 20
HOLD_S = 10.0
"""How long a call waits when there is no replica, and none is starting."""

FIRST_RECONNECT_S, LAST_RECONNECT_S = 0.01, 0.5
SMALL_BYTES = 4096

_backlog = attrgetter("backlog")
_FULL = ApiError(Code.RESOURCE_EXHAUSTED, QUEUE_FULL)


class Pool:
    def __init__(self, endpoint: EndpointRow, deployed: DeployedRow) -> None:
        self.load = Load()
        self.links: list[ReplicaLink] = []
        """Those that take new calls."""
        self.knocking: set[ReplicaLink] = set()
        """Those whose replica is starting."""
        self.draining: set[ReplicaLink] = set()
        self.open_calls = 0
        self._open_bytes = 0
        self._held: dict[Call, None] = {}
        self._connectors: dict[Place, asyncio.Task[None]] = {}
        self._in_use = False
        """Only then does it keep links to replicas that may sleep, and so keep them awake."""
        self._used_at = self._missed_at = 0.0
        self.update(endpoint, deployed)

    def update(self, endpoint: EndpointRow, deployed: DeployedRow) -> None:
        self.row = deployed
        self.endpoint_name, self.timeout_s = endpoint.name, endpoint.timeout_s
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
        self._max_calls = MAX_CALLS_PER_REPLICA * max(1, len(deployed.places))
        self._connect()

    def close(self) -> list[Call]:
        """Its model is undeployed. Returns the calls that no replica has had."""
        self.row = self.row._replace(places=frozenset())
        self._connect()
        for call in (held := list(self._held)):
            self.release(call)
        return held

    def headers_for(self, head: bytes) -> Headers:
        return headers_from_replica(self.headers, head) if head else self.headers

    def _connect(self) -> None:
        places = self.row.places if self._in_use or not self.row.idle_s else frozenset()
        for place in places - self._connectors.keys():
            self._connectors[place] = asyncio.create_task(self._stay_connected(place))
        for place in self._connectors.keys() - places:
            self._connectors.pop(place).cancel()

    async def _stay_connected(self, place: Place) -> None:
        door, pause_s = door_at(place.door, place.token), FIRST_RECONNECT_S
        while True:
            with suppress(OSError):
                link = await door.knock(place.replica, lambda: ReplicaLink(self))
                if not link.closed.is_set():
                    self.knocking.add(link)
                try:
                    await link.closed.wait()
                except asyncio.CancelledError:
                    link.retire()
                    raise
            await asyncio.sleep(pause_s)
            pause_s = min(LAST_RECONNECT_S, 2 * pause_s)

    def adopt(self, link: ReplicaLink) -> None:
        """Its replica has said hello."""
        if link in self.knocking:
            self.knocking.remove(link)
            self.links.append(link)
            held, self._held = self._held, {}
            for call in held:
                link.request(call)

    def submit(self, call: Call) -> None:
        if self.open_calls >= self._max_calls or self._open_bytes >= MAX_OPEN_BYTES:
            call.refuse(_FULL)
            return
        self.open_calls += 1
        self._open_bytes += (size := len(call.body))
        if links := self.links:
            # Small calls stay with one replica while it keeps up: spreading them would only make
            # its batches smaller, and wake another process.
            link = links[0]
            if len(links) > 1 and not (size < SMALL_BYTES and link.keeps_up(call.started)):
                link = min(links, key=_backlog)
            link.request(call)
        else:
            self._hold(call)

    def _hold(self, call: Call) -> None:
        if not self._held:
            self._missed_at = monotonic()
        self._held[call] = None
        self._use()

    def _use(self) -> None:
        self._used_at = monotonic()
        if self.row.idle_s and not self._in_use:
            self._in_use = True
            self._connect()
            self._hang_up_if_idle()

    def _hang_up_if_idle(self) -> None:
        idle_s = 0 if self.open_calls else monotonic() - self._used_at
        if (left_s := scaling.linger_s(self.row.idle_s) - idle_s) > 0:
            asyncio.get_running_loop().call_later(left_s, self._hang_up_if_idle)
            return
        self._in_use = False
        for link in list(self.links) if self.row.idle_s else ():
            link.retire()  # Now, so that the next call finds none and knocks.
        self._connect()

    def release(self, call: Call) -> None:
        self.open_calls -= 1
        self._open_bytes -= len(call.body)
        if call.link is None:
            del self._held[call]

    def recover(self, call: Call) -> None:
        """Its replica is lost. One more try is all it gets, since it may be what killed that."""
        self.release(call)
        if call.respond is None:
            return
        if self.row.is_repeatable and not (call.has_streamed or call.is_repeated):
            call.link, call.is_repeated = None, True
            self.submit(call)
        else:
            call.refuse(ApiError(Code.UNAVAILABLE, "The replica ended before it answered."))

    def expire(self, now: float, period_s: float) -> None:
        """Called at short intervals while it has calls, and once after."""
        self.load.open_s += self.open_calls * period_s
        self._use()
        for call in [call for call in self._calls() if call.deadline <= now]:
            message = f"No answer came within {call.deadline - call.started:g} s."
            call.abandon(ApiError(Code.DEADLINE_EXCEEDED, message))
        if self._held and not self.knocking and self._missed_at + HOLD_S <= now:
            message = "The deployed model has no replica that is ready. Its status says why."
            for call in [call for call in self._held if call.started + HOLD_S <= now]:
                call.abandon(ApiError(Code.UNAVAILABLE, message))

    def take_load(self) -> Load:
        load, self.load = self.load, Load()
        load.open_now = self.open_calls
        return load

    def _calls(self) -> Iterator[Call]:
        yield from self._held
        for link in (*self.links, *self.draining):
            yield from link.calls.values()
